//! Writes that Azure carries out in its own time. A set has one at a time, and waits for it.

use jiff::SignedDuration;

use super::{Evaluation, Flow, GroupRules, Need, ReadRequest, Wait, need, record};
use crate::{
    fleet::{Group, Lifecycle, Operation, Poll, Source},
    roll::{Cause, CloudChange, Effect, Event, GroupRun, state::Intent},
};

const STUCK: &str = "Look at the set's activity log in Azure. Retry goes on waiting.";

impl Evaluation<'_> {
    /// A terminate notification adds its time to a deletion, ours or another's. Zero is no limit.
    fn operation_timeout(&self, run: &GroupRun) -> SignedDuration {
        let group =
            self.world.fleet.as_ref().and_then(|it| it.value.group(&run.selection.group.id));
        match self.options().validation_timeout() {
            timeout if timeout.is_zero() => timeout,
            timeout => timeout + group.map(|group| group.deletion_delay).unwrap_or_default(),
        }
    }

    pub(super) fn await_operation(
        &self,
        run: &GroupRun,
        seq: u64,
        intent: &Intent,
        accepted: &Operation,
    ) -> Flow {
        let (operation, heard) =
            match self.world.operations.get(&seq).map(|poll| (&poll.value, poll.at)) {
                Some((Poll::Ended(end), _)) => {
                    return record(Event::OperationEnded { intent: seq, end: end.clone() });
                }
                Some((Poll::Running(operation), at)) => (operation, at),
                None => (accepted, intent.at),
            };
        let read_request = ReadRequest::Operation(seq, operation.clone());
        if let Some(problem) = self.world.source_errors.get(&Source::Operation) {
            return self.source_failed(Source::Operation, problem, Some(read_request));
        }
        let due = heard + operation.retry_after;
        let wait = match self.follow_pool(run)? {
            Some(wait) => wait,
            None => Wait::on(format!("Azure to {}", intent.effect)),
        };
        let flow = match self.now >= due {
            true => need(Need::Wait { wait, meanwhile: Some(read_request) }),
            false => wait.recheck(due).stay(),
        };
        // AKS has timeouts of its own, and takes about ten minutes a machine.
        if run.selection.upgrade.is_some() {
            return flow;
        }
        self.limit(flow, intent.at, self.operation_timeout(run), Cause::CallFailed, STUCK)
    }

    /// A write whose operation we lost sight of cannot be judged while Azure may still be at it.
    pub(super) fn await_idle_group(
        &self,
        run: &GroupRun,
        group: Option<&Group>,
        change: &CloudChange,
        intent: &Intent,
    ) -> Flow {
        let Some(group) =
            group.filter(|group| group.is_scale_set() && run.selection.upgrade.is_none())
        else {
            return Ok(());
        };
        let machine = change.instance().and_then(|id| group.instance(id));
        if !group.busy
            && !machine.is_some_and(|each| each.busy || each.lifecycle == Lifecycle::Terminating)
        {
            return Ok(());
        }
        let wait = Wait::on(format!("Azure to finish its work on {}", run.name())).stay();
        self.limit(wait, intent.at, self.operation_timeout(run), Cause::CallFailed, STUCK)
    }

    pub(super) fn report_failure(&self, run: &GroupRun) -> Flow {
        // An upgrade that we aborted ends as cancelled.
        let Some((change, fault)) =
            run.writes.failed.as_ref().filter(|_| !run.delegated.was_aborted)
        else {
            return Ok(());
        };
        let effect = Effect::Cloud { group: run.selection.group.clone(), change: change.clone() };
        Wait::blocked(format!("Azure could not {effect}"), format!("It says: {}", fault.message))
            .hold(Cause::OperationFailed, "Correct that and retry; or skip, or abort.")
    }
}

impl GroupRules<'_> {
    /// With overprovisioning, a set that is scaling out lists machines that will not stay.
    pub(super) fn await_others_operation(&self) -> Flow {
        let Self { eval, run, group, .. } = *self;
        if !group.busy {
            return Ok(());
        }
        let since = run
            .machine_runs
            .iter()
            .map(|machine_run| machine_run.progress.since)
            .fold(run.since, Ord::max);
        let wait = Wait::on(format!("Azure to finish another operation on {}", run.name())).stay();
        eval.limit(wait, since, eval.operation_timeout(run), Cause::GroupUnfit, STUCK)
    }

    /// Nothing replaces a machine that is deleted from a scale set, until we raise the capacity.
    pub(super) fn restore_capacity(&self) -> Flow {
        let Self { run, group, .. } = *self;
        if !group.is_scale_set() {
            return Ok(());
        }
        // The next machine may get the dead one's name, and must not find its Node.
        self.delete_dead_nodes()?;
        match run.capacity.owed {
            0 => Ok(()),
            owed => {
                self.change(CloudChange::Resize { from: group.target, to: group.target + owed })
            }
        }
    }
}
