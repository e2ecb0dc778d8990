//! The pane that lists the groups.

use ratatui::{
    Frame,
    layout::Rect,
    text::{Line, Span},
};
use unicode_width::UnicodeWidthStr;

use super::row_prefix::mark;
use crate::{
    cockpit::{
        roll::{
            app::{App, Focus, Hit, Sort},
            selectable::SelectableItem,
        },
        shell::{
            layout::{List, WIDE},
            names::{fit, fit_apart},
            theme::{self, STATUS_WIDTH, Tone},
        },
    },
    fleet::{GroupHealth, GroupStatus, Status},
};

/// Room for a badge is always kept, so that the panes do not move with each cordon.
const SHORT_BADGE: usize = 3;

/// The widths of the parts of a row.
struct Widths {
    mark: usize,
    tally: usize,
    badge: usize,
    spells_out: bool,
}

impl Widths {
    fn of(app: &App, screen_width: u16) -> Self {
        let (groups, spells_out) = (&app.snapshot.groups, screen_width >= WIDE);
        let digits =
            groups.iter().map(|group| group.instances.len().to_string().len()).max().unwrap_or(1);
        Self {
            mark: if app.snapshot.choice.marked.is_empty() { 0 } else { 2 },
            tally: 2 * digits + 2,
            badge: groups
                .iter()
                .map(|group| badge(group.health, spells_out).width())
                .fold(SHORT_BADGE, Ord::max),
            spells_out,
        }
    }

    fn without_name(&self) -> usize {
        self.mark + 1 + STATUS_WIDTH + self.tally + self.badge
    }
}

/// The width that the pane needs, up to its share of the screen.
pub fn width(app: &App, screen_width: u16) -> u16 {
    let name = app
        .snapshot
        .groups
        .iter()
        .map(|group| group.name.as_ref().width())
        .fold("GROUP".len(), Ord::max);
    let needed = name + Widths::of(app, screen_width).without_name() + 4;
    u16::try_from(needed)
        .unwrap_or(u16::MAX)
        .min((screen_width / 3).max(screen_width.min(80) * 9 / 20))
}

pub fn draw(frame: &mut Frame, area: Rect, app: &App) {
    let filter = app.filter_in_title();
    let order = if matches!(app.sort, Sort::Name | Sort::Status) { app.sort.words() } else { "" };
    let (focused, marked, widths) = (
        app.focus == Focus::Groups,
        &app.snapshot.choice.marked,
        Widths::of(app, frame.area().width),
    );
    let rows = |groups: &[&GroupStatus], width: usize| {
        let (room, tally_width) = (width.saturating_sub(widths.without_name()), widths.tally);
        let names = fit_apart(groups.iter().map(|group| group.name.as_ref()), room);
        let row = |(group, name): (&&GroupStatus, String)| {
            let mut status = theme::status(group.status);
            if group.status == Status::UpToDate
                && group.health.not_ready + group.health.without_node > 0
            {
                // A green tick would say that all is well.
                status = "  UpToDate".into();
            }
            status.content = fit(&status.content, STATUS_WIDTH).into();
            let mark = (widths.mark > 0)
                .then(|| mark(group.instances.iter().any(|each| marked.contains(&each.id))));
            let tally = format!(
                "{}/{}",
                group.count(|status| status == Status::UpToDate),
                group.instances.len()
            );
            Line::from_iter(mark.into_iter().chain([
                name.into(),
                " ".into(),
                status,
                format!("{tally:>tally_width$}").into(),
                badge(group.health, widths.spells_out),
            ]))
        };
        let header = format!(
            "{}{} STATUS{:>3$}",
            " ".repeat(widths.mark),
            fit("GROUP", room),
            "CURRENT",
            STATUS_WIDTH + tally_width - "STATUS".len()
        );
        [header.into()].into_iter().chain(groups.iter().zip(names).map(row)).collect()
    };
    let block = theme::focusable(format!("Groups{filter}{order}"), focused);
    app.hit(area, Hit::Pane(Focus::Groups));
    let list = List { items: &app.groups(), chosen: app.group(), focused, has_header: true };
    for (area, group) in list.draw(frame, area, block, rows) {
        app.hit(area, Hit::Row(Focus::Groups, SelectableItem::Group(group.name.clone())));
    }
}

/// The number of machines with the group's worst trouble. If they are NotReady, it can say so.
fn badge(health: GroupHealth, spells_out: bool) -> Span<'static> {
    let Some(words) = health.troubles().into_iter().next() else { return Span::default() };
    let number = words.split(' ').next().unwrap_or_default();
    match health.not_ready {
        0 => Tone::Warning.paint(format!(" !{number}")),
        _ if spells_out => Tone::Bad.paint(format!(" ✗ {words}")),
        _ => Tone::Bad.paint(format!(" ✗{number}")),
    }
}
