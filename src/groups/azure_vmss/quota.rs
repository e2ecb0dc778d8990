//! Checks whether a scale set can grow, and whether this login may change it.

use serde_json::Value;

use super::{address::Address, sets::ScaleSets};
use crate::{
    cloud::json::{JsonFields, capability},
    fleet::{Fault, FaultKind, Group, Quota, Quotas},
};

const NETWORK: &str = "2024-01-01";
const AUTHORIZATION: &str = "2022-04-01";

fn unknown(why: &str) -> Fault {
    Fault::new(FaultKind::NotFound, why)
}

impl ScaleSets {
    pub async fn read_quotas(&self, group: &Group) -> Quotas {
        let Ok(at) = self.address(&group.id).await else {
            return Quotas::default();
        };
        let (quota, addresses) = match self.get_set(&at).await {
            Ok(set) => tokio::join!(self.quota(&set), self.free_addresses(&set)),
            Err(fault) => (Err(fault.clone()), Err(fault)),
        };
        let quotas = vec![Quota::new("quota", quota), Quota::new("subnet addresses", addresses)];
        Quotas { quotas, denied: self.denied(&at).await, hazards: Vec::new(), refusal: None }
    }

    /// Returns how many more machines fit in both the region's vCPU quota and the machine family's.
    async fn quota(&self, set: &Value) -> Result<(u32, String), Fault> {
        let (arm, location) = (&self.azure.arm, set.text("/location").unwrap_or_default());
        let sku =
            arm.sku(location, set.text("/sku/name").unwrap_or_default()).await?.unwrap_or_default();
        let each = capability(&sku, "vCPUs")
            .and_then(|text| text.parse().ok())
            .ok_or_else(|| unknown("Azure does not list the group's machine size"))?;
        let usages =
            arm.list(arm.compute_url(None, &format!("locations/{location}/usages"))).await?;
        let counted = match set.has_word("/properties/virtualMachineProfile/priority", "Spot") {
            true => vec!["lowPriorityCores"],
            false => vec!["cores", sku.text("/family").unwrap_or_default()],
        };
        let binding = usages
            .iter()
            .filter(|usage| counted.iter().any(|name| usage.has_word("/name/value", name)));
        let figures = binding.filter_map(|usage| {
            Some(Quota::figures(
                usage.number("/currentValue")?,
                usage.number("/limit")?,
                each,
                "cores",
            ))
        });
        figures.min().ok_or_else(|| unknown("Azure lists no quota for the group's machine size"))
    }

    async fn free_addresses(&self, set: &Value) -> Result<(u32, String), Fault> {
        let interfaces = set
            .items(
                "/properties/virtualMachineProfile/networkProfile/networkInterfaceConfigurations",
            )
            .iter();
        let configurations = interfaces.flat_map(|each| each.items("/properties/ipConfigurations"));
        let wanted: Vec<_> =
            configurations.filter_map(|each| each.text("/properties/subnet/id")).collect();
        let subnet =
            wanted.first().ok_or_else(|| unknown("the scale set's model has no subnet"))?;
        let network = subnet.rsplitn(3, '/').last().unwrap_or_default();
        let usages =
            self.azure.arm.list(self.azure.arm.url(&format!("{network}/usages"), NETWORK)).await?;
        let whole = |usage: &Value, key: &str| {
            usage[key].as_f64().filter(|number| *number >= 0.0).map(|number| number as u32)
        };
        let usage = usages.iter().find(|usage| usage.has_word("/id", subnet));
        let (used, limit) = usage
            .and_then(|usage| whole(usage, "currentValue").zip(whole(usage, "limit")))
            .ok_or_else(|| unknown("Azure does not list the usage of the group's subnet"))?;
        Ok(Quota::figures(
            used,
            limit,
            wanted.iter().filter(|each| *each == subnet).count() as u32,
            "addresses",
        ))
    }

    async fn denied(&self, at: &Address) -> Option<Vec<String>> {
        let set = self.azure.arm.path(
            Some(&at.resource_group),
            &format!("Microsoft.Compute/virtualMachineScaleSets/{}", at.name),
        );
        let (scope, needed): (_, &[&str]) = match &self.azure.resources.aks {
            Some(cluster) if at.pool.is_some() => {
                (cluster.clone(), &["Microsoft.ContainerService/managedClusters/agentPools/write"])
            }
            _ => (set, &["Microsoft.Compute/virtualMachineScaleSets/write"]),
        };
        let url = self
            .azure
            .arm
            .url(&format!("{scope}/providers/Microsoft.Authorization/permissions"), AUTHORIZATION);
        let grants = self.azure.arm.list(url).await.ok()?;
        let lists = |grant: &Value, key, action: &str| {
            grant.items(key).iter().filter_map(Value::as_str).any(|pattern| covers(pattern, action))
        };
        let is_granted = |action: &str| {
            grants.iter().any(|grant| {
                lists(grant, "/actions", action) && !lists(grant, "/notActions", action)
            })
        };
        Some(needed.iter().filter(|action| !is_granted(action)).map(ToString::to_string).collect())
    }
}

/// Returns true if `pattern`, from a role definition, matches `action`. It may contain one `*`.
fn covers(pattern: &str, action: &str) -> bool {
    let (pattern, action) = (pattern.to_lowercase(), action.to_lowercase());
    pattern.split_once('*').map_or(pattern == action, |(start, end)| {
        action.starts_with(start) && action.ends_with(end)
    })
}
