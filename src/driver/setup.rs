//! Everything that a driver or watcher of a roll starts from.

use std::sync::Arc;

use jiff::SignedDuration;

use crate::{
    clock::Clock,
    cluster::{Cluster, OptionalWrites},
    fleet::{ClusterLocation, KARPENTER},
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
    /// Its `driver` field is the local user's name, until the API server reports the user's
    /// identity.
    pub driver_settings: DriverSettings,
    pub hooks: Arc<Hooks>,
    /// The remedies that flags ask for. They are applied when this process becomes the driver.
    pub remedy_flags: Vec<RemedyFlag>,
    /// The text of `--reason`.
    pub reason: Option<String>,
    /// The command with which a partner watches this cluster. `None` with `--cloudonly`.
    pub join_command: Option<String>,
    /// A mistake in the settings that allows everything but a roll.
    pub settings_mistake: Option<String>,
    pub host: String,
    /// How often the cloud is read while a roll waits on it.
    pub poll_interval: SignedDuration,
    pub read_only: bool,
    /// If true, a watcher adds itself to the inbox at once, so that the driver sees it. Otherwise
    /// it does so only when it sends its first request.
    pub announce: bool,
    /// True if a person is at the cockpit, and can therefore refuse a request for control.
    pub attended: bool,
}

impl Setup {
    /// A drain deletes no Node, and Karpenter deletes its own.
    pub(super) fn optional_writes(&self, orphans_pods: bool) -> OptionalWrites {
        OptionalWrites {
            deletes_nodes: self.backends.ids().iter().any(|id| *id != KARPENTER),
            orphans_pods,
        }
    }
}
