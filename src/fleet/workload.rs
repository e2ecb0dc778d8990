//! Pods, their controllers, and the PDBs that protect them.

use schemars::JsonSchema;
use std::{fmt, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{
    NodeName, ObjectName, PodUid, SchedulingNeeds, Selector,
    labels::{Labels, Resources},
    scheduling::PodTerm,
};

/// The label by which the ReplicaSets of one Deployment tell their pods apart.
pub const POD_TEMPLATE_HASH: &str = "pod-template-hash";
/// Reasons for being unready from which a pod does not recover by itself.
const LASTING: [&str; 7] = [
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
    /// Why a regular container is not ready, or why the pod is not scheduled.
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
        !self.ready && !self.deleting && !self.phase.is_finished()
    }

    /// Returns true if the pod's `PodScheduled` condition is false with the reason `Unschedulable`.
    pub fn is_unschedulable(&self) -> bool {
        self.problem.as_deref() == Some("Unschedulable")
    }

    /// Returns true if the pod is not Ready, and is unlikely to become Ready by itself.
    pub fn is_stuck(&self, now: Timestamp) -> bool {
        self.is_unready()
            && (LASTING.contains(&self.why_unready())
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

/// A PodDisruptionBudget.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pdb {
    pub name: ObjectName,
    /// The PDB's `resourceVersion`, which changes with every write to it.
    pub version: String,
    pub selector: Selector,
    pub rule: Option<PdbRule>,
    /// The object that owns the PDB, or the operator that writes it.
    pub operator: Option<String>,
    /// True if the PDB has `unhealthyPodEvictionPolicy: AlwaysAllow`.
    pub always_evicts_unhealthy: bool,
    /// Why the disruption controller cannot calculate the PDB's status. While this is set, the PDB
    /// refuses every eviction.
    pub failure: Option<String>,
    /// True if the disruption controller has observed the PDB's current spec.
    pub is_settled: bool,
    pub expected: u32,
    pub healthy: u32,
    pub required: u32,
    pub allowed: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PdbRule {
    MinAvailable(Share),
    MaxUnavailable(Share),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    Pods(u32),
    Percent(u32),
}

impl PdbRule {
    /// How many of `replicas` must stay healthy.
    pub fn requires(self, replicas: u32) -> u32 {
        let (Self::MinAvailable(share) | Self::MaxUnavailable(share)) = self;
        let pods = match share {
            Share::Pods(pods) => pods,
            Share::Percent(percent) => replicas.saturating_mul(percent).div_ceil(100),
        };
        if matches!(self, Self::MinAvailable(_)) { pods } else { replicas.saturating_sub(pods) }
    }
}

impl fmt::Display for PdbRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (word, share) = match self {
            Self::MinAvailable(share) => ("minAvailable", share),
            Self::MaxUnavailable(share) => ("maxUnavailable", share),
        };
        match share {
            Share::Pods(pods) => write!(f, "{word}: {pods}"),
            Share::Percent(percent) => write!(f, "{word}: {percent}%"),
        }
    }
}

impl Pdb {
    pub fn covers(&self, pod: &Pod) -> bool {
        self.name.namespace == pod.name.namespace && selects(&self.selector, pod)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct DaemonSet {
    pub name: ObjectName,
    /// The holder of kured's reboot lock, which kured keeps on its own DaemonSet.
    pub reboot_lock: Option<String>,
    pub needs: SchedulingNeeds,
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

/// A ResourceQuota.
#[derive(Clone, Debug, PartialEq)]
pub struct NamespaceQuota {
    pub name: ObjectName,
    /// What is left of each resource. Empty if the quota has scopes, which rollcage does not
    /// evaluate.
    pub left: Resources,
}

impl NamespaceQuota {
    /// Returns the resource of which too little is left for another pod like this one.
    pub fn lacks_for(&self, pod: &Pod) -> Option<&str> {
        let needed = |resource: &str| match resource.split_once('.') {
            _ if matches!(resource, "pods" | "count/pods") => Some(1000),
            Some(("limits", name)) => pod.needs.limits.get(name).copied(),
            Some(("requests", name)) => pod.needs.requests.get(name).copied(),
            _ => pod.needs.requests.get(resource).copied(),
        };
        let mut left = self.left.iter();
        let short = left.find(|(resource, left)| needed(resource).is_some_and(|it| it > **left));
        short.map(|(resource, _)| resource.as_str())
    }
}

/// A HorizontalPodAutoscaler.
#[derive(Clone, Debug, PartialEq)]
pub struct Autoscaler {
    pub name: ObjectName,
    pub target: Workload,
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
