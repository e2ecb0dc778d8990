//! Every group and every Node with its status and health, as `status` and the cockpit list them.

use serde::Serialize;

use super::{
    CloudGroupId, Fleet, Group, GroupKind, Instance, InstanceId, Lifecycle, Manager, NodeGroup,
    NodeName, Pool, Protection, Role,
    cluster::ClusterView,
    count,
    group_status::{Status, UpdateCriteria},
    health::{GroupHealth, Health},
    ids::GroupName,
    instance::Drift,
    label_group::SELECTS_NO_NODE,
    node::{Node, NodeMarker},
    node_owner::NodeOwner,
    other_nodes::{OtherNodes, other_nodes},
    usage::Size,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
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
    pub kind: GroupKind,
    pub managed_by: Option<Manager>,
    /// Set for Nodes that rollcage cannot roll.
    #[serde(skip)]
    pub other_owner: Option<NodeOwner>,
    pub health: GroupHealth,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<Pool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_group: Option<NodeGroup>,
    pub notes: Vec<String>,
    pub unread: Vec<String>,
    pub instances: Vec<InstanceStatus>,
}

impl GroupStatus {
    pub fn is_node_pool(&self) -> bool {
        self.other_owner.is_none() && self.cloud_name.as_ref().starts_with("karpenter/")
    }

    pub fn count(&self, wanted: impl Fn(Status) -> bool) -> usize {
        self.instances.iter().filter(|instance| wanted(instance.status)).count()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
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
    pub node_image: Option<String>,
    pub powered_off: bool,
    /// When Karpenter deletes the machine, with no replacement first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<jiff::Timestamp>,
    /// Why Karpenter is removing the machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disruption: Option<String>,
    #[serde(flatten)]
    pub health: Health,
    #[serde(skip)]
    pub allocatable: Size,
    #[serde(skip)]
    pub created: Option<jiff::Timestamp>,
}

impl InstanceStatus {
    fn new(instance: &Instance, node: Option<&Node>, (status, reason): (Status, String)) -> Self {
        Self {
            id: instance.id.clone(),
            node: node.map(|node| node.name.clone()),
            status,
            reason,
            differences: instance.differences.clone(),
            roles: node.map(|node| node.roles.clone()).unwrap_or_default(),
            machine_type: instance.machine_type.clone(),
            private_ip: instance.private_ip.clone().or_else(|| node?.internal_ip.clone()),
            zone: instance.zone.clone(),
            state: instance.state.clone(),
            protected: instance.protection == Protection::On
                || instance.is_fenced_by_a_person(node),
            expires: instance.expires(),
            disruption: instance.disruption(node).map(String::from),
            ready: node.map(Node::is_ready),
            cordoned: node.map(|node| node.has(NodeMarker::Cordon)),
            kubelet_version: node.map(|node| node.version.clone()),
            node_image: node.and_then(|node| node.image.clone()),
            powered_off: instance.powered_off,
            allocatable: node.map(|node| Size::of(&node.allocatable)).unwrap_or_default(),
            created: instance.created.or_else(|| node?.created),
            health: node.map(Health::of).unwrap_or_default(),
        }
    }

    fn of_node(node: &Node, why_unknown: String) -> Self {
        let machine = Instance::of_node(node.own_id(), node, Drift::Unknown(why_unknown.clone()));
        Self::new(&machine, Some(node), (Status::Unknown, why_unknown))
    }
}

fn health_of(instances: &[InstanceStatus]) -> GroupHealth {
    let mut health = GroupHealth::default();
    instances.iter().for_each(|each| health.add(&each.health));
    health
}

/// Every group in roll order, followed by the Nodes of other owners. Each Node is listed once. A
/// machine that is being terminated is listed only while it has a Node.
pub fn group_statuses(
    fleet: &Fleet,
    cluster: &ClusterView,
    criteria: &UpdateCriteria,
) -> Vec<GroupStatus> {
    let mut groups: Vec<_> =
        fleet.groups.iter().map(|g| group_status(g, cluster, criteria)).collect();
    groups.sort_by(|a, b| (a.role, &a.name).cmp(&(b.role, &b.name)));
    groups.extend(other_nodes(fleet, cluster).iter().map(status_of_others));
    groups
}

fn status_of_others(others: &OtherNodes) -> GroupStatus {
    let OtherNodes { name, owner, role, nodes } = others;
    let instances: Vec<_> =
        nodes.iter().map(|node| InstanceStatus::of_node(node, owner.why_unknown())).collect();
    let size = nodes.len() as u32;
    GroupStatus {
        name: name.clone(),
        cloud_name: name.as_ref().into(),
        role: *role,
        status: Status::Unknown,
        min: size,
        target: size,
        max: size,
        spec: format!("owned by {owner}"),
        kind: owner.kind(),
        other_owner: Some(*owner),
        health: health_of(&instances),
        notes: vec![owner.what_is_possible()],
        instances,
        ..GroupStatus::default()
    }
}

/// The Nodes that the group's machines have left behind, or are about to.
fn former_nodes(group: &Group, cluster: &ClusterView) -> Vec<InstanceStatus> {
    let mut former = Vec::new();
    for instance in &group.instances {
        let current = cluster.node_of(&instance.id).filter(|_| instance.lifecycle.is_living());
        let others = cluster
            .every_node_of(&instance.id)
            .filter(|node| current.is_none_or(|it| it.uid != node.uid));
        former.extend(others.map(|node| {
            match current {
                Some(current) => InstanceStatus::of_node(
                    node,
                    format!("its machine has registered again as {}", current.name),
                ),
                None => InstanceStatus::new(
                    instance,
                    Some(node),
                    (
                        Status::Unknown,
                        instance
                            .disruption(None)
                            .map_or("its machine is being terminated".to_owned(), |why| {
                                format!("it is being removed: {why}")
                            }),
                    ),
                ),
            }
        }));
    }
    former
}

fn fence_note(group: &Group, cluster: &ClusterView) -> Option<String> {
    group.node_pool.as_ref()?;
    let nodes = cluster.nodes_of(group);
    let fenced = nodes.iter().filter(|node| node.is_fenced_by_a_roll()).count();
    (fenced > 0).then(|| {
        format!(
            "A roll keeps Karpenter from disrupting {}, until it is finished or aborted.",
            count(fenced, "Node")
        )
    })
}

fn group_status(group: &Group, cluster: &ClusterView, criteria: &UpdateCriteria) -> GroupStatus {
    let status_of = |instance: &Instance| {
        InstanceStatus::new(
            instance,
            cluster.node_of(&instance.id),
            Status::of(group, instance, cluster, criteria),
        )
    };
    let mut instances: Vec<_> = group.all_living().map(status_of).collect();
    let node_group = group.node_group();
    let pool_is_stale = |pool| Status::of_empty(pool, criteria).0.is_stale();
    let status = if instances.iter().any(|instance| instance.status.is_stale())
        || group.pool.as_ref().is_some_and(pool_is_stale)
        || node_group.is_some_and(|it| !it.reasons(criteria.kubernetes_version).is_empty())
    {
        Status::NeedsUpdate
    } else if instances.iter().any(|instance| instance.status == Status::Unknown)
        || group.selects_no_node()
        || group.eks.as_ref().is_some_and(|it| it.as_ref().map_or(true, |it| it.doubt().is_some()))
    {
        Status::Unknown
    } else {
        Status::UpToDate
    };
    instances.extend(former_nodes(group, cluster));
    let lacks_node = |each: &&Instance| {
        each.lifecycle == Lifecycle::InService && cluster.node_of(&each.id).is_none()
    };
    let expects_nodes = group.role != Role::Bastion && cluster.nodes().next().is_some();
    let without_node = group.members().filter(|_| expects_nodes).filter(lacks_node).count();
    GroupStatus {
        other_owner: None,
        health: GroupHealth { without_node, ..health_of(&instances) },
        name: group.name.clone(),
        cloud_name: group.id.clone(),
        role: group.role,
        status,
        min: group.min,
        target: group.target,
        max: group.max,
        spec: node_group.map_or(group.spec.label.clone(), |it| it.present().to_string()),
        node_group: node_group.cloned(),
        kind: group.kind.clone(),
        managed_by: group.manager,
        pool: group.pool.clone(),
        notes: group
            .notes
            .iter()
            .cloned()
            .chain(group.selects_no_node().then(|| SELECTS_NO_NODE.to_owned()))
            .chain(fence_note(group, cluster))
            .chain(
                node_group
                    .iter()
                    .flat_map(|it| &it.health_issues)
                    .map(|issue| format!("EKS reports a health issue: {issue}")),
            )
            .collect(),
        unread: group.unread.clone(),
        instances,
    }
}
