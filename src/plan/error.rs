//! Why a step did not become Ready.

use std::{io, path::Path};

use serde::{Deserialize, Serialize};

use crate::{
    cloud::ConnectError, driver::Refusal, fleet::Fault, journal::JournalError, roll::StopReason,
    session::SessionError,
};

/// Why a step is not Ready.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum StepError {
    /// There is a mistake in the plan file or in a step's sources.
    #[error("{0}")]
    Invalid(String),
    #[error(
        "over the change budget, so nothing was applied: {0}. Correct the source, or raise the step's `budget`."
    )]
    OverBudget(String),
    #[error("{0}")]
    Failed(String),
    /// The cloud has no group of this cluster.
    #[error("{0}")]
    NoGroups(String),
    #[error("{0}: {1}")]
    Azure(AzureErrorKind, String),
    #[error("{0}. {remedy}", remedy = .0.kind.remedy())]
    Call(#[from] Fault),
    #[error(transparent)]
    Journal(#[from] JournalError),
    /// Someone else holds the cluster's lease or the lock on the state directory.
    #[error("{0}")]
    Occupied(String),
    /// The step is unfinished. A later run can continue it without a retry or a reset.
    #[error("{0}")]
    WorkLeft(String),
    #[error("{}", stopped(.0))]
    Stopped(StopReason),
}

fn stopped(reason: &StopReason) -> String {
    match reason {
        StopReason::HandedOver(to) => format!("{to} asked for control, and is now the driver"),
        StopReason::Unattended | StopReason::TerminalLost | StopReason::RequestsDone => {
            format!("stopped because {reason}")
        }
        StopReason::Quit => "you quit before the plan had finished".to_owned(),
        StopReason::Signal(_) => format!("stopped by {reason}"),
    }
}

/// Returns a function that converts an I/O error to a step's error which names `path`.
pub(super) fn failed_at(path: &Path) -> impl Fn(io::Error) -> StepError {
    move |error| StepError::Failed(format!("{}: {error}", path.display()))
}

/// What can be wrong with a `Deployment` or a `ScaleSet`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum AzureErrorKind {
    #[error("missing deployment")]
    MissingDeployment,
    #[error("missing scale set")]
    MissingScaleSet,
    #[error("empty version record")]
    EmptyVersionRecord,
    #[error("missing label")]
    MissingLabel,
    #[error("invalid setting")]
    InvalidSetting,
    #[error("unsuitable size")]
    UnsuitableSize,
    #[error("failed execution")]
    FailedExecution,
}

impl AzureErrorKind {
    pub fn because(self, why: impl ToString) -> StepError {
        StepError::Azure(self, why.to_string())
    }
}

impl StepError {
    /// An error blocks the plan until the step is retried or reset. In the other cases, the next
    /// run resumes the step.
    pub fn is_error(&self) -> bool {
        !matches!(self, Self::Occupied(_) | Self::WorkLeft(_) | Self::Stopped(_))
    }

    pub fn map(self, reword: impl FnOnce(&str) -> String) -> Self {
        match self {
            Self::Invalid(text) => Self::Invalid(reword(&text)),
            Self::OverBudget(text) => Self::OverBudget(reword(&text)),
            Self::Failed(text) => Self::Failed(reword(&text)),
            Self::NoGroups(text) => Self::NoGroups(reword(&text)),
            Self::Azure(error_kind, text) => Self::Azure(error_kind, reword(&text)),
            Self::Call(fault) => Self::Call(Fault::new(fault.kind, reword(&fault.message))),
            Self::Occupied(text) => Self::Occupied(reword(&text)),
            Self::WorkLeft(text) => Self::WorkLeft(reword(&text)),
            Self::Journal(_) | Self::Stopped(_) => self,
        }
    }
}

impl From<Refusal> for StepError {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Occupied(who) => Self::Occupied(who),
            Refusal::Call(fault) => Self::Call(fault),
            Refusal::Journal(error) => Self::Journal(error),
            Refusal::OtherScope(_) => Self::WorkLeft(refusal.to_string()),
            Refusal::OtherCluster(_) | Refusal::Settings(_) => Self::Invalid(refusal.to_string()),
            other => Self::Failed(other.to_string()),
        }
    }
}

impl From<ConnectError> for StepError {
    fn from(error: ConnectError) -> Self {
        match error {
            ConnectError::Call(fault) => Self::Call(fault),
            ConnectError::Unclear(why) => Self::Invalid(why),
            ConnectError::NotFound(why) => Self::NoGroups(why),
        }
    }
}

impl From<SessionError> for StepError {
    fn from(error: SessionError) -> Self {
        Refusal::from(error).into()
    }
}
