//! Karpenter's NodePools and NodeClaims, and the names that Karpenter puts on Nodes and pods.

use jiff::Timestamp;

use super::Resources;

/// Keeps Karpenter from replacing a drifted Node, and from consolidating it.
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
/// Shows that rollcage has set `DO_NOT_DISRUPT`. Its value is the one that was there before.
pub const FENCED: &str = "rollcage/do-not-disrupt";
/// Karpenter puts this taint on a Node that it has begun to remove.
pub const DISRUPTED_TAINT: &str = "karpenter.sh/disrupted";
pub const CAPACITY_TYPE: &str = "karpenter.sh/capacity-type";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodePool {
    pub name: String,
    /// The most that its machines may have in total. `nodes` limits their number.
    pub limits: Resources,
    pub drift_budget: DriftBudget,
    /// False for the pools that EKS Auto Mode provides.
    pub is_editable: bool,
}

/// Whether a pool's budgets keep Karpenter from replacing drifted Nodes by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DriftBudget {
    Zero,
    /// The budget of 0 nodes applies only at the times of its schedule.
    Scheduled,
    #[default]
    Missing,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeClaim {
    /// When Karpenter deletes it, with no replacement first.
    pub expires: Option<Timestamp>,
    /// Why it is being removed. Set from the moment when Karpenter chooses it, or someone deletes it.
    pub disruption: Option<String>,
    /// Empty until it is launched.
    pub capacity: Resources,
    /// True if rollcage has put `DO_NOT_DISRUPT` on the claim itself.
    pub is_fenced: bool,
}
