//! One machine's stages: Surge, Drain, Replace, Validate.

use jiff::SignedDuration;

use super::{Flow, MachineRules, NextAction, ReadRequest, Wait, destroy::Destroy, need, record};
use crate::{
    fleet::{Instance, Lifecycle, NodeMarker, Source},
    roll::{
        Cause, Check, Effect, Event, HookPoint, MachineResult, Removal, Slot, Stage,
        approval::{ApprovalState, consent},
        selection::off_limits,
    },
};

/// A `drain` that has listed the cluster this recently knows as much as a test of its watches would show.
const LISTS_ARE_FRESH_FOR: SignedDuration = SignedDuration::from_secs(2);

impl<'a> MachineRules<'a> {
    pub(super) fn advance(&self) -> Flow {
        let machine_run = self.machine_run;
        let instance = machine_run.id().clone();
        if machine_run.dropped.is_some() {
            self.end_dropped_command()?;
        }
        let result = if machine_run.is_delegated() { self.pool_result()? } else { self.result() };
        if let Some(result) = result {
            if machine_run.in_place().is_some_and(|state| state.is_done() && !state.by_command) {
                self.record_boot(false)?;
            }
            let in_flight = |effect: &Effect| matches!(effect, Effect::Cluster { instance, .. } if instance == machine_run.id());
            self.group_rules.idle_unless(
                !self.eval.roll.writes.intents.values().any(|intent| in_flight(&intent.effect)),
            )?;
            return record(Event::MachineEnded { instance, result });
        }
        self.cancel_early_surge()?;
        if let Some(stage) = machine_run.running() {
            match stage {
                Stage::Surge => self.surge()?,
                Stage::Drain => {
                    self.pass_hooks(HookPoint::BeforeDrain)?;
                    self.drain()?;
                    self.pass_hooks(HookPoint::AfterDrain)?;
                    self.soak()?;
                }
                Stage::Replace => self.replace()?,
                Stage::Validate => self.validate()?,
                Stage::Upgrade => {
                    self.pass_hooks(HookPoint::BeforeDrain)?;
                    match self.group_rules.run.selection.eks_update() {
                        Some(to) => self.update_node_group(to)?,
                        None => self.upgrade_pool()?,
                    }
                }
            }
            return record(Event::StageEnded { instance, stage });
        }
        let Some(stage) = machine_run.upcoming() else { return Ok(()) };
        if stage.is_irreversible() {
            self.await_predecessor()?;
        }
        if consent(self.eval.roll, machine_run, stage, self.eval.cluster()) != ApprovalState::Given
        {
            return need(NextAction::Idle);
        }
        self.check_window()?;
        if stage.is_irreversible() && !machine_run.is_taken() && machine_run.slot != Slot::Warm {
            self.ready_to_take()?;
        }
        if matches!(stage, Stage::Surge | Stage::Drain) {
            self.check_forecast(stage)?;
        }
        // This check comes last, because all the checks above run again once the watches are
        // confirmed.
        if stage.is_irreversible() && !machine_run.is_taken() {
            self.confirm_watches(machine_run.opened)?;
        }

        record(Event::StageStarted { instance, stage })
    }

    /// Confirms that the watches are up to date. A stalled watch would keep showing a healthy
    /// cluster, whatever has happened since.
    pub(super) fn confirm_watches(&self, after: u64) -> Flow {
        let eval = self.eval;
        let has_just_listed = self.machine_run.slot == Slot::Drain
            && (eval.world.started..eval.world.started + LISTS_ARE_FRESH_FOR).contains(&eval.now);
        if eval.roll.driver_settings.cloud_only || has_just_listed {
            return Ok(());
        }
        eval.fresh(eval.world.watches.as_ref(), after, Source::Watches, ReadRequest::Watches)
            .map(drop)
    }

    /// Returns the old machine, or `None` once it is terminating or gone.
    pub(super) fn machine(&self) -> Option<&'a Instance> {
        self.group_rules.group.living(self.machine_run.id())
    }

    /// Returns the result of the machine run, or `None` while it still has work to do.
    fn result(&self) -> Option<MachineResult> {
        let machine_run = self.machine_run;
        if machine_run.terminated_at().is_some() {
            let replaced = matches!(machine_run.slot, Slot::Surge | Slot::Unavailable);
            let result = if replaced { MachineResult::Replaced } else { MachineResult::Removed };
            return (machine_run.has_run_through() || machine_run.dropped.is_some())
                .then_some(result);
        }
        if let Some(state) = machine_run.by_command().filter(|state| state.begun) {
            let is_gone = self.machine().is_none() && machine_run.replacement.machine.is_none();
            // The Node may be missing for a while, until it registers again.
            let awaits_node = state.command.is_some() && !state.is_done();
            return match &machine_run.dropped {
                _ if state.is_done()
                    && (machine_run.has_run_through() || machine_run.dropped.is_some()) =>
                {
                    Some(MachineResult::Updated)
                }
                Some(why) => Some(MachineResult::Skipped(why.clone())),
                None => (is_gone && !awaits_node).then_some(MachineResult::Vanished),
            };
        }
        let Some(machine) = self.machine() else { return Some(MachineResult::Vanished) };
        if machine_run.renewed_at().is_some() && machine_run.has_run_through() {
            return Some(MachineResult::Reimaged);
        }
        if machine_run.deferring {
            return Some(MachineResult::Deferred);
        }
        let ours = self.group_rules.run.machines.launched.contains(machine_run.id());
        let objection = match () {
            () if machine_run.removes_surge && !machine_run.replacement.has_surge => {
                Some("someone else shrank the group".to_owned())
            }
            () if machine_run.removes_surge
                && let Some(why) = self.doubt_about_shrinking() =>
            {
                Some(format!(
                    "Karpenter might remove another machine if replicas were lowered, because {why}"
                ))
            }
            () if machine_run.slot == Slot::Warm && machine.lifecycle != Lifecycle::Warm => {
                Some("it left the warm pool; run the roll again".to_owned())
            }
            () => off_limits(machine, self.eval.cluster(), &self.eval.roll.driver_settings)
                .filter(|_| !ours),
        };
        let finished = if machine_run.slot == Slot::Drain {
            MachineResult::Drained
        } else {
            MachineResult::Prepared
        };
        machine_run
            .dropped
            .clone()
            .or(objection)
            .map(MachineResult::Skipped)
            .or(machine_run.has_run_through().then_some(finished))
    }

    fn surge(&self) -> Flow {
        self.request_surge()?;
        self.group_rules.soft_taint()?;
        self.await_stable_validation()
    }

    /// The final checks and preparations before a machine is taken out of service.
    fn ready_to_take(&self) -> Flow {
        if self.machine_run.slot == Slot::Drain {
            return self.check_may_drain();
        }
        if !self.machine_run.is_delegated() {
            self.node()?;
            self.check_command_may_run()?;
            self.check_pool_is_ready()?;
            self.group_rules.suspend_rebalancing()?;
            self.group_rules.soft_taint()?;
            if !self.eval.roll.scope.uses_forecast(&self.eval.roll.driver_settings) {
                self.refuse_unmanaged_pods()?;
            }
            self.check_availability()?;
            self.checked(self.check_new_machines(), Check::Validation)?;
        }
        if self.machine_run.removes_surge || self.eval.options().validate_count() == 0 {
            return Ok(());
        }
        self.checked(self.group_rules.validation_pass(Some(self.machine_run)), Check::Validation)
    }

    fn replace(&self) -> Flow {
        let Self { eval, group_rules, machine_run } = *self;
        if let Some(state) = machine_run.by_command() {
            return self.update_by_command(state);
        }
        let Some(machine) = self.machine() else { return self.await_claim_deletion() };
        if machine_run.terminated_at().is_some() {
            let wait =
                Wait::on(format!("the cloud to begin terminating {}", machine_run.id())).stay();
            let limit = eval.options().validation_timeout();
            return eval.limit(
                wait,
                machine_run.progress.since,
                limit,
                Cause::CallFailed,
                "Check the machine's state in the cloud console.",
            );
        }
        if let Some(reimage) = machine_run.in_place() {
            return self.reimage(machine, reimage);
        }
        // A warm pool machine that has a Node may have gone into service, and then it must not be
        // terminated. Read the group again to find out.
        if machine_run.slot == Slot::Warm
            && self.node()?.is_some_and(|node| !node.has(NodeMarker::Cordon))
        {
            group_rules.await_fresh_read(machine_run.progress.stage_began)?;
        }
        self.drain()?;
        // If the drain has moved Karpenter itself, the old machine stays until that runs again.
        self.await_karpenter()?;
        let shrinks = group_rules.run.draws_on_surplus(machine_run)
            || eval.roll.scope.goal.removes()
            || group_rules.group.is_dynamic_pool();
        let removal = match machine.lifecycle {
            Lifecycle::Warm | Lifecycle::Detached => Removal::Direct,
            _ if shrinks && group_rules.group.is_static_pool() => {
                self.removal_from_static_pool()?
            }
            _ if shrinks => group_rules.home_of(&machine.id).shrink_by(machine.weight)?,
            _ if !group_rules.group.capabilities.replaces_machines() => Removal::Borrow,
            _ => Removal::Refill,
        };
        self.destroy(self.confirm_empty(machine)?, Destroy::Terminate(removal))
    }

    fn validate(&self) -> Flow {
        if self.machine_run.slot == Slot::Drain {
            return self.finish_drain();
        }
        if self.machine_run.in_place().is_some() {
            self.eval.remove_markers(|id, _| id == self.machine_run.id())?;
        }
        self.await_stable_validation()?;
        self.pass_hooks(HookPoint::AfterValidate)?;
        let rest = self.eval.options().interval(self.group_rules.run.selection.role);
        match self.machine_run.gone_at().map(|at| at + rest) {
            Some(until) if self.eval.now < until => {
                let verb = if self.machine_run.terminated_at().is_some() {
                    "terminating"
                } else {
                    "updating"
                };
                Wait::on(format!("the interval after {verb} {}", self.machine_run.id()))
                    .until(until)
                    .stay()
            }
            _ => Ok(()),
        }
    }
}
