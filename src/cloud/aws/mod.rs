//! The cloud port on EC2 Auto Scaling.

mod activities;
mod balancers;
mod changes;
mod clients;
mod discovery;
mod drift;
mod faults;
mod groups;
mod quota;
mod tags;

use std::sync::Arc;

use async_trait::async_trait;
use clients::Connection;

use super::{Cloud, reader_thread::reader_thread};
use crate::{
    fleet::{
        AccountId, Activity, BalancerHealth, ClusterName, Fault, Fleet, Group, GroupRef, Quota,
        Quotas,
    },
    permit::Permit,
    roll::{Change, CloudChange},
};

pub use discovery::connect;

struct Aws {
    connection: Connection,
    cluster: ClusterName,
    account: Option<AccountId>,
    templates: Arc<drift::Cache>,
    census: Arc<quota::Census>,
}

#[async_trait]
impl Cloud for Aws {
    async fn fleet(&self) -> Result<Fleet, Fault> {
        let (cluster, account, templates) =
            (self.cluster.clone(), self.account.clone(), self.templates.clone());
        self.connection
            .with(|clients| {
                reader_thread(async move {
                    groups::read(&clients, &cluster, account.as_ref(), &templates).await
                })
            })
            .await
    }

    async fn balancers(&self, group: &GroupRef) -> Result<Vec<BalancerHealth>, Fault> {
        self.connection
            .with(|clients| async move { balancers::read(&clients, &group.id).await })
            .await
    }

    async fn activity(&self, group: &GroupRef) -> Result<Vec<Activity>, Fault> {
        let read = self
            .connection
            .with(|clients| async move { activities::read(&clients, &group.id).await });
        Ok(read.await?.iter().map(activities::in_words).collect())
    }

    /// Auto Scaling has no dry run, so rights cannot be asked about.
    async fn quotas(&self, group: &Group) -> Quotas {
        let (census, own) = (self.census.clone(), group.clone());
        let quota = self.connection.with(|clients| {
            reader_thread(async move { quota::quota(&clients, &census, &own).await })
        });
        let addresses =
            self.connection.with(|clients| async move { quota::addresses(&clients, group).await });
        let (quota, addresses) = tokio::join!(quota, addresses);
        Quotas {
            quotas: vec![Quota::new("quota", quota), Quota::new("subnet addresses", addresses)],
            denied: None,
        }
    }

    async fn change(
        &self,
        permit: &Permit,
        group: &GroupRef,
        change: &CloudChange,
    ) -> Result<Change, Fault> {
        let call = self
            .connection
            .with(|clients| async move { changes::make(&clients, &group.id, change).await });
        permit.cover(call).await
    }
}
