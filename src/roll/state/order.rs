//! Applies the events that change the order of a group's machines, and the remedies that people
//! choose.

use jiff::Timestamp;

use super::{GroupPhase, GroupRun, Roll};
use crate::{
    fleet::{InstanceId, Spec},
    roll::{GroupChange, MachineRun, Remedy, SelectedMachine, Slot},
};

impl Roll {
    /// A machine can be deferred only once, and a roll defers at most `max_deferred` machines. A machine
    /// that a person asked for is never deferred.
    pub fn may_defer(&self, instance: &InstanceId) -> bool {
        let is_requested = |run: &GroupRun| {
            run.machine_run(instance)
                .map(|it| &it.selected)
                .into_iter()
                .chain(run.waiting())
                .any(|it| it.requested && it.instance == *instance)
        };
        !instance.is_drain()
            && !self.groups.iter().any(is_requested)
            && !self.deferred.contains(instance)
            && self.deferred.len() < self.options().max_deferred() as usize
    }

    pub(super) fn defer(&mut self, instance: &InstanceId) {
        self.deferred.insert(instance.clone());
        self.with_machine_run(instance, |machine_run| {
            (machine_run.dropped, machine_run.deferring) = (Some("deferred".to_owned()), true)
        });
        for run in &mut self.groups {
            run.queue.deferred.extend(
                run.queue.due.iter().filter(|selected| selected.instance == *instance).cloned(),
            );
            run.queue.due.retain(|selected| selected.instance != *instance);
        }
    }

    pub(super) fn remedy(&mut self, remedy: &Remedy, now: Timestamp) {
        self.grants.add(remedy);
        match remedy {
            Remedy::Defer { instance } => self.defer(instance),
            Remedy::ExtendSoak { instance, by } => {
                self.with_machine_run(instance, |machine_run| machine_run.soak.extra += *by)
            }
            Remedy::EndSoak { instance } => {
                self.with_machine_run(instance, |machine_run| machine_run.end_soak(now))
            }
            Remedy::WaitLonger { instance } => {
                self.with_machine_run(instance, |machine_run| machine_run.progress.since = now)
            }
            Remedy::RunAgain { instance } => {
                self.with_command(instance, |command| drop(command.take_if(|it| it.end.is_some())))
            }
            Remedy::LessSurge { group, surge } => {
                self.with_group(group, |run| run.capacity.surge_cap = Some(*surge))
            }
            Remedy::RollBack { group, template, version, .. } => self.with_group(group, |run| {
                run.spec.rollback =
                    Some(GroupChange::PointAt { template: template.clone(), version: *version });
            }),
            _ => self.open_machine_runs().for_each(|machine_run| machine_run.progress.since = now),
        }
        if self.hold.is_some() {
            self.clear_hold(now);
        }
    }
}

impl GroupRun {
    pub(super) fn enqueue(&mut self, selected: SelectedMachine) {
        self.machines.selected.insert(selected.instance.clone());
        if selected.unhealthy {
            self.machines.already_failing.insert(selected.instance.clone());
            self.queue.due.push_front(selected);
        } else {
            self.queue.due.push_back(selected);
        }
    }

    /// Cancels the machine runs that match, and puts their machines at the front of the queue.
    /// Their surge machines become unassigned, so that other runs can use them.
    pub(super) fn requeue(&mut self, meant: impl Fn(&MachineRun) -> bool) {
        for machine_run in self
            .machine_runs
            .extract_if(.., |machine_run| meant(machine_run))
            .collect::<Vec<_>>()
            .into_iter()
            .rev()
        {
            self.machines.unassigned_surge.extend(machine_run.replacement.machine);
            self.queue.due.push_front(machine_run.selected);
        }
    }

    pub(super) fn park(&mut self) {
        self.queue
            .parked
            .splice(..0, self.queue.due.drain(..).chain(self.queue.deferred.drain(..)));
    }

    /// Queues a group again after its clean-up, if it has machines in `parked`.
    pub(super) fn unpark(&mut self) {
        if !self.queue.parked.is_empty() {
            self.queue.due = std::mem::take(&mut self.queue.parked).into();
            (self.phase, self.spec.review_due, self.dropped) = (GroupPhase::Queued, true, false);
            self.machines.launched.clear();
            self.machines.unassigned_surge.clear();
        }
    }

    pub(super) fn review(
        &mut self,
        spec: &Spec,
        added: &[SelectedMachine],
        unhealthy: &[InstanceId],
        kept: &[InstanceId],
    ) {
        self.spec.review_due = false;
        // Someone has set the group to the spec of the roll again.
        self.spec.rolled_back.take_if(|it| it.from == spec.label && self.selection.spec != *spec);
        self.spec.rolled_back.iter_mut().for_each(|it| it.not_updated += kept.len());
        if self.selection.spec != *spec {
            (self.selection.spec, self.spec.caution) = (spec.clone(), None);
            self.spec.has_changed = true;
            // A surge machine with the old spec is no longer a valid replacement, so its machine
            // run starts again.
            let detached = self.to_undo.detached.clone();
            self.requeue(|machine_run| {
                let is_moot = kept.contains(machine_run.id())
                    || (machine_run.slot == Slot::Surge && !detached.contains(machine_run.id()));
                is_moot && !machine_run.is_taken() && machine_run.dropped.is_none()
            });
        }
        self.queue.due.retain(|selected| !kept.contains(&selected.instance));
        self.queue.deferred.retain(|selected| !kept.contains(&selected.instance));
        self.machines.selected.retain(|id| !kept.contains(id));
        for selected in added {
            if !self.machines.unassigned_surge.contains(&selected.instance) {
                self.enqueue(selected.clone());
            }
        }
        let failing_by_itself: Vec<_> =
            unhealthy.iter().filter(|id| self.reimage_of(id).is_none()).cloned().collect();
        self.machines.already_failing.extend(failing_by_itself);
        for selected in &mut self.queue.due {
            selected.unhealthy = unhealthy.contains(&selected.instance);
        }
    }
}
