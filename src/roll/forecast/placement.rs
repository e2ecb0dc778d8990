//! Checks whether the pods that a drain evicts fit on other Nodes.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    Finding, Kind,
    eviction::kubectl,
    scheduler_model::{FitFailure, SchedulerModel, State},
    simulation::DrainSimulation,
};
use crate::{
    fleet::{Controller, Group, Method, Node, Pod, Role, Source, SurgeBy, count, list},
    roll::{
        DrainList, SurgeMethod, drain_group,
        jobs::{self, JobRisk},
        left_pods::is_pinned,
        zones::{detaches_for_zone, is_emptiest_without, is_tied_to_zone, suits, zone_of},
    },
};

const IS_KARPENTER: &str =
    " It is Karpenter itself, so nothing would launch a Node for it. Make room for it first.";

/// How many Nodes were rejected for each reason.
type Refusals = BTreeMap<FitFailure, usize>;

/// The result of placing a Node's pods in the model.
#[derive(Default)]
struct Placed<'a> {
    unplaced: Vec<(&'a Pod, Refusals)>,
    /// The pods that were preempted, each with the Node that it was on.
    preempted: Vec<(&'a Pod, usize)>,
}

fn describe(refusals: &Refusals) -> String {
    let reasons = refusals
        .iter()
        .map(|(why, nodes)| format!("{} ({})", why.describe(), count(*nodes, "node")));
    list(reasons, 6)
}

impl<'a> DrainSimulation<'a> {
    /// Moves the pods off the closed Node `home`. If they do not fit and that blocks the drain, the
    /// moves are undone, because the drain would not happen. `replacement` is open only if it is a
    /// surge machine.
    pub(super) fn placement(
        &self,
        scheduler: &mut SchedulerModel<'a>,
        group: &Group,
        (node, home): (&Node, usize),
        pods: &DrainList<'a>,
        replacement: Option<usize>,
    ) -> Vec<Finding> {
        let moves = |pod: &&Pod| !pods.unmanaged.contains(pod) && !is_pinned(pod);
        let mut movers: Vec<_> = pods.must_be_gone.iter().copied().filter(moves).collect();
        let mut findings: Vec<_> = movers.iter().filter_map(|pod| self.unchecked(pod)).collect();
        let surge = replacement.filter(|replacement| scheduler.state(*replacement) == State::Open);
        // An extra pod has to fit while the old pod still runs.
        let extra = movers.iter().filter(|pod| self.starts_extra_pod(pod) && !pod.orphaned);
        let mut crowded: Vec<_> =
            extra.filter_map(|pod| Some((*pod, scheduler.place(pod, surge).err()?))).collect();
        crowded.retain(|(pod, _)| {
            scheduler
                .preemption(pod)
                .is_none_or(|(_, victims)| !victims.iter().all(|victim| victim.is_placeholder()))
        });
        // The real scheduler places pods of one priority in no fixed order. If there is no empty surge
        // Node, the pods must fit both smallest first and largest first.
        movers.sort_by_key(|pod| (pod.needs.requests.get("cpu"), pod.needs.requests.get("memory")));
        let mut placed =
            if surge.is_none() { place_pods(scheduler, &movers, None) } else { Placed::default() };
        if placed.unplaced.is_empty() {
            placed.undo_preemptions(scheduler);
            movers.reverse();
            placed = place_pods(scheduler, &movers, surge);
        }
        // The control plane cannot surge, so its pods are expected to wait for the replacement.
        // Only Karpenter launches a pool's machines, so it cannot wait for one itself.
        let is_karpenter = |pod: &Pod| {
            pod.workload()
                .and_then(|it| self.cluster.controller(&it))
                .is_some_and(Controller::is_karpenter)
        };
        let stops_karpenter =
            group.node_pool.is_some() && placed.unplaced.iter().any(|(pod, _)| is_karpenter(pod));
        let is_accepted = !stops_karpenter
            && (group.role == Role::ControlPlane
                || self.grants.accepts_downtime(node, self.options));
        for (pod, refusals) in &placed.unplaced {
            let preempted = if movers.contains(pod) {
                ""
            } else {
                " is preempted by a pod from this Node, and"
            };
            let hint = match stops_karpenter && is_karpenter(pod) {
                true => IS_KARPENTER.to_owned(),
                false => {
                    self.hint(scheduler, pod, refusals, group, (node, home), replacement.is_none())
                }
            };
            let message = format!(
                "{}{preempted} fits on no other Node: {}.{hint}",
                pod.name,
                describe(refusals)
            );
            let finding = if is_accepted { Finding::warning } else { Finding::blocker };
            let fix = kubectl(&pod.name.namespace, &["describe", "pod", &pod.name.name]);
            findings.push(finding(Kind::Placement, message).fix(fix).about(pod));
        }
        let victims = placed
            .preempted
            .iter()
            .map(|(victim, _)| *victim)
            .filter(|victim| !movers.contains(victim));
        let losses: Vec<_> =
            victims.filter_map(|victim| self.preempted(victim, is_accepted)).collect();
        let is_blocked =
            (!placed.unplaced.is_empty() && !is_accepted) || losses.iter().any(Finding::blocks);
        findings.extend(losses);
        for (pod, refusals) in crowded.iter().filter(|_| placed.unplaced.is_empty()) {
            let why = format!("it fits on no Node while that pod runs: {}", describe(refusals));
            findings.push(self.no_extra_pod(pod, node, &why).about(pod));
        }
        let detaches = || {
            self.options.surge_method() == SurgeMethod::Detach
                || detaches_for_zone(group, node, self.cluster, self.options)
        };
        let may_change_zone =
            || group.zones.len() > 1 && !(detaches() && is_emptiest_without(group, node));
        if let Some(surge) = surge.filter(|_| placed.unplaced.is_empty() && may_change_zone()) {
            findings.extend(self.zone_risks(scheduler, &movers, group, node, surge));
        }
        if !is_blocked {
            replacement.inspect(|node_index| scheduler.set(*node_index, State::Open));
            let waiting = placed.unplaced.iter().map(|(pod, _)| *pod);
            waiting
                .chain(pods.left.iter().map(|(pod, _)| *pod))
                .for_each(|pod| scheduler.put(pod, replacement));
            scheduler.set(home, State::Gone);
        } else {
            placed.undo_preemptions(scheduler);
            movers.iter().for_each(|pod| scheduler.put(pod, Some(home)));
            replacement.inspect(|node_index| scheduler.set(*node_index, State::Gone));
            scheduler.set(home, State::Open);
        }
        findings
    }

    /// Reports a pod that the scheduler would delete to make room. Preemption does not ask the
    /// Eviction API, so nothing else would protect that pod.
    fn preempted(&self, victim: &Pod, is_accepted: bool) -> Option<Finding> {
        let harm = match jobs::risk(victim, self.cluster, |_| false) {
            _ if victim.is_placeholder() => return None,
            _ if victim.owner.is_none() => Some("No controller will recreate it."),
            Some(JobRisk::Fails | JobRisk::Unknown) => Some("That may fail its Job for good."),
            _ if victim.ready
                && self.cluster.pdb_of(victim).is_some_and(|budget| budget.allowed == 0) =>
            {
                Some("That bypasses its PDB, which allows no disruption.")
            }
            _ => None,
        };
        let message = format!(
            "The scheduler may preempt {} to make room for a pod from this Node.",
            victim.name
        );
        let finding = match harm {
            Some(harm) if !is_accepted => Finding::blocker(
                Kind::Placement,
                format!("{message} {harm} Roll with a surge, or pass --allow-downtime."),
            ),
            Some(harm) => Finding::warning(Kind::Placement, format!("{message} {harm}")),
            None => Finding::warning(Kind::Placement, message),
        };
        Some(finding.about(victim))
    }

    /// A sentence that explains why the pod does not fit, or what would help. It starts with a space,
    /// and is empty if there is nothing to add.
    fn hint(
        &self,
        scheduler: &mut SchedulerModel<'a>,
        pod: &'a Pod,
        refusals: &Refusals,
        group: &Group,
        (node, home): (&Node, usize),
        has_replacement: bool,
    ) -> String {
        if group.backend == drain_group::BACKEND {
            return " Make room, or pass --allow-downtime to leave it Pending.".to_owned();
        } else if group.label_group.is_some() {
            return " Make room, or pass --allow-downtime to leave it Pending until this Node is back.".to_owned();
        }
        if refusals.keys().any(|why| matches!(why, FitFailure::Spread(_))) {
            scheduler.set(home, State::Gone);
            let fits_without_home = scheduler.place(pod, None).is_ok();
            scheduler.set(home, State::Closed);
            if fits_without_home {
                return format!(
                    " The cause is {} itself: once it is empty, it still counts for the pod's spread until it is gone. Set nodeTaintsPolicy: Honor in the constraint, or pass --allow-downtime.",
                    node.name
                );
            }
        }
        if self
            .cluster
            .nodes()
            .any(|other| other.name != node.name && suits(pod, other, self.cluster))
        {
            return String::new();
        }
        match zone_of(node).filter(|_| is_tied_to_zone(pod, self.cluster)) {
            _ if !suits(pod, &self.model_node(group, node), self.cluster) => {
                " No new Node will suit it either, so the pod will not come back.".to_owned()
            }
            Some(zone) if has_replacement => format!(
                " It needs a Node in {zone}, and no other Node is there. If this machine is removed, the pod will not come back. {}",
                way_to_keep_zone(group, node)
            ),
            Some(zone) => format!(" It comes back only once a replacement has joined in {zone}."),
            None => String::new(),
        }
    }

    fn unchecked(&self, pod: &Pod) -> Option<Finding> {
        let blind = !pod.claims.is_empty() && self.cluster.unreadable.contains(&Source::Volumes);
        let volumes = blind.then_some("volumes, which this login may not list");
        let rules: Vec<_> = pod.needs.unchecked.iter().map(String::as_str).chain(volumes).collect();
        let message = || {
            format!(
                "rollcage cannot fully check where {} can be scheduled: it has {}.",
                pod.name,
                rules.join(" and ")
            )
        };
        (!rules.is_empty()).then(|| Finding::not_checked(Kind::Placement, message()).about(pod))
    }

    /// Warns of pods that fit only if the surge machine is launched in the drained machine's zone.
    /// The simulation assumes that zone, but the cloud may choose another.
    fn zone_risks(
        &self,
        scheduler: &mut SchedulerModel<'a>,
        movers: &[&'a Pod],
        group: &Group,
        node: &Node,
        surge: usize,
    ) -> Vec<Finding> {
        let zone = zone_of(node).cloned().unwrap_or_default();
        scheduler.set(surge, State::Closed);
        let tied = movers.iter().filter(|pod| is_tied_to_zone(pod, self.cluster));
        let at_risk: Vec<_> = tied.filter(|pod| !scheduler.fits_elsewhere(pod)).collect();
        scheduler.set(surge, State::Open);
        let otherwise = match self.grants.accepts_downtime(node, self.options) {
            true => "Otherwise the pod will not come back.",
            false => "Otherwise the roll holds before the drain.",
        };
        let warn = |pod: &&Pod| {
            let message = format!(
                "{} fits only if the surge machine is launched in {zone}. {otherwise} {}",
                pod.name,
                way_to_keep_zone(group, node)
            );
            Finding::warning(Kind::Placement, message).about(pod)
        };
        at_risk.into_iter().map(warn).collect()
    }
}

/// Says how to get a machine's replacement in the same zone.
fn way_to_keep_zone(group: &Group, node: &Node) -> &'static str {
    match group.capabilities {
        can if can.supports(Method::InPlace) => {
            "To keep a machine in that zone, roll with --strategy reimage --allow-downtime."
        }
        _ if !is_emptiest_without(group, node) => {
            "The group launches in a zone that has the fewest machines, so add machines until its zones are even."
        }
        can if can.can_surge_by(SurgeBy::Detach) => {
            "To get a replacement in that zone, roll with --surge-method detach."
        }
        _ => "To get a replacement in that zone, roll with --max-surge 0 --allow-downtime.",
    }
}

impl<'a> Placed<'a> {
    fn undo_preemptions(&self, scheduler: &mut SchedulerModel<'a>) {
        self.preempted.iter().rev().for_each(|(pod, home)| scheduler.put(pod, Some(*home)));
    }
}

/// Places as many pods as possible. It repeats while it makes progress, because pod affinity can
/// make one pod fit only after another is placed, and because preempted pods need a Node too.
fn place_pods<'a>(
    scheduler: &mut SchedulerModel<'a>,
    movers: &[&'a Pod],
    first_choice: Option<usize>,
) -> Placed<'a> {
    movers.iter().for_each(|pod| scheduler.put(pod, None));
    let (mut waiting, mut placed) = (movers.to_vec(), Placed::default());
    loop {
        waiting.sort_by_key(|pod| Reverse(pod.needs.priority));
        let (tried, mut victims) = (waiting.len(), Vec::new());
        for pod in waiting {
            match scheduler.place(pod, first_choice) {
                Ok(node_index) => scheduler.put(pod, Some(node_index)),
                Err(_) if let Some((node_index, lower)) = scheduler.preemption(pod) => {
                    lower.iter().for_each(|victim| scheduler.put(victim, None));
                    scheduler.put(pod, Some(node_index));
                    placed.preempted.extend(lower.iter().map(|victim| (*victim, node_index)));
                    victims.extend(lower.into_iter().filter(|victim| {
                        victim.owner.as_ref().is_none_or(|it| !it.is_daemon_set())
                    }));
                }
                Err(refusals) => placed.unplaced.push((pod, refusals)),
            }
        }
        if placed.unplaced.len() == tried || (placed.unplaced.is_empty() && victims.is_empty()) {
            placed.unplaced.retain(|(pod, _)| !pod.is_placeholder());
            return placed;
        }
        waiting = placed.unplaced.drain(..).map(|(pod, _)| pod).chain(victims).collect();
    }
}
