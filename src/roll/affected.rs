//! The workloads that a roll has moved or will move, and how available each one is.

use std::collections::{BTreeMap, BTreeSet};

use super::{DrainList, MachineRun, PodMoves, Roll};
use crate::fleet::{ClusterView, NodeName, Pdb, Workload};

#[derive(Clone, Debug, PartialEq)]
pub struct AffectedWorkload {
    pub workload: Workload,
    pub ready: u32,
    /// `None` until one of its pods is on a Node that is being drained.
    pub ready_before: Option<u32>,
    pub lowest_ready: Option<u32>,
    /// How many of its pods are still on the Nodes to drain.
    pub to_move: u32,
    pub budget: Option<Pdb>,
}

impl AffectedWorkload {
    pub fn is_short(&self) -> bool {
        self.ready_before.is_some_and(|before| self.ready < before)
    }
}

impl Roll {
    /// Each workload's Ready pods before the drain, without a second replica that the roll itself added.
    pub(super) fn ready_before<'a>(
        &'a self,
        machine_run: &'a MachineRun,
    ) -> impl Iterator<Item = (&'a Workload, u32)> + Clone {
        let changes = &self.cluster_changes;
        machine_run.drain.ready_before.iter().map(move |(workload, ready)| {
            let was_scaled = changes.scaled.contains_key(&workload.name)
                || changes
                    .scaled_before
                    .contains(&(workload.name.clone(), machine_run.id().clone()));
            (workload, if was_scaled { (*ready).min(1) } else { *ready })
        })
    }
}

/// Lists the workloads with pods on `nodes`, and those that the machine runs have drained. Those that lack
/// Ready pods come first. `machine_runs` must be in the order in which they began.
pub fn affected_workloads<'a>(
    roll: Option<&'a Roll>,
    nodes: impl Iterator<Item = &'a NodeName>,
    machine_runs: impl Iterator<Item = (&'a MachineRun, PodMoves)>,
    cluster: &ClusterView,
) -> Vec<AffectedWorkload> {
    let mut to_move = BTreeMap::<Workload, u32>::new();
    for node in nodes.collect::<BTreeSet<_>>() {
        let pods = DrainList::of(cluster.pods_on(node), cluster).must_be_gone;
        for workload in pods.iter().filter(|pod| !pod.deleting).filter_map(|pod| pod.workload()) {
            *to_move.entry(workload).or_default() += 1;
        }
    }
    let (mut before, mut lowest) = (BTreeMap::new(), BTreeMap::<Workload, u32>::new());
    for (machine_run, pod_moves) in machine_runs {
        for (workload, ready) in roll.into_iter().flat_map(|roll| roll.ready_before(machine_run)) {
            before.entry(workload).or_insert(ready);
        }
        for (workload, ready) in pod_moves.lowest {
            lowest.entry(workload).and_modify(|it| *it = ready.min(*it)).or_insert(ready);
        }
    }
    let describe = |workload: &Workload| {
        let (ready, ready_before) = (cluster.serving(workload), before.get(workload).copied());
        AffectedWorkload {
            workload: workload.clone(),
            ready,
            ready_before,
            lowest_ready: ready_before.map(|before| {
                before.min(ready).min(lowest.get(workload).copied().unwrap_or(ready))
            }),
            to_move: to_move.get(workload).copied().unwrap_or(0),
            budget: cluster.pods_of(workload).next().and_then(|pod| cluster.pdb_of(pod)).cloned(),
        }
    };
    let all: BTreeSet<_> = to_move.keys().chain(before.keys().copied()).collect();
    let mut all: Vec<_> = all.into_iter().map(describe).collect();
    all.sort_by_key(|each| {
        (
            !each.is_short(),
            each.budget.as_ref().is_none_or(|it| it.allowed > 0),
            each.ready_before.is_none(),
        )
    });
    all
}
