//! Follows the journal records as drivers write them, and checks each claim against the simulation.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{
    Grounds, InvariantChecker, ProcessId, group_changes::allowance, process::Decided,
    symptoms::Symptom, takes,
};
use crate::{
    fleet::{GroupName, Instance, InstanceId, OperationEnd},
    roll::{
        Cause, ClusterChange, Effect, Event, GroupChange, Hold, MachineResult, Outcome, Record,
        Remedy, SelectedMachine, Slot, Stage,
    },
    sim::{state::State, tests::dimension::Dimension},
};

/// A write to a group, with the time at which it was recorded in the journal.
type CloudWrite = (GroupName, GroupChange, Timestamp);

#[derive(Default)]
pub struct RecordedFacts {
    pub has_started: bool,
    /// Whether the cause of the latest hold is temporary or permanent.
    pub grounds: Option<Grounds>,
    /// Machines that the roll recorded as blocked or deferred.
    pub blocked: BTreeSet<InstanceId>,
    /// Machines, or whole groups, that a person skipped.
    pub skipped: BTreeSet<(GroupName, Option<InstanceId>)>,
    pub aborted: bool,
    pub(super) failures_reported: usize,
    pub rolled_back: BTreeSet<GroupName>,
    /// Groups whose zones were uneven when their roll ended.
    pub(super) uneven: BTreeSet<GroupName>,
    /// Groups whose target size was above their original maximum when their roll ended.
    pub(super) outgrown: BTreeSet<GroupName>,
    /// For each group, how much surge the roll reported that it left in place.
    pub surge_left: BTreeMap<GroupName, u32>,
    /// When each machine's drain began.
    pub(super) drains: BTreeMap<InstanceId, Timestamp>,
    /// The machines whose command may have run with no driver to see its end.
    pub(super) unseen_commands: BTreeSet<InstanceId>,
    /// The machines that left the roll after their command may have started.
    pub(super) half_updated: BTreeSet<InstanceId>,
    pub(super) terminated_before: usize,
    /// The drains that were asked for after the last pause, which therefore does not stop them.
    drains_since_pause: BTreeSet<InstanceId>,
    /// The writes of those drains.
    pub(super) writes_since_pause: Vec<ClusterChange>,
    /// The unfinished machines that have a surge, with their group.
    surged: BTreeMap<InstanceId, GroupName>,
    pub(super) give_backs: BTreeMap<InstanceId, GroupName>,
    cloud_writes: BTreeMap<u64, CloudWrite>,
    /// The cloud writes that have no final outcome yet.
    open_writes: BTreeSet<u64>,
    /// The open writes that change a size or a machine, and whose outcome was lost.
    pub(super) in_doubt: BTreeSet<u64>,
    /// The records seen so far. Watchers repeat the driver's records, and each must count once.
    known: BTreeSet<(u64, Timestamp)>,
}

impl InvariantChecker {
    pub fn hear(&mut self, state: &State, by: ProcessId, record: &Record, line: Option<&str>) {
        let now = state.now;
        match &record.event {
            Event::Paused { .. } | Event::PauseReached { .. } => {
                self.process(by).paused_at = Some(now);
                self.log.dimensions.extend(
                    matches!(record.event, Event::PauseReached { .. })
                        .then_some(Dimension::ScheduledPause),
                );
                self.heard.drains_since_pause.clear();
                self.heard.writes_since_pause.clear();
            }
            Event::WriteAnnounced { effect: Effect::Cluster { instance, change } }
                if self.heard.drains_since_pause.contains(instance) =>
            {
                self.heard.writes_since_pause.push(change.clone())
            }
            Event::Requested { groups, .. } => {
                let machines =
                    groups.iter().filter(|part| part.is_drain()).flat_map(|part| &part.machines);
                self.heard.drains_since_pause.extend(machines.map(|each| each.instance.clone()));
            }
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
        self.check_order(&record.event);
    }

    fn follow_writes(&mut self, state: &State, by: ProcessId, record: &Record) {
        let now = state.now;
        let owned = |(seq, write): (&u64, &CloudWrite)| (*seq, write.clone());
        let doubted: Vec<_> = match &record.event {
            Event::WriteAnnounced { effect } => {
                let sent = match effect.clone() {
                    Effect::Group { group, change } => {
                        self.heard
                            .cloud_writes
                            .insert(record.seq, (group.name, change.plain().clone(), now));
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
            // If the previous driver crashed, its record of an outcome may have been lost.
            Event::DriverChanged { .. } => {
                let newest_first = self.heard.cloud_writes.iter().rev();
                let mut groups = BTreeSet::new();
                newest_first.filter(|(_, (group, ..))| groups.insert(group)).map(owned).collect()
            }
            _ => return,
        };
        if matches!(record.event, Event::DriverChanged { .. }) {
            let commands = self
                .heard
                .cloud_writes
                .values()
                .filter(|(_, change, _)| matches!(change, GroupChange::RunCommand(_)));
            self.heard
                .unseen_commands
                .extend(commands.filter_map(|(_, change, _)| change.instance().cloned()));
        }
        for (seq, (group, change, decided)) in doubted {
            if let GroupChange::RunCommand(facts) = &change {
                let is_seen = matches!(
                    record.event,
                    Event::OperationEnded { end: OperationEnd::Failed(_), .. }
                );
                self.heard.unseen_commands.extend((!is_seen).then(|| facts.instance.clone()));
                continue;
            }
            let changes_size = change.instance().is_some()
                || matches!(change, GroupChange::Resize { .. } | GroupChange::CreateMachine { .. });
            self.account(&group).doubted_a_limit |= matches!(change, GroupChange::SetLimit { .. });
            if changes_size {
                self.heard.in_doubt.extend(self.heard.open_writes.get(&seq));
                // Also record when the write was decided. A frozen driver learns much later that
                // the outcome is unknown.
                let is_own = !matches!(record.event, Event::DriverChanged { .. });
                self.account(&group)
                    .doubts
                    .extend(is_own.then_some(decided).into_iter().chain([now]));
            }
        }
    }

    /// Closes a write. If its outcome was unknown for a time, the driver can mistake any resize by
    /// others in that time for the write.
    fn end_write(&mut self, intent: u64) {
        self.heard.open_writes.remove(&intent);
        if self.heard.in_doubt.remove(&intent) {
            let (group, _, decided) = self.heard.cloud_writes[&intent].clone();
            let resizes = self.account(&group).resizes.iter_mut();
            resizes.filter(|each| each.at >= decided).for_each(|each| each.is_hidden = true);
        }
    }

    /// Records skips, aborts and rollbacks, because they explain why work is left undone.
    pub fn follow_choices(&mut self, event: &Event) {
        if let Event::MachineEnded { instance, .. } = event {
            self.heard.surged.remove(instance);
        }
        match event {
            Event::MachineEnded { instance, result: MachineResult::Skipped(_) }
                if self.destroyed_at.contains_key(instance)
                    || self.heard.unseen_commands.contains(instance) =>
            {
                self.heard.half_updated.extend(instance.node_uid().map(|_| instance.clone()));
            }
            Event::Skipped { group, instance, .. } => {
                self.heard.skipped.insert((group.clone(), instance.clone()));
            }
            Event::AbortRequested { .. } => self.heard.aborted = true,
            Event::SurgeAdopted { group, instance, in_place_of } => {
                let account = self.account(group);
                let is_gone = account.departures.contains_key(in_place_of);
                account.adopted.extend(is_gone.then(|| instance.clone()));
            }
            Event::Remedied { remedy: Remedy::RollBack { group, .. }, .. } => {
                self.heard.rolled_back.insert(group.clone());
            }
            _ => {}
        }
    }

    fn follow_people(&mut self, state: &State, event: &Event) {
        match event {
            Event::SurgeFilled { group, surge, .. } if !state.has_no_pods(surge) => {
                self.account(group).adopted.insert(surge.clone());
            }
            Event::Started { selection, .. } => {
                self.heard.has_started = true;
                // A request may start a second roll, whose journal has none of the first one's machines.
                self.heard.terminated_before = self.terminated.len();
                // Others may have added machines since the checker recorded the starting state.
                for part in
                    selection.groups.iter().filter(|part| !part.is_delegated() && !part.is_drain())
                {
                    let selected = part.machines.iter().map(|selected| selected.instance.clone());
                    let allowance =
                        allowance(state.named(&part.group.name), &self.driver_settings, part.size);
                    let account = self.account(&part.group.name);
                    account.selected.extend(selected);
                    account.excuse_unhealthy(&part.machines);
                    account.allowance = allowance;
                }
            }
            Event::SelectionReviewed { group, unhealthy, .. } => {
                self.account(group).excused.extend(unhealthy.iter().cloned())
            }
            Event::BroughtBack { group, selected, .. } if selected.unhealthy => {
                self.account(group).excused.insert(selected.instance.clone());
            }
            Event::Requested { groups, .. } => {
                self.log.dimensions.insert(Dimension::NodeRequest);
                for part in groups.iter().filter(|part| !part.is_drain()) {
                    // A machine that is already being reimaged is not reimaged a second time.
                    let ids = part.machines.iter().map(|each| each.instance.clone());
                    let due: Vec<_> =
                        ids.filter(|id| !self.destroyed_at.contains_key(id)).collect();
                    let account = self.account(&part.group.name);
                    account.selected.extend(due);
                    account.excuse_unhealthy(&part.machines);
                }
            }
            Event::Remedied { remedy: Remedy::RunAgain { .. }, .. } => {
                self.log.dimensions.insert(Dimension::CommandRunAgain);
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

    /// Checks that a surge which launched early lets no drain skip the validation and interval that follow a
    /// termination.
    fn check_order(&mut self, event: &Event) {
        let surged = &mut self.heard.surged;
        match event {
            Event::Started { .. } => surged.clear(),
            Event::MachineStarted { group, selected, slot: Slot::Surge, .. } => {
                surged.insert(selected.instance.clone(), group.clone());
            }
            Event::MachineStarted { selected: SelectedMachine { instance, .. }, .. } => {
                drop(surged.remove(instance))
            }
            Event::StageStarted { instance, stage } if stage.is_irreversible() => {
                let Some(group) = surged.get(instance) else { return };
                let unfinished = surged.iter().filter(|(id, other)| {
                    *other == group && *id != instance && self.destroyed_at.contains_key(id)
                });
                if unfinished.count() as u32 >= self.accounts[group].allowance.surge.max(1) {
                    self.breaches.push(format!(
                        "{instance}: it was taken before the last machine had finished"
                    ));
                }
            }
            _ => {}
        }
    }

    /// Such a hold tells the person that rollcage will keep the size that the group has.
    fn follow_ambiguity(&mut self, state: &State, hold: &Hold) {
        let (Cause::Ambiguous, Some(name)) = (hold.cause, &hold.group) else { return };
        let group = state.named(name);
        let own = group.group.target.saturating_sub(self.accounts[name].sizes().0);
        let extra = self.pair_with(state, group).map_or(own, |pair| self.extra_in(pair));
        let account = self.account(name);
        account.was_ambiguous = true;
        account.disowned = account.disowned.max(extra);
    }

    fn check_claim(&mut self, state: &State, by: ProcessId, record: &Record) {
        let group_of = |name: &GroupName| &state.named(name).group;
        match &record.event {
            // A person's cordon can leave pods with no room, which explains most causes of a hold.
            Event::Held { hold } if !self.requested.is_empty() && hold.cause != Cause::NoRoom => {
                self.heard.grounds = Some(if hold.cause == Cause::Window {
                    Grounds::Passing
                } else {
                    Grounds::Lasting
                });
                if let Some(group) = &hold.group {
                    self.owing_a_hold.remove(group);
                }
                self.follow_ambiguity(state, hold);
            }
            Event::Blocked { instance, .. } | Event::Deferred { instance, .. }
                if !self.requested.is_empty() =>
            {
                self.heard.blocked.insert(instance.clone());
            }
            Event::StageStarted { instance, .. } if self.is_requested(state, instance) => {}
            Event::Held { hold } => {
                self.examine(state);
                self.heard.grounds = self.grounds_in_eks(state, by, hold);
                self.heard.failures_reported += usize::from(hold.cause == Cause::OperationFailed);
                if self.heard.grounds.is_none() {
                    let cause = (hold.cause, &hold.headline);
                    self.breaches.push(format!("{cause:?}: this hold has no real cause"));
                }
                let Some(group) = &hold.group else { return };
                let owing = std::mem::take(&mut self.owing_a_hold);
                self.owing_a_hold =
                    owing.into_iter().filter(|it| self.run_of(it) != *group).collect();
                self.follow_ambiguity(state, hold);
            }
            Event::Blocked { instance, .. } | Event::Deferred { instance, .. } => {
                self.examine(state);
                if self.obstacle(state, by, instance).is_none() {
                    self.breaches
                        .push(format!("{instance}: it was blocked or deferred with no real cause"));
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
            // If others have changed the group, the driver may not know which machine is its surge.
            Event::SurgeKept { group, units }
                if self.accounts.iter().any(|(name, it)| {
                    self.run_of(name) == *group && it.was_disturbed_since(Timestamp::MIN)
                }) || self.heard.skipped.iter().any(|(skipped, _)| skipped == group) =>
            {
                *self.heard.surge_left.entry(group.clone()).or_default() += units;
            }
            Event::MachineEnded { instance, result: MachineResult::Skipped(_) } => {
                // A static pool keeps its surge if Karpenter might remove another machine.
                let has_rival = |group: &GroupName| {
                    let pool = &state.named(group).group;
                    let is_rival =
                        |each: &Instance| each.id != *instance && state.has_no_pods(&each.id);
                    pool.is_static_pool()
                        && (pool.members().any(is_rival)
                            || pool.shortfall() > 0
                            || self.is_troubled(state, Some(state.named(group))))
                };
                if let Some(group) = self.heard.give_backs.get(instance).cloned()
                    && (self.heard.skipped.contains(&(group.clone(), Some(instance.clone())))
                        || has_rival(&group))
                {
                    *self.heard.surge_left.entry(group).or_default() += 1;
                }
            }
            _ => {}
        }
    }
}
