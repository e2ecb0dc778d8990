//! A plan's screen: its steps on one timeline, the selected step, and what it waits for.

use jiff::Timestamp;
use ratatui::{
    Frame,
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
    style::Stylize,
    text::{Line, Span},
    widgets::{Paragraph, Wrap},
};

use super::app::{Overlay, PlanApp};
use crate::{
    cockpit::{
        app::App,
        keys::{self, Action},
        panes::{
            self,
            overlay::{self, DIALOG_WIDTH, Sheet, hint},
        },
        theme::{self, Tone, fit, text},
    },
    fleet::{list, span},
    plan::{self, Changes, Gate, Outlook, State, Step, StepType},
    roll::Mode,
};

const TALL: u16 = 32;
const KEYS: [Action; 12] = [
    Action::Next,
    Action::Pause,
    Action::Mode,
    Action::Retry,
    Action::Inspect,
    Action::Events,
    Action::Copy,
    Action::Overview,
    Action::Down,
    Action::Up,
    Action::Help,
    Action::Quit,
];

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
    let [header_area, steps_area, detail_area, events_area, waiting_area, footer_area] =
        Layout::vertical([
            Length(1),
            Length(height(app.file.steps.len(), area.height / 3)),
            Fill(3),
            if area.height >= TALL { Fill(2) } else { Length(0) },
            Length(height(waiting.line_count(area.width - 4).max(1), area.height / 3)),
            Length(1),
        ])
        .areas(area);
    frame.render_widget(header(app), header_area);
    let steps: Vec<_> = app.file.steps.iter().collect();
    panes::rows(
        frame,
        steps_area,
        theme::pane("Steps", Tone::Plain),
        &steps,
        Some(app.step()),
        false,
        |step, width| row(app, step, width),
    );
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
            Rect { y: area.y + 1, height: area.height - 2, ..area },
            sheet(app, open),
            &app.scroll,
        );
    }
}

fn look(state: State) -> (Tone, &'static str) {
    match state {
        State::Pending => (Tone::Plain, "○"),
        State::Running => (Tone::Prompt, "▶"),
        State::Ready => (Tone::Good, "✓"),
        State::Error => (Tone::Bad, "!"),
    }
}

fn header(app: &PlanApp) -> Line<'static> {
    let now = &app.snapshot;
    let badge =
        |tone: Tone, word: &str| [tone.paint(format!(" {word} ")).reversed().bold(), " ".into()];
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
    line.extend(now.paused.then(|| badge(Tone::Warning, "PAUSED")).into_iter().flatten());
    line.push_span(format!(
        "  {done}/{} steps done",
        count(|outlook| *outlook != Outlook::Filtered)
    ));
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

/// When a step was at work during this run.
fn stretch(app: &PlanApp, step: &Step) -> Option<(Timestamp, Timestamp)> {
    let status = app.snapshot.progress.status(&step.id);
    let is_going = status.state == State::Running
        && app.snapshot.held.is_none()
        && app.snapshot.ended.is_none();
    let began = status.began.filter(|began| *began >= app.snapshot.opened)?;
    Some((began, if is_going { app.now } else { status.last_update? }))
}

fn row(app: &PlanApp, step: &Step, width: usize) -> Line<'static> {
    let (steps, state) = (&app.file.steps, app.snapshot.progress.status(&step.id).state);
    let name_width =
        steps.iter().map(|each| each.id.to_string().len()).max().unwrap_or(0).min(width / 3);
    let (tone, shape) = look(state);
    let mut line = Line::from(vec![
        text(format!(" {}  ", fit(&step.id.to_string(), name_width))),
        tone.paint(format!("{shape} {state:<9}")),
    ]);
    let Some((from, to)) = stretch(app, step) else {
        line.extend(app.snapshot.outlooks.get(&step.id).map(|outlook| outlook.words().dim()));
        return line;
    };
    let all = || steps.iter().filter_map(|each| stretch(app, each));
    let (start, end) = (
        all().map(|(from, _)| from).min().unwrap_or(from),
        all().map(|(_, to)| to).max().unwrap_or(to),
    );
    let stage = app
        .snapshot
        .progress
        .status(&step.id)
        .attempt
        .and_then(|attempt| attempt.stage)
        .map(|stage| format!(" {stage:?}"));
    let has_stages = steps.iter().any(|each| each.id.kind == StepType::Deployment);
    let room = width.saturating_sub(line.width() + if has_stages { 32 } else { 9 }) as f64;
    let column = |at: Timestamp| {
        (room * at.duration_since(start).as_secs_f64()
            / end.duration_since(start).as_secs_f64().max(60.0)) as usize
    };
    line.push_span(" ".repeat(column(from)));
    line.push_span(tone.paint("━".repeat(column(to).saturating_sub(column(from)).max(1))));
    line.push_span(format!(" {}", span(to.duration_since(from))).dim());
    line.extend(stage.map(text));
    line
}

fn diff(changes: &Changes) -> impl Iterator<Item = Line<'static>> {
    changes.lines().map(|(action, line)| {
        Line::from(match action {
            plan::Action::Add => Tone::Good.paint(line),
            plan::Action::Change => Tone::Warning.paint(line),
            plan::Action::Note => text(line),
            _ => Tone::Bad.paint(line).bold(),
        })
    })
}

fn detail(app: &PlanApp) -> Vec<Line<'static>> {
    let (step, now) = (app.step(), &app.snapshot);
    let status = now.progress.status(&step.id);
    let labelled = |label: &'static str, value: String| Line::from(vec![label.dim(), text(value)]);
    let mut lines = vec![Line::from(step.id.kind.purpose().dim())];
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

fn events(app: &PlanApp, most: usize) -> Vec<Line<'static>> {
    let log = &app.snapshot.log;
    let line = |(at, told): &(Timestamp, std::sync::Arc<str>)| {
        Line::from(vec![
            at.to_zoned(app.zone.clone()).strftime("%H:%M:%S  ").to_string().dim(),
            text(told),
        ])
    };
    log.iter().skip(log.len().saturating_sub(most)).map(line).collect()
}

/// What the plan waits for, or what `n` will do.
fn sentence(app: &PlanApp, is_rolling: bool) -> (String, Tone, Vec<String>) {
    let now = &app.snapshot;
    let step = now.current.as_ref().map(ToString::to_string).unwrap_or("the plan".to_owned());
    let in_flight: Vec<_> =
        now.in_flight.iter().map(|(subject, news)| format!("{subject}: {news}")).collect();
    let or = |line: String| if in_flight.is_empty() { vec![line] } else { in_flight.clone() };
    match (&now.ended, &now.held, &now.gate) {
        (Some(Ok(())), ..) => {
            ("The plan is complete".to_owned(), Tone::Good, vec!["Press q to leave.".to_owned()])
        }
        (Some(Err(halt)), ..) => {
            ("The plan has stopped".to_owned(), Tone::Bad, vec![halt.to_string()])
        }
        (_, Some(halt), _) => {
            (format!("Hold: {step}; press r to retry"), Tone::Bad, vec![halt.to_string()])
        }
        _ if now.paused => (
            "Paused: nothing new starts".to_owned(),
            Tone::Warning,
            or("Press space to resume.".to_owned()),
        ),
        (.., Some(Gate { action, changes: Some(changes), .. })) => (
            "Press n to review and confirm".to_owned(),
            Tone::Prompt,
            vec![format!("Next: {action}, with {}.", changes.counts())],
        ),
        (.., Some(gate)) => (
            format!("Press n to {}", gate.action),
            Tone::Prompt,
            vec![gate.step.kind.first_move().to_owned()],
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
    let wanted = first.iter().chain(&[Action::Inspect, Action::Events, Action::Help, Action::Quit]);
    Line::from_iter(wanted.filter_map(binding).flat_map(|each| {
        let label =
            if each.action == Action::Pause && app.snapshot.paused { "resume" } else { each.label };
        [format!(" {}", each.keys).cyan().bold(), Span::from(format!(" {label} "))]
    }))
}

fn binding(action: &Action) -> Option<&'static keys::Binding> {
    keys::live(false).find(|each| each.action == *action)
}

fn sheet(app: &PlanApp, open: &Overlay) -> Sheet {
    let reader = |title: &str, lines, width| Sheet {
        title: title.to_owned(),
        tone: Tone::Prompt,
        lines,
        keys: hint("esc", "close"),
        width,
    };
    let question = |title: &str, lines, keys: Line<'static>| Sheet {
        tone: Tone::Warning,
        keys: Line::from([keys.spans, hint("esc", "cancel").spans].concat()),
        ..reader(title, lines, DIALOG_WIDTH)
    };
    match open {
        Overlay::Inspect => reader(&app.step().id.to_string(), detail(app), 120),
        Overlay::Events => reader("Events", events(app, usize::MAX), 140),
        Overlay::Help => {
            let rows = KEYS
                .iter()
                .filter_map(binding)
                .map(|each| Line::from(vec![fit(each.keys, 8).cyan().bold(), each.help.into()]));
            let notes =
                ["", "Step stops before each step and each change; Confirm, before each change."];
            reader("Keys", rows.chain(notes.map(Line::from)).collect(), 80)
        }
        Overlay::Auto => {
            let is_due = |step: &&Step| {
                !matches!(
                    app.snapshot.outlooks.get(&step.id),
                    Some(Outlook::Done | Outlook::Skip | Outlook::Filtered)
                )
            };
            let due = list(app.file.steps.iter().filter(is_due).map(|step| &step.id), 8);
            let lines = [
                format!("Auto applies, drains and terminates with no further question: {due}."),
                "Budgets still hold, and what destroys still asks.".to_owned(),
            ];
            question(
                &format!("Run the rest of {} in Auto mode?", app.file.name),
                lines.map(|line| Line::from(text(line))).into(),
                hint("y", "switch"),
            )
        }
        Overlay::Quit => {
            let line = "What is in flight is stopped in good order; Terraform is interrupted once, and waited for. The same command resumes.";
            question("Leave while a step is running?", vec![line.into()], hint("y", "leave"))
        }
        Overlay::Gate(gate, typed) => {
            let changes = gate.changes.clone().unwrap_or_default();
            let mut lines = vec![
                Line::from(
                    text(format!("This will {}: {}.", gate.action, changes.counts())).bold(),
                ),
                Line::default(),
            ];
            lines.extend(diff(&changes));
            let keys = match gate.destroys {
                true => Line::from(vec![
                    text(format!(" Type {} and press enter: ", app.file.name)),
                    text(format!("{typed}▏")).bold(),
                ]),
                false => hint("y", "apply"),
            };
            match app.stands(gate) {
                true => Sheet {
                    width: 110,
                    ..question(&format!("{} of plan {}", gate.step, app.file.name), lines, keys)
                },
                false => Sheet {
                    tone: Tone::Bad,
                    ..reader(
                        "Void: the facts have changed",
                        lines.into_iter().map(Line::dim).collect(),
                        110,
                    )
                },
            }
        }
    }
}
