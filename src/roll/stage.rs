//! The stages of one machine's replacement, and how it can end.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};

use crate::fleet::ObjectName;

/// The pods that lose something in a drain: they have emptyDir data, or no controller recreates
/// them.
pub type Losses = BTreeSet<ObjectName>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Stage {
    Surge,
    Drain,
    Replace,
    Validate,
    /// A controller such as AKS upgrades a whole pool.
    Upgrade,
}

impl Stage {
    pub fn is_irreversible(self) -> bool {
        matches!(self, Self::Drain | Self::Replace | Self::Upgrade)
    }
}

/// How a machine run counts against its group's `maxSurge` and `maxUnavailable`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Slot {
    /// The replacement is launched before the old machine is drained. Counts against `maxSurge`.
    Surge,
    /// The old machine is taken out of service first. Counts against `maxUnavailable`.
    Unavailable,
    /// No replacement is needed: the machine is extra, or its group is being deleted.
    Surplus,
    Warm,
    /// The machine run represents a whole delegated group, such as an AKS pool.
    Pool,
    /// The Node is only drained. Its machine is not touched.
    Drain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PoolStep {
    Draining,
    Upgraded,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MachineResult {
    Replaced,
    Removed,
    Reimaged,
    Upgraded,
    /// A label group's command has updated the machine.
    Updated,
    Drained,
    /// Someone else removed the machine before rollcage did.
    Vanished,
    /// A replacement was launched and the machine keeps running, because of
    /// `drainAndTerminate: false`.
    Prepared,
    #[serde(rename = "left")]
    Skipped(String),
    /// The machine is back in service, and will be tried again later.
    Deferred,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    Balancers,
    Evictions,
    Volumes,
    Validation,
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}"))
    }
}
