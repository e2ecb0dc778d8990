//! The simulated scheduler, which chooses a Node for each pod.

use std::collections::BTreeMap;

use super::{
    scenario::WorkloadSpec,
    state::{GROUP, SimEvent, SimPod, State, Topic},
};
use crate::{
    cluster::resources,
    fleet::{
        Attachment, ClusterUpdate, Delta, Involved, Node, NodeChoice, NodeMarker, NodeName,
        ObjectName, PodUid, Requirement, SchedulingNeeds, Toleration, Volume, VolumeClaim, ZONE,
    },
};

/// The network agent removes this taint from a new Node once pods can run there.
pub const STARTUP_TAINT: &str = "node.cilium.io/agent-not-ready";

fn among(label: &str, values: Vec<String>) -> NodeChoice {
    NodeChoice(vec![vec![Requirement::In(label.to_owned(), values)]])
}

impl WorkloadSpec {
    pub fn claim(&self, replica: usize) -> Option<ObjectName> {
        let ObjectName { namespace, name } = self.object_name();
        (replica < self.disks.len())
            .then(|| ObjectName::new(&namespace, &format!("{name}-{replica}")))
    }
}

impl State {
    fn within_zone(&self, zone: u8) -> NodeChoice {
        let model = self.groups.first().map_or(super::groups::MODELS[0], |each| each.model);
        among(ZONE, vec![model.zone_name(&self.scenario.region, zone)])
    }

    pub fn needs_of(&self, spec: &WorkloadSpec) -> SchedulingNeeds {
        let groups = Some(spec.groups.clone()).filter(|groups| !groups.is_empty());
        let zone = spec.zone.map(|zone| self.within_zone(zone));
        let of_role = |role| Toleration {
            key: Some(format!("node-role.kubernetes.io/{role}")),
            ..Toleration::default()
        };
        SchedulingNeeds {
            tolerations: groups
                .iter()
                .flat_map(|_| ["control-plane", "api-server"].map(of_role))
                .collect(),
            nodes: zone.into_iter().chain(groups.map(|groups| among(GROUP, groups))).collect(),
            requests: resources(Some(&spec.requests)),
            ..SchedulingNeeds::default()
        }
    }

    pub fn disks(&self) -> impl Iterator<Item = (VolumeClaim, Volume)> {
        self.scenario.workloads.iter().flat_map(|spec| self.disks_of(spec))
    }

    fn disks_of(&self, spec: &WorkloadSpec) -> impl Iterator<Item = (VolumeClaim, Volume)> {
        spec.disks.iter().enumerate().filter_map(|(replica, zone)| {
            let claim = spec.claim(replica)?;
            let name = format!("pv-{}-{}", claim.namespace, claim.name);
            let reach = Some(self.within_zone(*zone));
            Some((
                VolumeClaim {
                    name: claim,
                    volume: Some(name.clone()),
                    is_shared: false,
                    is_ephemeral: false,
                },
                Volume { name, reach },
            ))
        })
    }

    pub fn schedule_pods(&mut self) {
        for uid in self.pods_by_node.get(&None).cloned().unwrap_or_default() {
            match self.choose_node(&self.pods[&uid]) {
                Some(node) => self.bind(&uid, node),
                None if self.pods[&uid].pod.problem.is_some() => {}
                None => {
                    let about = Topic::Object(Involved::Pod(self.pods[&uid].pod.name.clone()));
                    self.note(about, true, "FailedScheduling: No Node is available".to_owned());
                    self.edit_pod(&uid, |pod| pod.problem = Some("Unschedulable".to_owned()));
                }
            }
        }
    }

    fn choose_node(&self, SimPod { pod, workload }: &SimPod) -> Option<NodeName> {
        let index = (*workload)?;
        if let Some(pin) = self.pins.get(&index).filter(|pin| self.nodes.contains_key(*pin)) {
            return Some(pin.clone());
        }
        let disk = self
            .disks_of(&self.scenario.workloads[index])
            .find(|(claim, _)| pod.claims.contains(&claim.name));
        let reach = disk.and_then(|(_, volume)| volume.reach);
        let open = self.nodes.values().filter(|node| {
            node.is_ready()
                && !node.has(NodeMarker::Cordon)
                && pod.needs.untolerated(node).is_none()
                && pod.needs.selects(node)
                && reach.as_ref().is_none_or(|reach| reach.admits(node))
        });
        let mut siblings = BTreeMap::<_, usize>::new();
        self.pods_of(index)
            .flat_map(|pod| &pod.node)
            .for_each(|node| *siblings.entry(node).or_default() += 1);
        let load = |node: &Node| {
            let all = self.pods_by_node.get(&Some(node.name.clone())).map_or(0, |pods| pods.len());
            all + 99 * siblings.get(&node.name).unwrap_or(&0)
        };
        open.min_by_key(|node| (node.has(NodeMarker::SoftTaint), load(node)))
            .map(|node| node.name.clone())
    }

    pub fn bind(&mut self, uid: &PodUid, node: NodeName) {
        if let Some(index) = self.pods[uid].workload {
            if self.scenario.workloads[index].pinned {
                self.pins.insert(index, node.clone());
            }
            if self.scenario.workloads[index].volume.is_some() {
                let attachment = Attachment {
                    name: uid.to_string(),
                    node: node.clone(),
                    volume: format!("pv-{}", self.pods[uid].pod.name.name),
                };
                self.attachments.insert(uid.to_string(), attachment.clone());
                self.update(ClusterUpdate::Attachments(Delta::Put(attachment)));
            }
        }
        self.note_event(
            Involved::Pod(self.pods[uid].pod.name.clone()),
            format!("Scheduled: Assigned to {node}"),
        );
        self.edit_pod(uid, |pod| {
            (pod.node, pod.problem) = (Some(node), Some("ContainerCreating".to_owned()))
        });
        let own = self.pods[uid].workload.and_then(|index| self.scenario.workloads[index].start);
        let start = self.roughly(own.unwrap_or(self.scenario.pod_start));
        self.after(start, SimEvent::PodReady(uid.clone()));
    }
}
