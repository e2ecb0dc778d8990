//! The state of a roll's screen: the latest snapshot, and what the user has selected and opened.

mod cluster_keys;
mod cursor;
mod input;
mod node_keys;
mod pod_keys;
mod roll_keys;
mod row_order;
mod rows;
mod sort;
mod timeline;

use std::{
    cell::{Cell, RefCell},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use ratatui::layout::Rect;
use row_order::RowOrder;
pub use rows::MachineRow;
pub use sort::Sort;
pub use timeline::TimelineRow;

use super::{
    clusters::ClusterList,
    dialog::Dialog,
    errors::Errors,
    selectable::{OpenPage, SelectableItem},
};
use crate::{
    cockpit::shell::{keys::Keyset, view},
    driver::{Command, Handle, Interest, LeaseState, Snapshot, Subject, WorkloadsOf},
    fleet::{GroupName, InstanceId},
    roll::{Approval, Offer},
    session::SessionCommand,
};

const NOT_IN_A_REPLAY: &str = "That is not available in a replay: the journal does not record it.";

pub struct App {
    pub snapshot: Arc<Snapshot>,
    pub now: Timestamp,
    pub zone: TimeZone,
    pub session_kind: SessionKind,
    /// The speed of the clock in a demo or replay. `None` if the clock is the real one.
    pub speed: Option<f64>,
    pub focus: Focus,
    pub filter: String,
    pub sort: Sort,
    /// If true, the table has the machines of all groups, and the list of groups is hidden.
    pub shows_all_nodes: bool,
    /// `None` if the cockpit cannot switch to another cluster.
    pub clusters: Option<ClusterList>,
    /// Whether the last frame had room for the panes of pods and workloads.
    pub has_side_panes: Cell<bool>,
    /// The number of the top line of the log or YAML in the last frame.
    pub top_line: Cell<usize>,
    row_order: RefCell<Arc<RowOrder>>,
    /// What the driver was last asked to compute.
    interest: Interest,
    pub overlay: Option<Overlay>,
    /// The message in the footer that answers the last key. The next key clears it.
    pub flash: Option<String>,
    pub errors: Errors,
    pub shows_hint: bool,
    pub timeline_window: TimelineWindow,
    /// How far the open overlay is scrolled. The drawing code limits it, because only that code
    /// knows the height of the text.
    pub scroll: Cell<usize>,
    /// The clickable areas of the last frame. Where they overlap, the later entry is on top.
    pub hits: RefCell<Vec<(Rect, Hit)>>,
    /// The index of the timeline's top row in the last frame.
    pub timeline_top: Cell<usize>,
    /// The index of the selected stage within the selected machine run.
    pub stage: usize,
    group: Option<GroupName>,
    instance: Option<InstanceId>,
    /// The selected row of the timeline: its machine, and the number of the journal record that
    /// started its machine run.
    timeline_row: Option<(InstanceId, Option<u64>)>,
    /// If true, the cursor moves to the machine that the roll is working on. It becomes false when
    /// the user moves the cursor.
    following: bool,
    /// What the driver was last asked to read details about.
    inspected: Option<Subject>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SessionKind {
    Live,
    Demo {
        about: String,
    },
    /// The roll is a step of a plan, so the plan decides which machines are replaced.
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
    Machines,
    Timeline,
}

/// The time range that the timeline shows. A field that is `None` is chosen to fit the roll.
#[derive(Default)]
pub struct TimelineWindow {
    pub length: Option<SignedDuration>,
    pub end: Option<Timestamp>,
    /// The length and the end of the range in the last frame.
    pub shown: Cell<(SignedDuration, Timestamp)>,
}

#[derive(Clone, Debug)]
pub enum Hit {
    Pane(Focus),
    Row(Focus, SelectableItem),
    Link(SelectableItem),
    Words(String),
}

#[derive(PartialEq)]
pub enum Overlay {
    Dialog(Dialog),
    Help,
    /// The stack of open pages. The last one is shown.
    Inspect(Vec<OpenPage>),
    Events,
    Workloads,
    Clusters,
    Forecast,
    Changes,
    Sources,
    /// The offers at the time the list was opened, so that a number key cannot come to mean another
    /// remedy.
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
            shows_all_nodes: false,
            clusters: None,
            has_side_panes: Cell::new(true),
            top_line: Cell::new(0),
            row_order: RefCell::default(),
            interest: Interest::default(),
            overlay: None,
            flash: None,
            errors: Errors::default(),
            timeline_window: TimelineWindow::default(),
            scroll: Cell::new(0),
            hits: RefCell::default(),
            stage: 0,
            timeline_top: Cell::new(0),
            group: None,
            instance: None,
            timeline_row: None,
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
        let has_side_panes = self.has_side_panes.get();
        let interest = Interest {
            search: Some(self.filter().text).filter(|text| !text.is_empty()),
            pods_of: has_side_panes.then(|| Some(self.instance()?.id.clone())).flatten(),
            workloads: match self.overlay {
                Some(Overlay::Workloads) => Some(WorkloadsOf::Roll),
                _ => (has_side_panes && self.snapshot.unfinished().is_some())
                    .then_some(WorkloadsOf::MachinesInProgress),
            },
            log: self.log_source(),
        };
        if interest != self.interest {
            self.interest = interest.clone();
            session.send(Command::Show(interest));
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
            // This dialog never replaces another overlay, so a `y` that is meant for another dialog
            // cannot hand over control.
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
        // Do not move the cursor while a page is open or the user is typing, because both refer to
        // the selected row.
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

    /// The filter as a pane's title shows it. Empty if there is no filter.
    pub fn filter_in_title(&self) -> String {
        if self.filter.is_empty() { String::new() } else { format!(" /{}", self.filter) }
    }

    /// Returns the detail page that is shown, if any.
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

    /// Returns the approval that `n` gives: the selected machine's if it has one, or else the first
    /// one that this user may give.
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
            return self
                .say("You cannot do that while data is stale. Press i to see which source fails.");
        }
        self.scroll.set(0);
        self.open(Overlay::Dialog(dialog))
    }

    fn say(&mut self, text: &str) -> Reaction {
        self.flash = Some(text.to_owned());
        Reaction::Nothing
    }
}
