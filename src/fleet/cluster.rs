//! The state of the cluster as its watches report it, with indexes for the lookups that a roll
//! makes.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map, hash_map},
    sync::Arc,
};

use foldhash::HashMap;

use super::{
    Attachment, Autoscaler, BootRecord, Boots, ClusterUpdate, Controller, Criticality, DaemonSet,
    Delta, Doubt, Fleet, Instance, InstanceId, Job, Matcher, NamespaceQuota, Node, NodeMatch,
    NodeName, ObjectName, Pdb, Pod, PodUid, Source, Volume, VolumeClaim, Workload, ids::NodeUid,
    usage::UsageByNode,
};

/// An index of pods. The sets are in an `Arc` to make cloning cheap, because a forecast works on a
/// copy of the whole view.
type Index<K> = BTreeMap<K, Arc<BTreeSet<PodUid>>>;

#[derive(Clone, Debug, Default)]
pub struct ClusterView {
    nodes: BTreeMap<NodeName, Arc<Node>>,
    nodes_by_instance: HashMap<InstanceId, Vec<Arc<Node>>>,
    without_machine: BTreeSet<NodeName>,
    pods: HashMap<PodUid, Arc<Pod>>,
    pods_by_workload: Index<Workload>,
    pods_by_node: Index<NodeName>,
    /// The forecast checks each pod that it moves against these. Without this index it would read every pod.
    with_anti_affinity: Arc<BTreeSet<PodUid>>,
    usage: UsageByNode,
    /// Pods that are not Ready, and critical pods with a container that is not ready. Validation
    /// reads no other pods. The key starts with the namespace, because lookups for a PDB or a
    /// workload need only one namespace.
    unhealthy: BTreeMap<(Arc<str>, PodUid), Arc<Pod>>,
    /// The node-critical pods in `unhealthy`, by Node.
    unhealthy_by_node: Index<NodeName>,
    budgets: BTreeMap<ObjectName, Pdb>,
    daemon_sets: BTreeMap<ObjectName, DaemonSet>,
    attachments: BTreeMap<String, Attachment>,
    claims: BTreeMap<ObjectName, VolumeClaim>,
    volumes: BTreeMap<String, Volume>,
    deployments: BTreeMap<Workload, Controller>,
    stateful_sets: BTreeMap<Workload, Controller>,
    autoscalers: BTreeMap<ObjectName, Autoscaler>,
    jobs: BTreeMap<ObjectName, Job>,
    quotas: BTreeMap<ObjectName, NamespaceQuota>,
    /// Optional sources that cannot be read. The checks that need them are skipped.
    pub unreadable: BTreeSet<Source>,
    matcher: Arc<Matcher>,
    /// The Nodes that are in a label group. Each is its own machine.
    labelled: Arc<BTreeSet<NodeUid>>,
    control_plane: BTreeSet<NodeName>,
    pub boots: Boots,
}

impl ClusterView {
    pub fn apply(&mut self, update: ClusterUpdate) {
        self.unreadable.remove(&update.source());
        let of_workload = |each: &Controller| each.workload.clone();
        match update {
            ClusterUpdate::Nodes(Delta::Reset(nodes)) => {
                self.nodes.clear();
                self.nodes_by_instance.clear();
                self.without_machine.clear();
                self.control_plane.clear();
                nodes.into_iter().for_each(|node| self.put_node(node));
            }
            ClusterUpdate::Nodes(Delta::Put(node)) => self.put_node(node),
            ClusterUpdate::Nodes(Delta::Remove(node)) => self.remove_node(&node.name),
            ClusterUpdate::Pods(Delta::Reset(pods)) => {
                self.pods.clear();
                self.pods_by_node.clear();
                self.usage = UsageByNode::default();
                self.pods_by_workload.clear();
                self.with_anti_affinity = Arc::default();
                self.unhealthy.clear();
                self.unhealthy_by_node.clear();
                self.pods.reserve(pods.len());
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
            ClusterUpdate::Jobs(delta) => delta.apply_to(&mut self.jobs, |job| job.name.clone()),
            ClusterUpdate::Quotas(delta) => delta.apply_to(&mut self.quotas, |q| q.name.clone()),
            ClusterUpdate::Autoscalers(delta) => {
                delta.apply_to(&mut self.autoscalers, |a| a.name.clone())
            }
        }
    }

    /// Matches every Node to the machines of this fleet. Nodes that arrive later are matched to the
    /// same machines, until the next call.
    pub fn bind(&mut self, fleet: &Fleet) {
        let matcher = Matcher::of(fleet.cloud_machines());
        if matcher != *self.matcher {
            self.matcher = Arc::new(matcher);
            self.match_again();
        }
    }

    pub(super) fn set_labelled(&mut self, labelled: BTreeSet<NodeUid>) {
        if labelled != *self.labelled {
            self.labelled = Arc::new(labelled);
            self.match_again();
        }
    }

    fn match_again(&mut self) {
        let moved = self.nodes().filter(|node| self.machine_of(node) != node.instance);
        moved.cloned().collect::<Vec<_>>().into_iter().for_each(|node| self.put_node(node));
    }

    fn machine_of(&self, node: &Node) -> Option<InstanceId> {
        match self.labelled.contains(&node.uid) {
            true => Some(node.own_id()),
            false => self.matcher.machine_of(node),
        }
    }

    /// True if a group of the fleet has the Node's machine.
    pub fn is_in_a_group(&self, node: &Node) -> bool {
        node.instance.as_ref().is_some_and(|id| self.matcher.lists(id))
            || self.labelled.contains(&node.uid)
    }

    /// Every Node of the machine, including one that it had under an earlier name.
    pub fn every_node_of(&self, instance: &InstanceId) -> impl Iterator<Item = &Node> {
        self.nodes_by_instance.get(instance).into_iter().flatten().map(Arc::as_ref)
    }

    pub fn matcher(&self) -> &Matcher {
        &self.matcher
    }

    pub fn match_node(&self, machine: &Instance) -> NodeMatch<'_> {
        if machine.id.node_uid().is_some() {
            return self.matcher.node_among(&machine.id, self.node_of(&machine.id).into_iter());
        }
        if let Some(found) = NodeMatch::among_own(self.every_node_of(&machine.id).collect()) {
            return found;
        }
        // Pods stay bound to a deleted Node's name until the garbage collector finds them.
        let mut deleted = self.pods_by_node.keys().filter(|name| !self.nodes.contains_key(name));
        match deleted.find(|name| machine.could_be_called(name)) {
            Some(name) => NodeMatch::Uncertain(Doubt::NodeDeleted(name.clone())),
            None => self.matcher.node_among(&machine.id, self.nodes()),
        }
    }

    /// The Nodes of the group's members.
    pub fn nodes_of(&self, group: &super::Group) -> Vec<&Node> {
        group.members().filter_map(|each| self.node_of(&each.id)).collect()
    }

    pub fn nodes_without_machine(&self) -> impl Iterator<Item = &Node> {
        self.without_machine.iter().filter_map(|name| self.node(name))
    }

    pub fn control_plane_nodes(&self) -> impl Iterator<Item = &Node> {
        self.control_plane.iter().filter_map(|name| self.node(name))
    }

    /// Returns true if the Kubernetes API may be down while this control-plane Node is. Unless Nodes
    /// have the role `etcd`, every control-plane Node is assumed to be a member.
    pub fn needs_for_api(&self, node: &Node) -> bool {
        let has_etcd_role = self.control_plane_nodes().any(Node::runs_etcd);
        let is_member = |each: &Node| each.runs_etcd() || !has_etcd_role;
        let breaks_quorum = is_member(node)
            && self.control_plane_nodes().filter(|each| is_member(each)).count() <= 2;
        let is_split = self.control_plane_nodes().any(|each| !each.serves_api());
        let takes_over =
            |other: &Node| other.uid != node.uid && other.serves_api() && other.is_ready();
        let is_last_server =
            is_split && node.serves_api() && !self.control_plane_nodes().any(takes_over);
        node.is_control_plane() && (breaks_quorum || is_last_server)
    }

    pub fn boot_of(&self, instance: &InstanceId) -> Option<&BootRecord> {
        self.boots.get(instance)
    }

    fn put_node(&mut self, mut node: Node) {
        self.remove_node(&node.name);
        node.instance = self.machine_of(&node);
        self.control_plane.extend(node.is_control_plane().then(|| node.name.clone()));
        let node = Arc::new(node);
        match node.instance.clone() {
            Some(instance) => {
                self.nodes_by_instance.entry(instance).or_default().push(node.clone())
            }
            None => drop(self.without_machine.insert(node.name.clone())),
        }
        self.nodes.insert(node.name.clone(), node);
    }

    fn remove_node(&mut self, name: &NodeName) {
        self.control_plane.remove(name);
        self.without_machine.remove(name);
        let instance = self.nodes.remove(name).and_then(|node| node.instance.clone());
        if let Some(hash_map::Entry::Occupied(mut own)) =
            instance.map(|id| self.nodes_by_instance.entry(id))
        {
            own.get_mut().retain(|node| node.name != *name);
            if own.get().is_empty() {
                own.remove();
            }
        }
    }

    fn put_pod(&mut self, pod: Pod) {
        let pod = Arc::new(pod);
        let former = self.pods.insert(pod.uid.clone(), pod.clone());
        self.reindex(&pod.uid, former.as_ref(), Some(&pod));
    }

    fn remove_pod(&mut self, uid: &PodUid) {
        let former = self.pods.remove(uid);
        self.reindex(uid, former.as_ref(), None);
    }

    /// Updates the indexes for one pod. Most events change only a pod's status, and do not touch
    /// the large indexes.
    fn reindex(&mut self, uid: &PodUid, former: Option<&Arc<Pod>>, present: Option<&Arc<Pod>>) {
        let both = [former, present];
        self.usage.update(former.map(Arc::as_ref), present.map(Arc::as_ref));
        move_pod(&mut self.pods_by_node, both.map(|pod| pod?.node.clone()), uid);
        move_pod(&mut self.pods_by_workload, both.map(|pod| pod?.workload()), uid);
        match both.map(|pod| pod.is_some_and(|pod| !pod.needs.anti_affinity.is_empty())) {
            [false, true] => drop(Arc::make_mut(&mut self.with_anti_affinity).insert(uid.clone())),
            [true, false] => drop(Arc::make_mut(&mut self.with_anti_affinity).remove(uid)),
            _ => {}
        }

        let is_unhealthy = |pod: &&Arc<Pod>| {
            !pod.ready || (pod.criticality != Criticality::Ordinary && pod.problem.is_some())
        };
        let [former, present] = both.map(|pod| pod.filter(is_unhealthy));
        let key = |pod: &Pod| (pod.name.namespace.clone(), uid.clone());
        former.map(|pod| self.unhealthy.remove(&key(pod)));
        self.unhealthy.extend(present.map(|pod| (key(pod), pod.clone())));
        let critical_on = |pod: Option<&Arc<Pod>>| {
            pod.filter(|pod| pod.criticality == Criticality::NodeCritical)?.node.clone()
        };
        move_pod(&mut self.unhealthy_by_node, [former, present].map(critical_on), uid);
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values().map(Arc::as_ref)
    }

    pub fn node(&self, name: &NodeName) -> Option<&Node> {
        self.nodes.get(name).map(Arc::as_ref)
    }

    /// Returns true if the view already has this Node with the same data. That is the case after a
    /// kubelet heartbeat, which changes no field that rollcage keeps.
    pub fn is_unchanged(&self, node: &Node) -> bool {
        self.node(&node.name)
            .is_some_and(|known| *known == Node { instance: self.machine_of(node), ..node.clone() })
    }

    /// Returns the machine's Node. A machine that registered again under a new name has two Nodes,
    /// and the Ready one is returned.
    pub fn node_of(&self, instance: &InstanceId) -> Option<&Node> {
        if let Some(own) = self.nodes_by_instance.get(instance) {
            return own.iter().map(Arc::as_ref).max_by_key(|node| (node.is_ready(), &node.name));
        }
        let uid = instance.node_uid()?;
        self.node(&instance.name().into()).filter(|node| node.uid.as_ref() == uid)
    }

    pub fn pods_on(&self, node: &NodeName) -> impl Iterator<Item = &Pod> {
        self.pods_by_uid(self.pods_by_node.get(node))
    }

    pub fn usage(&self) -> &UsageByNode {
        &self.usage
    }

    pub fn pod_count(&self) -> usize {
        self.pods.len()
    }

    pub fn unhealthy_critical_on(&self, node: &NodeName) -> impl Iterator<Item = &Pod> {
        self.pods_by_uid(self.unhealthy_by_node.get(node))
    }

    fn pods_by_uid<'a>(
        &'a self,
        uids: Option<&'a Arc<BTreeSet<PodUid>>>,
    ) -> impl Iterator<Item = &'a Pod> {
        uids.into_iter().flat_map(|uids| uids.iter()).filter_map(|uid| self.pod(uid))
    }

    pub fn unhealthy_pods(&self) -> impl Iterator<Item = &Pod> {
        self.unhealthy.values().map(Arc::as_ref)
    }

    pub fn unready_pods_in(&self, namespace: &Arc<str>) -> impl Iterator<Item = &Pod> {
        let onwards = self.unhealthy.range((namespace.clone(), PodUid::default())..);
        let own = onwards.take_while(move |((other, _), _)| other == namespace);
        own.map(|(_, pod)| &**pod).filter(|pod| pod.is_unready())
    }

    pub fn unready_pods_of(&self, workload: &Workload) -> impl Iterator<Item = &Pod> {
        self.unready_pods_in(&workload.name.namespace)
            .filter(move |pod| pod.owner.as_ref() == Some(workload))
    }

    pub fn pdb_of(&self, pod: &Pod) -> Option<&Pdb> {
        self.budgets_of(pod).next()
    }

    pub fn budgets_of(&self, pod: &Pod) -> impl Iterator<Item = &Pdb> {
        let first = ObjectName { namespace: pod.name.namespace.clone(), ..ObjectName::default() };
        let onwards = self.budgets.range(first..).map(|(_, budget)| budget);
        onwards
            .take_while(|budget| budget.name.namespace == pod.name.namespace)
            .filter(|budget| budget.covers(pod))
    }

    pub fn pod(&self, uid: &PodUid) -> Option<&Pod> {
        self.pods.get(uid).map(Arc::as_ref)
    }

    /// Returns all pods, in no particular order.
    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.pods.values().map(Arc::as_ref)
    }

    pub fn pods_with_anti_affinity(&self) -> impl Iterator<Item = &Pod> {
        self.pods_by_uid(Some(&self.with_anti_affinity))
    }

    pub fn pods_of(&self, workload: &Workload) -> impl Iterator<Item = &Pod> + use<'_> {
        self.pods_by_uid(self.pods_by_workload.get(workload))
    }

    pub fn serving(&self, workload: &Workload) -> u32 {
        self.pods_of(workload).filter(|pod| pod.is_serving()).count() as u32
    }

    /// Returns the pod's workload if this is its only Ready pod. Jobs are ignored.
    pub fn workload_if_only_ready_pod(&self, pod: &Pod) -> Option<Workload> {
        let is_alone = |workload: &Workload| {
            self.pods_of(workload).all(|other| other.uid == pod.uid || !other.is_serving())
        };
        pod.workload()
            .filter(|workload| workload.is_long_running() && pod.is_serving() && is_alone(workload))
    }

    pub fn controller(&self, workload: &Workload) -> Option<&Controller> {
        self.deployments.get(workload).or(self.stateful_sets.get(workload))
    }

    /// Karpenter's own Deployment. There is none where the cloud runs Karpenter.
    pub fn karpenter(&self) -> Option<&Controller> {
        self.deployments.values().find(|each| each.is_karpenter())
    }

    pub fn autoscaler_of(&self, workload: &Workload) -> Option<&Autoscaler> {
        self.autoscalers.values().find(|each| each.target == *workload)
    }

    pub fn job(&self, name: &ObjectName) -> Option<&Job> {
        self.jobs.get(name)
    }

    pub fn claim(&self, name: &ObjectName) -> Option<&VolumeClaim> {
        self.claims.get(name)
    }

    pub fn quotas_in(&self, namespace: &Arc<str>) -> impl Iterator<Item = &NamespaceQuota> {
        let first = ObjectName { namespace: namespace.clone(), ..ObjectName::default() };
        let onwards = self.quotas.range(first..).map(|(_, quota)| quota);
        onwards.take_while(move |quota| quota.name.namespace == *namespace)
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

/// Moves a pod from one key of the index to another. `None` means that it is under no key.
fn move_pod<K: Ord>(index: &mut Index<K>, [from, to]: [Option<K>; 2], uid: &PodUid) {
    if from == to {
        return;
    }
    if let Some(btree_map::Entry::Occupied(mut pods)) = from.map(|key| index.entry(key)) {
        Arc::make_mut(pods.get_mut()).remove(uid);
        if pods.get().is_empty() {
            pods.remove();
        }
    }
    if let Some(key) = to {
        Arc::make_mut(index.entry(key).or_default()).insert(uid.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::{PodTerm, SchedulingNeeds};

    #[test]
    fn the_indexes_answer_as_a_walk_through_every_pod_does() {
        let (mut view, mut rng) = (ClusterView::default(), fastrand::Rng::with_seed(1));
        let (spaces, nodes) = (["a", "ab", "b"], ["one", "two"].map(NodeName::from));
        let owner = |space, name| Workload::deployment(ObjectName::new(space, name));
        for _ in 0..2000 {
            let number = rng.usize(..12);
            let pod = Pod {
                uid: number.to_string().into(),
                name: ObjectName::new(spaces[number % 3], "pod"),
                node: nodes.get(rng.usize(..3)).cloned(),
                owner: ["web", "api"]
                    .get(rng.usize(..3))
                    .map(|name| owner(spaces[number % 3], name)),
                ready: rng.bool(),
                needs: Arc::new(SchedulingNeeds {
                    anti_affinity: vec![PodTerm::default(); rng.usize(..2)],
                    ..SchedulingNeeds::default()
                }),
                criticality: [Criticality::Ordinary, Criticality::NodeCritical][rng.usize(..2)],
                ..Pod::default()
            };
            view.apply(ClusterUpdate::Pods(if rng.u8(..5) == 0 {
                Delta::Remove(pod)
            } else {
                Delta::Put(pod)
            }));
            let (node, web) = (&nodes[0], owner("a", "web"));
            let (is_here, is_webs) = (
                |pod: &&Pod| pod.node.as_ref() == Some(node),
                |pod: &&Pod| pod.owner.as_ref() == Some(&web),
            );
            let mut all: Vec<_> = view.pods().collect();
            all.sort_by_key(|pod| &pod.uid);
            let (pods, unready) =
                (|| all.iter().copied(), || all.iter().copied().filter(|pod| !pod.ready));
            assert!(view.pods_on(node).eq(pods().filter(is_here)));
            assert!(view.pods_of(&web).eq(pods().filter(is_webs)));
            let avoiding = pods().filter(|pod| !pod.needs.anti_affinity.is_empty());
            assert!(view.pods_with_anti_affinity().eq(avoiding));
            assert_eq!(view.usage().of(node).pods as usize, pods().filter(is_here).count());
            assert!(view.unready_pods_of(&web).eq(unready().filter(is_webs)));
            assert_eq!(view.unhealthy_pods().count(), unready().count());
            let critical = unready()
                .filter(is_here)
                .filter(|pod| pod.criticality == Criticality::NodeCritical);
            assert!(view.unhealthy_critical_on(node).eq(critical));
        }
    }

    #[test]
    fn the_indexes_of_nodes_answer_as_a_walk_through_every_node_does() {
        let (mut view, mut rng) = (ClusterView::default(), fastrand::Rng::with_seed(1));
        let mut most_without_machine = 0;
        for _ in 0..2000 {
            let name = rng.usize(..6).to_string();
            let node = Node {
                name: name.as_str().into(),
                uid: name.as_str().into(),
                provider_id: rng.bool().then(|| format!("aws:///eu-west-1a/i-{name}")),
                roles: Vec::from_iter(rng.bool().then(|| "control-plane".to_owned())),
                ..Node::default()
            };
            match rng.u8(..20) {
                0 => view.apply(ClusterUpdate::Nodes(Delta::Reset(vec![node]))),
                1..4 => view.set_labelled([node.uid].into()),
                4..8 => view.apply(ClusterUpdate::Nodes(Delta::Remove(node))),
                _ => view.apply(ClusterUpdate::Nodes(Delta::Put(node))),
            }
            let without_machine = view.nodes().filter(|node| node.instance.is_none());
            assert!(view.nodes_without_machine().eq(without_machine));
            let control_plane = view.nodes().filter(|node| node.is_control_plane());
            assert!(view.control_plane_nodes().eq(control_plane));
            most_without_machine = most_without_machine.max(view.nodes_without_machine().count());
        }
        assert!(most_without_machine > 2);
    }
}
