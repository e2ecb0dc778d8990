//! The `plan reset` and `plan mark-done` commands, which change a step's status and run nothing.

use super::{Event, Setup, State, StepError, StepId, StepType, runner::open, steps::command};
use crate::yaml::suggest;

/// Resets the step that `name` gives. Without a name, resets every selected step that is in Error,
/// or with `all`, every selected step.
pub fn reset(setup: Setup, name: Option<&str>, all: bool) -> Result<Vec<StepId>, StepError> {
    let is_named = |id: &StepId, name: &str| {
        id.to_string().eq_ignore_ascii_case(name) || name.parse::<StepType>() == Ok(id.kind)
    };
    let ids: Vec<_> = setup
        .file
        .steps
        .iter()
        .filter(|step| setup.selects(step))
        .map(|step| step.id.clone())
        .collect();
    if let Some(name) = name.filter(|name| !ids.iter().any(|id| is_named(id, name))) {
        let hint = suggest(name, ids.iter().map(ToString::to_string));
        return Err(StepError::Invalid(format!("the plan has no step `{name}`{hint}")));
    }
    let context = open(setup)?;
    let progress = context.progress();
    let is_due = |id: &StepId| {
        name.map_or(all || progress.status(id).state == State::Error, |name| is_named(id, name))
    };
    let due: Vec<_> = ids.into_iter().filter(is_due).collect();
    if let Some(id) = due.iter().find(|id| progress.status(id).state == State::Running) {
        return Err(StepError::Failed(format!(
            "{id} is unfinished, so it cannot be reset; run the plan to resume it"
        )));
    }
    for step in &due {
        context.record(Event::StepReset {
            step: step.clone(),
            why: format!("reset by {}", context.setup.person),
        })?;
    }
    Ok(due)
}

pub async fn mark_done(setup: Setup, name: &str) -> Result<StepId, StepError> {
    let file = setup.file.clone();
    let commands = file.steps.iter().filter(|step| step.id.kind == StepType::Command);
    let Some(step) = commands.clone().find(|step| step.id.to_string().eq_ignore_ascii_case(name))
    else {
        let hint = suggest(name, commands.map(|step| step.id.to_string()));
        return Err(StepError::Invalid(format!("the plan has no Command step `{name}`{hint}")));
    };
    command::mark_done(&open(setup)?, step).await.map(|()| step.id.clone())
}
