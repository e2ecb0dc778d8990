//! What a run would do with a step, by its recorded state and its inputs.

use serde::{Deserialize, Serialize};

use super::{Setup, State, Status, Step};

/// What a run would do with a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outlook {
    Run,
    /// Its inputs have changed.
    Rerun,
    Resume,
    Look,
    Skip,
    Blocked,
    Filtered,
    /// This run has brought it to Ready.
    Done,
}

impl Outlook {
    pub(super) fn of(setup: &Setup, step: &Step, status: &Status, hash: &str) -> Self {
        let has_lost_a_kubeconfig =
            status.serves.iter().any(|name| !setup.environment.kubeconfig_of(name).exists());
        match status.state {
            State::Error => Self::Blocked,
            _ if status.may_have_run(&step.id) => Self::Blocked,
            State::Running => Self::Resume,
            _ if step.id.kind.is_live() => Self::Look,
            State::Pending => Self::Run,
            State::Ready if has_lost_a_kubeconfig => Self::Run,
            State::Ready if status.is_ready_with(hash) => Self::Skip,
            State::Ready => Self::Rerun,
        }
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Run => "will run",
            Self::Rerun => "inputs changed",
            Self::Resume => "will resume",
            Self::Look => "will check",
            Self::Skip => "unchanged",
            Self::Blocked => "needs a retry",
            Self::Filtered => "left out",
            Self::Done => "done",
        }
    }
}
