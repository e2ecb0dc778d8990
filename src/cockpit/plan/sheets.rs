//! What opens over a plan's panes: its dialogs, the help and the readers.

use ratatui::{style::Stylize, text::Line};

use super::{
    app::{Overlay, PlanApp},
    panes::{detail, diff, events, unchecked},
};
use crate::{
    cockpit::{
        keys::Action,
        location::dialog_fields,
        names::fit,
        panes::overlay::{DIALOG_WIDTH, Sheet, hint, reader},
        theme::{Tone, text},
    },
    fleet::list,
    plan::{Outlook, Step},
};

const KEYS: [Action; 11] = [
    Action::Next,
    Action::Pause,
    Action::Mode,
    Action::Retry,
    Action::Inspect,
    Action::Events,
    Action::Copy,
    Action::Overview,
    Action::Down,
    Action::Slower,
    Action::Quit,
];

pub fn sheet(app: &PlanApp, open: &Overlay) -> Sheet {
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
                .filter_map(|action| app.keyset().binding(*action))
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
            let line = "What is in flight is stopped in good order; Terraform or a command is interrupted once, and waited for. `plan run` resumes.";
            question("Leave while a step is running?", vec![line.into()], hint("y", "leave"))
        }
        Overlay::Gate(approval, typed) => {
            let changes = approval.changes.clone().unwrap_or_default();
            let location = app.snapshot.location_of(&approval.step);
            let mut lines =
                location.map(|location| dialog_fields(location, &[])).unwrap_or_default();
            lines.extend([
                Line::from(
                    text(format!("This will {}: {}.", approval.action, changes.counts())).bold(),
                ),
                Line::default(),
            ]);
            lines.extend(unchecked(app, &approval.step));
            lines.extend(diff(&changes));
            let keys = match approval.destroys {
                true => Line::from(vec![
                    text(format!(" Type {} and press enter: ", app.file.name)),
                    text(format!("{typed}▏")).bold(),
                ]),
                false => hint("y", "apply"),
            };
            match app.stands(approval) {
                true => Sheet {
                    width: 110,
                    ..question(&format!("{} of plan {}", approval.step, app.file.name), lines, keys)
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
