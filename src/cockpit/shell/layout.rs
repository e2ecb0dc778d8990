//! Layout helpers for all screens: the minimum window size, a centred notice, and a scrolling list.

use ratatui::{
    Frame,
    layout::{Constraint::Length, Rect},
    style::{Style, Stylize},
    text::Line,
    widgets::{Block, Padding, Paragraph, Wrap},
};

use super::{names::fit, theme};

const SMALLEST: (u16, u16) = (60, 16);
/// Panes stand side by side, and have longer labels, if the screen is at least this wide.
pub const WIDE: u16 = 130;

/// Returns whether the window is large enough. If it is not, this also draws a notice.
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

/// A list that keeps the selected item visible. If not all items fit, the border shows the position.
pub struct List<'a, 'b, T> {
    pub items: &'b [&'a T],
    pub chosen: Option<&'b T>,
    pub focused: bool,
    /// If true, `rows` returns the names of the columns first.
    pub has_header: bool,
}

impl<'a, T> List<'a, '_, T> {
    /// `rows` receives the visible items and the width. Returns the area of each visible item.
    pub fn draw(
        self,
        frame: &mut Frame,
        area: Rect,
        block: Block,
        rows: impl Fn(&[&T], usize) -> Vec<Line<'static>>,
    ) -> Vec<(Rect, &'a T)> {
        let Self { items, chosen, focused, has_header } = self;
        let headers = usize::from(has_header);
        let height = usize::from(area.height).saturating_sub(2 + headers);
        let selected = items
            .iter()
            .position(|item| chosen.is_some_and(|chosen| std::ptr::eq(*item, chosen)))
            .unwrap_or(0);
        // Scroll by whole pages, so that a clicked row does not move away from the mouse pointer.
        let first = (selected - selected % height.max(1)).min(items.len().saturating_sub(height));
        let visible = &items[first..items.len().min(first + height)];
        let mut block = block.padding(Padding::ZERO);
        if items.len() > height {
            block = block.title_bottom(
                Line::from(format!(" {} of {} ", selected + 1, items.len())).right_aligned(),
            );
        }
        let (width, inner) = (usize::from(area.width.saturating_sub(4)), block.inner(area));
        let mut rows = rows(visible, width).into_iter();
        let header = has_header
            .then(|| rows.next())
            .flatten()
            .map(|line| Line::from(format!(" {line}")).dim());
        let lines = rows.zip(first..).map(|(mut line, index)| {
            line.spans.insert(0, if index == selected { "▸".bold() } else { " ".into() });
            line.push_span(" ".repeat((width + 2).saturating_sub(line.width())));
            match (index == selected, focused) {
                (true, true) => Line::from(line.to_string()).style(Style::new().reversed()),
                (true, false) => line.bold(),
                _ => line,
            }
        });
        frame.render_widget(
            Paragraph::new(header.into_iter().chain(lines).collect::<Vec<_>>()).block(block),
            area,
        );
        inner.rows().skip(headers).zip(visible.iter().copied()).collect()
    }
}

/// Cuts the line to `width` columns, and ends it with an ellipsis if it was too long.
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
