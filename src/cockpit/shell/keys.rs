//! The table of key bindings. Key handling, the footer and the help all use it.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers, MouseEvent, MouseEventKind};

use crate::roll::MoveDirection;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Next,
    Pause,
    Mode,
    Retry,
    Skip,
    Abort,
    Control,
    Note,
    Remedies,
    Defer,
    FinishAndPause,
    AllNodes,
    Workloads,
    Log,
    PreviousLog,
    Yaml,
    Forecast,
    Changes,
    Sources,
    Copy,
    CopyAll,
    Select,
    Drain,
    Replace,
    Cordon,
    BringBack,
    Reorder(MoveDirection),
    Surge,
    Sort,
    Seek(Seek),
    Jump,
    Slower,
    Faster,
    ZoomIn,
    ZoomOut,
    Past,
    Future,
    PaneBefore,
    Left,
    Right,
    Overview,
    Inspect,
    Events,
    Filter,
    Pane,
    Down,
    Up,
    PageDown,
    PageUp,
    First,
    Last,
    Back,
    Prompt,
    Help,
    Quit,
}

/// A move within a replay.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Seek {
    PlayOrPause,
    Back,
    Forward,
    PreviousEvent,
    NextEvent,
    Tenth(i32),
}

pub struct Binding {
    pub action: Action,
    codes: &'static [KeyCode],
    /// A letter that triggers the same action when Ctrl is held.
    control: Option<char>,
    /// The keys as the help shows them. Empty if the help does not list this binding separately.
    pub keys: &'static str,
    pub label: &'static str,
    pub help: &'static str,
    when: When,
}

#[derive(Clone, Copy, PartialEq)]
enum When {
    Always,
    /// The key is disabled by `--read-only`.
    Writing,
    /// The key works only in the demo and in a replay.
    Simulated,
    Replaying,
}

const fn bind(
    action: Action,
    codes: &'static [KeyCode],
    keys: &'static str,
    label: &'static str,
    help: &'static str,
) -> Binding {
    Binding { action, codes, control: None, keys, label, help, when: When::Always }
}

impl Binding {
    const fn writing(self) -> Self {
        self.only(When::Writing)
    }

    const fn only(self, when: When) -> Self {
        Self { when, ..self }
    }

    const fn or_control(self, key: char) -> Self {
        Self { control: Some(key), ..self }
    }
}

use KeyCode::Char;

const PAGE: isize = 10;

const DIGITS: [KeyCode; 10] = [
    Char('0'),
    Char('1'),
    Char('2'),
    Char('3'),
    Char('4'),
    Char('5'),
    Char('6'),
    Char('7'),
    Char('8'),
    Char('9'),
];
const SPEEDS: [f64; 7] = [1.0, 2.0, 5.0, 10.0, 20.0, 50.0, 100.0];

const TABLE: &[Binding] = &[
    bind(Action::Seek(Seek::PlayOrPause), &[Char(' ')], "space", "pause", "pause or play")
        .only(When::Replaying),
    bind(Action::Seek(Seek::Back), &[KeyCode::Left], "← →", "seek", "seek back or forward")
        .only(When::Replaying),
    bind(Action::Seek(Seek::Forward), &[KeyCode::Right], "", "", "").only(When::Replaying),
    bind(Action::Seek(Seek::NextEvent), &[Char('n')], "n N", "event", "next or previous event")
        .only(When::Replaying),
    bind(Action::Seek(Seek::PreviousEvent), &[Char('N')], "", "", "").only(When::Replaying),
    bind(Action::Jump, &DIGITS, "0-9", "jump", "jump to 0%-90% of the roll").only(When::Replaying),
    bind(Action::Next, &[Char('n')], "n", "next", "take the next step").writing(),
    bind(Action::Pause, &[Char(' ')], "space", "pause", "pause or resume").writing(),
    bind(
        Action::FinishAndPause,
        &[Char('F')],
        "F",
        "finish, then pause",
        "finish machine, then pause",
    )
    .writing(),
    bind(Action::Mode, &[Char('m')], "m", "mode", "mode: Step, Confirm, Auto").writing(),
    bind(Action::Retry, &[Char('r')], "r", "retry", "retry after a hold").writing(),
    bind(Action::Skip, &[Char('s')], "s", "skip", "skip a machine").writing(),
    bind(Action::BringBack, &[Char('b')], "b", "bring back", "bring back skipped machine")
        .writing(),
    bind(Action::Select, &[Char('v')], "v", "mark", "mark for the next roll").writing(),
    bind(
        Action::Reorder(MoveDirection::Earlier),
        &[Char('K')],
        "K J",
        "reorder",
        "move up or down the queue",
    )
    .writing(),
    bind(Action::Reorder(MoveDirection::Later), &[Char('J')], "", "", "").writing(),
    bind(Action::Surge, &[Char('S')], "S", "surge", "set the group's maxSurge").writing(),
    bind(Action::Drain, &[Char('D')], "D", "drain", "drain this Node").writing(),
    bind(Action::Replace, &[Char('R')], "R", "replace", "replace this Node next").writing(),
    bind(Action::Cordon, &[Char('X')], "X", "cordon", "cordon or uncordon a Node").writing(),
    bind(Action::Defer, &[Char('z')], "z", "defer", "defer a machine to the end").writing(),
    bind(Action::Remedies, &[Char('x')], "x", "remedies", "choose a remedy").writing(),
    bind(Action::Abort, &[Char('a')], "a", "abort", "abort and clean up").writing(),
    bind(Action::Control, &[Char('t')], "t", "take control", "ask the driver for control")
        .writing(),
    bind(Action::Note, &[Char('o')], "o", "note", "add a note").writing(),
    bind(
        Action::Inspect,
        &[KeyCode::Enter, Char('d')],
        "enter",
        "inspect",
        "show details of this row",
    ),
    bind(Action::AllNodes, &[Char('A')], "A", "all Nodes", "all Nodes, or one group's"),
    bind(Action::Workloads, &[Char('W')], "W", "workloads", "show affected workloads"),
    bind(Action::Log, &[Char('L')], "L P", "log", "pod's log; previous log"),
    bind(Action::PreviousLog, &[Char('P')], "", "", ""),
    bind(Action::Yaml, &[Char('Y')], "Y", "YAML", "pod's YAML"),
    bind(Action::Events, &[Char('e')], "e", "events", "show events in full"),
    bind(Action::Forecast, &[Char('f')], "f", "forecast", "forecast likely problems"),
    bind(Action::Changes, &[Char('u')], "u", "changes", "list temporary changes"),
    bind(Action::Sources, &[Char('i')], "i", "sources", "show the age of the data"),
    bind(Action::Copy, &[Char('c')], "c", "copy", "copy the fix or the error"),
    bind(Action::CopyAll, &[Char('C')], "C", "copy all", "copy the whole text"),
    bind(Action::Overview, &[Char('p')], "p", "plan", "show the plan or its roll"),
    bind(Action::Filter, &[Char('/')], "/", "find", "find Nodes, pods (! not)"),
    bind(Action::Sort, &[Char('O')], "O", "sort", "sort by the next column"),
    bind(Action::Pane, &[KeyCode::Tab], "tab", "pane", "go to the next pane"),
    bind(Action::PaneBefore, &[KeyCode::BackTab], "", "", ""),
    bind(Action::Down, &[Char('j'), KeyCode::Down], "h j k l", "move", "move (or use arrow keys)"),
    bind(Action::Up, &[Char('k'), KeyCode::Up], "", "", ""),
    bind(Action::Left, &[Char('h'), KeyCode::Left], "", "", ""),
    bind(Action::Right, &[Char('l'), KeyCode::Right], "", "", ""),
    bind(Action::PageDown, &[KeyCode::PageDown], "^f ^b", "page", "page down or up")
        .or_control('f'),
    bind(Action::PageUp, &[KeyCode::PageUp], "", "", "").or_control('b'),
    bind(Action::First, &[Char('g'), KeyCode::Home], "g G", "ends", "go to first or last row"),
    bind(Action::Last, &[Char('G'), KeyCode::End], "", "", ""),
    bind(Action::ZoomIn, &[Char('+'), Char('=')], "+ -", "zoom", "zoom the timeline"),
    bind(Action::ZoomOut, &[Char('-')], "", "", ""),
    bind(Action::Past, &[Char('[')], "[ ]", "scroll", "scroll the timeline"),
    bind(Action::Future, &[Char(']')], "", "", ""),
    bind(Action::Slower, &[Char('<')], "< >", "speed", "run slower or faster")
        .only(When::Simulated),
    bind(Action::Faster, &[Char('>')], "", "", "").only(When::Simulated),
    bind(Action::Back, &[KeyCode::Esc], "esc", "back", "close, or reset the view"),
    bind(Action::Prompt, &[Char(':')], ":ctx", "clusters", "see and switch clusters"),
    bind(Action::Help, &[Char('?')], "?", "help", ""),
    bind(Action::Quit, &[Char('q')], "q", "quit", "quit (^c: without asking)"),
];

/// Decides which key bindings are active.
#[derive(Clone, Copy, Default)]
pub struct Keyset {
    pub writes: bool,
    pub simulated: bool,
    pub replays: bool,
}

impl Keyset {
    pub fn bindings(self) -> impl Iterator<Item = &'static Binding> {
        TABLE.iter().filter(move |binding| match binding.when {
            When::Always => true,
            When::Writing => self.writes,
            When::Simulated => self.simulated,
            When::Replaying => self.replays,
        })
    }

    pub fn binding(self, action: Action) -> Option<&'static Binding> {
        self.bindings().find(|each| each.action == action)
    }
}

pub fn action(key: KeyEvent, keyset: Keyset) -> Option<Action> {
    let matches = |binding: &&Binding| match key.code {
        Char(letter) if key.modifiers.contains(KeyModifiers::CONTROL) => {
            binding.control == Some(letter)
        }
        code => binding.codes.contains(&code) && !key.modifiers.contains(KeyModifiers::ALT),
    };
    keyset.bindings().find(matches).map(|binding| binding.action)
}

/// Returns true if the action changes or stops the running roll or plan.
pub fn controls_work(action: Action) -> bool {
    action == Action::Quit
        || TABLE.iter().any(|binding| binding.action == action && binding.when == When::Writing)
}

pub fn interrupts(key: KeyEvent) -> bool {
    key.code == Char('c') && key.modifiers.contains(KeyModifiers::CONTROL)
}

pub fn leaves(key: KeyEvent) -> bool {
    interrupts(key) || action(key, Keyset::default()) == Some(Action::Quit)
}

pub fn accepts(key: KeyEvent) -> bool {
    key.code == Char('y') && key.modifiers.is_empty()
}

/// Returns the number of rows by which an action moves the cursor or scrolls a text.
pub fn distance(action: Action) -> Option<isize> {
    Some(match action {
        Action::Down => 1,
        Action::Up => -1,
        Action::PageDown => PAGE,
        Action::PageUp => -PAGE,
        Action::Last => isize::MAX,
        Action::First => isize::MIN,
        _ => return None,
    })
}

/// Returns the next slower or faster speed, or `None` if the action does not change the speed.
pub fn speed(action: Action, now: f64) -> Option<f64> {
    let step = match action {
        Action::Slower => SPEEDS.into_iter().rfind(|speed| *speed < now),
        Action::Faster => SPEEDS.into_iter().find(|speed| *speed > now),
        _ => return None,
    };
    Some(step.unwrap_or(now))
}

/// Returns the action for a movement of the mouse wheel.
pub fn of_mouse_wheel(mouse: MouseEvent) -> Option<Action> {
    let zooms = mouse.modifiers.contains(KeyModifiers::CONTROL);
    Some(match mouse.kind {
        MouseEventKind::ScrollUp if zooms => Action::ZoomIn,
        MouseEventKind::ScrollDown if zooms => Action::ZoomOut,
        MouseEventKind::ScrollUp => Action::Up,
        MouseEventKind::ScrollDown => Action::Down,
        MouseEventKind::ScrollLeft => Action::Past,
        MouseEventKind::ScrollRight => Action::Future,
        _ => return None,
    })
}
