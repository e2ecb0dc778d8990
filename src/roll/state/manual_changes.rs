//! A person's changes to a running roll: pausing it, putting skipped machines back, reordering the
//! queue, and changing the surge.

use super::{GroupPhase, GroupRun, MachineRun, Roll};
use crate::{
    fleet::{GroupName, InstanceId, NodeMarker, Person},
    roll::{MoveDirection, SelectedMachine, SkippedMachine},
};

impl Roll {
    pub fn skipped_since_start(&self) -> &[SkippedMachine] {
        &self.skipped[self.baseline.skipped..]
    }

    pub(super) fn pause(&mut self, by: &Person) {
        self.paused_by = Some(by.clone());
        self.requests.drains.values_mut().for_each(|drain| drain.was_paused_since = true);
    }

    pub(super) fn schedule_pause(&mut self, by: &Person) {
        self.pause_scheduled_by = Some(by.clone());
        // A machine that only waits for its first approval is not in progress.
        let has_not_begun = |it: &MachineRun| {
            it.progress.spans.is_empty()
                && it.dropped.is_none()
                && !it.removes_surge
                && !it.selected.requested
        };
        for run in self.groups.iter_mut().filter(|run| !run.selection.is_drain()) {
            run.requeue(has_not_begun);
        }
    }

    /// The machines that were skipped after the roll started, and can be put back in the queue.
    pub fn returnable(&self) -> impl Iterator<Item = &SkippedMachine> {
        self.skipped_since_start().iter().filter(|left| {
            let run = self
                .group(&left.group)
                .filter(|run| !run.selection.is_delegated() && !run.selection.is_drain());
            !self.aborting && run.is_some_and(|run| self.is_cleaned_up(run, &left.instance))
        })
    }

    /// Returns true if clean-up has finished with this machine. Only then may the machine return to
    /// the queue, because clean-up ignores queued machines.
    fn is_cleaned_up(&self, run: &GroupRun, id: &InstanceId) -> bool {
        let is_marked = self.cluster_changes.markers.iter().any(|((_, marker), marked)| {
            marked.instance == *id && *marker != NodeMarker::SoftTaint
        });
        !is_marked
            && run.reimage_of(id).is_none()
            && !run.to_undo.detached.contains(id)
            && run.to_undo.deregistered.iter().all(|(other, _)| other != id)
            && self.writes.intents.values().all(|intent| intent.effect.instance() != Some(id))
    }

    pub(super) fn bring_back(&mut self, group: &GroupName, selected: &SelectedMachine) {
        let skipped = self.skipped.split_off(self.baseline.skipped);
        self.skipped.extend(skipped.into_iter().filter(|left| left.instance != selected.instance));
        self.with_group(group, |run| {
            if selected.unhealthy {
                run.machines.already_failing.insert(selected.instance.clone());
            }
            if !run.dropped && (run.phase == GroupPhase::Queued || !run.queue.due.is_empty()) {
                return run.queue.due.push_back(selected.clone());
            }
            // The group's clean-up may have started, and must not be interrupted. The machine waits
            // in `parked` until the group starts again.
            run.queue.parked.push(selected.clone());
            if matches!(run.phase, GroupPhase::Done | GroupPhase::Queued) {
                run.queue.parked.splice(..0, std::mem::take(&mut run.queue.due));
                run.unpark();
            }
        });
    }

    /// Returns the two positions that a move would swap, or the reason why the move is not allowed.
    pub fn exchange(
        &self,
        group: &GroupName,
        instance: Option<&InstanceId>,
        direction: MoveDirection,
    ) -> Result<(usize, usize), &'static str> {
        let Some(instance) = instance else {
            let is_queued = |run: &GroupRun| run.phase == GroupPhase::Queued;
            let from = self.groups.iter().position(|run| run.name() == group && is_queued(run));
            let from = from.ok_or("Only a group that has not begun can be moved.")?;
            let to = direction.neighbour(from, self.groups.len()).filter(|to| {
                is_queued(&self.groups[*to])
                    && self.groups[*to].selection.role == self.groups[from].selection.role
            });
            return Ok((
                from,
                to.ok_or("A group can swap places only with a waiting group of the same role.")?,
            ));
        };
        let line: Vec<_> = self.group(group).into_iter().flat_map(GroupRun::line).collect();
        let from = line.iter().position(|selected| selected.instance == *instance);
        let from = from.ok_or("Only a machine that is queued can be moved.")?;
        let to = direction
            .neighbour(from, line.len())
            .ok_or("The machine is already at that end of its group's queue.")?;
        if line[from].unhealthy != line[to].unhealthy {
            return Err("Machines that are already failing go first.");
        }
        Ok((from, to))
    }

    pub(super) fn reorder(
        &mut self,
        group: &GroupName,
        instance: Option<&InstanceId>,
        direction: MoveDirection,
    ) {
        match (self.exchange(group, instance, direction), instance) {
            (Ok((from, to)), None) => self.groups.swap(from, to),
            (Ok((from, to)), Some(_)) => self.with_group(group, |run| {
                run.requeue(MachineRun::is_unbegun);
                run.queue.due.swap(from, to);
            }),
            (Err(_), _) => {}
        }
    }
}

impl GroupRun {
    /// The machines for which nothing has been done yet, in their order.
    fn line(&self) -> impl Iterator<Item = &SelectedMachine> {
        self.machine_runs
            .iter()
            .filter(|machine_run| machine_run.is_unbegun())
            .map(|machine_run| &machine_run.selected)
            .chain(&self.queue.due)
    }

    pub(super) fn set_surge(&mut self, surge: u32) {
        (self.selection.surge, self.capacity.surge_cap) = (Some(surge), None);
        // Runs that have not begun got their slots under the old surge, so queue them again.
        self.requeue(MachineRun::is_unbegun);
    }
}
