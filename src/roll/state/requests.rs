//! How `drain` and `replace` requests join a roll, and how far they have come.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    Certainty, OwnChange, Roll,
    group::{GroupPhase, GroupRun},
    machine_run::MachineRun,
    request_records::{AddedDrain, RequestState},
};
use crate::{
    fleet::{InstanceId, NodeMarker, NodeRef},
    roll::{
        Cause, Goal, GroupSelection, MachineResult, Options, SelectedMachine, SkippedMachine,
        request::RequestId,
    },
};

impl Roll {
    /// `None` until a driver has recorded the request.
    pub fn request_state(&self, request: RequestId) -> Option<RequestState> {
        let machines = match self.requests.answers.get(&request)? {
            Ok(machines) => machines,
            Err(why) => return Some(RequestState::Refused(why.clone())),
        };
        let is_open = |id| self.groups.iter().any(|run| run.is_due(id) || run.is_set_aside(id));
        if machines.iter().any(is_open) {
            return Some(RequestState::InProgress);
        }
        let failure = |id: &InstanceId| {
            let last = self.closed_machine_runs().filter(|each| each.id() == id).last();
            match (
                self.skipped.iter().find(|left| left.instance == *id),
                last.and_then(|it| it.result.as_ref()),
            ) {
                (Some(SkippedMachine { reason, .. }), _)
                | (_, Some(MachineResult::Skipped(reason))) => Some(format!("{id}: {reason}")),
                _ => None,
            }
        };
        Some(RequestState::Ended(machines.iter().filter_map(failure).collect()))
    }

    /// The options that apply to this machine.
    pub fn options_for(&self, machine: &InstanceId) -> &Options {
        self.requests.drains.get(machine).map_or(self.options(), |drain| &drain.options)
    }

    pub fn is_added_drain(&self, machine: &InstanceId) -> bool {
        self.requests.drains.contains_key(machine)
    }

    /// True if a hold or a pause stops the work on this machine, or on the whole roll for `None`.
    pub fn is_stopped_for(&self, machine: Option<&InstanceId>) -> bool {
        match machine.and_then(|id| self.requests.drains.get(id)) {
            Some(drain) => {
                (self.paused_by.is_some() && drain.was_paused_since)
                    || self.hold.as_ref().is_some_and(|hold| hold.cause == Cause::Journal)
            }
            None => self.hold.is_some() || self.paused_by.is_some(),
        }
    }

    /// The group of drained Nodes, unless it has ended.
    pub fn open_drains(&self) -> Option<&GroupRun> {
        self.groups.iter().find(|run| run.selection.is_drain() && run.phase != GroupPhase::Done)
    }

    fn added_drains_due(&self) -> impl Iterator<Item = &AddedDrain> {
        let is_due = |id| self.open_drains().is_some_and(|run| run.is_due(id));
        self.requests.drains.iter().filter(move |(id, _)| is_due(id)).map(|(_, drain)| drain)
    }

    /// True if the roll is paused, and no drain that was asked for since is running.
    pub fn is_wholly_paused(&self) -> bool {
        self.paused_by.is_some() && self.added_drains_due().all(|drain| drain.was_paused_since)
    }

    /// True while a drain that has joined the roll can go on, even if the roll is on hold.
    pub fn has_drain_running(&self) -> bool {
        self.open_drains().is_some_and(|run| {
            self.requests.drains.keys().any(|id| run.is_due(id) && !self.is_stopped_for(Some(id)))
        })
    }

    pub fn has_open_request(&self) -> bool {
        self.added_drains_due().next().is_some()
            || self.groups.iter().any(GroupRun::has_open_request)
    }

    /// The groups that count towards the roll's progress. A drain that joined another roll does not.
    pub fn own_groups(&self) -> impl Iterator<Item = &GroupRun> {
        self.groups.iter().filter(|run| !run.selection.is_drain() || self.scope.goal == Goal::Drain)
    }

    pub(super) fn add_request(
        &mut self,
        request: RequestId,
        groups: &[GroupSelection],
        options: Option<&Options>,
        now: Timestamp,
    ) {
        let machines =
            || groups.iter().flat_map(|part| &part.machines).map(|each| each.instance.clone());
        // A request with no groups of its own has started this roll.
        let whole_roll =
            self.groups.iter().filter(|_| groups.is_empty()).flat_map(GroupRun::waiting);
        self.requests.answers.insert(
            request,
            Ok(machines().chain(whole_roll.map(|each| each.instance.clone())).collect()),
        );
        if let Some(options) = options {
            let drain = AddedDrain { options: Arc::new(options.clone()), was_paused_since: false };
            self.requests.drains.extend(machines().map(|id| (id, drain.clone())));
        }
        machines().for_each(|id| self.forget_skip(&id));
        for part in groups {
            if !part.is_drain() {
                // Their slots go to the requested machine.
                self.groups
                    .iter_mut()
                    .filter(|run| !run.selection.is_drain())
                    .for_each(|run| run.requeue(MachineRun::is_unbegun));
                if self.hold.as_ref().is_some_and(|hold| hold.cause == Cause::Window) {
                    self.clear_hold(now);
                }
            }
            match self.groups.iter_mut().find(|run| run.selection.group.id == part.group.id) {
                Some(run) => {
                    part.machines.iter().for_each(|machine| run.add_requested(machine, now))
                }
                None => self.groups.push(GroupRun::new(part.clone(), now).narrow(true)),
            }
        }
    }

    pub(super) fn adopt_cordons(&mut self, cordoned: &[(InstanceId, NodeRef)]) {
        for (instance, node) in cordoned {
            let own = OwnChange { instance: instance.clone(), certainty: Certainty::Placed };
            self.cluster_changes.markers.entry((node.clone(), NodeMarker::Cordon)).or_insert(own);
        }
    }

    fn forget_skip(&mut self, machine: &InstanceId) {
        while let Some(index) = self.skipped.iter().position(|left| left.instance == *machine) {
            self.skipped.remove(index);
            self.baseline.skipped -= usize::from(index < self.baseline.skipped);
        }
    }
}

impl GroupRun {
    pub fn has_waiting_request(&self) -> bool {
        self.waiting().any(|each| each.requested)
    }

    pub fn has_open_request(&self) -> bool {
        self.has_waiting_request() || self.machine_runs.iter().any(|each| each.selected.requested)
    }

    fn add_requested(&mut self, machine: &SelectedMachine, now: Timestamp) {
        let id = &machine.instance;
        self.serves_request |= machine.requested;
        let is_closing =
            self.dropped || (self.phase != GroupPhase::Queued && self.queue.due.is_empty());
        self.queue.due.retain(|each| each.instance != *id);
        self.queue.deferred.retain(|each| each.instance != *id);
        self.queue.parked.retain(|each| each.instance != *id);
        self.machines.selected.insert(id.clone());
        self.machines.already_failing.extend(machine.unhealthy.then(|| id.clone()));
        let after_earlier_requests =
            self.queue.due.iter().take_while(|each| each.requested).count();
        match self.machine_runs.iter_mut().find(|each| each.id() == id) {
            Some(in_progress) if in_progress.dropped.is_none() => {
                in_progress.selected.requested = machine.requested;
                in_progress.progress.since = now;
            }
            _ if self.selection.is_drain() => {
                self.queue.due.push_back(machine.clone());
                self.dropped = false;
                if self.phase == GroupPhase::Done {
                    self.phase = GroupPhase::Queued;
                }
            }
            None if !is_closing => self.queue.due.insert(after_earlier_requests, machine.clone()),
            // The clean-up of the group or the machine may have started, and must not be interrupted.
            // The machine waits in `parked` until the group starts again.
            _ => {
                self.park();
                self.queue.parked.insert(0, machine.clone());
                self.is_narrow |= self.phase == GroupPhase::Done;
                if matches!(self.phase, GroupPhase::Done | GroupPhase::Queued) {
                    self.unpark();
                }
            }
        }
    }
}
