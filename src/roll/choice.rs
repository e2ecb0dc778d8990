//! What an operator chooses by hand: which machines go, in what order, and how many at once.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{DriverSettings, GroupSelection};
use crate::fleet::{GroupName, InstanceId, Role};

/// For a roll that has yet to start.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Choice {
    /// If there are any, the roll takes these and no others, in this order.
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
    /// Marks them all, or unmarks them if they all are.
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
    /// The place that `from` changes with, in a list of that length.
    pub(super) fn neighbour(self, from: usize, length: usize) -> Option<usize> {
        from.checked_add_signed(if self == Self::Earlier { -1 } else { 1 })
            .filter(|to| *to < length)
    }
}

impl GroupSelection {
    /// Why its surge cannot be chosen.
    pub fn fixed_surge(&self, driver_settings: &DriverSettings) -> Option<&'static str> {
        match () {
            () if self.role == Role::ControlPlane => Some("The control plane cannot surge."),
            () if self.is_delegated() => Some("The pool's own setting decides its surge."),
            () if self.external_replicas => Some("Another controller sets this group's size."),
            () if driver_settings.cloud_only => Some("With --cloudonly nothing surges."),
            () if !driver_settings.options.drains_and_terminates(&self.group.name) => {
                Some("With drainAndTerminate: false, the surge is fixed at the start.")
            }
            () => None,
        }
    }
}
