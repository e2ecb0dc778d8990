//! What a person can ask of a roll.

use super::details::Subject;
use crate::{
    fleet::{GroupName, InstanceId},
    roll::{ApprovalId, MoveDirection, Remedy},
    session::{SessionCommand, TakeOver},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    /// Takes the controls, then starts or resumes a roll.
    Drive {
        purpose: Purpose,
        take_over: Option<TakeOver>,
    },
    Session(SessionCommand),
    Skip {
        group: GroupName,
        instance: Option<InstanceId>,
    },
    /// With no instance, every machine of the group that has dropped out.
    BringBack {
        group: GroupName,
        instance: Option<InstanceId>,
    },
    Reorder {
        group: GroupName,
        instance: Option<InstanceId>,
        direction: MoveDirection,
    },
    SetSurge {
        group: GroupName,
        surge: u32,
    },
    /// Marks these for the next roll, or unmarks them if they all are.
    Select(Vec<InstanceId>),
    /// Puts its detail in the snapshots.
    Inspect(Option<Subject>),
    /// One of the snapshot's offers.
    Remedy(Remedy),
    /// Puts a new forecast in the snapshots.
    Forecast,
    Abort,
}

impl From<SessionCommand> for Command {
    fn from(command: SessionCommand) -> Self {
        Self::Session(command)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// Starts the plan that a person was shown, and no other.
    Start(ApprovalId),
    Resume,
    StartOrResume,
    Abort,
}
