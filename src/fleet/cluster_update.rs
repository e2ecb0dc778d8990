//! The changes that the cluster's lists and watches report.

use std::collections::BTreeMap;

use super::{
    Attachment, Autoscaler, Controller, DaemonSet, Job, NamespaceQuota, Node, Pdb, Pod, Source,
    Volume, VolumeClaim,
};

#[derive(Clone, Debug)]
pub enum Delta<T> {
    /// A complete list, which replaces all earlier objects of this kind.
    Reset(Vec<T>),
    Put(T),
    Remove(T),
}

impl<T> Delta<T> {
    pub fn apply_to<K: Ord>(self, map: &mut BTreeMap<K, T>, key: impl Fn(&T) -> K) {
        match self {
            Self::Reset(all) => *map = all.into_iter().map(|each| (key(&each), each)).collect(),
            Self::Put(item) => drop(map.insert(key(&item), item)),
            Self::Remove(item) => drop(map.remove(&key(&item))),
        }
    }
}

#[derive(Clone, Debug)]
pub enum ClusterUpdate {
    Nodes(Delta<Node>),
    Pods(Delta<Pod>),
    Budgets(Delta<Pdb>),
    DaemonSets(Delta<DaemonSet>),
    Attachments(Delta<Attachment>),
    Claims(Delta<VolumeClaim>),
    Volumes(Delta<Volume>),
    Deployments(Delta<Controller>),
    StatefulSets(Delta<Controller>),
    Autoscalers(Delta<Autoscaler>),
    Jobs(Delta<Job>),
    Quotas(Delta<NamespaceQuota>),
}

impl ClusterUpdate {
    pub fn source(&self) -> Source {
        match self {
            Self::Nodes(_) => Source::Nodes,
            Self::Pods(_) => Source::Pods,
            Self::Budgets(_) => Source::Budgets,
            Self::DaemonSets(_) => Source::DaemonSets,
            Self::Attachments(_) => Source::Attachments,
            Self::Claims(_) => Source::Claims,
            Self::Volumes(_) => Source::Volumes,
            Self::Deployments(_) => Source::Deployments,
            Self::StatefulSets(_) => Source::StatefulSets,
            Self::Autoscalers(_) => Source::Autoscalers,
            Self::Jobs(_) => Source::Jobs,
            Self::Quotas(_) => Source::Quotas,
        }
    }
}
