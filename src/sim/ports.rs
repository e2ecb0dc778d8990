//! Implements `GroupBackend` and `Cluster` on the simulated state.

use async_trait::async_trait;
use tokio::sync::mpsc::{Sender, UnboundedSender};

use super::{
    nodes::as_reported,
    pod_details::LOG_EVERY,
    simulation::{Backend, Core, Port},
    state::{SimGroup, State, Topic},
};
use crate::{
    cluster::{
        Cluster, Feed, Lease, Listing, Machine, OptionalWrites, StateConfigMap, StateConfigMaps,
        Store,
    },
    fleet::{
        Activity, BackendId, BalancerHealth, ClusterUpdate, DirectRead, Fault, Group, GroupRef,
        Involved, LogSource, ObjectName, Operation, Person, PodDescription, Poll, Quota, Quotas,
        Version,
    },
    groups::GroupBackend,
    permit::Permit,
    roll::{Change, ClusterChange, GroupChange},
};

impl Core {
    async fn send(
        &self,
        permit: &Permit,
        change: impl FnOnce(&mut State) -> Result<Change, Fault>,
    ) -> Result<Change, Fault> {
        permit.cover(async { Permit::before_sending().and_then(|()| self.change(change)) }).await
    }
}

#[async_trait]
impl GroupBackend for Backend {
    fn id(&self) -> BackendId {
        self.id
    }

    async fn groups(&self) -> Result<Vec<Group>, Fault> {
        let state = self.core.state();
        state.check_login()?;
        Ok(state
            .groups
            .iter()
            .filter(|each| each.group.backend == self.id)
            .map(SimGroup::read)
            .collect())
    }

    async fn activity(&self, group: &GroupRef) -> Result<Vec<Activity>, Fault> {
        let state = self.core.state();
        state.check_login().map(|()| state.event_log.about(&Topic::Group(group.id.clone())))
    }

    async fn balancers(&self, which: &GroupRef) -> Result<Vec<BalancerHealth>, Fault> {
        let state = self.core.state();
        let groups = state.groups.iter().filter(|each| each.group.id == which.id);
        let pairs = groups.flat_map(|group| {
            group.group.balancers.iter().map(move |balancer| (group, balancer.clone()))
        });
        Ok(pairs
            .map(|(group, balancer)| BalancerHealth {
                balancer,
                draining_time: group.spec.balancer,
                targets: group.targets.clone(),
            })
            .collect())
    }

    async fn change(
        &self,
        permit: &Permit,
        group: &GroupRef,
        change: &GroupChange,
    ) -> Result<Change, Fault> {
        self.core.send(permit, |state| state.change_group(group, change)).await
    }

    async fn quotas(&self, group: &Group) -> Quotas {
        let quota = self
            .core
            .state()
            .groups
            .iter()
            .find(|each| each.group.id == group.id)
            .and_then(|each| each.spec.quota);
        let to_quota =
            |limit| Quota::new("quota", Ok(Quota::figures(group.capacity(), limit, 1, "machines")));
        Quotas {
            quotas: quota.map(to_quota).into_iter().collect(),
            denied: Some(Vec::new()),
            hazards: Vec::new(),
            refusal: None,
        }
    }

    async fn poll(&self, operation: &Operation) -> Result<Poll, Fault> {
        Ok(self.core.state().poll(operation))
    }
}

#[async_trait]
impl Cluster for Port {
    async fn list(&self, listing: Listing) -> Result<ClusterUpdate, Fault> {
        Ok(self.core.state().list(listing))
    }

    async fn watch(&self, feed: UnboundedSender<Feed>) {
        self.core.state().subscribe(feed);
        std::future::pending().await
    }

    async fn confirm_watches(&self) -> Result<(), Fault> {
        Ok(())
    }

    async fn inspect(&self, machine: &Machine) -> Result<DirectRead, Fault> {
        let state = self.core.state();
        let named = machine.node.as_ref().and_then(|name| state.nodes.get(name));
        Ok(DirectRead {
            asked_for: machine.node.clone(),
            nodes: named.map_or_else(
                || state.nodes.values().map(as_reported).collect(),
                |node| vec![as_reported(node)],
            ),
            pods: machine.node.iter().flat_map(|name| state.pods_on(name)).cloned().collect(),
        })
    }

    async fn change(&self, permit: &Permit, change: &ClusterChange) -> Result<Change, Fault> {
        self.core.send(permit, |state| state.change_cluster(change)).await
    }

    async fn events(&self, about: &Involved) -> Result<Vec<Activity>, Fault> {
        Ok(self.core.state().event_log.about(&Topic::Object(about.clone())))
    }

    async fn describe_pod(&self, pod: &ObjectName) -> Result<Option<PodDescription>, Fault> {
        Ok(self.core.state().describe_pod(pod))
    }

    async fn read_log(&self, source: &LogSource, lines: Sender<String>) -> Result<(), Fault> {
        let uid = || self.core.state().describe_pod(&source.pod).map(|it| it.uid);
        let first = uid();
        while uid() == first {
            let line = self.core.state().log_line(source)?;
            let _ = lines.send(line).await;
            self.core.clock.sleep(LOG_EVERY).await;
        }
        Ok(())
    }

    async fn identify(&self) -> Result<Person, Fault> {
        Ok(self.person.clone())
    }

    async fn version(&self) -> Result<Option<Version>, Fault> {
        Ok("1.34.3".parse().ok())
    }

    async fn applying_upgrade_plans(&self) -> Result<Vec<String>, Fault> {
        Ok(Vec::new())
    }

    async fn check_access(&self, _: OptionalWrites) -> Result<(), Fault> {
        Ok(())
    }

    async fn lease(&self) -> Result<Option<Lease>, Fault> {
        Ok(self.core.state().lease.clone())
    }

    async fn config_maps(&self) -> Result<StateConfigMaps, Fault> {
        Ok(self.core.state().config_maps.clone())
    }

    async fn config_map(&self, name: &str) -> Result<Option<StateConfigMap>, Fault> {
        Ok(self.core.state().config_maps.get(name).cloned())
    }

    async fn store(&self, write: Store) -> Result<String, Fault> {
        self.core.state().store(write)
    }
}
