//! The stored record of an AKS pool whose autoscaler a step has turned off.

use serde::{Deserialize, Serialize};
use std::fmt;

/// The least and most machines.
pub(super) type Bounds = (u32, u32);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Autoscaler {
    /// The pool's resource ID.
    pub pool: String,
    /// Its name to Terraform.
    pub address: String,
    /// What to restore. `None` leaves it off.
    pub owed: Option<Bounds>,
    /// What is owed once Terraform has changed the pool.
    pub planned: Option<Bounds>,
}

impl fmt::Display for Autoscaler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pool {}", self.pool.rsplit('/').next().unwrap_or_default())
    }
}
