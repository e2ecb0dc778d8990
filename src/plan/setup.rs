//! The settings and connections that one run of a plan starts with.

use std::sync::Arc;

use jiff::SignedDuration;

use super::{AllowedDisruptions, Environment, PlanFile, Step, StepType};
use crate::{
    clock::Clock,
    fleet::Person,
    hooks::Hooks,
    journal::JournalStore,
    roll::{Mode, Windows},
    session::TakeOver,
};

#[derive(Clone)]
pub struct Setup {
    pub file: Arc<PlanFile>,
    pub environment: Arc<dyn Environment>,
    pub store: Arc<dyn JournalStore>,
    pub clock: Clock,
    pub person: Person,
    pub host: String,
    pub mode: Mode,
    /// The step types that `--steps` selects. If it is empty, all types are selected.
    pub only: Vec<StepType>,
    /// The maintenance windows for steps that get none from the plan file.
    pub windows: Windows,
    /// Steps in Error are tried again.
    pub retry: bool,
    /// The value of `--confirm-destroy`, which must be the plan's name.
    pub confirm_destroy: Option<String>,
    pub disruptions: AllowedDisruptions,
    /// Allows writes to scale sets that Azure or AKS upgrades by itself.
    pub allow_managed: bool,
    /// The gates for the rolls that the plan starts.
    pub hooks: Arc<Hooks>,
    /// A step that changes or deletes anything needs a second approval.
    pub two_person: bool,
    pub take_over: Option<TakeOver>,
    /// True if a person is at the cockpit. The plan then waits at an error or a closed maintenance
    /// window, instead of exiting.
    pub attended: bool,
    pub poll_interval: SignedDuration,
    pub cloud_only: bool,
}

impl Setup {
    pub fn selects(&self, step: &Step) -> bool {
        self.only.is_empty() || self.only.contains(&step.id.kind)
    }
}
