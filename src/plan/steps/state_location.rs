//! Holding `Infra` and `Destroy` to the workspace and backend that `Infra` last applied to.

use serde_json::json;

use super::StepRun;
use crate::plan::{
    Event, Progress, Step, StepError, StepId, StepType,
    progress::AppliedState,
    terraform::{ChosenBy, OtherInputs, StateLocation},
};

fn source_of(step: &Step) -> String {
    let source = step.spec.source.as_ref().map(ToString::to_string).unwrap_or_default();
    step.spec.main.as_ref().map_or(source.clone(), |main| format!("{source}/{main}"))
}

/// The record of the `Infra` with the same name, or else those with the same source.
fn undone_by<'a>(destroy: &Step, progress: &'a Progress) -> Vec<&'a (StepId, AppliedState)> {
    match progress.states.iter().find(|(infra, _)| infra.name == destroy.id.name) {
        Some(record) => vec![record],
        None => progress.states.iter().filter(|(_, it)| it.source == source_of(destroy)).collect(),
    }
}

/// Fails before anything is planned, if this run would change a state that it was not meant for.
pub(super) fn check(step_run: &StepRun, found: &OtherInputs) -> Result<(), StepError> {
    if found.state.backend.is_none() {
        refuse_backend_settings(step_run.step)?;
    }
    check_destroy(step_run, found)?;
    check_move(step_run, found)
}

/// For a source with no `backend` block: Terraform would ignore the step's settings and use the local state.
pub(super) fn refuse_backend_settings(step: &Step) -> Result<(), StepError> {
    match step.spec.backend.as_ref().filter(|settings| **settings != json!({})) {
        None => Ok(()),
        Some(_) => Err(StepError::Invalid(
            "`backend` would be ignored, as the source has no backend block. Add one, such as `terraform { backend \"s3\" {} }`"
                .to_owned(),
        )),
    }
}

/// A person's own work in the folder must not carry the step's values into another state.
fn check_move(step_run: &StepRun, found: &OtherInputs) -> Result<(), StepError> {
    let Some(AppliedState { location: earlier, .. }) = own_record(step_run) else { return Ok(()) };
    let here = &found.state;
    let key = if earlier.backend != here.backend && found.backend_chosen_by == ChosenBy::Folder {
        "backend"
    } else if earlier.workspace != here.workspace && found.workspace_chosen_by == ChosenBy::Folder {
        "workspace"
    } else {
        return Ok(());
    };
    Err(StepError::Invalid(format!(
        "it last applied to {earlier}, but its folder is now set to {here}. Nothing was changed. Give the step a `{key}` that names the one that you mean"
    )))
}

fn check_destroy(step_run: &StepRun, found: &OtherInputs) -> Result<(), StepError> {
    let (setup, progress, here) =
        (&step_run.context.setup, step_run.context.progress(), &found.state);
    // An Infra that moved the record would clear the way for a Destroy later in this run.
    let mut sleep = setup.file.steps.iter().skip_while(|step| step.id != step_run.step.id);
    let is_its_destroy = |step: &&Step| {
        step.id.kind == StepType::Destroy
            && setup.selects(step)
            && source_of(step) == source_of(step_run.step)
            && (&step.spec.workspace, &step.spec.backend)
                == (&step_run.step.spec.workspace, &step_run.step.spec.backend)
    };
    let Some(destroy) = sleep.find(is_its_destroy) else { return Ok(()) };
    let records = undone_by(destroy, &progress);
    match records.first() {
        _ if records.iter().any(|(_, applied)| applied.location == *here) => Ok(()),
        Some((infra, AppliedState { location, .. })) => Err(StepError::Invalid(format!(
            "{} would destroy {here}, but {infra} applied to {location}. Nothing was changed. Name that one with `source`, `workspace` or `backend`; or, if this one is meant, name it in the Infra step, reset that step and run --steps Infra first",
            destroy.id
        ))),
        None if found.workspace_chosen_by == ChosenBy::Folder && !here.is_default_workspace() => {
            Err(StepError::Invalid(format!(
                "{} would destroy workspace {name}, which only a `workspace select` in its folder has chosen. Nothing was changed. If it is meant, give the step `workspace: {name}`",
                destroy.id,
                name = here.workspace
            )))
        }
        None if found.backend_chosen_by == ChosenBy::Folder => Err(StepError::Invalid(format!(
            "{} would destroy {here}, which only an `init -backend-config` in its folder has chosen. Nothing was changed. If it is meant, give the step those settings as `backend`",
            destroy.id
        ))),
        None => Ok(()),
    }
}

fn own_record(step_run: &StepRun) -> Option<AppliedState> {
    let progress = step_run.context.progress();
    progress.states.iter().find(|(step, _)| *step == step_run.step.id).map(|(_, it)| it.clone())
}

/// A line for the proposal, if the step last applied elsewhere.
pub(super) fn moved(step_run: &StepRun, here: &StateLocation) -> Option<String> {
    let earlier = own_record(step_run).filter(|earlier| earlier.location != *here)?;
    Some(format!("the last run was in {}", earlier.location))
}

/// Before an `Infra` applies.
pub(super) fn record(step_run: &StepRun, location: &StateLocation) -> Result<(), StepError> {
    let state = Some(AppliedState { source: source_of(step_run.step), location: location.clone() });
    match own_record(step_run) == state {
        true => Ok(()),
        false => {
            step_run.context.record(Event::StateRecorded { step: step_run.step.id.clone(), state })
        }
    }
}

/// After a `Destroy` has finished with `location`.
pub(super) fn forget(step_run: &StepRun, location: &StateLocation) -> Result<(), StepError> {
    let progress = step_run.context.progress();
    let records = undone_by(step_run.step, &progress).into_iter();
    records.filter(|(_, applied)| applied.location == *location).try_for_each(|(infra, _)| {
        step_run.context.record(Event::StateRecorded { step: infra.clone(), state: None })
    })
}
