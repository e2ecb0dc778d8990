//! One attempt at one step, and how it records its progress.

use std::sync::Arc;

use super::inputs::Inputs;
use crate::{
    fleet::span,
    journal::Lock,
    plan::{
        Attempt, ClusterClients, Event, Step, StepError, StepType, context::PlanContext,
        copy::ClusterCopy, diff::Redaction, secrets::Secrets, step_spec::DesiredState,
    },
    roll::WRITE_SHOWS_WITHIN,
    session::StepLease,
};

/// The result of a step that has succeeded.
#[derive(Default)]
pub(super) struct Done {
    pub(super) message: String,
    /// If set, this is recorded instead of the hash that the step started with.
    pub(super) hash: Option<String>,
    pub(super) kubeconfigs: Vec<String>,
}

impl From<String> for Done {
    fn from(message: String) -> Self {
        Self { message, ..Self::default() }
    }
}

pub fn destroys(step: &Step) -> bool {
    step.id.kind == StepType::Destroy || step.spec.state == Some(DesiredState::Absent)
}

/// One attempt at one step.
pub struct StepRun<'a> {
    pub(super) context: &'a Arc<PlanContext>,
    pub(super) step: &'a Step,
    pub(super) inputs: Inputs,
}

impl StepRun<'_> {
    pub(super) fn begin(&self) -> Result<(), StepError> {
        self.context.record(Event::StepBegan {
            step: self.step.id.clone(),
            has_secrets: !self.inputs.secrets.is_empty(),
        })
    }

    pub(super) fn finish(&self, done: Result<Done, StepError>) -> Result<(), StepError> {
        let step = self.step.id.clone();
        match done {
            Ok(Done { message, hash, kubeconfigs }) => {
                self.context.snapshot.send_modify(|snapshot| snapshot.in_flight.clear());
                let (hash, message) =
                    (hash.unwrap_or(self.inputs.hash.clone()), self.context.hide(&message));
                self.context.record(Event::StepReady { step, hash, message, kubeconfigs })
            }
            Err(step_error) => self.context.record_failure(&step, &step_error).and(Err(step_error)),
        }
    }

    pub(super) async fn record_run(
        &self,
        work: impl Future<Output = Result<Done, StepError>>,
    ) -> Result<(), StepError> {
        self.begin()?;
        self.finish(work.await)
    }

    pub(super) fn attempt(&self) -> Option<Attempt> {
        self.context.progress().status(&self.step.id).attempt
    }

    /// Records how far the attempt has got, in the journal and in the cluster copy if there is one.
    /// Once this returns, the write that it describes may be sent.
    pub(super) async fn advance(
        &self,
        leased: Option<&mut LeasedCluster>,
        attempt: Option<Attempt>,
        message: impl AsRef<str>,
    ) -> Result<(), StepError> {
        let message = self.context.hide(message.as_ref());
        self.context.record(Event::StepAdvanced {
            step: self.step.id.clone(),
            attempt,
            message,
        })?;
        match leased {
            Some(leased) => self.copy_status(leased).await,
            None => Ok(()),
        }
    }

    pub(super) fn log_late_write(&self) -> Result<(), StepError> {
        self.log_progress(format!(
            "an earlier write has no recorded reply; waiting up to {}, because it may still arrive",
            span(WRITE_SHOWS_WITHIN)
        ))
    }

    /// Waits for an earlier write that got no reply. Afterwards, that write either is visible in
    /// reads or will never arrive.
    pub(super) async fn wait_for_late_write(
        &self,
        leased: Option<&mut LeasedCluster>,
    ) -> Result<(), StepError> {
        self.log_late_write()?;
        self.context.sleep(WRITE_SHOWS_WITHIN).await?;
        self.advance(leased, None, "the earlier write can no longer arrive").await
    }

    pub(super) fn log_progress(&self, message: impl AsRef<str>) -> Result<(), StepError> {
        self.context.log_progress(&self.step.id, message)
    }

    pub(super) fn redaction<'a>(
        &self,
        secrets: &'a Secrets,
        sensitive: Vec<String>,
    ) -> Redaction<'a> {
        Redaction {
            secrets,
            hides_old: self.context.progress().status(&self.step.id).had_secrets,
            sensitive,
        }
    }
}

pub(super) struct ClusterLease {
    pub clients: ClusterClients,
    pub held_lease: StepLease,
    /// The lock on the state directory of a dead roll, if the lease was taken from that roll.
    pub _lock: Option<Lock>,
}

/// A cluster whose lease this step holds, with the step's cluster copy.
pub(super) struct LeasedCluster {
    pub lease: ClusterLease,
    pub copy: ClusterCopy,
}
