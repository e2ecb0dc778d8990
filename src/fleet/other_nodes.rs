//! The Nodes that are in none of the fleet's groups, listed by owner. They are shown, and never
//! rolled.

use std::collections::BTreeMap;

use super::{
    all_groups::Fleet, cluster::ClusterView, group::Role, ids::GroupName, node::Node,
    node_owner::NodeOwner,
};

pub struct OtherNodes<'a> {
    /// Such as `karpenter/default` or `no-owner`.
    pub name: GroupName,
    pub owner: NodeOwner,
    pub role: Role,
    pub nodes: Vec<&'a Node>,
}

pub fn other_nodes<'a>(fleet: &Fleet, cluster: &'a ClusterView) -> Vec<OtherNodes<'a>> {
    let mut by_owner = BTreeMap::<_, Vec<_>>::new();
    for node in cluster.nodes().filter(|node| !cluster.is_in_a_group(node)) {
        let (owner, pool) = NodeOwner::of(node, fleet.is_cloud_unread());
        let role = if node.is_control_plane() { Role::ControlPlane } else { Role::Node };
        let part = pool.or(node.is_control_plane().then_some("control-plane"));
        by_owner.entry((owner, part)).or_default().push((role, node));
    }
    let groups = by_owner.into_iter().map(|((owner, part), nodes)| {
        let kind = owner.kind();
        OtherNodes {
            name: part.map_or(kind.to_string(), |part| format!("{kind}/{part}")).into(),
            owner,
            role: nodes.iter().map(|(role, _)| *role).min().unwrap_or_default(),
            nodes: nodes.into_iter().map(|(_, node)| node).collect(),
        }
    });
    groups.collect()
}
