//! Turns a real fleet into a scenario. It copies names and counts, but no part of a pod's spec.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;

use super::{
    Scenario,
    scenario::{GroupSpec, Kind, WorkloadSpec},
    scenario_file::MOST_ZONES,
};
use crate::fleet::{
    ClusterLocation, ClusterView, Fleet, Group, Lifecycle, Manager, Node, Pdb, Pod, Role, Status,
    UpdateCriteria, UpdateStrategy, Workload,
};

/// Estimated delays. One read of the fleet and the cluster does not show the real ones.
const DEREGISTRATION: SignedDuration = SignedDuration::from_secs(30);
const DETACHMENT: SignedDuration = SignedDuration::from_secs(12);

struct Original<'a> {
    cluster: &'a ClusterView,
    /// Each zone with one of its Nodes, in the order of the scenario's zone numbers.
    zones: Vec<(&'a str, Option<&'a Node>)>,
    /// One sample Node for each group that has a Node.
    samples: Vec<(&'a Group, &'a Node)>,
}

impl Scenario {
    /// Builds a scenario from a real fleet. A fleet that exceeds the simulation's limits is scaled
    /// down. The second value is the percentage of its size that was kept.
    pub fn capture(
        location: &ClusterLocation,
        fleet: &Fleet,
        cluster: &ClusterView,
        criteria: &UpdateCriteria,
    ) -> Result<(Self, u32), String> {
        let mut zones = BTreeMap::new();
        for (_, machine) in fleet.instances() {
            let sample: &mut Option<_> = zones.entry(machine.zone.as_str()).or_default();
            *sample = sample.or(cluster.node_of(&machine.id));
        }
        let sample = |group| {
            Some((group, Group::members(group).find_map(|each| cluster.node_of(&each.id))?))
        };
        let original = Original {
            cluster,
            zones: zones.into_iter().take(MOST_ZONES.into()).collect(),
            samples: fleet.groups.iter().filter_map(sample).collect(),
        };
        let mut workloads = BTreeMap::<_, Vec<_>>::new();
        for pod in
            cluster.pods().filter(|pod| !pod.mirror && !pod.deleting && !pod.phase.is_finished())
        {
            let bare = || Workload { kind: "Pod".into(), name: pod.name.clone() };
            workloads.entry(pod.workload().unwrap_or_else(bare)).or_default().push(pod);
        }
        let whole = Self {
            about: format!("A rehearsal of {}.", location.cluster),
            cluster: location.cluster.to_string(),
            region: location.region.clone(),
            zones: original.zones.len().max(1) as u8,
            groups: fleet.groups.iter().map(|group| original.group(group, criteria)).collect(),
            workloads: workloads
                .into_iter()
                .map(|(owner, pods)| original.workload(&owner, pods))
                .collect(),
            ..Self::default()
        };
        let mut scaled = (1..=100).rev().map(|percent| (whole.scaled(percent), percent));
        scaled.find(|(scenario, _)| scenario.find_mistake().is_none()).ok_or_else(|| {
            match whole.scaled(1).find_mistake().filter(|_| !whole.groups.is_empty()) {
                Some(why) => format!("even when scaled down to 1%, it is no valid scenario: {why}"),
                None => "it has no groups".to_owned(),
            }
        })
    }

    /// Scales every group and workload to `percent`. Each PDB still allows the same number of
    /// disruptions, as far as the smaller workload makes that possible.
    fn scaled(&self, percent: u32) -> Self {
        let (mut scaled, share) =
            (self.clone(), |number: u32| number.saturating_mul(percent).div_ceil(100));
        for group in &mut scaled.groups {
            (group.size, group.outdated, group.warm) =
                (share(group.size), share(group.outdated), share(group.warm));
            group.max = group.max.map(share);
        }
        for workload in &mut scaled.workloads {
            let removed = workload.replicas - share(workload.replicas);
            workload.min_available =
                workload.min_available.map(|least| least.saturating_sub(removed));
            (workload.replicas, workload.unready) =
                (share(workload.replicas), share(workload.unready));
            workload.disks.truncate(workload.replicas as usize);
        }
        scaled
    }
}

impl Original<'_> {
    fn group(&self, group: &Group, criteria: &UpdateCriteria) -> GroupSpec {
        let is_stale = |each: &&_| Status::of(group, each, self.cluster, criteria).0.is_stale();
        let (size, used) =
            (group.members().count() as u32, group.members().map(|each| each.zone.as_str()));
        let used: BTreeSet<_> = used.chain(group.zones.iter().map(String::as_str)).collect();
        let zones = self.zones.iter().zip(1..).filter(|((zone, _), _)| used.contains(zone));
        let zones: Vec<_> = zones.map(|(_, number)| number).collect();
        let is_pool = group.manager == Some(Manager::Aks);
        GroupSpec {
            name: group.name.to_string(),
            role: group.role,
            kind: if is_pool { crate::groups::azure_vmss::UNIFORM } else { group.kind.clone() },
            size,
            outdated: group.members().filter(is_stale).count() as u32,
            warm: group.instances.iter().filter(|each| each.lifecycle == Lifecycle::Warm).count()
                as u32,
            max: Some(group.max).filter(|max| *max > size && group.capabilities.has_limits()),
            machine_type: group.members().find_map(|each| each.machine_type.clone()),
            managed_by: group.manager,
            balancer: (!group.balancers.is_empty()).then_some(DEREGISTRATION),
            zones: if zones.len() < self.zones.len() { zones } else { Vec::new() },
            ..GroupSpec::default()
        }
    }

    fn workload(&self, owner: &Workload, mut pods: Vec<&Pod>) -> WorkloadSpec {
        pods.sort_by_key(|pod| (pod.name.name.len(), &pod.name));
        let (first, name) = (pods[0], owner.name.to_string());
        let kind = match &*owner.kind {
            "DaemonSet" => {
                return WorkloadSpec {
                    name,
                    kind: Kind::DaemonSet,
                    criticality: first.criticality,
                    ..WorkloadSpec::default()
                };
            }
            "StatefulSet" => Kind::StatefulSet,
            "Pod" => Kind::Pod,
            _ => Kind::Deployment,
        };
        let ready = pods.iter().filter(|pod| pod.ready).count() as u32;
        // A PDB can cover several workloads, so its own minimum cannot be copied. Choose the
        // minimum that allows the same number of disruptions.
        let least = |budget: &Pdb| (ready + budget.required).saturating_sub(budget.healthy);
        let takes =
            |node: &Node| first.needs.selects(node) && first.needs.untolerated(node).is_none();
        let is_restricted =
            self.samples.iter().any(|(group, node)| takes(node) != (group.role == Role::Node));
        let allowed_groups = self.samples.iter().filter(|(_, node)| is_restricted && takes(node));
        WorkloadSpec {
            name,
            kind,
            replicas: pods.len() as u32,
            unready: pods.len() as u32 - ready,
            min_available: self.cluster.budgets_of(first).map(least).max(),
            criticality: first.criticality,
            local_data: first.local_data,
            recreate: self
                .cluster
                .controller(owner)
                .is_some_and(|it| kind == Kind::Deployment && it.updates != UpdateStrategy::Surge),
            volume: (!first.claims.is_empty()).then_some(DETACHMENT),
            disks: pods.iter().map_while(|pod| self.zone_of_disk(pod)).collect(),
            groups: allowed_groups.map(|(group, _)| group.name.to_string()).collect(),
            ..WorkloadSpec::default()
        }
    }

    fn zone_of_disk(&self, pod: &Pod) -> Option<u8> {
        let reach =
            pod.claims.iter().find_map(|claim| self.cluster.volume(claim)?.reach.as_ref())?;
        let mut zones = self
            .zones
            .iter()
            .zip(1..)
            .filter(|((_, node), _)| node.is_some_and(|node| reach.admits(node)));
        zones.next().map(|(_, number)| number).filter(|_| zones.next().is_none())
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::{
        cluster::Listing,
        sim::{state::SimGroup, state::State},
    };

    fn captured(text: &str) -> (Scenario, u32) {
        let parse = |text: &str| {
            crate::yaml::parse::<Scenario>("scenario", text.as_bytes()).unwrap().remove(0)
        };
        let (state, mut cluster) =
            (State::new(parse(text), 1, Timestamp::UNIX_EPOCH), ClusterView::default());
        Listing::ALL.into_iter().for_each(|listing| cluster.apply(state.list(listing)));
        let fleet = Fleet::of(state.groups.iter().map(SimGroup::read).collect());
        let (scenario, percent) = Scenario::capture(
            &ClusterLocation::default(),
            &fleet,
            &cluster,
            &UpdateCriteria::default(),
        )
        .unwrap();
        let saved = serde_saphyr::to_string(&scenario).unwrap();
        assert!(!saved.contains('\x1b'));
        (parse(&saved), percent)
    }

    #[test]
    fn what_decides_a_drain_survives_saving() {
        let (scenario, percent) = captured(
            r#"{groups: [{name: "a\e", size: 3, outdated: 2}, {name: "no", size: 1, zones: [2]}], workloads: [
                {name: a/db, kind: StatefulSet, replicas: 3, disks: [3, 1, 2]}, {name: b/gpu, replicas: 4, unready: 1, minAvailable: 3, groups: ["no"]}]}"#,
        );
        let ([first, second], [gpu, db]) = (&scenario.groups[..], &scenario.workloads[..]) else {
            panic!("{scenario:?}")
        };
        assert_eq!(
            (percent, &*first.name, first.outdated, &*second.zones),
            (100, "a\x1b", 2, &[2][..])
        );
        assert_eq!(
            (&*db.disks, gpu.unready, gpu.min_available, gpu.groups.concat()),
            (&[3, 1, 2][..], 1, Some(3), "no".to_owned())
        );
    }

    #[test]
    fn a_fleet_past_the_limits_is_scaled_down_with_its_budgets() {
        let (scenario, percent) = captured(
            "{groups: [{name: a, size: 10, outdated: 5, warm: 990}], workloads: [{name: web, replicas: 10, minAvailable: 9}]}",
        );
        let (group, web) = (&scenario.groups[0], &scenario.workloads[0]);
        assert_eq!(
            (percent, group.size, group.outdated, web.replicas, web.min_available),
            (50, 5, 3, 5, Some(4))
        );
    }

    #[test]
    fn a_fleet_that_cannot_be_captured_is_told_the_real_reason() {
        let text = "{groups: [{name: a, size: 1}]}";
        let scenario =
            crate::yaml::parse::<Scenario>("scenario", text.as_bytes()).unwrap().remove(0);
        let mut group = State::new(scenario, 1, Timestamp::UNIX_EPOCH).groups[0].read();
        group.kind = crate::fleet::GroupKind::new("other");
        let result = Scenario::capture(
            &ClusterLocation::default(),
            &Fleet::of(vec![group]),
            &ClusterView::default(),
            &UpdateCriteria::default(),
        );
        assert!(result.unwrap_err().contains("group a has the kind `other`"));
    }
}
