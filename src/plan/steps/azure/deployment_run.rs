//! The data that a Deployment step uses while it runs.

use super::ResourceGroup;
use crate::{cloud::Resource, plan::steps::StepRun};

pub(super) struct Deployment<'a> {
    pub step_run: &'a StepRun<'a>,
    pub resource_group: ResourceGroup,
    pub resource: Resource,
    pub name: String,
}
