//! Draws the stages of one machine run as bars on the timeline.

use ratatui::{style::Stylize, text::Span};

use super::scale::{MARGIN, Scale};
use crate::{
    cockpit::{
        roll::app::App,
        shell::theme::{self, Tone},
    },
    fleet::InstanceId,
    roll,
    roll::{Effect, MachineResult, MachineRun},
};

/// Returns true if a long-running cloud operation is in progress for this machine run.
fn awaits_operation(app: &App, machine_run: &MachineRun) -> bool {
    let Some(roll) = app.snapshot.unfinished() else { return false };
    roll.writes.intents.values().any(|intent| match &intent.effect {
        Effect::Group { group, change } if intent.operation.is_some() => {
            roll.group(&group.name).is_some_and(|run| run.machine_run(machine_run.id()).is_some())
                && change
                    .instance()
                    .map_or(machine_run.replacement.machine.is_none(), |id| id == machine_run.id())
        }
        _ => false,
    })
}

/// The name of a running Upgrade stage, if EKS is in some phase of its update.
fn phase_of(app: &App, machine_run: &MachineRun, span: &roll::Span) -> Option<String> {
    let mut runs = app.snapshot.roll.iter().flat_map(|roll| &roll.groups);
    let (phase, _) =
        runs.find(|run| run.machine_run(machine_run.id()).is_some())?.delegated.phases.last()?;
    (span.stage == roll::Stage::Upgrade && span.to.is_none()).then(|| format!("EKS: {phase}"))
}

/// Returns the pieces of the row. A piece that shows a stage comes with that stage's index.
pub fn pieces(
    app: &App,
    machine_run: &MachineRun,
    scale: &Scale,
) -> Vec<(Span<'static>, Option<usize>)> {
    let (mut pieces, mut column) = (Vec::new(), 0);
    let until = |index: usize| machine_run.progress.spans[index].to.unwrap_or(app.now);
    if machine_run.progress.spans.first().is_some_and(|first| first.from > scale.end()) {
        return vec![(format!("{:1$}later ▸", "", scale.columns).dim(), None)];
    } else if machine_run.result.is_some()
        && machine_run
            .progress
            .spans
            .last()
            .is_some_and(|last| last.to.is_some_and(|to| to < scale.from))
    {
        return vec![(format!("◂ earlier · {}", machine_run.result()).dim(), None)];
    }
    let limit = scale.columns + MARGIN - 2;
    for (index, span) in machine_run
        .progress
        .spans
        .iter()
        .enumerate()
        .filter(|(index, _)| until(*index) >= scale.from)
    {
        if span.from > scale.end() {
            return pieces;
        }
        let start = scale.column(span.from).max(column);
        pieces.push((if index == 0 { " " } else { "┄" }.repeat(start - column).dim(), None));
        let name = phase_of(app, machine_run, span).unwrap_or(span.stage.to_string());
        let room = limit.saturating_sub(start + (machine_run.progress.spans.len() - index - 1) * 2);
        let name = if name.len() < room { &name[..] } else { &name[..1] };
        let width = scale.column(until(index)).saturating_sub(start).max(name.len() + 1);
        pieces.push((
            Span::styled(format!("{name:━<width$}"), theme::stage(span.stage)),
            Some(index),
        ));
        column = start + width;
        if until(index) > scale.end() {
            return pieces;
        }
    }
    pieces.push((outcome(app, machine_run, scale.column(app.now).saturating_sub(column)), None));
    pieces
}

/// Returns the end of the row: the result, or what the machine waits for. `gap` is the number of
/// columns between the last stage and the current time.
fn outcome(app: &App, machine_run: &MachineRun, gap: usize) -> Span<'static> {
    let is_this = |id: &Option<InstanceId>| id.as_ref() == Some(machine_run.id());
    let held = app
        .snapshot
        .unfinished()
        .and_then(|roll| roll.hold.as_ref())
        .is_some_and(|hold| is_this(&hold.instance));
    match (&machine_run.result, machine_run.upcoming()) {
        (Some(MachineResult::Skipped(_)), _) => Tone::Warning.paint("✗ skipped"),
        (Some(MachineResult::Deferred), _) => Tone::Warning.paint("↷ deferred"),
        (Some(MachineResult::Vanished), _) => Tone::Plain.paint("- gone"),
        (Some(_), _) => Tone::Good.paint("✓"),
        _ if held => Tone::Bad.paint("✗ hold").bold(),
        _ if app.snapshot.waits.iter().any(|wait| wait.blocked && is_this(&wait.instance)) => {
            Tone::Warning.paint("! blocked").bold()
        }
        (None, Some(stage)) => Tone::Prompt.paint(format!(
            "{}◇ {stage}",
            if machine_run.progress.spans.is_empty() { " " } else { "┄" }.repeat(gap)
        )),
        (None, None) if awaits_operation(app, machine_run) => "▸ cloud".bold(),
        (None, None) => "▸".bold(),
    }
}
