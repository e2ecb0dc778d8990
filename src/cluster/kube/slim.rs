//! Kubernetes objects, cut down to what a roll reads.

use std::sync::Arc;

use k8s_openapi::{
    api::{apps::v1 as apps, core::v1 as core, policy::v1 as policy, storage::v1 as storage},
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta, OwnerReference},
};

use crate::fleet::{
    Attachment, Budget, Claim, Criticality, InstanceId, Mark, Node, ObjectName, Phase, Pod,
    Requirement, Workload,
};

/// kOps's key, so that either tool recognises what the other began.
pub const SOFT_TAINT: &str = "kops.k8s.io/scheduled-for-update";
pub const BALANCER_EXCLUSION: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const NEEDS_UPDATE: &str = "kops.k8s.io/needs-update";

fn name_of(meta: &ObjectMeta) -> ObjectName {
    ObjectName::new(
        meta.namespace.as_deref().unwrap_or_default(),
        meta.name.as_deref().unwrap_or_default(),
    )
}

fn instance_of(provider_id: &str) -> Option<InstanceId> {
    let id = provider_id.strip_prefix("aws://")?.trim_end_matches('/').rsplit('/').next()?;
    id.starts_with("i-").then(|| id.into())
}

pub fn node(node: core::Node) -> Node {
    let (meta, spec, status) =
        (node.metadata, node.spec.unwrap_or_default(), node.status.unwrap_or_default());
    let labels = meta.labels.unwrap_or_default();
    let condition = |kind: &str| status.conditions.iter().flatten().find(|each| each.type_ == kind);
    let trouble = match (condition("Ready"), condition("NetworkUnavailable")) {
        (None, _) => Some("no status yet".to_owned()),
        (Some(ready), _) if ready.status != "True" => Some(
            ready
                .message
                .clone()
                .or(ready.reason.clone())
                .unwrap_or(format!("Ready is {}", ready.status)),
        ),
        (_, Some(network)) if network.status == "True" => Some("NetworkUnavailable".to_owned()),
        _ => None,
    };
    let marks = [
        (Mark::Cordon, spec.unschedulable == Some(true)),
        (Mark::SoftTaint, spec.taints.iter().flatten().any(|taint| taint.key == SOFT_TAINT)),
        (Mark::BalancerExclusion, labels.contains_key(BALANCER_EXCLUSION)),
    ];
    let system = status.node_info.unwrap_or_default();
    let provider_id = spec.provider_id.filter(|id| !id.is_empty());
    Node {
        name: meta.name.unwrap_or_default().into(),
        uid: meta.uid.unwrap_or_default().into(),
        instance: provider_id.as_deref().and_then(instance_of),
        provider_id,
        internal_ip: status
            .addresses
            .into_iter()
            .flatten()
            .find(|a| a.type_ == "InternalIP")
            .map(|a| a.address),
        roles: labels
            .keys()
            .filter_map(|key| key.strip_prefix("node-role.kubernetes.io/"))
            .map(Into::into)
            .collect(),
        version: system.kubelet_version,
        image: labels.get("kubernetes.azure.com/node-image-version").cloned(),
        boot: system.boot_id,
        trouble,
        marks: marks.into_iter().filter(|(_, present)| *present).map(|(mark, _)| mark).collect(),
        flagged: meta.annotations.is_some_and(|all| all.contains_key(NEEDS_UPDATE)),
    }
}

pub fn pod(pod: core::Pod) -> Pod {
    let (meta, spec, status) =
        (pod.metadata, pod.spec.unwrap_or_default(), pod.status.unwrap_or_default());
    let name = name_of(&meta);
    let condition = |kind: &str| status.conditions.iter().flatten().find(|each| each.type_ == kind);
    let unready = status.container_statuses.iter().flatten().find(|container| !container.ready);
    let waiting = unready.map(|container| {
        let reason =
            container.state.as_ref().and_then(|state| state.waiting.as_ref()?.reason.clone());
        reason.unwrap_or(format!("container {} is not ready", container.name))
    });
    let unscheduled = condition("PodScheduled")
        .filter(|each| each.status == "False")
        .and_then(|each| each.reason.clone());
    let volumes = || spec.volumes.iter().flatten();
    let claim = |volume: &core::Volume| match (&volume.persistent_volume_claim, &volume.ephemeral) {
        (Some(claim), _) => Some(ObjectName::new(&name.namespace, &claim.claim_name)),
        (_, Some(_)) => {
            Some(ObjectName::new(&name.namespace, &format!("{}-{}", name.name, volume.name)))
        }
        _ => None,
    };
    let controller =
        meta.owner_references.iter().flatten().find(|owner| owner.controller == Some(true));
    Pod {
        uid: meta.uid.unwrap_or_default().into(),
        node: spec.node_name.as_deref().filter(|node| !node.is_empty()).map(Into::into),
        owner: controller.map(|owner| workload(owner, &name.namespace)),
        labels: Arc::new(meta.labels.unwrap_or_default()),
        phase: match status.phase.as_deref() {
            Some("Pending") | None => Phase::Pending,
            Some("Running") => Phase::Running,
            Some("Succeeded") => Phase::Succeeded,
            Some("Failed") => Phase::Failed,
            Some(_) => Phase::Unknown,
        },
        ready: condition("Ready").is_some_and(|each| each.status == "True"),
        trouble: waiting.or(unscheduled),
        criticality: match spec.priority_class_name.as_deref() {
            Some("system-node-critical") => Criticality::NodeCritical,
            Some("system-cluster-critical") => Criticality::ClusterCritical,
            _ => Criticality::Ordinary,
        },
        mirror: meta.annotations.is_some_and(|all| all.contains_key("kubernetes.io/config.mirror")),
        local_data: volumes().any(|volume| volume.empty_dir.is_some()),
        claims: volumes().filter_map(claim).collect(),
        deleting: meta.deletion_timestamp.is_some(),
        name,
    }
}

fn workload(owner: &OwnerReference, namespace: &str) -> Workload {
    let kind = match owner.api_version.split_once('/') {
        Some((group, _)) if !matches!(group, "apps" | "batch") => format!("{}.{group}", owner.kind),
        _ => owner.kind.clone(),
    };
    Workload { kind: kind.into(), name: ObjectName::new(namespace, &owner.name) }
}

pub fn budget(budget: policy::PodDisruptionBudget) -> Budget {
    let status = budget.status.unwrap_or_default();
    let whole = |number: Option<i32>| number.and_then(|n| u32::try_from(n).ok()).unwrap_or(0);
    Budget {
        name: name_of(&budget.metadata),
        version: budget.metadata.resource_version.unwrap_or_default(),
        selector: budget.spec.and_then(|spec| spec.selector).map(requirements),
        healthy: whole(status.current_healthy.into()),
        required: whole(status.desired_healthy.into()),
        allowed: whole(status.disruptions_allowed.into()),
    }
}

fn requirements(selector: LabelSelector) -> Vec<Requirement> {
    let labels = selector
        .match_labels
        .into_iter()
        .flatten()
        .map(|(key, value)| Requirement::In(key, vec![value]));
    let expressions =
        selector.match_expressions.into_iter().flatten().map(|each| match each.operator.as_str() {
            "NotIn" => Requirement::NotIn(each.key, each.values.unwrap_or_default()),
            "Exists" => Requirement::Exists(each.key),
            "DoesNotExist" => Requirement::Absent(each.key),
            _ => Requirement::In(each.key, each.values.unwrap_or_default()),
        });
    labels.chain(expressions).collect()
}

pub fn daemon_set(set: apps::DaemonSet) -> ObjectName {
    name_of(&set.metadata)
}

pub fn attachment(attachment: storage::VolumeAttachment) -> Attachment {
    let name = attachment.metadata.name.unwrap_or_default();
    let volume = attachment.spec.source.persistent_volume_name.unwrap_or(name.clone());
    Attachment { name, node: attachment.spec.node_name.into(), volume }
}

pub fn claim(claim: core::PersistentVolumeClaim) -> Claim {
    Claim { name: name_of(&claim.metadata), volume: claim.spec.and_then(|spec| spec.volume_name) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn provider_ids_give_the_instance() {
        for id in ["aws:///eu-west-1a/i-0abc", "aws:////i-0abc", "aws://eu-west-1a/i-0abc"] {
            assert_eq!(instance_of(id), Some("i-0abc".into()), "{id}");
        }
        assert_eq!(instance_of("aws:///eu-west-1a/a1b2/fargate-ip-10-0-0-1"), None);
        assert_eq!(instance_of("kind://docker/kind/i-1"), None);
    }

    #[test]
    fn a_node_is_ready_unless_its_network_is_known_to_be_down() {
        let ready = |ready: &str, network: &str| {
            let conditions = json!([{"type": "Ready", "status": ready}, {"type": "NetworkUnavailable", "status": network}]);
            node(serde_json::from_value(json!({"status": {"conditions": conditions}})).unwrap())
                .is_ready()
        };
        assert!(ready("True", "False") && ready("True", "Unknown"));
        assert!(!ready("True", "True") && !ready("Unknown", "False"));
    }

    #[test]
    fn only_the_built_in_daemon_set_keeps_its_pods_on_a_node() {
        let owned_by = |api: &str| {
            let owner = json!({"apiVersion": api, "kind": "DaemonSet", "name": "d", "uid": "1", "controller": true});
            pod(serde_json::from_value(json!({"metadata": {"ownerReferences": [owner]}})).unwrap())
                .owner
                .unwrap()
        };
        assert!(owned_by("apps/v1").is_daemon_set());
        assert!(!owned_by("apps.kruise.io/v1alpha1").is_daemon_set());
    }
}
