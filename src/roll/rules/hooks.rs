//! Hooks, which users know as gates, and the soak.

use jiff::Timestamp;

use super::{Flow, MachineRules, ReadRequest, Wait, record};
use crate::{
    fleet::{HookResult, Reading},
    roll::{Cause, Check, Event, HookPoint, Slot, state::HookStatus},
};

impl<'a> MachineRules<'a> {
    /// Returns the names of the hooks for this point. During an abort it returns none, so that
    /// hooks cannot block the abort.
    fn hooks(&self, point: HookPoint) -> impl Iterator<Item = &'a String> {
        let roll = self.eval.roll;
        roll.options().hooks_at(point).filter(|_| !roll.aborting)
    }

    fn hook_result(&self, name: &str, after: u64) -> Option<&'a Reading<HookResult>> {
        self.eval
            .world
            .hook_results
            .get(&(self.machine_run.id().clone(), name.to_owned()))
            .filter(|reading| reading.after >= after)
    }

    fn ended<T>(&self, name: &str, result: &HookResult) -> Flow<T> {
        let (instance, name) = (self.machine_run.id().clone(), name.to_owned());
        record(Event::HookEnded {
            instance,
            name,
            passed: result.passed,
            output: result.output.clone(),
        })
    }

    fn run(&self, name: &str) -> Flow {
        let id = self.machine_run.id();
        Wait::on(format!("your gate {name} on {id}"))
            .while_reading(ReadRequest::Hook(id.clone(), name.to_owned()))
    }

    /// Runs each hook for this point until it has passed once. A hook that a crash interrupted runs
    /// again.
    pub(super) fn pass_hooks(&self, point: HookPoint) -> Flow {
        let id = self.machine_run.id();
        self.hooks(point).try_for_each(|name| match self.machine_run.hooks.statuses.get(name) {
            None => record(Event::HookStarted { instance: id.clone(), name: name.clone() }),
            Some(HookStatus::Started(seq)) => match self.hook_result(name, *seq) {
                Some(reading) => self.ended(name, &reading.value),
                None => self.run(name),
            },
            Some(HookStatus::Failed(output)) => Wait::blocked(
                format!("your gate {name} failed on {id}"),
                output,
            )
            .hold(Cause::Hook, "Fix the cause and retry to run the gate again, or skip, or abort."),
            Some(HookStatus::Passed) => Ok(()),
        })
    }

    /// Checks the latest result of each probe. A probe is a hook that runs with every validation
    /// pass.
    pub(super) fn probes_pass(&self) -> Flow {
        self.hooks(HookPoint::Validate).try_for_each(|name| {
            let Some(reading) = self.hook_result(name, self.machine_run.progress.stage_began)
            else {
                return self.run(name);
            };
            let HookResult { passed, output } = &reading.value;
            if self
                .machine_run
                .hooks
                .statuses
                .get(name)
                .is_none_or(|known| (*known == HookStatus::Passed) != *passed)
            {
                return self.ended(name, &reading.value);
            }
            let wait = Wait::on(format!("your gate {name} to pass")).detail(output);
            if *passed { Ok(()) } else { self.probing(wait) }
        })
    }

    /// Waits, and runs each probe again whenever it is due.
    pub(super) fn probing(&self, wait: Wait) -> Flow {
        let interval = self.eval.options().validate_interval().max(super::writes::RECHECK);
        match self.oldest_probe().map(|(at, name)| (at + interval, name)) {
            Some((due, name)) if due <= self.eval.now => {
                wait.while_reading(ReadRequest::Hook(self.machine_run.id().clone(), name.clone()))
            }
            Some((due, _)) => {
                Wait { recheck: Some(wait.recheck.map_or(due, |own| own.min(due))), ..wait }.stay()
            }
            None => wait.stay(),
        }
    }

    /// Continues once every probe has a result from `time` or later. Older results do not show that
    /// the cluster stayed healthy until then.
    pub(super) fn probed_since(&self, time: Timestamp) -> Flow {
        self.oldest_probe().filter(|(at, _)| *at < time).map_or(Ok(()), |(_, name)| self.run(name))
    }

    fn oldest_probe(&self) -> Option<(Timestamp, &'a String)> {
        self.hooks(HookPoint::Validate)
            .filter_map(|name| Some((self.hook_result(name, 0)?.at, name)))
            .min()
    }

    /// Keeps the drained machine running for a while, in case its pods need to move back.
    pub(super) fn soak(&self) -> Flow {
        let Self { eval, group_rules, machine_run } = *self;
        let instance = machine_run.id().clone();
        match (machine_run.soak.started, machine_run.soak_until(eval.options())) {
            (None, _)
                if eval.options().soak().is_zero()
                    || machine_run.slot == Slot::Drain
                    || machine_run.removes_surge =>
            {
                Ok(())
            }
            (None, _) => record(Event::SoakStarted { instance }),
            (_, Some(until)) if eval.now < until => {
                let detail =
                    "It is drained but still running. Skip or abort to put it back in service.";
                Wait::on(format!("the soak of {instance}")).detail(detail).until(until).stay()
            }
            (_, Some(_)) => record(Event::SoakEnded { instance }),
            (_, None) => {
                self.checked(group_rules.validation_pass(Some(machine_run)), Check::Validation)
            }
        }
    }
}
