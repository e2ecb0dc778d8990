//! EKS managed node groups. Each is an Auto Scaling group of which EKS keeps its own record.

#[cfg(feature = "aws")]
mod backend;
#[cfg(feature = "aws")]
mod changes;
mod kind;
#[cfg(feature = "aws")]
mod node_groups;
#[cfg(feature = "aws")]
mod releases;

#[cfg(feature = "aws")]
pub use backend::connect;
pub use kind::*;
