//! Checking that a new machine works: it joins the cluster, and can take the old machines' pods and
//! traffic.

use jiff::SignedDuration;

use super::{Flow, GroupRules, MachineRules, NextAction, ReadRequest, Wait, need};
use crate::{
    fleet::{
        BalancerHealth, Drift, Instance, InstanceId, Lifecycle, Node, NodeMarker, Pod, Source,
        TargetState, list,
    },
    roll::{Reason, Slot, new_node_fit::shortcomings},
};

/// How many old Nodes a new Node is compared with. Later Nodes are compared when they are about to
/// be replaced.
const COMPARED: usize = 10;
const BALANCERS_RECHECK: SignedDuration = SignedDuration::from_secs(3);
/// How long a read that showed a healthy load balancer target remains valid.
const HEALTH_VALID_FOR: SignedDuration = SignedDuration::from_secs(15);

impl GroupRules<'_> {
    /// Returns true if some machine with the group's current spec has joined the cluster and is not
    /// still being validated.
    pub(super) fn canary_passed(&self) -> bool {
        let Self { eval, run, group, .. } = *self;
        let is_unproven = |instance: &Instance| {
            run.machines.unassigned_surge.contains(&instance.id)
                || eval.cluster().boot_of(&instance.id).is_some_and(|boot| boot.awaits_reimage)
                || run.machine_runs_of(&instance.id).any(|machine_run| {
                    !machine_run.is_done()
                        && machine_run.in_place().is_some_and(|reimage| reimage.begun)
                })
                || run.machine_runs.iter().any(|machine_run| {
                    machine_run.replacement.machine.as_ref() == Some(&instance.id)
                        && (machine_run.slot != Slot::Surge
                            || machine_run
                                .progress
                                .spans
                                .first()
                                .is_none_or(|span| span.to.is_none()))
                })
        };
        let looks_current = |each: &&Instance| {
            each.drift == Drift::UpToDate
                && eval.roll.scope.criteria.behind(each, eval.cluster()).is_none()
        };
        let current = || group.members().filter(looks_current);
        // In some cases only a machine that this roll validated counts as a canary. If a selected
        // machine also looks up to date, looking up to date does not prove that a new launch works.
        // And only this roll's validation checks a machine's health in its load balancers, or shows
        // that a label group's command works.
        let needs_our_own = eval.roll.scope.criteria.force
            || group.label_group.is_some()
            || !group.balancers.is_empty()
            || current().any(|each| run.machines.selected.contains(&each.id) && !is_unproven(each));
        let mut candidates = current().filter(|each| {
            !run.machines.selected.contains(&each.id) && !is_unproven(each) && self.is_serving(each)
        });
        candidates.any(|each| {
            run.machines.validated.contains(&each.id)
                || (!needs_our_own
                    && self.missing_for_pods(&each.id).is_empty()
                    && self.could_replace_one(&each.id))
        })
    }

    /// In a dynamic pool, a machine is compared only with the Node that it was made for. So one that was
    /// made for none is a canary only if it could take the pods of some selected Node.
    fn could_replace_one(&self, id: &InstanceId) -> bool {
        let Self { eval, run, group, .. } = *self;
        let Some(node) = eval.cluster().node_of(id).filter(|_| group.is_dynamic_pool()) else {
            return true;
        };
        let selected = run.machine_runs.iter().map(|each| &each.selected).chain(run.waiting());
        let mut old = selected
            .filter_map(|each| eval.cluster().node_of(&each.instance))
            .take(COMPARED)
            .peekable();
        old.peek().is_none() || old.any(|old| shortcomings(node, &[old], eval.cluster()).is_empty())
    }

    /// Returns true if the machine's Node still has a startup taint, and cannot take the old Nodes'
    /// pods yet.
    pub(super) fn is_starting(&self, id: &InstanceId) -> bool {
        self.eval.cluster().node_of(id).is_some_and(Node::has_startup_taint)
            && !self.missing_for_pods(id).is_empty()
    }

    /// Describes what the machine's Node lacks to run the pods of the next old Nodes.
    pub(super) fn missing_for_pods(&self, id: &InstanceId) -> Vec<String> {
        let Self { eval, run, .. } = *self;
        let cluster = eval.cluster();
        let Some(node) = cluster.node_of(id) else {
            return Vec::new();
        };
        // A label group's Nodes need not be alike, and each keeps its own labels and hardware. Nor need a
        // dynamic pool's, where a new Node is made for the pods of one old one.
        let made_for =
            run.machine_runs.iter().find(|it| it.replacement.machine.as_ref() == Some(id));
        if run.selection.command.is_some() || (self.group.is_dynamic_pool() && made_for.is_none()) {
            let is_starting = node.has_startup_taint();
            return Vec::from_iter(is_starting.then(|| "it still has a startup taint".to_owned()));
        }
        let in_progress = run
            .machine_runs
            .iter()
            .filter(|machine_run| machine_run.gone_at().is_none() && !machine_run.removes_surge);
        let old = in_progress.map(|machine_run| &machine_run.selected).chain(run.waiting());
        let is_meant = |old: &InstanceId| {
            !self.group.is_dynamic_pool() || made_for.is_some_and(|it| it.id() == old)
        };
        let old = old
            .filter(|selected| selected.instance != *id && is_meant(&selected.instance))
            .filter_map(|selected| cluster.node_of(&selected.instance));
        let old: Vec<_> = old.take(COMPARED).collect();
        let mut missing_for_pods = shortcomings(node, &old, cluster);
        // The pods on surge machines must also move when those machines are removed, so compare
        // with their Nodes too.
        if missing_for_pods.is_empty() && !self.group.is_dynamic_pool() {
            let given_back = run
                .machine_runs
                .iter()
                .filter(|machine_run| machine_run.removes_surge)
                .map(|machine_run| machine_run.id());
            let standing_in = self.surge_machines().filter(|_| run.reimage_of(id).is_some());
            let surge = given_back.chain(standing_in).filter_map(|id| cluster.node_of(id));
            missing_for_pods =
                shortcomings(node, &surge.take(COMPARED).collect::<Vec<_>>(), cluster);
        }
        // A reimaged machine's Node keeps a cordon that someone had put on it before the roll.
        if node.has(NodeMarker::Cordon) && !old.is_empty() && run.reimage_of(id).is_none() {
            missing_for_pods.push("it is cordoned".to_owned());
        }
        missing_for_pods
    }
}

impl MachineRules<'_> {
    /// Checks that the replacement, or the reimaged machine, can take the same pods and traffic as
    /// the old machines. Being Ready does not prove that.
    pub(super) fn check_new_machines(&self) -> Flow {
        let Self { eval, group_rules, machine_run } = *self;
        // If the spec has changed, the replacement is now selected too and is not checked here.
        let replacement =
            machine_run.replacement.machine.as_ref().filter(|id| !group_rules.run.is_due(id));
        let new = replacement.into_iter().chain(machine_run.renewed_at().map(|_| machine_run.id()));
        new.filter_map(|id| group_rules.group.living(id))
            .filter(|_| !eval.roll.driver_settings.cloud_only)
            .try_for_each(|new| self.check_replacement(new))
    }

    fn check_replacement(&self, new: &Instance) -> Flow {
        let Self { group_rules, .. } = *self;
        let missing_for_pods = group_rules.missing_for_pods(&new.id);
        if !missing_for_pods.is_empty() {
            return Wait::on(format!("{} to be able to take the old Nodes' pods", new.id))
                .detail(format!("Its Node is Ready, but {}.", list(missing_for_pods, 3)))
                .because(Reason::ReplacementUnfit)
                .stay();
        }
        if group_rules.group.balancers.is_empty() || self.accepts_downtime() {
            Ok(())
        } else {
            self.gets_traffic(&new.id)
        }
    }

    pub(super) fn accepts_downtime(&self) -> bool {
        let Self { eval, machine_run, .. } = *self;
        let old_node = eval.cluster().node_of(machine_run.id());
        eval.options().allow_downtime()
            || old_node.is_some_and(|node| eval.roll.grants.chose_downtime(node))
    }

    /// Returns true if the health check may need a pod that the drain starts on the new machine before
    /// it evicts anything. The drain then waits for another healthy target.
    fn is_healthy_after_extra_pod(&self, health: &BalancerHealth) -> bool {
        let Self { eval, machine_run, .. } = *self;
        let mut healthy =
            health.targets.iter().filter(|(_, state)| **state == TargetState::Healthy);
        let gets_extra_pod =
            |pod: &&Pod| eval.roll.grants.scales_up(pod) || eval.may_get_extra_pod(pod);
        machine_run.drain.listed.is_none()
            && healthy.all(|(id, _)| id == machine_run.id())
            && self.pods().must_be_gone.iter().any(gets_extra_pod)
    }

    fn gets_traffic(&self, new: &InstanceId) -> Flow {
        let Self { eval, group_rules, machine_run } = *self;
        let read_request =
            ReadRequest::Balancers(group_rules.group.backend, group_rules.group.reference());
        if let Some(problem) =
            eval.world.source_errors.get(&Source::Balancers(group_rules.group.backend))
        {
            return eval.source_failed(
                Source::Balancers(group_rules.group.backend),
                problem,
                Some(read_request),
            );
        }
        let reading = eval
            .world
            .balancers
            .get(&group_rules.group.id)
            .filter(|each| each.after >= machine_run.opened);
        let Some(reading) = reading else { return need(NextAction::Read(read_request)) };
        let Some(health) = reading.value.iter().find(|health| {
            self.is_missed_by(new, health) && !self.is_healthy_after_extra_pod(health)
        }) else {
            return if eval.now < reading.at + HEALTH_VALID_FOR {
                Ok(())
            } else {
                need(NextAction::Read(read_request))
            };
        };
        let again = reading.at + BALANCERS_RECHECK;
        let wait = Wait::on(format!("{new} to become healthy in {}", health.balancer))
            .detail("All the other machines are healthy there. If the health check needs a pod that has not moved yet, run again with --allow-downtime.")
            .because(Reason::TargetUnhealthy).read_began(reading.began);
        if eval.now < again { wait.recheck(again).stay() } else { wait.while_reading(read_request) }
    }

    /// Returns true if the new machine is not healthy in this load balancer, although all the
    /// group's established machines are.
    fn is_missed_by(&self, new: &InstanceId, health: &BalancerHealth) -> bool {
        let GroupRules { run, group, .. } = self.group_rules;
        let is_healthy = |id: &InstanceId| health.targets.get(id) == Some(&TargetState::Healthy);
        let is_settled = |each: &&Instance| {
            each.id != *new
                && each.lifecycle == Lifecycle::InService
                && (run.machines.selected.contains(&each.id)
                    || run.machines.validated.contains(&each.id))
                && run.machine_runs_of(&each.id).all(|machine_run| !machine_run.is_taken())
                && self.group_rules.is_serving(each)
        };
        let mut settled = group.members().filter(is_settled).peekable();
        !is_healthy(new) && settled.peek().is_some() && settled.all(|each| is_healthy(&each.id))
    }
}
