//! The `Command` step: runs the user's program, and runs it again only when its inputs change.

use jiff::SignedDuration;
use serde_json::{Value, json};

use super::{
    StepRun,
    step_approval::StepApproval,
    step_run::{ClusterLease, Done, LeasedCluster},
};
use crate::{
    fleet::span,
    hooks::{self, IfOrphaned, Run, find_program},
    plan::{
        Action, Attempt, Changes, Event, Setup, Source, Step, StepError,
        context::PlanContext,
        copy::{ClusterCopy, StepRecord},
        digest::digest,
        program_lock::{await_earlier_run, try_lock},
        sending::Sender,
    },
};

const TIMEOUT: SignedDuration = SignedDuration::from_mins(5);

fn arguments(step: &Step) -> &[String] {
    step.spec.run.as_deref().unwrap_or_default()
}

/// Returns the step's hash. Fails if the program or an input is missing.
pub(super) async fn hash(setup: &Setup, step: &Step) -> Result<String, StepError> {
    let program = arguments(step).first().map_or("", String::as_str);
    find_program(program, &setup.file.folder)
        .map_err(|error| StepError::Invalid(error.to_string()))?;
    let inputs = Source::Paths(step.spec.inputs.clone().unwrap_or_default());
    let files = setup.environment.read(&inputs, None).await?.files;
    // Leave out the kubeconfig's path. It differs between computers, and may be set only after an
    // Infra step has run.
    let mut cluster = setup.environment.facts_of(&step.cluster);
    cluster.retain(|(name, _)| *name != "ROLLCAGE_KUBECONFIG");
    Ok(digest(&json!([arguments(step), cluster]), &files))
}

pub(super) async fn run(step_run: &StepRun<'_>) -> Result<(), StepError> {
    let clusters = std::slice::from_ref(&step_run.step.cluster);
    let mut leases = step_run.lease_reachable(clusters).await?;
    let Some(lease) = leases.held.pop() else {
        refuse_if_in_doubt(step_run)?;
        return step_run.record_run(run_once(step_run, None, &leases.missing)).await;
    };
    let copy = match copy_if_due(step_run, &lease).await {
        Ok(Some(copy)) => copy,
        // A refusal leaves the cluster's record as it is, so that the next computer refuses too.
        done_or_refused => {
            step_run.release(lease).await;
            return done_or_refused.map(drop);
        }
    };
    let mut leased = LeasedCluster { lease, copy };
    let finished = step_run.record_run(run_once(step_run, Some(&mut leased), &[])).await;
    // The program may have taken the cluster down on purpose, so this does not fail the step.
    if let Err(error) = step_run.release_cluster(leased).await {
        tracing::warn!(%error, "the command's result was not stored in the cluster");
    }
    finished
}

/// Returns the step's cluster copy if the program must run, and `None` if a partner has run it.
async fn copy_if_due(
    step_run: &StepRun<'_>,
    lease: &ClusterLease,
) -> Result<Option<ClusterCopy>, StepError> {
    let copy = step_run.read_copy(lease).await?;
    if adopt_partners_run(step_run, &copy.content)? {
        return Ok(None);
    }
    refuse_if_in_doubt(step_run)?;
    step_run.continue_from(copy).map(Some)
}

/// Copies the status of a partner's run from the cluster copy, so that a take-over does not run the
/// program twice. Returns true if that run made the step Ready with the same inputs.
fn adopt_partners_run(step_run: &StepRun<'_>, record: &StepRecord) -> Result<bool, StepError> {
    let (context, step) = (step_run.context, step_run.step.id.clone());
    let own = context.setup.store.state_dir_id()?;
    let is_partners = record.written_by.as_ref() != Some(&own)
        && record.is_newer_than(&context.progress(), &step, &own);
    let is_done = record.status.is_ready_with(&step_run.inputs.hash)
        && !context.progress().status(&step).is_reset();
    let is_adopted = is_partners && (is_done || record.status.may_have_run(&step));
    if is_adopted {
        context.record(Event::StepAdopted { step, status: record.status.clone() })?;
    }
    Ok(is_adopted && is_done)
}

fn refuse_if_in_doubt(step_run: &StepRun<'_>) -> Result<(), StepError> {
    let (id, setup) = (&step_run.step.id, &step_run.context.setup);
    if step_run.context.progress().status(id).may_have_run(id) && !setup.retry {
        return step_run.finish(Err(StepError::Failed(format!(
            "an earlier run started `{}` and did not see it finish, so rollcage does not run it again automatically. Check what the command did. To run it again, retry the step. If it need not run again, use `rollcage plan mark-done FILE {id}`",
            command_line(step_run.step)
        ))));
    }
    Ok(())
}

/// Makes the step Ready with its current inputs without running it, because a person says that its
/// work is done.
pub async fn mark_done(context: &PlanContext, step: &Step) -> Result<(), StepError> {
    let setup = &context.setup;
    if try_lock(&setup.environment.command_lock()?)?.is_none() {
        return Err(StepError::WorkLeft(
            "an earlier run's command is still running; wait until it has ended".to_owned(),
        ));
    }
    let (hash, message) = (hash(setup, step).await?, format!("marked as done by {}", setup.person));
    context.record(Event::StepReady {
        step: step.id.clone(),
        hash,
        message,
        kubeconfigs: Vec::new(),
    })
}

fn command_line(step: &Step) -> String {
    let words = arguments(step).iter().map(String::as_str);
    shlex::Quoter::new().allow_nul(true).join(words).unwrap_or_default()
}

async fn run_once(
    step_run: &StepRun<'_>,
    mut leased: Option<&mut LeasedCluster>,
    missing_leases: &[String],
) -> Result<Done, StepError> {
    step_run.log_missing_leases(missing_leases)?;
    let (context, step, setup) = (step_run.context, step_run.step, &step_run.context.setup);
    let (lock_file, program) = (setup.environment.command_lock()?, &arguments(step)[0]);
    await_earlier_run(context, &step.id, "command", || Ok(try_lock(&lock_file)?.is_none())).await?;
    if step_run.attempt().is_some() {
        step_run.advance(leased.as_deref_mut(), None, "the command will run again").await?;
    }
    let (hash, lock, input) = loop {
        let hash = ask(step_run).await?;
        // Before the attempt is recorded, or a program that never started would count as started.
        if let Some(leased) = &leased {
            context.unless_stopped(leased.lease.held_lease.check()).await??;
        }

        let lock = try_lock(&lock_file)?
            .ok_or_else(|| StepError::WorkLeft("an earlier command is still running".to_owned()))?;
        let input = lock.try_clone().map_err(|error| StepError::Failed(error.to_string()))?.into();
        let attempt = Attempt { hash: hash.clone(), ..Attempt::default() };
        step_run
            .advance(
                leased.as_deref_mut(),
                Some(attempt),
                format!("running {}", command_line(step)),
            )
            .await?;
        // A pause or a stop may have arrived while the attempt was written to the cluster.
        let now = context.snapshot.borrow().clone();
        if !now.is_paused() && now.stopping.is_none() {
            break (hash, lock, input);
        }
        step_run.advance(leased.as_deref_mut(), None, "the command was not started").await?;
    };
    let timeout = step.spec.timeout.map_or(TIMEOUT, |timeout| timeout.0);
    context.in_flight(program, Some(&format!("running, for up to {}", span(timeout))));
    let mut facts = setup.environment.facts_of(&step.cluster);
    facts.push(("ROLLCAGE_PLAN", setup.file.name.to_string()));
    facts.push(("ROLLCAGE_STEP", step.id.to_string()));
    let run = Run {
        arguments: arguments(step),
        folder: &setup.file.folder,
        facts,
        deadline: timeout.unsigned_abs(),
        input,
        if_orphaned: IfOrphaned::Finishes,
        hide: &|text| context.hide(text),
    };
    let result = hooks::run(run, async { drop(context.until(|_| false).await) }).await;
    // Unlock explicitly, because a child process of the program may still have the file open.
    let _ = lock.unlock();
    match (result, context.until(|_| true).await) {
        (Ok(output), _) => {
            let message = format!("{program} succeeded. {output}").trim_end().to_owned();
            Ok(Done { message, hash: Some(hash), ..Done::default() })
        }
        (Err(output), Err(stopped)) => {
            step_run.log_progress(format!("{program} was interrupted: {output}"))?;
            Err(stopped)
        }
        // Put the last line first. It usually gives the cause, and a small screen shows only the
        // start of a message.
        (Err(output), Ok(())) => Err(StepError::Failed(match output.rsplit_once('\n') {
            Some((earlier, last)) => format!("{program} failed: {last}. Earlier output: {earlier}"),
            None => format!("{program} failed: {output}"),
        })),
    }
}

/// Returns the hash of the inputs that were approved.
async fn ask(step_run: &StepRun<'_>) -> Result<String, StepError> {
    let (step, setup) = (step_run.step, &step_run.context.setup);
    let (mut approval, mut sender) = (StepApproval::new(step_run), Sender::new(step_run.context));
    let mut changes = Changes::default();
    let folder = format!("in {}", setup.file.folder.display());
    changes.push(Action::Unknown, command_line(step), vec![folder]);
    loop {
        sender.has_read();
        let hash = hash(setup, step).await?;
        let action = format!("run {}", arguments(step)[0]);
        approval.ask(action, changes.clone(), &Value::from(&*hash)).await?;
        if !sender.has_waited() {
            return Ok(hash);
        }
    }
}
