//! The commands that a person can send to both a roll and a plan.

use crate::roll::{ApprovalId, Mode, StopReason};

/// A watcher's process passes `Pause`, `Resume`, `Note` and a second approval on to the driver.
#[derive(Clone, Debug, PartialEq)]
pub enum SessionCommand {
    /// Gives the approval with this ID. The ID prevents a repeated key from also giving the next
    /// approval.
    Confirm(ApprovalId),
    /// Like `Confirm`, with the name that the person typed. A step that destroys accepts only this.
    ConfirmByName(ApprovalId, String),
    SetMode(Mode),
    Pause,
    Resume,
    /// Continues after a hold.
    Retry,
    Note(String),
    /// Asks the driver for control, and continues the work once the driver has released the lease.
    AskForControl,
    AnswerRequestForControl {
        hand_over: bool,
    },
    Stop(StopReason),
}
