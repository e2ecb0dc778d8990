//! What the operator has selected and opened in a plan, and what each key does to that.

use std::{
    cell::{Cell, RefCell},
    sync::Arc,
};

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers, MouseButton, MouseEventKind};
use jiff::{Timestamp, tz::TimeZone};
use ratatui::layout::Rect;

use crate::{
    cockpit::keys::{self, Action, Keyset, distance},
    plan::{Approval, Command, PlanFile, Snapshot, State, Step, StepId},
    roll::Mode,
};

pub struct PlanApp {
    pub file: Arc<PlanFile>,
    pub snapshot: Snapshot,
    pub now: Timestamp,
    pub zone: TimeZone,
    pub overlay: Option<Overlay>,
    pub flash: Option<&'static str>,
    pub scroll: Cell<usize>,
    /// The steps are shown although one of them is rolling.
    pub overview: bool,
    /// Of the demo's clock.
    pub speed: Option<f64>,
    /// Where the last frame put each step.
    pub hits: RefCell<Vec<(Rect, StepId)>>,
    /// `None` follows the plan.
    selected: Option<usize>,
}

#[derive(Debug, PartialEq)]
pub enum Overlay {
    /// With what has been typed, if it destroys.
    Gate(Approval, String),
    Auto,
    Quit,
    Help,
    Inspect,
    Events,
}

#[derive(Debug, PartialEq)]
pub enum Response {
    Nothing,
    Send(Command),
    Copy(String),
    Speed(f64),
    Quit,
}

impl PlanApp {
    pub fn new(file: Arc<PlanFile>, snapshot: Snapshot, now: Timestamp, zone: TimeZone) -> Self {
        Self {
            file,
            snapshot,
            now,
            zone,
            overlay: None,
            flash: None,
            scroll: Cell::new(0),
            overview: false,
            selected: None,
            speed: None,
            hits: RefCell::default(),
        }
    }

    pub fn show(&mut self, snapshot: Snapshot, now: Timestamp) {
        // An open sheet would hide the request until it is too late to refuse.
        if snapshot.control_request.is_some() && self.snapshot.control_request.is_none() {
            self.overlay = None;
        }
        (self.snapshot, self.now) = (snapshot, now);
    }

    fn position(&self) -> usize {
        let current = self
            .file
            .steps
            .iter()
            .position(|step| Some(&step.id) == self.snapshot.current.as_ref());
        let resting = if self.snapshot.ended.is_some() { self.file.steps.len() - 1 } else { 0 };
        self.selected.or(current).unwrap_or(resting)
    }

    pub fn step(&self) -> &Step {
        &self.file.steps[self.position()]
    }

    /// Whether the facts that a dialog shows still hold.
    pub fn stands(&self, approval: &Approval) -> bool {
        self.snapshot.approval.as_ref() == Some(approval) && !self.snapshot.is_paused()
    }

    fn is_at_work(&self) -> bool {
        let Snapshot { current, progress, approval, held, .. } = &self.snapshot;
        approval.is_none()
            && held.is_none()
            && current.as_ref().is_some_and(|id| progress.status(id).state == State::Running)
    }

    pub fn keyset(&self) -> Keyset {
        Keyset { writes: true, simulated: self.speed.is_some(), replays: false }
    }

    /// What a person is needed for.
    pub fn call(&self) -> Option<String> {
        if let Some(control_request) = &self.snapshot.control_request {
            return Some(format!("{} asks for control", control_request.by));
        }
        match (&self.snapshot.ended, &self.snapshot.held, &self.snapshot.approval) {
            (Some(_), ..) => Some("the plan has ended".to_owned()),
            (_, Some(_), _) => Some(format!("hold: {}", self.snapshot.current.as_ref()?)),
            (.., approval) => Some(format!("{}?", approval.as_ref()?.action)),
        }
    }

    pub fn take(&mut self, event: Event) -> Response {
        let mouse = match event {
            Event::Key(key) => return self.press(key),
            Event::Mouse(mouse) => mouse,
            _ => return Response::Nothing,
        };
        let hits = self.hits.borrow().clone();
        let under = hits.iter().find(|(area, _)| area.contains((mouse.column, mouse.row).into()));
        let under =
            under.and_then(|(_, id)| self.file.steps.iter().position(|step| step.id == *id));
        match (
            self.overlay.take(),
            keys::of_mouse_wheel(mouse).filter(|action| distance(*action).is_some()),
        ) {
            (Some(overlay), action) => self.read(overlay, action),
            (None, Some(action)) => self.act(action),
            _ if under.is_none() || mouse.kind != MouseEventKind::Down(MouseButton::Left) => {
                Response::Nothing
            }
            _ if std::mem::replace(&mut self.selected, under) == under => self.act(Action::Inspect),
            _ => Response::Nothing,
        }
    }

    fn press(&mut self, key: KeyEvent) -> Response {
        self.flash = None;
        if keys::interrupts(key) {
            return Response::Quit;
        }
        let action = keys::action(key, self.keyset());
        match (self.overlay.take(), action) {
            (Some(Overlay::Gate(approval, typed)), _)
                if approval.destroys && self.stands(&approval) =>
            {
                self.type_name(approval, typed, key)
            }
            (Some(Overlay::Gate(approval, _)), _)
                if keys::accepts(key) && self.stands(&approval) =>
            {
                Response::Send(Command::Confirm { approval: approval.id, typed: None })
            }
            (Some(Overlay::Auto), _) if keys::accepts(key) => {
                Response::Send(Command::SetMode(Mode::Auto))
            }
            (Some(Overlay::Auto), Some(Action::Mode)) => {
                Response::Send(Command::SetMode(Mode::Step))
            }
            (Some(Overlay::Quit), _) if keys::accepts(key) => Response::Quit,
            (Some(_), Some(Action::Back | Action::Next | Action::Quit | Action::Inspect)) => {
                Response::Nothing
            }
            (Some(overlay), action) => self.read(overlay, action),
            (None, Some(action)) => self.act(action),
            (None, None) => Response::Nothing,
        }
    }

    fn type_name(&mut self, approval: Approval, mut typed: String, key: KeyEvent) -> Response {
        match key.code {
            KeyCode::Esc => return Response::Nothing,
            KeyCode::Enter if typed == self.file.name.as_ref() => {
                return Response::Send(Command::Confirm {
                    approval: approval.id,
                    typed: Some(typed),
                });
            }
            KeyCode::Enter => self.flash = Some("That is not the plan's name."),
            KeyCode::Backspace => drop(typed.pop()),
            KeyCode::Char(letter) if !key.modifiers.contains(KeyModifiers::CONTROL) => {
                typed.push(letter)
            }
            _ => {
                return self.read(Overlay::Gate(approval, typed), keys::action(key, self.keyset()));
            }
        }
        self.overlay = Some(Overlay::Gate(approval, typed));
        Response::Nothing
    }

    fn read(&mut self, overlay: Overlay, action: Option<Action>) -> Response {
        self.scroll
            .set(self.scroll.get().saturating_add_signed(action.and_then(distance).unwrap_or(0)));
        self.overlay = Some(overlay);
        Response::Nothing
    }

    fn open(&mut self, overlay: Overlay) -> Response {
        self.scroll.set(if overlay == Overlay::Events { usize::MAX } else { 0 });
        self.overlay = Some(overlay);
        Response::Nothing
    }

    fn say(&mut self, text: &'static str) -> Response {
        self.flash = Some(text);
        Response::Nothing
    }

    fn act(&mut self, action: Action) -> Response {
        if let Some(distance) = distance(action) {
            self.selected = Some(
                self.position().saturating_add_signed(distance).min(self.file.steps.len() - 1),
            );
            return Response::Nothing;
        }
        if let Some(speed) = self.speed.and_then(|now| keys::speed(action, now)) {
            return Response::Speed(speed);
        }
        let now = &self.snapshot;
        match (action, now.approval.clone()) {
            (Action::Quit, _) if self.is_at_work() => self.open(Overlay::Quit),
            (Action::Quit, _) => Response::Quit,
            (Action::Help, _) => self.open(Overlay::Help),
            (Action::Inspect, _) => self.open(Overlay::Inspect),
            (Action::Events, _) => self.open(Overlay::Events),
            (Action::Back | Action::Control, _) if now.control_request.is_some() => {
                Response::Send(Command::AnswerRequestForControl {
                    hand_over: action == Action::Control,
                })
            }
            (Action::Back, _) => {
                self.selected = None;
                Response::Nothing
            }
            (Action::Copy | Action::CopyAll, _) => {
                let text = now
                    .held
                    .as_ref()
                    .map_or(now.progress.status(&self.step().id).message, ToString::to_string);
                self.flash = Some("Copied.");
                Response::Copy(text)
            }
            _ if now.ended.is_some() => self.say("The plan has ended. Press q to leave."),
            (Action::Pause, _) => {
                Response::Send(if now.is_paused() { Command::Resume } else { Command::Pause })
            }
            (Action::Next, _) if now.is_paused() => self.say("Paused. Press space to resume."),
            (Action::Next, Some(approval)) if approval.changes.is_some() => {
                self.open(Overlay::Gate(approval, String::new()))
            }
            (Action::Next, Some(approval)) => {
                Response::Send(Command::Confirm { approval: approval.id, typed: None })
            }
            (Action::Next, None) => self.say("Nothing waits for you now."),
            (Action::Retry, _) if now.held.is_some() => Response::Send(Command::Retry),
            (Action::Retry, _) => self.say("Nothing is on hold."),
            (Action::Mode, _) => match now.mode {
                Mode::Step => Response::Send(Command::SetMode(Mode::Confirm)),
                Mode::Confirm => self.open(Overlay::Auto),
                Mode::Auto => Response::Send(Command::SetMode(Mode::Step)),
            },
            _ => self.say("That key is for a roll, and none is under way."),
        }
    }
}
