//! What a person chooses in the cockpit: which machines to replace, in what order, and how many at
//! once.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::fleet::{GroupName, InstanceId};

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
