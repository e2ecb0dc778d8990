//! What a cockpit shows now. The driver computes these parts of a snapshot only while they are asked for.

use std::{collections::VecDeque, sync::Arc};

use jiff::Timestamp;
use tokio::task::AbortHandle;

use crate::{
    fleet::{Fault, InstanceId, LogSource, Matches},
    roll::{AffectedWorkload, PodMove},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Interest {
    /// The text to find among pods, workloads and labels, in lower case.
    pub search: Option<String>,
    pub pods_of: Option<InstanceId>,
    pub workloads: Option<WorkloadsOf>,
    pub log: Option<LogSource>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WorkloadsOf {
    MachinesInProgress,
    /// The whole roll, or the one that would start now.
    Roll,
}

/// The answers to an [`Interest`]. Each says what it is for, because it may be for an earlier one.
#[derive(Clone, Debug, Default)]
pub struct Answers {
    pub matches: Option<Arc<Matches>>,
    pub pods: Option<(InstanceId, Arc<[PodMove]>)>,
    pub workloads: Option<(WorkloadsOf, Arc<[AffectedWorkload]>)>,
    pub log: Option<Arc<LogTail>>,
}

/// The last lines of a container's log.
#[derive(Clone, Debug)]
pub struct LogTail {
    pub source: LogSource,
    pub lines: VecDeque<Arc<str>>,
    /// How many earlier lines have been read and dropped.
    pub dropped: usize,
    /// `None` while the log is followed.
    pub end: Option<Result<(), Fault>>,
}

#[derive(Default)]
pub(super) struct InterestState {
    pub interest: Interest,
    pub answers: Answers,
    /// When the answers that need every pod are computed again.
    pub due: Timestamp,
    pub log_task: Option<AbortHandle>,
}
