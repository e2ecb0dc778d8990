//! The layout of a roll's screen. Each pane draws itself from the `App`, and sends no commands.

mod clusters;
mod detail;
mod events;
mod footer;
mod forecast;
mod groups;
mod header;
mod heights;
mod machine_state;
mod machines;
mod notices;
mod overlay;
mod pager;
mod pods;
mod row_prefix;
mod sources;
mod status_box;
mod timeline;
mod workloads;

use ratatui::{
    Frame,
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
};

use self::heights::{Need, share};
use super::app::App;
use crate::cockpit::shell::layout::{WIDE, is_large_enough};

/// The smallest height at which a pane can show anything.
const FEWEST_ROWS: u16 = 5;
/// The panes of details, pods, workloads and events are shown if the screen has at least this many rows.
const TALL: u16 = 32;

pub fn draw(frame: &mut Frame, app: &App) {
    if is_large_enough(frame) {
        draw_within(frame, frame.area(), app);
    }
}

pub fn draw_within(frame: &mut Frame, area: Rect, app: &App) {
    app.hits.borrow_mut().clear();
    let (notice, status) = (notices::pane(app), status_box::pane(app, area.width));
    // A long message takes rows from the timeline first, and then from the lists.
    let header_height = header::height(app);
    let room = area.height.saturating_sub(header_height + 1 + FEWEST_ROWS);
    let notice_height =
        notice.as_ref().map_or(0, |notice| notice.height(area.width).min(room.saturating_sub(3)));
    let status_height = status.height(area.width).max(4).min(room - notice_height);
    let [header, body, notice_area, status_area, footer] = Layout::vertical([
        Length(header_height),
        Fill(1),
        Length(notice_height),
        Length(status_height),
        Length(1),
    ])
    .areas(area);
    let (wide, tall) = (area.width >= WIDE, area.height >= TALL);
    let sizes =
        app.snapshot.groups.iter().map(|group| group.instances.len().max(group.target as usize));
    // The height is that of the largest group, so that the panes stay in place while the cursor moves.
    let machines = if app.shows_all_nodes {
        sizes.sum()
    } else {
        sizes.fold(app.snapshot.groups.len(), Ord::max)
    };
    let need = |least, wanted: usize, weight| Need {
        least,
        wanted: u16::try_from(wanted).unwrap_or(u16::MAX),
        weight,
    };
    let needs = [
        need(FEWEST_ROWS, machines.max(2) + 3, if app.shows_all_nodes { 4 } else { 2 }),
        need(FEWEST_ROWS, timeline::height(app), if app.snapshot.roll.is_some() { 2 } else { 1 }),
        need(FEWEST_ROWS, if tall && !app.snapshot.log.is_empty() { events::HEIGHT } else { 0 }, 1),
        need(7, if wide && tall { detail::HEIGHT } else { 0 }, 2),
    ];
    let filler = |heights: &[u16; 4]| {
        [2, 3]
            .into_iter()
            .find(|row| heights[*row] > 0)
            .unwrap_or(usize::from(app.snapshot.roll.is_some() && heights[1] > 0))
    };
    let [lists, timeline, activity, details] = share(body.height, needs, filler);
    let [lists, details, timeline, activity] =
        Layout::vertical([lists, details, timeline, activity].map(Length)).areas(body);
    let groups_width = if app.shows_all_nodes { 0 } else { groups::width(app, area.width) };
    let [groups, machines] = Layout::horizontal([Length(groups_width), Fill(1)]).areas(lists);
    let [detail, pods] = Layout::horizontal([Fill(2), Fill(3)]).areas(details);
    let has_workloads =
        wide && app.snapshot.unfinished().is_some() && app.replay_position().is_none();
    let [workloads, events] =
        Layout::horizontal([if has_workloads { Fill(1) } else { Length(0) }, Fill(1)])
            .areas(activity);
    app.has_side_panes.set(wide && tall);

    header::draw(frame, header, app);
    groups::draw(frame, groups, app);
    machines::draw(frame, machines, app);
    detail::draw(frame, detail, app);
    pods::draw(frame, pods, app);
    timeline::draw(frame, timeline, app);
    workloads::draw(frame, workloads, app);
    events::draw(frame, events, app);
    notice.into_iter().for_each(|notice| notice.draw(frame, notice_area));
    status.draw(frame, status_area);
    footer::draw(frame, footer, app);
    overlay::draw(frame, Rect { y: body.y, height: footer.y - body.y, ..area }, app);
}
