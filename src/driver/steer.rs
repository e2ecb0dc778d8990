//! Finding and pausing a roll without a session. Pausing needs only the cluster, so an expired
//! cloud login cannot delay it.

use std::sync::Arc;

use jiff::SignedDuration;
use tokio::sync::mpsc;

use super::{Refusal, Setup, presence::RequestSender};
use crate::{
    clock::Clock,
    cluster::{Cluster, Holder, Lease, StateConfigMaps},
    journal::{
        Chosen, Here, JournalError, Log, Machines, Request, check_against_lease, choose, fetch,
        read_copy,
    },
    roll::Roll,
};

const POLL: SignedDuration = SignedDuration::from_millis(200);
/// With no roll to follow, each poll lists the names of all our ConfigMaps.
const SEARCH: SignedDuration = SignedDuration::from_secs(1);
const PATIENCE: SignedDuration = SignedDuration::from_secs(20);

pub enum PauseResult {
    /// The driver has recorded it.
    Done(Arc<Roll>),
    NoRoll,
    NoDriver(Arc<Roll>),
    NoAnswer,
    /// Someone holds the lease, and the cluster has no journal that says what for.
    NoJournal(Holder),
}

/// The cluster's copy of the newest roll. Each read downloads only what is new.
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
    ) -> Result<Option<Arc<Roll>>, Refusal> {
        let known = self.log.take();
        let is_current = match under_way(known.as_ref()) {
            Some(roll) => fetch::tail(cluster, &roll.id, &mut self.parts).await?,
            None => false,
        };
        if !is_current {
            fetch::refresh(cluster, &mut self.parts).await?;
        }
        let log = read_copy(&self.parts, known.as_ref())?;
        check_against_lease(log.as_ref(), lease)?;
        self.log = log;
        Ok(under_way(self.log.as_ref()))
    }
}

/// The unfinished roll in the cluster's copy.
pub async fn shared_roll(cluster: &dyn Cluster) -> Result<Option<Arc<Roll>>, Refusal> {
    let lease = cluster.lease().await?;
    Reader::default().unfinished(cluster, lease.as_ref()).await
}

impl Setup {
    /// The journal that a resume would go on from, and the lease.
    pub async fn journal(&self) -> Result<(Chosen, Option<Lease>), Refusal> {
        let (lease, config_maps) = match &self.cluster {
            Some(cluster) => (cluster.lease().await?, fetch::newest(&**cluster).await?),
            None => (None, StateConfigMaps::new()),
        };
        let here = Here {
            identity: &self.driver_settings.identity,
            machines: Machines::Unread,
            config_maps: &config_maps,
            lease: lease.as_ref(),
        };
        // The fleet takes many calls to read, and most journals show their owner without it.
        let mut chosen = choose(&*self.store, here)?;
        if chosen.needs_machines {
            let fleet = self.backends.fleet().await?;
            chosen = choose(&*self.store, Here { machines: Machines::Fleet(&fleet), ..here })?;
        }
        if !self.read_only {
            chosen.store_end(&*self.store);
        }
        Ok((chosen, lease))
    }

    pub async fn unfinished(&self) -> Result<Option<Arc<Roll>>, Refusal> {
        Ok(self.journal().await?.0.unfinished())
    }
}

fn under_way(log: Option<&Log>) -> Option<Arc<Roll>> {
    log.map(|log| log.roll().clone()).filter(|roll| !roll.is_over())
}

pub async fn set_paused(
    cluster: Arc<dyn Cluster>,
    clock: Clock,
    paused: bool,
) -> Result<PauseResult, Refusal> {
    let (report, mut undelivered) = mpsc::unbounded_channel();
    let (mut speech, mut asked_in) = (None, None);
    let mut ask = |term| {
        if asked_in.replace(term) != Some(term) {
            let (request_sender, _) = speech.get_or_insert_with(|| {
                let report = report.clone();
                let (request_sender, task) =
                    RequestSender::new(cluster.clone(), clock.clone(), move |fault| {
                        drop(report.send(fault))
                    });
                (request_sender, tokio::spawn(task))
            });
            request_sender.send(term, if paused { Request::Pause } else { Request::Resume });
        }
    };
    let (began, mut reader) = (clock.now(), Reader::default());
    let steered = loop {
        let lease = cluster.lease().await?;
        // A holder whose lease ran out while the API server was away is about to carry on.
        let held = lease.as_ref().and_then(|lease| Some((lease.term, lease.holder.clone()?)));
        // A pause must not wait for the journal, which may be long, or missing.
        if let Some((term, _)) = held.as_ref().filter(|_| paused) {
            ask(*term);
        }
        let is_late = clock.now() >= began + PATIENCE;
        let roll = match reader.unfinished(&*cluster, lease.as_ref()).await {
            // A live driver writes it again.
            Err(Refusal::Journal(JournalError::Incomplete { .. }))
                if held.is_some() && !is_late =>
            {
                None
            }
            roll => roll?,
        };
        let Some((term, holder)) = held else {
            break roll.map_or(PauseResult::NoRoll, PauseResult::NoDriver);
        };
        match roll {
            Some(roll) if roll.paused_by.is_some() == paused => break PauseResult::Done(roll),
            Some(_) if is_late => break PauseResult::NoAnswer,
            None if is_late => break PauseResult::NoJournal(holder),
            Some(_) => ask(term),
            None => clock.sleep(SEARCH).await,
        }
        if let Ok(fault) = undelivered.try_recv() {
            return Err(Refusal::Call(fault));
        }
        clock.sleep(POLL).await;
    };
    if let Some((request_sender, task)) = speech {
        drop(request_sender);
        let _ = task.await;
    }
    Ok(steered)
}
