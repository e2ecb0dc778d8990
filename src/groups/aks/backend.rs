//! `GroupBackend` for AKS pools.

use std::sync::Arc;

use async_trait::async_trait;

use super::{kind::BACKEND, pools::Pools};
use crate::{
    cloud::CloudLogin,
    fleet::{Activity, BackendId, BalancerHealth, Fault, Group, GroupRef, Operation, Poll, Quotas},
    groups::backend::GroupBackend,
    permit::Permit,
    reader_thread::reader_thread,
    roll::{Change, GroupChange},
};

pub fn connect(login: &CloudLogin) -> Option<Arc<dyn GroupBackend>> {
    let azure = login.azure.clone().filter(|azure| azure.resources.owns_pools)?;
    Some(Arc::new(Arc::new(Pools::new(azure))))
}

#[async_trait]
impl GroupBackend for Arc<Pools> {
    fn id(&self) -> BackendId {
        BACKEND
    }

    async fn groups(&self) -> Result<Vec<Group>, Fault> {
        self.sets.await_turn().await;
        let this = self.clone();
        reader_thread(async move { this.read().await }).await
    }

    /// Returns no load balancers. Azure's cloud provider removes a Node from them by itself when
    /// the Node gets the `exclude-from-external-load-balancers` label.
    async fn balancers(&self, _: &GroupRef) -> Result<Vec<BalancerHealth>, Fault> {
        Ok(Vec::new())
    }

    async fn activity(&self, group: &GroupRef) -> Result<Vec<Activity>, Fault> {
        self.sets.read_activity(group).await
    }

    async fn quotas(&self, group: &Group) -> Quotas {
        self.sets.read_quotas(group).await
    }

    async fn change(
        &self,
        permit: &Permit,
        group: &GroupRef,
        change: &GroupChange,
    ) -> Result<Change, Fault> {
        permit.cover(self.make(group, change)).await
    }

    async fn poll(&self, operation: &Operation) -> Result<Poll, Fault> {
        self.sets.azure.arm.poll(operation).await.map(|(poll, _)| poll)
    }
}
