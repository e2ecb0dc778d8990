//! Simulated long-running operations.

use jiff::SignedDuration;

use super::state::{SimEvent, SimOperation, State, Step};
use crate::{
    fleet::{Fault, FaultKind, Operation, OperationEnd, Poll, PollStyle},
    roll::{Change, GroupChange},
};

impl State {
    /// Starts an operation whose first step runs after `delay`. The group is busy until it ends.
    pub fn begin_operation(
        &mut self,
        group: usize,
        change: &GroupChange,
        delay: SignedDuration,
        step: Step,
    ) -> Change {
        let number = self.operations.len();
        self.groups[group].group.busy = true;
        self.operations.push(SimOperation { group, change: change.clone(), step, end: None });
        self.after(delay, SimEvent::OperationDue(number));
        Change::Begun(Operation {
            url: number.to_string(),
            style: PollStyle::Status,
            retry_after: SignedDuration::from_secs(1),
        })
    }

    pub fn poll(&self, operation: &Operation) -> Poll {
        match operation.url.parse().ok().and_then(|number: usize| self.operations.get(number)) {
            Some(found) => found.end.clone().map_or(Poll::Running(operation.clone()), Poll::Ended),
            None => Poll::Ended(OperationEnd::Forgotten),
        }
    }

    pub fn advance_operation(&mut self, number: usize) {
        let SimOperation { group: index, change, step, end: None } = &self.operations[number]
        else {
            return;
        };
        let (index, change, step) = (*index, change.clone(), *step);
        if let Some(delay) = step(self, index, &change) {
            return self.after(delay, SimEvent::OperationDue(number));
        }
        let group = &mut self.groups[index].group;
        let failure =
            group.launch_failure.clone().filter(|_| matches!(change, GroupChange::Resize { .. }));
        group.busy = false;
        // The step may have chosen the end.
        self.operations[number].end.get_or_insert(match failure {
            Some(failure) => OperationEnd::Failed(Fault::new(FaultKind::Rejected, failure.message)),
            None => OperationEnd::Succeeded,
        });
    }
}
