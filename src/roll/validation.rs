//! One pass of cluster validation, by the rules of `kops validate cluster`.

use std::fmt;

use foldhash::HashMap;
use serde::Serialize;

use crate::fleet::{
    CloudGroupId, ClusterView, Criticality, Fleet, Group, GroupName, Instance, InstanceId,
    Lifecycle, Node, NodeName, NodeOwner, Phase, Pod, Role, Workload, other_nodes,
};

const CONTROL_PLANE_APPS: [&str; 3] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Failure {
    #[serde(rename = "type")]
    pub kind: FailureKind,
    pub name: String,
    pub message: String,
    /// The group that this failure blocks. If `None`, it blocks every group.
    #[serde(rename = "instanceGroup")]
    pub group: Option<GroupName>,
    /// The ID of that group. A roll compares IDs, because a group's name can change.
    #[serde(skip)]
    pub group_id: Option<CloudGroupId>,
    /// The machine that has the failure.
    pub instance: Option<InstanceId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum FailureKind {
    InstanceGroup,
    Machine,
    Node,
    Pod,
}

impl Failure {
    /// True if it is about a machine that Karpenter is still launching, which stops no roll.
    pub(super) fn is_of_a_launch(&self, fleet: &Fleet) -> bool {
        let mut pools = fleet.groups.iter().filter(|group| group.is_dynamic_pool());
        self.instance.as_ref().is_some_and(|id| {
            pools.any(|pool| pool.instance(id).is_some_and(|it| pool.is_launching(it)))
        })
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

pub fn validate(fleet: &Fleet, cluster: &ClusterView) -> Vec<Failure> {
    let mut failures = Vec::new();
    for group in &fleet.groups {
        if group.shortfall() > 0 {
            let (name, capacity, target) = (&group.name, group.capacity(), group.target);
            let cause =
                group.launch_failure.as_ref().map(|failure| format!(" ({})", failure.message));
            failures.push(Failure {
                kind: FailureKind::InstanceGroup,
                name: name.to_string(),
                message: format!(
                    "group {name} has {capacity} of {target} machines{}",
                    cause.unwrap_or_default()
                ),
                group: Some(name.clone()),
                group_id: Some(group.id.clone()),
                instance: None,
            });
        }
        let is_due =
            |each: &&Instance| !group.is_launching(each) || cluster.node_of(&each.id).is_some();
        failures.extend(
            group.instances.iter().filter(is_due).filter_map(|each| machine(group, each, cluster)),
        );
    }
    let mut critical =
        cluster.unhealthy_pods().filter(|pod| is_failing_critical(pod, cluster)).peekable();
    if critical.peek().is_some() {
        let homes: HashMap<_, _> = fleet.instances().map(|(g, i)| (&i.id, (g, i))).collect();
        failures.extend(critical.filter_map(|pod| {
            // Ignore a pod whose Node or machine is gone. It stays listed until Kubernetes' garbage
            // collector deletes it.
            let aimed_at = pod.needs.named_node().map(NodeName::from);
            let node = match pod.node.as_ref().or(aimed_at.as_ref()) {
                Some(name) => Some(cluster.node(name)?),
                None => None,
            };
            let home = node.and_then(|node| homes.get(node.instance.as_ref()?));
            if home.is_some_and(|(_, instance)| !instance.lifecycle.is_living()) {
                return None;
            }
            // A node-critical pod matters only to its own Node, and a Node in no group blocks nothing.
            if pod.criticality == Criticality::NodeCritical && node.is_some() && home.is_none() {
                return None;
            }
            let group = home
                .filter(|_| pod.criticality == Criticality::NodeCritical)
                .map(|(group, _)| group);
            Some(Failure {
                kind: FailureKind::Pod,
                name: pod.name.to_string(),
                message: format!("critical pod {} is not ready ({})", pod.name, pod.why_unready()),
                group: group.map(|group| group.name.clone()),
                group_id: group.map(|group| group.id.clone()),
                instance: node.and_then(|node| node.instance.clone()),
            })
        }));
    }
    failures
}

/// If at most `most` workers are unready, removes the failures of those workers and their pods.
pub fn excuse_workers(failures: &mut Vec<Failure>, fleet: &Fleet, most: usize) {
    let workers = fleet
        .instances()
        .filter(|(group, each)| group.role == Role::Node && each.lifecycle.is_member());
    let is_unready = |id: &&InstanceId| {
        failures
            .iter()
            .any(|each| each.kind != FailureKind::Pod && each.instance.as_ref() == Some(id))
    };
    let unready: Vec<_> = workers.map(|(_, each)| &each.id).filter(is_unready).collect();
    if unready.len() <= most {
        failures.retain(|each| each.instance.as_ref().is_none_or(|id| !unready.contains(&id)));
    }
}

/// The Nodes of other owners that are not Ready. They block no roll, but the cluster is not valid.
pub fn other_nodes_not_ready(fleet: &Fleet, cluster: &ClusterView) -> Vec<Failure> {
    let mut failures = Vec::new();
    for others in other_nodes(fleet, cluster) {
        // A cloud's Node with no owner is usually left over from a machine that was just terminated.
        let is_left_over = |node: &Node| {
            others.owner == NodeOwner::Nobody
                && node.is_on_aws_or_azure()
                && !fleet.groups.is_empty()
        };
        failures.extend(others.nodes.iter().filter(|node| !is_left_over(node)).filter_map(
            |node| {
                Some(Failure {
                    kind: FailureKind::Node,
                    name: node.name.to_string(),
                    message: format!(
                        "node {} is not Ready ({})",
                        node.name,
                        node.problem.as_ref()?
                    ),
                    group: Some(others.name.clone()),
                    group_id: None,
                    instance: None,
                })
            },
        ));
    }
    failures
}

pub fn missing_groups(fleet: &Fleet, defined: &[GroupName]) -> Vec<Failure> {
    let missing =
        defined.iter().filter(|name| fleet.groups.iter().all(|group| group.name != **name));
    let failure = |name: &GroupName| Failure {
        kind: FailureKind::InstanceGroup,
        name: name.to_string(),
        message: format!("group {name} is defined, but does not exist in the cloud"),
        group: Some(name.clone()),
        group_id: None,
        instance: None,
    };
    missing.map(failure).collect()
}

/// Returns the validation failure of one machine or its Node, if there is one.
pub fn machine(group: &Group, instance: &Instance, cluster: &ClusterView) -> Option<Failure> {
    let checked = instance.lifecycle.is_member() || instance.lifecycle == Lifecycle::Detached;
    if !checked || group.role == Role::Bastion {
        return None;
    }
    let (kind, name, message) = match cluster.node_of(&instance.id) {
        None if instance.lifecycle == Lifecycle::Detached => return None,
        None => (
            FailureKind::Machine,
            instance.id.to_string(),
            format!("machine {} has not joined the cluster", instance.id),
        ),
        Some(node) => {
            let message = match &node.problem {
                Some(problem) => format!("node {} is not Ready ({problem})", node.name),
                None => format!("node {} lacks {}", node.name, missing_app(group, node, cluster)?),
            };
            (FailureKind::Node, node.name.to_string(), message)
        }
    };
    let (group_id, instance) = (Some(group.id.clone()), Some(instance.id.clone()));
    Some(Failure { kind, name, message, group: Some(group.name.clone()), group_id, instance })
}

/// Returns true if the machine is in service, and its Node and critical pods are healthy.
pub fn is_healthy(group: &Group, instance: &Instance, cluster: &ClusterView) -> bool {
    // A machine whose provisioning failed may still work, so its Node decides. A bastion has no
    // Node, so a failed bastion is unhealthy.
    let running = matches!(instance.lifecycle, Lifecycle::InService | Lifecycle::Detached)
        || (instance.lifecycle == Lifecycle::Failed && group.role != Role::Bastion);
    let node_is_sound = |node: &Node| {
        machine(group, instance, cluster).is_none()
            && instance.disruption(Some(node)).is_none()
            && !cluster
                .unhealthy_critical_on(&node.name)
                .any(|pod| is_failing_critical(pod, cluster))
    };
    running
        && !instance.powered_off
        && (group.role == Role::Bastion || cluster.node_of(&instance.id).is_some_and(node_is_sound))
}

fn missing_app(group: &Group, node: &Node, cluster: &ClusterView) -> Option<&'static str> {
    // k3s and k0s run these programs outside any pod.
    let has_no_pods = || ["+k3s", "+k0s"].iter().any(|suffix| node.version.contains(suffix));
    if !node.has_role("control-plane") || has_no_pods() {
        return None;
    }
    // kOps labels its static pods `k8s-app`; kubeadm, and so Cluster API, uses `component`.
    let runs = |pod: &Pod, app: &str| {
        &*pod.name.namespace == "kube-system"
            && ["k8s-app", "component"]
                .iter()
                .any(|key| pod.labels.get(*key).is_some_and(|v| v == app))
    };
    let has = |node: &Node, app: &str| cluster.pods_on(&node.name).any(|pod| runs(pod, app));
    // A label group can be any distribution, so its Nodes need only what some control-plane Node has.
    let is_expected = |app: &str| {
        group.label_group.is_none() || cluster.control_plane_nodes().any(|other| has(other, app))
    };
    CONTROL_PLANE_APPS.into_iter().find(|app| !has(node, app) && is_expected(app))
}

/// Returns true if the pod has failed and its controller has moved on. Kubernetes keeps such a pod,
/// for example after its Node was shut down.
fn is_superseded(pod: &Pod, cluster: &ClusterView) -> bool {
    let has_moved_on = |workload: Workload| {
        let is_successor = |other: &Pod| {
            other.is_active() && (!workload.is_daemon_set() || other.node == pod.node)
        };
        !workload.is_long_running() || cluster.pods_of(&workload).any(is_successor)
    };
    pod.phase == Phase::Failed && !pod.mirror && pod.workload().is_some_and(has_moved_on)
}

fn is_failing_critical(pod: &Pod, cluster: &ClusterView) -> bool {
    pod.criticality != Criticality::Ordinary
        && !is_superseded(pod, cluster)
        && pod.phase != Phase::Succeeded
        && (matches!(pod.phase, Phase::Pending | Phase::Unknown) || pod.problem.is_some())
}
