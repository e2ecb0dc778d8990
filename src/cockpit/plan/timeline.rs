//! Draws one step's row: its state, and a bar that shows when it ran.

use jiff::Timestamp;
use ratatui::{style::Stylize, text::Line};

use super::{app::PlanApp, details::state_style};
use crate::{
    cockpit::shell::{names::fit, theme::text},
    fleet::span,
    plan::{State, StepId, StepType},
};

/// Returns the start and end of the time that a step has run since this process opened the plan.
fn working_time(app: &PlanApp, step: &StepId) -> Option<(Timestamp, Timestamp)> {
    let status = app.snapshot.progress.status(step);
    let is_going = status.state == State::Running
        && app.snapshot.held.is_none()
        && app.snapshot.ended.is_none();
    let began = status.began.filter(|began| *began >= app.snapshot.opened)?;
    Some((began, if is_going { app.now } else { status.last_update? }))
}

pub fn row(app: &PlanApp, step: &StepId, width: usize) -> Line<'static> {
    let (steps, state) = (&app.snapshot.steps, app.snapshot.progress.status(step).state);
    let name_width =
        steps.iter().map(|each| each.to_string().len()).max().unwrap_or(0).min(width / 3);
    let (tone, shape) = state_style(state);
    let mut line = Line::from(vec![
        text(format!(" {}  ", fit(&step.to_string(), name_width))),
        tone.paint(format!("{shape} {state:<9}")),
    ]);
    let Some((from, to)) = working_time(app, step) else {
        line.extend(app.snapshot.outlooks.get(step).map(|outlook| outlook.words().dim()));
        return line;
    };
    let all = || steps.iter().filter_map(|each| working_time(app, each));
    let (start, end) = (
        all().map(|(from, _)| from).min().unwrap_or(from),
        all().map(|(_, to)| to).max().unwrap_or(to),
    );
    let stage = app
        .snapshot
        .progress
        .status(step)
        .attempt
        .and_then(|attempt| attempt.stage)
        .map(|stage| format!(" {stage:?}"));
    let has_stages = steps.iter().any(|each| each.kind == StepType::Deployment);
    let room = width.saturating_sub(line.width() + if has_stages { 32 } else { 9 }) as f64;
    let column = |at: Timestamp| {
        (room * at.duration_since(start).as_secs_f64()
            / end.duration_since(start).as_secs_f64().max(60.0)) as usize
    };
    line.push_span(" ".repeat(column(from)));
    line.push_span(tone.paint("━".repeat(column(to).saturating_sub(column(from)).max(1))));
    line.push_span(format!(" {}", span(to.duration_since(from))).dim());
    line.extend(stage.map(text));
    line
}
