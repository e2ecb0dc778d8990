//! Listing the region's Auto Scaling groups, whose tags say which clusters exist.

use aws_sdk_autoscaling::types::AutoScalingGroup;

use super::{clients::Clients, faults::reading};
use crate::fleet::{AccountId, Fault};

/// Four installers tag in four ways, and filters cannot say "or", so all groups are listed.
pub async fn all_groups(clients: &Clients) -> Result<Vec<AutoScalingGroup>, Fault> {
    let pages =
        clients.read.groups.describe_auto_scaling_groups().max_records(100).into_paginator();
    pages
        .items()
        .send()
        .try_collect()
        .await
        .map_err(reading("autoscaling:DescribeAutoScalingGroups"))
}

/// Read from the group's ARN, which needs no further call or permission.
pub fn account_of(group: &AutoScalingGroup) -> Option<AccountId> {
    group.auto_scaling_group_arn()?.split(':').nth(4).map(Into::into)
}
