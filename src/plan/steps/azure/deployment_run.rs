//! What a Deployment step knows while it runs.

use super::Place;
use crate::{cloud::Resource, plan::steps::StepRun};

pub(super) struct Deployment<'a> {
    pub step_run: &'a StepRun<'a>,
    pub place: Place,
    pub resource: Resource,
    pub(super) name: String,
}
