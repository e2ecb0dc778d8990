//! An update of a managed node group by EKS: the last checks, the request, and following it.

use std::collections::BTreeSet;

use jiff::SignedDuration;

use super::{
    Evaluation, GroupRules, MachineRules,
    flow::{Flow, NextAction, ReadRequest, Wait, need, record},
};
use crate::{
    fleet::{
        Drift, EKS_DRAIN_LIMIT, Fault, Group, Instance, NODE_GROUP_LABEL, Node, NodeGroup,
        NodeGroupUpdate, NodeMarker, Pod, UpdatePhase, UpdateStep, count, list,
    },
    roll::{
        Cause, Check, DrainList, Effect, Event, EvictionOutlook, GroupChange, GroupRun, Reason,
        forecast::{Verdict, update_blocker, update_trouble, verdict},
    },
};

/// AWS does not say how long this call keeps a token. Other calls of EKS keep one for a day. A request that
/// is repeated later could start a second update.
const TOKEN_LASTS: SignedDuration = SignedDuration::from_hours(20);

fn is_old(machine: &&Instance) -> bool {
    matches!(machine.drift, Drift::Outdated(_))
}

/// EKS cordons or taints the old Nodes before it drains the first.
fn is_closed(node: &Node) -> bool {
    node.has(NodeMarker::Cordon) || node.taints.iter().any(|taint| taint.key == NODE_GROUP_LABEL)
}

impl<'a> Evaluation<'a> {
    fn old_nodes<'b>(&self, group: &'b Group) -> Vec<(&'b Instance, &'a Node)> {
        group
            .members()
            .filter(is_old)
            .filter_map(|each| Some((each, self.cluster().node_of(&each.id)?)))
            .collect()
    }

    fn pods_to_evict(&self, node: &Node) -> Vec<&'a Pod> {
        DrainList::of(self.cluster().pods_on(&node.name), self.cluster()).must_be_gone
    }

    /// The pod of the Node that is least likely to be evicted.
    fn hardest_pod(&self, node: &Node) -> Option<(&'a Pod, Verdict)> {
        let verdicts = self
            .pods_to_evict(node)
            .into_iter()
            .map(|pod| (pod, verdict(pod, self.cluster(), self.now)));
        verdicts.max_by_key(|(pod, verdict)| (verdict.prospect, pod.deleting))
    }

    fn record_steps(&self, run: &GroupRun, group: &Group) -> Flow {
        let steps = &run.delegated.steps;
        let is_ready =
            |each: &&Instance| self.cluster().node_of(&each.id).is_some_and(Node::is_ready);
        let joined = group
            .members()
            .filter(|each| {
                !run.machines.known.contains(&each.id)
                    && !steps.contains_key(&each.id)
                    && !is_old(each)
            })
            .filter(is_ready);
        // EKS does not say which Node it has chosen, so that shows only once a pod leaves.
        let draining = self.old_nodes(group).into_iter().filter(|(_, node)| {
            is_closed(node) && self.pods_to_evict(node).iter().any(|pod| pod.deleting)
        });
        let known: BTreeSet<_> = run.machines.known.iter().collect();
        let gone = known
            .into_iter()
            .chain(steps.keys())
            .filter(|id| group.living(id).is_none() && run.machine_runs_of(id).next().is_none());
        let mut seen = (joined.map(|each| (&each.id, UpdateStep::Joined)))
            .chain(draining.map(|(each, _)| (&each.id, UpdateStep::Draining)))
            .chain(gone.map(|id| (id, UpdateStep::Terminated)));
        let news = seen.find(|(id, step)| steps.get(id).is_none_or(|(known, _)| known != step));
        news.map_or(Ok(()), |(id, step)| {
            record(Event::UpdateStepSeen { group: run.name().clone(), instance: id.clone(), step })
        })
    }

    fn infer_phase(&self, run: &GroupRun, group: &Group) -> UpdatePhase {
        let is_up = |each: &Instance| {
            is_old(&each) || self.cluster().node_of(&each.id).is_some_and(Node::is_ready)
        };
        let has_scaled_up = group.shortfall() == 0 && group.members().all(is_up);
        let has_seen = |wanted| run.delegated.steps.values().any(|(step, _)| *step == wanted);
        let has_begun =
            run.delegated.phases.last().is_some_and(|(phase, _)| *phase > UpdatePhase::Setup);
        match group.members().find(is_old) {
            None if has_begun
                || (has_seen(UpdateStep::Joined) && has_seen(UpdateStep::Terminated)) =>
            {
                UpdatePhase::ScaleDown
            }
            None => UpdatePhase::Setup,
            Some(_)
                if has_seen(UpdateStep::Draining)
                    || (has_scaled_up
                        && self.old_nodes(group).iter().any(|(_, node)| is_closed(node))) =>
            {
                UpdatePhase::Upgrade
            }
            Some(_) => UpdatePhase::ScaleUp,
        }
    }

    /// Records what EKS has done, and returns a wait that says what it is doing or what blocks it.
    pub(super) fn follow_update(&self, run: &GroupRun, group: &Group) -> Flow<Wait> {
        let (name, seen) = (run.name(), &run.delegated);
        self.record_steps(run, group)?;
        let inferred = self.infer_phase(run, group);
        let Some(&(phase, began)) = seen.phases.last().filter(|(phase, _)| *phase >= inferred)
        else {
            return record(Event::UpdatePhaseSeen { group: name.clone(), phase: inferred });
        };
        let old = self.old_nodes(group);
        let mut wait = Wait::on(format!("EKS to update {name} ({phase})")).detail(format!(
            "{} left.",
            count(group.members().filter(is_old).count(), "old machine")
        ));
        let is_draining = |machine: &Instance| {
            seen.steps.get(&machine.id).is_some_and(|(step, _)| *step == UpdateStep::Draining)
        };
        let obstacles: Vec<_> = old
            .iter()
            .filter(|(_, node)| is_closed(node))
            .filter_map(|(machine, node)| {
                let (pod, verdict) = self.hardest_pod(node)?;
                let blocks = verdict.prospect == EvictionOutlook::Never
                    || (verdict.prospect == EvictionOutlook::Waiting && is_draining(machine));
                blocks.then_some((is_draining(machine), node, pod, verdict))
            })
            .collect();
        let blocked: Vec<_> = obstacles.iter().map(|(_, _, pod, _)| &pod.name).collect();
        if let Some((is_known, node, pod, verdict)) = obstacles
            .into_iter()
            .max_by_key(|(is_draining, .., verdict)| (verdict.prospect, *is_draining))
        {
            wait = Wait::blocked(
                format!("EKS cannot evict {} from {} yet", pod.name, node.name),
                verdict.why,
            )
            .fix(verdict.fix);
            let others = list(blocked.into_iter().filter(|it| **it != pod.name), 3);
            if !is_known && !others.is_empty() {
                wait.detail += &format!(
                    " EKS does not say which Node it is draining. Also blocked: {others}."
                );
            }
        } else if let Some(failure) = &group.launch_failure {
            wait =
                Wait::blocked(format!("EKS cannot launch a machine in {name}"), &failure.message);
        }
        if run.machine_runs.iter().any(|it| it.dropped.is_some()) {
            wait.detail += " Nothing can abort the update.";
        }
        if phase == UpdatePhase::Upgrade && !old.is_empty() {
            // EKS begins the next drain when the last machine has gone, and does not say when that was.
            let others = seen.steps.values().filter(|(step, _)| *step != UpdateStep::Draining);
            wait.until = Some(others.map(|(_, at)| *at).fold(began, Ord::max) + EKS_DRAIN_LIMIT);
            wait.detail += " EKS gives a drain 15 minutes.";
        }
        Ok(Wait { instance: run.machine_runs.first().map(|it| it.id().clone()), ..wait })
    }

    /// EKS names only the Node, so this adds the pod, and what the update has left.
    pub(super) fn report_failed_update(
        &self,
        run: &GroupRun,
        effect: &Effect,
        fault: &Fault,
    ) -> Flow {
        let group =
            self.world.fleet.as_ref().and_then(|fleet| fleet.group(&run.selection.group.id));
        let old = group.map(|group| self.old_nodes(group)).unwrap_or_default();
        let words: Vec<_> = fault.message.split([' ', ',', '(', ')']).collect();
        let is_named = |machine: &Instance, node: &Node| {
            words.contains(&node.name.as_ref()) || words.contains(&machine.id.as_ref())
        };
        let names_one = old.iter().any(|(machine, node)| is_named(machine, node));
        let suspects = old.iter().filter(|(machine, node)| {
            fault.message.contains("PodEvictionFailure") && (is_named(machine, node) || !names_one)
        });
        let cause = suspects
            .filter_map(|(_, node)| Some((node, self.hardest_pod(node)?)))
            .max_by_key(|(_, (_, verdict))| verdict.prospect);
        let mut detail = format!("EKS says: {}", fault.message);
        if let Some((node, (pod, verdict))) = &cause {
            detail += &format!(" {} is still on {}. {}", pod.name, node.name, verdict.why);
        }
        if let Some(group) = group {
            let closed =
                list(old.iter().filter(|(_, node)| is_closed(node)).map(|(_, node)| &node.name), 3);
            detail += &format!(
                " {} now has {}, of which {} are outdated.",
                run.name(),
                count(group.members().count(), "machine"),
                group.members().filter(is_old).count()
            );
            detail.extend(
                (!closed.is_empty()).then(|| format!(" EKS has left {closed} closed to new pods.")),
            );
        }
        if fault.message.contains("release version") {
            detail += " A retry asks for the same release. To take a later one, abort and start a new roll.";
        }
        Wait::blocked(format!("EKS could not {effect}"), detail).fix(cause.and_then(|(_, (_, verdict))| verdict.fix))
            .hold(Cause::OperationFailed, "Fix the cause and retry, which starts another update. Or skip the group, or abort.")
    }
}

impl<'a> MachineRules<'a> {
    fn within_timeout<T>(&self, wait: Wait, cause: Cause, remedy: &str) -> Flow<T> {
        self.eval.limit(
            wait.stay(),
            self.machine_run.progress.since,
            self.eval.options().validation_timeout(),
            cause,
            remedy,
        )
    }

    fn node_group(&self) -> Flow<&'a NodeGroup> {
        let GroupRules { run, group, .. } = self.group_rules;
        let fault = match &group.eks {
            Some(Ok(node_group)) => return Ok(node_group),
            other => other.as_ref().and_then(|it| it.as_ref().err()),
        };
        let wait = Wait::blocked(
            format!("{} cannot be read from EKS", run.name()),
            fault.map(ToString::to_string).unwrap_or_default(),
        );
        match fault {
            Some(fault) if fault.kind.is_transient() => {
                self.within_timeout(wait, Cause::CallFailed, fault.kind.remedy())
            }
            _ => wait.hold(
                Cause::CallFailed,
                fault.map_or("Skip the group, or abort.", |it| it.kind.remedy()),
            ),
        }
    }

    pub(super) fn update_node_group(&self, to: &NodeGroupUpdate) -> Flow {
        let Self { eval, group_rules, machine_run } = *self;
        let (node_group, run) = (self.node_group()?, group_rules.run);
        if machine_run.renewed_at().is_some() {
            return self.await_updated(node_group, to);
        }
        match &run.delegated.unanswered {
            Some((_, sent)) if eval.now > *sent + TOKEN_LASTS => {
                return Wait::blocked(format!("cannot tell whether EKS has run the update of {}", run.name()), format!("The reply was lost, and it is too late to ask again. EKS shows the group as {}, on {}.", node_group.status, node_group.present()))
                    .hold(Cause::OperationFailed, "Look at the group's update history in EKS. Retry to start another update, or skip the group.");
            }
            // The first request has arrived, or EKS refuses this one, so there is nothing to check.
            Some((change, _)) if node_group.is_updating() => {
                return group_rules.change(change.clone());
            }
            _ => {}
        }
        self.check_update(node_group, to)?;
        let force = !eval.options().fail_on_drain_error();
        if force && !machine_run.progress.waived.contains(&Check::Evictions) {
            return record(Event::Overridden {
                group: run.name().clone(),
                instance: Some(machine_run.id().clone()),
                check: Check::Evictions,
                why: "EKS terminates a machine even if a PDB blocks its drain".to_owned(),
                by: eval.roll.driver_settings.driver.clone(),
            });
        }
        let token = format!(
            "rollcage-{}-{}-{}-{:08x}",
            eval.roll.id,
            machine_run.opened,
            run.delegated.updates_ended,
            crc32fast::hash(group_rules.group.id.as_ref().as_bytes())
        );
        let first = GroupChange::UpdateNodeGroup { to: Box::new(to.clone()), token, force };
        group_rules
            .change(run.delegated.unanswered.as_ref().map_or(first, |(change, _)| change.clone()))
    }

    /// The last chance to find what would fail the update, because nothing can stop it afterwards.
    fn check_update(&self, node_group: &NodeGroup, to: &NodeGroupUpdate) -> Flow {
        let Self { eval, group_rules: GroupRules { run, group, .. }, machine_run } = *self;
        let name = run.name();
        if node_group.is_updating() {
            return self.within_timeout(
                Wait::on(format!("EKS to finish another update of {name}")),
                Cause::GroupUnfit,
                "Retry to wait longer, or skip the group.",
            );
        } else if node_group.is_past(to) {
            return Wait::blocked(
                format!("{name} now has {}", node_group.present()),
                format!("This roll was to update it to {to}, which is older."),
            )
            .hold(Cause::SpecChanged, "Skip the group, or abort.");
        } else if !eval.options().forecast() {
            return Ok(());
        } else if let Some(trouble) = update_trouble(group) {
            return Wait::blocked(format!("{name} is not fit for an update"), format!("{trouble}."))
                .hold(Cause::GroupUnfit, "Fix that and retry, or skip the group. If the update is the fix, run again with --forecast=false.");
        }
        let checks_pods = eval.roll.scope.uses_forecast(&eval.roll.driver_settings);
        let blocker = checks_pods
            .then(|| update_blocker(group, eval.cluster(), eval.options(), eval.now))
            .flatten();
        let Some(blocker) = blocker else {
            return self.confirm_watches(machine_run.progress.stage_began);
        };
        Wait::blocked(
            format!("EKS's update of {name} would fail or take a workload down"),
            blocker.message,
        )
        .fix(blocker.fix)
        .because(Reason::UpdateWouldFail)
        .hold(
            Cause::Blocked,
            "The update has not been started. Fix the cause and retry, or skip the group.",
        )
    }

    /// EKS's word that the update has succeeded counts only once the machines show it.
    fn await_updated(&self, node_group: &NodeGroup, to: &NodeGroupUpdate) -> Flow {
        let Self { eval, group_rules: GroupRules { run, group, .. }, .. } = *self;
        eval.record_steps(run, group)?;
        let is_behind = |each: &&Instance| {
            node_group.left_behind(each, eval.cluster().node_of(&each.id)).is_some()
        };
        let behind = list(group.members().filter(is_behind).map(|each| &each.id), 4);
        let wait = match behind.is_empty() {
            true if node_group.present() == *to || node_group.is_past(to) => return Ok(()),
            true => Wait::on(format!("{} to report its new version", run.name()))
                .detail(format!("EKS shows it on {}.", node_group.present())),
            false => Wait::blocked(
                format!("some machines of {} are not updated", run.name()),
                format!("EKS says that the update has succeeded. Not updated: {behind}."),
            ),
        };
        self.within_timeout(
            wait,
            Cause::OperationFailed,
            "Retry to start another update, or skip the group, or abort.",
        )
    }

    /// After a skip or an abort, a request whose reply was lost is not repeated, because that could start the
    /// update. This waits until it can no longer arrive, and for the update if it has.
    pub(super) fn await_unanswered_update(&self) -> Flow {
        let Self { eval, group_rules: GroupRules { run, group, read, .. }, .. } = *self;
        if run.delegated.unanswered.is_none() {
            return Ok(());
        }
        let until = eval.roll.writes.lost_expire;
        match () {
            () if self.node_group()?.is_updating() => eval.follow_update(run, group)?.stay(),
            () if read.began >= until => Ok(()),
            () if eval.now >= until => need(NextAction::Read(ReadRequest::Groups(read.value))),
            () => Wait::on(format!("EKS to show whether the update of {} has begun", run.name()))
                .until(until)
                .stay(),
        }
    }
}
