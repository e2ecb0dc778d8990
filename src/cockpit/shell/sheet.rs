//! A box that opens over the panes: a question, or text to read.

use std::cell::Cell;

use ratatui::{
    Frame,
    layout::{Constraint::Length, Rect},
    style::Stylize,
    text::Line,
    widgets::{Clear, Padding, Paragraph, Wrap},
};

use super::theme::{self, Tone};

pub const DIALOG_WIDTH: u16 = 74;

pub struct Sheet {
    pub title: String,
    pub tone: Tone,
    pub lines: Vec<Line<'static>>,
    pub keys: Line<'static>,
    pub width: u16,
}

pub fn reader(title: &str, lines: Vec<Line<'static>>, width: u16) -> Sheet {
    Sheet { title: title.to_owned(), tone: Tone::Prompt, lines, keys: hint("esc", "close"), width }
}

/// `accept` names the keys that answer yes. If the facts in `lines` are no longer current, the
/// question is dimmed and offers no such keys.
pub fn question(
    title: &str,
    lines: Vec<Line<'static>>,
    accept: Line<'static>,
    is_current: bool,
) -> Sheet {
    if is_current {
        let keys = join_hints([accept, hint("esc", "cancel")]);
        return Sheet { tone: Tone::Warning, keys, ..reader(title, lines, DIALOG_WIDTH) };
    }
    let lines = lines.into_iter().map(Line::dim).collect();
    Sheet {
        tone: Tone::Bad,
        ..reader("Out of date: the situation has changed", lines, DIALOG_WIDTH)
    }
}

/// Draws the box, and limits `scroll` to the height of its text.
pub fn show(frame: &mut Frame, area: Rect, sheet: Sheet, scroll: &Cell<usize>) {
    let width = sheet.width.min(area.width);
    let paragraph = Paragraph::new(sheet.lines).wrap(Wrap { trim: false });
    let length = paragraph.line_count(width.saturating_sub(6));
    let area = area.centered(
        Length(width),
        Length(u16::try_from(length + 4).unwrap_or(u16::MAX).min(area.height)),
    );
    let hidden = length.saturating_sub(area.height.saturating_sub(4).into());
    scroll.set(scroll.get().min(hidden));
    let mut block = theme::pane(sheet.title, sheet.tone)
        .padding(Padding::symmetric(2, 1))
        .title_bottom(sheet.keys.centered());
    if hidden > 0 {
        block = block.title_bottom(hint("j k", "scroll").right_aligned());
    }
    frame.render_widget(Clear, area);
    frame.render_widget(
        paragraph.scroll((u16::try_from(scroll.get()).unwrap_or(u16::MAX), 0)).block(block),
        area,
    );
}

pub fn hint(key: &'static str, label: &str) -> Line<'static> {
    Line::from(vec![format!(" {key}").bold(), format!(" {label} ").into()])
}

pub fn join_hints(hints: impl IntoIterator<Item = Line<'static>>) -> Line<'static> {
    Line::from_iter(hints.into_iter().flat_map(|line| line.spans))
}
