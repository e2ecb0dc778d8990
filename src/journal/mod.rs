//! Journals: the recorded events of rolls and plans, on disk and as a copy in the cluster.

mod choice;
mod copy;
mod dropped;
mod error;
pub mod fetch;
mod folder;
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
pub use dropped::DroppedRoll;
pub use folder::JournalDirectory;
pub use format::{JournalState, Log};
pub use owner::{CurrentCluster, ForeignRoll, Machines, Owner};
pub use upload::Upload;

pub use crate::cluster::names::INBOX;
use crate::fleet::{Person, RollId};

/// How many rolls are kept, on disk and in the cluster.
pub const ROLLS_KEPT: usize = 10;

/// Where one cluster's journals lie on this machine.
pub trait JournalStore: Send + Sync {
    /// Keeps other processes out until the result is dropped.
    fn lock(&self, holder: &str) -> Result<Lock, JournalError>;

    /// The same for every process that uses this shelf, and for no other.
    fn state_dir_id(&self) -> Result<String, JournalError>;

    /// Where a journal is from, and its bytes. The newest has age 0.
    fn read(&self, age: usize) -> Result<Option<(String, Vec<u8>)>, JournalError>;

    /// Durably replaces everything from byte `from` on.
    fn write(&self, roll: &RollId, from: usize, text: &str) -> Result<(), JournalError>;

    /// Keeps a journal that lost to the cluster's copy, out of the way.
    fn set_aside(&self, roll: &RollId) -> Result<(), JournalError>;

    fn prune(&self) -> Result<(), JournalError>;
}

impl dyn JournalStore {
    pub fn lock_as(&self, person: &Person, host: &str) -> Result<Lock, JournalError> {
        self.lock(&format!("{person} on {host} (process {})", std::process::id()))
    }

    /// Clusters of one name and region share a shelf, so it may be another's: see [`choose`].
    pub fn latest(&self) -> Result<Option<Log>, JournalError> {
        self.latest_of()
    }

    /// The newest journal that has a whole record.
    pub fn latest_of<S: JournalState>(&self) -> Result<Option<Log<S>>, JournalError> {
        for found in (0..).map_while(|age| self.read(age).transpose()) {
            let (origin, bytes) = found?;
            if let Some(log) = Log::read(&origin, &bytes)? {
                return Ok(Some(log));
            }
        }
        Ok(None)
    }
}

pub type Lock = Box<dyn Send + Sync>;
