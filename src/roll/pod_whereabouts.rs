//! Where each pod of a drained Node is now, in words.

use jiff::Timestamp;

use super::{
    DrainList, MachineRun,
    forecast::verdict,
    pod_moves::{Arrival, PodMoves, RemovedPod},
    state::Eviction,
};
use crate::fleet::{ClusterView, Node, Pod, PodRef, Workload};

#[derive(Clone, Debug, PartialEq)]
pub struct PodMove {
    pub pod: PodRef,
    pub owner: Option<Workload>,
    pub way: MoveState,
    pub why: String,
    pub fix: Option<String>,
    pub evicted_at: Option<Timestamp>,
    /// The pod that replaced this one. Kubernetes does not record which new pod replaces which old
    /// pod, so they are paired in order.
    pub successor: Option<Arrival>,
}

/// The variants are in display order: those that need a person's attention come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MoveState {
    Rejected,
    Waiting,
    Evicting,
    /// The pod was evicted, and no replacement pod has been scheduled.
    Evicted,
    Starting,
    Moved,
    /// The pod's eviction has not been requested yet.
    Running,
    Stays,
}

/// Lists every pod that is on the Node, or that the machine run has evicted from it.
pub fn moves_of_pods(
    node: Option<&Node>,
    machine_run: Option<(&MachineRun, &PodMoves)>,
    cluster: &ClusterView,
    now: Timestamp,
) -> Vec<PodMove> {
    let mut arrivals =
        machine_run.map(|(_, pod_moves)| pod_moves.arrivals.clone()).unwrap_or_default();
    let departures = machine_run.map_or(&[][..], |(machine_run, _)| &machine_run.drain.departures);
    let departed = |departure: &RemovedPod| {
        let same_owner = arrivals
            .iter()
            .enumerate()
            .filter(|(_, each)| Some(&each.owner) == departure.owner.as_ref());
        let matches_a_departure =
            |each: &Arrival| departures.iter().any(|gone| gone.pod.name == each.pod.name);
        let candidates = same_owner
            .filter(|(_, each)| each.pod.name == departure.pod.name || !matches_a_departure(each));
        let successor =
            candidates.map(|(index, _)| index).next().map(|index| arrivals.remove(index));
        let (way, why) = whereabouts(departure, successor.as_ref(), cluster);
        let RemovedPod { pod, owner, at } = departure.clone();
        PodMove { pod, owner, way, why, fix: None, evicted_at: Some(at), successor }
    };
    let mut moves_of_pods: Vec<_> = departures.iter().map(departed).collect();

    let here = node.into_iter().flat_map(|node| cluster.pods_on(&node.name));
    let pods = DrainList::of(
        here.filter(|pod| departures.iter().all(|gone| gone.pod.uid != pod.uid)),
        cluster,
    );
    let left = machine_run.map(|(machine_run, _)| &machine_run.drain.left);
    let pods = pods.leave(|pod| left?.get(&pod.uid).copied());
    let plain = |pod: &Pod, way, why: &str| PodMove {
        pod: pod.reference(),
        owner: pod.owner.clone(),
        way,
        why: why.to_owned(),
        fix: None,
        evicted_at: None,
        successor: None,
    };
    moves_of_pods.extend(pods.staying.iter().map(|pod| {
        plain(pod, MoveState::Stays, if pod.mirror { "a static pod" } else { "a DaemonSet's pod" })
    }));
    moves_of_pods.extend(
        pods.left.iter().map(|(pod, because)| plain(pod, MoveState::Stays, &because.to_string())),
    );
    moves_of_pods
        .extend(pods.finished.iter().map(|pod| plain(pod, MoveState::Stays, "it has finished")));
    moves_of_pods.extend(pods.must_be_gone.iter().map(|pod| {
        let verdict = verdict(pod, cluster, now);
        let draining = machine_run.map(|(machine_run, _)| machine_run).filter(|machine_run| {
            machine_run.drain.listed.is_some() && machine_run.result.is_none()
        });
        let way = match draining.map(|machine_run| machine_run.drain.evictions.get(&pod.uid)) {
            _ if pod.deleting => plain(pod, MoveState::Evicting, "it is shutting down"),
            Some(Some(Eviction::Rejected(fault))) => {
                plain(pod, MoveState::Rejected, &fault.message)
            }
            Some(Some(Eviction::Refused { denial: Some(why), .. })) => {
                plain(pod, MoveState::Waiting, why)
            }
            Some(_) => plain(pod, MoveState::Waiting, &verdict.why),
            None if pod.ready => plain(pod, MoveState::Running, &verdict.why),
            None => plain(
                pod,
                MoveState::Running,
                &format!("Not ready ({}). {}", pod.why_unready(), verdict.why),
            ),
        };
        PodMove { fix: verdict.fix, ..way }
    }));
    moves_of_pods.sort_by(|a, b| (a.way, &a.pod.name).cmp(&(b.way, &b.pod.name)));
    moves_of_pods
}

fn whereabouts(
    departure: &RemovedPod,
    successor: Option<&Arrival>,
    cluster: &ClusterView,
) -> (MoveState, String) {
    let is_still_there = cluster.pod(&departure.pod.uid).is_some();
    let Some(Arrival { pod, node, .. }) = successor else {
        let mut unready = departure.owner.iter().flat_map(|owner| cluster.unready_pods_of(owner));
        return match unready.find(|pod| pod.node.is_none()) {
            Some(pod) => (
                MoveState::Evicted,
                format!("{} has no Node ({})", pod.name.name, pod.why_unready()),
            ),
            None if is_still_there => (MoveState::Evicting, "it is shutting down".to_owned()),
            None => (MoveState::Evicted, "no new pod was seen".to_owned()),
        };
    };
    match cluster.pod(&pod.uid).filter(|pod| pod.is_unready()) {
        Some(new) => {
            (MoveState::Starting, format!("on {node} as {} ({})", pod.name.name, new.why_unready()))
        }
        None => (MoveState::Moved, format!("on {node} as {}", pod.name.name)),
    }
}
