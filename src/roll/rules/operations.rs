//! Long-running operations: writes that a backend accepts at once and completes later.

use jiff::SignedDuration;

use super::{Evaluation, Flow, GroupRules, NextAction, ReadRequest, Wait, need, record};
use crate::{
    fleet::{BackendId, Group, Lifecycle, Operation, Poll, Source},
    roll::{Cause, Effect, Event, GroupChange, GroupRun, state::Intent},
};

const STUCK: &str = "Check the group's activity log. Retry to wait longer.";

impl Evaluation<'_> {
    /// The timeout for an operation, or zero for none. It includes the group's terminate
    /// notification delay, which makes every deletion take longer, whoever requested it.
    fn operation_timeout(&self, run: &GroupRun) -> SignedDuration {
        let group = self.world.fleet.as_ref().and_then(|it| it.group(&run.selection.group.id));
        match self.options().validation_timeout() {
            timeout if timeout.is_zero() => timeout,
            timeout => timeout + group.map(|group| group.deletion_delay).unwrap_or_default(),
        }
    }

    pub(super) fn await_operation(
        &self,
        backend: BackendId,
        run: &GroupRun,
        seq: u64,
        intent: &Intent,
        accepted: &Operation,
    ) -> Flow {
        let (operation, polled_at) =
            match self.world.operations.get(&seq).map(|poll| (&poll.value, poll.at)) {
                Some((Poll::Ended(end), _)) => {
                    return record(Event::OperationEnded { intent: seq, end: end.clone() });
                }
                Some((Poll::Running(operation), at)) => (operation, at),
                None => (accepted, intent.at),
            };
        let read_request = ReadRequest::Operation(backend, seq, operation.clone());
        if let Some(problem) = self.world.source_errors.get(&Source::Operation(backend)) {
            return self.source_failed(Source::Operation(backend), problem, Some(read_request));
        }
        let due = polled_at + operation.retry_after;
        let wait = match self.follow_pool(run)? {
            Some(wait) => wait,
            None => Wait::on(format!("{backend} to {}", intent.effect)),
        };
        let flow = match self.now >= due {
            true => need(NextAction::Wait { wait, meanwhile: Some(read_request) }),
            false => wait.recheck(due).stay(),
        };
        // A delegated group's controller has its own timeouts, and may take hours.
        if run.selection.is_delegated() {
            return flow;
        }
        self.limit(flow, intent.at, self.operation_timeout(run), Cause::CallFailed, STUCK)
    }

    /// Waits until the backend has finished working on the group. Before then, a read cannot show
    /// the outcome of a write whose operation can no longer be polled.
    pub(super) fn await_idle_group(
        &self,
        run: &GroupRun,
        group: Option<&Group>,
        change: &GroupChange,
        intent: &Intent,
    ) -> Flow {
        let Some(group) = group.filter(|group| {
            group.capabilities.one_write_at_a_time && !run.selection.is_delegated()
        }) else {
            return Ok(());
        };
        let machine = change.instance().and_then(|id| group.instance(id));
        if !group.busy
            && !machine.is_some_and(|each| each.busy || each.lifecycle == Lifecycle::Terminating)
        {
            return Ok(());
        }
        let wait =
            Wait::on(format!("{} to finish its work on {}", group.backend, run.name())).stay();
        self.limit(wait, intent.at, self.operation_timeout(run), Cause::CallFailed, STUCK)
    }

    pub(super) fn report_failure(&self, backend: BackendId, run: &GroupRun) -> Flow {
        // An upgrade that this roll aborted ends as cancelled, which is not a failure to report.
        let Some((change, fault)) =
            run.writes.failed.as_ref().filter(|_| !run.delegated.was_aborted)
        else {
            return Ok(());
        };
        let effect = Effect::Group { group: run.last_written().clone(), change: change.clone() };
        if run.selection.eks_update().is_some() {
            return self.report_failed_update(run, &effect, fault);
        }
        Wait::blocked(
            format!("{backend} could not {effect}"),
            format!("The cloud says: {}", fault.message),
        )
        .hold(Cause::OperationFailed, "Fix the cause and retry, or skip, or abort.")
    }
}

impl GroupRules<'_> {
    /// Waits for an operation that someone else started. With overprovisioning, a scale set that is
    /// scaling out lists extra machines that it will delete again.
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
        let wait =
            Wait::on(format!("{} to finish another operation on {}", group.backend, run.name()))
                .stay();
        eval.limit(wait, since, eval.operation_timeout(run), Cause::GroupUnfit, STUCK)
    }

    /// Asks for replacements in a group that does not replace terminated machines by itself.
    pub(super) fn restore_capacity(&self) -> Flow {
        let Self { run, group, .. } = *self;
        if group.capabilities.replaces_machines() {
            return Ok(());
        }
        // The next machine may get the same name as the terminated one, and must not reuse its
        // Node.
        self.delete_dead_nodes()?;
        match run.capacity.owed {
            0 => Ok(()),
            _ if !group.capabilities.has_target() => self.create_owed_machine(),
            owed => {
                self.change(GroupChange::Resize { from: group.target, to: group.target + owed })
            }
        }
    }
}
