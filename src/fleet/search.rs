//! Finds Nodes by their pods, workloads and labels.

use std::collections::HashMap;

use super::{ClusterView, Labels, NodeName, Pod, PodRef};

const UNSCHEDULED_LISTED: usize = 3;

#[derive(Clone, Debug, PartialEq)]
pub enum Match {
    Pod(PodRef),
    /// As `key=value`.
    Label(String),
}

#[derive(Debug, PartialEq)]
pub struct Matches {
    /// What was searched for, in lower case.
    pub text: String,
    pub nodes: HashMap<NodeName, Match>,
    /// A few matching pods that have no Node, each with the reason.
    pub unscheduled: Vec<String>,
}

/// `wanted` must be in lower case.
pub fn contains_text(text: &str, wanted: &str) -> bool {
    text.contains(wanted)
        || (text.chars().any(char::is_uppercase) && text.to_lowercase().contains(wanted))
}

fn matching_label<'a>(labels: &'a Labels, text: &str) -> Option<(&'a String, &'a String)> {
    labels.iter().find(|(key, value)| match text.split_once('=') {
        Some((its_key, its_value)) => {
            contains_text(key, its_key) && value.to_lowercase().starts_with(its_value)
        }
        None => contains_text(key, text) || contains_text(value, text),
    })
}

fn is_match(pod: &Pod, text: &str) -> bool {
    let is_called = |name: &str| {
        pod.name.name.contains(name)
            || pod.owner.as_ref().is_some_and(|it| it.name.name.contains(name))
    };
    match text.split_once('/') {
        _ if text.contains('=') => matching_label(&pod.labels, text).is_some(),
        // As in `shop/checkout`, `pod/checkout` and `deploy/checkout`.
        Some((before, name)) => {
            let is_kind = || {
                before == "pod"
                    || pod.workload().is_some_and(|it| it.kind.to_lowercase().starts_with(before))
            };
            is_called(name) && (pod.name.namespace.ends_with(before) || is_kind())
        }
        None => is_called(text) || &*pod.name.namespace == text,
    }
}

impl Matches {
    pub fn of(text: &str, cluster: &ClusterView) -> Self {
        let nodes = cluster.nodes().filter_map(|node| {
            let pods = cluster.pods_on(&node.name).filter(|pod| is_match(pod, text));
            // Of several, the one that is not Ready is probably the one that is looked for.
            let pod = pods
                .min_by_key(|pod| (!pod.is_unready(), pod.name.name.len()))
                .map(|pod| Match::Pod(pod.reference()));
            let label = || {
                matching_label(&node.labels, text)
                    .map(|(key, value)| Match::Label(format!("{key}={value}")))
            };
            Some((node.name.clone(), pod.or_else(label)?))
        });
        let unscheduled =
            cluster.unhealthy_pods().filter(|pod| pod.node.is_none() && is_match(pod, text));
        Self {
            text: text.to_owned(),
            nodes: nodes.collect(),
            unscheduled: unscheduled
                .take(UNSCHEDULED_LISTED)
                .map(|pod| format!("{} ({})", pod.name, pod.why_unready()))
                .collect(),
        }
    }
}
