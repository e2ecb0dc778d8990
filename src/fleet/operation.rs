//! A write that the cloud has accepted and carries out in its own time.

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use super::Fault;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Operation {
    /// Opaque, and of no use without a login.
    pub url: String,
    pub style: PollStyle,
    /// The least time until it may be polled.
    pub retry_after: SignedDuration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PollStyle {
    /// `Azure-AsyncOperation`: the body has a status.
    Status,
    /// `Location`: the HTTP status tells.
    Location,
    /// Neither: the resource has a provisioning state.
    Resource,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Poll {
    /// Says where and when to ask next.
    Running(Operation),
    Ended(OperationEnd),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OperationEnd {
    Succeeded,
    /// Part of it may have taken effect.
    Failed(Fault),
    /// A newer operation took its place.
    Preempted,
    /// The cloud no longer knows it.
    Forgotten,
}
