//! Checks whether a new Node can run the pods of the old Nodes that it replaces.
//!
//! A new template may differ on purpose, so a difference counts only if it prevents one of those
//! pods from being scheduled on the new Node.

use std::{cell::LazyCell, collections::BTreeSet};

use super::{
    DrainList,
    zones::{follows_zone, node_choices, volume_affinities},
};
use crate::fleet::{CORDON_TAINT, ClusterView, HOSTNAME, Node, Pod, Taint};

/// Returns the problems of the new Node. Each completes the sentence "Its Node is Ready, but …".
pub fn shortcomings(new: &Node, old: &[&Node], cluster: &ClusterView) -> Vec<String> {
    let Some(first) = old.first() else { return Vec::new() };
    let pods = LazyCell::new(|| {
        DrainList::of(old.iter().flat_map(|node| cluster.pods_on(&node.name)), cluster).must_be_gone
    });
    let mut found = Vec::new();

    let is_new = |taint: &&Taint| {
        taint.key != CORDON_TAINT && old.iter().any(|node| !node.taints.contains(taint))
    };
    for taint in new.taints.iter().filter(is_new) {
        let tolerates = |pod: &&Pod| pod.needs.tolerations.iter().any(|each| each.covers(taint));
        if pods.is_empty() || !pods.iter().all(tolerates) {
            found.push(format!("it has the taint {}:{}", taint.key, taint.effect));
        }
    }

    let shared = first
        .labels
        .iter()
        .filter(|(key, _)| old.iter().all(|node| node.labels.contains_key(*key)));
    for (key, value) in shared.filter(|(key, value)| new.labels.get(*key) != Some(value)) {
        let pod = match new.labels.get(key) {
            None => pods.iter().find(|pod| {
                labels_read_for(pod, cluster).contains(key.as_str())
                    && !fits_without(pod, key, new, cluster)
            }),
            // The hostname always differs, and the cloud chooses the zone. The forecast checks
            // whether the pods fit in that zone.
            Some(_) if key == HOSTNAME || follows_zone(key) => None,
            Some(_) if old.iter().any(|node| node.labels.get(key) != Some(value)) => None,
            Some(_) => pods.iter().find(|pod| is_kept_away_by(key, pod, new)),
        };
        found.extend(
            pod.map(|pod| format!("it lacks the label {key}={value}, which {} needs", pod.name)),
        );
    }

    // A label that only the new Node has can also exclude a pod, if the pod's node affinity uses
    // `NotIn` or `DoesNotExist`.
    let added =
        new.labels.iter().filter(|(key, _)| old.iter().all(|node| !node.labels.contains_key(*key)));
    for (key, value) in added {
        let pod = pods.iter().find(|pod| is_kept_away_by(key, pod, new));
        found.extend(
            pod.map(|pod| format!("it has the label {key}={value}, which {} avoids", pod.name)),
        );
    }
    let offers = |node: &Node, resource: &String| {
        node.allocatable.get(resource).is_some_and(|amount| *amount > 0)
    };
    let offered: BTreeSet<_> = old.iter().flat_map(|node| node.allocatable.keys()).collect();
    for resource in offered.into_iter().filter(|resource| !offers(new, resource)) {
        let pod = pods
            .iter()
            .find(|pod| pod.needs.requests.get(resource).is_some_and(|amount| *amount > 0));
        found.extend(pod.map(|pod| format!("it offers no {resource}, which {} needs", pod.name)));
    }
    found
}

fn is_kept_away_by(key: &str, pod: &Pod, node: &Node) -> bool {
    let mut requirements = pod.needs.nodes.iter().flat_map(|choice| choice.requirements());
    requirements.any(|each| each.key() == key && !each.is_met(&node.labels))
        && !pod.needs.selects(node)
}

/// The keys of the Node labels that decide where the pod and its volumes can be placed.
fn labels_read_for<'a>(pod: &'a Pod, cluster: &'a ClusterView) -> BTreeSet<&'a str> {
    node_choices(pod, cluster)
        .flat_map(|choice| choice.requirements())
        .map(|each| each.key())
        .chain(topologies(pod))
        .collect()
}

fn topologies(pod: &Pod) -> impl Iterator<Item = &str> {
    let terms = pod.needs.spread.iter().map(|spread| &spread.term).chain(&pod.needs.affinity);
    terms.map(|term| term.topology.as_str())
}

/// Returns true if the pod fits on the Node although the label `key` is missing. A selector can
/// have alternative terms, or can require that a label is absent.
fn fits_without(pod: &Pod, key: &str, node: &Node, cluster: &ClusterView) -> bool {
    pod.needs.selects(node)
        && volume_affinities(pod, cluster).all(|affinity| affinity.admits(node))
        && topologies(pod).all(|topology| topology != key)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::{
        ClusterUpdate, Delta, NodeChoice, ObjectName, Requirement, SchedulingNeeds, Toleration,
    };

    fn old() -> Node {
        let labels = [
            ("disk", "ssd"),
            ("network-zone", "dmz"),
            ("topology.k8s.aws/zone-id", "az1"),
            ("topology.kubernetes.io/zone", "a"),
        ];
        Node {
            name: "old".into(),
            labels: labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into(),
            allocatable: [("example.com/gpu".to_owned(), 1000)].into(),
            problem: None,
            ..Node::default()
        }
    }

    fn found(needs: SchedulingNeeds, change: impl FnOnce(&mut Node)) -> Vec<String> {
        let pod = Pod {
            name: ObjectName::new("a", "web"),
            node: Some("old".into()),
            needs: needs.into(),
            ..Pod::default()
        };
        let (mut cluster, mut new) = (ClusterView::default(), old());
        cluster.apply(ClusterUpdate::Pods(Delta::Put(pod)));
        change(&mut new);
        shortcomings(&new, &[&old()], &cluster)
    }

    fn selecting(key: &str, value: &str) -> SchedulingNeeds {
        let choice =
            NodeChoice(vec![vec![Requirement::In(key.to_owned(), vec![value.to_owned()])]]);
        SchedulingNeeds { nodes: vec![choice], ..SchedulingNeeds::default() }
    }

    #[test]
    fn a_new_taint_counts_unless_every_pod_tolerates_it() {
        let taint = |node: &mut Node| {
            node.taints.push(Taint {
                key: "starting".into(),
                effect: "NoExecute".into(),
                ..Taint::default()
            })
        };
        assert_eq!(
            found(SchedulingNeeds::default(), taint),
            ["it has the taint starting:NoExecute"]
        );
        assert!(
            found(
                SchedulingNeeds {
                    tolerations: vec![Toleration::default()],
                    ..SchedulingNeeds::default()
                },
                taint
            )
            .is_empty()
        );
    }

    #[test]
    fn a_new_label_counts_only_if_a_pod_avoids_it() {
        let spot = |node: &mut Node| drop(node.labels.insert("lifecycle".into(), "spot".into()));
        let avoiding = |requirement| SchedulingNeeds {
            nodes: vec![NodeChoice(vec![vec![requirement]])],
            ..SchedulingNeeds::default()
        };
        let not_in = |value: &str| Requirement::NotIn("lifecycle".into(), vec![value.into()]);
        let avoided = ["it has the label lifecycle=spot, which a/web avoids"];
        assert_eq!(found(avoiding(Requirement::Absent("lifecycle".into())), spot), avoided);
        assert_eq!(found(avoiding(not_in("spot")), spot), avoided);
        assert!(found(avoiding(not_in("reserved")), spot).is_empty());
        assert!(found(SchedulingNeeds::default(), spot).is_empty());
    }

    #[test]
    fn a_label_or_a_resource_counts_only_if_a_pod_needs_it() {
        let bare = |node: &mut Node| (node.labels, node.allocatable) = Default::default();
        let set = |key: &'static str| {
            move |node: &mut Node| drop(node.labels.insert(key.to_owned(), "other".to_owned()))
        };
        let lacks_disk = ["it lacks the label disk=ssd, which a/web needs"];
        assert!(found(SchedulingNeeds::default(), bare).is_empty());
        assert_eq!(found(selecting("disk", "ssd"), bare), lacks_disk);
        assert_eq!(found(selecting("disk", "ssd"), set("disk")), lacks_disk);
        let zone = "topology.kubernetes.io/zone";
        assert!(found(selecting(zone, "a"), set(zone)).is_empty());
        assert_eq!(found(selecting(zone, "a"), bare).len(), 1);
        let gpu = SchedulingNeeds { requests: old().allocatable, ..SchedulingNeeds::default() };
        assert_eq!(found(gpu, bare), ["it offers no example.com/gpu, which a/web needs"]);
    }

    #[test]
    fn only_a_label_of_the_clouds_zone_may_change() {
        let changed = |key: &str, value: &str| {
            found(selecting(key, value), |node| {
                drop(node.labels.insert(key.into(), "other".into()))
            })
        };
        assert!(changed("topology.k8s.aws/zone-id", "az1").is_empty());
        assert_eq!(
            changed("network-zone", "dmz"),
            ["it lacks the label network-zone=dmz, which a/web needs"]
        );
    }
}
