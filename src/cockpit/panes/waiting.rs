//! The waiting line, in a box that grows with its text.

use ratatui::{
    style::Stylize,
    text::Line,
    widgets::{Paragraph, Wrap},
};
use unicode_width::UnicodeWidthStr;

use crate::cockpit::{
    app::App,
    sentence::{self, Sentence},
    theme::{self, text},
};

/// The pane, and the height that would show all of it.
pub fn pane(app: &App, width: u16) -> (Paragraph<'static>, u16) {
    let Sentence { mut title, lines, tone, fix } = sentence::of(app);
    let mut lines: Vec<_> = lines.iter().map(|line| Line::from(text(line))).collect();
    lines.extend(fix.map(|fix| Line::from(vec!["c ".cyan().bold(), "copies: ".dim(), text(fix)])));
    // A border cannot wrap, so a long title moves inside.
    if title.width() + 4 > usize::from(width) {
        lines.insert(0, Line::from(tone.paint(&title).bold()));
        title = title
            .split([':', ' '])
            .find(|word| word.len() > 3)
            .unwrap_or_default()
            .replace("Press", "Next");
    }
    let paragraph = Paragraph::new(lines).wrap(Wrap { trim: true });
    let height = paragraph.line_count(width.saturating_sub(4)) + 2;
    (paragraph.block(theme::pane(title, tone)), u16::try_from(height).unwrap_or(u16::MAX))
}
