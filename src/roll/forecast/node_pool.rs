//! The forecast's checks of a NodePool.

use jiff::{SignedDuration, Timestamp};

use super::finding::{Finding, Kind};
use crate::{
    fleet::{ClusterView, DriftBudget, Fleet, Group, count, list, span},
    roll::{
        DriverSettings, GroupSelection, Selection,
        node_pools::{canary_must_surge, doubt_at_the_start, exceeded_limit},
    },
};

const ADD_DRIFT_BUDGET: &str = r#"[{"op":"add","path":"/spec/disruption/budgets/-","value":{"nodes":"0","reasons":["Drifted"]}}]"#;

pub fn findings(
    part: &GroupSelection,
    group: &Group,
    cluster: &ClusterView,
    driver_settings: &DriverSettings,
    now: Timestamp,
) -> Vec<Finding> {
    let Some(pool) = &group.node_pool else { return Vec::new() };
    let (name, surge) = (&group.name, part.allowance(driver_settings).surge);
    let machines = || part.machines.iter().filter_map(|each| group.living(&each.instance));
    let canary_surges = canary_must_surge(group);
    let stopped = cluster.karpenter().filter(|it| cluster.serving(&it.workload) == 0);
    let limit = machines()
        .take(1)
        .filter(|_| surge > 0 || canary_surges)
        .find_map(|first| exceeded_limit(group, [first].into_iter()));
    let doubt = machines()
        .next_back()
        .filter(|_| group.is_static_pool() && surge > 0)
        .and_then(|last| doubt_at_the_start(group, last, cluster, now));
    let disrupted =
        group.instances.iter().filter(|each| each.disruption(cluster.node_of(&each.id)).is_some());
    let disrupted = list(disrupted.map(|each| &each.id), 3);
    let may_change_type = group.is_dynamic_pool()
        && machines()
            .flat_map(|each| &each.differences)
            .any(|it| it.starts_with("the NodePool requires"));
    let findings = [
        stopped.map(|it| Finding::blocker(Kind::OtherUpdater, format!("{name} cannot be rolled while Karpenter is not running: {} has no Ready pod.", it.workload))),
        limit.map(|why| {
            let other_way = if canary_surges { "" } else { ", or pass --max-surge 0" };
            Finding::blocker(Kind::Room, format!("{name} has no room for a surge machine: {why}. Raise spec.limits{other_way}."))
        }),
        (may_change_type && !pool.limits.is_empty()).then(|| Finding::warning(Kind::Room, format!("The surge machines of {name} may be of another type, whose size only a launch shows. The roll holds if one exceeds spec.limits."))),
        doubt.map(|why| Finding::warning(Kind::ScaleIn, format!("{name} may hold at its last machine. Karpenter chooses which Node goes when replicas is lowered again, and {why}. --max-surge 0 avoids that."))),
        (surge == 0 && canary_surges).then(|| Finding::note(Kind::Room, format!("The first machine of {name} gets a surge machine all the same, as the canary."))),
        (surge == 0 && group.is_static_pool() && driver_settings.options.pace(name).max_surge.is_none()).then(|| Finding::note(Kind::Room, format!("{name} is rolled with no surge, because Karpenter might remove the wrong Node when replicas is lowered again."))),
        (!disrupted.is_empty()).then(|| Finding::warning(Kind::OtherUpdater, format!("Karpenter is already removing {disrupted}. That counts against maxUnavailable."))),
        (driver_settings.options.zero_budget() && !pool.is_editable).then(|| Finding::warning(Kind::DriftBudget, format!("{name} cannot be edited, so --zero-budget does not apply to it."))),
    ];
    findings.into_iter().flatten().map(|finding| finding.in_group(name)).collect()
}

/// Warns unless the pool's budgets keep drift for rollcage. That matters before anything has drifted.
pub fn drift_budget(group: &Group) -> Option<Finding> {
    let (pool, name) = (group.node_pool.as_ref()?, &group.name);
    let message = match pool.drift_budget {
        DriftBudget::Zero => return None,
        _ if !pool.is_editable => format!(
            "{name} cannot be edited, so Karpenter replaces its drifted Nodes unless a roll has begun."
        ),
        DriftBudget::Scheduled => format!(
            "Karpenter replaces the drifted Nodes of {name} by itself outside the schedule of its budget. To keep them for rollcage, add a budget with no schedule."
        ),
        DriftBudget::Missing => format!(
            "Karpenter replaces the drifted Nodes of {name} by itself, with no canary. To keep them for rollcage, add a budget of 0 nodes for drift."
        ),
    };
    let fix = pool.is_editable.then(|| {
        format!("kubectl patch nodepool {} --type json -p '{ADD_DRIFT_BUDGET}'", pool.name)
    });
    Some(Finding::warning(Kind::DriftBudget, message).fix(fix).in_group(name))
}

/// Warns of the machines of the selected pools that expire before the roll is expected to end.
pub fn expiries(
    selection: &Selection,
    fleet: &Fleet,
    now: Timestamp,
    duration: SignedDuration,
) -> Vec<Finding> {
    let of_group = |group: &Group| {
        let mut due: Vec<_> = group
            .members()
            .filter_map(|each| Some((each.expires().filter(|at| *at <= now + duration)?, &each.id)))
            .collect();
        due.sort();
        let (at, first) = due.first()?;
        let message = format!(
            "{} of {} may expire during the roll, first {first} in {}. Karpenter then drains it with no replacement first, and nothing can stop that.",
            count(due.len(), "machine"),
            group.name,
            span(at.duration_since(now).max(SignedDuration::ZERO))
        );
        Some(Finding::warning(Kind::Expiry, message).in_group(&group.name))
    };
    selection.groups.iter().filter_map(|part| of_group(fleet.group(&part.group.id)?)).collect()
}
