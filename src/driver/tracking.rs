//! Following a drain's pods. What is seen goes into the journal beside records that are due anyway.

use std::collections::BTreeSet;

use super::session::Session;
use crate::{
    fleet::{ClusterUpdate, Delta},
    roll::{Arrival, Event, Lane, Trail},
};

impl Session {
    pub(super) fn apply_and_track(&mut self, update: ClusterUpdate) {
        let (ClusterUpdate::Pods(Delta::Put(pod) | Delta::Remove(pod)), Some(log)) =
            (&update, &self.log)
        else {
            return self.world.cluster.apply(update);
        };
        let (roll, is_gone) = (log.roll(), matches!(update, ClusterUpdate::Pods(Delta::Remove(_))));
        let lanes = || roll.lanes().map(|(_, lane)| lane);
        let was_placed = self.world.cluster.pod(&pod.uid).is_some_and(|known| known.node.is_some());
        if let Some((owner, node)) =
            pod.owner.as_ref().zip(pod.node.as_ref()).filter(|_| !was_placed && !is_gone)
        {
            let is_owed_one = |lane: &&Lane| {
                let listed = lane.listed.as_ref().and_then(|owners| owners.get(&pod.owner));
                let arrived = || {
                    let seen = self.trails.get(&lane.opened).into_iter().chain([&lane.trail]);
                    let own =
                        seen.flat_map(|trail| &trail.arrivals).filter(|each| each.owner == *owner);
                    own.map(|each| &each.pod.uid).collect::<BTreeSet<_>>().len()
                };
                listed.is_some_and(|listed| arrived() < *listed as usize)
            };
            if let Some(lane) = lanes().find(is_owed_one) {
                let arrival =
                    Arrival { owner: owner.clone(), pod: pod.reference(), node: node.clone() };
                self.trails.entry(lane.opened).or_default().arrivals.push(arrival);
            }
        }
        let weakened = (is_gone || !pod.is_serving()).then(|| pod.workload()).flatten();
        self.world.cluster.apply(update);
        if let Some(workload) = weakened {
            for lane in lanes().filter(|lane| lane.ready_before.contains_key(&workload)) {
                let ready = self.world.cluster.serving(&workload);
                self.trails.entry(lane.opened).or_default().lower(workload.clone(), ready);
            }
        }
        self.trails.retain(|opened, _| lanes().any(|lane| lane.opened == *opened));
    }

    /// What the journal has, and what has been seen since.
    pub(super) fn trail_of(&self, lane: &Lane) -> Trail {
        let mut trail = lane.trail.clone();
        self.trails.get(&lane.opened).inspect(|seen| trail.absorb(seen));
        trail
    }

    pub(super) fn record_trails_before(&mut self, event: &Event) {
        use Event::{Held, LaneClosed, Paused, StageEnded, Stopped};
        if !matches!(
            event,
            StageEnded { .. } | LaneClosed { .. } | Held { .. } | Paused { .. } | Stopped { .. }
        ) {
            return;
        }
        let lanes = self.unfinished().into_iter().flat_map(|roll| roll.lanes());
        let news = lanes.filter_map(|(_, lane)| {
            let trail = self.trails.get(&lane.opened)?.beyond(&lane.trail);
            (trail != Trail::default())
                .then(|| Event::Traced { instance: lane.id().clone(), trail })
        });
        news.collect::<Vec<_>>().into_iter().for_each(|event| self.record(event));
    }
}
