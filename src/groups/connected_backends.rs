//! The backends of one cluster.

use std::sync::Arc;

use futures::future::join_all;

use super::{backend::GroupBackend, read_only::ReadOnly};
use crate::fleet::{BackendId, Fault, FaultKind, Fleet};

#[derive(Clone)]
pub struct Backends(Vec<Arc<dyn GroupBackend>>);

impl FromIterator<Arc<dyn GroupBackend>> for Backends {
    fn from_iter<I: IntoIterator<Item = Arc<dyn GroupBackend>>>(backends: I) -> Self {
        Self(backends.into_iter().collect())
    }
}

impl Backends {
    pub fn ids(&self) -> Vec<BackendId> {
        self.0.iter().map(|backend| backend.id()).collect()
    }

    pub fn get(&self, id: BackendId) -> Result<&dyn GroupBackend, Fault> {
        let found = self.0.iter().find(|backend| backend.id() == id).map(Arc::as_ref);
        found.ok_or_else(|| {
            Fault::new(FaultKind::Rejected, format!("rollcage is not connected to {id}"))
        })
    }

    pub fn read_only(self) -> Self {
        self.0.into_iter().map(|backend| Arc::new(ReadOnly(backend)) as _).collect()
    }

    /// Reads every backend once. Fails if any of them fails.
    pub async fn fleet(&self) -> Result<Fleet, Fault> {
        self.available_fleet().await?.complete()
    }

    /// Reads every backend once, and fails only if all of them fail. `Fleet::unread` lists the
    /// backends that failed.
    pub async fn available_fleet(&self) -> Result<Fleet, Fault> {
        let results = join_all(self.0.iter().map(|backend| backend.groups())).await;
        let (mut groups, mut unread) = (Vec::new(), Vec::new());
        for (backend, result) in self.0.iter().zip(results) {
            match result {
                Ok(found) => groups.extend(found),
                Err(fault) => unread.push((backend.id(), fault)),
            }
        }
        let fleet = Fleet { unread, ..Fleet::of(groups) };
        if fleet.unread.len() == self.0.len() { fleet.complete() } else { Ok(fleet) }
    }
}
