//! What Karpenter will do in a NodePool, as far as the rules and the forecast depend on it.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{DrainList, MachineNeeds, Options, SelectedMachine, zones::is_tied_to_zone};
use crate::fleet::{
    ARCHITECTURE, CAPACITY_TYPE, ClusterView, Drift, Group, INSTANCE_TYPE, Instance, Node,
    NodeChoice, Pod, Resources, Workload, ZONE,
};

/// One pod, or one Node, as a `Resources` amount.
const ONE: i64 = 1000;

/// True for a dynamic pool that has no canary yet. Its canary surges, whatever `maxSurge` says.
pub fn canary_must_surge(group: &Group) -> bool {
    group.is_dynamic_pool() && group.members().all(|each| each.drift != Drift::UpToDate)
}

/// What the replacement of this Node needs. With `any_type`, it keeps only what its pods depend on.
pub fn needs_of(node: &Node, cluster: &ClusterView, any_type: bool) -> MachineNeeds {
    let pods = || cluster.pods_on(&node.name).filter(|pod| !pod.phase.is_finished());
    let mut requests = Resources::from([("pods".to_owned(), pods().count() as i64 * ONE)]);
    for (resource, amount) in pods().flat_map(|pod| &pod.needs.requests) {
        *requests.entry(resource.clone()).or_default() += amount;
    }
    let choices = pods().filter(|pod| !is_daemon(pod)).flat_map(|pod| &pod.needs.nodes);
    let selected: BTreeSet<_> =
        choices.flat_map(NodeChoice::requirements).map(|it| it.key()).collect();
    let is_kept = |key: &str, value: &str| match key {
        ARCHITECTURE if !any_type => true,
        ZONE => {
            !any_type
                || DrainList::of(pods(), cluster)
                    .must_be_gone
                    .iter()
                    .any(|pod| is_tied_to_zone(pod, cluster))
        }
        // Karpenter prefers spot machines wherever it may use them.
        CAPACITY_TYPE => !any_type || value != "spot",
        INSTANCE_TYPE => !any_type,
        _ => selected.contains(key),
    };
    let mut labels = node.labels.clone();
    labels.retain(|key, value| is_kept(key, value));
    MachineNeeds { labels, requests }
}

/// Says which of the pool's limits would be exceeded by one more machine like each of `added`.
/// Karpenter checks them only for the claims that it creates itself.
pub fn exceeded_limit<'a>(
    group: &'a Group,
    added: impl Iterator<Item = &'a Instance>,
) -> Option<String> {
    over_limit(group, group.members().collect(), added.collect())
}

/// Says which of the pool's limits this one of its machines exceeds.
pub fn exceeded_by(group: &Group, machine: &Instance) -> Option<String> {
    over_limit(group, group.members().filter(|each| each.id != machine.id).collect(), vec![machine])
}

fn over_limit(group: &Group, present: Vec<&Instance>, added: Vec<&Instance>) -> Option<String> {
    group.node_pool.as_ref()?.limits.iter().find_map(|(resource, limit)| {
        let amount = |machine: &&Instance| match resource.as_str() {
            "nodes" => ONE,
            _ => machine.claim.as_ref().and_then(|it| it.capacity.get(resource)).copied().unwrap_or(0),
        };
        let (used, more): (i64, i64) = (present.iter().map(amount).sum(), added.iter().map(amount).sum());
        let [used_text, more_text, limit_text] = [used, more, *limit].map(|it| quantity(resource, it));
        (more > 0 && used + more > *limit).then(|| {
            format!("its limit of {resource} is {limit_text}, {used_text} is in use, and the surge needs {more_text}")
        })
    })
}

fn quantity(resource: &str, thousandths: i64) -> String {
    let amount = thousandths as f64 / ONE as f64;
    match resource {
        "memory" | "ephemeral-storage" => format!("{:.1}Gi", amount / f64::from(1 << 30)),
        _ => amount.to_string(),
    }
}

fn is_daemon(pod: &Pod) -> bool {
    pod.owner.as_ref().is_some_and(Workload::is_daemon_set)
}

/// True if the Node runs only DaemonSet pods.
pub fn is_empty(node: &Node, cluster: &ClusterView) -> bool {
    cluster.pods_on(&node.name).all(|pod| is_daemon(pod) || !pod.is_active())
}

/// When a static pool's `replicas` is lowered, Karpenter first removes a machine with no Node, or with
/// only DaemonSet pods. Returns the machines that it may choose that way.
fn removed_first<'a>(
    group: &'a Group,
    cluster: &'a ClusterView,
) -> impl Iterator<Item = &'a Instance> {
    group
        .members()
        .filter(move |each| cluster.node_of(&each.id).is_none_or(|node| is_empty(node, cluster)))
}

/// Says why Karpenter might not choose this machine when `replicas` is lowered. `is_drained` is false to
/// ask how it will be after its drain.
pub fn doubt_about_shrinking(
    group: &Group,
    machine: &Instance,
    cluster: &ClusterView,
    is_drained: bool,
    now: Timestamp,
) -> Option<String> {
    if let Some(other) = removed_first(group, cluster).find(|each| each.id != machine.id) {
        return Some(format!("{} has no pods either", other.id));
    } else if group.shortfall() > 0 {
        return Some("Karpenter is about to add a machine, which has no pods either".to_owned());
    }
    let counts = |pod: &&Pod| match is_daemon(pod) {
        true => pod.do_not_disrupt_until.is_some_and(|until| until > now),
        false => is_drained || pod.mirror,
    };
    let pod = cluster.pods_on(&cluster.node_of(&machine.id)?.name).find(counts)?;
    Some(format!("{} stays on {}", pod.name, machine.id))
}

/// Says why a roll that has not begun might be unable to give its surge back at the machine `last`. An
/// empty Node stays empty through the roll, or its successor does.
pub fn doubt_at_the_start(
    group: &Group,
    last: &Instance,
    cluster: &ClusterView,
    now: Timestamp,
) -> Option<String> {
    let empty = removed_first(group, cluster).next().map(|each| format!("{} has no pods", each.id));
    empty.or_else(|| doubt_about_shrinking(group, last, cluster, false, now))
}

/// A static pool surges by one machine at most, and not unasked if it could not give the surge back. With
/// an empty Node it has room to spare anyway.
pub fn default_surge(
    group: &Group,
    selected: &[SelectedMachine],
    cluster: &ClusterView,
    options: &Options,
) -> Option<u32> {
    let pace = options.pace(&group.name);
    if group.is_static_pool() && pace.allowance(group.target).surge > 1 {
        return Some(1);
    }
    let is_unasked = pace.max_surge.is_none() && pace.max_unavailable.is_none();
    let last = group
        .instance(&selected.last()?.instance)
        .filter(|_| group.is_static_pool() && is_unasked)?;
    doubt_at_the_start(group, last, cluster, Timestamp::MIN).map(|_| 0)
}
