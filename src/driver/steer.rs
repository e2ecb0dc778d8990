//! Pausing someone else's roll. Needs only the cluster, so an expired cloud login cannot delay it.

use std::sync::Arc;

use jiff::SignedDuration;
use tokio::sync::mpsc;

use super::{Refusal, Setup, presence::Voice};
use crate::{
    clock::Clock,
    cluster::Cluster,
    journal::{Log, Request, latest_copy},
    roll::Roll,
};

const POLL: SignedDuration = SignedDuration::from_millis(200);
const PATIENCE: SignedDuration = SignedDuration::from_secs(20);

pub enum Steered {
    /// The driver has recorded it.
    Done(Arc<Roll>),
    NoRoll,
    NoDriver(Arc<Roll>),
    NoAnswer,
}

/// The unfinished roll in the cluster's copy.
pub async fn shared_roll(cluster: &dyn Cluster) -> Result<Option<Arc<Roll>>, Refusal> {
    let documents = cluster.documents().await?;
    let log = latest_copy(&documents)
        .map(|(origin, text)| <Log>::read(&origin, text.as_bytes()))
        .transpose()?
        .flatten();
    Ok(under_way(log))
}

impl Setup {
    /// By the cluster's copy if there is a cluster.
    pub async fn unfinished(&self) -> Result<Option<Arc<Roll>>, Refusal> {
        let local = under_way(self.shelf.latest()?);
        match &self.cluster {
            Some(cluster) => shared_roll(&**cluster).await,
            None => Ok(local),
        }
    }
}

fn under_way(log: Option<Log>) -> Option<Arc<Roll>> {
    log.map(|log| log.roll().clone()).filter(|roll| !roll.is_over())
}

pub async fn set_paused(
    cluster: Arc<dyn Cluster>,
    clock: Clock,
    paused: bool,
) -> Result<Steered, Refusal> {
    let (report, mut undelivered) = mpsc::unbounded_channel();
    let mut speech = None;
    let (began, mut asked_in) = (clock.now(), None);
    let steered = loop {
        let Some(roll) = shared_roll(&*cluster).await? else { break Steered::NoRoll };
        // A holder whose lease ran out while the API server was away is about to carry on.
        let lease = cluster.lease().await?.filter(|lease| lease.holder.is_some());
        let Some(lease) = lease else { break Steered::NoDriver(roll) };
        if roll.paused_by.is_some() == paused {
            break Steered::Done(roll);
        } else if let Ok(fault) = undelivered.try_recv() {
            return Err(Refusal::Call(fault));
        } else if clock.now() >= began + PATIENCE {
            break Steered::NoAnswer;
        }
        if asked_in.replace(lease.term) != Some(lease.term) {
            let (voice, _) = speech.get_or_insert_with(|| {
                let report = report.clone();
                let (voice, task) = Voice::new(cluster.clone(), clock.clone(), move |fault| {
                    drop(report.send(fault))
                });
                (voice, tokio::spawn(task))
            });
            voice.say(lease.term, if paused { Request::Pause } else { Request::Resume });
        }
        clock.sleep(POLL).await;
    };
    if let Some((voice, task)) = speech {
        drop(voice);
        let _ = task.await;
    }
    Ok(steered)
}
