//! What has happened, newest last.

use ratatui::{Frame, layout::Rect, style::Stylize, text::Line, widgets::Paragraph};

use crate::cockpit::{
    app::App,
    theme::{self, Tone},
};

pub fn draw(frame: &mut Frame, area: Rect, app: &App) {
    let lines = lines(app, area.height.saturating_sub(2).into());
    frame.render_widget(Paragraph::new(lines).block(theme::pane("Events", Tone::Plain)), area);
}

pub fn lines(app: &App, most: usize) -> Vec<Line<'static>> {
    let log = &app.snapshot.log;
    if log.is_empty() {
        return vec![Line::from("Each change, decision and note of a roll is listed here.".dim())];
    }
    let latest = log.iter().skip(log.len().saturating_sub(most));
    latest
        .map(|(at, told)| {
            let time = at.to_zoned(app.zone.clone()).strftime("%H:%M:%S  ").to_string();
            Line::from(vec![time.dim(), theme::text(told)])
        })
        .collect()
}
