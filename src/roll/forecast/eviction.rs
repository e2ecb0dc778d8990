//! Predicts whether the Eviction API will accept a pod's eviction. If not, explains why and
//! suggests the smallest fix.

use jiff::Timestamp;

use crate::fleet::{ClusterView, POD_TEMPLATE_HASH, Pdb, Phase, Pod, count, list, span};
use crate::roll::extra_pod::replicas_under;

const WAITS: &str = "The drain waits for that, up to the drain timeout.";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum EvictionOutlook {
    /// The pod will be evicted, and will be gone within its grace period.
    Leaving,
    /// The pod's PDB refuses the eviction now, but should allow it later.
    Waiting,
    /// The pod cannot be evicted until someone fixes the cause.
    Never,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub prospect: EvictionOutlook,
    pub why: String,
    /// A command that the user can copy to investigate or fix the problem.
    pub fix: Option<String>,
}

/// Labels that Kubernetes itself adds to the pods of a Deployment or a StatefulSet.
const GENERATED_LABELS: [&str; 4] = [
    POD_TEMPLATE_HASH,
    "controller-revision-hash",
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
];

/// Says why the PDB may stop refusing although its numbers say that it never will. Operators open
/// or delete their PDBs, or relabel or move their pods, when they see a cordon. And Jobs end.
fn may_open(pod: &Pod, budget: &Pdb, cluster: &ClusterView) -> Option<String> {
    let workload = pod.workload();
    let controller = workload.as_ref().and_then(|workload| cluster.controller(workload));
    let operator = |what: String| {
        Some(format!("{what}, so an operator may allow the eviction once the Node is cordoned."))
    };
    let is_set_later = |key: &&str| {
        controller.is_some_and(|it| it.pod_labels.get(*key) != pod.labels.get(*key))
            && !GENERATED_LABELS.contains(key)
    };
    match (&budget.operator, &workload, controller.and_then(|it| it.owner.as_ref())) {
        (_, Some(job), _) if !job.is_long_running() => {
            Some("The pod ends with its Job.".to_owned())
        }
        (Some(owner), ..) => operator(format!("{owner} manages the PDB")),
        (_, Some(owner), _) if owner.is_custom() => {
            operator("A custom resource controls the pod".to_owned())
        }
        (.., Some(owner)) => operator(format!("{owner} manages the workload")),
        _ => {
            let key = budget.selector.iter().flatten().map(|each| each.key()).find(is_set_later)?;
            operator(format!("The PDB selects by the label {key}, which is set while the pod runs"))
        }
    }
}

/// Builds a kubectl command, quoted so that it is safe to paste into a shell.
pub fn kubectl(namespace: &str, words: &[&str]) -> Option<String> {
    shlex::try_join(["kubectl", "-n", namespace].iter().chain(words).copied()).ok()
}

fn readiness_problem(pod: &Pod, now: Timestamp) -> String {
    let age = pod.since.map(|since| format!(", {}", span(now.duration_since(since))));
    format!("not ready ({}{})", pod.why_unready(), age.unwrap_or_default())
}

pub fn verdict(pod: &Pod, cluster: &ClusterView, now: Timestamp) -> Verdict {
    let budgets: Vec<_> = cluster.budgets_of(pod).collect();
    let leaving = |why| Verdict { prospect: EvictionOutlook::Leaving, why, fix: None };
    let unhindered = || leaving(format!("It has a grace period of {}.", span(pod.grace)));
    match (&budgets[..], pod.gone_by) {
        (_, Some(by)) if by > now => leaving(format!(
            "It is shutting down, for {} more at most.",
            span(by.duration_since(now))
        )),
        _ if pod.deleting && !pod.finalizers.is_empty() => leaving(format!(
            "Its grace period is over, but it still has the finalizer {}.",
            list(&pod.finalizers, 3)
        )),
        _ if pod.deleting => {
            leaving("Its grace period is over, but its kubelet has not stopped it.".to_owned())
        }
        _ if pod.phase == Phase::Pending || pod.phase.is_finished() => unhindered(),
        ([], _) => unhindered(),
        ([budget], _) if allows_eviction(budget, pod) => unhindered(),
        ([budget], _) => refusal(pod, budget, cluster, now),
        _ if let Some(why) = budgets.iter().find_map(|budget| may_open(pod, budget, cluster)) => {
            Verdict {
                prospect: EvictionOutlook::Waiting,
                why: format!(
                    "The PDBs {} cover it, and the API server refuses to evict a pod that has more than one PDB. {why} {WAITS}",
                    list(budgets.iter().map(|budget| &budget.name), 4)
                ),
                fix: None,
            }
        }
        ([.., last], _) => Verdict {
            prospect: EvictionOutlook::Never,
            why: format!(
                "The PDBs {} cover it, and the API server refuses to evict a pod that has more than one PDB. Waiting will not help.",
                list(budgets.iter().map(|budget| &budget.name), 4)
            ),
            fix: kubectl(&last.name.namespace, &["edit", "pdb", &last.name.name]),
        },
    }
}

fn allows_eviction(budget: &Pdb, pod: &Pod) -> bool {
    let allows_unready_pods = budget.always_evicts_unhealthy
        || (budget.required > 0 && budget.healthy >= budget.required);
    budget.allowed > 0 || (!pod.ready && allows_unready_pods)
}

fn refusal(pod: &Pod, budget: &Pdb, cluster: &ClusterView, now: Timestamp) -> Verdict {
    let Pdb { name, required, healthy, .. } = budget;
    let expected = &replicas_under(budget, pod, cluster);
    let owner =
        pod.workload().map(|owner| format!(" The pod belongs to {owner}.")).unwrap_or_default();
    let counts =
        format!("PDB {name} allows 0 disruptions ({healthy} healthy, {required} required).");
    let patch = |spec: &str| {
        kubectl(
            &name.namespace,
            &[
                "patch",
                "pdb",
                &name.name,
                "--type=merge",
                "-p",
                &format!(r#"{{"spec":{{{spec}}}}}"#),
            ],
        )
    };
    let say = |prospect, cause: String, fix| Verdict {
        prospect,
        why: format!("{counts} {cause}{owner}"),
        fix,
    };
    if let Some(why) = may_open(pod, budget, cluster) {
        return say(EvictionOutlook::Waiting, format!("{why} {WAITS}"), None);
    }
    let siblings = cluster
        .unready_pods_in(&name.namespace)
        .filter(|other| other.uid != pod.uid && budget.covers(other));
    let (stuck, starting): (Vec<_>, Vec<_>) = siblings.partition(|other| other.is_stuck(now));
    let about = |sibling: &Pod| {
        let place = sibling.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
        format!("{}{place} is {}", sibling.name.name, readiness_problem(sibling, now))
    };
    // The highest number of pods that can become healthy unless someone fixes the stuck ones.
    let most_healthy = expected.saturating_sub(stuck.len() as u32 + u32::from(pod.is_stuck(now)));
    match (stuck.first(), starting.first()) {
        _ if budget.failure.is_some() => {
            let cause = format!(
                "Kubernetes cannot compute the PDB's status ({}), so waiting will not help.",
                budget.failure.as_deref().unwrap_or_default()
            );
            say(
                EvictionOutlook::Never,
                cause,
                kubectl(&name.namespace, &["describe", "pdb", &name.name]),
            )
        }
        _ if !budget.is_settled => say(
            EvictionOutlook::Waiting,
            "Kubernetes has not updated the PDB's status yet.".to_owned(),
            None,
        ),
        _ if pod.is_stuck(now) && most_healthy < (*required).max(1) => {
            let cause = format!(
                "The pod is itself {}: the workload was broken before the drain, and waiting will not help. With unhealthyPodEvictionPolicy: AlwaysAllow, it could be evicted.",
                readiness_problem(pod, now)
            );
            say(
                EvictionOutlook::Never,
                cause,
                patch(r#""unhealthyPodEvictionPolicy":"AlwaysAllow""#),
            )
        }
        _ if pod.ready && expected <= required => {
            let rule = budget.rule.map_or("its rule".to_owned(), |rule| rule.to_string());
            let cause = format!(
                "With {rule} and {}, no pod can ever be evicted, so waiting will not help.",
                count(*expected as usize, "replica")
            );
            let more = (*expected..=required + 1).find(|replicas| {
                budget.rule.is_some_and(|rule| rule.requires(*replicas) < *replicas)
            });
            let scalable = pod.workload().filter(|owner| {
                cluster.controller(owner).is_some_and(|each| each.replicas == *expected)
            });
            let fix = match more.zip(scalable) {
                Some((replicas, owner)) => {
                    let object = format!("{}/{}", owner.kind.to_lowercase(), owner.name.name);
                    kubectl(&name.namespace, &["scale", &object, &format!("--replicas={replicas}")])
                }
                None => patch(r#""minAvailable":null,"maxUnavailable":1"#),
            };
            say(EvictionOutlook::Never, cause, fix)
        }
        (Some(sibling), _) if most_healthy <= *required && pod.ready => {
            let fix = kubectl(&name.namespace, &["describe", "pod", &sibling.name.name]);
            say(
                EvictionOutlook::Never,
                format!("{}, so waiting will not help.", about(sibling)),
                fix,
            )
        }
        (_, Some(sibling)) => say(
            EvictionOutlook::Waiting,
            format!("{}, so waiting should help.", about(sibling)),
            None,
        ),
        _ => say(
            EvictionOutlook::Waiting,
            "Another of the PDB's pods is being replaced, so waiting should help.".to_owned(),
            None,
        ),
    }
}
