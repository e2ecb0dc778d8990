//! The two parts of the terminal's title: the roll's progress, and why it needs a person.

use super::app::App;
use crate::driver::LeaseState;

/// Returns the cluster's name and the roll's progress.
pub fn progress(app: &App) -> String {
    let progress = app.snapshot.roll.as_ref().map(|roll| roll.progress());
    let progress = progress.map(|progress| format!(" {}/{}", progress.done, progress.total));
    format!("{}{}", app.snapshot.location.cluster, progress.unwrap_or_default())
}

/// Says why the roll needs a person's attention, if it does. Used for the window title and the
/// bell.
pub fn needs_person(app: &App) -> Option<String> {
    let snapshot = &app.snapshot;
    let roll = snapshot.roll.as_ref()?;
    match (
        &snapshot.control_request,
        &roll.hold,
        app.approval().filter(|_| !snapshot.read_only),
        &snapshot.lease_state,
    ) {
        (Some(control_request), ..) => Some(format!("{} asks for control", control_request.by)),
        (.., LeaseState::Theirs { holder, silent_for: Some(_), .. }) => {
            Some(format!("{} is not responding", holder.person))
        }
        (_, Some(hold), ..) => Some(format!("hold: {}", hold.headline)),
        (_, _, Some(approval), LeaseState::Ours | LeaseState::Theirs { .. }) => {
            Some(format!("{}?", approval.action))
        }
        _ if !app.errors.open().is_empty() => Some("an error".to_owned()),
        _ if roll.is_over() => Some("the roll has ended".to_owned()),
        (.., LeaseState::Vacant) => Some("nobody is driving".to_owned()),
        _ => None,
    }
}
