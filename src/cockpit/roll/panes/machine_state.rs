//! The health and the status of a machine, as its row shows them.

use ratatui::{style::Stylize, text::Span};

use crate::{
    cockpit::{
        roll::app::{App, MachineRow},
        shell::theme::{self, Tone},
    },
    fleet::{InstanceId, InstanceStatus},
    roll::{MachineRun, Stage},
};

pub fn health(each: &InstanceStatus) -> Span<'static> {
    match (each.ready, each.health.worst()) {
        (None, _) => "-".dim(),
        (_, None) => "Ready".into(),
        (Some(false), Some(worst)) => Tone::Bad.paint(format!("✗ {worst}")),
        (_, Some(worst)) => Tone::Warning.paint(format!("! {}", worst.replace("Memory", "Mem"))),
    }
}

/// For a table that has room for only one of them. A Node's trouble matters more than its drift, and what
/// the roll does with it explains its trouble.
pub fn health_or_state(app: &App, row @ (_, each): MachineRow) -> Span<'static> {
    let state = state(app, row);
    if each.health.worst().is_some() && state == theme::status(each.status) {
        health(each)
    } else {
        state
    }
}

/// Returns what the roll is doing with the machine, or else the machine's status.
pub fn state(app: &App, (group, each): MachineRow) -> Span<'static> {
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
            // It waits for the last machine, not for a person.
            (_, Some(stage)) if machine_run.predecessor.is_some() => {
                format!("· {stage} next").dim()
            }
            (_, Some(stage)) => Tone::Prompt.paint(format!("◇ {stage} next")),
            (None, None) => theme::status(each.status),
        };
    }
    let upgrading = group.pool.as_ref().filter(|pool| pool.is_provisioning());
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
    let is_replacement = || {
        machine_runs()
            .any(|machine_run| is_this(&machine_run.replacement.machine) && is_awaited(machine_run))
    };
    let is_spare = || {
        app.replay_position().is_none()
            && roll
                .iter()
                .flat_map(|roll| &roll.groups)
                .any(|run| run.machines.unassigned_surge.contains(&each.id))
    };
    if each.ready != Some(true) && (is_replacement() || is_spare()) {
        return Span::styled("+ Joining", theme::stage(Stage::Surge));
    }
    if roll.is_some_and(|roll| roll.skipped.iter().any(|left| left.instance == each.id))
        && each.status.is_stale()
    {
        return Tone::Warning.paint("- Skipped");
    }

    theme::status(each.status)
}
