//! Long-running operations: writes that the cloud accepts at once and completes later.

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use super::Fault;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Operation {
    /// The URL to poll. It is opaque, and gives no access without credentials.
    pub url: String,
    pub style: PollStyle,
    /// The minimum time to wait before the next poll.
    pub retry_after: SignedDuration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PollStyle {
    /// The `Azure-AsyncOperation` header gave the URL. The status is in the response body.
    Status,
    /// The `Location` header gave the URL. The HTTP status code shows whether the operation has
    /// ended.
    Location,
    /// Neither header was sent. The resource's own provisioning state is polled.
    Resource,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Poll {
    /// The operation is still running. The value says where and when to poll next.
    Running(Operation),
    Ended(OperationEnd),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OperationEnd {
    Succeeded,
    /// The operation failed, but part of it may have taken effect.
    Failed(Fault),
    /// A newer operation took its place.
    Preempted,
    /// The cloud no longer has a record of the operation.
    Forgotten,
}
