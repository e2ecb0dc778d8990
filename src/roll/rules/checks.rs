//! Which validation failures block a group, and for how long a roll waits on a check.

use jiff::{SignedDuration, Timestamp};

use super::{Flow, GroupRules, MachineRules, NextAction, Wait, record};
use crate::{
    fleet::{Role, list},
    roll::{Cause, Check, Event, Failure, FailureKind, Goal, MachineRun, Reason, Slot, validate},
};

impl GroupRules<'_> {
    /// Runs one validation pass. Only failures that matter to this group, and to `machine_run` if
    /// given, make it wait.
    pub(super) fn validation_pass(&self, machine_run: Option<&MachineRun>) -> Flow {
        let Self { eval, fleet, run, .. } = *self;
        // A bastion may be needed to repair the cluster, so the cluster does not have to be healthy
        // before a bastion is replaced.
        let before_bastion = run.selection.role == Role::Bastion
            && machine_run.is_none_or(|machine_run| machine_run.terminated_at().is_none());
        if eval.roll.driver_settings.cloud_only || before_bastion {
            return Ok(());
        }
        let failures = eval.failures.get_or_init(|| validate(fleet, eval.cluster()));
        let mut blocking: Vec<_> = failures
            .iter()
            .filter(|each| self.blocks(each, machine_run))
            .map(ToString::to_string)
            .collect();
        if let Some(machine_run) = machine_run {
            if machine_run.gone_at().is_some() || machine_run.soak.lasted.is_some() {
                blocking.extend(self.unrecovered_workloads(machine_run, false));
            }
            let newcomers = machine_run
                .replacement
                .machine
                .iter()
                .chain(machine_run.renewed_at().map(|_| machine_run.id()));
            let nodes = newcomers
                .filter(|id| !run.is_due(id) || *id == machine_run.id())
                .filter_map(|id| eval.cluster().node_of(id));
            blocking.extend(nodes.flat_map(|node| self.new_node_problems(node)));
        }
        if blocking.is_empty() {
            return Ok(());
        }
        Wait::on("the cluster to validate")
            .detail(format!("Failing: {}.", list(blocking, 3)))
            .stay()
    }

    fn blocks(&self, failure: &Failure, machine_run: Option<&MachineRun>) -> bool {
        let Self { eval, fleet, run, group, .. } = *self;
        let is_own = |other: &MachineRun| {
            machine_run.is_some_and(|machine_run| machine_run.id() == other.id())
        };
        if let Some(instance) = &failure.instance {
            let is_checked_elsewhere = eval.roll.machine_runs().any(|(_, other)| {
                (!is_own(other) && other.replacement.machine.as_ref() == Some(instance))
                    || (other.id() == instance && (other.is_taken() || is_own(other)))
            });
            // A reimaged machine is its own replacement, so its failures always block.
            if machine_run.is_some_and(|machine_run| {
                machine_run.id() == instance && machine_run.renewed_at().is_some()
            }) {
                return true;
            }
            let excused = |run: &crate::roll::GroupRun| {
                run.machines.already_failing.contains(instance)
                    || run.machines.unassigned_surge.contains(instance)
            };
            if is_checked_elsewhere
                || failure.is_of_a_launch(fleet)
                || eval.roll.groups.iter().any(excused)
            {
                return false;
            }
        }
        match &failure.group_id {
            None => true,
            Some(id) if !run.selection.includes(id) => {
                fleet.control_plane().any(|other| other.id == *id)
            }
            Some(_) if eval.roll.scope.goal == Goal::DeleteGroup => false,
            // The upgrade may be what repairs the pool, so the pool's failures do not block it.
            Some(_)
                if run.selection.is_delegated()
                    && machine_run.is_none_or(|machine_run| machine_run.renewed_at().is_none()) =>
            {
                false
            }
            Some(_) if failure.kind == FailureKind::InstanceGroup => {
                let others =
                    run.machine_runs.iter().filter(|other| !is_own(other) && other.wants_machine());
                group.shortfall()
                    > others.map(|other| other.weight).sum::<u32>() + run.free_surplus()
            }
            Some(_) => true,
        }
    }

    pub(super) fn drain_timeout(&self) -> SignedDuration {
        self.eval.options().drain_timeout_of(self.run.name())
    }

    /// Applies the check's timeout. When it expires the roll holds, unless a `--fail-on-…=false`
    /// flag overrides the check.
    pub(super) fn with_check_deadline(
        &self,
        flow: Flow,
        since: Timestamp,
        check: Check,
        machine_run: Option<&MachineRun>,
    ) -> Flow {
        let options = self.eval.options();
        let (limit, cause, remedy, holds) = match check {
            Check::Validation => (
                options.validation_timeout(),
                Cause::Validation,
                "Fix the failures and retry, or skip, or abort.",
                options.fail_on_validate_error(),
            ),
            _ => (
                self.drain_timeout(),
                Cause::Drain,
                match flow.as_ref().map_err(|need| &**need) {
                    Err(NextAction::Wait {
                        wait: Wait { reason: Some(Reason::JobRunning), .. },
                        ..
                    }) => {
                        "Retry to wait longer, run again with --evict-jobs, or skip this machine."
                    }
                    Err(NextAction::Wait {
                        wait: Wait { reason: Some(Reason::DoNotDisrupt), .. },
                        ..
                    }) => {
                        "Retry to wait longer, run again with --evict-do-not-disrupt, or skip this machine."
                    }
                    _ => "Fix what blocks the drain and retry, or skip this machine.",
                },
                options.fail_on_drain_error(),
            ),
        };
        let flow = self.eval.limit(flow, since, limit, cause, remedy);
        match flow.as_ref().map_err(|need| &**need) {
            Err(NextAction::Hold { cause: actual, wait, .. }) if *actual == cause && !holds => {
                record(Event::Overridden {
                    group: self.run.name().clone(),
                    instance: machine_run.map(|machine_run| machine_run.id().clone()),
                    check,
                    why: format!("{}. {}", wait.headline, wait.detail),
                    by: self.eval.roll.driver_settings.driver.clone(),
                })
            }
            _ => flow,
        }
    }
}

impl MachineRules<'_> {
    pub(super) fn checked(&self, flow: Flow, check: Check) -> Flow {
        if self.machine_run.progress.waived.contains(&check) {
            return Ok(());
        }
        self.group_rules.with_check_deadline(
            flow,
            self.machine_run.progress.since,
            check,
            Some(self.machine_run),
        )
    }

    /// Waits until the replacement is Ready and validation has passed `--validate-count` times in a
    /// row.
    pub(super) fn await_stable_validation(&self) -> Flow {
        let Self { eval, group_rules, machine_run } = *self;
        let instance = machine_run.id().clone();
        let passes = eval.options().validate_count();
        let counts = passes > 0
            && !eval.roll.driver_settings.cloud_only
            && !machine_run.progress.waived.contains(&Check::Validation);
        let replaced = if matches!(machine_run.slot, Slot::Surplus | Slot::Pool) {
            Ok(())
        } else {
            self.replacement()
        };
        if !counts {
            let passes = || self.check_new_machines().and_then(|()| self.probes_pass());
            return replaced.and_then(|()| self.checked(passes(), Check::Validation));
        }
        let clean = || {
            self.check_new_machines()?;
            group_rules.validation_pass(Some(machine_run))?;
            self.probes_pass()
        };
        let pass = replaced.and_then(|()| self.checked(clean(), Check::Validation));
        match (pass, machine_run.progress.clean_since) {
            (Ok(()), None) => record(Event::ValidationPassed { instance }),
            (Ok(()), Some(since)) => {
                let interval = eval.options().validate_interval();
                let until =
                    since + interval.saturating_mul(i32::try_from(passes - 1).unwrap_or(i32::MAX));
                if eval.now >= until {
                    return if passes > 1 { self.probed_since(until) } else { Ok(()) };
                }
                self.probing(
                    Wait::on(format!("validation to pass {passes} times in a row")).until(until),
                )
            }
            (Err(need), Some(_)) => match *need {
                NextAction::Wait { wait, .. } => record(Event::ValidationFailed {
                    instance,
                    why: format!("{}. {}", wait.headline, wait.detail),
                }),
                _ => Err(need),
            },
            (Err(need), None) => Err(need),
        }
    }
}
