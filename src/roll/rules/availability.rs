//! Checking `maxUnavailable` and quorum before a machine is taken out of service.

use std::{collections::BTreeSet, rc::Rc};

use super::{Flow, GroupRules, MachineRules, Wait, tally::Tally};
use crate::{
    fleet::{Instance, InstanceId, Lifecycle, Node, NodeMarker},
    roll::{Cause, Check, Reason, Slot},
};

/// How a machine counts towards those that must stay in service.
enum Standing {
    Serving,
    /// It is Ready, but has not been validated and may be unable to run pods.
    Unproven,
    /// It is not serving, for a reason that does not count against `maxUnavailable`.
    Excused,
    Out,
}

impl GroupRules<'_> {
    /// The cloud's reads can go on showing a machine as launching after its Node has taken pods.
    fn can_hold_pods(&self, machine: &Instance) -> bool {
        let node = self.eval.cluster().node_of(&machine.id);
        let has_joined =
            machine.lifecycle == Lifecycle::Pending && node.is_some_and(Node::is_ready);
        (self.is_serving(machine) || has_joined) && !self.is_starting(&machine.id)
    }

    fn out_of_service(&self) -> BTreeSet<InstanceId> {
        let Self { eval, run, .. } = *self;
        // A skipped machine is back in service only once the roll has uncordoned it and registered
        // it with its load balancers again.
        let markers = eval.roll.cluster_changes.markers.iter();
        let cordons = markers.filter(|((_, marker), _)| *marker == NodeMarker::Cordon);
        // A requested machine is cordoned early, but serves its pods until its own drain.
        cordons
            .map(|(_, marked)| &marked.instance)
            .filter(|id| !eval.requested_and_untaken().any(|requested| requested == *id))
            .chain(run.to_undo.deregistered.iter().map(|(id, _)| id))
            .chain(run.machine_runs.iter().filter(|each| each.is_taken()).map(|each| each.id()))
            .cloned()
            .collect()
    }

    fn standing(&self, machine: &Instance, out: &BTreeSet<InstanceId>) -> Standing {
        let (Self { eval, run, group, .. }, id) = (*self, &machine.id);
        if !self.is_serving(machine) {
            let was_failing = run.machines.already_failing.contains(id)
                && !run.machines.launched.contains(id)
                && self.disruption_of(machine).is_none();
            let is_others_launch = group.is_launching(machine) && !self.may_be_ours(machine);
            return if was_failing || is_others_launch { Standing::Excused } else { Standing::Out };
        }
        let reimage = run.reimage_of(id);
        let is_half_updated = reimage.is_some_and(|state| state.by_command && !state.is_done())
            && eval.cluster().node_of(id).is_some_and(|node| node.has(NodeMarker::Cordon));
        let is_new_and_lacking = || {
            (run.machines.launched.contains(id) || reimage.is_some())
                && !run.is_due(id)
                && !self.missing_for_pods(id).is_empty()
        };
        if out.contains(id) || is_half_updated {
            Standing::Out
        } else if !run.machines.validated.contains(id)
            && (self.is_starting(id) || is_new_and_lacking())
        {
            Standing::Unproven
        } else {
            Standing::Serving
        }
    }

    /// The group is counted once in an evaluation, however many of its machines are in progress.
    fn tally(&self) -> Rc<Tally> {
        let count = || {
            let mut tally = Tally { heaviest: 1, out: self.out_of_service(), ..Tally::default() };
            for machine in self.group.all_living() {
                tally.heaviest = tally.heaviest.max(machine.weight);
                match self.standing(machine, &tally.out) {
                    Standing::Serving => tally.serving += machine.weight,
                    Standing::Unproven => tally.unproven += machine.weight,
                    Standing::Excused => tally.excused += machine.weight,
                    Standing::Out => {}
                }
            }
            Rc::new(tally)
        };
        self.eval.tallies.borrow_mut().entry(self.group.id.clone()).or_insert_with(count).clone()
    }
}

impl MachineRules<'_> {
    /// Continues only if the group and the control plane have enough healthy machines without this
    /// one.
    pub(super) fn check_availability(&self) -> Flow {
        if matches!(self.machine_run.slot, Slot::Warm | Slot::Drain) {
            return Ok(());
        }
        if self.machine_run.slot == Slot::Surge {
            self.request_surge()?;
            self.replacement()?;
            // The first replacement may have been lost after the drain started. Validate the
            // machine that took its place.
            let is_untried = |id| !self.group_rules.run.machines.validated.contains(id);
            if self.machine_run.is_taken()
                && self.machine_run.replacement.machine.as_ref().is_some_and(is_untried)
            {
                self.checked(self.check_new_machines(), Check::Validation)?;
            }
        }
        let limit = self.eval.options().validation_timeout();
        let remedy = "Repair the failing machines and retry, or abort.";
        // A machine that has left the roll returns to service only once no write with a lost reply
        // can undo that. The timeout does not start before then.
        let since = self.machine_run.progress.since.max(self.eval.roll.writes.lost_expire);
        self.eval.limit(
            self.quorum().and_then(|()| self.keep_max_unavailable()),
            since,
            limit,
            Cause::NoRoom,
            remedy,
        )
    }

    /// Waits until taking this machine out of service stays within `maxUnavailable`. It counts the
    /// machines that are really in service, and does not rely on the slots of the machine runs.
    fn keep_max_unavailable(&self) -> Flow {
        let Self { eval, group_rules, machine_run } = *self;
        let GroupRules { run, group, .. } = group_rules;
        let already_out = self.machine().is_none_or(|each| !group_rules.can_hold_pods(each));
        // This group does not replace failed machines. The Node is already drained, so continue:
        // waiting would not restore capacity.
        let must_finish = !group.capabilities.replaces_machines()
            && machine_run.slot == Slot::Unavailable
            && machine_run.drain.emptied_at.is_some();
        if already_out || must_finish || eval.roll.scope.goal.removes() {
            return Ok(());
        }
        let Tally { excused, heaviest, .. } = *group_rules.tally();
        let serving = self.serving_without_this_machine();
        let wanted = group_rules.size_without_roll();
        // Until a canary has passed, only one machine may be unavailable, even if the canary's
        // validation was skipped. If several are already out of service, a canary must have passed
        // earlier, so they continue even if someone has removed that canary since.
        let taken = run.machine_runs.iter().filter(|other| other.is_taken()).count();
        let is_proven = group_rules.canary_passed()
            || (machine_run.is_taken() && taken > 1 && !run.spec.has_changed);
        let most_out = if is_proven { u32::MAX } else { 1 };
        // A drain that began with no surge goes on, even if the canary has been lost since.
        let goes_on = group.is_dynamic_pool()
            && machine_run.slot == Slot::Surplus
            && !machine_run.removes_surge
            && machine_run.is_taken();
        let unavailable = group_rules.allowance().unavailable.max(goes_on.into());
        let needed = wanted
            .saturating_sub(excused)
            .saturating_sub(unavailable.min(most_out).saturating_mul(heaviest));
        if serving >= needed {
            return Ok(());
        }
        Wait::blocked(
            format!("cannot take {} out of service yet", machine_run.id()),
            format!("To stay within maxUnavailable, {} must keep {needed} of {wanted} in service, but would have {serving}.{}", run.name(), group_rules.describe_disruptions()),
        )
        .because(Reason::MaxUnavailable)
        .stay()
    }

    fn serving_without_this_machine(&self) -> u32 {
        let Self { group_rules, machine_run, .. } = *self;
        let tally = group_rules.tally();
        let trusts_all = machine_run.progress.waived.contains(&Check::Validation);
        let standing_of = |id| {
            let machine = group_rules.group.living(id)?;
            Some((group_rules.standing(machine, &tally.out), machine.weight))
        };
        let own = match standing_of(machine_run.id()) {
            Some((Standing::Serving, weight)) => weight,
            Some((Standing::Unproven, weight)) if trusts_all => weight,
            _ => 0,
        };
        // This run checks its own replacement.
        let replacement = machine_run.replacement.machine.as_ref();
        let trusted = match replacement.filter(|id| *id != machine_run.id()).and_then(standing_of) {
            _ if trusts_all => tally.unproven,
            Some((Standing::Unproven, weight)) => weight,
            _ => 0,
        };
        tally.serving + trusted - own
    }
}
