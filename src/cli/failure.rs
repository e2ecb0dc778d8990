//! The exit codes, and the conversion of each kind of error to an exit code and a message.

use std::fmt::Display;

use crate::{
    cloud, cluster,
    driver::Refusal,
    fleet::Fault,
    journal::JournalError,
    plan::{AzureErrorKind, StepError},
    roll::{SelectionError, StopReason},
    session::SessionError,
    yaml::FileError,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    WorkLeft = 3,
    Occupied = 4,
}

#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    pub message: String,
    /// True if the cause may be in the settings file, which the message does not name.
    pub may_be_in_settings: bool,
}

pub type CommandResult = Result<Exit, Failure>;

impl Failure {
    pub fn new(exit: Exit, message: impl Display) -> Self {
        Self { exit, message: message.to_string(), may_be_in_settings: false }
    }

    pub fn usage(message: impl Display) -> Self {
        Self::new(Exit::Usage, message)
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let exit = match &refusal {
            Refusal::Occupied(_) => Exit::Occupied,
            Refusal::Selection(
                SelectionError::LastControlPlane(_)
                | SelectionError::Undeletable { .. }
                | SelectionError::UnknownRole(_)
                | SelectionError::UnreadBackend { .. },
            ) => Exit::Failed,
            Refusal::Selection(_)
            | Refusal::OtherScope(_)
            | Refusal::OtherCluster(_)
            | Refusal::Settings(_)
            | Refusal::SettingsFile(_)
            | Refusal::RemedyFlag(_) => Exit::Usage,
            Refusal::Call(_)
            | Refusal::Journal(_)
            | Refusal::SelectionChanged
            | Refusal::Request(_)
            | Refusal::NothingToDo => Exit::Failed,
        };
        let may_be_in_settings = matches!(
            refusal,
            Refusal::Selection(
                SelectionError::ControlPlaneSurge(_) | SelectionError::NoAllowance(_)
            )
        );
        Self { may_be_in_settings, ..Self::new(exit, refusal) }
    }
}

macro_rules! from_refusal {
    ($($cause:ty),*) => {$(
        impl From<$cause> for Failure {
            fn from(cause: $cause) -> Self {
                Refusal::from(cause).into()
            }
        }
    )*};
}

from_refusal!(Fault, SelectionError, JournalError);

impl From<StepError> for Failure {
    fn from(step_error: StepError) -> Self {
        let exit = match step_error {
            StepError::Invalid(_) | StepError::Azure(AzureErrorKind::InvalidSetting, _) => {
                Exit::Usage
            }
            StepError::Occupied(_) | StepError::Stopped(StopReason::HandedOver(_)) => {
                Exit::Occupied
            }
            StepError::WorkLeft(_) | StepError::Stopped(_) => Exit::WorkLeft,
            _ => Exit::Failed,
        };
        Self::new(exit, step_error)
    }
}

impl From<Failure> for StepError {
    fn from(Failure { exit, message, .. }: Failure) -> Self {
        match exit {
            Exit::Usage => Self::Invalid(message),
            Exit::Occupied => Self::Occupied(message),
            Exit::WorkLeft => Self::WorkLeft(message),
            Exit::Failed | Exit::Done => Self::Failed(message),
        }
    }
}

impl From<FileError> for Failure {
    fn from(error: FileError) -> Self {
        Self::usage(error)
    }
}

impl From<cluster::ConnectError> for Failure {
    fn from(error: cluster::ConnectError) -> Self {
        Self::new(Exit::Failed, error)
    }
}

impl From<cloud::ConnectError> for Failure {
    fn from(error: cloud::ConnectError) -> Self {
        match error {
            cloud::ConnectError::Call(fault) => fault.into(),
            cloud::ConnectError::Unclear(_) => Self::usage(error),
            cloud::ConnectError::NotFound(_) => Self::new(Exit::Failed, error),
        }
    }
}

impl From<SessionError> for Failure {
    fn from(error: SessionError) -> Self {
        Refusal::from(error).into()
    }
}

pub(super) fn failed(error: std::io::Error) -> Failure {
    Failure::new(Exit::Failed, error)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{fleet::FaultKind, groups::on_demand::BACKEND};

    #[test]
    fn a_backend_that_cannot_be_read_is_a_failure_and_not_a_usage_error() {
        let fault = Fault::new(FaultKind::Unreachable, "no answer");
        let unread = SelectionError::UnreadBackend { backend: BACKEND, fault };
        assert!(matches!(Failure::from(unread).exit, Exit::Failed));
    }
}
