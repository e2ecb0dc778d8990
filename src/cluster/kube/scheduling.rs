//! Extracts from a pod's spec the requirements that the scheduler checks against a Node.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1 as core,
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::LabelSelector},
};
use kube_quantity::ParsedQuantity;

use crate::fleet::{
    HostPort, Labels, NodeChoice, PodTerm, Requirement, Resources, SchedulingNeeds, Spread,
    Toleration,
};

pub fn resources(quantities: Option<&BTreeMap<String, Quantity>>) -> Resources {
    let thousandths = |quantity| {
        ParsedQuantity::try_from(quantity).ok()?.to_bytes_f64().map(|n| (n * 1000.0).round() as i64)
    };
    quantities
        .into_iter()
        .flatten()
        .filter_map(|(name, quantity)| Some((name.clone(), thousandths(quantity)?)))
        .collect()
}

fn requirement(key: &str, operator: &str, values: Option<&Vec<String>>) -> Requirement {
    Requirement::new(key.to_owned(), operator, values.cloned().unwrap_or_default())
}

fn equalities(labels: Option<&Labels>) -> impl Iterator<Item = Requirement> {
    labels
        .into_iter()
        .flatten()
        .map(|(key, value)| Requirement::In(key.clone(), vec![value.clone()]))
}

pub fn requirements(selector: &LabelSelector) -> Vec<Requirement> {
    let expressions = selector.match_expressions.iter().flatten();
    let expressions =
        expressions.map(|each| requirement(&each.key, &each.operator, each.values.as_ref()));
    equalities(selector.match_labels.as_ref()).chain(expressions).collect()
}

pub fn node_choice(selector: &core::NodeSelector) -> NodeChoice {
    let term = |term: &core::NodeSelectorTerm| {
        let all = term.match_expressions.iter().chain(&term.match_fields).flatten();
        all.map(|each| requirement(&each.key, &each.operator, each.values.as_ref())).collect()
    };
    NodeChoice(selector.node_selector_terms.iter().map(term).collect())
}

type Amounts = fn(&core::ResourceRequirements) -> Option<&BTreeMap<String, Quantity>>;

fn requests(spec: &core::PodSpec) -> Resources {
    total(spec, |all| all.requests.as_ref())
}

/// Returns a pod's effective requests or limits: the larger of what it needs to start and to run,
/// plus its overhead. Init containers run one at a time, together with the sidecars started before
/// them.
fn total(spec: &core::PodSpec, amounts: Amounts) -> Resources {
    let of =
        |container: &core::Container| resources(container.resources.as_ref().and_then(amounts));
    let combine = |total: &mut Resources, more: Resources, how: fn(i64, i64) -> i64| {
        for (name, amount) in more {
            let own = total.entry(name).or_default();
            *own = how(*own, amount);
        }
    };
    let (mut running, mut peak) = (Resources::new(), Resources::new());
    for container in spec.init_containers.iter().flatten() {
        let mut meanwhile = running.clone();
        combine(&mut meanwhile, of(container), i64::saturating_add);
        if container.restart_policy.as_deref() == Some("Always") {
            running = meanwhile.clone();
        }
        combine(&mut peak, meanwhile, i64::max);
    }
    spec.containers
        .iter()
        .for_each(|container| combine(&mut running, of(container), i64::saturating_add));
    combine(&mut running, peak, i64::max);
    // What a pod sets for itself replaces the sum of its containers.
    running.extend(resources(spec.resources.as_ref().and_then(amounts)));
    combine(&mut running, resources(spec.overhead.as_ref()), i64::saturating_add);
    running.retain(|_, amount| *amount > 0);
    running
}

pub fn of(spec: &core::PodSpec, namespace: &str, labels: Option<&Labels>) -> SchedulingNeeds {
    let affinity = spec.affinity.as_ref();
    let required = affinity.and_then(|all| {
        all.node_affinity.as_ref()?.required_during_scheduling_ignored_during_execution.as_ref()
    });
    let selector: Vec<_> = equalities(spec.node_selector.as_ref()).collect();
    let selector = (!selector.is_empty()).then(|| NodeChoice(vec![selector]));
    let attracted = affinity.and_then(|all| {
        all.pod_affinity.as_ref()?.required_during_scheduling_ignored_during_execution.as_ref()
    });
    let repelled = affinity.and_then(|all| {
        all.pod_anti_affinity.as_ref()?.required_during_scheduling_ignored_during_execution.as_ref()
    });
    let terms = |terms: Option<&Vec<_>>| {
        terms.into_iter().flatten().filter_map(|term| pod_term(term, namespace)).collect()
    };
    let unchecked_rules = [
        (
            spec.scheduler_name.as_deref().is_some_and(|name| name != "default-scheduler"),
            "a custom schedulerName",
        ),
        (spec.resource_claims.as_ref().is_some_and(|claims| !claims.is_empty()), "resource claims"),
        (
            attracted
                .into_iter()
                .chain(repelled)
                .flatten()
                .any(|term| pod_term(term, namespace).is_none()),
            "pod affinity with a namespace selector",
        ),
    ];
    let ports = spec.containers.iter().flat_map(|container| container.ports.iter().flatten());
    let constraints = spec.topology_spread_constraints.iter().flatten();
    SchedulingNeeds {
        requests: requests(spec),
        limits: total(spec, |all| all.limits.as_ref()),
        priority: spec.priority.unwrap_or(0),
        may_serve: ports.clone().next().is_some()
            || spec.containers.iter().any(|each| each.readiness_probe.is_some()),
        never_preempts: spec.preemption_policy.as_deref() == Some("Never"),
        sets_node_name: false,
        nodes: selector.into_iter().chain(required.map(node_choice)).collect(),
        tolerations: spec.tolerations.iter().flatten().map(toleration).collect(),
        host_ports: ports.filter_map(host_port).collect(),
        affinity: terms(attracted),
        anti_affinity: terms(repelled),
        spread: constraints
            .filter(|each| each.when_unsatisfiable == "DoNotSchedule")
            .map(|each| spread(each, namespace, labels))
            .collect(),
        unchecked: unchecked_rules
            .into_iter()
            .filter(|(has, _)| *has)
            .map(|(_, rule)| rule.to_owned())
            .collect(),
    }
}

fn toleration(toleration: &core::Toleration) -> Toleration {
    let given = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
    let value = (toleration.operator.as_deref() != Some("Exists"))
        .then(|| toleration.value.clone().unwrap_or_default());
    Toleration { key: given(&toleration.key), value, effect: given(&toleration.effect) }
}

fn host_port(port: &core::ContainerPort) -> Option<HostPort> {
    Some(HostPort {
        number: port.host_port.filter(|number| *number > 0)?,
        protocol: port.protocol.clone().unwrap_or("TCP".to_owned()),
        address: port.host_ip.clone().filter(|address| !matches!(address.as_str(), "" | "0.0.0.0")),
    })
}

/// Returns `None` if the term selects namespaces by label, because rollcage does not read namespace
/// labels.
fn pod_term(term: &core::PodAffinityTerm, namespace: &str) -> Option<PodTerm> {
    let named = term.namespaces.clone().filter(|names| !names.is_empty());
    let namespaces = match term.namespace_selector.as_ref().map(requirements) {
        None => Some(named.unwrap_or(vec![namespace.to_owned()])),
        Some(all) if all.is_empty() => None,
        Some(_) => return None,
    };
    Some(PodTerm {
        selector: term.label_selector.as_ref().map(requirements),
        namespaces,
        topology: term.topology_key.clone(),
    })
}

fn spread(
    constraint: &core::TopologySpreadConstraint,
    namespace: &str,
    labels: Option<&Labels>,
) -> Spread {
    let mut shared = labels.cloned().unwrap_or_default();
    shared.retain(|key, _| constraint.match_label_keys.iter().flatten().any(|each| each == key));
    let selector = constraint.label_selector.as_ref().map(|selector| {
        requirements(selector).into_iter().chain(equalities(Some(&shared))).collect()
    });
    let whole = |number: i32| usize::try_from(number).unwrap_or(1);
    Spread {
        term: PodTerm {
            selector,
            namespaces: Some(vec![namespace.to_owned()]),
            topology: constraint.topology_key.clone(),
        },
        max_skew: whole(constraint.max_skew),
        min_domains: whole(constraint.min_domains.unwrap_or(1)),
        honours_affinity: constraint.node_affinity_policy.as_deref() != Some("Ignore"),
        honours_taints: constraint.node_taints_policy.as_deref() == Some("Honor"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn requests_are_the_larger_of_start_up_and_running() {
        let asks = |cpu: &str, memory: &str| json!({"requests": {"cpu": cpu, "memory": memory}});
        let spec = json!({
            "initContainers": [
                {"name": "sidecar", "restartPolicy": "Always", "resources": asks("100m", "1Mi")},
                {"name": "migrate", "resources": asks("2", "1Mi")},
            ],
            "containers": [{"name": "a", "resources": asks("0.5", "1Gi")}, {"name": "b", "resources": asks("250m", "1e6")}],
            "overhead": {"cpu": "10m"},
        });
        let total = requests(&serde_json::from_value(spec).unwrap());
        assert_eq!(
            (total["cpu"], total["memory"] / 1000),
            (2110, (1 << 30) + (1 << 20) + 1_000_000)
        );

        let own = json!({"resources": {"requests": {"cpu": "3"}}, "containers": [{"name": "a", "resources": asks("1", "1Mi")}]});
        let total = requests(&serde_json::from_value(own).unwrap());
        assert_eq!((total["cpu"], total["memory"] / 1000), (3000, 1 << 20));
    }
}
