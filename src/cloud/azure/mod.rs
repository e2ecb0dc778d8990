//! The cloud port on Azure scale sets and AKS pools.

mod activity;
mod arm;
mod changes;
mod cli_login;
mod discovery;
mod drift;
mod faults;
mod images;
mod login;
mod operations;
mod pace;
mod pools;
mod quota;
mod resources;
mod sets;
mod tags;
mod transport;
mod upgrade_profiles;

use std::{collections::BTreeMap, sync::Arc};

use arm::Arm;
use async_trait::async_trait;
use tokio::sync::Mutex;

use super::{Cloud, json, reader_thread::reader_thread};
use crate::{
    fleet::{
        Activity, BalancerHealth, CloudGroupId, Fault, Fleet, Group, GroupRef, Operation, Poll,
        Quotas,
    },
    permit::Permit,
    roll::{Change, CloudChange},
};

pub use discovery::connect;
pub use resources::{resources, vault_secret};

struct Azure {
    arm: Arm,
    resources_of_cluster: discovery::ClusterResources,
    /// `None` when the operator has chosen the poll interval.
    pace: Option<pace::Pace>,
    catalogue: images::Catalogue,
    upgrade_profiles: upgrade_profiles::UpgradeProfiles,
    /// Where each group and machine of the last read is, in ARM's own spelling.
    addresses: Mutex<BTreeMap<CloudGroupId, sets::Address>>,
}

#[async_trait]
impl Cloud for Arc<Azure> {
    async fn fleet(&self) -> Result<Fleet, Fault> {
        if let Some(pace) = &self.pace {
            pace.await_turn().await;
        }
        let azure = self.clone();
        reader_thread(async move { azure.read().await }).await
    }

    /// The cloud provider takes a Node out of Azure's balancers when it gets the exclusion label.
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
        change: &CloudChange,
    ) -> Result<Change, Fault> {
        permit.cover(self.make(group, change)).await
    }

    async fn poll(&self, operation: &Operation) -> Result<Poll, Fault> {
        self.arm.poll(operation).await.map(|(poll, _)| poll)
    }
}
