//! Writes to Nodes, pods and Deployments' replica counts. A write to a Node or pod checks its UID,
//! so that it cannot affect a new object with the same name.

use k8s_openapi::api::{apps::v1::Deployment, core::v1 as core};
use kube::{
    Api,
    api::{DeleteParams, EvictParams, ObjectMeta, Patch, PatchParams, Preconditions},
};
use serde_json::{Value, json};

use super::{
    Kube,
    convert::{self, BALANCER_EXCLUSION, SCALE_DOWN_DISABLED, SOFT_TAINT},
    faults::Direction,
};
use crate::{
    clock::Clock,
    cluster::FIELD_MANAGER,
    fleet::{
        CORDONED_BY, DO_NOT_DISRUPT, FENCED, Fault, FaultKind, NodeMarker, NodeName, NodeRef,
        ObjectName, Person, PodRef,
    },
    retry::{Backoff, Limit},
    roll::Change,
};

/// How many times to retry a Node patch that conflicts with another update of the Node.
const CONFLICT_RETRIES: usize = 3;

pub(super) fn with_uid_precondition(uid: &str) -> DeleteParams {
    DeleteParams::default()
        .preconditions(Preconditions { uid: Some(uid.to_owned()), resource_version: None })
}

fn pod_deletion(pod: &PodRef, grace_period_seconds: Option<u32>) -> DeleteParams {
    DeleteParams { grace_period_seconds, ..with_uid_precondition(pod.uid.as_ref()) }
}

impl Kube {
    pub(super) async fn read_node(&self, name: &NodeName) -> Result<Option<core::Node>, Fault> {
        let request =
            |client| async move { Api::<core::Node>::all(client).get_opt(name.as_ref()).await };
        self.connection.call(Direction::Read, &format!("get node {name}"), request).await
    }

    pub(super) async fn set_marker(
        &self,
        node: &NodeRef,
        marker: NodeMarker,
        on: bool,
    ) -> Result<Change, Fault> {
        self.patch_node(node, |found| {
            let known = convert::node(found.clone());
            let stays = marker == NodeMarker::Cordon && known.has_lasting_cordon();
            // Only a roll's own `do-not-disrupt` is removed.
            let has = if marker == NodeMarker::DoNotDisrupt && !on {
                known.is_fenced_by_a_roll()
            } else {
                known.has(marker)
            };
            (has != on && !stays).then(|| marker_patch(found, marker, on))
        })
        .await
    }

    /// Cordons the Node for the person `by`, or removes any cordon if that is `None`.
    pub(super) async fn set_lasting_cordon(
        &self,
        node: &NodeRef,
        by: Option<&Person>,
    ) -> Result<Change, Fault> {
        self.patch_node(node, |found| {
            let known = convert::node(found.clone());
            let is_needed = match by {
                Some(_) => !known.has_lasting_cordon(),
                None => {
                    known.has(NodeMarker::Cordon) || known.annotations.contains_key(CORDONED_BY)
                }
            };
            is_needed.then(|| cordon_patch(found, by.is_some(), by))
        })
        .await
    }

    /// `patch_for` returns `None` if the Node needs no change.
    async fn patch_node(
        &self,
        node: &NodeRef,
        patch_for: impl Fn(core::Node) -> Option<Value>,
    ) -> Result<Change, Fault> {
        let call = || async {
            let found = self.read_node(&node.name).await?;
            let Some(found) =
                found.filter(|found| found.metadata.uid.as_deref() == Some(node.uid.as_ref()))
            else {
                return Ok(Change::NotNeeded);
            };
            let Some(patch) = patch_for(found).map(Patch::Merge) else {
                return Ok(Change::NotNeeded);
            };
            let params = PatchParams {
                field_manager: Some(FIELD_MANAGER.to_owned()),
                ..PatchParams::default()
            };
            let request = |client| async move {
                Api::<core::Node>::all(client).patch(node.name.as_ref(), &params, &patch).await
            };
            let what = format!("patch node {}", node.name);
            ignore_not_found(self.connection.call(Direction::Change, &what, request).await)
        };
        // The kubelet updates its Node often. An update between the read and the patch causes a
        // conflict, so read the Node again and retry.
        let is_conflict = |fault: &Fault| fault.kind == FaultKind::Conflict;
        Backoff::URGENT
            .retry(&Clock::Wall, Limit::Retries(CONFLICT_RETRIES), call, is_conflict)
            .await
    }

    pub(super) async fn evict(
        &self,
        pod: &PodRef,
        grace_seconds: Option<u32>,
    ) -> Result<Change, Fault> {
        let params = EvictParams {
            delete_options: Some(pod_deletion(pod, grace_seconds)),
            ..Default::default()
        };
        let request = |client| async move {
            Api::<core::Pod>::namespaced(client, &pod.name.namespace)
                .evict(&pod.name.name, &params)
                .await
        };
        ignore_if_gone(
            self.connection
                .call(Direction::Eviction, &format!("evict pod {}", pod.name), request)
                .await,
        )
    }

    pub(super) async fn delete_pod(
        &self,
        pod: &PodRef,
        grace_seconds: Option<u32>,
    ) -> Result<Change, Fault> {
        let request = |client| async move {
            Api::<core::Pod>::namespaced(client, &pod.name.namespace)
                .delete(&pod.name.name, &pod_deletion(pod, grace_seconds))
                .await
        };
        ignore_if_gone(
            self.connection
                .call(Direction::Change, &format!("delete pod {}", pod.name), request)
                .await,
        )
    }

    /// Sets a Deployment's replicas to `to`, but only if it still has `from` replicas.
    pub(super) async fn scale(
        &self,
        name: &ObjectName,
        from: u32,
        to: u32,
    ) -> Result<Change, Fault> {
        let deployments = |client| Api::<Deployment>::namespaced(client, &name.namespace);
        let what = format!("scale deployment {name}");
        let scale = async {
            let read = |client| async move { deployments(client).get_scale(&name.name).await };
            let found = self.connection.call(Direction::Read, &what, read).await?;
            if found.spec.and_then(|spec| spec.replicas) != i32::try_from(from).ok() {
                return Ok(Change::NotNeeded);
            }
            let patch = json!({"metadata": {"resourceVersion": found.metadata.resource_version}, "spec": {"replicas": to}});
            let write = |client| async move {
                deployments(client)
                    .patch_scale(&name.name, &PatchParams::default(), &Patch::Merge(patch))
                    .await
            };
            self.connection.call(Direction::Change, &what, write).await.map(|_| Change::Made)
        };
        match scale.await {
            Err(Fault { kind: FaultKind::NotFound, .. }) => Ok(Change::NotNeeded),
            result => result,
        }
    }

    pub(super) async fn delete_node(&self, node: &NodeRef) -> Result<Change, Fault> {
        let request = |client| async move {
            Api::<core::Node>::all(client)
                .delete(node.name.as_ref(), &with_uid_precondition(node.uid.as_ref()))
                .await
        };
        ignore_if_gone(
            self.connection
                .call(Direction::Change, &format!("delete node {}", node.name), request)
                .await,
        )
    }
}

/// Treats an object that does not exist as needing no change.
pub(super) fn ignore_not_found<T>(result: Result<T, Fault>) -> Result<Change, Fault> {
    match result {
        Ok(_) => Ok(Change::Made),
        Err(Fault { kind: FaultKind::NotFound, .. }) => Ok(Change::NotNeeded),
        Err(fault) => Err(fault),
    }
}

/// Like `ignore_not_found`, for a request with a UID precondition. If that fails, the object is
/// gone too, and a new object has its name.
fn ignore_if_gone<T>(result: Result<T, Fault>) -> Result<Change, Fault> {
    match ignore_not_found(result) {
        Err(Fault { kind: FaultKind::Conflict, message }) if message.contains("UID") => {
            Ok(Change::NotNeeded)
        }
        result => result,
    }
}

fn cordon_patch(node: core::Node, on: bool, by: Option<&Person>) -> Value {
    let metadata = json!({"resourceVersion": node.metadata.resource_version, "annotations": {CORDONED_BY: by}});
    json!({"metadata": metadata, "spec": {"unschedulable": on.then_some(true)}})
}

/// Builds the patch that sets `karpenter.sh/do-not-disrupt` on a Node or a NodeClaim, or puts back the
/// value that was there before.
pub fn fence_patch(meta: &ObjectMeta, on: bool) -> Value {
    let value = |key| meta.annotations.as_ref().and_then(|all| all.get(key));
    let annotations = match on {
        true => {
            json!({DO_NOT_DISRUPT: "true", FENCED: value(FENCED).or(value(DO_NOT_DISRUPT)).map_or("", String::as_str)})
        }
        false => {
            json!({DO_NOT_DISRUPT: value(FENCED).filter(|before| !before.is_empty()), FENCED: null})
        }
    };
    json!({"metadata": {"resourceVersion": meta.resource_version, "annotations": annotations}})
}

/// Builds the patch that sets or removes a marker. It includes the resourceVersion, because a merge
/// patch replaces the whole list of taints and could otherwise undo someone else's change.
fn marker_patch(node: core::Node, marker: NodeMarker, on: bool) -> Value {
    let version = node.metadata.resource_version.clone();
    match marker {
        NodeMarker::Cordon => cordon_patch(node, on, None),
        NodeMarker::DoNotDisrupt => fence_patch(&node.metadata, on),
        NodeMarker::Requested => {
            json!({"metadata": {"resourceVersion": version, "annotations": {convert::REQUESTED: on.then_some("true")}}})
        }
        NodeMarker::BalancerExclusion => {
            json!({"metadata": {"resourceVersion": version, "labels": {BALANCER_EXCLUSION: on.then_some("")}}})
        }
        NodeMarker::ScaleDownDisabled => {
            json!({"metadata": {"resourceVersion": version, "annotations": {SCALE_DOWN_DISABLED: on.then_some("true")}}})
        }
        NodeMarker::SoftTaint => {
            let mut taints = node.spec.and_then(|spec| spec.taints).unwrap_or_default();
            taints.retain(|taint| taint.key != SOFT_TAINT);
            if on {
                taints.push(core::Taint {
                    key: SOFT_TAINT.to_owned(),
                    effect: "PreferNoSchedule".to_owned(),
                    ..Default::default()
                });
            }
            json!({"metadata": {"resourceVersion": version}, "spec": {"taints": taints}})
        }
    }
}
