//! Machines joined to Nodes, each with a status and its reason.

use std::fmt;

use serde::Serialize;

use super::{
    CloudGroupId, ClusterName, ClusterView, Currency, Fleet, Group, GroupName, Instance,
    InstanceId, Lifecycle, Manager, Mark, Node, NodeName, Role,
};

/// Which cluster this is, and where it runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Site {
    pub cluster: ClusterName,
    pub cloud: String,
    pub region: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Status {
    UpToDate,
    NeedsUpdate,
    Detached,
    Unknown,
}

impl Status {
    pub fn is_stale(self) -> bool {
        matches!(self, Self::NeedsUpdate | Self::Detached)
    }

    pub fn of(
        group: &Group,
        instance: &Instance,
        node: Option<&Node>,
        force: bool,
    ) -> (Self, String) {
        let stale = |reason: &str| (Self::NeedsUpdate, reason.to_owned());
        match (&instance.currency, instance.lifecycle) {
            (_, Lifecycle::Detached) => {
                (Self::Detached, "detached from its group by a surge".to_owned())
            }
            (_, Lifecycle::Other) => {
                (Self::Unknown, format!("lifecycle state {} is not known", instance.state))
            }
            (Currency::Unknown(reason), _) => (Self::Unknown, reason.clone()),
            (Currency::Outdated(reason), _) => stale(reason),
            _ if node.is_some_and(|node| node.flagged) => {
                stale("annotated kops.k8s.io/needs-update")
            }
            _ if force => stale("--force"),
            _ if node.is_some_and(|node| node.has(Mark::SoftTaint)) => {
                stale("tainted kops.k8s.io/scheduled-for-update by a roll")
            }
            _ => (Self::UpToDate, group.spec.label.clone()),
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::UpToDate => "UpToDate",
            Self::NeedsUpdate => "NeedsUpdate",
            Self::Detached => "Detached",
            Self::Unknown => "Unknown",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupStatus {
    pub name: GroupName,
    pub cloud_name: CloudGroupId,
    pub role: Role,
    pub status: Status,
    pub min: u32,
    pub target: u32,
    pub max: u32,
    pub spec: String,
    pub managed_by: Option<Manager>,
    pub unread: Vec<String>,
    pub instances: Vec<InstanceStatus>,
}

impl GroupStatus {
    pub fn count(&self, wanted: impl Fn(Status) -> bool) -> usize {
        self.instances.iter().filter(|instance| wanted(instance.status)).count()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InstanceStatus {
    pub id: InstanceId,
    pub node: Option<NodeName>,
    pub status: Status,
    pub reason: String,
    pub differences: Vec<String>,
    pub roles: Vec<String>,
    pub machine_type: Option<String>,
    pub private_ip: Option<String>,
    pub zone: String,
    pub state: String,
    pub protected: bool,
    pub ready: Option<bool>,
    pub cordoned: Option<bool>,
    pub kubelet_version: Option<String>,
}

/// Every group in roll order, without the machines that are on their way out.
pub fn survey(fleet: &Fleet, cluster: &ClusterView, force: bool) -> Vec<GroupStatus> {
    let mut groups: Vec<_> = fleet.groups.iter().map(|g| survey_group(g, cluster, force)).collect();
    groups.sort_by(|a, b| (a.role, &a.name).cmp(&(b.role, &b.name)));
    groups
}

fn survey_group(group: &Group, cluster: &ClusterView, force: bool) -> GroupStatus {
    let living = group.instances.iter().filter(|instance| instance.lifecycle.is_living());
    let instances: Vec<_> = living
        .map(|instance| {
            let node = cluster.node_of(&instance.id);
            let (status, reason) = Status::of(group, instance, node, force);
            InstanceStatus {
                id: instance.id.clone(),
                node: node.map(|node| node.name.clone()),
                status,
                reason,
                differences: instance.differences.clone(),
                roles: node.map(|node| node.roles.clone()).unwrap_or_default(),
                machine_type: instance.machine_type.clone(),
                private_ip: instance.private_ip.clone(),
                zone: instance.zone.clone(),
                state: instance.state.clone(),
                protected: instance.protected,
                ready: node.map(Node::is_ready),
                cordoned: node.map(|node| node.has(Mark::Cordon)),
                kubelet_version: node.map(|node| node.version.clone()),
            }
        })
        .collect();
    let status = if instances.iter().any(|instance| instance.status.is_stale()) {
        Status::NeedsUpdate
    } else if instances.iter().any(|instance| instance.status == Status::Unknown) {
        Status::Unknown
    } else {
        Status::UpToDate
    };
    GroupStatus {
        name: group.name.clone(),
        cloud_name: group.id.clone(),
        role: group.role,
        status,
        min: group.min,
        target: group.target,
        max: group.max,
        spec: group.spec.label.clone(),
        managed_by: group.manager,
        unread: group.unread.clone(),
        instances,
    }
}
