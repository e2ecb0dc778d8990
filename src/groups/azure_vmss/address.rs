//! How ARM addresses a scale set and its machines.

use std::collections::BTreeMap;

use super::kind::UNIFORM;
use crate::fleet::{CloudGroupId, GroupKind, InstanceId};

#[derive(Clone)]
pub struct Address {
    pub resource_group: String,
    pub name: String,
    pub kind: GroupKind,
    pub pool: Option<String>,
    /// How ARM addresses each machine: by number in a Uniform set, and by name in a Flexible set.
    pub members: BTreeMap<InstanceId, String>,
}

impl Address {
    /// Returns true if the machines are separate resources, and not numbered members of the set.
    pub fn is_flexible(&self) -> bool {
        self.kind != UNIFORM
    }

    pub fn id(&self) -> CloudGroupId {
        format!("{}/{}", self.resource_group, self.name).to_lowercase().into()
    }
}
