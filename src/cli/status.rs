//! The read-only commands: `status` and `validate`.

use serde_json::json;

use super::{
    args::{Format, StatusFlags, ValidateFlags},
    cluster_status::ClusterStatus,
    failure::{CommandResult, Exit, Failure},
    output::{describe, json, say, table, warn},
    wiring::Config,
};
use crate::{
    cluster::Listing,
    driver::Setup,
    fleet::{GroupStatus, Status, UpdateCriteria, count, group_statuses, list},
    roll::{self, FailureKind},
};

pub fn group_table(groups: &[GroupStatus], with_nodes: bool) {
    let header = [
        "NAME",
        "ROLE",
        "STATUS",
        "NEEDUPDATE",
        "CURRENT",
        "MIN",
        "TARGET",
        "MAX",
        "NODES",
        "HEALTH",
    ];
    let columns = header.len() - if with_nodes { 0 } else { 2 };
    let row = |group: &GroupStatus| {
        let joined = group.instances.iter().filter(|each| each.node.is_some()).count();
        let (stale, current) =
            (group.count(Status::is_stale), group.count(|status| status == Status::UpToDate));
        let numbers =
            [stale, current, group.min as usize, group.target as usize, group.max as usize, joined];
        let health = Some(group.health.troubles().join(", "))
            .filter(|it| !it.is_empty())
            .unwrap_or("ok".to_owned());
        let words = [group.name.to_string(), group.role.to_string(), group.status.to_string()];
        words
            .into_iter()
            .chain(numbers.map(|number| number.to_string()))
            .chain([health])
            .take(columns)
            .collect()
    };
    table(&header[..columns], groups.iter().map(row));
}

pub async fn status(config: &Config, flags: &StatusFlags) -> CommandResult {
    let status = ClusterStatus::read(config).await?;
    let (ClusterStatus { location, groups, summary, .. }, exit) =
        (&status, status.exit(flags.exit_code));
    summary.warnings.iter().for_each(warn);
    if flags.exit_code && !summary.has_drift && summary.unknown > 0 {
        warn(format!(
            "warning: the status of {} is Unknown, which does not count as drift.",
            count(summary.unknown, "machine")
        ));
    }
    if config.format == Format::Json {
        json(&status.json());
        return Ok(exit);
    }
    say(format!("Cluster {}", describe(location)));
    if let Ok(Some(roll)) = &summary.roll {
        say(format!("Roll {} is unfinished: {}.", roll.id, roll.in_full()));
    }
    say("");
    group_table(groups, !config.driver_settings.cloud_only);
    say("");
    let or_dash =
        |value: Option<String>| value.filter(|value| !value.is_empty()).unwrap_or("-".to_owned());
    let instances =
        groups.iter().flat_map(|group| group.instances.iter().map(move |each| (group, each)));
    let has_expiry = instances.clone().any(|(_, each)| each.expires.is_some());
    let rows = instances.map(|(group, each)| {
        let mut row = vec![
            or_dash(each.id.node_uid().is_none().then(|| each.id.to_string())),
            group.name.to_string(),
            or_dash(each.node.as_ref().map(ToString::to_string)),
            or_dash(Some(each.roles.join(","))),
            or_dash(each.machine_type.clone()),
            or_dash(each.private_ip.clone()),
            or_dash(Some(each.zone.clone())),
            or_dash(Some(each.state.clone() + if each.protected { ",protected" } else { "" })),
            each.status.to_string(),
            or_dash(each.node.as_ref().map(|_| each.health.in_brief())),
        ];
        row.extend(has_expiry.then(|| or_dash(each.expires.map(|at| at.to_string()))));
        row.push(each.reason.clone());
        row
    });
    let header =
        ["ID", "GROUP", "NODE", "ROLES", "TYPE", "PRIVATE-IP", "ZONE", "STATE", "STATUS", "HEALTH"];
    table(
        &header
            .into_iter()
            .chain(has_expiry.then_some("EXPIRES"))
            .chain(["REASON"])
            .collect::<Vec<_>>(),
        rows,
    );
    let troubled = groups
        .iter()
        .flat_map(|group| &group.instances)
        .filter(|each| each.health.worst().is_some());
    for (number, each) in troubled.enumerate() {
        if number == 0 {
            say("");
        }
        say(format!("{} is {}", each.node.clone().unwrap_or_default(), each.health.describe()));
    }
    for each in groups.iter().flat_map(|group| &group.instances) {
        if let Some(why) = &each.disruption {
            say(format!("Karpenter is removing {}: {why}", each.id));
        }
    }
    for group in groups {
        group
            .managed_by
            .inspect(|manager| warn(format!("note: {} is managed by {manager}.", group.name)));
        if let Some(pool) = &group.pool {
            say(format!(
                "Pool {} is {}: Kubernetes {}, node image {}",
                group.name, pool.state, pool.version, pool.node_image
            ));
        }
        if let Some(node_group) = &group.node_group {
            say(format!("Node group {} is {}: {}", group.name, node_group.status, group.spec));
        }
        for note in group.notes.iter().chain(&group.unread) {
            warn(format!("note: {}: {note}", group.name));
        }
    }
    Ok(exit)
}

pub async fn validate(config: &Config, setup: &Setup, flags: &ValidateFlags) -> CommandResult {
    let deadline = setup.clock.now() + jiff::SignedDuration::from(flags.wait);
    let (mut clean, mut has_warned) = (0, false);
    let (groups, failures) = loop {
        let pass = async {
            let (fleet, cluster) = config.read(setup, &[Listing::Nodes, Listing::Pods]).await?;
            let fleet = fleet.complete()?;
            config.settings_warning(&fleet).filter(|_| !has_warned).inspect(|it| warn(it));
            has_warned = true;
            let mut failures = roll::validate(&fleet, &cluster);
            roll::excuse_workers(&mut failures, &fleet, flags.max_unready_nodes);
            failures.extend(roll::other_nodes_not_ready(&fleet, &cluster));
            failures.extend(roll::missing_groups(&fleet, &config.defined_groups));
            Ok::<_, Failure>((
                group_statuses(&fleet, &cluster, &UpdateCriteria::default()),
                failures,
            ))
        };
        let pass = pass.await;
        clean = if pass.as_ref().is_ok_and(|(_, failures)| failures.is_empty()) {
            clean + 1
        } else {
            0
        };
        if clean >= flags.count.max(1) || (clean == 0 && setup.clock.now() >= deadline) {
            break pass?;
        }
        match pass {
            Ok((_, failures)) if clean == 0 => {
                warn(format!("Not valid yet: {}.", list(failures, 2)))
            }
            Ok(_) => {
                warn(format!("Validation has passed {clean} of {} times in a row.", flags.count))
            }
            Err(failure) => warn(failure.message),
        }
        setup.clock.sleep(flags.interval.0).await;
    };
    report_validation(config, setup, &groups, &failures);
    Ok(if failures.is_empty() { Exit::Done } else { Exit::Failed })
}

fn report_validation(
    config: &Config,
    setup: &Setup,
    groups: &[GroupStatus],
    failures: &[roll::Failure],
) {
    let joined = groups.iter().flat_map(|group| {
        group.instances.iter().filter_map(move |each| Some((group, each, each.node.as_ref()?)))
    });
    let readiness = |ready: Option<bool>| if ready == Some(true) { "True" } else { "False" };
    if config.format == Format::Json {
        let nodes = joined.map(|(group, each, name)| json!({"name": name, "zone": each.zone, "role": group.role, "status": readiness(each.ready)}));
        json(
            &json!({"cluster": setup.location.cluster, "failures": failures, "nodes": nodes.collect::<Vec<_>>()}),
        );
        return;
    }
    group_table(groups, true);
    say("");
    table(
        &["NODE", "ROLE", "READY"],
        joined.map(|(group, each, name)| {
            vec![name.to_string(), group.role.to_string(), readiness(each.ready).to_owned()]
        }),
    );
    say("");
    if failures.is_empty() {
        say(format!("Cluster {} is valid.", setup.location.cluster));
        return;
    }
    let kind = |kind: FailureKind| format!("{kind:?}");
    table(
        &["KIND", "NAME", "MESSAGE"],
        failures.iter().map(|each| vec![kind(each.kind), each.name.clone(), each.message.clone()]),
    );
    say("");
    say(format!(
        "Cluster {} is not valid: {}.",
        setup.location.cluster,
        count(failures.len(), "failure")
    ));
}
