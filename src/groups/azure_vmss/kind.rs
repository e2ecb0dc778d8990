//! The names and capabilities of scale sets. The simulation uses them too.

use crate::fleet::{AfterRemoval, BackendId, Capabilities, GroupKind, Method, Sizing, SurgeBy};

pub const BACKEND: BackendId = BackendId { key: "azure-vmss", name: "Azure" };
pub const UNIFORM: GroupKind = GroupKind::new("uniform");
pub const FLEXIBLE: GroupKind = GroupKind::new("flexible");

pub const UNIFORM_CAPABILITIES: Capabilities = Capabilities {
    methods: &[Method::Replace, Method::InPlace],
    surge: &[SurgeBy::RaiseTarget],
    sizing: Sizing::Target,
    after_removal: AfterRemoval::GroupShrinks,
    one_write_at_a_time: true,
    conditional_resize: true,
    suspendable: &[],
};

/// Azure cannot apply a Flexible set's model to a machine that already exists.
pub const FLEXIBLE_CAPABILITIES: Capabilities =
    Capabilities { methods: &[Method::Replace], ..UNIFORM_CAPABILITIES };
