//! Where a drain's pods went, and how low their workloads fell.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{DrainList, Lane, forecast::verdict, state::Eviction};
use crate::fleet::{ClusterView, Node, NodeName, Pod, PodRef, Workload};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trail {
    pub arrivals: Vec<Arrival>,
    /// The fewest Ready pods that each workload was seen with.
    pub lowest: Vec<(Workload, u32)>,
}

/// A new pod of a moved pod's owner.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arrival {
    pub owner: Workload,
    pub pod: PodRef,
    pub node: NodeName,
}

#[derive(Clone, Debug)]
pub struct Departure {
    pub pod: PodRef,
    pub owner: Option<Workload>,
    pub at: Timestamp,
}

impl Trail {
    pub fn lower(&mut self, workload: Workload, ready: u32) {
        match self.lowest.iter_mut().find(|(known, _)| *known == workload) {
            Some((_, lowest)) => *lowest = ready.min(*lowest),
            None => self.lowest.push((workload, ready)),
        }
    }

    pub fn absorb(&mut self, other: &Self) {
        let news = other.beyond(self);
        self.arrivals.extend(news.arrivals);
        news.lowest.into_iter().for_each(|(workload, ready)| self.lower(workload, ready));
    }

    /// What `known` does not say yet.
    pub fn beyond(&self, known: &Self) -> Self {
        let is_lower = |(workload, ready): &&(Workload, u32)| {
            !known.lowest.iter().any(|(other, lowest)| other == workload && lowest <= ready)
        };
        Self {
            arrivals: self
                .arrivals
                .iter()
                .filter(|each| !known.arrivals.contains(each))
                .cloned()
                .collect(),
            lowest: self.lowest.iter().filter(is_lower).cloned().collect(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodWay {
    pub pod: PodRef,
    pub owner: Option<Workload>,
    pub way: Way,
    pub why: String,
    pub fix: Option<String>,
    pub evicted_at: Option<Timestamp>,
    /// Kubernetes does not say which new pod stands for which old one, so they are paired in order.
    pub successor: Option<Arrival>,
}

/// What needs a person comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Way {
    Rejected,
    Waiting,
    Evicting,
    /// Gone, with no new pod on a Node.
    Evicted,
    Starting,
    Landed,
    /// Nobody has asked it to go yet.
    Running,
    Stays,
}

/// Every pod that is on the Node, or that the lane has moved off it.
pub fn ways(
    node: Option<&Node>,
    lane: Option<(&Lane, &Trail)>,
    cluster: &ClusterView,
    now: Timestamp,
) -> Vec<PodWay> {
    let mut arrivals = lane.map(|(_, trail)| trail.arrivals.clone()).unwrap_or_default();
    let departures = lane.map_or(&[][..], |(lane, _)| &lane.departures);
    let departed = |departure: &Departure| {
        let heirs = arrivals
            .iter()
            .enumerate()
            .filter(|(_, each)| Some(&each.owner) == departure.owner.as_ref());
        let is_spoken_for =
            |each: &Arrival| departures.iter().any(|gone| gone.pod.name == each.pod.name);
        let heir =
            heirs.filter(|(_, each)| each.pod.name == departure.pod.name || !is_spoken_for(each));
        let successor = heir.map(|(index, _)| index).next().map(|index| arrivals.remove(index));
        let (way, why) = whereabouts(departure, successor.as_ref(), cluster);
        let Departure { pod, owner, at } = departure.clone();
        PodWay { pod, owner, way, why, fix: None, evicted_at: Some(at), successor }
    };
    let mut ways: Vec<_> = departures.iter().map(departed).collect();

    let here = node.into_iter().flat_map(|node| cluster.pods_on(&node.name));
    let pods = DrainList::of(
        here.filter(|pod| departures.iter().all(|gone| gone.pod.uid != pod.uid)),
        cluster,
    );
    let plain = |pod: &Pod, way, why: &str| PodWay {
        pod: pod.reference(),
        owner: pod.owner.clone(),
        way,
        why: why.to_owned(),
        fix: None,
        evicted_at: None,
        successor: None,
    };
    ways.extend(pods.staying.iter().map(|pod| {
        plain(pod, Way::Stays, if pod.mirror { "a static pod" } else { "a DaemonSet's pod" })
    }));
    ways.extend(pods.finished.iter().map(|pod| plain(pod, Way::Stays, "it has finished")));
    ways.extend(pods.leaving.iter().map(|pod| {
        let verdict = verdict(pod, cluster, now);
        let draining =
            lane.map(|(lane, _)| lane).filter(|lane| lane.listed.is_some() && lane.fate.is_none());
        let way = match draining.map(|lane| lane.evictions.get(&pod.uid)) {
            _ if pod.deleting => plain(pod, Way::Evicting, "it is shutting down"),
            Some(Some(Eviction::Rejected(fault))) => plain(pod, Way::Rejected, &fault.message),
            Some(_) => plain(pod, Way::Waiting, &verdict.why),
            None if pod.ready => plain(pod, Way::Running, &verdict.why),
            None => plain(
                pod,
                Way::Running,
                &format!("Not ready ({}). {}", pod.why_unready(), verdict.why),
            ),
        };
        PodWay { fix: verdict.fix, ..way }
    }));
    ways.sort_by(|a, b| (a.way, &a.pod.name).cmp(&(b.way, &b.pod.name)));
    ways
}

fn whereabouts(
    departure: &Departure,
    successor: Option<&Arrival>,
    cluster: &ClusterView,
) -> (Way, String) {
    let is_still_there = cluster.pod(&departure.pod.uid).is_some();
    let Some(Arrival { pod, node, .. }) = successor else {
        let mut unready = departure.owner.iter().flat_map(|owner| cluster.unready_pods_of(owner));
        return match unready.find(|pod| pod.node.is_none()) {
            Some(pod) => {
                (Way::Evicted, format!("{} has no Node ({})", pod.name.name, pod.why_unready()))
            }
            None if is_still_there => (Way::Evicting, "it is shutting down".to_owned()),
            None => (Way::Evicted, "no new pod was seen".to_owned()),
        };
    };
    match cluster.pod(&pod.uid).filter(|pod| pod.is_unready()) {
        Some(new) => {
            (Way::Starting, format!("on {node} as {} ({})", pod.name.name, new.why_unready()))
        }
        None => (Way::Landed, format!("on {node} as {}", pod.name.name)),
    }
}
