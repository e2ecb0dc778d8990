//! Handles the local user's commands and partners' requests.

use super::{Command, Purpose, Refusal, state::RollProcess};
use crate::{
    fleet::{GroupName, InstanceId, Person},
    roll::{Approval, ApprovalId, Event, SelectedMachine, SkippedMachine, StopReason, approvals},
    session::{
        Answer, DriverState, Request, SessionCommand, TakeOver, answer, check_second_approval,
    },
};

impl RollProcess {
    pub(super) fn handle_command(&mut self, command: Command) {
        let driver = self
            .writer()
            .filter(|writer| writer.leaving.is_none())
            .and(self.unfinished())
            .map(|roll| roll.driver_settings.driver.clone());
        match (command, driver) {
            (Command::Session(SessionCommand::Stop(reason)), _) => {
                self.give_up_claim();
                self.leave(Some(reason.clone()));
                self.stopping = Some(reason);
            }
            (Command::Forecast, _) => self.begin_forecast(),
            (Command::ForecastRequest(request), _) => self.begin_request_forecast(&request),
            (Command::Request { request, take_over }, _) => self.begin_request(*request, take_over),
            (Command::SetCordon { node, on }, _) => self.set_cordon(&node, on),
            (Command::Inspect(subject), _) => self.show_details(subject),
            (Command::Show(interest), _) => self.set_interest(interest),
            (Command::Select(instances), _) if self.unfinished().is_none() => {
                self.choice.toggle(instances)
            }
            (Command::SetSurge { group, surge }, _) if self.unfinished().is_none() => {
                self.choice.surges.insert(group, surge);
            }
            (Command::SetKeepServing(on), _) if self.unfinished().is_none() => {
                self.set_keep_serving(on)
            }
            (Command::Drive { purpose, take_over }, _) => self.begin_claim(purpose, take_over),
            (Command::NoteAsDriver(text), _) => {
                self.own_note = Some(text);
                self.begin_claim(Purpose::Note, None)
            }
            (Command::Session(SessionCommand::AskForControl), _) => {
                self.begin_claim(Purpose::Resume, Some(TakeOver::Ask))
            }
            // A roll never requires a typed name, so treat this as a normal approval.
            (Command::Session(SessionCommand::ConfirmByName(id, _)), _) => {
                self.handle_command(SessionCommand::Confirm(id).into())
            }
            (command, Some(driver)) => self.handle_driver_command(command, driver),
            (Command::Session(SessionCommand::SetMode(mode)), None)
                if self.unfinished().is_none() || self.live_driver().is_none() =>
            {
                self.setup.driver_settings.mode = mode
            }
            (Command::Session(SessionCommand::Pause), None) => self.send_request(Request::Pause),
            (Command::Session(SessionCommand::Resume), None) => self.send_request(Request::Resume),
            (Command::Session(SessionCommand::Note(text)), None) => {
                self.send_request(Request::Note(text))
            }
            (Command::Session(SessionCommand::Confirm(id)), None) => {
                match self.approval(id).filter(|approval| approval.needs_second) {
                    Some(Approval { instance, stage, .. }) => {
                        self.send_request(Request::Second { instance, stage, approval: Some(id) })
                    }
                    None if self.plan_step().is_some() => {
                        self.send_request(Request::SecondStep { approval: id })
                    }
                    None => self.show_notice("Only the driver can give that approval."),
                }
            }
            (_, None) => self.show_notice("Only the driver can do that."),
        }
    }

    fn approval(&self, id: ApprovalId) -> Option<Approval> {
        approvals(self.unfinished()?, &self.world.cluster)
            .into_iter()
            .find(|approval| approval.id == id)
    }

    fn handle_driver_command(&mut self, command: Command, by: Person) {
        match command {
            Command::Session(SessionCommand::Confirm(id)) => match self.approval(id) {
                Some(approval) if approval.needs_second => {
                    self.show_notice("A second person must approve this, in `rollcage watch`.")
                }
                Some(Approval { instance, stage, rest, losses, .. }) => {
                    self.record(Event::Approved { instance, stage, rest, by, losses })
                }
                None => self.show_notice(
                    "The situation changed, so your approval was not used. Review it again.",
                ),
            },
            Command::Session(SessionCommand::SetMode(mode)) => {
                self.setup.driver_settings.mode = mode;
                self.record(Event::ModeChanged { mode, by });
            }
            Command::Session(SessionCommand::Pause) => self.handle_request(Request::Pause, by),
            Command::Session(SessionCommand::Resume) => self.handle_request(Request::Resume, by),
            Command::Session(SessionCommand::Note(text)) => {
                self.handle_request(Request::Note(text), by)
            }
            Command::Session(SessionCommand::Retry)
                if self.unfinished().is_some_and(|roll| roll.hold.is_some()) =>
            {
                self.reads.not_before.clear();
                self.record(Event::Retried { by });
            }
            Command::Skip { group, instance } => {
                self.withdraw();
                self.record(Event::Skipped { group, instance, by });
            }
            Command::BringBack { group, instance } => {
                self.bring_back(&group, instance.as_ref(), &by)
            }
            Command::Reorder { group, instance, direction } => {
                match self
                    .unfinished()
                    .map(|roll| roll.exchange(&group, instance.as_ref(), direction))
                {
                    Some(Err(why)) => self.show_notice(why),
                    _ => self.record(Event::Reordered { group, instance, direction, by }),
                }
            }
            Command::SetSurge { group, surge } => {
                let roll = self.unfinished();
                match roll.and_then(|roll| {
                    roll.group(&group)?.selection.fixed_surge(&roll.driver_settings)
                }) {
                    Some(why) => self.show_notice(why),
                    None => {
                        self.withdraw();
                        self.record(Event::SurgeChanged { group, surge, by });
                    }
                }
            }
            Command::Remedy(remedy) if self.offers().iter().any(|offer| offer.remedy == remedy) => {
                self.withdraw();
                self.record(Event::Remedied { remedy, by });
            }
            Command::Remedy(_) => {
                self.show_notice("The situation changed, so that remedy was not applied.")
            }
            Command::SchedulePause(true) => {
                self.withdraw();
                self.record(Event::PauseScheduled { by });
            }
            Command::SchedulePause(false) => self.record(Event::PauseCancelled { by }),
            Command::Abort => {
                self.withdraw();
                self.record(Event::AbortRequested { by });
            }
            Command::Session(SessionCommand::AnswerRequestForControl { hand_over }) => {
                match self.writer_mut().and_then(|writer| writer.control_request.take()) {
                    Some(control_request) if hand_over => self.hand_over(control_request.by),
                    Some(control_request) => {
                        self.record(Event::ControlKept { asked_by: control_request.by })
                    }
                    None => {}
                }
            }
            Command::Session(SessionCommand::Retry)
            | Command::Forecast
            | Command::ForecastRequest(_)
            | Command::Request { .. }
            | Command::SetCordon { .. }
            | Command::Inspect(_)
            | Command::Show(_)
            | Command::SetKeepServing(_)
            | Command::Select(_)
            | Command::Drive { .. }
            | Command::NoteAsDriver(_)
            | Command::Session(
                SessionCommand::Stop(_)
                | SessionCommand::AskForControl
                | SessionCommand::ConfirmByName(..),
            ) => {}
        }
    }

    fn bring_back(&mut self, name: &GroupName, only: Option<&InstanceId>, by: &Person) {
        let Some((roll, fleet)) = self.unfinished().zip(self.world.fleet.as_ref()) else { return };
        let meant = |left: &&SkippedMachine| {
            left.group == *name && only.is_none_or(|id| *id == left.instance)
        };
        let returns = roll.returnable().filter(meant).filter_map(|left| {
            let group = fleet.group(&roll.group(name)?.selection.group.id)?;
            let (machine, reason) =
                (group.living(&left.instance)?, format!("brought back by {by}"));
            let selected = SelectedMachine::of(
                group,
                machine,
                &self.world.cluster,
                &roll.driver_settings,
                reason,
            );
            Some(Event::BroughtBack { group: name.clone(), selected, by: by.clone() })
        });
        let returns: Vec<_> = returns.collect();
        if returns.is_empty() {
            self.show_notice("Select a skipped machine that is back in service, or its group.");
        }
        returns.into_iter().for_each(|event| self.record(event));
    }

    fn send_request(&mut self, request: Request) {
        let is_between_steps = self.plan_step().is_some_and(|it| it.between_steps.is_some());
        let term = self
            .stored
            .lease
            .as_ref()
            .filter(|lease| lease.holder.is_some() || is_between_steps)
            .map(|lease| lease.term);
        match term.map(|term| (term, self.request_sender())) {
            Some((term, Some(request_sender))) => request_sender.send(term, request),
            Some((_, None)) => self.show_notice("This session is read-only."),
            None => self.show_notice("Nobody is driving."),
        }
    }

    pub(super) fn handle_requests(&mut self) {
        let now = self.setup.clock.now();
        for (request, by) in self.new_requests() {
            self.handle_request(request, by);
        }
        self.handle_partner_requests();
        match self.writer().and_then(|writer| writer.control_request.clone()) {
            Some(control_request) if now >= control_request.granted_at => {
                self.hand_over(control_request.by)
            }
            Some(control_request) => self.wake_by(control_request.granted_at),
            None => {}
        }
    }

    fn handle_request(&mut self, request: Request, by: Person) {
        let Some(roll) = self.unfinished() else { return };
        let driver = DriverState {
            is_paused: if request == Request::Pause {
                roll.is_wholly_paused()
            } else {
                roll.paused_by.is_some()
            },
            is_attended: self.setup.attended,
            now: self.setup.clock.now(),
        };
        match answer(request, &by, driver) {
            Answer::Nothing | Answer::SecondForStep(_) => {}
            Answer::Pause => {
                self.withdraw();
                self.record(Event::Paused { by });
            }
            Answer::Resume => self.record(Event::Resumed { by }),
            Answer::Note(text) => self.record(Event::Noted { by, text }),
            Answer::SecondForMachine { instance, stage, shown } => {
                let awaited = approvals(roll, &self.world.cluster).into_iter().find(|approval| {
                    approval.needs_second
                        && approval.instance == instance
                        && approval.stage == stage
                });
                let awaited_id = awaited.as_ref().map(|approval| approval.id);
                let driver = &roll.driver_settings.driver;
                match (check_second_approval(&by, driver, awaited_id, shown), awaited) {
                    (Ok(true), Some(Approval { losses, .. })) => {
                        self.record(Event::Seconded { instance, stage, by, losses })
                    }
                    (Ok(_), _) => {}
                    (Err(why), _) => self.record(Event::Noted { by, text: why.to_owned() }),
                }
            }
            Answer::Nodes(request) => self.receive_request(*request, by),
            Answer::HandOver => self.hand_over(by),
            Answer::AskDriver(request) => {
                self.writer_mut().map(|writer| writer.control_request.get_or_insert(request));
            }
        }
    }

    fn hand_over(&mut self, to: Person) {
        self.refusal =
            Some(Refusal::Occupied(format!("{to} asked for control, and is now the driver.")));
        self.leave(Some(StopReason::HandedOver(to)));
    }
}
