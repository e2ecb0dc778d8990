//! The `pause` and `resume` commands, for a roll or a plan step, and the `abort` command.

use std::sync::Arc;

use serde_json::json;

use super::{
    args::Format,
    connecting::{CloudUse, view_of_nodes},
    failure::{CommandResult, Exit, Failure},
    headless,
    output::{PREVIEW_ONLY, describe, done, json, say, warn},
    wiring::Config,
};
use crate::{
    clock::Clock,
    cluster::{Cluster, Holder, Kube},
    driver::{Purpose, Refusal, Setup},
    fleet::{ClusterLocation, Identity, list},
    journal::{
        CurrentCluster, JournalDirectory, JournalError, JournalStore, Machines, choose, fetch,
    },
    roll::Roll,
    session::{PauseResult, TakeOver, send_note, set_paused},
};

const NO_ROLL: &str = "No roll is running.";

pub async fn pause(config: &Config, paused: bool) -> CommandResult {
    let kube = config.cluster().await?;
    let result = match set_paused(kube.clone(), Clock::Wall, paused).await? {
        reached @ (PauseResult::Done(_)
        | PauseResult::StepDone(_)
        | PauseResult::NoAnswerFromStep(_)) => reached,
        other => with_local_journals(config, &kube, other).await?,
    };
    if let (PauseResult::Done(_), Some(reason)) = (&result, &config.reason) {
        let note = format!("reason for the {}: {reason}", if paused { "pause" } else { "resume" });
        if !matches!(send_note(kube, Clock::Wall, note).await, Ok(Some(true))) {
            warn("warning: the driver has not recorded the reason.");
        }
    }
    match result {
        PauseResult::NoJournal(holder) => Err(Failure::new(Exit::Failed, no_journal(&holder))),
        PauseResult::StepDone(work) if paused => {
            done(config.format, "paused", &format!("Paused: {work} will start nothing new."))
        }
        PauseResult::StepDone(work) => {
            done(config.format, "resumed", &format!("Resumed: {work} continues."))
        }
        PauseResult::NoAnswerFromStep(work) => Err(Failure::new(
            Exit::Failed,
            format!(
                "{work} has not answered. Its process may have died, or it may be starting a roll. Check with `rollcage watch`, then try again."
            ),
        )),
        PauseResult::NoRoll => done(
            config.format,
            "nothing_to_do",
            &format!("{NO_ROLL} No plan reports to this cluster either."),
        ),
        PauseResult::Done(roll) if paused => {
            let in_flight = Some(list(roll.in_flight(), 6))
                .filter(|calls| !calls.is_empty())
                .unwrap_or("nothing".to_owned());
            done(
                config.format,
                "paused",
                &format!(
                    "Paused: {} will start nothing new. Still in progress: {in_flight}.",
                    roll.driver_settings.driver
                ),
            )
        }
        PauseResult::Done(roll) => done(
            config.format,
            "resumed",
            &format!("Resumed: {} is driving.", roll.driver_settings.driver),
        ),
        PauseResult::NoDriver(_) if paused => done(
            config.format,
            "nothing_to_do",
            "The unfinished roll has no driver, so there is nothing to pause.",
        ),
        PauseResult::NoDriver(roll) => Err(Failure::new(
            Exit::WorkLeft,
            format!(
                "the unfinished roll has no driver. To resume it, run `{} --yes{}`",
                roll.resume_command_while_unfinished(),
                config.location_flags()
            ),
        )),
        PauseResult::NoAnswer => Err(Failure::new(
            Exit::Failed,
            format!(
                "the driver has not answered, and may have died. To take control from it, run `rollcage --take-over{}`.",
                config.location_flags()
            ),
        )),
    }
}

fn no_journal(holder: &Holder) -> String {
    format!(
        "{holder} holds this cluster's lease, but the cluster has no journal of an unfinished roll. That process may be running a plan step, it may have died, or its roll's ConfigMaps may have been deleted. Run `rollcage watch` to see whether it is alive, and stop it on the computer where it runs."
    )
}

/// Corrects `result` with the journals in the state directory. A roll that runs with `--cloudonly`
/// writes no cluster copy, so only a local journal shows it.
async fn with_local_journals(
    config: &Config,
    kube: &Kube,
    mut result: PauseResult,
) -> Result<PauseResult, Failure> {
    let identity = Identity { account: None, uid: kube.uid().await? };
    let may_be_this_cluster = |roll: &Roll| !roll.driver_settings.identity.differs_from(&identity);
    if matches!(&result, PauseResult::NoDriver(roll) if !may_be_this_cluster(roll)) {
        result = PauseResult::NoRoll;
    }
    // Ignore an unreadable state directory, because `pause` and `resume` can work without one.
    for folder in JournalDirectory::of_every_cluster(&config.state_dir).unwrap_or_default() {
        let store: &dyn JournalStore = &folder;
        let latest = store.latest().ok().flatten().map(|log| log.roll().clone());
        let is_named = |roll: &Roll| config.target.cluster.iter().all(|name| *name == roll.cluster);
        let is_meant = |roll: &Arc<Roll>| {
            !roll.is_over()
                && roll.driver_settings.cloud_only
                && may_be_this_cluster(roll)
                && is_named(roll)
        };
        let Some(roll) = latest.filter(is_meant) else { continue };
        if roll.stopped.is_none()
            && let Err(JournalError::Locked(driver)) = store.lock("`rollcage pause`")
        {
            return Err(Failure::new(
                Exit::Failed,
                format!(
                    "{driver} drives roll {} of {} with --cloudonly, so it cannot receive a pause or resume request. Stop that process with Ctrl-C or SIGTERM.",
                    roll.id, roll.cluster
                ),
            ));
        }
        if matches!(result, PauseResult::NoRoll) {
            let nodes: Vec<_> = view_of_nodes(kube).await?.nodes().cloned().collect();
            let (lease, config_maps) = (kube.lease().await?, fetch::newest(kube).await?);
            let here = CurrentCluster {
                identity: &identity,
                machines: Machines::Nodes(&nodes),
                config_maps: &config_maps,
                lease: lease.as_ref(),
            };
            result = choose(store, here, None)?.unfinished().map_or(result, PauseResult::NoDriver);
        }
    }
    Ok(result)
}

pub async fn abort(config: &Config, yes: bool) -> CommandResult {
    // A drain can be aborted with no cloud login.
    let setup = config.connect_with::<Failure>(CloudUse::Optional).await?;
    let (chosen, lease) = match setup.journal().await {
        // Parts of the cluster copy are missing. If the driver is alive it writes them again, and
        // the session waits for that.
        Err(Refusal::Journal(JournalError::Incomplete { .. })) if yes => {
            return take_over_and_abort(config, setup).await;
        }
        found => found?,
    };
    let roll = chosen.unfinished();
    if let Some((_, fault)) = setup
        .backends
        .missing_cloud
        .clone()
        .filter(|_| roll.as_ref().is_none_or(|roll| roll.needs_cloud()))
    {
        return Err(fault.into());
    }
    let exit = if yes && (roll.is_some() || chosen.is_end_unshared) {
        take_over_and_abort(config, setup).await?
    } else if let Some(roll) = roll {
        preview_abort(config, &setup.location, &roll, chosen.warnings())?
    } else {
        chosen.warnings().iter().for_each(|warning| warn(format!("warning: {warning}")));
        match lease.and_then(|lease| lease.holder).filter(|_| !chosen.is_end_unshared) {
            Some(holder) => return Err(Failure::new(Exit::Occupied, no_journal(&holder))),
            None => done(config.format, "nothing_to_do", NO_ROLL)?,
        }
    };
    let leaves_changes = chosen.dropped.is_some_and(|dropped| !dropped.in_place.is_empty());
    Ok(if yes && leaves_changes && exit == Exit::Done { Exit::WorkLeft } else { exit })
}

async fn take_over_and_abort(config: &Config, setup: Setup) -> CommandResult {
    config.require_writable()?;
    let config = Config { take_over: Some(TakeOver::Insist), ..config.clone() };
    headless::run(&config, setup, Purpose::Abort).await
}

fn preview_abort(
    config: &Config,
    location: &ClusterLocation,
    roll: &Roll,
    mut warnings: Vec<String>,
) -> CommandResult {
    warnings.extend(roll.abort_warnings());
    if config.format == Format::Json {
        json(
            &json!({"event": "preview", "cluster": location.cluster, "account": location.account, "context": location.context, "roll": roll.id, "undo": roll.temporary_changes(), "warnings": warnings}),
        );
        return Ok(Exit::Done);
    }
    say(format!("Cluster {}", describe(location)));
    say(format!(
        "Aborting roll {} of {} keeps the machines already replaced, and undoes:",
        roll.id, roll.cluster
    ));
    let changes = Some(roll.changes(usize::MAX))
        .filter(|changes| !changes.is_empty())
        .unwrap_or(vec!["nothing".to_owned()]);
    for line in changes.iter().map(|change| format!("  {change}")).chain(warnings) {
        say(line);
    }
    say(PREVIEW_ONLY);
    Ok(Exit::Done)
}
