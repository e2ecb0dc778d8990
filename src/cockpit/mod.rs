//! Keys become commands; snapshots become frames.

mod app;
mod dialog;
mod keys;
mod panes;
pub mod plan;
mod sentence;
mod terminal;
#[cfg(test)]
mod tests;
mod theme;

use std::{pin::pin, time::Duration};

use crossterm::event::{Event, EventStream, KeyEventKind};
use futures::StreamExt;

use app::{App, Reaction};
pub use terminal::Screen;

use crate::{driver::Handle, roll::StopReason};

/// Keeps clocks and countdowns moving.
const REDRAW: Duration = Duration::from_millis(500);

/// Shows a waiting screen until `work` ends, or the operator leaves.
pub async fn meanwhile<T>(screen: &mut Screen, work: impl Future<Output = T>) -> Option<T> {
    let (mut work, mut events) = (pin!(work), EventStream::new());
    loop {
        screen
            .draw(|frame| {
                panes::notice(
                    frame,
                    "rollcage is reading the cluster and the cloud. Press q to leave.",
                )
            })
            .ok()?;
        tokio::select! {
            result = &mut work => return Some(result),
            event = events.next() => match event?.ok()? {
                Event::Key(key) if keys::leaves(key) => return None,
                _ => {}
            }
        }
    }
}

/// Runs until the operator leaves, and says why. The session is still running afterwards.
pub async fn run(screen: &mut Screen, session: &mut Handle) -> StopReason {
    let mut app = App::new(session.snapshot(), session.clock.now(), jiff::tz::TimeZone::system());
    let mut events = EventStream::new();
    loop {
        app.now = session.clock.now();
        while session.records.try_recv().is_ok() {}
        if screen.draw(|frame| panes::draw(frame, &app)).is_err() {
            return StopReason::TerminalLost;
        }
        tokio::select! {
            biased;
            event = events.next() => match event {
                Some(Ok(Event::Key(key))) if key.kind == KeyEventKind::Press => match app.press(key) {
                    Reaction::Send(command) => session.send(command),
                    Reaction::Copy(text) => screen.copy(&text),
                    Reaction::Quit => return StopReason::Quit,
                    Reaction::Nothing => {}
                },
                Some(Ok(_)) => {}
                Some(Err(_)) | None => return StopReason::TerminalLost,
            },
            snapshot = session.changed() => match snapshot {
                Some(snapshot) => app.show(snapshot),
                None => return StopReason::Quit,
            },
            () = tokio::time::sleep(REDRAW) => {}
        }
    }
}
