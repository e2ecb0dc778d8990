//! One machine, as its backend reports it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DISRUPTED_TAINT, INSTANCE_TYPE, InstanceId, NodeClaim, node::Node};

#[derive(Clone, Debug, PartialEq)]
pub struct Instance {
    pub id: InstanceId,
    pub lifecycle: Lifecycle,
    /// The cloud's own name for the state in `lifecycle`.
    pub state: String,
    pub drift: Drift,
    /// How the machine differs from the group's spec, field by field.
    pub differences: Vec<String>,
    pub origin: Option<Origin>,
    pub machine_type: Option<String>,
    pub private_ip: Option<String>,
    pub zone: String,
    pub weight: u32,
    pub protection: Protection,
    /// Azure's `latestModelApplied`. It does not show whether the disk has been reimaged.
    pub model_applied: bool,
    pub created: Option<jiff::Timestamp>,
    /// True while the cloud runs an operation on the machine.
    pub busy: bool,
    /// True if the cloud reports the machine as stopped.
    pub powered_off: bool,
    /// The provider ID that the machine's Node would have, in lower case. Set if that ID does not
    /// contain the machine's own ID, as on Azure, where it contains a name that can be reused.
    pub provider_id: Option<String>,
    pub host_name: Option<String>,
    /// Set for a machine of a NodePool.
    pub claim: Option<Box<NodeClaim>>,
}

impl Instance {
    /// Why Karpenter is removing the machine, if it is. The Node shows that a moment before the claim.
    pub fn disruption(&self, node: Option<&Node>) -> Option<&str> {
        let is_tainted = |node: &Node| node.taints.iter().any(|it| it.key == DISRUPTED_TAINT);
        let by_taint =
            || node.is_some_and(is_tainted).then_some("it has the taint karpenter.sh/disrupted");
        self.claim.as_ref()?.disruption.as_deref().or_else(by_taint)
    }

    /// True for a machine of a NodePool whose Node a person has annotated `karpenter.sh/do-not-disrupt`.
    pub fn is_fenced_by_a_person(&self, node: Option<&Node>) -> bool {
        self.claim.is_some() && node.is_some_and(Node::is_fenced_by_a_person)
    }

    pub fn expires(&self) -> Option<jiff::Timestamp> {
        self.claim.as_ref()?.expires
    }

    /// A machine that is known only from its Node.
    pub fn of_node(id: InstanceId, node: &Node, drift: Drift) -> Self {
        Self {
            lifecycle: Lifecycle::InService,
            state: String::new(),
            drift,
            machine_type: node.labels.get(INSTANCE_TYPE).cloned(),
            private_ip: node.internal_ip.clone(),
            zone: node.zone().to_owned(),
            protection: Protection::Off,
            created: node.created,
            ..Self::unknown(id)
        }
    }

    /// A machine of which only the ID is known. Every other field has a value that does not allow a
    /// roll to change the machine.
    pub fn unknown(id: InstanceId) -> Self {
        Self {
            id,
            lifecycle: Lifecycle::Other,
            state: "unknown".to_owned(),
            drift: Drift::Unknown("it has not been read".to_owned()),
            differences: Vec::new(),
            origin: None,
            machine_type: None,
            private_ip: None,
            zone: String::new(),
            weight: 1,
            protection: Protection::Unknown,
            model_applied: false,
            created: None,
            busy: false,
            powered_off: false,
            provider_id: None,
            host_name: None,
            claim: None,
        }
    }
}

/// Whether someone has protected a machine from scale-in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protection {
    Off,
    On,
    Unknown,
}

impl From<Option<bool>> for Protection {
    fn from(protected: Option<bool>) -> Self {
        protected.map_or(Self::Unknown, |on| if on { Self::On } else { Self::Off })
    }
}

/// What an outdated machine was launched from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub label: String,
    pub rollback: Rollback,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rollback {
    /// The group can be set to launch from this template, and version, again.
    Possible(Template, Option<i64>),
    Deleted,
    /// Only whoever owns the group's definition can restore it.
    OnlyByOwner,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Lifecycle {
    Pending,
    InService,
    /// The machine's provisioning failed, but it may still be running.
    Failed,
    Standby,
    Warm,
    /// The machine is running, but a surge has detached it from its group.
    Detached,
    /// The machine is being terminated but is still running, for example during a lifecycle hook.
    Leaving,
    Terminating,
    /// A state that this version of rollcage does not know.
    Other,
}

impl Lifecycle {
    pub fn is_member(self) -> bool {
        matches!(self, Self::Pending | Self::InService | Self::Failed | Self::Other)
    }

    pub fn is_living(self) -> bool {
        !matches!(self, Self::Leaving | Self::Terminating)
    }
}

/// Whether a machine runs what its group launches now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Drift {
    UpToDate,
    Outdated(String),
    Unknown(String),
}

/// The cloud object that a group launches machines from, if that is separate from the group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Template {
    LaunchTemplate(String),
    LaunchConfiguration(String),
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::LaunchTemplate(id) => write!(f, "launch template {id}"),
            Self::LaunchConfiguration(name) => write!(f, "launch configuration {name}"),
        }
    }
}
