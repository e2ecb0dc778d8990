//! `pause`, `resume` and the preview of `abort`.

use serde_json::json;

use super::{
    args::Format,
    failure::{Exit, Failure, Finish},
    output::{json, say},
    wiring::Config,
};
use crate::{
    clock::Clock,
    driver::{Steered, set_paused},
    fleet::list,
    roll::Roll,
};

pub const NO_ROLL: &str = "No roll is under way.";

pub fn report(config: &Config, event: &str, message: &str) -> Finish {
    match config.format {
        Format::Json => json(&json!({"event": event, "message": message})),
        Format::Table => say(message),
    };
    Ok(Exit::Done)
}

pub async fn pause(config: &Config, paused: bool) -> Finish {
    match set_paused(config.cluster().await?, Clock::Wall, paused).await? {
        Steered::NoRoll => report(config, "nothing_to_do", NO_ROLL),
        Steered::Done(roll) if paused => {
            let in_flight = Some(list(roll.in_flight(), 6))
                .filter(|calls| !calls.is_empty())
                .unwrap_or("nothing".to_owned());
            report(
                config,
                "paused",
                &format!(
                    "Paused: {} starts nothing new. Still in flight: {in_flight}.",
                    roll.shift.driver
                ),
            )
        }
        Steered::Done(roll) => {
            report(config, "resumed", &format!("Resumed: {} is driving.", roll.shift.driver))
        }
        Steered::NoDriver(_) if paused => {
            report(config, "nothing_to_do", "Nobody is driving, so nothing moves.")
        }
        Steered::NoDriver(roll) => Err(Failure::new(
            Exit::WorkLeft,
            format!("nobody is driving; `{} --yes` resumes the roll", roll.scope),
        )),
        Steered::NoAnswer => Err(Failure::new(
            Exit::Failed,
            "the driver has not answered. `rollcage --take-over` stops it by taking control.",
        )),
    }
}

pub fn preview_abort(config: &Config, roll: &Roll) -> Finish {
    if config.format == Format::Json {
        json(
            &json!({"event": "preview", "roll": roll.id, "undo": roll.in_place(), "warnings": roll.abort_warnings()}),
        );
        return Ok(Exit::Done);
    }
    say(format!(
        "Aborting roll {} of {} keeps the machines already replaced, and undoes:",
        roll.id, roll.cluster
    ));
    let changes = Some(roll.changes(usize::MAX))
        .filter(|changes| !changes.is_empty())
        .unwrap_or(vec!["nothing".to_owned()]);
    for line in changes.iter().map(|change| format!("  {change}")).chain(roll.abort_warnings()) {
        say(line);
    }
    say("This is a preview; nothing was changed. Add --yes to go ahead.");
    Ok(Exit::Done)
}
