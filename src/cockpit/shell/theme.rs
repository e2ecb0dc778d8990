//! Colours and symbols. A status always has a symbol and a word, so it can be read without colour.

use jiff::{Timestamp, tz::TimeZone};
use ratatui::{
    style::{Color, Style, Stylize},
    text::{Line, Span},
    widgets::{Block, BorderType, Padding},
};

use crate::{
    fleet::{Status, printable},
    program::name_commands,
    roll::{Mode, Stage, TimelineEventKind},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Good,
    /// rollcage is waiting for the user.
    Prompt,
    Warning,
    Bad,
}

impl Tone {
    pub fn style(self) -> Style {
        Style::new().fg(match self {
            Self::Plain => Color::Reset,
            Self::Good => Color::Green,
            Self::Prompt => Color::Cyan,
            Self::Warning => Color::Yellow,
            Self::Bad => Color::Red,
        })
    }

    pub fn paint(self, words: impl AsRef<str>) -> Span<'static> {
        text(words).style(self.style())
    }
}

pub fn text(text: impl AsRef<str>) -> Span<'static> {
    Span::raw(name_commands(printable(text.as_ref())))
}

/// The width of the longest text that [`status`] returns.
pub const STATUS_WIDTH: usize = 13;

pub fn status(status: Status) -> Span<'static> {
    match status {
        Status::UpToDate => Tone::Good.paint("✓ UpToDate"),
        Status::NeedsUpdate => Tone::Warning.paint("● NeedsUpdate"),
        Status::Detached => Tone::Warning.paint("◆ Detached"),
        Status::Unknown => Tone::Bad.paint("? Unknown"),
    }
}

pub fn stage(stage: Stage) -> Style {
    Style::new().fg(match stage {
        Stage::Surge => Color::Blue,
        Stage::Drain => Color::Yellow,
        Stage::Replace | Stage::Upgrade => Color::Magenta,
        Stage::Validate => Color::Green,
    })
}

/// Returns the border of a pane. The pane that has the keyboard focus gets a brighter one.
pub fn focusable(title: impl AsRef<str>, focused: bool) -> Block<'static> {
    let block = pane(title, Tone::Plain);
    if focused { block.border_style(Tone::Prompt.style()) } else { block }
}

pub fn badge(tone: Tone, word: &str) -> Span<'static> {
    tone.paint(format!(" {word} ")).reversed().bold()
}

pub fn mode_badge(mode: Mode) -> Span<'static> {
    let tone = if mode == Mode::Auto { Tone::Warning } else { Tone::Prompt };
    badge(tone, &mode.to_string().to_uppercase())
}

pub fn timeline_event(kind: TimelineEventKind) -> (Tone, &'static str) {
    match kind {
        TimelineEventKind::Error | TimelineEventKind::Hold => (Tone::Bad, "✗"),
        TimelineEventKind::Outside => (Tone::Warning, "◆"),
        TimelineEventKind::Override => (Tone::Warning, "!"),
        _ => (Tone::Prompt, "▲"),
    }
}

/// Returns a log line: the time of day, followed by `words`.
pub fn dated(at: Timestamp, zone: &TimeZone, words: Span<'static>) -> Line<'static> {
    Line::from(vec![format!("{}  ", time_of_day(at, zone)).dim(), words])
}

pub fn time_of_day(at: Timestamp, zone: &TimeZone) -> String {
    at.to_zoned(zone.clone()).strftime("%H:%M:%S").to_string()
}

pub fn pane(title: impl AsRef<str>, tone: Tone) -> Block<'static> {
    let border = if tone == Tone::Plain { Style::new().dim() } else { tone.style() };
    let title = Line::from(tone.paint(format!(" {} ", title.as_ref())).bold().not_dim());
    Block::bordered()
        .border_type(BorderType::Rounded)
        .border_style(border)
        .title(title)
        .padding(Padding::horizontal(1))
}
