//! The state of a roll, which is built by applying the records of its journal.

mod apply;
mod command;
mod effects;
mod endings;
mod group;
mod holds;
mod machine_run;
mod manual_changes;
mod order;
mod request_records;
mod requests;
mod timeline;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub use group::{GroupPhase, GroupRun};
use jiff::{SignedDuration, Timestamp};
pub use machine_run::{
    CommandEnd, CommandRun, Eviction, HookRun, HookStatus, InPlaceState, MachineRun, Replacement,
    Span, StageProgress, Work,
};
pub use request_records::RequestState;

use super::{
    DriverSettings, Effect, Ending, Grants, GroupSelection, Hold, Options, Scope, Selection,
    SkippedMachine, StopReason, TimelineEvent, Timings,
};
use crate::fleet::{
    BootRecord, Boots, ClusterName, Fault, GroupName, InstanceId, NodeMarker, NodeName, NodeRef,
    NodeUid, ObjectName, Operation, Person, PodRef, RollId, Workload,
};

/// How long a write can take to become visible after its reply was lost, or after its driver lost
/// the lease. It is the sum of 10 s in which that driver still trusts its lease, 20 s for the
/// request, and 10 s by which reads can lag. docs/recovery.md explains this.
pub const WRITE_SHOWS_WITHIN: SignedDuration = SignedDuration::from_secs(40);
/// How far the cloud's clock may be behind the driver's.
pub(super) const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(60);

#[derive(Clone, Debug, Default)]
pub struct Roll {
    pub id: RollId,
    pub cluster: ClusterName,
    pub started: Timestamp,
    pub seq: u64,
    pub scope: Scope,
    pub driver_settings: DriverSettings,
    pub paused_by: Option<Person>,
    /// Who has asked for a pause after the machines in progress.
    pub pause_scheduled_by: Option<Person>,
    pub hold: Option<Hold>,
    pub aborting: bool,
    /// Why the last driver stopped. `None` while there is a driver, or if the last one crashed.
    pub stopped: Option<StopReason>,
    pub ended: Option<(Ending, Timestamp)>,
    pub groups: Vec<GroupRun>,
    /// The machines that needed an update and will not get one in this roll.
    pub skipped: Vec<SkippedMachine>,
    /// Every machine that has been deferred.
    pub deferred: BTreeSet<InstanceId>,
    /// Changes that this roll made and could not undo.
    pub leftovers: Vec<String>,
    pub baseline: Baseline,
    pub writes: Writes,
    pub cluster_changes: ClusterChanges,
    pub grants: Grants,
    pub requests: request_records::Requests,
    /// Sentences about the Nodes that the roll leaves out on purpose.
    pub not_included: Vec<String>,
    pub timeline_events: Vec<Arc<TimelineEvent>>,
    /// Timeouts ignore the time before this, so that a pause, a hold or a period with no driver
    /// cannot cause a timeout.
    pub clock_from: Timestamp,
}

/// Facts that were recorded when the roll started.
#[derive(Clone, Debug, Default)]
pub struct Baseline {
    /// How many machines the selection had already left out.
    skipped: usize,
    pub already_unready: BTreeMap<Workload, u32>,
    /// The stage durations that the previous roll measured.
    pub timings: Timings,
    /// `None` if the roll replaces no control-plane machine, or was started by the first release.
    pub control_plane_size: Option<u32>,
    pub etcd_members: Option<u32>,
}

/// The writes that have not succeeded yet.
#[derive(Clone, Debug, Default)]
pub struct Writes {
    /// Writes whose outcome is not known yet, by the number of the record that announced them.
    pub intents: BTreeMap<u64, Intent>,
    /// Repeatable writes whose reply was lost, and when. Each may still take effect.
    pub lost: BTreeMap<Effect, Timestamp>,
    /// After this time, none of the lost writes can still take effect.
    pub lost_expire: Timestamp,
    pub failed_attempts: BTreeMap<Effect, FailedAttempts>,
}

/// What this roll has changed in the cluster.
#[derive(Clone, Debug, Default)]
pub struct ClusterChanges {
    pub markers: BTreeMap<(NodeRef, NodeMarker), OwnChange>,
    /// Markers that turned out to be there already, so clean-up must not remove them.
    pub foreign_markers: BTreeSet<(NodeRef, NodeMarker)>,
    pub deleted_nodes: BTreeSet<NodeUid>,
    /// The last value that this roll wrote to each machine's boot record.
    pub boots_written: BTreeMap<InstanceId, Option<BootRecord>>,
    /// Deployments that this roll has, or may have, scaled up to two replicas, and for which
    /// machine.
    pub scaled: BTreeMap<ObjectName, OwnChange>,
    /// Deployments that must not be scaled up a second time for that machine.
    pub scaled_before: BTreeSet<(ObjectName, InstanceId)>,
    /// Pods that this roll has, or may have, taken out of their ReplicaSet and not evicted yet.
    pub orphans: BTreeMap<PodRef, OwnChange>,
    pub fence: FenceState,
}

/// The roll's writes of `karpenter.sh/do-not-disrupt` to Nodes.
#[derive(Clone, Debug, Default)]
pub struct FenceState {
    /// The number of the record that ended the last write that added it.
    pub last_write: u64,
    /// When it was last added to a selected machine's Node.
    pub since: Timestamp,
    /// The Nodes that it has been taken off.
    pub lifted: BTreeSet<NodeUid>,
}

#[derive(Clone, Debug)]
pub struct Intent {
    pub effect: Effect,
    /// Set once the reply is known to be lost.
    pub doubted: Option<Timestamp>,
    /// True if a hold has reported that rollcage cannot tell whether this write took effect.
    pub queried: bool,
    pub at: Timestamp,
    /// Set while the cloud's long-running operation for this write is in progress.
    pub operation: Option<Operation>,
    /// True if the operation failed or was preempted, so the write certainly did not complete.
    pub cut_short: bool,
}

/// A change to a Node, a Deployment or a pod that this roll has made, or may have made.
#[derive(Clone, Debug)]
pub struct OwnChange {
    pub instance: InstanceId,
    pub certainty: Certainty,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Certainty {
    Asked,
    /// The reply to an attempt was lost. If the change is found later, this roll is assumed to have
    /// made it.
    Perhaps,
    Placed,
}

#[derive(Clone, Debug)]
pub struct FailedAttempts {
    pub first: Timestamp,
    pub last: Timestamp,
    pub count: u32,
    pub fault: Fault,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Progress {
    pub done: usize,
    pub total: usize,
    /// The estimated time left. `None` until a stage has been measured, or if no machine is left.
    pub remaining: Option<SignedDuration>,
}

impl Roll {
    pub fn options(&self) -> &Options {
        &self.driver_settings.options
    }

    pub fn needs_cloud(&self) -> bool {
        self.groups
            .iter()
            .any(|run| !run.selection.is_drain() && run.selection.group.is_in_a_cloud())
    }

    pub fn is_over(&self) -> bool {
        self.ended.is_some()
    }

    pub fn is_rolled_back(&self) -> bool {
        self.groups.iter().any(|run| run.spec.rolled_back.is_some())
    }

    pub fn group(&self, name: &GroupName) -> Option<&GroupRun> {
        self.groups.iter().find(|run| run.is_for(name))
    }

    pub fn machine_runs(&self) -> impl Iterator<Item = (&GroupRun, &MachineRun)> {
        self.groups
            .iter()
            .flat_map(|run| run.machine_runs.iter().map(move |machine_run| (run, machine_run)))
    }

    /// The name of the Node that a machine in progress has had at any time in this roll.
    pub fn former_node(&self, instance: &InstanceId) -> Option<&NodeName> {
        let marked =
            self.cluster_changes.markers.iter().find(|(_, marked)| marked.instance == *instance);
        let picked =
            || self.groups.iter().find_map(|run| run.machine_run(instance)?.selected.node.as_ref());
        marked.map(|((node, _), _)| &node.name).or_else(picked)
    }

    pub fn closed_machine_runs(&self) -> impl Iterator<Item = &MachineRun> {
        self.groups.iter().flat_map(GroupRun::closed)
    }

    /// All machine runs, group by group: first those that have ended, in that order, then those in
    /// progress.
    pub fn all_machine_runs(&self) -> impl DoubleEndedIterator<Item = (&GroupRun, &MachineRun)> {
        self.groups.iter().flat_map(|run| {
            run.closed().chain(&run.machine_runs).map(move |machine_run| (run, machine_run))
        })
    }

    /// Boot records for the machines that have had the new model applied, but are not reimaged yet.
    pub fn boots(&self) -> Boots {
        let machine_runs = self.all_machine_runs().map(|(_, machine_run)| machine_run);
        let half = |machine_run: &&MachineRun| {
            machine_run.in_place().is_some_and(|state| state.is_half_done() && !state.by_command)
        };
        let record = BootRecord { awaits_reimage: true, ..BootRecord::default() };
        machine_runs
            .filter(half)
            .map(|machine_run| (machine_run.id().clone(), record.clone()))
            .collect()
    }

    pub fn progress(&self) -> Progress {
        let due = |machine_run: &&MachineRun| !machine_run.removes_surge;
        let done = self
            .own_groups()
            .flat_map(GroupRun::closed)
            .filter(due)
            .filter(|machine_run| machine_run.is_done())
            .count();
        let skipped = self.skipped.len() - self.baseline.skipped;
        let rolled_back = self.groups.iter().flat_map(|run| &run.spec.rolled_back);
        let not_updated: usize = rolled_back.map(|it| it.not_updated).sum();
        let open =
            |run: &GroupRun| run.waiting().count() + run.machine_runs.iter().filter(due).count();
        let (timings, remaining): (_, usize) = (self.timings(), self.own_groups().map(open).sum());
        let times = self
            .own_groups()
            .filter(|run| open(run) > 0)
            .map(|run| timings.of_group(&run.selection, open(run), &self.driver_settings));
        Progress {
            done,
            total: done + remaining + skipped + not_updated,
            remaining: (timings.is_measured() && remaining > 0).then(|| times.sum()),
        }
    }

    /// The remaining work, in the form of a new selection.
    pub fn rest(&self) -> Selection {
        let part = |run: &GroupRun| {
            let in_machine_runs = run.machine_runs.iter().filter(|machine_run| {
                machine_run.can_be_put_back() || run.selection.is_delegated()
            });
            GroupSelection {
                machines: in_machine_runs
                    .map(|machine_run| &machine_run.selected)
                    .chain(run.waiting())
                    .cloned()
                    .collect(),
                ..run.selection.clone()
            }
        };
        let groups = self.own_groups().map(part).filter(|part| !part.machines.is_empty()).collect();
        Selection {
            groups,
            left: self.skipped.clone(),
            not_included: self.not_included.clone(),
            already_unready: Vec::new(),
            timings: self.timings(),
            control_plane_size: self.baseline.control_plane_size,
            etcd_members: self.baseline.etcd_members,
        }
    }
}
