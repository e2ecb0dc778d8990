//! The forecast's checks of an update by EKS, and of a hand-over.

use jiff::{SignedDuration, Timestamp};

use super::{
    finding::{Finding, Kind, MachineForecast, PodVerdict},
    scheduler_model::SchedulerModel,
    simulation::{DrainSimulation, ReplacementTiming},
};
use crate::{
    fleet::{
        ClusterView, Drift, EKS_DRAIN_LIMIT, Fleet, Group, Instance, NODE_GROUP_LABEL, Node,
        NodeGroup, Pod, Process, Quotas, UpdateCriteria, list, span,
    },
    roll::{DrainList, Grants, GroupSelection, Options, zones::suits},
};

/// A pod that may take this long to stop leaves the rest of its drain too little of EKS's limit.
const LONGEST_GRACE: SignedDuration = SignedDuration::from_mins(13);
/// These labels name a Node's group, so a sibling never has the same values.
const GROUP_LABELS: [&str; 2] = [NODE_GROUP_LABEL, "alpha.eksctl.io/nodegroup-name"];

/// The options that describe how EKS drains. Of the user's, only those count that accept a loss.
pub fn options_of_eks(options: &Options) -> Options {
    Options {
        allow_downtime: options.allow_downtime,
        evict_unmanaged: options.evict_unmanaged,
        evict_jobs: Some(true),
        drain_timeout: Some(EKS_DRAIN_LIMIT),
        ..Options::default()
    }
}

impl<'a> DrainSimulation<'a> {
    pub(super) fn drain_by_eks(
        &self,
        scheduler: &mut SchedulerModel<'a>,
        group: &Group,
        machine: &Instance,
        node: &'a Node,
    ) -> (Vec<Finding>, Vec<PodVerdict>) {
        let launches_first = group.node_group().is_none_or(|it| it.launches_first);
        let timing =
            if launches_first { ReplacementTiming::Before } else { ReplacementTiming::After };
        let (mut findings, verdicts) = self.drain(scheduler, group, machine, node, timing);
        // rollcage's own drain has remedies for these, and EKS's has none.
        findings.retain(|it| {
            !matches!(it.kind, Kind::SlowExit | Kind::LeftPod | Kind::ExtraPod)
                && (it.kind != Kind::Returning || it.blocks())
        });
        for finding in findings.iter_mut().filter(|it| it.kind == Kind::Downtime) {
            finding.message = format!(
                "{} is the only Ready pod of its workload, which is down while it moves.",
                finding.pod.as_deref().unwrap_or("A pod")
            );
        }
        for pod in DrainList::of(self.cluster.pods_on(&node.name), self.cluster).must_be_gone {
            let name = &pod.name;
            let returns = pod.needs.tolerates_every_taint().then(|| Finding::blocker(Kind::Returning, format!("{name} tolerates every taint, so it can come back to its Node until EKS fails the update. Narrow its toleration, or use a hand-over.")));
            let is_slow = (pod.grace >= LONGEST_GRACE).then(|| Finding::blocker(Kind::SlowExit, format!("{name} may take {} to stop, and EKS fails the update after 15 minutes. Shorten its grace period, or use a hand-over.", span(pod.grace))));
            findings.extend(returns.into_iter().chain(is_slow).map(|it| it.about(pod)));
        }
        (findings, verdicts)
    }
}

/// Says why the group itself is not fit for an update by EKS.
pub fn update_trouble(group: &Group) -> Option<String> {
    let needed = [Process::Launch, Process::Terminate];
    group.node_group()?.trouble().or_else(|| {
        let process = needed.into_iter().find(|it| group.suspended.contains(it))?;
        Some(format!("Its Auto Scaling group has {} suspended", process.name()))
    })
}

/// The first thing on the group's Nodes that would fail an update by EKS, or take a workload down.
pub fn update_blocker(
    group: &Group,
    cluster: &ClusterView,
    options: &Options,
    now: Timestamp,
) -> Option<Finding> {
    let (options, grants) = (&options_of_eks(options), &Grants::default());
    let (simulation, mut scheduler) = (
        DrainSimulation { cluster, options, grants, now, is_by_eks: true },
        SchedulerModel::of(cluster),
    );
    group.members().find_map(|machine| {
        let (findings, _) =
            simulation.drain_by_eks(&mut scheduler, group, machine, cluster.node_of(&machine.id)?);
        findings.into_iter().find(Finding::blocks)
    })
}

pub fn update_findings(
    part: &GroupSelection,
    group: &Group,
    machines: &[MachineForecast],
    quotas: Option<&Quotas>,
    options: &Options,
    has_started: bool,
) -> Vec<Finding> {
    let Some((to, node_group)) = part.eks_update().zip(group.node_group()) else {
        return Vec::new();
    };
    let name = &group.name;
    // This roll's own update makes the group UPDATING, and takes its quota.
    if has_started && node_group.is_updating() {
        return Vec::new();
    }
    let promises = format!(
        "EKS updates {name} by itself. {} A hand-over keeps every promise.",
        NodeGroup::broken_promises(!options.fail_on_drain_error()).join(" ")
    );
    let mut findings = vec![Finding::warning(Kind::Promises, promises)];
    findings.extend(update_trouble(group).map(|why| {
        Finding::blocker(Kind::NodeGroup, format!("{name} is not fit for an update. {why}."))
    }));
    findings.extend(machines.iter().find(|it| it.is_blocked()).map(|blocked| {
        let why = blocked.findings.iter().find(|it| it.blocks()).map_or("", |it| &it.message);
        Finding::blocker(
            Kind::NodeGroup,
            format!(
                "EKS cannot skip {}, so the update of {name} is not started. {why}",
                blocked.instance
            ),
        )
    }));
    let needed = if group.target == 0 { 0 } else { node_group.scale_up(group.zones.len()) };
    findings.extend(quotas.iter().flat_map(|it| &it.quotas).filter(|_| needed > 0).filter_map(|quota| match &quota.left {
        Ok((fit, figures)) => (*fit < needed).then(|| Finding::blocker(Kind::Room, format!("{name} has {} for {fit} more, but EKS adds up to {needed}: {figures}. A hand-over needs only one.", quota.what))),
        Err(why) => Some(Finding::not_checked(Kind::Room, format!("rollcage cannot tell whether {name} has enough {} for {needed} more: {why}.", quota.what))),
    }));
    let others = [
        group.suspended.contains(&Process::ZoneRebalance).then(|| format!("{name} has AZRebalance suspended. EKS relies on it to put a new machine in each zone, so resume it first.")),
        (!node_group.launches_first).then(|| format!("{name} has the update strategy MINIMAL, so EKS terminates old machines before it launches new ones.")),
        node_group.has_custom_image.then(|| format!("{name} has a custom image, so its launch template alone decides the new Kubernetes version.")),
        (*to != node_group.present()).then(|| format!("If Terraform or CloudFormation pins the version, release_version or launch template of {name}, change it to match afterwards: {to}.")),
    ];
    findings.extend(others.into_iter().flatten().map(|it| Finding::warning(Kind::Promises, it)));
    findings.into_iter().map(|it| it.in_group(name)).collect()
}

pub fn handover_findings(
    part: &GroupSelection,
    fleet: &Fleet,
    cluster: &ClusterView,
    options: &Options,
    criteria: &UpdateCriteria,
) -> Vec<Finding> {
    let read = |id| fleet.group(id).and_then(|group| Some((group, group.node_group()?)));
    let pair =
        part.sibling.as_ref().and_then(|sibling| read(&part.group.id).zip(read(&sibling.id)));
    let Some(((from, old), (to, new))) = pair else { return Vec::new() };
    let (name, sibling) = (&from.name, &to.name);
    let mut outdated = new.reasons(criteria.kubernetes_version);
    outdated.extend(
        to.members()
            .find(|it| it.drift != Drift::UpToDate)
            .map(|it| format!("{} was left behind", it.id)),
    );
    let outdated =
        Some(outdated.join("; ")).filter(|it| !it.is_empty() && !options.undo_handover());
    let is_missing = |(key, value): &(&String, &String)| {
        !GROUP_LABELS.contains(&key.as_str()) && new.labels.get(*key) != Some(value)
    };
    let labels =
        list(old.labels.iter().filter(is_missing).map(|(key, value)| format!("{key}={value}")), 4);
    let only_in = |one: &NodeGroup, other: &NodeGroup| {
        list(
            one.taints
                .iter()
                .filter(|it| !other.taints.contains(it))
                .map(|it| format!("{}={}:{}", it.key, it.value, it.effect)),
            4,
        )
    };
    let zones = list(from.zones.iter().filter(|zone| !to.zones.contains(zone)), 6);
    let balancers = list(from.balancers.iter().filter(|it| !to.balancers.contains(it)), 3);
    let lacks = [
        ("the label", labels),
        ("the taint", only_in(old, new)),
        ("the zone", zones),
        ("the load balancer", balancers),
    ];
    let lacks = lacks
        .into_iter()
        .filter(|(_, which)| !which.is_empty())
        .map(|(what, which)| format!("{sibling} lacks {what} {which}, which {name} has"));
    let added = Some(only_in(new, old))
        .filter(|it| !it.is_empty())
        .map(|it| format!("{sibling} has the taint {it}, which {name} lacks"));
    let tied = list(
        cluster
            .nodes_of(from)
            .into_iter()
            .flat_map(|node| tied_to_group(node, new, cluster))
            .map(|pod| &pod.name),
        3,
    );
    let unfit = |(group, it): (&Group, &NodeGroup)| {
        it.trouble()
            .filter(|_| !it.is_updating())
            .map(|why| format!("{} is not fit. {why}", group.name))
    };
    let wanted = criteria.kubernetes_version.unwrap_or(new.cluster_version);
    let update = format!("`rollcage roll --eks-update --instance-group {sibling}");
    let remedy = if new.is_behind(criteria.kubernetes_version) {
        format!(
            "{update} --kubernetes-version {wanted}`. To stay on its version, pass --kubernetes-version {}",
            new.version
        )
    } else {
        format!("{update}`")
    };
    let blockers = [
        outdated.map(|why| format!("{sibling} is not up to date ({why}). Update it first: {remedy}")),
        added,
        (!tied.is_empty()).then(|| format!("{tied} can run only in {name}, because of a node selector or affinity that {sibling} does not meet")),
        // A hand-over can be the way out of a group that has a health issue.
        unfit((to, new)),
    ];
    let blockers = blockers.into_iter().flatten().chain(lacks).map(|why| {
        Finding::blocker(Kind::NodeGroup, format!("{name} cannot be handed over: {why}."))
    });
    let warnings = [
        unfit((from, old)),
        new.doubt().map(|why| format!("{sibling} may not be up to date: {why}")),
    ];
    let differences = old.machines.described().into_iter().zip(new.machines.described()).filter(|(was, is)| was != is).map(|((what, was), (_, is))| {
        let [was, is] = [was, is].map(|it| if it.is_empty() { "what its launch template sets".to_owned() } else { it });
        format!("{sibling} differs from {name} in its {what}: {is} instead of {was}. The forecast assumes that their machines are alike, so check that the pods can run there")
    });
    let warnings = warnings
        .into_iter()
        .flatten()
        .chain(differences)
        .map(|why| Finding::warning(Kind::Promises, format!("{why}.")));
    blockers.chain(warnings).map(|it| it.in_group(name)).collect()
}

/// The pods that would not fit on this Node if it were in the sibling group.
fn tied_to_group<'a>(node: &Node, sibling: &NodeGroup, cluster: &'a ClusterView) -> Vec<&'a Pod> {
    let mut moved = node.clone();
    moved
        .labels
        .iter_mut()
        .filter(|(key, _)| GROUP_LABELS.contains(&key.as_str()))
        .for_each(|(_, value)| value.clone_from(&sibling.name));
    moved
        .labels
        .extend(sibling.machines.labels().map(|(key, value)| (key.to_owned(), value.to_owned())));
    let mut pods = DrainList::of(cluster.pods_on(&node.name), cluster).must_be_gone;
    pods.retain(|pod| suits(pod, node, cluster) && !suits(pod, &moved, cluster));
    pods
}
