//! The writes that a roll can make, and how they can end.

use serde::{Deserialize, Serialize};

use crate::fleet::{
    Balancer, BootRecord, Fault, FaultKind, Group, GroupRef, Instance, InstanceId, Labels,
    Lifecycle, NodeGroupUpdate, NodeMarker, NodeRef, ObjectName, Operation, Person, PodRef,
    PoolUpgrade, Process, Resources, Role, RollId, Template, Workload,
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
    /// Sets the target size to an absolute value, so that repeating the call cannot add capacity
    /// twice.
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
    /// Deletes the template, unless something else uses it.
    DeleteTemplate {
        template: Template,
    },
    /// Applies the scale set's model to the machine. This can restart the machine.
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
    /// Makes the group launch new machines from an earlier template or version again.
    PointAt {
        template: Template,
        version: Option<i64>,
    },
    /// The name is recorded first, so that repeating the call cannot create two machines.
    CreateMachine {
        name: String,
        /// The machine that it is to replace, whose zone and size it should have.
        like: InstanceId,
        /// Set for a NodePool.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        needs: Option<Box<MachineNeeds>>,
    },
    /// Starts a label group's command. It is never sent again without a person's choice.
    RunCommand(Box<CommandFacts>),
    /// Takes `karpenter.sh/do-not-disrupt` off NodeClaims that were created with it.
    Unfence {
        machines: Vec<InstanceId>,
    },
    /// Asks EKS to update a managed node group.
    UpdateNodeGroup {
        to: Box<NodeGroupUpdate>,
        /// EKS answers a repeated token with the update that the first request started.
        token: String,
        /// EKS then terminates a machine even if a PDB blocks its drain.
        force: bool,
    },
    /// A `Resize` or `SetLimit` that is sent to EKS, so that EKS's record of the sizes stays true.
    ThroughEks {
        change: Box<GroupChange>,
    },
}

/// What a new machine must have to take an old one's pods.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MachineNeeds {
    /// Labels of the old Node. The new one gets each that its group still allows.
    pub labels: Labels,
    pub requests: Resources,
}

/// What the command is told, and what the Node reported just before it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CommandFacts {
    pub instance: InstanceId,
    pub roll: RollId,
    pub role: Role,
    pub address: Option<String>,
    pub provider_id: Option<String>,
    /// True if no Node of the group has been updated before this one.
    pub is_first: bool,
    pub boot: String,
    pub kubelet: String,
    pub was_outdated: bool,
}

impl GroupChange {
    /// The change itself, whichever API it is sent to.
    pub fn plain(&self) -> &Self {
        if let Self::ThroughEks { change } = self { change } else { self }
    }

    /// Returns true if the change would kill the pods on a machine.
    pub fn destroys(&self) -> bool {
        matches!(
            self,
            Self::Terminate { .. }
                | Self::ApplyModel { .. }
                | Self::Reimage { .. }
                | Self::RunCommand(_)
        )
    }

    /// Returns true if the change was computed from the group's size, so that [`Self::check`] must
    /// pass before it is sent.
    #[cfg_attr(not(feature = "aws"), allow(dead_code, reason = "only the AWS backend calls this"))]
    pub fn depends_on_size(&self) -> bool {
        matches!(self, Self::Resize { .. } | Self::SetLimit { .. } | Self::DeleteGroup)
    }

    /// Fails if the group's size or limits have changed since the rules decided on this write.
    /// `group` must be read just before the write. A write that is based on an old size could make
    /// the cloud choose machines and remove them without a drain.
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

    /// Returns true if the change updates existing machines in place.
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
            Self::RunCommand(facts) => Some(&facts.instance),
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

    /// Returns true if it is safe to send the call again when its reply was lost.
    pub fn is_repeatable(&self) -> bool {
        matches!(
            self,
            Self::Deregister { .. }
                | Self::Register { .. }
                | Self::DeleteTemplate { .. }
                | Self::AbortPool
                | Self::PointAt { .. }
                | Self::Unfence { .. }
                | Self::UpdateNodeGroup { .. }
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
    /// The same call lowers the target size by the machine's weight.
    Shrink { weight: u32 },
    /// The target size stays the same, so the group launches a replacement.
    Refill,
    /// The same call lowers the target size by one, and rollcage must add a machine afterwards.
    Borrow,
    /// The machine is in the warm pool or detached. The group's API cannot terminate it, so it is
    /// terminated directly.
    Direct,
    /// The target size stays raised, and the group's replacement is the next surge machine.
    KeepSurge,
}

impl Removal {
    /// How much this removal lowers the target size.
    pub fn shrinkage(self) -> u32 {
        match self {
            Self::Shrink { weight } => weight,
            Self::Borrow => 1,
            Self::Refill | Self::Direct | Self::KeepSurge => 0,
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
    /// A cordon that a person has asked for. No roll removes it.
    Cordon {
        node: NodeRef,
        by: Person,
    },
    /// Removes a cordon, whoever set it.
    Uncordon {
        node: NodeRef,
    },
    Evict {
        pod: PodRef,
        owner: Option<Workload>,
        /// The version of the pod's PDB when the eviction was sent. If the PDB refuses, a new
        /// version shows that it is worth trying again.
        budget_version: Option<String>,
        /// Replaces the pod's own grace period.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        grace_seconds: Option<u32>,
    },
    DeleteNode {
        node: NodeRef,
    },
    /// Deletes the pod directly, which bypasses its PDB.
    DeletePod {
        pod: PodRef,
        owner: Option<Workload>,
        /// Replaces the pod's own grace period.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        grace_seconds: Option<u32>,
    },
    /// Takes the pod out of its ReplicaSet, which then starts another pod.
    OrphanPod {
        pod: PodRef,
    },
    /// Puts an orphaned pod back in its ReplicaSet.
    AdoptPod {
        pod: PodRef,
    },
    /// Scales a Deployment, but only if it still has `from` replicas.
    Scale {
        deployment: ObjectName,
        from: u32,
        to: u32,
    },
    /// Stores what a machine has booted. If `record` is `None`, deletes the machine's boot record.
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
            (Self::OrphanPod { pod }, Self::AdoptPod { pod: its }) => pod == its,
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
    /// There was nothing to change: the object was already in that state, or is gone.
    Unchanged,
    Failed(Fault),
    /// The write may or may not have taken effect.
    Unknown(Fault),
    /// The write was never sent, or a later read showed that it did not take effect.
    NotDone,
    /// The cloud has started a long-running operation. The intent stays open until that ends.
    Accepted(Operation),
}

/// The result of a write that succeeded.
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

    pub fn runs_command(&self) -> bool {
        matches!(self, Self::Group { change: GroupChange::RunCommand(_), .. })
    }

    pub fn group(&self) -> Option<&GroupRef> {
        if let Self::Group { group, .. } = self { Some(group) } else { None }
    }

    /// Returns true if this write would undo `other` by taking effect after it.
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
