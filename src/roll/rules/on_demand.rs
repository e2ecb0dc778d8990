//! Groups with no target size.
//!
//! The controller of such a group adds and removes machines at any time, so the group's size does
//! not show the roll's surge. The roll creates each new machine by name, and counts only machines
//! with those names.

use std::collections::BTreeSet;

use super::{Flow, GroupRules, MachineRules, Wait, record};
use crate::{
    fleet::{Instance, InstanceId, RollId},
    roll::{Cause, Event, GroupChange, MachineNeeds, MachineRun, Reason, node_pools::needs_of},
};

/// The roll holds once this many machines that it created for one machine run have disappeared.
const MOST_CREATIONS: u32 = 2;

/// Five characters that depend only on the roll and on how many machines it has created.
fn suffix(roll: &RollId, number: usize) -> String {
    const LETTERS: &[u8; 32] = b"0123456789bcdfghjklmnpqrstvwxyza";
    let hash = crc32fast::hash(format!("{roll}/{number}").as_bytes()) as usize;
    (0..5).map(|place| char::from(LETTERS[(hash >> (5 * place)) % LETTERS.len()])).collect()
}

impl GroupRules<'_> {
    pub(super) fn create_machine<T>(&self, like: &InstanceId) -> Flow<T> {
        let Self { eval, run, group, .. } = *self;
        // The name stays the same until a creation has succeeded, so repeating the call cannot
        // create a second machine.
        let is_taken = |name: &String| {
            let is_older = |each: &Instance| {
                each.id.name() == name
                    && run.machines.known.contains(&each.id)
                    && !run.machines.launched.contains(&each.id)
            };
            run.machines.created.contains_key(name) || group.instances.iter().any(is_older)
        };
        let prefix = group.short_id.as_deref().unwrap_or(run.name().as_ref());
        let mut names = (run.machines.created.len()..)
            .map(|number| format!("{prefix}-{}", suffix(&eval.roll.id, number)));
        let name = names.find(|name| !is_taken(name)).unwrap_or_default();
        self.change(GroupChange::CreateMachine {
            name,
            like: like.clone(),
            needs: self.needs_of(like),
        })
    }

    /// Once the old Node is gone, its needs are those that were recorded for its first replacement.
    fn needs_of(&self, old: &InstanceId) -> Option<Box<MachineNeeds>> {
        let Self { eval, run, group, .. } = *self;
        let any_type = eval.roll.grants.any_type.contains(run.name());
        let mut earlier = run.machines.created.values().filter(|it| it.like == *old);
        let recorded = earlier.find_map(|it| it.needs.clone());
        let is_untouched = run.machine_run(old).is_some_and(|it| !it.is_taken());
        match eval.cluster().node_of(old).filter(|_| group.node_pool.is_some()) {
            Some(node) => {
                let present = needs_of(node, eval.cluster(), any_type);
                // The pods that a drain has already moved need room too.
                let requests =
                    recorded.filter(|_| !is_untouched).map_or(present.requests, |it| it.requests);
                Some(Box::new(MachineNeeds { requests, ..present }))
            }
            None => recorded,
        }
    }

    /// Creates a machine in place of one that has been terminated.
    pub(super) fn create_owed_machine(&self) -> Flow {
        let mut runs = self.run.machine_runs.iter().chain(self.run.closed().rev());
        let terminated = runs.find(|each| each.terminated_at().is_some() && each.wants_machine());
        self.create_machine(terminated.map_or(&InstanceId::default(), MachineRun::id))
    }

    /// Returns false for a new machine that this roll is known not to have created.
    pub(super) fn may_be_ours(&self, machine: &Instance) -> bool {
        let is_in_place = self.run.selection.sibling.is_none()
            || self.growing().group.instance(&machine.id).is_some();
        (self.group.capabilities.has_target() && is_in_place)
            || self.run.machines.created.contains_key(machine.id.name())
    }

    /// Records that surge machines have disappeared. Call it only after every new machine has been
    /// recorded.
    pub(super) fn notice_lost_surge(&self) -> Flow {
        let Self { run, group, .. } = *self;
        if group.capabilities.has_target() {
            return Ok(());
        }
        let assigned = run
            .machine_runs
            .iter()
            .filter(|each| run.draws_on_surplus(each) && !each.wants_machine());
        let running = (assigned.count() + self.unassigned_surge().count()) as u32;
        match run.capacity.surplus.saturating_sub(running) {
            0 => Ok(()),
            units => record(Event::SurgeLost { group: run.name().clone(), units }),
        }
    }

    /// The size that the group would have without this roll.
    pub(super) fn size_without_roll(&self) -> u32 {
        let Self { run, group, .. } = *self;
        // A group with no target size does not count a terminated machine, so add each one whose
        // replacement does not exist yet.
        let missing = run.machine_runs.iter().filter(|each| {
            !group.capabilities.has_target()
                && each.terminated_at().is_some()
                && each.wants_machine()
        });
        // A machine that Karpenter is deleting counts as unavailable until it is gone.
        let leaving = self
            .disrupted()
            .filter(|(each, _)| group.is_dynamic_pool() && !each.lifecycle.is_member());
        (group.target + (missing.count() + leaving.count() + self.never_replaced()) as u32)
            .saturating_sub(run.capacity.surplus)
    }

    /// How many machines this roll terminated and then stopped waiting to replace, minus the
    /// machines that have joined the group for other reasons.
    fn never_replaced(&self) -> usize {
        let Self { run, group, .. } = *self;
        if group.capabilities.has_target() {
            return 0;
        }
        let given_up = run
            .closed()
            .filter(|each| each.terminated_at().is_some() && each.wants_machine())
            .count();
        if given_up == 0 {
            return 0;
        }
        let is_extra = |id: &&InstanceId| {
            let mut runs = run.closed().chain(&run.machine_runs);
            run.machines.launched.contains(*id)
                && !run.machines.unassigned_surge.contains(*id)
                && !runs.any(|each| each.replacement.machine.as_ref() == Some(*id))
        };
        // If Karpenter removes such a machine again, the pool needs fewer, and nothing would make up for it.
        let joined: BTreeSet<_> =
            group.members().map(|each| &each.id).chain(&run.machines.disrupted).collect();
        given_up - joined.into_iter().filter(is_extra).take(given_up).count()
    }
}

impl MachineRules<'_> {
    /// Continues unless creating another machine for this run would probably fail as well.
    pub(super) fn check_creations(&self) -> Flow {
        let id = self.machine_run.id();
        match self.machine_run.replacement.creations {
            0 => Ok(()),
            1..MOST_CREATIONS => self.report_launch_failure(),
            creations => {
                self.report_launch_failure()?;
                Wait::blocked(
                    format!("{id} has no replacement"),
                    format!(
                        "rollcage created {creations} machines for it, and each was removed again, or filled by other pods."
                    ),
                )
                .because(Reason::ReplacementsRemoved)
                .hold(
                    Cause::ReplacementLate,
                    "Find out why. Then retry, skip this machine, or abort.",
                )
            }
        }
    }
}
