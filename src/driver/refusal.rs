//! Why a process does not drive.

use crate::{
    fleet::Fault,
    journal::{ForeignRoll, JournalError},
    roll::{SelectionError, SettingsError},
    session::SessionError,
};

/// Why this session does not drive.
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
    #[error("the fleet has changed since that plan was shown; look again")]
    SelectionChanged,
    #[error(
        "other work on this cluster is unfinished. Finish it with `{0} --yes`, or end it with `rollcage abort`."
    )]
    OtherScope(String),
    #[error("{0}")]
    OtherCluster(Box<ForeignRoll>),
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error("that remedy cannot be had: {0}")]
    RemedyFlag(String),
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
