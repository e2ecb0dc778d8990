//! The `check` command, and the forecast that is printed before a headless roll.

use std::sync::Arc;

use serde_json::json;

use super::{
    args::Format,
    exit_summary,
    failure::{CommandResult, Exit, Failure},
    loading::loaded,
    output::{describe, json, say, warn},
    wiring::Config,
};
use crate::{
    driver::{Command, Handle, Setup, Snapshot},
    hooks::{Post, PostKind},
    roll::{EvictionOutlook, Finding, Forecast, Goal, Severity},
};

async fn make_forecast(session: &mut Handle) -> Result<Arc<Forecast>, Failure> {
    if let Some(Err(error)) = &loaded(session).await?.preview {
        return Err(error.clone().into());
    }
    session.send(Command::Forecast);
    loop {
        let snapshot = session.changed().await.ok_or_else(exit_summary::crashed)?;
        match (&snapshot.refusal, &snapshot.forecast) {
            (Some(refusal), _) => return Err(refusal.clone().into()),
            (_, Some(forecast)) => return Ok(forecast.clone()),
            _ => {}
        }
    }
}

pub fn lines(finding: &Finding, indent: &str) -> impl Iterator<Item = String> {
    let fix = finding.fix.as_ref().map(|fix| format!("{indent}    {fix}"));
    [format!("{indent}{}: {}", finding.severity.label(), finding.message)].into_iter().chain(fix)
}

fn print(line: String) {
    say(line);
}

pub async fn check(config: &Config, setup: Setup) -> CommandResult {
    let location = setup.location.clone();
    let forecast = make_forecast(&mut Handle::spawn(setup)).await?;
    let blockers = forecast.blockers().count();
    let exit = if blockers > 0 { Exit::Failed } else { Exit::Done };
    if config.format == Format::Json {
        json(
            &json!({"cluster": location.cluster, "account": location.account, "context": location.context, "blockers": blockers, "summary": forecast.summary(), "forecast": *forecast}),
        );
        return Ok(exit);
    }
    say(format!("Forecast for {}", describe(&location)));
    say("");
    forecast.blockers().flat_map(|finding| lines(finding, "")).for_each(print);
    if blockers > 0 {
        say("");
    }
    let others = |finding: &&Finding| !finding.blocks();
    for (outlook, number) in forecast.order.iter().zip(1..) {
        let node = outlook.node.as_ref().map_or("no Node", AsRef::as_ref);
        let leaving =
            outlook.pods.iter().filter(|pod| pod.verdict == EvictionOutlook::Leaving).count();
        let state = if outlook.is_blocked() {
            "blocked"
        } else if outlook.needs_attention() {
            "see the warnings"
        } else {
            "clear"
        };
        say(format!(
            "{number}. {}  {}  {node}  {state}, {leaving} of {} pods can be evicted",
            outlook.group,
            outlook.instance,
            outlook.pods.len()
        ));
        outlook
            .findings
            .iter()
            .filter(others)
            .flat_map(|finding| lines(finding, "   "))
            .for_each(print);
    }
    if !forecast.order.is_empty() && forecast.findings.iter().any(|finding| others(&finding)) {
        say("");
    }
    let (unchecked, rest): (Vec<_>, Vec<_>) = forecast
        .findings
        .iter()
        .filter(others)
        .partition(|it| it.severity == Severity::NotChecked && it.fix.is_none());
    rest.into_iter().flat_map(|finding| lines(finding, "")).for_each(print);
    if !unchecked.is_empty() {
        let messages: Vec<_> = unchecked.iter().map(|it| it.message.as_str()).collect();
        say(format!("{}: {}", Severity::NotChecked.label(), messages.join(" ")));
    }
    say("");
    say(if forecast.order.is_empty() { "Nothing to roll.".to_owned() } else { forecast.summary() });
    Ok(exit)
}

pub async fn before_rolling(config: &Config, session: &mut Handle) -> Result<(), Failure> {
    let forecast = make_forecast(session).await?;
    refuse_if_blocked(config, &session.snapshot(), &forecast).await
}

/// Prints the blockers and warnings. Fails if every machine is blocked, or any that a person named in a
/// `drain` or `replace`.
pub async fn refuse_if_blocked(
    config: &Config,
    snapshot: &Snapshot,
    forecast: &Forecast,
) -> Result<(), Failure> {
    // Missing permissions are reported when the driver takes the lease, so do not repeat them here.
    if forecast.findings.iter().any(Finding::is_about_the_login) {
        return Ok(());
    }
    let warnings = forecast.all().filter(|finding| finding.severity == Severity::Warning);
    forecast.blockers().chain(warnings).flat_map(|finding| lines(finding, "")).for_each(warn);
    if matches!(config.scope.goal, Goal::Drain | Goal::Replace)
        && config.scope.uses_forecast(&config.driver_settings)
        && forecast.blockers().next().is_some()
    {
        let message = "the forecast has a blocker, so nothing was changed. Fix it, or pass --forecast=false to try anyway. To keep new pods off a Node meanwhile, run `rollcage cordon`.";
        return Err(Failure::new(Exit::WorkLeft, message));
    }
    if !forecast.allows_nothing() || !config.scope.uses_forecast(&config.driver_settings) {
        return Ok(());
    }
    let message = "every machine is blocked, so nothing was changed. Fix the blockers that the forecast lists, or see the remedies in `rollcage roll --help`.";
    if let Some(webhook) = &config.hooks.webhook
        && let Err(why) = webhook
            .post(&Post {
                cluster: snapshot.location.cluster.clone(),
                kind: PostKind::Failure,
                message: message.to_owned(),
                roll: None,
            })
            .await
    {
        warn(format!("Posting to the webhook failed: {why}."));
    }
    Err(Failure::new(Exit::WorkLeft, message))
}
