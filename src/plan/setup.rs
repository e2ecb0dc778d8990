//! Everything that one run of a plan starts from.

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
    /// With none, every type.
    pub only: Vec<StepType>,
    /// For the steps that have none of their own.
    pub windows: Windows,
    /// Steps in Error are tried again.
    pub retry: bool,
    /// The plan's name, typed beforehand.
    pub confirm_destroy: Option<String>,
    pub disruptions: AllowedDisruptions,
    /// Scale sets that Azure or AKS upgrades by itself may be written to.
    pub allow_managed: bool,
    /// The gates of its rolls.
    pub hooks: Arc<Hooks>,
    /// A step that changes or deletes anything needs a second approval.
    pub two_person: bool,
    pub take_over: Option<TakeOver>,
    /// A person is at a cockpit, so an error or a closed window is waited out.
    pub attended: bool,
    pub poll_interval: SignedDuration,
    pub cloud_only: bool,
}

impl Setup {
    pub fn selects(&self, step: &Step) -> bool {
        self.only.is_empty() || self.only.contains(&step.id.kind)
    }
}
