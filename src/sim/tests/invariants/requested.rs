//! What a person's `drain` or `replace` allows that a roll by itself may not do: its Node is cordoned at
//! once, whatever the budgets, the window and the lease.

use super::InvariantChecker;
use crate::{
    fleet::{InstanceId, Node, NodeMarker},
    roll::ClusterChange,
    sim::state::State,
};

impl InvariantChecker {
    pub fn allow_request(&mut self, state: &State, node: &Node, is_drain: bool) {
        self.requested.insert((node.name.clone(), is_drain));
        if let Some((group, _)) = node.instance.as_ref().and_then(|id| state.machine(id)) {
            self.account(&group.group.name).found_cordons.insert(node.uid.clone());
        }
    }

    /// True for a write that a person's process makes with their own rights, and not as the driver.
    pub fn is_personal(&self, change: &ClusterChange) -> bool {
        match change {
            ClusterChange::AddMarker { marker: NodeMarker::Requested, .. }
            | ClusterChange::RemoveMarker { marker: NodeMarker::Requested, .. } => true,
            ClusterChange::Cordon { node, .. }
            | ClusterChange::AddMarker { node, marker: NodeMarker::Cordon } => {
                self.requested.iter().any(|(name, _)| *name == node.name)
            }
            _ => false,
        }
    }

    pub(super) fn is_requested(&self, state: &State, id: &InstanceId) -> bool {
        id.is_drain()
            || state
                .node_of(id)
                .is_some_and(|node| self.requested.iter().any(|(name, _)| *name == node.name))
    }
}
