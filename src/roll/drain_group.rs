//! The group that stands for the Nodes of `rollcage drain`. It is made from the Nodes alone, so that a
//! drain needs no cloud login, whoever owns them.

use crate::fleet::{
    BackendId, Capabilities, ClusterView, Drift, Group, GroupKind, GroupRef, Instance, InstanceId,
    Role,
};

pub const BACKEND: BackendId = BackendId { key: "drain", name: "the Nodes" };
/// No real group has brackets in its name.
const NAME: &str = "(drain)";

pub fn is_drain(group: &GroupRef) -> bool {
    group.backend.as_deref() == Some(BACKEND.key)
}

/// Has a machine for each of these IDs whose Node still exists.
pub fn drain_group<'a>(ids: impl Iterator<Item = &'a InstanceId>, cluster: &ClusterView) -> Group {
    let machine = |id: &InstanceId| {
        Some(Instance::of_node(id.clone(), cluster.node_of(id)?, Drift::UpToDate))
    };
    Group {
        name: NAME.into(),
        id: NAME.into(),
        role: Role::Node,
        instances: ids.filter_map(machine).collect(),
        ..Group::empty(BACKEND, GroupKind::UNKNOWN, Capabilities::NODES_ONLY)
    }
}
