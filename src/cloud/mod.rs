//! The port to a cloud, and its adapters.

#[cfg(feature = "aws")]
mod aws;
mod connect;

use std::sync::Arc;

use async_trait::async_trait;

pub use connect::{ConnectError, Provider, Target, connect};

use crate::{
    fleet::{BalancerHealth, Fault, FaultKind, Fleet, GroupRef},
    roll::{Change, CloudChange},
};

#[async_trait]
pub trait Cloud: Send + Sync {
    /// Every group of this cluster, and no other's.
    async fn fleet(&self) -> Result<Fleet, Fault>;

    async fn balancers(&self, group: &GroupRef) -> Result<Vec<BalancerHealth>, Fault>;

    /// Sends the write once. Whether to send it again is the rules' decision.
    async fn change(&self, group: &GroupRef, change: &CloudChange) -> Result<Change, Fault>;
}

/// Lets reads through and nothing else.
pub struct ReadOnly(pub Arc<dyn Cloud>);

#[async_trait]
impl Cloud for ReadOnly {
    async fn fleet(&self) -> Result<Fleet, Fault> {
        self.0.fleet().await
    }

    async fn balancers(&self, group: &GroupRef) -> Result<Vec<BalancerHealth>, Fault> {
        self.0.balancers(group).await
    }

    async fn change(&self, _: &GroupRef, _: &CloudChange) -> Result<Change, Fault> {
        Err(Fault::new(FaultKind::ReadOnly, "no write is sent to the cloud"))
    }
}
