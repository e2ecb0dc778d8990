//! What the operator has selected and opened.

mod input;
mod selection;
mod sort;
mod steering;

use std::{
    cell::{Cell, RefCell},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use ratatui::layout::Rect;

pub use selection::Track;
pub use sort::Sort;

use super::{
    dialog::Dialog,
    errors::Errors,
    target::{OpenPage, Target},
};
use crate::{
    cockpit::shell::{keys::Keyset, view},
    driver::{Command, Handle, LeaseState, Snapshot, Subject},
    fleet::{GroupName, InstanceId},
    roll::{Approval, Offer},
    session::SessionCommand,
};

pub struct App {
    pub snapshot: Arc<Snapshot>,
    pub now: Timestamp,
    pub zone: TimeZone,
    pub session_kind: SessionKind,
    /// Of a clock that is not the wall's.
    pub speed: Option<f64>,
    pub focus: Focus,
    pub filter: String,
    pub sort: Sort,
    pub overlay: Option<Overlay>,
    /// An answer to the last key. It stays until the next.
    pub flash: Option<String>,
    pub errors: Errors,
    pub shows_hint: bool,
    pub timeline_window: TimelineWindow,
    /// How far a reader is scrolled. Drawing clamps it, as only drawing knows the text's height.
    pub scroll: Cell<usize>,
    /// Where the last frame put what can be clicked. Later ones lie on top.
    pub hits: RefCell<Vec<(Rect, Hit)>>,
    /// The timeline's top row, as last drawn.
    pub first_track: Cell<usize>,
    /// Counts the selected lane's stages from its first.
    pub stage: usize,
    group: Option<GroupName>,
    instance: Option<InstanceId>,
    /// The selected row of the timeline: its machine, and the record that opened its lane.
    track: Option<(InstanceId, Option<u64>)>,
    /// The selection follows the roll until the operator moves it.
    following: bool,
    /// What the driver was last asked to look into.
    inspected: Option<Subject>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SessionKind {
    Live,
    Demo {
        about: String,
    },
    /// A step of a plan, which says what is rolled.
    Plan,
    Replay(ReplayPosition),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ReplayPosition {
    pub from: Timestamp,
    pub until: Timestamp,
    pub playing: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Focus {
    Groups,
    Instances,
    Timeline,
}

/// The stretch of time that the timeline shows. What is not set follows the roll.
#[derive(Default)]
pub struct TimelineWindow {
    pub length: Option<SignedDuration>,
    pub end: Option<Timestamp>,
    /// As last drawn.
    pub shown: Cell<(SignedDuration, Timestamp)>,
}

#[derive(Clone, Debug)]
pub enum Hit {
    Pane(Focus),
    Row(Focus, Target),
    Link(Target),
    Words(String),
}

#[derive(PartialEq)]
pub enum Overlay {
    Dialog(Dialog),
    Help,
    /// The pages that lead to the one in view.
    Inspect(Vec<OpenPage>),
    Events,
    Forecast,
    Changes,
    Sources,
    /// As they were when it opened, so that a number keeps its meaning.
    Remedies(Vec<Offer>),
    Typing(Entry, String),
}

#[derive(Clone, PartialEq, Eq)]
pub enum Entry {
    Filter,
    Note,
    Prompt,
    Surge(GroupName),
}

pub type Reaction = view::Reaction<Command>;

impl App {
    pub fn new(
        snapshot: Arc<Snapshot>,
        now: Timestamp,
        zone: TimeZone,
        session_kind: SessionKind,
    ) -> Self {
        let mut app = Self {
            shows_hint: snapshot.is_first_run
                && !snapshot.read_only
                && session_kind != SessionKind::Plan,
            snapshot: snapshot.clone(),
            now,
            zone,
            session_kind,
            speed: None,
            focus: Focus::Groups,
            filter: String::new(),
            sort: Sort::default(),
            overlay: None,
            flash: None,
            errors: Errors::default(),
            timeline_window: TimelineWindow::default(),
            scroll: Cell::new(0),
            hits: RefCell::default(),
            stage: 0,
            first_track: Cell::new(0),
            group: None,
            instance: None,
            track: None,
            following: true,
            inspected: None,
        };
        app.show(snapshot);
        app
    }

    pub fn sync_with(&mut self, session: &mut Handle) {
        (self.now, self.speed) = (session.clock.now(), session.clock.speed());
        while session.records.try_recv().is_ok() {}
        if self.subject() != self.inspected {
            self.inspected = self.subject();
            session.send(Command::Inspect(self.subject()));
        }
    }

    pub fn show(&mut self, snapshot: Arc<Snapshot>) {
        if snapshot.notice != self.snapshot.notice {
            self.flash = snapshot
                .notice
                .as_ref()
                .filter(|notice| !notice.is_error)
                .map(|notice| notice.text.clone());
        }
        if self.replay_position().is_none() {
            self.errors.gather(&self.snapshot, &snapshot, self.now);
        }
        let hands_over =
            Some(Command::Session(SessionCommand::AnswerRequestForControl { hand_over: true }));
        match (&snapshot.control_request, &self.overlay) {
            // It never replaces another dialog, so a `y` meant for that one cannot answer it.
            (Some(control_request), None) if self.snapshot.control_request.is_none() => {
                self.overlay = Some(Overlay::Dialog(Dialog::hand_over(control_request)))
            }
            (None, Some(Overlay::Dialog(dialog))) if dialog.command == hands_over => {
                self.overlay = None
            }
            _ => {}
        }
        self.shows_hint &= snapshot.roll.is_none();
        self.snapshot = snapshot;
        // A selection that moved under an open question would change its meaning.
        if self.following
            && !matches!(self.overlay, Some(Overlay::Inspect(_) | Overlay::Typing(..)))
        {
            self.follow();
        }
    }

    pub fn replay_position(&self) -> Option<ReplayPosition> {
        if let SessionKind::Replay(replay_position) = self.session_kind {
            Some(replay_position)
        } else {
            None
        }
    }

    pub fn keyset(&self) -> Keyset {
        Keyset {
            writes: !self.snapshot.read_only,
            simulated: self.speed.is_some(),
            replays: self.replay_position().is_some(),
        }
    }

    /// The page that is open.
    pub fn open_page(&self) -> Option<&OpenPage> {
        if let Some(Overlay::Inspect(open_pages)) = &self.overlay {
            open_pages.last()
        } else {
            None
        }
    }

    pub fn subject(&self) -> Option<Subject> {
        self.open_page().map(|open_page| open_page.page.subject())
    }

    pub fn hit(&self, area: Rect, hit: Hit) {
        self.hits.borrow_mut().push((area, hit));
    }

    /// The gate that `n` answers: the selected machine's, else the first that is ours to answer.
    pub fn approval(&self) -> Option<&Approval> {
        let drives = self.snapshot.lease_state == LeaseState::Ours;
        let ours =
            self.snapshot.approvals.iter().filter(|approval| approval.needs_second != drives);
        ours.min_by_key(|approval| Some(&approval.instance) != self.instance.as_ref())
    }

    fn open(&mut self, overlay: impl Into<Option<Overlay>>) -> Reaction {
        self.overlay = overlay.into();
        Reaction::Nothing
    }

    fn ask(&mut self, dialog: Dialog) -> Reaction {
        if dialog.disrupts() && self.snapshot.is_stale() {
            return self.say("The data is stale, so that has to wait. Press i to see which.");
        }
        self.scroll.set(0);
        self.open(Overlay::Dialog(dialog))
    }

    fn say(&mut self, text: &str) -> Reaction {
        self.flash = Some(text.to_owned());
        Reaction::Nothing
    }
}
