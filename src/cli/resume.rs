//! `roll --resume`, which goes on with one roll and never starts another.

use serde_json::json;

use super::{
    args::Format,
    connecting::require_fitting_settings,
    failure::{CommandResult, Exit, Failure},
    headless,
    output::{PREVIEW_ONLY, describe, json, say},
    wiring::Config,
};
use crate::{driver::Purpose, fleet::list};

pub async fn run(config: &Config, id: &str, yes: bool) -> CommandResult {
    let setup = config.connect().await?;
    let roll = match setup.unfinished().await? {
        Some(roll) if roll.id.as_ref() == id => roll,
        other => {
            let other = other.map_or("It has no unfinished roll".to_owned(), |roll| {
                format!("Its unfinished roll is {}", roll.id)
            });
            let cluster = &setup.location.cluster;
            return Err(Failure::usage(format!(
                "roll {id} of {cluster} cannot be resumed, so nothing was changed. {other}; `rollcage report --list` shows them all."
            )));
        }
    };
    if yes {
        config.require_writable()?;
        require_fitting_settings(config, &setup).await?;
        return headless::run(config, setup, Purpose::Resume).await;
    }
    let rest = roll.rest();
    if config.format == Format::Json {
        json(
            &json!({"event": "preview", "cluster": roll.cluster, "account": setup.location.account, "context": setup.location.context, "roll": roll.id, "plan": rest}),
        );
        return Ok(Exit::Done);
    }
    say(format!("Cluster {}", describe(&setup.location)));
    say(format!("Roll {id} has {} left to start.", rest.extent()));
    for part in &rest.groups {
        say(format!(
            "  {}: {}",
            part.group.name,
            list(part.machines.iter().map(|it| &it.instance), usize::MAX)
        ));
    }
    say(PREVIEW_ONLY);
    Ok(Exit::Done)
}
