//! Holding a cluster's lease for a plan step: passing on partners' requests, and publishing the
//! step's report.

use std::sync::Arc;

use jiff::SignedDuration;
use serde_json::json;
use tokio::task::JoinSet;

use super::{
    acquire::{TakeOver, acquire_lease},
    error::SessionError,
    held_lease::HeldLease,
    inbox::{NewRequests, Request, STEP_REPORT},
    lease_age::LeaseTimer,
    lease_task::LeaseCommand,
    request_sender::RequestSender,
    step_report::StepReport,
};
use crate::{
    clock::Clock,
    cluster::{Cluster, Holder, StateConfigMaps, Store},
    fleet::{Fault, Person},
    journal::{INBOX, fetch},
    permit::Permit,
};

const READ_INBOX_EVERY: SignedDuration = SignedDuration::from_secs(1);
const LAST_REPORT_WITHIN: SignedDuration = SignedDuration::from_secs(2);
/// If the release takes longer than this, the lease is left to expire.
const RELEASE_WITHIN: SignedDuration = SignedDuration::from_secs(10);

/// The step that the lease is held for.
pub trait LeasedStep: Send + Sync + 'static {
    /// Called once, before any request, with the report that the last step on this cluster left.
    fn follows(&self, earlier: &StepReport);

    /// Called every second, even with no new request. `driver` is this process's identity in the
    /// cluster that the requests come from.
    fn answer(&self, requests: Vec<(Request, Person)>, driver: &Person);

    /// Returns the step's current report. The caller fills in the term.
    fn report(&self) -> StepReport;
}

/// A lease that is held for a plan step. If this is dropped without `release`, the lease expires,
/// as it would after a crash.
pub struct StepLease {
    // This field is declared first so that it is dropped first. Otherwise the lease task would
    // notice that `lease` was dropped, and would release the lease.
    _tasks: JoinSet<()>,
    answering: JoinSet<()>,
    lease: HeldLease,
    reporter: Reporter,
    clock: Clock,
}

#[derive(Clone)]
struct Reporter {
    cluster: Arc<dyn Cluster>,
    step: Arc<dyn LeasedStep>,
    term: i32,
    /// The report that was there when the lease was taken. Its term is higher than `term` if the
    /// Lease has been deleted since.
    earlier: Arc<StepReport>,
}

impl StepLease {
    /// The caller must hold the lock of the state directory that `me` names.
    pub async fn take(
        cluster: Arc<dyn Cluster>,
        clock: Clock,
        me: Holder,
        take_over: Option<TakeOver>,
        step: Arc<dyn LeasedStep>,
    ) -> Result<Self, SessionError> {
        let (mut tasks, mut answering) = (JoinSet::new(), JoinSet::new());
        let take_over = take_over.map(|how| {
            let report = |fault| tracing::warn!(%fault, "the driver was not asked for control");
            let (sender, sending) = RequestSender::new(cluster.clone(), clock.clone(), report);
            tasks.spawn(sending);
            (how, sender)
        });
        let (driver, timer) = (me.person.clone(), LeaseTimer::default());
        let ((), lease_task) =
            acquire_lease(cluster.clone(), &clock, me, || Ok(()), take_over, timer).await?;
        let earlier = StepReport::latest(&lease_task.lease_status().inbox);
        let earlier = earlier.inspect(|it| step.follows(it));
        let (lease, renewing) = HeldLease::start(lease_task);
        let reporter = Reporter {
            cluster,
            step,
            term: lease.term(),
            earlier: Arc::new(earlier.unwrap_or_default()),
        };
        answering.spawn(reporter.clone().answer_requests(clock.clone(), driver));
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

    /// Publishes how the step ended, and releases the lease. No request is answered afterwards.
    pub async fn release(mut self) {
        self.answering.shutdown().await;
        let reporter = &self.reporter;
        let last_report =
            async { reporter.publish(&fetch::inbox(&*reporter.cluster).await?).await };
        tokio::select! {
            biased;
            result = last_report => {
                result.unwrap_or_else(|fault| tracing::warn!(%fault, "the step's end was not published"))
            }
            () = self.clock.sleep(LAST_REPORT_WITHIN) => {}
        }
        self.lease.send(LeaseCommand::Release);
        tokio::select! {
            biased;
            () = async { while self.lease.changed().await {} } => {}
            () = self.clock.sleep(RELEASE_WITHIN) => {}
        }
    }
}

impl Reporter {
    async fn answer_requests(self, clock: Clock, driver: Person) {
        let mut new_requests = NewRequests::for_term(self.term);
        loop {
            let round = async {
                let inbox = fetch::inbox(&*self.cluster).await?;
                self.step.answer(new_requests.take(&inbox), &driver);
                self.publish(&inbox).await
            };
            if let Err(fault) = round.await {
                tracing::warn!(%fault, "partners' requests were not answered");
            }
            clock.sleep(READ_INBOX_EVERY).await;
        }
    }

    async fn publish(&self, inbox: &StateConfigMaps) -> Result<(), Fault> {
        let mut report = StepReport { term: self.term, ..self.step.report() };
        let of_other_step =
            self.earlier.two_person_work.clone().filter(|work| *work != report.work);
        report.two_person_work = report.two_person_work.or(of_other_step);
        let is_next_drivers =
            |old: &StepReport| old.term > self.term && old.term != self.earlier.term;
        if StepReport::latest(inbox).is_some_and(|old| old == report || is_next_drivers(&old)) {
            return Ok(());
        }
        let (config_map, key) = (INBOX.to_owned(), STEP_REPORT.to_owned());
        let value = Some(json!(report).to_string());
        self.cluster.store(Store::Entry { config_map, key, value }).await.map(drop)
    }
}
