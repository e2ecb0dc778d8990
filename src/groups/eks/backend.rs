//! `GroupBackend` for AWS: the Auto Scaling groups, with EKS's record added to those that it manages.
//!
//! One backend reads both, so that a login with no rights in EKS can still do all that needs none.

use std::sync::Arc;

use async_trait::async_trait;

use super::{changes, node_groups::NodeGroups};
use crate::{
    cloud::{CloudLogin, aws::AwsCluster},
    fleet::{Activity, BackendId, BalancerHealth, Fault, Group, GroupRef, Operation, Poll, Quotas},
    groups::{GroupBackend, aws_asg::AutoScaling},
    permit::Permit,
    roll::{Change, GroupChange},
};

struct Aws {
    aws: Arc<AwsCluster>,
    auto_scaling: AutoScaling,
    node_groups: NodeGroups,
}

pub fn connect(login: &CloudLogin) -> Option<Arc<dyn GroupBackend>> {
    let aws = login.aws.clone()?;
    Some(Arc::new(Aws {
        auto_scaling: AutoScaling::new(aws.clone()),
        node_groups: NodeGroups::new(aws.clone()),
        aws,
    }))
}

#[async_trait]
impl GroupBackend for Aws {
    fn id(&self) -> BackendId {
        self.auto_scaling.id()
    }

    async fn groups(&self) -> Result<Vec<Group>, Fault> {
        let mut groups = self.auto_scaling.groups().await?;
        self.node_groups.add_to(&mut groups).await;
        Ok(groups)
    }

    async fn change(
        &self,
        permit: &Permit,
        group: &GroupRef,
        change: &GroupChange,
    ) -> Result<Change, Fault> {
        if !matches!(change, GroupChange::UpdateNodeGroup { .. } | GroupChange::ThroughEks { .. }) {
            return self.auto_scaling.change(permit, group, change).await;
        }
        let (cluster, name) = (&self.aws.cluster, self.node_groups.name_of(&group.id).await?);
        let name = &name;
        if let GroupChange::Resize { to, .. } = change.plain() {
            let recorded = self.aws.connection.with(|clients| async move {
                changes::recorded_size(&clients, cluster, name).await
            });
            // EKS applies a size only when its own figure changes.
            if recorded.await? == Some(*to) {
                return self.auto_scaling.change(permit, group, change.plain()).await;
            }
        }
        let call = self.aws.connection.with(|clients| async move {
            changes::make(&clients, cluster, name, &group.id, change).await
        });
        permit.cover(call).await
    }

    async fn poll(&self, operation: &Operation) -> Result<Poll, Fault> {
        let cluster = &self.aws.cluster;
        self.aws
            .connection
            .with(|clients| async move { changes::poll(&clients, cluster, operation).await })
            .await
    }

    async fn balancers(&self, group: &GroupRef) -> Result<Vec<BalancerHealth>, Fault> {
        self.auto_scaling.balancers(group).await
    }

    async fn quotas(&self, group: &Group) -> Quotas {
        self.auto_scaling.quotas(group).await
    }

    async fn activity(&self, group: &GroupRef) -> Result<Vec<Activity>, Fault> {
        self.auto_scaling.activity(group).await
    }
}
