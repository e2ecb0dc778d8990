//! The interface that every kind of group implements.

use async_trait::async_trait;

use crate::{
    fleet::{Activity, BackendId, BalancerHealth, Fault, Group, GroupRef, Operation, Poll, Quotas},
    permit::Permit,
    roll::{Change, GroupChange},
};

/// No method has a default body, so a new backend must decide each one.
#[async_trait]
pub trait GroupBackend: Send + Sync {
    fn id(&self) -> BackendId;

    /// All of this cluster's groups of this kind, and none of another cluster's.
    async fn groups(&self) -> Result<Vec<Group>, Fault>;

    /// Sends the write once, and only if `permit` still allows it when the request leaves.
    /// The rules decide whether to send it again.
    async fn change(
        &self,
        permit: &Permit,
        group: &GroupRef,
        change: &GroupChange,
    ) -> Result<Change, Fault>;

    /// Reads the status of a long-running operation that `change` has returned.
    async fn poll(&self, operation: &Operation) -> Result<Poll, Fault>;

    async fn balancers(&self, group: &GroupRef) -> Result<Vec<BalancerHealth>, Fault>;

    /// Whether the group can grow. Whatever cannot be read is reported as unknown.
    async fn quotas(&self, group: &Group) -> Quotas;

    /// The latest entries about the group in its provider's activity log.
    async fn activity(&self, group: &GroupRef) -> Result<Vec<Activity>, Fault>;
}
