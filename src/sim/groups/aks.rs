//! Simulated AKS pools: scale sets that AKS upgrades itself.

use jiff::SignedDuration;

use super::azure_vmss::ScaleSets;
use crate::{
    fleet::{
        Fault, FaultKind, Group, Manager, Node, NodeMarker, OperationEnd, Pool, PoolState, Spec,
        Version,
    },
    groups::{
        aks::{AksRules, BACKEND, CAPABILITIES},
        azure_vmss::UNIFORM,
    },
    roll::{Change, GroupChange},
    sim::{
        Scenario,
        scenario::GroupSpec,
        state::{Model, NewMachine, SimGroup, State},
    },
};

const TIME_BETWEEN_STEPS: SignedDuration = SignedDuration::from_secs(3);
const KUBERNETES: Version = Version { major: 1, minor: 34, patch: Some(3) };

pub fn node_image(version: u32) -> String {
    format!("AKSUbuntu-2404-2026.{version}.0")
}

impl GroupSpec {
    pub fn is_pool(&self) -> bool {
        self.managed_by == Some(Manager::Aks)
    }
}

pub struct AksPools;

impl Model for AksPools {
    fn examples(&self) -> Vec<GroupSpec> {
        vec![GroupSpec { kind: UNIFORM, managed_by: Some(Manager::Aks), ..GroupSpec::default() }]
    }

    fn new_group(&self, scenario: &Scenario, spec: &GroupSpec) -> Group {
        let pool = Pool {
            state: PoolState::Succeeded,
            version: KUBERNETES,
            ordered_version: KUBERNETES,
            control_plane_version: KUBERNETES,
            node_image: node_image(spec.version - u32::from(spec.outdated > 0)),
            latest_node_image: Some(node_image(spec.version)),
            upgrades: Vec::new(),
            rules: &AksRules,
        };
        Group {
            backend: BACKEND,
            capabilities: CAPABILITIES,
            pool: Some(pool),
            ..ScaleSets.new_group(scenario, spec)
        }
    }

    fn zone_name(&self, region: &str, number: u8) -> String {
        ScaleSets.zone_name(region, number)
    }

    fn new_machine(
        &self,
        group: &SimGroup,
        _: Option<&str>,
        serial: u64,
        random: u64,
    ) -> NewMachine {
        ScaleSets.new_machine(group, None, serial, random)
    }

    fn report(&self, group: &SimGroup, read: &mut Group) {
        ScaleSets.report(group, read);
        if let Some(pool) = &read.pool {
            let label = format!("{}, {}", pool.version, pool.node_image);
            read.spec = Spec { id: label.clone(), label };
        }
    }

    fn change(
        &self,
        state: &mut State,
        index: usize,
        change: &GroupChange,
    ) -> Result<Change, Fault> {
        let SimGroup { group, spec, .. } = &mut state.groups[index];
        match change {
            GroupChange::AbortPool => Ok(state.abort_upgrade(index)),
            GroupChange::UpgradePool { .. } if !group.busy => {
                group
                    .pool
                    .iter_mut()
                    .for_each(|pool| pool.state = PoolState::Working("Upgrading".to_owned()));
                // Add a surge machine, unless an aborted upgrade has left one behind.
                group.target += u32::from(group.target <= spec.size);
                Ok(state.begin_operation(index, change, TIME_BETWEEN_STEPS, |state, index, _| {
                    (!state.advance_upgrade(index)).then_some(TIME_BETWEEN_STEPS)
                }))
            }
            _ => ScaleSets.change(state, index, change),
        }
    }
}

impl State {
    /// Does one step of an AKS upgrade: wait for the surge machine, drain and reimage each old
    /// machine, then remove the surge machine. Returns true when the upgrade has finished.
    fn advance_upgrade(&mut self, index: usize) -> bool {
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
        let surge = nodes.last().filter(|_| group.target > spec.size);
        let next = nodes.iter().find(is_old).or(surge);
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
        let (is_surge, is_reimaged) = (!is_old(&&node), booted[&id].0 == spec.version);
        let pods = self.pods_to_evict(&node.name);
        self.put_node(Node { markers: [NodeMarker::Cordon].into(), ..node });
        match pods.is_empty() {
            // If a PDB refuses an eviction, the next step tries it again.
            false => pods.iter().for_each(|uid| drop(self.evict(uid))),
            true if is_surge => self.shut_down(&id),
            true if is_reimaged => {}
            true => self.reimage(index, &id),
        }
        false
    }

    fn abort_upgrade(&mut self, index: usize) -> Change {
        let id = &self.groups[index].group.id;
        let running =
            self.operations.iter_mut().find(|each| each.group == *id && each.end.is_none());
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
}
