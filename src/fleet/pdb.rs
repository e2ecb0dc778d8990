//! PodDisruptionBudgets.

use std::fmt;

use super::{ObjectName, Pod, Selector, pod::selects};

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
