//! Whether a NodeClaim has drifted, and why. Karpenter's condition gives only one word.

use k8s_openapi::api::core::v1::Taint;

use super::{
    objects::{Claim, HASH, HASH_VERSION, NodeClass, Pool, duration},
    requirements::is_set_at_launch,
};
use crate::fleet::{Drift, list};

/// Returns the drift, and the differences that explain it.
pub fn of(claim: &Claim, pool: &Pool, class: Option<&NodeClass>) -> (Drift, Vec<String>) {
    let has_other_hash = claim.annotation(HASH_VERSION).is_some()
        && claim.annotation(HASH_VERSION) == pool.annotation(HASH_VERSION)
        && claim.annotation(HASH).zip(pool.annotation(HASH)).is_some_and(|(had, has)| had != has);
    let reported = claim.status.conditions.met("Drifted").map(|it| it.reason.as_str());
    let Some(reason) = reported.or(has_other_hash.then_some("NodePoolDrifted")) else {
        return (doubt(claim, pool).map_or(Drift::UpToDate, Drift::Unknown), Vec::new());
    };
    // Karpenter names only the first reason that it finds, so look for the others too.
    let mut differences =
        if has_other_hash { template_differences(claim, pool) } else { Vec::new() };
    differences.extend(unmet_requirements(claim, pool));
    differences.extend(class.and_then(|class| image_difference(claim, class)));
    let explanation = match differences.is_empty() {
        true => meaning(reason).map(String::from),
        false => Some(differences.join("; ")),
    };
    let words = explanation.map_or(reason.to_owned(), |it| format!("{reason}: {it}"));
    (Drift::Outdated(words), differences)
}

/// Says why a claim with no `Drifted` condition may have drifted all the same.
fn doubt(claim: &Claim, pool: &Pool) -> Option<String> {
    let conditions = &pool.status.conditions;
    let lacks_hash = |key| claim.annotation(key).is_none() || pool.annotation(key).is_none();
    Some(match conditions.met("Ready") {
        _ if claim.status.conditions.met("Launched").is_none() => {
            "it is not launched yet".to_owned()
        }
        None => match conditions.get("Ready") {
            Some(ready) if ready.status == "False" => {
                format!("its NodePool is not Ready ({})", ready.message)
            }
            Some(_) => "Karpenter is still checking its NodePool".to_owned(),
            None => "Karpenter has not reported on its NodePool".to_owned(),
        },
        Some(ready)
            if ready
                .observed_generation
                .is_some_and(|seen| Some(seen) < pool.metadata.generation) =>
        {
            "Karpenter has not seen the latest change to its NodePool".to_owned()
        }
        _ if [HASH, HASH_VERSION].into_iter().any(lacks_hash) => {
            format!("it or its NodePool lacks the annotation {HASH}")
        }
        _ if claim.annotation(HASH_VERSION) != pool.annotation(HASH_VERSION) => {
            "Karpenter has not yet converted its hash to the new version".to_owned()
        }
        _ => return None,
    })
}

fn meaning(reason: &str) -> Option<&'static str> {
    Some(match reason {
        "NodePoolDrifted" => "the NodePool's template has changed",
        "RequirementsDrifted" => "its labels do not meet the NodePool's requirements",
        "InstanceTypeNotFound" => "its instance type is no longer offered in its zone",
        "AMIDrift" | "ImageDrift" | "ImageVersionDrift" => "its node class has another image",
        "NodeClassDrift" => "its node class has changed",
        "SubnetDrift" => "its node class no longer selects its subnet",
        "SecurityGroupDrift" => "its node class selects other security groups",
        "CapacityReservationDrift" => "its node class no longer selects its capacity reservation",
        "PlacementGroupDrift" => "its node class selects another placement group",
        "K8sVersionDrift" => "the cluster has another Kubernetes version",
        "KubeletIdentityDrift" => "the cluster has another kubelet identity",
        "ClusterConfigDrift" => "the cluster's configuration has changed",
        _ => return None,
    })
}

fn template_differences(claim: &Claim, pool: &Pool) -> Vec<String> {
    let template = &pool.spec.template;
    let (had, wanted) = (&claim.spec, &template.spec);
    let mut differences = Vec::new();
    let mut compare = |what: &str, had: Option<&str>, wanted: Option<&str>| {
        if had != wanted {
            differences.push(format!(
                "{what} {} -> {}",
                had.unwrap_or("none"),
                wanted.unwrap_or("none")
            ));
        }
    };
    compare("node class", Some(&had.node_class_ref.name), Some(&wanted.node_class_ref.name));
    // A template's label is also a requirement of its claims, which shows one that was removed since.
    let removed = had.requirements.iter().map(|each| each.label()).filter(|key| {
        !is_set_at_launch(key, &had.node_class_ref)
            && !template.labels().contains_key(*key)
            && wanted.requirements.iter().all(|each| each.label() != *key)
    });
    for key in template.labels().keys().map(String::as_str).chain(removed) {
        let [had, wanted] =
            [claim.labels(), template.labels()].map(|all| all.get(key).map(String::as_str));
        compare(&format!("label {key}"), had, wanted);
    }
    for (what, had, wanted) in [
        ("taints", &had.taints, &wanted.taints),
        ("startupTaints", &had.startup_taints, &wanted.startup_taints),
    ] {
        compare(what, describe(had).as_deref(), describe(wanted).as_deref());
    }
    for (what, had, wanted) in [
        ("expireAfter", &had.expire_after, &wanted.expire_after),
        ("terminationGracePeriod", &had.grace_period(), &wanted.grace_period()),
    ] {
        if duration(had) != duration(wanted) {
            compare(what, had.as_deref(), wanted.as_deref());
        }
    }
    // An annotation's value can be long, or a secret, so only its key is shown.
    let annotations = template.metadata.annotations.iter().flatten();
    let changed = annotations.filter(|(key, value)| claim.annotation(key) != Some(value));
    differences.extend(changed.map(|(key, _)| format!("annotation {key} changed")));
    differences
}

fn describe(taints: &[Taint]) -> Option<String> {
    let one = |taint: &Taint| match taint.value.as_deref().unwrap_or_default() {
        "" => format!("{}:{}", taint.key, taint.effect),
        value => format!("{}={value}:{}", taint.key, taint.effect),
    };
    let mut all: Vec<_> = taints.iter().map(one).collect();
    all.sort();
    (!all.is_empty()).then(|| all.join(","))
}

fn unmet_requirements(claim: &Claim, pool: &Pool) -> Vec<String> {
    let is_launched = claim.status.conditions.met("Launched").is_some();
    let requirements = pool.spec.template.spec.requirements.iter();
    let unmet = requirements.filter(|each| is_launched && !each.is_met(claim.labels()));
    unmet
        .map(|each| {
            let has = claim.labels().get(each.label()).map_or("no such label", String::as_str);
            format!("the NodePool requires {each}, and it has {has}")
        })
        .collect()
}

fn image_difference(claim: &Claim, class: &NodeClass) -> Option<String> {
    let (had, wanted) = (claim.status.image_id.as_ref()?, &class.status.images);
    let is_gone = !wanted.is_empty() && wanted.iter().all(|image| image.id != *had);
    is_gone.then(|| format!("image {had} -> {}", list(wanted.iter().map(|image| &image.id), 3)))
}
