//! The summary that is printed on exit: what was done, which temporary changes remain, and how to
//! continue.

use serde_json::json;

use super::{
    args::Format,
    failure::{Exit, Failure},
    output::{json_or_text, warn},
    wiring::Config,
};
use crate::{
    driver::Snapshot,
    program,
    roll::{Ending, Roll, Selection},
};

pub fn crashed() -> Failure {
    Failure::new(
        Exit::Failed,
        "the driver stopped unexpectedly. The journal is intact: run the same command to resume.",
    )
}

pub fn nothing_to_do(format: Format, selection: &Selection) -> Exit {
    selection.left.iter().for_each(|left| warn(left.to_string()));
    selection.not_included.iter().for_each(warn);
    let value = json!({"event": "nothing_to_do", "left": selection.left, "notIncluded": selection.not_included});
    json_or_text(format, &value, "Nothing to roll.");
    if selection.left.is_empty() { Exit::Done } else { Exit::WorkLeft }
}

/// Prints the summary and returns the exit code. If `abort_was_requested`, machines that the abort
/// left unreplaced do not count as work left.
pub fn report_exit(last: &Snapshot, config: &Config, abort_was_requested: bool) -> Exit {
    let Some(roll) = &last.roll else {
        warn("Stopped before anything was changed.");
        return Exit::WorkLeft;
    };
    roll.not_included.iter().filter(|_| roll.is_over()).for_each(warn);
    roll.handover_notes().filter(|_| roll.is_over()).for_each(warn);
    roll.pins().for_each(|pin| warn(format!("warning: {pin}.")));
    roll.cautions().for_each(|caution| warn(format!("warning: {caution}")));
    match roll.ended {
        Some((Ending::Complete, _)) => Exit::Done,
        Some((Ending::Aborted, _)) if abort_was_requested && roll.leftovers.is_empty() => {
            Exit::Done
        }
        Some(_) => {
            roll.unfinished_work().into_iter().for_each(|line| warn(format!("{line}.")));
            Exit::WorkLeft
        }
        None => {
            // Name the kube context in the suggested commands. The current context may change
            // before they are run, and a plan step may use a different one.
            let mut config = config.clone();
            config.access.context = last.location.context.clone();
            unfinished(roll);
            // After a demo, these commands would act on a real cluster.
            if !config.is_demo {
                next_commands(roll, &config.location_flags());
            }
            for offer in last.offers.iter() {
                let Some(flag) = offer.remedy.flag() else { continue };
                warn(format!("Possible remedy: run again with {flag}"));
                offer.warnings.iter().for_each(|warning| warn(format!("  {warning}")));
            }
            Exit::WorkLeft
        }
    }
}

fn unfinished(roll: &Roll) {
    if let Some(hold) = &roll.hold {
        warn(format!("On hold: {}.", hold.headline));
        [&hold.detail, &hold.remedy]
            .into_iter()
            .chain(&hold.fix)
            .filter(|line| !line.is_empty())
            .for_each(|line| warn(format!("  {line}")));
    }
    let progress = roll.progress();
    warn(format!(
        "The roll of {} stopped with {} of {} {}s done.",
        roll.cluster,
        progress.done,
        progress.total,
        roll.unit().0
    ));
    let changes = roll.temporary_changes();
    warn(if changes.is_empty() {
        "rollcage left no temporary changes (cordons, taints or extra machines)."
    } else {
        "Left in place:"
    });
    changes.into_iter().for_each(|change| warn(format!("  {change}")));
}

fn next_commands(roll: &Roll, location_flags: &str) {
    let cloud_only = if roll.driver_settings.cloud_only { " --cloudonly" } else { "" };
    let kubectl = roll.options().kubectl.as_ref().map(|it| it.as_typed()).unwrap_or_default();
    if let Some(command) = roll.resume_command() {
        warn(format!("To resume: `{command}{kubectl}{cloud_only} --yes{location_flags}`"));
    }
    let program = program::name();
    warn(format!("To open the cockpit: `{program}{cloud_only}{location_flags}`"));
    warn(format!("To undo: `{program} abort{cloud_only}{location_flags}`"));
}
