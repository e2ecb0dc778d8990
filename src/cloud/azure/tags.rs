//! Reads the tags that kOps, Cluster API and AKS put on a scale set.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{cloud::AKS_POOL_TAG, fleet::Role};

const CAPZ_CLUSTER: &str = "sigs.k8s.io_cluster-api-provider-azure_cluster_";

/// Maps each key, in lower case, to the original key and its value. Azure's tag keys are not
/// case-sensitive.
pub struct Tags<'a>(BTreeMap<String, (&'a str, &'a str)>);

impl<'a> Tags<'a> {
    pub fn of(set: &'a Value) -> Self {
        let tags = set["tags"].as_object().into_iter().flatten();
        Self(
            tags.filter_map(|(key, value)| {
                Some((key.to_lowercase(), (key.as_str(), value.as_str()?)))
            })
            .collect(),
        )
    }

    pub fn get(&self, key: &str) -> Option<&'a str> {
        Some(self.0.get(key)?.1)
    }

    pub fn capz_cluster(&self) -> Option<&'a str> {
        let mut owned = self.0.iter().filter(|(_, (_, value))| *value == "owned");
        owned.find(|(key, _)| key.starts_with(CAPZ_CLUSTER))?.1.0.get(CAPZ_CLUSTER.len()..)
    }

    /// Returns the cluster name. It is `None` for an AKS scale set, whose tags do not name the
    /// cluster.
    pub fn cluster(&self) -> Option<&'a str> {
        self.get("kubernetescluster").or(self.capz_cluster()).filter(|_| self.pool().is_none())
    }

    /// Returns the name of the AKS pool, if the scale set belongs to one.
    ///
    /// `aks-managed-poolName` takes priority over all other tags, because AKS also copies the
    /// user's pool tags to the scale set. Older pools have only `poolName`, which other installers
    /// use too.
    pub fn pool(&self) -> Option<&'a str> {
        let older = self.get("poolname").filter(|_| self.get("kubernetescluster").is_none());
        self.get(AKS_POOL_TAG).or(older)
    }

    pub fn group_name(&self) -> Option<&'a str> {
        self.pool().or(self.get("kops.k8s.io_instancegroup")).or(self.get("poolname"))
    }

    pub fn role(&self) -> Role {
        if self.get(AKS_POOL_TAG).is_some() {
            return Role::Node;
        }
        let kops = self.0.keys().filter_map(|key| key.strip_prefix("k8s.io_role_"));
        let roles = kops.chain(self.get("sigs.k8s.io_cluster-api-provider-azure_role"));
        roles.map(|role| role.parse().unwrap_or(Role::Unknown)).min().unwrap_or(Role::Node)
    }

    pub fn has_external_replicas(&self) -> bool {
        self.0
            .iter()
            .any(|(key, (_, value))| key.ends_with("replicas-managed-by") && *value != "false")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_installers_tags_are_read_in_any_case() {
        let kops = json!({"tags": {"kubernetesCLUSTER": "c", "kops.k8s.io_instancegroup": "g", "k8s.io_role_master": "1"}});
        let tags = Tags::of(&kops);
        assert_eq!(
            (tags.cluster(), tags.group_name(), tags.role()),
            (Some("c"), Some("g"), Role::ControlPlane)
        );
        let capz = json!({"tags": {format!("{CAPZ_CLUSTER}Prod"): "owned", format!("{CAPZ_CLUSTER}a"): "shared"}});
        assert_eq!(Tags::of(&capz).cluster(), Some("Prod"));
        let aks = json!({"tags": {"aks-managed-poolName": "user"}});
        assert_eq!((Tags::of(&aks).cluster(), Tags::of(&aks).group_name()), (None, Some("user")));
    }
}
