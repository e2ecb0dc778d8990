//! Karpenter's NodePools. They are read and changed through the Kubernetes API alone.

mod backend;
mod budgets;
mod changes;
mod drift;
mod kind;
mod launches;
mod new_claim;
mod objects;
mod pools;
mod requirements;
#[cfg(test)]
mod tests;

pub use backend::connect;
pub use kind::{DYNAMIC, STATIC, empty_group};
