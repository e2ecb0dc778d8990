//! The inputs of a simulated drain, and the model of a machine's replacement.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::{
    fleet::{ClusterView, Group, HOSTNAME, Node, Pod},
    roll::{Grants, Options, extra_pod},
};

/// The inputs that all simulated drains of a forecast share.
#[derive(Clone, Copy)]
pub struct DrainSimulation<'a> {
    pub cluster: &'a ClusterView,
    pub options: &'a Options,
    pub grants: &'a Grants,
    pub now: Timestamp,
    /// True if EKS drains, which has none of rollcage's remedies.
    pub is_by_eks: bool,
}

/// When the replacement of the drained machine becomes available for pods.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReplacementTiming {
    /// The replacement will be launched before the drain, but does not exist yet.
    Before,
    /// The replacement will be launched after the drain.
    After,
    /// No new Node is simulated: the drain has only the Nodes that exist now.
    Present,
}

impl DrainSimulation<'_> {
    /// Returns true if the roll starts an extra pod before it evicts this one.
    pub(super) fn starts_extra_pod(&self, pod: &Pod) -> bool {
        self.grants.keeps_serving(self.options)
            && !self.grants.scales_up(pod)
            && extra_pod::needed(pod, self.cluster, self.now)
            && extra_pod::allowed(pod, self.cluster).is_ok()
    }

    /// Predicts a new Node of the group. It is in the same zone as `node`, and has the labels and
    /// taints that the group's Nodes have in common.
    pub(super) fn model_node(&self, group: &Group, node: &Node) -> Node {
        let peers: Vec<_> =
            group.members().filter_map(|each| self.cluster.node_of(&each.id)).take(PEERS).collect();
        let name = format!("in place of {}", node.name);
        let mut replacement = Node {
            name: name.as_str().into(),
            problem: None,
            markers: BTreeSet::new(),
            ..node.clone()
        };
        if group.label_group.is_some() {
            // The same machine returns.
            replacement.taints.retain(|taint| !taint.key.starts_with("node.kubernetes.io/"));
            return replacement;
        }
        replacement.labels.retain(|key, value| {
            // A dynamic pool's surge machine is of the old one's type.
            key.ends_with("/zone")
                || group.is_dynamic_pool()
                || peers.iter().all(|peer| peer.labels.get(key) == Some(value))
        });
        // A CSI driver for local volumes labels each Node with that Node's name, so such a label
        // must get the new name.
        replacement
            .labels
            .values_mut()
            .filter(|value| *value == node.name.as_ref())
            .for_each(|value| value.clone_from(&name));
        replacement.labels.insert(HOSTNAME.to_owned(), name);
        replacement.taints.retain(|taint| {
            !taint.key.starts_with("node.kubernetes.io/")
                && peers.iter().all(|peer| peer.taints.contains(taint))
        });
        replacement
    }
}

/// How many of a group's Nodes are compared to find what they have in common.
const PEERS: usize = 8;
