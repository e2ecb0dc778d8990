//! One group's part in a roll.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use jiff::Timestamp;

use super::{MachineRun, Reimage};
use crate::{
    fleet::{Balancer, Fault, GroupName, InstanceId, NodeName, Process, Template},
    roll::{CloudChange, GroupSelection, Limit, PoolStep, SelectedMachine},
};

#[derive(Clone, Debug)]
pub struct GroupRun {
    /// Its picks have moved to `queue`.
    pub selection: GroupSelection,
    pub phase: GroupPhase,
    pub since: Timestamp,
    /// A wait for the cloud or a Node to show a change begins again here. An answer to another group's
    /// hold does not move it, because that group may be held until this one goes on.
    pub waits_from: Timestamp,
    pub queue: VecDeque<SelectedMachine>,
    /// To be tried again once the queue is empty.
    pub deferred: Vec<SelectedMachine>,
    /// For when the group begins anew: in the next window, or after its clean-up.
    pub parked: Vec<SelectedMachine>,
    pub machine_runs: Vec<MachineRun>,
    /// Shared, as the state is copied for every snapshot.
    closed: Vec<Arc<MachineRun>>,
    /// Each machine's places in `closed`.
    closed_at: BTreeSet<(InstanceId, usize)>,
    /// Every machine that has been selected and is not renewed yet, skipped ones too.
    pub selected: BTreeSet<InstanceId>,
    /// Machines that this roll launched or reimaged, and has validated.
    pub validated: BTreeSet<InstanceId>,
    /// Selected machines that were already failing.
    pub excused: BTreeSet<InstanceId>,
    /// A person said to go on, so the selection is to be judged again.
    pub review_due: bool,
    /// The roll has adopted another spec than it began with.
    pub spec_has_changed: bool,
    pub check_waived: bool,
    pub dropped: bool,
    /// Machines that are accounted for.
    pub known: BTreeSet<InstanceId>,
    /// Machines that joined during the roll.
    pub launched: BTreeSet<InstanceId>,
    /// Launched by our surge, and standing in for nobody.
    pub spares: BTreeSet<InstanceId>,
    /// The target that our own writes explain.
    pub target: u32,
    /// Capacity that we added and have not given back.
    pub surplus: u32,
    /// What the latest cut of the target by others took from `surplus`.
    pub(super) surplus_cut: u32,
    /// Surge machines that a person skipped, less the cuts of the target since then.
    pub kept_surge: u32,
    /// Capacity that deleting a scale set's machine took away, and that we have yet to put back.
    pub owed: u32,
    /// An operation that failed, until a person has been told.
    pub failed: Option<(CloudChange, Fault)>,
    pub pool_nodes: BTreeMap<NodeName, PoolStep>,
    pub pool_aborted: bool,
    /// A surge that a person has settled for.
    pub surge_cap: Option<u32>,
    /// Capacity is on order that no lane wants any more.
    pub withdrawing: bool,
    /// The write that a person has asked for to roll back, until it is made.
    pub rollback: Option<CloudChange>,
    /// Stands from a failed canary until the group's spec changes.
    pub caution: Option<String>,
    /// Each limit that we changed: as found, and as written.
    pub limits: BTreeMap<Limit, (u32, u32)>,
    pub suspended: BTreeSet<Process>,
    pub detached: BTreeSet<InstanceId>,
    pub deregistered: BTreeSet<(InstanceId, Balancer)>,
    /// The zones were even at the start.
    pub was_balanced: bool,
    /// A machine joined the selection later, which evening out the zones does only once.
    pub was_added_to: bool,
    pub template: Option<Template>,
    pub deleted: bool,
    /// Reads that began before this record may not show our latest write, or date from before a wait for a person.
    pub written: u64,
    pub last_write: Option<(CloudChange, Timestamp)>,
    /// When we last wrote the target or a limit, unless someone has changed the target since.
    pub resized_at: Option<Timestamp>,
    /// A person has answered for the machines that the group lost up to this time.
    pub losses_answered: Timestamp,
    /// Launch failures up to this time have been reported or are not ours.
    pub failures_seen: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupPhase {
    Queued,
    Checking,
    Rolling,
    Done,
}

impl GroupRun {
    pub(super) fn new(mut selection: GroupSelection, now: Timestamp) -> Self {
        let queue: VecDeque<_> = std::mem::take(&mut selection.machines).into();
        Self {
            excused: queue.iter().filter(|p| p.unhealthy).map(|p| p.instance.clone()).collect(),
            selected: queue.iter().map(|selected| selected.instance.clone()).collect(),
            validated: BTreeSet::new(),
            selection,
            phase: GroupPhase::Queued,
            since: now,
            waits_from: now,
            queue,
            machine_runs: Vec::new(),
            closed: Vec::new(),
            closed_at: BTreeSet::new(),
            review_due: false,
            spec_has_changed: false,
            check_waived: false,
            dropped: false,
            known: BTreeSet::new(),
            launched: BTreeSet::new(),
            spares: BTreeSet::new(),
            target: 0,
            surplus: 0,
            surplus_cut: 0,
            kept_surge: 0,
            owed: 0,
            failed: None,
            pool_nodes: BTreeMap::new(),
            pool_aborted: false,
            deferred: Vec::new(),
            parked: Vec::new(),
            surge_cap: None,
            withdrawing: false,
            rollback: None,
            caution: None,
            limits: BTreeMap::new(),
            suspended: BTreeSet::new(),
            detached: BTreeSet::new(),
            deregistered: BTreeSet::new(),
            was_balanced: false,
            was_added_to: false,
            template: None,
            deleted: false,
            written: 0,
            last_write: None,
            resized_at: None,
            losses_answered: now,
            failures_seen: now,
        }
    }

    pub fn name(&self) -> &GroupName {
        &self.selection.group.name
    }

    pub fn machine_run(&self, instance: &InstanceId) -> Option<&MachineRun> {
        self.machine_runs.iter().find(|machine_run| machine_run.id() == instance)
    }

    pub fn closed(&self) -> impl DoubleEndedIterator<Item = &MachineRun> {
        self.closed.iter().map(Arc::as_ref)
    }

    pub(super) fn close(&mut self, machine_run: MachineRun) {
        self.closed_at.insert((machine_run.id().clone(), self.closed.len()));
        self.closed.push(machine_run.into());
    }

    /// The lane of `instance` has passed a validation, and so has its new machine or disk.
    pub(super) fn note_validated(&mut self, instance: &InstanceId) {
        self.caution = None;
        let Some(machine_run) = self.machine_run(instance) else { return };
        let (replacement, is_renewed) =
            (machine_run.replacement.clone(), machine_run.renewed_at.is_some());
        self.validated.extend(replacement);
        if is_renewed {
            self.selected.remove(instance);
            self.validated.insert(instance.clone());
        }
    }

    /// The machine's open lane, and then its closed ones.
    pub fn machine_runs_of(
        &self,
        instance: &InstanceId,
    ) -> impl Iterator<Item = &MachineRun> + use<'_> {
        let places = self.closed_at.range((instance.clone(), 0)..(instance.clone(), usize::MAX));
        self.machine_run(instance).into_iter().chain(places.map(|(_, place)| &*self.closed[*place]))
    }

    /// Queued, or in a lane.
    pub fn is_due(&self, instance: &InstanceId) -> bool {
        self.machine_run(instance).is_some()
            || self.queue.iter().any(|selected| selected.instance == *instance)
    }

    /// The machines that have no lane yet.
    pub fn waiting(&self) -> impl Iterator<Item = &SelectedMachine> {
        self.queue.iter().chain(&self.deferred).chain(&self.parked)
    }

    pub fn is_set_aside(&self, instance: &InstanceId) -> bool {
        self.deferred.iter().chain(&self.parked).any(|selected| selected.instance == *instance)
    }

    pub fn has_closed(&self, instance: &InstanceId) -> bool {
        self.machine_runs_of(instance).any(|machine_run| machine_run.result.is_some())
    }

    pub fn has_terminated(&self, instance: &InstanceId) -> bool {
        self.machine_runs_of(instance).any(|machine_run| machine_run.terminated_at.is_some())
    }

    /// The machine's reimage, once it has begun.
    pub fn reimage_of(&self, instance: &InstanceId) -> Option<&Reimage> {
        self.machine_runs_of(instance)
            .filter_map(|machine_run| machine_run.reimage.as_ref())
            .find(|reimage| reimage.begun)
    }

    /// Whether ending this lane gives back capacity that we added.
    pub fn draws_on_surplus(&self, machine_run: &MachineRun) -> bool {
        machine_run.covered
            && machine_run.terminated_at.is_none()
            && !self.detached.contains(machine_run.id())
    }

    fn promised(&self) -> u32 {
        self.machine_runs
            .iter()
            .filter(|machine_run| self.draws_on_surplus(machine_run))
            .map(|machine_run| machine_run.weight)
            .sum()
    }

    /// Capacity that we added and no lane counts on.
    pub fn free_surplus(&self) -> u32 {
        self.surplus.saturating_sub(self.promised())
    }

    /// A scale set has lost a replacement, and is to launch another. If that loss was charged to our
    /// surge, the new machine is surge too; else the one loss would be made up for twice.
    pub(super) fn owe_replacement(&mut self) {
        self.owed += 1;
        if self.surplus_cut > 0 {
            self.surplus_cut -= 1;
            self.surplus += 1;
        }
    }

    /// Someone else took capacity away. Counting it as ours errs towards too many machines.
    pub(super) fn lose_surplus(&mut self, units: u32) {
        self.surplus = self.surplus.saturating_sub(units);
        while self.promised() > self.surplus {
            let Some(last) = self
                .machine_runs
                .iter()
                .rposition(|machine_run| self.draws_on_surplus(machine_run))
            else {
                break;
            };
            self.machine_runs[last].covered = false;
        }
        if self.free_surplus() == 0 {
            self.spares.clear();
        }
    }
}
