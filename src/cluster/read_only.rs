//! Enforces `--read-only` for the cluster. It wraps the connection, so no key press or command can
//! bypass it.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::mpsc::{Sender, UnboundedSender};

use super::{
    Cluster, Feed, Lease, Listing, Machine, OptionalWrites, StateConfigMap, StateConfigMaps, Store,
    Versions,
};
use crate::{
    fleet::{
        Activity, ClusterUpdate, DirectRead, Fault, FaultKind, Involved, LogSource, ObjectName,
        Person, PodDescription, Version,
    },
    permit::Permit,
    roll::{Change, ClusterChange},
};

/// Allows only reads. It also refuses `identify` and `check_access`: they store nothing, but they
/// send POST requests.
pub struct ReadOnly(pub Arc<dyn Cluster>);

fn refused<T>() -> Result<T, Fault> {
    Err(Fault::new(FaultKind::ReadOnly, "no write is sent to the cluster"))
}

#[async_trait]
impl Cluster for ReadOnly {
    async fn list(&self, listing: Listing) -> Result<ClusterUpdate, Fault> {
        self.0.list(listing).await
    }

    async fn watch(&self, feed: UnboundedSender<Feed>) {
        self.0.watch(feed).await;
    }

    async fn confirm_watches(&self) -> Result<(), Fault> {
        self.0.confirm_watches().await
    }

    async fn inspect(&self, machine: &Machine) -> Result<DirectRead, Fault> {
        self.0.inspect(machine).await
    }

    async fn lease(&self) -> Result<Option<Lease>, Fault> {
        self.0.lease().await
    }

    async fn config_maps(&self) -> Result<StateConfigMaps, Fault> {
        self.0.config_maps().await
    }

    async fn versions(&self) -> Result<Versions, Fault> {
        self.0.versions().await
    }

    async fn config_map(&self, name: &str) -> Result<Option<StateConfigMap>, Fault> {
        self.0.config_map(name).await
    }

    async fn change(&self, _: &Permit, _: &ClusterChange) -> Result<Change, Fault> {
        refused()
    }

    async fn events(&self, about: &Involved) -> Result<Vec<Activity>, Fault> {
        self.0.events(about).await
    }

    async fn describe_pod(&self, pod: &ObjectName) -> Result<Option<PodDescription>, Fault> {
        self.0.describe_pod(pod).await
    }

    async fn read_log(&self, source: &LogSource, lines: Sender<String>) -> Result<(), Fault> {
        self.0.read_log(source, lines).await
    }

    async fn identify(&self) -> Result<Person, Fault> {
        refused()
    }

    async fn version(&self) -> Result<Option<Version>, Fault> {
        self.0.version().await
    }

    async fn applying_upgrade_plans(&self) -> Result<Vec<String>, Fault> {
        self.0.applying_upgrade_plans().await
    }

    async fn check_access(&self, _: OptionalWrites) -> Result<(), Fault> {
        refused()
    }

    async fn store(&self, _: Store) -> Result<String, Fault> {
        refused()
    }
}
