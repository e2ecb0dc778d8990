//! The one key table. Dispatch, the footer and the help all come from it.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    Copy,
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

pub struct Binding {
    pub action: Action,
    codes: &'static [KeyCode],
    /// With Ctrl held.
    control: Option<char>,
    pub keys: &'static str,
    pub label: &'static str,
    pub help: &'static str,
    /// Left out under `--read-only`.
    pub writes: bool,
}

const fn bind(
    action: Action,
    codes: &'static [KeyCode],
    keys: &'static str,
    label: &'static str,
    help: &'static str,
) -> Binding {
    Binding { action, codes, control: None, keys, label, help, writes: false }
}

impl Binding {
    const fn writing(self) -> Self {
        Self { writes: true, ..self }
    }

    const fn or_control(self, key: char) -> Self {
        Self { control: Some(key), ..self }
    }
}

use KeyCode::Char;

const PAGE: isize = 10;

const TABLE: &[Binding] = &[
    bind(Action::Next, &[Char('n')], "n", "next", "take the next step").writing(),
    bind(Action::Pause, &[Char(' ')], "space", "pause", "pause, or resume").writing(),
    bind(Action::Mode, &[Char('m')], "m", "mode", "Step, Confirm or Auto").writing(),
    bind(Action::Retry, &[Char('r')], "r", "retry", "retry after a hold").writing(),
    bind(Action::Skip, &[Char('s')], "s", "skip", "skip a machine").writing(),
    bind(Action::Defer, &[Char('z')], "z", "defer", "put a machine off till last").writing(),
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
    bind(Action::Forecast, &[Char('f')], "f", "forecast", "what the roll will run into"),
    bind(Action::Changes, &[Char('u')], "u", "changes", "all that an abort would undo"),
    bind(Action::Copy, &[Char('c')], "c", "copy", "copy the fix, or the message"),
    bind(Action::Overview, &[Char('p')], "p", "plan", "a plan's steps, or its roll"),
    bind(Action::Filter, &[Char('/')], "/", "filter", "filter; ! inverts"),
    bind(
        Action::Pane,
        &[KeyCode::Tab, KeyCode::BackTab, KeyCode::Left, KeyCode::Right, Char('h'), Char('l')],
        "tab",
        "pane",
        "groups or instances",
    ),
    bind(Action::Down, &[Char('j'), KeyCode::Down], "j ↓", "down", "down"),
    bind(Action::Up, &[Char('k'), KeyCode::Up], "k ↑", "up", "up"),
    bind(Action::PageDown, &[KeyCode::PageDown], "ctrl-f", "page down", "a page down")
        .or_control('f'),
    bind(Action::PageUp, &[KeyCode::PageUp], "ctrl-b", "page up", "a page up").or_control('b'),
    bind(Action::First, &[Char('g'), KeyCode::Home], "g", "first", "first"),
    bind(Action::Last, &[Char('G'), KeyCode::End], "G", "last", "last"),
    bind(Action::Back, &[KeyCode::Esc], "esc", "back", "close, or follow the roll"),
    bind(Action::Prompt, &[Char(':')], ":q", "quit", "quit"),
    bind(Action::Help, &[Char('?')], "?", "help", "this help"),
    bind(Action::Quit, &[Char('q')], "q", "quit", "quit; ctrl-c does not ask"),
];

pub fn live(read_only: bool) -> impl Iterator<Item = &'static Binding> {
    TABLE.iter().filter(move |binding| !(read_only && binding.writes))
}

pub fn action(key: KeyEvent, read_only: bool) -> Option<Action> {
    let matches = |binding: &&Binding| match key.code {
        Char(letter) if key.modifiers.contains(KeyModifiers::CONTROL) => {
            binding.control == Some(letter)
        }
        code => binding.codes.contains(&code) && !key.modifiers.contains(KeyModifiers::ALT),
    };
    live(read_only).find(matches).map(|binding| binding.action)
}

/// Whether it changes or ends what is under way.
pub fn steers(action: Action) -> bool {
    action == Action::Quit || TABLE.iter().any(|binding| binding.action == action && binding.writes)
}

pub fn interrupts(key: KeyEvent) -> bool {
    key.code == Char('c') && key.modifiers.contains(KeyModifiers::CONTROL)
}

pub fn leaves(key: KeyEvent) -> bool {
    interrupts(key) || action(key, true) == Some(Action::Quit)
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
