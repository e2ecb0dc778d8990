//! Opens the cockpit for a roll or a replay, and prints the exit summary after the cockpit closes.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use super::{
    archive, exit_summary,
    failure::{CommandResult, Exit, Failure, failed},
    loading::loaded_to_watch,
    signals::Signals,
    wiring::Config,
};
use crate::{
    cockpit::{self, Screen, SessionKind},
    driver::{self, Handle, Purpose, Replay, Setup},
    roll::SelectionError,
};

pub async fn run_cockpit(
    config: &Config,
    setup: impl Future<Output = Result<Setup, Failure>>,
    session_kind: SessionKind,
) -> CommandResult {
    let is_demo = session_kind != SessionKind::Live;
    let signals = Signals::catch().map_err(failed)?;
    let mut screen = Screen::open(config.appearance, signals.quitter()).map_err(failed)?;
    let load = async {
        let mut session = Handle::spawn(Setup { attended: true, ..setup.await? });
        let first = loaded_to_watch(&mut session).await?;
        match &first.preview {
            // The cockpit says what is missing, and shows the rest.
            Some(Err(SelectionError::UnreadBackend { .. })) => Ok(session),
            Some(Err(error)) if first.plan_step.is_none() => Err(Failure::from(error.clone())),
            _ => Ok(session),
        }
    };
    let loaded = tokio::select! {
        loaded = cockpit::while_loading(&mut screen, load) => loaded,
        _ = signals.stopped() => None,
    };
    let Some(mut session) = loaded.transpose()? else { return Ok(Exit::Done) };
    // Stopping releases the lease, so record first whether this process was the driver.
    let was_driving = Arc::new(AtomicBool::new(false));
    let (stop, snapshots, was_driving_now) =
        (session.stopper(), session.snapshots.clone(), was_driving.clone());
    signals.on_stop(move |reason| {
        was_driving_now
            .store(snapshots.borrow().lease_state == driver::LeaseState::Ours, Ordering::SeqCst);
        stop(reason);
    });
    if config.take_over.is_some() && session.snapshot().unfinished().is_some() {
        session
            .send(driver::Command::Drive { purpose: Purpose::Resume, take_over: config.take_over });
    }
    let reason = tokio::select! {
        biased;
        reason = signals.stopped() => reason,
        reason = cockpit::run(&mut screen, &mut session, session_kind) => reason,
    };
    signals.stop(reason.clone());
    drop(screen);
    let last = session.stop(reason).await;
    if !last.stopped {
        return Err(exit_summary::crashed());
    }
    let needs_summary =
        was_driving.load(Ordering::SeqCst) || (last.has_driven && last.unfinished().is_none());
    Ok(if needs_summary && !is_demo {
        exit_summary::report_exit(&last, config, false)
    } else {
        Exit::Done
    })
}

pub async fn replay(config: &Config, roll: Option<&str>, speed: f64) -> CommandResult {
    let replay = Replay::new(archive::find(config, roll).await?)?;
    let signals = Signals::catch().map_err(failed)?;
    let mut screen = Screen::open(config.appearance, signals.quitter()).map_err(failed)?;
    tokio::select! {
        played = cockpit::run_replay(&mut screen, replay, speed) => played?,
        _ = signals.stopped() => {}
    }
    Ok(Exit::Done)
}
