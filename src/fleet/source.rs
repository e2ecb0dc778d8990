//! The sources that rollcage reads, and why one of them is failing.

use std::fmt;

use jiff::{SignedDuration, Timestamp};

use super::{BackendId, Fault};

#[derive(Clone, Debug, PartialEq)]
pub struct SourceError {
    pub since: Timestamp,
    /// When the source began to fail with this kind of fault.
    pub kind_since: Timestamp,
    pub last: Timestamp,
    pub fault: Fault,
}

impl SourceError {
    /// A broken watch normally reconnects within this time, for example after an API server
    /// restart.
    const RECONNECTS_WITHIN: SignedDuration = SignedDuration::from_secs(10);

    /// Returns true if, at time `at`, the error is serious enough or has lasted long enough to
    /// show.
    pub fn is_lasting(&self, at: Timestamp) -> bool {
        !self.fault.kind.is_transient() || at.duration_since(self.since) >= Self::RECONNECTS_WITHIN
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Groups(BackendId),
    ApiServer,
    Nodes,
    Pods,
    Budgets,
    DaemonSets,
    Attachments,
    Claims,
    Volumes,
    Deployments,
    StatefulSets,
    Autoscalers,
    Jobs,
    Quotas,
    /// The Lease and the cluster's copy of the journal, as the driver writes them.
    Journal,
    /// The cluster's copy of the journal, as a watcher reads it.
    StateConfigMaps,
    Lease,
    Inspection,
    Watches,
    Balancers(BackendId),
    Operation(BackendId),
}

impl Source {
    /// The cluster's sources that the rules cannot work without.
    pub const WATCHED: [Self; 6] =
        [Self::Nodes, Self::Pods, Self::Budgets, Self::DaemonSets, Self::Attachments, Self::Claims];

    /// Sources that the forecast and the remedies use. A roll can run without them.
    pub const OPTIONAL: [Self; 6] = [
        Self::Volumes,
        Self::Deployments,
        Self::StatefulSets,
        Self::Autoscalers,
        Self::Jobs,
        Self::Quotas,
    ];

    /// Every source in the cluster that rollcage watches.
    pub fn in_the_cluster() -> impl Iterator<Item = Self> {
        Self::WATCHED.into_iter().chain(Self::OPTIONAL).chain([Self::StateConfigMaps, Self::Lease])
    }

    /// Returns true if the source is read only when a rule asks for it. An error from such a source
    /// stops only that rule.
    pub fn is_on_demand(self) -> bool {
        matches!(self, Self::Inspection | Self::Watches | Self::Balancers(_) | Self::Operation(_))
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Groups(backend) => backend.name,
            Self::ApiServer => "the API server",
            Self::Nodes => "Nodes",
            Self::Pods => "pods",
            Self::Budgets => "PDBs",
            Self::DaemonSets => "DaemonSets",
            Self::Attachments => "VolumeAttachments",
            Self::Claims => "PersistentVolumeClaims",
            Self::Volumes => "PersistentVolumes",
            Self::Deployments => "Deployments",
            Self::StatefulSets => "StatefulSets",
            Self::Autoscalers => "HorizontalPodAutoscalers",
            Self::Jobs => "Jobs",
            Self::Quotas => "ResourceQuotas",
            Self::Journal | Self::StateConfigMaps => "the journal's cluster copy",
            Self::Lease => "the Lease",
            Self::Inspection => "the node's pods",
            Self::Watches => "the watches",
            Self::Balancers(_) => "the load balancers",
            Self::Operation(_) => "the operation's status",
        })
    }
}
