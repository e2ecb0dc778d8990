//! The detail of what the operator is looking at, kept current for as long as they look.

use std::sync::Arc;

use jiff::Timestamp;

use crate::{
    fleet::{Activity, Fault, GroupName, InstanceId, PodRef},
    roll::{MachineRun, PodMove, Roll},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Subject {
    pub group: GroupName,
    pub instance: Option<InstanceId>,
    pub pod: Option<PodRef>,
}

/// Newest first.
pub type ActivityResult = Result<Vec<Activity>, Fault>;

/// `None` where there is no such log to read.
#[derive(Clone, Debug, Default)]
pub struct Logs {
    pub events: Option<ActivityResult>,
    pub activity: Option<ActivityResult>,
}

#[derive(Clone, Debug)]
pub struct Details {
    pub subject: Subject,
    pub pods: Vec<PodMove>,
    /// `None` until they have been read.
    pub logs: Option<Arc<Logs>>,
}

pub(super) struct DetailRequest {
    pub subject: Subject,
    pub(super) logs: Option<Arc<Logs>>,
    /// `None` while a read is under way.
    pub(super) due: Option<Timestamp>,
}

impl Subject {
    /// Its machine's latest.
    pub(super) fn machine_run<'a>(&self, roll: &'a Roll) -> Option<&'a MachineRun> {
        roll.all_machine_runs()
            .map(|(_, machine_run)| machine_run)
            .rfind(|machine_run| Some(machine_run.id()) == self.instance.as_ref())
    }
}
