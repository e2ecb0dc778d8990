//! Tracks where the pods of a drain move to. The moves are written to the journal only together
//! with records that would be written anyway.

use std::collections::BTreeSet;

use super::state::RollProcess;
use crate::{
    fleet::{ClusterUpdate, Delta},
    roll::{Arrival, Event, MachineRun, PodMoves},
};

impl RollProcess {
    pub(super) fn apply_and_track(&mut self, update: ClusterUpdate) {
        let (ClusterUpdate::Pods(Delta::Put(pod) | Delta::Remove(pod)), Some(log)) =
            (&update, &self.journal.log)
        else {
            return self.world.cluster.apply(update);
        };
        let (roll, is_gone) = (log.roll(), matches!(update, ClusterUpdate::Pods(Delta::Remove(_))));
        let machine_runs = || roll.machine_runs().map(|(_, machine_run)| machine_run);
        let was_placed = self.world.cluster.pod(&pod.uid).is_some_and(|known| known.node.is_some());
        if let Some((owner, node)) =
            pod.owner.as_ref().zip(pod.node.as_ref()).filter(|_| !was_placed && !is_gone)
        {
            let awaits_replacement_pod = |machine_run: &&MachineRun| {
                let listed =
                    machine_run.drain.listed.as_ref().and_then(|owners| owners.get(&pod.owner));
                // An extra pod arrives before the drain lists the pods to evict.
                let is_extra = || {
                    let orphans = roll.cluster_changes.orphans.iter();
                    let mut own =
                        orphans.filter(|(_, orphan)| orphan.instance == *machine_run.id());
                    own.any(|(old, _)| {
                        self.world.cluster.pod(&old.uid).is_some_and(|old| old.owner == pod.owner)
                    })
                };
                let listed = listed.or_else(|| is_extra().then_some(&1));
                let arrived = || {
                    let seen = self
                        .journal
                        .pod_moves
                        .get(&machine_run.opened)
                        .into_iter()
                        .chain([&machine_run.drain.pod_moves]);
                    let own = seen
                        .flat_map(|pod_moves| &pod_moves.arrivals)
                        .filter(|each| each.owner == *owner);
                    own.map(|each| &each.pod.uid).collect::<BTreeSet<_>>().len()
                };
                listed.is_some_and(|listed| arrived() < *listed as usize)
            };
            if let Some(machine_run) = machine_runs().find(awaits_replacement_pod) {
                let arrival =
                    Arrival { owner: owner.clone(), pod: pod.reference(), node: node.clone() };
                self.journal
                    .pod_moves
                    .entry(machine_run.opened)
                    .or_default()
                    .arrivals
                    .push(arrival);
            }
        }
        let weakened = (is_gone || !pod.is_serving()).then(|| pod.workload()).flatten();
        self.world.cluster.apply(update);
        if let Some(workload) = weakened {
            for machine_run in machine_runs()
                .filter(|machine_run| machine_run.drain.ready_before.contains_key(&workload))
            {
                let ready = self.world.cluster.serving(&workload);
                self.journal
                    .pod_moves
                    .entry(machine_run.opened)
                    .or_default()
                    .lower(workload.clone(), ready);
            }
        }
        self.journal
            .pod_moves
            .retain(|opened, _| machine_runs().any(|machine_run| machine_run.opened == *opened));
    }

    /// Returns the pod moves in the journal, together with those seen since they were recorded.
    pub(super) fn pod_moves_of(&self, machine_run: &MachineRun) -> PodMoves {
        let mut pod_moves = machine_run.drain.pod_moves.clone();
        self.journal.pod_moves.get(&machine_run.opened).inspect(|seen| pod_moves.absorb(seen));
        pod_moves
    }

    pub(super) fn record_pod_moves_before(&mut self, event: &Event) {
        use Event::{Held, MachineEnded, Paused, StageEnded, Stopped};
        if !matches!(
            event,
            StageEnded { .. } | MachineEnded { .. } | Held { .. } | Paused { .. } | Stopped { .. }
        ) {
            return;
        }
        let machine_runs = self.unfinished().into_iter().flat_map(|roll| roll.machine_runs());
        let events = machine_runs.filter_map(|(_, machine_run)| {
            let pod_moves = self
                .journal
                .pod_moves
                .get(&machine_run.opened)?
                .beyond(&machine_run.drain.pod_moves);
            (pod_moves != PodMoves::default())
                .then(|| Event::PodMovesSeen { instance: machine_run.id().clone(), pod_moves })
        });
        events.collect::<Vec<_>>().into_iter().for_each(|event| self.record(event));
    }
}
