//! Journals: the recorded events of rolls and plans, on disk and as a copy in the cluster.

mod choice;
mod copy;
mod directory;
mod dropped;
mod error;
pub mod fetch;
mod format;
mod owner;
#[cfg(test)]
mod tests;
mod upload;

pub use error::JournalError;

pub use choice::{ChosenJournal, check_against_lease, choose, reconcile};
pub use copy::{
    all as all_copies, expired as expired_copies, gaps, is_copy, latest as latest_copy,
    read as read_copy,
};
pub use directory::JournalDirectory;
pub use dropped::DroppedRoll;
pub use format::{JournalState, Log};
pub use owner::{CurrentCluster, ForeignRoll, Machines, Owner};
pub use upload::Upload;

pub use crate::cluster::names::INBOX;
use crate::fleet::{Person, RollId};

/// How many rolls are kept, on disk and in the cluster.
pub const ROLLS_KEPT: usize = 10;

/// The local storage for the journals of one cluster or one plan.
pub trait JournalStore: Send + Sync {
    /// Locks the store against other processes until the returned value is dropped.
    fn lock(&self, holder: &str) -> Result<Lock, JournalError>;

    /// Returns an ID that is the same for all processes that use this store, and different for
    /// every other store.
    fn state_dir_id(&self) -> Result<String, JournalError>;

    /// Returns a journal's location and its bytes. `age` 0 is the newest, 1 the one before it.
    fn read(&self, age: usize) -> Result<Option<(String, Vec<u8>)>, JournalError>;

    /// Replaces everything from byte `from` onwards with `text`, and syncs it to disk.
    fn write(&self, roll: &RollId, from: usize, text: &str) -> Result<(), JournalError>;

    /// Renames a journal that the cluster copy has superseded, so that it is kept but no longer
    /// read.
    fn mark_superseded(&self, roll: &RollId) -> Result<(), JournalError>;

    fn prune(&self) -> Result<(), JournalError>;
}

impl dyn JournalStore {
    pub fn lock_as(&self, person: &Person, host: &str) -> Result<Lock, JournalError> {
        self.lock(&format!("{person} on {host} (process {})", std::process::id()))
    }

    /// Returns the newest journal. Clusters with the same name and region share a store, so it may
    /// belong to another cluster: see [`choose`].
    pub fn latest(&self) -> Result<Option<Log>, JournalError> {
        self.latest_of()
    }

    /// Returns the newest journal that has at least one complete record.
    pub fn latest_of<S: JournalState>(&self) -> Result<Option<Log<S>>, JournalError> {
        self.latest_reusing(None)
    }

    /// Like [`Self::latest_of`], but does not parse the records of `parsed` again.
    pub fn latest_reusing<S: JournalState>(
        &self,
        parsed: Option<&Log<S>>,
    ) -> Result<Option<Log<S>>, JournalError> {
        for found in (0..).map_while(|age| self.read(age).transpose()) {
            let (origin, bytes) = found?;
            if let Some(log) = Log::read_reusing(parsed, &origin, &bytes)? {
                return Ok(Some(log));
            }
        }
        Ok(None)
    }
}

pub type Lock = Box<dyn Send + Sync>;
