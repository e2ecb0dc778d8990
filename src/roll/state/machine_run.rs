//! One machine's way through the stages.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use crate::{
    fleet::{Fault, InstanceId, PodUid, Workload},
    roll::{
        Check, Departure, Losses, MachineResult, Options, PodMoves, SelectedMachine, Slot, Stage,
    },
};

#[derive(Clone, Debug)]
pub struct MachineRun {
    pub selected: SelectedMachine,
    /// The record that opened it. A machine that is tried again has another lane.
    pub opened: u64,
    pub slot: Slot,
    pub weight: u32,
    pub stages: Vec<Stage>,
    pub spans: Vec<Span>,
    /// Removes a machine that this roll launched and no longer needs.
    pub is_give_back: bool,
    /// The last progress; deadlines count from here.
    pub since: Timestamp,
    /// The last record about this lane; a direct read counts only if it began after it.
    pub touched: u64,
    pub approved: Option<Stage>,
    /// One approval covered all the remaining stages.
    pub confirmed: bool,
    pub seconded: Option<Stage>,
    /// What each approval named as lost with the drain. Anything further needs a new approval.
    pub approved_losses: Losses,
    pub seconded_losses: Losses,
    pub covered: bool,
    pub replacement: Option<InstanceId>,
    /// Pods per owner when evictions began.
    pub listed: Option<BTreeMap<Option<Workload>, u32>>,
    pub evicted: BTreeMap<Option<Workload>, u32>,
    pub evictions: BTreeMap<PodUid, Eviction>,
    /// When a balancer was last told to let go of the machine.
    pub deregistered_at: Option<Timestamp>,
    pub emptied_at: Option<Timestamp>,
    pub terminated_at: Option<Timestamp>,
    /// Set if the machine is reimaged in place.
    pub reimage: Option<Reimage>,
    /// When the reimage, or the pool's upgrade, was carried out.
    pub renewed_at: Option<Timestamp>,
    pub clean_since: Option<Timestamp>,
    pub waived: BTreeSet<Check>,
    /// Why a person took it out of the roll.
    pub dropped: Option<String>,
    /// It is dropped only for now.
    pub deferring: bool,
    /// The record that began its current stage.
    pub stage_began: u64,
    pub ready_before: BTreeMap<Workload, u32>,
    pub last_eviction: Option<Timestamp>,
    pub hooks: BTreeMap<String, HookStatus>,
    /// The last run of each gate in each stage.
    pub hook_runs: Vec<HookRun>,
    pub departures: Vec<Departure>,
    pub pod_moves: PodMoves,
    pub soak_from: Option<Timestamp>,
    pub soak_extra: SignedDuration,
    /// How long it soaked, once that is over.
    pub soaked: Option<SignedDuration>,
    /// Its replacement was lost and has been ordered again.
    pub relaunched: bool,
    pub result: Option<MachineResult>,
}

/// Where one of the user's gates stands.
#[derive(Clone, Debug, PartialEq)]
pub enum HookStatus {
    /// By this record.
    Started(u64),
    Passed,
    Failed(String),
}

#[derive(Clone, Debug)]
pub struct HookRun {
    pub name: String,
    pub stage: Option<Stage>,
    pub passed: bool,
    pub output: String,
}

#[derive(Clone, Debug, Default)]
pub struct Reimage {
    /// The call to apply the model has been sent, whatever came of it.
    pub begun: bool,
    pub model_applied: bool,
    pub boot_before: Option<String>,
    pub done: bool,
}

impl Reimage {
    pub fn is_half_done(&self) -> bool {
        self.begun && !self.done
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub stage: Stage,
    pub from: Timestamp,
    pub to: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub enum Eviction {
    Accepted,
    Refused {
        at: Timestamp,
        budget_version: Option<String>,
    },
    /// Asking again would not help.
    Rejected(Fault),
}

impl MachineRun {
    pub(super) fn new(
        selected: SelectedMachine,
        slot: Slot,
        weight: u32,
        stages: Vec<Stage>,
        now: Timestamp,
    ) -> Self {
        Self {
            selected,
            slot,
            weight,
            stages,
            spans: Vec::new(),
            is_give_back: false,
            since: now,
            touched: 0,
            approved: None,
            confirmed: false,
            seconded: None,
            approved_losses: Losses::new(),
            seconded_losses: Losses::new(),
            covered: false,
            replacement: None,
            listed: None,
            evicted: BTreeMap::new(),
            evictions: BTreeMap::new(),
            deregistered_at: None,
            emptied_at: None,
            terminated_at: None,
            reimage: None,
            renewed_at: None,
            clean_since: None,
            waived: BTreeSet::new(),
            dropped: None,
            result: None,
            deferring: false,
            stage_began: 0,
            ready_before: BTreeMap::new(),
            last_eviction: None,
            hooks: BTreeMap::new(),
            opened: 0,
            hook_runs: Vec::new(),
            departures: Vec::new(),
            pod_moves: PodMoves::default(),
            soak_from: None,
            soak_extra: SignedDuration::ZERO,
            soaked: None,
            relaunched: false,
        }
    }

    pub fn id(&self) -> &InstanceId {
        &self.selected.instance
    }

    pub fn running(&self) -> Option<Stage> {
        self.spans.last().filter(|span| span.to.is_none()).map(|span| span.stage)
    }

    /// The stage that starts next, while none is running.
    pub fn upcoming(&self) -> Option<Stage> {
        self.stages.get(self.spans.len()).copied().filter(|_| self.running().is_none())
    }

    pub fn has_run_through(&self) -> bool {
        self.running().is_none() && self.upcoming().is_none()
    }

    /// Nothing has been done for it.
    pub fn is_unbegun(&self) -> bool {
        self.spans.is_empty() && self.dropped.is_none() && self.can_be_put_back()
    }

    /// The machine has begun to leave service.
    pub fn is_taken(&self) -> bool {
        self.spans.iter().any(|span| span.stage.is_irreversible())
    }

    /// A call that terminates or reimages the machine may have been sent.
    pub fn has_begun_to_replace(&self) -> bool {
        self.spans.iter().any(|span| span.stage == Stage::Replace)
    }

    /// When the old machine, or its old disk, went.
    pub fn gone_at(&self) -> Option<Timestamp> {
        self.terminated_at.or(self.renewed_at)
    }

    /// The cloud owes this lane a machine.
    pub fn wants_machine(&self) -> bool {
        self.replacement.is_none()
            && match self.slot {
                Slot::Surge => self.covered || self.terminated_at.is_some(),
                Slot::Unavailable => self.terminated_at.is_some(),
                Slot::Surplus | Slot::Warm | Slot::Pool => false,
            }
    }

    pub fn is_done(&self) -> bool {
        !matches!(self.result, None | Some(MachineResult::Skipped(_) | MachineResult::Deferred))
    }

    /// The machine is as it was, apart from its pods.
    pub fn can_be_put_back(&self) -> bool {
        let is_touched =
            self.gone_at().is_some() || self.reimage.as_ref().is_some_and(|each| each.begun);
        !is_touched && !self.is_give_back && self.slot != Slot::Pool
    }

    /// Set while it soaks. Time passes for a soak whether or not anyone drives.
    pub fn soak_until(&self, options: &Options) -> Option<Timestamp> {
        Some(self.soak_from.filter(|_| self.soaked.is_none())? + options.soak() + self.soak_extra)
    }

    pub(super) fn end_soak(&mut self, now: Timestamp) {
        (self.soaked, self.since) = (self.soak_from.map(|from| now.duration_since(from)), now);
    }

    /// Pods gone or going, and pods in all.
    pub fn drain_progress(&self) -> Option<(u32, u32)> {
        let total: u32 = self.listed.as_ref()?.values().sum();
        let evicted: u32 = self.evicted.values().sum();
        Some((if self.emptied_at.is_some() { total } else { evicted.min(total) }, total))
    }

    /// What was seen or agreed before an interruption is not relied on after it.
    pub(super) fn forget_approvals_and_checks(&mut self) {
        self.approved = None;
        self.seconded = None;
        self.confirmed &= self.running().is_some();
        self.relaunched = false;
        self.clean_since = None;
        self.hooks.retain(|_, hook| *hook == HookStatus::Passed);
        self.evictions.retain(|_, eviction| matches!(eviction, Eviction::Accepted));
        if let Some(listed) = &mut self.listed {
            for (owner, evicted) in &self.evicted {
                let listed = listed.entry(owner.clone()).or_default();
                *listed = (*listed).max(*evicted);
            }
        }
    }
}
