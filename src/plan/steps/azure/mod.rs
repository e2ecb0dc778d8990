//! What the `Deployment` and `ScaleSet` steps share: finding the resource group, taking the lease,
//! and reading files and secrets.

mod boot_config;
mod boots;
mod delta;
pub(super) mod deployment;
mod deployment_run;
mod disruptions;
mod managed;
mod nested;
pub mod operations;
pub(super) mod scale_set;
pub(super) mod template;
mod what_if;

use std::{collections::BTreeSet, path::Path, sync::Arc};

use serde_json::Value;

use super::{LeasedCluster, StepRun};
use crate::{
    cloud::{COMPUTE, Resource, Resources, json::segment},
    cluster::Listing,
    fleet::{ClusterView, Node, list},
    plan::{
        AzureErrorKind, Setup, Source, Step, StepError,
        secrets::{Secrets, is_reference},
    },
    session::StepLease,
};

const CUSTOM_DATA: &str = "properties.virtualMachineProfile.osProfile.customData";
const SCALE_SETS: &str = "Microsoft.Compute/virtualMachineScaleSets";

/// An Azure resource group, with a client for its subscription.
struct ResourceGroup {
    azure: Arc<dyn Resources>,
    name: String,
}

impl ResourceGroup {
    async fn find(step_run: &StepRun<'_>) -> Result<Self, StepError> {
        let group = step_run.context.unless_stopped(Self::connect(step_run)).await??;
        let account = Some(group.azure.subscription().to_lowercase().into());
        step_run.context.update_location(&step_run.step.id, |location| {
            (location.cloud, location.account) = ("azure".to_owned(), account)
        });
        Ok(group)
    }

    async fn connect(step_run: &StepRun<'_>) -> Result<Self, StepError> {
        let (setup, cluster) = (&step_run.context.setup, &step_run.step.cluster);
        let mut view = ClusterView::default();
        if !setup.cloud_only {
            view.apply(
                setup.environment.cluster(cluster).await?.cluster.list(Listing::Nodes).await?,
            );
        }
        let ids: Vec<_> = view.nodes().filter_map(Node::azure_id).collect();
        let seen: BTreeSet<_> = ids.iter().filter_map(|id| segment(id, "resourceGroups")).collect();
        let only = seen.first().filter(|_| seen.len() == 1).map(|name| (*name).to_owned());
        let name =
            setup.environment.target(cluster).resource_group.or(only).ok_or_else(|| {
                let known = if seen.is_empty() { "none".to_owned() } else { list(&seen, 5) };
                AzureErrorKind::InvalidSetting
                    .because(format!("cannot tell which resource group to use; give the cluster a `resourceGroup`. Resource groups of its Nodes: {known}"))
            })?;
        Ok(Self { azure: setup.environment.azure(cluster, &ids).await?, name })
    }

    fn resource(&self, path: &str, api_version: &'static str) -> Resource {
        let (subscription, group) = (self.azure.subscription(), &self.name);
        Resource {
            id: format!("/subscriptions/{subscription}/resourceGroups/{group}/providers/{path}"),
            api_version,
        }
    }
}

fn held_lease_of(leased: &Option<LeasedCluster>) -> Option<&StepLease> {
    leased.as_ref().map(|leased| &leased.lease.held_lease)
}

impl StepRun<'_> {
    async fn acquire_lease(&self) -> Result<Option<LeasedCluster>, StepError> {
        if self.context.setup.cloud_only { Ok(None) } else { self.lease_cluster().await.map(Some) }
    }

    async fn release_lease(&self, leased: Option<LeasedCluster>) -> Result<(), StepError> {
        match leased {
            Some(leased) => self.release_cluster(leased).await,
            None => Ok(()),
        }
    }
}

async fn read_file(setup: &Setup, path: &Path) -> Result<Vec<u8>, StepError> {
    let mut files =
        setup.environment.read(&Source::Paths(vec![path.to_owned()]), None).await?.files;
    let only = files.pop().filter(|(_, content)| files.is_empty() && !content.is_empty());
    only.map(|(_, content)| content).ok_or_else(|| {
        AzureErrorKind::InvalidSetting
            .because(format!("{} must be a single file that is not empty", path.display()))
    })
}

/// Returns the content of the file or secret that `given` refers to. In both cases, the content is
/// hidden in all output from then on.
async fn content(
    setup: &Setup,
    step: &Step,
    given: &Value,
    secrets: &mut Secrets,
) -> Result<Vec<u8>, StepError> {
    let mut filled = given.clone();
    secrets.fill(&mut filled, &*setup.environment, &step.cluster).await?;
    let bytes = match filled.as_str() {
        Some(secret) if is_reference(given) => secret.into(),
        Some(path) => read_file(setup, Path::new(path)).await?,
        None => {
            return Err(AzureErrorKind::InvalidSetting
                .because("content must be given as a file path or a secret reference"));
        }
    };
    secrets.learn(&String::from_utf8_lossy(&bytes));
    Ok(bytes)
}

/// Returns the value of a resource's tag. ARM's tag names are not case-sensitive.
fn tag<'a>(set: &'a Value, name: &str) -> Option<&'a str> {
    set["tags"].as_object()?.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?.1.as_str()
}

fn is_scale_set(id: &str) -> bool {
    id.to_lowercase()
        .rsplit_once('/')
        .is_some_and(|(kind, _)| kind.ends_with(&SCALE_SETS.to_lowercase()))
}

/// Converts a scale set's resource ID to its group ID in the fleet.
fn group_id(id: &str) -> String {
    ["resourceGroups", "virtualMachineScaleSets"]
        .map(|key| segment(id, key).unwrap_or_default())
        .join("/")
        .to_lowercase()
}
