//! Everything that a driver or watcher of a roll starts from.

use jiff::SignedDuration;
use std::sync::Arc;

use crate::{
    clock::Clock,
    cluster::Cluster,
    fleet::ClusterLocation,
    groups::Backends,
    hooks::Hooks,
    journal::JournalStore,
    roll::{DriverSettings, RemedyFlag, Scope},
};

#[derive(Clone)]
pub struct Setup {
    pub location: ClusterLocation,
    pub backends: Backends,
    /// `None` with `--cloudonly`.
    pub cluster: Option<Arc<dyn Cluster>>,
    pub store: Arc<dyn JournalStore>,
    pub clock: Clock,
    pub scope: Scope,
    /// Its driver is the local user, until the API server gives a name.
    pub driver_settings: DriverSettings,
    pub hooks: Arc<Hooks>,
    /// Remedies that flags ask for, granted on taking the controls.
    pub remedy_flags: Vec<RemedyFlag>,
    pub host: String,
    /// How often the cloud is read while a roll waits on it.
    pub poll_interval: SignedDuration,
    pub read_only: bool,
    /// Tell the driver that we are watching, without waiting for a key.
    pub announce: bool,
    /// A person is at a cockpit, and can say no to a request for control.
    pub attended: bool,
}
