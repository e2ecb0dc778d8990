//! The events that the timeline shows: decisions, errors, and changes made outside rollcage.

use jiff::Timestamp;
use serde::Serialize;

use crate::fleet::InstanceId;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TimelineEvent {
    pub at: Timestamp,
    pub kind: TimelineEventKind,
    pub instance: Option<InstanceId>,
    pub text: String,
    /// For an error, the message from the cloud, the cluster or the user's gate.
    #[serde(skip)]
    pub error_message: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TimelineEventKind {
    /// Someone started or stopped driving, or refused a request for control.
    Driver,
    Approval,
    Decision,
    Note,
    Override,
    Outside,
    Error,
    Hold,
}
