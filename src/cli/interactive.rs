//! Opens the cockpit for a roll or a replay, and prints the exit summary after the cockpit closes.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use super::{
    archive, exit_summary,
    failure::{CommandResult, Exit, Failure, failed},
    loading::loaded_to_watch,
    overview::Clusters,
    signals::Signals,
    wiring::Config,
};
use crate::{
    cockpit::{self, Leaving, Screen, SessionKind, Switching},
    driver::{self, Handle, Purpose, Replay, Setup},
    fleet::shorten,
    roll::{SelectionError, StopReason},
};

/// A session, and the settings that it was opened with.
struct Opened {
    config: Config,
    session: Handle,
}

async fn open(
    config: Config,
    connect: &impl AsyncFn(&Config) -> Result<Setup, Failure>,
) -> Result<Opened, Failure> {
    let config = config.with_own_settings().await?;
    let mut session = Handle::spawn(Setup { attended: true, ..connect(&config).await? });
    let first = loaded_to_watch(&mut session).await?;
    match &first.preview {
        // The cockpit says what is missing, and shows the rest.
        Some(Err(SelectionError::UnreadBackend { .. })) => {}
        Some(Err(error)) if first.plan_step.is_none() => return Err(error.clone().into()),
        _ => {}
    }
    Ok(Opened { config, session })
}

/// Makes a signal stop the session. The result is set if this process was the driver by then, which the
/// last snapshot cannot show, because stopping releases the lease.
fn stop_at_signal(signals: &Signals, session: &Handle) -> Arc<AtomicBool> {
    let was_driving = Arc::new(AtomicBool::new(false));
    let (stop, snapshots, was_driving_now) =
        (session.stopper(), session.snapshots.clone(), was_driving.clone());
    signals.on_stop(move |reason| {
        was_driving_now
            .store(snapshots.borrow().lease_state == driver::LeaseState::Ours, Ordering::SeqCst);
        stop(reason);
    });
    was_driving
}

pub async fn run_cockpit(
    config: &Config,
    connect: impl AsyncFn(&Config) -> Result<Setup, Failure>,
    session_kind: SessionKind,
) -> CommandResult {
    let is_demo = session_kind != SessionKind::Live;
    let signals = Signals::catch().map_err(failed)?;
    let mut screen = Screen::open(config.appearance, signals.quitter()).map_err(failed)?;
    let clusters =
        (!is_demo && !config.driver_settings.cloud_only).then(|| Arc::new(Clusters::new(config)));
    let loaded = tokio::select! {
        loaded = cockpit::while_loading(&mut screen, open(config.clone(), &connect)) => loaded,
        _ = signals.stopped() => None,
    };
    let Some(mut opened) = loaded.transpose()? else {
        return Ok(Exit::Done);
    };
    let mut was_driving = stop_at_signal(&signals, &opened.session);
    let mut warning = None;
    if config.take_over.is_some() && opened.session.snapshot().unfinished().is_some() {
        // This shows no dialog that could give the warning.
        warning = opened.session.snapshot().webhook_warning();
        opened
            .session
            .send(driver::Command::Drive { purpose: Purpose::Resume, take_over: config.take_over });
    }

    let mut current = clusters.as_ref().and_then(|it| it.own());
    let reason = loop {
        let switching = clusters.clone().map(|clusters| Switching {
            clusters,
            current: current.clone(),
            warning: warning.take(),
        });
        let leaving = tokio::select! {
        biased;
            reason = signals.stopped() => break reason,
            leaving = cockpit::run(&mut screen, &mut opened.session, session_kind.clone(), switching) => leaving,
        };
        let (context, clusters) = match (leaving, &clusters) {
            (Leaving::Switch(context), Some(clusters)) => (context, clusters),
            (Leaving::Stop(reason), _) => break reason,
            (Leaving::Switch(_), None) => continue,
        };
        // The present session stays open until the other cluster has answered.
        let next = async { open(clusters.config_of(&context)?, &connect).await };
        let waited = tokio::select! {
            reason = signals.stopped() => break reason,
            waited = cockpit::while_switching(&mut screen, &context, next) => waited,
        };
        let Some(switched) = waited else { break StopReason::Quit };
        match switched {
            None => {}
            Some(Err(Failure { message, .. })) => {
                warning = Some(format!("Could not switch to {context}: {}", shorten(&message)))
            }
            Some(Ok(_)) if opened.session.snapshot().is_driving() => {
                warning =
                    Some(format!("Did not switch to {context}, because you drive a roll here."))
            }
            Some(Ok(next)) => {
                let mut former = std::mem::replace(&mut opened, next).session;
                tokio::spawn(async move { former.stop(StopReason::Quit).await });
                (was_driving, current) = (stop_at_signal(&signals, &opened.session), Some(context));
            }
        }
    };
    signals.stop(reason.clone());
    drop(screen);
    let last = opened.session.stop(reason).await;
    if !last.stopped {
        return Err(exit_summary::crashed());
    }
    let needs_summary =
        was_driving.load(Ordering::SeqCst) || (last.has_driven && last.unfinished().is_none());
    Ok(if needs_summary && !is_demo {
        exit_summary::report_exit(&last, &opened.config, false)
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
