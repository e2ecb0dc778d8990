//! Decides where `--keep-serving` starts an extra pod: where a drain needs one, and where the
//! Deployment's owner has declared that one is safe.

use std::fmt;

use crate::fleet::{
    ClusterView, Controller, ObjectName, POD_TEMPLATE_HASH, Pdb, PdbRule, Pod, Share, Source,
    UpdateStrategy,
};

/// Why no extra pod may run beside a pod.
#[derive(Debug, PartialEq)]
pub enum NoExtraPod {
    NotADeployment,
    Unreadable,
    Recreate,
    NoSurge,
    Claim(ObjectName),
    Disk,
    FixedNode,
    PdbSelectsReplicaSet(ObjectName),
    /// An extra pod would open a PDB that an operator is keeping shut.
    OperatorPdb(ObjectName),
}

/// The text completes the sentence "No extra pod can start first, because …".
impl fmt::Display for NoExtraPod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotADeployment => f.write_str("it is not a Deployment"),
            Self::Unreadable => f.write_str("this login may not list Deployments"),
            Self::Recreate => f.write_str("its strategy is Recreate"),
            Self::NoSurge => f.write_str("its maxSurge is 0"),
            Self::Claim(name) => write!(f, "only one Node can mount its volume {name}"),
            Self::Disk => f.write_str("only one Node can mount its volume"),
            Self::FixedNode => f.write_str("its template sets nodeName"),
            Self::OperatorPdb(name) => write!(f, "an operator is keeping the PDB {name} at zero"),
            Self::PdbSelectsReplicaSet(name) => {
                write!(f, "PDB {name} selects pods by {POD_TEMPLATE_HASH}")
            }
        }
    }
}

/// Returns the volume of the pod that only one Node can mount, if it has one.
pub fn exclusive_volume(pod: &Pod, cluster: &ClusterView) -> Option<NoExtraPod> {
    let is_exclusive = |name: &&ObjectName| {
        cluster.claim(name).is_none_or(|claim| !claim.is_shared && !claim.is_ephemeral)
    };
    let claim = pod.claims.iter().find(is_exclusive).cloned().map(NoExtraPod::Claim);
    claim.or(pod.has_own_disk.then_some(NoExtraPod::Disk))
}

/// Returns the pod's PDB if an operator owns it and it allows no eviction. Only that operator knows
/// when the pod may go, so the PDB must not be opened with another pod.
pub fn shut_by_operator<'a>(pod: &Pod, cluster: &'a ClusterView) -> Option<&'a Pdb> {
    cluster
        .pdb_of(pod)
        .filter(|budget| budget.operator.is_some() && budget.allowed == 0 && !pod.orphaned)
}

/// Returns the pod's Deployment, if an extra pod may run beside this one.
pub fn allowed<'a>(pod: &Pod, cluster: &'a ClusterView) -> Result<&'a Controller, NoExtraPod> {
    let workload = pod.workload().filter(|workload| &*workload.kind == "Deployment");
    let workload = workload.ok_or(NoExtraPod::NotADeployment)?;
    if cluster.unreadable.contains(&Source::Deployments) {
        return Err(NoExtraPod::Unreadable);
    }
    let deployment = cluster.controller(&workload).ok_or(NoExtraPod::NotADeployment)?;
    let mut budgets = cluster.budgets_of(pod);
    let narrow = budgets.find(|budget| {
        budget.selector.iter().flatten().any(|each| each.key() == POD_TEMPLATE_HASH)
    });
    match (deployment.updates, exclusive_volume(pod, cluster), narrow) {
        (UpdateStrategy::Recreate, ..) => Err(NoExtraPod::Recreate),
        (UpdateStrategy::NoSurge, ..) => Err(NoExtraPod::NoSurge),
        (_, Some(volume), _) => Err(volume),
        (.., Some(budget)) => Err(NoExtraPod::PdbSelectsReplicaSet(budget.name.clone())),
        _ if deployment.sets_node_name => Err(NoExtraPod::FixedNode),
        _ if let Some(budget) = shut_by_operator(pod, cluster) => {
            Err(NoExtraPod::OperatorPdb(budget.name.clone()))
        }
        _ => Ok(deployment),
    }
}

/// How many pods the PDB of `pod` can ever count as healthy.
///
/// With a number as `minAvailable`, its `expectedPods` counts the pods that exist. So it includes
/// pods that have finished, and for a moment leaves out the pod that replaces an evicted one.
pub fn replicas_under(budget: &Pdb, pod: &Pod, cluster: &ClusterView) -> u32 {
    let counts_pods = matches!(budget.rule, Some(PdbRule::MinAvailable(Share::Pods(_))));
    let Some(workload) = pod.workload().filter(|_| counts_pods) else { return budget.expected };
    let (mut finished, mut active) = (0, 0);
    for other in cluster.pods_of(&workload).filter(|other| budget.covers(other)) {
        finished += u32::from(other.phase.is_finished());
        active += u32::from(other.is_active() && !other.orphaned);
    }
    budget.expected.saturating_sub(finished).max(active)
}

/// Returns true if the pod's PDB allows no eviction now and will not by itself, but would with one
/// more Ready pod.
pub fn would_open_pdb(pod: &Pod, cluster: &ClusterView, now: jiff::Timestamp) -> bool {
    let mut budgets = cluster.budgets_of(pod);
    let (Some(budget), None) = (budgets.next(), budgets.next()) else { return false };
    let stuck = || {
        cluster
            .unready_pods_in(&pod.name.namespace)
            .filter(|other| budget.covers(other) && other.is_stuck(now))
            .count() as u32
    };
    pod.is_serving()
        && budget.is_settled
        && budget.failure.is_none()
        && budget.allowed == 0
        && budget.healthy == budget.required
        && replicas_under(budget, pod, cluster).saturating_sub(stuck()) <= budget.required
}

/// Returns true if evicting the pod now would leave its workload with no Ready pod, or if only an
/// extra pod would make its PDB allow the eviction.
pub fn needed(pod: &Pod, cluster: &ClusterView, now: jiff::Timestamp) -> bool {
    !pod.is_placeholder()
        && (cluster.workload_if_only_ready_pod(pod).is_some() || would_open_pdb(pod, cluster, now))
}

/// Says which ResourceQuota has no room for an extra pod, if there is one.
pub fn lack_of_quota(pod: &Pod, cluster: &ClusterView) -> Option<String> {
    cluster.quotas_in(&pod.name.namespace).find_map(|quota| {
        Some(format!(
            "the ResourceQuota {} has reached its limit for {}",
            quota.name,
            quota.lacks_for(pod)?
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::{ClusterUpdate, Delta, Workload};

    #[test]
    fn a_pdb_that_has_not_counted_the_newest_pod_yet_needs_no_extra_pod() {
        let name = ObjectName::new("shop", "web");
        let pod = |number: u32| Pod {
            uid: number.to_string().into(),
            name: ObjectName::new("shop", &format!("web-{number}")),
            owner: Some(Workload::deployment(name.clone())),
            ready: true,
            ..Pod::default()
        };
        let budget = Pdb {
            name: name.clone(),
            selector: Some(Default::default()),
            rule: Some(PdbRule::MinAvailable(Share::Pods(3))),
            is_settled: true,
            expected: 3,
            healthy: 3,
            required: 3,
            ..Pdb::default()
        };
        let mut cluster = ClusterView::default();
        cluster.apply(ClusterUpdate::Budgets(Delta::Put(budget)));
        cluster.apply(ClusterUpdate::Pods(Delta::Reset((0..3).map(pod).collect())));
        assert!(needed(&pod(0), &cluster, jiff::Timestamp::UNIX_EPOCH));

        cluster.apply(ClusterUpdate::Pods(Delta::Put(pod(3))));
        assert!(!needed(&pod(0), &cluster, jiff::Timestamp::UNIX_EPOCH));
    }
}
