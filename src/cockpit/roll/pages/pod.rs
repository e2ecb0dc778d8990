//! The list of a machine's pods, and the page of one pod with its containers. Both show how far an
//! eviction is.

use ratatui::{style::Stylize, text::Span};

use super::{Page, pod_text::why_unread};
use crate::{
    cockpit::{
        roll::{
            app::App,
            selectable::{PodText, SelectableItem},
        },
        shell::{
            names::fit_apart,
            theme::{Tone, text, time_of_day},
        },
    },
    driver::{Details, Subject},
    fleet::{ContainerEnd, ContainerState, PodRef, age, count},
    roll::{MoveState, PodMove},
};

pub const PODS_ARE_STALE: &str = "Unknown, because the list of pods is stale.";
const NAME_WIDTH: usize = 42;

fn state(way: MoveState) -> Span<'static> {
    let (tone, words) = match way {
        MoveState::Rejected => (Tone::Bad, "✗ refused"),
        MoveState::Waiting => (Tone::Warning, "! waiting"),
        MoveState::Evicting => (Tone::Prompt, "▸ evicting"),
        MoveState::Evicted => (Tone::Prompt, "◇ evicted"),
        MoveState::Starting => (Tone::Prompt, "▸ starting"),
        MoveState::Moved => (Tone::Good, "✓ moved"),
        MoveState::Running => (Tone::Plain, "○ running"),
        MoveState::Stays => (Tone::Plain, "- stays"),
    };
    tone.paint(format!("{words:<11}"))
}

pub fn list(page: &mut Page, app: &App, details: Option<&Details>) {
    if app.snapshot.has_stale_pods() {
        page.heading("Pods");
        return page.push(vec!["? ".into(), Tone::Warning.paint(PODS_ARE_STALE)]);
    }
    let Some(Details { subject: Subject { group, instance: Some(instance), .. }, pods, .. }) =
        details.filter(|each| !each.pods.is_empty())
    else {
        return;
    };
    page.heading(count(pods.len(), "pod"));
    for (each, row) in pods.iter().zip(rows(pods, NAME_WIDTH)) {
        page.link(
            row,
            SelectableItem::Pod {
                group: group.clone(),
                instance: instance.clone(),
                pod: each.pod.clone(),
            },
        );
    }
}

/// A row for each pod, with its name in at most `most` columns.
pub fn rows(pods: &[PodMove], most: usize) -> Vec<Vec<Span<'static>>> {
    let names: Vec<_> = pods.iter().map(|each| each.pod.name.to_string()).collect();
    let width = names.iter().map(|name| name.len()).max().unwrap_or(0).min(most);
    let row = |(each, name): (&PodMove, String)| {
        vec![state(each.way), text(name + " "), text(&each.why).dim()]
    };
    pods.iter().zip(fit_apart(names.iter().map(String::as_str), width)).map(row).collect()
}

pub fn fill(
    page: &mut Page,
    app: &App,
    target: &SelectableItem,
    pod: &PodRef,
    details: Option<&Details>,
) {
    page.title = format!("Pod {}", pod.name);
    let moved = details.and_then(|details| details.pods.iter().find(|each| each.pod == *pod));
    if let Some(each) = moved {
        page.labelled("State", state(each.way));
        page.fact("", &each.why);
        page.fact("Owner", each.owner.as_ref().map_or("none".to_owned(), ToString::to_string));
        each.evicted_at.inspect(|at| page.fact("Evicted", time_of_day(*at, &app.zone)));
        page.fact("Fix", each.fix.as_deref().unwrap_or_default());
        page.fix.clone_from(&each.fix);
    }
    let description = app.pod_description();
    if let Some(it) = description {
        let parts = [
            Some(it.phase.clone()),
            it.node.as_ref().map(|node| format!("on {node}")),
            it.address.clone(),
            it.created.map(|at| format!("{} old", age(app.now.duration_since(at)))),
        ];
        page.fact("Phase", parts.into_iter().flatten().collect::<Vec<_>>().join(", "));
        page.fact(
            "",
            if it.uid == pod.uid { "" } else { "This is a newer pod with the same name." },
        );
    }
    page.fact("UID", description.map_or(&pod.uid, |it| &it.uid));
    let link = |page: &mut Page, row, text| {
        if let Some(it) = target.with_text(text) {
            page.link(row, it);
        }
    };
    match description {
        _ if app.replay_position().is_some() => {}
        None => page.push(vec!["".into(), why_unread(app)]),
        Some(it) => {
            page.heading(count(it.containers.len(), "container"));
            for each in &it.containers {
                let log = |previous| PodText::Log { container: Some(each.name.clone()), previous };
                let name =
                    text(format!("{}{}  ", each.name, if each.is_init { " (init)" } else { "" }))
                        .bold();
                link(
                    page,
                    vec![
                        name,
                        container_state(app, &each.state),
                        text(format!(", {}", count(each.restarts as usize, "restart"))),
                    ],
                    log(false),
                );
                page.fact("  Image", &each.image);
                if let ContainerState::Waiting { message: Some(message), .. } = &each.state {
                    page.fact("  Why", message);
                }
                if let Some(end) = &each.last_end {
                    link(
                        page,
                        vec![format!("{:10}", "  Before").dim(), text(ending(app, end))],
                        log(true),
                    );
                }
            }
        }
    }
    let successor =
        moved.and_then(|each| each.successor.as_ref()).filter(|it| it.pod.name != pod.name);
    if let (Some(successor), SelectableItem::Pod { group, instance, .. }) =
        (successor, target.clone())
    {
        page.link(
            vec![text(format!("Its replacement, {}", successor.pod.name))],
            SelectableItem::Pod { group, instance, pod: successor.pod.clone() },
        );
    }
    page.logs(app, details, |_| true);
}

fn ending(app: &App, end: &ContainerEnd) -> String {
    let ago =
        end.at.map(|at| format!(", {} ago", age(app.now.duration_since(at)))).unwrap_or_default();
    format!("{}, exit code {}{ago}", end.reason, end.exit_code)
}

fn container_state(app: &App, state: &ContainerState) -> Span<'static> {
    match state {
        ContainerState::Unreported => "? not started".dim(),
        ContainerState::Waiting { reason, .. } => Tone::Warning.paint(format!("! {reason}")),
        ContainerState::Running { is_ready, since } => {
            let time = since
                .map(|at| format!(" for {}", age(app.now.duration_since(at))))
                .unwrap_or_default();
            if *is_ready {
                Tone::Good.paint(format!("✓ Running{time}"))
            } else {
                Tone::Warning.paint(format!("! Running{time}, not ready"))
            }
        }
        ContainerState::Ended(end) if end.exit_code == 0 => text(format!("- {}", ending(app, end))),
        ContainerState::Ended(end) => Tone::Bad.paint(format!("✗ {}", ending(app, end))),
    }
}
