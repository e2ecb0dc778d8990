//! The rolls that update, shrink or delete a scale set.

use super::{model::CLUSTER_TAG, scale_set_run::ScaleSet};
use crate::{
    cloud::json::JsonFields,
    driver,
    plan::{
        AzureErrorKind, StepError,
        steps::{azure::operations::retry_transient, roll},
    },
    roll::{DeletePolicy, Goal, Scope},
    session::shared_roll,
};

impl ScaleSet<'_> {
    /// The scope of this set's unfinished roll, if it has one.
    pub(super) async fn unfinished_roll(&self) -> Result<Option<Scope>, StepError> {
        let setup = &self.step_run.context.setup;
        let roll = match setup.cloud_only {
            false => {
                let clients = setup.environment.cluster(&self.step_run.step.cluster).await?;
                self.step_run.context.unless_stopped(shared_roll(&*clients.cluster)).await??
            }
            true => match roll::connect(self.step_run).await {
                Err(StepError::NoGroups(_)) => None,
                connected => connected?.unfinished().await?,
            },
        };
        // Do not resume a roll that removes machines if the plan no longer asks for that removal.
        let wanted = &self.step_run.inputs.values;
        let is_still_meant = |scope: &Scope| match scope.goal {
            Goal::Update => true,
            Goal::Shrink(size) => wanted.number("/sku/capacity") == Some(size),
            _ => wanted.is_null(),
        };
        match roll {
            Some(other)
                if other.scope.groups != [self.group()] || !is_still_meant(&other.scope) =>
            {
                Err(driver::Refusal::OtherScope(other.resume_command_while_unfinished()).into())
            }
            own => Ok(own.map(|roll| roll.scope.clone())),
        }
    }

    pub(super) async fn drive_roll(&mut self, scope: Scope) -> Result<(), StepError> {
        let unlabelled = || {
            AzureErrorKind::MissingLabel.because(format!(
                "{} lacks this cluster's {CLUSTER_TAG} tag, so rollcage will not drain it",
                self.name
            ))
        };
        let mut setup = match roll::connect(self.step_run).await {
            Err(StepError::NoGroups(_)) if self.unfinished_roll().await?.is_none() => {
                return Err(unlabelled());
            }
            setup => setup?,
        };
        let fleet = retry_transient(self.step_run.context, || setup.backends.fleet()).await?;
        if fleet.group(&self.group().as_ref().into()).is_none()
            && self.unfinished_roll().await?.is_none()
        {
            return Err(unlabelled());
        }
        setup.driver_settings.options.delete_policy.get_or_insert(DeletePolicy::Oldest);
        let goal = scope.goal.clone();
        let rolled = roll::drive(self.step_run, driver::Setup { scope, ..setup }).await?;
        self.done.extend(match goal {
            _ if matches!(rolled, roll::Rolled::Nothing) => None,
            Goal::Shrink(size) => Some(format!("shrunk to {size}")),
            Goal::DeleteGroup => Some("drained and deleted".to_owned()),
            _ => Some(rolled.into()),
        });
        Ok(())
    }
}
