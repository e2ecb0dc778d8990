//! Choosing the next machine, and checking that `maxSurge` and `maxUnavailable` allow it to start.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::{Evaluation, Flow, GroupRules, Wait, record};
use crate::{
    fleet::{Drift, Group, Instance, InstanceId, Lifecycle, Method, Role, list},
    roll::{
        Allowance, Cause, Event, Goal, MachineResult, MachineRun, Reason, SelectedMachine, Slot,
        Stage, selection::is_serving,
    },
};

/// A claim's drift is unknown for a while after its launch, which is no reason to remove it.
fn is_outdated(surge: &Instance) -> bool {
    match surge.drift {
        Drift::UpToDate => false,
        Drift::Unknown(_) => surge.claim.is_none(),
        Drift::Outdated(_) => true,
    }
}

impl Evaluation<'_> {
    pub(super) fn is_serving(&self, group: &Group, instance: &Instance) -> bool {
        // The Node of a machine that is being reimaged still reports Ready for a while.
        let run = self.roll.groups.iter().find(|run| run.selection.group.id == group.id);
        let reimage =
            run.and_then(|run| run.reimage_of(&instance.id)).filter(|reimage| reimage.is_done());
        reimage.is_none_or(|reimage| self.has_rebooted(&instance.id, reimage) != Some(false))
            && is_serving(group, instance, self.cluster(), &self.roll.driver_settings)
    }
}

impl GroupRules<'_> {
    pub(super) fn allowance(&self) -> Allowance {
        let asked = self.run.selection.allowance(&self.eval.roll.driver_settings);
        let allowance = match self.run.capacity.surge_cap {
            Some(0) if self.run.selection.sibling.is_some() => Allowance { surge: 1, ..asked },
            Some(0) => Allowance { surge: 0, unavailable: asked.unavailable.max(1) },
            cap => Allowance { surge: asked.surge.min(cap.unwrap_or(u32::MAX)), ..asked },
        };
        // Nothing replaces a dynamic pool's machine by itself, so only a surge can be its canary.
        let needs_canary = || {
            self.group.is_dynamic_pool()
                && self.eval.roll.scope.goal == Goal::Update
                && !self.canary_passed()
        };
        if allowance.surge == 0 && needs_canary() {
            Allowance { surge: 1, unavailable: 0 }
        } else {
            allowance
        }
    }

    pub(super) fn is_serving(&self, instance: &Instance) -> bool {
        self.eval.is_serving(self.group, instance)
    }

    /// Starts one more machine run if the limits allow it. Returns `Ok` only when the group has no
    /// queued machines to start and no machine runs in progress.
    pub(super) fn open_machine_run(&self) -> Flow {
        let Self { eval, run, group, .. } = *self;
        let living = group.all_living();
        let living: HashMap<_, _> = living.map(|each| (&each.id, each.lifecycle)).collect();
        let lifecycle = |selected: &SelectedMachine| living.get(&selected.instance).copied();
        if let Some(selected) = run.queue.due.iter().find(|selected| lifecycle(selected).is_none())
        {
            return self.open(selected.clone(), Slot::Surplus, None);
        }
        if let Some(unfit) = self
            .unassigned_surge()
            .find(|each| is_outdated(each) && each.weight <= run.free_surplus())
        {
            return self.give_back(unfit, "surge machine that is already outdated");
        }
        let prepares_only =
            !eval.options().drains_and_terminates(run.name()) && run.selection.command.is_none();
        let eligible = |selected: &&SelectedMachine| {
            !(prepares_only && lifecycle(selected) == Some(Lifecycle::Detached))
        };
        let may_start_others = eval.may_start_unrequested();
        if !may_start_others
            && !run.queue.due.iter().any(|each| each.requested)
            && (!run.queue.due.is_empty() || !run.queue.deferred.is_empty())
        {
            self.idle_unless(run.began_for_request && run.machine_runs.is_empty())?;
            return record(Event::Parked { group: run.name().clone() });
        }
        let disrupted: BTreeSet<_> = self.disrupted().map(|(each, _)| &each.id).collect();
        let in_next_zone = self.machines_in_next_zone();
        let upcoming = run
            .queue
            .due
            .iter()
            .filter(eligible)
            .filter(|each| may_start_others || each.requested)
            .min_by_key(|selected| {
                let lifecycle = lifecycle(selected);
                let own = eval.is_own_node(&selected.instance);
                (
                    disrupted.contains(&selected.instance),
                    lifecycle != Some(Lifecycle::Warm),
                    lifecycle == Some(Lifecycle::Detached),
                    own,
                    !selected.unhealthy && !self.is_starting(&selected.instance),
                    in_next_zone.as_ref().is_some_and(|ids| !ids.contains(&selected.instance)),
                )
            });
        if let Some(next) = upcoming {
            let is_wanted = |surge: &Instance| {
                let mut waiting = run
                    .machine_runs
                    .iter()
                    .filter(|it| it.replacement.machine.is_none())
                    .map(MachineRun::id);
                self.suits(surge, &next.instance) || waiting.any(|old| self.suits(surge, old))
            };
            if let Some(surge) =
                self.unassigned_surge().find(|each| !is_wanted(each) && run.free_surplus() > 0)
            {
                return self.give_back(surge, "surge machine that does not suit the next machine");
            } else if disrupted.contains(&next.instance) {
                self.idle_unless(run.machine_runs.is_empty())?;
                return self.await_disruption(&next.instance, run.since);
            }
        }
        let slot_for = |selected: &SelectedMachine, predecessor| {
            self.free_slot(selected, lifecycle(selected)?, prepares_only, predecessor)
        };
        let slot = upcoming.and_then(|selected| {
            let early = || {
                let predecessor = self.predecessor()?;
                let slot = slot_for(selected, Some(predecessor)).filter(|it| *it == Slot::Surge);
                Some((selected, slot?, Some(predecessor)))
            };
            slot_for(selected, None).map(|slot| (selected, slot, None)).or_else(early)
        });
        let Some((selected, slot, predecessor)) = slot else {
            return self.idle_unless(run.machine_runs.is_empty());
        };
        if slot == Slot::Surge {
            self.room_beside_kept_surge()?;
        }
        self.check_may_start(selected, slot)?;
        self.open(selected.clone(), slot, predecessor)
    }

    /// A surge machine that a person has kept running still counts against `maxSurge`.
    fn room_beside_kept_surge(&self) -> Flow {
        let Self { run, group, .. } = *self;
        let is_kept = |machine_run: &&MachineRun| {
            machine_run.removes_surge
                && machine_run.replacement.has_surge
                && matches!(machine_run.result, Some(MachineResult::Skipped(_)))
        };
        let skipped: Vec<_> = run.closed().filter(is_kept).map(MachineRun::id).collect();
        let running: Vec<_> =
            skipped.iter().copied().filter(|id| group.living(id).is_some()).collect();
        // An Auto Scaling group replaces one that it loses, and so stays too large.
        let replaced = if group.capabilities.has_target() { run.capacity.kept_surge } else { 0 };
        let kept = running.len().max(replaced as usize);
        let surging = run
            .slot_holders()
            .filter(|machine_run| matches!(machine_run.slot, Slot::Surge | Slot::Surplus));
        if kept == 0 || kept + surging.count() < self.allowance().surge as usize {
            return Ok(());
        }
        self.idle_unless(run.machine_runs.is_empty())?;
        let (detail, remedy) = match running.is_empty() {
            true => (
                format!(
                    "The surge machine {} was skipped, and the group has replaced it since.",
                    list(skipped, 3)
                ),
                "Raise --max-surge, or skip the group.",
            ),
            false => (
                format!("The surge machine {} was skipped and is still running.", list(running, 3)),
                "Remove it and retry, raise --max-surge, or skip the group.",
            ),
        };
        Wait::blocked(format!("{} has reached maxSurge", run.name()), detail)
            .because(Reason::SurgeKept)
            .hold(Cause::NoRoom, remedy)
    }

    /// The slot in which this machine can start. The slot of `predecessor` counts as free.
    fn free_slot(
        &self,
        selected: &SelectedMachine,
        lifecycle: Lifecycle,
        prepares_only: bool,
        predecessor: Option<&InstanceId>,
    ) -> Option<Slot> {
        let Self { eval, run, group, .. } = *self;
        let using = |slot| {
            let holders = run.slot_holders().filter(|it| Some(it.id()) != predecessor);
            holders.filter(|machine_run| machine_run.slot == slot).count() as u32
        };
        let alone = eval.roll.driver_settings.one_at_a_time
            || eval.roll.scope.goal != Goal::Update
            || run.selection.role == Role::ControlPlane
            || lifecycle == Lifecycle::Warm
            || using(Slot::Warm) > 0
            || eval.is_own_node(&selected.instance)
            || !self.canary_passed();
        if alone && !run.machine_runs.is_empty() {
            return None;
        }
        // A machine that an earlier surge detached counts against `maxSurge`. If it is healthy it
        // is also extra capacity, so one more machine may be unavailable.
        let detached: Vec<_> = group
            .instances
            .iter()
            .filter(|each| {
                each.lifecycle == Lifecycle::Detached && run.machine_run(&each.id).is_none()
            })
            .collect();
        let healthy_detached = detached.iter().filter(|each| self.is_serving(each)).count() as u32;
        let Allowance { surge, unavailable } = self.allowance();
        // After the surge was lowered, the next drain still waits for the machines that began with more.
        let excess = using(Slot::Surge).saturating_sub(surge);
        match lifecycle {
            Lifecycle::Warm => Some(Slot::Warm),
            _ if eval.roll.scope.goal.removes() => Some(Slot::Surplus),
            Lifecycle::Detached => (using(Slot::Unavailable) == 0).then_some(Slot::Surplus),
            // Two empty Nodes would leave Karpenter a choice when the pool shrinks again.
            _ if group.is_static_pool() && surge > 0 => {
                run.machine_runs.is_empty().then_some(Slot::Surge)
            }
            _ if using(Slot::Surge) + using(Slot::Surplus) + (detached.len() as u32) < surge => {
                Some(Slot::Surge)
            }
            _ if prepares_only => None,

            // Karpenter launches a machine only if the evicted pods need one, so none is waited for.
            _ if group.is_dynamic_pool() => {
                (using(Slot::Surplus) + excess < unavailable).then_some(Slot::Surplus)
            }
            _ if using(Slot::Unavailable) + excess
                < unavailable.saturating_add(healthy_detached) =>
            {
                Some(Slot::Unavailable)
            }
            // Unhealthy detached machines can use up `maxSurge` without adding capacity. Allow one
            // surge anyway, so that they do not block the group for ever.
            _ => run.machine_runs.is_empty().then_some(Slot::Surge),
        }
    }

    pub(super) fn give_back<T>(&self, instance: &Instance, reason: &str) -> Flow<T> {
        self.keep_needed_surge(instance)?;
        let selected = SelectedMachine::of(
            self.group,
            instance,
            self.eval.cluster(),
            &self.eval.roll.driver_settings,
            reason.to_owned(),
        );
        self.open(selected, Slot::Surplus, None)
    }

    fn open<T>(
        &self,
        selected: SelectedMachine,
        slot: Slot,
        predecessor: Option<&InstanceId>,
    ) -> Flow<T> {
        let Self { eval, run, group, .. } = *self;
        let drains = run.selection.role != Role::Bastion && !eval.roll.driver_settings.cloud_only;
        let replaces = eval.options().drains_and_terminates(run.name()) || slot != Slot::Surge;
        let stages = [
            (Stage::Surge, slot == Slot::Surge),
            (Stage::Drain, replaces && drains && slot != Slot::Warm),
            (Stage::Replace, replaces),
            (Stage::Validate, replaces && slot != Slot::Warm && run.is_due(&selected.instance)),
        ];
        record(Event::MachineStarted {
            group: run.name().clone(),
            in_place: (eval.roll.scope.reimages(&eval.roll.driver_settings)
                || run.selection.command.is_some())
                && group.capabilities.supports(Method::InPlace)
                && slot != Slot::Surplus,
            weight: group.instance(&selected.instance).map_or(1, |each| each.weight),
            selected,
            slot,
            after: predecessor.cloned(),
            stages: stages
                .into_iter()
                .filter(|(_, wanted)| *wanted)
                .map(|(stage, _)| stage)
                .collect(),
        })
    }
}
