//! AKS agent pools. AKS upgrades them itself.

#[cfg(feature = "azure")]
mod backend;
mod kind;
#[cfg(feature = "azure")]
mod pools;
mod rules;
#[cfg(feature = "azure")]
mod upgrade_profiles;

#[cfg(feature = "azure")]
pub use backend::connect;
pub use kind::*;
pub use rules::AksRules;
