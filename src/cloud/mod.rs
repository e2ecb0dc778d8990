//! The port to a cloud, and its adapters.

#[cfg(feature = "aws")]
mod aws;
#[cfg(feature = "azure")]
mod azure;
mod connect;
pub mod json;
#[cfg(any(feature = "aws", feature = "azure"))]
mod reader_thread;
mod resources;

use std::sync::Arc;

use async_trait::async_trait;

pub use connect::{AzureLogin, ConnectError, Provider, Target, connect, resources, vault_secret};
pub use resources::{AKS, AKS_POOL_TAG, COMPUTE, Resource, Resources, Verb};

use crate::{
    fleet::{
        Activity, BalancerHealth, Fault, FaultKind, Fleet, Group, GroupRef, Operation, Poll, Quotas,
    },
    permit::Permit,
    roll::{Change, CloudChange},
};

#[async_trait]
pub trait Cloud: Send + Sync {
    /// Every group of this cluster, and no other's.
    async fn fleet(&self) -> Result<Fleet, Fault>;

    async fn balancers(&self, group: &GroupRef) -> Result<Vec<BalancerHealth>, Fault>;

    /// Whatever cannot be read is reported as unknown.
    async fn quotas(&self, group: &Group) -> Quotas;

    /// The latest that the cloud has done to the group and its machines.
    async fn activity(&self, group: &GroupRef) -> Result<Vec<Activity>, Fault>;

    /// Sends the write once. Whether to send it again is the rules' decision.
    async fn change(
        &self,
        permit: &Permit,
        group: &GroupRef,
        change: &CloudChange,
    ) -> Result<Change, Fault>;

    /// Only a cloud that answers a write with an operation has any.
    async fn poll(&self, _: &Operation) -> Result<Poll, Fault> {
        Ok(Poll::Ended(crate::fleet::OperationEnd::Forgotten))
    }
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

    async fn quotas(&self, group: &Group) -> Quotas {
        self.0.quotas(group).await
    }

    async fn activity(&self, group: &GroupRef) -> Result<Vec<Activity>, Fault> {
        self.0.activity(group).await
    }

    async fn poll(&self, operation: &Operation) -> Result<Poll, Fault> {
        self.0.poll(operation).await
    }

    async fn change(&self, _: &Permit, _: &GroupRef, _: &CloudChange) -> Result<Change, Fault> {
        Err(Fault::new(FaultKind::ReadOnly, "no write is sent to the cloud"))
    }
}
