//! What the operator has selected and opened, and what each key does to that.

use std::{cell::Cell, sync::Arc};

use crossterm::event::{KeyCode, KeyEvent};
use jiff::{Timestamp, tz::TimeZone};

use super::{
    dialog::Dialog,
    keys::{self, Action, distance},
    sentence,
};
use crate::{
    driver::{Command, Seat, Snapshot},
    fleet::{GroupName, GroupStatus, InstanceId, InstanceStatus},
    roll::{Gate, Mode, Offer, Remedy},
};

pub struct App {
    pub snapshot: Arc<Snapshot>,
    pub now: Timestamp,
    pub zone: TimeZone,
    pub focus: Focus,
    pub filter: String,
    pub overlay: Option<Overlay>,
    /// An answer to the last key. It stays until the next.
    pub flash: Option<String>,
    /// How far a reader is scrolled. Drawing clamps it, as only drawing knows the text's height.
    pub scroll: Cell<usize>,
    group: Option<GroupName>,
    instance: Option<InstanceId>,
    /// The selection follows the roll until the operator moves it.
    following: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Focus {
    Groups,
    Instances,
}

#[derive(PartialEq)]
pub enum Overlay {
    Dialog(Dialog),
    Help,
    Inspect,
    Events,
    Forecast,
    Changes,
    /// As they were when it opened, so that a number keeps its meaning.
    Remedies(Vec<Offer>),
    Typing(Entry, String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Entry {
    Filter,
    Note,
    Prompt,
}

#[derive(Debug, PartialEq)]
pub enum Reaction {
    Nothing,
    Send(Command),
    Copy(String),
    Quit,
}

impl App {
    pub fn new(snapshot: Arc<Snapshot>, now: Timestamp, zone: TimeZone) -> Self {
        let mut app = Self {
            snapshot: snapshot.clone(),
            now,
            zone,
            focus: Focus::Groups,
            filter: String::new(),
            overlay: None,
            flash: None,
            scroll: Cell::new(0),
            group: None,
            instance: None,
            following: true,
        };
        app.show(snapshot);
        app
    }

    pub fn show(&mut self, snapshot: Arc<Snapshot>) {
        if snapshot.notice != self.snapshot.notice {
            self.flash = snapshot.notice.as_ref().map(|(_, text)| text.clone());
        }
        let hands_over = Some(Command::AnswerRequestForControl { hand_over: true });
        match (&snapshot.asking, &self.overlay) {
            // It never replaces another dialog, so a `y` meant for that one cannot answer it.
            (Some(asking), None) if self.snapshot.asking.is_none() => {
                self.overlay = Some(Overlay::Dialog(Dialog::hand_over(asking)))
            }
            (None, Some(Overlay::Dialog(dialog))) if dialog.command == hands_over => {
                self.overlay = None
            }
            _ => {}
        }
        self.snapshot = snapshot;
        if self.following && self.overlay != Some(Overlay::Inspect) {
            self.follow();
        }
    }

    fn follow(&mut self) {
        let held =
            self.snapshot.unfinished().and_then(|roll| roll.hold.as_ref()?.instance.as_ref());
        let lane = self
            .snapshot
            .unfinished()
            .and_then(|roll| roll.lanes().min_by_key(|(_, lane)| Some(lane.id()) != held));
        if let Some((run, lane)) = lane {
            let shown = if lane.terminated_at.is_some() {
                lane.replacement.as_ref()
            } else {
                Some(lane.id())
            };
            (self.group, self.instance) = (Some(run.name().clone()), shown.cloned());
        } else if self.group.is_none() {
            self.group = self
                .snapshot
                .groups
                .iter()
                .find(|group| group.status.is_stale())
                .map(|group| group.name.clone());
        }
    }

    fn passes(&self, texts: &[&str]) -> bool {
        let (wanted, pattern) =
            self.filter.strip_prefix('!').map_or((true, &*self.filter), |rest| (false, rest));
        let pattern = pattern.to_lowercase();
        pattern.is_empty()
            || texts.iter().any(|text| text.to_lowercase().contains(&pattern)) == wanted
    }

    fn shows(&self, group: &GroupStatus, each: &InstanceStatus) -> bool {
        let node = each.node.as_ref().map_or("", AsRef::as_ref);
        self.filter.is_empty()
            || self.passes(&[
                group.name.as_ref(),
                each.id.as_ref(),
                node,
                &each.zone,
                &each.status.to_string(),
            ])
    }

    pub fn groups(&self) -> Vec<&GroupStatus> {
        let shown = |group: &&GroupStatus| match &group.instances[..] {
            [] => self.passes(&[group.name.as_ref()]),
            all => all.iter().any(|each| self.shows(group, each)),
        };
        self.snapshot.groups.iter().filter(shown).collect()
    }

    pub fn group(&self) -> Option<&GroupStatus> {
        let groups = self.groups();
        groups
            .iter()
            .find(|group| Some(&group.name) == self.group.as_ref())
            .or(groups.first())
            .copied()
    }

    pub fn instances(&self) -> Vec<&InstanceStatus> {
        self.group()
            .into_iter()
            .flat_map(|group| group.instances.iter().filter(|each| self.shows(group, each)))
            .collect()
    }

    pub fn instance(&self) -> Option<&InstanceStatus> {
        let instances = self.instances();
        instances
            .iter()
            .find(|each| Some(&each.id) == self.instance.as_ref())
            .or(instances.first())
            .copied()
    }

    /// The gate that `n` answers: the selected machine's, else the first that is ours to answer.
    pub fn gate(&self) -> Option<&Gate> {
        let drives = self.snapshot.seat == Seat::Ours;
        let ours = self.snapshot.gates.iter().filter(|gate| gate.needs_second != drives);
        ours.min_by_key(|gate| Some(&gate.instance) != self.instance.as_ref())
    }

    pub fn press(&mut self, key: KeyEvent) -> Reaction {
        self.flash = None;
        if keys::interrupts(key) {
            return Reaction::Quit;
        }
        let action = keys::action(key, self.snapshot.read_only);
        match (self.overlay.take(), action) {
            (Some(Overlay::Dialog(dialog)), _) => self.answer(dialog, key, action),
            (Some(Overlay::Typing(entry, text)), _) => self.type_into(entry, text, key),
            (Some(Overlay::Remedies(offers)), None) => {
                let number =
                    key.code.as_char().and_then(|digit| digit.to_digit(10)?.checked_sub(1));
                match number.and_then(|number| offers.get(number as usize)) {
                    Some(offer) => self.ask(Dialog::remedy(&self.snapshot, offer)),
                    None => self.open(Overlay::Remedies(offers)),
                }
            }
            (Some(reader), Some(action)) => self.read(reader, action),
            (None, Some(action)) => self.act(action),
            (overlay, None) => self.open(overlay),
        }
    }

    fn open(&mut self, overlay: impl Into<Option<Overlay>>) -> Reaction {
        self.overlay = overlay.into();
        Reaction::Nothing
    }

    fn ask(&mut self, dialog: Dialog) -> Reaction {
        self.scroll.set(0);
        self.open(Overlay::Dialog(dialog))
    }

    fn say(&mut self, text: &str) -> Reaction {
        self.flash = Some(text.to_owned());
        Reaction::Nothing
    }

    fn answer(&mut self, dialog: Dialog, key: KeyEvent, action: Option<Action>) -> Reaction {
        match (&dialog.command, action) {
            _ if keys::accepts(key) && dialog.stands(&self.snapshot) => {
                dialog.command.map_or(Reaction::Quit, Reaction::Send)
            }
            _ if keys::accepts(key) => self.say("The facts changed, so nothing was done."),
            (Some(Command::SetMode(_)), Some(Action::Mode)) => {
                Reaction::Send(Command::SetMode(Mode::Step))
            }
            (Some(Command::AnswerRequestForControl { .. }), Some(Action::Back)) => {
                Reaction::Send(Command::AnswerRequestForControl { hand_over: false })
            }
            (Some(Command::AnswerRequestForControl { .. }), Some(Action::Next)) => {
                self.open(Overlay::Dialog(dialog))
            }
            (_, Some(Action::Back | Action::Next | Action::Quit | Action::Inspect)) => {
                Reaction::Nothing
            }
            (_, Some(action)) => self.read(Overlay::Dialog(dialog), action),
            (_, None) => self.open(Overlay::Dialog(dialog)),
        }
    }

    fn type_into(&mut self, entry: Entry, mut text: String, key: KeyEvent) -> Reaction {
        match key.code {
            KeyCode::Char(letter) => text.push(letter),
            KeyCode::Backspace => drop(text.pop()),
            KeyCode::Esc => text.clear(),
            _ => {}
        }
        if entry == Entry::Filter {
            self.filter.clone_from(&text);
        }
        match (key.code, entry, text.trim()) {
            (KeyCode::Enter | KeyCode::Esc, Entry::Filter, _)
            | (KeyCode::Enter | KeyCode::Esc, _, "") => Reaction::Nothing,
            (KeyCode::Enter, Entry::Note, note) => Reaction::Send(Command::Note(note.to_owned())),
            (KeyCode::Enter, Entry::Prompt, "q" | "quit") => self.act(Action::Quit),
            (KeyCode::Enter, Entry::Prompt, _) => self.say("The only command is :q."),
            _ => self.open(Overlay::Typing(entry, text)),
        }
    }

    fn read(&mut self, reader: Overlay, action: Action) -> Reaction {
        match (action, distance(action)) {
            (_, Some(by)) => self.scroll.set(self.scroll.get().saturating_add_signed(by)),
            // The brake works from anywhere.
            (Action::Pause | Action::Copy, _) => {
                self.overlay = Some(reader);
                return self.act(action);
            }
            (Action::Forecast, _) => return self.act(action),
            _ if !matches!(reader, Overlay::Dialog(_)) => return Reaction::Nothing,
            _ => {}
        }
        self.open(reader)
    }

    fn act(&mut self, action: Action) -> Reaction {
        let snapshot = self.snapshot.clone();
        let (roll, drives) = (snapshot.unfinished(), snapshot.seat == Seat::Ours);
        if !matches!(action, Action::Pause | Action::Copy) {
            self.scroll.set(if action == Action::Events { usize::MAX } else { 0 });
        }
        match (action, roll) {
            (Action::Next, _) => self.next(),
            (Action::Mode, _) if drives || roll.is_none() => match snapshot.shift.mode {
                Mode::Step => Reaction::Send(Command::SetMode(Mode::Confirm)),
                Mode::Confirm => self.ask(Dialog::auto(&snapshot)),
                Mode::Auto => Reaction::Send(Command::SetMode(Mode::Step)),
            },
            (
                Action::Pause
                | Action::Retry
                | Action::Skip
                | Action::Abort
                | Action::Control
                | Action::Remedies
                | Action::Defer
                | Action::Changes
                | Action::Note,
                None,
            ) => self.say("No roll is under way."),
            (Action::Pause, Some(roll)) => Reaction::Send(if roll.paused_by.is_some() {
                Command::Resume
            } else {
                Command::Pause
            }),
            (Action::Note, _) => self.open(Overlay::Typing(Entry::Note, String::new())),
            (Action::Control, Some(roll)) => match &snapshot.asking {
                Some(asking) => self.ask(Dialog::hand_over(asking)),
                None if drives => self.say("You are driving."),
                None => self.ask(Dialog::take_control(&snapshot, roll)),
            },
            (Action::Mode, _) => {
                self.say("Only the driver can do that. Press t to ask for control.")
            }
            (
                Action::Retry | Action::Skip | Action::Abort | Action::Remedies | Action::Defer,
                _,
            ) if !drives => self.say("Only the driver can do that. Press t to ask for control."),
            (Action::Retry, Some(roll)) if roll.hold.is_none() => self.say("Nothing is on hold."),
            (Action::Retry, _) => Reaction::Send(Command::Retry),
            (Action::Skip, Some(roll)) => match self.to_skip() {
                Some((group, instance)) => self.ask(Dialog::skip(roll, group, instance)),
                None => self.say("Select a machine that the roll has yet to finish."),
            },
            (Action::Remedies, _) if snapshot.offers.is_empty() => {
                self.say("No machine needs a remedy now.")
            }
            (Action::Remedies, _) => self.open(Overlay::Remedies(self.offers())),
            (Action::Defer, _) => match self
                .offers()
                .iter()
                .find(|offer| matches!(offer.remedy, Remedy::Defer { .. }))
            {
                Some(offer) => self.ask(Dialog::remedy(&snapshot, offer)),
                None => self.say(
                    "No machine at work can be deferred; each can be once, up to --max-deferred.",
                ),
            },
            (Action::Forecast, _) => {
                self.overlay = Some(Overlay::Forecast);
                Reaction::Send(Command::Forecast)
            }
            (Action::Changes, _) => self.open(Overlay::Changes),
            (Action::Overview, _) => self.say("This roll is not part of a plan."),
            (Action::Copy, _) => {
                let text = sentence::to_copy(self);
                self.flash = Some(format!("Copied: {text}"));
                Reaction::Copy(text)
            }
            (Action::Abort, Some(roll)) => self.ask(Dialog::abort(roll)),
            (Action::Quit, Some(roll)) if drives => self.ask(Dialog::quit(roll)),
            (Action::Quit, _) => Reaction::Quit,
            (Action::Inspect, _) => self.open(Overlay::Inspect),
            (Action::Events, _) => self.open(Overlay::Events),
            (Action::Help, _) => self.open(Overlay::Help),
            (Action::Filter, _) => self.open(Overlay::Typing(Entry::Filter, self.filter.clone())),
            (Action::Prompt, _) => self.open(Overlay::Typing(Entry::Prompt, String::new())),
            _ => self.navigate(action),
        }
    }

    fn next(&mut self) -> Reaction {
        let snapshot = self.snapshot.clone();
        match (snapshot.unfinished(), self.gate(), &snapshot.preview) {
            (_, Some(gate), _) if gate.is_irreversible() => self.ask(Dialog::gate(&snapshot, gate)),
            (_, Some(gate), _) => Reaction::Send(Command::Confirm(gate.id)),
            _ if matches!(snapshot.seat, Seat::Claiming | Seat::Leaving) => Reaction::Nothing,
            (Some(roll), ..) if snapshot.seat == Seat::Vacant => {
                self.ask(Dialog::take_control(&snapshot, roll))
            }
            (Some(_), ..) if snapshot.seat != Seat::Ours => {
                self.say("Only the driver can do that. Press t to ask for control.")
            }
            (Some(roll), ..) if roll.hold.is_some() => {
                self.say("The roll is on hold: r retries, s skips, a aborts.")
            }
            (Some(roll), ..) if roll.paused_by.is_some() => {
                self.say("The roll is paused: space resumes it.")
            }
            (Some(_), ..) => self.say("No step is waiting for you yet."),
            (None, _, Some(Ok(preview))) if !preview.plan.groups.is_empty() => {
                self.ask(Dialog::start(&snapshot, preview));
                Reaction::Send(Command::Forecast)
            }
            (None, ..) => self.say("There is nothing to roll."),
        }
    }

    /// Those for the machine in view come first. There are nine number keys.
    fn offers(&self) -> Vec<Offer> {
        let (in_view, mut offers) =
            (self.to_skip().and_then(|(_, instance)| instance), self.snapshot.offers.clone());
        offers.sort_by_key(|offer| offer.instance.is_some() && offer.instance != in_view);
        offers.truncate(9);
        offers
    }

    /// The machine that the operator has picked, else the one that holds the roll or is at work.
    fn to_skip(&self) -> Option<(GroupName, Option<InstanceId>)> {
        let roll = self.snapshot.unfinished()?;
        if self.focus == Focus::Instances && !self.following {
            let (group, id) = (&self.group()?.name, &self.instance()?.id);
            return roll.group(group)?.is_due(id).then(|| (group.clone(), Some(id.clone())));
        }
        let held =
            roll.hold.as_ref().and_then(|hold| Some((hold.group.clone()?, hold.instance.clone())));
        held.or_else(|| {
            roll.lanes().next().map(|(run, lane)| (run.name().clone(), Some(lane.id().clone())))
        })
    }

    fn navigate(&mut self, action: Action) -> Reaction {
        match (action, distance(action), self.focus) {
            (Action::Pane, _, Focus::Groups) => self.focus = Focus::Instances,
            (Action::Pane, _, Focus::Instances) => self.focus = Focus::Groups,
            (_, Some(by), Focus::Groups) => {
                self.group = moved(&self.groups(), self.group(), by).map(|each| each.name.clone())
            }
            (_, Some(by), Focus::Instances) => {
                self.instance =
                    moved(&self.instances(), self.instance(), by).map(|each| each.id.clone())
            }
            _ => {
                self.filter.clear();
                self.focus = Focus::Groups;
                self.follow();
            }
        }
        self.following = action == Action::Back;
        Reaction::Nothing
    }
}

fn moved<'a, T>(items: &[&'a T], from: Option<&T>, by: isize) -> Option<&'a T> {
    let position =
        items.iter().position(|item| from.is_some_and(|from| std::ptr::eq(*item, from)))?;
    items.get(position.saturating_add_signed(by)).or(items.last()).copied()
}
