//! What a plan file says about one cluster.

use std::{fmt::Debug, path::PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::json::merged;
use crate::{
    cloud::{AzureLogin, Provider},
    fleet::Version,
    roll::Window,
};

macro_rules! cluster_spec {
    ($($(#[$doc:meta])* $key:ident: $type:ty),* $(,)?) => {
        #[derive(Clone, Debug, Default, Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        pub struct ClusterSpec {
            $($(#[$doc])* pub $key: Option<$type>,)*
            pub values: Option<Map<String, Value>>,
            /// The cluster's key under `clusters` in the plan file.
            #[serde(skip)]
            pub label: Option<String>,
            /// True if the plan has several clusters. The current kube context is then not used as
            /// a default.
            #[serde(skip)]
            pub is_one_of_many: bool,
        }

        impl ClusterSpec {
            pub(super) fn over(self, defaults: &Self) -> Self {
                Self {
                    $($key: self.$key.or(defaults.$key.clone()),)*
                    values: merged(defaults.values.clone(), self.values),
                    ..self
                }
            }
        }
    };
}

cluster_spec! {
    /// The cluster's name in the groups' tags.
    name: String,
    kubeconfig: PathBuf,
    context: String,
    /// If true, the cluster is reached only with a kubeconfig from an Infra step's outputs.
    from_infra: bool,
    state_namespace: String,
    cloud: Provider,
    region: String,
    profile: String,
    subscription: String,
    resource_group: String,
    arm_endpoint: String,
    azure_login: AzureLogin,
    version: Version,
    windows: Vec<Window>,
}
