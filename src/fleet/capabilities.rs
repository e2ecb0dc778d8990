//! What a group can do. The rules check these capabilities, and never the kind of the group.

use serde::{Deserialize, Serialize};

/// Each backend fills this in for its groups. It has no default, so that a backend cannot forget a
/// field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    pub methods: &'static [Method],
    /// The ways to add a machine before an old one is removed. The first is the default.
    pub surge: &'static [SurgeBy],
    pub sizing: Sizing,
    pub after_removal: AfterRemoval,
    /// True if the group carries out one write at a time, as a long-running operation.
    pub one_write_at_a_time: bool,
    /// True if a resize fails when someone else has resized the group since it was read. If false,
    /// a resize by rollcage can overwrite the other one.
    pub conditional_resize: bool,
    /// The group's automatic processes that a roll may suspend.
    pub suspendable: &'static [Process],
}

/// How a group's machines are brought up to date.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// rollcage drains each machine and terminates it, and a new machine takes its place.
    Replace,
    /// rollcage drains each machine, reimages it or runs the user's command, and waits for its Node
    /// to return.
    InPlace,
    /// The group's own controller rolls it. rollcage starts that, follows it and validates the
    /// result.
    Delegated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SurgeBy {
    /// Raise the group's target size.
    RaiseTarget,
    /// Detach the old machine, so that the group launches a replacement while the old one still
    /// runs.
    Detach,
    /// Create one machine, with a name that rollcage has chosen and recorded.
    CreateMachine,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sizing {
    /// The group has a target size, which must lie between its minimum and its maximum.
    Bounded,
    /// The group has a target size. Its minimum and maximum are displayed, but do not limit the
    /// target.
    Target,
    /// The group has no target size. Its controller adds and removes machines as pods need them.
    OnDemand,
}

/// What happens when a machine of the group is terminated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AfterRemoval {
    /// The group launches a replacement, unless the same call lowers its target.
    ReplacedAutomatically,
    /// The group becomes smaller, so the roll must ask for a replacement.
    GroupShrinks,
}

impl Capabilities {
    /// For a group that is made from existing Nodes. Its target size is their number, and rollcage
    /// never adds or removes one.
    pub const NODES_ONLY: Self = Self {
        methods: &[],
        surge: &[],
        sizing: Sizing::Target,
        after_removal: AfterRemoval::ReplacedAutomatically,
        one_write_at_a_time: false,
        conditional_resize: true,
        suspendable: &[],
    };

    pub fn supports(&self, method: Method) -> bool {
        self.methods.contains(&method)
    }

    pub fn can_surge_by(&self, way: SurgeBy) -> bool {
        self.surge.contains(&way)
    }

    pub fn can_suspend(&self, process: Process) -> bool {
        self.suspendable.contains(&process)
    }

    pub fn has_target(&self) -> bool {
        self.sizing != Sizing::OnDemand
    }

    pub fn has_limits(&self) -> bool {
        self.sizing == Sizing::Bounded
    }

    pub fn replaces_machines(&self) -> bool {
        self.after_removal == AfterRemoval::ReplacedAutomatically
    }
}

/// The automatic processes of a group that matter to a roll.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Process {
    Launch,
    Terminate,
    AddToLoadBalancer,
    #[serde(rename = "AZRebalance")]
    ZoneRebalance,
    /// Karpenter's drift and consolidation, which a budget of 0 nodes suspends.
    Disruption,
}

impl Process {
    pub fn name(self) -> &'static str {
        match self {
            Self::Launch => "Launch",
            Self::Terminate => "Terminate",
            Self::AddToLoadBalancer => "AddToLoadBalancer",
            Self::ZoneRebalance => "AZRebalance",
            Self::Disruption => "disruption",
        }
    }
}
