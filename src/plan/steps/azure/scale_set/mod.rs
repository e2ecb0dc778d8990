//! The `ScaleSet` step: creates, patches or deletes a scale set. It uses ordinary rolls to remove
//! and replace machines.

pub mod model;
mod patch;
mod provision;
mod rolls;
mod scale_set_run;
mod sizes;
mod write;

use self::{model::BOOTSTRAP_TAG, scale_set_run::ScaleSet};
use super::{ResourceGroup, SCALE_SETS, tag};
use crate::{
    cloud::{COMPUTE, json::JsonFields},
    fleet::{UpdateCriteria, count},
    plan::{
        Action, Changes, StepError,
        sending::Sender,
        steps::{StepRun, step_approval::StepApproval, step_run::Done},
    },
    roll::{Goal, Scope},
};

pub async fn run(step_run: &StepRun<'_>) -> Result<(), StepError> {
    let work = async {
        let (resource_group, name) = (
            ResourceGroup::find(step_run).await?,
            step_run.step.id.name.as_deref().unwrap_or_default(),
        );
        let resource = resource_group.resource(&format!("{SCALE_SETS}/{name}"), COMPUTE);
        let mut set = ScaleSet { step_run, resource_group, resource, name, done: Vec::new() };
        set.await_earlier_write().await?;
        if step_run.inputs.values.is_null() {
            set.remove().await?
        } else {
            set.reconcile().await?
        }
        Ok(Done::from(if set.done.is_empty() {
            format!("{name} already matches the plan file")
        } else {
            set.done.join("; ")
        }))
    };
    step_run.record_run(work).await?;
    // The step's last report says that it is unfinished, and would pass --two-person on to later runs.
    if step_run.context.snapshot.borrow().two_person {
        let reported = async { step_run.release_lease(step_run.acquire_lease().await?).await };
        reported
            .await
            .unwrap_or_else(|error| tracing::warn!(%error, "the step's end was not published"));
    }
    Ok(())
}

impl ScaleSet<'_> {
    fn is_external(&self) -> bool {
        self.step_run.step.spec.external_replicas == Some(true)
    }

    async fn remove(&mut self) -> Result<(), StepError> {
        let (mut approval, mut sender) =
            (StepApproval::new(self.step_run), Sender::new(self.step_run.context));
        let action = format!("drain and delete {} in {}", self.name, self.resource_group.name);
        while let Some(live) = self.await_idle().await? {
            sender.has_read();
            let (mut changes, machines) =
                (Changes::default(), live.number("/sku/capacity").unwrap_or_default());
            changes.push(
                Action::Delete,
                format!("scale set {}", self.name),
                vec![format!("its {} are drained first", count(machines as usize, "machine"))],
            );
            // The lease lets partners see the question. The roll then takes the lease itself.
            let leased = self.step_run.acquire_lease().await?;
            let asked =
                approval.ask(action.clone(), changes, &live["properties"]["uniqueId"]).await;
            asked.and(self.step_run.release_lease(leased).await)?;
            if !sender.has_waited() {
                let groups = vec![self.group()];
                return self
                    .drive_roll(Scope { goal: Goal::DeleteGroup, groups, ..Scope::default() })
                    .await;
            }
        }
        // The scale set is gone, but the roll that deleted it may have been interrupted before it
        // recorded that. Finish that roll.
        match own_roll(self.unfinished_roll().await)? {
            Some(scope) => self.drive_roll(scope).await,
            None => Ok(()),
        }
    }

    async fn reconcile(&mut self) -> Result<(), StepError> {
        // Correct the model before resuming an unfinished roll, because a bad model may be why the
        // roll is on hold. Leave the size alone until the roll has ended, because the size includes
        // the roll's surge.
        if let Some(scope) = self.unfinished_roll().await? {
            self.provision(false).await?;
            self.drive_roll(scope).await?;
        }
        let surplus = self.provision(!self.is_external()).await?;
        if self.is_external() {
            return Ok(());
        }
        let wanted = &self.step_run.inputs.values;
        let criteria = UpdateCriteria {
            bootstrap: tag(wanted, BOOTSTRAP_TAG).map(String::from),
            ..UpdateCriteria::default()
        };
        let scope = Scope { groups: vec![self.group()], criteria, ..Scope::default() };
        if let Some(size) = wanted.number("/sku/capacity").filter(|_| surplus > 0) {
            self.drive_roll(Scope { goal: Goal::Shrink(size), ..scope.clone() }).await?;
        }
        self.drive_roll(scope).await
    }
}

/// Other unfinished work is no reason to stop a step that has nothing to change. A failed read is,
/// because it may hide the step's own roll.
fn own_roll(unfinished: Result<Option<Scope>, StepError>) -> Result<Option<Scope>, StepError> {
    match unfinished {
        Err(StepError::WorkLeft(_)) => Ok(None),
        unfinished => unfinished,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        driver::Refusal,
        fleet::{Fault, FaultKind},
    };

    #[test]
    fn a_deleted_scale_set_ignores_other_rolls_but_not_a_failed_read() {
        let other = Refusal::OtherScope("rollcage roll".to_owned());
        assert_eq!(own_roll(Err(other.into())), Ok(None));
        let failed = StepError::Call(Fault::new(FaultKind::Unreachable, "get the lease"));
        assert_eq!(own_roll(Err(failed.clone())), Err(failed));
    }
}
