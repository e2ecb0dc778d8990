//! `plan show`, `plan run` and `plan reset`.

use std::sync::Arc;

use jiff::{SignedDuration, tz::TimeZone};
use serde_json::json;

use super::{
    args::{Format, PlanChoice, PlanCommand},
    failed,
    failure::{Exit, Failure, Finish},
    headless::{self, Assent, Prompt},
    output::{json, say, say_at, table, warn},
    parting,
    signals::Signals,
    surroundings::Surroundings,
    wiring::Config,
};
use crate::{
    clock::Clock,
    cockpit::{self, Screen},
    driver::Purpose,
    fleet::list,
    journal::{Shelf, StateFolder},
    plan::{
        self, Command, Halt, Handle, Handover, Outside, PlanFile, Progress, Setup, Snapshot, State,
    },
    roll::{Mode, StopReason},
    sim::Staged,
};

fn setup(
    config: &Config,
    file: PlanFile,
    outside: Arc<dyn Outside>,
    shelf: Arc<dyn Shelf>,
    clock: Clock,
) -> Setup {
    Setup {
        file: Arc::new(file),
        outside,
        shelf,
        clock,
        person: config.shift.driver.clone(),
        host: gethostname::gethostname().to_string_lossy().into_owned(),
        mode: config.shift.mode,
        only: Vec::new(),
        windows: config.shift.options.windows.clone().unwrap_or_default(),
        retry: false,
        confirm_destroy: None,
        take_over: config.take_over,
        attended: false,
        cloud_only: config.shift.cloud_only,
        poll_interval: config.poll_interval.unwrap_or(SignedDuration::from_secs(5)),
    }
}

fn open(config: &Config, choice: &PlanChoice) -> Result<Setup, Failure> {
    let file = PlanFile::read(&choice.file)?;
    let shelf = StateFolder::of_plan(&config.state_dir, &file.name);
    let outside = Surroundings {
        config: config.clone(),
        base: file.folder.clone(),
        home: shelf.path().to_owned(),
    };
    Ok(Setup {
        only: choice.steps.clone(),
        ..setup(config, file, Arc::new(outside), Arc::new(shelf), Clock::Wall)
    })
}

pub async fn dispatch(config: &Config, command: &PlanCommand, on_screen: bool) -> Finish {
    match command {
        PlanCommand::Show { plan } => show(config, &open(config, plan)?).await,
        PlanCommand::Run { plan, retry, confirm_destroy, consent } => {
            let setup = Setup {
                retry: *retry,
                confirm_destroy: confirm_destroy.clone(),
                ..open(config, plan)?
            };
            run(config, setup, consent.yes, on_screen).await
        }
        PlanCommand::Reset { plan, step, all } => {
            let reset = plan::reset(open(config, plan)?, step.as_deref(), *all)?;
            match config.format {
                Format::Json => json(&json!({"reset": reset})),
                Format::Table if reset.is_empty() => {
                    say("No step is in Error. To run another again, name it.")
                }
                Format::Table => say(format!("Pending again: {}.", list(reset, usize::MAX))),
            };
            Ok(Exit::Done)
        }
    }
}

/// The demo's plan.
pub async fn rehearse(config: &Config, staged: Staged, yes: bool, on_screen: bool) -> Finish {
    let setup = setup(config, staged.file, staged.outside, staged.shelf, staged.clock);
    run(config, Setup { person: "operator".into(), ..setup }, yes, on_screen).await
}

async fn run(config: &Config, setup: Setup, yes: bool, on_screen: bool) -> Finish {
    if yes {
        let mode = if setup.mode == Mode::Step { Mode::Auto } else { setup.mode };
        drive(config, Setup { mode, ..setup }).await
    } else if on_screen {
        fly(config, Setup { attended: true, ..setup }).await
    } else {
        show(config, &setup)
            .await
            .inspect(|_| warn("Nothing was changed. Add --yes to run it headless."))
    }
}

async fn show(config: &Config, setup: &Setup) -> Finish {
    let log = setup.shelf.latest_of::<Progress>()?.unwrap_or_default();
    let (progress, steps) = (log.story(), &setup.file.steps);
    let outlooks = plan::outlooks(setup, progress).await;
    let shown = steps.iter().zip(&outlooks).filter(|(step, _)| setup.selects(step));
    let shown =
        shown.map(|(step, outlook)| (&step.id, progress.status(&step.id), outlook.as_ref().ok()));
    match config.format {
        Format::Json => {
            let steps = shown.map(|(id, status, found)| {
                json!({
                    "id": id.to_string(), "type": id.kind, "cluster": id.cluster, "name": id.name,
                    "state": status.state, "message": status.message, "lastUpdate": status.last_update,
                    "lastError": status.last_error, "stage": status.attempt.and_then(|attempt| attempt.stage), "hash": status.hash,
                    "inputsHash": found.map(|(_, hash)| hash), "next": found.map(|(outlook, _)| outlook),
                })
            });
            json(&json!({"plan": setup.file.name, "steps": steps.collect::<Vec<_>>()}));
        }
        Format::Table => {
            let rows = shown.map(|(id, status, found)| {
                let time = status
                    .last_update
                    .map(|at| at.to_zoned(TimeZone::system()).strftime("%F %R").to_string());
                let next = found.map_or("unknown", |(outlook, _)| outlook.words());
                vec![
                    id.to_string(),
                    status.state.to_string(),
                    next.to_owned(),
                    time.unwrap_or_default(),
                    status.message,
                ]
            });
            table(&["STEP", "STATE", "NEXT", "UPDATED", "MESSAGE"], rows);
        }
    }
    warn_of_autoscalers(progress);
    outlooks.into_iter().find_map(Result::err).map_or(Ok(Exit::Done), |halt| Err(halt.into()))
}

fn warn_of_autoscalers(progress: &Progress) {
    for autoscaler in &progress.autoscalers {
        warn(format!(
            "warning: the autoscaler of {autoscaler} may be off; the next `plan run` restores it."
        ));
    }
}

/// False if nobody is reading any more.
fn print(format: Format, handle: &mut Handle) -> bool {
    let mut listening = true;
    while let Ok((record, message, changes)) = handle.records.try_recv() {
        match (format, message) {
            (Format::Json, message) => {
                let mut line = json!(record);
                (line["message"], line["plan"]) = (json!(message), json!(handle.setup().file.name));
                changes.inspect(|changes| line["changes"] = json!(changes));
                listening &= json(&line);
            }
            (Format::Table, Some(message)) => {
                listening &= say_at(record.at, &message);
                changes
                    .iter()
                    .flat_map(plan::Changes::lines)
                    .for_each(|(_, line)| listening &= say(format!("            {line}")));
            }
            (Format::Table, None) => {}
        }
    }
    listening
}

async fn drive(config: &Config, setup: Setup) -> Finish {
    let mut signals = Signals::catch().map_err(failed)?;
    let mut handle = tokio::select! {
        handle = Handle::start(setup) => handle?,
        reason = signals.next() => return Err(Halt::Stopped(reason).into()),
    };
    let (mut prompt, mut asked, mut waits) = (Prompt::default(), None, Vec::new());
    loop {
        let now = handle.snapshots.borrow_and_update().clone();
        if !print(config.format, &mut handle) {
            handle.send(Command::Stop(StopReason::TerminalLost));
        }
        if now.ended.is_some() {
            return account(&now);
        }
        if now.gate != asked {
            asked = now.gate.clone();
            asked.iter().for_each(|gate| {
                warn(format!("{}: {}? [y]es, [n]o, [a]lways", gate.step, gate.action))
            });
        }
        let current: Vec<_> =
            now.in_flight.iter().map(|(subject, news)| format!("{subject}: {news}")).collect();
        let is_on_record = |line: &String| now.log.iter().any(|(_, told)| told.ends_with(line));
        for line in current.iter().filter(|line| !waits.contains(*line) && !is_on_record(line)) {
            warn(format!("          {line}"));
        }
        waits = current;
        tokio::select! {
            _ = handle.snapshots.changed() => {}
            reason = signals.next() => handle.send(Command::Stop(reason)),
            Some(Handover { session, done }) = handle.handovers.recv() => {
                print(config.format, &mut handle);
                let stop = async {
                    let reason = signals.next().await;
                    handle.send(Command::Stop(reason.clone()));
                    reason
                };
                let driven = headless::drive(config, session, Purpose::StartOrResume, stop, &mut prompt).await;
                let _ = done.send(driven.map(drop).map_err(Halt::from));
            }
            answer = prompt.consent(), if asked.is_some() && now.stopping.is_none() => {
                let gate = asked.as_ref().map(|gate| gate.id);
                handle.send(match answer.zip(gate) {
                    Some((Assent::Once, gate)) => Command::Confirm { gate, typed: handle.setup().confirm_destroy.clone() },
                    Some((Assent::Always, _)) => Command::SetMode(Mode::Auto),
                    None => Command::Stop(StopReason::Unattended),
                });
                let _ = handle.snapshots.wait_for(|now| now.gate != asked || now.stopping.is_some()).await;
            }
        }
    }
}

async fn fly(config: &Config, setup: Setup) -> Finish {
    let mut signals = Signals::catch().map_err(failed)?;
    let mut screen = Screen::open(config.looks).map_err(failed)?;
    let boarded = tokio::select! {
        boarded = cockpit::meanwhile(&mut screen, Handle::start(setup)) => boarded,
        _ = signals.next() => None,
    };
    let Some(mut handle) = boarded.transpose()? else { return Ok(Exit::Done) };
    let mut flight = None;
    let reason = tokio::select! {
        reason = cockpit::plan::run(&mut screen, &mut handle, &mut flight) => reason,
        reason = signals.next() => reason,
    };
    handle.send(Command::Stop(reason.clone()));
    drop(screen);
    if let Some(Handover { mut session, done }) = flight {
        let last = session.stop(reason.clone()).await;
        if last.has_driven {
            parting::account(&last, false);
        }
        let _ = done.send(Ok(()));
    }
    for subject in handle.snapshot().in_flight.keys() {
        warn(format!("Waiting for {subject} to stop in good order."));
    }
    account(&handle.stop(reason).await)
}

fn account(last: &Snapshot) -> Finish {
    warn_of_autoscalers(&last.progress);
    let halt = match last.ended.clone() {
        Some(Err(halt)) => halt,
        Some(Ok(())) => return Ok(Exit::Done),
        None => return Err(parting::crashed()),
    };
    let in_error = last.outlooks.keys().any(|id| last.progress.status(id).state == State::Error);
    let Failure { exit, message } = halt.into();
    let advice = match exit {
        _ if in_error => {
            "The plan stays stopped until you add --retry, or run `rollcage plan reset`."
        }
        Exit::WorkLeft => "Run the same command to go on.",
        _ => "",
    };
    Err(Failure::new(exit, format!("{}. {advice}", message.trim_end_matches('.')).trim_end()))
}
