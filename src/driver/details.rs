//! The data for the detail page that the user has open. It is refreshed until the page is closed.

use std::sync::Arc;

use jiff::Timestamp;

use crate::{
    fleet::{Activity, Fault, GroupName, InstanceId, PodDescription, PodRef},
    roll::{MachineRun, PodMove, Roll},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Subject {
    pub group: GroupName,
    pub instance: Option<InstanceId>,
    pub pod: Option<PodRef>,
}

/// The entries of one log, newest first.
pub type ActivityResult = Result<Vec<Activity>, Fault>;

/// A field is `None` if the subject has no such log.
#[derive(Clone, Debug, Default)]
pub struct Logs {
    pub events: Option<ActivityResult>,
    pub activity: Option<ActivityResult>,
    /// The inner `None` means that the pod is gone.
    pub pod: Option<Result<Option<PodDescription>, Fault>>,
}

#[derive(Clone, Debug)]
pub struct Details {
    pub subject: Subject,
    pub pods: Vec<PodMove>,
    /// `None` until the logs have been read.
    pub logs: Option<Arc<Logs>>,
}

pub(super) struct DetailRequest {
    pub subject: Subject,
    pub(super) logs: Option<Arc<Logs>>,
    /// When to read the logs next. `None` while a read is in progress.
    pub(super) due: Option<Timestamp>,
}

impl Subject {
    /// Returns the latest machine run of the subject's machine.
    pub(super) fn machine_run<'a>(&self, roll: &'a Roll) -> Option<&'a MachineRun> {
        roll.all_machine_runs()
            .map(|(_, machine_run)| machine_run)
            .rfind(|machine_run| Some(machine_run.id()) == self.instance.as_ref())
    }
}
