//! The keys that matter now, or what is being typed.

use ratatui::{Frame, layout::Rect, style::Stylize, text::Line};

use crate::{
    cockpit::{
        app::{App, Entry, Overlay},
        keys::{self, Action},
        theme::{Tone, text},
    },
    driver::Seat,
};

pub fn draw(frame: &mut Frame, area: Rect, app: &App) {
    match (&app.overlay, &app.flash) {
        (Some(Overlay::Typing(entry, typed)), _) => {
            let opening = match entry {
                Entry::Filter => " /",
                Entry::Note => " note: ",
                Entry::Prompt => " :",
            };
            let line = Line::from(vec![opening.cyan().bold(), text(typed), "▏".into()]);
            // Right-aligned text is cut at its start, which keeps the cursor in view.
            frame.render_widget(
                if line.width() > area.width.into() { line.right_aligned() } else { line },
                area,
            );
        }
        (_, Some(flash)) => {
            frame.render_widget(Tone::Warning.paint(format!(" {flash}")).bold(), area)
        }
        _ => frame.render_widget(hints(app, area.width.into()), area),
    }
}

fn hints(app: &App, width: usize) -> Line<'static> {
    use Action::*;
    let roll = app.snapshot.unfinished();
    let mut wanted = match (roll, &app.snapshot.seat) {
        (None, _) => vec![Next, Forecast, Mode, Inspect, Filter, Pane],
        (Some(roll), Seat::Ours) if roll.hold.is_some() => {
            vec![Retry, Remedies, Skip, Defer, Abort, Copy, Events, Note]
        }
        (Some(_), Seat::Ours) if app.snapshot.waits.iter().any(|wait| wait.blocked) => {
            vec![Remedies, Defer, Copy, Pause, Skip, Abort, Inspect, Events]
        }
        (Some(_), Seat::Ours) => {
            vec![Next, Pause, Mode, Skip, Inspect, Filter, Abort, Changes, Forecast, Note, Events]
        }
        (Some(_), _) => vec![Pause, Control, Note, Inspect, Filter, Events],
    };
    loop {
        let actions = wanted.iter().chain(&[Help, Quit]);
        let bindings = actions.filter_map(|action| {
            keys::live(app.snapshot.read_only).find(|each| each.action == *action)
        });
        let line = Line::from_iter(bindings.flat_map(|each| {
            let resumes = each.action == Pause && roll.is_some_and(|roll| roll.paused_by.is_some());
            [
                format!(" {}", each.keys).cyan().bold(),
                format!(" {} ", if resumes { "resume" } else { each.label }).into(),
            ]
        }));
        if line.width() <= width || wanted.pop().is_none() {
            return line;
        }
    }
}
