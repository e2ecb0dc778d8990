//! What a process knows of the journal, the lease and the watchers.

use jiff::Timestamp;
use std::sync::Arc;

use super::Refusal;
use crate::{
    journal::{DroppedRoll, ForeignRoll},
    session::{LeaseTimer, StepReport, Watchers},
};

#[derive(Default)]
pub(super) struct Following {
    /// The journal has been chosen, or found unusable.
    pub is_open: bool,
    /// Set while the cluster's copy is incomplete at the start.
    pub(super) waits_until: Option<Timestamp>,
    /// Why the cluster's copy could not be followed, at the last attempt.
    pub(super) unreadable: Option<Refusal>,
    pub foreign: Option<ForeignRoll>,
    /// To be noted in the journal that this session drives.
    pub(super) dropped: Option<DroppedRoll>,
    pub lease: LeaseTimer,
    pub watchers: Watchers,
    pub(super) plan_step: Option<Arc<StepReport>>,
}
