//! Records the problems that the simulation shows, and when each was last seen. The time matters
//! because a process may decide on old data.

use jiff::{SignedDuration, Timestamp};

use super::{InvariantChecker, ProcessId};
use crate::{
    fleet::{GroupName, InstanceId, Lifecycle, Node, NodeMarker, Role, TargetState},
    sim::state::State,
};

/// The simulation is examined once a second, so a symptom's last sighting can be this much too
/// early.
const EXAMINED_EVERY: SignedDuration = SignedDuration::from_millis(1100);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Symptom {
    /// The group is below its target size, or one of its machines is not healthy.
    Ailing(GroupName),
    /// The group has fewer serving machines than its target size. For the control plane, its size
    /// before the roll counts too.
    Short(GroupName),
    AtTarget(GroupName),
    /// One of the group's zones has at least two more machines than another.
    Uneven(GroupName),
    /// The cloud is running an operation on the group.
    Busy(GroupName),
    /// A control-plane machine is gone, and its Node is still there.
    DeadMember,
    PodsUnready,
    /// The machine has a pod to move or an attached volume, or is registered with a load balancer.
    Occupied(InstanceId),
    /// A PDB refuses the eviction of one of the machine's pods.
    Refused(InstanceId),
    /// The machine has a pod to move, and no other Node can take pods.
    NowhereToGo(InstanceId),
    OnlyTarget(InstanceId),
    NoNode(InstanceId),
    /// A Node has a missing or foreign provider ID and matches no machine, or no Node at all
    /// matches a machine.
    NodesUnexplained,
}

fn takes_pods(node: &Node) -> bool {
    node.is_ready() && !node.has(NodeMarker::Cordon) && node.taints.is_empty()
}

impl InvariantChecker {
    /// Records the changes that others have made, and the current symptoms.
    pub fn examine(&mut self, state: &State) {
        self.observe(state);
        let mut found = Vec::new();
        found.extend(
            state.pods.values().any(|each| !each.pod.ready).then_some(Symptom::PodsUnready),
        );
        for sim in &state.groups {
            let (group, account) = (&sim.group, &self.accounts[&sim.group.name]);
            let name = || group.name.clone();
            let mut machines = group.all_living().filter(|each| each.lifecycle != Lifecycle::Warm);
            if group.shortfall() > 0 || machines.any(|each| !account.is_healthy(state, sim, each)) {
                found.push(Symptom::Ailing(name()));
            }
            let unplaced = group.all_living().filter(|each| state.node_of(&each.id).is_none());
            found.extend(unplaced.map(|each| Symptom::NoNode(each.id.clone())));
            let floor = if sim.spec.role == Role::ControlPlane { account.found.target } else { 0 };
            if account.serving(state, sim) < group.target.max(floor) {
                found.push(Symptom::Short(name()));
            }
            found.extend(group.busy.then(|| Symptom::Busy(name())));
            found.extend((group.shortfall() == 0).then(|| Symptom::AtTarget(name())));
            found.extend(group.overfull_zone().map(|_| Symptom::Uneven(name())));
            let targets = sim.targets.iter().filter(|_| sim.spec.balancer.is_some());
            found.extend(targets.clone().map(|(id, _)| Symptom::Occupied(id.clone())));
            let mut healthy = targets.filter(|(_, state)| **state == TargetState::Healthy);
            if let (Some((only, _)), None) = (healthy.next(), healthy.next()) {
                found.push(Symptom::OnlyTarget(only.clone()));
            }
        }
        let is_explained = |node: &Node| {
            node.instance.as_ref().is_some_and(|id| {
                state.machine(id).is_some()
                    && !state.has_unmatchable_node(id)
                    && id.node_uid().is_none()
            })
        };
        let is_foreign = |id: &String| id.starts_with("k3s:") || id.starts_with("on-demand:");
        let names_no_cloud = |node: &Node| node.provider_id.as_ref().is_none_or(is_foreign);
        if !state.nodes.values().any(is_explained)
            || state.nodes.values().any(|node| names_no_cloud(node) && !is_explained(node))
        {
            found.push(Symptom::NodesUnexplained);
        }
        for node in state.nodes.values() {
            let Some(id) = &node.instance else { continue };
            let is_dead =
                state.machine(id).is_none_or(|(_, machine)| !machine.lifecycle.is_living());
            found
                .extend((is_dead && node.has_role("control-plane")).then_some(Symptom::DeadMember));

            let has_volume = state.attachments.values().any(|each| each.node == node.name);
            let pods: Vec<_> = state.pods_to_move(&node.name).collect();
            if has_volume || !pods.is_empty() {
                found.push(Symptom::Occupied(id.clone()));
            }
            let mut budgets =
                pods.iter().filter_map(|pod| state.budgets.get(&state.pods[&pod.uid].workload?));
            if budgets.any(|budget| budget.allowed == 0) {
                found.push(Symptom::Refused(id.clone()));
            }
            // Check the machine too, because a terminated machine's Node still shows Ready for a
            // while.
            let lives = |other: &Node| {
                let machine = other.instance.as_ref().and_then(|id| state.machine(id));
                machine.is_some_and(|(_, machine)| machine.lifecycle.is_living())
            };
            let mut others = state.nodes.values().filter(|other| other.name != node.name);
            if !pods.is_empty() && !others.any(|other| takes_pods(other) && lives(other)) {
                found.push(Symptom::NowhereToGo(id.clone()));
            }
        }
        self.symptoms.extend(found.into_iter().map(|symptom| (symptom, state.now)));
    }

    /// Returns the time of the oldest data that the process may be using.
    pub(super) fn looked_at(&self, state: &State, by: ProcessId) -> Timestamp {
        let view = self.processes[by.0].view(state.now, None);
        view.cloud.min(view.cluster) - EXAMINED_EVERY
    }

    pub(super) fn shows(&self, state: &State, by: ProcessId, symptom: Symptom) -> bool {
        self.symptoms.get(&symptom).is_some_and(|seen| *seen >= self.looked_at(state, by))
    }
}
