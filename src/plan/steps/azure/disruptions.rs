//! Finding the changes in a deployment that would make Azure or AKS reimage, restart or remove
//! running machines.

use serde_json::Value;

use super::{
    delta::{Delta, Difference},
    nested::ResourceType,
};
use crate::{
    cloud::json::JsonFields,
    plan::{disruption::Disruption, json::is_within},
};

const POOLS: &str = "properties.agentPoolProfiles.";
const POOL_IS_REIMAGED_FOR: [&str; 2] = ["orchestratorVersion", "osSKU"];
const ALL_POOLS_ARE_REIMAGED_FOR: [&str; 7] = [
    "properties.autoUpgradeProfile.nodeOSUpgradeChannel",
    "properties.httpProxyConfig",
    "properties.networkProfile.networkDataplane",
    "properties.networkProfile.networkPluginMode",
    "properties.networkProfile.networkPolicy",
    "properties.securityProfile.customCATrustCertificates",
    "properties.servicePrincipalProfile.clientId",
];
const KEEP_THE_SIZE: &str = "Set the current size in the template. If that size includes the surge of an unfinished roll, run `rollcage abort` first";

/// What would happen to the machines, and how to avoid it.
type Finding = (String, &'static str);

fn name_of(id: &str) -> String {
    id.rsplit('/').next().unwrap_or(id).to_owned()
}

/// The disruption for a resource or a nested deployment whose changes what-if does not describe.
pub(super) fn undescribed(id: &str) -> Disruption {
    Disruption {
        resource: name_of(id),
        effect: "what-if cannot tell whether the template removes its machines with no drain"
            .to_owned(),
        remedy: "Declare scale sets and AKS clusters at the top level of the template, or in nested deployments that have no `reference()` in their parameters, no `copy` and no `templateLink`".to_owned(),
    }
}

/// `change` is what-if's entry for a scale set, an AKS cluster or pool, or a standalone machine
/// that belongs to a cluster.
pub(super) fn of_update(
    resource_type: ResourceType,
    change: &Value,
    delta: &Delta,
) -> Vec<Disruption> {
    let judge = |difference: &Difference| match (resource_type, difference.path.as_str()) {
        (ResourceType::ScaleSet, "sku.capacity") => shrinks(&difference.old, &difference.new),
        (ResourceType::Aks, _) => {
            of_pool(change, difference).or_else(|| of_cluster(change, difference))
        }
        (ResourceType::Machine, path @ "properties.hardwareProfile.vmSize") => {
            Some((format!("a change of {path} restarts the machine"), "Undo that change"))
        }
        _ => None,
    };
    // Ignore removed values, because what-if reports the defaults that a template leaves out as
    // removed.
    let is_given = |Difference { old, new, .. }: &&Difference| {
        !new.is_null() && !old.to_string().eq_ignore_ascii_case(&new.to_string())
    };
    let resource = name_of(change.text("/resourceId").unwrap_or_default());
    let mut findings: Vec<_> =
        delta.differences.iter().filter(is_given).filter_map(judge).collect();
    findings.dedup();
    let disruption = |(effect, remedy): Finding| Disruption {
        resource: resource.clone(),
        effect,
        remedy: remedy.to_owned(),
    };
    findings.into_iter().map(disruption).collect()
}

fn shrinks(has: &Value, new: &Value) -> Option<Finding> {
    let has = has.as_u64().filter(|has| *has > 0)?;
    let gets = match new.as_u64().or_else(|| new.as_str()?.parse().ok()) {
        Some(gets) if gets < has => gets.to_string(),
        None if new.is_string() => "a number that is not known yet".to_owned(),
        _ => return None,
    };
    let effect = format!(
        "the template shrinks it from {has} machines to {gets}, and Azure chooses which to remove, with no drain by rollcage"
    );
    Some((effect, KEEP_THE_SIZE))
}

/// A pool is a resource of its own, or an entry in its cluster's `agentPoolProfiles`.
fn of_pool(change: &Value, Difference { path, old, new }: &Difference) -> Option<Finding> {
    let setting = match path.strip_prefix(POOLS) {
        Some(entry) => entry.split_once('.')?.1,
        None => path.strip_prefix("properties.")?,
    };
    match setting {
        "count" => shrinks(old, new),
        "maxCount" => {
            let pool = path.strip_suffix(setting)?.replace('.', "/");
            shrinks(change.pointer(&format!("/before/{pool}count")).unwrap_or(old), new)
        }
        "powerState.code" if !new.has_word("", "Running") => {
            Some((format!("a change of {path} stops every machine"), "Undo that change"))
        }
        // With no old value, the pool is new.
        _ if POOL_IS_REIMAGED_FOR.contains(&setting) && !old.is_null() => Some((
            format!("a change of {path} may make AKS reimage every machine"),
            "Undo that change, and upgrade with an AKSPool step",
        )),
        _ => None,
    }
}

fn of_cluster(change: &Value, Difference { path, old, new }: &Difference) -> Option<Finding> {
    if path == "properties.kubernetesVersion" {
        // AKS upgrades the control plane alone only if each pool names its own version.
        let pools = change.items("/after/properties/agentPoolProfiles");
        let names_version = |pool: &Value| pool.text("/orchestratorVersion").is_some();
        return (pools.is_empty() || !pools.iter().all(names_version)).then(|| {
            (
                format!("a change of {path} may make AKS reimage every pool"),
                "Give each entry of `agentPoolProfiles` its current `orchestratorVersion`, and upgrade the pools with an AKSPool step",
            )
        });
    }
    let stays_off = old.is_null() && new.has_word("", "none");
    let part =
        ALL_POOLS_ARE_REIMAGED_FOR.iter().find(|part| is_within(path, part) && !stays_off)?;
    Some((format!("a change of {part} makes AKS reimage every pool"), "Undo that change"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The last item of each case is the expected words. An empty string means no disruption.
    #[track_caller]
    fn assert_each(
        resource_type: ResourceType,
        resource: &Value,
        cases: &[(&str, Value, Value, &str)],
    ) {
        for (path, before, after, words) in cases {
            let delta = json!([{"path": path, "before": before, "after": after}]);
            let change = json!({"before": resource, "after": resource, "delta": delta});
            let found = of_update(resource_type, &change, &Delta::of(&change));
            let said: String = found.iter().map(|each| each.effect.as_str()).collect();
            assert!(said.contains(words) && said.is_empty() == words.is_empty(), "{delta}: {said}");
        }
    }

    #[test]
    fn an_expression_in_the_place_of_an_object_may_lower_the_size_inside() {
        let (sku, expression) = (json!({"name": "D4", "capacity": 3}), json!("[reference('a').b]"));
        let sets = [
            ("sku", sku.clone(), expression.clone(), "not known yet"),
            ("sku", sku, json!({"name": "D4", "capacity": 4}), ""),
        ];
        assert_each(ResourceType::ScaleSet, &Value::Null, &sets);
        let pools = ("properties.agentPoolProfiles", json!([{"count": 3}]), expression, "from 3");
        assert_each(ResourceType::Aks, &Value::Null, &[pools]);
    }

    #[test]
    fn aks_settings_that_reimage_or_remove_machines_are_told_from_harmless_ones() {
        let cluster = json!({"properties": {"agentPoolProfiles": [{"count": 4}]}});
        let (policy, version) =
            ("properties.networkProfile.networkPolicy", "properties.kubernetesVersion");
        let channel = "properties.autoUpgradeProfile.nodeOSUpgradeChannel";
        let addresses = "properties.networkProfile.loadBalancerProfile.managedOutboundIPs.count";
        let cases = [
            (policy, json!("none"), json!("calico"), "reimage every pool"),
            (policy, Value::Null, json!("none"), ""),
            (policy, json!("calico"), Value::Null, ""),
            (policy, json!("calico"), json!("Calico"), ""),
            (channel, json!("None"), json!("NodeImage"), "reimage every pool"),
            ("properties.httpProxyConfig", Value::Null, json!({"httpProxy": "p"}), "reimage"),
            ("properties.agentPoolProfiles.0.maxCount", json!(9), json!(3), "from 4 machines to 3"),
            ("properties.agentPoolProfiles.0.maxCount", json!(9), json!(4), ""),
            ("properties.powerState.code", json!("Running"), json!("Stopped"), "stops"),
            (addresses, json!(2), json!(1), ""),
            (version, json!("1.33"), json!("1.34"), "reimage every pool"),
        ];
        assert_each(ResourceType::Aks, &cluster, &cases);
        let pinned =
            json!({"properties": {"agentPoolProfiles": [{"orchestratorVersion": "1.33"}]}});
        assert_each(ResourceType::Aks, &pinned, &[(version, json!("1.33"), json!("1.34"), "")]);
    }

    #[test]
    fn a_new_size_restarts_a_single_machine() {
        let cases = [
            ("properties.hardwareProfile.vmSize", json!("D4"), json!("D8"), "restarts"),
            ("tags.team", json!("a"), json!("b"), ""),
        ];
        assert_each(ResourceType::Machine, &Value::Null, &cases);
    }
}
