//! A pod as lists and watches read it. Its `managedFields` are a large part of it, and building them as
//! k8s-openapi does would take a third of the time to read the pod.

use std::borrow::Cow;

use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{Pod, PodSpec, PodStatus},
};
use kube::{Resource, api::ObjectMeta};
use serde::{Deserialize, de::IgnoredAny};

#[derive(Clone, Debug, Deserialize)]
pub struct ListedPod {
    #[serde(default)]
    pub metadata: Metadata,
    pub spec: Option<PodSpec>,
    pub status: Option<PodStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Metadata {
    #[serde(rename = "managedFields")]
    managed_fields: Option<Vec<ManagedFields>>,
    #[serde(flatten)]
    pub rest: ObjectMeta,
}

#[derive(Clone, Debug, Deserialize)]
struct ManagedFields {
    #[serde(rename = "fieldsV1")]
    fields: Option<PodFields>,
}

#[derive(Clone, Debug, Deserialize)]
struct PodFields {
    #[serde(rename = "f:spec")]
    spec: Option<SpecFields>,
}

#[derive(Clone, Debug, Deserialize)]
struct SpecFields {
    #[serde(rename = "f:nodeName")]
    node_name: Option<IgnoredAny>,
}

impl ListedPod {
    /// The scheduler sets `nodeName` through a Binding, which leaves no trace in `managedFields`. So a
    /// `nodeName` that is listed there was set when the pod was created.
    pub fn was_created_with_node_name(&self) -> bool {
        let entries = self.metadata.managed_fields.iter().flatten();
        entries
            .filter_map(|each| each.fields.as_ref()?.spec.as_ref())
            .any(|spec| spec.node_name.is_some())
    }
}

impl Resource for ListedPod {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind(_: &()) -> Cow<'_, str> {
        Pod::kind(&())
    }

    fn group(_: &()) -> Cow<'_, str> {
        Pod::group(&())
    }

    fn version(_: &()) -> Cow<'_, str> {
        Pod::version(&())
    }

    fn plural(_: &()) -> Cow<'_, str> {
        Pod::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata.rest
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata.rest
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn all_metadata_but_the_managed_fields_is_kept() {
        let metadata = json!({
            "name": "a", "namespace": "shop", "uid": "1", "resourceVersion": "7", "labels": {"app": "a"},
            "deletionTimestamp": "2026-01-01T00:00:00Z", "deletionGracePeriodSeconds": 30, "finalizers": ["x/y"],
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "a", "uid": "2", "controller": true}],
        });
        for (field, is_set) in [("f:nodeName", true), ("f:containers", false)] {
            let mut pod = json!({"metadata": metadata});
            pod["metadata"]["managedFields"] = json!([
                {"manager": "kubelet", "fieldsV1": {"f:status": {"f:nodeName": {}}}},
                {"manager": "other"},
                {"manager": "kubectl", "fieldsV1": {"f:spec": {field: {}}}},
            ]);
            let pod: ListedPod = serde_json::from_str(&pod.to_string()).unwrap();
            assert_eq!(
                (json!(pod.meta()), pod.was_created_with_node_name()),
                (metadata.clone(), is_set)
            );
        }
    }
}
