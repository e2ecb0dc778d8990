//! The `drain` and `replace` commands. Each runs as a roll of its own, or joins the unfinished one.

use super::{
    check,
    connecting::{CloudUse, connect_and_warn},
    exit_summary,
    failure::{CommandResult, Exit, Failure},
    headless::{self, Printer},
    loading::loaded,
    output::warn,
    preview,
    wiring::Config,
};
use crate::{
    driver::{Command, Handle, LeaseState, Purpose, Snapshot},
    roll::{Goal, NodeRequest, RequestState, StopReason},
};

pub async fn run(config: &Config, cloud_use: CloudUse, yes: bool) -> CommandResult {
    if !yes {
        return preview::preview(config, &config.connect_with::<Failure>(cloud_use).await?).await;
    }
    let setup = connect_and_warn(config, cloud_use).await?;
    config.require_writable()?;
    let (mut session, signals) = headless::spawn(setup)?;
    let first = tokio::select! {
        biased;
        reason = signals.stopped() => return Err(headless::interrupted(reason)),
        first = loaded(&mut session) => first?,
    };
    // A driver that has no cloud login cannot resume a drain that a replacement has joined.
    if first.unfinished().is_none_or(|roll| {
        roll.scope == config.scope && !(cloud_use == CloudUse::Unused && roll.groups.len() > 1)
    }) {
        return headless::drive(
            config,
            session,
            Purpose::StartOrResume,
            signals.stopped(),
            &mut Default::default(),
        )
        .await;
    }
    let request = NodeRequest::new(config.scope.clone(), config.driver_settings.options.clone());
    let exit = tokio::select! {
        biased;
        reason = signals.stopped() => {
            let message = format!("stopped by {reason}. If the request was recorded, it stays in the roll; run the same command to follow it.");
            Err(Failure::new(Exit::WorkLeft, message))
        }
        exit = join(config, &mut session, request) => exit,
    };
    session.stop(StopReason::Unattended).await;
    exit
}

async fn join(config: &Config, session: &mut Handle, request: NodeRequest) -> CommandResult {
    let (id, first) = (request.id, session.snapshot());
    let has_driver =
        matches!(first.lease_state, LeaseState::Theirs { .. }) && config.take_over.is_none();
    first
        .webhook_warning()
        .filter(|_| !has_driver)
        .inspect(|warning| warn(format!("warning: {warning}")));
    if has_driver && !config.remedy_flags.is_empty() {
        return Err(Failure::usage(
            "only the driver of the unfinished roll can apply a remedy; ask them to choose it, or add --take-over",
        ));
    }
    session.send(Command::ForecastRequest(Box::new(request.clone())));
    let forecast = loop {
        let snapshot = session.changed().await.ok_or_else(exit_summary::crashed)?;
        if let Some(made) = &snapshot.request_forecast {
            break made.result.clone()?;
        }
    };
    check::refuse_if_blocked(config, &first, &forecast).await?;
    first
        .unfinished()
        .inspect(|roll| warn(format!("Roll {} is unfinished, so this joins it.", roll.id)));
    session.send(Command::Request { request: Box::new(request), take_over: config.take_over });
    let mut printer = Printer::new(config.format);
    loop {
        let snapshot = session.changed().await.ok_or_else(exit_summary::crashed)?;
        printer.records(session);
        printer.waits(&snapshot, session.clock.now());
        let state = snapshot.roll.as_ref().and_then(|roll| roll.request_state(id));
        let is_driving = matches!(snapshot.lease_state, LeaseState::Ours | LeaseState::Leaving);
        let is_held = config.scope.goal == Goal::Replace
            && snapshot.unfinished().is_some_and(|roll| roll.hold.is_some());
        match (state, &snapshot.refusal) {
            (Some(RequestState::Ended(failures)), _) if !is_driving || is_held => {
                return Ok(report_end(config, &snapshot, failures));
            }
            (Some(RequestState::InProgress), _) if is_held || is_abandoned(&snapshot) => {
                warn(
                    "The Node is cordoned, and is the next machine of the roll, which has stopped. Run the same command to go on with it.",
                );
                return Ok(exit_summary::report_exit(&snapshot, config, false));
            }
            (None | Some(RequestState::Refused(_)), Some(refusal)) => {
                return Err(refusal.clone().into());
            }
            _ => {}
        }
    }
}

fn is_abandoned(snapshot: &Snapshot) -> bool {
    match snapshot.lease_state {
        LeaseState::Vacant => snapshot.unfinished().is_some_and(|roll| matches!(&roll.stopped, Some(reason) if !matches!(reason, StopReason::HandedOver(_)))),
        LeaseState::Theirs { silent_for, .. } => silent_for.is_some(),
        _ => false,
    }
}

fn report_end(config: &Config, last: &Snapshot, failures: Vec<String>) -> Exit {
    failures.iter().for_each(|failure| warn(format!("Not done: {failure}.")));
    if let Some(roll) = last.unfinished().filter(|_| last.has_driven) {
        warn(format!(
            "Roll {} is still unfinished. To resume it, run `{} --yes{}`.",
            roll.id,
            roll.resume_command_while_unfinished(),
            config.location_flags()
        ));
    }
    if failures.is_empty() { Exit::Done } else { Exit::WorkLeft }
}
