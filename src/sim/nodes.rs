//! Simulated Nodes: how a kubelet registers one, and how it becomes Ready, goes silent and is removed.

use jiff::SignedDuration;

use super::{
    groups::aks,
    scenario::Image,
    scheduler::STARTUP_TAINT,
    state::{GROUP, SimEvent, SimGroup, State},
};
use crate::fleet::{
    ClusterUpdate, Delta, InstanceId, Involved, Node, NodeName, Role, Taint, TargetState, ZONE,
};

/// How long a kubelet can be silent before the controller manager sets its Node to NotReady.
const KUBELET_GRACE: SignedDuration = SignedDuration::from_secs(50);

/// Returns the Node as the API server would report it. The simulation knows each Node's machine,
/// but rollcage can read it directly only from an AWS provider ID.
pub fn as_reported(node: &Node) -> Node {
    let is_named = |id: &&InstanceId| {
        let usual = node.provider_id.as_ref().filter(|usual| usual.starts_with("aws://"));
        usual.is_some_and(|usual| usual.ends_with(id.as_ref()))
    };
    Node { instance: node.instance.as_ref().filter(is_named).cloned(), ..node.clone() }
}

impl State {
    pub fn node_of(&self, id: &InstanceId) -> Option<&Node> {
        self.nodes.values().find(|node| node.instance.as_ref() == Some(id))
    }

    pub fn put_node(&mut self, node: Node) {
        *self.node_versions.entry(node.name.clone()).or_default() += 1;
        self.update(ClusterUpdate::Nodes(Delta::Put(as_reported(&node))));
        self.nodes.insert(node.name.clone(), node);
    }

    pub fn register(&mut self, id: &InstanceId) {
        let Some((group, machine)) =
            self.machine(id).filter(|(_, machine)| machine.lifecycle.is_living())
        else {
            return;
        };
        let (version, image) = group.booted[id];
        let role = match group.spec.role {
            _ if image == Image::NeverJoins => {
                return self.after(KUBELET_GRACE, SimEvent::KubeletTimedOut(id.clone()));
            }
            Role::Bastion => return,
            Role::ControlPlane => "control-plane",
            Role::ApiServer => "api-server",
            Role::Node | Role::Unknown => "node",
        };
        let name = match id.name().rsplit_once('_') {
            _ if id.node_uid().is_some() => id.name().to_owned(),
            Some((set, number)) => format!("{set}{number:0>6}"),
            None => format!(
                "ip-{}",
                machine.private_ip.as_deref().unwrap_or_default().replace('.', "-")
            ),
        };
        let is_current = version == group.spec.version || group.spec.is_pool();
        let name = NodeName::from(name);
        // After a reimage, the new kubelet removes the pods that the old one left in Terminating.
        let ended: Vec<_> =
            self.pods_on(&name).filter(|pod| pod.deleting).map(|pod| pod.uid.clone()).collect();
        let former = self.node_of(id).cloned().unwrap_or_default();
        self.put_node(Node {
            name,
            // A reimaged machine keeps its Node, with any cordon, taints and labels from the roll.
            markers: former.markers,
            annotations: former.annotations,
            cordoned_by: former.cordoned_by,
            created: former.created.or(Some(self.now)),
            boot: self.now.to_string(),
            allocatable: [("cpu".to_owned(), 4000), ("memory".to_owned(), 16_000 << 30)].into(),
            image: group.spec.is_pool().then(|| aks::node_image(version)),
            uid: id.node_uid().map_or(format!("node-{id}"), String::from).into(),
            provider_id: (group.provider_id)(
                machine.provider_id.clone().unwrap_or(format!("aws:///{}/{id}", machine.zone)),
            ),
            instance: Some(id.clone()),
            internal_ip: machine.private_ip.clone(),
            roles: vec![role.to_owned()],
            labels: [
                (ZONE.to_owned(), machine.zone.clone()),
                (GROUP.to_owned(), group.spec.name.clone()),
            ]
            .into(),
            taints: (role != "node")
                .then(|| format!("node-role.kubernetes.io/{role}"))
                .into_iter()
                .chain(group.startup_taint.map(|_| STARTUP_TAINT.to_owned()))
                .map(|key| Taint { key, ..Taint::default() })
                .collect(),
            version: format!("v1.34.{}", if is_current { 3 } else { 1 }),
            problem: Some("network plugin is not ready".to_owned()),
            ..Node::default()
        });
        ended.iter().for_each(|uid| self.remove_pod(uid));
    }

    pub fn make_ready(&mut self, id: &InstanceId) {
        let is_good = |group: &&mut SimGroup| {
            group.group.living(id).is_some_and(|machine| !machine.powered_off)
                && matches!(group.booted[id].1, Image::Good | Image::Outdated)
        };
        let Some(group) = self.groups.iter_mut().find(is_good) else { return };
        group.targets.insert(id.clone(), TargetState::Healthy);
        if let Some(lasts) = group.startup_taint {
            self.after(lasts, SimEvent::StartupTaintLifted(id.clone()));
        }
        if let Some(node) = self.node_of(id).cloned() {
            self.note_event(Involved::Node(node.name.clone()), "NodeReady: It is Ready");
            let stopped =
                self.pods_on(&node.name).filter(|pod| !pod.ready && pod.problem.is_none());
            for uid in stopped.map(|pod| pod.uid.clone()).collect::<Vec<_>>() {
                self.set_ready(&uid, None);
            }
            self.put_node(Node { problem: None, ..node });
        }
    }

    /// If the kubelet of a reimaged machine never comes back, sets its old Node to NotReady.
    pub fn time_out_kubelet(&mut self, id: &InstanceId) {
        let never_joins =
            self.machine(id).is_some_and(|(group, _)| group.booted[id].1 == Image::NeverJoins);
        if let Some(node) = self.node_of(id).cloned().filter(|_| never_joins) {
            self.put_node(Node {
                problem: Some("the kubelet stopped".to_owned()),
                silent: true,
                ..node
            });
        }
    }

    pub fn lift_startup_taint(&mut self, id: &InstanceId) {
        let runs = self.machine(id).is_some_and(|(_, machine)| machine.lifecycle.is_living());
        if let Some(mut node) = self.node_of(id).cloned().filter(|_| runs) {
            node.taints.retain(|taint| taint.key != STARTUP_TAINT);
            self.put_node(node);
        }
    }

    pub fn collect_node(&mut self, id: &InstanceId) {
        if let Some(name) = self.node_of(id).map(|node| node.name.clone()) {
            self.remove_node(&name);
        }
    }

    pub fn remove_node(&mut self, name: &NodeName) {
        if let Some(node) = self.nodes.remove(name) {
            self.update(ClusterUpdate::Nodes(Delta::Remove(as_reported(&node))));
        }
    }
}
