//! The names and capabilities of label groups. The simulation uses them too.

use std::sync::Arc;

use serde_json::json;

use crate::fleet::{Capabilities, Group, GroupKind, LABEL_GROUPS, LabelGroup, Method, Role, Spec};

pub const KIND: GroupKind = GroupKind::new("label");

const CAPABILITIES: Capabilities =
    Capabilities { methods: &[Method::InPlace], ..Capabilities::NODES_ONLY };

/// The group before `Fleet::fill_label_groups` gives it its Nodes.
pub fn empty_group(definition: LabelGroup) -> Group {
    let LabelGroup { name, goal, command, .. } = &definition;
    let id = json!([goal, goal.probe.is_some(), command.map(|terms| terms.expect)]).to_string();
    let note = match command {
        None => Some("It has no `run` command, so rollcage only shows it."),
        Some(_) => {
            goal.is_empty().then_some("It has no `goal`. Roll it with --force, or name its Nodes.")
        }
    };
    Group {
        name: name.clone(),
        id: format!("label/{name}").into(),
        short_id: Some(name.to_string()),
        role: Role::Node,
        spec: Spec { id, label: goal.describe() },
        notes: note.map(String::from).into_iter().collect(),
        label_group: Some(Arc::new(definition)),
        ..Group::empty(LABEL_GROUPS, KIND, CAPABILITIES)
    }
}
