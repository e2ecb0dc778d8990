//! What only a real cloud provider produces, and so the lab's Karpenter cannot show.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    budgets, drift, new_claim,
    objects::{Claim, NodeClass, Pool},
    pools,
};
use crate::{
    fleet::{CAPACITY_TYPE, Drift, DriftBudget, INSTANCE_TYPE, ZONE},
    roll::MachineNeeds,
};

const FAMILY: &str = "karpenter.k8s.aws/instance-family";

fn read<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn hashes() -> Value {
    json!({"karpenter.sh/nodepool-hash": "1", "karpenter.sh/nodepool-hash-version": "v3"})
}

fn pool(requirements: Value) -> Pool {
    let class = json!({"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"});
    read(json!({
        "metadata": {"name": "general", "generation": 2, "annotations": hashes()},
        "spec": {"template": {"spec": {"nodeClassRef": class, "requirements": requirements}}},
        "status": {"conditions": [{"type": "Ready", "status": "True", "observedGeneration": 2}]},
    }))
}

fn claim(drifted: Option<&str>) -> Claim {
    let labels = json!({"karpenter.sh/nodepool": "general", FAMILY: "m5", INSTANCE_TYPE: "m5.large", ZONE: "eu-west-1a", CAPACITY_TYPE: "spot"});
    let drifted =
        drifted.map(|reason| json!({"type": "Drifted", "status": "True", "reason": reason}));
    let conditions: Vec<_> =
        [json!({"type": "Launched", "status": "True"})].into_iter().chain(drifted).collect();
    read(json!({
        "metadata": {"name": "general-abcde", "labels": labels, "annotations": hashes()},
        "status": {"imageID": "ami-1", "conditions": conditions, "capacity": {"cpu": 2, "nvidia.com/gpu": "1"}},
    }))
}

fn surge(pool: &Pool, old: &Claim) -> Value {
    let mut labels = old.labels().clone();
    labels.retain(|key, _| [INSTANCE_TYPE, ZONE, CAPACITY_TYPE].contains(&key.as_str()));
    let requests = [("cpu", 1500), ("nvidia.com/gpu", 1000), ("smarter-devices/fuse", 1000)];
    let needs = MachineNeeds {
        labels,
        requests: requests.map(|(name, amount)| (name.to_owned(), amount)).into(),
    };
    new_claim::build("general-fghjk", pool, Some(old), &needs)
}

fn requirement<'a>(claim: &'a Value, key: &str) -> &'a Value {
    let mut all = claim["spec"]["requirements"].as_array().unwrap().iter();
    all.find(|each| each["key"] == key).unwrap_or(&Value::Null)
}

#[test]
fn a_drift_is_explained_and_an_unknown_reason_is_shown_as_it_is() {
    let class: NodeClass = read(json!({"status": {"amis": [{"id": "ami-2"}]}}));
    let newer = pool(json!([{"key": FAMILY, "operator": "In", "values": ["m7i"]}]));
    for (reason, pool, class, words) in [
        ("AMIDrift", &pool(json!([])), Some(&class), "AMIDrift: image ami-1 -> ami-2"),
        (
            "RequirementsDrifted",
            &newer,
            None,
            "RequirementsDrifted: the NodePool requires karpenter.k8s.aws/instance-family In m7i, and it has m5",
        ),
        ("SomeNewDrift", &pool(json!([])), None, "SomeNewDrift"),
    ] {
        assert_eq!(
            drift::of(&claim(Some(reason)), pool, class).0,
            Drift::Outdated(words.to_owned())
        );
    }
}

#[test]
fn no_report_of_drift_proves_nothing_unless_karpenter_has_seen_the_pool_and_both_hashes() {
    let (current, mut unseen, mut unhashed) = (pool(json!([])), pool(json!([])), claim(None));
    (unseen.metadata.generation, unhashed.metadata.annotations) = (Some(3), None);
    assert_eq!(drift::of(&claim(None), &current, None).0, Drift::UpToDate);
    assert!(matches!(drift::of(&claim(None), &unseen, None).0, Drift::Unknown(_)));
    assert!(matches!(drift::of(&unhashed, &current, None).0, Drift::Unknown(_)));
    let [orphans] =
        &pools::groups(&[], &[Arc::new(claim(Some("AMIDrift")))], &Default::default())[..]
    else {
        panic!()
    };
    assert!(
        matches!(orphans.instances[0].drift, Drift::Unknown(_))
            && orphans.capabilities.methods.is_empty()
    );
}

#[test]
fn a_surge_keeps_the_old_type_only_while_the_pool_allows_its_family() {
    let families = |values: Value| {
        pool(json!([{"key": FAMILY, "operator": "In", "values": values, "minValues": 2}]))
    };
    let kept = surge(&families(json!(["m5", "m7i"])), &claim(None));
    assert_eq!(requirement(&kept, INSTANCE_TYPE)["values"], json!(["m5.large"]));
    assert!(
        requirement(&kept, FAMILY)["minValues"].is_null()
            && kept["metadata"]["labels"][FAMILY].is_null()
    );
    assert_eq!(kept["spec"]["resources"]["requests"], json!({"nvidia.com/gpu": "1"}));

    let moved = surge(&families(json!(["m6i", "m7i"])), &claim(None));
    assert!(requirement(&moved, INSTANCE_TYPE).is_null());
    assert_eq!(
        moved["spec"]["resources"]["requests"],
        json!({"cpu": "1500m", "nvidia.com/gpu": "1"})
    );
    assert_eq!(
        (&requirement(&moved, FAMILY)["minValues"], &requirement(&moved, ZONE)["values"]),
        (&json!(2), &json!(["eu-west-1a"]))
    );
    assert!(
        requirement(&surge(&pool(json!([])), &claim(Some("InstanceTypeNotFound"))), INSTANCE_TYPE)
            .is_null()
    );
}

#[test]
fn a_surge_gets_a_value_for_each_of_the_users_own_requirements() {
    let own = json!([{"key": "tier", "operator": "Gte", "values": ["3"]}, {"key": "tier", "operator": "NotIn", "values": ["3"]}, {"key": "old", "operator": "DoesNotExist"}]);
    let labels = &surge(&pool(own), &claim(None))["metadata"]["labels"];
    assert_eq!((&labels["tier"], &labels["old"]), (&json!("4"), &Value::Null));
}

#[test]
fn only_a_budget_of_zero_at_all_times_keeps_drift() {
    for (budget, kept) in [
        (json!({"nodes": "0%"}), DriftBudget::Zero),
        (json!({"nodes": "0", "reasons": ["Empty"]}), DriftBudget::Missing),
        (json!({"nodes": "0", "schedule": "@daily", "duration": "1h"}), DriftBudget::Scheduled),
    ] {
        assert_eq!(
            budgets::for_drift(&read(json!({"spec": {"disruption": {"budgets": [budget]}}}))),
            kept
        );
    }
}

#[test]
fn a_surge_asks_for_nothing_that_its_pool_or_provider_would_refuse() {
    let mut old = claim(None);
    let more = [("topology.k8s.aws/zone-id", "euw1-az1"), (CAPACITY_TYPE, "reserved")];
    old.metadata
        .labels
        .get_or_insert_default()
        .extend(more.map(|(key, value)| (key.to_owned(), value.to_owned())));
    let zones =
        |key: &str, values: Value| pool(json!([{"key": key, "operator": "In", "values": values}]));
    let moved = surge(&zones("topology.k8s.aws/zone-id", json!(["euw1-az2"])), &old);
    assert!(requirement(&moved, ZONE).is_null());
    assert!(requirement(&moved, "karpenter.k8s.aws/ec2nodeclass").is_null());
    assert_eq!(moved["metadata"]["labels"]["karpenter.k8s.aws/ec2nodeclass"], "default");
    assert_eq!(
        requirement(&moved, CAPACITY_TYPE),
        &json!({"key": CAPACITY_TYPE, "operator": "NotIn", "values": ["spot"], "minValues": null})
    );

    let by_disk = "topology.ebs.csi.aws.com/zone";
    let kept = surge(&zones(by_disk, json!(["eu-west-1b", "eu-west-1a"])), &old);
    assert_eq!(requirement(&kept, ZONE)["values"], json!(["eu-west-1a"]));
    assert!(kept["metadata"]["labels"][by_disk].is_null());
}

#[test]
fn karpenter_1_0_and_the_azure_provider_are_read() {
    let mut early = pool(json!([]));
    early.status = read(json!({"conditions": [{"type": "Ready", "status": "True"}]}));
    assert_eq!(drift::of(&claim(None), &early, None).0, Drift::UpToDate);
    let class: NodeClass = read(json!({"status": {"images": [{"id": "/images/2"}]}}));
    assert_eq!(
        drift::of(&claim(Some("ImageDrift")), &early, Some(&class)).1,
        ["image ami-1 -> /images/2"]
    );
}
