//! Code that all users of Azure share: login, transport, errors, long-running operations and
//! finding the cluster.

pub mod arm;
mod cli_login;
pub mod discovery;
mod faults;
mod login;
mod operations;
mod resources;
mod skus;
pub mod tags;
mod transport;

pub use discovery::{AzureCluster, connect};
pub use faults::optional;
pub use resources::{resources, vault_secret};
