//! The detail page of a machine: why it is outdated, its stages, its pods and its events.

use jiff::Timestamp;

use super::{Page, group, pod, stage};
use crate::{
    cockpit::{roll::app::App, shell::theme},
    driver::Details,
    fleet::{GroupName, GroupStatus, InstanceId, InstanceStatus, span},
};

/// Returns the short page that is shown in the pane below the lists.
pub fn summary(app: &App) -> Page {
    let mut page = Page {
        title: app.instance().map_or("Detail", |each| each.id.name()).to_owned(),
        ..Page::default()
    };
    if let Some((owner, each)) = app.machine() {
        facts(&mut page, app, owner, each);
        page.push("");
    }
    app.group().inspect(|each| group::facts(&mut page, app, each));
    page
}

fn joined<const N: usize>(parts: [Option<&str>; N]) -> String {
    parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ")
}

fn expiry(at: Timestamp, app: &App) -> String {
    let date = at.to_zoned(app.zone.clone()).strftime("%Y-%m-%d %H:%M");
    match at.duration_since(app.now) {
        left if left.as_hours() >= 48 => format!("{date}, in {} days", left.as_hours() / 24),
        left if left.is_positive() => format!("{date}, in {}", span(left)),
        _ => date.to_string(),
    }
}

fn facts(page: &mut Page, app: &App, group: &GroupStatus, each: &InstanceStatus) {
    page.labelled("Status", theme::status(each.status));
    page.fact("Reason", &each.reason);
    for (index, line) in each.differences.iter().enumerate() {
        page.fact(if index == 0 { "Differs" } else { "" }, line);
    }
    let left = app
        .snapshot
        .roll
        .iter()
        .flat_map(|roll| &roll.skipped)
        .find(|left| left.instance == each.id);
    left.inspect(|left| page.fact("Skipped", &left.reason));
    let unjoined = if app.replay_position().is_some() { "" } else { "none" };
    page.fact("Node", each.node.as_ref().map_or(unjoined, AsRef::as_ref));
    let health = each.ready.map(|_| each.health.describe());
    page.fact(
        "",
        joined([health.as_deref(), Some(&each.roles.join(", ")), each.kubelet_version.as_deref()]),
    );
    page.fact(
        "Machine",
        joined([
            each.machine_type.as_deref(),
            Some(&each.state),
            each.protected.then_some("protected"),
        ]),
    );
    page.fact("Removal", each.disruption.as_deref().unwrap_or_default());
    page.fact("Expires", each.expires.map(|at| expiry(at, app)).unwrap_or_default());
    page.fact("vmId", each.id.vm_id().filter(|_| !group.is_node_pool()).unwrap_or_default());
    page.fact("Image", each.node_image.as_deref().unwrap_or_default());
    page.fact("Zone / IP", joined([Some(&each.zone), each.private_ip.as_deref()]));
}

pub fn fill(
    page: &mut Page,
    app: &App,
    group: &GroupName,
    id: &InstanceId,
    details: Option<&Details>,
) {
    page.title = format!("Machine {id} of {group}");
    let machine_runs = app
        .snapshot
        .roll
        .iter()
        .flat_map(|roll| roll.all_machine_runs())
        .map(|(_, machine_run)| machine_run);
    let machine_runs: Vec<_> = machine_runs.filter(|machine_run| machine_run.id() == id).collect();
    let mut all = app
        .snapshot
        .groups
        .iter()
        .flat_map(|owner| owner.instances.iter().map(move |each| (owner, each)));
    match (all.find(|(_, each)| each.id == *id), machine_runs.last()) {
        (Some((owner, each)), _) => facts(page, app, owner, each),
        (None, Some(machine_run)) => {
            page.fact("Status", machine_run.result());
            page.fact("Reason", &machine_run.selected.reason);
            page.fact("Node", machine_run.selected.node.as_ref().map_or("", AsRef::as_ref));
        }
        (None, None) => page.aside("The cloud does not list this machine."),
    }
    let replacement =
        machine_runs.last().and_then(|machine_run| machine_run.replacement.machine.as_ref());
    replacement.inspect(|new| page.fact("Successor", new.name()));
    if machine_runs.iter().any(|machine_run| !machine_run.progress.spans.is_empty()) {
        page.heading("Stages");
        machine_runs.iter().for_each(|machine_run| stage::list(page, app, group, machine_run));
    }
    pod::list(page, app, details);
    machine_runs.iter().for_each(|machine_run| stage::hooks(page, machine_run, None));
    page.timeline_events(app, |timeline_event| timeline_event.instance.as_ref() == Some(id));
    page.logs(app, details, |entry| {
        [Some(id), replacement].into_iter().flatten().any(|id| mentions(&entry.text, id))
            || entry.is_trouble
    });
}

/// Returns true if `text` contains the machine's name as a whole word, so that `nodes_1` does not
/// match `nodes_12`.
fn mentions(text: &str, id: &InstanceId) -> bool {
    text.split([' ', ',', ':']).any(|word| word.eq_ignore_ascii_case(id.name()))
}
