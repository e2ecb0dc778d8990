//! Opening the cockpit, and what is said once the terminal has been given back.

use super::{
    archive, failed,
    failure::{Exit, Failure, Finish},
    headless, parting,
    signals::Signals,
    wiring::Config,
};
use crate::{
    cockpit::{self, Screen, Venue},
    driver::{self, Handle, Purpose, Replay, Setup},
};

pub async fn fly(
    config: &Config,
    setup: impl Future<Output = Result<Setup, Failure>>,
    venue: Venue,
) -> Finish {
    let is_demo = venue != Venue::Live;
    let mut signals = Signals::catch().map_err(failed)?;
    let mut screen = Screen::open(config.looks).map_err(failed)?;
    let board = async {
        let mut session = Handle::spawn(Setup { attended: true, ..setup.await? });
        match &headless::loaded(&mut session).await?.preview {
            Some(Err(error)) => Err(Failure::from(error.clone())),
            _ => Ok(session),
        }
    };
    let boarded = tokio::select! {
        boarded = cockpit::meanwhile(&mut screen, board) => boarded,
        _ = signals.next() => None,
    };
    let Some(mut session) = boarded.transpose()? else { return Ok(Exit::Done) };
    if config.take_over.is_some() && session.snapshot().unfinished().is_some() {
        session
            .send(driver::Command::Drive { purpose: Purpose::Resume, take_over: config.take_over });
    }
    let reason = tokio::select! {
        reason = cockpit::run(&mut screen, &mut session, venue) => reason,
        reason = signals.next() => reason,
    };
    let was_driving = session.snapshot().seat == driver::Seat::Ours;
    session.send(driver::Command::Stop(reason.clone()));
    drop(screen);
    let last = session.stop(reason).await;
    if !last.stopped {
        return Err(parting::crashed());
    }
    let ours_to_account_for = was_driving || (last.has_driven && last.unfinished().is_none());
    Ok(if ours_to_account_for && !is_demo { parting::account(&last, false) } else { Exit::Done })
}

pub async fn replay(config: &Config, roll: Option<&str>, speed: f64) -> Finish {
    let replay = Replay::new(archive::find(config, roll).await?)?;
    let mut signals = Signals::catch().map_err(failed)?;
    let mut screen = Screen::open(config.looks).map_err(failed)?;
    tokio::select! {
        played = cockpit::replay::run(&mut screen, replay, speed) => played?,
        _ = signals.next() => {}
    }
    Ok(Exit::Done)
}
