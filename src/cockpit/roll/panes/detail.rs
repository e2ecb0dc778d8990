//! Draws a detail page, either in the pane below the lists or over the whole screen.

use ratatui::{
    Frame,
    buffer::Buffer,
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
    style::Stylize,
    text::Line,
    widgets::{Clear, Paragraph, Widget, Wrap},
};

use crate::cockpit::{
    roll::{
        app::{App, Hit},
        pages::{self, Row},
        selectable::OpenPage,
    },
    shell::{
        layout::clip,
        names::fit,
        sheet::{hint, join_hints},
        theme::{self, Tone},
    },
};

pub const HEIGHT: usize = 13;
const WIDEST: u16 = 130;

pub fn draw(frame: &mut Frame, area: Rect, app: &App) {
    if !area.is_empty() {
        let page = pages::machine::summary(app);
        let block = theme::pane(page.title, Tone::Plain);
        let inner = block.inner(area);
        frame.render_widget(block, area);
        paint(frame.buffer_mut(), inner, &page.rows, 0, None);
    }
}

pub fn draw_over(frame: &mut Frame, area: Rect, app: &App, open_page: &OpenPage) {
    let (page, area) =
        (pages::of(app, &open_page.page), area.centered_horizontally(Length(WIDEST)));
    let mut block = theme::pane(&page.title, Tone::Prompt);
    let inner = block.inner(area);
    let heights: Vec<_> = page.rows.iter().map(|row| height(row, inner.width)).collect();
    let hidden = heights.iter().sum::<usize>().saturating_sub(inner.height.into());
    let link = open_page.cursor(&page);
    let cursor = page.rows.iter().position(|row| link.is_some() && row.link.as_ref() == link);
    // While the cursor is on the first link, show the top of the page, even if that link is too far
    // down to be visible.
    let above =
        cursor.filter(|_| link != page.links().next()).map_or(0, |row| heights[..row].iter().sum());
    let base = (above + 3).saturating_sub(inner.height.into()).min(hidden);
    app.scroll.set(app.scroll.get().min(hidden - base));
    let offset = base + app.scroll.get();

    let is_about_a_pod =
        link.is_some_and(|it| it.subject().pod.is_some()) && app.replay_position().is_none();
    let keys = [
        link.map(|_| hint("enter", "open")),
        is_about_a_pod.then(|| hint("L", "log")),
        is_about_a_pod.then(|| hint("Y", "YAML")),
        Some(hint("c", if page.fix.is_some() { "copy the fix" } else { "copy" })),
        Some(hint("esc", "back")),
    ];
    block = block.title_bottom(join_hints(keys.into_iter().flatten()).centered());
    if offset < hidden {
        block = block.title_bottom(hint("j", &format!("{} more", hidden - offset)).right_aligned());
    }
    frame.render_widget(Clear, area);
    frame.render_widget(block, area);
    for (area, row) in paint(frame.buffer_mut(), inner, &page.rows, offset, cursor) {
        row.link.clone().into_iter().for_each(|target| app.hit(area, Hit::Link(target)));
    }
}

/// Returns the width of the row's label, and the text that wraps beside it.
fn body(row: &Row, width: u16) -> (u16, Paragraph<'static>) {
    let Some((label, rest)) = row.line.spans.split_first() else { return (0, Paragraph::new("")) };
    let label = u16::try_from(label.width()).unwrap_or(width).min(width / 2);
    (label, Paragraph::new(Line::from(rest.to_vec())).wrap(Wrap { trim: true }))
}

fn height(row: &Row, width: u16) -> usize {
    let (label, body) = body(row, width);
    if row.link.is_some() { 1 } else { body.line_count(width - label).max(1) }
}

/// Draws the rows, and returns the area of each visible one.
fn paint<'a>(
    buffer: &mut Buffer,
    mut area: Rect,
    rows: &'a [Row],
    mut skip: usize,
    cursor: Option<usize>,
) -> Vec<(Rect, &'a Row)> {
    let mut placed = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        let whole = height(row, area.width);
        let cut = skip.min(whole);
        skip -= cut;
        let own = Rect {
            height: u16::try_from(whole - cut).unwrap_or(u16::MAX).min(area.height),
            ..area
        };
        (area.y, area.height) = (area.y + own.height, area.height - own.height);
        if own.is_empty() {
            continue;
        }
        let (label, body) = body(row, area.width);
        if row.link.is_none() {
            let [left, right] = Layout::horizontal([Length(label), Fill(1)]).areas(own);
            row.line.spans.first().filter(|_| cut == 0).inspect(|label| label.render(left, buffer));
            body.scroll((u16::try_from(cut).unwrap_or(u16::MAX), 0)).render(right, buffer);
        } else if cursor == Some(index) {
            fit(&row.line.to_string(), own.width.into()).reversed().render(own, buffer);
        } else {
            clip(row.line.clone(), own.width.into()).render(own, buffer);
        }
        placed.push((own, row));
    }
    placed
}
