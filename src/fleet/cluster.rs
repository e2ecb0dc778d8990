//! The cluster as its watches report it, indexed for the questions that a roll asks.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::{Deserialize, Serialize};

use super::{
    BootRecord, Boots, Budget, Criticality, Fleet, InstanceId, NodeName, NodeUid, ObjectName, Pod,
    PodUid, Source, Workload,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: NodeName,
    pub uid: NodeUid,
    pub provider_id: Option<String>,
    pub instance: Option<InstanceId>,
    pub internal_ip: Option<String>,
    pub roles: Vec<String>,
    pub version: String,
    /// The node image that AKS labels it with.
    pub image: Option<String>,
    /// Changes with every boot.
    pub boot: String,
    /// Set while the Node is not ready; says why.
    pub trouble: Option<String>,
    pub marks: BTreeSet<Mark>,
    /// Carries the annotation `kops.k8s.io/needs-update`.
    pub flagged: bool,
}

impl Node {
    pub fn reference(&self) -> NodeRef {
        NodeRef { name: self.name.clone(), uid: self.uid.clone() }
    }

    /// Its provider ID in lower case, if it runs on Azure, whose own casing varies.
    pub fn azure_id(&self) -> Option<String> {
        let id = self.provider_id.as_ref()?.to_lowercase();
        id.starts_with("azure://").then_some(id)
    }

    pub fn is_ready(&self) -> bool {
        self.trouble.is_none()
    }

    pub fn has(&self, mark: Mark) -> bool {
        self.marks.contains(&mark)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NodeRef {
    pub name: NodeName,
    pub uid: NodeUid,
}

/// What a roll puts on a Node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mark {
    SoftTaint,
    Cordon,
    BalancerExclusion,
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::SoftTaint => "soft taint",
            Self::Cordon => "cordon",
            Self::BalancerExclusion => "load balancer exclusion label",
        })
    }
}

/// A VolumeAttachment.
#[derive(Clone, Debug, PartialEq)]
pub struct Attachment {
    pub name: String,
    pub node: NodeName,
    pub volume: String,
}

/// A PersistentVolumeClaim.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub name: ObjectName,
    pub volume: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Delta<T> {
    /// A complete list, which replaces all that was known.
    Reset(Vec<T>),
    Put(T),
    Remove(T),
}

impl<T> Delta<T> {
    pub fn apply_to<K: Ord>(self, map: &mut BTreeMap<K, T>, key: impl Fn(&T) -> K) {
        match self {
            Self::Reset(all) => *map = all.into_iter().map(|each| (key(&each), each)).collect(),
            Self::Put(item) => drop(map.insert(key(&item), item)),
            Self::Remove(item) => drop(map.remove(&key(&item))),
        }
    }
}

#[derive(Clone, Debug)]
pub enum ClusterUpdate {
    Nodes(Delta<Node>),
    Pods(Delta<Pod>),
    Budgets(Delta<Budget>),
    DaemonSets(Delta<ObjectName>),
    Attachments(Delta<Attachment>),
    Claims(Delta<Claim>),
}

impl ClusterUpdate {
    pub fn source(&self) -> Source {
        match self {
            Self::Nodes(_) => Source::Nodes,
            Self::Pods(_) => Source::Pods,
            Self::Budgets(_) => Source::Budgets,
            Self::DaemonSets(_) => Source::DaemonSets,
            Self::Attachments(_) => Source::Attachments,
            Self::Claims(_) => Source::Claims,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct ClusterView {
    nodes: BTreeMap<NodeName, Node>,
    node_by_instance: BTreeSet<(InstanceId, NodeName)>,
    pods: BTreeMap<PodUid, Pod>,
    pods_by_node: BTreeMap<NodeName, BTreeSet<PodUid>>,
    /// Pods that are not ready, or critical with an unready container: all that validation reads.
    ailing: BTreeSet<PodUid>,
    budgets: BTreeMap<ObjectName, Budget>,
    daemon_sets: BTreeMap<ObjectName, ObjectName>,
    attachments: BTreeMap<String, Attachment>,
    claims: BTreeMap<ObjectName, Claim>,
    /// The machine that is at each provider ID now.
    homes: BTreeMap<String, InstanceId>,
    pub boots: Boots,
}

impl ClusterView {
    pub fn apply(&mut self, update: ClusterUpdate) {
        match update {
            ClusterUpdate::Nodes(Delta::Reset(nodes)) => {
                self.nodes.clear();
                self.node_by_instance.clear();
                nodes.into_iter().for_each(|node| self.put_node(node));
            }
            ClusterUpdate::Nodes(Delta::Put(node)) => self.put_node(node),
            ClusterUpdate::Nodes(Delta::Remove(node)) => self.remove_node(&node.name),
            ClusterUpdate::Pods(Delta::Reset(pods)) => {
                self.pods.clear();
                self.pods_by_node.clear();
                self.ailing.clear();
                pods.into_iter().for_each(|pod| self.put_pod(pod));
            }
            ClusterUpdate::Pods(Delta::Put(pod)) => self.put_pod(pod),
            ClusterUpdate::Pods(Delta::Remove(pod)) => self.remove_pod(&pod.uid),
            ClusterUpdate::Budgets(delta) => delta.apply_to(&mut self.budgets, |b| b.name.clone()),
            ClusterUpdate::DaemonSets(delta) => delta.apply_to(&mut self.daemon_sets, Clone::clone),
            ClusterUpdate::Attachments(delta) => {
                delta.apply_to(&mut self.attachments, |each| each.name.clone());
            }
            ClusterUpdate::Claims(delta) => delta.apply_to(&mut self.claims, |c| c.name.clone()),
        }
    }

    /// Joins Nodes to machines where the provider ID does not hold the machine's identity.
    pub fn bind(&mut self, fleet: &Fleet) {
        let homes = fleet.instances().map(|(_, each)| each);
        let homes = homes.filter_map(|each| Some((each.provider_id.clone()?, each.id.clone())));
        let homes: BTreeMap<_, _> = homes.collect();
        if homes != self.homes {
            self.homes = homes;
            let nodes = std::mem::take(&mut self.nodes).into_values().collect();
            self.apply(ClusterUpdate::Nodes(Delta::Reset(nodes)));
        }
    }

    pub fn boot_of(&self, instance: &InstanceId) -> Option<&BootRecord> {
        self.boots.get(instance)
    }

    fn put_node(&mut self, mut node: Node) {
        self.remove_node(&node.name);
        if let Some(place) = node.azure_id() {
            node.instance = self.homes.get(&place).cloned();
        }
        if let Some(instance) = &node.instance {
            self.node_by_instance.insert((instance.clone(), node.name.clone()));
        }
        self.nodes.insert(node.name.clone(), node);
    }

    fn remove_node(&mut self, name: &NodeName) {
        if let Some(Node { instance: Some(instance), name, .. }) = self.nodes.remove(name) {
            self.node_by_instance.remove(&(instance, name));
        }
    }

    fn put_pod(&mut self, pod: Pod) {
        self.remove_pod(&pod.uid);
        if let Some(node) = &pod.node {
            self.pods_by_node.entry(node.clone()).or_default().insert(pod.uid.clone());
        }
        if !pod.ready || (pod.criticality != Criticality::Ordinary && pod.trouble.is_some()) {
            self.ailing.insert(pod.uid.clone());
        }
        self.pods.insert(pod.uid.clone(), pod);
    }

    fn remove_pod(&mut self, uid: &PodUid) {
        self.ailing.remove(uid);
        if let Some(node) = self.pods.remove(uid).and_then(|pod| pod.node)
            && let Some(neighbours) = self.pods_by_node.get_mut(&node)
        {
            neighbours.remove(uid);
            if neighbours.is_empty() {
                self.pods_by_node.remove(&node);
            }
        }
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values()
    }

    pub fn node(&self, name: &NodeName) -> Option<&Node> {
        self.nodes.get(name)
    }

    /// A machine that registered again under a new name has two Nodes; the ready one is its own.
    pub fn node_of(&self, instance: &InstanceId) -> Option<&Node> {
        self.node_by_instance
            .range((instance.clone(), NodeName::default())..)
            .take_while(|(owner, _)| owner == instance)
            .filter_map(|(_, name)| self.nodes.get(name))
            .max_by_key(|node| node.is_ready())
    }

    pub fn pods_on(&self, node: &NodeName) -> impl Iterator<Item = &Pod> {
        self.pods_by_node.get(node).into_iter().flatten().filter_map(|uid| self.pods.get(uid))
    }

    pub fn ailing_pods(&self) -> impl Iterator<Item = &Pod> {
        self.ailing.iter().filter_map(|uid| self.pods.get(uid))
    }

    pub fn unready_pods_of(&self, workload: &Workload) -> impl Iterator<Item = &Pod> {
        self.ailing_pods().filter(move |p| p.is_unready() && p.owner.as_ref() == Some(workload))
    }

    pub fn budget_of(&self, pod: &Pod) -> Option<&Budget> {
        self.budgets.values().find(|budget| budget.covers(pod))
    }

    pub fn has_daemon_set(&self, name: &ObjectName) -> bool {
        self.daemon_sets.contains_key(name)
    }

    pub fn attachments_on(&self, node: &NodeName) -> impl Iterator<Item = &Attachment> {
        self.attachments.values().filter(move |attachment| attachment.node == *node)
    }

    pub fn volume_of(&self, claim: &ObjectName) -> Option<&str> {
        self.claims.get(claim)?.volume.as_deref()
    }
}
