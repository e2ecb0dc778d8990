//! `rollcage pause` and `resume`. They need only the cluster, so an expired cloud login cannot
//! delay them.

use std::sync::Arc;

use jiff::SignedDuration;
use tokio::sync::mpsc;

use super::{
    error::SessionError, partner_requests::Request, request_sender::RequestSender,
    step_report::StepReport,
};
use crate::{
    clock::Clock,
    cluster::{Cluster, Holder, Lease, StateConfigMaps},
    journal::{JournalError, Log, check_against_lease, fetch, read_copy},
    roll::Roll,
};

const POLL: SignedDuration = SignedDuration::from_millis(200);
/// An extra delay between polls while no roll has been found, because each such poll lists all of
/// rollcage's ConfigMaps.
const SEARCH: SignedDuration = SignedDuration::from_secs(1);
/// If a roll ends while it is being paused, its plan may go on. This long is allowed for that plan
/// to report.
const PLAN_REPORTS_WITHIN: SignedDuration = SignedDuration::from_secs(5);
const TIMEOUT: SignedDuration = SignedDuration::from_secs(20);

pub enum PauseResult {
    /// The driver has recorded the pause or resume.
    Done(Arc<Roll>),
    NoRoll,
    NoDriver(Arc<Roll>),
    NoAnswer,
    /// The plan step with this description has confirmed the pause or resume.
    StepDone(String),
    NoAnswerFromStep(String),
    /// Someone holds the lease, but the cluster has no journal of an unfinished roll.
    NoJournal(Holder),
}

/// Reads the cluster copy of the newest roll. Each read downloads only what is new.
#[derive(Default)]
struct Reader {
    parts: StateConfigMaps,
    log: Option<Log>,
}

impl Reader {
    async fn unfinished(
        &mut self,
        cluster: &dyn Cluster,
        lease: Option<&Lease>,
    ) -> Result<Option<Arc<Roll>>, SessionError> {
        let known = self.log.take();
        let is_current = match known.as_ref().and_then(Log::unfinished_roll) {
            Some(roll) => fetch::tail(cluster, &roll.id, &mut self.parts).await?,
            None => false,
        };
        if !is_current {
            fetch::refresh(cluster, &mut self.parts).await?;
        }
        let log = read_copy(&self.parts, known.as_ref(), None)?;
        check_against_lease(log.as_ref(), lease)?;
        self.log = log;
        Ok(self.log.as_ref().and_then(Log::unfinished_roll).cloned())
    }
}

/// Returns the unfinished roll in the cluster copy, if there is one.
pub async fn shared_roll(cluster: &dyn Cluster) -> Result<Option<Arc<Roll>>, SessionError> {
    let lease = cluster.lease().await?;
    Reader::default().unfinished(cluster, lease.as_ref()).await
}

/// Asks the roll or plan step that holds the lease to pause or resume, and waits until it has.
pub async fn set_paused(
    cluster: Arc<dyn Cluster>,
    clock: Clock,
    paused: bool,
) -> Result<PauseResult, SessionError> {
    let (report, mut undelivered) = mpsc::unbounded_channel();
    // The sender adds an entry to the inbox, so it is started only when there is a driver to ask.
    let (mut sending, mut asked_in) = (None, None);
    // A step that reports after its roll has the roll's term, and must be asked again.
    let mut ask = |term, is_between_steps| {
        if asked_in.replace((term, is_between_steps)) != Some((term, is_between_steps)) {
            let (sender, _) = sending.get_or_insert_with(|| {
                let report = report.clone();
                let report = move |fault| drop(report.send(fault));
                let (sender, task) = RequestSender::new(cluster.clone(), clock.clone(), report);
                (sender, tokio::spawn(task))
            });
            sender.send(term, if paused { Request::Pause } else { Request::Resume });
        }
    };
    let (began, mut reader) = (clock.now(), Reader::default());
    let (mut first_step, mut last_held) = (None, None);
    let result = loop {
        if let Ok(fault) = undelivered.try_recv() {
            return Err(SessionError::Call(fault));
        }
        let lease = cluster.lease().await?;
        // Ask the holder even if its lease has expired, because it continues after an outage of the
        // API server.
        let held = lease.as_ref().and_then(|lease| Some((lease.term, lease.holder.clone()?)));
        // Send a pause before reading the journal, because the journal may be long or missing.
        if let Some((term, _)) = held.as_ref().filter(|_| paused) {
            ask(*term, false);
        }
        let is_late = clock.now() >= began + TIMEOUT;
        let step = match &lease {
            Some(lease) => StepReport::of_running_plan(lease, &fetch::inbox(&*cluster).await?),
            None => None,
        };
        // Between steps no lease shows that the plan is alive, so only a new report counts.
        let first = step.as_ref().map(|step| &*first_step.get_or_insert_with(|| step.clone()));
        let is_current =
            step.as_ref().is_some_and(|step| step.between_steps.is_none() || Some(step) != first);
        match step {
            Some(step) if is_current && step.paused_by.is_some() == paused => {
                break PauseResult::StepDone(step.current_work().to_owned());
            }
            Some(step) if is_late => {
                break PauseResult::NoAnswerFromStep(step.current_work().to_owned());
            }
            Some(step) => {
                ask(step.term, step.between_steps.is_some());
                clock.sleep(POLL).await;
                continue;
            }
            None => {}
        }
        // A plan can resume and finish between two polls. Its last report then shows no pause.
        if let Some(step) = first_step.as_ref().filter(|it| !paused && it.paused_by.is_some())
            && StepReport::read_latest(&*cluster).await?.is_some_and(|it| it.paused_by.is_none())
        {
            break PauseResult::StepDone(step.current_work().to_owned());
        }
        let roll = match reader.unfinished(&*cluster, lease.as_ref()).await {
            // A running driver writes the missing parts again, so keep waiting.
            Err(SessionError::Journal(JournalError::Incomplete { .. }))
                if held.is_some() && !is_late =>
            {
                None
            }
            roll => roll?,
        };
        let Some((term, holder)) = held else {
            if paused && last_held.is_some_and(|at| clock.now() < at + PLAN_REPORTS_WITHIN) {
                clock.sleep(SEARCH).await;
                continue;
            }
            break roll.map_or(PauseResult::NoRoll, PauseResult::NoDriver);
        };
        last_held = Some(clock.now());
        match roll {
            Some(roll) if roll.paused_by.is_some() == paused => break PauseResult::Done(roll),
            Some(_) if is_late => break PauseResult::NoAnswer,
            None if is_late => break PauseResult::NoJournal(holder),
            Some(_) => ask(term, false),
            None => clock.sleep(SEARCH).await,
        }
        clock.sleep(POLL).await;
    };
    if let Some((sender, task)) = sending {
        drop(sender);
        let _ = task.await;
    }
    Ok(result)
}
