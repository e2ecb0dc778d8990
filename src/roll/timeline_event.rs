//! The events that stay in view: decisions, errors, and what others did.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

use super::{Cause, Event, MachineResult, Outcome, Record, Roll};
use crate::fleet::{InstanceId, OperationEnd};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TimelineEvent {
    pub at: Timestamp,
    pub kind: TimelineEventKind,
    pub instance: Option<InstanceId>,
    pub text: String,
    /// For an error: what the cloud, the cluster or the user's gate said.
    #[serde(skip)]
    pub error_message: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TimelineEventKind {
    /// Someone took or left the controls.
    Driver,
    Approval,
    Decision,
    Note,
    Override,
    Outside,
    Error,
    Hold,
}

impl Roll {
    /// Takes a record in, and returns the line that tells a person about it.
    pub fn apply_and_describe(&mut self, record: &Record) -> Option<String> {
        let told = record.event.narrate(self);
        let timeline_event =
            record.event.timeline_event(self).zip(told.clone()).map(|((kind, instance), text)| {
                let text = match &record.event {
                    Event::Held { hold } => format!("{text}. {}", hold.detail),
                    Event::Started { driver_settings, .. }
                    | Event::DriverChanged { driver_settings } => {
                        format!("{text}, in {} mode", driver_settings.mode)
                    }
                    _ => text,
                };
                let error_message = record.event.error_message().cloned();
                Arc::new(TimelineEvent { at: record.at, kind, instance, text, error_message })
            });
        self.apply(record);
        self.timeline_events.extend(timeline_event);
        told
    }
}

impl Event {
    fn error_message(&self) -> Option<&String> {
        match self {
            Self::HookEnded { passed: false, output, .. } => Some(output),
            Self::WriteEnded {
                outcome: Outcome::Failed(fault) | Outcome::Unknown(fault), ..
            }
            | Self::OperationEnded { end: OperationEnd::Failed(fault), .. } => Some(&fault.message),
            _ => None,
        }
    }

    /// Its kind, and the machine that it concerns. `roll` is the state before it.
    fn timeline_event(&self, roll: &Roll) -> Option<(TimelineEventKind, Option<InstanceId>)> {
        use TimelineEventKind::*;
        let concerned =
            |intent| roll.writes.intents.get(intent).and_then(|each| each.effect.instance());
        let (kind, instance) = match self {
            Self::Started { .. }
            | Self::DriverChanged { .. }
            | Self::Stopped { .. }
            | Self::ControlKept { .. } => (Driver, None),
            Self::Approved { instance, .. } | Self::Seconded { instance, .. } => {
                (Approval, Some(instance))
            }
            Self::ModeChanged { .. }
            | Self::SurgeChanged { .. }
            | Self::Paused { .. }
            | Self::Resumed { .. }
            | Self::Retried { .. }
            | Self::AbortRequested { .. } => (Decision, None),
            Self::Skipped { instance, .. } | Self::Reordered { instance, .. } => {
                (Decision, instance.as_ref())
            }
            Self::BroughtBack { selected, .. } => (Decision, Some(&selected.instance)),
            Self::Remedied { remedy, .. } => {
                (if remedy.overrides() { Override } else { Decision }, None)
            }
            Self::Noted { .. } => (Note, None),
            Self::Overridden { instance, .. } => (Override, instance.as_ref()),
            Self::TargetMoved { .. }
            | Self::SurgeLost { .. }
            | Self::OperationEnded { end: OperationEnd::Preempted, .. } => (Outside, None),
            Self::MachineAppeared { instance, .. }
            | Self::ReplacementLost { instance, .. }
            | Self::MachineEnded { instance, result: MachineResult::Vanished } => {
                (Outside, Some(instance))
            }
            Self::Held { hold } if hold.cause == Cause::Window => return None,
            Self::Held { hold } => (Hold, hold.instance.as_ref()),
            Self::HookEnded { instance, passed: false, .. } | Self::Blocked { instance, .. } => {
                (Error, Some(instance))
            }
            Self::WriteEnded { intent, outcome: Outcome::Failed(_) | Outcome::Unknown(_) }
            | Self::OperationEnded { intent, end: OperationEnd::Failed(_) } => {
                (Error, concerned(intent))
            }
            _ => return None,
        };
        Some((kind, instance.cloned()))
    }
}
