//! Finds the subscription, the resource groups and the cluster name from the Nodes and the tags of
//! scale sets.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::Value;

use super::{
    arm::Arm,
    login::{Login, variable},
    tags::Tags,
    transport,
};
use crate::{
    cloud::{
        AKS,
        json::{JsonFields, segment},
        settings::{CloudSettings, ConnectError},
    },
    fleet::{ClusterLocation, Fault, FaultKind, Node, list},
};

const NODE_RESOURCE_GROUP: &str = "/properties/nodeResourceGroup";
const PUBLIC_CLOUD: &str = "https://management.azure.com";

/// A connection to the Azure subscription in which a cluster runs.
pub struct AzureCluster {
    pub arm: Arm,
    pub resources: ClusterResources,
    /// True if the user has set the poll interval. rollcage then does not limit the rate of reads.
    pub has_poll_interval: bool,
}

/// Identifies the scale sets that belong to a cluster.
#[derive(Default)]
pub struct ClusterResources {
    pub cluster: String,
    pub location: String,
    pub resource_groups: BTreeSet<String>,
    /// The resource ID of the managed cluster, if this is an AKS cluster.
    pub aks: Option<String>,
    pub owns_pools: bool,
    hosts_a_node: bool,
}

impl ClusterResources {
    pub fn owns(&self, set: &Value) -> bool {
        let tags = Tags::of(set);
        match tags.pool() {
            Some(_) => self.owns_pools,
            None => tags.cluster() == Some(&self.cluster),
        }
    }
}

pub fn resource_group_of(resource: &Value) -> &str {
    resource.text("/id").and_then(|id| segment(id, "resourceGroups")).unwrap_or_default()
}

impl Arm {
    pub async fn open(settings: &CloudSettings, node_ids: &[String]) -> Result<Self, ConnectError> {
        let endpoint = transport::trusted(settings.arm_endpoint.as_deref().unwrap_or(PUBLIC_CLOUD))
            .map_err(|why| ConnectError::Unclear(format!("--arm-endpoint {why}")))?;
        let login = Login::new(settings.azure_login, &endpoint)?;
        let seen: BTreeSet<_> =
            node_ids.iter().filter_map(|id| segment(id, "subscriptions")).collect();
        let subscription = match (&settings.subscription, seen.first()) {
            (Some(given), _) => Some(given.clone()),
            (None, Some(only)) if seen.len() == 1 => Some((*only).to_owned()),
            (None, Some(_)) => {
                return Err(ConnectError::Unclear(format!(
                    "the Nodes run in several subscriptions: {}. Choose one with --subscription.",
                    list(seen, 10)
                )));
            }
            (None, None) => match variable("AZURE_SUBSCRIPTION_ID") {
                None => login.default_subscription().await,
                given => given,
            },
        };
        let unknown =
            "no Azure subscription is known; pass --subscription or set AZURE_SUBSCRIPTION_ID";
        let subscription = subscription.ok_or_else(|| ConnectError::Unclear(unknown.to_owned()))?;
        let login = Arc::new(login.for_subscription(Some(subscription.clone())));
        Ok(Self::new(endpoint, login, subscription)?)
    }

    pub async fn sets(&self, resource_group: Option<&str>) -> Result<Vec<Value>, Fault> {
        self.list(self.compute_url(resource_group, "virtualMachineScaleSets")).await
    }

    /// Lists the AKS clusters, or none if this login may not list them. In that case rollcage still
    /// shows the pools, but cannot upgrade them.
    async fn managed_clusters(&self, resource_group: Option<&str>) -> Result<Vec<Value>, Fault> {
        let path = self.path(resource_group, "Microsoft.ContainerService/managedClusters");
        match self.list(self.url(&path, AKS)).await {
            Err(fault) if matches!(fault.kind, FaultKind::Denied | FaultKind::NotFound) => {
                Ok(Vec::new())
            }
            result => result,
        }
    }
}

pub async fn connect(
    settings: &CloudSettings,
    nodes: &[Node],
) -> Result<(Arc<AzureCluster>, ClusterLocation), ConnectError> {
    let node_ids: Vec<_> = nodes.iter().filter_map(Node::azure_id).collect();
    let arm = Arm::open(settings, &node_ids).await?;
    let (mut sets, managed) = discover(&arm, settings, &node_ids).await?;
    let is_in_region = |each: &Value| {
        settings.region.as_ref().is_none_or(|region| each.has_word("/location", region))
    };
    sets.retain(is_in_region);
    let mut candidates = candidates(&sets, &managed, &node_ids);
    for cluster in managed.iter().filter(|cluster| is_in_region(cluster)) {
        add_managed(&mut candidates, cluster, &node_ids);
    }
    let resources = choose(candidates, settings, !node_ids.is_empty(), &arm)?;
    let location = ClusterLocation {
        cluster: resources.cluster.as_str().into(),
        cloud: "azure".to_owned(),
        region: resources.location.clone(),
        account: Some(arm.subscription.to_lowercase().into()),
        context: None,
    };
    Ok((
        Arc::new(AzureCluster { arm, resources, has_poll_interval: settings.has_poll_interval }),
        location,
    ))
}

/// Returns the scale sets that might belong to the cluster, and the AKS clusters that might own
/// them.
async fn discover(
    arm: &Arm,
    settings: &CloudSettings,
    node_ids: &[String],
) -> Result<(Vec<Value>, Vec<Value>), Fault> {
    let given = settings.resource_group.as_deref();
    let mut places: BTreeSet<_> = match given {
        Some(given) => [Some(given)].into(),
        None => node_ids
            .iter()
            .map(|id| segment(id, "resourceGroups"))
            .filter(Option::is_some)
            .collect(),
    };
    if places.is_empty() {
        places.insert(None);
    }
    let mut sets = Vec::new();
    for place in &places {
        sets.extend(arm.sets(*place).await?);
    }
    let mut managed = Vec::new();
    let has_pools = sets.iter().any(|set| Tags::of(set).pool().is_some());
    let has_others = sets.iter().any(|set| Tags::of(set).cluster().is_some());
    if !has_pools && !has_others && given.is_some() {
        // The given resource group may hold an AKS cluster, whose scale sets are in a separate node
        // resource group.
        managed = arm.managed_clusters(given).await?;
        for place in managed.iter().filter_map(|cluster| cluster.text(NODE_RESOURCE_GROUP)) {
            sets.extend(arm.sets(Some(place)).await?);
        }
    }
    // Look for AKS clusters even if no scale set was found: a cluster whose pools are all of type
    // VirtualMachines has no scale sets.
    if has_pools || !has_others && managed.is_empty() {
        managed = arm.managed_clusters(None).await?;
        managed.retain(|cluster| {
            places
                .iter()
                .any(|place| place.is_none_or(|it| cluster.has_word(NODE_RESOURCE_GROUP, it)))
        });
    }
    Ok((sets, managed))
}

fn candidates(sets: &[Value], managed: &[Value], node_ids: &[String]) -> Vec<ClusterResources> {
    // The key includes the node resource group, because two AKS clusters can have the same name.
    let mut found = BTreeMap::<(String, Option<String>), ClusterResources>::new();
    for set in sets {
        let (tags, place) = (Tags::of(set), resource_group_of(set));
        let is_pool = tags.pool().is_some();
        let aks = managed.iter().find(|each| is_pool && each.has_word(NODE_RESOURCE_GROUP, place));
        let name =
            aks.and_then(|aks| aks.text("/name")).or(is_pool.then_some(place)).or(tags.cluster());
        let Some(name) = name else { continue };
        let resources =
            found.entry((name.to_owned(), is_pool.then(|| place.to_lowercase()))).or_default();
        resources.cluster = name.to_owned();
        resources.location = set.text("/location").unwrap_or_default().to_lowercase();
        if !resources.resource_groups.iter().any(|known| known.eq_ignore_ascii_case(place)) {
            resources.resource_groups.insert(place.to_owned());
        }
        resources.aks = aks.and_then(|aks| aks.text("/id")).map(Into::into);
        resources.owns_pools = is_pool;
        resources.hosts_a_node |= node_ids.iter().any(|id| hosts(set, id));
    }
    found.into_values().collect()
}

/// Adds an AKS cluster as a candidate, even if it has no scale set or none of its scale sets hosts
/// a Node.
fn add_managed(candidates: &mut Vec<ClusterResources>, cluster: &Value, node_ids: &[String]) {
    let [Some(id), Some(name), Some(place)] =
        ["/id", "/name", NODE_RESOURCE_GROUP].map(|key| cluster.text(key))
    else {
        return;
    };
    let mut places = node_ids.iter().filter_map(|id| segment(id, "resourceGroups"));
    let hosts_a_node = places.any(|each| each.eq_ignore_ascii_case(place));
    match candidates.iter_mut().find(|resources| resources.aks.as_deref() == Some(id)) {
        Some(known) => known.hosts_a_node |= hosts_a_node,
        None => candidates.push(ClusterResources {
            cluster: name.to_owned(),
            location: cluster.text("/location").unwrap_or_default().to_lowercase(),
            resource_groups: [place.to_owned()].into(),
            aks: Some(id.to_owned()),
            owns_pools: true,
            hosts_a_node,
        }),
    }
}

/// Returns true if the Node's machine is in this scale set. In a Flexible set, a machine's ID does
/// not include the set, so the set's name is matched against the start of the machine's name.
fn hosts(set: &Value, node_id: &str) -> bool {
    let own = format!("azure://{}/", set.text("/id").unwrap_or_default().to_lowercase());
    let place = own.split("/providers/").next().unwrap_or_default();
    let member = format!(
        "{place}/providers/microsoft.compute/virtualmachines/{}_",
        set.text("/name").unwrap_or_default()
    );
    node_id.starts_with(&own) || node_id.starts_with(&member.to_lowercase())
}

fn choose(
    mut candidates: Vec<ClusterResources>,
    settings: &CloudSettings,
    has_nodes: bool,
    arm: &Arm,
) -> Result<ClusterResources, ConnectError> {
    let seen =
        Some(list(candidates.iter().map(|each| &each.cluster), 10)).filter(|seen| !seen.is_empty());
    let hint = format!(
        "Clusters with scale sets in that subscription: {}. Check --context, --subscription, --resource-group and --name.",
        seen.as_deref().unwrap_or("none")
    );
    let name = settings.cluster.as_ref().map(AsRef::as_ref);
    candidates.retain(|each| name.is_none_or(|name| each.cluster.eq_ignore_ascii_case(name)));
    let is_known = !candidates.is_empty();
    candidates.retain(|each| each.hosts_a_node || !has_nodes);
    let place = &arm.subscription;
    match (candidates.pop(), name) {
        (Some(only), _) if candidates.is_empty() => Ok(only),
        (Some(last), _) => {
            let place = |each: &ClusterResources| {
                format!("{} in {}", each.cluster, list(&each.resource_groups, 3))
            };
            Err(ConnectError::Unclear(format!(
                "several clusters match: {}. Choose one with --name or --resource-group.",
                list(candidates.iter().chain([&last]).map(place), 20)
            )))
        }
        (None, Some(name)) if is_known => Err(ConnectError::other_context(name)),
        (None, Some(name)) => Err(ConnectError::NotFound(format!(
            "cluster {name} has no scale set in subscription {place}. {hint}"
        ))),
        (None, None) => Err(ConnectError::NotFound(format!(
            "no scale set in subscription {place} belongs to this cluster. {hint}"
        ))),
    }
}
