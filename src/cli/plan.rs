//! The commands `plan show`, `plan run`, `plan reset` and `plan mark-done`.

use std::{collections::BTreeSet, sync::Arc};

use jiff::{SignedDuration, tz::TimeZone};
use serde_json::json;

use super::{
    args::{Format, PlanChoice, PlanCommand},
    exit_summary,
    failure::{CommandResult, Exit, Failure, failed},
    headless,
    output::{in_brackets, json, json_or_text, say, say_at, table, warn},
    plan_environment::PlanEnvironment,
    prompt::{Answer, Prompt},
    signals::Signals,
    wiring::Config,
};
use crate::{
    clock::Clock,
    cockpit::{self, Screen},
    driver::Purpose,
    fleet::{ClusterLocation, list, shorten},
    journal::{JournalDirectory, JournalStore},
    plan::{
        self, AllowedDisruptions, Environment, Handle, PlanFile, Precheck, Progress, RollHandover,
        Setup, Snapshot, State, StepError,
    },
    roll::{Mode, StopReason},
    session::SessionCommand,
    sim::DemoPlan,
};

const MOST_MISTAKES: usize = 20;

fn setup(
    config: &Config,
    file: PlanFile,
    environment: Arc<dyn Environment>,
    store: Arc<dyn JournalStore>,
    clock: Clock,
) -> Setup {
    Setup {
        file: Arc::new(file),
        environment,
        store,
        clock,
        person: config.driver_settings.driver.clone(),
        host: gethostname::gethostname().to_string_lossy().into_owned(),
        mode: config.driver_settings.mode,
        only: Vec::new(),
        windows: config.driver_settings.options.windows.clone().unwrap_or_default(),
        retry: false,
        confirm_destroy: None,
        disruptions: AllowedDisruptions::default(),
        hooks: config.hooks.clone(),
        allow_managed: config.driver_settings.options.allow_managed(),
        two_person: config.driver_settings.options.two_person,
        take_over: config.take_over,
        attended: false,
        cloud_only: config.driver_settings.cloud_only,
        poll_interval: config.poll_interval.unwrap_or(SignedDuration::from_secs(5)),
    }
}

fn open(config: &Config, choice: &PlanChoice) -> Result<Setup, Failure> {
    let file = PlanFile::read(&choice.file)?;
    let store = JournalDirectory::of_plan(&config.state_dir, &file.name);
    let environment = PlanEnvironment {
        config: config.clone(),
        base: file.folder.clone(),
        home: store.path().to_owned(),
    };
    Ok(Setup {
        only: choice.steps.clone(),
        ..setup(config, file, Arc::new(environment), Arc::new(store), Clock::Wall)
    })
}

pub async fn dispatch(config: &Config, command: &PlanCommand, on_screen: bool) -> CommandResult {
    match command {
        PlanCommand::Show { plan } => show(config, &open(config, plan)?).await,
        PlanCommand::Run { plan, retry, confirm_destroy, allow_disruption, consent } => {
            let setup = Setup {
                retry: *retry,
                confirm_destroy: confirm_destroy.clone(),
                disruptions: AllowedDisruptions(allow_disruption.clone()),
                ..open(config, plan)?
            };
            run(config, setup, consent.yes, on_screen).await
        }
        PlanCommand::Reset { plan, step, all } => {
            let reset = plan::reset(open(config, plan)?, step.as_deref(), *all)?;
            match config.format {
                Format::Json => json(&json!({"reset": reset})),
                Format::Table if reset.is_empty() => say(
                    "No step is in Error, so nothing was reset. To reset another step, give its name.",
                ),
                Format::Table => say(format!("Pending again: {}.", list(reset, usize::MAX))),
            };
            Ok(Exit::Done)
        }
        PlanCommand::MarkDone { file, step } => {
            let plan = PlanChoice { file: file.clone(), steps: Vec::new() };
            let step = plan::mark_done(open(config, &plan)?, step).await?;
            let text = format!("{step} is Ready. Its command was not run.");
            json_or_text(config.format, &json!({"done": step}), &text);
            Ok(Exit::Done)
        }
    }
}

/// Runs the plan of a demo scenario.
pub async fn run_demo(
    config: &Config,
    demo: DemoPlan,
    yes: bool,
    on_screen: bool,
) -> CommandResult {
    let setup = setup(config, demo.file, demo.environment, demo.store, demo.clock);
    run(config, Setup { person: "operator".into(), ..setup }, yes, on_screen).await
}

async fn run(config: &Config, setup: Setup, yes: bool, on_screen: bool) -> CommandResult {
    if yes {
        let mode = if setup.mode == Mode::Step { Mode::Auto } else { setup.mode };
        drive(config, Setup { mode, ..setup }).await
    } else if on_screen {
        run_cockpit(config, Setup { attended: true, ..setup }).await
    } else {
        show(config, &setup).await.inspect(|_| {
            warn("Nothing was changed. Add --yes to run the plan without the cockpit.")
        })
    }
}

async fn show(config: &Config, setup: &Setup) -> CommandResult {
    let log = setup.store.latest_of::<Progress>()?.unwrap_or_default();
    let (progress, steps) = (log.state(), &setup.file.steps);
    let Precheck { outlooks, locations, mistakes, outages, left_for_later, .. } =
        Precheck::make(setup, progress, plan::Purpose::Show).await;
    let shown = steps.iter().zip(&outlooks).filter(|(step, _)| setup.selects(step));
    let shown =
        shown.map(|(step, outlook)| (&step.id, progress.status(&step.id), outlook.as_ref()));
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
            let clusters = locations.iter().map(|(label, location)| json!({"cluster": label, "account": location.account, "context": location.context}));
            let (steps, clusters): (Vec<_>, Vec<_>) = (steps.collect(), clusters.collect());
            json(&json!({"plan": setup.file.name, "steps": steps, "clusters": clusters}));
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
            let row = |(label, location): &(Option<String>, ClusterLocation)| {
                let name = Some(location.cluster.to_string()).filter(|name| !name.is_empty());
                let account = location.account.as_ref().map(ToString::to_string);
                let cells = [label.clone().or(name), account, location.context.clone()];
                cells.map(|cell| cell.unwrap_or("unknown".to_owned())).into()
            };
            if !locations.is_empty() {
                say("");
                table(&["CLUSTER", "ACCOUNT", "CONTEXT"], locations.iter().map(row));
            }
        }
    }
    autoscaler_warnings(progress).into_iter().for_each(warn);
    outages.iter().for_each(|why| warn(format!("not checked: {}", shorten(&why.to_string()))));
    left_for_later.iter().for_each(|unchecked| warn(unchecked.to_string()));
    // Show all mistakes in one run. The last one is returned, and the caller prints it.
    let mut seen = BTreeSet::new();
    let mut mistakes: Vec<_> = mistakes.into_iter().map(Failure::from).collect();
    mistakes.retain(|mistake| seen.insert(mistake.message.clone()));
    mistakes.truncate(MOST_MISTAKES);
    let last = mistakes.pop();
    mistakes.iter().for_each(|mistake| warn(format!("error: {}", shorten(&mistake.message))));
    last.map_or(Ok(Exit::Done), Err)
}

fn autoscaler_warnings(progress: &Progress) -> Vec<String> {
    let warning = |autoscaler| {
        format!(
            "warning: the autoscaler of {autoscaler} may be off; the next `plan run` restores it."
        )
    };
    progress.autoscalers.iter().map(warning).collect()
}

/// Returns a function that lists what an exit in the middle of the plan leaves changed. It reads
/// the journal, so it also works before the plan has a `Handle`.
fn exit_warnings(setup: &Setup) -> impl FnOnce() -> Vec<String> + Send + use<> {
    let store = setup.store.clone();
    move || {
        let log = store.latest_of::<Progress>().ok().flatten().unwrap_or_default();
        let left = |autoscaler| {
            format!(
                "warning: the autoscaler of {autoscaler} is off, unless AKS is already turning it back on; the next `plan run` restores it."
            )
        };
        log.state().autoscalers.iter().map(left).collect()
    }
}

/// Prints the plan's new records. Returns false if nobody reads the output any more.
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

async fn drive(config: &Config, setup: Setup) -> CommandResult {
    let (signals, warnings) = (Signals::catch().map_err(failed)?, exit_warnings(&setup));
    signals.warn_on_exit(exit_warnings(&setup));
    let mut handle = tokio::select! {
        handle = Handle::start(setup) => handle?,
        reason = signals.stopped() => {
            warnings().into_iter().for_each(warn);
            return Err(StepError::Stopped(reason).into());
        }
    };
    signals.on_stop(handle.stopper());
    handle.snapshot().unchecked.iter().for_each(|unchecked| warn(unchecked.to_string()));
    let (mut has_said_stopping, mut was_paused) = (false, false);
    let (mut prompt, mut asked, mut waits) = (Prompt::default(), None, Vec::new());
    loop {
        let now = handle.snapshots.borrow_and_update().clone();
        if !print(config.format, &mut handle) {
            handle.send(SessionCommand::Stop(StopReason::TerminalLost));
        }
        if now.ended.is_some() {
            return report_exit(&now);
        }
        if now.stopping.is_some() && !std::mem::replace(&mut has_said_stopping, true) {
            warn(match now.stopping {
                Some(StopReason::Signal(_)) => "Stopping cleanly. Another signal exits at once.",
                _ => "Stopping cleanly.",
            });
        }
        if !std::mem::replace(&mut was_paused, now.is_paused()) && now.is_paused() {
            warn("The plan is paused. To continue, run `rollcage resume`.");
        }
        let question = now.approval.clone().filter(|approval| !approval.needs_second);
        if question != asked {
            asked = question;
            asked.iter().for_each(|approval| {
                let location = now.location_of(&approval.step).map(in_brackets).unwrap_or_default();
                warn(format!(
                    "{}{location}: {}? [y]es, [n]o, [a]lways",
                    approval.step, approval.action
                ))
            });
        }
        let current: Vec<_> =
            now.in_flight.iter().map(|(subject, news)| format!("{subject}: {news}")).collect();
        let is_on_record = |line: &String| now.log.iter().any(|(_, text)| text.ends_with(line));
        for line in current.iter().filter(|line| !waits.contains(*line) && !is_on_record(line)) {
            warn(format!("          {line}"));
        }
        waits = current;
        tokio::select! {
            _ = handle.snapshots.changed() => {}
            Some(RollHandover { session, done }) = handle.handovers.recv() => {
                print(config.format, &mut handle);
                let mut snapshots = handle.snapshots.clone();
                let stop = async {
                    let stopping = snapshots.wait_for(|now| now.stopping.is_some()).await;
                    stopping.ok().and_then(|now| now.stopping.clone()).unwrap_or(StopReason::Quit)
                };
                let driven = headless::drive(config, session, Purpose::StartOrResume, stop, &mut prompt).await;
                let _ = done.send(driven.map(drop).map_err(StepError::from));
            }
            answer = prompt.consent(), if asked.is_some() && now.stopping.is_none() && !now.is_paused() => {
                let approval = asked.as_ref().map(|approval| approval.id);
                handle.send(match answer.zip(approval) {
                    Some((Answer::Once, approval)) => SessionCommand::ConfirmByName(approval, handle.setup().confirm_destroy.clone().unwrap_or_default()),
                    Some((Answer::Always, _)) => SessionCommand::SetMode(Mode::Auto),
                    None => SessionCommand::Stop(StopReason::Unattended),
                });
                let _ = handle.snapshots.wait_for(|now| now.approval != asked || now.stopping.is_some() || now.is_paused()).await;
            }
        }
    }
}

async fn run_cockpit(config: &Config, setup: Setup) -> CommandResult {
    let (signals, warnings) = (Signals::catch().map_err(failed)?, exit_warnings(&setup));
    signals.warn_on_exit(exit_warnings(&setup));
    let mut screen = Screen::open(config.appearance, signals.quitter()).map_err(failed)?;
    let started = tokio::select! {
        started = cockpit::while_loading(&mut screen, Handle::start(setup)) => started,
        _ = signals.stopped() => None,
    };
    let Some(mut handle) = started.transpose()? else {
        drop(screen);
        let warnings = warnings();
        warnings.iter().for_each(warn);
        return Ok(if warnings.is_empty() { Exit::Done } else { Exit::WorkLeft });
    };
    signals.on_stop(handle.stopper());
    let mut roll = None;
    let reason = tokio::select! {
        biased;
        reason = signals.stopped() => reason,
        reason = cockpit::run_plan(&mut screen, &mut handle, &mut roll) => reason,
    };
    signals.stop(reason.clone());
    drop(screen);
    if let Some(RollHandover { mut session, done }) = roll {
        let last = session.stop(reason.clone()).await;
        if last.has_driven {
            exit_summary::report_exit(&last, config, false);
        }
        let _ = done.send(Ok(()));
    }
    for subject in handle.snapshot().in_flight.keys() {
        warn(format!("Stopping cleanly: {subject}. Ctrl-C exits at once."));
    }
    report_exit(&handle.stop(reason).await)
}

fn report_exit(last: &Snapshot) -> CommandResult {
    autoscaler_warnings(&last.progress).into_iter().for_each(warn);
    let step_error = match last.ended.clone() {
        Some(Err(step_error)) => step_error,
        Some(Ok(())) => return Ok(Exit::Done),
        None => return Err(exit_summary::crashed()),
    };
    let in_error = last.outlooks.keys().any(|id| last.progress.status(id).state == State::Error);
    let Failure { exit, message, .. } = step_error.into();
    let cut_short = last.outlooks.keys().find(|id| last.progress.status(id).may_have_run(id));
    let advice = match (exit, cut_short) {
        _ if in_error => {
            "The plan stays stopped until you add --retry, or run `rollcage plan reset`."
        }
        (_, Some(step)) => &format!(
            "{step} did not finish. Add --retry to run it again, or use `rollcage plan mark-done`."
        ),
        (Exit::WorkLeft, _) if last.is_paused() => &format!(
            "It was paused by {}. Run the same command again, and resume it if it is still paused.",
            list(&last.paused_by, 1)
        ),
        (Exit::WorkLeft, _) => "Run the same command to continue.",
        _ => "",
    };
    Err(Failure::new(exit, format!("{}. {advice}", message.trim_end_matches('.')).trim_end()))
}
