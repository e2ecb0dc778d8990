//! Turns NodePools and NodeClaims into groups.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::json;

use super::{
    budgets, drift,
    kind::{DYNAMIC, STATIC, empty_group},
    objects::{Claim, ClassRef, HASH, NodeClass, Pool},
};
use crate::{
    cluster::resources,
    fleet::{
        Capabilities, Drift, DriftBudget, FENCED, Group, INSTANCE_TYPE, Instance, Lifecycle,
        NodeClaim, NodePool, Process, Protection, Spec, ZONE,
    },
};

/// The group of the claims that have no NodePool label. No NodePool can have this name.
const NO_POOL: &str = "no_nodepool";

pub fn groups(
    pools: &[Pool],
    claims: &[Arc<Claim>],
    classes: &BTreeMap<ClassRef, NodeClass>,
) -> Vec<Group> {
    let mut by_pool = BTreeMap::<_, Vec<&Claim>>::new();
    for claim in claims {
        by_pool.entry(claim.pool().unwrap_or(NO_POOL)).or_default().push(claim);
    }
    let mut groups = Vec::new();
    for pool in pools {
        let class = classes.get(&pool.spec.template.spec.node_class_ref);
        groups.push(of_pool(pool, class, &by_pool.remove(pool.name()).unwrap_or_default()));
    }
    groups.extend(by_pool.iter().map(|(name, claims)| without_pool(name, claims)));
    groups
}

fn of_pool(pool: &Pool, class: Option<&NodeClass>, claims: &[&Claim]) -> Group {
    let template = &pool.spec.template.spec;
    let is_built_in =
        template.is_of_auto_mode() && ["system", "general-purpose"].contains(&pool.name());
    let node_pool = NodePool {
        name: pool.name().to_owned(),
        limits: resources(Some(&pool.spec.limits)),
        drift_budget: budgets::for_drift(pool),
        is_editable: !is_built_in,
    };
    // Karpenter's hash leaves out the requirements and the node class, which also decide what is launched.
    let images = class.map(|it| {
        let mut ids: Vec<_> = it.status.images.iter().map(|image| &image.id).collect();
        ids.sort();
        (it.metadata.generation, ids, &it.status.kubernetes_version)
    });
    let id = crc32fast::hash(
        json!([pool.annotation(HASH), template.requirements, images]).to_string().as_bytes(),
    );
    let machine = |claim: &&Claim| {
        let (drift, differences) = drift::of(claim, pool, class);
        Instance { differences, ..instance(claim, drift) }
    };
    let note = "rollcage has added a budget of 0 nodes. It is removed when the roll is finished or aborted.";
    let group = Group {
        spec: Spec { id: format!("{id:08x}"), label: format!("template {id:08x}") },
        suspended: budgets::forbid_all(pool).then_some(Process::Disruption).into_iter().collect(),
        notes: budgets::has_own_annotation(pool).then(|| note.to_owned()).into_iter().collect(),
        instances: claims.iter().map(machine).collect(),
        ..empty_group(node_pool, if pool.spec.replicas.is_some() { STATIC } else { DYNAMIC })
    };
    with_size(group, pool.spec.replicas)
}

/// Claims whose NodePool is missing are shown, and never rolled.
fn without_pool(name: &str, claims: &[&Claim]) -> Group {
    let why =
        if name == NO_POOL { "it belongs to no NodePool" } else { "its NodePool does not exist" };
    let pool =
        NodePool { name: name.to_owned(), drift_budget: DriftBudget::Zero, ..NodePool::default() };
    let empty = empty_group(pool, DYNAMIC);
    let group = Group {
        capabilities: Capabilities { methods: &[], ..empty.capabilities },
        spec: Spec { id: String::new(), label: "no NodePool".to_owned() },
        instances: claims
            .iter()
            .map(|claim| instance(claim, Drift::Unknown(why.to_owned())))
            .collect(),
        ..empty
    };
    with_size(group, None)
}

fn with_size(group: Group, replicas: Option<u32>) -> Group {
    let size = replicas.unwrap_or(group.capacity());
    Group { min: size, target: size, max: size, ..group }
}

fn instance(claim: &Claim, drift: Drift) -> Instance {
    let conditions = &claim.status.conditions;
    let (lifecycle, state) = if claim.is_deleting() {
        let steps = ["InstanceTerminating", "VolumesDetached", "Drained"];
        let reached = steps.into_iter().find(|step| conditions.met(step).is_some());
        (Lifecycle::Leaving, reached.unwrap_or("Deleting").to_owned())
    } else {
        (
            if claim.is_initialized() { Lifecycle::InService } else { Lifecycle::Pending },
            claim.progress(),
        )
    };
    let node_claim = NodeClaim {
        expires: claim.expires(),
        disruption: disruption(claim),
        capacity: resources(Some(&claim.status.capacity)),
        is_fenced: claim.annotation(FENCED).is_some(),
    };
    Instance {
        lifecycle,
        state,
        drift,
        machine_type: claim.labels().get(INSTANCE_TYPE).cloned(),
        zone: claim.labels().get(ZONE).cloned().unwrap_or_default(),
        protection: Protection::Off,
        created: claim.created(),
        provider_id: claim.status.provider_id.as_deref().map(str::to_lowercase),
        claim: Some(Box::new(node_claim)),
        ..Instance::unknown(claim.id())
    }
}

fn disruption(claim: &Claim) -> Option<String> {
    if let Some(chosen) = claim.status.conditions.met("DisruptionReason") {
        return Some(format!("Karpenter chose it as {}", chosen.reason));
    }
    let deleted = claim.metadata.deletion_timestamp.as_ref()?.0;
    Some(match claim.expires().is_some_and(|expiry| expiry <= deleted) {
        true => "it has expired".to_owned(),
        false => "its NodeClaim was deleted".to_owned(),
    })
}
