//! The stored record of an AKS pool whose autoscaler a step has turned off.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The minimum and maximum number of machines in a pool.
pub(super) type Bounds = (u32, u32);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Autoscaler {
    /// The pool's resource ID.
    pub pool: String,
    /// The pool's resource address in Terraform.
    pub address: String,
    /// The bounds to restore. With `None`, the autoscaler stays off.
    #[serde(rename = "owed")]
    pub bounds_to_restore: Option<Bounds>,
    /// The bounds in the Terraform plan. They replace `bounds_to_restore` once Terraform has changed
    /// the pool.
    pub planned: Option<Bounds>,
}

impl fmt::Display for Autoscaler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pool {}", self.pool.rsplit('/').next().unwrap_or_default())
    }
}
