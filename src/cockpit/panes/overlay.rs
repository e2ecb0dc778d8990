//! What opens over the panes: dialogs, the help and the readers.

use std::cell::Cell;

use ratatui::{
    Frame,
    layout::{Constraint::Length, Rect},
    style::Stylize,
    text::Line,
    widgets::{Clear, Padding, Paragraph, Wrap},
};

use crate::cockpit::{
    app::{App, Overlay, SessionKind},
    dialog::Dialog,
    keys::{self, Action},
    location,
    names::fit,
    sentence,
    theme::{self, Tone, text},
};
use crate::roll::Offer;

pub const DIALOG_WIDTH: u16 = 74;

pub struct Sheet {
    pub title: String,
    pub tone: Tone,
    pub lines: Vec<Line<'static>>,
    pub keys: Line<'static>,
    pub width: u16,
}

pub fn reader(title: &str, lines: Vec<Line<'static>>, width: u16) -> Sheet {
    Sheet { title: title.to_owned(), tone: Tone::Prompt, lines, keys: hint("esc", "close"), width }
}

pub fn draw(frame: &mut Frame, area: Rect, app: &App) {
    let sheet = match &app.overlay {
        Some(Overlay::Dialog(dialog)) => question(dialog, app),
        Some(Overlay::Help) => reader("Keys", help(app), 80),
        Some(Overlay::Inspect(visits)) => {
            return visits
                .last()
                .into_iter()
                .for_each(|open_page| super::detail::draw_over(frame, area, app, open_page));
        }
        Some(Overlay::Forecast) => reader("Forecast", super::forecast::lines(app), 120),
        Some(Overlay::Sources) => reader("Data sources", super::sources::lines(app), 100),
        Some(Overlay::Changes) => reader("Our changes", changes(app), 100),
        Some(Overlay::Remedies(offers)) => {
            let row = |(offer, number): (&Offer, u8)| {
                [
                    Line::from(vec![
                        format!("{number} ").cyan().bold(),
                        text(offer.remedy.to_string()).bold(),
                    ]),
                    Line::from(text(format!("  {}", offer.effect))).dim(),
                ]
            };
            let keys =
                Line::from([hint("1-9", "choose").spans, hint("esc", "close").spans].concat());
            Sheet {
                keys,
                ..reader(
                    "Remedies",
                    offers.iter().zip(1..).flat_map(row).collect(),
                    DIALOG_WIDTH + 4,
                )
            }
        }
        Some(Overlay::Events) => {
            let now = sentence::of(app);
            let mut lines = super::events::lines(app, usize::MAX);
            lines.extend([Line::default(), Line::from(now.tone.paint(now.title).bold())]);
            lines.extend(now.lines.iter().map(|line| Line::from(text(line))));
            for error in app.errors.open() {
                lines.extend([
                    Line::default(),
                    theme::dated(error.at, &app.zone, Tone::Bad.paint(format!("✗ {}", error.text))),
                ]);
            }
            reader("Events", lines, 140)
        }
        Some(Overlay::Typing(..)) | None => return,
    };
    show(frame, area, sheet, &app.scroll);
}

/// Clamps `scroll` to the text's height.
pub fn show(frame: &mut Frame, area: Rect, sheet: Sheet, scroll: &Cell<usize>) {
    let width = sheet.width.min(area.width);
    let paragraph = Paragraph::new(sheet.lines).wrap(Wrap { trim: false });
    let length = paragraph.line_count(width.saturating_sub(6));
    let area = area.centered(
        Length(width),
        Length(u16::try_from(length + 4).unwrap_or(u16::MAX).min(area.height)),
    );
    let hidden = length.saturating_sub(area.height.saturating_sub(4).into());
    scroll.set(scroll.get().min(hidden));
    let mut block = theme::pane(sheet.title, sheet.tone)
        .padding(Padding::symmetric(2, 1))
        .title_bottom(sheet.keys.centered());
    if hidden > 0 {
        block = block.title_bottom(hint("j k", "scroll").right_aligned());
    }
    frame.render_widget(Clear, area);
    frame.render_widget(
        paragraph.scroll((u16::try_from(scroll.get()).unwrap_or(u16::MAX), 0)).block(block),
        area,
    );
}

pub fn hint(key: &'static str, label: &str) -> Line<'static> {
    Line::from(vec![format!(" {key}").bold(), format!(" {label} ").into()])
}

fn question(dialog: &Dialog, app: &App) -> Sheet {
    let mut lines = location::dialog_fields(&app.snapshot.location, &dialog.fields);
    lines.extend(dialog.lines.iter().map(|line| Line::from(text(line))));
    lines.extend(dialog.starts_a_roll().then(|| super::forecast::summary(app)));
    if !dialog.warnings.is_empty() {
        lines.push(Line::default());
        lines.extend(
            dialog
                .warnings
                .iter()
                .map(|warning| Line::from(Tone::Warning.paint(format!("! {warning}")))),
        );
    }
    if dialog.stands(&app.snapshot) {
        let keys = Line::from([hint("y", dialog.verb).spans, hint("esc", "cancel").spans].concat());
        return Sheet {
            title: dialog.title.clone(),
            tone: Tone::Warning,
            lines,
            keys,
            width: DIALOG_WIDTH,
        };
    }
    let lines = lines.into_iter().map(Line::dim).collect();
    Sheet { tone: Tone::Bad, ..reader("Void: the facts have changed", lines, DIALOG_WIDTH) }
}

fn changes(app: &App) -> Vec<Line<'static>> {
    let changes =
        app.snapshot.unfinished().map(|roll| roll.changes(usize::MAX)).unwrap_or_default();
    let opening = if changes.is_empty() {
        "Nothing of ours is in place."
    } else {
        "In place now; the end of the roll, or an abort, undoes each:"
    };
    [Line::from(opening)]
        .into_iter()
        .chain(changes.iter().map(|change| Line::from(text(format!("· {change}")))))
        .collect()
}

fn help(app: &App) -> Vec<Line<'static>> {
    let is_live = |each: &&keys::Binding| {
        !each.help.is_empty()
            && (each.action != Action::Overview || app.session_kind == SessionKind::Plan)
    };
    let bindings: Vec<_> = app.keyset().bindings().filter(is_live).collect();
    let (left, right) = bindings.split_at(bindings.len().div_ceil(2));
    let cell = |each: &&keys::Binding| [fit(each.keys, 8).cyan().bold(), fit(each.help, 27).into()];
    let rows = left.iter().enumerate().map(|(row, each)| {
        Line::from_iter(cell(each).into_iter().chain(right.get(row).into_iter().flat_map(cell)))
    });
    let legend = ["On the timeline: ▲ a person, ◆ an outside change, ✗ an error."];
    rows.chain(legend.map(Line::from)).collect()
}
