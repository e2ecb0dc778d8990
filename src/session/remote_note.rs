//! Adds a note to the journal of the roll that someone else is driving.

use std::sync::Arc;

use jiff::SignedDuration;

use super::{
    error::SessionError,
    partner_requests::{LONGEST_NOTE, Request},
    remote_pause::shared_roll,
    request_sender::RequestSender,
};
use crate::{clock::Clock, cluster::Cluster};

const POLL: SignedDuration = SignedDuration::from_millis(200);
const TIMEOUT: SignedDuration = SignedDuration::from_secs(5);

/// Returns whether the driver has recorded the note, or `None` if no roll has a driver.
pub async fn send_note(
    cluster: Arc<dyn Cluster>,
    clock: Clock,
    text: String,
) -> Result<Option<bool>, SessionError> {
    let lease =
        cluster.lease().await?.filter(|lease| lease.holder.is_some() && lease.unfinished.is_some());
    let Some(lease) = lease else { return Ok(None) };
    let text: String = text.chars().take(LONGEST_NOTE).collect();
    let recorded = async || {
        let roll = shared_roll(&*cluster).await?;
        Ok::<_, SessionError>(
            roll.iter()
                .flat_map(|it| &it.timeline_events)
                .filter(|each| each.text.ends_with(&text))
                .count(),
        )
    };
    let (before, deadline) = (recorded().await?, clock.now() + TIMEOUT);
    let (sender, task) = RequestSender::new(cluster.clone(), clock.clone(), drop);
    let task = tokio::spawn(task);
    sender.send(lease.term, Request::Note(text.clone()));
    let is_recorded = loop {
        clock.sleep(POLL).await;
        let is_recorded = recorded().await.is_ok_and(|now| now > before);
        if is_recorded || clock.now() >= deadline {
            break is_recorded;
        }
    };
    drop(sender);
    let _ = task.await;
    Ok(Some(is_recorded))
}
