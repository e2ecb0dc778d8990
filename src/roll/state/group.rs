//! The state of one group during a roll.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use foldhash::HashSet;
use jiff::Timestamp;

use super::{InPlaceState, MachineRun};
use crate::{
    fleet::{
        Balancer, Fault, GroupName, GroupRef, InstanceId, NodeName, Process, Template, UpdatePhase,
        UpdateStep,
    },
    roll::{
        Effect, GroupChange, GroupSelection, GroupSizes, Limit, MachineNeeds, PoolStep,
        SelectedMachine,
    },
};

#[derive(Clone, Debug)]
pub struct GroupRun {
    /// The group's selection. Its `machines` list is empty, because they were moved to `queue`.
    pub selection: GroupSelection,
    pub phase: GroupPhase,
    /// When the group last made progress.
    pub since: Timestamp,
    /// The start time for waits until the cloud or a Node shows a change. Answering another group's
    /// hold does not reset it, because that group may be unable to continue until this one does.
    pub waits_from: Timestamp,
    pub queue: Queue,
    /// The machines in progress.
    pub machine_runs: Vec<MachineRun>,
    /// The runs that have ended. Each is an `Arc`, because every snapshot copies the state.
    closed: Vec<Arc<MachineRun>>,
    /// Each machine's indexes in `closed`.
    closed_at: BTreeSet<(InstanceId, usize)>,
    /// True once a machine has been started in place. It spares other groups a lookup for each machine.
    pub(super) works_in_place: bool,
    pub machines: Machines,
    pub capacity: Capacity,
    pub to_undo: ChangesToUndo,
    pub writes: GroupWrites,
    pub spec: SpecState,
    pub delegated: DelegatedRun,
    /// The sizes that a hand-over has left its two groups with.
    pub sizes_left: Vec<GroupSizes>,
    /// True if `--fail-on-validate-error=false` has overridden the validation that runs before the
    /// group starts.
    pub check_waived: bool,
    /// True if a person has skipped the rest of the group, or aborted the roll.
    pub dropped: bool,
    /// True if only some of its machines were chosen, so a change of spec must not add the others.
    pub is_narrow: bool,
    /// True if `replace` has asked for one of its machines since the present driver took over.
    pub serves_request: bool,
    /// True if the group began only for `replace`. Its other machines then wait for their own turn.
    pub began_for_request: bool,
    /// The template to delete after the group, with `delete group`.
    pub template: Option<Template>,
    pub deleted: bool,
}

/// The selected machines that are not in progress yet.
#[derive(Clone, Debug, Default)]
pub struct Queue {
    pub due: VecDeque<SelectedMachine>,
    /// These are tried again once `due` is empty.
    pub deferred: Vec<SelectedMachine>,
    /// These wait until the group starts again: in the next window, or after its clean-up.
    pub parked: Vec<SelectedMachine>,
}

/// What the roll knows about each of the group's machines. The sets that can be as large as the group are hashed,
/// because the rules look up every machine in them. No decision may depend on their order.
#[derive(Clone, Debug, Default)]
pub struct Machines {
    /// Every machine that has been selected and is not updated yet, including skipped ones.
    pub selected: HashSet<InstanceId>,
    /// Machines that this roll launched or reimaged, and has validated.
    pub validated: HashSet<InstanceId>,
    /// Selected machines that were already failing, so their failures do not block validation.
    pub already_failing: BTreeSet<InstanceId>,
    /// Every machine that the journal has a record of.
    pub known: HashSet<InstanceId>,
    /// Machines that the rules added to the selection after the start.
    pub added: Vec<SelectedMachine>,
    /// Machines that joined during the roll.
    pub launched: HashSet<InstanceId>,
    /// Surge machines that are not the replacement of any machine yet.
    pub unassigned_surge: BTreeSet<InstanceId>,
    /// The machines that this roll has created with `SurgeBy::CreateMachine`, by name.
    pub created: BTreeMap<String, Creation>,
    /// The machines that the journal says Karpenter is removing.
    pub disrupted: BTreeSet<InstanceId>,
}

#[derive(Clone, Debug)]
pub struct Creation {
    /// The machine that it was made to replace.
    pub like: InstanceId,
    pub needs: Option<Box<MachineNeeds>>,
}

/// The group's size, and how much of it is due to this roll. Sizes are in capacity units.
#[derive(Clone, Debug, Default)]
pub struct Capacity {
    /// The target size according to the journal's records.
    pub target: u32,
    /// Capacity that this roll added and has not removed yet.
    pub surplus: u32,
    /// How much was taken from `surplus` when someone else last lowered the target.
    pub(super) surplus_cut: u32,
    /// Surge machines that a person skipped, minus the reductions of the target since then.
    pub kept_surge: u32,
    /// Capacity that this roll's terminations took from a group that does not replace machines by
    /// itself. The roll must still add it back.
    pub owed: u32,
    /// A lower surge that a person has chosen as a remedy.
    pub surge_cap: Option<u32>,
    /// True if capacity has been requested that no machine run needs any more.
    pub withdrawing: bool,
    /// When this roll last wrote the target size or a limit. `None` if someone else has changed the
    /// target size since.
    pub resized_at: Option<Timestamp>,
    /// A person has answered a hold about the machines that the group lost up to this time.
    pub losses_answered: Timestamp,
    /// Launch failures up to this time have been reported, or are from before the roll.
    pub failures_seen: Timestamp,
}

/// The temporary changes that clean-up reverses.
#[derive(Clone, Debug, Default)]
pub struct ChangesToUndo {
    /// Each limit that this roll changed: its original value, and the value that the roll wrote.
    pub limits: BTreeMap<Limit, (u32, u32)>,
    pub suspended: BTreeSet<Process>,
    /// In a hand-over, the processes that this roll has suspended on the sibling.
    pub suspended_on_sibling: BTreeSet<Process>,
    /// True if a hold has reported that someone removed the budget of 0 nodes, so it may be added again.
    pub lost_budget: bool,
    pub detached: BTreeSet<InstanceId>,
    pub deregistered: BTreeSet<(InstanceId, Balancer)>,
    /// True if the zones were balanced at the start, so clean-up must leave them balanced.
    pub was_balanced: bool,
    /// True if a machine was added to the selection after the start. Clean-up adds a machine to
    /// balance the zones only once.
    pub was_added_to: bool,
}

#[derive(Clone, Debug, Default)]
pub struct GroupWrites {
    /// Only a read that began after the record with this number may be used. An earlier read may
    /// not show the latest write, or may be from before a wait for a person.
    pub read_after: u64,
    /// The last write that succeeded.
    pub last: Option<(GroupChange, Timestamp)>,
    /// An operation that failed. It is cleared once a hold has reported it.
    pub failed: Option<(GroupChange, Fault)>,
    /// True if the latest write was for the sibling of a hand-over.
    pub was_for_sibling: bool,
}

/// Changes during the roll to what the group launches.
#[derive(Clone, Debug, Default)]
pub struct SpecState {
    /// True if the selection must be checked against the fleet again, for example after a hold.
    pub review_due: bool,
    /// True if the roll now updates to a different spec than it began with.
    pub has_changed: bool,
    /// The rollback that a person has asked for, until it is written.
    pub rollback: Option<GroupChange>,
    /// A warning that is shown from a failed canary until the group's spec changes.
    pub caution: Option<String>,
    /// Set once the rollback is written.
    pub rolled_back: Option<RolledBack>,
}

#[derive(Clone, Debug)]
pub struct RolledBack {
    /// The label of the spec that the roll gave up.
    pub from: String,
    pub template: Template,
    pub version: Option<i64>,
    /// How many selected machines run the former spec, and so left the roll without their update.
    pub not_updated: usize,
}

/// What has been seen of a group that its own controller upgrades.
#[derive(Clone, Debug, Default)]
pub struct DelegatedRun {
    pub nodes: BTreeMap<NodeName, PoolStep>,
    pub was_aborted: bool,
    /// How many of its updates EKS has ended. The next one then needs another token.
    pub updates_ended: u32,
    /// A request for an update whose reply was lost, and when it was first sent.
    pub unanswered: Option<(GroupChange, Timestamp)>,
    /// The phases of EKS's latest update, each with the time when it was first seen.
    pub phases: Vec<(UpdatePhase, Timestamp)>,
    pub steps: BTreeMap<InstanceId, (UpdateStep, Timestamp)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupPhase {
    Queued,
    Checking,
    Rolling,
    Done,
}

impl GroupRun {
    pub(super) fn narrow(self, is_narrow: bool) -> Self {
        Self { is_narrow, ..self }
    }

    pub(super) fn new(mut selection: GroupSelection, now: Timestamp) -> Self {
        let queue: VecDeque<_> = std::mem::take(&mut selection.machines).into();
        let ids = |only_unhealthy: bool| {
            let machines = queue.iter().filter(move |each| each.unhealthy || !only_unhealthy);
            machines.map(|each| each.instance.clone())
        };
        Self {
            is_narrow: false,
            serves_request: queue.iter().any(|each| each.requested),
            began_for_request: false,
            machines: Machines {
                selected: ids(false).collect(),
                already_failing: ids(true).collect(),
                ..Machines::default()
            },
            selection,
            phase: GroupPhase::Queued,
            since: now,
            waits_from: now,
            queue: Queue { due: queue, ..Queue::default() },
            machine_runs: Vec::new(),
            closed: Vec::new(),
            closed_at: BTreeSet::new(),
            works_in_place: false,
            capacity: Capacity { losses_answered: now, failures_seen: now, ..Capacity::default() },
            to_undo: ChangesToUndo::default(),
            writes: GroupWrites::default(),
            spec: SpecState::default(),
            delegated: DelegatedRun::default(),
            sizes_left: Vec::new(),
            check_waived: false,
            dropped: false,
            template: None,
            deleted: false,
        }
    }

    pub fn name(&self) -> &GroupName {
        &self.selection.group.name
    }

    /// True for the name of its group, and in a hand-over also for the sibling's.
    pub fn is_for(&self, name: &GroupName) -> bool {
        self.selection.references().any(|it| it.name == *name)
    }

    /// True for a write to its group, or to the sibling.
    pub(super) fn is_target_of(&self, effect: &Effect) -> bool {
        effect.group().is_some_and(|group| self.is_for(&group.name))
    }

    /// The processes that this roll has suspended on this one of its groups.
    pub fn suspended_on(&self, name: &GroupName) -> &BTreeSet<Process> {
        if name == self.name() {
            &self.to_undo.suspended
        } else {
            &self.to_undo.suspended_on_sibling
        }
    }

    pub(super) fn suspended_on_mut(&mut self, name: &GroupName) -> &mut BTreeSet<Process> {
        if name == self.name() {
            &mut self.to_undo.suspended
        } else {
            &mut self.to_undo.suspended_on_sibling
        }
    }

    /// The group that the latest write was for.
    pub fn last_written(&self) -> &GroupRef {
        if self.writes.was_for_sibling { self.selection.growing() } else { &self.selection.group }
    }

    pub fn machine_run(&self, instance: &InstanceId) -> Option<&MachineRun> {
        self.machine_runs.iter().find(|machine_run| machine_run.id() == instance)
    }

    /// The runs in progress, without those that have passed their slot to the next machine.
    pub fn slot_holders(&self) -> impl DoubleEndedIterator<Item = &MachineRun> {
        let has_successor = |id: &InstanceId| {
            self.machine_runs.iter().any(|other| other.predecessor.as_ref() == Some(id))
        };
        self.machine_runs.iter().filter(move |each| !has_successor(each.id()))
    }

    pub fn closed(&self) -> impl DoubleEndedIterator<Item = &MachineRun> {
        self.closed.iter().map(Arc::as_ref)
    }

    pub(super) fn close(&mut self, machine_run: MachineRun) {
        self.closed_at.insert((machine_run.id().clone(), self.closed.len()));
        self.closed.push(machine_run.into());
    }

    /// Records that the machine run of `instance` passed validation. Its replacement, or the
    /// machine itself if it was reimaged, now counts as validated.
    pub(super) fn note_validated(&mut self, instance: &InstanceId) {
        self.spec.caution = None;
        let Some(machine_run) = self.machine_run(instance) else { return };
        let (replacement, is_renewed) =
            (machine_run.replacement.machine.clone(), machine_run.renewed_at().is_some());
        self.machines.validated.extend(replacement);
        if is_renewed {
            self.machines.selected.remove(instance);
            self.machines.validated.insert(instance.clone());
        }
    }

    /// The machine's run that is in progress, followed by its runs that have ended.
    pub fn machine_runs_of(
        &self,
        instance: &InstanceId,
    ) -> impl Iterator<Item = &MachineRun> + use<'_> {
        let places = self.closed_at.range((instance.clone(), 0)..(instance.clone(), usize::MAX));
        self.machine_run(instance).into_iter().chain(places.map(|(_, place)| &*self.closed[*place]))
    }

    /// Returns true if the machine is in `queue.due` or in progress.
    pub fn is_due(&self, instance: &InstanceId) -> bool {
        self.machine_run(instance).is_some()
            || self.queue.due.iter().any(|selected| selected.instance == *instance)
    }

    /// The selected machines that are not in progress yet, including deferred and parked ones.
    pub fn waiting(&self) -> impl Iterator<Item = &SelectedMachine> {
        self.queue.due.iter().chain(&self.queue.deferred).chain(&self.queue.parked)
    }

    pub fn is_set_aside(&self, instance: &InstanceId) -> bool {
        self.queue
            .deferred
            .iter()
            .chain(&self.queue.parked)
            .any(|selected| selected.instance == *instance)
    }

    pub fn has_closed(&self, instance: &InstanceId) -> bool {
        self.machine_runs_of(instance).any(|machine_run| machine_run.result.is_some())
    }

    pub fn has_terminated(&self, instance: &InstanceId) -> bool {
        self.machine_runs_of(instance).any(|machine_run| machine_run.terminated_at().is_some())
    }

    /// The machine's reimage, once it has begun.
    pub fn reimage_of(&self, instance: &InstanceId) -> Option<&InPlaceState> {
        if !self.works_in_place {
            return None;
        }
        self.machine_runs_of(instance)
            .filter_map(|machine_run| machine_run.in_place())
            .find(|reimage| reimage.begun)
    }

    /// Returns true if terminating this run's machine will remove surge capacity that the roll
    /// added.
    pub fn draws_on_surplus(&self, machine_run: &MachineRun) -> bool {
        machine_run.replacement.has_surge
            && machine_run.terminated_at().is_none()
            && !self.to_undo.detached.contains(machine_run.id())
    }

    fn promised(&self) -> u32 {
        self.machine_runs
            .iter()
            .filter(|machine_run| self.draws_on_surplus(machine_run))
            .map(|machine_run| machine_run.weight)
            .sum()
    }

    /// Capacity that this roll added and that is not assigned to any machine run.
    pub fn free_surplus(&self) -> u32 {
        self.capacity.surplus.saturating_sub(self.promised())
    }

    /// Records that a replacement is gone and rollcage must request another. If the loss was
    /// already subtracted from the surge, the new machine counts as surge again. Otherwise the roll
    /// would launch two machines for one loss.
    pub(super) fn owe_replacement(&mut self) {
        self.capacity.owed += 1;
        if self.capacity.surplus_cut > 0 {
            self.capacity.surplus_cut -= 1;
            self.capacity.surplus += 1;
        }
    }

    /// Records that surge machines which this roll created are gone. The runs that they were
    /// assigned to must request surge again.
    pub(super) fn lose_created_surge(&mut self, units: u32) {
        self.capacity.surplus = self.capacity.surplus.saturating_sub(units);
        while self.promised() > self.capacity.surplus
            && let Some(index) = self
                .machine_runs
                .iter()
                .rposition(|each| self.draws_on_surplus(each) && each.wants_machine())
        {
            self.machine_runs[index].replacement.has_surge = false;
        }
    }

    /// Subtracts capacity from the surge, for example when someone else lowers the target size. If
    /// that was not really surge capacity, the group ends with too many machines, never too few.
    pub(super) fn lose_surplus(&mut self, units: u32) {
        self.capacity.surplus = self.capacity.surplus.saturating_sub(units);
        while self.promised() > self.capacity.surplus {
            let Some(last) = self
                .machine_runs
                .iter()
                .rposition(|machine_run| self.draws_on_surplus(machine_run))
            else {
                break;
            };
            self.machine_runs[last].replacement.has_surge = false;
        }
        if self.free_surplus() == 0 {
            self.machines.unassigned_surge.clear();
        }
    }
}
