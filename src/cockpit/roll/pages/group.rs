//! The detail page of a group: why it is outdated, its maxSurge and maxUnavailable, its machines,
//! and the cloud's recent activity.

use std::collections::BTreeMap;

use ratatui::style::Stylize;

use super::Page;
use crate::{
    cockpit::{
        roll::{app::App, selectable::SelectableItem},
        shell::{
            names::fit_apart,
            theme::{self, text},
        },
    },
    driver::Details,
    fleet::{GroupName, GroupStatus, Status, count},
};

const MACHINES_LISTED: usize = 100;

pub fn facts(page: &mut Page, app: &App, group: &GroupStatus) {
    page.fact("Group", format!("{} ({})", group.cloud_name, group.role));
    // A replay cannot show the size, because the journal does not record the minimum and maximum.
    if app.replay_position().is_none() {
        page.fact("Size", format!("min {}, target {}, max {}", group.min, group.target, group.max));
    }
    page.fact("Health", group.health.troubles().join(", "));
    group.managed_by.inspect(|manager| page.fact("Managed", format!("by {manager}")));
    if let Some(pool) = &group.pool {
        page.fact("Pool", format!("{}, Kubernetes {}", pool.state, pool.version));
        page.fact("", &pool.node_image);
    }
    group.node_group.as_ref().inspect(|it| page.fact("In EKS", &it.status));
    group.notes.iter().for_each(|note| page.fact("Note", note));
    group.unread.iter().for_each(|unread| page.fact("Unknown", unread));
}

pub fn fill(page: &mut Page, app: &App, name: &GroupName, details: Option<&Details>) {
    page.title = format!("Group {name}");
    let Some(group) = app.snapshot.groups.iter().find(|group| group.name == *name) else {
        return page.aside("The cloud no longer lists this group.");
    };
    page.labelled("Status", theme::status(group.status));
    let mut reasons = BTreeMap::<_, usize>::new();
    for each in group.instances.iter().filter(|each| each.status != Status::UpToDate) {
        *reasons.entry((&each.reason, &each.differences)).or_default() += 1;
    }
    for ((reason, differences), machines) in reasons.into_iter().take(5) {
        page.fact("Why", format!("{}: {reason}", count(machines, "machine")));
        differences.iter().for_each(|line| page.fact("", line));
    }
    page.fact("Spec", &group.spec);
    facts(page, app, group);
    if let Some(part) = app.selection_of(name).filter(|part| !part.is_delegated()) {
        let allowance = part.allowance(&app.snapshot.driver_settings);
        page.fact(
            "Limits",
            format!("maxSurge {}, maxUnavailable {}", allowance.surge, allowance.unavailable),
        );
    }
    let passing: Vec<_> = app.machines_of(Some(group)).into_iter().map(|(_, each)| each).collect();
    let all = count(group.instances.len(), "machine");
    page.heading(if app.filter.is_empty() {
        all
    } else {
        format!("{} of {all} match /{}", passing.len(), app.filter)
    });
    let listed = &passing[..passing.len().min(MACHINES_LISTED)];
    let names = listed.iter().map(|each| each.node.as_ref().map_or("-", AsRef::as_ref));
    let nodes = fit_apart(names.clone(), names.map(str::len).max().unwrap_or(0).min(60));
    for (each, node) in listed.iter().zip(nodes) {
        let target = SelectableItem::Machine { group: name.clone(), instance: each.id.clone() };
        page.link(
            vec![
                text(format!("{node} ")),
                theme::status(each.status),
                text(format!("  {}", each.id)).dim(),
            ],
            target,
        );
    }
    if listed.len() < passing.len() {
        page.aside("The other machines are listed on the main screen.");
    }
    page.logs(app, details, |_| true);
}
