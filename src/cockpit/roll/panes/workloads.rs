//! The workloads that a roll affects: a pane for the machines in progress, and a box for the whole roll.

use ratatui::{
    Frame,
    layout::Rect,
    style::Stylize,
    text::{Line, Span},
    widgets::Paragraph,
};

use crate::{
    cockpit::{
        roll::{app::App, pages::pod::PODS_ARE_STALE},
        shell::{
            columns::{Column, table},
            sheet::hint,
            theme::{self, Tone, text},
        },
    },
    driver::WorkloadsOf,
    fleet::count,
    roll::AffectedWorkload,
};

/// The box is laid out again for every frame. The workloads in trouble come first, so they are listed.
const MOST_LISTED: usize = 200;

pub fn draw(frame: &mut Frame, area: Rect, app: &App) {
    if area.is_empty() {
        return;
    }
    let block = theme::pane("Workloads of the machines in progress", Tone::Plain)
        .title_bottom(hint("W", "all").right_aligned());
    let inner = block.inner(area);
    let lines =
        lines_of(app, WorkloadsOf::MachinesInProgress, inner.width.into(), inner.height.into());
    frame.render_widget(Paragraph::new(lines).block(block), area);
}

pub fn lines(app: &App, width: usize) -> Vec<Line<'static>> {
    lines_of(app, WorkloadsOf::Roll, width, MOST_LISTED)
}

fn lines_of(app: &App, wanted: WorkloadsOf, width: usize, most: usize) -> Vec<Line<'static>> {
    let all = match app.snapshot.answers.workloads.as_ref().filter(|(of, _)| *of == wanted) {
        _ if app.snapshot.has_stale_pods() => {
            return vec![Tone::Warning.paint(format!("? {PODS_ARE_STALE}")).into()];
        }
        None => return Vec::new(),
        Some((_, all)) if all.is_empty() => return vec!["No pod has to move.".dim().into()],
        Some((_, all)) => all,
    };
    let shown = &all[..if all.len() < most { all.len() } else { most.saturating_sub(2) }];
    let cells = |cell: &dyn Fn(&AffectedWorkload) -> Span<'static>| {
        shown.iter().map(cell).collect::<Vec<_>>()
    };
    let number = |number: Option<u32>| number.map_or("-".dim(), |it| it.to_string().into());
    let ready = |each: &AffectedWorkload| match (each.is_short(), each.ready) {
        (true, 0) => Tone::Bad.paint("✗ 0"),
        (true, ready) => Tone::Warning.paint(format!("! {ready}")),
        (false, ready) => ready.to_string().into(),
    };
    let allows = |each: &AffectedWorkload| match &each.budget {
        None => "none".dim(),
        Some(budget) if budget.allowed == 0 => Tone::Warning.paint("allows 0"),
        Some(budget) => format!("allows {}", budget.allowed).into(),
    };
    let columns = vec![
        Column::text("WORKLOAD", 0, cells(&|each| text(each.workload.name.to_string())))
            .at_most(width.saturating_sub(39).min(50)),
        Column::text("KIND", 4, cells(&|each| text(&*each.workload.kind).dim())),
        Column::number("READY", 0, cells(&ready)),
        Column::number("BEFORE", 0, cells(&|each| number(each.ready_before))),
        Column::number("LOWEST", 0, cells(&|each| number(each.lowest_ready))),
        Column::number("TO MOVE", 2, cells(&|each| number(Some(each.to_move)))),
        Column::text("PDB", 1, cells(&allows)),
        Column::text(
            "RULE",
            3,
            cells(&|each| {
                text(
                    each.budget
                        .as_ref()
                        .and_then(|it| it.rule)
                        .map(|it| it.to_string())
                        .unwrap_or_default(),
                )
            }),
        ),
        Column::text(
            "PDB NAME",
            5,
            cells(&|each| text(each.budget.as_ref().map_or("", |it| &it.name.name)).dim()),
        ),
    ];
    let mut lines = table(columns, width);
    lines[0] = Line::from(lines[0].to_string().dim());
    lines.extend(
        (shown.len() < all.len()).then(|| {
            format!("And {}.", count(all.len() - shown.len(), "more workload")).dim().into()
        }),
    );
    lines
}
