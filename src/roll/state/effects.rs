//! Updates the state of a roll when a write is announced, and when its outcome is known.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{
    Certainty, Eviction, FailedAttempts, GroupRun, Intent, MachineRun, OwnChange, Roll, Work,
    group::{Creation, RolledBack},
};
use crate::{
    fleet::{
        Fault, FaultKind, GroupName, InstanceId, NodeMarker, NodeRef, OperationEnd, PodRef,
        Workload,
    },
    roll::{ClusterChange, Effect, GroupChange, Outcome, Removal, RemovedPod},
};

impl Roll {
    /// Records that a write is about to be sent. A repeatable change counts as made from this
    /// moment, so that clean-up undoes it even if the outcome is never recorded.
    pub(super) fn intend(&mut self, seq: u64, effect: &Effect, now: Timestamp) {
        match effect {
            Effect::Cluster { instance, change: ClusterChange::AddMarker { node, marker } } => {
                let marked = OwnChange { instance: instance.clone(), certainty: Certainty::Asked };
                self.cluster_changes.markers.entry((node.clone(), *marker)).or_insert(marked);
            }
            // If it is missing from now on, that is not someone else's doing.
            Effect::Cluster {
                change:
                    ClusterChange::RemoveMarker { node, marker: marker @ NodeMarker::DoNotDisrupt },
                ..
            } => {
                if let Some(own) = self.cluster_changes.markers.get_mut(&(node.clone(), *marker)) {
                    own.certainty = Certainty::Perhaps;
                }
            }
            Effect::Cluster { instance, change: ClusterChange::Scale { deployment, from, to } }
                if to > from =>
            {
                let marked = OwnChange { instance: instance.clone(), certainty: Certainty::Asked };
                self.cluster_changes.scaled.entry(deployment.clone()).or_insert(marked);
            }
            Effect::Cluster { instance, change: ClusterChange::OrphanPod { pod } } => {
                let marked = OwnChange { instance: instance.clone(), certainty: Certainty::Asked };
                self.cluster_changes.orphans.entry(pod.clone()).or_insert(marked);
            }
            Effect::Group { group, change: GroupChange::Deregister { instance, balancer } } => {
                self.with_group(&group.name, |run| {
                    run.to_undo.deregistered.insert((instance.clone(), balancer.clone()));
                });
            }
            Effect::Group { change: GroupChange::ApplyModel { instance }, .. } => {
                self.with_machine_run(instance, |machine_run| {
                    machine_run.update_in_place(|state| state.begun = true)
                });
            }
            _ => {}
        }
        if let Some(group) = effect.group() {
            self.with_group(&group.name, |run| {
                run.writes.was_for_sibling = group.name != *run.name()
            });
        }
        let (effect, operation) = (effect.clone(), None);
        let intent =
            Intent { effect, doubted: None, queried: false, at: now, operation, cut_short: false };
        self.writes.intents.insert(seq, intent);
    }

    /// Records the end of a long-running operation. Unless it succeeded, the outcome is unknown
    /// until the next read shows how much of it took effect.
    pub(super) fn end_operation(&mut self, seq: u64, end: &OperationEnd, now: Timestamp) {
        if self.end_command(seq, end, now) {
            return;
        }
        let Some(intent) = self.writes.intents.get_mut(&seq) else { return };
        intent.operation = None;
        intent.cut_short = matches!(end, OperationEnd::Failed(_) | OperationEnd::Preempted);
        let Effect::Group { group, change } = intent.effect.clone() else { return };
        // Only a request with the same token can find such an update again.
        let may_still_run = *end == OperationEnd::Forgotten
            && matches!(change, GroupChange::UpdateNodeGroup { .. });
        self.with_group(&group.name, |run| {
            // The whole group has waited for the operation. That time must not count towards a
            // timeout, or as time in which validation passed.
            for machine_run in &mut run.machine_runs {
                (machine_run.progress.since, machine_run.progress.clean_since) = (now, None);
            }
            run.delegated.updates_ended += u32::from(!may_still_run);
            if let OperationEnd::Failed(fault) = end {
                run.writes.failed = Some((change, fault.clone()));
            }
        });
        let outcome = match end {
            OperationEnd::Succeeded => Outcome::Done,
            _ if may_still_run => {
                Outcome::Unknown(Fault::new(FaultKind::LostReply, "its status is not known"))
            }
            _ => Outcome::Unknown(Fault::new(FaultKind::Conflict, "its operation did not finish")),
        };
        self.settle(seq, &outcome, now);
    }

    pub(super) fn settle(&mut self, seq: u64, outcome: &Outcome, now: Timestamp) {
        let Some(mut intent) = self.writes.intents.remove(&seq) else { return };
        let effect = intent.effect.clone();
        if let Effect::Group { change: GroupChange::RunCommand(facts), .. } = &effect {
            self.settle_command(facts, outcome, now);
            if matches!(outcome, Outcome::Unknown(_)) {
                return;
            }
        }
        if let Effect::Group { group, change: change @ GroupChange::UpdateNodeGroup { .. } } =
            &effect
        {
            self.with_group(&group.name, |run| match outcome {
                Outcome::Unknown(fault) if fault.kind == FaultKind::LostReply => {
                    run.delegated.unanswered.get_or_insert((change.clone(), intent.at));
                }
                Outcome::Accepted(_) => run.delegated.unanswered = None,
                _ => {}
            });
        }
        match outcome {
            Outcome::Done | Outcome::Unchanged => drop(self.writes.failed_attempts.remove(&effect)),
            Outcome::Failed(fault) | Outcome::Unknown(fault) => {
                let fresh =
                    FailedAttempts { first: now, last: now, count: 0, fault: fault.clone() };
                let attempts = self.writes.failed_attempts.entry(effect.clone()).or_insert(fresh);
                *attempts = FailedAttempts {
                    last: now,
                    count: attempts.count + 1,
                    fault: fault.clone(),
                    ..*attempts
                };
            }
            Outcome::NotDone => {}
            Outcome::Accepted(operation) => {
                (intent.operation, intent.at) = (Some(operation.clone()), now);
                self.writes.intents.insert(seq, intent);
                return;
            }
        }
        if matches!(outcome, Outcome::Unknown(_)) && effect.is_repeatable() {
            self.writes.lost.insert(effect.clone(), now);
        }
        match &effect {
            Effect::Cluster { instance, change } => {
                self.settle_cluster(&effect, instance, change, outcome, now)
            }
            Effect::Group { group, change } => {
                let written = self.seq;
                self.with_group(&group.name, |run| {
                    run.writes.read_after = written;
                    // The whole group has waited to learn the outcome of this write. That time must
                    // not count towards a timeout.
                    if intent.doubted.is_some() {
                        run.machine_runs
                            .iter_mut()
                            .for_each(|machine_run| machine_run.progress.since = now);
                    }

                    if matches!(outcome, Outcome::Done | Outcome::Unchanged) {
                        run.apply_write(&group.name, change.plain(), now);
                    }
                });
                if matches!(outcome, Outcome::Unknown(_)) && !change.is_repeatable() {
                    intent.doubted = Some(now);
                    self.writes.intents.insert(seq, intent);
                }
            }
        }
    }

    fn settle_cluster(
        &mut self,
        effect: &Effect,
        instance: &InstanceId,
        change: &ClusterChange,
        outcome: &Outcome,
        now: Timestamp,
    ) {
        let done = matches!(outcome, Outcome::Done | Outcome::Unchanged);
        self.with_machine_run(instance, |_| ());
        match change {
            ClusterChange::AddMarker { node, marker: NodeMarker::DoNotDisrupt } if done => {
                self.note_fence(node, instance, now)
            }
            ClusterChange::RemoveMarker { node, marker: marker @ NodeMarker::DoNotDisrupt }
                if done =>
            {
                self.cluster_changes.markers.remove(&(node.clone(), *marker));
                self.cluster_changes.fence.lifted.insert(node.uid.clone());
            }
            ClusterChange::AddMarker { node, marker } => {
                let key = (node.clone(), *marker);
                if settle_claim(&mut self.cluster_changes.markers, &key, outcome) {
                    self.cluster_changes.foreign_markers.insert(key);
                }
            }
            ClusterChange::Scale { deployment, from, to } => {
                let is_over = if to > from {
                    settle_claim(&mut self.cluster_changes.scaled, deployment, outcome)
                } else {
                    done
                };
                if is_over {
                    self.cluster_changes.scaled.remove(deployment);
                    self.cluster_changes
                        .scaled_before
                        .insert((deployment.clone(), instance.clone()));
                }
            }
            // Only rollcage orphans pods in this way, so a pod that needed no change is ours too.
            ClusterChange::OrphanPod { pod } => {
                let outcome = if done { &Outcome::Done } else { outcome };
                settle_claim(&mut self.cluster_changes.orphans, pod, outcome);
                self.with_machine_run(instance, |machine_run| {
                    machine_run.drain.last_orphaning = Some(now)
                });
            }
            ClusterChange::AdoptPod { pod } if done => {
                self.cluster_changes.orphans.remove(pod);
                self.with_machine_run(instance, |machine_run| {
                    machine_run.drain.adopted.insert(pod.uid.clone());
                });
            }
            ClusterChange::DeletePod { pod, owner, .. } if done => {
                self.cluster_changes.orphans.remove(pod);
                self.with_machine_run(instance, |machine_run| {
                    machine_run.note_departure(pod, owner, now)
                });
            }
            ClusterChange::RemoveMarker { node, marker } if done => {
                drop(self.cluster_changes.markers.remove(&(node.clone(), *marker)))
            }
            ClusterChange::Cordon { node, .. } if done => {
                self.cluster_changes.markers.remove(&(node.clone(), NodeMarker::Cordon));
            }
            ClusterChange::DeleteNode { node } if done => {
                self.cluster_changes.markers.retain(|(marked, _), _| marked != node);
                self.cluster_changes.deleted_nodes.insert(node.uid.clone());
            }
            ClusterChange::RecordBoot { record, .. } if done => {
                self.cluster_changes.boots_written.insert(instance.clone(), record.clone());
            }
            ClusterChange::RemoveMarker { .. }
            | ClusterChange::Cordon { .. }
            | ClusterChange::Uncordon { .. }
            | ClusterChange::DeleteNode { .. }
            | ClusterChange::RecordBoot { .. }
            | ClusterChange::AdoptPod { .. }
            | ClusterChange::DeletePod { .. } => {}
            ClusterChange::Evict { pod, owner, budget_version, .. } => {
                let eviction = match outcome {
                    Outcome::Done | Outcome::Unchanged => Eviction::Accepted,
                    Outcome::Failed(fault)
                        if matches!(fault.kind, FaultKind::Budget | FaultKind::Admission) =>
                    {
                        let denial =
                            (fault.kind == FaultKind::Admission).then(|| fault.message.clone());
                        Eviction::Refused {
                            at: now,
                            budget_version: budget_version.clone(),
                            denial,
                        }
                    }
                    Outcome::Failed(fault) if fault.kind == FaultKind::Rejected => {
                        Eviction::Rejected(fault.clone())
                    }
                    _ => return,
                };
                if done {
                    self.cluster_changes.orphans.remove(pod);
                }
                self.writes.failed_attempts.remove(effect);
                self.with_machine_run(instance, |machine_run| match eviction {
                    Eviction::Accepted => machine_run.note_departure(pod, owner, now),
                    _ => drop(machine_run.drain.evictions.insert(pod.uid.clone(), eviction)),
                });
            }
        }
    }

    /// An annotation that was already there counts as ours too: a surge Node gets it from its claim. A
    /// person's is still safe, because only one with `rollcage/do-not-disrupt` beside it is removed.
    fn note_fence(&mut self, node: &NodeRef, instance: &InstanceId, now: Timestamp) {
        let changes = &mut self.cluster_changes;
        settle_claim(
            &mut changes.markers,
            &(node.clone(), NodeMarker::DoNotDisrupt),
            &Outcome::Done,
        );
        changes.fence.last_write = self.seq;
        changes.fence.lifted.remove(&node.uid);
        if self.groups.iter().any(|run| run.machines.selected.contains(instance)) {
            changes.fence.since = now;
        }
    }
}

/// Uses a write's outcome to decide whether this roll made the change, and so must undo it. Returns
/// true if someone else had already made the change.
fn settle_claim<K: Ord>(claims: &mut BTreeMap<K, OwnChange>, key: &K, outcome: &Outcome) -> bool {
    let Some(marked) = claims.get_mut(key) else { return false };
    match (outcome, marked.certainty) {
        (Outcome::Unknown(_), _) => marked.certainty = Certainty::Perhaps,
        (Outcome::Done, _) | (Outcome::Unchanged, Certainty::Perhaps) => {
            marked.certainty = Certainty::Placed
        }
        (_, Certainty::Asked) => {
            return claims.remove(key).is_some() && *outcome == Outcome::Unchanged;
        }
        _ => {}
    }
    false
}

impl MachineRun {
    fn note_departure(&mut self, pod: &PodRef, owner: &Option<Workload>, now: Timestamp) {
        *self.drain.evicted.entry(owner.clone()).or_default() += 1;
        self.drain.evictions.insert(pod.uid.clone(), Eviction::Accepted);
        self.drain.last_eviction = Some(now);
        if self.drain.departures.iter().all(|gone| gone.pod != *pod) {
            self.drain.departures.push(RemovedPod {
                pod: pod.clone(),
                owner: owner.clone(),
                at: now,
            });
        }
    }

    /// Cancels a deferral that came too late: the machine's termination or reimage had already
    /// begun.
    pub(super) fn cancel_deferral(&mut self) {
        if std::mem::take(&mut self.deferring) {
            self.dropped = None;
        }
    }
}

impl GroupRun {
    fn machine_run_mut(&mut self, instance: &InstanceId) -> Option<&mut MachineRun> {
        self.machine_runs.iter_mut().find(|machine_run| machine_run.id() == instance)
    }

    fn apply_write(&mut self, group: &GroupName, change: &GroupChange, now: Timestamp) {
        match change {
            GroupChange::Resize { from, to } => {
                // In a hand-over, `target` is the sum of both groups.
                let others = if group == self.name() {
                    0
                } else {
                    self.capacity.target.saturating_sub(*from)
                };
                (self.capacity.target, self.capacity.resized_at) = (others + to, Some(now));
                let repaid = self.capacity.owed.min(to.saturating_sub(*from));
                self.capacity.owed -= repaid;
                self.capacity.surplus = (self.capacity.surplus + to).saturating_sub(from + repaid);
            }
            GroupChange::CreateMachine { name, like, needs } => {
                self.machines
                    .created
                    .insert(name.clone(), Creation { like: like.clone(), needs: needs.clone() });
                match self.capacity.owed {
                    0 => self.capacity.surplus += 1,
                    _ => self.capacity.owed -= 1,
                }
                if let Some(machine_run) = self.machine_run_mut(like) {
                    machine_run.replacement.creations += 1;
                }
            }
            GroupChange::SetLimit { limit, from, to } => {
                self.capacity.resized_at = Some(now);

                // If someone else has changed the limit since this roll last wrote it, clean-up
                // must restore their value.
                let ours = self.to_undo.limits.remove(limit).filter(|(_, written)| written == from);
                let original = ours.map_or(*from, |(original, _)| original);
                if original != *to {
                    self.to_undo.limits.insert(*limit, (original, *to));
                }
            }
            GroupChange::Terminate { instance, removal } => {
                self.capacity.target = self.capacity.target.saturating_sub(removal.shrinkage());
                self.capacity.owed += u32::from(*removal == Removal::Borrow);
                if *removal != Removal::KeepSurge
                    && self
                        .machine_run(instance)
                        .is_some_and(|machine_run| self.draws_on_surplus(machine_run))
                {
                    let weight =
                        self.machine_run(instance).map_or(0, |machine_run| machine_run.weight);
                    self.capacity.surplus = self.capacity.surplus.saturating_sub(weight);
                }
                self.to_undo.detached.remove(instance);
                self.to_undo.deregistered.retain(|(each, _)| each != instance);
                if let Some(machine_run) = self.machine_run_mut(instance) {
                    machine_run.work = Work::Replace { terminated_at: Some(now) };
                    machine_run.cancel_deferral();
                    machine_run.progress.since = now;
                }
            }
            GroupChange::Detach { instance } => {
                self.to_undo.detached.insert(instance.clone());
                if let Some(machine_run) = self.machine_run_mut(instance) {
                    machine_run.replacement.has_surge = true;
                }
            }
            GroupChange::Attach { instance, weight } => {
                self.to_undo.detached.remove(instance);
                self.capacity.target += weight;
                self.capacity.surplus += weight;
            }
            GroupChange::Suspend { process } => {
                self.suspended_on_mut(group).insert(*process);
                self.to_undo.lost_budget = false;
            }
            GroupChange::Resume { process } => drop(self.suspended_on_mut(group).remove(process)),
            GroupChange::Deregister { instance, .. } => {
                if let Some(machine_run) = self.machine_run_mut(instance) {
                    machine_run.drain.deregistered_at = Some(now);
                }
            }
            GroupChange::Register { instance, balancer } => {
                self.to_undo.deregistered.remove(&(instance.clone(), balancer.clone()));
            }
            GroupChange::ApplyModel { instance } => {
                if let Some(machine_run) = self.machine_run_mut(instance) {
                    machine_run.update_in_place(|state| state.model_applied = true);
                    machine_run.cancel_deferral();
                }
            }
            GroupChange::Reimage { instance } => {
                self.machines.already_failing.remove(instance);
                if let Some(machine_run) = self.machine_run_mut(instance) {
                    machine_run.update_in_place(|state| state.reimaged_at = Some(now));
                    machine_run.progress.since = now;
                }
            }
            GroupChange::UpgradePool { .. } | GroupChange::UpdateNodeGroup { .. } => {
                for machine_run in self.machine_runs.iter_mut().filter(|each| each.is_delegated()) {
                    machine_run.work = Work::Delegated { upgraded_at: Some(now) };
                    machine_run.progress.since = now;
                }
            }
            GroupChange::PointAt { template, version } => {
                (self.spec.rollback, self.spec.review_due) = (None, true);
                let not_updated = self.spec.rolled_back.as_ref().map_or(0, |it| it.not_updated);
                self.spec.rolled_back = Some(RolledBack {
                    from: self.selection.spec.label.clone(),
                    template: template.clone(),
                    version: *version,
                    not_updated,
                });
            }
            GroupChange::RunCommand(_)
            | GroupChange::Unfence { .. }
            | GroupChange::ThroughEks { .. } => {}
            GroupChange::AbortPool => self.delegated.was_aborted = true,
            GroupChange::DeleteGroup => self.deleted = true,
            GroupChange::DeleteTemplate { .. } => self.template = None,
        }
        self.writes.last = Some((change.clone(), now));
    }
}
