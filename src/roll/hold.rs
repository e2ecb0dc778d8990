//! Why a roll has stopped for a person. These types are stored, as events are.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::fleet::{GroupName, InstanceId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub cause: Cause,
    /// Says more exactly than `cause` what is wrong, where one cause covers several situations.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// The machine's Node is not known, and the machine is not shown never to have joined.
    NodeUncertain,
    /// Someone has removed our cordon.
    Uncordoned,
    Quorum,
    /// The control plane has fewer machines than when the roll began.
    ControlPlaneShrank,
    /// The group was planned as workers, and has turned out to be the control plane.
    RoleChanged,
    /// The group would have too few machines in service.
    MaxUnavailable,
    /// A surge machine that was skipped uses up `maxSurge`.
    SurgeKept,
    /// A pod has no other Node to run on.
    Placement,
    /// A pod cannot be evicted.
    Eviction,
    /// A Deployment that was scaled up has no second Ready pod.
    SecondReplica,
    LastReadyPod,
    /// A new Node lacks something that the old Nodes' pods need.
    ReplacementUnfit,
    /// The group is at its target without a replacement, so it will launch none.
    TargetLowered,
    /// A new machine fails its load balancer's health check.
    TargetUnhealthy,
    OnlyHealthyTarget,
    /// The cloud removed machines just after we changed the group's size.
    MachinesVanished,
    /// Whether another controller is rolling the group cannot be read.
    ManagerUnknown,
    /// No window is long enough for one machine or pool.
    WindowTooShort,
    /// The rules recorded the same event again and again.
    NoProgress,
    /// The machines that were created to replace this one have disappeared again.
    ReplacementsRemoved,
}

impl Hold {
    /// A hold that concerns no one group.
    pub fn of_roll(cause: Cause, headline: &str, detail: String, remedy: &str) -> Self {
        Self {
            cause,
            reason: None,
            group: None,
            instance: None,
            headline: headline.to_owned(),
            detail,
            remedy: remedy.to_owned(),
            fix: None,
            caution: None,
        }
    }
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
