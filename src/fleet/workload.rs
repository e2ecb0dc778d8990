//! Pods and the budgets that guard them.

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{NodeName, ObjectName, PodUid};

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub name: ObjectName,
    pub uid: PodUid,
    pub node: Option<NodeName>,
    pub owner: Option<Workload>,
    pub labels: Arc<Labels>,
    pub phase: Phase,
    pub ready: bool,
    /// Set while a regular container is not ready; says why.
    pub trouble: Option<String>,
    pub criticality: Criticality,
    pub mirror: bool,
    /// Has an `emptyDir` volume, whose content goes with the pod.
    pub local_data: bool,
    pub claims: Vec<ObjectName>,
    pub deleting: bool,
}

impl Pod {
    pub fn reference(&self) -> PodRef {
        PodRef { name: self.name.clone(), uid: self.uid.clone() }
    }

    /// Meant to be serving, and not doing so.
    pub fn is_unready(&self) -> bool {
        !self.ready && !self.deleting && !self.phase.is_finished()
    }

    pub fn why_unready(&self) -> &str {
        match (&self.trouble, self.phase) {
            (Some(trouble), _) => trouble,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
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
    /// Kinds outside the built-in API groups carry their group: `DaemonSet.apps.kruise.io`.
    pub kind: Arc<str>,
    pub name: ObjectName,
}

impl Workload {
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
#[derive(Clone, Debug, PartialEq)]
pub struct Budget {
    pub name: ObjectName,
    /// Changes with every write to the budget.
    pub version: String,
    /// `None` selects no pod; an empty list selects the whole namespace.
    pub selector: Option<Vec<Requirement>>,
    pub healthy: u32,
    pub required: u32,
    pub allowed: u32,
}

impl Budget {
    pub fn covers(&self, pod: &Pod) -> bool {
        let met = |all: &Vec<Requirement>| all.iter().all(|each| each.is_met(&pod.labels));
        self.name.namespace == pod.name.namespace && self.selector.as_ref().is_some_and(met)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Requirement {
    In(String, Vec<String>),
    NotIn(String, Vec<String>),
    Exists(String),
    Absent(String),
}

impl Requirement {
    fn is_met(&self, labels: &Labels) -> bool {
        let among = |key, values: &[String]| labels.get(key).is_some_and(|v| values.contains(v));
        match self {
            Self::In(key, values) => among(key, values),
            Self::NotIn(key, values) => !among(key, values),
            Self::Exists(key) => labels.contains_key(key),
            Self::Absent(key) => !labels.contains_key(key),
        }
    }
}
