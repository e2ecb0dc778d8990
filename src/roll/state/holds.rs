//! Updates the state of a roll when a hold begins, and when it is answered.

use jiff::Timestamp;

use super::{Certainty, MachineRun, Roll, Work};
use crate::{
    fleet::UpdateStep,
    roll::{Cause, Goal, Hold, Reason},
};

impl Roll {
    pub(super) fn clear_hold(&mut self, now: Timestamp) {
        let (held, reason) =
            self.hold.take().map_or((None, None), |hold| (hold.group, hold.reason));
        if let (Some(group), Some(Reason::MachinesVanished)) = (&held, reason) {
            self.with_group(group, |run| run.capacity.losses_answered = now);
        }
        self.clock_from = now;
        self.writes.failed_attempts.clear();
        self.open_machine_runs().for_each(MachineRun::forget_approvals_and_checks);
        for run in &mut self.groups {
            run.spec.review_due = self.scope.goal == Goal::Update;
            if held.as_ref().is_none_or(|group| group == run.name()) {
                run.waits_from = now;
            }
        }
    }

    pub(super) fn hold(&mut self, hold: &Hold) {
        if let (Some(Reason::Command), Some(instance)) = (hold.reason, &hold.instance) {
            self.note_failure_reported(instance);
        }
        if let (Some(Reason::Unfenced), Cause::GroupUnfit, Some(group)) =
            (hold.reason, hold.cause, &hold.group)
        {
            self.with_group(group, |run| run.to_undo.lost_budget = true);
        }
        match (hold.cause, &hold.group) {
            (Cause::LaunchFailed { at }, Some(group)) => {
                self.with_group(group, |run| run.capacity.failures_seen = at)
            }
            (Cause::OperationFailed, Some(group)) => self.with_group(group, |run| {
                run.writes.failed = None;
                (run.delegated.unanswered, run.delegated.phases) = (None, Vec::new());
                run.delegated.steps.retain(|_, (step, _)| *step != UpdateStep::Draining);
                for machine_run in run.machine_runs.iter_mut().filter(|each| each.is_delegated()) {
                    machine_run.work = Work::Delegated { upgraded_at: None };
                }
            }),
            // Someone has changed the Node, so check every cordon, taint, label and annotation
            // again, and restore those that are missing.
            (Cause::NodeChanged, _) => {
                self.cluster_changes.foreign_markers.clear();
                self.cluster_changes
                    .markers
                    .values_mut()
                    .for_each(|marker| marker.certainty = Certainty::Perhaps);
            }
            (Cause::Ambiguous, Some(group)) => {
                let run = self.groups.iter().find(|run| run.name() == group);
                self.writes.intents.values_mut().for_each(|intent| {
                    intent.queried |= run.is_some_and(|run| run.is_target_of(&intent.effect))
                });
            }
            _ => {}
        }
        if let Some((group, caution)) = hold.group.as_ref().zip(hold.caution.clone()) {
            self.with_group(group, |run| run.spec.caution = Some(caution));
        }
        self.hold = Some(hold.clone());
    }
}
