//! Checks the safety invariants against the simulation's true state. Each request is checked when
//! it is sent, and again when it takes effect.

mod budgets;
mod eks;
mod group_changes;
mod holds;
mod leftovers;
mod log;
mod process;
mod records;
mod requested;
mod requests;
mod symptoms;

use std::collections::{BTreeMap, BTreeSet};

use group_changes::Account;
pub use group_changes::is_delegated;
pub use holds::Grounds;
use jiff::Timestamp;
use log::TestLog;
use process::Process;
pub use process::{Inspected, ProcessId};
use records::RecordedFacts;
pub use requests::KEPT_SERVING;
use requests::Sent;
use symptoms::Symptom;

use crate::{
    clock::Clock,
    fleet::{BackendId, Fault, GroupName, InstanceId, NodeMarker, NodeName, NodeUid},
    roll::{
        Change, ClusterChange, DriverSettings, Effect, GroupChange, Remedy, Removal, Scope, Stage,
    },
    sim::{scenario::Image, state::State},
};

type Trigger = Box<dyn FnMut(&mut State, &Effect) + Send>;

pub struct InvariantChecker {
    pub disk_full: bool,
    pub api_is_away: bool,
    /// A write whose description starts with this text fails with this fault.
    pub failing: Option<(&'static str, Fault)>,
    pub trigger: Trigger,
    pub writes: Vec<(Timestamp, Effect)>,
    /// Each termination or reimage, with its group.
    pub terminated: Vec<(String, InstanceId)>,

    /// The largest number of machines in one group that were cordoned or waiting for a replacement
    /// at the same time.
    pub most_out: u32,
    pub breaches: Vec<String>,
    pub log: TestLog,
    pub heard: RecordedFacts,
    /// The stages that have a second approval. `None` if the test does not track second approvals.
    pub seconded: Option<BTreeSet<(InstanceId, Stage)>>,
    /// The Nodes that a person has asked to drain or replace, each with true for a drain.
    requested: BTreeSet<(NodeName, bool)>,
    accounts: BTreeMap<GroupName, Account>,
    processes: Vec<Process>,
    /// Who holds the Lease, and when it was last written.
    lease: Option<(ProcessId, Timestamp)>,
    /// When the last request to terminate or reimage each machine was sent.
    destroyed_at: BTreeMap<InstanceId, Timestamp>,
    /// Groups that lost a machine because a write by rollcage raced with a change by others. The
    /// roll must hold for each of them, and has not done so yet.
    owing_a_hold: BTreeSet<GroupName>,
    /// When each symptom was last seen.
    symptoms: BTreeMap<Symptom, Timestamp>,
    found_markers: BTreeSet<(NodeUid, NodeMarker)>,
    driver_settings: DriverSettings,
    scope: Scope,
}

/// The machine that a write terminates, reimages or restarts.
fn destroys(effect: &Effect) -> Option<&InstanceId> {
    match effect {
        Effect::Group {
            change:
                GroupChange::Terminate { instance, .. }
                | GroupChange::ApplyModel { instance }
                | GroupChange::Reimage { instance },
            ..
        } => Some(instance),
        Effect::Group { change: GroupChange::RunCommand(facts), .. } => Some(&facts.instance),
        _ => None,
    }
}

/// Returns the backend of the group that a write changes, or whose machine it cordons.
fn backend_of(state: &State, effect: &Effect) -> Option<BackendId> {
    let group = match effect {
        Effect::Group { group, .. } => {
            state.groups.iter().find(|each| each.group.id == group.id)?
        }
        Effect::Cluster { .. } => state.machine(&takes(state, effect)?)?.0,
    };
    Some(group.group.backend)
}

/// The machine that a write takes out of service.
fn takes(state: &State, effect: &Effect) -> Option<InstanceId> {
    match effect {
        Effect::Cluster {
            change: ClusterChange::AddMarker { node, marker: NodeMarker::Cordon },
            ..
        } => state.nodes.get(&node.name).and_then(|node| node.instance.clone()),
        _ => destroys(effect).cloned(),
    }
}

impl InvariantChecker {
    pub fn new() -> Self {
        Self {
            disk_full: false,
            api_is_away: false,
            failing: None,
            trigger: Box::new(|_, _| ()),
            writes: Vec::new(),
            terminated: Vec::new(),

            most_out: 0,
            breaches: Vec::new(),
            log: TestLog::default(),
            heard: RecordedFacts::default(),
            seconded: None,
            requested: BTreeSet::new(),
            accounts: BTreeMap::new(),
            processes: Vec::new(),
            lease: None,
            destroyed_at: BTreeMap::new(),
            owing_a_hold: BTreeSet::new(),
            symptoms: BTreeMap::new(),
            found_markers: BTreeSet::new(),
            driver_settings: DriverSettings::default(),
            scope: Scope::default(),
        }
    }

    /// Records the state of the simulation before the first rollcage process starts.
    pub fn record_start(&mut self, state: &State, driver_settings: &DriverSettings, scope: &Scope) {
        if !self.accounts.is_empty() {
            return;
        }
        (self.driver_settings, self.scope) = (driver_settings.clone(), scope.clone());
        self.found_markers = state
            .nodes
            .values()
            .flat_map(|node| node.markers.iter().map(|marker| (node.uid.clone(), *marker)))
            .collect();
        let open = |group: &_| Account::open(state, group, driver_settings, scope);
        self.accounts =
            state.groups.iter().map(|each| (each.group.name.clone(), open(each))).collect();
    }

    pub fn admit(&mut self, clock: Clock, cloud_only: bool) -> ProcessId {
        self.processes.push(Process::new(clock, cloud_only));
        ProcessId(self.processes.len() - 1)
    }

    pub fn process(&mut self, id: ProcessId) -> &mut Process {
        &mut self.processes[id.0]
    }

    fn account(&mut self, group: &GroupName) -> &mut Account {
        self.accounts.get_mut(group).unwrap()
    }

    pub fn lease_was_written(&mut self, state: &State, by: ProcessId) {
        let is_held = state.lease.as_ref().is_some_and(|lease| lease.holder.is_some());
        self.lease = is_held.then_some((by, state.now));
    }

    pub fn note_unready_node(&mut self, group: &GroupName, now: Timestamp) {
        self.account(group).made_unready = Some(now);
    }

    pub fn allow_surge(&mut self, group: &str, surge: u32) {
        let allowance = &mut self.account(&group.into()).allowance;
        allowance.surge = allowance.surge.max(surge);
    }

    /// Relaxes the invariants to allow a remedy that a person has chosen.
    pub fn allow(&mut self, remedy: &Remedy) {
        if let Remedy::LessSurge { group, surge: 0 } = remedy {
            let account = self.account(group);
            account.allowance.unavailable = account.allowance.unavailable.max(1);
            account.goes_without_surge = true;
        }
    }

    /// Records the changes that others have made since the last check.
    pub fn observe(&mut self, state: &State) {
        for group in &state.groups {
            let account = self.account(&group.group.name);
            account.observe(state, group);
            // This is allowed if others changed the group, because the cloud then rebalances its
            // zones.
            if std::mem::replace(&mut account.scaled_in, group.scaled_in.len())
                < group.scaled_in.len()
                && !account.was_disturbed_since(Timestamp::MIN)
            {
                self.breaches
                    .push(format!("{}: the cloud chose a machine to terminate", group.group.name));
            }
        }
    }

    /// Applies the write to the simulation, and checks the invariants.
    pub fn apply_and_check(&mut self, state: &mut State, sent: &Sent) -> Result<Change, Fault> {
        let effect = &sent.effect;
        if let Some((words, fault)) = &self.failing
            && effect.to_string().starts_with(words)
        {
            return Err(fault.clone());
        }
        self.observe(state);
        // Ignore a machine that became healthy only after the sender decided to take it out of
        // service. The sender could not know that.
        let taking = takes(state, effect).filter(|_| sent.takes_a_healthy_machine);
        let taking = taking.and_then(|id| self.taking(state, id));
        let mut breaches = self.harm_to_workloads(state, sent);
        breaches.extend(self.overwriting(state, sent));
        breaches.extend(self.gap_in_service(state, sent));
        breaches.extend(self.missing_fence(state, effect));
        let result = match effect {
            Effect::Group { group, change } => state.change_group(group, change),
            Effect::Cluster { change, .. } => state.change_cluster(change),
        };
        state.reconcile();
        if matches!(result, Ok(Change::Made | Change::Begun(_))) {
            self.enter(state, sent);
            breaches.extend(self.victims(state, sent));
            breaches
                .extend(taking.into_iter().flat_map(|each| self.after_taking(state, sent, each)));
            breaches.extend(self.surge(state, effect));
            breaches.extend(self.second_update(state));
            self.note_removal(state, effect);
            self.blame(effect, breaches);
        }
        for group in &state.groups {
            self.account(&group.group.name).take_as_ours(state, group);
        }
        if matches!(effect, Effect::Group { .. }) || takes(state, effect).is_some() {
            self.log.write(state.now, format!("    lands: {effect}: {}", result.is_ok()));
        }
        self.writes.push((state.now, effect.clone()));
        (self.trigger)(state, effect);
        result
    }

    fn enter(&mut self, state: &State, sent: &Sent) {
        if let Effect::Group { group, change: GroupChange::Resize { from, to } } = &sent.effect {
            let account = self.account(&group.name);
            account.borrowed = account.borrowed.saturating_sub(to.saturating_sub(*from));
        }
        if let Effect::Group { group, change: GroupChange::CreateMachine { name, .. } } =
            &sent.effect
            && state.named(&group.name).group.all_living().any(|each| each.id.name() == name)
        {
            let account = self.account(&group.name);
            account.borrowed = account.borrowed.saturating_sub(1);
        }

        let (Effect::Group { group, change }, Some(instance)) =
            (&sent.effect, destroys(&sent.effect))
        else {
            return;
        };
        if matches!(change, GroupChange::ApplyModel { .. }) {
            return;
        }
        self.terminated.push((group.name.to_string(), instance.clone()));
        self.destroyed_at.insert(instance.clone(), sent.left);
        if matches!(change, GroupChange::Terminate { removal: Removal::Borrow, .. }) {
            self.account(&group.name).borrowed += 1;
            // The sender sees a scale-out since its last read only after the deletion. It then
            // looks as if the deleted capacity had already been restored.
            let resizes = self.account(&group.name).resizes.iter_mut();
            resizes
                .filter(|each| each.by > 0 && each.at >= sent.view.cloud)
                .for_each(|each| each.is_hidden = true);
        }

        let command_fails = sent.effect.runs_command()
            && state.named(&group.name).spec.image == Image::NeverLaunches;
        if change.renews() || (sent.effect.runs_command() && !command_fails) {
            let account = self.account(&group.name);
            account.selected.remove(instance);
            account
                .wiped
                .extend(state.node_of(instance).map(|node| (instance.clone(), node.boot.clone())));
        }
    }

    fn note_removal(&mut self, state: &State, effect: &Effect) {
        if let Effect::Group { group, change: GroupChange::Terminate { instance, .. } } = effect {
            let has_no_surge = state.named(&group.name).group.is_dynamic_pool()
                && self.heard.give_backs.contains_key(instance);
            let account = self.account(&group.name);
            account.removed += u32::from(has_no_surge && account.selected.contains(instance));
        }
    }

    /// Karpenter must be fenced out of a selected Node before its drain begins.
    fn missing_fence(&self, state: &State, effect: &Effect) -> Option<&'static str> {
        let id = takes(state, effect)?;
        let (group, node) = (&state.machine(&id)?.0.group, state.node_of(&id)?);
        let is_selected =
            group.node_pool.is_some() && self.accounts[&group.name].selected.contains(&id);
        (is_selected && !node.has(NodeMarker::DoNotDisrupt)).then_some("its Node was not fenced")
    }

    fn blame(&mut self, effect: &Effect, breaches: Vec<&str>) {
        self.breaches.extend(breaches.into_iter().map(|breach| format!("{effect}: {breach}")));
    }
}
