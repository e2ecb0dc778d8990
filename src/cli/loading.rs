//! Waits until a driver has read the cluster and the cloud for the first time.

use std::sync::Arc;

use super::{exit_summary, failure::Failure};
use crate::driver::{Handle, Snapshot};

/// Waits for the first complete reading, so that a bad login fails before anything is changed.
pub async fn loaded(session: &mut Handle) -> Result<Arc<Snapshot>, Failure> {
    let mut snapshot = session.snapshot();
    loop {
        if let Some(refusal) = &snapshot.refusal {
            return Err(refusal.clone().into());
        }
        // If only one backend fails, continue: the groups of the other backends can still be
        // rolled.
        let mut source_errors = snapshot
            .source_errors
            .iter()
            .filter(|_| snapshot.is_stale())
            .map(|(_, problem)| problem);
        if let Some(problem) = source_errors.find(|problem| problem.is_lasting(problem.last)) {
            return Err(problem.fault.clone().into());
        }
        if snapshot.loaded {
            return Ok(snapshot);
        }
        snapshot = session.changed().await.ok_or_else(exit_summary::crashed)?;
    }
}

/// Like [`loaded`], but also returns as soon as a running plan step is seen, because a step can be
/// watched without reading the cloud.
pub async fn loaded_to_watch(session: &mut Handle) -> Result<Arc<Snapshot>, Failure> {
    let mut snapshots = session.snapshots.clone();
    tokio::select! {
        biased;
        Ok(snapshot) = snapshots.wait_for(|now| now.plan_step.is_some()) => Ok(snapshot.clone()),
        loaded = loaded(session) => loaded,
    }
}
