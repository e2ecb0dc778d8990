//! Telling the watch events that a roll may be waiting for from a large cluster's background noise.

use super::session::Session;
use crate::fleet::{ClusterUpdate, Criticality, Delta, Pod};

impl Session {
    /// What does not is still taken in, and the rules see it a moment later.
    pub(super) fn bears_on_the_roll(&self, update: &ClusterUpdate) -> bool {
        let lanes =
            || self.unfinished().into_iter().flat_map(|roll| roll.lanes()).map(|(_, lane)| lane);
        let moved = || lanes().flat_map(|lane| lane.ready_before.keys());
        let is_in_a_lane = |pod: &Pod| {
            let home =
                pod.node.as_ref().and_then(|name| self.world.cluster.node(name)?.instance.as_ref());
            home.is_some()
                && lanes().any(|lane| [Some(lane.id()), lane.replacement.as_ref()].contains(&home))
        };
        match update {
            ClusterUpdate::Pods(Delta::Put(pod) | Delta::Remove(pod)) => {
                pod.criticality != Criticality::Ordinary
                    || is_in_a_lane(pod)
                    || pod.workload().is_some_and(|own| moved().any(|workload| *workload == own))
            }
            ClusterUpdate::Budgets(Delta::Put(budget)) => lanes().any(|lane| {
                let mut owners = lane.listed.iter().flat_map(|owners| owners.keys());
                owners.any(|owner| {
                    owner.as_ref().is_none_or(|owner| owner.name.namespace == budget.name.namespace)
                })
            }),
            ClusterUpdate::Deployments(Delta::Put(each))
            | ClusterUpdate::StatefulSets(Delta::Put(each)) => {
                moved().any(|workload| *workload == each.workload)
            }
            ClusterUpdate::Autoscalers(Delta::Put(_))
            | ClusterUpdate::DaemonSets(Delta::Put(_)) => false,
            _ => true,
        }
    }
}
