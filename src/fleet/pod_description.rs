//! What a pod's page shows. It is read only for that one pod, and not kept for the others.

use jiff::Timestamp;

use super::{NodeName, ObjectName, PodUid};

#[derive(Clone, Debug, Default)]
pub struct PodDescription {
    pub uid: PodUid,
    pub node: Option<NodeName>,
    /// The phase, with its reason and message.
    pub phase: String,
    pub address: Option<String>,
    pub created: Option<Timestamp>,
    /// The one whose log kubectl would show comes first.
    pub containers: Vec<Container>,
    /// The values that may be secrets are hidden.
    pub yaml: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Container {
    pub name: String,
    pub is_init: bool,
    pub image: String,
    pub state: ContainerState,
    pub restarts: u32,
    /// How the container ended before its latest start.
    pub last_end: Option<ContainerEnd>,
}

#[derive(Clone, Debug, Default)]
pub enum ContainerState {
    #[default]
    Unreported,
    Waiting {
        reason: String,
        message: Option<String>,
    },
    Running {
        is_ready: bool,
        since: Option<Timestamp>,
    },
    Ended(ContainerEnd),
}

#[derive(Clone, Debug)]
pub struct ContainerEnd {
    pub reason: String,
    pub exit_code: i32,
    pub at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LogSource {
    pub pod: ObjectName,
    pub container: String,
    /// True for the log of the container's run before its latest restart.
    pub previous: bool,
}

impl LogSource {
    /// A log is read from this many lines before its end.
    pub const FIRST_LINES: usize = 1000;
}
