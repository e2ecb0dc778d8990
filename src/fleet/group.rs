//! Groups and their machines, as the cloud reports them.

use std::{collections::BTreeSet, fmt, str::FromStr};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Balancer, CloudGroupId, Fault, GroupName, InstanceId, Node, Pool};

/// Every group of one cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fleet {
    pub groups: Vec<Group>,
}

impl Fleet {
    /// Two groups with one name tag are told apart by their cloud names.
    pub fn of(mut groups: Vec<Group>) -> Self {
        let names: Vec<_> = groups.iter().map(|group| group.name.clone()).collect();
        for group in &mut groups {
            if names.iter().filter(|name| **name == group.name).count() > 1 {
                group.name = group.id.as_ref().into();
            }
        }
        Self { groups }
    }

    /// Only kOps and Cluster API tag a group with its role, so a control-plane Node counts as well.
    pub fn find_control_plane<'a>(&mut self, nodes: impl Iterator<Item = &'a Node>) {
        for id in nodes.filter_map(|node| node.instance.as_ref()) {
            let hosts = self
                .groups
                .iter_mut()
                .filter(|group| group.role == Role::Node && group.instance(id).is_some());
            hosts.for_each(|group| group.role = Role::ControlPlane);
        }
    }

    /// A name changes when a second group gets the same name tag, and a roll must not follow that.
    pub fn keep_identities(&mut self, rolling: &[(GroupRef, Role)]) {
        for group in &mut self.groups {
            match rolling.iter().find(|(known, _)| known.id == group.id) {
                Some((known, role)) => {
                    group.name = known.name.clone();
                    if *role == Role::ControlPlane {
                        group.role = *role;
                    }
                }
                None if rolling.iter().any(|(known, _)| known.name == group.name) => {
                    group.name = group.id.as_ref().into()
                }
                None => {}
            }
        }
    }

    pub fn control_plane(&self) -> impl Iterator<Item = &Group> {
        self.groups.iter().filter(|group| group.role == Role::ControlPlane)
    }

    /// The machines that the control plane has, and those that the cloud still owes it.
    pub fn control_plane_size(&self) -> u32 {
        self.control_plane().map(|group| group.members().count() as u32 + group.shortfall()).sum()
    }

    pub fn group(&self, id: &CloudGroupId) -> Option<&Group> {
        self.groups.iter().find(|group| group.id == *id)
    }

    pub fn instances(&self) -> impl Iterator<Item = (&Group, &Instance)> {
        self.groups.iter().flat_map(|group| group.instances.iter().map(move |each| (group, each)))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Group {
    pub name: GroupName,
    pub id: CloudGroupId,
    pub role: Role,
    pub kind: GroupKind,
    /// Sizes are capacity units, which are machines unless the group weighs them.
    pub min: u32,
    pub target: u32,
    pub max: u32,
    /// What a machine launched now would run.
    pub spec: Spec,
    pub template: Option<Template>,
    pub zones: Vec<String>,
    pub manager: Option<Manager>,
    /// Set when it could not be read whether another controller is rolling the group.
    pub manager_unknown: Option<Fault>,
    /// Set when AKS owns the group and its pool could be read.
    pub pool: Option<Pool>,
    /// Something else sets the size, so no machine may be added or removed.
    pub external_replicas: bool,
    /// The cloud is carrying out an operation on it, so its machines cannot be counted yet.
    pub busy: bool,
    /// How long the cloud may hold back the deletion of a machine.
    pub deletion_delay: jiff::SignedDuration,
    /// What an operator should know before rolling it.
    pub notes: Vec<String>,
    pub suspended: BTreeSet<Process>,
    pub balancers: Vec<Balancer>,
    /// Set when the most recent launch failed.
    pub launch_failure: Option<LaunchFailure>,
    /// Optional facts that could not be read, each with the reason.
    pub unread: Vec<String>,
    pub instances: Vec<Instance>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum GroupKind {
    #[default]
    AutoScaling,
    Uniform,
    Flexible,
    /// An AKS pool with no scale set.
    VirtualMachines,
}

impl Group {
    /// A scale set has no limits of its own, and replaces no machine that is deleted.
    pub fn is_scale_set(&self) -> bool {
        self.kind != GroupKind::AutoScaling
    }

    /// The least target that the cloud accepts.
    pub fn floor(&self) -> u32 {
        if self.is_scale_set() { 0 } else { self.min }
    }

    pub fn reference(&self) -> GroupRef {
        GroupRef { name: self.name.clone(), id: self.id.clone() }
    }

    pub fn instance(&self, id: &InstanceId) -> Option<&Instance> {
        self.instances.iter().find(|instance| instance.id == *id)
    }

    /// The machine, unless it is gone or on its way out.
    pub fn living(&self, id: &InstanceId) -> Option<&Instance> {
        self.instance(id).filter(|instance| instance.lifecycle.is_living())
    }

    pub fn all_living(&self) -> impl Iterator<Item = &Instance> {
        self.instances.iter().filter(|instance| instance.lifecycle.is_living())
    }

    /// A scale set's ID is its resource group and this.
    pub fn set_name(&self) -> Option<&str> {
        self.id.as_ref().rsplit('/').next().filter(|_| self.is_scale_set())
    }

    /// Whether a machine that the cloud no longer lists was this scale set's, as its name tells.
    pub fn once_had(&self, id: &InstanceId) -> bool {
        let names = id.name().rsplit_once('_').zip(self.set_name());
        names.is_some_and(|((set, _), own)| set.eq_ignore_ascii_case(own))
            && self.instance(id).is_none()
    }

    /// The machines that count towards `target`.
    pub fn members(&self) -> impl Iterator<Item = &Instance> {
        self.instances.iter().filter(|instance| instance.lifecycle.is_member())
    }

    pub fn capacity(&self) -> u32 {
        self.members().map(|instance| instance.weight).sum()
    }

    /// Capacity that the cloud has promised and not launched yet.
    pub fn shortfall(&self) -> u32 {
        self.target.saturating_sub(self.capacity())
    }

    /// The fullest zone, when the cloud would move a machine out of it.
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
}

/// Ordered as groups are rolled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    Bastion,
    ControlPlane,
    #[serde(rename = "APIServer")]
    ApiServer,
    #[default]
    Node,
    /// Tagged with a role whose place in the order is not known.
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
    /// Differs whenever a launch would give a different machine.
    pub id: String,
    /// Such as `template v42`.
    pub label: String,
}

/// What a group launches from, where that is an object of its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Template {
    LaunchTemplate(String),
    LaunchConfiguration(String),
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::LaunchTemplate(id) => write!(f, "launch template {id}"),
            Self::LaunchConfiguration(name) => write!(f, "launch configuration {name}"),
        }
    }
}

/// Another controller that rolls a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

/// The automatic processes of a group that matter to a roll.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Process {
    Launch,
    Terminate,
    AddToLoadBalancer,
    #[serde(rename = "AZRebalance")]
    ZoneRebalance,
}

impl Process {
    pub fn name(self) -> &'static str {
        match self {
            Self::Launch => "Launch",
            Self::Terminate => "Terminate",
            Self::AddToLoadBalancer => "AddToLoadBalancer",
            Self::ZoneRebalance => "AZRebalance",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaunchFailure {
    pub at: Timestamp,
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Instance {
    pub id: InstanceId,
    pub lifecycle: Lifecycle,
    /// The cloud's own word for `lifecycle`.
    pub state: String,
    pub drift: Drift,
    /// How it differs from the group's spec, field by field.
    pub differences: Vec<String>,
    pub origin: Option<Origin>,
    pub machine_type: Option<String>,
    pub private_ip: Option<String>,
    pub zone: String,
    pub weight: u32,
    pub protection: Protection,
    /// Azure's `latestModelApplied`, which says nothing about the disk.
    pub model_applied: bool,
    pub created: Option<jiff::Timestamp>,
    /// Azure is carrying out an operation on it.
    pub busy: bool,
    /// The cloud says that it is stopped.
    pub powered_off: bool,
    /// In lower case. Set where a Node's provider ID names a place and not a machine.
    pub provider_id: Option<String>,
    pub host_name: Option<String>,
}

/// Whether someone has protected a machine from scale-in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protection {
    #[default]
    Off,
    On,
    Unknown,
}

impl From<Option<bool>> for Protection {
    fn from(protected: Option<bool>) -> Self {
        protected.map_or(Self::Unknown, |on| if on { Self::On } else { Self::Off })
    }
}

/// What an outdated machine was launched from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub label: String,
    pub rollback: Rollback,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rollback {
    /// The group can be pointed at it again.
    Possible(Template, Option<i64>),
    Deleted,
    /// Only whoever owns the group's definition can restore it.
    OnlyByOwner,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lifecycle {
    Pending,
    #[default]
    InService,
    /// Its provisioning failed. It may be running all the same.
    Failed,
    Standby,
    Warm,
    /// Running, but cut loose from its group by a surge.
    Detached,
    /// On its way out but still running, as under a lifecycle hook.
    Leaving,
    Terminating,
    /// A state that this version does not know.
    Other,
}

impl Lifecycle {
    pub fn is_member(self) -> bool {
        matches!(self, Self::Pending | Self::InService | Self::Failed | Self::Other)
    }

    pub fn is_living(self) -> bool {
        !matches!(self, Self::Leaving | Self::Terminating)
    }
}

/// Whether a machine runs what its group launches now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Drift {
    #[default]
    UpToDate,
    Outdated(String),
    Unknown(String),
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
