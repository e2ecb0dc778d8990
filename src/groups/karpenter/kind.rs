//! The names and capabilities of NodePools. The simulation uses them too.

use crate::fleet::{
    AfterRemoval, Capabilities, Group, GroupKind, KARPENTER, Method, NodePool, Process, Role,
    Sizing, SurgeBy,
};

pub const DYNAMIC: GroupKind = GroupKind::new("karpenter");
/// A NodePool with `spec.replicas`.
pub const STATIC: GroupKind = GroupKind::new("karpenter-static");

const DYNAMIC_CAPABILITIES: Capabilities = Capabilities {
    methods: &[Method::Replace],
    surge: &[SurgeBy::CreateMachine],
    sizing: Sizing::OnDemand,
    after_removal: AfterRemoval::GroupShrinks,
    one_write_at_a_time: false,
    conditional_resize: true,
    suspendable: &[Process::Disruption],
};

/// Karpenter removes any claim of a static pool beyond `replicas`, so the surge raises `replicas`.
const STATIC_CAPABILITIES: Capabilities = Capabilities {
    surge: &[SurgeBy::RaiseTarget],
    sizing: Sizing::Target,
    after_removal: AfterRemoval::ReplacedAutomatically,
    ..DYNAMIC_CAPABILITIES
};

pub fn empty_group(pool: NodePool, kind: GroupKind) -> Group {
    let capabilities = if kind == STATIC { STATIC_CAPABILITIES } else { DYNAMIC_CAPABILITIES };
    Group {
        name: pool.name.as_str().into(),
        id: format!("karpenter/{}", pool.name).into(),
        short_id: Some(pool.name.clone()),
        role: Role::Node,
        node_pool: Some(pool),
        ..Group::empty(KARPENTER, kind, capabilities)
    }
}
