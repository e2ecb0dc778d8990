//! Applying a record to a roll, and noting it on the timeline.

use std::sync::Arc;

use crate::{
    fleet::{InstanceId, OperationEnd, UpdateStep},
    roll::{
        Cause, Event, MachineResult, Outcome, Record, Roll,
        timeline_event::{TimelineEvent, TimelineEventKind},
    },
};

impl Roll {
    /// Applies a record to the roll, and returns the log line that describes it.
    pub fn apply_and_describe(&mut self, record: &Record) -> Option<String> {
        let line = record.event.narrate(self);
        let timeline_event =
            record.event.timeline_event(self).zip(line.clone()).map(|((kind, instance), text)| {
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
        line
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

    /// The event's kind on the timeline and the machine that it concerns, or `None` if the timeline
    /// does not show it. `roll` is the state before the event.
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
            | Self::PauseScheduled { .. }
            | Self::PauseCancelled { .. }
            | Self::PauseReached { .. }
            | Self::Resumed { .. }
            | Self::Retried { .. }
            | Self::Requested { .. }
            | Self::RequestRefused { .. }
            | Self::AbortRequested { .. } => (Decision, None),
            Self::Skipped { instance, .. } | Self::Reordered { instance, .. } => {
                (Decision, instance.as_ref())
            }
            Self::BroughtBack { selected, .. } => (Decision, Some(&selected.instance)),
            Self::Remedied { remedy, .. } => {
                (if remedy.overrides() { Override } else { Decision }, None)
            }
            Self::Noted { .. } | Self::ReasonGiven { .. } | Self::SizesLeft { .. } => (Note, None),
            Self::DrainOverridden { .. } => (Override, None),
            Self::PodsLeft { instance, .. } => (Decision, Some(instance)),
            Self::Overridden { instance, .. } => (Override, instance.as_ref()),
            Self::UpdateStepSeen { step: UpdateStep::Joined | UpdateStep::Terminated, .. }
            | Self::TargetMoved { .. }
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
