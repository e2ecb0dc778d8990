//! The Describe calls for one group, its warm pool and its machines.

use std::collections::{BTreeMap, BTreeSet};

use aws_sdk_autoscaling::types::{self as asg, AutoScalingGroup};
use aws_sdk_ec2::types::{self as ec2, Filter};

use crate::{
    cloud::aws::{clients::Clients, faults::reading},
    fleet::{Fault, FaultKind},
};

/// EC2 accepts at most this many values in a filter.
const FILTER_VALUES: usize = 200;

/// By instance ID.
pub type Machines = BTreeMap<String, ec2::Instance>;

pub async fn one_group(clients: &Clients, name: &str) -> Result<AutoScalingGroup, Fault> {
    let request = clients.read.groups.describe_auto_scaling_groups().auto_scaling_group_names(name);
    let found = request.send().await.map_err(reading("autoscaling:DescribeAutoScalingGroups"))?;
    found
        .auto_scaling_groups
        .unwrap_or_default()
        .pop()
        .ok_or_else(|| Fault::new(FaultKind::NotFound, format!("group {name} is gone")))
}

/// Reads the machines that match a filter. A filter is used even for IDs, because asking directly
/// for an ID that EC2 does not know yet fails the whole call.
pub async fn machines_matching(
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

pub async fn warm_pool(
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
    let members: BTreeSet<_> = group.instances().iter().map(|each| each.instance_id()).collect();
    warm.retain(|each| !members.contains(&each.instance_id()));
    Ok(warm)
}
