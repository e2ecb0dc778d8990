//! Simulated pods, workload controllers, PDBs and the Eviction API.

use std::{collections::BTreeSet, sync::Arc};

use jiff::SignedDuration;

use super::{
    scenario::{Kind, WorkloadSpec},
    state::{SimEvent, SimPod, State, Topic},
};
use crate::{
    fleet::{
        ClusterUpdate, Controller, Criticality, Delta, Fault, FaultKind, InstanceId, Involved,
        Labels, Node, NodeName, ObjectName, Pdb, PdbRule, Phase, Pod, PodUid, Requirement, Share,
        UpdateStrategy, Workload,
    },
    roll::Change,
};

const CRASHING: &str = "CrashLoopBackOff";
const STATIC_PODS: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];

fn is_daemon(pod: &Pod) -> bool {
    pod.owner.as_ref().is_some_and(Workload::is_daemon_set)
}

impl WorkloadSpec {
    pub fn object_name(&self) -> ObjectName {
        let (namespace, name) = self.name.split_once('/').unwrap_or(("default", &self.name));
        ObjectName::new(namespace, name)
    }
}

impl State {
    pub fn pods_of(&self, workload: usize) -> impl Iterator<Item = &Pod> {
        self.pods_by_workload
            .get(&Some(workload))
            .into_iter()
            .flatten()
            .map(|uid| &self.pods[uid].pod)
    }

    pub fn pods_on<'a>(&'a self, node: &NodeName) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.pods_by_node
            .get(&Some(node.clone()))
            .into_iter()
            .flatten()
            .map(|uid| &self.pods[uid].pod)
    }

    /// The pods that AKS, EKS or Karpenter evicts from a Node: all but those of DaemonSets.
    pub fn pods_to_evict(&self, node: &NodeName) -> Vec<PodUid> {
        self.pods_on(node).filter(|pod| !is_daemon(pod)).map(|pod| pod.uid.clone()).collect()
    }

    /// Returns true if the machine runs only the pods of DaemonSets, or has no Node.
    pub fn has_no_pods(&self, id: &InstanceId) -> bool {
        self.node_of(id).is_none_or(|node| self.pods_on(&node.name).all(is_daemon))
    }

    pub fn edit_pod(&mut self, uid: &PodUid, edit: impl FnOnce(&mut Pod)) {
        if let Some(SimPod { pod, .. }) = self.pods.get_mut(uid) {
            self.pods_by_node.entry(pod.node.clone()).or_default().remove(uid);
            edit(pod);
            self.pods_by_node.entry(pod.node.clone()).or_default().insert(uid.clone());
            let pod = pod.clone();
            self.update(ClusterUpdate::Pods(Delta::Put(pod)));
        }
    }

    pub fn start_pod(&mut self, uid: &PodUid) {
        let Some(index) = self.pods.get(uid).and_then(|each| each.workload) else {
            return self.set_ready(uid, None);
        };
        let is_crashing = |pod: &&Pod| !pod.deleting && pod.why_unready() == CRASHING;
        let wanted = self.scenario.workloads[index].unready as usize;
        let crashes = wanted > 0 && self.pods_of(index).filter(is_crashing).count() < wanted;
        self.set_ready(uid, crashes.then_some(CRASHING));
        self.update_pdb(index);
    }

    pub fn set_ready(&mut self, uid: &PodUid, problem: Option<&str>) {
        if let Some(name) = self.pods.get(uid).map(|each| each.pod.name.clone()) {
            let text = problem.map_or("Started: Started its containers".to_owned(), |why| {
                format!("BackOff: {why}")
            });
            self.note(Topic::Object(Involved::Pod(name)), problem.is_some(), text);
        }
        let now = self.now;
        self.edit_pod(uid, |pod| {
            pod.since = Some(now);
            (pod.phase, pod.ready, pod.problem) =
                (Phase::Running, problem.is_none() && !pod.deleting, problem.map(Into::into));
        });
    }

    pub fn remove_pod(&mut self, uid: &PodUid) {
        let Some(SimPod { pod, workload }) = self.pods.remove(uid) else { return };
        self.pods_by_workload.entry(workload).or_default().remove(uid);
        self.pods_by_node.get_mut(&pod.node).map(|pods| pods.remove(uid));
        if let Some(delay) = workload.and_then(|index| self.scenario.workloads[index].volume) {
            self.after(delay, SimEvent::VolumeDetached(uid.to_string()));
        }
        self.update(ClusterUpdate::Pods(Delta::Remove(pod)));
    }

    pub fn detach_volume(&mut self, name: &str) {
        if let Some(attachment) = self.attachments.remove(name) {
            self.update(ClusterUpdate::Attachments(Delta::Remove(attachment)));
        }
    }

    pub fn reconcile_workloads(&mut self) {
        let is_gone = |node: &Option<NodeName>| {
            node.as_ref().is_some_and(|name| !self.nodes.contains_key(name))
        };
        let on_deleted_nodes =
            self.pods_by_node.extract_if(.., |node, _| is_gone(node)).flat_map(|(_, pods)| pods);
        for uid in on_deleted_nodes.collect::<BTreeSet<_>>() {
            self.remove_pod(&uid);
        }
        let lacks_static_pods = |node: &&Node| {
            node.roles[0] == "control-plane" && !self.pods_on(&node.name).any(|pod| pod.mirror)
        };
        for node in self
            .nodes
            .values()
            .filter(lacks_static_pods)
            .map(|node| node.name.clone())
            .collect::<Vec<_>>()
        {
            for app in STATIC_PODS {
                let uid = self.add_pod(
                    None,
                    ObjectName::new("kube-system", &format!("{app}-{node}")),
                    ("k8s-app", app),
                );
                self.bind(&uid, node.clone());
            }
        }
        for index in 0..self.scenario.workloads.len() {
            self.create_missing_pods(index);
            self.update_pdb(index);
        }
        self.schedule_pods();
    }

    fn create_missing_pods(&mut self, index: usize) {
        let spec = &self.scenario.workloads[index];
        let (kind, replicas) = (spec.kind, spec.replicas as usize);
        let lacking: Vec<Option<NodeName>> = match kind {
            Kind::DaemonSet => {
                let served: BTreeSet<_> = self.pods_of(index).flat_map(|pod| &pod.node).collect();
                self.nodes.keys().filter(|node| !served.contains(node)).cloned().map(Some).collect()
            }
            // A StatefulSet reuses the pod's name, so it waits until the old pod is gone.
            _ => vec![
                None;
                replicas.saturating_sub(
                    self.pods_of(index)
                        .filter(|pod| !pod.orphaned && (!pod.deleting || kind == Kind::StatefulSet))
                        .count()
                )
            ],
        };
        for node in lacking {
            let base = self.scenario.workloads[index].object_name();
            let named = |suffix: &dyn ToString| {
                ObjectName::new(&base.namespace, &format!("{}-{}", base.name, suffix.to_string()))
            };
            let (name, number) = match kind {
                Kind::StatefulSet | Kind::Pod => {
                    let taken: BTreeSet<_> = self.pods_of(index).map(|pod| &pod.name).collect();
                    let number = (0..taken.len())
                        .find(|n| !taken.contains(&named(n)))
                        .unwrap_or(taken.len());
                    (named(&number), number)
                }
                _ => (named(&format!("{:04x}", self.rng.u16(..))), 0),
            };
            let uid = self.add_pod(Some((index, number)), name, ("app", &base.name));
            if let Some(node) = node {
                self.bind(&uid, node);
            }
        }
        if kind == Kind::Pod {
            self.scenario.workloads[index].replicas = 0;
        }
    }

    /// `replica` is the index of the workload, and the pod's number within that workload.
    fn add_pod(
        &mut self,
        replica: Option<(usize, usize)>,
        name: ObjectName,
        (key, value): (&str, &str),
    ) -> PodUid {
        let uid: PodUid = format!("pod-{:06}", self.serial()).into();
        let workload = replica.map(|(index, _)| index);
        let spec = workload.map(|index| &self.scenario.workloads[index]);
        let owner = spec.filter(|spec| spec.kind != Kind::Pod);
        let pod = Pod {
            name,
            uid: uid.clone(),
            node: None,
            owner: owner.map(|spec| Workload {
                kind: format!("{:?}", spec.kind).into(),
                name: spec.object_name(),
            }),
            labels: Arc::new(Labels::from([(key.to_owned(), value.to_owned())])),
            phase: Phase::Pending,
            ready: false,
            problem: None,
            criticality: spec.map_or(Criticality::ClusterCritical, |spec| spec.criticality),
            mirror: spec.is_none(),
            local_data: spec.is_some_and(|spec| spec.local_data),
            needs: Arc::new(spec.map(|spec| self.needs_of(spec)).unwrap_or_default()),
            claims: spec
                .zip(replica)
                .and_then(|(spec, (_, number))| spec.claim(number))
                .into_iter()
                .collect(),
            grace: SignedDuration::from_secs(30),
            since: Some(self.now),
            created: Some(self.now),
            has_own_disk: spec.is_some_and(|spec| spec.volume.is_some()),
            ..Pod::default()
        };
        self.pods.insert(uid.clone(), SimPod { pod, workload });
        self.pods_by_workload.entry(workload).or_default().insert(uid.clone());
        self.edit_pod(&uid, |_| ());
        uid
    }

    fn update_pdb(&mut self, index: usize) {
        let Some(required) = self.scenario.workloads[index].min_available else { return };
        let healthy = self.pods_of(index).filter(|pod| pod.ready).count() as u32;
        let expected = self.scenario.workloads[index].replicas;
        if self.budgets.get(&index).is_some_and(|budget| {
            (budget.healthy, budget.required, budget.expected) == (healthy, required, expected)
        }) {
            return;
        }
        let name = self.scenario.workloads[index].object_name();
        let selector = Some(vec![Requirement::In("app".to_owned(), vec![name.name.to_string()])]);
        let version = self.serial().to_string();
        let budget = Pdb {
            name,
            version,
            selector,
            healthy,
            required,
            allowed: healthy.saturating_sub(required),
            expected,
            rule: Some(PdbRule::MinAvailable(Share::Pods(required))),
            is_settled: true,
            ..Pdb::default()
        };
        self.budgets.insert(index, budget.clone());
        self.update(ClusterUpdate::Budgets(Delta::Put(budget)));
    }

    pub fn evict(&mut self, uid: &PodUid) -> Result<Change, Fault> {
        let Some(SimPod { pod, workload: Some(index) }) =
            self.pods.get(uid).filter(|each| !each.pod.deleting)
        else {
            return Ok(Change::NotNeeded);
        };
        let (pod, index) = (pod.clone(), *index);
        let sibling =
            self.pods_of(index).find(|other| other.node != pod.node).map(|other| other.uid.clone());
        if let Some((stall, sibling)) = self.scenario.workloads[index].stall.take().zip(sibling) {
            self.set_ready(&sibling, Some("ContainerCreating"));
            self.after(stall, SimEvent::PodReady(sibling));
            self.update_pdb(index);
        }
        let refuses = |budget: &Pdb| {
            pod.phase != Phase::Pending && budget.healthy < budget.required + u32::from(pod.ready)
        };
        if self.budgets.get(&index).is_some_and(refuses) {
            return Err(Fault::new(
                FaultKind::Budget,
                "Cannot evict pod as it would violate the pod's disruption budget.",
            ));
        }
        Ok(self.delete_pod(uid))
    }

    /// Starts deleting a pod. If its kubelet is silent, the pod stays in Terminating.
    pub fn delete_pod(&mut self, uid: &PodUid) -> Change {
        if let Some(name) = self.pods.get(uid).map(|each| each.pod.name.clone()) {
            self.note_event(Involved::Pod(name), "Killing: Stopping its containers");
        }
        let gone_by = self.now + SignedDuration::from_secs(30);
        self.edit_pod(uid, |pod| {
            (pod.deleting, pod.ready, pod.gone_by) = (true, false, Some(gone_by))
        });
        let node = self.pods.get(uid).and_then(|each| self.nodes.get(each.pod.node.as_ref()?));
        if !node.is_some_and(|node| node.silent) {
            let stop = self.roughly(self.scenario.pod_stop);
            self.after(stop, SimEvent::PodGone(uid.clone()));
        }
        Change::Made
    }

    pub fn controllers(&self, kind: Kind) -> Vec<Controller> {
        let controller = |spec: &WorkloadSpec| Controller {
            workload: Workload { kind: format!("{kind:?}").into(), name: spec.object_name() },
            replicas: spec.replicas,
            synced_by: None,
            owner: None,
            updates: match kind {
                Kind::Deployment if spec.recreate => UpdateStrategy::Recreate,
                Kind::Deployment => UpdateStrategy::Surge,
                _ => UpdateStrategy::NoSurge,
            },
            min_ready: SignedDuration::ZERO,
            pod_labels: Arc::new(Labels::from([(
                "app".to_owned(),
                spec.object_name().name.to_string(),
            )])),
            sets_node_name: false,
            failure: None,
        };
        self.scenario.workloads.iter().filter(|spec| spec.kind == kind).map(controller).collect()
    }

    pub fn scale(&mut self, name: &ObjectName, from: u32, to: u32) -> Change {
        let found = self
            .scenario
            .workloads
            .iter()
            .position(|spec| spec.object_name() == *name && spec.replicas == from);
        let Some(index) = found else { return Change::NotNeeded };
        self.scenario.workloads[index].replicas = to;
        self.delete_excess(index);
        self.update(ClusterUpdate::Deployments(Delta::Reset(self.controllers(Kind::Deployment))));
        Change::Made
    }

    /// Deletes the pods that a workload has too many, starting with those that are not Ready.
    fn delete_excess(&mut self, index: usize) {
        let mut pods: Vec<_> =
            self.pods_of(index).filter(|pod| !pod.deleting && !pod.orphaned).collect();
        pods.sort_by_key(|pod| !pod.ready);
        let excess = pods.into_iter().skip(self.scenario.workloads[index].replicas as usize);
        for uid in excess.map(|pod| pod.uid.clone()).collect::<Vec<_>>() {
            self.delete_pod(&uid);
        }
    }

    pub fn set_orphaned(&mut self, uid: &PodUid, orphaned: bool) -> Change {
        let found = self.pods.get(uid).filter(|each| each.pod.orphaned != orphaned);
        let Some(index) = found.and_then(|each| each.workload) else { return Change::NotNeeded };
        self.edit_pod(uid, |pod| pod.orphaned = orphaned);
        self.delete_excess(index);
        Change::Made
    }
}
