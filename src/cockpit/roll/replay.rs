//! Plays a journal in the cockpit. The user can pause it and seek in both directions.

use std::{ops::ControlFlow, sync::Arc, time::Duration};

use crossterm::event::Event;
use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use ratatui::Frame;
use tokio::time::Instant;

use super::{
    app::{App, Reaction, ReplayPosition, SessionKind},
    panes, window_title,
};
use crate::{
    cockpit::shell::{
        keys::Seek,
        terminal::Screen,
        view::{self, View},
    },
    driver::Replay,
    journal::JournalError,
};

const FRAME: Duration = Duration::from_millis(100);
/// The number of arrow key presses that it takes to seek through the whole roll.
const STRIDES: i32 = 20;

pub(super) struct Player {
    pub app: App,
    replay: Replay,
    replay_position: ReplayPosition,
}

impl Player {
    pub fn new(mut replay: Replay, speed: f64, zone: TimeZone) -> Result<Self, JournalError> {
        let (from, until) = replay.span();
        let replay_position = ReplayPosition { from, until, playing: true };
        let mut app = App::new(
            Arc::new(replay.at(from, None)?),
            from,
            zone,
            SessionKind::Replay(replay_position),
        );
        app.speed = Some(speed);
        Ok(Self { app, replay, replay_position })
    }

    pub fn pass(&mut self, real: Duration) -> Result<(), JournalError> {
        let speed = self.app.speed.filter(|_| self.replay_position.playing).unwrap_or(0.0);
        self.go_to(
            self.app.now.saturating_add(real.mul_f64(speed)).unwrap_or(self.replay_position.until),
        )
    }

    fn go_to(&mut self, time: Timestamp) -> Result<(), JournalError> {
        self.app.now = time.clamp(self.replay_position.from, self.replay_position.until);
        self.replay_position.playing &= self.app.now < self.replay_position.until;
        self.app.session_kind = SessionKind::Replay(self.replay_position);
        self.app.show(Arc::new(self.replay.at(self.app.now, self.app.subject().as_ref())?));
        Ok(())
    }

    pub fn seek(&mut self, seek: Seek) -> Result<(), JournalError> {
        let (ReplayPosition { from, until, playing }, now) = (self.replay_position, self.app.now);
        let length = until.duration_since(from);
        let stride = (length / STRIDES).max(SignedDuration::from_secs(1));
        self.replay_position.playing = match seek {
            Seek::PlayOrPause => !playing,
            Seek::PreviousEvent | Seek::NextEvent => false,
            _ => playing,
        };
        let time = match seek {
            Seek::PlayOrPause if now >= until => from,
            Seek::PlayOrPause => now,
            Seek::Back => now - stride,
            Seek::Forward => now + stride,
            Seek::PreviousEvent => self.replay.moments().rfind(|at| *at < now).unwrap_or(from),
            Seek::NextEvent => self.replay.moments().find(|at| *at > now).unwrap_or(until),
            Seek::Tenth(tenths) => from + length / 10 * tenths,
        };
        self.go_to(time)
    }
}

struct ReplayView {
    player: Player,
    /// When the replay's time was last advanced.
    moved: Instant,
    result: Result<(), JournalError>,
}

impl ReplayView {
    fn stop_on_error(&mut self, result: Result<(), JournalError>) -> ControlFlow<()> {
        self.result = result;
        if self.result.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }
}

impl View for ReplayView {
    type Update = ();

    fn refresh(&mut self) -> ControlFlow<()> {
        let passed = self.player.pass(std::mem::replace(&mut self.moved, Instant::now()).elapsed());
        self.stop_on_error(passed)
    }

    fn draw(&self, frame: &mut Frame) {
        panes::draw(frame, &self.player.app);
    }

    fn title(&self) -> (String, Option<String>) {
        (window_title::progress(&self.player.app), None)
    }

    fn handle_input(&mut self, event: Event, screen: &Screen) -> ControlFlow<()> {
        // Advance the time first, because this key may change the speed or pause the replay.
        self.refresh()?;
        match self.player.app.handle_event(event) {
            Reaction::Quit => return ControlFlow::Break(()),
            Reaction::Seek(seek) => {
                let moved = self.player.seek(seek);
                return self.stop_on_error(moved);
            }
            Reaction::Speed(speed) => self.player.app.speed = Some(speed),
            Reaction::Copy(text) => screen.copy(&text),
            Reaction::Nothing | Reaction::Send(_) => {}
        }
        ControlFlow::Continue(())
    }

    async fn next_update(&mut self) {
        match self.player.replay_position.playing {
            true => tokio::time::sleep(FRAME).await,
            false => std::future::pending().await,
        }
    }

    async fn handle_update(&mut self, (): ()) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }
}

/// Runs until the user quits.
pub async fn run(screen: &mut Screen, replay: Replay, speed: f64) -> Result<(), JournalError> {
    let player = Player::new(replay, speed, TimeZone::system())?;
    let mut replay_view = ReplayView { player, moved: Instant::now(), result: Ok(()) };
    view::run(screen, &mut replay_view).await;
    replay_view.result
}
