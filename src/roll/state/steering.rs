//! Bringing machines back, moving them in the queue, and changing the surge.

use super::{GroupPhase, GroupRun, Lane, Roll};
use crate::{
    fleet::{GroupName, InstanceId, Mark},
    roll::{Left, Pick, Shunt},
};

impl Roll {
    /// The machines that have dropped out since the start, and can be made due again.
    pub fn returnable(&self) -> impl Iterator<Item = &Left> {
        self.left[self.left_at_start..].iter().filter(|left| {
            let run = self.group(&left.group).filter(|run| run.plan.upgrade.is_none());
            !self.aborting && run.is_some_and(|run| self.is_as_found(run, &left.instance))
        })
    }

    /// Clean-up passes over a machine that is due, so it must have finished with this one.
    fn is_as_found(&self, run: &GroupRun, id: &InstanceId) -> bool {
        let is_marked = self
            .marks
            .iter()
            .any(|((_, mark), marked)| marked.instance == *id && *mark != Mark::SoftTaint);
        !is_marked
            && run.reimage_of(id).is_none()
            && !run.detached.contains(id)
            && run.deregistered.iter().all(|(other, _)| other != id)
            && self.intents.values().all(|intent| intent.effect.instance() != Some(id))
    }

    pub(super) fn bring_back(&mut self, group: &GroupName, pick: &Pick) {
        let skipped = self.left.split_off(self.left_at_start);
        self.left.extend(skipped.into_iter().filter(|left| left.instance != pick.instance));
        self.with_group(group, |run| {
            if pick.unhealthy {
                run.excused.insert(pick.instance.clone());
            }
            if !run.dropped && (run.phase == GroupPhase::Queued || !run.queue.is_empty()) {
                return run.queue.push_back(pick.clone());
            }
            // Its clean-up may have begun, and is not broken off.
            run.parked.push(pick.clone());
            if matches!(run.phase, GroupPhase::Done | GroupPhase::Queued) {
                run.parked.splice(..0, std::mem::take(&mut run.queue));
                run.unpark();
            }
        });
    }

    /// The two places that a move would exchange, or why there is no such move.
    pub fn exchange(
        &self,
        group: &GroupName,
        instance: Option<&InstanceId>,
        shunt: Shunt,
    ) -> Result<(usize, usize), &'static str> {
        let Some(instance) = instance else {
            let is_queued = |run: &GroupRun| run.phase == GroupPhase::Queued;
            let from = self.groups.iter().position(|run| run.name() == group && is_queued(run));
            let from = from.ok_or("Only a group that has not begun can be moved.")?;
            let to = shunt.neighbour(from, self.groups.len()).filter(|to| {
                is_queued(&self.groups[*to])
                    && self.groups[*to].plan.role == self.groups[from].plan.role
            });
            return Ok((
                from,
                to.ok_or("A group moves only among the waiting groups of its role.")?,
            ));
        };
        let line: Vec<_> = self.group(group).into_iter().flat_map(GroupRun::line).collect();
        let from = line.iter().position(|pick| pick.instance == *instance);
        let from = from.ok_or("Only a machine that is queued can be moved.")?;
        let to =
            shunt.neighbour(from, line.len()).ok_or("It is at that end of its group's queue.")?;
        if line[from].unhealthy != line[to].unhealthy {
            return Err("Machines that are already failing go first.");
        }
        Ok((from, to))
    }

    pub(super) fn reorder(
        &mut self,
        group: &GroupName,
        instance: Option<&InstanceId>,
        shunt: Shunt,
    ) {
        match (self.exchange(group, instance, shunt), instance) {
            (Ok((from, to)), None) => self.groups.swap(from, to),
            (Ok((from, to)), Some(_)) => self.with_group(group, |run| {
                run.requeue(Lane::is_unbegun);
                run.queue.swap(from, to);
            }),
            (Err(_), _) => {}
        }
    }
}

impl GroupRun {
    /// The machines for which nothing has been done yet, in their order.
    fn line(&self) -> impl Iterator<Item = &Pick> {
        self.lanes.iter().filter(|lane| lane.is_unbegun()).map(|lane| &lane.pick).chain(&self.queue)
    }

    pub(super) fn set_surge(&mut self, surge: u32) {
        (self.plan.surge, self.surge_cap) = (Some(surge), None);
        // Their slots were given out under the former budget.
        self.requeue(Lane::is_unbegun);
    }
}
