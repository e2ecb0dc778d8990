//! The pane that lists the roll's events, newest last.

use ratatui::{Frame, layout::Rect, style::Stylize, text::Line, widgets::Paragraph};

use crate::cockpit::{
    roll::app::App,
    shell::theme::{self, Tone},
};

pub const HEIGHT: usize = 10;

pub fn draw(frame: &mut Frame, area: Rect, app: &App) {
    let lines = lines(app, area.height.saturating_sub(2).into());
    frame.render_widget(Paragraph::new(lines).block(theme::pane("Events", Tone::Plain)), area);
}

pub fn lines(app: &App, most: usize) -> Vec<Line<'static>> {
    let log = &app.snapshot.log;
    let Some((oldest, _)) = log.front() else {
        return vec![Line::from("Each change, decision and note of a roll is listed here.".dim())];
    };
    // The log keeps only recent lines. Older decisions and errors are taken from the timeline.
    let timeline_events = app.snapshot.roll.iter().flat_map(|roll| &roll.timeline_events);
    let earlier = timeline_events
        .take_while(|each| each.at < *oldest)
        .map(|each| (each.at, each.text.as_str()));
    let all: Vec<_> = earlier.chain(log.iter().map(|(at, told)| (*at, &**told))).collect();
    let latest = &all[all.len().saturating_sub(most)..];
    latest.iter().map(|(at, told)| theme::dated(*at, &app.zone, theme::text(told))).collect()
}
