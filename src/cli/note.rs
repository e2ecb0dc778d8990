//! The `note` command.

use serde_json::json;

use super::{
    connecting::CloudUse,
    exit_summary,
    failure::{CommandResult, Exit, Failure},
    headless,
    loading::loaded,
    output::json_or_text,
    roll_flags::note_text,
    wiring::Config,
};
use crate::{
    clock::Clock,
    driver::{Command, Refusal},
    fleet::RollId,
    roll::StopReason,
    session::{send_note, shared_roll},
};

pub async fn add(config: &Config, text: &str) -> CommandResult {
    config.require_writable()?;
    let text =
        &note_text(text).map_err(|why| Failure::usage(format!("the note is not valid: {why}")))?;
    let roll = match through_driver(config, text).await? {
        Some(roll) => roll,
        None => as_driver(config, text).await?,
    };
    let message = format!("The note is in the record of roll {roll}.");
    json_or_text(
        config.format,
        &json!({"event": "noted", "roll": roll, "message": message}),
        &message,
    );
    Ok(Exit::Done)
}

/// This needs only a watcher's rights, and no cloud login. Returns `None` if no roll has a driver.
async fn through_driver(config: &Config, text: &str) -> Result<Option<RollId>, Failure> {
    if config.driver_settings.cloud_only {
        return Ok(None);
    }
    let kube = config.cluster().await?;
    let roll = shared_roll(&*kube).await?.map(|roll| roll.id.clone());
    match send_note(kube, Clock::Wall, text.to_owned()).await? {
        None => Ok(None),
        Some(true) => Ok(roll),
        Some(false) => Err(Failure::new(
            Exit::Failed,
            "the driver has not recorded the note, and may have died. Check with `rollcage watch`, then try again.",
        )),
    }
}

/// Only the holder of the lease may add to a journal, so this takes the lease for a moment.
async fn as_driver(config: &Config, text: &str) -> Result<RollId, Failure> {
    let (mut session, signals) =
        headless::spawn(config.connect_with::<Failure>(CloudUse::Optional).await?)?;
    let recorded = async {
        loaded(&mut session).await?;
        session.send(Command::NoteAsDriver(text.to_owned()));
        loop {
            let snapshot = session.changed().await.ok_or_else(exit_summary::crashed)?;
            if snapshot.has_driven || snapshot.refusal.is_some() {
                return Ok::<_, Failure>(());
            }
        }
    };
    tokio::select! {
        recorded = recorded => recorded?,
        reason = signals.stopped() => return Err(headless::interrupted(reason)),
    }
    let last = session.stop(StopReason::Quit).await;
    match (&last.refusal, &last.roll) {
        (None, Some(roll)) => Ok(roll.id.clone()),
        (Some(refusal), _) if *refusal != Refusal::NothingToDo => Err(refusal.clone().into()),
        _ => Err(Failure::new(
            Exit::Failed,
            "this cluster has no recorded roll to add the note to. To put a text in a new roll's record, start it with --reason.",
        )),
    }
}
