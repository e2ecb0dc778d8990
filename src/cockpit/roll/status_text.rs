//! The text of the status box: what the roll is waiting for, or what `n` will do.

use super::app::App;
use crate::{
    cockpit::shell::theme::{Tone, time_of_day},
    driver::{LeaseState, Refusal, Snapshot},
    fleet::{count, list, span},
    roll::{Cause, Ending, Goal, MachineRun, Roll, Wait},
};

pub struct Sentence {
    pub title: String,
    pub lines: Vec<String>,
    pub tone: Tone,
    /// A command that may fix the problem. The `c` key copies it.
    pub fix: Option<String>,
}

fn say<const N: usize>(tone: Tone, title: impl Into<String>, lines: [String; N]) -> Sentence {
    Sentence {
        title: title.into(),
        lines: lines.into_iter().filter(|line| !line.is_empty()).collect(),
        tone,
        fix: None,
    }
}

pub fn of(app: &App) -> Sentence {
    let snapshot = &*app.snapshot;
    let mut sentence = match (&snapshot.lease_state, snapshot.unfinished()) {
        _ if let Some(roll) =
            snapshot.roll.as_ref().filter(|_| app.replay_position().is_some())
            && roll.hold.is_none() =>
        {
            replayed(app, roll)
        }
        (LeaseState::Claiming, _) => say(
            Tone::Plain,
            "Becoming the driver",
            ["Waiting for the cluster's lease. If another process holds it, that process must release it first.".to_owned()],
        ),
        (LeaseState::Leaving, Some(roll)) => {
            say(Tone::Plain, "Stopping and releasing the lease", [in_flight(roll)])
        }
        (_, Some(roll)) => rolling(app, roll),
        (_, None) => idle(snapshot),
    };
    if let Some(control_request) = &snapshot.control_request {
        let left = span(control_request.granted_at.duration_since(app.now));
        sentence.lines.insert(
            0,
            format!(
                "{} asks for control, and gets it in {left}. Press t to answer.",
                control_request.by
            ),
        );
    }
    if let Some(roll) = snapshot.unfinished().filter(|_| app.replay_position().is_none()) {
        sentence.lines.extend(
            scheduled_pause(roll, snapshot.lease_state == LeaseState::Ours)
                .into_iter()
                .chain(early_surge(roll))
                .chain(added_machine(roll)),
        );
    }
    // That someone else drives is no longer true once they have released the lease.
    let is_current = |refusal: &&Refusal| match (refusal, &snapshot.lease_state) {
        (_, LeaseState::Ours) => false,
        (Refusal::Occupied(_), LeaseState::Vacant) => {
            !snapshot.has_driven && snapshot.roll.as_ref().is_none_or(|roll| !roll.is_over())
        }
        _ => true,
    };
    if let Some(refusal) = snapshot.refusal.as_ref().filter(is_current) {
        sentence.lines.push(format!("Not driving: {refusal}"));
    }
    sentence
}

fn replayed(app: &App, roll: &Roll) -> Sentence {
    let log = app.snapshot.log.iter().rev().take(2).rev();
    let lines = log.map(|(at, told)| format!("{}  {told}", time_of_day(*at, &app.zone)));
    let title = match roll.ended {
        Some(_) => "The roll has ended. Press space to play it again",
        None if app
            .replay_position()
            .is_some_and(|replay_position| app.now >= replay_position.until) =>
        {
            "The journal ends here, with the roll unfinished"
        }
        None => "Latest journal entries",
    };
    Sentence { lines: lines.collect(), ..say(Tone::Plain, title, []) }
}

fn idle(snapshot: &Snapshot) -> Sentence {
    if let Some((cloud, fault)) = snapshot
        .missing_cloud
        .as_ref()
        .filter(|_| snapshot.source_errors.is_empty() && matches!(snapshot.preview, Some(Err(_))))
    {
        let what = "You can still cordon (X) and drain (D). To see drift and roll, fix this and start rollcage again.";
        return say(
            Tone::Warning,
            format!("Cannot read {cloud}: {}", fault.kind.label()),
            [what.to_owned(), fault.message.clone(), fault.kind.remedy().to_owned()],
        );
    }
    if let Some((source, problem)) = snapshot.source_errors.first() {
        let fault = &problem.fault;
        return say(
            Tone::Bad,
            format!("Cannot read {source}: {}", fault.kind.label()),
            [fault.message.clone(), fault.kind.remedy().to_owned()],
        );
    }
    if let Some(mistake) = snapshot.settings_mistake.as_ref().filter(|_| snapshot.roll.is_none()) {
        return say(
            Tone::Warning,
            "No roll starts until the settings are corrected",
            [format!("{mistake}.")],
        );
    }
    let (due, left) = match &snapshot.preview {
        None => return say(Tone::Plain, "Reading the cluster and the cloud", []),
        Some(Err(error)) => {
            return say(Tone::Bad, "Cannot select the machines to replace", [error.to_string()]);
        }
        Some(Ok(preview)) => (&preview.selection, &preview.selection.left),
    };
    let staying = left.first().map(|first| {
        format!(
            "{} will be skipped, such as {}: {}.",
            count(left.len(), "machine"),
            first.instance,
            first.reason
        )
    });
    let groups = list(due.groups.iter().map(|group| &group.group.name), 4);
    let offer = match due.machines().count() {
        0 => String::new(),
        _ if snapshot.read_only => format!("A roll would update {} in {groups}.", due.extent()),
        _ => format!(
            "Press n to review a roll of {}{} in {groups}, or f for its forecast.",
            due.extent(),
            if snapshot.choice.marked.is_empty() { "" } else { ", as marked," }
        ),
    };
    match snapshot.roll.as_ref().and_then(|roll| Some((roll, roll.ended?))) {
        Some((roll, (ending, at))) => {
            let mut added = roll.groups.iter().flat_map(|run| &run.machines.added);
            let added = added.next().map(|first| {
                format!(
                    " {} joined on the way: {}.",
                    count(1 + added.count(), "machine"),
                    first.reason
                )
            });
            let done = format!(
                "{} in {}.{}",
                roll.work_done(),
                span(at.duration_since(roll.started)),
                added.unwrap_or_default()
            );
            let unfinished = roll.unfinished_work();
            match ending {
                Ending::Complete if roll.is_rolled_back() => {
                    let progress = roll.progress();
                    say(
                        Tone::Warning,
                        "The change is rolled back",
                        [format!(
                            "{} of {} done. {}.",
                            progress.done,
                            progress.total,
                            list(roll.pins(), 2)
                        )],
                    )
                }
                Ending::Complete if roll.scope.goal == Goal::Drain => say(
                    Tone::Good,
                    "✓ The drain is complete",
                    [format!("{done} The cordon stays until you press X."), offer],
                ),
                Ending::Complete
                    if let Some(run) =
                        roll.groups.iter().find(|run| !run.sizes_left.is_empty()) =>
                {
                    say(
                        Tone::Good,
                        "✓ The roll is complete",
                        [
                            format!("{done} These sizes stay, so put them in your Terraform."),
                            run.sizes_left
                                .iter()
                                .map(ToString::to_string)
                                .collect::<Vec<_>>()
                                .join("; "),
                        ],
                    )
                }
                Ending::Complete => say(
                    Tone::Good,
                    "✓ The roll is complete",
                    [format!("{done} All cordons, taints and size changes are undone."), offer],
                ),
                Ending::Partial => say(
                    Tone::Warning,
                    "The roll ended with work left",
                    [format!("{done} {}.", list(unfinished, 2)), offer],
                ),
                Ending::Aborted => say(
                    Tone::Warning,
                    "The roll is aborted and cleaned up",
                    [
                        format!(
                            "{done} {}",
                            list(roll.leftovers.iter().cloned().chain(roll.pins()), 2)
                        ),
                        offer,
                    ],
                ),
            }
        }
        None if offer.is_empty() && left.is_empty() && !due.not_included.is_empty() => say(
            Tone::Plain,
            "Nothing to roll, but the status of some Nodes is not known",
            [
                due.not_included[0].clone(),
                "Select a Node, then press D to drain it or X to cordon it.".to_owned(),
            ],
        ),
        None if offer.is_empty() && left.is_empty() => say(
            Tone::Good,
            "✓ Nothing to roll",
            ["Every selected machine is up to date.".to_owned()],
        ),
        None if offer.is_empty() => {
            say(Tone::Warning, "Nothing can be rolled", [staying.unwrap_or_default()])
        }
        None => say(Tone::Prompt, "Nothing has been changed", [offer, staying.unwrap_or_default()]),
    }
}

fn rolling(app: &App, roll: &Roll) -> Sentence {
    let snapshot = &*app.snapshot;
    let key = |text: &str| if snapshot.read_only { String::new() } else { text.to_owned() };
    let driver = &roll.driver_settings.driver;
    let held = roll
        .hold
        .as_ref()
        .map(|hold| format!("It was on hold: {}.", hold.headline))
        .unwrap_or_default();
    match &snapshot.lease_state {
        LeaseState::Vacant => {
            let why = roll.stopped.as_ref().map_or(String::new(), |reason| format!(" ({reason})"));
            let title = "A roll is unfinished, and nobody is driving";
            return say(
                Tone::Warning,
                title,
                [
                    format!(
                        "{driver} stopped{why}. {}",
                        key("Press n to resume it, or a to abort it.")
                    ),
                    held,
                ],
            );
        }
        LeaseState::Theirs { holder, silent_for: Some(silence), .. } => {
            let title =
                format!("{} has not renewed the lease for {}", holder.person, span(*silence));
            return say(
                Tone::Bad,
                title,
                [format!("The lease has expired. {}", key("Press t to take over.")), held],
            );
        }
        _ => {}
    }
    if let Some(hold) = &roll.hold {
        let (tone, word) = if hold.cause == Cause::Window {
            (Tone::Warning, "Hold")
        } else {
            (Tone::Bad, "✗ Hold")
        };
        let lines =
            [hold.detail.clone(), hold.caution.clone().unwrap_or_default(), hold.remedy.clone()];
        return Sentence {
            fix: hold.fix.clone(),
            ..say(tone, format!("{word}: {}", hold.headline), lines)
        };
    }
    if let Some(by) = &roll.paused_by {
        return say(
            Tone::Warning,
            format!("Paused by {by}"),
            [format!("Nothing new starts. {}", key("Press space to resume.")), in_flight(roll)],
        );
    }
    let mut waits: Vec<_> = snapshot.waits.iter().collect();
    waits.sort_by_key(|wait| !wait.blocked);
    let also = |waits: &[&Wait]| match waits {
        [] => String::new(),
        more => format!("Also waiting: {}.", list(more.iter().map(|wait| &wait.headline), 2)),
    };
    match (
        app.approval().filter(|_| !snapshot.read_only),
        snapshot.approvals.first(),
        waits.split_first(),
    ) {
        (Some(approval), ..) => {
            let title = if approval.needs_second {
                format!("Press n to give {driver} a second approval: {}", approval.action)
            } else {
                format!("Press n to {}", approval.action)
            };
            say(Tone::Prompt, title, [approval.effects.join(" "), also(&waits)])
        }
        (_, _, Some((wait, others))) => {
            let tone = if wait.blocked { Tone::Warning } else { Tone::Plain };
            Sentence {
                fix: wait.fix.clone(),
                ..say(tone, wait.sentence(), [wait.detail_with_time(app.now), also(others)])
            }
        }
        (_, Some(approval), _) if approval.needs_second => {
            let how =
                "Someone with a different Kubernetes identity must press n in `rollcage watch`."
                    .to_owned();
            say(
                Tone::Prompt,
                format!("Waiting for a second approval to {}", approval.action),
                [how],
            )
        }
        (_, Some(approval), _) => say(
            Tone::Plain,
            format!("Waiting for {driver} to {}", approval.action),
            [approval.effects.join(" ")],
        ),
        (_, None, None) => say(Tone::Plain, "Reading the current state before continuing", []),
    }
}

fn scheduled_pause(roll: &Roll, drives: bool) -> Option<String> {
    let by = roll.pause_scheduled_by.as_ref()?;
    let machines =
        Some(list(roll.machine_runs().map(|(_, it)| it.id()), 3)).filter(|it| !it.is_empty());
    let after = machines.unwrap_or("the group's clean-up".to_owned());
    Some(format!(
        "The roll pauses after {after}{}",
        if drives { "; F cancels that.".to_owned() } else { format!(", as {by} asked.") }
    ))
}

/// Explains why more machines are in progress than `maxSurge` suggests. It names them as the timeline does.
fn early_surge(roll: &Roll) -> Option<String> {
    let name = |it: &MachineRun| {
        it.selected.node.as_ref().map_or(it.id().to_string(), ToString::to_string)
    };
    let (next, last) = roll
        .machine_runs()
        .find_map(|(run, next)| Some((next, run.machine_run(next.predecessor.as_ref()?)?)))?;
    Some(format!(
        "{} surges early, and is drained only after {} has finished.",
        name(next),
        name(last)
    ))
}

/// Explains a machine that the roll did not start with.
fn added_machine(roll: &Roll) -> Option<String> {
    let mut due = roll
        .groups
        .iter()
        .flat_map(|run| run.machines.added.iter().filter(|it| run.is_due(&it.instance)));
    due.next().map(|it| format!("{} has joined the roll: {}.", it.instance, it.reason))
}

fn in_flight(roll: &Roll) -> String {
    match &roll.in_flight()[..] {
        [] => "Nothing is in progress.".to_owned(),
        some => format!("Still in progress: {}.", list(some, 4)),
    }
}
