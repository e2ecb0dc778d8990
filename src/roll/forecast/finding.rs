//! One thing that a forecast has found.

use serde::Serialize;

use super::eviction::EvictionOutlook;
use crate::fleet::{GroupName, InstanceId, NodeName, Pod};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PodVerdict {
    pub pod: String,
    pub verdict: EvictionOutlook,
    pub why: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub kind: Kind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<GroupName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    pub message: String,
    /// A command that the user can copy to investigate or fix the problem.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Blocker,
    Warning,
    NotChecked,
    Note,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Eviction,
    SlowExit,
    Unmanaged,
    DeadNode,
    UnknownNode,
    Placement,
    Downtime,
    LocalData,
    DoNotEvict,
    Room,
    Permission,
    WayBack,
    Window,
    Left,
    Gate,
    Job,
    LeftPod,
    Returning,
    Finalizer,
    ExtraPod,
    Validation,
    ScaleIn,
    Command,
    OtherUpdater,
    DriftBudget,
    Expiry,
    Promises,
    NodeGroup,
}

impl Finding {
    pub(super) fn new(severity: Severity, kind: Kind, message: String) -> Self {
        Self { severity, kind, group: None, pod: None, message, fix: None }
    }

    pub(super) fn blocker(kind: Kind, message: String) -> Self {
        Self::new(Severity::Blocker, kind, message)
    }

    pub(super) fn warning(kind: Kind, message: String) -> Self {
        Self::new(Severity::Warning, kind, message)
    }

    pub(super) fn not_checked(kind: Kind, message: String) -> Self {
        Self::new(Severity::NotChecked, kind, message)
    }

    pub(super) fn note(kind: Kind, message: String) -> Self {
        Self::new(Severity::Note, kind, message)
    }

    pub(super) fn fix(self, fix: Option<String>) -> Self {
        Self { fix, ..self }
    }

    pub(super) fn about(self, pod: &Pod) -> Self {
        Self { pod: Some(pod.name.to_string()), ..self }
    }

    pub(super) fn in_group(self, group: &GroupName) -> Self {
        Self { group: Some(group.clone()), ..self }
    }

    pub fn is_about_the_login(&self) -> bool {
        self.kind == Kind::Permission && self.group.is_none() && self.blocks()
    }

    pub fn blocks(&self) -> bool {
        self.severity == Severity::Blocker
    }
}

impl Severity {
    /// A symbol and a word, so that the severity is clear without colour.
    pub fn label(self) -> &'static str {
        match self {
            Self::Blocker => "✗ blocker",
            Self::Warning => "! warning",
            Self::NotChecked => "? not checked",
            Self::Note => "· note",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct MachineForecast {
    pub group: GroupName,
    pub instance: InstanceId,
    pub node: Option<NodeName>,
    pub findings: Vec<Finding>,
    pub pods: Vec<PodVerdict>,
}

impl MachineForecast {
    pub fn is_blocked(&self) -> bool {
        self.findings.iter().any(Finding::blocks)
    }

    /// Returns true if the drain has to wait for an operator, a PDB or a Job, or takes a workload down.
    pub fn needs_attention(&self) -> bool {
        let matters = |kind| {
            matches!(
                kind,
                Kind::Eviction
                    | Kind::Job
                    | Kind::Downtime
                    | Kind::LeftPod
                    | Kind::Placement
                    | Kind::ExtraPod
                    | Kind::Returning
            )
        };
        self.findings.iter().any(|each| each.severity == Severity::Warning && matters(each.kind))
    }
}
