//! Reads one cluster's Auto Scaling groups and their machines.

use aws_sdk_autoscaling::types::{self as asg, AutoScalingGroup};
use futures::{StreamExt, stream};

use super::{
    activities,
    describe::{machines_matching, one_group, warm_pool},
    drift::{Cache, Resolver, Wanted},
    instances::{instances_of, lifecycle},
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
        AccountId, Balancer, ClusterName, Fault, FaultKind, Group, Instance, Manager, Process,
    },
};

/// How many groups are read concurrently.
const CONCURRENT_READS: usize = 4;
const PROCESSES: [Process; 4] =
    [Process::Launch, Process::Terminate, Process::AddToLoadBalancer, Process::ZoneRebalance];

/// Reads only the group's sizes and the lifecycle states of its machines, in one call.
pub async fn read_size(clients: &Clients, name: &str) -> Result<Group, Fault> {
    let group = one_group(clients, name).await?;
    let member = |each: &asg::Instance| Instance {
        lifecycle: lifecycle(each.lifecycle_state().map_or("", |state| state.as_str()), false),
        ..Instance::unknown(each.instance_id().unwrap_or_default().into())
    };
    Ok(Group {
        instances: group.instances().iter().map(member).collect(),
        ..with_sizes_only(&group)?
    })
}

fn with_sizes_only(group: &AutoScalingGroup) -> Result<Group, Fault> {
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
    let mut machines = machines_matching(clients, "instance-id", ids).await?;
    machines.extend(machines_matching(clients, &format!("tag:{DETACHED}"), names).await?);

    let mut resolver = Resolver::new(clients, cache);
    let mut groups = Vec::new();
    for (group, members) in found.iter().zip(listed) {
        let wanted = resolver.wanted(group).await?;
        let mut read = without_machines(group, &wanted)?;
        read.instances = instances_of(&read, &members, &machines, &wanted, &resolver).await;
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

fn without_machines(group: &AutoScalingGroup, wanted: &Wanted) -> Result<Group, Fault> {
    let (tags, id) = (Tags::of(group), group.auto_scaling_group_name().unwrap_or_default());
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
        ..with_sizes_only(group)?
    })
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
