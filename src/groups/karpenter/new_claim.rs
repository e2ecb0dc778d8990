//! Builds the NodeClaim that is launched as a surge machine.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    objects::{Claim, ClaimSpec, HASH, HASH_VERSION, POOL_LABEL, Pool, REPLACES, Requirement},
    requirements::is_set_at_launch,
};
use crate::{
    fleet::{ARCHITECTURE, CAPACITY_TYPE, DO_NOT_DISRUPT, FENCED, INSTANCE_TYPE, Labels, ZONE},
    roll::MachineNeeds,
};

/// Karpenter 1.0 keeps the kubelet settings of a converted pool in this annotation.
const KUBELET_SETTINGS: &str = "compatibility.karpenter.sh/v1beta1-kubelet-conversion";
const ZONE_ID: &str = "topology.k8s.aws/zone-id";

/// Everything comes from the pool as it is now. `old` only chooses among what the pool allows.
pub fn build(name: &str, pool: &Pool, old: Option<&Claim>, needs: &MachineNeeds) -> Value {
    let template = &pool.spec.template;
    let class = &template.spec.node_class_ref;
    let mut labels = template.labels().clone();
    labels.insert(POOL_LABEL.to_owned(), pool.name().to_owned());

    for key in template.spec.requirements.iter().map(Requirement::label) {
        if !is_set_at_launch(key, class) && !labels.contains_key(key) {
            labels.extend(custom_label_value(key, pool, old).map(|value| (key.to_owned(), value)));
        }
    }

    let mut fixed = labels.clone();
    // The AWS provider 1.0 refuses a requirement on this label.
    labels.insert(format!("{}/{}", class.group, class.kind.to_lowercase()), class.name.clone());
    let pins = needs
        .labels
        .iter()
        .filter(|(key, value)| !labels.contains_key(*key) && may_pin(key, value, pool, old));
    fixed.extend(pins.map(|(key, value)| (key.clone(), value.clone())));
    // A requirement on a label that now has one value is met by that value, and its `minValues` cannot be.
    let is_one_type = fixed.contains_key(INSTANCE_TYPE);
    let open = template.spec.requirements.iter().filter(|each| !fixed.contains_key(each.label()));
    let open = open.map(|each| Requirement {
        min_values: each.min_values.filter(|_| !is_one_type),
        ..each.clone()
    });
    let exact = fixed.iter().map(|(key, value)| Requirement::exactly(key, value));
    let mut spec = json!(ClaimSpec {
        requirements: open.chain(exact).chain(not_spot(pool, needs)).collect(),
        termination_grace_period: template.spec.grace_period(),
        ..template.spec.clone()
    });
    spec["resources"] = json!({"requests": requests(needs, old, is_one_type)});

    let owner = json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "name": pool.name(), "uid": pool.metadata.uid, "blockOwnerDeletion": true});
    let metadata = json!({"name": name, "labels": labels, "annotations": annotations(pool, old), "ownerReferences": [owner]});
    json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": metadata, "spec": spec})
}

fn annotations(pool: &Pool, old: Option<&Claim>) -> Labels {
    let mut all = pool.spec.template.metadata.annotations.clone().unwrap_or_default();
    // Without the hash, the claim would never drift when the template changes.
    all.extend(
        [HASH, HASH_VERSION, KUBELET_SETTINGS]
            .into_iter()
            .filter_map(|key| Some((key.to_owned(), pool.annotation(key)?.to_owned()))),
    );
    all.insert(REPLACES.to_owned(), old.map_or("", Claim::name).to_owned());
    let before = all.insert(DO_NOT_DISRUPT.to_owned(), "true".to_owned()).unwrap_or_default();
    if before != "true" {
        all.insert(FENCED.to_owned(), before);
    }
    all
}

fn allows(pool: &Pool, key: &str, value: Option<&str>) -> bool {
    let requirements = pool.spec.template.spec.requirements.iter();
    requirements.filter(|each| each.label() == key).all(|each| each.accepts(value))
}

/// Chooses a value for a user's own label. A claim that lacks a required one has drifted from its start.
fn custom_label_value(key: &str, pool: &Pool, old: Option<&Claim>) -> Option<String> {
    let had = old.and_then(|claim| claim.labels().get(key)).cloned();
    let requirements =
        pool.spec.template.spec.requirements.iter().filter(|each| each.label() == key);
    let examples = requirements.flat_map(Requirement::examples).map(Some);
    let mut choices = [had, None].into_iter().chain(examples);
    choices.find(|value| allows(pool, key, value.as_deref())).flatten()
}

fn may_pin(key: &str, value: &str, pool: &Pool, old: Option<&Claim>) -> bool {
    let template = &pool.spec.template;
    // The pool can also rule out a type by its family, its size and so on.
    let is_about_the_type = |key: &str| {
        is_set_at_launch(key, &template.spec.node_class_ref)
            && ![ZONE, ZONE_ID, CAPACITY_TYPE].contains(&key)
    };
    let still_fits = |old: &Claim| {
        let from_labels =
            template.labels().iter().map(|(key, value)| Requirement::exactly(key, value));
        let mut all = template.spec.requirements.iter().cloned().chain(from_labels);
        all.all(|each| !is_about_the_type(each.label()) || each.is_met(old.labels()))
            && old
                .status
                .conditions
                .met("Drifted")
                .is_none_or(|it| it.reason != "InstanceTypeNotFound")
    };
    let had = |key: &str| old.and_then(|claim| claim.labels().get(key)).map(String::as_str);
    // A Node's label can differ from its claim's, as for an Azure machine with no zone.
    allows(pool, key, Some(value))
        && (old.is_none() || had(key) == Some(value))
        && match key {
            INSTANCE_TYPE => old.is_some_and(still_fits),
            // The old machine still occupies its reservation.
            CAPACITY_TYPE => value != "reserved",
            ZONE => had(ZONE_ID).is_none_or(|id| allows(pool, ZONE_ID, Some(id))),
            ARCHITECTURE => true,
            _ => key
                .split_once('/')
                .is_some_and(|(domain, _)| domain == template.spec.node_class_ref.group),
        }
}

/// If the reservation is full, Karpenter would prefer a spot machine to an on-demand one.
fn not_spot(pool: &Pool, needs: &MachineNeeds) -> Option<Requirement> {
    let was_reserved = needs.labels.get(CAPACITY_TYPE).is_some_and(|it| it == "reserved");
    (was_reserved && allows(pool, CAPACITY_TYPE, Some("on-demand"))).then(|| Requirement {
        operator: "NotIn".to_owned(),
        ..Requirement::exactly(CAPACITY_TYPE, "spot")
    })
}

/// No machine would be launched for a resource that the cloud does not know, such as one that a device
/// plugin adds later. So only those of the old claim's capacity are requested.
fn requests(
    needs: &MachineNeeds,
    old: Option<&Claim>,
    is_one_type: bool,
) -> BTreeMap<String, String> {
    // The old type holds these pods. A provider estimates less room than that, and would refuse a full Node's sum.
    let is_met_by_type =
        |name: &str| is_one_type && ["cpu", "memory", "ephemeral-storage"].contains(&name);
    let is_known = |name: &str| {
        ["cpu", "memory", "pods"].contains(&name)
            || old.is_some_and(|it| it.status.capacity.contains_key(name))
    };
    let quantity = |thousandths: i64| match thousandths % 1000 {
        0 => (thousandths / 1000).to_string(),
        _ => format!("{thousandths}m"),
    };
    let known = needs
        .requests
        .iter()
        .filter(|(name, amount)| **amount > 0 && is_known(name) && !is_met_by_type(name));
    known.map(|(name, amount)| (name.clone(), quantity(*amount))).collect()
}
