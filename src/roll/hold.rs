//! The reasons why a roll stops and waits for a person. These types are stored in the journal.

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
    /// A command that the user can copy to investigate or fix the problem.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
    /// A warning that is set after a canary fails. It says which spec the healthy machines run, and
    /// which spec the group still launches.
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
    /// The reply to a write was lost, and the group's size does not show whether it took effect.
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
    /// The forecast predicts that the drain would fail or cause downtime.
    Blocked,
    Hook,
    Window,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// No Node is known for the machine, but there is no proof that the machine never joined.
    NodeUncertain,
    /// Someone has removed the cordon that rollcage set.
    Uncordoned,
    Quorum,
    /// The control plane has fewer machines than when the roll began.
    ControlPlaneShrank,
    /// The group was selected as a worker group, but has turned out to be the control plane.
    RoleChanged,
    /// The group would have too few machines in service.
    MaxUnavailable,
    /// A surge machine that was skipped uses up `maxSurge`.
    SurgeKept,
    /// A pod has no other Node to run on.
    Placement,
    /// A pod cannot be evicted.
    Eviction,
    /// The extra pod that was started for a Deployment is not Ready.
    SecondReplica,
    /// The eviction of a Job's pod would fail the Job.
    JobRunning,
    LastReadyPod,
    /// A new Node lacks something that the old Nodes' pods need.
    ReplacementUnfit,
    /// The group has reached its target size without a replacement, so it will not launch one.
    TargetLowered,
    /// A new machine fails its load balancer's health check.
    TargetUnhealthy,
    OnlyHealthyTarget,
    /// The cloud removed machines just after rollcage changed the group's size.
    MachinesVanished,
    /// rollcage cannot read whether another controller is rolling the group.
    ManagerUnknown,
    /// No window is long enough for one machine or pool.
    WindowTooShort,
    /// The rules recorded the same event again and again.
    NoProgress,
    /// The machines that were created to replace this one have disappeared again.
    ReplacementsRemoved,
    /// The command would stop the only API server.
    ApiDowntime,
    /// kured or system-upgrade-controller is updating a Node, or Karpenter is removing it.
    OtherUpdater,
    /// A label group's kubelet goal is too new for the API server.
    VersionSkew,
    /// A label group's command failed, or its Node does not show that it worked.
    Command,
    /// Someone has removed the annotation or the budget that keeps Karpenter out.
    Unfenced,
    /// A surge machine would take a NodePool over its limits.
    PoolLimit,
    /// If `replicas` were lowered, Karpenter might remove another machine than the drained one.
    ShrinksByCount,
    /// A pod is annotated `karpenter.sh/do-not-disrupt`.
    DoNotDisrupt,
    /// Karpenter's own Deployment has no Ready pod.
    KarpenterDown,
    /// EKS cannot skip a machine, so an update that one of them would fail is not started.
    UpdateWouldFail,
}

impl Hold {
    /// Creates a hold for the whole roll, not for one group.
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
    /// Returns true if the group's spec may have caused this hold.
    pub fn may_be_caused_by_spec(self) -> bool {
        matches!(
            self,
            Self::LaunchFailed { .. }
                | Self::ReplacementLate
                | Self::ReplacementOutdated
                | Self::Validation
        )
    }
}
