//! EC2 Auto Scaling groups.

#[cfg(feature = "aws")]
mod activities;
#[cfg(feature = "aws")]
mod backend;
#[cfg(feature = "aws")]
mod balancers;
#[cfg(feature = "aws")]
mod changes;
#[cfg(feature = "aws")]
mod describe;
#[cfg(feature = "aws")]
mod drift;
#[cfg(feature = "aws")]
mod groups;
#[cfg(feature = "aws")]
mod hazards;
#[cfg(feature = "aws")]
mod instances;
mod kind;
#[cfg(feature = "aws")]
mod quota;
#[cfg(feature = "aws")]
mod templates;

pub use kind::*;
#[cfg(feature = "aws")]
pub(super) use {backend::AutoScaling, groups::read_size};
