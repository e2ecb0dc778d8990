//! Recent Kubernetes events and entries of the cloud's activity log.

use jiff::Timestamp;

use super::{NodeName, ObjectName};

/// A Kubernetes event, or an entry of a cloud's activity log.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Activity {
    pub at: Timestamp,
    pub is_trouble: bool,
    pub text: String,
}

/// What a Kubernetes event is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Involved {
    Node(NodeName),
    Pod(ObjectName),
}
