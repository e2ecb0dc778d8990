//! The lines about a plan's steps and events that both the panes and the dialogs show.

use ratatui::{style::Stylize, text::Line};

use super::app::PlanApp;
use crate::{
    cockpit::shell::theme::{self, Tone, text},
    plan::{self, Changes, Outlook, State, StepId},
};

pub fn state_style(state: State) -> (Tone, &'static str) {
    match state {
        State::Pending => (Tone::Plain, "○"),
        State::Running => (Tone::Prompt, "▶"),
        State::Ready => (Tone::Good, "✓"),
        State::Error => (Tone::Bad, "!"),
    }
}

pub fn diff(changes: &Changes) -> impl Iterator<Item = Line<'static>> {
    changes.lines().map(|(action, line)| {
        Line::from(match action {
            plan::Action::Add => Tone::Good.paint(line),
            plan::Action::Change => Tone::Warning.paint(line),
            plan::Action::Note => text(line),
            _ => Tone::Bad.paint(line).bold(),
        })
    })
}

/// Lists what later steps need and this step is expected to create. These things do not exist yet,
/// so they could not be checked.
pub fn unchecked(app: &PlanApp, step: &StepId) -> Vec<Line<'static>> {
    let is_done = app.snapshot.outlooks.get(step) == Some(&Outlook::Done);
    let own = app.snapshot.unchecked.iter().filter(|each| each.creator == *step && !is_done);
    own.map(|each| Line::from(Tone::Warning.paint(each.to_string()))).collect()
}

pub fn detail(app: &PlanApp) -> Vec<Line<'static>> {
    let (step, now) = (app.step(), &app.snapshot);
    let status = now.progress.status(step);
    let labelled = |label: &'static str, value: String| Line::from(vec![label.dim(), text(value)]);
    let mut lines = vec![Line::from(step.kind.purpose().dim())];
    lines.extend(unchecked(app, step));
    if let Some(at) = status.last_update {
        let time = at.to_zoned(app.zone.clone()).strftime("%-d %b %H:%M  ").to_string();
        lines.push(Line::from(vec![time.dim(), text(&status.message)]));
    }
    lines.extend(
        status
            .last_error
            .filter(|error| *error != status.message)
            .map(|error| labelled("Last error: ", error)),
    );
    lines.extend(now.proposals.get(step).into_iter().flat_map(diff));
    lines
}

pub fn events(app: &PlanApp, most: usize) -> Vec<Line<'static>> {
    let log = &app.snapshot.log;
    let latest = log.iter().skip(log.len().saturating_sub(most));
    latest.map(|(at, told)| theme::dated(*at, &app.zone, text(told))).collect()
}
