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
        index: usize,
        change: &GroupChange,
        delay: SignedDuration,
        step: Step,
    ) -> Change {
        let number = self.operations.len();
        self.groups[index].group.busy = true;
        let group = self.groups[index].group.id.clone();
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
        let SimOperation { group: id, change, step, end: None } = &self.operations[number] else {
            return;
        };
        let (change, step) = (change.clone(), *step);
        let Some(index) = self.groups.iter().position(|each| each.group.id == *id) else {
            let gone = Fault::new(FaultKind::NotFound, format!("{id} was deleted"));
            self.operations[number].end = Some(OperationEnd::Failed(gone));
            return;
        };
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

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::sim::Scenario;

    #[test]
    fn an_operation_stays_with_its_group_when_an_earlier_group_is_deleted() {
        let text =
            "{groups: [{name: a, kind: uniform, size: 0}, {name: b, kind: uniform, size: 1}]}";
        let scenario =
            crate::yaml::parse::<Scenario>("scenario", text.as_bytes()).unwrap().remove(0);
        let mut state = State::new(scenario, 1, Timestamp::UNIX_EPOCH);
        let [a, b] = [0, 1].map(|index: usize| state.groups[index].group.reference());
        let instance = state.groups[1].group.instances[0].id.clone();
        state.change_group(&b, &GroupChange::ApplyModel { instance: instance.clone() }).unwrap();
        state.change_group(&a, &GroupChange::DeleteGroup).unwrap();
        state.advance_operation(0);
        assert!(state.groups[0].model_applied.contains(&instance) && !state.groups[0].group.busy);
    }
}
