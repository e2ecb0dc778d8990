//! The invariants, judged from the simulated world as each request leaves and as it lands.

mod account;
mod budgets;
mod holds;
mod log;
mod process;
mod records;
mod requests;
mod symptoms;
mod traces;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use account::Account;
pub use holds::Grounds;
use log::TestLog;
use process::Process;
pub use process::{Inspected, ProcessId};
use records::Heard;
use requests::Sent;
use symptoms::Symptom;

use crate::{
    clock::Clock,
    fleet::{BackendId, Fault, GroupName, InstanceId, NodeMarker, NodeUid},
    roll::{
        Change, ClusterChange, DriverSettings, Effect, GroupChange, Remedy, Removal, Scope, Stage,
    },
    sim::state::State,
};

type Trigger = Box<dyn FnMut(&mut State, &Effect) + Send>;

pub struct InvariantChecker {
    pub disk_full: bool,
    pub api_is_away: bool,
    /// Writes that begin with these words are rejected.
    pub failing: Option<(&'static str, Fault)>,
    pub trigger: Trigger,
    pub writes: Vec<(Timestamp, Effect)>,
    /// Each termination or reimage, with its group.
    pub terminated: Vec<(String, InstanceId)>,

    /// The most machines of one group that were cordoned or awaiting a replacement at once.
    pub most_out: u32,
    pub breaches: Vec<String>,
    pub log: TestLog,
    pub heard: Heard,
    /// What a second person has approved. `None` where the test does not say.
    pub seconded: Option<BTreeSet<(InstanceId, Stage)>>,
    accounts: BTreeMap<GroupName, Account>,
    processes: Vec<Process>,
    /// Who holds the Lease, and when it was last written.
    lease: Option<(ProcessId, Timestamp)>,
    /// When each machine's last termination or reimage left.
    destroyed_at: BTreeMap<InstanceId, Timestamp>,
    /// Groups that lost a machine to a race with our write, and have not held since.
    owing_a_hold: BTreeSet<GroupName>,
    /// When each was last seen.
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
        _ => None,
    }
}

/// The backend of the group that a write changes, or takes a machine from.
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
            heard: Heard::default(),
            seconded: None,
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

    /// Notes the world as it is before the first session.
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

    /// A person has asked for this remedy.
    pub fn allow(&mut self, remedy: &Remedy) {
        if let Remedy::LessSurge { group, surge: 0 } = remedy {
            let account = self.account(group);
            account.allowance.unavailable = account.allowance.unavailable.max(1);
            account.goes_without_surge = true;
        }
    }

    /// Enters what others have done since the last look.
    pub fn observe(&mut self, state: &State) {
        for group in &state.groups {
            let account = self.account(&group.group.name);
            account.observe(state, group);
            // The cloud also evens out zones that others have made uneven.
            if std::mem::replace(&mut account.scaled_in, group.scaled_in.len())
                < group.scaled_in.len()
                && !account.was_disturbed_since(Timestamp::MIN)
            {
                self.breaches.push(format!("{}: the cloud chose a victim", group.group.name));
            }
        }
    }

    /// Makes the write, and judges it.
    pub fn witness(&mut self, state: &mut State, sent: &Sent) -> Result<Change, Fault> {
        let effect = &sent.effect;
        if let Some((words, fault)) = &self.failing
            && effect.to_string().starts_with(words)
        {
            return Err(fault.clone());
        }
        self.observe(state);
        // No process can know that a machine turns healthy after its decision to take it.
        let taking = takes(state, effect).filter(|_| sent.takes_a_healthy_machine);
        let taking = taking.and_then(|id| self.taking(state, id));
        let mut breaches = self.harm_to_workloads(state, sent);
        breaches.extend(self.overwriting(state, sent));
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

        let Effect::Group {
            group,
            change:
                change @ (GroupChange::Terminate { instance, .. } | GroupChange::Reimage { instance }),
        } = &sent.effect
        else {
            return;
        };
        self.terminated.push((group.name.to_string(), instance.clone()));
        self.destroyed_at.insert(instance.clone(), sent.left);
        if matches!(change, GroupChange::Terminate { removal: Removal::Borrow, .. }) {
            self.account(&group.name).borrowed += 1;
            // The sender sees growth since its last read only after the deletion, as if it repaid that.
            let resizes = self.account(&group.name).resizes.iter_mut();
            resizes
                .filter(|each| each.by > 0 && each.at >= sent.view.cloud)
                .for_each(|each| each.is_hidden = true);
        }

        if change.renews() {
            let account = self.account(&group.name);
            account.selected.remove(instance);
            account
                .wiped
                .extend(state.node_of(instance).map(|node| (instance.clone(), node.boot.clone())));
        }
    }

    fn blame(&mut self, effect: &Effect, breaches: Vec<&str>) {
        self.breaches.extend(breaches.into_iter().map(|breach| format!("{effect}: {breach}")));
    }
}
