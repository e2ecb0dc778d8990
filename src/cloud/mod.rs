//! Logins, transports and errors for each cloud. The backends in `groups` and the plan steps use
//! them.

#[cfg(feature = "aws")]
pub mod aws;
#[cfg(feature = "azure")]
pub mod azure;
mod connect;
pub mod json;
mod resources;
mod settings;

pub use connect::{CloudLogin, connect, provider, resources, vault_secret};
pub use resources::{AKS, AKS_POOL_TAG, COMPUTE, Resource, Resources, Verb};
pub use settings::{AzureLogin, CloudSettings, ConnectError, Provider, TemplateVersion};
