//! Taking, holding and releasing a cluster's lease for a plan step.

use std::sync::Arc;

use jiff::SignedDuration;
use tokio::task::JoinSet;

use super::{
    acquire::{TakeOver, acquire_lease},
    error::SessionError,
    held_lease::HeldLease,
    lease_task::{LeaseCommand, LeaseTask},
    lease_timer::LeaseTimer,
    request_sender::RequestSender,
    step_report::StepReport,
    step_reporter::{READ_INBOX_EVERY, ReportedStep, StepPhase, StepReporter},
};
use crate::{
    clock::Clock,
    cluster::{Cluster, Holder},
    permit::Permit,
};

/// If the release takes longer than this, the lease is left to expire.
const RELEASE_WITHIN: SignedDuration = SignedDuration::from_secs(10);

/// A lease that is held for a plan step. If this is dropped without `release`, the lease expires,
/// as it would after a crash.
pub struct StepLease {
    // This field is declared first so that it is dropped first. Otherwise the lease task would
    // notice that `lease` was dropped, and would release the lease.
    _tasks: JoinSet<()>,
    answering: JoinSet<()>,
    lease: HeldLease,
    reporter: StepReporter,
    clock: Clock,
}

impl StepLease {
    /// The caller must hold the lock of the state directory that `me` names.
    pub async fn take(
        cluster: Arc<dyn Cluster>,
        clock: Clock,
        me: Holder,
        take_over: Option<TakeOver>,
        step: Arc<dyn ReportedStep>,
    ) -> Result<Self, SessionError> {
        let (mut tasks, mut answering) = (JoinSet::new(), JoinSet::new());
        let take_over = take_over.map(|how| {
            let report = |fault| tracing::warn!(%fault, "the driver was not asked for control");
            let (sender, sending) = RequestSender::new(cluster.clone(), clock.clone(), report);
            tasks.spawn(sending);
            (how, sender)
        });
        let lease_task = match take_over {
            Some(take_over) => take_over_lease(&cluster, &clock, &me, take_over, &*step).await?,
            None => acquire(&cluster, &clock, &me, None).await?,
        };
        let inbox = lease_task.lease_status().inbox;
        StepReport::latest(&inbox).inspect(|earlier| step.follows(earlier, &me.person));
        let (lease, renewing) = HeldLease::start(lease_task);
        let reporter =
            StepReporter::new(cluster, clock.clone(), step, me.person, lease.term(), &inbox);
        answering.spawn(reporter.clone().run_under_lease());
        let (lost, checker, timer) = (lease.lost(), reporter.clone(), clock.clone());
        answering.spawn(async move {
            lost.await;
            while !checker.check_for_take_over().await {
                timer.sleep(READ_INBOX_EVERY).await;
            }
        });
        tasks.spawn(renewing);
        Ok(Self { _tasks: tasks, answering, lease, reporter, clock })
    }

    pub fn term(&self) -> i32 {
        self.lease.term()
    }

    /// See [`HeldLease::limit`].
    pub fn limit(&self, permit: Permit) -> Permit {
        self.lease.limit(permit)
    }

    /// See [`HeldLease::check`].
    pub async fn check(&self) -> Result<(), SessionError> {
        self.lease.check(&self.clock).await
    }

    /// Publishes how the step ended, and releases the lease. Requests are not answered until the
    /// returned reporter is added to the plan's `BetweenStepReporters`.
    pub async fn release(mut self) -> StepReporter {
        self.answering.shutdown().await;
        self.reporter.publish_change_to(StepPhase::BetweenSteps).await;
        self.lease.send(LeaseCommand::Release);
        tokio::select! {
            biased;
            () = async { while self.lease.changed().await {} } => {}
            () = self.clock.sleep(RELEASE_WITHIN) => {}
        }
        if self.lease.status().is_lost {
            self.reporter.check_for_take_over().await;
        }
        self.reporter
    }
}

async fn acquire(
    cluster: &Arc<dyn Cluster>,
    clock: &Clock,
    me: &Holder,
    take_over: Option<(TakeOver, RequestSender)>,
) -> Result<LeaseTask, SessionError> {
    let timer = LeaseTimer::default();
    Ok(acquire_lease(cluster.clone(), clock, me.clone(), || Ok(()), take_over, timer).await?.1)
}

/// If the holder is a plan step, its report ends the wait early when its driver refuses. It also
/// extends the wait while that step is stopping, because Terraform can take minutes to stop.
async fn take_over_lease(
    cluster: &Arc<dyn Cluster>,
    clock: &Clock,
    me: &Holder,
    take_over: (TakeOver, RequestSender),
    step: &dyn ReportedStep,
) -> Result<LeaseTask, SessionError> {
    let report = async || StepReport::current(&**cluster).await.ok().flatten();
    let first = report().await;
    let refusal = async {
        let mut has_said_so = false;
        loop {
            clock.sleep(READ_INBOX_EVERY).await;
            let Some(now) = report().await else { continue };
            let is_refused =
                |first: &StepReport| first.term == now.term && now.refusals > first.refusals;
            if take_over.0 == TakeOver::Ask && first.as_ref().is_some_and(is_refused) {
                return SessionError::Occupied(format!(
                    "The driver of {} refused to hand over control.",
                    now.work
                ));
            }
            if now.is_stopping && !std::mem::replace(&mut has_said_so, true) {
                step.waits_for(&now);
            }
        }
    };
    let acquiring = async {
        loop {
            match acquire(cluster, clock, me, Some(take_over.clone())).await {
                Err(SessionError::Occupied(_))
                    if report().await.is_some_and(|now| now.is_stopping) => {}
                result => return result,
            }
        }
    };
    tokio::select! {
        biased;
        result = acquiring => result,
        error = refusal => Err(error),
    }
}
