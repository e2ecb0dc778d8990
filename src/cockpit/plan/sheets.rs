//! What opens over a plan's panes: its dialogs, the help and the readers.

use ratatui::{style::Stylize, text::Line};

use super::{
    app::{Overlay, PlanApp},
    details::{detail, diff, events, unchecked},
};
use crate::{
    cockpit::shell::{
        keys::Action,
        location::dialog_fields,
        names::fit,
        sheet::{Sheet, hint, question, reader},
        theme::text,
    },
    fleet::list,
    plan::{Outlook, StepId},
};

const KEYS: [Action; 13] = [
    Action::Next,
    Action::Pause,
    Action::Mode,
    Action::Retry,
    Action::Control,
    Action::Note,
    Action::Inspect,
    Action::Events,
    Action::Copy,
    Action::Overview,
    Action::Down,
    Action::Slower,
    Action::Quit,
];

pub fn sheet(app: &PlanApp, open: &Overlay) -> Option<Sheet> {
    Some(match open {
        Overlay::Inspect => reader(&app.step().to_string(), detail(app), 120),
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
            let is_due = |step: &&StepId| {
                !matches!(
                    app.snapshot.outlooks.get(step),
                    Some(Outlook::Done | Outlook::Skip | Outlook::Filtered)
                )
            };
            let due = list(app.snapshot.steps.iter().filter(is_due), 8);
            let lines = [
                format!("Auto applies, drains and terminates with no further question: {due}."),
                "Budgets still hold, and what destroys still asks.".to_owned(),
            ];
            question(
                &format!("Run the rest of {} in Auto mode?", app.snapshot.name),
                lines.map(|line| Line::from(text(line))).into(),
                hint("y", "switch"),
                true,
            )
        }
        Overlay::Quit => {
            let line = "What is in flight is stopped in good order; Terraform or a command is interrupted once, and waited for. `plan run` resumes.";
            question("Leave while a step is running?", vec![line.into()], hint("y", "leave"), true)
        }
        Overlay::Approval(approval, typed) => {
            let changes = approval.changes.clone().unwrap_or_default();
            let location = app.location_of(&approval.step);
            let mut lines =
                location.map(|location| dialog_fields(location, &[])).unwrap_or_default();
            lines.extend([
                Line::from(
                    text(format!("This will {}: {}.", approval.action, approval.counts)).bold(),
                ),
                Line::default(),
            ]);
            lines.extend(unchecked(app, &approval.step));
            lines.extend(diff(&changes));
            let keys = match approval.destroys && app.is_driver() {
                true => Line::from(vec![
                    text(format!(" Type {} and press enter: ", app.snapshot.name)),
                    text(format!("{typed}▏")).bold(),
                ]),
                false => hint("y", if approval.needs_second { "approve" } else { "apply" }),
            };
            let second = if approval.needs_second { "Second approval: " } else { "" };
            let title = format!("{second}{} of plan {}", approval.step, app.snapshot.name);
            Sheet { width: 110, ..question(&title, lines, keys, app.is_current(approval)) }
        }
        Overlay::AskForControl => {
            let lines = [
                "The driver that holds the lease is asked, and has 10s to refuse. If it agrees, it stops its work, which interrupts a running Terraform or command.",
                "If that driver has died, the step starts once the lease has run out.",
            ];
            question(
                "Ask for control of this cluster?",
                lines.map(Line::from).into(),
                hint("y", "ask"),
                true,
            )
        }
        Overlay::Note(_) => return None,
    })
}
