//! Who may change a cluster, and how people control that work. Rolls and plans both use it.
//!
//! The driver holds the cluster's Lease. Partners send it requests through the inbox ConfigMap:
//! pause, resume, a note, a second approval, or a request for control.

mod acquire;
mod command;
mod error;
mod held_lease;
mod inbox;
mod lease_task;
mod lease_timer;
mod partner_requests;
mod remote_note;
mod remote_pause;
mod request_sender;
mod second_approval;
mod step_lease;
mod step_report;
mod step_reporter;
mod watched_step;

pub use acquire::{TakeOver, acquire_lease};
pub use command::SessionCommand;
pub use error::{SessionError, occupied_if_locked};
pub use held_lease::HeldLease;
#[cfg(test)]
pub use inbox::InboxEntry;
pub use inbox::{NewRequests, Watchers};
pub use lease_task::{LeaseCommand, LeaseTask};
pub use lease_timer::LeaseTimer;
pub use partner_requests::{
    Answer, ControlRequest, DriverState, LONGEST_NOTE, Request, TIME_TO_REFUSE, answer,
};
pub use remote_note::send_note;
pub use remote_pause::{PauseResult, set_paused, shared_roll};
pub use request_sender::RequestSender;
pub use second_approval::check_second_approval;
pub use step_lease::StepLease;
pub use step_report::{BetweenSteps, StepReport};
pub use step_reporter::{BetweenStepReporters, ReportedStep, StepPhase, StepReporter};
pub use watched_step::WatchedStep;
