//! The reasons why a process cannot become the driver, or has stopped being the driver.

use crate::{
    fleet::Fault,
    journal::{ForeignRoll, JournalError},
    roll::{SelectionError, SettingsError},
    session::SessionError,
};

/// Why this process is not the driver.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Occupied(String),
    #[error("{0}. {remedy}", remedy = .0.kind.remedy())]
    Call(#[from] Fault),
    #[error(transparent)]
    Journal(#[from] JournalError),
    #[error(transparent)]
    Selection(#[from] SelectionError),
    #[error("the machines to replace have changed since they were shown; review the roll again")]
    SelectionChanged,
    #[error(
        "other work on this cluster is unfinished. Finish it with `{0} --yes`, or end it with `rollcage abort`."
    )]
    OtherScope(String),
    #[error("{0}")]
    OtherCluster(Box<ForeignRoll>),
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error("{0}")]
    SettingsFile(String),
    #[error("that remedy is not available: {0}")]
    RemedyFlag(String),
    #[error("that cannot be done now: {0}")]
    Request(String),
    #[error("there is nothing to do")]
    NothingToDo,
}

impl From<SessionError> for Refusal {
    fn from(error: SessionError) -> Self {
        match error {
            SessionError::Occupied(who) => Self::Occupied(who),
            SessionError::Call(fault) => Self::Call(fault),
            SessionError::Journal(error) => Self::Journal(error),
        }
    }
}
