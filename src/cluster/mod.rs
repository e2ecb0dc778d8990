//! The port to a Kubernetes cluster, and its adapter.

mod boots;
mod kube;
pub mod names;
mod objects;
mod read_only;

use std::{collections::BTreeMap, fmt};

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::sync::mpsc::UnboundedSender;

pub use self::kube::{Access, ConnectError, Kube};
pub use boots::{BOOTS, read_boots, with_boot};
pub use objects::{Apply, FIELD_MANAGER, ObjectKind, ObjectRef, Objects};
pub use read_only::ReadOnly;

use crate::{
    fleet::{
        Activity, ClusterUpdate, Delta, Fault, Inspection, InstanceId, Involved, NodeName, Person,
        RollId, Source,
    },
    permit::Permit,
    roll::{Change, ClusterChange},
};

/// How long a driver's claim outlasts its last renewal.
pub const LEASE_SECONDS: i32 = 15;

#[async_trait]
pub trait Cluster: Send + Sync {
    /// One complete list, for commands that look once.
    async fn list(&self, listing: Listing) -> Result<ClusterUpdate, Fault>;

    /// Reports every source and its changes until dropped, mending broken watches on the way.
    async fn watch(&self, feed: UnboundedSender<Feed>);

    /// Returns once `watch` has reported all that happened to `Source::WATCHED` before this call.
    async fn confirm_watches(&self) -> Result<(), Fault>;

    async fn inspect(&self, machine: &Machine) -> Result<Inspection, Fault>;

    async fn events(&self, about: &Involved) -> Result<Vec<Activity>, Fault>;

    async fn change(&self, permit: &Permit, change: &ClusterChange) -> Result<Change, Fault>;

    async fn identify(&self) -> Result<Person, Fault>;

    /// Fails if a write that a roll needs would be denied.
    async fn check_access(&self) -> Result<(), Fault>;

    async fn lease(&self) -> Result<Option<Lease>, Fault>;

    /// Every ConfigMap of ours, past rolls' journals included, which can be tens of megabytes.
    async fn config_maps(&self) -> Result<StateConfigMaps, Fault>;

    /// The names and versions of those ConfigMaps, without their content.
    async fn versions(&self) -> Result<Versions, Fault> {
        let all = self.config_maps().await?.into_values();
        Ok(all.map(|each| (each.name, each.version)).collect())
    }

    async fn config_map(&self, name: &str) -> Result<Option<StateConfigMap>, Fault> {
        Ok(self.config_maps().await?.remove(name))
    }

    /// Returns the new version of what was written.
    async fn store(&self, write: Store) -> Result<String, Fault>;
}

#[derive(Clone, Copy, Debug)]
pub enum Listing {
    Nodes,
    Pods,
    DaemonSets,
    Budgets,
    Claims,
    Volumes,
}

impl Listing {
    pub const ALL: [Self; 6] =
        [Self::Nodes, Self::Pods, Self::DaemonSets, Self::Budgets, Self::Claims, Self::Volumes];
}

#[derive(Clone, Debug)]
pub enum Feed {
    Update(ClusterUpdate),
    ConfigMaps(Delta<StateConfigMap>),
    Lease(Option<Lease>),
    /// The API server answers.
    Alive,
    Broken(Source, Fault),
}

/// What is known of a machine whose Node is to be read.
#[derive(Clone, Debug)]
pub struct Machine {
    pub id: InstanceId,
    /// The name that its Node has, or last had.
    pub node: Option<NodeName>,
}

/// A write to rollcage's own state. One with a version succeeds only on that version; one
/// without, only if nothing is there.
#[derive(Clone, Debug)]
pub enum Store {
    Lease(Lease),
    ConfigMap(StateConfigMap),
    Delete(String),
    /// Sets or removes one entry, whatever the document's version.
    Entry {
        config_map: String,
        key: String,
        value: Option<String>,
    },
}

/// By name.
pub type StateConfigMaps = BTreeMap<String, StateConfigMap>;

/// By name.
pub type Versions = BTreeMap<String, Option<String>>;

/// How many ConfigMaps are read at once.
pub const READ_ABREAST: usize = 8;

/// A ConfigMap of ours.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StateConfigMap {
    pub name: String,
    pub version: Option<String>,
    pub entries: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lease {
    pub holder: Option<Holder>,
    /// Counts the times that someone has taken it.
    pub term: i32,
    /// By the holder's clock, so never to be compared with ours.
    pub acquired: Timestamp,
    /// By the holder's clock too.
    pub renewed: Timestamp,
    /// Stays when the lease is released.
    pub unfinished: Option<Unfinished>,
    pub version: Option<String>,
}

/// The Lease's note of the roll under way, which shows when that roll's ConfigMaps are missing.
#[derive(Clone, Debug, PartialEq)]
pub struct Unfinished {
    pub roll: RollId,
    /// The cluster's copy has had at least this many.
    pub records: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Holder {
    pub person: Person,
    pub host: String,
    /// Identifies a state folder on a host.
    pub state_dir_id: String,
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.person, self.host)
    }
}
