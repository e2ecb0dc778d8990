//! The errors of reading, writing and locking a journal.

use crate::fleet::RollId;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum JournalError {
    #[error(
        "{origin}:{line}: the journal is damaged ({why}). rollcage did not change it. docs/recovery.md explains how to continue without it."
    )]
    Damaged { origin: String, line: usize, why: String },
    #[error(
        "{origin}:{line}: the journal is in format {format}, which is newer than this rollcage can read. The journal was not changed; use a newer version of rollcage."
    )]
    Newer { origin: String, line: usize, format: u64 },
    #[error(
        "{origin}:{line}: the journal was written by a newer rollcage ({what}). The journal was not changed; use a newer version of rollcage."
    )]
    Unknown { origin: String, line: usize, what: String },
    #[error(
        "the cluster's journal of roll {roll} is incomplete: {what}. If its driver has stopped, resume on the driver's computer, which has the whole journal. Otherwise, docs/recovery.md explains how to continue without it."
    )]
    Incomplete { roll: RollId, what: String },
    #[error(
        "cannot use {path}: {why}. Free some disk space, correct the path's permissions, or choose another --state-dir."
    )]
    Io { path: String, why: String },
    #[error("{0} is using this state directory")]
    Locked(String),
}
