//! `GroupBackend` for the scale sets that AKS does not manage.

use std::sync::Arc;

use async_trait::async_trait;

use super::{
    kind::BACKEND,
    sets::{ScaleSets, Which},
};
use crate::{
    cloud::CloudLogin,
    fleet::{Activity, BackendId, BalancerHealth, Fault, Group, GroupRef, Operation, Poll, Quotas},
    groups::backend::GroupBackend,
    permit::Permit,
    reader_thread::reader_thread,
    roll::{Change, GroupChange},
};

pub fn connect(login: &CloudLogin) -> Option<Arc<dyn GroupBackend>> {
    Some(Arc::new(Arc::new(ScaleSets::new(login.azure.clone()?))))
}

#[async_trait]
impl GroupBackend for Arc<ScaleSets> {
    fn id(&self) -> BackendId {
        BACKEND
    }

    async fn groups(&self) -> Result<Vec<Group>, Fault> {
        self.await_turn().await;
        let this = self.clone();
        reader_thread(async move {
            Ok(this.store_addresses(this.read(Which::SelfManaged).await?).await)
        })
        .await
    }

    /// Returns no load balancers. Azure's cloud provider removes a Node from them by itself when
    /// the Node gets the `exclude-from-external-load-balancers` label.
    async fn balancers(&self, _: &GroupRef) -> Result<Vec<BalancerHealth>, Fault> {
        Ok(Vec::new())
    }

    async fn activity(&self, group: &GroupRef) -> Result<Vec<Activity>, Fault> {
        self.read_activity(group).await
    }

    async fn quotas(&self, group: &Group) -> Quotas {
        self.read_quotas(group).await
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
        self.azure.arm.poll(operation).await.map(|(poll, _)| poll)
    }
}
