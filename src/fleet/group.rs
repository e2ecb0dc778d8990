//! Groups and their machines, as the cloud reports them.

use std::{collections::BTreeSet, fmt, str::FromStr, sync::Arc};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    BackendId, Balancer, Capabilities, CloudGroupId, Fault, GroupKind, GroupName, Instance,
    InstanceId, KARPENTER, Lifecycle, NodeGroup, NodePool, Pool, Process, Template,
    label_group::LabelGroup,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub name: GroupName,
    pub id: CloudGroupId,
    /// The last part of `id`, if people also use that as the group's name.
    pub short_id: Option<String>,
    /// The prefix of its machines' names. Set only if the rest of each name is letters and digits.
    pub machine_name_prefix: Option<String>,
    pub role: Role,
    pub backend: BackendId,
    pub kind: GroupKind,
    pub capabilities: Capabilities,
    /// Sizes are in capacity units. A unit is one machine, unless the group gives machines weights.
    /// A group with no target size reports its present capacity as all three.
    pub min: u32,
    pub target: u32,
    pub max: u32,
    /// What a machine launched now would run.
    pub spec: Spec,
    pub template: Option<Template>,
    pub zones: Vec<String>,
    pub manager: Option<Manager>,
    /// The error, if rollcage could not find out whether another controller is rolling the group.
    pub manager_unknown: Option<Fault>,
    /// Set if the group supports `Method::Delegated`, and its controller could be read.
    pub pool: Option<Pool>,
    /// Set if the group is defined by a selector in the settings, and not by a cloud.
    pub label_group: Option<Arc<LabelGroup>>,
    /// Set if Karpenter launches and removes its machines.
    pub node_pool: Option<NodePool>,
    /// Set for an EKS managed node group: EKS's record of it, or why that cannot be read.
    pub eks: Option<Result<Box<NodeGroup>, Fault>>,
    /// True if something else controls the group's size, so no machine may be added or removed.
    pub external_replicas: bool,
    /// True while the cloud runs an operation on the group. Its list of machines is not reliable
    /// until that ends.
    pub busy: bool,
    /// How long the cloud may delay the deletion of a machine.
    pub deletion_delay: jiff::SignedDuration,
    /// What a person should know before rolling the group.
    pub notes: Vec<String>,
    pub suspended: BTreeSet<Process>,
    pub balancers: Vec<Balancer>,
    /// Set when the most recent launch failed.
    pub launch_failure: Option<LaunchFailure>,
    /// Optional facts that could not be read, each with the reason.
    pub unread: Vec<String>,
    pub instances: Vec<Instance>,
}

impl Group {
    /// A group with no machines and an unknown role, which a roll refuses. A cloud's
    /// backend must not use it, but set every field itself, so that it cannot forget one.
    pub fn empty(backend: BackendId, kind: GroupKind, capabilities: Capabilities) -> Self {
        Self {
            backend,
            kind,
            capabilities,
            name: GroupName::default(),
            id: CloudGroupId::default(),
            short_id: None,
            machine_name_prefix: None,
            role: Role::Unknown,
            min: 0,
            target: 0,
            max: 0,
            spec: Spec::default(),
            template: None,
            zones: Vec::new(),
            manager: None,
            manager_unknown: None,
            pool: None,
            label_group: None,
            node_pool: None,
            eks: None,
            external_replicas: false,
            busy: false,
            deletion_delay: jiff::SignedDuration::ZERO,
            notes: Vec::new(),
            suspended: BTreeSet::new(),
            balancers: Vec::new(),
            launch_failure: None,
            unread: Vec::new(),
            instances: Vec::new(),
        }
    }

    /// True for a label group that does not say when a Node is up to date.
    pub fn has_no_goal(&self) -> bool {
        self.label_group.as_ref().is_some_and(|it| it.goal.is_empty())
    }

    /// True for a label group with no Nodes, which usually means a mistake in its selector.
    pub fn selects_no_node(&self) -> bool {
        self.label_group.is_some() && self.instances.is_empty()
    }

    /// True for a NodePool with no `replicas`, to which Karpenter adds machines as pods need them.
    pub fn is_dynamic_pool(&self) -> bool {
        self.node_pool.is_some() && !self.capabilities.has_target()
    }

    /// True for a NodePool with `replicas`.
    pub fn is_static_pool(&self) -> bool {
        self.node_pool.is_some() && self.capabilities.has_target()
    }

    /// True for a machine that a dynamic pool is still launching. That is routine, and no failure.
    pub fn is_launching(&self, machine: &Instance) -> bool {
        self.is_dynamic_pool() && machine.lifecycle == Lifecycle::Pending
    }

    pub fn node_group(&self) -> Option<&NodeGroup> {
        self.eks.as_ref()?.as_deref().ok()
    }

    /// The lowest target size that the group accepts.
    pub fn floor(&self) -> u32 {
        if self.capabilities.has_limits() { self.min } else { 0 }
    }

    pub fn reference(&self) -> GroupRef {
        GroupRef { name: self.name.clone(), id: self.id.clone(), backend: self.backend.stored() }
    }

    pub fn instance(&self, id: &InstanceId) -> Option<&Instance> {
        self.instances.iter().find(|instance| instance.id == *id)
    }

    /// Returns the machine, unless it is gone or being terminated.
    pub fn living(&self, id: &InstanceId) -> Option<&Instance> {
        self.instance(id).filter(|instance| instance.lifecycle.is_living())
    }

    pub fn all_living(&self) -> impl Iterator<Item = &Instance> {
        self.instances.iter().filter(|instance| instance.lifecycle.is_living())
    }

    /// True for a machine that the backend no longer lists, if its name shows that it was in this
    /// group.
    pub fn once_had(&self, id: &InstanceId) -> bool {
        let prefix = id.name().trim_end_matches(|c: char| c.is_ascii_alphanumeric());
        self.machine_name_prefix.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(prefix))
            && self.instance(id).is_none()
    }

    /// The machines that count towards `target`.
    pub fn members(&self) -> impl Iterator<Item = &Instance> {
        self.instances.iter().filter(|instance| instance.lifecycle.is_member())
    }

    pub fn capacity(&self) -> u32 {
        self.members().map(|instance| instance.weight).sum()
    }

    /// The part of the target size that the cloud has not launched yet.
    pub fn shortfall(&self) -> u32 {
        self.target.saturating_sub(self.capacity())
    }

    /// True if the cloud rebalances the group's zones now, and a roll can suspend that.
    pub fn rebalances_zones(&self) -> bool {
        self.capabilities.can_suspend(Process::ZoneRebalance)
            && self.zones.len() > 1
            && !self.suspended.contains(&Process::ZoneRebalance)
    }

    /// Returns the zone with the most machines, if the zones are so uneven that the cloud would
    /// rebalance them.
    pub fn overfull_zone(&self) -> Option<&str> {
        let size = |zone: &&String| self.members().filter(|each| each.zone == **zone).count();
        let fullest = self.zones.iter().max_by_key(size)?;
        let emptiest = self.zones.iter().min_by_key(size)?;
        (size(&fullest) >= size(&emptiest) + 2).then_some(fullest)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GroupRef {
    pub name: GroupName,
    pub id: CloudGroupId,
    /// The key of its backend. `None` for the backends that existed in format 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backend: Option<String>,
}

impl GroupRef {
    pub fn is_in_a_cloud(&self) -> bool {
        self.backend.as_deref().is_none_or(BackendId::is_key_of_a_cloud)
    }

    pub fn is_node_pool(&self) -> bool {
        self.backend.as_deref() == Some(KARPENTER.key)
    }
}

/// The variants are in the order in which groups are rolled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    Bastion,
    ControlPlane,
    #[serde(rename = "APIServer")]
    ApiServer,
    #[default]
    Node,
    /// The group is tagged with a role that rollcage does not know, so its place in the order is
    /// unknown.
    Unknown,
}

impl Role {
    pub fn serves_api(self) -> bool {
        matches!(self, Self::ControlPlane | Self::ApiServer)
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Bastion => "Bastion",
            Self::ControlPlane => "ControlPlane",
            Self::ApiServer => "APIServer",
            Self::Node => "Node",
            Self::Unknown => "Unknown",
        })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a role; use bastion, control-plane, apiserver or node")]
pub struct UnknownRole(String);

impl FromStr for Role {
    type Err = UnknownRole;

    fn from_str(text: &str) -> Result<Self, UnknownRole> {
        let word = text.trim().to_lowercase().replace(['-', '_'], "");
        match word.strip_suffix('s').unwrap_or(&word) {
            "bastion" => Ok(Self::Bastion),
            "controlplane" | "master" => Ok(Self::ControlPlane),
            "apiserver" => Ok(Self::ApiServer),
            "node" => Ok(Self::Node),
            _ => Err(UnknownRole(text.to_owned())),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    /// Changes whenever the group would launch a different machine.
    pub id: String,
    /// The spec's name in messages, such as `template v42`.
    pub label: String,
}

/// Another controller that rolls a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Manager {
    Eks,
    ClusterApi,
    InstanceRefresh,
    Aks,
    /// A scale set's own upgrade policy, which does not drain.
    UpgradePolicy,
}

impl fmt::Display for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Eks => "EKS",
            Self::ClusterApi => "Cluster API",
            Self::InstanceRefresh => "a running Instance Refresh",
            Self::Aks => "AKS",
            Self::UpgradePolicy => "an upgrade policy that is not Manual",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaunchFailure {
    pub at: Timestamp,
    pub message: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn roles_read_in_every_kops_spelling() {
        for word in ["Master", "masters", "controlplane", "Control-Plane", "ControlPlanes"] {
            assert_eq!(word.parse::<Role>().ok(), Some(Role::ControlPlane), "{word}");
        }
        assert_eq!("APIServers".parse::<Role>().ok(), Some(Role::ApiServer));
        assert!("etcd".parse::<Role>().is_err());
    }
}
