//! Converts Deployments, StatefulSets, Jobs and ResourceQuotas to the types that a roll reads.

use jiff::SignedDuration;
use k8s_openapi::{
    api::{apps::v1 as apps, batch::v1 as batch, core::v1 as core},
    apimachinery::pkg::{apis::meta::v1::ObjectMeta, util::intstr::IntOrString},
};

use super::{
    convert::{name_of, owner_of},
    intern::LABELS,
    scheduling::resources,
};
use crate::fleet::{Controller, Job, NamespaceQuota, UpdateStrategy, Workload};

/// The exit codes of a process that SIGKILL or SIGTERM ends.
const KILLED: [i32; 2] = [137, 143];

fn controller(
    kind: &str,
    meta: &ObjectMeta,
    replicas: Option<i32>,
    template: core::PodTemplateSpec,
) -> Controller {
    let keys = || meta.labels.iter().chain(&meta.annotations).flatten().map(|(key, _)| key);
    let tools = [
        ("argocd.argoproj.io/", "Argo CD"),
        ("toolkit.fluxcd.io/", "Flux"),
        ("fleet.cattle.io/", "Fleet"),
    ];
    Controller {
        workload: Workload { kind: kind.into(), name: name_of(meta) },
        replicas: replicas.and_then(|number| number.try_into().ok()).unwrap_or(1),
        synced_by: tools
            .into_iter()
            .find(|(sign, _)| keys().any(|key| key.contains(sign)))
            .map(|(_, tool)| tool),
        owner: owner_of(meta),
        pod_labels: LABELS
            .intern(template.metadata.and_then(|meta| meta.labels).unwrap_or_default()),
        sets_node_name: template
            .spec
            .and_then(|spec| spec.node_name)
            .is_some_and(|name| !name.is_empty()),
        updates: UpdateStrategy::NoSurge,
        min_ready: SignedDuration::ZERO,
        failure: None,
    }
}

pub fn deployment(deployment: apps::Deployment) -> Controller {
    let spec = deployment.spec.unwrap_or_default();
    let strategy = spec.strategy.unwrap_or_default();
    let updates = match strategy.rolling_update.and_then(|rolling| rolling.max_surge) {
        _ if strategy.type_.as_deref() == Some("Recreate") => UpdateStrategy::Recreate,
        Some(IntOrString::Int(0)) => UpdateStrategy::NoSurge,
        Some(IntOrString::String(share)) if share.trim_end_matches('%').parse() == Ok(0) => {
            UpdateStrategy::NoSurge
        }
        _ => UpdateStrategy::Surge,
    };
    let mut conditions =
        deployment.status.and_then(|status| status.conditions).into_iter().flatten();
    let failure = conditions.find(|each| each.type_ == "ReplicaFailure" && each.status == "True");
    Controller {
        updates,
        min_ready: SignedDuration::from_secs(spec.min_ready_seconds.unwrap_or(0).into()),
        failure: failure.and_then(|condition| condition.message),
        ..controller("Deployment", &deployment.metadata, spec.replicas, spec.template)
    }
}

pub fn stateful_set(set: apps::StatefulSet) -> Controller {
    let spec = set.spec.unwrap_or_default();
    controller("StatefulSet", &set.metadata, spec.replicas, spec.template)
}

/// Returns true if the rule could match an evicted pod.
fn may_match_eviction(rule: &batch::PodFailurePolicyRule) -> bool {
    let mut conditions = rule.on_pod_conditions.iter().flatten();
    let by_exit_code = |codes: &batch::PodFailurePolicyOnExitCodesRequirement| {
        KILLED.iter().any(|code| codes.values.contains(code) == (codes.operator == "In"))
    };
    // A program may catch SIGTERM and exit with any code, so a rule on exit codes never makes an
    // eviction safe.
    conditions.any(|each| each.type_ == "DisruptionTarget")
        || (rule.action != "Ignore" && rule.on_exit_codes.as_ref().is_some_and(by_exit_code))
}

pub fn job(job: batch::Job) -> Job {
    let (spec, status) = (job.spec.unwrap_or_default(), job.status.unwrap_or_default());
    let uncounted =
        status.uncounted_terminated_pods.and_then(|pods| pods.failed).unwrap_or_default();
    let failed = i64::from(status.failed.unwrap_or(0)) + uncounted.len() as i64;
    // The status does not say which index a failure belongs to, so count all against each index.
    let limit = [spec.backoff_limit, spec.backoff_limit_per_index].into_iter().flatten().min();
    let mut rules = spec.pod_failure_policy.iter().flat_map(|policy| &policy.rules);
    let retries_left = match rules.find(|rule| may_match_eviction(rule)).map(|rule| &*rule.action) {
        Some("Ignore") => None,
        Some("FailJob" | "FailIndex") => Some(0),
        _ => Some((i64::from(limit.unwrap_or(0)) - failed).try_into().unwrap_or(0)),
    };
    Job { name: name_of(&job.metadata), retries_left }
}

pub fn quota(quota: core::ResourceQuota) -> NamespaceQuota {
    let (spec, status) = (quota.spec.unwrap_or_default(), quota.status.unwrap_or_default());
    let has_scopes =
        spec.scope_selector.is_some() || spec.scopes.is_some_and(|all| !all.is_empty());
    let (mut left, used) =
        (resources(status.hard.as_ref().filter(|_| !has_scopes)), resources(status.used.as_ref()));
    for (resource, amount) in &mut left {
        *amount = amount.saturating_sub(used.get(resource).copied().unwrap_or(0));
    }
    NamespaceQuota { name: name_of(&quota.metadata), left }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn the_first_rule_that_an_eviction_can_match_decides_whether_a_job_survives_it() {
        let left = |mut spec: Value, rules: Value| {
            spec["template"] = json!({});
            spec["podFailurePolicy"] = json!({"rules": rules});
            job(serde_json::from_value(json!({"spec": spec, "status": {"failed": 2}})).unwrap())
                .retries_left
        };
        let six = || json!({"backoffLimit": 6});
        let disruption = |action| json!({"action": action, "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]});
        let exit = |action, operator, code| json!({"action": action, "onExitCodes": {"operator": operator, "values": [code]}});
        assert_eq!(left(six(), json!([])), Some(4));
        assert_eq!(left(json!({"backoffLimit": 1}), json!([])), Some(0));
        assert_eq!(
            left(json!({"backoffLimit": i32::MAX, "backoffLimitPerIndex": 3}), json!([])),
            Some(1)
        );
        assert_eq!(left(six(), json!([disruption("Ignore"), exit("FailJob", "NotIn", 1)])), None);
        assert_eq!(
            left(six(), json!([exit("FailJob", "NotIn", 1), disruption("Ignore")])),
            Some(0)
        );
        assert_eq!(left(six(), json!([exit("FailJob", "In", 42), disruption("Ignore")])), None);
        assert_eq!(left(six(), json!([exit("Ignore", "In", 143)])), Some(4));
        assert_eq!(left(six(), json!([disruption("FailJob")])), Some(0));
    }
}
