//! The cockpit of a plan. While a step rolls, that roll's own cockpit is shown under the plan's strip.

mod app;
mod panes;
mod sheets;
#[cfg(test)]
mod tests;
mod timeline;

use crossterm::event::Event;

use self::app::{PlanApp, Response};
use super::{
    REDRAW, Screen, SessionKind,
    app::{App, Reaction},
    carry_out,
    keys::{self, Action},
    sentence,
};
use crate::{
    driver::{self, Purpose, Snapshot},
    plan::{Command, Handle, RollHandover},
    roll::{Mode, StopReason},
};

/// Nothing is left for the operator to do in this roll's session.
fn is_over(roll: &Snapshot) -> bool {
    match &roll.preview {
        _ if roll.unfinished().is_some() => false,
        Some(Ok(preview)) => preview.selection.groups.is_empty() || roll.roll.is_some(),
        Some(Err(_)) => true,
        None => roll.roll.is_some(),
    }
}

/// Runs until the operator leaves, and says why. The plan, and any roll in `flight`, still run.
pub async fn run(
    screen: &mut Screen,
    handle: &mut Handle,
    flight: &mut Option<RollHandover>,
) -> StopReason {
    let (clock, zone) = (handle.setup().clock.clone(), jiff::tz::TimeZone::system());
    let mut app =
        PlanApp::new(handle.setup().file.clone(), handle.snapshot(), clock.now(), zone.clone());
    let (mut roll, mut has_begun) = (None::<App>, false);
    loop {
        app.show(handle.snapshots.borrow_and_update().clone(), clock.now());
        app.speed = clock.speed();
        while handle.records.try_recv().is_ok() {}
        if let Some((RollHandover { session, .. }, view)) = flight.as_mut().zip(roll.as_mut()) {
            view.keep_up_with(session);
            // In Auto the operator has already agreed to the whole plan.
            if !has_begun
                && view.snapshot.loaded
                && !is_over(&view.snapshot)
                && app.snapshot.mode == Mode::Auto
                && !app.snapshot.is_paused()
            {
                has_begun = true;
                session.send(driver::Command::Drive {
                    purpose: Purpose::StartOrResume,
                    take_over: handle.setup().take_over,
                });
            }
        }
        if screen.draw(|frame| panes::draw(frame, &app, roll.as_ref())).is_err() {
            return StopReason::TerminalLost;
        }
        screen.announce(
            &format!("plan {}", app.file.name),
            roll.as_ref().map_or_else(|| app.call(), sentence::call),
        );
        let rolled = async {
            match flight.as_mut() {
                Some(flight) => flight.session.changed().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            event = screen.input() => {
                let Some(event) = event else { return StopReason::TerminalLost };
                let action = if let Event::Key(key) = event { keys::action(key, app.keyset()) } else { None };
                match flight.as_ref().zip(roll.as_mut()) {
                    Some((_, view)) if view.overlay.is_none() && app.overlay.is_none() && action == Some(Action::Overview) => {
                        app.overview ^= true
                    }
                    // Whatever steers goes to the roll, so that one key pauses what is moving.
                    Some((flight, view)) if !app.overview || (app.overlay.is_none() && action.is_some_and(keys::steers)) => {
                        app.overview = false;
                        let reaction = view.take(event);
                        match reaction {
                            Reaction::Quit => return StopReason::Quit,
                            Reaction::Send(driver::Command::SetMode(mode @ (Mode::Step | Mode::Confirm))) => {
                                handle.send(Command::SetMode(mode))
                            }
                            _ => {}
                        }
                        carry_out(reaction, screen, &flight.session);
                    }
                    _ => match app.take(event) {
                        Response::Send(command) => handle.send(command),
                        Response::Copy(text) => screen.copy(&text),
                        Response::Speed(speed) => clock.set_speed(speed),
                        Response::Quit => return StopReason::Quit,
                        Response::Nothing => {}
                    },
                }
            }
            Some(handover) = handle.handovers.recv() => {
                roll = Some(App::new(handover.session.snapshot(), clock.now(), zone.clone(), SessionKind::Plan));
                (*flight, has_begun, app.overview, app.overlay) = (Some(handover), false, false, None);
            }
            snapshot = rolled => match snapshot.filter(|now| !is_over(now)).zip(roll.as_mut()) {
                Some((snapshot, view)) => view.show(snapshot),
                None => {
                    if let Some(RollHandover { session, .. }) = flight {
                        session.stop(StopReason::Quit).await;
                    }
                    roll = None;
                    flight.take().map(|landed| landed.done.send(Ok(())));
                }
            },
            _ = handle.snapshots.changed() => {}
            () = tokio::time::sleep(REDRAW) => {}
        }
    }
}
