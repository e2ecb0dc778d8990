//! The data that a ScaleSet step uses while it runs.

use serde_json::Value;

use crate::{
    cloud::Resource,
    fleet::GroupName,
    plan::{
        StepError,
        steps::{
            StepRun,
            azure::{ResourceGroup, operations::await_idle},
        },
    },
};

pub(super) struct ScaleSet<'a> {
    pub step_run: &'a StepRun<'a>,
    pub resource_group: ResourceGroup,
    pub resource: Resource,
    pub name: &'a str,
    /// What has been done, for the step's message.
    pub done: Vec<String>,
}

impl ScaleSet<'_> {
    /// The scale set's group name in the fleet.
    pub(super) fn group(&self) -> GroupName {
        format!("{}/{}", self.resource_group.name, self.name).to_lowercase().into()
    }

    /// Waits until Azure has finished changing the scale set, and returns it.
    pub(super) async fn await_idle(&self) -> Result<Option<Value>, StepError> {
        await_idle(self.step_run.context, &*self.resource_group.azure, &self.resource, self.name)
            .await
    }
}
