//! Why a roll has stopped for a person. These types are stored, as events are.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::fleet::{GroupName, InstanceId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub cause: Cause,
    pub group: Option<GroupName>,
    pub instance: Option<InstanceId>,
    pub headline: String,
    pub detail: String,
    pub remedy: String,
    /// A command to copy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
    /// After a failed canary: what the healthy machines run, and what the group still launches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caution: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    CallFailed,
    OperationFailed,
    StaleData,
    Journal,
    /// A lost reply that the group's size does not settle.
    Ambiguous,
    GroupUnfit,
    SpecChanged,
    LaunchFailed {
        at: Timestamp,
    },
    ReplacementLate,
    ReplacementOutdated,
    Validation,
    NoRoom,
    UnmanagedPods,
    PodKeepsReturning,
    NodeChanged,
    Drain,
    /// The forecast says that the drain could not end well.
    Blocked,
    Hook,
    Window,
}

impl Cause {
    /// Whether what the group launches may be to blame.
    pub fn doubts_the_spec(self) -> bool {
        matches!(
            self,
            Self::LaunchFailed { .. }
                | Self::ReplacementLate
                | Self::ReplacementOutdated
                | Self::Validation
        )
    }
}
