//! Drives or watches a roll without the cockpit, and prints a line or a JSON object for each event.

use std::{collections::BTreeMap, mem, sync::Arc};

use jiff::Timestamp;
use serde_json::json;

use super::{
    args::Format,
    check, exit_summary,
    failure::{CommandResult, Exit, Failure, failed},
    loading::{loaded, loaded_to_watch},
    output::{describe, json, say_at, warn},
    prompt::Prompt,
    signals::Signals,
    step_printer::StepPrinter,
    wiring::Config,
};
use crate::{
    driver::{Command, Handle, LeaseState, Notice, Purpose, Refusal, Setup, Snapshot},
    roll::{Goal, Mode, Record, StopReason, Wait},
};

pub struct Printer {
    format: Format,
    /// The waits that have already been printed. The value is true if the wait is a blocker.
    printed_waits: BTreeMap<String, bool>,
    /// The waits of the last snapshot. If they are unchanged, they are not printed again, because the driver
    /// goes on showing a wait until a read has confirmed that it is over.
    last_waits: Vec<Wait>,
    listening: bool,
    notices: u32,
}

impl Printer {
    pub fn new(format: Format) -> Self {
        Self {
            format,
            printed_waits: BTreeMap::new(),
            last_waits: Vec::new(),
            listening: true,
            notices: 0,
        }
    }

    fn line(&mut self, at: Timestamp, text: &str) {
        self.listening &= say_at(at, text);
    }

    pub fn records(&mut self, session: &mut Handle) {
        #[derive(serde::Serialize)]
        struct RecordLine<'a> {
            #[serde(flatten)]
            record: &'a Record,
            #[serde(skip_serializing_if = "Option::is_none")]
            message: Option<Arc<str>>,
        }
        if let Some(Notice { number, text, .. }) =
            session.snapshot().notice.as_ref().filter(|notice| notice.number > self.notices)
        {
            self.notices = *number;
            warn(text);
        }
        while let Ok((record, message)) = session.records.try_recv() {
            if message.is_some() {
                self.printed_waits.retain(|_, is_blocker| *is_blocker);
            }
            match (self.format, message) {
                (Format::Json, message) => {
                    self.listening &= json(&RecordLine { record: &record, message })
                }
                (Format::Table, Some(message)) => self.line(record.at, &message),
                (Format::Table, None) => {}
            }
        }
    }

    pub fn waits(&mut self, snapshot: &Snapshot, now: Timestamp) {
        let are_new = mem::replace(&mut self.last_waits, snapshot.waits.clone()) != snapshot.waits;
        let lasting = snapshot
            .waits
            .iter()
            .filter(|_| are_new)
            .filter(|wait| wait.blocked || wait.deadline.is_some() || wait.until.is_some());
        let waits = lasting.filter(|wait| !wait.is_brief).map(|wait| {
            (
                wait.sentence(),
                wait.detail_with_time(now),
                wait.instance.as_ref(),
                wait.fix.clone(),
                wait.blocked,
            )
        });
        let second_approvals = snapshot.approvals.iter().filter(|approval| approval.needs_second);
        let second_approvals = second_approvals.map(|approval| {
            (
                format!("Waiting for a second person's approval to {}", approval.action),
                "They can approve it in `rollcage watch`.".to_owned(),
                Some(&approval.instance),
                None,
                false,
            )
        });
        let pause = snapshot.unfinished().and_then(|roll| roll.paused_by.as_ref());
        let pause = pause.map(|by| {
            (
                format!("Waiting: paused by {by}"),
                "To continue, run `rollcage resume`.".to_owned(),
                None,
                None,
                true,
            )
        });
        let mut current = BTreeMap::new();
        for (sentence, detail, instance, fix, is_blocker) in
            waits.chain(second_approvals).chain(pause)
        {
            // The key includes the fix, so that a blocker is printed again when it changes from
            // temporary to lasting.
            let key = format!("{sentence}{}", fix.as_deref().unwrap_or_default());
            current.insert(key.clone(), is_blocker);
            match self.format {
                _ if self.printed_waits.contains_key(&key) => {}
                Format::Json => {
                    self.listening &= json(
                        &json!({"at": now, "event": "waiting", "instance": instance, "message": sentence, "detail": detail, "fix": fix}),
                    )
                }
                Format::Table => {
                    self.line(now, &format!("{sentence}. {detail}"));
                    fix.inspect(|fix| self.line(now, &format!("  {fix}")));
                }
            }
        }
        self.printed_waits.extend(current);
    }
}

/// Starts a session with nobody at a cockpit. It stops at a signal.
pub fn spawn(mut setup: Setup) -> Result<(Handle, Signals), Failure> {
    let signals = Signals::catch().map_err(failed)?;
    if setup.driver_settings.mode == Mode::Step {
        setup.driver_settings.mode = Mode::Auto;
    }
    let session = Handle::spawn(Setup { attended: false, ..setup });
    signals.on_stop(session.stopper());
    Ok((session, signals))
}

pub fn interrupted(reason: StopReason) -> Failure {
    Failure::new(Exit::WorkLeft, format!("stopped by {reason} before anything was changed"))
}

/// Drives a roll that is not part of a plan.
pub async fn run(config: &Config, setup: Setup, purpose: Purpose) -> CommandResult {
    let (session, signals) = spawn(setup)?;
    drive(config, session, purpose, signals.stopped(), &mut Default::default()).await
}

/// Drives the roll until it ends or `stop` completes, which means that the user wants to stop. The
/// caller must also stop the session from another task, because this task can block on output.
pub async fn drive(
    config: &Config,
    mut session: Handle,
    purpose: Purpose,
    stop: impl Future<Output = StopReason>,
    prompt: &mut Prompt,
) -> CommandResult {
    let mut stop = std::pin::pin!(stop);

    let first = tokio::select! {
        biased;
        reason = &mut stop => return Err(interrupted(reason)),
        first = loaded(&mut session) => first?,
    };
    match &first.preview {
        Some(Err(error)) => return Err(error.clone().into()),
        Some(Ok(preview)) if preview.selection.groups.is_empty() => {
            first.notice.iter().for_each(|notice| warn(&notice.text));
            let exit = exit_summary::nothing_to_do(config.format, &preview.selection);
            return Ok(if first.can_roll_nothing() { Exit::WorkLeft } else { exit });
        }
        _ => {}
    }
    let deletes_one =
        matches!(config.scope.goal, Goal::DeleteInstance(_)) && !config.driver_settings.cloud_only;
    if first.unfinished().is_none()
        && purpose != Purpose::Resume
        && (deletes_one || config.scope.uses_forecast(&config.driver_settings))
    {
        tokio::select! {
            biased;
            reason = &mut stop => return Err(interrupted(reason)),
            checked = check::before_rolling(config, &mut session) => checked?,
        }
    }
    for offer in &first.remedy_flags {
        offer
            .warnings
            .iter()
            .for_each(|warning| warn(format!("warning: {}: {warning}", offer.remedy)));
    }

    let mut driver_settings = config.driver_settings.clone();
    driver_settings.options = driver_settings.options.or(&first.driver_settings.options);
    driver_settings.warnings().into_iter().for_each(|warning| warn(format!("warning: {warning}")));
    first.webhook_warning().inspect(|warning| warn(format!("warning: {warning}")));
    session.send(Command::Drive { purpose, take_over: config.take_over });

    let mut printer = Printer::new(config.format);
    // The heading is printed only once the roll is driven, so that a refusal is a single line.
    let mut heading = Some(format!("Cluster {}", describe(&first.location)));
    let reason = loop {
        let snapshot = tokio::select! {
            biased;
            reason = &mut stop => break reason,
            snapshot = session.changed() => snapshot.ok_or_else(exit_summary::crashed)?,
            answer = prompt.answer() => match answer {
                Some(command) => {
                    session.send(command);
                    continue;
                }
                None => break StopReason::Unattended,
            },
        };
        heading.take_if(|_| snapshot.has_driven).into_iter().for_each(warn);
        printer.records(&mut session);
        if !printer.listening {
            break StopReason::TerminalLost;
        }
        match (snapshot.unfinished(), &snapshot.lease_state) {
            (Some(roll), LeaseState::Ours) if roll.hold.is_some() && !roll.has_drain_running() => {
                break StopReason::Unattended;
            }
            (Some(_), LeaseState::Ours) => {
                printer.waits(&snapshot, session.clock.now());
                prompt.ask(&snapshot);
            }
            _ if snapshot.refusal.is_some() => break StopReason::Quit,
            (None, _) if snapshot.has_driven => break StopReason::Quit,
            _ => {}
        }
    };
    let last = session.stop(reason).await;
    printer.records(&mut session);
    match &last.refusal {
        Some(Refusal::NothingToDo) => {
            Ok(exit_summary::nothing_to_do(config.format, &Default::default()))
        }
        Some(refusal) => Err(refusal.clone().into()),
        None => Ok(exit_summary::report_exit(&last, config, purpose == Purpose::Abort)),
    }
}

/// Prints the progress of the plan steps and the roll that someone else runs, until the roll or the
/// plan ends.
pub async fn follow(config: &Config, mut session: Handle, signals: &Signals) -> CommandResult {
    let mut printer = Printer::new(config.format);
    signals.on_stop(session.stopper());
    let first = tokio::select! {
        biased;
        _ = signals.stopped() => return Ok(Exit::Done),
        first = loaded_to_watch(&mut session) => first?,
    };
    let mut steps = StepPrinter::new(config.format);
    printer.listening &= steps.print(&first, session.clock.now());
    match (first.unfinished(), config.format) {
        (None, _) if first.plan_step.is_some() => {}
        (None, _) => warn("No roll or plan step is running; waiting for one to start."),
        (Some(_), Format::Table) => first.log.iter().for_each(|(at, text)| printer.line(*at, text)),
        (Some(_), Format::Json) => {}
    }
    while printer.listening {
        let snapshot = tokio::select! {
            biased;
            _ = signals.stopped() => break,
            snapshot = session.changed() => snapshot.ok_or_else(exit_summary::crashed)?,
        };
        printer.records(&mut session);
        printer.waits(&snapshot, session.clock.now());
        printer.listening &= steps.print(&snapshot, session.clock.now());
        let has_plan_ended = snapshot.plan_step.as_ref().is_some_and(|it| it.has_plan_ended);
        if has_plan_ended || snapshot.roll.as_ref().is_some_and(|roll| roll.is_over()) {
            break;
        }
    }
    session.stop(StopReason::Quit).await;
    Ok(Exit::Done)
}
