//! A journal played in the cockpit, with seek.

use std::{sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use tokio::time::Instant;

use super::{
    Screen, SessionKind,
    app::{App, Reaction},
    panes, sentence,
};
use crate::{driver::Replay, journal::JournalError};

const FRAME: Duration = Duration::from_millis(100);
/// How many presses of an arrow cross the whole roll.
const STRIDES: i32 = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Seek {
    PlayOrPause,
    Back,
    Forward,
    PreviousEvent,
    NextEvent,
    Tenth(i32),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ReplayPosition {
    pub from: Timestamp,
    pub until: Timestamp,
    pub playing: bool,
}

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

/// Runs until the viewer leaves.
pub async fn run(screen: &mut Screen, replay: Replay, speed: f64) -> Result<(), JournalError> {
    let (mut player, mut drawn) = (Player::new(replay, speed, TimeZone::system())?, Instant::now());
    while screen.draw(|frame| panes::draw(frame, &player.app)).is_ok() {
        screen.announce(&sentence::standing(&player.app), None);
        let event = tokio::select! {
            event = screen.input() => Some(event),
            () = tokio::time::sleep(FRAME), if player.replay_position.playing => None,
        };
        player.pass(std::mem::replace(&mut drawn, Instant::now()).elapsed())?;
        match event.map(|event| event.map_or(Reaction::Quit, |event| player.app.take(event))) {
            Some(Reaction::Quit) => break,
            Some(Reaction::Seek(seek)) => player.seek(seek)?,
            Some(Reaction::Speed(speed)) => player.app.speed = Some(speed),
            Some(Reaction::Copy(text)) => screen.copy(&text),
            Some(_) => player.pass(Duration::ZERO)?,
            None => {}
        }
    }
    Ok(())
}
