//! The state of a running plan at one moment, for the cockpit or the headless printer.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt,
    sync::Arc,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Changes, Outlook, Progress, State, StepError, StepId, StepType, changes::Counts};
use crate::{
    fleet::{ClusterLocation, Person, PlanName, shorten},
    roll::{ApprovalId, Mode, StopReason},
    session::{ControlRequest, TakeOver},
};

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub name: PlanName,
    /// The steps, in the order in which they run.
    pub steps: Arc<Vec<StepId>>,
    /// When this run began.
    pub opened: Timestamp,
    pub progress: Arc<Progress>,
    /// What this run expects to do with each step, or has done.
    pub outlooks: BTreeMap<StepId, Outlook>,
    pub unchecked: Vec<Unchecked>,
    pub current: Option<StepId>,
    /// The driver's Kubernetes identity, once a step has taken a lease.
    pub driver: Option<Person>,
    pub watchers: Vec<Person>,
    pub mode: Mode,
    /// True if `--two-person` was given, or if the step's previous driver used it.
    pub two_person: bool,
    /// Set by `--take-over` for the whole run, or in the cockpit for the current step.
    pub take_over: Option<TakeOver>,
    /// How many cluster leases the current step holds.
    pub leases: usize,
    /// On how many more clusters partners can reach the plan, because a step held their lease last.
    pub reporters: usize,
    /// True while a step starts or runs a roll.
    pub is_rolling: bool,
    /// How many requests for control the driver has refused.
    pub refusals: u32,
    pub paused_by: Option<Person>,
    /// When each earlier run began whose pause this run has taken on.
    pub inherited_pauses: Vec<Timestamp>,
    /// Counts the waits for an approval, a maintenance window or a resume. After each wait, a step
    /// reads the current state again.
    pub waits: u64,
    /// A partner's request for control, which the driver may still refuse.
    pub control_request: Option<ControlRequest>,
    /// What this run has found out about each cluster's location, by the cluster's label.
    pub locations: BTreeMap<Option<String>, ClusterLocation>,
    pub approval: Option<Approval>,
    /// The changes that each step last proposed.
    pub proposals: BTreeMap<StepId, Changes>,
    /// The work in progress, by its subject, with its latest status.
    pub in_flight: BTreeMap<String, String>,
    /// The error that has put the plan on hold. A retry clears it.
    pub held: Option<StepError>,
    /// True if someone took the lease before this process had handed it over.
    pub has_lost_lease: bool,
    pub stopping: Option<StopReason>,
    pub log: VecDeque<(Timestamp, Arc<str>)>,
    /// True once every selected step is Ready. It is set a moment before `ended`.
    pub is_complete: bool,
    pub ended: Option<Result<(), StepError>>,
}

impl Snapshot {
    pub fn is_paused(&self) -> bool {
        self.paused_by.is_some()
    }

    /// The steps that `--steps` leaves out, and that are not Ready from an earlier run.
    pub fn left_out(&self) -> Vec<StepId> {
        let is_left_out = |id: &&StepId| {
            self.outlooks.get(*id) == Some(&Outlook::Filtered)
                && self.progress.status(id).state != State::Ready
        };
        self.steps.iter().filter(is_left_out).cloned().collect()
    }

    pub fn location_of(&self, step: &StepId) -> Option<&ClusterLocation> {
        let holds_lease = self.leases > 0 && self.current.as_ref() == Some(step);
        self.locations.get(&step.cluster).filter(|_| step.kind.needs_cluster() || holds_lease)
    }
}

/// An approval that the plan is waiting for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Approval {
    pub id: ApprovalId,
    pub step: StepId,
    /// Completes "Press n to …".
    pub action: String,
    /// `None` if approving only starts the step, and changes nothing yet.
    pub changes: Option<Changes>,
    /// Counts all the changes, even if a watcher is sent only some of them.
    pub counts: Counts,
    /// The driver must type the plan's name.
    pub destroys: bool,
    /// True if the driver has approved, and a second person must now approve too.
    pub needs_second: bool,
}

impl Approval {
    /// The action, with its number of changes where rollcage can know that.
    pub fn summary(&self) -> String {
        match self.step.kind {
            StepType::Command => self.action.clone(),
            _ => format!("{}, with {}", self.action, self.counts),
        }
    }
}

/// A check that is postponed, because an earlier step may create what is missing.
#[derive(Clone, Debug)]
pub struct Unchecked {
    pub creator: StepId,
    pub(super) why: String,
}

impl fmt::Display for Unchecked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let why = shorten(self.why.trim_end_matches('.'));
        write!(
            f,
            "not checked: {why}. This is checked later, because {} runs first and may create what is missing.",
            self.creator
        )
    }
}
