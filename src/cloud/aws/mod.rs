//! What every kind of group on AWS shares: the login, the SDK clients, errors, and finding the cluster.

pub mod clients;
mod discovery;
pub mod faults;
pub mod listing;
pub mod tags;

pub use discovery::{AwsCluster, connect};
