//! Groups with no target size, whose controller adds and removes machines as pods need them.
//!
//! This kind exists only in the simulation, so it has no backend of its own.

use crate::fleet::{AfterRemoval, BackendId, Capabilities, GroupKind, Method, Sizing, SurgeBy};

pub const BACKEND: BackendId = BackendId { key: "on-demand", name: "the on-demand provisioner" };
pub const KIND: GroupKind = GroupKind::new("on-demand");

pub const CAPABILITIES: Capabilities = Capabilities {
    methods: &[Method::Replace],
    surge: &[SurgeBy::CreateMachine],
    sizing: Sizing::OnDemand,
    after_removal: AfterRemoval::GroupShrinks,
    one_write_at_a_time: false,
    conditional_resize: true,
    suspendable: &[],
};
