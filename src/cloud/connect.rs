//! Choosing and connecting a cloud adapter. The only place that knows the Cargo features.

use std::{collections::BTreeSet, sync::Arc};

use super::Cloud;
#[cfg(not(feature = "azure"))]
use super::Resources;
use crate::fleet::{ClusterLocation, ClusterName, Fault, Node};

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

/// `nodes` is empty when the cluster is not consulted.
pub async fn connect(
    target: &Target,
    nodes: &[Node],
) -> Result<(Arc<dyn Cloud>, ClusterLocation), ConnectError> {
    match target.provider.map_or_else(|| provider_of(nodes), Ok)? {
        #[cfg(feature = "aws")]
        Provider::Aws => super::aws::connect(target, nodes).await,
        #[cfg(not(feature = "aws"))]
        Provider::Aws => Err(ConnectError::Unclear(
            "this build has no AWS support; build it with the `aws` feature".to_owned(),
        )),
        #[cfg(feature = "azure")]
        Provider::Azure => super::azure::connect(target, nodes).await,
        #[cfg(not(feature = "azure"))]
        Provider::Azure => Err(no_azure()),
    }
}

#[cfg(feature = "azure")]
pub use super::azure::{resources, vault_secret};

#[cfg(not(feature = "azure"))]
fn no_azure() -> ConnectError {
    ConnectError::Unclear(
        "this build has no Azure support; build it with the `azure` feature".to_owned(),
    )
}

#[cfg(not(feature = "azure"))]
pub async fn resources(_: &Target, _: &[String]) -> Result<Arc<dyn Resources>, ConnectError> {
    Err(no_azure())
}

#[cfg(not(feature = "azure"))]
pub async fn vault_secret(_: &Target, _: &str) -> Result<String, ConnectError> {
    Err(no_azure())
}

fn provider_of(nodes: &[Node]) -> Result<Provider, ConnectError> {
    if nodes.is_empty() {
        return Ok(Provider::Aws);
    }
    let schemes = nodes.iter().filter_map(|node| node.provider_id.as_ref()?.split_once("://"));
    let providers = schemes.filter_map(|(scheme, _)| match scheme.to_lowercase().as_str() {
        "aws" => Some(Provider::Aws),
        "azure" => Some(Provider::Azure),
        _ => None,
    });
    match providers.collect::<BTreeSet<_>>().into_iter().collect::<Vec<_>>()[..] {
        [only] => Ok(only),
        [] => Err(ConnectError::Unclear(
            "no Node has an aws or azure provider ID; check that --context names the right cluster"
                .to_owned(),
        )),
        _ => Err(ConnectError::Unclear(
            "the Nodes run on both aws and azure; choose one with --cloud".to_owned(),
        )),
    }
}
