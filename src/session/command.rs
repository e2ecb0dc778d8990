//! What a person can ask of a roll or a plan.

use crate::roll::{ApprovalId, Mode, StopReason};

/// A watcher's process passes `Pause`, `Resume`, `Note` and a second approval on to the driver.
#[derive(Clone, Debug, PartialEq)]
pub enum SessionCommand {
    /// Names the approval that was shown, so that a key held down cannot approve the next one too.
    Confirm(ApprovalId),
    /// As `Confirm`, with the name that the person typed. A step that destroys accepts only this.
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
