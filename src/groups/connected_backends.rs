//! The backends of one cluster.

use std::sync::Arc;

use futures::future::join_all;

use super::{backend::GroupBackend, read_only::ReadOnly};
use crate::fleet::{BackendId, Fault, FaultKind, Fleet};

#[derive(Clone)]
pub struct Backends {
    connected: Vec<Arc<dyn GroupBackend>>,
    /// The cloud that could not be connected to, with the error. Its groups count as unread.
    pub missing_cloud: Option<(BackendId, Fault)>,
}

impl FromIterator<Arc<dyn GroupBackend>> for Backends {
    fn from_iter<I: IntoIterator<Item = Arc<dyn GroupBackend>>>(backends: I) -> Self {
        Self { connected: backends.into_iter().collect(), missing_cloud: None }
    }
}

impl Backends {
    pub fn new(
        connected: Vec<Arc<dyn GroupBackend>>,
        missing_cloud: Option<(BackendId, Fault)>,
    ) -> Self {
        Self { connected, missing_cloud }
    }

    pub fn ids(&self) -> Vec<BackendId> {
        self.connected.iter().map(|backend| backend.id()).collect()
    }

    pub fn get(&self, id: BackendId) -> Result<&dyn GroupBackend, Fault> {
        let found = self.connected.iter().find(|backend| backend.id() == id).map(Arc::as_ref);
        found.ok_or_else(|| {
            Fault::new(FaultKind::Rejected, format!("rollcage is not connected to {id}"))
        })
    }

    pub fn read_only(self) -> Self {
        let connected = self.connected.into_iter().map(|backend| Arc::new(ReadOnly(backend)) as _);
        Self { connected: connected.collect(), ..self }
    }

    /// Reads every backend once. Fails if any of them fails.
    pub async fn fleet(&self) -> Result<Fleet, Fault> {
        self.available_fleet().await?.complete()
    }

    /// Reads every backend once, and fails only if all of them fail. `Fleet::unread` lists the
    /// backends that failed.
    pub async fn available_fleet(&self) -> Result<Fleet, Fault> {
        let results = join_all(self.connected.iter().map(|backend| backend.groups())).await;
        let (mut groups, mut unread) = (Vec::new(), Vec::new());
        for (backend, result) in self.connected.iter().zip(results) {
            match result {
                Ok(found) => groups.extend(found),
                Err(fault) => unread.push((backend.id(), fault)),
            }
        }
        let all_fail = !unread.is_empty() && unread.len() == self.connected.len();
        unread.extend(self.missing_cloud.clone());
        let fleet = Fleet { unread, ..Fleet::of(groups) };
        if all_fail { fleet.complete() } else { Ok(fleet) }
    }
}
