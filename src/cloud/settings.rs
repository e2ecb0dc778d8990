//! `CloudSettings`, the user's settings for finding the cluster in the cloud, and the errors of connecting
//! to it.

use schemars::JsonSchema;

use crate::fleet::{ClusterName, Fault};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    Aws,
    Azure,
    /// No cloud is asked about the cluster.
    None,
}

/// The values that the user gave. Those that are not set are found from the Nodes and the groups'
/// tags.
#[derive(Clone, Debug, Default)]
pub struct CloudSettings {
    pub provider: Option<Provider>,
    pub cluster: Option<ClusterName>,
    pub region: Option<String>,
    pub profile: Option<String>,
    pub subscription: Option<String>,
    pub resource_group: Option<String>,
    pub arm_endpoint: Option<String>,
    pub azure_login: Option<AzureLogin>,
    pub eks_template_version: Option<TemplateVersion>,
    /// True if the user set a poll interval. The backend then does not limit its own rate of reads.
    pub has_poll_interval: bool,
}

impl CloudSettings {
    /// Takes each field that is not set from `fallback`. A field that only Azure has counts as
    /// choosing Azure, so it also overrides the fallback's provider.
    pub fn or(self, fallback: Self) -> Self {
        let is_for_azure = self.subscription.is_some()
            || self.resource_group.is_some()
            || self.arm_endpoint.is_some();
        Self {
            provider: self
                .provider
                .or(is_for_azure.then_some(Provider::Azure))
                .or(fallback.provider),
            cluster: self.cluster.or(fallback.cluster),
            region: self.region.or(fallback.region),
            profile: self.profile.or(fallback.profile),
            subscription: self.subscription.or(fallback.subscription),
            resource_group: self.resource_group.or(fallback.resource_group),
            arm_endpoint: self.arm_endpoint.or(fallback.arm_endpoint),
            azure_login: self.azure_login.or(fallback.azure_login),
            eks_template_version: self.eks_template_version.or(fallback.eks_template_version),
            has_poll_interval: self.has_poll_interval || fallback.has_poll_interval,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, clap::ValueEnum, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum AzureLogin {
    Cli,
    ClientSecret,
    WorkloadIdentity,
    ManagedIdentity,
}

/// Which version of the user's launch template an EKS node group should have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TemplateVersion {
    #[default]
    Default,
    Latest,
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("{0}")]
    Call(#[from] Fault),
    /// The user must add or correct a flag or setting.
    #[error("{0}")]
    Unclear(String),
    #[error("{0}")]
    #[cfg_attr(
        not(any(feature = "aws", feature = "azure")),
        expect(dead_code, reason = "only adapters look for groups")
    )]
    NotFound(String),
}

#[cfg(any(feature = "aws", feature = "azure"))]
impl ConnectError {
    /// The error for a kube context that seems to belong to another cluster. Continuing would be
    /// unsafe: every machine would seem to have no Node, and would be terminated without a drain.
    pub(super) fn other_context(cluster: &str) -> Self {
        Self::Unclear(format!(
            "no machine of cluster {cluster} is a Node in this kube context; pass the right --context, or use --cloudonly if no machine has joined the cluster"
        ))
    }
}
