//! The controllers that run pods, and their HorizontalPodAutoscalers.

use std::{fmt, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Labels, ObjectName, SchedulingNeeds};

/// A pod's controller.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Workload {
    /// A kind outside the built-in API groups includes its group, as in `DaemonSet.apps.kruise.io`.
    pub kind: Arc<str>,
    pub name: ObjectName,
}

impl Workload {
    pub fn deployment(name: ObjectName) -> Self {
        Self { kind: "Deployment".into(), name }
    }

    /// Returns true if the workload is meant to keep running, which is every kind except a Job.
    pub fn is_long_running(&self) -> bool {
        &*self.kind != "Job"
    }

    /// Returns true if the kind is a custom resource, which an operator controls.
    pub fn is_custom(&self) -> bool {
        self.kind.contains('.')
    }

    /// Returns true if `owner`, the controller of a pod, is this workload or one of its ReplicaSets.
    pub fn includes(&self, owner: &Self) -> bool {
        let is_replica_set = || {
            &*self.kind == "Deployment"
                && &*owner.kind == "ReplicaSet"
                && self.name.namespace == owner.name.namespace
                && owner
                    .name
                    .name
                    .rsplit_once('-')
                    .is_some_and(|(name, _)| name == &*self.name.name)
        };
        self == owner || is_replica_set()
    }

    pub fn is_daemon_set(&self) -> bool {
        &*self.kind == "DaemonSet"
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct DaemonSet {
    pub name: ObjectName,
    /// kured keeps its locks on its own DaemonSet.
    pub reboot_locks: Vec<RebootLock>,
    pub needs: SchedulingNeeds,
}

/// kured leaves an expired lock in place, so no watch reports its end.
#[derive(Clone, Debug, PartialEq)]
pub struct RebootLock {
    pub holder: String,
    pub expires: Option<Timestamp>,
}

/// A Deployment or a StatefulSet.
#[derive(Clone, Debug, PartialEq)]
pub struct Controller {
    pub workload: Workload,
    pub replicas: u32,
    /// The GitOps tool that would revert a change to `replicas`.
    pub synced_by: Option<&'static str>,
    /// The object that owns this one, such as an operator's custom resource.
    pub owner: Option<Workload>,
    pub updates: UpdateStrategy,
    /// How long a new pod must be Ready before it counts as available.
    pub min_ready: SignedDuration,
    /// The labels of its pod template.
    pub pod_labels: Arc<Labels>,
    /// True if its pod template has a `nodeName`.
    pub sets_node_name: bool,
    /// Why it cannot create a pod, for example because of a ResourceQuota.
    pub failure: Option<String>,
}

impl Controller {
    pub fn is_karpenter(&self) -> bool {
        &*self.workload.name.name == "karpenter"
            || self.pod_labels.get("app.kubernetes.io/name").is_some_and(|it| it == "karpenter")
    }
}

/// Whether a workload's own updates run more pods than it has replicas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UpdateStrategy {
    /// `RollingUpdate`, with a `maxSurge` above zero.
    Surge,
    /// `RollingUpdate`, with no surge.
    NoSurge,
    Recreate,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub name: ObjectName,
    /// How many more of its pods can be evicted before the Job fails. `None` if its
    /// `podFailurePolicy` ignores evictions.
    pub retries_left: Option<u32>,
}

/// A HorizontalPodAutoscaler.
#[derive(Clone, Debug, PartialEq)]
pub struct Autoscaler {
    pub name: ObjectName,
    pub target: Workload,
}
