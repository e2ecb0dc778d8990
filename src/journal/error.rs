//! Why a journal cannot be read or written.

use crate::fleet::RollId;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum JournalError {
    #[error(
        "{origin}:{line}: the journal is damaged ({why}). It was left as it is; docs/recovery.md says how to go on without it."
    )]
    Damaged { origin: String, line: usize, why: String },
    #[error(
        "{origin}:{line}: the journal is in format {format}, which is newer than this rollcage. It was left as it is; use a newer version."
    )]
    Newer { origin: String, line: usize, format: u64 },
    #[error(
        "{origin}:{line}: the journal was written by a newer rollcage ({what}). It was left as it is; use a newer version."
    )]
    Unknown { origin: String, line: usize, what: String },
    #[error(
        "the cluster's journal of roll {roll} is incomplete: {what}. If its driver has stopped, resume on that machine, which has the whole journal; docs/recovery.md says how to go on without it."
    )]
    Incomplete { roll: RollId, what: String },
    #[error(
        "cannot use {path}: {why}. Make room or correct its permissions, or choose another --state-dir."
    )]
    Io { path: String, why: String },
    #[error("{0} is using this state folder")]
    Locked(String),
}
