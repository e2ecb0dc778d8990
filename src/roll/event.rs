//! The one vocabulary of the journal, the cockpit and the JSON output.
//!
//! These types are stored. A change that an older record could not satisfy needs a new format
//! version and a migration.

use std::{collections::BTreeSet, fmt};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Effect, Hold, MoveDirection, Options, Outcome, PodMoves, Reason, Remedy, Scope,
    SelectedMachine, Selection,
};
use crate::fleet::{
    ClusterName, GroupName, Identity, InstanceId, NodeName, ObjectName, OperationEnd, Person,
    RollId, Spec, Template, Workload,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record<E = Event> {
    /// Counts from 1 within a roll.
    pub seq: u64,
    pub at: Timestamp,
    #[serde(flatten)]
    pub event: E,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    Started {
        roll: RollId,
        cluster: ClusterName,
        scope: Scope,
        #[serde(rename = "plan")]
        selection: Selection,
        #[serde(rename = "shift")]
        driver_settings: Box<DriverSettings>,
    },
    DriverChanged {
        #[serde(rename = "shift")]
        driver_settings: Box<DriverSettings>,
    },
    Stopped {
        reason: StopReason,
    },
    ModeChanged {
        mode: Mode,
        by: Person,
    },
    Paused {
        by: Person,
    },
    Resumed {
        by: Person,
    },
    Noted {
        by: Person,
        text: String,
    },
    ControlKept {
        asked_by: Person,
    },
    Approved {
        instance: InstanceId,
        stage: Stage,
        rest: bool,
        by: Person,
        #[serde(default, skip_serializing_if = "Losses::is_empty")]
        losses: Losses,
    },
    Seconded {
        instance: InstanceId,
        stage: Stage,
        by: Person,
        #[serde(default, skip_serializing_if = "Losses::is_empty")]
        losses: Losses,
    },
    Held {
        hold: Hold,
    },
    Retried {
        by: Person,
    },
    /// With no instance, all that is left of the group.
    Skipped {
        group: GroupName,
        instance: Option<InstanceId>,
        by: Person,
    },
    /// A machine that was skipped is due again.
    BroughtBack {
        group: GroupName,
        #[serde(rename = "pick")]
        selected: SelectedMachine,
        by: Person,
    },
    /// With no instance, the group among those of its role.
    Reordered {
        group: GroupName,
        instance: Option<InstanceId>,
        #[serde(rename = "shunt")]
        direction: MoveDirection,
        by: Person,
    },
    SurgeChanged {
        group: GroupName,
        surge: u32,
        by: Person,
    },
    AbortRequested {
        by: Person,
    },
    Remedied {
        remedy: Remedy,
        by: Person,
    },
    /// A check that a `--fail-on-…=false` flag let pass.
    Overridden {
        group: GroupName,
        instance: Option<InstanceId>,
        check: Check,
        why: String,
        by: Person,
    },

    /// The group's selection was judged again against the live fleet.
    #[serde(rename = "reviewed")]
    SelectionReviewed {
        group: GroupName,
        spec: Spec,
        added: Vec<SelectedMachine>,
        unhealthy: Vec<InstanceId>,
        /// Selected machines that the new spec makes current.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        kept: Vec<InstanceId>,
    },
    GroupReached {
        group: GroupName,
    },
    GroupStarted {
        group: GroupName,
        target: u32,
        machines: Vec<InstanceId>,
        balanced: bool,
        template: Option<Template>,
    },
    GroupEnded {
        group: GroupName,
    },
    /// The machine goes last in its group.
    Deferred {
        group: GroupName,
        instance: InstanceId,
        why: String,
    },
    /// The deferred machines get their second try.
    #[serde(rename = "recalled")]
    DeferredRequeued {
        group: GroupName,
    },
    /// It stays, as it is still blocked at its last try.
    Blocked {
        group: GroupName,
        instance: InstanceId,
        why: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<Reason>,
    },
    /// A lane that has disrupted nothing goes back to the head of the queue.
    Requeued {
        group: GroupName,
        instance: InstanceId,
        why: String,
    },
    /// Capacity that requeued lanes had asked for is no longer on order.
    SurgeWithdrawn {
        group: GroupName,
    },
    /// The group is tidied up, and its other machines wait for the next window.
    Parked {
        group: GroupName,
    },
    /// A scale set has lost this machine's replacement, and will not launch another unasked.
    ReplacementOwed {
        group: GroupName,
        instance: InstanceId,
    },
    /// Someone else changed the target.
    TargetMoved {
        group: GroupName,
        from: u32,
        to: u32,
    },
    MachineAppeared {
        group: GroupName,
        instance: InstanceId,
        spare: bool,
    },
    /// Selected after the start, for the reason in the pick.
    Added {
        group: GroupName,
        #[serde(rename = "pick")]
        selected: SelectedMachine,
    },
    /// Surge that could not be given back safely.
    SurgeKept {
        group: GroupName,
        units: u32,
    },
    /// A group with no target size has lost surge machines that this roll created.
    SurgeLost {
        group: GroupName,
        units: u32,
    },
    /// Zone rebalancing stays suspended, as resuming it would cost an undrained machine.
    ZonesLeftUneven {
        group: GroupName,
        zone: String,
    },
    LimitKept {
        group: GroupName,
        why: String,
    },

    #[serde(rename = "lane_opened")]
    MachineStarted {
        group: GroupName,
        #[serde(rename = "pick")]
        selected: SelectedMachine,
        slot: Slot,
        weight: u32,
        stages: Vec<Stage>,
        /// The machine is reimaged, not replaced.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        in_place: bool,
    },
    StageStarted {
        instance: InstanceId,
        stage: Stage,
    },
    StageEnded {
        instance: InstanceId,
        stage: Stage,
    },
    /// Capacity that this roll added now stands in for the machine.
    #[serde(rename = "covered")]
    SurgeAssigned {
        instance: InstanceId,
    },
    ReplacementFound {
        instance: InstanceId,
        replacement: InstanceId,
    },
    ReplacementLost {
        instance: InstanceId,
        replacement: InstanceId,
    },
    PodsListed {
        instance: InstanceId,
        owners: Vec<(Option<Workload>, u32)>,
        /// How many Ready pods each of their workloads had in all.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        ready: Vec<(Workload, u32)>,
    },
    /// What has been seen of the moved pods since the last such record.
    #[serde(rename = "traced")]
    PodMovesSeen {
        instance: InstanceId,
        #[serde(rename = "trail")]
        pod_moves: PodMoves,
    },
    HookStarted {
        instance: InstanceId,
        name: String,
    },
    HookEnded {
        instance: InstanceId,
        name: String,
        passed: bool,
        output: String,
    },
    SoakStarted {
        instance: InstanceId,
    },
    SoakEnded {
        instance: InstanceId,
    },
    #[serde(rename = "emptied")]
    NodeEmptied {
        instance: InstanceId,
    },
    /// The boot that the Node reported just before its machine was reimaged.
    BootNoted {
        instance: InstanceId,
        boot: String,
    },
    /// AKS has moved one of a pool's Nodes on.
    PoolNodeSeen {
        group: GroupName,
        node: NodeName,
        step: PoolStep,
    },
    ValidationPassed {
        instance: InstanceId,
    },
    ValidationFailed {
        instance: InstanceId,
        why: String,
    },
    #[serde(rename = "lane_closed")]
    MachineEnded {
        instance: InstanceId,
        #[serde(rename = "fate")]
        result: MachineResult,
    },

    #[serde(rename = "intended")]
    WriteAnnounced {
        effect: Effect,
    },
    #[serde(rename = "settled")]
    WriteEnded {
        intent: u64,
        outcome: Outcome,
    },
    OperationEnded {
        intent: u64,
        end: OperationEnd,
    },
    Ended {
        ending: Ending,
    },
}

/// The pods whose data, or which themselves, would not survive a drain.
pub type Losses = BTreeSet<ObjectName>;

/// Who drives, and how.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DriverSettings {
    pub driver: Person,
    pub mode: Mode,
    pub options: Options,
    pub cloud_only: bool,
    /// One machine at a time, as with `--interactive`.
    pub one_at_a_time: bool,
    /// The Node that the driver itself runs on.
    pub own_node: Option<NodeName>,
    /// The cluster that is driven.
    #[serde(default, skip_serializing_if = "Identity::is_unknown")]
    pub identity: Identity,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Step,
    Confirm,
    Auto,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Stage {
    Surge,
    Drain,
    Replace,
    Validate,
    /// A whole pool, by AKS.
    Upgrade,
}

impl Stage {
    pub fn is_irreversible(self) -> bool {
        matches!(self, Self::Drain | Self::Replace | Self::Upgrade)
    }
}

/// Which part of a group's budget a machine's turn uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Slot {
    /// The replacement comes first.
    Surge,
    /// The replacement comes after.
    Unavailable,
    /// No replacement is due: the machine is extra, or its group is being deleted.
    Surplus,
    Warm,
    /// The lane stands for a whole AKS pool.
    Pool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PoolStep {
    Draining,
    Upgraded,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MachineResult {
    Replaced,
    Removed,
    Reimaged,
    Upgraded,
    /// Someone else removed it first.
    Vanished,
    /// Surged for and left running, as `drainAndTerminate: false` asks.
    Prepared,
    #[serde(rename = "left")]
    Skipped(String),
    /// Back in service, to be tried again.
    Deferred,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    Balancers,
    Evictions,
    Volumes,
    Validation,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    Quit,
    Signal(String),
    TerminalLost,
    /// A hold or a question with nobody to answer it.
    Unattended,
    HandedOver(Person),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Complete,
    /// Finished, with machines or changes left as they are.
    Partial,
    Aborted,
}

macro_rules! display_as_debug {
    ($($type:ty),*) => {$(
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&format!("{self:?}"))
            }
        }
    )*};
}

display_as_debug!(Mode, Stage);
