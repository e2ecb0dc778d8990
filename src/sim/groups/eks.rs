//! Simulated EKS managed node groups: Auto Scaling groups that EKS updates itself.

use jiff::SignedDuration;

use super::aws_asg::AutoScaling;
use crate::{
    fleet::{
        EKS_DRAIN_LIMIT, Fault, FaultKind, Group, InstanceId, Manager, Node, NodeGroup, NodeMarker,
        Operation, OperationEnd, PollStyle, Process, Rollback, Version,
    },
    groups::eks::{CAPABILITIES, KIND},
    roll::{Change, GroupChange},
    sim::{
        scenario::{GroupSpec, Scenario},
        state::{EksUpdate, Model, NewMachine, SimGroup, State},
    },
};

const TIME_BETWEEN_STEPS: SignedDuration = SignedDuration::from_secs(3);
const KUBERNETES: Version = Version { major: 1, minor: 34, patch: None };

fn release(version: u32) -> String {
    format!("1.34.3-{}", 20_260_900 + version)
}

pub struct NodeGroups;

impl Model for NodeGroups {
    fn examples(&self) -> Vec<GroupSpec> {
        vec![GroupSpec { kind: KIND, ..GroupSpec::default() }]
    }

    fn new_group(&self, scenario: &Scenario, spec: &GroupSpec) -> Group {
        let node_group = NodeGroup {
            name: spec.name.clone(),
            version: KUBERNETES,
            cluster_version: KUBERNETES,
            latest_releases: vec![(KUBERNETES, Ok(release(spec.version)))],
            max_unavailable: 1,
            launches_first: true,
            ..NodeGroup::default()
        };
        Group {
            kind: KIND,
            capabilities: CAPABILITIES,
            eks: Some(Ok(Box::new(node_group))),
            ..AutoScaling.new_group(scenario, spec)
        }
    }

    /// If every machine is outdated, the group is a release behind, and still launches that release.
    fn finish_creating(&self, group: &mut SimGroup) {
        group.group.manager = Some(Manager::Eks);
        group.spec.version -=
            u32::from(group.spec.outdated == group.spec.size && group.spec.size > 0);
    }

    fn new_machine(
        &self,
        group: &SimGroup,
        _: Option<&str>,
        serial: u64,
        random: u64,
    ) -> NewMachine {
        AutoScaling.new_machine(group, None, serial, random)
    }

    fn report(&self, group: &SimGroup, read: &mut Group) {
        let status = if std::mem::take(&mut read.busy) { "UPDATING" } else { "ACTIVE" };
        for node_group in read.eks.iter_mut().flatten() {
            (node_group.status, node_group.release) =
                (status.to_owned(), release(group.spec.version));
        }
        read.instances
            .iter_mut()
            .filter_map(|each| each.origin.as_mut())
            .for_each(|it| it.rollback = Rollback::OnlyByOwner);
    }

    fn change(
        &self,
        state: &mut State,
        index: usize,
        change: &GroupChange,
    ) -> Result<Change, Fault> {
        match change {
            GroupChange::UpdateNodeGroup { .. }
                if let Some(number) =
                    state.operations.iter().position(|it| it.change == *change) =>
            {
                Ok(Change::Begun(Operation {
                    url: number.to_string(),
                    style: PollStyle::Status,
                    retry_after: TIME_BETWEEN_STEPS,
                }))
            }
            GroupChange::UpdateNodeGroup { .. } | GroupChange::ThroughEks { .. }
                if state.groups[index].group.busy =>
            {
                Err(Fault::new(
                    FaultKind::Conflict,
                    "ResourceInUseException: an update is in progress",
                ))
            }
            GroupChange::UpdateNodeGroup { .. } => Ok(state.begin_operation(
                index,
                change,
                TIME_BETWEEN_STEPS,
                |state, index, change| {
                    (!state.advance_update(index, change)).then_some(TIME_BETWEEN_STEPS)
                },
            )),
            GroupChange::ThroughEks { change: sizes } => {
                AutoScaling.change(state, index, sizes)?;
                Ok(state.begin_operation(index, change, TIME_BETWEEN_STEPS, |_, _, _| None))
            }
            _ => AutoScaling.change(state, index, change),
        }
    }
}

impl State {
    /// Does one step of an update. Returns true when it has ended.
    fn advance_update(&mut self, index: usize, change: &GroupChange) -> bool {
        let Some(EksUpdate { size, progress_at, .. }) = self.groups[index].eks_update else {
            self.set_up_update(index);
            return false;
        };
        let SimGroup { group, spec, booted, .. } = &self.groups[index];
        let ids = || group.members().map(|each| each.id.clone());
        let (old, new): (Vec<_>, Vec<_>) = ids().partition(|id| booted[id].0 != spec.version);
        let is_up = group.shortfall() == 0
            && new.iter().all(|id| self.node_of(id).is_some_and(Node::is_ready));
        let is_late = self.now > progress_at + EKS_DRAIN_LIMIT;
        let extra = new.iter().rev().take((group.target.saturating_sub(size)) as usize);
        let fullest = |id: &&InstanceId| {
            group
                .overfull_zone()
                .is_none_or(|zone| group.instance(id).is_some_and(|it| it.zone == zone))
        };
        let Some(next) =
            old.first().or(extra.clone().find(fullest)).or(extra.clone().next()).cloned()
        else {
            return self.end_update(index, None);
        };
        if !is_up {
            return is_late
                && self.end_update(
                    index,
                    Some(
                        "NodeCreationFailure: new nodes are not joining the node group.".to_owned(),
                    ),
                );
        }
        for id in old.iter().chain([&next]) {
            if let Some(mut node) = self.node_of(id).cloned()
                && node.markers.insert(NodeMarker::Cordon)
            {
                self.put_node(node);
            }
        }
        let is_forced =
            is_late && matches!(change, GroupChange::UpdateNodeGroup { force: true, .. });
        if let Some(node) = self
            .node_of(&next)
            .map(|it| it.name.clone())
            .filter(|_| !self.has_no_pods(&next) && !is_forced)
        {
            self.pods_to_evict(&node).iter().for_each(|uid| drop(self.evict(uid)));
            return is_late
                && self.end_update(
                    index,
                    Some(format!("PodEvictionFailure: pods could not be evicted ({node}).")),
                );
        }
        let (now, group) = (self.now, &mut self.groups[index]);
        group.group.target -=
            u32::from(old.len().saturating_sub(1) < (group.group.target - size) as usize);
        group.eks_update.iter_mut().for_each(|it| it.progress_at = now);
        self.shut_down(&next);
        false
    }

    fn set_up_update(&mut self, index: usize) {
        let progress_at = self.now;
        let SimGroup { group, spec, eks_update, .. } = &mut self.groups[index];
        *eks_update = Some(EksUpdate { size: group.target, max: group.max, progress_at });
        let latest = self
            .scenario
            .groups
            .iter()
            .find(|it| it.name == spec.name)
            .map_or(spec.version, |it| it.version.max(2));
        let more = group
            .node_group()
            .filter(|_| group.target > 0)
            .map_or(0, |it| it.scale_up(group.zones.len()).min(group.target));
        (spec.version, group.target, group.max) = (latest, group.target + more, group.max + more);
        group.suspended.insert(Process::ZoneRebalance);
    }

    /// A failed update leaves its machines and its cordons.
    fn end_update(&mut self, index: usize, failure: Option<String>) -> bool {
        let SimGroup { group, eks_update, .. } = &mut self.groups[index];
        group.max = eks_update.take().map_or(group.max, |it| it.max.max(group.target));
        group.suspended.remove(&Process::ZoneRebalance);
        if let Some(running) = self.operations.iter_mut().rfind(|it| it.group == group.id) {
            running.end =
                failure.map(|why| OperationEnd::Failed(Fault::new(FaultKind::Rejected, why)));
        }
        true
    }
}
