//! The state of a plan's screen (what is selected and open), and how keys and clicks change it.

use std::cell::{Cell, RefCell};

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers, MouseButton, MouseEventKind};
use jiff::{Timestamp, tz::TimeZone};
use ratatui::layout::Rect;

use crate::{
    cockpit::shell::{
        keys::{self, Action, Keyset, distance},
        typing, view,
    },
    driver::{self, LeaseState, Notice},
    fleet::ClusterLocation,
    plan::{Approval, Snapshot, State, StepError, StepId},
    roll::Mode,
    session::{BetweenSteps, SessionCommand},
};

pub struct PlanApp {
    pub viewer: Viewer,
    pub snapshot: Snapshot,
    pub now: Timestamp,
    pub zone: TimeZone,
    pub overlay: Option<Overlay>,
    pub flash: Option<String>,
    pub scroll: Cell<usize>,
    /// If true, the plan's steps are shown instead of the screen of the roll or fleet.
    pub overview: bool,
    /// The speed of the demo's clock. `None` outside the demo.
    pub speed: Option<f64>,
    /// Where the last frame drew each step, so that a click can be matched to a step.
    pub hits: RefCell<Vec<(Rect, StepId)>>,
    /// The index of the selected step. With `None`, the selection follows the current step.
    selected: Option<usize>,
}

#[derive(Debug, PartialEq)]
pub enum Overlay {
    /// The string is what the user has typed. A step that destroys requires the plan's name.
    Approval(Approval, String),
    /// The string is the text that the user has typed so far.
    Note(String),
    AskForControl,
    Auto,
    Quit,
    Help,
    Inspect,
    Events,
}

/// Whether this screen belongs to the plan's driver or to a watcher.
#[derive(Clone, Debug, PartialEq)]
pub enum Viewer {
    Driver,
    Watcher {
        /// Who holds the lease, and whether they still renew it.
        lease: LeaseState,
        between_steps: Option<BetweenSteps>,
        read_only: bool,
        /// The last answer to one of this watcher's commands.
        notice: Option<Notice>,
    },
}

pub type Reaction = view::Reaction<SessionCommand>;

impl PlanApp {
    pub fn new(snapshot: Snapshot, viewer: Viewer, now: Timestamp, zone: TimeZone) -> Self {
        Self {
            snapshot,
            viewer,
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

    /// Updates or creates a watcher's screen. Returns `None` if there is no plan step to show.
    pub fn watch(
        known: Option<Self>,
        cluster: &driver::Snapshot,
        now: Timestamp,
        zone: &TimeZone,
    ) -> Option<Self> {
        let report = cluster.plan_step.as_ref();
        let Some(mut snapshot) = report.and_then(|report| Snapshot::from_report(report)) else {
            // The next step takes the lease a moment before it reports. Keep the screen meanwhile.
            return known.filter(|_| report.is_none() && cluster.unfinished().is_none());
        };
        let label = snapshot.current.as_ref().and_then(|step| step.cluster.clone());
        snapshot.locations.insert(label, cluster.location.clone());
        snapshot.watchers = cluster.watchers.clone();
        let (lease, notice) = (cluster.lease_state.clone(), cluster.notice.clone());
        let between_steps = report.and_then(|report| report.between_steps.clone());
        let viewer = Viewer::Watcher { lease, between_steps, read_only: cluster.read_only, notice };
        let Some(mut app) = known else {
            return Some(Self::new(snapshot, viewer, now, zone.clone()));
        };
        if matches!(&app.viewer, Viewer::Watcher { notice, .. } if *notice != cluster.notice) {
            app.flash = cluster.notice.as_ref().map(|notice| notice.text.clone());
        }
        app.viewer = viewer;
        app.show(snapshot, now);
        Some(app)
    }

    /// Returns the cluster that a step works on. A watcher always knows the cluster that it
    /// watches, whatever the step's type.
    pub fn location_of(&self, step: &StepId) -> Option<&ClusterLocation> {
        match self.viewer {
            Viewer::Driver => self.snapshot.location_of(step),
            Viewer::Watcher { .. } => self.snapshot.locations.get(&step.cluster),
        }
    }

    pub fn is_driver(&self) -> bool {
        self.viewer == Viewer::Driver
    }

    /// Whether a watcher's requests can reach the plan.
    pub fn accepts_requests(&self) -> bool {
        match &self.viewer {
            Viewer::Watcher { between_steps: Some(plan), .. } => plan.accepts_requests,
            viewer => matches!(viewer, Viewer::Watcher { lease: LeaseState::Theirs { .. }, .. }),
        }
    }

    /// The approval that this viewer can give: the driver gives the first, a watcher the second.
    pub fn own_approval(&self) -> Option<&Approval> {
        self.snapshot.approval.as_ref().filter(|it| it.needs_second != self.is_driver())
    }

    /// Whether the plan is on hold because someone else holds the lease.
    pub fn is_occupied(&self) -> bool {
        matches!(self.snapshot.held, Some(StepError::Occupied(_)))
    }

    pub fn show(&mut self, snapshot: Snapshot, now: Timestamp) {
        // Close any overlay, because it would hide the request for control until it is too late to
        // refuse. Typed text stays open, or its next letter would act as a key and could hand over.
        let is_typing = match &self.overlay {
            Some(Overlay::Approval(approval, _)) => approval.destroys,
            other => matches!(other, Some(Overlay::Note(_))),
        };
        if !is_typing
            && snapshot.control_request.is_some()
            && self.snapshot.control_request.is_none()
        {
            self.overlay = None;
        }
        // The answer to the last key is out of date once the plan waits for something else.
        let (old, new) = (&self.snapshot, &snapshot);
        if (&old.approval, &old.paused_by, &old.current)
            != (&new.approval, &new.paused_by, &new.current)
        {
            self.flash = None;
        }
        (self.snapshot, self.now) = (snapshot, now);
    }

    fn position(&self) -> usize {
        let steps = &self.snapshot.steps;
        let current = steps.iter().position(|id| Some(id) == self.snapshot.current.as_ref());
        let resting = if self.snapshot.ended.is_some() { usize::MAX } else { 0 };
        self.selected.or(current).unwrap_or(resting).min(steps.len() - 1)
    }

    pub fn step(&self) -> &StepId {
        &self.snapshot.steps[self.position()]
    }

    /// Returns true if the approval that a dialog shows can still be given.
    pub fn is_current(&self, approval: &Approval) -> bool {
        self.snapshot.approval.as_ref() == Some(approval) && !self.snapshot.is_paused()
    }

    fn is_at_work(&self) -> bool {
        let Snapshot { current, progress, approval, held, .. } = &self.snapshot;
        approval.is_none()
            && held.is_none()
            && current.as_ref().is_some_and(|id| progress.status(id).state == State::Running)
    }

    pub fn keyset(&self) -> Keyset {
        let writes = !matches!(self.viewer, Viewer::Watcher { read_only: true, .. });
        Keyset { writes, simulated: self.speed.is_some(), replays: false }
    }

    /// Says why the plan needs a person's attention, if it does. Used for the window title and the
    /// bell.
    pub fn needs_person(&self) -> Option<String> {
        if let Some(control_request) = &self.snapshot.control_request {
            return Some(format!("{} asks for control", control_request.by));
        }
        match (&self.snapshot.ended, &self.snapshot.held, self.own_approval()) {
            (Some(_), ..) => Some("the plan has ended".to_owned()),
            (_, Some(_), _) => Some(format!("hold: {}", self.snapshot.current.as_ref()?)),
            (.., approval) => Some(format!("{}?", approval?.action)),
        }
    }

    pub fn handle_event(&mut self, event: Event) -> Reaction {
        let mouse = match event {
            Event::Key(key) => return self.press(key),
            Event::Mouse(mouse) => mouse,
            Event::Paste(text) if matches!(self.overlay, Some(Overlay::Note(_))) => {
                for key in typing::pasted_keys(&text) {
                    self.press(key);
                }
                return Reaction::Nothing;
            }
            _ => return Reaction::Nothing,
        };
        let hits = self.hits.borrow().clone();
        let under = hits.iter().find(|(area, _)| area.contains((mouse.column, mouse.row).into()));
        let under =
            under.and_then(|(_, id)| self.snapshot.steps.iter().position(|step| step == id));
        match (
            self.overlay.take(),
            keys::of_mouse_wheel(mouse).filter(|action| distance(*action).is_some()),
        ) {
            (Some(overlay), action) => self.act_in_overlay(overlay, action),
            (None, Some(action)) => self.act(action),
            _ if under.is_none() || mouse.kind != MouseEventKind::Down(MouseButton::Left) => {
                Reaction::Nothing
            }
            _ if std::mem::replace(&mut self.selected, under) == under => self.act(Action::Inspect),
            _ => Reaction::Nothing,
        }
    }

    fn press(&mut self, key: KeyEvent) -> Reaction {
        self.flash = None;
        if keys::interrupts(key) {
            return Reaction::Quit;
        }
        let action = keys::action(key, self.keyset());
        match (self.overlay.take(), action) {
            (Some(Overlay::Approval(approval, typed)), _)
                if approval.destroys && self.is_driver() && self.is_current(&approval) =>
            {
                self.type_name(approval, typed, key)
            }
            (Some(Overlay::Approval(approval, _)), _)
                if keys::accepts(key) && self.is_current(&approval) =>
            {
                Reaction::Send(SessionCommand::Confirm(approval.id))
            }
            (Some(Overlay::Note(text)), _) => self.type_note(text, key),
            (Some(Overlay::AskForControl), _) if keys::accepts(key) => {
                Reaction::Send(SessionCommand::AskForControl)
            }
            (Some(Overlay::Auto), _) if keys::accepts(key) => {
                Reaction::Send(SessionCommand::SetMode(Mode::Auto))
            }
            (Some(Overlay::Auto), Some(Action::Mode)) => {
                Reaction::Send(SessionCommand::SetMode(Mode::Step))
            }
            (Some(Overlay::Quit), _) if keys::accepts(key) => Reaction::Quit,
            (Some(_), Some(Action::Back | Action::Next | Action::Quit | Action::Inspect)) => {
                Reaction::Nothing
            }
            (Some(overlay), action) => self.act_in_overlay(overlay, action),
            (None, Some(action)) => self.act(action),
            (None, None) => Reaction::Nothing,
        }
    }

    fn type_name(&mut self, approval: Approval, mut typed: String, key: KeyEvent) -> Reaction {
        match key.code {
            KeyCode::Esc => return Reaction::Nothing,
            KeyCode::Enter if typed == self.snapshot.name.as_ref() => {
                return Reaction::Send(SessionCommand::ConfirmByName(approval.id, typed));
            }
            KeyCode::Enter => self.flash = Some("That is not the plan's name.".to_owned()),
            KeyCode::Backspace => drop(typed.pop()),
            KeyCode::Char(letter) if !key.modifiers.contains(KeyModifiers::CONTROL) => {
                typed.push(letter)
            }
            _ => {
                return self.act_in_overlay(
                    Overlay::Approval(approval, typed),
                    keys::action(key, self.keyset()),
                );
            }
        }
        self.overlay = Some(Overlay::Approval(approval, typed));
        Reaction::Nothing
    }

    fn type_note(&mut self, mut text: String, key: KeyEvent) -> Reaction {
        match key.code {
            KeyCode::Enter if !text.trim().is_empty() => {
                return Reaction::Send(SessionCommand::Note(text.trim().to_owned()));
            }
            KeyCode::Esc | KeyCode::Enter => return Reaction::Nothing,
            _ => typing::edit(&mut text, key),
        }
        self.open(Overlay::Note(text))
    }

    fn act_in_overlay(&mut self, overlay: Overlay, action: Option<Action>) -> Reaction {
        self.scroll
            .set(self.scroll.get().saturating_add_signed(action.and_then(distance).unwrap_or(0)));
        self.overlay = Some(overlay);
        Reaction::Nothing
    }

    fn open(&mut self, overlay: Overlay) -> Reaction {
        self.scroll.set(if overlay == Overlay::Events { usize::MAX } else { 0 });
        self.overlay = Some(overlay);
        Reaction::Nothing
    }

    fn say(&mut self, text: &str) -> Reaction {
        self.flash = Some(text.to_owned());
        Reaction::Nothing
    }

    fn act(&mut self, action: Action) -> Reaction {
        if let Some(distance) = distance(action) {
            self.selected = Some(
                self.position().saturating_add_signed(distance).min(self.snapshot.steps.len() - 1),
            );
            return Reaction::Nothing;
        }
        if let Some(speed) = self.speed.and_then(|now| keys::speed(action, now)) {
            return Reaction::Speed(speed);
        }
        let now = &self.snapshot;
        match (action, self.own_approval().cloned()) {
            (Action::Quit, _) if self.is_driver() && self.is_at_work() => self.open(Overlay::Quit),
            (Action::Quit, _) => Reaction::Quit,
            (Action::Help, _) => self.open(Overlay::Help),
            (Action::Inspect, _) => self.open(Overlay::Inspect),
            (Action::Events, _) => self.open(Overlay::Events),
            (Action::Back | Action::Control, _) if now.control_request.is_some() => {
                Reaction::Send(SessionCommand::AnswerRequestForControl {
                    hand_over: action == Action::Control,
                })
            }
            (Action::Back, _) => {
                self.selected = None;
                Reaction::Nothing
            }
            (Action::Copy | Action::CopyAll, _) => {
                let text = now
                    .held
                    .as_ref()
                    .map_or(now.progress.status(self.step()).message, ToString::to_string);
                self.flash = Some("Copied.".to_owned());
                Reaction::Copy(text)
            }
            _ if now.ended.is_some() => self.say("The plan has ended. Press q to quit."),
            _ if !self.is_driver() && !self.accepts_requests() => {
                self.say("No plan takes requests on this cluster now.")
            }
            (Action::Note, _)
                if now
                    .current
                    .as_ref()
                    .is_some_and(|id| now.progress.status(id).state == State::Running) =>
            {
                self.open(Overlay::Note(String::new()))
            }
            (Action::Note, _) => self.say("You can add a note only while a step is running."),
            (Action::Control, _) if self.is_occupied() => self.open(Overlay::AskForControl),
            (Action::Control, _) if self.is_driver() => self.say("You are already the driver."),
            (Action::Control, _) => {
                self.say("To take over, start `rollcage plan run FILE` and press t at this step.")
            }
            (Action::Pause, _) => {
                let command =
                    if now.is_paused() { SessionCommand::Resume } else { SessionCommand::Pause };
                if !self.is_driver() {
                    self.flash = Some("The driver has not confirmed your request yet.".to_owned());
                }
                Reaction::Send(command)
            }
            (Action::Next, _) if now.is_paused() => self.say("Paused. Press space to resume."),
            (Action::Next, Some(approval)) if approval.changes.is_some() => {
                self.open(Overlay::Approval(approval, String::new()))
            }
            (Action::Next, Some(approval)) => Reaction::Send(SessionCommand::Confirm(approval.id)),
            (Action::Next, None) => self.say("Nothing is waiting for your approval."),
            _ if !self.is_driver() => self.say("Only the driver can do that."),
            (Action::Retry, _) if now.held.is_some() => Reaction::Send(SessionCommand::Retry),
            (Action::Retry, _) => self.say("Nothing is on hold."),
            (Action::Mode, _) => match now.mode {
                Mode::Step => Reaction::Send(SessionCommand::SetMode(Mode::Confirm)),
                Mode::Confirm => self.open(Overlay::Auto),
                Mode::Auto => Reaction::Send(SessionCommand::SetMode(Mode::Step)),
            },
            _ => self.say("That key works only during a roll, and no roll is in progress."),
        }
    }
}
