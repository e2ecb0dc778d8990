//! Checking that `Infra` and `Destroy` use the Terraform workspace and backend that `Infra` last
//! applied to.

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

/// Returns the records of what a Destroy step would destroy: the record of the `Infra` step with
/// the same name, or else all records with the same source.
fn undone_by<'a>(destroy: &Step, progress: &'a Progress) -> Vec<&'a (StepId, AppliedState)> {
    match progress.states.iter().find(|(infra, _)| infra.name == destroy.id.name) {
        Some(record) => vec![record],
        None => progress.states.iter().filter(|(_, it)| it.source == source_of(destroy)).collect(),
    }
}

/// Fails if this run would change a different Terraform state from the intended one. Call this
/// before Terraform plans.
pub(super) fn check(step_run: &StepRun, found: &OtherInputs) -> Result<(), StepError> {
    if found.state.backend.is_none() {
        refuse_backend_settings(step_run.step)?;
    }
    check_destroy(step_run, found)?;
    check_move(step_run, found)
}

/// Call this if the source has no `backend` block. Fails if the step has backend settings, because
/// Terraform would ignore them and use the local state.
pub(super) fn refuse_backend_settings(step: &Step) -> Result<(), StepError> {
    match step.spec.backend.as_ref().filter(|settings| **settings != json!({})) {
        None => Ok(()),
        Some(_) => Err(StepError::Invalid(
            "`backend` would be ignored, because the source has no backend block. Add one, such as `terraform { backend \"s3\" {} }`"
                .to_owned(),
        )),
    }
}

/// Fails if only a manual `workspace select` or `init` has pointed the directory at another state.
/// The step must not apply its values to that state by accident.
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
        "this step last applied to {earlier}, but its directory is now set to {here}. Nothing was changed. Set `{key}` in the step to the one that you want"
    )))
}

fn check_destroy(step_run: &StepRun, found: &OtherInputs) -> Result<(), StepError> {
    let (setup, progress, here) =
        (&step_run.context.setup, step_run.context.progress(), &found.state);
    // Also check at an Infra step whose Destroy comes later in this run. Otherwise the Infra step
    // would record the new location, and the Destroy would then pass this check.
    let mut remaining = setup.file.steps.iter().skip_while(|step| step.id != step_run.step.id);
    let is_its_destroy = |step: &&Step| {
        step.id.kind == StepType::Destroy
            && setup.selects(step)
            && source_of(step) == source_of(step_run.step)
            && (&step.spec.workspace, &step.spec.backend)
                == (&step_run.step.spec.workspace, &step_run.step.spec.backend)
    };
    let Some(destroy) = remaining.find(is_its_destroy) else { return Ok(()) };
    let records = undone_by(destroy, &progress);
    match records.first() {
        _ if records.iter().any(|(_, applied)| applied.location == *here) => Ok(()),
        Some((infra, AppliedState { location, .. })) => Err(StepError::Invalid(format!(
            "{} would destroy {here}, but {infra} applied to {location}. Nothing was changed. To destroy the second state, select it with `source`, `workspace` or `backend`. To destroy the first, select it in the Infra step, reset that step, and run --steps Infra first",
            destroy.id
        ))),
        None if found.workspace_chosen_by == ChosenBy::Folder && !here.is_default_workspace() => {
            Err(StepError::Invalid(format!(
                "{} would destroy workspace {name}, which was chosen only by a `workspace select` in the step's directory. Nothing was changed. If that is the right workspace, give the step `workspace: {name}`",
                destroy.id,
                name = here.workspace
            )))
        }
        None if found.backend_chosen_by == ChosenBy::Folder => Err(StepError::Invalid(format!(
            "{} would destroy {here}, which was chosen only by an `init -backend-config` in the step's directory. Nothing was changed. If that is the right backend, give the step those settings as `backend`",
            destroy.id
        ))),
        None => Ok(()),
    }
}

fn own_record(step_run: &StepRun) -> Option<AppliedState> {
    let progress = step_run.context.progress();
    progress.states.iter().find(|(step, _)| *step == step_run.step.id).map(|(_, it)| it.clone())
}

/// Returns a line to show with the changes if the step last applied to a different state.
pub(super) fn moved(step_run: &StepRun, here: &StateLocation) -> Option<String> {
    let earlier = own_record(step_run).filter(|earlier| earlier.location != *here)?;
    Some(format!("the last run was in {}", earlier.location))
}

/// Records the state's location. Call this before an `Infra` step applies.
pub(super) fn record(step_run: &StepRun, location: &StateLocation) -> Result<(), StepError> {
    let state = Some(AppliedState { source: source_of(step_run.step), location: location.clone() });
    match own_record(step_run) == state {
        true => Ok(()),
        false => {
            step_run.context.record(Event::StateRecorded { step: step_run.step.id.clone(), state })
        }
    }
}

/// Removes the records of `location`. Call this after a `Destroy` step has destroyed it.
pub(super) fn forget(step_run: &StepRun, location: &StateLocation) -> Result<(), StepError> {
    let progress = step_run.context.progress();
    let records = undone_by(step_run.step, &progress).into_iter();
    records.filter(|(_, applied)| applied.location == *location).try_for_each(|(infra, _)| {
        step_run.context.record(Event::StateRecorded { step: infra.clone(), state: None })
    })
}
