//! Lists the region's Auto Scaling groups. Their tags show which clusters exist.

use aws_sdk_autoscaling::types::AutoScalingGroup;

use super::{clients::Clients, faults::reading};
use crate::fleet::{AccountId, Fault};

/// Lists every group in the region. kOps, eksctl, EKS and Cluster API use different tags for the
/// cluster name, and the API cannot combine filters with "or".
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

/// Returns the account ID from the group's ARN, which needs no extra call or permission.
pub fn account_of(group: &AutoScalingGroup) -> Option<AccountId> {
    group.auto_scaling_group_arn()?.split(':').nth(4).map(Into::into)
}
