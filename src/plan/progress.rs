//! The events in a plan's journal, and the status of each step that results from them.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    AzureErrorKind, StepId, StepType, autoscaler_record::Autoscaler, changes::Counts,
    terraform::StateLocation,
};
use crate::{
    fleet::{Operation, Person, PlanName, RollId},
    journal::JournalState,
    roll::{Mode, Record},
};

/// The state of a step. Within one attempt, it never returns to an earlier state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    #[default]
    Pending,
    Running,
    Ready,
    Error,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub state: State,
    /// The hash of the inputs with which the step last became Ready.
    pub hash: Option<String>,
    pub message: String,
    pub began: Option<Timestamp>,
    pub last_update: Option<Timestamp>,
    pub last_error: Option<String>,
    /// True if the step has ever had secrets. Its diffs then show no old values.
    pub had_secrets: bool,
    /// The labels of the clusters whose kubeconfigs the step wrote.
    #[serde(rename = "serves")]
    pub kubeconfigs: Vec<String>,
    /// How far the step's writes or its command have got. This is kept after an error, so that a
    /// retry does not repeat a write.
    pub attempt: Option<Attempt>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Attempt {
    /// The hash of the inputs that the attempt used.
    pub hash: String,
    /// A random value that is set as a tag on the deployment. If the write gets no reply, the tag
    /// shows whether it arrived.
    #[serde(rename = "mark")]
    pub attempt_tag: String,
    pub stage: Option<DeploymentPhase>,
    /// The operation for a write that Azure has accepted but not finished.
    #[serde(rename = "future")]
    pub operation: Option<Operation>,
}

/// How far a `Deployment` step has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeploymentPhase {
    DeploymentInitialized,
    ProvisioningSuccessful,
    InstancesUpgrading,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub run: RollId,
    steps: Vec<(StepId, Status)>,
    /// The autoscalers that rollcage has turned off and must still restore.
    pub autoscalers: Vec<Autoscaler>,
    /// For each step, the `last_update` of the cluster copy that it last adopted. The time comes
    /// from another computer's clock, so use it only to identify a record, never to order records.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    adopted: Vec<(StepId, Option<Timestamp>)>,
    /// The Terraform state that each `Infra` step last applied to. A reset keeps the entry. Only a
    /// finished `Destroy` removes it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub states: Vec<(StepId, AppliedState)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    /// The first event of a run. Each run has its own journal, so this event holds the progress of
    /// all earlier runs.
    PlanOpened {
        plan: PlanName,
        by: Person,
        progress: Progress,
    },
    StepSkipped {
        step: StepId,
    },
    StepBegan {
        step: StepId,
        has_secrets: bool,
    },
    StepProgressed {
        step: StepId,
        message: String,
    },
    StepProposed {
        step: StepId,
        counts: Counts,
    },
    StepApproved {
        step: StepId,
        by: Person,
    },
    StepReady {
        step: StepId,
        hash: String,
        message: String,
        #[serde(rename = "serves")]
        kubeconfigs: Vec<String>,
    },
    StepFailed {
        step: StepId,
        error: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        #[serde(rename = "flaw")]
        error_kind: Option<AzureErrorKind>,
    },
    /// The step is unfinished. It stays Running, and the next run continues it.
    StepLeft {
        step: StepId,
        why: String,
    },
    StepReset {
        step: StepId,
        why: String,
    },
    /// The step is Pending again. Unlike a reset, a retry keeps the stage that the step had
    /// reached.
    StepRetried {
        step: StepId,
        by: Person,
    },
    /// Recorded before a write is sent or a command is started, and again as it progresses.
    StepAdvanced {
        step: StepId,
        attempt: Option<Attempt>,
        message: String,
    },
    /// The cluster copy was newer, so its status replaces the status in the journal.
    StepAdopted {
        step: StepId,
        status: Status,
    },
    AutoscalerClaimed {
        autoscaler: Autoscaler,
    },
    /// Terraform has changed the pool, so the bounds to restore are now those in the Terraform
    /// plan.
    AutoscalerOutdated {
        pool: String,
    },
    AutoscalerSettled {
        pool: String,
        outcome: String,
    },
    PlanPaused {
        by: Person,
    },
    PlanResumed {
        by: Person,
    },
    PlanModeSet {
        by: Person,
        mode: Mode,
    },
    PlanFinished,
    /// Records where an `Infra` step applies. `None` means that a `Destroy` has destroyed it.
    StateRecorded {
        step: StepId,
        state: Option<AppliedState>,
    },
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}"))
    }
}

impl Status {
    /// Returns true if this is a Command step that an earlier run started and did not see finish.
    pub fn may_have_run(&self, step: &StepId) -> bool {
        step.kind == StepType::Command && self.state == State::Running && self.attempt.is_some()
    }

    /// Returns true if the step was reset. It must then run again, even if a partner has made it
    /// Ready.
    pub fn is_reset(&self) -> bool {
        self.state == State::Pending && self.last_update.is_some() && self.began.is_none()
    }

    pub fn is_ready_with(&self, hash: &str) -> bool {
        self.state == State::Ready && self.hash.as_deref() == Some(hash)
    }
}

impl Progress {
    /// Builds the progress for a watcher, which has no journal and is sent only the statuses.
    pub fn of_statuses(steps: Vec<(StepId, Status)>) -> Self {
        Self { steps, ..Self::default() }
    }

    pub fn status(&self, step: &StepId) -> Status {
        self.steps
            .iter()
            .find(|(id, _)| id == step)
            .map(|(_, status)| status.clone())
            .unwrap_or_default()
    }

    pub fn has_adopted(&self, step: &StepId, record: &Status) -> bool {
        self.adopted.iter().any(|(id, stamp)| id == step && *stamp == record.last_update)
    }

    /// Returns the steps that are not Pending, including steps of other plan files that have the
    /// same plan name.
    pub fn begun(&self) -> impl Iterator<Item = &StepId> {
        self.steps.iter().filter(|(_, status)| status.state != State::Pending).map(|(id, _)| id)
    }

    fn update(&mut self, step: &StepId, at: Timestamp, message: &str) -> &mut Status {
        let index = self.steps.iter().position(|(id, _)| id == step).unwrap_or_else(|| {
            self.steps.push((step.clone(), Status::default()));
            self.steps.len() - 1
        });
        let status = &mut self.steps[index].1;
        (status.last_update, status.message) = (Some(at), message.to_owned());
        status
    }

    fn apply(&mut self, event: &Event, at: Timestamp) {
        match event {
            Event::PlanOpened { progress, .. } => *self = progress.clone(),
            Event::StepBegan { step, has_secrets } => {
                let status = self.update(step, at, "starting");
                (status.state, status.began) = (State::Running, Some(at));
                status.had_secrets |= has_secrets;
            }
            Event::StepProgressed { step, message } | Event::StepLeft { step, why: message } => {
                self.update(step, at, message);
            }
            Event::StepProposed { step, counts } => {
                self.update(step, at, &counts.to_string());
            }
            Event::StepReady { step, hash, message, kubeconfigs } => {
                let status = self.update(step, at, message);
                status.attempt = None;
                (status.state, status.hash, status.kubeconfigs) =
                    (State::Ready, Some(hash.clone()), kubeconfigs.clone());
            }
            Event::StepFailed { step, error, .. } => {
                let status = self.update(step, at, error);
                (status.state, status.last_error) = (State::Error, Some(error.clone()));
            }
            Event::StepReset { step, why } => {
                let status = self.update(step, at, why);
                (status.state, status.hash, status.began, status.attempt) =
                    (State::Pending, None, None, None);
            }
            Event::StepRetried { step, by } => {
                self.update(step, at, &format!("retried by {by}")).state = State::Pending
            }
            Event::StepAdvanced { step, attempt, message } => {
                self.update(step, at, message).attempt = attempt.clone()
            }
            Event::StepAdopted { step, status } => {
                self.adopted.retain(|(id, _)| id != step);
                self.adopted.push((step.clone(), status.last_update));
                let own = self.update(step, at, "");
                *own =
                    Status { had_secrets: own.had_secrets || status.had_secrets, ..status.clone() };
            }
            Event::AutoscalerClaimed { autoscaler } => self.autoscalers.push(autoscaler.clone()),
            Event::AutoscalerOutdated { pool } => self
                .autoscalers
                .iter_mut()
                .filter(|each| each.pool == *pool)
                .for_each(|each| each.bounds_to_restore = each.planned),
            Event::AutoscalerSettled { pool, .. } => {
                self.autoscalers.retain(|each| each.pool != *pool)
            }
            Event::StateRecorded { step, state } => {
                self.states.retain(|(id, _)| id != step);
                self.states.extend(state.clone().map(|state| (step.clone(), state)));
            }
            Event::StepSkipped { .. }
            | Event::StepApproved { .. }
            | Event::PlanPaused { .. }
            | Event::PlanResumed { .. }
            | Event::PlanModeSet { .. }
            | Event::PlanFinished => {}
        }
    }
}

impl JournalState for Progress {
    type Event = Event;

    fn opens(event: &Event) -> bool {
        matches!(event, Event::PlanOpened { .. })
    }

    fn format_of(&self, _: &Event) -> u64 {
        1
    }

    fn apply_and_describe(&mut self, record: &Record<Event>) -> Option<String> {
        self.apply(&record.event, record.at);
        Some(match &record.event {
            Event::PlanOpened { plan, by, .. } => format!("{by} opened plan {plan}"),
            Event::StepSkipped { step } => {
                format!("{step} is skipped: it is Ready, and its inputs are unchanged")
            }
            Event::StepBegan { step, .. } => format!("{step} is Running"),
            Event::StepRetried { step, by } => format!("{step} is retried by {by}"),
            Event::StepProgressed { step, message } | Event::StepAdvanced { step, message, .. } => {
                format!("{step}: {message}")
            }
            Event::StepProposed { step, counts } => format!("{step}: {counts}"),
            Event::StepApproved { step, by } => format!("{step} approved by {by}"),
            Event::StepReady { step, message, .. } => format!("{step} is Ready: {message}"),
            Event::StepFailed { step, error, .. } => format!("{step} is in Error: {error}"),
            Event::StepLeft { step, why } => format!("{step} is unfinished: {why}"),
            Event::StepReset { step, why } => format!("{step} is pending again: {why}"),
            Event::StepAdopted { step, status } => {
                format!("{step} is {} according to a newer record in the cluster", status.state)
            }
            Event::AutoscalerClaimed { autoscaler } => {
                format!("turning off the autoscaler of {autoscaler}")
            }
            Event::AutoscalerOutdated { .. } | Event::StateRecorded { .. } => return None,
            Event::AutoscalerSettled { outcome, .. } => outcome.clone(),
            Event::PlanPaused { by } => format!("{by} paused the plan"),
            Event::PlanResumed { by } => format!("{by} resumed the plan"),
            Event::PlanModeSet { by, mode } => format!("{by} switched to {mode} mode"),
            Event::PlanFinished => "the plan is complete".to_owned(),
        })
    }
}

/// The Terraform state that an `Infra` step last applied to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AppliedState {
    /// The step's `source` and `main`. A `Destroy` step with a different name is matched by these.
    pub source: String,
    pub location: StateLocation,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::journal::Log;

    #[test]
    fn a_format_1_journal_opens_whole() {
        let text = include_str!("../../tests/fixtures/plan-journal-format-1.jsonl");
        let log = Log::<Progress>::read("fixture", text.as_bytes()).unwrap().unwrap();
        let status =
            log.state().status(&StepId { kind: StepType::Infra, cluster: None, name: None });
        assert_eq!((log.text(), status.state, status.had_secrets), (text, State::Ready, true));
        assert_eq!(status.message, "2 added, 0 changed, 0 deleted");
    }
}
