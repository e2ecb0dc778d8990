//! Why a process could not become the driver, or could not reach the driver.

use crate::{fleet::Fault, journal::JournalError};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SessionError {
    /// Another process holds the lease or the state directory.
    #[error("{0}")]
    Occupied(String),
    #[error("{0}. {remedy}", remedy = .0.kind.remedy())]
    Call(#[from] Fault),
    #[error(transparent)]
    Journal(#[from] JournalError),
}

/// Turns a locked state directory into `Occupied`. It means that another process is running, not
/// that the journal is broken.
pub fn occupied_if_locked(error: JournalError) -> SessionError {
    match error {
        JournalError::Locked(_) => SessionError::Occupied(format!(
            "{error}. Stop that process, or use another --state-dir."
        )),
        other => other.into(),
    }
}
