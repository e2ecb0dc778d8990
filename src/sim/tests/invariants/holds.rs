//! Checks that each hold has a real cause in the simulation. The check uses the hold's `Cause`, and
//! the group or machine that it names.
//!
//! That group or machine must show a symptom, and the roll itself must not have caused it.

use jiff::SignedDuration;

use super::{InvariantChecker, ProcessId, group_changes::Account, symptoms::Symptom};
use crate::{
    fleet::{InstanceId, Lifecycle, OperationEnd, Role},
    roll::{Cause, Hold, Reason},
    sim::{
        scenario::Image,
        state::{SimGroup, SimOperation, State, Topic},
    },
};

/// How long a fault can still cause a hold: the wait for a write with an unknown outcome, plus the
/// timeouts that the search sets.
const TROUBLE_LINGERS: SignedDuration = SignedDuration::from_secs(40 + 30 + 5);
/// How long a lost machine can still cause a hold: two of the slowest calls, plus the wait for a
/// write with an unknown outcome.
const DEPARTURE_LINGERS: SignedDuration = SignedDuration::from_secs(100 + 100 + 40);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grounds {
    /// A retry may succeed.
    Passing,
    /// A retry cannot succeed. The roll needs a skip or an abort.
    Lasting,
}

fn lasting(is_so: bool) -> Option<Grounds> {
    is_so.then_some(Grounds::Lasting)
}

fn passing(is_so: bool) -> Option<Grounds> {
    is_so.then_some(Grounds::Passing)
}

impl SimGroup {
    /// Returns true if the group has, or would launch, a machine that will never be healthy.
    fn is_broken(&self) -> bool {
        let never_serves = |image| matches!(image, Image::NeverJoins | Image::NeverReady);
        let has_bad_machine = self
            .group
            .all_living()
            .any(|each| each.powered_off || never_serves(self.booted[&each.id].1));
        has_bad_machine
            || never_serves(self.spec.image)
            || self.spec.image == Image::NeverLaunches
            || self.startup_taint.is_some_and(|lasts| lasts.as_hours() > 0)
    }
}

impl State {
    fn workers(&self) -> impl Iterator<Item = &SimGroup> {
        self.groups.iter().filter(|each| each.spec.role == Role::Node)
    }

    /// Returns true if a PDB allows no eviction even when all its pods are Ready.
    fn budget_is_shut(&self) -> bool {
        self.budgets.values().any(|budget| budget.required >= budget.expected)
    }
}

impl InvariantChecker {
    /// Returns true if a recent fault, delay or change by others could explain a timeout.
    pub(super) fn is_troubled(&self, state: &State, group: Option<&SimGroup>) -> bool {
        let since = state.now - TROUBLE_LINGERS;
        self.log.troubled_until >= Some(since)
            || group
                .is_some_and(|group| self.accounts[&group.group.name].was_disturbed_since(since))
    }

    /// Looks for a real cause for the group to lack a machine or to have an unhealthy one.
    fn ailment(&self, state: &State, by: ProcessId, group: &SimGroup) -> Option<Grounds> {
        let has_unmatchable_node =
            group.group.all_living().any(|each| state.has_unmatchable_node(&each.id));
        let is_unhealthy = self.shows(state, by, Symptom::Ailing(group.group.name.clone()));
        lasting(has_unmatchable_node || (is_unhealthy && group.is_broken()))
            .or(passing(is_unhealthy && self.is_troubled(state, Some(group))))
    }

    /// Looks for a real cause for pods to have no Node to run on.
    fn lack_of_nodes(&self, state: &State) -> Option<Grounds> {
        let size = |group: &SimGroup| self.accounts[&group.group.name].sizes().0;
        // Without the forecast, groups that roll in parallel may all remove their only machine.
        let options = &self.driver_settings.options;
        let takes_all = !self.scope.uses_forecast(&self.driver_settings)
            && options.max_parallel_groups() > 1
            && state
                .workers()
                .all(|group| size(group) <= self.accounts[&group.group.name].allowance.unavailable);
        lasting(
            !self.heard.half_updated.is_empty()
                || state.workers().any(SimGroup::is_broken)
                || state.workers().map(size).sum::<u32>() <= 1
                || takes_all,
        )
        .or(passing(state.workers().any(|group| self.is_troubled(state, Some(group)))))
        // The roll does not wait for the replacement of a machine that a person skipped.
        .or(passing(!self.heard.skipped.is_empty()))
        // A machine stays cordoned while the outcome of its reimage is unknown.
        .or(passing(!self.heard.in_doubt.is_empty()))
    }

    fn unready_pods(&self, state: &State, by: ProcessId) -> Option<Grounds> {
        self.lack_of_nodes(state).filter(|_| self.shows(state, by, Symptom::PodsUnready))
    }

    /// Looks for a real cause that prevents moving the machine's pods.
    pub(super) fn obstacle(
        &self,
        state: &State,
        by: ProcessId,
        id: &InstanceId,
    ) -> Option<Grounds> {
        let shows = |symptom: fn(InstanceId) -> Symptom| self.shows(state, by, symptom(id.clone()));
        let is_off = state.machine(id).is_some_and(|(_, machine)| machine.powered_off);
        let has_no_kubelet = state.node_of(id).is_some_and(|node| node.silent);
        let refusal = lasting(state.budget_is_shut()).or(self.unready_pods(state, by));
        [
            refusal.filter(|_| shows(Symptom::Refused)),
            self.lack_of_nodes(state).filter(|_| shows(Symptom::NowhereToGo)),
            lasting((is_off || has_no_kubelet) && shows(Symptom::Occupied)),
        ]
        .into_iter()
        .max()?
    }

    fn pods_return(&self, state: &State, id: &InstanceId) -> Option<Grounds> {
        let node = state.node_of(id)?;
        let pinned = || state.pins.iter().filter(|(_, pin)| **pin == node.name);
        lasting(pinned().any(|(index, _)| state.scenario.workloads[*index].pinned))
            .or(passing(pinned().count() > 3))
    }

    fn stuck_drain(&self, state: &State, by: ProcessId, id: &InstanceId) -> Option<Grounds> {
        let shows = |symptom: fn(InstanceId) -> Symptom| self.shows(state, by, symptom(id.clone()));
        let group = state.machine(id).map(|(group, _)| group);
        let is_alone = |group: &SimGroup| self.accounts[&group.group.name].sizes().0 <= 1;
        let no_other_target = group
            .filter(|_| shows(Symptom::OnlyTarget))
            .and_then(|group| lasting(is_alone(group)).or(self.ailment(state, by, group)));
        [
            self.obstacle(state, by, id),
            no_other_target,
            self.pods_return(state, id).filter(|_| shows(Symptom::Occupied)),
            passing(shows(Symptom::Occupied) && self.is_troubled(state, group)),
        ]
        .into_iter()
        .max()?
    }

    fn lack_of_room(&self, state: &State, by: ProcessId, group: &SimGroup) -> Option<Grounds> {
        let (name, account) = (&group.group.name, &self.accounts[&group.group.name]);
        let has_shrunk =
            group.spec.role == Role::ControlPlane && account.sizes().0 < account.found.target;
        let is_short = self.shows(state, by, Symptom::Short(name.clone()));
        // A group with no target size does not look short after it has failed to launch a machine.
        let lacks_a_replacement = !group.group.capabilities.has_target() && account.borrowed > 0;
        [
            self.ailment(state, by, group),
            lasting(lacks_a_replacement && group.is_broken()),
            // A new machine that a person has cordoned cannot take the old machines' pods.
            lasting(group.group.members().any(|each| {
                account.found.instance(&each.id).is_none() && self.is_requested(state, &each.id)
            })),
            lasting(self.heard.half_updated.iter().any(|id| group.group.living(id).is_some())),
            lasting(has_shrunk || self.heard.surge_left.contains_key(name)),
            // A machine that Karpenter is removing counts as unavailable, although its pool is not short.
            passing(
                (is_short || group.group.is_dynamic_pool()) && self.is_troubled(state, Some(group)),
            ),
            passing(
                account.last_departure.is_some()
                    && group.spec.role == Role::ControlPlane
                    && self.shows(state, by, Symptom::DeadMember),
            ),
        ]
        .into_iter()
        .max()?
    }

    /// Looks for a real cause that prevents the driver from telling which Node the machine has, if
    /// any.
    fn doubt_of_node(&self, state: &State, by: ProcessId, id: &InstanceId) -> Option<Grounds> {
        let is_unplaced = self.shows(state, by, Symptom::NoNode(id.clone()));
        lasting(
            state.has_unmatchable_node(id)
                || (is_unplaced && self.shows(state, by, Symptom::NodesUnexplained)),
        )
    }

    /// Returns true if a selected or outdated machine has entered service during the roll.
    fn has_outdated_newcomer(&self, group: &SimGroup) -> bool {
        let Account { found, selected, .. } = &self.accounts[&group.group.name];
        group.booted.iter().any(|(id, (version, _))| {
            let is_warm =
                group.group.instance(id).is_some_and(|is| is.lifecycle == Lifecycle::Warm);
            (*version != group.spec.version || selected.contains(id))
                && !is_warm
                && found.instance(id).is_none_or(|was| was.lifecycle == Lifecycle::Warm)
        })
    }

    /// Looks for a real cause for a label group's Node not to show that its command has worked.
    fn command_trouble(&self, state: &State, group: &SimGroup, id: &InstanceId) -> Option<Grounds> {
        let has_run = self.destroyed_at.contains_key(id);
        let was_unseen = self.heard.unseen_commands.contains(id);
        lasting(group.spec.image != Image::Good || group.is_broken() || (was_unseen && !has_run))
            .or(passing(was_unseen || self.is_troubled(state, Some(group))))
    }

    pub(super) fn grounds(&self, state: &State, by: ProcessId, hold: &Hold) -> Option<Grounds> {
        let group = hold.group.as_ref().map(|name| state.named(name));
        let account = hold.group.as_ref().map(|name| &self.accounts[name]);
        let machine = hold.instance.as_ref();
        match hold.cause {
            _ if hold.reason == Some(Reason::Command) => {
                self.command_trouble(state, group?, machine?)
            }
            _ if hold.reason == Some(Reason::ApiDowntime) => {
                lasting(group?.group.members().count() <= 2)
            }
            _ if hold.reason == Some(Reason::ShrinksByCount) => {
                let mut others = group?.group.members().filter(|each| Some(&each.id) != machine);
                lasting(others.any(|each| state.has_no_pods(&each.id)))
                    .or(passing(self.is_troubled(state, group)))
            }
            _ if hold.reason == Some(Reason::OtherUpdater) => {
                passing(self.is_troubled(state, group))
            }
            Cause::CallFailed | Cause::StaleData => passing(self.is_troubled(state, None)),
            Cause::Window => {
                let now = self.processes[by.0].clock.now();
                let window = self.driver_settings.options.window(now)?;
                // In the search, no machine is estimated to take longer than this.
                let closes_soon = window.end.timestamp().duration_since(now).as_mins() < 60;
                passing(!window.is_open(now) || closes_soon)
            }
            Cause::Ambiguous => {
                let account = account?;
                passing(!account.resizes.is_empty() && !account.doubts.is_empty())
            }
            // The cloud does not say why a machine is gone, so any recent loss justifies this hold.
            Cause::GroupUnfit if hold.reason == Some(Reason::MachinesVanished) => {
                passing(account?.last_departure >= Some(state.now - DEPARTURE_LINGERS))
            }
            Cause::NodeChanged if hold.reason == Some(Reason::NodeUncertain) => {
                self.doubt_of_node(state, by, machine?)
            }
            Cause::GroupUnfit => {
                let is_busy = self.shows(state, by, Symptom::Busy(group?.group.name.clone()));
                passing(is_busy && self.is_troubled(state, group))
            }
            Cause::LaunchFailed { at } => {
                let activity = state.event_log.about(&Topic::Group(group?.group.id.clone()));
                lasting(activity.iter().any(|entry| entry.is_trouble && entry.at == at))
            }
            Cause::OperationFailed => {
                let id = &group?.group.id;
                let has_failed = |operation: &SimOperation| {
                    operation.group == *id && matches!(operation.end, Some(OperationEnd::Failed(_)))
                };
                lasting(state.operations.iter().any(has_failed))
            }
            Cause::ReplacementLate if hold.reason == Some(Reason::ReplacementsRemoved) => {
                let removed = account?
                    .departures
                    .keys()
                    .filter(|id| account.is_some_and(|it| it.found.instance(id).is_none()));
                lasting(group?.spec.image == Image::NeverLaunches).or(passing(removed.count() >= 2))
            }
            Cause::ReplacementLate => {
                // If others lowered the target size, the group is at its target even though the
                // replacement is missing.
                let (group, was_cut) = (group?, account?.resizes.iter().any(|each| each.by < 0));
                let lacks_none = hold.reason == Some(Reason::TargetLowered)
                    && self.shows(state, by, Symptom::AtTarget(group.group.name.clone()));
                // After a failed launch the cloud waits a minute, even if the group has been rolled
                // back since.
                let name = &group.group.name;
                let backs_off = self.heard.rolled_back.contains(name)
                    && self.shows(state, by, Symptom::Ailing(name.clone()));
                self.ailment(state, by, group)
                    .or(lasting(was_cut && lacks_none))
                    .or(passing(backs_off))
            }
            Cause::ReplacementOutdated => lasting(self.has_outdated_newcomer(group?)),
            Cause::Validation => {
                let name = &group?.group.name;
                let bearing = state.groups.iter().filter(|each| {
                    each.group.name == *name || each.spec.role == Role::ControlPlane
                });
                let ailments = bearing.map(|each| self.ailment(state, by, each));
                ailments.chain([self.unready_pods(state, by)]).max()?
            }
            Cause::NoRoom => self.lack_of_room(state, by, group?),
            Cause::Blocked => self.obstacle(state, by, machine?),
            Cause::Drain => self.stuck_drain(state, by, machine?),
            Cause::PodKeepsReturning => self.pods_return(state, machine?),
            Cause::NodeChanged
            | Cause::Journal
            | Cause::SpecChanged
            | Cause::UnmanagedPods
            | Cause::Hook => None,
        }
    }
}
