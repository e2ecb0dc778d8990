//! The `Roll` and `AKSPool` steps: each runs an ordinary roll, with its own journal, lease and
//! gates.

use std::sync::Arc;

use serde_json::json;
use tokio::sync::oneshot;

use super::{StepRun, step_run::Done};
use crate::{
    cluster::Cluster,
    driver::{self, Handle, Refusal, Snapshot},
    fleet::{Fault, Fleet, GroupName, Person, Version, list},
    plan::{
        self, Step, StepError, StepType, digest::digest, prepared_roll::RollHandover,
        windows::windows_of,
    },
    retry::{Backoff, Limit},
    roll::{Ending, RollingUpdate, Scope},
    session::{StepReport, StepReporter},
};

/// How a roll ended, if it left no work.
pub(super) enum Rolled {
    Nothing,
    Complete { summary: String },
}

impl From<Rolled> for String {
    fn from(rolled: Rolled) -> Self {
        match rolled {
            Rolled::Nothing => "nothing to roll".to_owned(),
            Rolled::Complete { summary } => summary,
        }
    }
}

fn version(step: &Step) -> Option<Version> {
    step.spec.version.as_ref().and_then(|text| text.parse().ok()).or(step.cluster.version)
}

pub(super) fn hash(step: &Step) -> String {
    let roles: Vec<_> = step.spec.roles.iter().flatten().map(|role| role.0).collect();
    digest(&json!([step.spec.groups, roles, version(step)]), &[])
}

/// Returns the groups to roll. An AKSPool step rolls AKS pools, and a Roll step rolls all other
/// groups. In both `named` and the result, an empty list means all groups.
fn own_groups(
    step: &Step,
    named: &[GroupName],
    fleet: &Fleet,
) -> Result<Vec<GroupName>, StepError> {
    let for_pools = step.id.kind == StepType::AksPool;
    let (own, others): (Vec<_>, Vec<_>) =
        fleet.groups.iter().partition(|group| group.pool.is_some() == for_pools);
    let other_type = if for_pools { StepType::Roll } else { StepType::AksPool };
    if own.is_empty() && !others.is_empty() {
        return Err(StepError::Failed(format!(
            "the cluster has no group that this type of step can roll; use {other_type}"
        )));
    }
    match others.iter().find(|group| named.contains(&group.name)) {
        Some(group) => Err(StepError::Failed(format!(
            "{} can only be rolled by a step of type {other_type}; remove it from `groups`",
            group.name
        ))),
        None if named.is_empty() && !others.is_empty() => {
            Ok(own.iter().map(|group| group.name.clone()).collect())
        }
        None => Ok(named.to_vec()),
    }
}

/// Checks that the groups that the step names exist and suit its type. If the step names none,
/// checks the groups that the flags name.
pub fn check_groups(step: &Step, of_flags: &Scope, fleet: &Fleet) -> Result<(), StepError> {
    let groups = step.spec.groups.clone().unwrap_or(of_flags.groups.clone());
    let scope = Scope { groups, ..Scope::default() };
    scope.check(fleet).map_err(|error| StepError::Invalid(error.to_string()))?;
    own_groups(step, &scope.groups, fleet).map(drop)
}

pub(super) async fn run(step_run: &StepRun<'_>) -> Result<Done, StepError> {
    roll_all(step_run, connect(step_run).await?).await.map(Done::from)
}

pub(super) async fn roll_all(
    step_run: &StepRun<'_>,
    mut setup: driver::Setup,
) -> Result<String, StepError> {
    let (spec, for_pools) = (&step_run.step.spec, step_run.step.id.kind == StepType::AksPool);
    let scope = &mut setup.scope;
    scope.groups = spec.groups.clone().unwrap_or(scope.groups.clone());
    scope.roles = spec
        .roles
        .as_ref()
        .map_or(scope.roles.clone(), |roles| roles.iter().map(|role| role.0).collect());
    let version = version(step_run.step).or(scope.criteria.kubernetes_version);
    let for_eks =
        scope.criteria.kubernetes_version.filter(|_| setup.driver_settings.options.eks_update());
    scope.criteria.kubernetes_version = if for_pools { version } else { for_eks };

    let fleet = step_run.context.unless_stopped(setup.backends.fleet()).await??;
    setup.scope.groups = own_groups(step_run.step, &setup.scope.groups, &fleet)?;
    drive(step_run, setup).await.map(String::from)
}

/// Returns the setup for a roll. The step's settings override the flags.
pub(super) async fn connect(step_run: &StepRun<'_>) -> Result<driver::Setup, StepError> {
    let (context, spec) = (step_run.context, &step_run.step.spec);
    let mut setup =
        context.unless_stopped(context.setup.environment.roll(&step_run.step.cluster)).await??;
    context.update_location(&step_run.step.id, |location| *location = setup.location.clone());
    let options = &mut setup.driver_settings.options;
    let pace = RollingUpdate {
        max_surge: spec.max_surge,
        max_unavailable: spec.max_unavailable,
        drain_and_terminate: None,
    };
    options.forced = pace.or(options.forced);
    options.two_person |= context.snapshot.borrow().two_person;
    options.delete_policy = spec.delete_policy;
    options.strategy = spec.strategy.or(options.strategy);
    // Windows in the plan override those in the settings of this cluster.
    if step_run.step.cluster.windows.is_some() || options.windows.is_none() {
        options.windows =
            Some(windows_of(context, step_run.step)).filter(|windows| !windows.0.is_empty());
    }
    Ok(driver::Setup { attended: context.setup.attended, ..setup })
}

pub(super) async fn drive(
    step_run: &StepRun<'_>,
    setup: driver::Setup,
) -> Result<Rolled, StepError> {
    loop {
        let last = hand_over(step_run, setup.clone()).await?;
        let outcome = judge(&last)?;
        // The roll that just ended may be an earlier, unfinished one with a different scope. In
        // that case, go on to this step's own roll.
        if last.roll.as_ref().is_none_or(|roll| roll.scope == setup.scope) {
            return Ok(outcome);
        }
        step_run.log_progress(String::from(outcome))?;
    }
}

/// Gives the roll to the cockpit or the headless printer to drive. Returns the session's last
/// snapshot.
async fn hand_over(
    step_run: &StepRun<'_>,
    mut setup: driver::Setup,
) -> Result<Arc<Snapshot>, StepError> {
    let context = step_run.context;
    let mut reached = None;
    if let Some(cluster) = setup.cluster.clone() {
        let driver = context.unless_stopped(retry(step_run, || cluster.identify())).await??;
        follow_earlier_run(step_run, &*cluster, &driver).await?;
        setup.driver_settings.options.two_person |= context.snapshot.borrow().two_person;
        reached = Some((cluster, driver));
    }
    // The check and the change are one update, so that a partner is never told of a pause that
    // this roll ignores.
    let start = |now: &mut plan::Snapshot| {
        now.is_rolling = !now.is_paused();
        now.is_rolling
    };
    loop {
        context.wait_if_paused().await?;
        if context.snapshot.send_if_modified(start) {
            break;
        }
    }
    setup.driver_settings.mode = context.snapshot.borrow().mode;
    let session = Handle::spawn(setup);
    let (snapshots, (done, mut finished)) = (session.snapshots.clone(), oneshot::channel());
    let stop = session.stopper();
    let _ = context.handovers.send(RollHandover { session, done });
    // The plan stops the roll directly, because the cockpit or printer may be blocked while writing
    // its output.
    let driven = tokio::select! {
        driven = &mut finished => driven,
        Err(StepError::Stopped(reason)) = context.until(|_| false) => {
            stop(reason);
            finished.await
        }
    };
    let last = snapshots.borrow().clone();
    // A roll that an earlier run began with `--two-person` passes that on to the later steps.
    let is_two_person = last.roll.as_ref().is_some_and(|it| it.driver_settings.options.two_person);
    context.snapshot.send_modify(|now| {
        now.is_rolling = false;
        now.two_person |= last.has_driven && is_two_person;
    });
    if let Some((cluster, driver)) = reached.filter(|_| last.has_driven) {
        start_reporting(step_run, cluster, driver).await;
    }
    let is_complete =
        last.roll.as_ref().is_some_and(|roll| matches!(roll.ended, Some((Ending::Complete, _))));
    if !is_complete {
        context.until(|_| true).await?;
    }
    match &last.refusal {
        Some(refusal) if !is_complete && *refusal != Refusal::NothingToDo => {
            Err(refusal.clone().into())
        }
        _ => driven.unwrap_or(Ok(())).map(|()| last),
    }
}

async fn retry<T, F: Future<Output = Result<T, Fault>>>(
    step_run: &StepRun<'_>,
    call: impl FnMut() -> F,
) -> Result<T, Fault> {
    let is_retried = |fault: &Fault| fault.kind.is_transient();
    Backoff::URGENT.retry(&step_run.context.setup.clock, Limit::Retries(3), call, is_retried).await
}

/// Other steps do this when they take the lease, but this step leaves the lease to its roll.
async fn follow_earlier_run(
    step_run: &StepRun<'_>,
    cluster: &dyn Cluster,
    driver: &Person,
) -> Result<(), StepError> {
    let context = step_run.context;
    let read = retry(step_run, || StepReport::read_latest(cluster));
    let Some(earlier) = context.unless_stopped(read).await?? else { return Ok(()) };
    let was_paused = context.snapshot.borrow().is_paused();
    context.reported_step(&step_run.step.id).follows(&earlier, driver);
    if !was_paused && context.snapshot.borrow().is_paused() {
        // Partners can resume only a plan that held their cluster's lease last.
        step_run.release(step_run.lease_cluster().await?.lease).await;
    }
    Ok(())
}

/// Lets partners on this cluster reach the plan after the roll has released the lease.
async fn start_reporting(step_run: &StepRun<'_>, cluster: Arc<dyn Cluster>, driver: Person) {
    let context = step_run.context;
    let (clock, step) = (&context.setup.clock, context.reported_step(&step_run.step.id));
    let start = || {
        StepReporter::while_lease_is_free(
            cluster.clone(),
            clock.clone(),
            step.clone(),
            driver.clone(),
        )
    };
    match context.unless_stopped(retry(step_run, start)).await {
        Ok(Ok(Some(reporter))) => context.report_between_steps(reporter),
        Ok(Err(fault)) => tracing::warn!(%fault, "partners cannot reach the plan"),
        Ok(Ok(None)) | Err(_) => {}
    }
}

fn judge(last: &Snapshot) -> Result<Rolled, StepError> {
    let Some(roll) = &last.roll else {
        return match &last.preview {
            Some(Ok(found)) if last.can_roll_nothing() => Err(StepError::WorkLeft(format!(
                "nothing in the cluster can be rolled. {}",
                found.selection.not_included.join(" ")
            ))),
            _ if last.refusal == Some(Refusal::NothingToDo) => Ok(Rolled::Nothing),
            Some(Err(error)) => Err(StepError::Invalid(error.to_string())),
            Some(Ok(found))
                if found.selection.groups.is_empty() && found.selection.left.is_empty() =>
            {
                Ok(Rolled::Nothing)
            }
            Some(Ok(found)) if found.selection.groups.is_empty() => {
                let left = found
                    .selection
                    .left
                    .iter()
                    .map(|left| format!("{} is skipped: {}", left.instance, left.reason));
                Err(StepError::WorkLeft(list(left, 3)))
            }
            _ => Err(StepError::WorkLeft("the roll was not started".to_owned())),
        };
    };
    let progress = roll.progress();
    match (roll.ended, &roll.hold) {
        (Some((Ending::Complete, _)), _) => {
            let summary = format!("{} in roll {}", roll.work_done(), roll.id);
            Ok(Rolled::Complete { summary })
        }
        (Some((Ending::Aborted, _)), _) => {
            Err(StepError::Failed(format!("roll {} was aborted", roll.id)))
        }
        (Some(_), _) => Err(StepError::WorkLeft(format!(
            "roll {} ended with unfinished work: {}",
            roll.id,
            list(roll.unfinished_work(), 3)
        ))),
        (None, Some(hold)) => {
            Err(StepError::WorkLeft(format!("roll {} is on hold: {}", roll.id, hold.headline)))
        }
        (None, None) => Err(StepError::WorkLeft(format!(
            "roll {} stopped with {} of {} done",
            roll.id, progress.done, progress.total
        ))),
    }
}
