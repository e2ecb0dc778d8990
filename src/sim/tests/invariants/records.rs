//! The records that drivers make, heard as they are made. Each claim is checked against the world.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{
    Grounds, InvariantChecker, ProcessId, account::allowance, process::Decided, symptoms::Symptom,
    takes,
};
use crate::{
    fleet::{GroupName, InstanceId, OperationEnd},
    roll::{
        Cause, Effect, Event, GroupChange, MachineResult, Outcome, Record, Remedy, Slot, Stage,
    },
    sim::{state::State, tests::dimension::Dimension},
};

/// With the time of its intent.
type CloudWrite = (GroupName, GroupChange, Timestamp);

#[derive(Default)]
pub struct Heard {
    pub has_started: bool,
    /// Why the latest hold is true.
    pub grounds: Option<Grounds>,
    /// Machines that were passed over, each for a true reason.
    pub blocked: BTreeSet<InstanceId>,
    /// Machines, or whole groups, that a person skipped.
    pub skipped: BTreeSet<(GroupName, Option<InstanceId>)>,
    pub aborted: bool,
    pub rolled_back: BTreeSet<GroupName>,
    /// Groups whose zones were uneven when their roll ended.
    pub(super) uneven: BTreeSet<GroupName>,
    /// Groups whose target was above the maximum as found when their roll ended.
    pub(super) outgrown: BTreeSet<GroupName>,
    /// Groups whose surge was reported as left, and how much of it.
    pub(super) surge_left: BTreeMap<GroupName, u32>,
    /// When each machine's drain began.
    pub(super) drains: BTreeMap<InstanceId, Timestamp>,
    give_backs: BTreeMap<InstanceId, GroupName>,
    cloud_writes: BTreeMap<u64, CloudWrite>,
    /// Those that have no final outcome yet.
    open_writes: BTreeSet<u64>,
    /// Those of them whose outcome was lost, and that change a size or a machine.
    pub(super) in_doubt: BTreeSet<u64>,
    /// Watchers repeat what the driver has recorded.
    known: BTreeSet<(u64, Timestamp)>,
}

impl InvariantChecker {
    pub fn hear(&mut self, state: &State, by: ProcessId, record: &Record, line: Option<&str>) {
        let now = state.now;
        match &record.event {
            Event::Paused { .. } => self.process(by).paused_at = Some(now),
            Event::Resumed { .. } | Event::AbortRequested { .. } | Event::DriverChanged { .. } => {
                self.process(by).paused_at = None
            }
            _ => {}
        }
        if !self.heard.known.insert((record.seq, record.at)) {
            return;
        }
        if let Some(line) = line {
            self.log.write(now, format!("{by} {line}"));
        }
        self.follow_writes(state, by, record);
        self.follow_choices(&record.event);
        self.follow_people(state, &record.event);
        self.check_claim(state, by, record);
    }

    fn follow_writes(&mut self, state: &State, by: ProcessId, record: &Record) {
        let now = state.now;
        let owned = |(seq, write): (&u64, &CloudWrite)| (*seq, write.clone());
        let doubted: Vec<_> = match &record.event {
            Event::WriteAnnounced { effect } => {
                let sent = match effect.clone() {
                    Effect::Group { group, change } => {
                        self.heard.cloud_writes.insert(record.seq, (group.name, change, now));
                        self.heard.open_writes.insert(record.seq);
                        effect.clone()
                    }
                    Effect::Cluster { change, .. } => {
                        Effect::Cluster { instance: Default::default(), change }
                    }
                };
                let view = self.process(by).view(now, super::backend_of(state, effect));
                let is_known_healthy = |id: InstanceId| {
                    let is_news = self
                        .accounts
                        .values()
                        .any(|each| each.was_unhealthy_since(&id, view.cluster));
                    (view.cluster == now || !is_news) && self.taking(state, id).is_some()
                };
                let takes_a_healthy_machine = takes(state, effect).is_some_and(is_known_healthy);
                self.process(by).decisions.insert(sent, Decided { view, takes_a_healthy_machine });
                return;
            }
            Event::OperationEnded { intent, end: OperationEnd::Succeeded } => {
                return self.end_write(*intent);
            }
            Event::WriteEnded { intent, outcome: Outcome::Unknown(_) }
            | Event::OperationEnded { intent, .. } => {
                self.heard.cloud_writes.get_key_value(intent).into_iter().map(owned).collect()
            }
            Event::WriteEnded { intent, outcome } if !matches!(outcome, Outcome::Accepted(_)) => {
                return self.end_write(*intent);
            }
            // The record of an outcome can be lost with its driver.
            Event::DriverChanged { .. } => {
                let newest_first = self.heard.cloud_writes.iter().rev();
                let mut groups = BTreeSet::new();
                newest_first.filter(|(_, (group, ..))| groups.insert(group)).map(owned).collect()
            }
            _ => return,
        };
        for (seq, (group, change, decided)) in doubted {
            let changes_size = change.instance().is_some()
                || matches!(change, GroupChange::Resize { .. } | GroupChange::CreateMachine { .. });
            self.account(&group).doubted_a_limit |= matches!(change, GroupChange::SetLimit { .. });
            if changes_size {
                self.heard.in_doubt.extend(self.heard.open_writes.get(&seq));
                // A frozen driver learns of the doubt long after it began.
                let is_own = !matches!(record.event, Event::DriverChanged { .. });
                self.account(&group)
                    .doubts
                    .extend(is_own.then_some(decided).into_iter().chain([now]));
            }
        }
    }

    /// However long a doubt has lasted, a change by others in that time looks like the write's own.
    fn end_write(&mut self, intent: u64) {
        self.heard.open_writes.remove(&intent);
        if self.heard.in_doubt.remove(&intent) {
            let (group, _, decided) = self.heard.cloud_writes[&intent].clone();
            let resizes = self.account(&group).resizes.iter_mut();
            resizes.filter(|each| each.at >= decided).for_each(|each| each.is_hidden = true);
        }
    }

    /// What a person has chosen to leave undone.
    pub fn follow_choices(&mut self, event: &Event) {
        match event {
            Event::Skipped { group, instance, .. } => {
                self.heard.skipped.insert((group.clone(), instance.clone()));
            }
            Event::AbortRequested { .. } => self.heard.aborted = true,
            Event::Remedied { remedy: Remedy::RollBack { group, .. }, .. } => {
                self.heard.rolled_back.insert(group.clone());
            }
            _ => {}
        }
    }

    fn follow_people(&mut self, state: &State, event: &Event) {
        match event {
            Event::Started { selection, .. } => {
                self.heard.has_started = true;
                // Others may have added machines since the stock was taken.
                for part in selection.groups.iter().filter(|part| !part.is_delegated()) {
                    let selected = part.machines.iter().map(|selected| selected.instance.clone());
                    let allowance =
                        allowance(state.named(&part.group.name), &self.driver_settings, part.size);
                    let account = self.account(&part.group.name);
                    account.selected.extend(selected);
                    account.excused.extend(
                        part.machines
                            .iter()
                            .filter(|selected| selected.unhealthy)
                            .map(|selected| selected.instance.clone()),
                    );
                    account.allowance = allowance;
                }
            }
            Event::SelectionReviewed { group, unhealthy, .. } => {
                self.account(group).excused.extend(unhealthy.iter().cloned())
            }
            Event::BroughtBack { group, selected, .. } if selected.unhealthy => {
                self.account(group).excused.insert(selected.instance.clone());
            }
            Event::Seconded { .. } => drop(self.log.dimensions.insert(Dimension::SecondApproval)),
            Event::SoakStarted { .. } => drop(self.log.dimensions.insert(Dimension::Soak)),
            Event::MachineStarted { group, selected, slot: Slot::Surplus, .. } => {
                self.heard.give_backs.insert(selected.instance.clone(), group.clone());
            }
            Event::StageStarted { instance, stage: Stage::Drain } => {
                self.heard.drains.insert(instance.clone(), state.now);
            }
            _ => {}
        }
    }

    fn check_claim(&mut self, state: &State, by: ProcessId, record: &Record) {
        let group_of = |name: &GroupName| &state.named(name).group;
        match &record.event {
            Event::Held { hold } => {
                self.examine(state);
                self.heard.grounds = self.grounds(state, by, hold);
                if self.heard.grounds.is_none() {
                    let cause = (hold.cause, &hold.headline);
                    self.breaches.push(format!("{cause:?}: a hold with no true cause"));
                }
                let Some(group) = &hold.group else { return };
                self.owing_a_hold.remove(group);
                // Its remedy says that the size is taken as not ours from here on.
                if hold.cause == Cause::Ambiguous {
                    let (target, account) = (group_of(group).target, self.account(group));
                    account.was_ambiguous = true;
                    account.disowned =
                        account.disowned.max(target.saturating_sub(account.sizes().0));
                }
            }
            Event::Blocked { instance, .. } | Event::Deferred { instance, .. } => {
                self.examine(state);
                if self.obstacle(state, by, instance).is_none() {
                    self.breaches
                        .push(format!("{instance}: it was passed over for no true reason"));
                }
                self.heard.blocked.insert(instance.clone());
            }
            Event::StageStarted { instance, stage } if stage.is_irreversible() => {
                let window = self.driver_settings.options.window(record.at);
                let goes_on = *stage == Stage::Replace && self.heard.drains.contains_key(instance);
                if window.is_some_and(|window| !window.is_open(record.at))
                    && !goes_on
                    && !self.heard.give_backs.contains_key(instance)
                {
                    self.breaches.push(format!("{instance}: it was taken outside the window"));
                }
            }
            Event::ZonesLeftUneven { group, .. } => {
                let was_changed =
                    self.accounts[group].was_disturbed_since(self.looked_at(state, by));
                self.examine(state);
                if self.shows(state, by, Symptom::Uneven(group.clone())) || was_changed {
                    self.heard.uneven.insert(group.clone());
                }
            }
            Event::LimitKept { group, .. } => {
                let account = &self.accounts[group];
                if group_of(group).target > account.found.max
                    || account.was_disturbed_since(self.looked_at(state, by))
                {
                    self.heard.outgrown.insert(group.clone());
                }
            }
            // Where others have changed the group, no machine may be known to be our surge.
            Event::SurgeKept { group, units }
                if self.accounts[group].was_disturbed_since(Timestamp::MIN)
                    || self.heard.skipped.iter().any(|(skipped, _)| skipped == group) =>
            {
                *self.heard.surge_left.entry(group.clone()).or_default() += units;
            }
            Event::MachineEnded { instance, result: MachineResult::Skipped(_) } => {
                if let Some(group) = self.heard.give_backs.get(instance).cloned()
                    && self.heard.skipped.contains(&(group.clone(), Some(instance.clone())))
                {
                    *self.heard.surge_left.entry(group).or_default() += 1;
                }
            }
            _ => {}
        }
    }
}
