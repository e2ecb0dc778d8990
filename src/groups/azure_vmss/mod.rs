//! Azure Virtual Machine Scale Sets, in Uniform and Flexible orchestration mode.

#[cfg(feature = "azure")]
mod activity;
#[cfg(feature = "azure")]
mod address;
#[cfg(feature = "azure")]
mod backend;
#[cfg(feature = "azure")]
mod changes;
#[cfg(feature = "azure")]
mod convert;
#[cfg(feature = "azure")]
mod drift;
#[cfg(feature = "azure")]
mod images;
mod kind;
#[cfg(feature = "azure")]
mod quota;
#[cfg(feature = "azure")]
mod rate_limit;
#[cfg(feature = "azure")]
mod sets;

#[cfg(feature = "azure")]
pub use backend::connect;
pub use kind::*;
#[cfg(feature = "azure")]
pub(super) use {
    address::Address,
    sets::{ScaleSets, Which},
};
