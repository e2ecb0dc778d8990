//! Separates the watch events that a roll may be waiting for from the many others in a large
//! cluster.

use super::state::RollProcess;
use crate::fleet::{ClusterUpdate, Criticality, Delta, Pod};

impl RollProcess {
    /// Returns true if this update should run the rules now. Other updates are stored, and handled
    /// within a second.
    pub(super) fn is_urgent(&self, update: &ClusterUpdate) -> bool {
        let machine_runs = || {
            self.unfinished()
                .into_iter()
                .flat_map(|roll| roll.machine_runs())
                .map(|(_, machine_run)| machine_run)
        };
        let moved = || machine_runs().flat_map(|machine_run| machine_run.drain.ready_before.keys());
        let is_in_a_machine_run = |pod: &Pod| {
            let home =
                pod.node.as_ref().and_then(|name| self.world.cluster.node(name)?.instance.as_ref());
            home.is_some()
                && machine_runs().any(|machine_run| {
                    [Some(machine_run.id()), machine_run.replacement.machine.as_ref()]
                        .contains(&home)
                })
        };
        match update {
            ClusterUpdate::Pods(Delta::Put(pod) | Delta::Remove(pod)) => {
                pod.criticality != Criticality::Ordinary
                    || self.unfinished().is_some_and(|roll| {
                        roll.cluster_changes
                            .orphans
                            .keys()
                            .any(|it| it.name.namespace == pod.name.namespace)
                    })
                    || is_in_a_machine_run(pod)
                    || pod.workload().is_some_and(|own| moved().any(|workload| *workload == own))
            }
            ClusterUpdate::Budgets(Delta::Put(budget)) => machine_runs().any(|machine_run| {
                let mut owners = machine_run.drain.listed.iter().flat_map(|owners| owners.keys());
                owners.any(|owner| {
                    owner.as_ref().is_none_or(|owner| owner.name.namespace == budget.name.namespace)
                })
            }),
            ClusterUpdate::Deployments(Delta::Put(each))
            | ClusterUpdate::StatefulSets(Delta::Put(each)) => {
                moved().any(|workload| *workload == each.workload)
            }
            ClusterUpdate::Autoscalers(Delta::Put(_))
            | ClusterUpdate::Jobs(_)
            | ClusterUpdate::Quotas(_)
            | ClusterUpdate::DaemonSets(Delta::Put(_)) => false,
            _ => true,
        }
    }
}
