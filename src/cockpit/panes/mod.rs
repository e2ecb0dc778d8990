//! The layout. Each pane draws itself from the app, and changes nothing.

mod detail;
mod events;
mod footer;
mod forecast;
mod groups;
mod header;
mod instances;
pub mod overlay;
mod timeline;
mod waiting;

use ratatui::{
    Frame,
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
    style::{Style, Stylize},
    text::Line,
    widgets::{Block, Paragraph, Wrap},
};

use super::{app::App, theme};
use crate::fleet::InstanceId;

const SMALLEST: (u16, u16) = (60, 16);
/// From here on there is room for the detail pane and more columns.
const WIDE: u16 = 130;
/// From here on there is room for the events.
const TALL: u16 = 32;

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

pub fn draw(frame: &mut Frame, app: &App) {
    if is_large_enough(frame) {
        draw_within(frame, frame.area(), app);
    }
}

pub fn draw_within(frame: &mut Frame, area: Rect, app: &App) {
    let (waiting, wanted) = waiting::pane(app, area.width);
    let [header, body, waiting_area, footer] =
        Layout::vertical([Length(2), Fill(1), Length(wanted.clamp(4, area.height / 2)), Length(1)])
            .areas(area);
    let (wide, tall) = (area.width >= WIDE, area.height >= TALL);
    let largest = app
        .snapshot
        .groups
        .iter()
        .map(|group| group.instances.len().max(group.target as usize))
        .max()
        .unwrap_or(0);
    let rows = largest.max(app.snapshot.groups.len()).max(if wide { detail::ROWS } else { 5 });
    let lists = (u16::try_from(rows + 2).unwrap_or(u16::MAX)).min(body.height * 11 / 20);
    let [lists, timeline, events] =
        Layout::vertical([Length(lists), Fill(1), if tall { Fill(1) } else { Length(0) }])
            .areas(body);
    let columns =
        if wide { [Fill(25), Fill(45), Fill(30)] } else { [Fill(45), Fill(55), Length(0)] };
    let [groups, instances, detail] = Layout::horizontal(columns).areas(lists);

    header::draw(frame, header, app);
    groups::draw(frame, groups, app);
    instances::draw(frame, instances, app);
    detail::draw(frame, detail, app);
    timeline::draw(frame, timeline, app);
    events::draw(frame, events, app);
    frame.render_widget(waiting, waiting_area);
    footer::draw(frame, footer, app);
    overlay::draw(frame, Rect { y: area.y + 2, height: area.height - 3, ..area }, app);
}

pub fn notice(frame: &mut Frame, text: &str) {
    let area = frame.area().centered_vertically(Length(3));
    frame.render_widget(
        Paragraph::new(theme::text(text)).centered().wrap(Wrap { trim: true }),
        area,
    );
}

/// A list that keeps its selection in view, and says how much is out of view.
pub fn rows<T>(
    frame: &mut Frame,
    area: Rect,
    block: Block,
    items: &[&T],
    chosen: Option<&T>,
    focused: bool,
    row: impl Fn(&T, usize) -> Line<'static>,
) {
    let height = usize::from(area.height.saturating_sub(2));
    let selected = items
        .iter()
        .position(|item| chosen.is_some_and(|chosen| std::ptr::eq(*item, chosen)))
        .unwrap_or(0);
    let first = selected.saturating_sub(height / 2).min(items.len().saturating_sub(height));
    let mut block = block.padding(ratatui::widgets::Padding::ZERO);
    if items.len() > height {
        block = block.title_bottom(
            Line::from(format!(" {} of {} ", selected + 1, items.len())).right_aligned(),
        );
    }
    let width = usize::from(area.width.saturating_sub(4));
    let lines = items.iter().enumerate().skip(first).take(height).map(|(index, item)| {
        let mut line = row(item, width);
        line.spans.insert(0, if index == selected { "▸".bold() } else { " ".into() });
        line.push_span(" ".repeat((width + 2).saturating_sub(line.width())));
        match (index == selected, focused) {
            (true, true) => Line::from(line.to_string()).style(Style::new().reversed()),
            (true, false) => line.bold(),
            _ => line,
        }
    });
    frame.render_widget(Paragraph::new(lines.collect::<Vec<_>>()).block(block), area);
}

/// Enough of a machine's name to tell it from its neighbours, or all of it where there is room.
fn short_id(id: &InstanceId, whole: bool) -> String {
    let (name, width) = (id.name(), if whole { 19 } else { 8 });
    // An EC2 ID differs from its start, and a scale set's machines at their end.
    match (id.vm_id(), name.len().checked_sub(width)) {
        (Some(_), Some(over @ 1..)) => {
            theme::fit(&format!("…{}", &name[name.ceil_char_boundary(over + 1)..]), width)
        }
        _ => theme::fit(&name[..name.floor_char_boundary(width)], width),
    }
}
