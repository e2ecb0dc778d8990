//! Keys become commands; snapshots become frames.

mod app;
mod appearance;
mod dialog;
mod errors;
mod keys;
mod location;
mod names;
mod pages;
mod panes;
pub mod plan;
pub mod replay;
mod sentence;
mod terminal;
#[cfg(test)]
mod tests;
mod theme;

use std::{pin::pin, time::Duration};

use crossterm::event::Event;
use jiff::tz::TimeZone;

pub use app::SessionKind;
use app::{App, Reaction};
pub use appearance::{Appearance, Palette};
pub use terminal::{Screen, restore as restore_terminal};

use crate::{driver::Handle, roll::StopReason};

/// Keeps clocks and countdowns moving.
const REDRAW: Duration = Duration::from_secs(1);

/// Shows a waiting screen until `work` ends, or the operator leaves.
pub async fn meanwhile<T>(screen: &mut Screen, work: impl Future<Output = T>) -> Option<T> {
    let (mut work, words) =
        (pin!(work), "rollcage is reading the cluster and the cloud. Press q to leave.");
    loop {
        screen.draw(|frame| panes::notice(frame, words)).ok()?;
        tokio::select! {
            result = &mut work => return Some(result),
            event = screen.input() => match event? {
                Event::Key(key) if keys::leaves(key) => return None,
                _ => {}
            }
        }
    }
}

/// Runs until the operator leaves, and says why. The session is still running afterwards.
pub async fn run(
    screen: &mut Screen,
    session: &mut Handle,
    session_kind: SessionKind,
) -> StopReason {
    let mut app =
        App::new(session.snapshot(), session.clock.now(), TimeZone::system(), session_kind);
    loop {
        app.keep_up_with(session);
        if screen.draw(|frame| panes::draw(frame, &app)).is_err() {
            return StopReason::TerminalLost;
        }
        screen.announce(&sentence::standing(&app), sentence::call(&app));
        tokio::select! {
            biased;
            event = screen.input() => match event.map(|event| app.take(event)) {
                Some(Reaction::Quit) => return StopReason::Quit,
                Some(reaction) => carry_out(reaction, screen, session),
                None => return StopReason::TerminalLost,
            },
            snapshot = session.changed() => match snapshot {
                Some(snapshot) => app.show(snapshot),
                None => return StopReason::Quit,
            },
            () = tokio::time::sleep(REDRAW) => {}
        }
    }
}

fn carry_out(reaction: Reaction, screen: &Screen, session: &Handle) {
    match reaction {
        Reaction::Send(command) => session.send(command),
        Reaction::Copy(text) => screen.copy(&text),
        Reaction::Speed(speed) => session.clock.set_speed(speed),
        Reaction::Nothing | Reaction::Seek(_) | Reaction::Quit => {}
    }
}
