//! The `cordon` and `uncordon` commands. They act at once with the user's own rights, whoever is
//! driving.

use serde_json::json;

use super::{
    connecting::view_of_nodes,
    failure::{CommandResult, Exit},
    node_flags::CordonFlags,
    output::{json_or_text, warn},
    wiring::Config,
};
use crate::{
    clock::Clock,
    driver::NodeWriter,
    fleet::{NodeMarker, list},
    roll::chosen_nodes,
    session::send_note,
};

pub async fn set(config: &Config, flags: &CordonFlags, on: bool) -> CommandResult {
    if !flags.is_dry_run() {
        config.require_writable()?;
    }
    let cluster = config.cluster().await?;
    let view = view_of_nodes(&*cluster).await?;
    let nodes = chosen_nodes(&flags.filter(), &view)?;
    let writer = NodeWriter { cluster: cluster.clone(), clock: Clock::Wall };
    let results = match flags.is_dry_run() {
        true => Vec::new(),
        false => {
            let by =
                if on { Some(writer.person(&config.driver_settings.driver).await) } else { None };
            writer
                .set_cordon(
                    &nodes.iter().map(|node| node.reference()).collect::<Vec<_>>(),
                    by.as_ref(),
                )
                .await
        }
    };
    let (verb, mut exit, mut changed) =
        (if on { "cordon" } else { "uncordon" }, Exit::Done, Vec::new());
    for (index, node) in nodes.iter().enumerate() {
        if let Some(Err(fault)) = results.get(index) {
            warn(format!("error: cannot {verb} {}: {fault}. {}", node.name, fault.kind.remedy()));
            exit = Exit::Failed;
            continue;
        }
        let is_change = node.has(NodeMarker::Cordon) != on;
        let (already, dry_run) = (
            if is_change { "" } else { "already " },
            if flags.is_dry_run() { " (dry run)" } else { "" },
        );
        json_or_text(
            config.format,
            &json!({"event": format!("{verb}ed"), "node": node.name, "changed": is_change, "dryRun": flags.is_dry_run()}),
            &format!("node/{} {already}{verb}ed{dry_run}", node.name),
        );
        changed.extend((is_change && !flags.is_dry_run()).then_some(&node.name));
    }
    if !changed.is_empty() {
        let reason = config.reason.as_ref().map(|it| format!(": {it}")).unwrap_or_default();
        match send_note(cluster, Clock::Wall, format!("{verb}ed {}{reason}", list(changed, 5)))
            .await
        {
            Ok(Some(true)) => warn("A roll is running, and its driver has recorded this."),
            Ok(Some(false)) => {
                warn("warning: a roll is unfinished, and its driver has not recorded this.")
            }
            Ok(None) => {}
            // The change is made, and needs no right to read rollcage's own objects.
            Err(error) => tracing::debug!(%error, "could not look for a running roll"),
        }
    }
    Ok(exit)
}
