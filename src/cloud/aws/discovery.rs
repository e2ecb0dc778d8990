//! Finds the AWS region and the cluster name from the Nodes and the tags of Auto Scaling groups.

use std::{collections::BTreeSet, sync::Arc};

use aws_config::{
    environment::EnvironmentVariableRegionProvider, meta::region::RegionProviderChain,
    profile::ProfileFileRegionProvider,
};

use super::{
    clients::Connection,
    listing::{account_of, all_groups},
    tags::Tags,
};
use crate::{
    cloud::settings::{CloudSettings, ConnectError, TemplateVersion},
    fleet::{AccountId, ClusterLocation, ClusterName, Node, list},
};

/// A connection to the AWS account and region in which a cluster runs.
pub struct AwsCluster {
    pub connection: Connection,
    pub cluster: ClusterName,
    pub account: Option<AccountId>,
    pub eks_template_version: TemplateVersion,
}

pub async fn connect(
    settings: &CloudSettings,
    nodes: &[Node],
) -> Result<(Arc<AwsCluster>, ClusterLocation), ConnectError> {
    let node_regions: BTreeSet<_> =
        nodes.iter().filter_map(|node| region_of(node.provider_id.as_ref()?)).collect();
    let region = choose_region(settings, &node_regions).await?;
    let connection = Connection::new(region.clone(), settings.profile.clone());
    let groups = connection.with(|clients| async move { all_groups(&clients).await }).await?;

    let joined: BTreeSet<_> = nodes.iter().filter_map(Node::ec2_id).collect();
    let tagged: BTreeSet<_> = groups.iter().filter_map(|group| Tags::of(group).cluster()).collect();
    let hosting: BTreeSet<_> = groups
        .iter()
        .filter(|group| {
            group
                .instances()
                .iter()
                .any(|each| each.instance_id().is_some_and(|id| joined.contains(&id.into())))
        })
        .filter_map(|group| Tags::of(group).cluster())
        .collect();
    let elsewhere = || {
        let hint = match node_regions.iter().find(|each| **each != region) {
            Some(other) => format!("The Nodes run in {other}; pass --region {other}."),
            None => "Check --context, --region, --profile and --name.".to_owned(),
        };
        let seen = if tagged.is_empty() { "none".to_owned() } else { list(&tagged, 10) };
        format!("Clusters found in that region: {seen}. {hint}")
    };
    let candidates = if joined.is_empty() { &tagged } else { &hosting };
    let cluster = match (settings.cluster.as_ref().map(AsRef::as_ref), candidates.first()) {
        (Some(name), _) if candidates.contains(name) => name,
        (Some(name), _) if tagged.contains(name) => {
            return Err(ConnectError::other_context(name));
        }
        (Some(name), _) => {
            return Err(ConnectError::NotFound(format!(
                "cluster {name} has no Auto Scaling group in {region}. {}",
                elsewhere()
            )));
        }
        (None, Some(only)) if candidates.len() == 1 => only,
        (None, Some(_)) => {
            return Err(ConnectError::Unclear(format!(
                "several clusters match: {}. Choose one with --name.",
                list(candidates, 20)
            )));
        }
        (None, None) => {
            return Err(ConnectError::NotFound(format!(
                "no Auto Scaling group in {region} belongs to this cluster. {}",
                elsewhere()
            )));
        }
    };
    let account = groups.iter().find_map(account_of);
    let location = ClusterLocation {
        cluster: cluster.into(),
        cloud: "aws".to_owned(),
        region,
        account,
        context: None,
    };
    Ok((
        Arc::new(AwsCluster {
            connection,
            cluster: location.cluster.clone(),
            account: location.account.clone(),
            eks_template_version: settings.eks_template_version.unwrap_or_default(),
        }),
        location,
    ))
}

/// Uses `--region` if it is given, then the Nodes' region, then the default from the environment or
/// the profile. The default comes last because it may have been set for another cluster.
async fn choose_region(
    settings: &CloudSettings,
    node_regions: &BTreeSet<&str>,
) -> Result<String, ConnectError> {
    match (&settings.region, node_regions.first()) {
        (Some(region), _) => Ok(region.clone()),
        (None, Some(only)) if node_regions.len() == 1 => Ok((*only).to_owned()),
        (None, Some(_)) => Err(ConnectError::Unclear(format!(
            "the Nodes run in several regions: {}. Choose one with --region.",
            list(node_regions, 10)
        ))),
        (None, None) => {
            let mut profile = ProfileFileRegionProvider::builder();
            if let Some(name) = &settings.profile {
                profile = profile.profile_name(name);
            }
            let chain = RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new())
                .or_else(profile.build());
            let region = chain.region().await.map(|region| region.to_string());
            if region.is_none() {
                super::clients::profiles().await?;
            }
            region.ok_or_else(|| {
                ConnectError::Unclear(
                    "no AWS region is known; pass --region or set AWS_REGION".to_owned(),
                )
            })
        }
    }
}

/// Returns the region in a Node's provider ID. The region is the zone's name up to the end of its
/// first number: zone `us-west-2-lax-1a` is in `us-west-2`.
fn region_of(provider_id: &str) -> Option<&str> {
    let zone = provider_id
        .strip_prefix("aws://")?
        .split('/')
        .find(|part| !part.is_empty() && !part.starts_with("i-"))?;
    let number = zone.find(|c: char| c.is_ascii_digit())?;
    let digits = zone[number..].chars().take_while(char::is_ascii_digit).count();
    Some(&zone[..number + digits])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn regions_follow_from_zones() {
        assert_eq!(region_of("aws:///eu-west-1b/i-1"), Some("eu-west-1"));
        assert_eq!(region_of("aws:///us-gov-east-1a/i-1"), Some("us-gov-east-1"));
        assert_eq!(region_of("aws:///us-west-2-lax-1a/i-1"), Some("us-west-2"));
        assert_eq!(region_of("aws:////i-1"), None);
    }
}
