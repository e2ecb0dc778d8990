//! Everything that a screen or a printer needs, at one moment.

use std::{collections::VecDeque, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use super::{Details, Refusal};
use crate::{
    cluster::Holder,
    fleet::{BackendId, ClusterLocation, GroupStatus, Person, Source, SourceError},
    roll::{
        Approval, ApprovalId, Choice, DriverSettings, Forecast, Mode, Offer, Record, Roll,
        Selection, SelectionError, Wait,
    },
    session::{ControlRequest, StepReport},
};

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub location: ClusterLocation,
    /// Every source has been read once.
    pub loaded: bool,
    pub groups: Arc<Vec<GroupStatus>>,
    /// When the least recent source was last heard from.
    pub data_time: Option<Timestamp>,
    /// Each backend, and when its groups were last read.
    pub backends: Vec<(BackendId, Option<Timestamp>)>,
    /// Sources that have not been read yet, or may not be.
    pub unknown: Vec<Source>,
    pub source_errors: Vec<(Source, SourceError)>,
    /// The roll under way, or one that ended while this session looked on.
    pub roll: Option<Arc<Roll>>,
    /// What starting now would do; `None` while a roll is under way.
    pub preview: Option<Result<Preview, SelectionError>>,
    /// The settings in force, or that a start would use.
    pub driver_settings: DriverSettings,
    /// The mode that this session would drive in.
    pub own_mode: Mode,
    pub approvals: Vec<Approval>,
    pub waits: Vec<Wait>,
    pub offers: Vec<Offer>,
    /// The last one that was asked for.
    pub forecast: Option<Arc<Forecast>>,
    /// The remedies that flags ask for.
    pub remedy_flags: Vec<Offer>,
    pub log: VecDeque<(Timestamp, Arc<str>)>,
    pub lease_state: LeaseState,
    /// The plan step that holds the lease, or that held it last while this process was watching.
    pub plan_step: Option<Arc<StepReport>>,
    pub watchers: Vec<Person>,
    pub control_request: Option<ControlRequest>,
    /// Why the last attempt to drive failed.
    pub refusal: Option<Refusal>,
    pub notice: Option<Notice>,
    pub choice: Choice,
    pub details: Option<Details>,
    /// No roll of this cluster is on record.
    pub is_first_run: bool,
    pub read_only: bool,
    /// This session has driven a roll.
    pub has_driven: bool,
    /// This session has ended in good order.
    pub stopped: bool,
}

/// An answer to the last command, or a failure beside the roll.
#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    /// So that a repeat shows.
    pub number: u32,
    pub text: String,
    pub is_error: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Preview {
    pub id: ApprovalId,
    pub selection: Selection,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum LeaseState {
    #[default]
    Vacant,
    Claiming,
    Ours,
    /// We are finishing what is in flight before we let go.
    Leaving,
    Theirs {
        holder: Holder,
        since: Timestamp,
        silent_for: Option<SignedDuration>,
    },
}

impl Snapshot {
    /// True if the cluster's data is failing, or that of every backend. While only some backends
    /// fail, the groups of the others can still be rolled.
    pub fn is_stale(&self) -> bool {
        let failing = self
            .source_errors
            .iter()
            .map(|(source, _)| source)
            .filter(|source| !source.is_on_demand());
        let (backends, others): (Vec<&Source>, Vec<_>) =
            failing.partition(|source| matches!(source, Source::Groups(_)));
        !others.is_empty() || (!backends.is_empty() && backends.len() >= self.backends.len())
    }

    pub fn unfinished(&self) -> Option<&Roll> {
        self.roll.as_deref().filter(|roll| !roll.is_over())
    }
}

/// A record, and its line for a person if it has one.
pub type LoggedRecord = (Record, Option<Arc<str>>);
