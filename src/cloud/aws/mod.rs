//! Code that all AWS backends share: login, SDK clients, errors and finding the cluster.

pub mod clients;
mod discovery;
pub mod faults;
pub mod listing;
pub mod tags;

pub use discovery::{AwsCluster, connect};
