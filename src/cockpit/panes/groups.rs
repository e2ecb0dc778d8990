//! The groups, in the order that they roll.

use ratatui::{Frame, layout::Rect, style::Stylize, text::Line};

use crate::{
    cockpit::{
        app::{App, Focus},
        theme::{self, Tone, fit},
    },
    fleet::Status,
};

pub fn draw(frame: &mut Frame, area: Rect, app: &App) {
    let title =
        if app.filter.is_empty() { "Groups".to_owned() } else { format!("Groups /{}", app.filter) };
    super::rows(
        frame,
        area,
        theme::pane(title, Tone::Plain),
        &app.groups(),
        app.group(),
        app.focus == Focus::Groups,
        |group, width| {
            let mut status = theme::status(group.status);
            status.content = fit(&status.content, 13).into();
            let current = format!(
                " {}/{}",
                group.count(|status| status == Status::UpToDate),
                group.instances.len()
            );
            let current = format!("{current:>5}");
            let role = if width >= 50 { format!("{:<13}", group.role) } else { String::new() };
            let name =
                fit(group.name.as_ref(), width.saturating_sub(14 + role.len() + current.len()));
            Line::from(vec![name.into(), " ".into(), role.dim(), status, current.into()])
        },
    );
}
