//! The state of the simulated cloud and cluster, the queue of future events, and the `Model` trait
//! that each simulated kind of group implements.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use jiff::{SignedDuration, Timestamp};
use tokio::sync::mpsc::UnboundedSender;

use super::{
    Scenario,
    scenario::{GroupSpec, Image},
};
use crate::{
    cluster::{Feed, Lease, StateConfigMaps},
    fleet::{
        Activity, Attachment, CloudGroupId, ClusterUpdate, Fault, Group, InstanceId, Involved,
        Node, NodeName, OperationEnd, Pdb, Pod, PodUid, TargetState,
    },
    roll::{Change, GroupChange},
};

/// The label that names a Node's group.
pub const GROUP: &str = "kops.k8s.io/instancegroup";

pub struct State {
    pub scenario: Scenario,
    pub rng: fastrand::Rng,
    pub now: Timestamp,
    pub groups: Vec<SimGroup>,
    pub nodes: BTreeMap<NodeName, Node>,
    /// Each Node's resource version.
    pub node_versions: BTreeMap<NodeName, u64>,
    pub pods: BTreeMap<PodUid, SimPod>,
    pub pods_by_workload: BTreeMap<Option<usize>, BTreeSet<PodUid>>,
    pub pods_by_node: BTreeMap<Option<NodeName>, BTreeSet<PodUid>>,
    /// The PDBs, by the index of their workload.
    pub budgets: BTreeMap<usize, Pdb>,
    pub attachments: BTreeMap<String, Attachment>,
    /// The Node that each pinned workload's pods return to, by the index of the workload.
    pub pins: BTreeMap<usize, NodeName>,
    pub config_maps: StateConfigMaps,
    pub lease: Option<Lease>,
    pub operations: Vec<SimOperation>,
    pub watchers: Vec<UnboundedSender<Feed>>,
    pub event_log: EventLog,
    pub first_cloud_write: Option<Timestamp>,
    schedule: BTreeMap<(Timestamp, u64), SimEvent>,
    serial: u64,
}

pub enum SimEvent {
    Booted(InstanceId),
    Registered(InstanceId),
    NodeReady(InstanceId),
    StartupTaintLifted(InstanceId),
    KubeletTimedOut(InstanceId),
    MachineGone(InstanceId),
    NodeCollected(InstanceId),
    TargetDrained(InstanceId),
    PodReady(PodUid),
    PodGone(PodUid),
    VolumeDetached(String),
    OperationDue(usize),
    /// Changes nothing, but makes the controllers run.
    Tick,
}

impl State {
    pub fn new(scenario: Scenario, seed: u64, now: Timestamp) -> Self {
        let mut state = Self {
            scenario,
            rng: fastrand::Rng::with_seed(seed),
            now: now - SignedDuration::from_hours(24 * 30),
            groups: Vec::new(),
            nodes: BTreeMap::new(),
            node_versions: BTreeMap::new(),
            pods: BTreeMap::new(),
            budgets: BTreeMap::new(),
            attachments: BTreeMap::new(),
            pins: BTreeMap::new(),
            config_maps: BTreeMap::new(),
            lease: None,
            operations: Vec::new(),
            watchers: Vec::new(),
            schedule: BTreeMap::new(),
            pods_by_workload: BTreeMap::new(),
            pods_by_node: BTreeMap::new(),
            event_log: EventLog::default(),
            first_cloud_write: None,
            serial: 0,
        };
        state.create_groups();
        state.reconcile();
        state.advance_to(now);
        state
    }

    pub fn serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn after(&mut self, delay: SignedDuration, sim_event: SimEvent) {
        let key = (self.now + delay, self.serial());
        self.schedule.insert(key, sim_event);
    }

    /// Returns `delay`, varied at random by up to 20% unless the scenario is `steady`.
    pub fn roughly(&mut self, delay: SignedDuration) -> SignedDuration {
        if self.scenario.steady { delay } else { delay * self.rng.i32(80..=120) / 100 }
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.schedule.keys().next().map(|(due, _)| *due)
    }

    pub fn advance_to(&mut self, now: Timestamp) {
        while let Some(entry) = self.schedule.first_entry().filter(|entry| entry.key().0 <= now) {
            self.now = entry.key().0;
            match entry.remove() {
                SimEvent::Booted(id) => self.boot(&id),
                SimEvent::Registered(id) => self.register(&id),
                SimEvent::NodeReady(id) => self.make_ready(&id),
                SimEvent::StartupTaintLifted(id) => self.lift_startup_taint(&id),
                SimEvent::KubeletTimedOut(id) => self.time_out_kubelet(&id),
                SimEvent::MachineGone(id) => self.forget_machine(&id),
                SimEvent::NodeCollected(id) => self.collect_node(&id),
                SimEvent::TargetDrained(id) => {
                    self.groups.iter_mut().for_each(|group| group.finish_draining(&id))
                }
                SimEvent::PodReady(uid) => {
                    // A pod that starts affects only its PDB. Skipping the other controllers keeps
                    // the start-up of a large fleet fast.
                    self.start_pod(&uid);
                    continue;
                }
                SimEvent::PodGone(uid) => self.remove_pod(&uid),
                SimEvent::VolumeDetached(name) => self.detach_volume(&name),
                SimEvent::OperationDue(number) => self.advance_operation(number),
                SimEvent::Tick => {}
            }
            self.reconcile();
        }
        self.now = now;
    }

    pub fn reconcile(&mut self) {
        self.reconcile_groups();
        self.reconcile_workloads();
    }

    pub fn emit(&mut self, item: Feed) {
        self.watchers.retain(|watcher| watcher.send(item.clone()).is_ok());
    }

    pub fn update(&mut self, update: ClusterUpdate) {
        self.emit(Feed::from(update));
    }
}

#[derive(PartialEq)]
pub enum Topic {
    Object(Involved),
    Group(CloudGroupId),
}

#[derive(Default)]
pub struct EventLog(pub(super) VecDeque<(Topic, Activity)>);

pub struct SimGroup {
    pub model: &'static dyn Model,
    pub spec: GroupSpec,
    pub group: Group,
    /// The version and image that each machine booted.
    pub booted: BTreeMap<InstanceId, (u32, Image)>,
    pub targets: BTreeMap<InstanceId, TargetState>,
    /// Machines that the group itself chose to terminate.
    pub scaled_in: Vec<InstanceId>,
    /// Scale set machines that have had the latest model applied, even if they were not reimaged.
    pub model_applied: BTreeSet<InstanceId>,
    /// If set, a new Node keeps a startup taint for this long after it becomes Ready.
    pub startup_taint: Option<SignedDuration>,
    /// Turns the usual provider ID into the one that a new Node registers with.
    pub provider_id: fn(String) -> Option<String>,
    pub(super) launch_at: Option<Timestamp>,
    /// When the group's own controller removes each machine that it has chosen.
    pub(super) removals: BTreeMap<InstanceId, Timestamp>,
    pub(super) eks_update: Option<EksUpdate>,
}

/// An update that EKS is running.
#[derive(Clone, Copy)]
pub(super) struct EksUpdate {
    /// The group's target size and maximum before it.
    pub size: u32,
    pub max: u32,
    pub progress_at: Timestamp,
}

pub struct SimOperation {
    /// Not an index, because deleting a group moves those after it.
    pub group: CloudGroupId,
    pub change: GroupChange,
    /// Runs the operation's next step. Returns the delay until the following step, or `None` if the
    /// operation has finished.
    pub(super) step: Step,
    pub end: Option<OperationEnd>,
}

pub(super) type Step = fn(&mut State, usize, &GroupChange) -> Option<SignedDuration>;

pub struct SimPod {
    pub pod: Pod,
    /// The index of the pod's workload in the scenario. `None` for a static pod.
    pub workload: Option<usize>,
}

/// Simulates one kind of group. Booting, Nodes and pods work the same for every kind, so they are
/// not part of a model.
pub trait Model: Sync {
    /// Returns one example group for each variant that this model simulates. Only `kind` and
    /// `managed_by` are used. The contract test runs on each example.
    fn examples(&self) -> Vec<GroupSpec>;

    /// Returns an empty group with the backend, kind, capabilities, ID and other fields that are
    /// specific to this kind.
    fn new_group(&self, scenario: &Scenario, spec: &GroupSpec) -> Group;

    /// Runs once the scenario's machines exist.
    fn finish_creating(&self, _group: &mut SimGroup) {}

    /// Returns the cloud's name for a zone. Zones are numbered from 1. The default is AWS's name.
    fn zone_name(&self, region: &str, number: u8) -> String {
        format!("{region}{}", char::from(b'a' + number - 1))
    }

    /// Chooses the IDs and the type of a new machine. `name` is set only for
    /// `GroupChange::CreateMachine`. `serial` is unique, and `random` has 48 bits.
    fn new_machine(
        &self,
        group: &SimGroup,
        name: Option<&str>,
        serial: u64,
        random: u64,
    ) -> NewMachine;

    /// Edits `read` so that it matches what the real backend of this kind would report.
    fn report(&self, group: &SimGroup, read: &mut Group);

    /// Runs the controller of a kind that does more than keep its target size.
    fn reconcile(&self, _state: &mut State, _index: usize) {}

    /// Carries out a write to the group at this index of `state.groups`.
    fn change(
        &self,
        state: &mut State,
        index: usize,
        change: &GroupChange,
    ) -> Result<Change, Fault>;
}

pub struct NewMachine {
    pub id: InstanceId,
    pub machine_type: &'static str,
    /// `None` for an EC2 instance, whose provider ID is built from its zone and its instance ID.
    pub provider_id: Option<String>,
}
