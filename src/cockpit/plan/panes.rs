//! Draws a plan's screen: the timeline of steps, the selected step, and what the plan waits for.

use ratatui::{
    Frame,
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
    style::Stylize,
    text::Line,
    widgets::{Paragraph, Wrap},
};

use super::{
    app::{Overlay, PlanApp, Viewer},
    details::{detail, events, state_style},
    sheets::sheet,
    status_text::{paused_sentence, sentence},
    timeline::row,
};
use crate::{
    cockpit::{
        roll::{app::App, panes},
        shell::{
            footer::offer,
            keys::Action,
            layout,
            location::header_row,
            sheet::{hint, show},
            theme::{self, Tone, text},
        },
    },
    fleet::{Person, list},
    plan::Outlook,
};

const TALL: u16 = 32;

pub fn draw(frame: &mut Frame, app: &PlanApp, roll: Option<&App>) {
    if !layout::is_large_enough(frame) {
        return;
    }
    let area = frame.area();
    if let Some(roll) = roll.filter(|_| !app.overview) {
        let [strip_area, rest] = Layout::vertical([Length(1), Fill(1)]).areas(area);
        frame.render_widget(strip(app, area.width.into()), strip_area);
        return panes::draw_within(frame, rest, roll);
    }
    // While a step rolls, the pause key acts on the roll, so the roll's pause is shown here too.
    let of_roll = roll.and_then(|roll| roll.snapshot.unfinished()?.paused_by.as_ref());
    let paused_by = of_roll.or(app.snapshot.paused_by.as_ref());
    let (title, tone, lines) = match of_roll {
        Some(by) => paused_sentence(by),
        None => sentence(app, roll.is_some()),
    };
    let waiting = Paragraph::new(Vec::from_iter(lines.iter().map(|line| Line::from(text(line)))))
        .wrap(Wrap { trim: true });
    let height = |rows: usize, most: u16| u16::try_from(rows + 2).unwrap_or(most).min(most);
    // Keep the row if any step's cluster is known, so that the list of steps does not jump when the
    // selection moves.
    let location_height = u16::from(!app.snapshot.locations.is_empty());
    let [
        header_area,
        location_area,
        steps_area,
        detail_area,
        events_area,
        waiting_area,
        footer_area,
    ] = Layout::vertical([
        Length(1),
        Length(location_height),
        Length(height(app.snapshot.steps.len(), area.height / 3)),
        Fill(3),
        if area.height >= TALL { Fill(2) } else { Length(0) },
        Length(height(waiting.line_count(area.width - 4).max(1), area.height / 2)),
        Length(1),
    ])
    .areas(area);
    frame.render_widget(header(app, paused_by), header_area);
    let location =
        app.location_of(app.step()).and_then(|location| header_row(location, area.width));
    frame.render_widget(location.unwrap_or_default(), location_area);
    let steps: Vec<_> = app.snapshot.steps.iter().collect();
    let step_list =
        layout::List { items: &steps, chosen: Some(app.step()), focused: false, has_header: false };
    let placed =
        step_list.draw(frame, steps_area, theme::pane("Steps", Tone::Plain), |steps, width| {
            steps.iter().map(|step| row(app, step, width)).collect()
        });
    app.hits.replace(placed.into_iter().map(|(area, step)| (area, step.clone())).collect());
    let detail = Paragraph::new(detail(app)).wrap(Wrap { trim: false });
    let mut block = theme::pane(app.step().to_string(), Tone::Plain);
    if detail.line_count(area.width - 4) + 2 > detail_area.height.into() {
        block = block.title_bottom(hint("enter", "show all").right_aligned());
    }
    frame.render_widget(detail.block(block), detail_area);
    let events = events(app, events_area.height.saturating_sub(2).into());
    frame.render_widget(
        Paragraph::new(events).block(theme::pane("Events", Tone::Plain)),
        events_area,
    );
    frame.render_widget(waiting.block(theme::pane(title, tone)), waiting_area);
    frame.render_widget(footer(app, paused_by), footer_area);
    if let Some(sheet) = app.overlay.as_ref().and_then(|open| sheet(app, open)) {
        show(
            frame,
            Rect { y: steps_area.y, height: area.height - 2 - location_height, ..area },
            sheet,
            &app.scroll,
        );
    }
}

fn header(app: &PlanApp, paused_by: Option<&Person>) -> Line<'static> {
    let now = &app.snapshot;
    let badge = |tone: Tone, word: &str| [theme::badge(tone, word), " ".into()];
    let count = |wanted: fn(&Outlook) -> bool| {
        now.outlooks.values().filter(|outlook| wanted(outlook)).count()
    };
    let done = count(|outlook| matches!(outlook, Outlook::Done | Outlook::Skip));
    let mut line = Line::from(vec![
        " rollcage".cyan().bold(),
        text(format!("  plan {}   ", app.snapshot.name)).bold(),
    ]);
    line.extend([theme::mode_badge(now.mode), " ".into()]);
    line.extend(now.held.iter().flat_map(|_| badge(Tone::Bad, "HOLD")));
    line.extend(paused_by.iter().flat_map(|_| badge(Tone::Warning, "PAUSED")));
    line.extend(now.two_person.then(|| badge(Tone::Plain, "TWO-PERSON")).into_iter().flatten());
    line.extend((!app.is_driver()).then(|| badge(Tone::Plain, "WATCHING")).into_iter().flatten());
    line.push_span(format!(
        "  {done}/{} steps done",
        count(|outlook| *outlook != Outlook::Filtered)
    ));
    if !now.watchers.is_empty() {
        line.push_span(text(format!("   {} watching", list(&now.watchers, 3))));
    }
    line.extend(app.speed.map(|speed| format!("   {speed}x").bold()));
    line
}

/// Shows the plan's steps in one line. If they do not all fit, the line starts at the step before
/// the current one.
fn strip(app: &PlanApp, width: usize) -> Line<'static> {
    let steps = &app.snapshot.steps;
    let current =
        steps.iter().position(|step| Some(step) == app.snapshot.current.as_ref()).unwrap_or(0);
    let from = |first: usize| {
        let mut line = Line::from(vec![
            " p".cyan().bold(),
            text(format!(" plan {} ", app.snapshot.name)).bold(),
        ]);
        line.extend(steps[first..].iter().map(|step| {
            let (tone, shape) = state_style(app.snapshot.progress.status(step).state);
            tone.paint(format!(" {shape} {step} "))
        }));
        line
    };
    Some(from(0))
        .filter(|line| line.width() <= width)
        .unwrap_or_else(|| from(current.saturating_sub(1)))
}

fn footer(app: &PlanApp, paused_by: Option<&Person>) -> Line<'static> {
    if let Some(Overlay::Note(typed)) = &app.overlay {
        return Line::from(vec![" note: ".cyan().bold(), text(typed), "▏".into()]);
    }
    if let Some(flash) = &app.flash {
        return Line::from(Tone::Warning.paint(format!(" {flash}")).bold());
    }
    let first: &[Action] = match (&app.snapshot.ended, &app.snapshot.held) {
        _ if matches!(app.viewer, Viewer::Watcher { between_steps: Some(_), .. }) => {
            &[Action::Pause, Action::Overview]
        }
        _ if !app.is_driver() => &[Action::Next, Action::Pause, Action::Note, Action::Overview],
        (Some(_), _) => &[],
        _ if app.is_occupied() => &[Action::Retry, Action::Control, Action::Copy],
        (_, Some(_)) => &[Action::Retry, Action::Copy],
        _ => &[Action::Next, Action::Pause, Action::Mode],
    };
    let wanted = [first, &[Action::Inspect, Action::Events, Action::Slower]].concat();
    offer(app.keyset(), &wanted, |action| match action {
        Action::Pause if paused_by.is_some() => Some("resume"),
        Action::Overview => Some("fleet"),
        _ => None,
    })
}
