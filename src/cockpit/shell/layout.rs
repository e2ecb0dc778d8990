//! Parts of a screen that rolls and plans share: the smallest size, a notice, and a list.

use ratatui::{
    Frame,
    layout::{Constraint::Length, Rect},
    style::{Style, Stylize},
    text::Line,
    widgets::{Block, Padding, Paragraph, Wrap},
};

use super::{names::fit, theme};

const SMALLEST: (u16, u16) = (60, 16);
/// From here on there is room for the detail pane and more columns.
pub const WIDE: u16 = 130;

/// Says so if it is not.
pub fn is_large_enough(frame: &mut Frame) -> bool {
    let fits = frame.area().width >= SMALLEST.0 && frame.area().height >= SMALLEST.1;
    if !fits {
        notice(
            frame,
            &format!("The window is too small; rollcage needs {}x{}.", SMALLEST.0, SMALLEST.1),
        );
    }
    fits
}

pub fn notice(frame: &mut Frame, text: &str) {
    let area = frame.area().centered_vertically(Length(3));
    frame.render_widget(
        Paragraph::new(theme::text(text)).centered().wrap(Wrap { trim: true }),
        area,
    );
}

/// A list that keeps its selection in view, and says how much is out of view. `rows` is given the
/// visible items and their width. Returns where each of them went.
pub fn list<'a, T>(
    frame: &mut Frame,
    area: Rect,
    block: Block,
    items: &[&'a T],
    chosen: Option<&T>,
    focused: bool,
    rows: impl Fn(&[&T], usize) -> Vec<Line<'static>>,
) -> Vec<(Rect, &'a T)> {
    let height = usize::from(area.height.saturating_sub(2));
    let selected = items
        .iter()
        .position(|item| chosen.is_some_and(|chosen| std::ptr::eq(*item, chosen)))
        .unwrap_or(0);
    // By the page, so that a row stays under the mouse that has just selected it.
    let first = (selected - selected % height.max(1)).min(items.len().saturating_sub(height));
    let visible = &items[first..items.len().min(first + height)];
    let mut block = block.padding(Padding::ZERO);
    if items.len() > height {
        block = block.title_bottom(
            Line::from(format!(" {} of {} ", selected + 1, items.len())).right_aligned(),
        );
    }
    let (width, inner) = (usize::from(area.width.saturating_sub(4)), block.inner(area));
    let lines = rows(visible, width).into_iter().zip(first..).map(|(mut line, index)| {
        line.spans.insert(0, if index == selected { "▸".bold() } else { " ".into() });
        line.push_span(" ".repeat((width + 2).saturating_sub(line.width())));
        match (index == selected, focused) {
            (true, true) => Line::from(line.to_string()).style(Style::new().reversed()),
            (true, false) => line.bold(),
            _ => line,
        }
    });
    frame.render_widget(Paragraph::new(lines.collect::<Vec<_>>()).block(block), area);
    inner.rows().zip(visible.iter().copied()).collect()
}

/// With a sign that it goes on, if it is too long.
pub fn clip(mut line: Line<'static>, width: usize) -> Line<'static> {
    let mut room = width;
    for span in &mut line.spans {
        if span.width() > room {
            span.content = fit(&span.content, room).into();
        }
        room = room.saturating_sub(span.width());
    }
    line
}
