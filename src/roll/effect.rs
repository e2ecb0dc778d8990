//! The writes that a roll can make, and how they can end.

use serde::{Deserialize, Serialize};

use crate::fleet::{
    Balancer, BootRecord, Fault, FaultKind, Group, GroupName, GroupRef, Instance, InstanceId,
    Lifecycle, NodeMarker, NodeRef, ObjectName, Operation, PodRef, PoolUpgrade, Process, Template,
    Workload,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "on", rename_all = "snake_case")]
pub enum Effect {
    #[serde(rename = "cloud")]
    Group {
        group: GroupRef,
        change: GroupChange,
    },
    Cluster {
        instance: InstanceId,
        change: ClusterChange,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "do", rename_all = "snake_case")]
pub enum GroupChange {
    /// Absolute, so that repeating it cannot add capacity twice.
    Resize {
        from: u32,
        to: u32,
    },
    SetLimit {
        limit: Limit,
        from: u32,
        to: u32,
    },
    Terminate {
        instance: InstanceId,
        removal: Removal,
    },
    Detach {
        instance: InstanceId,
    },
    Attach {
        instance: InstanceId,
        weight: u32,
    },
    Suspend {
        process: Process,
    },
    Resume {
        process: Process,
    },
    Deregister {
        instance: InstanceId,
        balancer: Balancer,
    },
    Register {
        instance: InstanceId,
        balancer: Balancer,
    },
    DeleteGroup,
    /// Leaves a template alone that anything else uses.
    DeleteTemplate {
        template: Template,
    },
    /// Can restart the machine.
    ApplyModel {
        instance: InstanceId,
    },
    Reimage {
        instance: InstanceId,
    },
    UpgradePool {
        to: PoolUpgrade,
    },
    AbortPool,
    /// Makes the group launch from this again.
    PointAt {
        template: Template,
        version: Option<i64>,
    },
    /// The name is recorded first, so that repeating the call cannot create two machines.
    CreateMachine {
        name: String,
        /// The machine that it is to replace, whose zone and size it should have.
        like: InstanceId,
    },
}

impl GroupChange {
    /// Whether it would end the pods of a machine.
    pub fn destroys(&self) -> bool {
        matches!(self, Self::Terminate { .. } | Self::ApplyModel { .. } | Self::Reimage { .. })
    }

    /// Whether its numbers were computed from the group's size, so that [`Self::check`] applies.
    #[cfg_attr(not(feature = "aws"), allow(dead_code, reason = "only the adapter asks"))]
    pub fn rests_on_size(&self) -> bool {
        matches!(self, Self::Resize { .. } | Self::SetLimit { .. } | Self::DeleteGroup)
    }

    /// Fails if the group, read just before the write, is no longer as the rules saw it. The write
    /// could then make the cloud remove machines of its own choice, with no drain.
    pub fn check(&self, group: &Group) -> Result<(), Fault> {
        let is_running =
            |each: &Instance| !matches!(each.lifecycle, Lifecycle::Warm | Lifecycle::Terminating);
        let is_as_seen = match *self {
            Self::Resize { from, .. } => group.target == from,
            Self::SetLimit { limit: Limit::Max, from, to } => {
                group.max == from && group.target <= to
            }
            Self::SetLimit { limit: Limit::Min, from, to } => {
                group.min == from && group.target >= to
            }
            Self::DeleteGroup => group.target == 0 && !group.instances.iter().any(is_running),
            _ => true,
        };
        let conflict = || {
            Fault::new(
                FaultKind::Conflict,
                format!("someone else has just changed the size of {}", group.id),
            )
        };
        is_as_seen.then_some(()).ok_or_else(conflict)
    }

    /// Whether it changes what machines run, in place.
    pub fn renews(&self) -> bool {
        matches!(self, Self::ApplyModel { .. } | Self::Reimage { .. } | Self::UpgradePool { .. })
    }

    pub fn instance(&self) -> Option<&InstanceId> {
        match self {
            Self::Terminate { instance, .. }
            | Self::Detach { instance }
            | Self::Attach { instance, .. }
            | Self::Deregister { instance, .. }
            | Self::Register { instance, .. }
            | Self::ApplyModel { instance }
            | Self::Reimage { instance } => Some(instance),
            _ => None,
        }
    }

    fn reverses(&self, other: &Self) -> bool {
        match (self, other) {
            (
                Self::Deregister { instance, balancer },
                Self::Register { instance: its, balancer: same },
            ) => (instance, balancer) == (its, same),
            (Self::AbortPool, Self::UpgradePool { .. }) => true,
            (Self::PointAt { .. }, Self::PointAt { .. }) => self != other,
            _ => false,
        }
    }

    /// Whether a lost reply can be answered by making the call again.
    pub fn is_repeatable(&self) -> bool {
        matches!(
            self,
            Self::Deregister { .. }
                | Self::Register { .. }
                | Self::DeleteTemplate { .. }
                | Self::AbortPool
                | Self::PointAt { .. }
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Min,
    Max,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Removal {
    /// The target drops by the machine's weight in the same call.
    Shrink { weight: u32 },
    /// The group launches another.
    Refill,
    /// The target drops in the same call, and we owe the group a machine.
    Borrow,
    /// The machine is warm or detached, so the group's own call does not reach it.
    Direct,
}

impl Removal {
    /// How far the target drops.
    pub fn shrinkage(self) -> u32 {
        match self {
            Self::Shrink { weight } => weight,
            Self::Borrow => 1,
            Self::Refill | Self::Direct => 0,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "do", rename_all = "snake_case")]
pub enum ClusterChange {
    #[serde(rename = "mark")]
    AddMarker {
        node: NodeRef,
        #[serde(rename = "mark")]
        marker: NodeMarker,
    },
    #[serde(rename = "unmark")]
    RemoveMarker {
        node: NodeRef,
        #[serde(rename = "mark")]
        marker: NodeMarker,
    },
    Evict {
        pod: PodRef,
        owner: Option<Workload>,
        /// The version of the pod's budget at the time; a refusal stands until it changes.
        budget_version: Option<String>,
    },
    DeleteNode {
        node: NodeRef,
    },
    /// Goes round the pod's budget.
    DeletePod {
        pod: PodRef,
        owner: Option<Workload>,
    },
    /// Takes effect only while the count is `from`.
    Scale {
        deployment: ObjectName,
        from: u32,
        to: u32,
    },
    /// With no record, the machine is forgotten.
    RecordBoot {
        instance: InstanceId,
        record: Option<BootRecord>,
    },
}

impl ClusterChange {
    fn reverses(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::AddMarker { node, marker }, Self::RemoveMarker { node: its, marker: same }) => {
                (node, marker) == (its, same)
            }
            (Self::Scale { deployment, .. }, Self::Scale { deployment: its, .. }) => {
                deployment == its && self != other
            }
            (Self::RecordBoot { instance, .. }, Self::RecordBoot { instance: its, .. }) => {
                instance == its && self != other
            }
            _ => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Done,
    /// There was nothing to change: it was so already, or the object is gone.
    Unchanged,
    Failed(Fault),
    /// It may or may not have happened.
    Unknown(Fault),
    /// It was never sent, or a later read showed that it did not happen.
    NotDone,
    /// The cloud has begun it. The intent stays open until the operation ends.
    Accepted(Operation),
}

/// What a write that succeeded found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Made,
    Begun(Operation),
    NotNeeded,
}

impl From<Result<Change, Fault>> for Outcome {
    fn from(result: Result<Change, Fault>) -> Self {
        match result {
            Ok(Change::Made) => Self::Done,
            Ok(Change::Begun(operation)) => Self::Accepted(operation),
            Ok(Change::NotNeeded) => Self::Unchanged,
            Err(fault) if fault.kind == FaultKind::LostReply => Self::Unknown(fault),
            Err(fault) => Self::Failed(fault),
        }
    }
}

impl Effect {
    pub fn is_repeatable(&self) -> bool {
        match self {
            Self::Group { change, .. } => change.is_repeatable(),
            Self::Cluster { .. } => true,
        }
    }

    pub fn writes_to(&self, name: &GroupName) -> bool {
        matches!(self, Self::Group { group, .. } if group.name == *name)
    }

    /// Whether this write would undo `other`, were it to take effect after it.
    pub fn undoes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Group { group, change }, Self::Group { group: its, change: other }) => {
                group == its && (change.reverses(other) || other.reverses(change))
            }
            (Self::Cluster { change, .. }, Self::Cluster { change: other, .. }) => {
                change.reverses(other) || other.reverses(change)
            }
            _ => false,
        }
    }

    pub fn instance(&self) -> Option<&InstanceId> {
        match self {
            Self::Group { change, .. } => change.instance(),
            Self::Cluster { instance, .. } => Some(instance),
        }
    }
}
