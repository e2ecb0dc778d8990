//! The interface that every kind of group implements.

use async_trait::async_trait;

use crate::{
    fleet::{Activity, BackendId, BalancerHealth, Fault, Group, GroupRef, Operation, Poll, Quotas},
    permit::Permit,
    roll::{Change, GroupChange},
};

/// No method has a default body, so that a new backend has to implement each one deliberately.
#[async_trait]
pub trait GroupBackend: Send + Sync {
    fn id(&self) -> BackendId;

    /// Reads all of this cluster's groups of this kind. It must not return another cluster's
    /// groups.
    async fn groups(&self) -> Result<Vec<Group>, Fault>;

    /// Sends the write once, and only if `permit` still allows it at the moment of sending. The
    /// rules decide whether to send it again.
    async fn change(
        &self,
        permit: &Permit,
        group: &GroupRef,
        change: &GroupChange,
    ) -> Result<Change, Fault>;

    /// Reads the status of a long-running operation that `change` has returned.
    async fn poll(&self, operation: &Operation) -> Result<Poll, Fault>;

    async fn balancers(&self, group: &GroupRef) -> Result<Vec<BalancerHealth>, Fault>;

    /// Reads the quotas that limit the group's growth. Any that cannot be read is reported as
    /// unknown.
    async fn quotas(&self, group: &Group) -> Quotas;

    /// Reads the latest entries about the group from its provider's activity log.
    async fn activity(&self, group: &GroupRef) -> Result<Vec<Activity>, Fault>;
}
