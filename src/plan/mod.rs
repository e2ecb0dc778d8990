//! Maintenance plans: ordered, hashed steps, with the journal, lease and gates of a roll.

mod changes;
mod context;
mod copy;
mod disruption;
mod environment;
mod file;
mod outlook;
mod precheck;
mod program_lock;
mod progress;
mod requests;
mod runner;
mod secrets;
mod sending;
mod source;
mod step;
mod steps;
mod terraform;
#[cfg(test)]
pub mod tests;

pub use changes::{Action, Changes};
pub use context::{Approval, Command, Handle, Setup, Snapshot};
pub use disruption::AllowedDisruptions;
pub use environment::{AzureErrorKind, ClusterClients, Environment, StepError};
pub use file::{ClusterSpec, PlanFile};
pub use outlook::Outlook;
pub use precheck::{Precheck, Purpose};
pub use progress::{Attempt, Event, Progress, Stage, State, Status};
pub use runner::{mark_done, reset};
pub use source::{Source, Tree};
pub use step::{Step, StepId, StepType};
pub use steps::roll::RollHandover;
pub use terraform::{
    Job, Listener, OtherInputs, Provisioner, Report, SavedPlan, Terraform, WorkingDirectory,
};
