//! The state of the simulated cloud and cluster, and the queue of future events.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use tokio::sync::mpsc::UnboundedSender;

use super::{
    Scenario, event_log::EventLog, machines::SimGroup, operations::SimOperation, pods::SimPod,
};
use crate::{
    cluster::{Feed, Lease, StateConfigMaps},
    fleet::{Attachment, Budget, ClusterUpdate, InstanceId, Node, NodeName, PodUid},
};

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
    pub budgets: BTreeMap<usize, Budget>,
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
    KubeletMissed(InstanceId),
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
                SimEvent::KubeletMissed(id) => self.miss_kubelet(&id),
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
        self.emit(Feed::Update(update));
    }
}
