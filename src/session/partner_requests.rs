//! What a partner can ask, and how a driver answers. Rolls and plans follow the same rules.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{
    fleet::{InstanceId, Person},
    roll::{ApprovalId, NodeRequest, Stage},
};

/// How long a driver at a cockpit has to refuse a request for control.
pub const TIME_TO_REFUSE: SignedDuration = SignedDuration::from_secs(10);
pub const LONGEST_NOTE: usize = 500;

/// A partner's request for control. It is granted unless the driver refuses it in time.
#[derive(Clone, Debug, PartialEq)]
pub struct ControlRequest {
    pub by: Person,
    pub granted_at: Timestamp,
}

pub struct DriverState {
    pub is_paused: bool,
    /// True if a person is at the driver's cockpit, and can therefore refuse a request for control.
    pub is_attended: bool,
    pub now: Timestamp,
}

/// What the driver must do about a request.
pub enum Answer {
    Nothing,
    Pause,
    Resume,
    Note(String),
    /// The driver passes it through `check_second_approval` before it counts.
    SecondForMachine {
        instance: InstanceId,
        stage: Stage,
        shown: Option<ApprovalId>,
    },
    /// The driver passes it through `check_second_approval` before it counts.
    SecondForStep(ApprovalId),
    /// The driver adds it to its roll once the Nodes show that the partner may change them.
    Nodes(Box<NodeRequest>),
    /// Stop now, and release the lease.
    HandOver,
    /// Show the request, and hand over when its time is up.
    AskDriver(ControlRequest),
}

pub fn answer(request: Request, by: &Person, driver: DriverState) -> Answer {
    match request {
        Request::Pause if !driver.is_paused => Answer::Pause,
        Request::Resume if driver.is_paused => Answer::Resume,
        Request::Pause | Request::Resume => Answer::Nothing,
        Request::Note(text) => Answer::Note(text.chars().take(LONGEST_NOTE).collect()),
        Request::Second { instance, stage, approval } => {
            Answer::SecondForMachine { instance, stage, shown: approval }
        }
        Request::Nodes(request) => Answer::Nodes(request),
        Request::SecondStep { approval } => Answer::SecondForStep(approval),
        Request::Control { insist } if insist || !driver.is_attended => Answer::HandOver,
        Request::Control { .. } => Answer::AskDriver(ControlRequest {
            by: by.clone(),
            granted_at: driver.now + TIME_TO_REFUSE,
        }),
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Pause,
    Resume,
    Note(String),
    Second {
        instance: InstanceId,
        stage: Stage,
        /// The ID of the approval that the partner was shown. The first release of rollcage does
        /// not send it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        #[serde(rename = "gate")]
        approval: Option<ApprovalId>,
    },
    /// With `insist`, the driver gets no time to refuse.
    Control {
        insist: bool,
    },
    /// A second approval of a plan step's changes.
    SecondStep {
        approval: ApprovalId,
    },
    /// A `drain` or `replace`.
    Nodes(Box<NodeRequest>),
}
