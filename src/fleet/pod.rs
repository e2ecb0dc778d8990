//! Pods, with only the fields that a roll reads.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Labels, NodeName, ObjectName, PodTerm, PodUid, SchedulingNeeds, Selector, Workload};

/// The label by which the ReplicaSets of one Deployment tell their pods apart.
pub const POD_TEMPLATE_HASH: &str = "pod-template-hash";
/// Reasons for being unready from which a pod does not recover by itself.
const STUCK_REASONS: [&str; 7] = [
    "CrashLoopBackOff",
    "ImagePullBackOff",
    "ErrImagePull",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CreateContainerError",
    "Unschedulable",
];
/// A pod that has been unready for longer than this counts as stuck, not as starting.
const LONGEST_START: SignedDuration = SignedDuration::from_mins(10);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub name: ObjectName,
    pub uid: PodUid,
    pub node: Option<NodeName>,
    pub owner: Option<Workload>,
    pub labels: Arc<Labels>,
    pub phase: Phase,
    pub ready: bool,
    /// Why a regular container or a sidecar is not ready, or why the pod is not scheduled.
    pub problem: Option<String>,
    pub criticality: Criticality,
    pub mirror: bool,
    /// True if the pod has an `emptyDir` volume, whose data is deleted with the pod.
    pub local_data: bool,
    pub claims: Vec<ObjectName>,
    pub deleting: bool,
    pub needs: Arc<SchedulingNeeds>,
    pub grace: SignedDuration,
    /// When the pod's grace period ends. Set once the pod is being deleted.
    pub gone_by: Option<Timestamp>,
    /// When the pod's Ready condition last changed.
    pub since: Option<Timestamp>,
    /// The pod's annotation that tells an autoscaler not to evict it, if it has one.
    pub pinned_by: Option<&'static str>,
    /// Until when its annotation `karpenter.sh/do-not-disrupt` holds. `Timestamp::MAX` if for ever.
    pub do_not_disrupt_until: Option<Timestamp>,
    pub created: Option<Timestamp>,
    pub finalizers: Vec<Arc<str>>,
    /// True if the pod has a volume that only one Node can mount, and that has no claim.
    pub has_own_disk: bool,
    /// True if rollcage has taken the pod out of its ReplicaSet, so that the ReplicaSet starts
    /// another pod. `owner` is still that ReplicaSet.
    pub orphaned: bool,
}

impl Pod {
    pub fn reference(&self) -> PodRef {
        PodRef { name: self.name.clone(), uid: self.uid.clone() }
    }

    /// Returns the pod's controller. For a ReplicaSet of a Deployment, returns the Deployment.
    pub fn workload(&self) -> Option<Workload> {
        let owner = self.owner.as_ref()?;
        let hash = match self.labels.get(POD_TEMPLATE_HASH) {
            None if self.orphaned => owner.name.name.rsplit('-').next(),
            hash => hash.map(String::as_str),
        };
        let hash = hash.filter(|_| &*owner.kind == "ReplicaSet");
        let deployment =
            hash.and_then(|hash| owner.name.name.strip_suffix(hash)?.strip_suffix('-'));
        Some(deployment.map_or(owner.clone(), |name| {
            Workload::deployment(ObjectName::new(&owner.name.namespace, name))
        }))
    }

    pub fn is_serving(&self) -> bool {
        self.ready && !self.deleting
    }

    /// Returns true if the pod is not Ready, and is neither finished nor being deleted.
    pub fn is_unready(&self) -> bool {
        !self.ready && self.is_active()
    }

    /// Returns true if the pod's `PodScheduled` condition is false with the reason `Unschedulable`.
    pub fn is_unschedulable(&self) -> bool {
        self.problem.as_deref() == Some("Unschedulable")
    }

    /// Returns true if the pod is not Ready, and is unlikely to become Ready by itself.
    pub fn is_stuck(&self, now: Timestamp) -> bool {
        self.is_unready()
            && (STUCK_REASONS.contains(&self.why_unready())
                || self.since.is_some_and(|since| now.duration_since(since) > LONGEST_START))
    }

    /// How long the pod took to become Ready. `None` if it has probably been unready since.
    pub fn start_time(&self) -> Option<SignedDuration> {
        let took = self.since?.duration_since(self.created?);
        (self.ready && took <= LONGEST_START).then_some(took)
    }

    /// Returns true if the pod has a negative priority and nothing suggests that it does any work.
    /// Such pods reserve spare room, and are meant to be Pending whenever other pods need that room.
    pub fn is_placeholder(&self) -> bool {
        self.needs.priority < 0
            && !self.needs.may_serve
            && self.claims.is_empty()
            && self.owner.as_ref().is_none_or(Workload::is_long_running)
    }

    /// The pod's finalizers, except the one that the Job controller removes as soon as a pod stops.
    pub fn lasting_finalizers(&self) -> impl Iterator<Item = &str> {
        self.finalizers
            .iter()
            .map(|name| &**name)
            .filter(|name| *name != "batch.kubernetes.io/job-tracking")
    }

    /// Returns true if the pod is neither finished nor being deleted.
    pub fn is_active(&self) -> bool {
        !self.deleting && !self.phase.is_finished()
    }

    pub fn why_unready(&self) -> &str {
        match (&self.problem, self.phase) {
            (_, Phase::Failed) => "Failed",
            (Some(problem), _) => problem,
            (None, Phase::Pending) => "Pending",
            (None, Phase::Unknown) => "phase Unknown",
            (None, _) => "not Ready",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PodRef {
    pub name: ObjectName,
    pub uid: PodUid,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    Unknown,
}

impl Phase {
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Criticality {
    #[default]
    Ordinary,
    NodeCritical,
    ClusterCritical,
}

pub fn selects(selector: &Selector, pod: &Pod) -> bool {
    selector.as_ref().is_some_and(|all| all.iter().all(|each| each.is_met(&pod.labels)))
}

impl PodTerm {
    pub fn matches(&self, pod: &Pod) -> bool {
        self.namespaces
            .as_ref()
            .is_none_or(|all| all.iter().any(|each| *each == *pod.name.namespace))
            && selects(&self.selector, pod)
    }
}
