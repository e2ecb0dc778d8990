//! The cloud port on EC2 Auto Scaling.

mod balancers;
mod changes;
mod clients;
mod currency;
mod discovery;
mod faults;
mod groups;
mod tags;

use async_trait::async_trait;

use clients::Connection;
pub use discovery::connect;

use super::Cloud;
use crate::{
    fleet::{BalancerHealth, ClusterName, Fault, Fleet, GroupRef},
    roll::{Change, CloudChange},
};

struct Aws {
    connection: Connection,
    cluster: ClusterName,
    templates: currency::Cache,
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

    async fn change(&self, group: &GroupRef, change: &CloudChange) -> Result<Change, Fault> {
        self.connection
            .with(|clients| async move { changes::make(&clients, &group.id, change).await })
            .await
    }
}
