//! What the user has said about where the cluster is, and why it may not be found.

use crate::fleet::{ClusterName, Fault};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    Aws,
    Azure,
}

/// What the operator said. The rest follows from the Nodes and the groups' tags.
#[derive(Clone, Debug, Default)]
#[cfg_attr(
    not(all(feature = "aws", feature = "azure")),
    expect(dead_code, reason = "only adapters read these")
)]
pub struct Target {
    pub provider: Option<Provider>,
    pub cluster: Option<ClusterName>,
    pub region: Option<String>,
    pub profile: Option<String>,
    pub subscription: Option<String>,
    pub resource_group: Option<String>,
    pub arm_endpoint: Option<String>,
    pub azure_login: Option<AzureLogin>,
    /// The operator has chosen how often to read, so the adapter does not slow reads down.
    pub unpaced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum AzureLogin {
    Cli,
    ClientSecret,
    WorkloadIdentity,
    ManagedIdentity,
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("{0}")]
    Call(#[from] Fault),
    /// The operator has to say more, or say something else.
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
    /// Its machines would all seem to have no Node, and so to need no drain.
    pub(super) fn other_context(cluster: &str) -> Self {
        Self::Unclear(format!(
            "no machine of cluster {cluster} is a Node of this kube context; pass the right --context, or --cloudonly if none has joined"
        ))
    }
}
