//! Adding surge machines, and waiting for a machine's replacement.

use jiff::SignedDuration;

use super::{Flow, GroupRules, MachineRules, Wait, record};
use crate::{
    fleet::{Drift, Instance, Lifecycle, Process, Role, SurgeBy, list},
    roll::{
        Cause, Event, Goal, GroupChange, Limit, MachineRun, Reason, Removal, Slot, Stage,
        SurgeMethod, validation, zones::detaches_for_zone,
    },
};

/// How long a group that is above its target size may take to terminate the extra machines.
const SCALE_IN_SHOWS_WITHIN: SignedDuration = SignedDuration::from_mins(2);

/// How long a group's launches may keep failing before the roll holds.
const LAUNCHES_FAIL_FOR: SignedDuration = SignedDuration::from_mins(2);

impl GroupRules<'_> {
    /// Suspends zone rebalancing. After a surge, it could terminate a machine that has not been
    /// drained.
    pub(super) fn suspend_rebalancing(&self) -> Flow {
        let process = Process::ZoneRebalance;
        for rules in self.each_group() {
            // If this roll suspended the process and someone resumed it, leave it running.
            if rules.group.rebalances_zones() && !rules.suspended_by_roll().contains(&process) {
                return rules.change(GroupChange::Suspend { process });
            }
        }
        Ok(())
    }

    pub(super) fn raise_maximum(&self, units: u32) -> Flow {
        let (from, to) = (self.group.max, self.group.target + units);
        if to > from && self.group.capabilities.has_limits() {
            self.change(GroupChange::SetLimit {
                limit: Limit::Max,
                from,
                to: to.max(self.size_after_handover()),
            })
        } else {
            Ok(())
        }
    }

    /// Holds if the group lost machines just after this roll resized it. Without a conditional
    /// resize, the roll can overwrite an increase that someone made a moment earlier. The group
    /// then terminates machines without draining them, and a person must know that before the roll
    /// continues.
    pub(super) fn notice_overwritten_growth(&self) -> Flow {
        let Self { eval, run, group, .. } = *self;
        let Some(resized) = run
            .capacity
            .resized_at
            .filter(|_| !group.capabilities.conditional_resize && !eval.roll.aborting)
        else {
            return Ok(());
        };
        let period = resized.max(run.capacity.losses_answered)..resized + SCALE_IN_SHOWS_WITHIN;
        let removed = eval.world.departures.iter().filter(|(id, gone)| {
            gone.group == group.id
                && period.contains(&gone.at)
                && !gone.left_a_gap
                && !run.machine_runs_of(id).any(MachineRun::has_begun_to_replace)
        });
        let removed = list(removed.map(|(id, _)| id), 5);
        if removed.is_empty() {
            return Ok(());
        }
        Wait::blocked(
            format!(
                "{} lost {removed} just after rollcage changed its size",
                self.reference().name
            ),
            "Those machines were not drained. rollcage may have overwritten a size increase that \
             an autoscaler made at the same moment.",
        )
        .because(Reason::MachinesVanished)
        .hold(
            Cause::GroupUnfit,
            "Check the workloads and the group's activity, set the size that you want, then retry.",
        )
    }

    pub(super) fn shrink_by(&self, weight: u32) -> Flow<Removal> {
        let Self { group, .. } = *self;
        if group.target >= group.floor() + weight {
            Ok(Removal::Shrink { weight })
        } else if (self.eval.roll.scope.goal == Goal::DeleteGroup || self.is_handed_over())
            && group.floor() > 0
        {
            self.change(GroupChange::SetLimit { limit: Limit::Min, from: group.min, to: 0 })
        } else {
            // Someone has raised the group's minimum size, so the group must keep the extra
            // capacity.
            Ok(Removal::Refill)
        }
    }
}

impl MachineRules<'_> {
    /// Asks the cloud for a surge machine to replace this one, unless unassigned surge already
    /// exists.
    pub(super) fn request_surge(&self) -> Flow {
        let Self { eval, group_rules, machine_run } = *self;
        let GroupRules { run, group, .. } = group_rules;
        let is_detached = self.machine().is_some_and(|each| each.lifecycle == Lifecycle::Detached);
        if machine_run.slot != Slot::Surge
            || machine_run.replacement.has_surge
            || machine_run.terminated_at().is_some()
            || is_detached
        {
            return Ok(());
        }
        group_rules.suspend_rebalancing()?;
        let promised: u32 = run
            .machine_runs
            .iter()
            .filter(|other| other.wants_machine())
            .map(|other| other.weight)
            .sum();
        let creates = group.capabilities.surge.first() == Some(&SurgeBy::CreateMachine);
        let machine_coming = machine_run.replacement.machine.is_some()
            || group_rules.unassigned_surge().any(|each| group_rules.suits(each, machine_run.id()))
            || group.shortfall() > promised;
        if run.free_surplus() >= machine_run.weight
            && (machine_coming || (!creates && group_rules.canary_passed()))
        {
            return record(Event::SurgeAssigned { instance: machine_run.id().clone() });
        }
        self.await_karpenter()?;
        self.check_pool_limits()?;
        if creates {
            self.check_creations()?;
            return group_rules.create_machine(machine_run.id());
        }
        let detaches = eval.options().surge_method() == SurgeMethod::Detach
            || !eval.options().drains_and_terminates(run.name())
            || (eval.cluster().node_of(machine_run.id()).is_some_and(|node| {
                detaches_for_zone(group, node, eval.cluster(), eval.options())
            }) && self.others_take_traffic()?);
        if detaches && self.machine().is_some_and(|each| each.lifecycle == Lifecycle::InService) {
            // Detaching takes the machine out of its load balancers.
            if !group.balancers.is_empty() {
                self.await_predecessor()?;
            }
            return group_rules.change(GroupChange::Detach { instance: machine_run.id().clone() });
        }
        // If the group accepts only one write at a time, one resize must add the surge for every
        // machine that is waiting.
        let uncovered = |other: &&MachineRun| {
            other.running() == Some(Stage::Surge)
                && !other.replacement.has_surge
                && other.dropped.is_none()
        };
        let together = run
            .machine_runs
            .iter()
            .filter(uncovered)
            .filter(|_| group.capabilities.one_write_at_a_time);
        let units =
            together.map(|other| other.weight).sum::<u32>().saturating_sub(run.free_surplus());
        let units = units.max(machine_run.weight);
        let growing = group_rules.growing();
        let from = growing.group.target;
        growing.raise_maximum(units)?;
        growing.change(GroupChange::Resize { from, to: from + units })
    }

    /// Waits for the replacement itself: launched, registered, Ready and on the group's spec.
    pub(super) fn replacement(&self) -> Flow {
        let Self { eval, group_rules, machine_run } = *self;
        let GroupRules { run, group, .. } = group_rules;
        let name = run.name();
        let growing = &run.selection.growing().name;
        let wait = match machine_run.replacement.machine.as_ref().and_then(|id| group.living(id)) {
            Some(machine) => self.await_join(machine),
            None if !machine_run.wants_machine() => Ok(()),
            None if !group.capabilities.has_target() => {
                self.check_creations()?;
                record(Event::ReplacementOwed {
                    group: name.clone(),
                    instance: machine_run.id().clone(),
                })
            }
            // The group has reached its target size without a replacement. This happens when
            // machines have weights, or when someone else resizes the group.
            None if group.shortfall() == 0
                && (group_rules.canary_passed() || group.target == 0) =>
            {
                Ok(())
            }
            None if !group.capabilities.replaces_machines()
                && group.shortfall() == 0
                && machine_run.terminated_at().is_some()
                && !machine_run.replacement.relaunched =>
            {
                record(Event::ReplacementOwed {
                    group: name.clone(),
                    instance: machine_run.id().clone(),
                })
            }
            None => {
                let wait = Wait::on(format!(
                    "{growing} to launch a machine in place of {}",
                    machine_run.id()
                ));
                self.report_launch_failure()?;
                match &group.launch_failure {
                    Some(failure) => {
                        wait.detail(format!("Its last launch failed: {}", failure.message)).stay()
                    }
                    None if group.shortfall() == 0 => {
                        let detail = format!(
                            "The group is already at its target size of {}, so it will not launch \
                             one. Someone may have lowered the target size. Raise it, or skip \
                             this machine.",
                            group.target
                        );
                        wait.detail(detail).because(Reason::TargetLowered).stay()
                    }
                    None => wait.detail(group.unread.join(" ")).stay(),
                }
            }
        };
        let remedy =
            "Check the new machine's console output. Fix the template and retry, or abort.";
        eval.limit(
            wait,
            machine_run.progress.since,
            eval.options().validation_timeout(),
            Cause::ReplacementLate,
            remedy,
        )
    }

    /// Holds if a launch has failed since the last such hold. A group that launches machines by itself
    /// tries other zones and types after a failure, so it gets some time first.
    pub(super) fn report_launch_failure(&self) -> Flow {
        let Self { eval, group_rules: GroupRules { run, group, .. }, machine_run } = *self;
        let failure = group.launch_failure.as_ref().filter(|it| it.at > run.capacity.failures_seen);
        let Some(failure) = failure else { return Ok(()) };
        let wait = Wait::blocked(
            format!("{} could not launch a machine", run.selection.growing().name),
            format!("The cloud says: {}", failure.message),
        );
        let (cause, remedy) =
            (Cause::LaunchFailed { at: failure.at }, "Fix the cause and retry, or abort.");
        if !group.capabilities.replaces_machines() {
            return wait.hold(cause, remedy);
        }
        let timeout = Some(eval.options().validation_timeout()).filter(|limit| !limit.is_zero());
        let patience = timeout.map_or(LAUNCHES_FAIL_FOR, |limit| limit.min(LAUNCHES_FAIL_FOR));
        // A termination frees quota, so the group's next attempt may succeed.
        let freed =
            run.closed().chain(&run.machine_runs).filter_map(MachineRun::terminated_at).max();
        let since = machine_run.progress.since.max(machine_run.replacement.lost_at);
        eval.limit(wait.stay(), since.max(freed.unwrap_or(since)), patience, cause, remedy)
    }

    fn await_join(&self, machine: &Instance) -> Flow {
        let Self { eval, group_rules, .. } = *self;
        let id = &machine.id;
        // If the spec has changed, the replacement is now selected too and is not checked here. A
        // replacement can also be selected because it is a warm pool machine that a person put back
        // in the roll. That one must still be checked before the drain starts.
        if group_rules.run.is_due(id)
            && (group_rules.run.spec.has_changed || self.machine_run.is_taken())
        {
            return Ok(());
        }
        // Karpenter reports on a claim only after its launch, and on a changed pool a moment later.
        if let (Drift::Unknown(why), Some(_), Lifecycle::InService) =
            (&machine.drift, &machine.claim, machine.lifecycle)
        {
            return Wait::on(format!("Karpenter to report on {id}"))
                .detail(format!("Its drift is not known: {why}."))
                .stay();
        }
        if let (Drift::Outdated(reason), _) | (Drift::Unknown(reason), None) =
            (&machine.drift, &machine.claim)
        {
            return Wait::blocked(
                format!("the replacement {id} is not up to date either"),
                format!("It was just launched, but it does not match the group's spec: {reason}."),
            )
            .hold(
                Cause::ReplacementOutdated,
                "Check what the group launches, then retry or abort.",
            );
        }
        if group_rules.run.machines.selected.contains(id) {
            return Wait::blocked(
                format!("the replacement {id} is not up to date either"),
                "It came from the warm pool, and is itself selected for this roll.",
            )
            .hold(Cause::ReplacementOutdated, "Terminate it and retry, or abort.");
        }
        if group_rules.is_serving(machine) {
            return Ok(());
        }
        let failure = validation::machine(group_rules.group, machine, eval.cluster());
        let joins = !eval.roll.driver_settings.cloud_only
            && group_rules.run.selection.role != Role::Bastion;
        let (step, detail) = match eval.cluster().node_of(id) {
            _ if machine.claim.is_some() && machine.lifecycle == Lifecycle::Pending => {
                ("to join", format!("Its NodeClaim has reached {}.", machine.state))
            }
            _ if machine.lifecycle != Lifecycle::InService || machine.powered_off => {
                ("to launch", format!("The cloud shows it as {}.", machine.state))
            }
            None if joins => (
                "to register",
                "It is running, but no Node has its provider ID, address or name.".to_owned(),
            ),
            _ => (
                "to become Ready",
                failure.map_or("A node-critical pod on it is not ready.".to_owned(), |failure| {
                    format!("The {failure}.")
                }),
            ),
        };
        Wait::on(format!("the replacement {id} {step}")).detail(detail).stay()
    }
}
