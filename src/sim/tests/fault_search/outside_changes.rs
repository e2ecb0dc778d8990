//! What other people and controllers do to the fleet during a roll.

use fastrand::Rng;
use jiff::SignedDuration;

use crate::{
    fleet::{DISRUPTED_TAINT, InstanceId, NodeMarker, Role, Taint},
    journal::latest_copy,
    sim::{
        scenario::{Image, Kind, WorkloadSpec},
        state::{SimEvent, State},
        tests::{Harness, dimension::Dimension, invariants::is_delegated},
    },
};

/// Makes at most one random change to the fleet, and returns which kind it made.
pub fn disturb(harness: &Harness, outside_change_rate: u32, rng: &mut Rng) -> Option<Dimension> {
    // If the driver crashes before the start reaches the cluster copy, the other person does not
    // know about the roll.
    let is_shared = harness.driver_settings.cloud_only
        || latest_copy(&harness.sim.core.state().config_maps).is_some();
    let has_started = is_shared && harness.invariants().heard.has_started;
    let is_calling = harness.network().is_in_a_cloud_call();
    // Changes between a decision and its write matter most, but that time is short. Make changes
    // more likely during it.
    let odds = 300 / outside_change_rate / if is_calling { 4 } else { 1 };
    let (draw, strays) = (rng.u32(..odds), rng.u8(..12) == 0);
    if draw >= 8 && !strays {
        return None;
    }
    harness.edit(|state| {
        harness.invariants().observe(state);
        let index = rng.usize(..state.groups.len());
        let members = state.groups[index].group.members().map(|each| each.id.clone());
        let victim = rng.choice(members.collect::<Vec<_>>());
        let chosen = victim.as_ref().map(ToString::to_string).unwrap_or_default();
        let done = match (draw, state.groups[index].spec.role) {
            (8.., _) => state.land_stray_pod(),
            // AKS and EKS resize a group themselves while they update it.
            _ if is_delegated(&state.groups[index], &harness.driver_settings) => None,
            // Nothing shows that a label group's machine is gone until its Node is NotReady.
            (_, role) if state.groups[index].group.label_group.is_some() => match draw {
                0..3 if role == Role::Node && state.groups[index].spec.image == Image::Good => {
                    state.scale_out(index, 1)
                }
                _ => state.make_unready(&victim?, rng.i64(5..40)),
            },
            // Before the roll has counted the control-plane members, it cannot know that one was
            // lost.
            (_, Role::ControlPlane) if !has_started => None,
            (0..5, Role::ControlPlane) => {
                state.remove(index, &victim?, rng.bool()).map(|_| Dimension::ControlPlaneMemberLost)
            }
            (2 | 7, _) if state.groups[index].group.node_pool.is_some() => {
                state.begin_disruption(index, &victim?, SignedDuration::from_secs(rng.i64(3..25)))
            }
            (0..3, Role::Node) => state.scale_out(index, rng.u32(1..=3)),
            (3, Role::Node) => state.remove(index, &victim?, true),
            (4, _) => state.remove(index, &victim?, false),
            (5 | 6, _) => state.make_unready(&victim?, rng.i64(5..40)),
            // AKS would wait for the pods of a stopped machine far longer than a seed runs.
            (7, _) if state.groups.iter().any(|each| each.spec.is_pool()) => None,
            (7, _) => state.power_off(index, &victim?),
            _ => None,
        }?;
        let mut invariants = harness.invariants();
        let name = &state.groups[index].spec.name;
        invariants.log.write(state.now, format!("others: {done:?} in {name} (drawn: {chosen})"));
        invariants.log.dimensions.insert(done);
        if done == Dimension::NodeNotReady {
            invariants.note_unready_node(&state.groups[index].group.name, state.now);
        }
        if is_calling && matches!(done, Dimension::ScaleOut | Dimension::ScaleIn) {
            invariants.log.dimensions.insert(Dimension::ScalingDuringOurCall);
        }
        invariants.observe(state);
        Some(done)
    })
}

impl State {
    /// Starts a disruption that no fence stops, such as an expiry.
    fn begin_disruption(
        &mut self,
        index: usize,
        id: &InstanceId,
        lasts: SignedDuration,
    ) -> Option<Dimension> {
        let mut node = self.node_of(id).filter(|node| node.is_ready())?.clone();
        node.taints.push(Taint { key: DISRUPTED_TAINT.to_owned(), ..Taint::default() });
        self.put_node(node);
        self.machine_mut(id)?.claim.as_mut()?.disruption = Some("it has expired".to_owned());
        self.remove_later(index, id, lasts);
        Some(Dimension::Disruption)
    }

    fn scale_out(&mut self, index: usize, by: u32) -> Option<Dimension> {
        let never_launches = self.groups[index].spec.image == Image::NeverLaunches;
        let group = &mut self.groups[index].group;
        // A group with no target size grows only by machines that have launched.
        if group.target >= 8 || (never_launches && !group.capabilities.has_target()) {
            return None;
        }
        group.target += by;
        group.max = group.max.max(group.target);
        Some(Dimension::ScaleOut)
    }

    /// Removes a machine. A scale set's target size drops with every machine that it loses, even if
    /// `shrinks` is false.
    fn remove(&mut self, index: usize, id: &InstanceId, shrinks: bool) -> Option<Dimension> {
        let group = &mut self.groups[index].group;
        if shrinks && group.capabilities.replaces_machines() {
            let may_shrink = group.target > group.min || group.role == Role::ControlPlane;
            group.target = group.target.checked_sub(1).filter(|_| may_shrink)?;
            group.min = group.min.min(group.target);
        }
        self.shut_down(id);
        Some(if shrinks { Dimension::ScaleIn } else { Dimension::MachineLost })
    }

    /// Makes a Node NotReady for a while. The cloud still shows its machine as in service.
    fn make_unready(&mut self, id: &InstanceId, seconds: i64) -> Option<Dimension> {
        self.node_of(id).filter(|node| node.is_ready())?;
        self.edit_node(id, |node| node.problem = Some("PLEG is not healthy".to_owned()));
        self.after(SignedDuration::from_secs(seconds), SimEvent::NodeReady(id.clone()));
        Some(Dimension::NodeNotReady)
    }

    /// Powers off a machine in a group that does not replace failed machines, such as a scale set.
    /// An Auto Scaling group would replace it.
    fn power_off(&mut self, index: usize, id: &InstanceId) -> Option<Dimension> {
        let group = &self.groups[index];
        let is_settled = !group.group.capabilities.replaces_machines() && !group.group.busy;
        let node = self.node_of(id).filter(|node| node.is_ready() && is_settled)?.name.clone();
        self.machine_mut(id)?.powered_off = true;
        self.edit_node(id, |node| {
            (node.problem, node.silent) = (Some("the kubelet stopped".to_owned()), true)
        });
        for uid in self.pods_on(&node).map(|pod| pod.uid.clone()).collect::<Vec<_>>() {
            self.edit_pod(&uid, |pod| pod.ready = false);
        }
        Some(Dimension::PowerOff)
    }

    /// Starts a pod on a cordoned Node. A pod that sets `nodeName` ignores the cordon.
    fn land_stray_pod(&mut self) -> Option<Dimension> {
        let node = self.nodes.values().find(|node| node.has(NodeMarker::Cordon))?.name.clone();
        let index = self.scenario.workloads.len();
        let name = format!("stray{index}");
        let stray = WorkloadSpec { name, kind: Kind::Pod, replicas: 1, ..WorkloadSpec::default() };
        self.scenario.workloads.push(stray);
        self.pins.insert(index, node);
        Some(Dimension::StrayPod)
    }
}
