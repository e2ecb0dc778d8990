//! Keeping workloads available during a drain, with or without a PDB, and checking that they have
//! recovered afterwards.

use jiff::SignedDuration;

use super::{Evaluation, GroupRules, MachineRules, Wait};
use crate::{
    fleet::{Node, Pod, Role, Workload, count},
    roll::{ClusterChange, Effect, MachineRun, Reason, left_pods::is_pinned, state::Eviction},
};

/// How long a controller may take to create the replacement for an evicted pod.
const CONTROLLER_LAG: SignedDuration = SignedDuration::from_secs(5);

impl Evaluation<'_> {
    pub(super) fn is_being_evicted(&self, pod: &Pod) -> bool {
        self.roll.writes.intents.values().any(|intent| match &intent.effect {
            Effect::Cluster { change: ClusterChange::Evict { pod: sent, .. } | ClusterChange::DeletePod { pod: sent, .. }, .. } => sent.uid == pod.uid,
            _ => false,
        })
    }

    pub(super) fn is_leaving(&self, pod: &Pod) -> bool {
        let accepted = |machine_run: &MachineRun| {
            matches!(machine_run.drain.evictions.get(&pod.uid), Some(Eviction::Accepted))
        };
        self.is_being_evicted(pod)
            || self.chosen.borrow().contains(&pod.uid)
            || self.roll.machine_runs().any(|(_, machine_run)| accepted(machine_run))
    }

    fn unready_at_start(&self, owner: &Workload) -> usize {
        self.roll.baseline.already_unready.get(owner).copied().unwrap_or(0) as usize
    }
}

impl MachineRules<'_> {
    /// Delays the eviction of a workload's last Ready pod while another of its pods is starting.
    pub(super) fn keep_last_ready_pod(&self, pod: &Pod, node: &Node) -> Option<Wait> {
        let Self { eval, group_rules, machine_run } = *self;
        let (owner, workload) =
            pod.owner.as_ref().zip(pod.workload()).filter(|(owner, _)| {
                owner.is_long_running() && pod.ready && !pod.is_placeholder()
            })?;
        let others = || {
            eval.cluster()
                .pods_of(&workload)
                .filter(|other| other.uid != pod.uid && !other.phase.is_finished())
        };
        if others().any(|other| other.is_serving() && !eval.is_leaving(other))
            || eval.roll.grants.accepts_downtime(node, eval.options())
        {
            return None;
        }
        // If no machine can be launched first, the other pod may be unschedulable until this drain
        // finishes. Waiting for it would block the drain for ever.
        let has_no_surge = group_rules.run.selection.role == Role::ControlPlane
            || !eval.roll.scope.uses_forecast(&eval.roll.driver_settings);
        if has_no_surge && others().any(Pod::is_unschedulable) {
            return None;
        }
        let lag_ends = machine_run
            .drain
            .last_eviction
            .filter(|_| machine_run.drain.evicted.contains_key(&pod.owner))
            .map(|at| at + CONTROLLER_LAG);
        let lag_ends = lag_ends.filter(|at| eval.now < *at);
        let coming = others().filter(|other| other.is_unready()).nth(eval.unready_at_start(owner));
        let detail = match coming {
            Some(other) => format!(
                "It will be evicted once another pod is Ready. {} is not Ready ({}).",
                other.name.name,
                other.why_unready()
            ),
            None if lag_ends.is_some() || others().any(|other| eval.is_leaving(other)) => {
                "It will be evicted once another pod is Ready.".to_owned()
            }
            None => return None,
        };
        Some(Wait {
            recheck: lag_ends,
            reason: Some(Reason::LastReadyPod),
            ..Wait::blocked(format!("{} is the last Ready pod of {workload}", pod.name), detail)
        })
    }
}

impl GroupRules<'_> {
    /// Describes each workload that the drain evicted pods from and that is less healthy than
    /// before.
    pub(super) fn unrecovered_workloads(
        &self,
        machine_run: &MachineRun,
        excuses_unschedulable: bool,
    ) -> Vec<String> {
        let (eval, cluster) = (self.eval, self.eval.cluster());
        let owners = machine_run.drain.listed.iter().flat_map(|owners| owners.keys().flatten());
        let unready: Vec<_> = owners
            .filter_map(|owner| {
                // These pods are not expected to run again, or not on any other Node.
                let counts = |pod: &&Pod| {
                    !(pod.is_placeholder()
                        || (excuses_unschedulable && pod.is_unschedulable())
                        || (is_pinned(pod) && pod.node.is_none()))
                };
                let pod = cluster
                    .unready_pods_of(owner)
                    .filter(counts)
                    .nth(eval.unready_at_start(owner))?;
                Some(format!(
                    "pod {} of an evicted {} is not ready ({})",
                    pod.name,
                    owner.kind,
                    pod.why_unready()
                ))
            })
            .collect();
        // Also count the pods, because a pod that its controller cannot create never appears as
        // unready.
        let short = machine_run.drain.ready_before.iter().filter_map(|(workload, before)| {
            let (wanted, has) = (
                cluster.controller(workload)?.replicas.min(*before),
                cluster
                    .pods_of(workload)
                    .filter(|pod| !pod.deleting && !pod.phase.is_finished())
                    .count(),
            );
            (has < wanted as usize).then(|| {
                format!("the evicted {workload} has {} but needs {wanted}", count(has, "pod"))
            })
        });
        unready.into_iter().chain(short).collect()
    }

    /// Describes what is wrong with a new Node: required conditions that it does not meet, and
    /// DaemonSets that are healthy on other Nodes but not on this one.
    pub(super) fn new_node_problems(&self, node: &Node) -> Vec<String> {
        let (eval, cluster) = (self.eval, self.eval.cluster());
        let conditions =
            eval.options().node_conditions.iter().flatten().filter_map(|(name, wanted)| match node
                .conditions
                .get(name)
            {
                Some(has) if has == wanted => None,
                Some(has) => Some(format!("node {} has {name}={has}", node.name)),
                None => Some(format!("node {} does not report {name}", node.name)),
            });
        let daemons = cluster.daemon_sets().filter_map(|set| {
            let owner = Workload { kind: "DaemonSet".into(), name: set.name.clone() };
            let works_elsewhere =
                eval.unready_at_start(&owner) == 0 && cluster.pods_of(&owner).any(Pod::is_serving);
            let is_due_here = set.needs.selects(node) && set.needs.untolerated(node).is_none();
            match cluster.pods_on(&node.name).find(|pod| pod.owner.as_ref() == Some(&owner)) {
                Some(pod) if pod.is_unready() && eval.unready_at_start(&owner) == 0 => {
                    Some(format!(
                        "pod {} of {owner} is not ready on {} ({})",
                        pod.name.name,
                        node.name,
                        pod.why_unready()
                    ))
                }
                None if works_elsewhere && is_due_here => {
                    Some(format!("{owner} has no pod on {} yet", node.name))
                }
                _ => None,
            }
        });
        conditions.chain(daemons).collect()
    }
}
