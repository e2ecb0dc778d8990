//! Implements `Cluster` for a real Kubernetes API server.

mod changes;
mod confirmations;
mod connection;
mod controllers;
mod convert;
mod custom;
mod faults;
mod intern;
mod kubeconfig;
mod listed_pod;
mod objects;
mod orphans;
mod pod_description;
mod pod_log;
mod pod_yaml;
mod proxy;
mod scheduling;
mod state;
mod watch;

use std::{collections::BTreeMap, time::Duration};

use async_trait::async_trait;
pub use changes::fence_patch;
use confirmations::Confirmations;
use connection::Connection;
pub use connection::{Access, ConnectError, Served};
pub use custom::{CustomApi, Detail};
use faults::Direction;
use k8s_openapi::api::{
    authentication::v1::SelfSubjectReview,
    authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec},
    core::v1::Namespace,
};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, PostParams},
};
pub use kubeconfig::Contexts;
pub use scheduling::resources;
use tokio::{
    sync::{
        Mutex,
        mpsc::{Sender, UnboundedSender},
    },
    time::sleep,
};
use watch::Query;

use super::{
    Cluster, Feed, Lease, Listing, Machine, ObjectKind, OptionalWrites, StateConfigMap,
    StateConfigMaps, Store, Versions,
};
use crate::{
    fleet::{
        Activity, ClusterUid, ClusterUpdate, Delta, DirectRead, Fault, FaultKind, Involved,
        LogSource, ObjectName, Person, PodDescription, Source, Version,
    },
    permit::Permit,
    roll::{Change, ClusterChange},
};

const HEARTBEAT: Duration = Duration::from_secs(3);

pub struct Kube {
    connection: Connection,
    confirmations: Confirmations,
    kinds: Mutex<BTreeMap<ObjectKind, Served>>,
}

impl Kube {
    pub async fn connect(access: Access) -> Result<Self, ConnectError> {
        Ok(Self {
            connection: Connection::open(access).await?,
            confirmations: Confirmations::default(),
            kinds: Mutex::default(),
        })
    }

    pub fn context(&self) -> Option<&str> {
        self.connection.context()
    }

    /// Returns the UID of the kube-system namespace, which identifies the cluster. Returns `None`
    /// if the namespace is missing or this login may not read it.
    pub async fn uid(&self) -> Result<Option<ClusterUid>, Fault> {
        let request = |client| async { Api::<Namespace>::all(client).get("kube-system").await };
        match self.connection.call(Direction::Read, "get namespace kube-system", request).await {
            Ok(namespace) => Ok(namespace.metadata.uid.map(Into::into)),
            Err(fault) if matches!(fault.kind, FaultKind::Denied | FaultKind::NotFound) => Ok(None),
            Err(fault) => Err(fault),
        }
    }

    /// Asks the API server whether this login may make a request.
    async fn allows(
        &self,
        verb: &str,
        group: &str,
        resource: &str,
        namespace: Option<&str>,
    ) -> Result<bool, Fault> {
        let (main, part) =
            resource.split_once('/').map_or((resource, None), |(main, part)| (main, Some(part)));
        let attributes = ResourceAttributes {
            verb: Some(verb.into()),
            group: Some(group.into()),
            resource: Some(main.into()),
            subresource: part.map(Into::into),
            namespace: namespace.map(Into::into),
            ..Default::default()
        };
        let spec = SelfSubjectAccessReviewSpec {
            resource_attributes: Some(attributes),
            ..Default::default()
        };
        let review = SelfSubjectAccessReview { spec, ..Default::default() };
        let request =
            |client| async move { Api::all(client).create(&PostParams::default(), &review).await };
        let answer = self
            .connection
            .call(Direction::Read, "create selfsubjectaccessreviews", request)
            .await?;
        Ok(answer.status.is_some_and(|status| status.allowed))
    }

    async fn follow_all(&self, feed: &UnboundedSender<Feed>) {
        use ClusterUpdate as U;
        let to = &self.connection;
        let lease = |delta| match delta {
            Delta::Reset(mut all) => Feed::Lease(all.pop()),
            Delta::Put(lease) => Feed::Lease(Some(lease)),
            Delta::Remove(_) => Feed::Lease(None),
        };
        tokio::join!(
            Query::all(to, convert::node).follow_and_confirm(
                Source::Nodes,
                Some(&self.confirmations),
                feed,
                |d| U::Nodes(d).into()
            ),
            Query::all(to, convert::pod).follow_and_confirm(
                Source::Pods,
                Some(&self.confirmations),
                feed,
                |d| U::Pods(d).into()
            ),
            Query::all(to, convert::budget).follow_and_confirm(
                Source::Budgets,
                Some(&self.confirmations),
                feed,
                |d| U::Budgets(d).into()
            ),
            Query::all(to, convert::daemon_set).follow_and_confirm(
                Source::DaemonSets,
                Some(&self.confirmations),
                feed,
                |d| U::DaemonSets(d).into()
            ),
            Query::all(to, convert::attachment).follow_and_confirm(
                Source::Attachments,
                Some(&self.confirmations),
                feed,
                |d| U::Attachments(d).into()
            ),
            Query::all(to, convert::claim).follow_and_confirm(
                Source::Claims,
                Some(&self.confirmations),
                feed,
                |d| U::Claims(d).into()
            ),
            Query::all(to, convert::volume).follow(Source::Volumes, feed, |d| U::Volumes(d).into()),
            Query::all(to, controllers::deployment)
                .follow(Source::Deployments, feed, |d| U::Deployments(d).into()),
            Query::all(to, controllers::stateful_set)
                .follow(Source::StatefulSets, feed, |d| U::StatefulSets(d).into()),
            Query::all(to, convert::autoscaler)
                .follow(Source::Autoscalers, feed, |d| U::Autoscalers(d).into()),
            Query::all(to, controllers::job).follow(Source::Jobs, feed, |d| U::Jobs(d).into()),
            Query::all(to, controllers::quota)
                .follow(Source::Quotas, feed, |d| U::Quotas(d).into()),
            self.current_config_maps().follow(Source::StateConfigMaps, feed, Feed::ConfigMaps),
            self.lease_query().follow(Source::Lease, feed, lease),
        );
    }
}

#[async_trait]
impl Cluster for Kube {
    async fn list(&self, listing: Listing) -> Result<ClusterUpdate, Fault> {
        let to = &self.connection;
        Ok(match listing {
            Listing::Nodes => {
                ClusterUpdate::Nodes(Delta::Reset(Query::all(to, convert::node).list().await?))
            }
            Listing::Pods => {
                ClusterUpdate::Pods(Delta::Reset(Query::all(to, convert::pod).list().await?))
            }
            Listing::Budgets => {
                ClusterUpdate::Budgets(Delta::Reset(Query::all(to, convert::budget).list().await?))
            }
            Listing::Claims => {
                ClusterUpdate::Claims(Delta::Reset(Query::all(to, convert::claim).list().await?))
            }
            Listing::Volumes => {
                ClusterUpdate::Volumes(Delta::Reset(Query::all(to, convert::volume).list().await?))
            }
            Listing::Deployments => ClusterUpdate::Deployments(Delta::Reset(
                Query::all(to, controllers::deployment).list().await?,
            )),
            Listing::StatefulSets => ClusterUpdate::StatefulSets(Delta::Reset(
                Query::all(to, controllers::stateful_set).list().await?,
            )),
            Listing::Jobs => {
                ClusterUpdate::Jobs(Delta::Reset(Query::all(to, controllers::job).list().await?))
            }
            Listing::Quotas => ClusterUpdate::Quotas(Delta::Reset(
                Query::all(to, controllers::quota).list().await?,
            )),
            Listing::DaemonSets => ClusterUpdate::DaemonSets(Delta::Reset(
                Query::all(to, convert::daemon_set).list().await?,
            )),
        })
    }

    async fn watch(&self, feed: UnboundedSender<Feed>) {
        // A watch on a dead connection looks the same as a cluster in which nothing changes. Send a
        // request at intervals to detect a lost connection.
        let until_it_fails = || async {
            loop {
                sleep(HEARTBEAT).await;
                match self.version().await {
                    Ok(_) => drop(feed.send(Feed::Alive)),
                    Err(fault) => return fault,
                }
            }
        };
        loop {
            let fault = tokio::select! {
                () = self.follow_all(&feed) => return,
                fault = until_it_fails() => fault,
            };
            for source in [Source::ApiServer].into_iter().chain(Source::WATCHED) {
                let _ = feed.send(Feed::Broken(source, fault.clone()));
            }
        }
    }

    async fn confirm_watches(&self) -> Result<(), Fault> {
        self.confirmations.of_all().await
    }

    async fn inspect(&self, machine: &Machine) -> Result<DirectRead, Fault> {
        let (mut named, mut pods) = (None, Vec::new());
        if let Some(name) = &machine.node {
            named = self.read_node(name).await?.map(convert::node);
            let filter = ListParams::default().fields(&format!("spec.nodeName={name}"));
            pods = Query { filter, ..Query::all(&self.connection, convert::pod) }.list().await?;
        }
        let nodes = match named {
            Some(node) => vec![node],
            None => {
                tracing::debug!(%machine.id, "listing all Nodes, as the machine has no known Node");
                Query::all(&self.connection, convert::node).list().await?
            }
        };
        Ok(DirectRead { asked_for: machine.node.clone(), nodes, pods })
    }

    async fn change(&self, permit: &Permit, change: &ClusterChange) -> Result<Change, Fault> {
        let call = async {
            match change {
                ClusterChange::AddMarker { node, marker } => {
                    self.set_marker(node, *marker, true).await
                }
                ClusterChange::RemoveMarker { node, marker } => {
                    self.set_marker(node, *marker, false).await
                }
                ClusterChange::Cordon { node, by } => self.set_lasting_cordon(node, Some(by)).await,
                ClusterChange::Uncordon { node } => self.set_lasting_cordon(node, None).await,
                ClusterChange::Evict { pod, grace_seconds, .. } => {
                    self.evict(pod, *grace_seconds).await
                }
                ClusterChange::OrphanPod { pod } => self.orphan(pod).await,
                ClusterChange::AdoptPod { pod } => self.adopt(pod).await,
                ClusterChange::DeleteNode { node } => self.delete_node(node).await,
                ClusterChange::DeletePod { pod, grace_seconds, .. } => {
                    self.delete_pod(pod, *grace_seconds).await
                }
                ClusterChange::Scale { deployment, from, to } => {
                    self.scale(deployment, *from, *to).await
                }
                ClusterChange::RecordBoot { instance, record } => {
                    self.record_boot(instance, record.as_ref()).await
                }
            }
        };
        permit.cover(call).await
    }

    async fn events(&self, about: &Involved) -> Result<Vec<Activity>, Fault> {
        let fields = match about {
            Involved::Node(name) => format!("involvedObject.kind=Node,involvedObject.name={name}"),
            Involved::Pod(pod) => {
                format!("involvedObject.kind=Pod,involvedObject.name={}", pod.name)
            }
        };
        // With a namespace, the API server does not have to search every event in the cluster.
        let namespace = if let Involved::Pod(pod) = about { &pod.namespace } else { "default" };
        let filter = ListParams::default().fields(&fields);
        let query = Query::namespaced(&self.connection, namespace, filter, convert::event);
        query.list().await
    }

    async fn version(&self) -> Result<Option<Version>, Fault> {
        let request = |client: kube::Client| async move { client.apiserver_version().await };
        let info = self.connection.call(Direction::Read, "reach the API server", request).await?;
        Ok(info.git_version.parse().ok())
    }

    async fn applying_upgrade_plans(&self) -> Result<Vec<String>, Fault> {
        let resource =
            ApiResource::from_gvk(&GroupVersionKind::gvk("upgrade.cattle.io", "v1", "Plan"));
        let request = |client| async {
            Api::<DynamicObject>::all_with(client, &resource).list(&ListParams::default()).await
        };
        let is_applying = |plan: &&DynamicObject| plan.data.pointer("/status/applying/0").is_some();
        match self.connection.call(Direction::Read, "list plans.upgrade.cattle.io", request).await {
            Ok(plans) => Ok(plans
                .iter()
                .filter(is_applying)
                .map(|plan| convert::name_of(&plan.metadata).to_string())
                .collect()),
            Err(fault) if matches!(fault.kind, FaultKind::NotFound | FaultKind::Denied) => {
                Ok(Vec::new())
            }
            Err(fault) => Err(fault),
        }
    }

    async fn describe_pod(&self, pod: &ObjectName) -> Result<Option<PodDescription>, Fault> {
        // A filtered list, because a watcher may list pods but not get them.
        let filter = ListParams::default().fields(&format!("metadata.name={}", pod.name));
        let query =
            Query::namespaced(&self.connection, &pod.namespace, filter, pod_description::of);
        Ok(query.list().await?.pop())
    }

    async fn read_log(&self, source: &LogSource, lines: Sender<String>) -> Result<(), Fault> {
        pod_log::read(&self.connection, source, lines).await
    }

    async fn identify(&self) -> Result<Person, Fault> {
        let request = |client| async {
            Api::all(client).create(&PostParams::default(), &SelfSubjectReview::default()).await
        };
        let review =
            self.connection.call(Direction::Read, "create selfsubjectreviews", request).await?;
        let name = review.status.and_then(|status| status.user_info?.username);
        name.map(Into::into).ok_or_else(|| {
            Fault::new(
                FaultKind::LoginExpired,
                "the API server returned no user name for this login",
            )
        })
    }

    async fn check_access(&self, optional: OptionalWrites) -> Result<(), Fault> {
        let state = Some(self.connection.state_namespace());
        let needs = [
            Some(("patch", "nodes", None)),
            optional.deletes_nodes.then_some(("delete", "nodes", None)),
            Some(("create", "pods/eviction", None)),
            Some(("create", "configmaps", state)),
            Some(("update", "configmaps", state)),
            optional.orphans_pods.then_some(("patch", "pods", None)),
        ];
        let mut denied = Vec::new();
        for (verb, resource, namespace) in needs.into_iter().flatten() {
            if !self.allows(verb, "", resource, namespace).await? {
                let place = namespace.map(|name| format!(" in {name}")).unwrap_or_default();
                denied.push(format!("{verb} {resource}{place}"));
            }
        }
        let why = format!("this user lacks permissions that a roll needs: {}", denied.join(", "));
        if denied.is_empty() { Ok(()) } else { Err(Fault::new(FaultKind::Denied, why)) }
    }

    async fn lease(&self) -> Result<Option<Lease>, Fault> {
        Ok(self.lease_query().list().await?.pop())
    }

    async fn config_maps(&self) -> Result<StateConfigMaps, Fault> {
        let all = self.config_map_query().list().await?;
        Ok(all.into_iter().map(|each| (each.name.clone(), each)).collect())
    }

    async fn versions(&self) -> Result<Versions, Fault> {
        Ok(self.list_versions().await?.0)
    }

    async fn config_map(&self, name: &str) -> Result<Option<StateConfigMap>, Fault> {
        self.read_config_map(name, None).await
    }

    async fn store(&self, write: Store) -> Result<String, Fault> {
        self.write_state(write).await
    }
}
