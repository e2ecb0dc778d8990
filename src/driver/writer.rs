//! Driving: record what the rules decide, and send a write only once its intent is durable.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use jiff::Timestamp;
use tokio::task::AbortHandle;

use crate::{
    journal::Lock,
    roll::StopReason,
    session::{ControlRequest, HeldLease, NewRequests},
};

pub(super) struct Writer {
    pub _lock: Lock,
    /// `None` with `--cloudonly`.
    pub shared: Option<ClusterWriter>,
    /// How much of the journal's text is on disk.
    pub saved: usize,
    /// Intents that are recorded and not yet sent, each with the last moment at which it may be.
    pub unsent: BTreeMap<u64, Timestamp>,
    pub in_flight: BTreeMap<u64, Call>,
    pub control_request: Option<ControlRequest>,
    pub leaving: Option<Leaving>,
}

/// A write that an adapter is working on. Dropping it ends that work.
pub(super) struct Call {
    pub(super) task: AbortHandle,
    pub(super) withdrawn: Arc<AtomicBool>,
}

impl Call {
    /// If its request has not left yet, it never will.
    pub(super) fn withdraw(&self) {
        self.withdrawn.store(true, Ordering::SeqCst);
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.withdraw();
        self.task.abort();
    }
}

pub(super) struct ClusterWriter {
    pub lease: HeldLease,
    pub new_requests: NewRequests,
    /// How much of the journal's text the keeper has been given.
    pub given: usize,
    /// A record that the cluster was too slow to take. Nothing is decided until it has.
    pub overdue: u64,
}

pub(super) struct Leaving {
    /// `None` when there is nothing to record.
    pub reason: Option<StopReason>,
    pub deadline: Timestamp,
    pub releasing: bool,
}
