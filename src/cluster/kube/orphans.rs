//! Takes a pod out of its ReplicaSet, and puts it back.
//!
//! A ReplicaSet counts the pods that have its `pod-template-hash` label. Without that label a pod
//! keeps running, its Services and PDBs still select it, and the ReplicaSet starts another pod. The
//! ReplicaSet stays an owner, so that deleting the Deployment still deletes the pod.

use k8s_openapi::api::core::v1 as core;
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::{Value, json};

use super::{Kube, changes::ignore_not_found, convert::ORPHANED, faults::Direction, watch::Query};
use crate::{
    fleet::{Fault, POD_TEMPLATE_HASH, PodRef},
    roll::Change,
};

/// Builds the patch that gives the pod this label and this annotation. It includes the
/// resourceVersion, because a merge patch replaces the whole list of owners.
fn patch(pod: &core::Pod, label: Option<&String>, annotation: Option<&String>) -> Value {
    let mut owners = pod.owner_references().to_vec();
    if let Some(replica_set) = owners.iter_mut().find(|owner| owner.kind == "ReplicaSet") {
        replica_set.controller = Some(label.is_some());
    }
    json!({"metadata": {
        "resourceVersion": pod.resource_version(),
        "ownerReferences": owners,
        "labels": {POD_TEMPLATE_HASH: label},
        "annotations": {ORPHANED: annotation},
    }})
}

impl Kube {
    pub(super) async fn orphan(&self, pod: &PodRef) -> Result<Change, Fault> {
        self.patch_pod(pod, |found| {
            Some(patch(found, None, Some(found.labels().get(POD_TEMPLATE_HASH)?)))
        })
        .await
    }

    pub(super) async fn adopt(&self, pod: &PodRef) -> Result<Change, Fault> {
        self.patch_pod(pod, |found| {
            Some(patch(found, Some(found.annotations().get(ORPHANED)?), None))
        })
        .await
    }

    /// `patch_for` returns `None` if the pod needs no change.
    async fn patch_pod(
        &self,
        pod: &PodRef,
        patch_for: impl Fn(&core::Pod) -> Option<Value>,
    ) -> Result<Change, Fault> {
        let (namespace, name) = (&*pod.name.namespace, &*pod.name.name);
        // rollcage's RBAC roles allow `list` but not `get`.
        let filter = ListParams::default().fields(&format!("metadata.name={name}"));
        let by_name = Query::namespaced(&self.connection, namespace, filter, |pod: core::Pod| pod);
        let found = by_name.list().await?.pop();
        let found = found.filter(|found| found.metadata.uid.as_deref() == Some(pod.uid.as_ref()));
        let Some(patch) = found.as_ref().and_then(patch_for) else { return Ok(Change::NotNeeded) };
        let request = |client| async move {
            let pods = Api::<core::Pod>::namespaced(client, namespace);
            pods.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await
        };
        let what = format!("patch pod {}", pod.name);
        ignore_not_found(self.connection.call(Direction::Change, &what, request).await)
    }
}
