//! Simulated NodePools. Karpenter consolidates a new or drained Node that is empty and not fenced, and
//! finishes every disruption that it has begun. The budgets leave drift to rollcage.

use jiff::SignedDuration;

use crate::{
    fleet::{
        Drift, DriftBudget, FENCED, Fault, FaultKind, Group, Instance, InstanceId, Lifecycle, Node,
        NodeClaim, NodeMarker, NodePool, Process, Protection, Resources, TargetState, ZONE,
    },
    groups::karpenter::{DYNAMIC, STATIC, empty_group},
    roll::{Change, GroupChange, Removal},
    sim::{
        scenario::{GroupSpec, Scenario},
        state::{Model, NewMachine, SimEvent, SimGroup, State},
    },
};

/// Karpenter checks a consolidation again after this long, and only then begins it.
const CONSOLIDATION_TAKES: SignedDuration = SignedDuration::from_secs(15);
const LIFETIME: SignedDuration = SignedDuration::from_hours(40 * 24);

pub struct NodePools;

impl Model for NodePools {
    fn examples(&self) -> Vec<GroupSpec> {
        [DYNAMIC, STATIC].map(|kind| GroupSpec { kind, ..GroupSpec::default() }).into()
    }

    fn new_group(&self, _: &Scenario, spec: &GroupSpec) -> Group {
        let pool = NodePool {
            name: spec.name.clone(),
            limits: Resources::new(),
            drift_budget: DriftBudget::Zero,
            is_editable: true,
        };
        empty_group(pool, spec.kind.clone())
    }

    fn new_machine(&self, group: &SimGroup, name: Option<&str>, _: u64, random: u64) -> NewMachine {
        let name =
            name.map_or_else(|| format!("{}-{:05x}", group.spec.name, random >> 28), String::from);
        NewMachine {
            id: format!("{name}@{random:012x}").into(),
            machine_type: "m7i.xlarge",
            provider_id: Some(format!("aws:///karpenter/i-0{random:016x}")),
        }
    }

    fn report(&self, group: &SimGroup, read: &mut Group) {
        for each in &mut read.instances {
            let claim = each.claim.get_or_insert_default();
            // The Node's annotation shows protection, and a template has no earlier versions.
            (each.protection, each.origin) = (Protection::Off, None);
            if let Drift::Outdated(reason) = &mut each.drift {
                each.differences.truncate(1);
                *reason = format!("AMIDrift: {}", each.differences.concat());
            }
            let (lifecycle, state) = match each.lifecycle {
                Lifecycle::Terminating => {
                    claim.disruption.get_or_insert("its NodeClaim was deleted".to_owned());
                    (Lifecycle::Leaving, "InstanceTerminating")
                }
                Lifecycle::Pending => {
                    each.drift = Drift::Unknown("it is not launched yet".to_owned());
                    (Lifecycle::Pending, "Created")
                }
                _ if group.targets.get(&each.id) == Some(&TargetState::Healthy) => {
                    (Lifecycle::InService, "Initialized")
                }
                _ => (Lifecycle::Pending, "Launched"),
            };
            (each.lifecycle, each.state) = (lifecycle, state.to_owned());
        }
        let size = if read.is_static_pool() { read.target } else { read.capacity() };
        (read.min, read.target, read.max, read.zones) = (size, size, size, Vec::new());
    }

    fn reconcile(&self, state: &mut State, index: usize) {
        let now = state.now;
        for (machine, hours) in state.groups[index].group.instances.iter_mut().zip(0..) {
            let expires = Some(now + LIFETIME + SignedDuration::from_hours(hours));
            machine
                .claim
                .get_or_insert_with(|| Box::new(NodeClaim { expires, ..NodeClaim::default() }));
        }
        for id in state.groups[index].booted.keys().cloned().collect::<Vec<_>>() {
            let Some(mut node) = state.node_of(&id).cloned() else { continue };
            let group = &state.groups[index];
            match group.group.instance(&id).and_then(|it| it.claim.as_ref()) {
                None => state.remove_node(&node.name),
                Some(claim)
                    if claim.is_fenced
                        && !node.is_ready()
                        && group.targets.get(&id) == Some(&TargetState::Unhealthy) =>
                {
                    if fence(&mut node) {
                        state.put_node(node);
                    }
                }
                Some(_) => state.consolidate(index, &id, &node),
            }
        }
    }

    fn change(
        &self,
        state: &mut State,
        index: usize,
        change: &GroupChange,
    ) -> Result<Change, Fault> {
        let group = &mut state.groups[index].group;
        let resized = || Err(Fault::new(FaultKind::Conflict, "the pool's size has just changed"));
        match change {
            GroupChange::CreateMachine { name, .. }
                if group.instances.iter().any(|each| each.id.name() == name) =>
            {
                return Ok(Change::NotNeeded);
            }
            GroupChange::CreateMachine { name, needs, .. } => {
                group.target += 1;
                state.launch(index, Some(name));
                let claim = NodeClaim {
                    expires: Some(state.now + LIFETIME),
                    is_fenced: true,
                    ..NodeClaim::default()
                };
                let mut machines = state.groups[index].group.instances.iter_mut();
                if let Some(machine) = machines.find(|each| each.id.name() == name) {
                    machine.claim = Some(Box::new(claim));
                    if let Some(zone) = needs.as_ref().and_then(|it| it.labels.get(ZONE)) {
                        machine.zone.clone_from(zone);
                    }
                }
            }
            GroupChange::Terminate { instance, .. } if group.living(instance).is_none() => {
                return Err(Fault::new(FaultKind::NotFound, format!("{instance} was not found")));
            }
            GroupChange::Terminate { instance, removal: Removal::Shrink { .. } }
                if group.is_static_pool() =>
            {
                let SimGroup { group, targets, .. } = &mut state.groups[index];
                let is_new = |each: &Instance| {
                    each.id != *instance && targets.get(&each.id) != Some(&TargetState::Healthy)
                };
                if group.shortfall() > 0 || group.members().any(is_new) {
                    return resized();
                }
                group.target -= 1;
                state.shrink_by_count(index, instance);
            }
            GroupChange::Terminate { instance, .. } => state.shut_down(instance),
            GroupChange::Resize { from, .. } if *from != group.target => return resized(),
            GroupChange::Resize { to, .. } => group.target = *to,
            GroupChange::Suspend { process } => drop(group.suspended.insert(*process)),
            GroupChange::Resume { process } => drop(group.suspended.remove(process)),
            GroupChange::Unfence { machines } => {
                let named = group.instances.iter_mut().filter(|each| machines.contains(&each.id));
                named
                    .filter_map(|each| each.claim.as_mut())
                    .for_each(|claim| claim.is_fenced = false);
            }
            _ => return Err(Fault::new(FaultKind::Rejected, "a NodePool has no such call")),
        }
        Ok(Change::Made)
    }
}

/// Returns false if the Node already has the annotation.
pub fn fence(node: &mut Node) -> bool {
    let is_new = node.markers.insert(NodeMarker::DoNotDisrupt);
    node.annotations.extend(is_new.then(|| (FENCED.to_owned(), String::new())));
    is_new
}

impl State {
    /// Karpenter removes any empty machine. The simulation takes the worst case, which is another than
    /// the one that was meant.
    fn shrink_by_count(&mut self, index: usize, meant: &InstanceId) {
        let is_other = |id: &InstanceId| id != meant && self.has_no_pods(id);
        let other = self.groups[index].group.members().map(|each| each.id.clone()).find(is_other);
        self.groups[index].scaled_in.extend(other.clone());
        self.shut_down(other.as_ref().unwrap_or(meant));
    }

    /// The scenario's own Nodes are left alone until they are cordoned, so that it starts as it is written.
    fn consolidate(&mut self, index: usize, id: &InstanceId, node: &Node) {
        let group = &self.groups[index];
        let Some(machine) = group.group.living(id) else { return };
        let is_chosen = machine.disruption(Some(node)).is_some();
        let is_new = machine.expires() >= self.first_cloud_write.map(|at| at + LIFETIME)
            && self.first_cloud_write.is_some();
        let is_candidate = group.group.is_dynamic_pool()
            && !group.group.suspended.contains(&Process::Disruption)
            && (is_new || node.has(NodeMarker::Cordon))
            && node.is_ready()
            && !node.has(NodeMarker::DoNotDisrupt)
            && self.has_no_pods(id);
        match group.removals.get(id) {
            Some(_) if !is_chosen && !is_candidate => drop(self.groups[index].removals.remove(id)),
            Some(due) if *due <= self.now => self.shut_down(id),
            None if is_candidate => self.remove_later(index, id, CONSOLIDATION_TAKES),
            _ => {}
        }
    }

    pub fn remove_later(&mut self, index: usize, id: &InstanceId, delay: SignedDuration) {
        self.groups[index].removals.insert(id.clone(), self.now + delay);
        self.after(delay, SimEvent::Tick);
    }
}
