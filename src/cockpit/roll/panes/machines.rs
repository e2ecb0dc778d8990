//! The pane that lists the selected group's machines.

use ratatui::{
    Frame,
    layout::Rect,
    style::Stylize,
    text::{Line, Span},
};
use unicode_width::UnicodeWidthStr;

use super::row_prefix::{mark, short_ids};
use crate::{
    cockpit::{
        roll::{
            app::{App, Focus, Hit},
            selectable::SelectableItem,
        },
        shell::{
            layout::list,
            names::{fit, fit_apart},
            theme::{self, Tone},
        },
    },
    fleet::{InstanceId, InstanceStatus},
    roll::{MachineRun, Stage},
};

const STATUS_WIDTH: usize = 13;

pub fn draw(frame: &mut Frame, area: Rect, app: &App) {
    let title = app.group().map_or("Instances".to_owned(), |group| {
        let manager =
            group.managed_by.map(|manager| format!(" · managed by {manager}")).unwrap_or_default();
        format!("{} · {}{manager}", group.name, group.spec)
    });
    let (focused, marked) = (app.focus == Focus::Instances, &app.snapshot.choice.marked);
    let rows = |instances: &[&InstanceStatus], width: usize| {
        let roomy = width >= 60;
        let mut ids = short_ids(instances.iter().map(|each| &each.id), roomy);
        if instances.iter().all(|each| each.id.node_uid().is_some()) {
            // These machines have only the names of their Nodes.
            ids.iter_mut().for_each(String::clear);
        }
        let health_width = instances
            .iter()
            .filter_map(|each| trouble(app, each))
            .map(|it| it.width())
            .max()
            .filter(|_| roomy)
            .map_or(0, |it| it + 1);
        let (kind_width, mark_width) = (
            match width {
                76.. => 17,
                60.. => 12,
                _ => 0,
            },
            if marked.is_empty() { 0 } else { 2 },
        );
        let fixed = ids.first().map_or(0, |id| id.width())
            + 5
            + kind_width
            + mark_width
            + STATUS_WIDTH
            + health_width;
        let hosts = instances
            .iter()
            .map(|each| each.node.as_ref().and_then(|name| name.as_ref().split('.').next()));
        let nodes = fit_apart(hosts.map(|host| host.unwrap_or("-")), width.saturating_sub(fixed));
        let row = |((each, id), node): ((&&InstanceStatus, String), String)| {
            let zone = fit(each.zone.rsplit('-').next().unwrap_or_default(), 3);
            let facts = format!(
                " {zone}{}",
                fit(each.machine_type.as_deref().unwrap_or_default(), kind_width)
            );
            let mark = (mark_width > 0).then(|| mark(marked.contains(&each.id)));
            let (mut state, trouble) = (state(app, each), trouble(app, each));
            let health = match trouble {
                Some(trouble) if roomy => {
                    state.content = fit(&state.content, STATUS_WIDTH + 1).into();
                    trouble
                }
                // With room for one of them, a Node's trouble matters more than its drift.
                Some(trouble) if state == theme::status(each.status) => {
                    state = trouble;
                    Span::default()
                }
                _ => Span::default(),
            };
            Line::from_iter(mark.into_iter().chain([
                id.into(),
                " ".into(),
                node.into(),
                facts.dim(),
                state,
                health,
            ]))
        };
        instances.iter().zip(ids).zip(nodes).map(row).collect()
    };
    let block = theme::focusable(title + app.sort.words(), focused);
    let group = app.group().map(|group| group.name.clone()).unwrap_or_default();
    app.hit(area, Hit::Pane(Focus::Instances));
    for (area, each) in list(frame, area, block, &app.instances(), app.instance(), focused, rows) {
        app.hit(
            area,
            Hit::Row(
                Focus::Instances,
                SelectableItem::Machine { group: group.clone(), instance: each.id.clone() },
            ),
        );
    }
}

/// What is wrong with the Node, unless the roll is working on it and so explains that.
fn trouble(app: &App, each: &InstanceStatus) -> Option<Span<'static>> {
    let mut machine_runs =
        app.snapshot.unfinished().into_iter().flat_map(|roll| roll.machine_runs());
    let is_in_progress = machine_runs.any(|(_, it)| {
        (*it.id() == each.id && it.is_taken()) || it.replacement.machine.as_ref() == Some(&each.id)
    });
    let worst = each.health.worst().filter(|_| !is_in_progress)?;
    Some(match each.health.not_ready {
        Some(_) => Tone::Bad.paint(format!("✗ {worst}")),
        None => Tone::Warning.paint(format!("! {}", worst.replace("Memory", "Mem"))),
    })
}

/// Returns what the roll is doing with the machine, or else the machine's status.
fn state(app: &App, each: &InstanceStatus) -> Span<'static> {
    let roll = app.snapshot.unfinished();
    let machine_runs = || {
        roll.into_iter().flat_map(|roll| roll.machine_runs()).map(|(_, machine_run)| machine_run)
    };
    let is_its = |id: &InstanceId| {
        *id == each.id
            || (id.is_drain() && each.node.as_ref().is_some_and(|node| node.as_ref() == id.name()))
    };
    let is_this = |id: &Option<_>| id.as_ref().is_some_and(is_its);
    if let Some(machine_run) = machine_runs().find(|machine_run| is_its(machine_run.id())) {
        let held =
            roll.and_then(|roll| roll.hold.as_ref()).is_some_and(|hold| is_this(&hold.instance));
        let blocked = app.snapshot.waits.iter().any(|wait| wait.blocked && is_this(&wait.instance));
        let pods =
            machine_run.drain_progress().filter(|_| machine_run.running() == Some(Stage::Drain));
        let pods = pods.map(|(gone, all)| format!(" {gone}/{all}")).unwrap_or_default();
        return match (machine_run.running(), machine_run.upcoming()) {
            (Some(stage), _) | (_, Some(stage)) if held => {
                Tone::Bad.paint(format!("✗ {stage}{pods}"))
            }
            (Some(stage), _) if blocked => Tone::Warning.paint(format!("! {stage}{pods}")),
            (Some(stage), _) => Span::styled(format!("▸ {stage}{pods}"), theme::stage(stage)),
            (_, Some(stage)) => Tone::Prompt.paint(format!("◇ {stage} next")),
            (None, None) => theme::status(each.status),
        };
    }
    let upgrading =
        app.group().and_then(|group| group.pool.as_ref()).filter(|pool| pool.is_provisioning());
    if let Some(pool) = upgrading.filter(|_| each.cordoned == Some(true)) {
        let stage = if each.ready == Some(true) { Stage::Drain } else { Stage::Upgrade };
        return Span::styled(
            format!("▸ {} {stage}", pool.rules.delegation().controller),
            theme::stage(stage),
        );
    }
    // A replay has no data on Node readiness. There, a new machine counts as joining only while the
    // Surge stage runs.
    let is_awaited = |machine_run: &MachineRun| {
        app.replay_position().is_none() || machine_run.running() == Some(Stage::Surge)
    };
    if each.ready != Some(true)
        && machine_runs()
            .any(|machine_run| is_this(&machine_run.replacement.machine) && is_awaited(machine_run))
    {
        return Span::styled("+ Joining", theme::stage(Stage::Surge));
    }
    if roll.is_some_and(|roll| roll.skipped.iter().any(|left| left.instance == each.id))
        && each.status.is_stale()
    {
        return Tone::Warning.paint("- Skipped");
    }

    theme::status(each.status)
}
