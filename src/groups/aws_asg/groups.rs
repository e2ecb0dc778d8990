//! Reads one cluster's Auto Scaling groups and their machines.

use std::collections::BTreeMap;

use aws_sdk_autoscaling::types::{self as asg, AutoScalingGroup};
use aws_sdk_ec2::types::{self as ec2, Filter};
use futures::{StreamExt, stream};
use jiff::SignedDuration;

use super::{
    activities,
    drift::{Cache, Launched, Resolver, Source, Wanted},
    kind::{BACKEND, CAPABILITIES, KIND},
};
use crate::{
    cloud::aws::{
        clients::Clients,
        faults::reading,
        listing::{account_of, all_groups},
        tags::{DETACHED, Tags},
    },
    fleet::{
        AccountId, Balancer, ClusterName, Drift, Fault, FaultKind, Group, Instance, Lifecycle,
        Manager, Process, Protection,
    },
};

/// EC2 accepts at most this many values in a filter.
const FILTER_VALUES: usize = 200;
/// How many groups are read concurrently.
const CONCURRENT_READS: usize = 4;
const PROCESSES: [Process; 4] =
    [Process::Launch, Process::Terminate, Process::AddToLoadBalancer, Process::ZoneRebalance];

type Machines = BTreeMap<String, ec2::Instance>;

pub async fn one_group(clients: &Clients, name: &str) -> Result<AutoScalingGroup, Fault> {
    let request = clients.read.groups.describe_auto_scaling_groups().auto_scaling_group_names(name);
    let found = request.send().await.map_err(reading("autoscaling:DescribeAutoScalingGroups"))?;
    found
        .auto_scaling_groups
        .unwrap_or_default()
        .pop()
        .ok_or_else(|| Fault::new(FaultKind::NotFound, format!("group {name} is gone")))
}

/// Reads only the group's sizes and the lifecycle states of its machines, in one call.
pub async fn read_size(clients: &Clients, name: &str) -> Result<Group, Fault> {
    let group = one_group(clients, name).await?;
    let member = |each: &asg::Instance| Instance {
        lifecycle: lifecycle(each.lifecycle_state().map_or("", |state| state.as_str()), false),
        ..Instance::unknown(each.instance_id().unwrap_or_default().into())
    };
    Ok(Group { instances: group.instances().iter().map(member).collect(), ..sized(&group)? })
}

fn sized(group: &AutoScalingGroup) -> Result<Group, Fault> {
    let id = group.auto_scaling_group_name().unwrap_or_default();
    let size = |size: Option<i32>| {
        size.and_then(|size| u32::try_from(size).ok())
            .ok_or_else(|| Fault::new(FaultKind::Unreachable, format!("AWS gave no size for {id}")))
    };
    Ok(Group {
        id: id.into(),
        min: size(group.min_size())?,
        target: size(group.desired_capacity())?,
        max: size(group.max_size())?,
        ..Group::empty(BACKEND, KIND, CAPABILITIES)
    })
}

/// Reads the cluster's groups. `account` is the AWS account that rollcage first connected to.
pub async fn read(
    clients: &Clients,
    cluster: &ClusterName,
    account: Option<&AccountId>,
    cache: &Cache,
) -> Result<Vec<Group>, Fault> {
    let mut found = all_groups(clients).await?;
    // After a new login, the credentials may be for another account that has groups with the same
    // names.
    if let Some((first, now)) =
        account.zip(found.iter().find_map(account_of)).filter(|(first, now)| *first != now)
    {
        return Err(Fault::new(
            FaultKind::LoginExpired,
            format!("the login now belongs to account {now}, and this cluster is in {first}"),
        ));
    }

    // Skip groups that are being deleted. Only those have a status.
    found.retain(|group| {
        group.status().is_none() && Tags::of(group).cluster() == Some(cluster.as_ref())
    });
    let mut listed = Vec::new();
    for group in &found {
        let mut members = group.instances().to_vec();
        members.extend(warm_pool(clients, group).await?);
        listed.push(members);
    }
    let ids = listed.iter().flatten().filter_map(|member| member.instance_id.clone()).collect();
    let names = found.iter().filter_map(|group| group.auto_scaling_group_name.clone()).collect();
    let mut machines = describe(clients, "instance-id", ids).await?;
    machines.extend(describe(clients, &format!("tag:{DETACHED}"), names).await?);

    let mut resolver = Resolver::new(clients, cache);
    let mut groups = Vec::new();
    for (group, members) in found.iter().zip(listed) {
        let wanted = resolver.wanted(group).await?;
        let mut read = bare_group(group, &wanted)?;
        read.instances = instances(&read, &members, &machines, &wanted, &resolver).await;
        groups.push(read);
    }
    stream::iter(&mut groups)
        .for_each_concurrent(CONCURRENT_READS, |group| read_optional_facts(clients, group))
        .await;
    Ok(groups)
}

pub fn balancers_of(group: &AutoScalingGroup) -> Vec<Balancer> {
    let classic = group.load_balancer_names().iter().cloned().map(Balancer::Classic);
    classic.chain(group.target_group_arns().iter().cloned().map(Balancer::TargetGroup)).collect()
}

fn bare_group(group: &AutoScalingGroup, wanted: &Wanted) -> Result<Group, Fault> {
    let (tags, id) = (Tags::of(group), group.auto_scaling_group_name().unwrap_or_default());

    let Group { min, target, max, .. } = sized(group)?;
    let is_suspended = |process: &Process| {
        group.suspended_processes().iter().any(|each| each.process_name() == Some(process.name()))
    };
    Ok(Group {
        name: tags.group_name().unwrap_or(id).into(),
        role: tags.role(),
        spec: wanted.spec(),
        template: wanted.template(),
        zones: group.availability_zones().to_vec(),
        manager: tags.manager(),
        suspended: PROCESSES.into_iter().filter(is_suspended).collect(),
        balancers: balancers_of(group),
        id: id.into(),
        short_id: None,
        machine_name_prefix: None,
        backend: BACKEND,
        kind: KIND,
        capabilities: CAPABILITIES,
        min,
        target,
        max,
        pool: None,
        label_group: None,
        node_pool: None,
        eks: None,
        external_replicas: false,
        busy: false,
        deletion_delay: SignedDuration::ZERO,
        notes: Vec::new(),
        // The caller fills in these fields.
        manager_unknown: None,
        launch_failure: None,
        unread: Vec::new(),
        instances: Vec::new(),
    })
}

async fn instances(
    group: &Group,
    members: &[asg::Instance],
    machines: &Machines,
    wanted: &Wanted,
    resolver: &Resolver<'_>,
) -> Vec<Instance> {
    let is_detached = |machine: &ec2::Instance| tag(machine, DETACHED) == Some(group.id.as_ref());
    let mut instances = Vec::new();
    for member in members {
        let Some(id) = member.instance_id() else { continue };
        let machine = machines.get(id);
        let state = member.lifecycle_state().map_or("", |state| state.as_str());
        let source = match Source::of(member.launch_configuration_name(), member.launch_template())
        {
            // The version is an alias such as `$Latest`. This tag holds the version number that the
            // alias meant when the machine was launched.
            Some(Source::Template { id, name, version }) if version.starts_with('$') => {
                let number =
                    machine.and_then(|machine| tag(machine, "aws:ec2launchtemplate:version"));
                Some(Source::Template { id, name, version: number.map_or(version, Into::into) })
            }
            other => other,
        };
        let machine_type = member
            .instance_type()
            .or(machine.and_then(|each| Some(each.instance_type()?.as_str())));
        let launched =
            Launched { source, image: machine.and_then(ec2::Instance::image_id), machine_type };
        let (drift, differences) = resolver.judge(wanted, &launched).await;
        instances.push(Instance {
            id: id.into(),
            lifecycle: match machine {
                Some(machine) if is_ending(machine) => Lifecycle::Terminating,
                // This state comes before a lifecycle hook's `Terminating:Wait`, while EC2 still runs
                // the machine.
                Some(_) if state == "Terminating" => Lifecycle::Leaving,
                _ => lifecycle(state, machine.is_some_and(is_detached)),
            },
            state: state.to_owned(),
            origin: match drift {
                Drift::Outdated(_) => resolver.origin(wanted, &launched).await,
                _ => None,
            },
            drift,
            differences,
            machine_type: machine_type.map(Into::into),
            private_ip: machine.and_then(|each| each.private_ip_address.clone()),
            zone: member.availability_zone().unwrap_or_default().to_owned(),
            weight: member.weighted_capacity().and_then(|weight| weight.parse().ok()).unwrap_or(1),
            protection: member.protected_from_scale_in().into(),
            claim: None,
            host_name: machine.and_then(host_name),
            powered_off: machine.is_some_and(is_stopped),
            model_applied: false,
            created: None,
            // A machine stays in this state until its load balancers have drained its connections.
            busy: state == "Detaching",
            provider_id: None,
        });
    }
    let is_listed = |id: &str| members.iter().any(|member| member.instance_id() == Some(id));
    let loose = machines
        .iter()
        .filter(|(id, machine)| is_detached(machine) && !is_ending(machine) && !is_listed(id));
    instances.extend(loose.map(|(id, machine)| {
        Instance {
            id: id.as_str().into(),
            lifecycle: Lifecycle::Detached,
            state: "Detached".to_owned(),
            drift: Drift::Outdated("detached".to_owned()),
            machine_type: machine.instance_type().map(|each| each.as_str().to_owned()),
            private_ip: machine.private_ip_address.clone(),
            zone: machine
                .placement()
                .and_then(|place| place.availability_zone())
                .unwrap_or_default()
                .to_owned(),
            weight: wanted.weight_of(machine.instance_type().map(|each| each.as_str())),
            claim: None,
            host_name: host_name(machine),
            powered_off: is_stopped(machine),
            differences: Vec::new(),
            origin: None,
            // Only a group's members can be protected from scale-in.
            protection: Protection::Off,
            model_applied: false,
            created: None,
            busy: false,
            provider_id: None,
        }
    }));
    instances
}

fn lifecycle(state: &str, tagged_detached: bool) -> Lifecycle {
    match state.split(':').collect::<Vec<_>>()[..] {
        ["Pending", ..] => Lifecycle::Pending,
        ["InService"] => Lifecycle::InService,
        ["Standby" | "EnteringStandby"] => Lifecycle::Standby,
        ["Terminating" | "Terminated"] | ["Warmed", "Terminating" | "Terminated", ..] => {
            Lifecycle::Terminating
        }
        ["Warmed", ..] => Lifecycle::Warm,
        ["Detaching" | "Detached"] if tagged_detached => Lifecycle::Detached,
        ["Terminating" | "Detaching" | "Detached", ..] => Lifecycle::Leaving,
        _ => Lifecycle::Other,
    }
}

fn tag<'a>(machine: &'a ec2::Instance, key: &str) -> Option<&'a str> {
    machine.tags().iter().find(|tag| tag.key() == Some(key))?.value()
}

fn host_name(machine: &ec2::Instance) -> Option<String> {
    machine.private_dns_name().filter(|name| !name.is_empty()).map(str::to_lowercase)
}

fn is_stopped(machine: &ec2::Instance) -> bool {
    machine.state().and_then(|state| state.name()) == Some(&ec2::InstanceStateName::Stopped)
}

/// Returns true if EC2 is terminating or has terminated the machine. If it was terminated directly
/// through EC2, its group shows that only a minute or two later.
fn is_ending(machine: &ec2::Instance) -> bool {
    use ec2::InstanceStateName::{ShuttingDown, Terminated};
    matches!(machine.state().and_then(|state| state.name()), Some(ShuttingDown | Terminated))
}

/// Reads the machines that match a filter. A filter is used even for IDs, because asking directly
/// for an ID that EC2 does not know yet fails the whole call.
pub async fn describe(
    clients: &Clients,
    filter: &str,
    values: Vec<String>,
) -> Result<Machines, Fault> {
    let mut machines = Machines::new();
    for some in values.chunks(FILTER_VALUES) {
        let filter = Filter::builder().name(filter).set_values(Some(some.to_vec())).build();
        let pages = clients
            .read
            .ec2
            .describe_instances()
            .filters(filter)
            .max_results(1000)
            .into_paginator();
        let reservations =
            pages.items().send().try_collect().await.map_err(reading("ec2:DescribeInstances"))?;
        let found = reservations
            .into_iter()
            .flat_map(|reservation| reservation.instances.unwrap_or_default());
        machines.extend(found.filter_map(|machine| Some((machine.instance_id.clone()?, machine))));
    }
    Ok(machines)
}

async fn warm_pool(
    clients: &Clients,
    group: &AutoScalingGroup,
) -> Result<Vec<asg::Instance>, Fault> {
    if group.warm_pool_configuration().is_none() {
        return Ok(Vec::new());
    }
    let request = clients
        .read
        .groups
        .describe_warm_pool()
        .set_auto_scaling_group_name(group.auto_scaling_group_name.clone());
    let mut warm: Vec<_> = request
        .into_paginator()
        .items()
        .send()
        .try_collect()
        .await
        .map_err(reading("autoscaling:DescribeWarmPool"))?;
    // A machine that left the warm pool between the two calls is in both lists. Keep it only once.
    warm.retain(|each| {
        group.instances().iter().all(|member| member.instance_id() != each.instance_id())
    });
    Ok(warm)
}

/// Reads whether an Instance Refresh is running and whether a launch has failed. AWS returns both
/// lists newest first, so the first few entries are enough.
async fn read_optional_facts(clients: &Clients, group: &mut Group) {
    let (client, name) = (&clients.read.groups, group.id.as_ref());
    match client
        .describe_instance_refreshes()
        .auto_scaling_group_name(name)
        .max_records(5)
        .send()
        .await
    {
        Ok(reply) => {
            let mut statuses = reply
                .instance_refreshes()
                .iter()
                .filter_map(|refresh| Some(refresh.status()?.as_str()));
            if statuses.any(|status| {
                matches!(
                    status,
                    "Pending" | "InProgress" | "Cancelling" | "RollbackInProgress" | "Baking"
                )
            }) {
                group.manager.get_or_insert(Manager::InstanceRefresh);
            }
        }
        Err(error) => {
            let fault = reading("autoscaling:DescribeInstanceRefreshes")(error);
            group.unread.push(format!(
                "Cannot check whether an Instance Refresh is running ({}).",
                fault.kind.label()
            ));
            group.manager_unknown = Some(fault);
        }
    }
    if group.shortfall() == 0 {
        return;
    }
    match activities::read(clients, &group.id).await {
        Ok(found) => group.launch_failure = activities::launch_failure(&found),
        Err(fault) => {
            group.unread.push(format!("Cannot check whether a launch has failed ({fault})."));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lifecycle_states_are_read_and_new_ones_are_not_guessed() {
        use Lifecycle::*;
        let states = [
            ("Pending:Wait", Pending),
            ("EnteringStandby", Standby),
            ("Terminating", Terminating),
            ("Terminating:Wait", Leaving),
            ("Terminating:Retained", Leaving),
            ("Warmed:Pending:Wait", Warm),
            ("Warmed:Terminating:Wait", Terminating),
            ("Detaching", Leaving),
            ("ReplacingRootVolume", Other),
        ];
        for (state, expected) in states {
            assert_eq!(lifecycle(state, false), expected, "{state}");
        }
        assert_eq!(lifecycle("Detaching", true), Detached);
    }
}
