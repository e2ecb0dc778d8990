//! The boxes that open over a plan's panes: dialogs, the help, a step's details and the events.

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
        theme::{Tone, text},
    },
    fleet::{list, span},
    plan::{Outlook, StepId, StepType},
    session::TIME_TO_REFUSE,
};

/// How many lines of changes fit in the dialog on a terminal of 80x24.
const LINES_WITHOUT_SCROLLING: usize = 10;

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
                ["", "Step mode asks before each step and change. Confirm asks only for changes."];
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
                format!(
                    "In Auto mode, these steps apply changes, drain and terminate without asking: {due}."
                ),
                "Change budgets still apply, and a step that destroys still asks first.".to_owned(),
            ];
            question(
                &format!("Run the rest of {} in Auto mode?", app.snapshot.name),
                lines.map(|line| Line::from(text(line))).into(),
                hint("y", "switch"),
                true,
            )
        }
        Overlay::Quit => {
            let line = "rollcage stops the running step. If Terraform or a command is running, rollcage interrupts it once and waits for it to exit. To resume, use `rollcage plan run` again.";
            question(
                "Quit while a step is running?",
                vec![text(line).into()],
                hint("y", "quit"),
                true,
            )
        }
        Overlay::Approval(approval, typed) => {
            let changes = approval.changes.clone().unwrap_or_default();
            let location = app.location_of(&approval.step);
            let mut lines =
                location.map(|location| dialog_fields(location, &[])).unwrap_or_default();
            let is_command = approval.step.kind == StepType::Command;
            let heading = match is_command {
                true => {
                    format!("This will {}. rollcage cannot see what that changes.", approval.action)
                }
                false => format!("This will {}: {}.", approval.action, approval.counts),
            };
            lines.push(Line::from(text(heading)).bold());
            let deletions = changes.deletions();
            if !deletions.is_empty() && changes.lines().count() > LINES_WITHOUT_SCROLLING {
                let warning = format!("It deletes or replaces {}.", list(deletions, 5));
                lines.push(Line::from(Tone::Bad.paint(warning)).bold());
            }
            lines.push(Line::default());
            if let Some(request) = &app.snapshot.control_request {
                let warning =
                    format!("{} asks for control. Press esc to close this and answer.", request.by);
                lines.insert(0, Line::from(Tone::Warning.paint(warning)).bold());
            }
            lines.extend(unchecked(app, &approval.step));
            lines.extend(diff(&changes));
            let keys = match approval.destroys && app.is_driver() {
                true => Line::from(vec![
                    text(format!(" Type {} and press enter: ", app.snapshot.name)),
                    text(format!("{typed}▏")).bold(),
                ]),
                false if approval.needs_second => hint("y", "approve"),
                false => hint("y", if is_command { "run" } else { "apply" }),
            };
            let second = if approval.needs_second { "Second approval: " } else { "" };
            let title = format!("{second}{} of plan {}", approval.step, app.snapshot.name);
            Sheet { width: 110, ..question(&title, lines, keys, app.is_current(approval)) }
        }
        Overlay::AskForControl => {
            let lines = [
                format!(
                    "The current driver has {} to refuse. If they do not refuse, their work stops, and a running Terraform or command is interrupted.",
                    span(TIME_TO_REFUSE)
                ),
                "If the driver's process has died, this step starts when its lease expires."
                    .to_owned(),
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
