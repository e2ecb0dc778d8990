//! The pane that lists the groups.

use ratatui::{
    Frame,
    layout::Rect,
    style::Stylize,
    text::{Line, Span},
};

use super::row_prefix::mark;
use crate::{
    cockpit::{
        roll::{
            app::{App, Focus, Hit, Sort},
            selectable::SelectableItem,
        },
        shell::{
            layout::list,
            names::{fit, fit_apart},
            theme,
            theme::Tone,
        },
    },
    fleet::{GroupHealth, GroupStatus, Status},
};

pub fn draw(frame: &mut Frame, area: Rect, app: &App) {
    let filter = if app.filter.is_empty() { String::new() } else { format!(" /{}", app.filter) };
    let order = if app.sort == Sort::Zone { "" } else { app.sort.words() };
    let (focused, marked) = (app.focus == Focus::Groups, &app.snapshot.choice.marked);
    let rows = |groups: &[&GroupStatus], width: usize| {
        let tally = |group: &&GroupStatus| {
            format!(
                "{}/{}",
                group.count(|status| status == Status::UpToDate),
                group.instances.len()
            )
        };
        let tallies: Vec<_> = groups.iter().map(tally).collect();
        let tally_width = tallies.iter().map(String::len).max().unwrap_or(0).max(3) + 1;
        let (role_width, mark_width) =
            (if width >= 50 { 13 } else { 0 }, if marked.is_empty() { 0 } else { 2 });
        let badges: Vec<_> = groups.iter().map(|group| badge(group.health, width >= 50)).collect();
        let badge_width = badges.iter().map(Span::width).max().unwrap_or(0);
        let role_width = if width >= 50 + badge_width { role_width } else { 0 };
        let room = width.saturating_sub(14 + role_width + tally_width + mark_width + badge_width);
        let names = fit_apart(groups.iter().map(|group| group.name.as_ref()), room);
        let row = |(((group, name), tally), badge): (
            ((&&GroupStatus, String), String),
            Span<'static>,
        )| {
            let mut status = theme::status(group.status);
            if group.status == Status::UpToDate
                && group.health.not_ready + group.health.without_node > 0
            {
                // A green tick would say that all is well.
                status = "  UpToDate".into();
            }
            status.content = fit(&status.content, 13).into();
            let mark = (mark_width > 0)
                .then(|| mark(group.instances.iter().any(|each| marked.contains(&each.id))));
            let role = fit(&group.role.to_string(), role_width).dim();
            Line::from_iter(mark.into_iter().chain([
                name.into(),
                " ".into(),
                role,
                status,
                format!("{tally:>tally_width$}").into(),
                badge,
            ]))
        };
        groups.iter().zip(names).zip(tallies).zip(badges).map(row).collect()
    };
    let block = theme::focusable(format!("Groups{filter}{order}"), focused);
    app.hit(area, Hit::Pane(Focus::Groups));
    for (area, group) in list(frame, area, block, &app.groups(), app.group(), focused, rows) {
        app.hit(area, Hit::Row(Focus::Groups, SelectableItem::Group(group.name.clone())));
    }
}

/// The group's worst trouble, such as `1 NotReady`. Without room, it is a symbol and the number.
fn badge(health: GroupHealth, has_room: bool) -> Span<'static> {
    let Some(words) = health.troubles().into_iter().next() else { return Span::default() };
    let (tone, symbol) =
        if health.not_ready > 0 { (Tone::Bad, "✗") } else { (Tone::Warning, "!") };
    let number = words.split(' ').next().unwrap_or_default();
    tone.paint(if has_room { format!(" {symbol} {words}") } else { format!(" {symbol}{number}") })
}
