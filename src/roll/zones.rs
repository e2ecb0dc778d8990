//! Finds pods that can run only in their zone, or only on their Node.

use super::{DrainList, Options};
use crate::fleet::{ClusterView, Group, Node, NodeChoice, Pod, SurgeBy};

fn is_zone_label(key: &str) -> bool {
    key.ends_with("/zone")
}

/// Returns true if the label's value depends only on the machine's zone. AWS also gives each zone
/// an ID.
pub fn follows_zone(key: &str) -> bool {
    is_zone_label(key) || key == "topology.k8s.aws/zone-id"
}

/// The node affinity of each of the pod's volumes.
pub fn volume_affinities<'a>(
    pod: &'a Pod,
    cluster: &'a ClusterView,
) -> impl Iterator<Item = &'a NodeChoice> {
    pod.claims.iter().filter_map(|claim| cluster.volume(claim)?.reach.as_ref())
}

/// The rules that say on which Nodes the pod and its volumes can be.
pub fn node_choices<'a>(
    pod: &'a Pod,
    cluster: &'a ClusterView,
) -> impl Iterator<Item = &'a NodeChoice> {
    volume_affinities(pod, cluster).chain(&pod.needs.nodes)
}

pub fn zone_of(node: &Node) -> Option<&String> {
    node.labels.iter().find(|(key, _)| is_zone_label(key)).map(|(_, zone)| zone)
}

/// Returns true if a volume, an affinity or a spread constraint can keep the pod out of a zone.
pub fn is_tied_to_zone(pod: &Pod, cluster: &ClusterView) -> bool {
    let needs = &pod.needs;
    let terms = needs
        .affinity
        .iter()
        .chain(&needs.anti_affinity)
        .chain(needs.spread.iter().map(|spread| &spread.term));
    let keys = node_choices(pod, cluster).flat_map(NodeChoice::requirements).map(|each| each.key());
    keys.chain(terms.map(|term| term.topology.as_str())).any(is_zone_label)
}

/// Returns true if the roll detaches this Node's machine so that its replacement comes in the same
/// zone. A group launches in the zone where it has the fewest machines, and a detached machine no
/// longer counts.
pub fn detaches_for_zone(
    group: &Group,
    node: &Node,
    cluster: &ClusterView,
    options: &Options,
) -> bool {
    // A detached machine leaves its load balancers at once, so another machine must take the
    // traffic.
    let others_take_traffic = group.balancers.is_empty() || group.members().nth(1).is_some();
    let pods = || DrainList::of(cluster.pods_on(&node.name), cluster).must_be_gone;
    options.surge_method.is_none()
        && group.zones.len() > 1
        && group.capabilities.can_surge_by(SurgeBy::Detach)
        && others_take_traffic
        && pods().iter().any(|pod| is_tied_to_zone(pod, cluster))
}

/// Returns true if the Node's zone has fewer machines than every other once its machine is detached.
pub fn is_emptiest_without(group: &Group, node: &Node) -> bool {
    let Some(own) = node.instance.as_ref().and_then(|id| group.instance(id)) else { return false };
    let size = |zone: &String| {
        group.members().filter(|each| each.id != own.id && each.zone == *zone).count()
    };
    let left = size(&own.zone);
    group.zones.iter().filter(|zone| **zone != own.zone).all(|zone| size(zone) > left)
}

/// Returns true if the pod's selector, tolerations and volumes allow this Node.
pub fn suits(pod: &Pod, node: &Node, cluster: &ClusterView) -> bool {
    node_choices(pod, cluster).all(|choice| choice.admits(node))
        && pod.needs.untolerated(node).is_none()
}

/// Returns a warning if `node` is the last Node that the pod can run on.
pub fn last_node_warning(pod: &Pod, node: &Node, cluster: &ClusterView) -> Option<String> {
    let is_last =
        cluster.nodes().all(|other| other.name == node.name || !suits(pod, other, cluster));
    let place =
        zone_of(node).filter(|_| is_tied_to_zone(pod, cluster)).map(|zone| format!(" in {zone}"));
    is_last.then(|| format!(
        "{} is the last Node that {} can run on. The pod will not come back unless another Node that suits it joins{}.",
        node.name, pod.name, place.unwrap_or_default()
    ))
}
