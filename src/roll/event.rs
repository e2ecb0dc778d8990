//! The events of a roll. The journal, the cockpit and the JSON output all use these types.
//!
//! These types are stored. A change that would make an older record unreadable needs a new format
//! version and a migration.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Effect, GroupSelection, GroupSizes, Hold, LeftPod, MoveDirection, Options, Outcome, PodMoves,
    Reason, Remedy, Scope, SelectedMachine, Selection,
    driver_settings::{DriverSettings, Mode},
    ending::{Ending, StopReason},
    request::RequestId,
    stage::{Check, Losses, MachineResult, PoolStep, Slot, Stage},
};
use crate::fleet::{
    ClusterName, GroupName, InstanceId, NodeName, NodeRef, OperationEnd, Person, RollId, Spec,
    Template, UpdatePhase, UpdateStep, Workload,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record<E = Event> {
    /// The number of the record. The first record of a roll is 1.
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
        scope: Box<Scope>,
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
    /// Why the work is done, as given with `--reason`.
    ReasonGiven {
        by: Person,
        text: String,
    },
    /// The machines in progress are finished, their groups are cleaned up, and the roll then pauses.
    PauseScheduled {
        by: Person,
    },
    PauseCancelled {
        by: Person,
    },
    /// The scheduled pause begins.
    PauseReached {
        by: Person,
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
    /// A person skipped a machine. If `instance` is `None`, they skipped the rest of the group.
    Skipped {
        group: GroupName,
        instance: Option<InstanceId>,
        by: Person,
    },
    /// A person put a skipped machine back in the queue.
    BroughtBack {
        group: GroupName,
        #[serde(rename = "pick")]
        selected: SelectedMachine,
        by: Person,
    },
    /// A person moved a machine in its queue. If `instance` is `None`, they moved the group among
    /// the groups of the same role.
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
    /// A `drain` or `replace` has joined the roll. It has no `groups` if it started the roll.
    Requested {
        request: RequestId,
        by: Person,
        groups: Vec<GroupSelection>,
        /// The options of a drain. A machine that is replaced gets those of the roll.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        options: Option<Box<Options>>,
        /// The Nodes that were cordoned for a replacement. The roll treats those cordons as its own.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        cordoned: Vec<(InstanceId, NodeRef)>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        control_plane_size: Option<u32>,
    },
    RequestRefused {
        request: RequestId,
        by: Person,
        why: String,
    },
    /// A drain runs with flags that turn off safety checks.
    DrainOverridden {
        flags: Vec<String>,
        by: Person,
    },
    Remedied {
        remedy: Remedy,
        by: Person,
    },
    /// A check failed, and the roll continued because of a `--fail-on-…=false` flag.
    Overridden {
        group: GroupName,
        instance: Option<InstanceId>,
        check: Check,
        why: String,
        by: Person,
    },

    /// The group's selection was checked again against the current fleet.
    #[serde(rename = "reviewed")]
    SelectionReviewed {
        group: GroupName,
        spec: Spec,
        added: Vec<SelectedMachine>,
        unhealthy: Vec<InstanceId>,
        /// Selected machines that are up to date with the new spec, and so leave the selection.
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
    /// The machine is moved to the end of its group, to be tried again later.
    Deferred {
        group: GroupName,
        instance: InstanceId,
        why: String,
    },
    /// The deferred machines return to the queue for their second try.
    #[serde(rename = "recalled")]
    DeferredRequeued {
        group: GroupName,
    },
    /// The machine is skipped, because its drain is still blocked on its last try.
    Blocked {
        group: GroupName,
        instance: InstanceId,
        why: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<Reason>,
    },
    /// A machine run that has not disrupted anything is cancelled, and its machine returns to the
    /// front of the queue.
    Requeued {
        group: GroupName,
        instance: InstanceId,
        why: String,
    },
    /// The surge capacity that was requested for requeued machines has been cancelled.
    SurgeWithdrawn {
        group: GroupName,
    },
    /// The maintenance window has no time for another machine. The group is cleaned up, and its
    /// remaining machines wait for the next window.
    Parked {
        group: GroupName,
    },
    /// This machine's replacement is gone, and the group does not launch another by itself.
    /// rollcage must request one.
    ReplacementOwed {
        group: GroupName,
        instance: InstanceId,
    },
    /// Someone else changed the group's target size.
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
    /// A machine was added to the selection after the roll started. `selected.reason` says why.
    Added {
        group: GroupName,
        #[serde(rename = "pick")]
        selected: SelectedMachine,
    },
    /// Surge capacity stays in the group, because rollcage could not remove it safely.
    SurgeKept {
        group: GroupName,
        units: u32,
    },
    /// A group with no target size has lost surge machines that this roll created.
    SurgeLost {
        group: GroupName,
        units: u32,
    },
    /// A surge machine stays, because someone else has removed the machine that it was made for.
    SurgeAdopted {
        group: GroupName,
        instance: InstanceId,
        in_place_of: InstanceId,
    },
    /// A surge machine stays, because other pods have taken its room. It was made for `instance`.
    SurgeFilled {
        group: GroupName,
        instance: InstanceId,
        surge: InstanceId,
    },
    /// Karpenter has begun to remove a machine, and this roll has not asked for that.
    DisruptionSeen {
        group: GroupName,
        instance: InstanceId,
        why: String,
    },
    /// AZRebalance stays suspended, because resuming it would terminate a machine without a drain.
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
        /// A terminated machine that is still being validated. This machine has its place in `maxSurge`,
        /// and is not drained until that one has finished.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        after: Option<InstanceId>,
    },
    StageStarted {
        instance: InstanceId,
        stage: Stage,
    },
    StageEnded {
        instance: InstanceId,
        stage: Stage,
    },
    /// Surge capacity that this roll added is now assigned to this machine as its replacement.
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
    /// The drain does not evict these pods. They run until the machine is terminated.
    PodsLeft {
        instance: InstanceId,
        pods: Vec<LeftPod>,
    },
    PodsListed {
        instance: InstanceId,
        owners: Vec<(Option<Workload>, u32)>,
        /// How many Ready pods each of those workloads had in the whole cluster.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        ready: Vec<(Workload, u32)>,
    },
    /// What has happened to the evicted pods since the previous record of this kind.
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
    /// The boot ID that the Node reported just before its machine was reimaged.
    BootNoted {
        instance: InstanceId,
        boot: String,
    },
    /// The Node shows that its label group's command has worked.
    UpdateSeen {
        instance: InstanceId,
    },
    /// The controller of a delegated group, such as AKS, is draining this Node or has upgraded it.
    PoolNodeSeen {
        group: GroupName,
        node: NodeName,
        step: PoolStep,
    },
    /// EKS's update of a node group has reached this phase.
    UpdatePhaseSeen {
        group: GroupName,
        phase: UpdatePhase,
    },
    /// What EKS's update has done with this machine.
    UpdateStepSeen {
        group: GroupName,
        instance: InstanceId,
        step: UpdateStep,
    },
    /// The sizes that a hand-over leaves its two groups with. They are meant to stay.
    SizesLeft {
        group: GroupName,
        sizes: Vec<GroupSizes>,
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
