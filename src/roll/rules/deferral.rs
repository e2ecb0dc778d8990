//! Starting no machine outside the maintenance window or before a scheduled pause, and deferring
//! machines whose drain is forecast to fail.

use jiff::SignedDuration;

use super::{Evaluation, Flow, GroupRules, MachineRules, NextAction, Wait, need, record};
use crate::{
    fleet::{InstanceId, Role, span},
    roll::{
        Cause, Event, Finding, GroupRun, Mode, Reason, SelectedMachine, Slot, Stage,
        forecast::{DrainSimulation, Kind, ReplacementTiming, SchedulerModel},
    },
};

/// How long to wait for a forecast blocker to clear by itself. It may be based on a count that is
/// about to change.
const BLOCKER_GRACE: SignedDuration = SignedDuration::from_secs(20);

fn reason_of(blocker: &Finding) -> Reason {
    match blocker.kind {
        Kind::Placement => Reason::Placement,
        Kind::ExtraPod => Reason::SecondReplica,
        Kind::DoNotEvict => Reason::DoNotDisrupt,
        _ => Reason::Eviction,
    }
}

impl Evaluation<'_> {
    fn uses_forecast(&self, machine: &InstanceId) -> bool {
        match self.roll.is_added_drain(machine) {
            true => self.options().forecast() && self.options().fail_on_drain_error(),
            false => self.roll.scope.uses_forecast(&self.roll.driver_settings),
        }
    }

    pub(super) fn has_time_for(&self, needed: SignedDuration) -> bool {
        let window = self.options().window(self.now);
        window.is_none_or(|window| {
            window.is_open(self.now) && self.now + needed <= window.end.timestamp()
        })
    }

    /// Returns true if pods have no room to move to while some machine run has a machine out of
    /// service. The room may return when that run finishes, and that run has its own timeouts.
    fn may_clear(&self, blocker: &Finding) -> bool {
        blocker.kind == Kind::Placement
            && self
                .roll
                .machine_runs()
                .any(|(_, machine_run)| machine_run.is_taken() && machine_run.slot != Slot::Drain)
    }

    pub(super) fn time_per_machine(&self, run: &GroupRun) -> SignedDuration {
        self.roll.timings().per_machine(&run.selection, &self.roll.driver_settings)
    }

    /// Begins a group if the window has time for one of its machines. Otherwise the roll holds
    /// here, between groups, where the previous group has already been cleaned up.
    pub(super) fn begin_group(&self, run: &GroupRun, is_alone: bool) -> Flow {
        if let Some(by) = self.roll.pause_scheduled_by.clone().filter(|_| !run.queue.due.is_empty())
        {
            // A paused roll sends nothing, so the writes that are under way must end first.
            if !is_alone || !self.roll.writes.intents.is_empty() {
                return need(NextAction::Idle);
            }
            self.remove_remaining_taints()?;
            return record(Event::PauseReached { by });
        }
        let (needed, window) = (self.time_per_machine(run), self.options().window(self.now));
        let Some(window) =
            window.filter(|_| !run.queue.due.is_empty() && !self.has_time_for(needed))
        else {
            return record(Event::GroupReached { group: run.name().clone() });
        };
        if !is_alone {
            return need(NextAction::Idle);
        }
        self.remove_remaining_taints()?;
        let longest = self.options().windows.as_ref().map(|windows| windows.longest(self.now));
        if let Some(longest) = longest.filter(|longest| *longest < needed) {
            return Wait::blocked(
                format!("{} needs {}, which is longer than any window", run.name(), span(needed)),
                format!("The longest window lasts {}.", span(longest)),
            )
            .because(Reason::WindowTooShort)
            .hold(Cause::Window, "Run again with a longer --window, or skip the group.");
        }
        let (end, next) = (window.end.timestamp(), self.options().window(window.end.timestamp()));
        let wait = match (window.is_open(self.now), next) {
            (true, Some(next)) => Wait::blocked(
                format!(
                    "the window closes in {}, and {} needs {}",
                    span(end.duration_since(self.now)),
                    run.name(),
                    span(needed)
                ),
                format!("This window is {window}. The next is {next}."),
            ),
            _ => Wait::blocked("the window is closed", format!("The next window is {window}.")),
        };
        wait.hold(
            Cause::Window,
            "The roll is on hold until a window opens. Resume it in the next window, or with another --window.",
        )
    }
}

impl GroupRules<'_> {
    pub(super) fn blocker(
        &self,
        instance: &InstanceId,
        newcomer: ReplacementTiming,
    ) -> Option<Finding> {
        let Self { eval, run, group, .. } = *self;
        let drains =
            run.selection.role != Role::Bastion && eval.options().drains_and_terminates(run.name());
        let (machine, node) = group
            .living(instance)
            .zip(eval.cluster().node_of(instance))
            .filter(|_| drains && eval.uses_forecast(instance))?;
        let terms = DrainSimulation {
            cluster: eval.cluster(),
            options: eval.options(),
            grants: &eval.roll.grants,
            now: eval.now,
            is_by_eks: false,
        };
        let mut scheduler = SchedulerModel::of(eval.cluster());
        // Another machine run may have just cordoned its Node, and the watch may not show that
        // yet.
        let taken = eval
            .roll
            .machine_runs()
            .filter(|(_, machine_run)| machine_run.is_taken() && machine_run.gone_at().is_none());
        for other in taken.filter_map(|(_, machine_run)| eval.cluster().node_of(machine_run.id())) {
            scheduler.close(&other.name);
        }
        terms
            .drain(&mut scheduler, group, machine, node, newcomer)
            .0
            .into_iter()
            .find(Finding::blocks)
    }

    /// Defers the machine, but only if another machine can be replaced in the meantime.
    fn defer(&self, instance: &InstanceId, blocker: &Finding) -> Flow {
        let Self { eval, run, .. } = *self;
        if eval.roll.may_defer(instance)
            && run.queue.due.iter().any(|other| other.instance != *instance)
        {
            return record(Event::Deferred {
                group: run.name().clone(),
                instance: instance.clone(),
                why: blocker.message.clone(),
            });
        }
        Ok(())
    }

    /// Continues if the window and the forecast allow this machine to start now.
    pub(super) fn check_may_start(&self, selected: &SelectedMachine, slot: Slot) -> Flow {
        let Self { eval, run, .. } = *self;
        let (group, instance) = (run.name().clone(), selected.instance.clone());
        // A requested machine that is blocked holds the roll, and so keeps its cordon.
        if selected.requested {
            return Ok(());
        }
        if eval.roll.pause_scheduled_by.is_some() || !eval.has_time_for(eval.time_per_machine(run))
        {
            self.idle_unless(run.machine_runs.is_empty())?;
            return record(Event::Parked { group });
        }
        let newcomer =
            if slot == Slot::Surge { ReplacementTiming::Before } else { ReplacementTiming::After };
        let Some(blocker) = self.blocker(&instance, newcomer) else { return Ok(()) };
        // The other machine runs may be causing the blocker, so wait for them to finish.
        self.idle_unless(run.machine_runs.is_empty() && !eval.may_clear(&blocker))?;
        self.defer(&instance, &blocker)?;
        let is_last_try = eval.roll.deferred.contains(&instance) || run.queue.due.len() == 1;
        // In Auto mode, skip a machine that is still blocked on its last try. In the other modes
        // its machine run starts and then holds, so that a person can choose a remedy.
        if is_last_try && eval.roll.driver_settings.mode == Mode::Auto {
            return record(Event::Blocked {
                group,
                instance,
                why: blocker.message.trim_end_matches('.').to_owned(),
                reason: Some(reason_of(&blocker)),
            });
        }
        Ok(())
    }

    pub(super) fn recall_deferred(&self) -> Flow {
        let Self { run, .. } = *self;
        if run.queue.deferred.is_empty() {
            Ok(())
        } else {
            record(Event::DeferredRequeued { group: run.name().clone() })
        }
    }

    /// After the surge has been lowered, cancels the surge machines that have not launched yet.
    pub(super) fn cut_surge(&self) -> Flow {
        let Self { run, .. } = *self;
        let surging = || run.slot_holders().filter(|machine_run| machine_run.slot == Slot::Surge);
        let unserved = surging().rfind(|machine_run| {
            machine_run.replacement.machine.is_none()
                && !machine_run.is_taken()
                && machine_run.dropped.is_none()
                && !run.to_undo.detached.contains(machine_run.id())
        });
        if let Some(machine_run) =
            unserved.filter(|_| surging().count() as u32 > self.allowance().surge)
        {
            return record(Event::Requeued {
                group: run.name().clone(),
                instance: machine_run.id().clone(),
                why: "maxSurge was lowered".to_owned(),
            });
        }
        if run.capacity.withdrawing {
            self.growing().cancel_launches(run.free_surplus())?;
            return record(Event::SurgeWithdrawn { group: run.name().clone() });
        }
        Ok(())
    }
}

impl MachineRules<'_> {
    /// Checks the window again before each stage, because the machine run may have waited a long
    /// time for an approval.
    pub(super) fn check_window(&self) -> Flow {
        let Self { eval, group_rules, machine_run } = *self;
        let needed = || {
            eval.roll.timings().of_rest(
                machine_run,
                &group_rules.run.selection,
                &eval.roll.driver_settings,
            )
        };
        if eval.options().windows.is_none()
            || machine_run.selected.requested
            || machine_run.slot == Slot::Drain
            || machine_run.removes_surge
            || machine_run.is_taken()
            || eval.has_time_for(needed())
        {
            return Ok(());
        }
        let why = "it would not finish in the window".to_owned();
        record(Event::Requeued {
            group: group_rules.run.name().clone(),
            instance: machine_run.id().clone(),
            why,
        })
    }

    /// Checks that the drain is forecast to succeed. This runs before the surge, and again before
    /// the drain with the Nodes that exist by then.
    pub(super) fn check_forecast(&self, stage: Stage) -> Flow {
        let Self { eval, group_rules, machine_run } = *self;
        let newcomer = if stage == Stage::Surge {
            ReplacementTiming::Before
        } else {
            ReplacementTiming::Present
        };
        let Some(blocker) =
            group_rules.blocker(machine_run.id(), newcomer).filter(|_| !machine_run.removes_surge)
        else {
            return Ok(());
        };
        // The pods that the last drain moved may be causing the blocker.
        self.await_predecessor()?;
        let wait =
            Wait::blocked(format!("{} cannot be drained", machine_run.id()), &blocker.message)
                .fix(blocker.fix.clone())
                .because(reason_of(&blocker));
        if eval.may_clear(&blocker) && machine_run.slot != Slot::Drain {
            return wait.stay();
        }
        let grace = Some(group_rules.drain_timeout())
            .filter(|limit| !limit.is_zero())
            .map_or(BLOCKER_GRACE, |limit| limit.min(BLOCKER_GRACE));
        // When another machine run ends, the room that it frees takes a moment to appear.
        let turns_ended = eval
            .roll
            .groups
            .iter()
            .map(|run| run.since)
            .filter(|_| blocker.kind == Kind::Placement);
        let until = turns_ended
            .fold(machine_run.progress.since.max(eval.roll.clock_from), Ord::max)
            + grace;
        if eval.now < until && stage != Stage::Surge {
            return Wait { deadline: Some(until), ..wait }.stay();
        }
        if blocker.kind == Kind::Placement
            && group_rules.blocker(machine_run.id(), ReplacementTiming::Before).is_none()
        {
            self.give_up_filled_surge()?;
        }
        group_rules.defer(machine_run.id(), &blocker)?;
        wait.hold(Cause::Blocked, "Fix the cause and retry, choose a remedy, or skip this machine.")
    }
}
