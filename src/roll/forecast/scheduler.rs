//! Simulates the required rules of the Kubernetes scheduler, on a model of the cluster in which
//! pods can be moved and Nodes added.

use std::{
    borrow::Cow,
    cell::{Cell, OnceCell, RefCell},
    collections::BTreeMap,
    ptr,
    rc::Rc,
};

use super::{
    neighbours::PlanEnvironment,
    scheduler_model::{FitFailure, Neighbours, NodeIndex, SchedulerModel, Spot, State, occupies},
};
use crate::fleet::{ClusterView, Node, NodeMarker, NodeName, Pod, Resources};

/// In a cluster with more Nodes than this, a search stops once `ENOUGH_FITS` Nodes fit. The real
/// scheduler also stops early in a large cluster.
const LARGE: usize = 100;
const ENOUGH_FITS: usize = 4;

impl<'a> SchedulerModel<'a> {
    pub fn of(cluster: &'a ClusterView) -> Self {
        let spot = |node: &'a Node| Spot {
            state: if node.is_ready() && !node.has(NodeMarker::Cordon) {
                State::Open
            } else {
                State::Closed
            },
            node: Cow::Borrowed(node),
            pods_on: OnceCell::new(),
            used: OnceCell::new(),
        };
        Self {
            cluster,
            spots: cluster.nodes().map(spot).collect(),
            by_name: cluster.nodes().enumerate().map(|(index, node)| (&node.name, index)).collect(),
            node_indexes: RefCell::default(),
            neighbours: Neighbours::default(),
        }
    }

    pub fn find(&self, name: &NodeName) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    /// Makes the Node unschedulable in the model.
    pub fn close(&mut self, name: &NodeName) {
        if let Some(spot) = self.find(name) {
            self.set(spot, State::Closed);
        }
    }

    pub fn node(&self, spot: usize) -> &Node {
        &self.spots[spot].node
    }

    pub(super) fn state(&self, spot: usize) -> State {
        self.spots[spot].state
    }

    pub(super) fn size(&self) -> usize {
        self.spots.len()
    }

    pub fn set(&mut self, spot: usize, state: State) {
        self.spots[spot].state = state;
    }

    /// Adds a Node that is not launched yet, with the DaemonSet pods that it will run.
    pub fn add(&mut self, node: Node, daemons: Vec<&'a Pod>) -> usize {
        self.spots.push(Spot {
            node: Cow::Owned(node),
            state: State::Open,
            pods_on: daemons.into(),
            used: OnceCell::new(),
        });
        self.spots.len() - 1
    }

    pub fn pods_on(&self, spot: usize) -> &[&'a Pod] {
        let Spot { node, pods_on, .. } = &self.spots[spot];
        pods_on.get_or_init(|| self.cluster.pods_on(&node.name).filter(occupies).collect())
    }

    pub(super) fn node_index(&self, pod: &Pod) -> NodeIndex {
        let as_found = || Rc::new(Cell::new(pod.node.as_ref().and_then(|name| self.find(name))));
        self.node_indexes.borrow_mut().entry(pod).or_insert_with(as_found).clone()
    }

    pub(super) fn home(&self, node_index: &NodeIndex) -> Option<usize> {
        node_index.get().filter(|spot| self.spots[*spot].state != State::Gone)
    }

    /// Moves the pod to the Node with index `to`. With `None`, the pod is on no Node.
    pub fn put(&mut self, pod: &'a Pod, to: Option<usize>) {
        let node_index = self.node_index(pod);
        for spot in self.home(&node_index).into_iter().chain(to) {
            self.pods_on(spot);
            self.spots[spot].used.take();
            if let Some(pods_on) = self.spots[spot].pods_on.get_mut() {
                pods_on.retain(|other_pod| !ptr::eq(*other_pod, pod));
                pods_on.extend((Some(spot) == to).then_some(pod));
            }
        }
        node_index.set(to);
    }

    /// Returns `first_choice` if the pod fits there, or else the fitting Node with the most free
    /// resources. If no Node fits, returns how many Nodes were rejected for each reason.
    pub fn place(
        &self,
        pod: &'a Pod,
        first_choice: Option<usize>,
    ) -> Result<usize, BTreeMap<FitFailure, usize>> {
        let around = self.placement_context(pod);
        if let Some(spot) =
            first_choice.filter(|spot| self.fit_failure(pod, *spot, &around).is_none())
        {
            return Ok(spot);
        }
        let (mut best, mut refusals) = (None, BTreeMap::new());
        let (is_large, last, mut fits) =
            (self.by_name.len() > LARGE, self.spots.len().saturating_sub(1), 0);
        // In a large cluster the search stops early, so start with the newest Nodes, which have the
        // most free resources.
        let spots = (0..self.spots.len()).map(|spot| if is_large { last - spot } else { spot });
        for spot in spots.filter(|spot| self.spots[*spot].state != State::Gone) {
            if fits == ENOUGH_FITS && is_large {
                break;
            }
            match self.fit_failure(pod, spot, &around) {
                Some(fit_failure) => *refusals.entry(fit_failure).or_default() += 1,
                None if pod.needs.requests.is_empty() && self.pods_on(spot).is_empty() => {
                    return Ok(spot);
                }
                None => (best, fits) = (best.max(Some((self.free_score(spot), spot))), fits + 1),
            }
        }
        best.map(|(_, spot)| spot).ok_or(refusals)
    }

    fn used(&self, spot: usize, resource: &str) -> i64 {
        let used = self.spots[spot].used.get_or_init(|| {
            let mut used = Vec::<(&str, i64)>::new();
            for (name, amount) in
                self.pods_on(spot).iter().flat_map(|other_pod| &other_pod.needs.requests)
            {
                match used.iter_mut().find(|(known, _)| known == name) {
                    Some((_, sum)) => *sum = sum.saturating_add(*amount),
                    None => used.push((name, *amount)),
                }
            }
            used
        });
        used.iter().find(|(name, _)| *name == resource).map_or(0, |(_, sum)| *sum)
    }

    /// Scores a Node as the scheduler does: its percentage of free CPU plus that of free memory.
    fn free_score(&self, spot: usize) -> i64 {
        let share = |resource| {
            let whole = *self.node(spot).allocatable.get(resource)?;
            (whole - self.used(spot, resource)).checked_div(whole / 100)
        };
        share("cpu").unwrap_or(0) + share("memory").unwrap_or(0)
    }

    fn shortage(&self, spot: usize, requests: &Resources) -> Option<String> {
        let allocatable = &self.node(spot).allocatable;
        if allocatable
            .get("pods")
            .is_some_and(|most| self.pods_on(spot).len() as i64 >= most / 1000)
        {
            return Some("pod slots".to_owned());
        }
        let is_short = |(name, amount): &(&String, &i64)| {
            self.used(spot, name).saturating_add(**amount)
                > allocatable.get(*name).copied().unwrap_or(0)
        };
        requests.iter().find(is_short).map(|(name, _)| name.clone())
    }

    fn fit_failure(&self, pod: &Pod, spot: usize, around: &PlanEnvironment) -> Option<FitFailure> {
        let (node, needs) = (self.node(spot), &*pod.needs);
        let mut volumes = pod.claims.iter().filter_map(|claim| self.cluster.volume(claim));
        let taken = || self.pods_on(spot).iter().flat_map(|other_pod| &other_pod.needs.host_ports);
        None.or((self.spots[spot].state != State::Open).then_some(FitFailure::Closed))
            .or_else(|| needs.untolerated(node).map(|taint| FitFailure::Taint(taint.key.clone())))
            .or_else(|| (!needs.selects(node)).then_some(FitFailure::Selector))
            .or_else(|| {
                volumes
                    .find(|each| each.reach.as_ref().is_some_and(|reach| !reach.admits(node)))
                    .map(|each| FitFailure::Volume(each.name.clone()))
            })
            .or_else(|| {
                needs
                    .host_ports
                    .iter()
                    .find(|port| taken().any(|other| port.clashes_with(other)))
                    .map(|port| FitFailure::Port(port.number))
            })
            .or_else(|| self.shortage(spot, &needs.requests).map(FitFailure::Short))
            .or_else(|| around.fit_failure(spot))
    }
}
