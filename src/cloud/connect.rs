//! Finds out which cloud a cluster runs in, and logs in to it.

use std::{collections::BTreeSet, sync::Arc};

#[cfg(not(feature = "azure"))]
use super::Resources;
use super::settings::{CloudSettings, ConnectError, Provider};
use crate::fleet::{ClusterLocation, Node};

/// The login to a cluster's cloud. All backends for that cloud share it.
#[derive(Default)]
pub struct CloudLogin {
    #[cfg(feature = "aws")]
    pub aws: Option<Arc<super::aws::AwsCluster>>,
    #[cfg(feature = "azure")]
    pub azure: Option<Arc<super::azure::AzureCluster>>,
}

/// Logs in to the cloud and finds the cluster. Returns `None` if the cluster has no cloud that
/// rollcage knows. `nodes` is empty if the Kubernetes API is not used.
pub async fn connect(
    settings: &CloudSettings,
    nodes: &[Node],
) -> Result<Option<(CloudLogin, ClusterLocation)>, ConnectError> {
    match provider(settings, nodes)? {
        Provider::None => Ok(None),
        #[cfg(feature = "aws")]
        Provider::Aws => {
            let (aws, location) = super::aws::connect(settings, nodes).await?;
            Ok(Some((CloudLogin { aws: Some(aws), ..CloudLogin::default() }, location)))
        }
        #[cfg(not(feature = "aws"))]
        Provider::Aws => Err(ConnectError::Unclear(
            "this build has no AWS support; build it with the `aws` feature".to_owned(),
        )),
        #[cfg(feature = "azure")]
        Provider::Azure => {
            let (azure, location) = super::azure::connect(settings, nodes).await?;
            Ok(Some((CloudLogin { azure: Some(azure), ..CloudLogin::default() }, location)))
        }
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
pub async fn resources(
    _: &CloudSettings,
    _: &[String],
) -> Result<Arc<dyn Resources>, ConnectError> {
    Err(no_azure())
}

#[cfg(not(feature = "azure"))]
pub async fn vault_secret(_: &CloudSettings, _: &str) -> Result<String, ConnectError> {
    Err(no_azure())
}

/// The cloud that the user named, or else the one that the Nodes run on.
pub fn provider(settings: &CloudSettings, nodes: &[Node]) -> Result<Provider, ConnectError> {
    if let Some(provider) = settings.provider {
        return Ok(provider);
    }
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
        [] => Ok(Provider::None),
        _ => Err(ConnectError::Unclear(
            "the Nodes run on both aws and azure; choose one with --cloud".to_owned(),
        )),
    }
}
