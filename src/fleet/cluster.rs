//! The cluster as its watches report it, indexed for the questions that a roll asks.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    Autoscaler, BootRecord, Boots, Budget, Controller, Criticality, DaemonSet, Fleet, InstanceId,
    Node, NodeChoice, NodeName, ObjectName, Pod, PodUid, Source, Workload,
};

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

/// A PersistentVolume.
#[derive(Clone, Debug, PartialEq)]
pub struct Volume {
    pub name: String,
    /// The Nodes that can mount it, if not all can.
    pub reach: Option<NodeChoice>,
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
    DaemonSets(Delta<DaemonSet>),
    Attachments(Delta<Attachment>),
    Claims(Delta<Claim>),
    Volumes(Delta<Volume>),
    Deployments(Delta<Controller>),
    StatefulSets(Delta<Controller>),
    Autoscalers(Delta<Autoscaler>),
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
            Self::Volumes(_) => Source::Volumes,
            Self::Deployments(_) => Source::Deployments,
            Self::StatefulSets(_) => Source::StatefulSets,
            Self::Autoscalers(_) => Source::Autoscalers,
        }
    }
}

/// Its sets are shared, as a forecast works on a copy of the whole view.
type Index<K> = BTreeMap<K, Arc<BTreeSet<PodUid>>>;

#[derive(Clone, Debug, Default)]
pub struct ClusterView {
    nodes: BTreeMap<NodeName, Arc<Node>>,
    node_by_instance: BTreeSet<(InstanceId, NodeName)>,
    pods: BTreeMap<PodUid, Arc<Pod>>,
    pods_by_workload: Index<Workload>,
    pods_by_node: Index<NodeName>,
    /// Pods that are not ready, or critical with an unready container: all that validation reads.
    ailing: BTreeSet<PodUid>,
    /// The node-critical ones among them.
    ailing_by_node: Index<NodeName>,
    budgets: BTreeMap<ObjectName, Budget>,
    daemon_sets: BTreeMap<ObjectName, DaemonSet>,
    attachments: BTreeMap<String, Attachment>,
    claims: BTreeMap<ObjectName, Claim>,
    volumes: BTreeMap<String, Volume>,
    deployments: BTreeMap<Workload, Controller>,
    stateful_sets: BTreeMap<Workload, Controller>,
    autoscalers: BTreeMap<ObjectName, Autoscaler>,
    /// Optional sources that cannot be read, so that what rests on them is not checked.
    pub unreadable: BTreeSet<Source>,
    /// The machine that is at each provider ID now.
    homes: BTreeMap<String, InstanceId>,
    pub boots: Boots,
}

impl ClusterView {
    pub fn apply(&mut self, update: ClusterUpdate) {
        self.unreadable.remove(&update.source());
        let of_workload = |each: &Controller| each.workload.clone();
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
                self.pods_by_workload.clear();
                self.ailing.clear();
                self.ailing_by_node.clear();
                pods.into_iter().for_each(|pod| self.put_pod(pod));
            }
            ClusterUpdate::Pods(Delta::Put(pod)) => self.put_pod(pod),
            ClusterUpdate::Pods(Delta::Remove(pod)) => self.remove_pod(&pod.uid),
            ClusterUpdate::Budgets(delta) => delta.apply_to(&mut self.budgets, |b| b.name.clone()),
            ClusterUpdate::DaemonSets(delta) => {
                delta.apply_to(&mut self.daemon_sets, |d| d.name.clone())
            }
            ClusterUpdate::Attachments(delta) => {
                delta.apply_to(&mut self.attachments, |each| each.name.clone());
            }
            ClusterUpdate::Claims(delta) => delta.apply_to(&mut self.claims, |c| c.name.clone()),
            ClusterUpdate::Volumes(delta) => delta.apply_to(&mut self.volumes, |v| v.name.clone()),
            ClusterUpdate::Deployments(delta) => delta.apply_to(&mut self.deployments, of_workload),
            ClusterUpdate::StatefulSets(delta) => {
                delta.apply_to(&mut self.stateful_sets, of_workload)
            }
            ClusterUpdate::Autoscalers(delta) => {
                delta.apply_to(&mut self.autoscalers, |a| a.name.clone())
            }
        }
    }

    /// Joins Nodes to machines where the provider ID does not hold the machine's identity.
    pub fn bind(&mut self, fleet: &Fleet) {
        let homes = fleet.instances().map(|(_, each)| each);
        let homes = homes.filter_map(|each| Some((each.provider_id.clone()?, each.id.clone())));
        let homes: BTreeMap<_, _> = homes.collect();
        if homes != self.homes {
            self.homes = homes;
            let nodes =
                std::mem::take(&mut self.nodes).into_values().map(Arc::unwrap_or_clone).collect();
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
        self.nodes.insert(node.name.clone(), Arc::new(node));
    }

    fn remove_node(&mut self, name: &NodeName) {
        if let Some(Node { instance: Some(instance), name, .. }) =
            self.nodes.remove(name).map(Arc::unwrap_or_clone)
        {
            self.node_by_instance.remove(&(instance, name));
        }
    }

    fn put_pod(&mut self, pod: Pod) {
        self.remove_pod(&pod.uid);
        index(&mut self.pods_by_node, pod.node.clone(), &pod.uid);
        if !pod.ready || (pod.criticality != Criticality::Ordinary && pod.trouble.is_some()) {
            self.ailing.insert(pod.uid.clone());
            let is_critical = pod.criticality == Criticality::NodeCritical;
            index(&mut self.ailing_by_node, pod.node.clone().filter(|_| is_critical), &pod.uid);
        }
        index(&mut self.pods_by_workload, pod.workload(), &pod.uid);
        self.pods.insert(pod.uid.clone(), Arc::new(pod));
    }

    fn remove_pod(&mut self, uid: &PodUid) {
        self.ailing.remove(uid);
        if let Some(pod) = self.pods.remove(uid) {
            unindex(&mut self.pods_by_node, pod.node.as_ref(), uid);
            unindex(&mut self.ailing_by_node, pod.node.as_ref(), uid);
            unindex(&mut self.pods_by_workload, pod.workload().as_ref(), uid);
        }
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values().map(Arc::as_ref)
    }

    pub fn node(&self, name: &NodeName) -> Option<&Node> {
        self.nodes.get(name).map(Arc::as_ref)
    }

    /// As after a kubelet's heartbeat, which changes nothing that we keep.
    pub fn has_as_is(&self, node: &Node) -> bool {
        self.node(&node.name).is_some_and(|known| {
            *known == Node { instance: known.instance.clone(), ..node.clone() }
        })
    }

    /// A machine that registered again under a new name has two Nodes; the ready one is its own.
    pub fn node_of(&self, instance: &InstanceId) -> Option<&Node> {
        self.node_by_instance
            .range((instance.clone(), NodeName::default())..)
            .take_while(|(owner, _)| owner == instance)
            .filter_map(|(_, name)| self.node(name))
            .max_by_key(|node| node.is_ready())
    }

    pub fn pods_on(&self, node: &NodeName) -> impl Iterator<Item = &Pod> {
        self.among(self.pods_by_node.get(node))
    }

    pub fn ailing_critical_on(&self, node: &NodeName) -> impl Iterator<Item = &Pod> {
        self.among(self.ailing_by_node.get(node))
    }

    fn among<'a>(
        &'a self,
        uids: Option<&'a Arc<BTreeSet<PodUid>>>,
    ) -> impl Iterator<Item = &'a Pod> {
        uids.into_iter().flat_map(|uids| uids.iter()).filter_map(|uid| self.pod(uid))
    }

    pub fn ailing_pods(&self) -> impl Iterator<Item = &Pod> {
        self.ailing.iter().filter_map(|uid| self.pod(uid))
    }

    pub fn unready_pods_of(&self, workload: &Workload) -> impl Iterator<Item = &Pod> {
        self.ailing_pods().filter(move |p| p.is_unready() && p.owner.as_ref() == Some(workload))
    }

    pub fn budget_of(&self, pod: &Pod) -> Option<&Budget> {
        self.budgets_of(pod).next()
    }

    pub fn budgets_of(&self, pod: &Pod) -> impl Iterator<Item = &Budget> {
        let first = ObjectName { namespace: pod.name.namespace.clone(), ..ObjectName::default() };
        let onwards = self.budgets.range(first..).map(|(_, budget)| budget);
        onwards
            .take_while(|budget| budget.name.namespace == pod.name.namespace)
            .filter(|budget| budget.covers(pod))
    }

    pub fn pod(&self, uid: &PodUid) -> Option<&Pod> {
        self.pods.get(uid).map(Arc::as_ref)
    }

    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.values().map(Arc::as_ref)
    }

    pub fn pods_of(&self, workload: &Workload) -> impl Iterator<Item = &Pod> + use<'_> {
        self.among(self.pods_by_workload.get(workload))
    }

    pub fn serving(&self, workload: &Workload) -> u32 {
        self.pods_of(workload).filter(|pod| pod.is_serving()).count() as u32
    }

    /// The workload of which this is the only Ready pod.
    pub fn kept_up_by(&self, pod: &Pod) -> Option<Workload> {
        let is_alone = |workload: &Workload| {
            self.pods_of(workload).all(|other| other.uid == pod.uid || !other.is_serving())
        };
        pod.workload()
            .filter(|workload| workload.is_service() && pod.is_serving() && is_alone(workload))
    }

    pub fn controller(&self, workload: &Workload) -> Option<&Controller> {
        self.deployments.get(workload).or(self.stateful_sets.get(workload))
    }

    pub fn autoscaler_of(&self, workload: &Workload) -> Option<&Autoscaler> {
        self.autoscalers.values().find(|each| each.target == *workload)
    }

    pub fn daemon_sets(&self) -> impl Iterator<Item = &DaemonSet> {
        self.daemon_sets.values()
    }

    pub fn volume(&self, claim: &ObjectName) -> Option<&Volume> {
        self.volumes.get(self.volume_of(claim)?)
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

fn index<K: Ord>(index: &mut Index<K>, key: Option<K>, uid: &PodUid) {
    if let Some(key) = key {
        Arc::make_mut(index.entry(key).or_default()).insert(uid.clone());
    }
}

fn unindex<K: Ord>(index: &mut Index<K>, key: Option<&K>, uid: &PodUid) {
    if let Some((key, pods)) = key.and_then(|key| Some((key, index.get_mut(key)?))) {
        Arc::make_mut(pods).remove(uid);
        if pods.is_empty() {
            index.remove(key);
        }
    }
}
