//! The controller to which a roll leaves the upgrade of a group.

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

/// What a roll records about the controller that upgrades a pool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delegation {
    /// The controller's name in messages.
    pub controller: String,
    pub can_abort: bool,
    /// An estimate of how long the controller takes to upgrade one machine.
    pub time_per_machine: SignedDuration,
}

impl Delegation {
    /// Journals in format 1 record no controller, because it could only be AKS.
    pub fn of_format_1() -> Self {
        Self {
            controller: "AKS".to_owned(),
            can_abort: true,
            time_per_machine: SignedDuration::from_mins(10),
        }
    }

    pub fn is_of_format_1(&self) -> bool {
        *self == Self::of_format_1()
    }
}
