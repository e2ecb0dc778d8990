//! The table of Nodes: those of the selected group, or all.

use ratatui::{
    Frame,
    layout::{Margin, Rect},
    style::Stylize,
    text::{Line, Span},
    widgets::{Paragraph, Wrap},
};
use unicode_width::UnicodeWidthStr;

use super::{
    machine_state::{health, health_or_state, state},
    row_prefix::{mark, short_ids},
};
use crate::{
    cockpit::{
        roll::{
            app::{App, Focus, Hit, MachineRow},
            selectable::SelectableItem,
        },
        shell::{
            columns::{Column, table},
            layout::{List, clip},
            names::{fit, fit_apart},
            theme::{self, STATUS_WIDTH, Tone, text},
        },
    },
    fleet::{InstanceStatus, Match, Size, Status, age, count, list},
};

/// A Node whose pods request this share of it is shown as nearly full.
const FULL_PERCENT: i128 = 90;

pub fn draw(frame: &mut Frame, area: Rect, app: &App) {
    let (machines, focused) = (app.machines(), app.focus == Focus::Machines);
    let title = match app.group() {
        _ if app.shows_all_nodes => {
            let filter = app.filter_in_title();
            format!("All Nodes{filter} · {}", count(machines.len(), "machine"))
        }
        Some(group) => {
            let manager =
                group.managed_by.map(|it| format!(" · managed by {it}")).unwrap_or_default();
            format!("{} · {}{manager}", group.name, group.spec)
        }
        None => "Nodes".to_owned(),
    };
    let mut block = theme::focusable(title + app.sort.words(), focused);
    app.hit(area, Hit::Pane(Focus::Machines));
    let Some(selected @ (_, each)) = app.machine() else {
        frame.render_widget(block, area);
        return frame.render_widget(
            Paragraph::new(why_empty(app)).wrap(Wrap { trim: true }),
            area.inner(Margin::new(2, 1)),
        );
    };
    if let Some(caption) = caption(app, selected) {
        let is_cut = machines.len() + 3 > area.height.into();
        let position = if is_cut { 2 * machines.len().to_string().len() + 7 } else { 0 };
        block = block.title_bottom(
            clip(caption.into(), usize::from(area.width).saturating_sub(3 + position)).not_dim(),
        );
    }
    let items: Vec<_> = machines.iter().collect();
    let list = List {
        items: &items,
        chosen: machines.iter().find(|(_, it)| std::ptr::eq(*it, each)),
        focused,
        has_header: true,
    };
    for (area, (group, each)) in
        list.draw(frame, area, block, |rows, width| table(columns(app, rows, width), width))
    {
        app.hit(
            area,
            Hit::Row(
                Focus::Machines,
                SelectableItem::Machine { group: group.name.clone(), instance: each.id.clone() },
            ),
        );
    }
}

fn why_empty(app: &App) -> Vec<Line<'static>> {
    let filter = app.filter();
    if filter.text.is_empty() || !app.groups().is_empty() {
        return vec!["No machines.".dim().into()];
    } else if app.matches().is_none() && app.replay_position().is_none() {
        return vec!["Searching…".dim().into()];
    }
    let unscheduled = list(
        app.matches().iter().filter(|_| !filter.is_inverted).flat_map(|it| &it.unscheduled),
        3,
    );
    let words = match unscheduled.is_empty() {
        true => format!("No match for /{}.", app.filter),
        false => format!("No Node matches. These pods have no Node: {unscheduled}."),
    };
    vec![Tone::Warning.paint(words).into(), "Press esc to clear the filter.".dim().into()]
}

fn describe(found: &Match) -> String {
    match found {
        Match::Pod(pod) => format!("pod {}", pod.name),
        Match::Label(label) => format!("label {label}"),
    }
}

/// What matters most about the selected machine, and has no column.
fn caption(app: &App, row @ (_, each): MachineRow) -> Option<Span<'static>> {
    let (tone, words) = match (app.match_of(row), each.health.not_ready.is_some()) {
        (Some(found), _) => (Tone::Prompt, describe(found)),
        (_, true) => (Tone::Bad, each.health.describe()),
        _ if each.status != Status::UpToDate => (Tone::Plain, each.reason.clone()),
        _ => return None,
    };
    Some(tone.paint(format!(" {words} ")))
}

/// The Node's name gets its room first, because it is what people type into kubectl.
fn names(rows: &[&MachineRow], room: usize) -> Vec<Span<'static>> {
    let ids = short_ids(rows.iter().map(|(_, each)| &each.id));
    let whole = || {
        rows.iter()
            .zip(&ids)
            .map(|((_, each), id)| each.node.as_ref().map_or(id.trim_end(), AsRef::as_ref))
    };
    let fits = whole().all(|name| name.width() <= room);
    // A name that is an address has no domain to leave out.
    let host = |name: &'_ str| {
        if fits || name.parse::<std::net::IpAddr>().is_ok() {
            name.len()
        } else {
            name.find('.').unwrap_or(name.len())
        }
    };
    let shown = || whole().map(|name| &name[..host(name)]);
    let width = shown().map(|name| name.width()).max().unwrap_or(0).min(room);
    let cell = |(name, (_, each)): (String, &&MachineRow)| {
        if each.node.is_some() { name.into() } else { name.dim() }
    };
    fit_apart(shown(), width).into_iter().zip(rows).map(cell).collect()
}

/// Such as `1.5/4`. `unit` is the number of thousandths in one.
fn requested(
    app: &App,
    each: &InstanceStatus,
    part: fn(Size) -> i128,
    unit: i128,
    suffix: &str,
) -> Span<'static> {
    let whole = part(each.allocatable);
    let Some(node) = each.node.as_ref().filter(|_| whole > 0) else { return Span::default() };
    let used = part(app.snapshot.usage.of(node).requested);
    let number = |amount: i128| match amount as f64 / unit as f64 {
        number if number < 9.95 => format!("{number:.1}"),
        number => format!("{number:.0}"),
    };
    let tone = if used * 100 >= whole * FULL_PERCENT { Tone::Warning } else { Tone::Plain };
    tone.paint(format!("{}/{}{suffix}", number(used), number(whole).trim_end_matches(".0")))
}

fn columns(app: &App, rows: &[&MachineRow], width: usize) -> Vec<Column> {
    let cells = |cell: &dyn Fn(MachineRow) -> Span<'static>| {
        rows.iter().map(|row| cell(**row)).collect::<Vec<_>>()
    };
    let optional = |value: &Option<String>| text(value.as_deref().unwrap_or_default());
    let marked = &app.snapshot.choice.marked;
    let marks = Column::text(
        "",
        0,
        cells(&|(_, each)| {
            if marked.is_empty() { Span::default() } else { mark(marked.contains(&each.id)) }
        }),
    )
    .at_most(2);
    let room = width.saturating_sub(STATUS_WIDTH + 1 + if marked.is_empty() { 0 } else { 3 });
    let node = Column::text("NODE", 0, names(rows, room));
    let is_live = app.replay_position().is_none() && !app.snapshot.driver_settings.cloud_only;
    let health = Column::text(
        "HEALTH",
        1,
        cells(&|(_, each)| if is_live { health(each) } else { Span::default() }),
    );
    let has_health = node.width() + 1 + health.width() <= room;
    let status = cells(&|row| {
        let state = if has_health { state(app, row) } else { health_or_state(app, row) };
        Span::styled(fit(&state.content, STATUS_WIDTH), state.style)
    });
    let longest_group =
        rows.iter().map(|(group, _)| group.name.as_ref().width()).max().unwrap_or(0);
    let groups = fit_apart(
        rows.iter().map(|(group, _)| group.name.as_ref()),
        if app.shows_all_nodes { longest_group.min(width / 6) } else { 0 },
    );
    let zone = |each: &InstanceStatus| {
        text(if width >= 130 {
            &each.zone
        } else {
            each.zone.rsplit('-').next().unwrap_or_default()
        })
    };
    let pods = |each: &InstanceStatus| {
        each.node
            .as_ref()
            .filter(|_| is_live)
            .map(|node| app.snapshot.usage.of(node).pods.to_string())
    };
    vec![
        marks,
        node,
        health,
        Column::text("STATUS", 0, status),
        Column::text(
            "MATCH",
            2,
            cells(&|row| {
                app.match_of(row).map(|it| Tone::Prompt.paint(describe(it))).unwrap_or_default()
            }),
        )
        .at_most(width / 3),
        Column::text("GROUP", 8, groups.into_iter().map(Span::raw)),
        Column::text("VERSION", 4, cells(&|(_, each)| optional(&each.kubelet_version))).at_most(24),
        Column::number("PODS", 3, cells(&|(_, each)| optional(&pods(each)))),
        Column::number("CPU", 6, cells(&|(_, each)| requested(app, each, |it| it.cpu, 1000, ""))),
        Column::number(
            "MEMORY",
            7,
            cells(&|(_, each)| requested(app, each, |it| it.memory, 1000 << 30, "Gi")),
        ),
        Column::number(
            "AGE",
            5,
            cells(&|(_, each)| optional(&each.created.map(|at| age(app.now.duration_since(at))))),
        ),
        Column::text("ZONE", 9, cells(&|(_, each)| zone(each))),
        Column::text("TYPE", 10, cells(&|(_, each)| optional(&each.machine_type))),
        // Some machines have only the name of their Node.
        Column::text(
            "ID",
            11,
            cells(&|(_, each)| {
                if each.id.node_uid().is_some() {
                    Span::default()
                } else {
                    text(each.id.name()).dim()
                }
            }),
        ),
        Column::text("ADDRESS", 12, cells(&|(_, each)| optional(&each.private_ip).dim())),
    ]
}
