//! Decides which pods a drain leaves on their Node, because evicting them would only bring them
//! back.

use std::cell::LazyCell;

use super::{DrainList, Grants, LeftBecause, Options, forecast::SchedulerModel, jobs};
use crate::fleet::{ClusterView, Node, Pod, Workload};

#[derive(Clone, Copy)]
pub struct LeavingRules<'a> {
    pub cluster: &'a ClusterView,
    pub options: &'a Options,
    pub grants: &'a Grants,
}

/// Returns true if an operator has tied the pod to its Node by name. A Deployment or StatefulSet
/// that names a Node does not count, because it would start no pod on the replacement.
pub fn is_pinned(pod: &Pod) -> bool {
    pod.owner.as_ref().is_some_and(Workload::is_custom)
        && (pod.needs.named_node().is_some() || pod.needs.sets_node_name)
}

/// Returns true if the pod's Deployment or StatefulSet has a `nodeName` in its template.
pub fn has_fixed_node(pod: &Pod, cluster: &ClusterView) -> bool {
    pod.needs.sets_node_name
        && pod.workload().and_then(|it| cluster.controller(&it)).is_some_and(|it| it.sets_node_name)
}

impl<'a> LeavingRules<'a> {
    /// `came_back` is true if this drain has already evicted a pod of the same owner.
    pub fn why_left(
        &self,
        pod: &'a Pod,
        node: &Node,
        came_back: bool,
        fits_elsewhere: impl FnOnce(&'a Pod) -> bool,
    ) -> Option<LeftBecause> {
        let Self { cluster, options, grants } = *self;
        let tolerates = pod.needs.tolerates_cordon();
        let because = if options.leaves(pod) {
            LeftBecause::Setting
        } else if grants.leaves(pod, node) {
            LeftBecause::Chosen
        // An operator may set `nodeName` for a pod that it does not recreate on a cordoned Node. So
        // such a pod is evicted once, which lets it shut down gracefully.
        } else if is_pinned(pod) && (tolerates || pod.needs.named_node().is_some() || came_back) {
            LeftBecause::Pinned
        } else if tolerates
            && pod.owner.is_some()
            && !pod.owner.as_ref().is_some_and(Workload::is_daemon_set)
            && !has_fixed_node(pod, cluster)
            && !jobs::is_job(pod)
            // An extra pod may have taken the only other place, and must be Ready before this one stops.
            && !pod.orphaned && !grants.scales_up(pod)
            && !fits_elsewhere(pod)
        {
            LeftBecause::OnlyNode
        } else {
            return None;
        };
        // Stopping a pod together with its machine would bypass its PDB.
        cluster.pdb_of(pod).is_none().then_some(because)
    }

    /// Applies the rules to `pods`, with the Nodes that exist now.
    pub fn apply(
        &self,
        pods: DrainList<'a>,
        node: &Node,
        came_back: impl Fn(&Pod) -> bool,
    ) -> DrainList<'a> {
        let mut scheduler = LazyCell::new(|| {
            let mut scheduler = SchedulerModel::of(self.cluster);
            scheduler.close(&node.name);
            scheduler
        });
        pods.leave(|pod| {
            self.why_left(pod, node, came_back(pod), |pod| scheduler.fits_elsewhere(pod))
        })
    }

    /// Predicts what a drain that started now would do with the Node's pods.
    pub fn predict(&self, node: &Node) -> DrainList<'a> {
        self.apply(DrainList::of(self.cluster.pods_on(&node.name), self.cluster), node, |_| false)
    }
}
