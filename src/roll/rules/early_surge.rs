//! Launching the next surge machine while the last machine's validation and interval still run. The next
//! drain waits for both.

use super::{Flow, GroupRules, MachineRules, record};
use crate::{
    fleet::{InstanceId, Lifecycle},
    roll::{Event, MachineRun, Mode, Slot, Stage},
};

impl<'a> GroupRules<'a> {
    /// A terminated machine that no longer counts against `maxSurge`, although its run has not ended.
    pub(super) fn predecessor(&self) -> Option<&'a InstanceId> {
        let Self { eval, run, group, .. } = *self;
        // With `--fail-on-validate-error=false`, the timeouts of both machines would run together, so one failure
        // could override both checks.
        if eval.roll.driver_settings.mode != Mode::Auto || !eval.options().fail_on_validate_error()
        {
            return None;
        }
        // A machine under a lifecycle hook is still running.
        let has_stopped =
            |id| group.instance(id).is_none_or(|each| each.lifecycle == Lifecycle::Terminating);
        let is_finishing = |each: &&'a MachineRun| {
            each.slot == Slot::Surge
                && each.terminated_at().is_some()
                && each.running() == Some(Stage::Validate)
                && has_stopped(each.id())
        };
        // If the window closed during the wait, the surge machine would have to be removed again.
        let fits_in_window = || {
            eval.has_time_for(
                eval.options().interval(run.selection.role) + eval.time_per_machine(run),
            )
        };
        run.slot_holders().find(is_finishing).map(MachineRun::id).filter(|_| fits_in_window())
    }
}

impl MachineRules<'_> {
    /// The predecessor's own run shows what it is waiting for, and has the timeouts.
    pub(super) fn await_predecessor(&self) -> Flow {
        self.group_rules.idle_unless(self.machine_run.predecessor.is_none())
    }

    /// Someone who asks to finish this machine and then stop expects no further drain.
    pub(super) fn cancel_early_surge(&self) -> Flow {
        let Self { eval, group_rules, machine_run } = *self;
        let is_early = machine_run.predecessor.is_some() && !machine_run.selected.requested;
        if !is_early || eval.roll.pause_scheduled_by.is_none() {
            return Ok(());
        }
        record(Event::Requeued {
            group: group_rules.run.name().clone(),
            instance: machine_run.id().clone(),
            why: "a pause is scheduled".to_owned(),
        })
    }
}
