//! Plans: maintenance steps that run in order, and are skipped if their inputs are unchanged. Like
//! a roll, a plan has a journal, a lease and approvals.

mod approvals;
mod autoscaler_record;
mod changes;
mod cluster_spec;
mod context;
mod copy;
mod diff;
mod digest;
mod disruption;
mod environment;
mod error;
mod file;
mod handle_commands;
mod json;
mod outlook;
mod plan_handle;
mod precheck;
mod prepared_roll;
mod program_lock;
mod progress;
mod reporting;
mod runner;
mod scale_set_spec;
mod secret_references;
mod secrets;
mod sending;
mod setup;
mod snapshot;
mod source;
mod status_commands;
mod step_spec;
mod steps;
mod terraform;
#[cfg(test)]
pub mod tests;
mod view;
mod windows;

pub use changes::{Action, Changes};
pub use cluster_spec::ClusterSpec;
pub use disruption::AllowedDisruptions;
pub use environment::{ClusterClients, Environment};
pub use error::{AzureErrorKind, StepError};
pub use file::PlanFile;
pub use outlook::Outlook;
pub use plan_handle::Handle;
pub use precheck::{Precheck, Purpose};
pub use prepared_roll::RollHandover;
pub use progress::{Attempt, DeploymentPhase, Event, Progress, State, Status};
pub use setup::Setup;
pub use snapshot::{Approval, Snapshot};
pub use source::{Source, Tree};
pub use status_commands::{mark_done, reset};
pub use step_spec::{Step, StepId, StepType};
pub use terraform::{
    Listener, OtherInputs, Report, SavedPlan, Terraform, TerraformInputs, TerraformRunner,
    WorkingDirectory,
};
