//! Finds the ways in which AWS could terminate a machine of a group, with no drain, during a roll.

use super::{describe::one_group, groups::balancers_of};
use crate::{
    cloud::aws::{clients::Clients, faults::reading},
    fleet::{Fault, Group, list},
};

/// Returns a warning for each hazard. An error says what could not be read.
pub async fn read(clients: &Clients, group: &Group) -> Result<Vec<Result<String, String>>, Fault> {
    let (name, id, client) = (&group.name, group.id.as_ref(), &clients.once.groups);
    let (found, policies, actions) = tokio::join!(
        one_group(clients, id),
        client.describe_policies().auto_scaling_group_name(id).send(),
        client.describe_scheduled_actions().auto_scaling_group_name(id).send(),
    );
    let found = found?;
    let runs = |process| {
        found.suspended_processes().iter().all(|each| each.process_name() != Some(process))
    };
    let checks_balancers = found.health_check_type().is_some_and(|kinds| kinds.contains("ELB"))
        && !balancers_of(&found).is_empty()
        && runs("ReplaceUnhealthy")
        && runs("HealthCheck");
    let health = checks_balancers.then(|| Ok(format!(
        "{name} has HealthCheckType: ELB. rollcage deregisters each machine before it drains it, and AWS may take that machine for unhealthy and terminate it. To rule that out, suspend the process ReplaceUnhealthy during the roll."
    )));
    let policies = policies.map_err(reading("autoscaling:DescribePolicies")).map(|reply| {
        let enabled = reply.scaling_policies().iter().filter(|each| each.enabled() != Some(false));
        list(enabled.filter_map(|each| each.policy_name()), 3)
    });
    let actions = actions.map_err(reading("autoscaling:DescribeScheduledActions")).map(|reply| {
        list(
            reply
                .scheduled_update_group_actions()
                .iter()
                .filter_map(|each| each.scheduled_action_name()),
            3,
        )
    });
    let scalers = [
        ("scaling policies", "AlarmNotification", policies),
        ("scheduled actions", "ScheduledActions", actions),
    ];
    let scalers = scalers.into_iter().filter(|(_, process, _)| runs(process)).filter_map(|(what, process, names)| match names {
        Ok(names) if names.is_empty() => None,
        Ok(names) => Some(Ok(format!(
            "{name} has {what} ({names}). If one scales the group in during the roll, AWS terminates a machine with no drain. To rule that out, suspend the process {process} during the roll."
        ))),
        Err(fault) => Some(Err(format!("whether {name} has {what} ({})", fault.message.trim_end_matches('.')))),
    });
    Ok(health.into_iter().chain(scalers).collect())
}
