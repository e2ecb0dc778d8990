//! The user's own gates, and the soak.

use jiff::Timestamp;

use super::{Flow, InLane, Look, Wait, record};
use crate::{
    fleet::{GateResult, Reading},
    roll::{Cause, Check, Event, HookPoint, state::Hook},
};

impl<'a> InLane<'a> {
    /// An abort is not held up by them.
    fn hooks(&self, point: HookPoint) -> impl Iterator<Item = &'a String> {
        let roll = self.turn.roll;
        roll.options().hooks_at(point).filter(|_| !roll.aborting)
    }

    fn result(&self, name: &str, after: u64) -> Option<&'a Reading<GateResult>> {
        self.turn
            .world
            .gates
            .get(&(self.lane.id().clone(), name.to_owned()))
            .filter(|reading| reading.after >= after)
    }

    fn ended<T>(&self, name: &str, result: &GateResult) -> Flow<T> {
        let (instance, name) = (self.lane.id().clone(), name.to_owned());
        record(Event::HookEnded {
            instance,
            name,
            passed: result.passed,
            output: result.output.clone(),
        })
    }

    fn run(&self, name: &str) -> Flow {
        let id = self.lane.id();
        Wait::on(format!("your gate {name} on {id}"))
            .looking(Look::Hook(id.clone(), name.to_owned()))
    }

    /// Each runs until it has passed once. One that a crash cut short runs again.
    pub(super) fn pass_hooks(&self, point: HookPoint) -> Flow {
        let id = self.lane.id();
        self.hooks(point).try_for_each(|name| match self.lane.hooks.get(name) {
            None => record(Event::HookStarted { instance: id.clone(), name: name.clone() }),
            Some(Hook::Started(seq)) => match self.result(name, *seq) {
                Some(reading) => self.ended(name, &reading.value),
                None => self.run(name),
            },
            Some(Hook::Failed(output)) => Wait::blocked(
                format!("your gate {name} failed on {id}"),
                output,
            )
            .hold(Cause::Hook, "Mend that and retry, which runs it again; or skip, or abort."),
            Some(Hook::Passed) => Ok(()),
        })
    }

    /// The gates that go with every validation pass, as they last answered.
    pub(super) fn probes_pass(&self) -> Flow {
        self.hooks(HookPoint::Validate).try_for_each(|name| {
            let Some(reading) = self.result(name, self.lane.stage_began) else {
                return self.run(name);
            };
            let GateResult { passed, output } = &reading.value;
            if self.lane.hooks.get(name).is_none_or(|known| (*known == Hook::Passed) != *passed) {
                return self.ended(name, &reading.value);
            }
            let wait = Wait::on(format!("your gate {name} to pass")).detail(output);
            if *passed { Ok(()) } else { self.probing(wait) }
        })
    }

    /// Waits, running each of those gates again whenever it is due.
    pub(super) fn probing(&self, wait: Wait) -> Flow {
        let interval = self.turn.options().validate_interval().max(super::writes::RECHECK);
        match self.stalest_probe().map(|(at, name)| (at + interval, name)) {
            Some((due, name)) if due <= self.turn.now => {
                wait.looking(Look::Hook(self.lane.id().clone(), name.clone()))
            }
            Some((due, _)) => {
                Wait { recheck: Some(wait.recheck.map_or(due, |own| own.min(due))), ..wait }.stay()
            }
            None => wait.stay(),
        }
    }

    /// A period is clean only once they have all answered for its end.
    pub(super) fn probed_since(&self, time: Timestamp) -> Flow {
        self.stalest_probe().filter(|(at, _)| *at < time).map_or(Ok(()), |(_, name)| self.run(name))
    }

    fn stalest_probe(&self) -> Option<(Timestamp, &'a String)> {
        self.hooks(HookPoint::Validate)
            .filter_map(|name| Some((self.result(name, 0)?.at, name)))
            .min()
    }

    /// The drained machine stays for a while, in case its pods are wanted back.
    pub(super) fn soak(&self) -> Flow {
        let Self { turn, within, lane } = *self;
        let instance = lane.id().clone();
        match (lane.soak_from, lane.soak_until(turn.options())) {
            (None, _) if turn.options().soak().is_zero() || lane.is_give_back => Ok(()),
            (None, _) => record(Event::SoakStarted { instance }),
            (_, Some(until)) if turn.now < until => {
                let detail =
                    "It is drained and still there. Skip or abort puts it back in service.";
                Wait::on(format!("the soak of {instance}")).detail(detail).until(until).stay()
            }
            (_, Some(_)) => record(Event::SoakEnded { instance }),
            (_, None) => self.checked(within.clean_pass(Some(lane)), Check::Validation),
        }
    }
}
