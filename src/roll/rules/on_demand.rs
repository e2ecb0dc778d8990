//! Groups with no target size.
//!
//! Their controller adds and removes machines at any time, so their size says nothing about our
//! surge. The roll creates each new machine by name, and counts only machines with those names.

use super::{Flow, GroupRules, MachineRules, Wait, record};
use crate::{
    fleet::{Instance, InstanceId},
    roll::{Cause, Event, GroupChange, MachineRun, Reason},
};

/// After this many machines created for one run have disappeared, the roll holds.
const MOST_CREATIONS: u32 = 2;

impl GroupRules<'_> {
    pub(super) fn create_machine<T>(&self, like: &InstanceId) -> Flow<T> {
        let Self { eval, run, .. } = *self;
        // The name stays the same until a creation has succeeded, so a repeated call creates nothing.
        let roll = crc32fast::hash(eval.roll.id.as_ref().as_bytes());
        let name = format!("{}-{roll:08x}-{}", run.name(), run.machines.created.len());
        self.change(GroupChange::CreateMachine { name, like: like.clone() })
    }

    /// Creates a machine in place of one that has been terminated.
    pub(super) fn create_owed_machine(&self) -> Flow {
        let mut runs = self.run.machine_runs.iter().chain(self.run.closed().rev());
        let terminated = runs.find(|each| each.terminated_at().is_some() && each.wants_machine());
        self.create_machine(terminated.map_or(&InstanceId::default(), MachineRun::id))
    }

    /// False for a new machine that is known to be someone else's.
    pub(super) fn may_be_ours(&self, machine: &Instance) -> bool {
        self.group.capabilities.has_target()
            || self.run.machines.created.contains(machine.id.name())
    }

    /// Call it once every new machine is accounted for.
    pub(super) fn notice_lost_surge(&self) -> Flow {
        let Self { run, group, .. } = *self;
        if group.capabilities.has_target() {
            return Ok(());
        }
        let assigned = run
            .machine_runs
            .iter()
            .filter(|each| run.draws_on_surplus(each) && !each.wants_machine());
        let running = (assigned.count() + self.spares().count()) as u32;
        match run.capacity.surplus.saturating_sub(running) {
            0 => Ok(()),
            units => record(Event::SurgeLost { group: run.name().clone(), units }),
        }
    }

    /// The size that the group would have without this roll.
    pub(super) fn size_without_roll(&self) -> u32 {
        let Self { run, group, .. } = *self;
        // With no target, a terminated machine is not counted until its replacement exists.
        let missing = run.machine_runs.iter().filter(|each| {
            !group.capabilities.has_target()
                && each.terminated_at().is_some()
                && each.wants_machine()
        });
        (group.target + missing.count() as u32).saturating_sub(run.capacity.surplus)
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
                        "rollcage created {creations} machines for it, and each was removed again."
                    ),
                )
                .because(Reason::ReplacementsRemoved)
                .hold(
                    Cause::ReplacementLate,
                    "Find out what removes them. Then retry, skip this machine, or abort.",
                )
            }
        }
    }
}
