//! How a plan handles the driver's commands and partners' requests.

use super::{Event, State, StepError, context::PlanContext};
use crate::{
    fleet::Person,
    roll::StopReason,
    session::{Answer, ControlRequest, DriverState, Request, SessionCommand, TakeOver, answer},
};

impl PlanContext {
    pub(super) fn handle_command(&self, command: SessionCommand) {
        let by = self.driver();
        match command {
            SessionCommand::Confirm(id) => self.confirm(id, None),
            SessionCommand::ConfirmByName(id, typed) => self.confirm(id, Some(&typed)),
            SessionCommand::SetMode(mode) => {
                // The mode changes only if the change was recorded in the journal.
                if self.record(Event::PlanModeSet { by, mode }).is_ok() {
                    self.snapshot.send_modify(|snapshot| snapshot.mode = mode)
                }
            }
            SessionCommand::Pause => self.handle_request(Request::Pause, &by, &by),
            SessionCommand::Resume => self.handle_request(Request::Resume, &by, &by),
            SessionCommand::Note(text) => self.handle_request(Request::Note(text), &by, &by),
            // A retry does not repeat a request for control.
            SessionCommand::Retry => self.snapshot.send_modify(|snapshot| {
                if snapshot.held.take().is_some() {
                    snapshot.take_over = self.setup.take_over;
                }
            }),
            SessionCommand::AskForControl => self.snapshot.send_modify(|snapshot| {
                if snapshot.held.take_if(|error| matches!(error, StepError::Occupied(_))).is_some()
                {
                    snapshot.take_over.get_or_insert(TakeOver::Ask);
                }
            }),
            SessionCommand::AnswerRequestForControl { hand_over } => {
                self.answer_request_for_control(hand_over)
            }
            SessionCommand::Stop(reason) => self.stop(reason),
        }
    }

    pub(super) fn handle_request(&self, request: Request, by: &Person, driver: &Person) {
        let state = DriverState {
            is_paused: self.snapshot.borrow().is_paused(),
            is_attended: self.setup.attended,
            now: self.setup.clock.now(),
        };
        match answer(request, by, state) {
            Answer::Nothing | Answer::SecondForMachine { .. } | Answer::Nodes(_) => {}
            Answer::Pause => self.pause(by.clone()),
            Answer::Resume => self.resume(by.clone()),
            Answer::Note(text) => self.log_to_step(format!("note from {by}: {text}")),
            Answer::SecondForStep(shown) => {
                if let Err(why) = self.second(shown, by, driver) {
                    self.log_to_step(format!("the approval by {by} was refused: {why}"))
                }
            }
            Answer::HandOver => self.stop(StopReason::HandedOver(by.clone())),
            Answer::AskDriver(request) => self.snapshot.send_modify(|snapshot| {
                snapshot.control_request.get_or_insert(request);
            }),
        }
    }

    fn log_to_step(&self, message: String) {
        let current = self.snapshot.borrow().current.clone();
        // A note becomes the step's latest message. Record it only while the step is Running, so
        // that it does not replace an error or a result.
        let running = current.filter(|id| self.progress().status(id).state == State::Running);
        if let Some(Err(error)) = running.map(|id| self.log_progress(&id, message)) {
            tracing::warn!(%error, "the note was not recorded");
        }
    }

    pub(super) fn answer_request_for_control(&self, hand_over: bool) {
        let mut request = None;
        self.snapshot.send_modify(|snapshot| {
            request = snapshot.control_request.take();
            snapshot.refusals += u32::from(request.is_some() && !hand_over);
        });
        if let Some(ControlRequest { by, .. }) = request.filter(|_| hand_over) {
            self.stop(StopReason::HandedOver(by));
        }
    }

    /// Grants a request for control once the driver's time to refuse it has passed.
    pub(super) fn grant_unanswered_request_for_control(&self) {
        let granted_at = self.snapshot.borrow().control_request.as_ref().map(|it| it.granted_at);
        if granted_at.is_some_and(|time| self.setup.clock.now() >= time) {
            self.answer_request_for_control(true);
        }
    }
}
