//! The one key table. Dispatch, the footer and the help all come from it.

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
    Forecast,
    Changes,
    Sources,
    Copy,
    CopyAll,
    Select,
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
    /// With Ctrl held.
    control: Option<char>,
    /// Empty for one that the row before it explains.
    pub keys: &'static str,
    pub label: &'static str,
    pub help: &'static str,
    when: When,
}

#[derive(Clone, Copy, PartialEq)]
enum When {
    Always,
    /// Not under `--read-only`.
    Writing,
    /// In the demo and in a replay.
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
    bind(Action::Seek(Seek::PlayOrPause), &[Char(' ')], "space", "pause", "pause, or play")
        .only(When::Replaying),
    bind(Action::Seek(Seek::Back), &[KeyCode::Left], "← →", "seek", "seek back, forward")
        .only(When::Replaying),
    bind(Action::Seek(Seek::Forward), &[KeyCode::Right], "", "", "").only(When::Replaying),
    bind(Action::Seek(Seek::NextEvent), &[Char('n')], "n N", "event", "the next event, the last")
        .only(When::Replaying),
    bind(Action::Seek(Seek::PreviousEvent), &[Char('N')], "", "", "").only(When::Replaying),
    bind(Action::Jump, &DIGITS, "0-9", "jump", "to that tenth of the roll").only(When::Replaying),
    bind(Action::Next, &[Char('n')], "n", "next", "take the next step").writing(),
    bind(Action::Pause, &[Char(' ')], "space", "pause", "pause, or resume").writing(),
    bind(Action::Mode, &[Char('m')], "m", "mode", "Step, Confirm or Auto").writing(),
    bind(Action::Retry, &[Char('r')], "r", "retry", "retry after a hold").writing(),
    bind(Action::Skip, &[Char('s')], "s", "skip", "skip a machine").writing(),
    bind(Action::BringBack, &[Char('b')], "b", "bring back", "bring a skipped one back").writing(),
    bind(Action::Select, &[Char('v')], "v", "mark", "mark it for the next roll").writing(),
    bind(
        Action::Reorder(MoveDirection::Earlier),
        &[Char('K')],
        "K J",
        "reorder",
        "roll it earlier, later",
    )
    .writing(),
    bind(Action::Reorder(MoveDirection::Later), &[Char('J')], "", "", "").writing(),
    bind(Action::Surge, &[Char('S')], "S", "surge", "change the group's surge").writing(),
    bind(Action::Defer, &[Char('z')], "z", "defer", "put a machine off to last").writing(),
    bind(Action::Remedies, &[Char('x')], "x", "remedies", "choose a remedy").writing(),
    bind(Action::Abort, &[Char('a')], "a", "abort", "abort and clean up").writing(),
    bind(Action::Control, &[Char('t')], "t", "take control", "ask for the controls").writing(),
    bind(Action::Note, &[Char('o')], "o", "note", "add a note").writing(),
    bind(
        Action::Inspect,
        &[KeyCode::Enter, Char('d')],
        "enter",
        "inspect",
        "inspect the selection",
    ),
    bind(Action::Events, &[Char('e')], "e", "events", "read events in full"),
    bind(Action::Forecast, &[Char('f')], "f", "forecast", "what the roll will meet"),
    bind(Action::Changes, &[Char('u')], "u", "changes", "what an abort would undo"),
    bind(Action::Sources, &[Char('i')], "i", "sources", "how current the data is"),
    bind(Action::Copy, &[Char('c')], "c", "copy", "copy the fix or the error"),
    bind(Action::CopyAll, &[Char('C')], "C", "copy all", "copy the whole text"),
    bind(Action::Overview, &[Char('p')], "p", "plan", "a plan's steps or its roll"),
    bind(Action::Filter, &[Char('/')], "/", "filter", "filter; ! inverts"),
    bind(Action::Sort, &[Char('O')], "O", "sort", "sort by name, status, zone"),
    bind(Action::Pane, &[KeyCode::Tab], "tab", "pane", "the next pane"),
    bind(Action::PaneBefore, &[KeyCode::BackTab], "", "", ""),
    bind(Action::Down, &[Char('j'), KeyCode::Down], "h j k l", "move", "move, as the arrows do"),
    bind(Action::Up, &[Char('k'), KeyCode::Up], "", "", ""),
    bind(Action::Left, &[Char('h'), KeyCode::Left], "", "", ""),
    bind(Action::Right, &[Char('l'), KeyCode::Right], "", "", ""),
    bind(Action::PageDown, &[KeyCode::PageDown], "^f ^b", "page", "a page down, up")
        .or_control('f'),
    bind(Action::PageUp, &[KeyCode::PageUp], "", "", "").or_control('b'),
    bind(Action::First, &[Char('g'), KeyCode::Home], "g G", "ends", "first, last"),
    bind(Action::Last, &[Char('G'), KeyCode::End], "", "", ""),
    bind(Action::ZoomIn, &[Char('+'), Char('=')], "+ -", "zoom", "zoom the timeline"),
    bind(Action::ZoomOut, &[Char('-')], "", "", ""),
    bind(Action::Past, &[Char('[')], "[ ]", "scroll", "scroll the timeline"),
    bind(Action::Future, &[Char(']')], "", "", ""),
    bind(Action::Slower, &[Char('<')], "< >", "speed", "slower, faster").only(When::Simulated),
    bind(Action::Faster, &[Char('>')], "", "", "").only(When::Simulated),
    bind(Action::Back, &[KeyCode::Esc], "esc", "back", "close, dismiss, follow"),
    bind(Action::Prompt, &[Char(':')], "", "", ""),
    bind(Action::Help, &[Char('?')], "?", "help", ""),
    bind(Action::Quit, &[Char('q')], "q", "quit", "quit; ^c does not ask"),
];

/// Which keys there are.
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

/// Whether it changes or ends what is under way.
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

/// How far a key moves a selection or a reader.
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

/// The speed that a key asks for.
pub fn speed(action: Action, now: f64) -> Option<f64> {
    let step = match action {
        Action::Slower => SPEEDS.into_iter().rfind(|speed| *speed < now),
        Action::Faster => SPEEDS.into_iter().find(|speed| *speed > now),
        _ => return None,
    };
    Some(step.unwrap_or(now))
}

/// The wheel, as the key that does the same.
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
