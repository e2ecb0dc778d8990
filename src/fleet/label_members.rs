//! Fills the label groups with the Nodes that their selectors match, and that nobody else owns.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    all_groups::Fleet,
    cluster::ClusterView,
    group::{Group, GroupRef, Role},
    instance::{Drift, Instance},
    label_group::LabelGroup,
    node::Node,
    node_owner::NodeOwner,
};

impl Fleet {
    /// Call it after `ClusterView::bind`, and again whenever the Nodes have changed.
    ///
    /// The control-plane Nodes of a label group form a group of their own, because quorum is counted
    /// over whole groups. A part with no Nodes is left out, unless a roll includes it.
    pub fn fill_label_groups(&mut self, cluster: &mut ClusterView, rolling: &[(GroupRef, Role)]) {
        let mut empty: Vec<_> =
            self.groups.extract_if(.., |group| group.label_group.is_some()).collect();
        empty.dedup_by(|a, b| a.label_group == b.label_group);
        empty.iter_mut().for_each(|group| group.instances.clear());
        let definitions: Vec<_> =
            empty.iter().filter_map(|group| group.label_group.clone()).collect();
        let mut labelled = BTreeSet::new();
        for (group, definition) in empty.into_iter().zip(&definitions) {
            let members = cluster.nodes().filter(|node| {
                definition.selector.matches(&node.labels)
                    && self.is_unclaimed(node, cluster)
                    && labelled.insert(node.uid.clone())
            });
            let (servers, workers): (Vec<_>, Vec<_>) =
                members.partition(|node| node.is_control_plane());
            let part = |role, nodes: &[&Node]| {
                let suffix = if role == Role::ControlPlane { "/control-plane" } else { "" };
                let size = nodes.len() as u32;
                Group {
                    id: format!("label/{}{suffix}", definition.name).into(),
                    name: definition.name.clone(),
                    role,
                    min: size,
                    target: size,
                    max: size,
                    instances: nodes
                        .iter()
                        .map(|node| member(node, definition, &definitions))
                        .collect(),
                    ..group.clone()
                }
            };
            let is_kept =
                |part: &Group| part.target > 0 || rolling.iter().any(|(it, _)| it.id == part.id);
            let (mut servers, workers) =
                (part(Role::ControlPlane, &servers), part(Role::Node, &workers));
            match (is_kept(&servers), is_kept(&workers)) {
                (true, true) => {
                    servers.name = format!("{}-control-plane", definition.name).into();
                    self.groups.extend([servers, workers]);
                }
                (true, false) => self.groups.push(servers),
                (false, _) => self.groups.push(workers),
            }
        }
        cluster.set_labelled(labelled);
    }

    fn is_unclaimed(&self, node: &Node, cluster: &ClusterView) -> bool {
        let matcher = cluster.matcher();
        NodeOwner::of(node, self.is_cloud_unread()).0 == NodeOwner::Nobody
            && !matcher.machine_of(node).is_some_and(|machine| matcher.lists(&machine))
    }

    /// Says which Node two label groups select, if there is one.
    pub fn overlap(&self, cluster: &ClusterView) -> Option<String> {
        let mut definitions: Vec<_> =
            self.groups.iter().filter_map(|group| group.label_group.clone()).collect();
        definitions.dedup();
        let mut members = cluster.nodes().filter(|node| node.instance == Some(node.own_id()));
        members.find_map(|node| overlap_on(node, &definitions))
    }
}

fn overlap_on(node: &Node, definitions: &[Arc<LabelGroup>]) -> Option<String> {
    let mut matching = definitions.iter().filter(|each| each.selector.matches(&node.labels));
    let (one, other) = matching.next().zip(matching.next())?;
    Some(format!(
        "the selectors of the groups {} and {} both match Node {}",
        one.name, other.name, node.name
    ))
}

fn member(node: &Node, definition: &LabelGroup, all: &[Arc<LabelGroup>]) -> Instance {
    let drift = overlap_on(node, all).map_or_else(|| definition.drift(node), Drift::Unknown);
    Instance::of_node(node.own_id(), node, drift)
}
