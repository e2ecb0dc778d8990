//! Converts Kubernetes objects to smaller types that hold only the fields that a roll reads.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{
    api::{
        apps::v1 as apps, autoscaling::v1 as autoscaling, core::v1 as core, policy::v1 as policy,
        storage::v1 as storage,
    },
    apimachinery::pkg::{
        apis::meta::v1::{ManagedFieldsEntry, ObjectMeta, OwnerReference},
        util::intstr::IntOrString,
    },
};

use super::{
    intern::{LABELS, NEEDS, STRINGS},
    listed_pod::ListedPod,
    scheduling,
};
use crate::{
    cluster::FIELD_MANAGER,
    fleet::{
        Activity, Attachment, Autoscaler, CORDONED_BY, CORDONED_BY_A_ROLL, Criticality,
        DO_NOT_DISRUPT, DaemonSet, Node, NodeMarker, NodeSystem, ObjectName, Pdb, PdbRule, Phase,
        Pod, RebootLock, SchedulingNeeds, Share, Taint, Volume, VolumeClaim, Workload,
    },
};

/// The same taint key that kOps uses, so that each tool recognises a roll that the other started.
pub const SOFT_TAINT: &str = "kops.k8s.io/scheduled-for-update";
pub const BALANCER_EXCLUSION: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
pub const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
/// The annotations, with their values, that ask an autoscaler not to evict a pod.
const PINS: [(&str, &str); 3] = [
    ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
    (DO_NOT_DISRUPT, "true"),
    ("karpenter.sh/do-not-evict", "true"),
];
/// A pod that rollcage has taken out of its ReplicaSet keeps its `pod-template-hash` label's value
/// in this annotation.
pub const ORPHANED: &str = "rollcage/pod-template-hash";
pub const REQUESTED: &str = "rollcage/requested";
const KURED_LOCK: &str = "weave.works/kured-node-lock";
/// The longest value that is kept of a Node's annotation.
const LONGEST_ANNOTATION: usize = 253;
const NEEDS_UPDATE: &str = "kops.k8s.io/needs-update";

pub fn name_of(meta: &ObjectMeta) -> ObjectName {
    ObjectName {
        namespace: STRINGS.intern(meta.namespace.as_deref().unwrap_or_default()),
        name: meta.name.as_deref().unwrap_or_default().into(),
    }
}

/// Names the person or program that set `spec.unschedulable`.
fn cordoned_by(meta: &ObjectMeta) -> Option<String> {
    let sets_it = |each: &&ManagedFieldsEntry| {
        each.fields_v1
            .as_ref()
            .is_some_and(|fields| fields.0.pointer("/f:spec/f:unschedulable").is_some())
    };
    let manager = meta.managed_fields.iter().flatten().find(sets_it)?.manager.as_deref()?;
    let person = meta.annotations.as_ref().and_then(|all| all.get(CORDONED_BY));
    // The annotation can be left from an earlier cordon that kubectl has removed.
    Some(match (manager, person) {
        (FIELD_MANAGER, Some(person)) => person.clone(),
        (FIELD_MANAGER, None) => CORDONED_BY_A_ROLL.to_owned(),
        (program, _) => program.to_owned(),
    })
}

pub fn node(node: core::Node) -> Node {
    let (meta, spec, status) =
        (node.metadata, node.spec.unwrap_or_default(), node.status.unwrap_or_default());
    let cordoned_by = cordoned_by(&meta).filter(|_| spec.unschedulable == Some(true));
    let labels = meta.labels.unwrap_or_default();
    let condition = |kind: &str| status.conditions.iter().flatten().find(|each| each.type_ == kind);
    let problem = match (condition("Ready"), condition("NetworkUnavailable")) {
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
    let annotations = meta.annotations.unwrap_or_default();
    let silent = condition("Ready").is_some_and(|ready| ready.status == "Unknown");
    let markers = [
        (NodeMarker::ScaleDownDisabled, annotations.contains_key(SCALE_DOWN_DISABLED)),
        (NodeMarker::Cordon, spec.unschedulable == Some(true)),
        (NodeMarker::DoNotDisrupt, annotations.get(DO_NOT_DISRUPT).is_some_and(|it| it == "true")),
        (NodeMarker::Requested, annotations.contains_key(REQUESTED)),
        (NodeMarker::SoftTaint, spec.taints.iter().flatten().any(|taint| taint.key == SOFT_TAINT)),
        (NodeMarker::BalancerExclusion, labels.contains_key(BALANCER_EXCLUSION)),
    ];
    let system = status.node_info.unwrap_or_default();
    let provider_id = spec.provider_id.filter(|id| !id.is_empty());
    Node {
        name: meta.name.unwrap_or_default().into(),
        uid: meta.uid.unwrap_or_default().into(),
        instance: None,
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
        problem,
        markers: markers
            .into_iter()
            .filter(|(_, present)| *present)
            .map(|(marker, _)| marker)
            .collect(),
        flagged: annotations.contains_key(NEEDS_UPDATE),
        silent,
        conditions: status
            .conditions
            .into_iter()
            .flatten()
            .map(|each| (each.type_, each.status == "True"))
            .collect(),
        taints: (spec.taints.into_iter().flatten())
            .filter(|taint| taint.effect != "PreferNoSchedule")
            .map(|taint| Taint {
                key: taint.key,
                value: taint.value.unwrap_or_default(),
                effect: taint.effect,
            })
            .collect(),
        allocatable: scheduling::resources(status.allocatable.as_ref()),
        annotations: annotations
            .into_iter()
            .map(|(key, value)| {
                (key, Some(value).filter(|it| it.len() <= LONGEST_ANNOTATION).unwrap_or_default())
            })
            .collect(),
        system: Box::new(NodeSystem {
            os_image: system.os_image,
            kernel: system.kernel_version,
            runtime: system.container_runtime_version,
        }),
        cordoned_by,
        created: meta.creation_timestamp.map(|time| time.0),
        labels,
    }
}

pub fn pod(pod: ListedPod) -> Pod {
    let sets_node_name = pod.was_created_with_node_name();
    let (meta, spec, status) =
        (pod.metadata.rest, pod.spec.unwrap_or_default(), pod.status.unwrap_or_default());
    let name = name_of(&meta);
    let condition = |kind: &str| status.conditions.iter().flatten().find(|each| each.type_ == kind);
    let is_sidecar = |name: &String| {
        let mut declared = spec.init_containers.iter().flatten();
        declared.any(|each| each.name == *name && each.restart_policy.as_deref() == Some("Always"))
    };
    let sidecars =
        status.init_container_statuses.iter().flatten().filter(|each| is_sidecar(&each.name));
    let unready = status
        .container_statuses
        .iter()
        .flatten()
        .chain(sidecars)
        .find(|container| !container.ready);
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

    let annotations = meta.annotations.unwrap_or_default();
    let orphaned = annotations.contains_key(ORPHANED);
    let controller =
        meta.owner_references.iter().flatten().find(|owner| {
            owner.controller == Some(true) || (orphaned && owner.kind == "ReplicaSet")
        });
    let needs = scheduling::of(&spec, &name.namespace, meta.labels.as_ref());
    let pin =
        PINS.into_iter().find(|(key, value)| annotations.get(*key).is_some_and(|own| own == value));
    Pod {
        needs: NEEDS.intern(SchedulingNeeds { sets_node_name, ..needs }),
        orphaned,
        created: meta.creation_timestamp.as_ref().map(|time| time.0),
        finalizers: meta
            .finalizers
            .into_iter()
            .flatten()
            .map(|each| STRINGS.intern(each))
            .collect(),
        has_own_disk: volumes().any(is_disk),
        grace: SignedDuration::from_secs(spec.termination_grace_period_seconds.unwrap_or(30)),
        gone_by: meta.deletion_timestamp.as_ref().map(|time| time.0),
        since: condition("Ready")
            .and_then(|each| each.last_transition_time.as_ref())
            .or(meta.creation_timestamp.as_ref())
            .map(|time| time.0),
        pinned_by: pin.map(|(key, _)| key),
        do_not_disrupt_until: annotations
            .get(DO_NOT_DISRUPT)
            .and_then(|value| protection_end(value, status.start_time.as_ref().map(|time| time.0))),
        uid: meta.uid.unwrap_or_default().into(),
        node: spec.node_name.as_deref().filter(|node| !node.is_empty()).map(Into::into),
        owner: controller.map(|owner| workload(owner, &name.namespace)),
        labels: LABELS.intern(meta.labels.unwrap_or_default()),
        phase: match status.phase.as_deref() {
            Some("Pending") | None => Phase::Pending,
            Some("Running") => Phase::Running,
            Some("Succeeded") => Phase::Succeeded,
            Some("Failed") => Phase::Failed,
            Some(_) => Phase::Unknown,
        },
        ready: condition("Ready").is_some_and(|each| each.status == "True"),
        problem: waiting.or(unscheduled),
        criticality: match spec.priority_class_name.as_deref() {
            Some("system-node-critical") => Criticality::NodeCritical,
            Some("system-cluster-critical") => Criticality::ClusterCritical,
            _ => Criticality::Ordinary,
        },
        mirror: annotations.contains_key("kubernetes.io/config.mirror"),
        local_data: volumes().any(|volume| volume.empty_dir.is_some()),
        claims: volumes().filter_map(claim).collect(),
        deleting: meta.deletion_timestamp.is_some(),
        name,
    }
}

/// A pod's `karpenter.sh/do-not-disrupt` is `true`, or a duration from the pod's start. Karpenter
/// ignores any other value.
fn protection_end(value: &str, started: Option<Timestamp>) -> Option<Timestamp> {
    if value == "true" {
        return Some(Timestamp::MAX);
    }
    let lasts = value.parse().ok().filter(SignedDuration::is_positive)?;
    Some(started.and_then(|at| at.checked_add(lasts).ok()).unwrap_or(Timestamp::MAX))
}

/// Returns true if the volume is a block device that the pod names directly, with no claim.
fn is_disk(volume: &core::Volume) -> bool {
    volume.aws_elastic_block_store.is_some()
        || volume.azure_disk.is_some()
        || volume.gce_persistent_disk.is_some()
        || volume.cinder.is_some()
        || volume.iscsi.is_some()
        || volume.fc.is_some()
        || volume.rbd.is_some()
        || volume.vsphere_volume.is_some()
        || volume.portworx_volume.is_some()
}

/// The object's controller, or else its first owner.
pub fn owner_of(meta: &ObjectMeta) -> Option<Workload> {
    let owner =
        meta.owner_references.iter().flatten().min_by_key(|each| each.controller != Some(true))?;
    Some(workload(owner, meta.namespace.as_deref().unwrap_or_default()))
}

/// Names the operator that manages the object. Some operators set no owner reference, and are known
/// only by a label or as a field manager.
fn operator_of(meta: &ObjectMeta) -> Option<String> {
    let label = meta.labels.as_ref().and_then(|all| all.get("app.kubernetes.io/managed-by"));
    let writers = meta.managed_fields.iter().flatten().filter_map(|each| each.manager.as_ref());
    let named = label.into_iter().chain(writers).find(|name| name.contains("operator"));
    owner_of(meta).map(|owner| owner.to_string()).or(named.cloned())
}

fn workload(owner: &OwnerReference, namespace: &str) -> Workload {
    let kind = match owner.api_version.split_once('/') {
        Some((group, _)) if !matches!(group, "apps" | "batch") => format!("{}.{group}", owner.kind),
        _ => owner.kind.clone(),
    };
    Workload {
        kind: STRINGS.intern(kind),
        name: ObjectName {
            namespace: STRINGS.intern(namespace),
            name: STRINGS.intern(&*owner.name),
        },
    }
}

pub fn budget(budget: policy::PodDisruptionBudget) -> Pdb {
    let (spec, status) = (budget.spec.unwrap_or_default(), budget.status.unwrap_or_default());
    let whole = |number: Option<i32>| number.and_then(|n| u32::try_from(n).ok()).unwrap_or(0);
    let share = |amount: IntOrString| match amount {
        IntOrString::Int(pods) => Share::Pods(whole(Some(pods))),
        IntOrString::String(text) => Share::Percent(whole(text.trim_end_matches('%').parse().ok())),
    };
    let failure = status.conditions.into_iter().flatten().find(|each| each.reason == "SyncFailed");
    Pdb {
        name: name_of(&budget.metadata),
        operator: operator_of(&budget.metadata),
        version: budget.metadata.resource_version.unwrap_or_default(),
        selector: spec.selector.as_ref().map(scheduling::requirements),
        rule: (spec.min_available.map(share).map(PdbRule::MinAvailable))
            .or(spec.max_unavailable.map(share).map(PdbRule::MaxUnavailable)),
        always_evicts_unhealthy: spec.unhealthy_pod_eviction_policy.as_deref()
            == Some("AlwaysAllow"),
        failure: failure.map(|condition| condition.message),
        is_settled: status.observed_generation >= budget.metadata.generation,
        expected: whole(status.expected_pods.into()),
        healthy: whole(status.current_healthy.into()),
        required: whole(status.desired_healthy.into()),
        allowed: whole(status.disruptions_allowed.into()),
    }
}

/// With `--concurrency`, kured's annotation has a list of locks.
fn reboot_locks(meta: &ObjectMeta) -> Vec<RebootLock> {
    let text = meta.annotations.as_ref().and_then(|all| all.get(KURED_LOCK));
    let value: serde_json::Value =
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let expiry = |lock: &serde_json::Value| {
        let created: Timestamp = lock["created"].as_str()?.parse().ok()?;
        let nanoseconds = lock["TTL"].as_i64().filter(|it| *it > 0)?;
        created.checked_add(SignedDuration::from_nanos(nanoseconds)).ok()
    };
    let locks = value["locks"].as_array().into_iter().flatten().chain([&value]);
    locks
        .filter_map(|lock| {
            let holder = lock["nodeID"].as_str().filter(|holder| !holder.is_empty())?;
            Some(RebootLock { holder: holder.to_owned(), expires: expiry(lock) })
        })
        .collect()
}

pub fn daemon_set(set: apps::DaemonSet) -> DaemonSet {
    let reboot_locks = reboot_locks(&set.metadata);
    let (name, spec) = (name_of(&set.metadata), set.spec.and_then(|spec| spec.template.spec));
    DaemonSet {
        needs: scheduling::of(&spec.unwrap_or_default(), &name.namespace, None),
        name,
        reboot_locks,
    }
}

pub fn autoscaler(autoscaler: autoscaling::HorizontalPodAutoscaler) -> Autoscaler {
    let (name, target) =
        (name_of(&autoscaler.metadata), autoscaler.spec.unwrap_or_default().scale_target_ref);
    Autoscaler {
        target: Workload {
            kind: target.kind.into(),
            name: ObjectName::new(&name.namespace, &target.name),
        },
        name,
    }
}

pub fn volume(volume: core::PersistentVolume) -> Volume {
    let reach = volume.spec.and_then(|spec| spec.node_affinity?.required);
    Volume {
        name: volume.metadata.name.unwrap_or_default(),
        reach: reach.as_ref().map(scheduling::node_choice),
    }
}

pub fn attachment(attachment: storage::VolumeAttachment) -> Attachment {
    let name = attachment.metadata.name.unwrap_or_default();
    let volume = attachment.spec.source.persistent_volume_name.unwrap_or(name.clone());
    Attachment { name, node: attachment.spec.node_name.into(), volume }
}

pub fn claim(claim: core::PersistentVolumeClaim) -> VolumeClaim {
    let spec = claim.spec.unwrap_or_default();
    VolumeClaim {
        name: name_of(&claim.metadata),
        volume: spec.volume_name,
        is_shared: spec.access_modes.iter().flatten().any(|mode| mode.ends_with("Many")),
        is_ephemeral: owner_of(&claim.metadata).is_some_and(|owner| &*owner.kind == "Pod"),
    }
}

pub fn event(event: core::Event) -> Activity {
    let latest = event.series.as_ref().and_then(|series| series.last_observed_time.clone());
    let at = (latest.or(event.event_time).map(|time| time.0))
        .max(event.last_timestamp.map(|time| time.0))
        .or(event.metadata.creation_timestamp.map(|time| time.0));
    let repeats = event.series.and_then(|series| series.count).or(event.count).filter(|n| *n > 1);
    let [reason, message] = [event.reason, event.message].map(Option::unwrap_or_default);
    Activity {
        at: at.unwrap_or_default(),
        is_trouble: event.type_.as_deref() == Some("Warning"),
        text: format!(
            "{reason}: {message}{}",
            repeats.map(|n| format!(" ({n} times)")).unwrap_or_default()
        ),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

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
