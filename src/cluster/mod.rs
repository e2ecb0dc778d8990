//! The interface to a Kubernetes cluster, and its implementation for a real API server.

mod boots;
mod kube;
pub mod names;
mod objects;
mod read_only;

use std::{collections::BTreeMap, fmt};

use async_trait::async_trait;
pub use boots::{BOOTS, read_boots, with_boot};
use jiff::Timestamp;
pub use objects::{Apply, FIELD_MANAGER, ObjectKind, ObjectRef, Objects};
pub use read_only::ReadOnly;
use tokio::sync::mpsc::{Sender, UnboundedSender};

pub use self::kube::{
    Access, ConnectError, Contexts, CustomApi, Detail, Kube, fence_patch, resources,
};
use crate::{
    fleet::{
        Activity, ClusterUpdate, Delta, DirectRead, Fault, InstanceId, Involved, LogSource,
        NodeName, ObjectName, Person, PodDescription, RollId, Source, Version,
    },
    permit::Permit,
    roll::{Change, ClusterChange},
};

/// How long the lease stays valid after the driver last renewed it.
pub const LEASE_SECONDS: i32 = 15;

#[async_trait]
pub trait Cluster: Send + Sync {
    /// Lists all objects of one kind, for commands that read the cluster only once.
    async fn list(&self, listing: Listing) -> Result<ClusterUpdate, Fault>;

    /// Sends every source's objects to `feed`, and then their changes, until the future is dropped.
    /// Broken watches are restarted.
    async fn watch(&self, feed: UnboundedSender<Feed>);

    /// Returns when `watch` has reported every change to `Source::WATCHED` from before this call.
    async fn confirm_watches(&self) -> Result<(), Fault>;

    async fn inspect(&self, machine: &Machine) -> Result<DirectRead, Fault>;

    async fn events(&self, about: &Involved) -> Result<Vec<Activity>, Fault>;

    /// `None` if no pod has that name.
    async fn describe_pod(&self, pod: &ObjectName) -> Result<Option<PodDescription>, Fault>;

    /// Sends the last lines of a container's log, and then each new one, until the log ends.
    async fn read_log(&self, source: &LogSource, lines: Sender<String>) -> Result<(), Fault>;

    async fn change(&self, permit: &Permit, change: &ClusterChange) -> Result<Change, Fault>;

    async fn identify(&self) -> Result<Person, Fault>;

    /// The API server's version. `None` if it has a form that rollcage does not know.
    async fn version(&self) -> Result<Option<Version>, Fault>;

    /// The Plans that system-upgrade-controller is applying. Empty if it is not installed, or this
    /// login may not list them.
    async fn applying_upgrade_plans(&self) -> Result<Vec<String>, Fault>;

    /// Fails if a write that a roll needs would be denied.
    async fn check_access(&self, optional: OptionalWrites) -> Result<(), Fault>;

    async fn lease(&self) -> Result<Option<Lease>, Fault>;

    /// Reads all of rollcage's ConfigMaps. They include the journals of past rolls, so they can add
    /// up to tens of megabytes.
    async fn config_maps(&self) -> Result<StateConfigMaps, Fault>;

    /// Reads the names and versions of rollcage's ConfigMaps, without their content.
    async fn versions(&self) -> Result<Versions, Fault> {
        let all = self.config_maps().await?.into_values();
        Ok(all.map(|each| (each.name, each.version)).collect())
    }

    async fn config_map(&self, name: &str) -> Result<Option<StateConfigMap>, Fault> {
        Ok(self.config_maps().await?.remove(name))
    }

    /// Writes rollcage's own state, and returns the new resourceVersion of the object.
    async fn store(&self, write: Store) -> Result<String, Fault>;
}

/// The writes that only some rolls make.
#[derive(Clone, Copy, Debug)]
pub struct OptionalWrites {
    pub deletes_nodes: bool,
    /// For `--keep-serving`.
    pub orphans_pods: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Listing {
    Nodes,
    Pods,
    DaemonSets,
    Budgets,
    Claims,
    Volumes,
    Deployments,
    StatefulSets,
    Jobs,
    Quotas,
}

impl Listing {
    pub const ALL: [Self; 6] =
        [Self::Nodes, Self::Pods, Self::DaemonSets, Self::Budgets, Self::Claims, Self::Volumes];
    /// The listings that a forecast needs besides Nodes, pods and DaemonSets.
    pub const FOR_FORECAST: [(Self, Source); 7] = [
        (Self::Budgets, Source::Budgets),
        (Self::Claims, Source::Claims),
        (Self::Volumes, Source::Volumes),
        (Self::Deployments, Source::Deployments),
        (Self::StatefulSets, Source::StatefulSets),
        (Self::Jobs, Source::Jobs),
        (Self::Quotas, Source::Quotas),
    ];
}

#[derive(Clone, Debug)]
pub enum Feed {
    Update(Box<ClusterUpdate>),
    ConfigMaps(Delta<StateConfigMap>),
    Lease(Option<Lease>),
    /// The API server has answered a heartbeat request.
    Alive,
    Broken(Source, Fault),
}

impl From<ClusterUpdate> for Feed {
    fn from(update: ClusterUpdate) -> Self {
        Self::Update(Box::new(update))
    }
}

/// Identifies a machine whose Node `inspect` should read.
#[derive(Clone, Debug)]
pub struct Machine {
    pub id: InstanceId,
    /// The current or last known name of the machine's Node.
    pub node: Option<NodeName>,
}

/// A write to rollcage's own state. If the object has a version, the write succeeds only if that
/// version is still current. If it has none, the write succeeds only if the object does not exist.
#[derive(Clone, Debug)]
pub enum Store {
    Lease(Lease),
    ConfigMap(StateConfigMap),
    Delete(String),
    /// Sets or removes one entry, without checking the ConfigMap's version.
    Entry {
        config_map: String,
        key: String,
        value: Option<String>,
    },
}

/// rollcage's ConfigMaps, by name.
pub type StateConfigMaps = BTreeMap<String, StateConfigMap>;

/// The resourceVersion of each ConfigMap, by name.
pub type Versions = BTreeMap<String, Option<String>>;

/// How many ConfigMaps are read at once.
pub const CONCURRENT_READS: usize = 8;

/// One of rollcage's own ConfigMaps.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StateConfigMap {
    pub name: String,
    pub version: Option<String>,
    pub entries: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lease {
    pub holder: Option<Holder>,
    /// How many times the lease has been taken.
    pub term: i32,
    /// When the lease was taken, by the holder's clock. Never compare it with the local clock.
    pub acquired: Timestamp,
    /// When the lease was last renewed, also by the holder's clock.
    pub renewed: Timestamp,
    /// The roll that has not ended, if there is one. It is kept when the lease is released.
    pub unfinished: Option<UnfinishedRoll>,
    pub version: Option<String>,
}

/// The Lease's record of the roll in progress. It lets rollcage detect that the roll's ConfigMaps
/// are missing.
#[derive(Clone, Debug, PartialEq)]
pub struct UnfinishedRoll {
    pub roll: RollId,
    /// The cluster copy of the journal should contain at least this many records.
    pub records: u64,
    /// True if its last driver posted to a webhook.
    pub has_webhook: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Holder {
    pub person: Person,
    pub host: String,
    /// Identifies the holder's state directory on its host.
    pub state_dir_id: String,
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.person, self.host)
    }
}
