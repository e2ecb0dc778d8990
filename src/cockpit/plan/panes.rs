//! A plan's screen: its steps on one timeline, the selected step, and what it waits for.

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

use super::{app::PlanApp, sheets::sheet, timeline::row};
use crate::{
    cockpit::{
        app::App,
        keys::Action,
        location::header_row,
        panes::{
            self,
            overlay::{self, hint},
        },
        theme::{self, Tone, text},
    },
    driver::ControlRequest,
    fleet::{list, span},
    plan::{self, Approval, AzureErrorKind, Changes, Outlook, State, StepError, StepId},
    roll::Mode,
};

const TALL: u16 = 32;

pub fn draw(frame: &mut Frame, app: &PlanApp, roll: Option<&App>) {
    if !panes::is_large_enough(frame) {
        return;
    }
    let area = frame.area();
    if let Some(roll) = roll.filter(|_| !app.overview) {
        let [strip_area, rest] = Layout::vertical([Length(1), Fill(1)]).areas(area);
        frame.render_widget(strip(app, area.width.into()), strip_area);
        return panes::draw_within(frame, rest, roll);
    }
    let (title, tone, lines) = sentence(app, roll.is_some());
    let waiting = Paragraph::new(Vec::from_iter(lines.iter().map(|line| Line::from(text(line)))))
        .wrap(Wrap { trim: true });
    let height = |rows: usize, most: u16| u16::try_from(rows + 2).unwrap_or(most).min(most);
    // The row is kept while any cluster is known, so that the steps do not move with the selection.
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
        Length(height(app.file.steps.len(), area.height / 3)),
        Fill(3),
        if area.height >= TALL { Fill(2) } else { Length(0) },
        Length(height(waiting.line_count(area.width - 4).max(1), area.height / 2)),
        Length(1),
    ])
    .areas(area);
    frame.render_widget(header(app), header_area);
    let location = app
        .snapshot
        .location_of(&app.step().id)
        .and_then(|location| header_row(location, area.width));
    frame.render_widget(location.unwrap_or_default(), location_area);
    let steps: Vec<_> = app.file.steps.iter().collect();
    let placed = panes::list(
        frame,
        steps_area,
        theme::pane("Steps", Tone::Plain),
        &steps,
        Some(app.step()),
        false,
        |steps, width| steps.iter().map(|step| row(app, step, width)).collect(),
    );
    app.hits.replace(placed.into_iter().map(|(area, step)| (area, step.id.clone())).collect());
    let detail = Paragraph::new(detail(app)).wrap(Wrap { trim: false });
    let mut block = theme::pane(app.step().id.to_string(), Tone::Plain);
    if detail.line_count(area.width - 4) + 2 > detail_area.height.into() {
        block = block.title_bottom(hint("enter", "shows all").right_aligned());
    }
    frame.render_widget(detail.block(block), detail_area);
    let events = events(app, events_area.height.saturating_sub(2).into());
    frame.render_widget(
        Paragraph::new(events).block(theme::pane("Events", Tone::Plain)),
        events_area,
    );
    frame.render_widget(waiting.block(theme::pane(title, tone)), waiting_area);
    frame.render_widget(footer(app), footer_area);
    if let Some(open) = &app.overlay {
        overlay::show(
            frame,
            Rect { y: steps_area.y, height: area.height - 2 - location_height, ..area },
            sheet(app, open),
            &app.scroll,
        );
    }
}

pub fn look(state: State) -> (Tone, &'static str) {
    match state {
        State::Pending => (Tone::Plain, "○"),
        State::Running => (Tone::Prompt, "▶"),
        State::Ready => (Tone::Good, "✓"),
        State::Error => (Tone::Bad, "!"),
    }
}

fn header(app: &PlanApp) -> Line<'static> {
    let now = &app.snapshot;
    let badge = |tone: Tone, word: &str| [theme::badge(tone, word), " ".into()];
    let count = |wanted: fn(&Outlook) -> bool| {
        now.outlooks.values().filter(|outlook| wanted(outlook)).count()
    };
    let done = count(|outlook| matches!(outlook, Outlook::Done | Outlook::Skip));
    let mut line = Line::from(vec![
        " rollcage".cyan().bold(),
        text(format!("  plan {}   ", app.file.name)).bold(),
    ]);
    line.extend(badge(
        if now.mode == Mode::Auto { Tone::Warning } else { Tone::Prompt },
        &now.mode.to_string().to_uppercase(),
    ));
    line.extend(now.held.iter().flat_map(|_| badge(Tone::Bad, "HOLD")));
    line.extend(now.is_paused().then(|| badge(Tone::Warning, "PAUSED")).into_iter().flatten());
    line.push_span(format!(
        "  {done}/{} steps done",
        count(|outlook| *outlook != Outlook::Filtered)
    ));
    line.extend(app.speed.map(|speed| format!("   {speed}x").bold()));
    line
}

/// The plan in one line: as many steps as fit, from the one before the current.
fn strip(app: &PlanApp, width: usize) -> Line<'static> {
    let steps = &app.file.steps;
    let current =
        steps.iter().position(|step| Some(&step.id) == app.snapshot.current.as_ref()).unwrap_or(0);
    let from = |first: usize| {
        let mut line =
            Line::from(vec![" p".cyan().bold(), text(format!(" plan {} ", app.file.name)).bold()]);
        line.extend(steps[first..].iter().map(|step| {
            let (tone, shape) = look(app.snapshot.progress.status(&step.id).state);
            tone.paint(format!(" {shape} {} ", step.id))
        }));
        line
    };
    Some(from(0))
        .filter(|line| line.width() <= width)
        .unwrap_or_else(|| from(current.saturating_sub(1)))
}

pub fn diff(changes: &Changes) -> impl Iterator<Item = Line<'static>> {
    changes.lines().map(|(action, line)| {
        Line::from(match action {
            plan::Action::Add => Tone::Good.paint(line),
            plan::Action::Change => Tone::Warning.paint(line),
            plan::Action::Note => text(line),
            _ => Tone::Bad.paint(line).bold(),
        })
    })
}

/// What later steps lack, and this one is trusted to create.
pub fn unchecked(app: &PlanApp, step: &StepId) -> Vec<Line<'static>> {
    let is_done = app.snapshot.outlooks.get(step) == Some(&Outlook::Done);
    let own = app.snapshot.unchecked.iter().filter(|each| each.creator == *step && !is_done);
    own.map(|each| Line::from(Tone::Warning.paint(each.to_string()))).collect()
}

pub fn detail(app: &PlanApp) -> Vec<Line<'static>> {
    let (step, now) = (app.step(), &app.snapshot);
    let status = now.progress.status(&step.id);
    let labelled = |label: &'static str, value: String| Line::from(vec![label.dim(), text(value)]);
    let mut lines = vec![Line::from(step.id.kind.purpose().dim())];
    lines.extend(unchecked(app, &step.id));
    if let Some(at) = status.last_update {
        let time = at.to_zoned(app.zone.clone()).strftime("%-d %b %H:%M  ").to_string();
        lines.push(Line::from(vec![time.dim(), text(&status.message)]));
    }
    lines.extend(
        status
            .last_error
            .filter(|error| *error != status.message)
            .map(|error| labelled("Last error: ", error)),
    );
    lines.extend(now.proposals.get(&step.id).into_iter().flat_map(diff));
    lines
}

pub fn events(app: &PlanApp, most: usize) -> Vec<Line<'static>> {
    let log = &app.snapshot.log;
    let latest = log.iter().skip(log.len().saturating_sub(most));
    latest.map(|(at, told)| theme::dated(*at, &app.zone, text(told))).collect()
}

/// What the plan waits for, or what `n` will do.
fn sentence(app: &PlanApp, is_rolling: bool) -> (String, Tone, Vec<String>) {
    let now = &app.snapshot;
    let step = now.current.as_ref().map(ToString::to_string).unwrap_or("the plan".to_owned());
    let in_flight: Vec<_> =
        now.in_flight.iter().map(|(subject, news)| format!("{subject}: {news}")).collect();
    let or = |line: String| if in_flight.is_empty() { vec![line] } else { in_flight.clone() };
    if let Some(ControlRequest { by, granted_at }) = &now.control_request {
        let left = span(granted_at.duration_since(app.now));
        let line = format!(
            "In {left} the plan stops and hands over. Press esc to refuse, or t to hand over now."
        );
        return (format!("{by} asks for control"), Tone::Warning, vec![line]);
    }
    match (&now.ended, &now.held, &now.approval) {
        (Some(Ok(())), ..) => {
            ("The plan is complete".to_owned(), Tone::Good, vec!["Press q to leave.".to_owned()])
        }
        (Some(Err(step_error)), ..) => {
            ("The plan has stopped".to_owned(), Tone::Bad, vec![step_error.to_string()])
        }
        (_, Some(step_error), _) => {
            let may_need_an_edit = matches!(
                step_error,
                StepError::Invalid(_)
                    | StepError::OverBudget(_)
                    | StepError::Azure(AzureErrorKind::InvalidSetting, _)
            );
            let note = "If you edit the plan file itself, leave with q and run it again.";
            let lines =
                [step_error.to_string()].into_iter().chain(may_need_an_edit.then(|| note.into()));
            (format!("Hold: {step}; press r to retry"), Tone::Bad, lines.collect())
        }
        _ if now.is_paused() => (
            "Paused: nothing new starts".to_owned(),
            Tone::Warning,
            or(format!("Paused by {}. Press space to resume.", list(&now.paused_by, 1))),
        ),
        (.., Some(Approval { action, changes: Some(changes), .. })) => (
            "Press n to review and confirm".to_owned(),
            Tone::Prompt,
            vec![format!("Next: {action}, with {}.", changes.counts())],
        ),
        (.., Some(approval)) => (
            format!("Press n to {}", approval.action),
            Tone::Prompt,
            vec![approval.step.kind.first_move().to_owned()],
        ),
        _ if is_rolling => (
            format!("{step} is rolling"),
            Tone::Plain,
            vec!["Press p to go back to the roll.".to_owned()],
        ),
        _ => {
            let message = now.current.as_ref().map(|id| now.progress.status(id).message);
            (format!("Waiting for {step}"), Tone::Plain, or(message.unwrap_or_default()))
        }
    }
}

fn footer(app: &PlanApp) -> Line<'static> {
    if let Some(flash) = app.flash {
        return Line::from(Tone::Warning.paint(format!(" {flash}")).bold());
    }
    let first: &[Action] = match (&app.snapshot.ended, &app.snapshot.held) {
        (Some(_), _) => &[],
        (_, Some(_)) => &[Action::Retry, Action::Copy],
        _ => &[Action::Next, Action::Pause, Action::Mode],
    };
    let wanted = [first, &[Action::Inspect, Action::Events, Action::Slower]].concat();
    panes::footer::offer(app.keyset(), &wanted, |action| {
        (action == Action::Pause && app.snapshot.is_paused()).then_some("resume")
    })
}
