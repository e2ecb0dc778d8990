//! Updates the state of a roll when machines are skipped, and when a machine run, a group or the roll ends.

use jiff::Timestamp;

use super::{GroupPhase, InPlaceState, MachineRun, Roll};
use crate::{
    fleet::{GroupName, InstanceId, NodeMarker},
    roll::{Ending, Goal, MachineResult, SkippedMachine},
};

impl Roll {
    /// Skips one machine, or all remaining machines of the group if `only` is `None`.
    pub(super) fn skip_machines(
        &mut self,
        group: &GroupName,
        only: Option<&InstanceId>,
        why: &str,
    ) {
        let Some(run) = self.groups.iter_mut().find(|run| run.name() == group) else { return };
        let meant = |instance: &InstanceId| only.is_none_or(|only| only == instance);
        self.skipped.extend(run.waiting().filter(|selected| meant(&selected.instance)).map(
            |selected| SkippedMachine {
                group: group.clone(),
                instance: selected.instance.clone(),
                reason: why.to_owned(),
            },
        ));
        run.queue.due.retain(|selected| !meant(&selected.instance));
        run.queue.deferred.retain(|selected| !meant(&selected.instance));
        run.queue.parked.retain(|selected| !meant(&selected.instance));
        // Removing a surge machine is part of clean-up, so it continues when the whole group is
        // skipped. Only a skip of that one machine stops it.
        for machine_run in &mut run.machine_runs {
            if meant(machine_run.id()) && (only.is_some() || !machine_run.removes_surge) {
                (machine_run.dropped, machine_run.deferring) = (Some(why.to_owned()), false);
            }
        }
        run.dropped |= only.is_none();
    }

    pub(super) fn close_machine_run(
        &mut self,
        instance: &InstanceId,
        result: &MachineResult,
        now: Timestamp,
    ) {
        let Some(run) = self.groups.iter_mut().find(|run| run.machine_run(instance).is_some())
        else {
            return;
        };
        let Some(mut machine_run) =
            run.machine_runs.extract_if(.., |machine_run| machine_run.id() == instance).next()
        else {
            return;
        };
        if run.draws_on_surplus(&machine_run)
            || (machine_run.replacement.has_surge
                && matches!(result, MachineResult::Skipped(_) | MachineResult::Deferred))
        {
            run.machines.unassigned_surge.extend(machine_run.replacement.machine.clone());
        }
        match result {
            MachineResult::Skipped(_)
                if machine_run.removes_surge && machine_run.replacement.has_surge =>
            {
                run.lose_surplus(machine_run.weight);
                run.capacity.kept_surge += 1;
                let is_static =
                    run.selection.group.is_node_pool() && run.machines.created.is_empty();
                let replicas = if is_static {
                    ", and replicas is one higher than before the roll"
                } else {
                    ""
                };
                self.leftovers.push(format!(
                    "{}: surge machine {instance} is still running{replicas}",
                    run.name()
                ));
            }
            MachineResult::Skipped(_)
                if machine_run.removes_surge
                    || (instance.is_drain() && self.scope.goal != Goal::Drain) => {}
            MachineResult::Skipped(reason) => self.skipped.push(SkippedMachine {
                group: run.name().clone(),
                instance: instance.clone(),
                reason: reason.clone(),
            }),
            MachineResult::Deferred => run.queue.deferred.push(machine_run.selected.clone()),
            MachineResult::Prepared | MachineResult::Vanished => {
                run.to_undo.detached.remove(instance);
                run.to_undo.deregistered.retain(|(each, _)| each != instance);
            }
            MachineResult::Replaced
            | MachineResult::Removed
            | MachineResult::Reimaged
            | MachineResult::Upgraded
            | MachineResult::Updated
            | MachineResult::Drained => {}
        }
        if machine_run.by_command().is_some_and(InPlaceState::is_half_done) {
            // The Node may be broken, so clean-up must not let pods onto it.
            self.cluster_changes.markers.retain(|(_, marker), own| {
                own.instance != *instance || *marker != NodeMarker::Cordon
            });
            self.leftovers.push(format!("{}: {instance} may be half updated, so it stays cordoned. Check it, then run `rollcage uncordon {instance}`", run.name()));
        } else if *result != MachineResult::Vanished
            && machine_run.in_place().is_some_and(InPlaceState::is_half_done)
        {
            self.leftovers.push(format!(
                "{}: {instance} has the new model but is not reimaged yet; roll again to finish it",
                run.name()
            ));
        }
        // Karpenter deletes the Node, and its markers with it.
        if machine_run.terminated_at().is_some() && run.selection.group.is_node_pool() {
            self.cluster_changes.markers.retain(|_, own| own.instance != *instance);
        }
        // A group with a target size keeps trying to launch the replacement. A group without one
        // does not, so report the missing machine.
        if machine_run.terminated_at().is_some()
            && machine_run.wants_machine()
            && !run.machines.created.is_empty()
        {
            self.leftovers
                .push(format!("{}: {instance} was terminated and has no replacement", run.name()));
        }
        for successor in &mut run.machine_runs {
            // The time that it waited for this machine must not count towards a timeout.
            if successor.predecessor.take_if(|id| id == instance).is_some() {
                successor.progress.since = now;
            }
        }
        machine_run.end_span(now);
        machine_run.drain.evictions.clear();
        machine_run.result = Some(result.clone());
        run.since = now;
        run.close(machine_run);
    }

    /// Ends a group and forgets its temporary changes. Any that are still recorded at this point
    /// are meant to stay, or can no longer be undone.
    pub(super) fn end_group(&mut self, group: &GroupName) {
        let Some(run) = self.groups.iter_mut().find(|run| run.name() == group) else { return };
        run.phase = GroupPhase::Done;
        (run.serves_request, run.began_for_request) =
            (run.has_waiting_request() && !run.queue.parked.is_empty(), false);
        run.queue.due.clear();
        run.to_undo.suspended.retain(|_| !run.queue.parked.is_empty());
        let stuck = std::mem::take(&mut run.to_undo.suspended_on_sibling);
        let sibling = &run.selection.growing().name;
        self.leftovers.extend(
            stuck.into_iter().map(|it| format!("{sibling}: {} may still be suspended", it.name())),
        );
        run.to_undo.detached.clear();
        run.to_undo.deregistered.clear();
        run.capacity.surplus = 0;
        run.capacity.owed = 0;
        run.to_undo.limits.clear();
        if self.driver_settings.cloud_only
            && self
                .cluster_changes
                .markers
                .values()
                .any(|marker| run.machines.known.contains(&marker.instance))
        {
            self.leftovers
                .push(format!("{group}: with --cloudonly, rollcage could not remove the cordons, taints, labels and annotations that it put on the Nodes"));
        }
        let is_requested =
            |id: &InstanceId| run.waiting().any(|each| each.requested && each.instance == *id);
        self.cluster_changes.markers.retain(|_, marker| {
            !run.machines.known.contains(&marker.instance) || is_requested(&marker.instance)
        });
        run.unpark();
    }

    pub(super) fn end(&mut self, ending: Ending, now: Timestamp) {
        let scaled = std::mem::take(&mut self.cluster_changes.scaled).into_keys();
        self.leftovers.extend(scaled.map(|name| format!("Deployment {name} may still have 2 replicas, because --cloudonly could not scale it back to 1")));
        let orphans = std::mem::take(&mut self.cluster_changes.orphans).into_keys();
        self.leftovers.extend(orphans.map(|pod| format!("pod {} may still run outside its ReplicaSet, because --cloudonly could not put it back; delete it", pod.name)));
        if !std::mem::take(&mut self.cluster_changes.markers).is_empty() {
            self.leftovers.push(format!("with --cloudonly, rollcage could not remove the {} from the Nodes of groups that it did not reach", NodeMarker::SoftTaint));
        }
        self.ended = Some((ending, now));
    }
}

impl MachineRun {
    pub(super) fn end_span(&mut self, now: Timestamp) {
        if let Some(span) = self.progress.spans.last_mut() {
            span.to.get_or_insert(now);
        }
    }
}
