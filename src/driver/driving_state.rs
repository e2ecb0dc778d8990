//! The state that a process has only while it is the driver: its lock, its lease and its open
//! writes.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use jiff::Timestamp;
use tokio::task::AbortHandle;

use super::open_request::PartnerRequest;
use crate::{
    journal::Lock,
    roll::StopReason,
    session::{ControlRequest, HeldLease, NewRequests},
};

pub(super) struct DrivingState {
    pub _lock: Lock,
    /// `None` with `--cloudonly`.
    pub shared: Option<ClusterWriter>,
    /// The number of bytes of the journal that are on disk.
    pub saved: usize,
    /// The writes that are recorded but not sent yet, by record number, each with its deadline for
    /// sending.
    pub unsent: BTreeMap<u64, Timestamp>,
    pub in_flight: BTreeMap<u64, Call>,
    pub control_request: Option<ControlRequest>,
    pub partner_requests: Vec<PartnerRequest>,
    pub leaving: Option<Leaving>,
}

/// A write that a backend or the cluster client is performing. Dropping this cancels its task.
pub(super) struct Call {
    pub(super) task: AbortHandle,
    pub(super) withdrawn: Arc<AtomicBool>,
}

impl Call {
    /// Prevents the request from being sent, unless it has been sent already.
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
    /// The number of bytes of the journal that have been passed to the lease task.
    pub given: usize,
    /// The number of a record that did not reach the cluster copy in time. The roll waits until
    /// that record is stored.
    pub overdue: u64,
    /// What the Lease tells the next driver.
    pub has_webhook: bool,
}

pub(super) struct Leaving {
    /// The reason to record in the journal. `None` if no stop needs to be recorded.
    pub reason: Option<StopReason>,
    pub deadline: Timestamp,
    pub releasing: bool,
}
