//! What a person chooses in the cockpit: which machines to replace, in what order, and how many at
//! once.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{DriverSettings, GroupSelection};
use crate::fleet::{GroupName, InstanceId, Role};

/// The choices for a roll that has not started yet.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Choice {
    /// If not empty, the roll replaces only these machines, in this order.
    pub marked: Vec<InstanceId>,
    pub surges: BTreeMap<GroupName, u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MoveDirection {
    Earlier,
    Later,
}

impl Choice {
    /// Marks all of `instances`. If they are all marked already, unmarks them.
    pub fn toggle(&mut self, mut instances: Vec<InstanceId>) {
        if instances.iter().all(|id| self.marked.contains(id)) {
            self.marked.retain(|id| !instances.contains(id));
        } else {
            instances.retain(|id| !self.marked.contains(id));
            self.marked.extend(instances);
        }
    }
}

impl MoveDirection {
    /// The index to swap with `from` in a list of `length` items. `None` if `from` is at that end.
    pub(super) fn neighbour(self, from: usize, length: usize) -> Option<usize> {
        from.checked_add_signed(if self == Self::Earlier { -1 } else { 1 })
            .filter(|to| *to < length)
    }
}

impl GroupSelection {
    /// Returns the reason why a person cannot change this group's surge, if there is one.
    pub fn fixed_surge(&self, driver_settings: &DriverSettings) -> Option<&'static str> {
        match () {
            () if self.role == Role::ControlPlane => Some("The control plane cannot surge."),
            () if self.is_delegated() => Some("The pool's own setting decides its surge."),
            () if self.external_replicas => Some("Another controller sets this group's size."),
            () if driver_settings.cloud_only => Some("There is no surge with --cloudonly."),
            () if !driver_settings.options.drains_and_terminates(&self.group.name) => {
                Some("With drainAndTerminate: false, the surge is fixed at the start.")
            }
            () => None,
        }
    }
}
