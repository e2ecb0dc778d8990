//! Sending one write to a scale set, and waiting for its result, also after a resume.

use serde_json::Value;

use super::scale_set_run::ScaleSet;
use crate::{
    cloud::{Resource, Verb},
    fleet::{FaultKind, OperationEnd},
    plan::{
        Attempt, AzureErrorKind, StepError,
        sending::{Sender, may_be_sent_again},
        steps::{
            LeasedCluster,
            azure::{
                held_lease_of,
                operations::{follow, is_retryable},
            },
        },
    },
    roll::Change,
};

pub(super) struct Write<'a> {
    pub verb: Verb,
    pub resource: Resource,
    pub body: &'a Value,
    pub etag: Option<&'a str>,
}

impl ScaleSet<'_> {
    /// Returns false if the write was not carried out, and can be tried again after a new read.
    pub(super) async fn write(
        &self,
        leased: &mut Option<LeasedCluster>,
        sender: &mut Sender<'_>,
        write: Write<'_>,
    ) -> Result<bool, StepError> {
        let (step_run, Write { verb, resource, body, etag }) = (self.step_run, write);
        let what =
            format!("{verb:?} of {}", resource.id.rsplit("ScaleSets/").next().unwrap_or_default());
        let attempt = Attempt { hash: step_run.inputs.hash.clone(), ..Attempt::default() };
        step_run
            .advance(leased.as_mut(), Some(attempt.clone()), format!("sending the {what}"))
            .await?;
        let permit = sender.permit(held_lease_of(leased));
        match self.resource_group.azure.send(&permit, verb, &resource, Some(body), etag).await {
            Ok((Change::Begun(operation), _)) => {
                let attempt = Some(Attempt { operation: Some(operation), ..attempt });
                step_run
                    .advance(leased.as_mut(), attempt, format!("Azure has begun the {what}"))
                    .await?;
                self.await_last_write(leased).await?
            }
            Ok(_) => step_run.advance(leased.as_mut(), None, format!("the {what} is done")).await?,
            Err(fault) => {
                if fault.kind != FaultKind::LostReply {
                    step_run
                        .advance(leased.as_mut(), None, format!("the {what} was not carried out"))
                        .await?;
                }
                let step_error = match may_be_sent_again(&fault) {
                    true => match sender.back_off(held_lease_of(leased), fault).await {
                        Ok(()) => return Ok(false),
                        Err(step_error) => step_error,
                    },
                    false => StepError::Call(fault),
                };
                return Err(explain(step_error));
            }
        }
        sender.has_sent();
        Ok(true)
    }

    /// Waits until the last write, by this run or an earlier driver, has ended or can no longer
    /// arrive. The recorded operation is cleared whatever its result, so that a failed write can be
    /// tried again.
    pub(super) async fn await_last_write(
        &self,
        leased: &mut Option<LeasedCluster>,
    ) -> Result<(), StepError> {
        let step_run = self.step_run;
        let Some(attempt) = step_run.attempt() else { return Ok(()) };
        let Some(operation) = attempt.operation else {
            return step_run.wait_for_late_write(leased.as_mut()).await;
        };
        let (end, _) = follow(step_run.context, &*self.resource_group.azure, operation).await?;
        step_run.advance(leased.as_mut(), None, "Azure's operation has ended").await?;
        match end {
            OperationEnd::Failed(fault) => Err(AzureErrorKind::FailedExecution
                .because(format!("{}: {}", self.name, fault.message))),
            OperationEnd::Preempted => Err(StepError::WorkLeft(format!(
                "another operation on {} preempted rollcage's write",
                self.name
            ))),
            OperationEnd::Succeeded | OperationEnd::Forgotten => Ok(()),
        }
    }

    /// Waits for a write that an earlier run left unfinished.
    pub(super) async fn await_earlier_write(&self) -> Result<(), StepError> {
        if self.step_run.attempt().is_none() {
            return Ok(());
        }
        let mut leased = self.step_run.acquire_lease().await?;
        let awaited = self.await_last_write(&mut leased).await;
        awaited.and(self.step_run.release_lease(leased).await)
    }
}

/// Converts the fault of a failed write to the step's error.
fn explain(step_error: StepError) -> StepError {
    match step_error {
        StepError::Call(fault) if fault.kind == FaultKind::Rejected => {
            AzureErrorKind::FailedExecution.because(fault.message)
        }
        StepError::Call(fault) if is_retryable(&fault) => StepError::WorkLeft(format!(
            "{fault}. The next run reads the scale set again before it writes"
        )),
        step_error => step_error,
    }
}
