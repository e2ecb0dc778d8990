//! Runs the real driver on the simulated fleet, while an independent checker tests the invariants.

mod backends;
mod conformance;
mod contract;
mod dimension;
mod early_surge;
mod eks;
mod fault_injection;
mod fault_search;
mod field_cases;
mod groups;
mod invariants;
mod link;
mod network;
mod pairing;
mod promises;
mod remedies;
mod watches;
mod zones;

use std::sync::{Arc, Mutex, MutexGuard};

use fault_injection::FaultyPorts;
use invariants::InvariantChecker;
use jiff::SignedDuration;
use network::Network;
use serde_json::Value;

use super::{
    Scenario, Sim,
    state::{SimGroup, State},
};
use crate::{
    clock::Clock,
    driver::{Command, Handle, LeaseState, Purpose, Setup, Snapshot},
    fleet::{Fault, FaultKind, GroupName, InstanceId, NodeName, Pod, Workload},
    roll::{Cause, DriverSettings, Effect, Ending, Hold, Mode, Options, Scope},
};

pub struct Harness {
    sim: Sim,
    invariants: Arc<Mutex<InvariantChecker>>,
    network: Arc<Mutex<Network>>,
    pub scope: Scope,
    pub driver_settings: DriverSettings,
}

pub async fn pass(seconds: u64) {
    tokio::time::sleep(std::time::Duration::from_secs(seconds)).await;
}

/// Waits for the first snapshot that satisfies `wanted`. Panics after one simulated day.
pub async fn until(session: &mut Handle, wanted: impl Fn(&Snapshot) -> bool) -> Arc<Snapshot> {
    let (mut snapshot, deadline) =
        (session.snapshot(), session.clock.now() + SignedDuration::from_hours(24));
    while !wanted(&snapshot) {
        assert!(
            session.clock.now() < deadline,
            "stuck at {:#?}\n{:#?}",
            snapshot.waits,
            snapshot.log
        );
        snapshot = session.changed().await.expect("the session ended");
    }
    snapshot
}

/// Lets the roll run until it ends or holds.
pub async fn rest(session: &mut Handle) -> Arc<Snapshot> {
    pass(1).await;
    until(session, |now| {
        now.refusal.is_some()
            || now.roll.as_ref().is_some_and(|roll| {
                roll.hold.is_some() || (roll.is_over() && now.lease_state == LeaseState::Vacant)
            })
    })
    .await
}

impl Snapshot {
    pub fn hold(&self) -> Option<&Hold> {
        self.roll.as_ref()?.hold.as_ref()
    }

    #[track_caller]
    pub fn assert_held(&self, cause: Cause, words: &str) {
        let hold = self.hold().unwrap_or_else(|| panic!("no hold: {:#?}", self.log));
        assert!(
            hold.cause == cause && format!("{} {}", hold.headline, hold.detail).contains(words),
            "{hold:#?}"
        );
    }

    #[track_caller]
    pub fn assert_ended(&self, ending: Ending) {
        let ended = self.roll.as_ref().and_then(|roll| roll.ended).map(|(ending, _)| ending);
        assert_eq!(ended, Some(ending), "{:#?} {:?} {:#?}", self.hold(), self.refusal, self.log);
    }

    pub fn told(&self, words: &str) -> usize {
        self.log.iter().filter(|(_, line)| line.contains(words)).count()
    }
}

impl State {
    fn group(&mut self, name: &str) -> &mut SimGroup {
        self.groups.iter_mut().find(|each| each.spec.name == name).unwrap()
    }

    fn named(&self, name: &GroupName) -> &SimGroup {
        self.groups.iter().find(|each| each.group.name == *name).unwrap()
    }

    /// The pods that a drain of the Node has to move.
    fn pods_to_move(&self, node: &NodeName) -> impl Iterator<Item = &Pod> + use<'_> {
        let stays =
            |pod: &Pod| pod.mirror || pod.owner.as_ref().is_some_and(Workload::is_daemon_set);
        self.pods_on(node).filter(move |pod| !stays(pod))
    }

    /// Returns true if the machine has a Node, but none of that Node's fields identifies the
    /// machine.
    fn has_unmatchable_node(&self, id: &InstanceId) -> bool {
        let pair = self.node_of(id).zip(self.machine(id));
        pair.is_some_and(|(node, (_, machine))| node.internal_ip != machine.private_ip)
    }

    fn member(&mut self, group: &str, index: usize) -> InstanceId {
        self.group(group).group.instances[index].id.clone()
    }

    fn edit_node(&mut self, id: &InstanceId, edit: impl FnOnce(&mut crate::fleet::Node)) {
        let mut node = self.node_of(id).unwrap().clone();
        edit(&mut node);
        self.put_node(node);
    }
}

impl Harness {
    /// `options` uses the same keys as the options in a journal.
    pub fn new(scenario: &str, options: Value) -> Self {
        Self::seeded(
            crate::yaml::parse("scenario", scenario.as_bytes()).unwrap().remove(0),
            options,
            1,
        )
    }

    pub fn seeded(scenario: Scenario, options: Value, seed: u64) -> Self {
        let handover = scenario.handover.clone();
        let sim =
            Sim::new(scenario, seed, Clock::scaled("2026-03-07T22:00:00Z".parse().unwrap(), 1.0));
        let driver_settings = DriverSettings {
            driver: "driver".into(),
            mode: Mode::Auto,
            options: serde_json::from_value::<Options>(options)
                .unwrap()
                .or(&Options { handover, ..Options::default() }),
            ..DriverSettings::default()
        };
        Self {
            sim,
            invariants: Arc::new(Mutex::new(InvariantChecker::new())),
            network: Arc::new(Mutex::new(Network::new(seed))),
            scope: Scope::default(),
            driver_settings,
        }
    }

    /// Adds a machine to the group, as an autoscaler or another person would.
    pub fn scale_up(&self, name: &str) {
        self.edit(|state| state.group(name).group.target += 1);
    }

    pub fn journal(&self) -> String {
        self.sim.journal().unwrap()
    }

    /// Returns the name of the Node that runs this pod.
    pub fn node_of(&self, pod: &str) -> String {
        let state = self.sim.core.state();
        let found = state.pods.values().find(|each| &*each.pod.name.name == pod).unwrap();
        found.pod.node.clone().unwrap().to_string()
    }

    /// Returns the IDs of the machines that were terminated or reimaged, in order.
    pub fn terminated(&self) -> Vec<InstanceId> {
        self.invariants().terminated.iter().map(|(_, id)| id.clone()).collect()
    }

    pub fn allow_surge(&self, group: &str, surge: u32) {
        self.invariants().allow_surge(group, surge);
    }

    /// Makes every write whose description starts with `words` fail with `fault`. `None` stops
    /// that.
    pub fn fail(&self, words: &'static str, fault: Option<Fault>) {
        self.invariants().failing = fault.map(|fault| (words, fault));
    }

    fn reject(&self, words: &'static str) {
        self.fail(words, Some(Fault::new(FaultKind::Rejected, "injected")));
    }

    fn invariants(&self) -> MutexGuard<'_, InvariantChecker> {
        self.invariants.lock().unwrap()
    }

    fn network(&self) -> MutexGuard<'_, Network> {
        self.network.lock().unwrap()
    }

    fn edit<T>(&self, edit: impl FnOnce(&mut State) -> T) -> T {
        self.sim.core.change(edit)
    }

    /// Sets a function that runs after each write by the driver.
    fn after_write(&self, trigger: impl FnMut(&mut State, &Effect) + Send + 'static) {
        self.invariants().trigger = Box::new(trigger);
    }

    pub fn setup(&self, person: &str) -> Setup {
        let setup = self.sim.setup(
            self.scope.clone(),
            DriverSettings { driver: person.into(), ..self.driver_settings.clone() },
        );
        self.invariants().record_start(&self.sim.core.state(), &self.driver_settings, &self.scope);
        FaultyPorts::connect(self, setup).0
    }

    pub async fn open(&self, setup: Setup) -> Handle {
        let mut session = Handle::spawn(setup);
        until(&mut session, |now| now.loaded).await;
        session
    }

    pub async fn start(&self) -> Handle {
        self.start_with(self.setup("driver")).await
    }

    async fn start_with(&self, setup: Setup) -> Handle {
        let session = self.open(setup).await;
        session.send(Command::Drive { purpose: Purpose::StartOrResume, take_over: None });
        session
    }

    /// Rolls until it ends or holds, and checks that no invariant was broken on the way.
    pub async fn roll(&self) -> Arc<Snapshot> {
        let last = rest(&mut self.start().await).await;
        self.assert_safe();
        last
    }

    pub async fn complete(&self) -> Arc<Snapshot> {
        let last = self.roll().await;
        last.assert_ended(Ending::Complete);
        self.assert_no_trace();
        last
    }

    #[track_caller]
    pub fn assert_safe(&self) {
        assert_eq!(self.invariants().breaches, [""; 0]);
    }

    #[track_caller]
    pub fn assert_no_trace(&self) {
        let state = self.sim.core.state();
        self.invariants().observe(&state);
        self.assert_safe();
        assert_eq!(self.invariants().leftovers(&state), [""; 0]);
    }

    /// Returns the descriptions of the writes that start with `words`, in order.
    pub fn writes(&self, words: &str) -> Vec<String> {
        self.invariants()
            .writes
            .iter()
            .map(|(_, effect)| effect.to_string())
            .filter(|write| write.starts_with(words))
            .collect()
    }

    /// Returns the group name of each terminated machine, in order, joined into one string.
    fn terminations(&self) -> String {
        self.invariants().terminated.iter().map(|(group, _)| group.as_str()).collect()
    }
}

impl Sim {
    pub fn delete_lease(&self) {
        self.core.state().lease = None;
    }
}
