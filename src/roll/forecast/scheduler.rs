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
    neighbours::PlacementContext,
    scheduler_model::{
        FitFailure, ModelNode, Neighbours, PodPosition, SchedulerModel, State, occupies,
    },
};
use crate::fleet::{ClusterView, Node, NodeMarker, NodeName, Pod, Resources};

/// In a cluster with more Nodes than this, a search stops once `ENOUGH_FITS` Nodes fit. The real
/// scheduler also stops early in a large cluster.
const LARGE: usize = 100;
const ENOUGH_FITS: usize = 4;
/// Only this many Pending pods are simulated, because each is tried on every new Node.
const MOST_PENDING: usize = 100;
/// When it scores a Node, the scheduler assumes these requests for a pod that states none. They are
/// in thousandths.
const DEFAULT_REQUESTS: [(&str, i64); 2] = [("cpu", 100), ("memory", 200 * 1024 * 1024 * 1000)];

impl<'a> SchedulerModel<'a> {
    pub fn of(cluster: &'a ClusterView) -> Self {
        let model_node = |node: &'a Node| ModelNode {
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
            model_nodes: cluster.nodes().map(model_node).collect(),
            by_name: cluster.nodes().enumerate().map(|(index, node)| (&node.name, index)).collect(),
            pod_positions: RefCell::default(),
            pending: cluster
                .unhealthy_pods()
                .filter(|pod| pod.is_active() && pod.is_unschedulable())
                .take(MOST_PENDING)
                .collect(),
            neighbours: Neighbours::default(),
        }
    }

    pub fn find(&self, name: &NodeName) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    /// Makes the Node unschedulable in the model.
    pub fn close(&mut self, name: &NodeName) {
        if let Some(node_index) = self.find(name) {
            self.set(node_index, State::Closed);
        }
    }

    pub fn node(&self, node_index: usize) -> &Node {
        &self.model_nodes[node_index].node
    }

    pub(super) fn state(&self, node_index: usize) -> State {
        self.model_nodes[node_index].state
    }

    pub(super) fn size(&self) -> usize {
        self.model_nodes.len()
    }

    pub fn set(&mut self, node_index: usize, state: State) {
        self.model_nodes[node_index].state = state;
    }

    /// Adds a Node that is not launched yet, with the DaemonSet pods that it will run.
    pub fn add(&mut self, node: Node, daemons: Vec<&'a Pod>) -> usize {
        self.model_nodes.push(ModelNode {
            node: Cow::Owned(node),
            state: State::Open,
            pods_on: daemons.into(),
            used: OnceCell::new(),
        });
        self.model_nodes.len() - 1
    }

    pub fn pods_on(&self, node_index: usize) -> &[&'a Pod] {
        let ModelNode { node, pods_on, .. } = &self.model_nodes[node_index];
        pods_on.get_or_init(|| self.cluster.pods_on(&node.name).filter(occupies).collect())
    }

    pub(super) fn pod_position(&self, pod: &Pod) -> PodPosition {
        let as_found = || Rc::new(Cell::new(pod.node.as_ref().and_then(|name| self.find(name))));
        self.pod_positions.borrow_mut().entry(pod).or_insert_with(as_found).clone()
    }

    pub(super) fn home(&self, pod_position: &PodPosition) -> Option<usize> {
        pod_position.get().filter(|node_index| self.model_nodes[*node_index].state != State::Gone)
    }

    /// Moves the pod to the Node with index `to`. With `None`, the pod is on no Node.
    pub fn put(&mut self, pod: &'a Pod, to: Option<usize>) {
        let pod_position = self.pod_position(pod);
        for node_index in self.home(&pod_position).into_iter().chain(to) {
            self.pods_on(node_index);
            self.model_nodes[node_index].used.take();
            if let Some(pods_on) = self.model_nodes[node_index].pods_on.get_mut() {
                pods_on.retain(|other_pod| !ptr::eq(*other_pod, pod));
                pods_on.extend((Some(node_index) == to).then_some(pod));
            }
        }
        pod_position.set(to);
    }

    /// Returns `first_choice` if the pod fits there, or else the fitting Node with the most free
    /// resources. If no Node fits, returns how many Nodes were rejected for each reason.
    pub fn place(
        &self,
        pod: &'a Pod,
        first_choice: Option<usize>,
    ) -> Result<usize, BTreeMap<FitFailure, usize>> {
        let around = self.placement_context(pod);
        if let Some(node_index) =
            first_choice.filter(|node_index| self.fit_failure(pod, *node_index, &around).is_none())
        {
            return Ok(node_index);
        }
        let (mut best, mut refusals) = (None, BTreeMap::new());
        let (is_large, last, mut fits) =
            (self.by_name.len() > LARGE, self.model_nodes.len().saturating_sub(1), 0);
        // In a large cluster the search stops early, so start with the newest Nodes, which have the
        // most free resources.
        let model_nodes = (0..self.model_nodes.len())
            .map(|node_index| if is_large { last - node_index } else { node_index });
        for node_index in
            model_nodes.filter(|node_index| self.model_nodes[*node_index].state != State::Gone)
        {
            if fits == ENOUGH_FITS && is_large {
                break;
            }
            match self.fit_failure(pod, node_index, &around) {
                Some(fit_failure) => *refusals.entry(fit_failure).or_default() += 1,
                None if pod.needs.requests.is_empty() && self.pods_on(node_index).is_empty() => {
                    return Ok(node_index);
                }
                None => {
                    (best, fits) =
                        (best.max(Some((self.free_score(node_index), node_index))), fits + 1)
                }
            }
        }
        best.map(|(_, node_index)| node_index).ok_or(refusals)
    }

    /// Returns true if the pod would fit on an open Node after it has left its own.
    pub fn fits_elsewhere(&mut self, pod: &'a Pod) -> bool {
        let home = self.home(&self.pod_position(pod));
        self.put(pod, None);
        let fits = self.place(pod, None).is_ok() || self.preemption(pod).is_some();
        self.put(pod, home);
        fits
    }

    /// Returns true if every open Node that the pod fits on is busier than its own. The scheduler then
    /// puts a pod that tolerates every taint back where it was.
    pub fn prefers_own_node(&mut self, pod: &'a Pod) -> bool {
        let Some(home) = self.home(&self.pod_position(pod)) else { return false };
        // The evicted pod still counts on its Node while it stops.
        let own = self.load(home);
        self.put(pod, None);
        let around = self.placement_context(pod);
        let mut fitting =
            (0..self.size()).filter(|each| self.fit_failure(pod, *each, &around).is_none());
        let prefers = fitting.all(|each| self.load(each) > own);
        self.put(pod, Some(home));
        prefers
    }

    /// The requested share of a Node's CPU plus that of its memory, as the scheduler scores them.
    fn load(&self, node_index: usize) -> f64 {
        let share = |(resource, default): (&str, i64)| {
            let request = |pod: &&Pod| pod.needs.requests.get(resource).copied().unwrap_or(default);
            let used: f64 = self.pods_on(node_index).iter().map(|pod| request(pod) as f64).sum();
            Some(used / *self.node(node_index).allocatable.get(resource)? as f64)
        };
        DEFAULT_REQUESTS.into_iter().filter_map(share).sum()
    }

    /// Finds a Node where the pod fits once pods of a lower priority are removed, and returns it with
    /// those pods. Like the scheduler, it prefers the Node whose victims have the lowest priority.
    pub fn preemption(&mut self, pod: &'a Pod) -> Option<(usize, Vec<&'a Pod>)> {
        let is_lower = |other: &&'a Pod| other.needs.priority < pod.needs.priority && !other.mirror;
        let mut found = Vec::new();
        for node_index in (0..self.size()).filter(|_| !pod.needs.never_preempts) {
            if self.state(node_index) != State::Open || found.len() == ENOUGH_FITS {
                continue;
            }
            let mut victims: Vec<_> =
                self.pods_on(node_index).iter().copied().filter(is_lower).collect();
            if victims.is_empty() {
                continue;
            }
            victims.sort_by_key(|victim| std::cmp::Reverse(victim.needs.priority));
            victims.iter().for_each(|victim| self.put(victim, None));
            let fits = |model: &Self| {
                model.fit_failure(pod, node_index, &model.placement_context(pod)).is_none()
            };
            let helps = fits(self);
            // Spare every pod that does not have to go, starting with the highest priority.
            victims.retain(|victim| {
                self.put(victim, Some(node_index));
                let must_go = helps && !fits(self);
                if must_go {
                    self.put(victim, None);
                }
                must_go
            });
            victims.iter().for_each(|victim| self.put(victim, Some(node_index)));
            found.extend(helps.then_some((node_index, victims)));
        }
        found
            .into_iter()
            .min_by_key(|(_, victims)| (victims.first().map(|it| it.needs.priority), victims.len()))
    }

    /// Places the pods that are Pending for lack of a Node on this new Node, as far as they fit. The
    /// real scheduler does that before the drain starts.
    pub fn admit_pending(&mut self, node_index: usize) {
        for pod in self.pending.clone() {
            let is_pending = self.home(&self.pod_position(pod)).is_none();
            if is_pending
                && self.fit_failure(pod, node_index, &self.placement_context(pod)).is_none()
            {
                self.put(pod, Some(node_index));
            }
        }
    }

    fn used(&self, node_index: usize, resource: &str) -> i64 {
        let used = self.model_nodes[node_index].used.get_or_init(|| {
            let mut used = Vec::<(&str, i64)>::new();
            for (name, amount) in
                self.pods_on(node_index).iter().flat_map(|other_pod| &other_pod.needs.requests)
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
    fn free_score(&self, node_index: usize) -> i64 {
        let share = |resource| {
            let whole = *self.node(node_index).allocatable.get(resource)?;
            (whole - self.used(node_index, resource)).checked_div(whole / 100)
        };
        share("cpu").unwrap_or(0) + share("memory").unwrap_or(0)
    }

    fn shortage(&self, node_index: usize, requests: &Resources) -> Option<String> {
        let allocatable = &self.node(node_index).allocatable;
        if allocatable
            .get("pods")
            .is_some_and(|most| self.pods_on(node_index).len() as i64 >= most / 1000)
        {
            return Some("pod slots".to_owned());
        }
        let is_short = |(name, amount): &(&String, &i64)| {
            self.used(node_index, name).saturating_add(**amount)
                > allocatable.get(*name).copied().unwrap_or(0)
        };
        requests.iter().find(is_short).map(|(name, _)| name.clone())
    }

    fn fit_failure(
        &self,
        pod: &Pod,
        node_index: usize,
        around: &PlacementContext,
    ) -> Option<FitFailure> {
        let (node, needs) = (self.node(node_index), &*pod.needs);
        let mut volumes = pod.claims.iter().filter_map(|claim| self.cluster.volume(claim));
        let taken =
            || self.pods_on(node_index).iter().flat_map(|other_pod| &other_pod.needs.host_ports);
        None.or((self.model_nodes[node_index].state != State::Open).then_some(FitFailure::Closed))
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
            .or_else(|| self.shortage(node_index, &needs.requests).map(FitFailure::Short))
            .or_else(|| around.fit_failure(node_index))
    }
}
