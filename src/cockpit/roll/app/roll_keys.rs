//! Handles the keys that change a roll. Some of them open a confirmation dialog first.

use super::{App, Entry, Focus, Overlay, Reaction, SessionKind};
use crate::{
    cockpit::{
        roll::dialog::{Dialog, can_skip},
        shell::keys::Action,
    },
    driver::{Command, LeaseState, Subject},
    fleet::{GroupName, InstanceId},
    roll::{Amount, Goal, GroupSelection, Mode, Offer, Remedy, RollingUpdate},
    session::SessionCommand,
};

const NOT_THE_DRIVER: &str = "Only the driver can do that. Press t to ask for control.";

impl App {
    pub(super) fn handle_roll_key(&mut self, action: Action) -> Reaction {
        let snapshot = self.snapshot.clone();
        let (roll, drives) = (snapshot.unfinished(), snapshot.lease_state == LeaseState::Ours);
        let is_vacant = snapshot.lease_state == LeaseState::Vacant;
        match (action, roll) {
            (Action::Next, _) => self.next(),
            (Action::Drain | Action::Replace | Action::Cordon, _) => self.handle_node_key(action),
            (Action::Quit, Some(roll)) if drives => self.ask(Dialog::quit(roll)),
            (Action::Quit, _) => Reaction::Quit,
            (Action::Pause, Some(roll)) if roll.paused_by.is_some() => {
                Reaction::Send(Command::Session(SessionCommand::Resume))
            }
            (Action::Pause, Some(_)) => Reaction::Send(Command::Session(SessionCommand::Pause)),
            (Action::Note, Some(_)) => self.open(Overlay::Typing(Entry::Note, String::new())),
            (Action::Control, Some(roll)) => match &snapshot.control_request {
                Some(control_request) => self.ask(Dialog::hand_over(control_request)),
                None if drives => self.say("You are already the driver."),
                None => self.ask(Dialog::take_control(&snapshot, roll)),
            },
            (Action::Abort, Some(roll)) if is_vacant => {
                self.ask(Dialog::take_control_and_abort(roll))
            }
            (_, Some(_)) if is_vacant && action != Action::Mode => {
                self.say("Nobody is driving. Press n to resume the roll, or a to abort it.")
            }
            (_, Some(_)) if !drives && !is_vacant => self.say(NOT_THE_DRIVER),
            (Action::Mode, _) => match snapshot.mode() {
                Mode::Step => {
                    Reaction::Send(Command::Session(SessionCommand::SetMode(Mode::Confirm)))
                }
                Mode::Confirm => self.ask(Dialog::auto(&snapshot)),
                Mode::Auto => Reaction::Send(Command::Session(SessionCommand::SetMode(Mode::Step))),
            },
            (Action::Surge, _) => self.ask_for_surge(),
            (Action::Select, None) => self.mark(),
            (Action::Select, _) => self.say(
                "You can mark only before a roll. Press s to skip a machine, b to bring it back.",
            ),
            (Action::Reorder(_), None) => self
                .say("Start the roll first, or mark machines with v in the order that you want."),
            (_, None) => self.say("No roll is running."),
            (Action::FinishAndPause, Some(roll))
                if roll.aborting || roll.scope.goal == Goal::Drain =>
            {
                self.say(
                    "A drain or an abort has no pause between machines. Press space to pause now.",
                )
            }
            (Action::FinishAndPause, Some(roll)) => {
                Reaction::Send(Command::SchedulePause(roll.pause_scheduled_by.is_none()))
            }
            (Action::Retry, Some(roll)) if roll.hold.is_none() => self.say("Nothing is on hold."),
            (Action::Retry, Some(roll)) if let Some(dialog) = Dialog::retry_update(roll) => {
                self.ask(dialog)
            }
            (Action::Retry, _) => Reaction::Send(Command::Session(SessionCommand::Retry)),
            (Action::Abort, Some(roll)) => self.ask(Dialog::abort(roll)),
            (Action::Skip, Some(roll)) => match self.to_skip() {
                Some((group, instance)) => self.ask(Dialog::skip(roll, group, instance)),
                None => self.say("Select a machine that is queued or being replaced."),
            },
            (Action::BringBack, Some(roll)) => {
                let chosen = self.chosen().filter(|_| !self.following);
                let meant = roll.returnable().filter(|left| {
                    chosen.as_ref().is_none_or(|(group, id)| {
                        *group == left.group && id.as_ref().is_none_or(|id| *id == left.instance)
                    })
                });
                match meant.last() {
                    Some(left) => {
                        let (group, instance) =
                            chosen.unwrap_or((left.group.clone(), Some(left.instance.clone())));
                        self.ask(Dialog::bring_back(&snapshot, group, instance))
                    }
                    None => {
                        self.say("Select a skipped machine that is back in service, or its group.")
                    }
                }
            }
            (Action::Reorder(direction), _) => {
                let Some(target) = self.target() else { return Reaction::Nothing };
                // Keep the cursor on the row that moves.
                self.select(self.focus, &target);
                let Subject { group, instance, .. } = target.subject();
                Reaction::Send(Command::Reorder { group, instance, direction })
            }
            (Action::Defer, _) => {
                match self.offers().iter().find(|offer| matches!(offer.remedy, Remedy::Defer { .. })) {
                    Some(offer) => self.ask(Dialog::remedy(offer)),
                    None => self.say("No machine can be deferred now. It must not be its group's last, or deferred before."),
                }
            }
            _ if snapshot.offers.is_empty() => self.say("No machine needs a remedy now."),
            _ => self.open(Overlay::Remedies(self.offers())),
        }
    }

    fn next(&mut self) -> Reaction {
        let snapshot = self.snapshot.clone();
        match (snapshot.unfinished(), self.approval(), &snapshot.preview) {
            (_, Some(approval), _) if approval.is_irreversible() => {
                self.ask(Dialog::approval(approval))
            }
            (_, Some(approval), _) => {
                Reaction::Send(Command::Session(SessionCommand::Confirm(approval.id)))
            }
            _ if matches!(snapshot.lease_state, LeaseState::Claiming | LeaseState::Leaving) => {
                Reaction::Nothing
            }
            (Some(roll), ..) if snapshot.lease_state == LeaseState::Vacant => {
                self.ask(Dialog::take_control(&snapshot, roll))
            }
            (Some(_), ..) if snapshot.lease_state != LeaseState::Ours => self.say(NOT_THE_DRIVER),
            (Some(roll), ..) if roll.hold.is_some() => {
                self.say("The roll is on hold. Press r to retry, s to skip or a to abort.")
            }
            (Some(roll), ..) if roll.paused_by.is_some() => {
                self.say("The roll is paused. Press space to resume.")
            }
            (Some(_), ..) => self.say("Nothing is waiting for your approval yet."),
            (None, ..) if snapshot.settings_mistake.is_some() => {
                self.say("No roll starts until the settings are corrected.")
            }
            (None, _, Some(Ok(preview))) if !preview.selection.groups.is_empty() => {
                self.ask(Dialog::start(&snapshot, preview));
                Reaction::Send(Command::Forecast)
            }
            (None, _, None) => self.say("rollcage has not read the cluster and the cloud yet."),
            (None, ..) => self.say("There is nothing to roll."),
        }
    }

    /// Offers for machines other than the selected one come last.
    fn offers(&self) -> Vec<Offer> {
        let (in_view, mut offers) =
            (self.to_skip().and_then(|(_, instance)| instance), self.snapshot.offers.clone());
        offers.sort_by_key(|offer| offer.instance.is_some() && offer.instance != in_view);

        offers
    }

    fn chosen(&self) -> Option<(GroupName, Option<InstanceId>)> {
        self.target()
            .map(|target| target.subject())
            .map(|subject| (subject.group, subject.instance))
    }

    /// Returns the machine that the user has selected. Otherwise returns the machine or group that
    /// caused the hold, or else the first machine that is being replaced.
    fn to_skip(&self) -> Option<(GroupName, Option<InstanceId>)> {
        let roll = self.snapshot.unfinished()?;
        if self.focus != Focus::Groups && !self.following {
            let (group, id) = self.chosen()?;
            return can_skip(roll.group(&group)?, id.as_ref()?).then_some((group, id));
        }
        let held =
            roll.hold.as_ref().and_then(|hold| Some((hold.group.clone()?, hold.instance.clone())));
        held.or_else(|| {
            roll.machine_runs()
                .next()
                .map(|(run, machine_run)| (run.name().clone(), Some(machine_run.id().clone())))
        })
    }

    /// Marks the selected machine for the next roll. For a group, it marks the outdated machines
    /// that pass the filter, or all that pass it if none is outdated.
    fn mark(&mut self) -> Reaction {
        if self.session_kind == SessionKind::Plan {
            return self
                .say("You cannot mark machines here: the plan decides what this step replaces.");
        }
        let shown: Vec<_> =
            self.machines_of(self.group()).into_iter().map(|(_, each)| each).collect();
        let takes_all = !shown.iter().any(|each| each.status.is_stale());
        let is_pool = self.group().is_some_and(|group| group.pool.is_some());
        let instances = match self.chosen() {
            Some((_, Some(id))) if !is_pool => vec![id],
            _ => shown
                .iter()
                .filter(|each| takes_all || each.status.is_stale())
                .map(|each| each.id.clone())
                .collect(),
        };
        Reaction::Send(Command::Select(instances))
    }

    /// Returns the group's selection in the current roll, or in the roll that would start now.
    pub fn selection_of(&self, name: &GroupName) -> Option<&GroupSelection> {
        match (self.snapshot.unfinished(), &self.snapshot.preview) {
            (Some(roll), _) => {
                Some(&roll.group(name).filter(|_| roll.scope.goal == Goal::Update)?.selection)
            }
            (_, preview) => preview
                .as_ref()?
                .as_ref()
                .ok()?
                .selection
                .groups
                .iter()
                .find(|part| part.group.name == *name),
        }
    }

    fn ask_for_surge(&mut self) -> Reaction {
        let Some((group, _)) = self.chosen() else { return Reaction::Nothing };
        match self.selection_of(&group).map(|part| part.fixed_surge(&self.snapshot.driver_settings))
        {
            None => self.say("Select a group that is being updated."),
            Some(Some(why)) => self.say(why),
            Some(None) => self.open(Overlay::Typing(Entry::Surge(group), String::new())),
        }
    }

    pub(super) fn change_surge(&mut self, group: &GroupName, typed: &str) -> Reaction {
        let Some(part) = self.selection_of(group) else {
            return self.say("That group is no longer in the roll.");
        };
        match typed.parse::<Amount>() {
            Ok(amount) => {
                let surge = RollingUpdate { max_surge: Some(amount), ..RollingUpdate::default() }
                    .allowance(part.size)
                    .surge;
                self.ask(Dialog::surge(&self.snapshot, part, surge.min(part.size.max(1))))
            }
            Err(error) => self.say(&format!("{error}.")),
        }
    }
}
