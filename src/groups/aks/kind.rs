//! The names and capabilities of AKS pools. The simulation uses them too.

use crate::{
    fleet::{BackendId, Capabilities, GroupKind, Method},
    groups::azure_vmss::UNIFORM_CAPABILITIES,
};

pub const BACKEND: BackendId = BackendId { key: "aks", name: "AKS" };
/// The kind of a pool that has no scale set. Any other pool has the same kind as its scale set.
#[cfg_attr(
    not(any(feature = "azure", test)),
    expect(dead_code, reason = "only the adapter makes such pools")
)]
pub const VIRTUAL_MACHINES: GroupKind = GroupKind::new("virtual-machines");

/// `Replace` and `InPlace` write directly to the pool's scale set, so they need `--allow-managed`.
pub const CAPABILITIES: Capabilities = Capabilities {
    methods: &[Method::Delegated, Method::Replace, Method::InPlace],
    ..UNIFORM_CAPABILITIES
};

#[cfg(feature = "azure")]
pub(super) const VIRTUAL_MACHINES_CAPABILITIES: Capabilities =
    Capabilities { methods: &[Method::Delegated], surge: &[], ..CAPABILITIES };

#[cfg(feature = "azure")]
pub(super) const FLEXIBLE_SET_CAPABILITIES: Capabilities =
    Capabilities { methods: &[Method::Delegated, Method::Replace], ..CAPABILITIES };
