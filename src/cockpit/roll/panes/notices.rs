//! The box above the status box. It shows the latest error, or else a hint on the first run.

use ratatui::{style::Stylize, text::Line};

use super::status_box::MessageBox;
use crate::cockpit::{
    roll::app::{App, SessionKind},
    shell::{
        sheet::{hint, join_hints},
        theme::{self, Tone, text, time_of_day},
    },
};

pub fn pane(app: &App) -> Option<MessageBox> {
    let errors = app.errors.open();
    let Some(error) = errors.last() else { return app.shows_hint.then(|| first_run(app)) };
    let times = if error.times > 1 { format!(", {} times", error.times) } else { String::new() };
    let others =
        if errors.len() > 1 { format!(" · {} more", errors.len() - 1) } else { String::new() };
    let block = theme::pane(
        format!("✗ Error at {}{times}{others}", time_of_day(error.at, &app.zone)),
        Tone::Bad,
    );
    let keys = join_hints([hint("c", "copy"), hint("esc", "dismiss")]);
    Some(MessageBox {
        lines: vec![text(&error.text).into()],
        block: block.title_bottom(keys.centered()),
    })
}

fn first_run(app: &App) -> MessageBox {
    let (title, about) = match &app.session_kind {
        SessionKind::Demo { about } => ("A rehearsal: nothing here is real", about.as_str()),
        _ => (
            "First time here?",
            "Nothing changes until you confirm it. To practise, run `rollcage demo`.",
        ),
    };
    let key = |key: &'static str| key.cyan().bold();
    let keys = vec![
        key("n"),
        " takes the next step. ".into(),
        key("y"),
        " confirms what cannot be undone. ".into(),
        key("m"),
        " changes the mode.".into(),
    ];
    let lines =
        [Line::from(text(about)), Line::from(keys)].into_iter().filter(|line| line.width() > 0);
    MessageBox {
        lines: lines.collect(),
        block: theme::pane(title, Tone::Plain).title_bottom(hint("esc", "hide").right_aligned()),
    }
}
