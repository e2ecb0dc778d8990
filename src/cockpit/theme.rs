//! Colours and shapes. A status is always a shape and a word, never a colour alone.

use ratatui::{
    style::{Color, Style, Stylize},
    text::{Line, Span},
    widgets::{Block, BorderType, Padding},
};
use unicode_width::UnicodeWidthChar;

use crate::{
    fleet::{Status, printable},
    roll::Stage,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Good,
    /// It is a person's turn.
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

    pub fn paint(self, text: impl AsRef<str>) -> Span<'static> {
        Span::styled(printable(text.as_ref()), self.style())
    }
}

pub fn text(text: impl AsRef<str>) -> Span<'static> {
    Span::raw(printable(text.as_ref()))
}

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

pub fn pane(title: impl AsRef<str>, tone: Tone) -> Block<'static> {
    let border = if tone == Tone::Plain { Style::new().dim() } else { tone.style() };
    let title = Line::from(tone.paint(format!(" {} ", title.as_ref())).bold().not_dim());
    Block::bordered()
        .border_type(BorderType::Rounded)
        .border_style(border)
        .title(title)
        .padding(Padding::horizontal(1))
}

/// Exactly `width` columns of `text`.
pub fn fit(text: &str, width: usize) -> String {
    let text = printable(text);
    let columns = |letter: char| letter.width().unwrap_or(0);
    let is_cut = text.chars().map(columns).sum::<usize>() > width;
    let (mut fitted, mut room) = (String::new(), width.saturating_sub(usize::from(is_cut)));
    for letter in text.chars() {
        let Some(left) = room.checked_sub(columns(letter)) else { break };
        fitted.push(letter);
        room = left;
    }
    if is_cut && width > 0 {
        fitted.push('…');
    }
    fitted + &" ".repeat(room)
}
