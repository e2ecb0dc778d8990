//! Enforces `--read-only` for groups. It wraps each backend, so no key press or command can bypass
//! it.

use std::sync::Arc;

use async_trait::async_trait;

use super::backend::GroupBackend;
use crate::{
    fleet::{
        Activity, BackendId, BalancerHealth, Fault, FaultKind, Group, GroupRef, Operation, Poll,
        Quotas,
    },
    permit::Permit,
    roll::{Change, GroupChange},
};

pub struct ReadOnly(pub Arc<dyn GroupBackend>);

#[async_trait]
impl GroupBackend for ReadOnly {
    fn id(&self) -> BackendId {
        self.0.id()
    }

    async fn groups(&self) -> Result<Vec<Group>, Fault> {
        self.0.groups().await
    }

    async fn change(&self, _: &Permit, _: &GroupRef, _: &GroupChange) -> Result<Change, Fault> {
        Err(Fault::new(FaultKind::ReadOnly, "no write is sent to the cloud"))
    }

    async fn poll(&self, operation: &Operation) -> Result<Poll, Fault> {
        self.0.poll(operation).await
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
}
