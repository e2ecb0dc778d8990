//! Checking a plan, and running its steps in order.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Approval, Event, Outlook, Progress, Setup, State, Step, StepError, StepId,
    changes::Counts,
    context::{LockedProgress, PlanContext},
    copy::ClusterCopy,
    precheck::{FirstInputs, Precheck, Purpose},
    snapshot::Unchecked,
    steps::{self, Inputs, autoscalers},
    windows::await_window,
};
use crate::roll::ApprovalId;

/// What the check before a run has found.
pub(super) struct Checked {
    pub outlooks: BTreeMap<StepId, Outlook>,
    pub unchecked: Vec<Unchecked>,
    pub first_inputs: FirstInputs,
}

pub(super) async fn check(setup: &Setup, progress: &Progress) -> Result<Checked, StepError> {
    let (name, mut selected) =
        (&setup.file.name, setup.file.steps.iter().filter(|step| setup.selects(step)).peekable());
    if selected.peek().is_none() {
        return Err(StepError::Invalid(
            "--steps selects no step of this plan; `rollcage plan show` lists the steps".to_owned(),
        ));
    }
    match (&setup.confirm_destroy, selected.find(|step| steps::destroys(step))) {
        (Some(typed), _) if typed != name.as_ref() => {
            return Err(StepError::Invalid(format!(
                "--confirm-destroy says `{typed}`, which is not this plan's name"
            )));
        }
        (None, Some(step)) if !setup.attended => {
            return Err(StepError::Invalid(format!(
                "{}: {} destroys resources, so --yes is not enough. Add --confirm-destroy with the plan's name, or leave the step out with --steps.",
                step.place, step.id
            )));
        }
        _ => {}
    }
    let found = Precheck::make(setup, progress, Purpose::Run).await;
    let outlooks = setup.file.steps.iter().zip(found.outlooks);
    let outlooks: BTreeMap<_, _> =
        outlooks.filter_map(|(step, outlook)| Some((step.id.clone(), outlook?.0))).collect();
    // If a step is unfinished, ignore outages. One cluster that is down must not prevent finishing
    // the work on another.
    let is_resumed = outlooks.values().any(|outlook| *outlook == Outlook::Resume);
    let outages = found.outages.into_iter().filter(|_| !is_resumed);
    found.mistakes.into_iter().chain(outages).next().map_or(
        Ok(Checked { outlooks, unchecked: found.left_for_later, first_inputs: found.first_inputs }),
        Err,
    )
}

/// Returns the error for a plan that cannot run. First it restores any autoscalers that an earlier
/// run left off, because a mistake in the plan must not keep them off.
pub(super) async fn refuse(setup: Setup, earlier: LockedProgress, mistake: StepError) -> StepError {
    if earlier.progress.autoscalers.is_empty() {
        return mistake;
    }
    let news =
        match async { autoscalers::restore_left_over(&PlanContext::open(setup, earlier)?.0).await }
            .await
        {
            Ok(()) => {
                "rollcage restored the autoscalers that the last run left turned off".to_owned()
            }
            Err(step_error) => step_error.to_string(),
        };
    mistake.map(|text| format!("{text} (Also, {news}.)"))
}

/// Opens the journal for a command that records an event and runs no step.
pub(super) fn open(setup: Setup) -> Result<PlanContext, StepError> {
    let earlier = LockedProgress::read(&setup)?;
    Ok(PlanContext::open(setup, earlier)?.0)
}

pub(super) async fn run(
    context: &Arc<PlanContext>,
    mut first_inputs: FirstInputs,
) -> Result<(), StepError> {
    let (setup, steps) = (&context.setup, &context.setup.file.steps);
    if !context.progress().autoscalers.is_empty() {
        first_inputs.clear();
    }
    // First restore the autoscalers that an earlier run left off, even if a step is in Error.
    while let Err(step_error) = autoscalers::restore_left_over(context).await {
        hold(context, step_error).await?;
    }
    for step in
        steps.iter().filter(|step| context.progress().status(&step.id).state == State::Error)
    {
        context.snapshot.send_modify(|snapshot| snapshot.current = Some(step.id.clone()));
        if !setup.retry {
            first_inputs.clear();
            let error = context.progress().status(&step.id).message;
            hold(
                context,
                StepError::Failed(format!("{} is in Error from an earlier run: {error}", step.id)),
            )
            .await?;
        }
        context.record(Event::StepRetried { step: step.id.clone(), by: setup.person.clone() })?;
    }
    for step in steps.iter().filter(|step| setup.selects(step)) {
        context.snapshot.send_modify(|snapshot| {
            (snapshot.current, snapshot.take_over) = (Some(step.id.clone()), setup.take_over)
        });
        while let Err(step_error) = attempt(context, step, &mut first_inputs).await {
            first_inputs.clear();
            let step_error = step_error.map(|text| context.error_text(text));
            context.record_failure(&step.id, &step_error)?;
            hold(context, step_error).await?;
            if context.progress().status(&step.id).state == State::Error {
                context.record(Event::StepRetried {
                    step: step.id.clone(),
                    by: setup.person.clone(),
                })?;
            }
        }
    }
    context.record(Event::PlanFinished)
}

/// Waits for a person to retry. Returns the error at once if the run is headless or is stopping.
async fn hold(context: &PlanContext, step_error: StepError) -> Result<(), StepError> {
    if !context.setup.attended || matches!(step_error, StepError::Stopped(_)) {
        return Err(step_error);
    }
    context.snapshot.send_modify(|snapshot| snapshot.held = Some(step_error.clone()));
    context.until(|now| now.held.is_none()).await.map_err(|_| step_error)
}

async fn attempt(
    context: &Arc<PlanContext>,
    step: &Step,
    first_inputs: &mut FirstInputs,
) -> Result<(), StepError> {
    let (setup, id) = (&context.setup, &step.id);
    let set_outlook = |outlook| {
        context.snapshot.send_modify(|snapshot| {
            snapshot.outlooks.insert(id.clone(), outlook);
        })
    };
    context.wait_if_paused().await?;
    let waits = context.snapshot.borrow().waits;
    let inputs = match first_inputs.remove(id).filter(|_| waits == 0) {
        Some(inputs) => inputs,
        None => context.unless_stopped(Inputs::gather(setup, step)).await??,
    };
    context.add_secrets(&inputs.secrets);
    if id.kind.needs_cluster() && !id.kind.is_roll() && !setup.cloud_only {
        context.unless_stopped(sync_with_cluster_copy(context, step)).await??;
    }
    let outlook = Outlook::of(setup, step, &context.progress().status(id), &inputs.hash);
    set_outlook(outlook);
    if outlook == Outlook::Skip {
        return context.record(Event::StepSkipped { step: id.clone() });
    }
    // This step may change the sources of later ones.
    first_inputs.clear();
    let action = format!("{} {id}", if outlook == Outlook::Resume { "resume" } else { "start" });
    let approval = Approval {
        id: ApprovalId::of((&action, &inputs.hash)),
        step: id.clone(),
        action,
        changes: None,
        counts: Counts::default(),
        destroys: false,
        needs_second: false,
    };
    // A person who has just asked for control at this step has already chosen to start it.
    if context.snapshot.borrow().take_over == setup.take_over {
        context.await_approval(approval).await?;
    }
    // A roll checks the maintenance windows itself, before each machine.
    if !id.kind.is_roll() {
        await_window(context, step).await?;
    }
    let waited = context.snapshot.borrow().waits != waits;
    let inputs =
        if waited { context.unless_stopped(Inputs::gather(setup, step)).await?? } else { inputs };
    context.add_secrets(&inputs.secrets);
    steps::run(context, step, inputs).await?;
    set_outlook(Outlook::Done);
    Ok(())
}

/// Updates the journal from the step's cluster copy. A partner may have run the step since, or the
/// cluster may be a new one on which the step has never run.
async fn sync_with_cluster_copy(context: &PlanContext, step: &Step) -> Result<(), StepError> {
    let clients = context.setup.environment.cluster(&step.cluster).await?;
    context.update_location(&step.id, |location| location.context = clients.context.clone());
    let copy = ClusterCopy::read(clients, &context.setup.file.name, &step.id).await?.content;
    let (ours, step) = (context.progress().status(&step.id), step.id.clone());
    let is_newer =
        copy.is_newer_than(&context.progress(), &step, &context.setup.store.state_dir_id()?);
    let theirs = copy.status;
    if is_newer && (theirs.attempt.is_some() || theirs.state == State::Ready && !ours.is_reset()) {
        context.record(Event::StepAdopted { step, status: theirs })
    } else if ours.state == State::Ready
        && !step.kind.is_live()
        && (theirs.state, &theirs.hash) != (ours.state, &ours.hash)
    {
        context.record(Event::StepReset {
            step,
            why: "the cluster has no record that this step is Ready".to_owned(),
        })
    } else {
        Ok(())
    }
}
