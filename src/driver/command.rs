//! The commands that a person can send to a roll.

use super::{details::Subject, interest::Interest};
use crate::{
    fleet::{GroupName, InstanceId, NodeName},
    roll::{ApprovalId, MoveDirection, NodeRequest, Remedy},
    session::{SessionCommand, TakeOver},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    /// Becomes the driver, then starts or resumes a roll.
    Drive {
        purpose: Purpose,
        take_over: Option<TakeOver>,
    },
    Session(SessionCommand),
    Skip {
        group: GroupName,
        instance: Option<InstanceId>,
    },
    /// Returns a skipped machine to the queue. With no `instance`, it returns all of the group's
    /// skipped machines.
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
    /// Turns `--keep-serving` on or off for the next roll.
    SetKeepServing(bool),
    /// Marks these machines for the next roll. If all of them are already marked, unmarks them.
    Select(Vec<InstanceId>),
    /// Includes details about this subject in later snapshots. `None` stops that.
    Inspect(Option<Subject>),
    /// Includes the answers to this in later snapshots.
    Show(Interest),
    /// Applies a remedy. It must be one of the snapshot's `offers`.
    Remedy(Remedy),
    /// Computes a new forecast, which appears in a later snapshot.
    Forecast,
    /// Computes the forecast of a `drain` or `replace`, which appears in a later snapshot.
    ForecastRequest(Box<NodeRequest>),
    /// Drains or replaces Nodes, in the unfinished roll if there is one.
    Request {
        request: Box<NodeRequest>,
        take_over: Option<TakeOver>,
    },
    SetCordon {
        node: NodeName,
        on: bool,
    },
    /// Schedules a pause after the machines in progress, or cancels it.
    SchedulePause(bool),
    /// Becomes the driver only to add this note to the latest roll.
    NoteAsDriver(String),
    Abort,
}

impl From<SessionCommand> for Command {
    fn from(command: SessionCommand) -> Self {
        Self::Session(command)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// Starts a roll only if its selection still matches the preview with this ID.
    Start(ApprovalId),
    Resume,
    StartOrResume,
    /// Starts a roll for the local user's `drain` or `replace`, or adds that to the unfinished roll.
    Request,
    /// Adds a note to the latest roll, even if it has ended, and changes nothing else.
    Note,
    Abort,
}
