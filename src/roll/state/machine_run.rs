//! The state of one machine as it passes through the stages of a roll.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use crate::{
    fleet::{ClusterView, Fault, InstanceId, Pod, PodUid, Workload},
    roll::{
        Check, CommandFacts, DrainList, LeftBecause, Losses, MachineResult, Options, PodMoves,
        RemovedPod, SelectedMachine, Slot, Stage,
    },
};

/// One attempt to take one machine through its stages.
///
/// A delegated group has a single run, which represents the whole group and has the group's name as
/// its ID.
#[derive(Clone, Debug)]
pub struct MachineRun {
    pub selected: SelectedMachine,
    /// The number of the record that started it. A machine that is tried again gets a new run.
    pub opened: u64,
    pub slot: Slot,
    pub weight: u32,
    /// True if it removes a surge machine that this roll launched and no longer needs.
    pub removes_surge: bool,
    /// The terminated machine whose place in `maxSurge` this run has taken, until that one's run ends.
    pub predecessor: Option<InstanceId>,
    pub progress: StageProgress,
    pub approvals: Approvals,
    pub drain: DrainState,
    pub soak: SoakState,
    pub hooks: HookState,
    pub replacement: Replacement,
    pub work: Work,
    /// The reason why the machine was taken out of the roll, if it was.
    pub dropped: Option<String>,
    /// True if the machine is only deferred, and will be tried again.
    pub deferring: bool,
    /// Set once the run has ended.
    pub result: Option<MachineResult>,
}

#[derive(Clone, Debug, Default)]
pub struct StageProgress {
    pub stages: Vec<Stage>,
    /// One for each stage that has started.
    pub spans: Vec<Span>,
    /// When the run last made progress. Timeouts count from here.
    pub since: Timestamp,
    /// The number of the last record about this run. A direct read of the machine counts only if it
    /// began after that record.
    pub touched: u64,
    /// The number of the record that started the current stage.
    pub stage_began: u64,
    /// Since when validation has passed without a failure.
    pub clean_since: Option<Timestamp>,
    /// The checks that a `--fail-on-…=false` flag has overridden.
    pub waived: BTreeSet<Check>,
}

#[derive(Clone, Debug, Default)]
pub struct Approvals {
    /// The stage that the driver has approved.
    pub approved: Option<Stage>,
    /// True if one approval covered all the remaining stages.
    pub confirmed: bool,
    /// The stage that a second person has approved.
    pub seconded: Option<Stage>,
    /// The pods that each approval listed as losing something in the drain. If another pod would
    /// lose something, a new approval is needed.
    pub approved_losses: Losses,
    pub seconded_losses: Losses,
}

#[derive(Clone, Debug, Default)]
pub struct DrainState {
    /// How many pods each owner had on the Node when evictions began.
    pub listed: Option<BTreeMap<Option<Workload>, u32>>,
    /// How many Ready pods each of those workloads then had in the whole cluster.
    pub ready_before: BTreeMap<Workload, u32>,
    pub evicted: BTreeMap<Option<Workload>, u32>,
    pub evictions: BTreeMap<PodUid, Eviction>,
    /// The pods that the journal says are not evicted.
    pub left: BTreeMap<PodUid, LeftBecause>,
    /// When a pod was last taken out of its ReplicaSet.
    pub last_orphaning: Option<Timestamp>,
    /// The pods that were put back in their ReplicaSet.
    pub adopted: BTreeSet<PodUid>,
    pub last_eviction: Option<Timestamp>,
    pub departures: Vec<RemovedPod>,
    pub pod_moves: PodMoves,
    /// When the machine was last deregistered from a load balancer.
    pub deregistered_at: Option<Timestamp>,
    pub emptied_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Default)]
pub struct SoakState {
    pub started: Option<Timestamp>,
    /// Time that a person has added.
    pub extra: SignedDuration,
    /// Set once the soak has ended.
    pub lasted: Option<SignedDuration>,
}

#[derive(Clone, Debug, Default)]
pub struct HookState {
    pub statuses: BTreeMap<String, HookStatus>,
    /// The last run of each hook in each stage.
    pub runs: Vec<HookRun>,
}

/// The new machine that takes over the old machine's pods.
#[derive(Clone, Debug, Default)]
pub struct Replacement {
    pub machine: Option<InstanceId>,
    /// True if capacity that this roll added is assigned to this run.
    pub has_surge: bool,
    /// True if the replacement was lost once, and has been requested again.
    pub relaunched: bool,
    /// When the last replacement was lost.
    pub lost_at: Timestamp,
    /// How many machines have been created for this run since it started, or since the last retry.
    pub creations: u32,
}

/// What is done to the old machine, and its progress. There is one variant for each method.
#[derive(Clone, Debug)]
pub enum Work {
    Replace { terminated_at: Option<Timestamp> },
    InPlace(InPlaceState),
    Delegated { upgraded_at: Option<Timestamp> },
}

/// The status of one of the user's gates.
#[derive(Clone, Debug, PartialEq)]
pub enum HookStatus {
    /// The gate was started by the record with this number.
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
pub struct InPlaceState {
    /// True if a label group's command updates the machine, and not a reimage.
    pub by_command: bool,
    /// The latest run of that command. `None` again if a person chooses to run it again.
    pub command: Option<Box<CommandRun>>,
    /// True once the command may have started, or the call to apply the model has been sent.
    pub begun: bool,
    pub model_applied: bool,
    /// The boot ID that the Node reported just before the reimage.
    pub boot_before: Option<String>,
    /// When the machine was reimaged, or its Node showed that the command had worked.
    pub reimaged_at: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub struct CommandRun {
    pub before: CommandFacts,
    /// `None` while it runs.
    pub end: Option<(CommandEnd, Timestamp)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CommandEnd {
    Succeeded,
    /// It exited with a code that a reboot also causes, such as 255 from ssh.
    Uncertain(String),
    Failed {
        output: String,
        /// True once the roll has held for it. After that, the Node may show that someone has finished
        /// the work by hand.
        is_reported: bool,
    },
    /// The driver that started it stopped first, so it may still be running.
    NotSeen,
}

impl InPlaceState {
    pub fn is_done(&self) -> bool {
        self.reimaged_at.is_some()
    }

    pub fn is_half_done(&self) -> bool {
        self.begun && !self.is_done()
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
        /// The reason, if it was an admission webhook or policy that refused, and not a PDB.
        denial: Option<String>,
    },
    /// The API server rejected the eviction, and a retry would not help.
    Rejected(Fault),
}

impl MachineRun {
    pub fn terminated_at(&self) -> Option<Timestamp> {
        if let Work::Replace { terminated_at } = self.work { terminated_at } else { None }
    }

    /// When the machine was reimaged, or the delegated group was upgraded.
    pub fn renewed_at(&self) -> Option<Timestamp> {
        match &self.work {
            Work::Replace { .. } => None,
            Work::InPlace(state) => state.reimaged_at,
            Work::Delegated { upgraded_at } => *upgraded_at,
        }
    }

    pub fn in_place(&self) -> Option<&InPlaceState> {
        if let Work::InPlace(state) = &self.work { Some(state) } else { None }
    }

    /// The state of the update, if a label group's command makes it.
    pub fn by_command(&self) -> Option<&InPlaceState> {
        self.in_place().filter(|state| state.by_command)
    }

    /// Does nothing unless the machine is updated in place.
    pub(super) fn update_in_place(&mut self, update: impl FnOnce(&mut InPlaceState)) {
        if let Work::InPlace(state) = &mut self.work {
            update(state);
        }
    }

    /// Sorts the pods of this machine's Node. A pod is left on the Node only if the journal says so,
    /// and only while no PDB covers it.
    pub fn drain_list<'a>(
        &self,
        pods: impl IntoIterator<Item = &'a Pod>,
        cluster: &ClusterView,
    ) -> DrainList<'a> {
        let recorded = |pod: &Pod| self.drain.left.get(&pod.uid).copied();
        let mut pods = DrainList::of(pods, cluster)
            .leave(|pod| recorded(pod).filter(|_| cluster.pdb_of(pod).is_none()));
        // A kubelet marks a deleted pod as finished once it has stopped, but the controller of its
        // finalizer may still need the Node. A pod that was already stuck like that is not waited for.
        let began = self.progress.spans.first().map(|span| span.from);
        let is_finalizing = |pod: &mut &Pod| {
            let is_recent = self.drain.evictions.contains_key(&pod.uid)
                || began.is_some_and(|began| pod.gone_by >= Some(began));
            pod.deleting && is_recent && pod.lasting_finalizers().next().is_some()
        };
        pods.must_be_gone.extend(pods.finished.extract_if(.., is_finalizing));
        pods
    }

    pub fn is_delegated(&self) -> bool {
        matches!(self.work, Work::Delegated { .. })
    }

    pub fn id(&self) -> &InstanceId {
        &self.selected.instance
    }

    pub fn running(&self) -> Option<Stage> {
        self.progress.spans.last().filter(|span| span.to.is_none()).map(|span| span.stage)
    }

    /// The stage that starts next, while none is running.
    pub fn upcoming(&self) -> Option<Stage> {
        self.progress
            .stages
            .get(self.progress.spans.len())
            .copied()
            .filter(|_| self.running().is_none())
    }

    pub fn has_run_through(&self) -> bool {
        self.running().is_none() && self.upcoming().is_none()
    }

    /// Returns true if no work has started on this machine.
    pub fn is_unbegun(&self) -> bool {
        self.progress.spans.is_empty() && self.dropped.is_none() && self.can_be_put_back()
    }

    /// Returns true if the machine's drain, replacement or upgrade has started.
    pub fn is_taken(&self) -> bool {
        self.progress.spans.iter().any(|span| span.stage.is_irreversible())
    }

    /// Returns true if a call that terminates or reimages the machine may have been sent.
    pub fn has_begun_to_replace(&self) -> bool {
        self.progress.spans.iter().any(|span| span.stage == Stage::Replace)
    }

    /// When the old machine was terminated, reimaged or upgraded.
    pub fn gone_at(&self) -> Option<Timestamp> {
        self.terminated_at().or(self.renewed_at())
    }

    /// Returns true if this run is waiting for its replacement to be launched.
    pub fn wants_machine(&self) -> bool {
        self.replacement.machine.is_none()
            && match self.slot {
                Slot::Surge => self.replacement.has_surge || self.terminated_at().is_some(),
                Slot::Unavailable => self.terminated_at().is_some(),
                Slot::Surplus | Slot::Warm | Slot::Pool | Slot::Drain => false,
            }
    }

    pub fn is_done(&self) -> bool {
        !matches!(self.result, None | Some(MachineResult::Skipped(_) | MachineResult::Deferred))
    }

    /// Returns true if the machine can return to service: at most its pods have been evicted.
    pub fn can_be_put_back(&self) -> bool {
        let is_touched = self.gone_at().is_some() || self.in_place().is_some_and(|each| each.begun);
        !is_touched && !self.removes_surge && !self.is_delegated()
    }

    /// When the soak ends, if one is in progress. The soak continues even while there is no driver.
    pub fn soak_until(&self, options: &Options) -> Option<Timestamp> {
        Some(
            self.soak.started.filter(|_| self.soak.lasted.is_none())?
                + options.soak()
                + self.soak.extra,
        )
    }

    pub(super) fn end_soak(&mut self, now: Timestamp) {
        (self.soak.lasted, self.progress.since) =
            (self.soak.started.map(|from| now.duration_since(from)), now);
    }

    /// Returns the number of evicted pods and the total number of pods to evict.
    pub fn drain_progress(&self) -> Option<(u32, u32)> {
        let total: u32 = self.drain.listed.as_ref()?.values().sum();
        let evicted: u32 = self.drain.evicted.values().sum();
        Some((if self.drain.emptied_at.is_some() { total } else { evicted.min(total) }, total))
    }

    /// Clears approvals and check results after a hold or a change of driver, because the facts may
    /// have changed in the meantime.
    pub(super) fn forget_approvals_and_checks(&mut self) {
        self.approvals.approved = None;
        self.approvals.seconded = None;
        self.approvals.confirmed &= self.running().is_some();
        (self.replacement.relaunched, self.replacement.creations) = (false, 0);
        self.progress.clean_since = None;
        self.hooks.statuses.retain(|_, hook| *hook == HookStatus::Passed);
        self.drain.evictions.retain(|_, eviction| matches!(eviction, Eviction::Accepted));
        if let Some(listed) = &mut self.drain.listed {
            for (owner, evicted) in &self.drain.evicted {
                let listed = listed.entry(owner.clone()).or_default();
                *listed = (*listed).max(*evicted);
            }
        }
    }
}
