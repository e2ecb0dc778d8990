//! The text of a plan's status box: what the plan is waiting for, or what `n` will do.

use super::app::{PlanApp, Viewer};
use crate::{
    cockpit::shell::theme::Tone,
    driver::LeaseState,
    fleet::{Person, list, span},
    plan::{Approval, AzureErrorKind, StepError},
    session::{BetweenSteps, ControlRequest},
};

/// Returns the title, tone and text of the box.
pub fn sentence(app: &PlanApp, is_rolling: bool) -> (String, Tone, Vec<String>) {
    let now = &app.snapshot;
    let step = now.current.as_ref().map(ToString::to_string).unwrap_or("the plan".to_owned());
    let in_flight: Vec<_> =
        now.in_flight.iter().map(|(subject, news)| format!("{subject}: {news}")).collect();
    let or = |line: String| if in_flight.is_empty() { vec![line] } else { in_flight.clone() };
    let message =
        || now.current.as_ref().map(|id| now.progress.status(id).message).unwrap_or_default();
    if let Some(ControlRequest { by, granted_at }) = &now.control_request {
        let left = span(granted_at.duration_since(app.now));
        let line = format!(
            "In {left} the plan will stop and hand over control. Press esc to refuse, or t to hand over now."
        );
        return (format!("{by} asks for control"), Tone::Warning, vec![line]);
    }
    if let Viewer::Watcher { between_steps: Some(plan), .. } = &app.viewer {
        return between_steps_sentence(app, plan);
    }
    if let Viewer::Watcher { lease, .. } = &app.viewer {
        return watchers_sentence(app, lease, &step, or(message()));
    }
    match (&now.ended, &now.held, &now.approval, &now.paused_by) {
        (Some(Ok(())), ..) if !now.left_out().is_empty() => (
            "The selected steps are complete".to_owned(),
            Tone::Good,
            vec![format!("Not Ready yet: {}. Press q to quit.", list(now.left_out(), 5))],
        ),
        (Some(Ok(())), ..) => {
            ("The plan is complete".to_owned(), Tone::Good, vec!["Press q to quit.".to_owned()])
        }
        (Some(Err(step_error)), ..) => {
            ("The plan has stopped".to_owned(), Tone::Bad, vec![step_error.to_string()])
        }
        (_, Some(step_error @ StepError::Occupied(_)), ..) => (
            format!("Hold: {step}; press r to retry, or t to ask for control"),
            Tone::Bad,
            vec![step_error.to_string()],
        ),
        (_, Some(step_error), ..) => {
            let may_need_an_edit = matches!(
                step_error,
                StepError::Invalid(_)
                    | StepError::OverBudget(_)
                    | StepError::Azure(AzureErrorKind::InvalidSetting, _)
            );
            let note = "A retry does not reread the plan file. If you edit it, press q and run the plan again.";
            let lines =
                [step_error.to_string()].into_iter().chain(may_need_an_edit.then(|| note.into()));
            (format!("Hold: {step}; press r to retry"), Tone::Bad, lines.collect())
        }
        (.., Some(by)) => {
            let (title, tone, lines) = paused_sentence(by);
            (title, tone, [lines, in_flight.clone()].concat())
        }
        (.., Some(Approval { action, needs_second: true, .. }), _) => (
            "Waiting for a second approval".to_owned(),
            Tone::Warning,
            vec![format!("A second person must approve this in `rollcage watch`: {action}.")],
        ),
        (.., Some(approval @ Approval { changes: Some(_), .. }), _) => (
            "Press n to review and confirm".to_owned(),
            Tone::Prompt,
            vec![format!("Next: {}.", approval.summary())],
        ),
        (.., Some(approval), _) => (
            format!("Press n to {}", approval.action),
            Tone::Prompt,
            vec![approval.step.kind.first_action().to_owned()],
        ),
        _ if is_rolling => (
            format!("{step} is rolling"),
            Tone::Plain,
            vec!["Press p to go back to the roll.".to_owned()],
        ),
        _ => (format!("Waiting for {step}"), Tone::Plain, or(message())),
    }
}

pub fn paused_sentence(by: &Person) -> (String, Tone, Vec<String>) {
    let line = format!("Paused by {by}. Press space to resume.");
    ("Paused: nothing new starts".to_owned(), Tone::Warning, vec![line])
}

fn between_steps_sentence(app: &PlanApp, plan: &BetweenSteps) -> (String, Tone, Vec<String>) {
    if let Some(by) = &app.snapshot.paused_by {
        return paused_sentence(by);
    }
    let advice = match plan.accepts_requests {
        true => "That step does not hold this cluster's lease. Press space to pause the plan.",
        false => "That step rolls machines. You can pause its roll once that has started.",
    };
    (format!("{} is at {}", plan.driver, plan.next), Tone::Plain, vec![advice.to_owned()])
}

fn watchers_sentence(
    app: &PlanApp,
    lease: &LeaseState,
    step: &str,
    latest: Vec<String>,
) -> (String, Tone, Vec<String>) {
    let now = &app.snapshot;
    let LeaseState::Theirs { holder, silent_for, .. } = lease else {
        let title = format!("{step} has released this cluster's lease");
        return (
            title,
            Tone::Plain,
            [latest, vec!["Press p to see the fleet.".to_owned()]].concat(),
        );
    };
    let driver = &holder.person;
    match (silent_for, &now.paused_by, &now.approval) {
        (Some(silence), ..) => (
            format!("No sign of {driver} for {}", span(*silence)),
            Tone::Bad,
            vec!["Either their process has died, or this computer cannot reach the cluster. If it has died, `rollcage plan run FILE --take-over` continues the plan.".to_owned()],
        ),
        (_, Some(by), _) => paused_sentence(by),
        (.., Some(approval @ Approval { needs_second: true, .. })) => (
            "Press n to review and give the second approval".to_owned(),
            Tone::Prompt,
            vec![format!("{driver} wants to {}.", approval.summary())],
        ),
        (.., Some(approval)) => (
            format!("Waiting for {driver} to approve"),
            Tone::Plain,
            vec![format!("Next: {}.", approval.summary())],
        ),
        _ => (format!("{driver} is running {step}"), Tone::Plain, latest),
    }
}
