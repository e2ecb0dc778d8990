//! Holding a cluster's lease for a plan step, and answering partners' requests meanwhile.

use std::{collections::BTreeMap, sync::Arc};

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};

use super::{Refusal, TakeOver, claim::take_lease, presence::RequestSender};
use crate::{
    clock::Clock,
    cluster::{Cluster, Holder, StateConfigMaps, Store},
    fleet::{Fault, Person},
    journal::{INBOX, LeaseCommand, LeaseStatus, Request, STEP_REPORT, fetch, read_inbox},
    permit::Permit,
};

const READ_INBOX_EVERY: SignedDuration = SignedDuration::from_secs(1);
const WAIT_FOR_RENEWAL: SignedDuration = SignedDuration::from_secs(10);
/// After this, the lease is left to run out.
const RELEASE_WITHIN: SignedDuration = SignedDuration::from_secs(10);
const READ_REPORT_EVERY: SignedDuration = SignedDuration::from_millis(200);
const ANSWER_WITHIN: SignedDuration = SignedDuration::from_secs(20);

/// The work that the lease is held for.
pub trait LeasedWork: Send + Sync + 'static {
    /// Called every second, with the requests that are new.
    fn answer(&self, requests: Vec<(Request, Person)>);

    fn paused_by(&self) -> Option<Person>;
}

/// What a plan step tells partners. They cannot read its journal, which is not in the cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StepReport {
    term: i32,
    /// The step and its plan.
    pub work: String,
    pub paused_by: Option<Person>,
}

/// Dropping it lets the lease run out, as a crash would.
pub struct HeldLease {
    clock: Clock,
    orders: mpsc::UnboundedSender<LeaseCommand>,
    lease_status: watch::Receiver<LeaseStatus>,
    answering: JoinSet<()>,
    _tasks: JoinSet<()>,
}

impl HeldLease {
    /// The caller holds the lock of the state folder that `seat` names.
    pub async fn take(
        cluster: Arc<dyn Cluster>,
        clock: Clock,
        (host, state_dir_id): (String, String),
        take_over: Option<TakeOver>,
        (name, work): (String, Arc<dyn LeasedWork>),
    ) -> Result<Self, Refusal> {
        let me = Holder { person: cluster.identify().await?, host, state_dir_id };
        let (mut tasks, mut answering) = (JoinSet::new(), JoinSet::new());
        let take_over = take_over.map(|how| {
            let report = |fault| tracing::warn!(%fault, "the driver was not asked for control");
            let (request_sender, speaking) =
                RequestSender::new(cluster.clone(), clock.clone(), report);
            tasks.spawn(speaking);
            (how, request_sender)
        });
        let ((), lease_task) =
            take_lease(cluster.clone(), &clock, me, || Ok(()), take_over).await?;
        let report = StepReport { term: lease_task.term(), work: name, paused_by: None };
        answering.spawn(answer_requests(cluster, clock.clone(), report, work));
        let (orders, inbox) = mpsc::unbounded_channel();
        let (report, lease_status) = watch::channel(lease_task.lease_status());
        tasks.spawn(lease_task.run(inbox, report));
        Ok(Self { clock, orders, lease_status, answering, _tasks: tasks })
    }

    /// Limits the permit to the time for which the lease is certain to be ours.
    pub fn limit(&self, permit: Permit) -> Permit {
        let lease_status = self.lease_status.clone();
        permit.under_lease(move || lease_status.borrow().may_send_until())
    }

    /// Fails if the lease is lost. A late renewal is waited for.
    pub async fn check(&self) -> Result<(), Refusal> {
        let mut lease_status = self.lease_status.clone();
        let is_clear = |now: &LeaseStatus| now.deposed || self.clock.now() < now.may_send_until();
        let holds = tokio::select! {
            biased;
            found = lease_status.wait_for(is_clear) => found.is_ok_and(|now| !now.deposed),
            () = self.clock.sleep(WAIT_FOR_RENEWAL) => false,
        };
        let lost = "this cluster's lease could not be kept; see who has it with `rollcage watch`";
        if holds { Ok(()) } else { Err(Refusal::Occupied(lost.to_owned())) }
    }

    /// No request is answered after this returns.
    pub async fn release(mut self) {
        self.answering.shutdown().await;
        let _ = self.orders.send(LeaseCommand::Release);
        tokio::select! {
            () = async { while self.lease_status.changed().await.is_ok() {} } => {}
            () = self.clock.sleep(RELEASE_WITHIN) => {}
        }
    }
}

async fn answer_requests(
    cluster: Arc<dyn Cluster>,
    clock: Clock,
    mut report: StepReport,
    work: Arc<dyn LeasedWork>,
) {
    let mut heard = BTreeMap::<String, u32>::new();
    loop {
        let round = async {
            let config_maps = fetch::inbox(&*cluster).await?;
            let mut requests = Vec::new();
            for (key, presence) in read_inbox(&config_maps) {
                let last = heard.entry(key.clone()).or_default();
                for (number, request) in presence.requests {
                    if presence.term == report.term && number > *last {
                        *last = number;
                        requests.push((request, presence.person.clone()));
                    }
                }
            }
            work.answer(requests);
            report.paused_by = work.paused_by();
            // A later term's report is a successor's.
            if read_report(&config_maps).is_none_or(|old| old != report && old.term <= report.term)
            {
                let (config_map, key) = (INBOX.to_owned(), STEP_REPORT.to_owned());
                let value = Some(json!(report).to_string());
                cluster.store(Store::Entry { config_map, key, value }).await?;
            }
            Ok::<_, Fault>(())
        };
        if let Err(fault) = round.await {
            tracing::warn!(%fault, "partners' requests were not answered");
        }
        clock.sleep(READ_INBOX_EVERY).await;
    }
}

fn read_report(config_maps: &StateConfigMaps) -> Option<StepReport> {
    serde_json::from_str(config_maps.get(INBOX)?.entries.get(STEP_REPORT)?).ok()
}

/// `None` unless a plan step holds the lease.
async fn current_report(cluster: &dyn Cluster) -> Result<Option<StepReport>, Fault> {
    let Some(lease) = cluster.lease().await?.filter(|lease| lease.holder.is_some()) else {
        return Ok(None);
    };
    Ok(read_report(&fetch::inbox(cluster).await?).filter(|report| report.term == lease.term))
}

/// Asks the plan step that holds the lease to pause or resume. Returns its last report, which says
/// whether it has, or `None` if no plan step holds the lease.
pub async fn set_step_paused(
    cluster: Arc<dyn Cluster>,
    clock: Clock,
    paused: bool,
) -> Result<Option<StepReport>, Refusal> {
    let Some(first) = current_report(&*cluster).await? else { return Ok(None) };
    let (report, mut undelivered) = mpsc::unbounded_channel();
    let (request_sender, speaking) =
        RequestSender::new(cluster.clone(), clock.clone(), move |fault| drop(report.send(fault)));
    let control_request = async move {
        let (deadline, mut asked_in, mut last) = (clock.now() + ANSWER_WITHIN, None, first);
        while last.paused_by.is_some() != paused && clock.now() < deadline {
            if asked_in.replace(last.term) != Some(last.term) {
                request_sender
                    .send(last.term, if paused { Request::Pause } else { Request::Resume });
            }
            clock.sleep(READ_REPORT_EVERY).await;
            if let Ok(fault) = undelivered.try_recv() {
                return Err(fault.into());
            }
            // Between two steps nobody holds the lease, and the next step is asked again.
            last = current_report(&*cluster).await?.unwrap_or(last);
        }
        Ok(Some(last))
    };
    tokio::join!(control_request, speaking).0
}
