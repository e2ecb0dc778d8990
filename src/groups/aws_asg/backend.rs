//! `GroupBackend` for Auto Scaling groups.

use std::sync::Arc;

use async_trait::async_trait;

use super::{activities, balancers, changes, drift, groups, hazards, kind::BACKEND, quota};
use crate::{
    cloud::aws::AwsCluster,
    fleet::{
        Activity, BackendId, BalancerHealth, Fault, Group, GroupRef, Operation, OperationEnd, Poll,
        Quota, Quotas,
    },
    groups::backend::GroupBackend,
    permit::Permit,
    reader_thread::reader_thread,
    roll::{Change, GroupChange},
};

pub struct AutoScaling {
    aws: Arc<AwsCluster>,
    templates: Arc<drift::Cache>,
    running_machines: Arc<quota::RunningMachinesCache>,
}

impl AutoScaling {
    pub fn new(aws: Arc<AwsCluster>) -> Self {
        Self { aws, templates: Arc::default(), running_machines: Arc::default() }
    }
}

#[async_trait]
impl GroupBackend for AutoScaling {
    fn id(&self) -> BackendId {
        BACKEND
    }

    async fn groups(&self) -> Result<Vec<Group>, Fault> {
        let (aws, templates) = (self.aws.clone(), self.templates.clone());
        self.aws
            .connection
            .with(|clients| {
                reader_thread(async move {
                    groups::read(&clients, &aws.cluster, aws.account.as_ref(), &templates).await
                })
            })
            .await
    }

    /// Auto Scaling writes never return a long-running operation, so there is nothing to poll.
    async fn poll(&self, _: &Operation) -> Result<Poll, Fault> {
        Ok(Poll::Ended(OperationEnd::Forgotten))
    }

    async fn balancers(&self, group: &GroupRef) -> Result<Vec<BalancerHealth>, Fault> {
        self.aws
            .connection
            .with(|clients| async move { balancers::read(&clients, &group.id).await })
            .await
    }

    async fn activity(&self, group: &GroupRef) -> Result<Vec<Activity>, Fault> {
        let read = self
            .aws
            .connection
            .with(|clients| async move { activities::read(&clients, &group.id).await });
        Ok(read.await?.iter().map(activities::to_activity).collect())
    }

    /// Permissions are not checked (`denied` is `None`), because Auto Scaling has no dry run.
    async fn quotas(&self, group: &Group) -> Quotas {
        let (running_machines, own) = (self.running_machines.clone(), group.clone());
        let quota = self.aws.connection.with(|clients| {
            reader_thread(async move { quota::quota(&clients, &running_machines, &own).await })
        });
        let addresses = self
            .aws
            .connection
            .with(|clients| async move { quota::addresses(&clients, group).await });
        let hazards =
            self.aws.connection.with(|clients| async move { hazards::read(&clients, group).await });
        let (quota, addresses, hazards) = tokio::join!(quota, addresses, hazards);
        let unread = |fault| vec![Err(format!("what else can scale {} in ({fault})", group.name))];
        Quotas {
            quotas: vec![Quota::new("quota", quota), Quota::new("subnet addresses", addresses)],
            denied: None,
            refusal: None,
            hazards: hazards.unwrap_or_else(unread),
        }
    }

    async fn change(
        &self,
        permit: &Permit,
        group: &GroupRef,
        change: &GroupChange,
    ) -> Result<Change, Fault> {
        let call = self
            .aws
            .connection
            .with(|clients| async move { changes::make(&clients, &group.id, change).await });
        permit.cover(call).await
    }
}
