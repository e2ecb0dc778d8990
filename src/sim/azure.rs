//! Simulated scale sets: operations that take time, reimaging, and AKS's own upgrade.

use jiff::SignedDuration;

use super::{
    machines::SimGroup,
    scenario::GroupSpec,
    state::{SimEvent, State},
};
use crate::{
    fleet::{
        Fault, FaultKind, Group, InstanceId, Lifecycle, Manager, Node, NodeMarker, Operation,
        OperationEnd, Poll, PollStyle, Pool, PoolState, Spec, Version,
    },
    roll::{Change, CloudChange},
};

const MODEL_TAKES: SignedDuration = SignedDuration::from_secs(3);
const AKS_LOOKS_EVERY: SignedDuration = SignedDuration::from_secs(3);
const KUBERNETES: Version = Version { major: 1, minor: 34, patch: Some(3) };

pub struct SimOperation {
    pub group: usize,
    change: CloudChange,
    pub end: Option<OperationEnd>,
}

pub fn node_image(version: u32) -> String {
    format!("AKSUbuntu-2404-2026.{version}.0")
}

impl GroupSpec {
    pub fn is_pool(&self) -> bool {
        self.managed_by == Some(Manager::Aks)
    }
}

impl SimGroup {
    /// What differs from an Auto Scaling group.
    pub fn read_as_scale_set(&self, group: &mut Group) {
        let version = self.spec.version;
        (group.min, group.max) = (group.target, group.target);
        group.spec.label = format!("ubuntu 24.04.{version}");
        for each in &mut group.instances {
            // Azure's word is about the model, whatever is on the disk.
            each.model_applied =
                self.booted[&each.id].0 == version || self.model_applied.contains(&each.id);
            if each.model_applied {
                (each.drift, each.differences) = Default::default();
            } else {
                let reason = format!("image 24.04.{} -> 24.04.{version}", self.booted[&each.id].0);
                (each.drift, each.differences) =
                    (crate::fleet::Drift::Outdated(reason.clone()), vec![reason]);
            }
        }
        if let Some(pool) = &group.pool {
            let label = format!("{}, {}", pool.version, pool.node_image);
            group.spec = Spec { id: label.clone(), label };
        }
    }
}

pub fn pool_of(spec: &GroupSpec) -> Option<Pool> {
    spec.is_pool().then(|| Pool {
        version: KUBERNETES,
        ordered_version: KUBERNETES,
        control_plane_version: KUBERNETES,
        node_image: node_image(spec.version - u32::from(spec.outdated > 0)),
        latest_node_image: Some(node_image(spec.version)),
        ..Pool::default()
    })
}

impl State {
    pub fn change_scale_set(
        &mut self,
        index: usize,
        change: &CloudChange,
    ) -> Result<Change, Fault> {
        let refused = |kind, why: &str| Err(Fault::new(kind, why));
        let (boot, SimGroup { group, spec, .. }) = (self.scenario.boot, &mut self.groups[index]);
        if change.instance().is_some_and(|id| group.living(id).is_none()) {
            return refused(FaultKind::NotFound, "InstanceIdsListInstanceIdNotActiveVM");
        }
        let takes = match change {
            CloudChange::AbortPool => return Ok(self.abort_upgrade(index)),
            _ if group.busy => {
                return refused(FaultKind::Conflict, "another operation is in progress");
            }
            CloudChange::Resize { from, .. } if *from != group.target => {
                return refused(FaultKind::Conflict, "the set has just been resized");
            }
            CloudChange::Resize { to, .. } => {
                group.target = *to;
                boot / 2
            }
            CloudChange::Terminate { instance, .. } => {
                self.shut_down(instance);
                boot / 4
            }
            CloudChange::ApplyModel { .. } => MODEL_TAKES,
            CloudChange::Reimage { instance } => {
                self.reimage(index, instance);
                boot / 2
            }
            CloudChange::UpgradePool { .. } => {
                group
                    .pool
                    .iter_mut()
                    .for_each(|pool| pool.state = PoolState::Working("Upgrading".to_owned()));
                // An upgrade that was aborted has left its buffer machine.
                group.target += u32::from(group.target <= spec.size);
                AKS_LOOKS_EVERY
            }
            CloudChange::DeleteGroup => {
                self.groups.remove(index);
                return Ok(Change::Made);
            }
            _ => return refused(FaultKind::Rejected, "a scale set has no such call"),
        };
        self.groups[index].group.busy = true;
        self.operations.push(SimOperation { group: index, change: change.clone(), end: None });
        self.after(takes, SimEvent::OperationDue(self.operations.len() - 1));
        Ok(Change::Begun(Operation {
            url: (self.operations.len() - 1).to_string(),
            style: PollStyle::Status,
            retry_after: SignedDuration::from_secs(1),
        }))
    }

    pub fn poll(&self, operation: &Operation) -> Poll {
        match operation.url.parse().ok().and_then(|number: usize| self.operations.get(number)) {
            Some(found) => found.end.clone().map_or(Poll::Running(operation.clone()), Poll::Ended),
            None => Poll::Ended(OperationEnd::Forgotten),
        }
    }

    /// Its Node goes on saying Ready until the new kubelet reports.
    fn reimage(&mut self, index: usize, id: &InstanceId) {
        let SimGroup { spec, booted, .. } = &mut self.groups[index];
        booted.insert(id.clone(), (spec.version, spec.image));
        self.machine_mut(id).into_iter().for_each(|machine| machine.powered_off = false);
        self.begin_boot(id.clone());
    }

    pub fn advance_operation(&mut self, number: usize) {
        let SimOperation { group: index, change, end: None } = &self.operations[number] else {
            return;
        };
        let (index, change) = (*index, change.clone());
        if matches!(change, CloudChange::UpgradePool { .. }) && !self.upgrade_a_little(index) {
            return self.after(AKS_LOOKS_EVERY, SimEvent::OperationDue(number));
        }
        let SimGroup { group, model_applied, .. } = &mut self.groups[index];
        let failure =
            group.launch_failure.clone().filter(|_| matches!(change, CloudChange::Resize { .. }));
        if let CloudChange::ApplyModel { instance } = change {
            model_applied.insert(instance);
        }
        group.busy = false;
        self.operations[number].end = Some(match failure {
            Some(failure) => OperationEnd::Failed(Fault::new(FaultKind::Rejected, failure.message)),
            None => OperationEnd::Succeeded,
        });
    }

    /// One step of what AKS does: a buffer machine, then each old one drained and reimaged.
    fn upgrade_a_little(&mut self, index: usize) -> bool {
        let SimGroup { group, spec, booted, .. } = &self.groups[index];
        let wanted = node_image(spec.version);
        let nodes: Option<Vec<_>> =
            group.members().map(|each| self.node_of(&each.id).cloned()).collect();
        let Some(nodes) =
            nodes.filter(|nodes| group.shortfall() == 0 && nodes.iter().all(Node::is_ready))
        else {
            return false;
        };
        let is_old = |node: &&Node| node.image.as_ref() != Some(&wanted);
        let buffer = nodes.last().filter(|_| group.target > spec.size);
        let next = nodes.iter().find(is_old).or(buffer);
        if let Some(node) =
            nodes.iter().find(|node| node.has(NodeMarker::Cordon) && Some(*node) != next)
        {
            self.put_node(Node { markers: Default::default(), ..node.clone() });
            return false;
        }
        let Some((node, id)) = next.and_then(|node| Some((node.clone(), node.instance.clone()?)))
        else {
            self.groups[index].group.pool.iter_mut().for_each(|pool| {
                (pool.state, pool.node_image) = (PoolState::Succeeded, wanted.clone());
            });
            return true;
        };
        let (goes, is_wiped) = (!is_old(&&node), booted[&id].0 == spec.version);
        let stays = |pod: &&crate::fleet::Pod| {
            pod.owner.as_ref().is_some_and(|owner| owner.is_daemon_set())
        };
        let pods: Vec<_> =
            self.pods_on(&node.name).filter(|pod| !stays(pod)).map(|pod| pod.uid.clone()).collect();
        self.put_node(Node { markers: [NodeMarker::Cordon].into(), ..node });
        match pods.is_empty() {
            // A refusal is tried again at the next step.
            false => pods.iter().for_each(|uid| drop(self.evict(uid))),
            true if goes => self.shut_down(&id),
            true if is_wiped => {}
            true => self.reimage(index, &id),
        }
        false
    }

    fn abort_upgrade(&mut self, index: usize) -> Change {
        let running =
            self.operations.iter_mut().find(|each| each.group == index && each.end.is_none());
        let Some(running) = running else { return Change::NotNeeded };
        running.end = Some(OperationEnd::Failed(Fault::new(FaultKind::Rejected, "it was aborted")));
        let group = &mut self.groups[index].group;
        group.busy = false;
        group
            .pool
            .iter_mut()
            .for_each(|pool| pool.state = PoolState::Broken("Canceled".to_owned()));
        Change::Made
    }

    /// A scale set shrinks with every machine that it loses.
    pub fn shrink_scale_set(&mut self, id: &InstanceId) {
        let is_member = |group: &Group| {
            group.instance(id).is_some_and(|each| each.lifecycle != Lifecycle::Terminating)
        };
        for SimGroup { group, .. } in &mut self.groups {
            if group.is_scale_set() && is_member(group) {
                group.target = group.target.saturating_sub(1);
            }
        }
    }
}
