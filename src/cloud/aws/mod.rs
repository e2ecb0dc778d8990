//! The cloud port on EC2 Auto Scaling.

mod activities;
mod balancers;
mod changes;
mod clients;
mod currency;
mod discovery;
mod faults;
mod groups;
mod room;
mod tags;

use async_trait::async_trait;

use clients::Connection;
pub use discovery::connect;

use super::Cloud;
use crate::{
    fleet::{Activity, BalancerHealth, Ceiling, ClusterName, Fault, Fleet, Group, GroupRef, Room},
    roll::{Change, CloudChange},
};

struct Aws {
    connection: Connection,
    cluster: ClusterName,
    templates: currency::Cache,
    census: room::Census,
}

#[async_trait]
impl Cloud for Aws {
    async fn fleet(&self) -> Result<Fleet, Fault> {
        self.connection.with(|clients| async move { groups::read(&clients, &self.cluster, &self.templates).await }).await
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
    async fn room(&self, group: &Group) -> Room {
        let quota = self
            .connection
            .with(|clients| async move { room::quota(&clients, &self.census, group).await });
        let addresses =
            self.connection.with(|clients| async move { room::addresses(&clients, group).await });
        let (quota, addresses) = tokio::join!(quota, addresses);
        Room {
            ceilings: vec![
                Ceiling::new("quota", quota),
                Ceiling::new("subnet addresses", addresses),
            ],
            denied: None,
        }
    }

    async fn change(&self, group: &GroupRef, change: &CloudChange) -> Result<Change, Fault> {
        self.connection
            .with(|clients| async move { changes::make(&clients, &group.id, change).await })
            .await
    }
}
