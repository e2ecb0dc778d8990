//! Checks for temporary changes that a roll did not undo, and for work that it did not finish.

use super::InvariantChecker;
use crate::{
    fleet::{Drift, Instance, Lifecycle, NodeMarker, Process, Protection},
    roll::Roll,
    sim::{
        scenario::Image,
        state::{SimGroup, State},
    },
};

impl InvariantChecker {
    /// Lists the unexplained differences from the state before the roll. Replaced machines do not
    /// count as differences.
    pub fn leftovers(&self, state: &State) -> Vec<String> {
        let mut leftovers = Vec::new();
        for node in state.nodes.values() {
            let machine = node.instance.as_ref().and_then(|id| state.machine(id));
            let Some((group, _)) = machine.filter(|(_, each)| each.lifecycle.is_living()) else {
                continue;
            };
            let may_stay_cordoned = node.instance.as_ref().is_some_and(|id| {
                self.heard.half_updated.contains(id) || self.is_requested(state, id)
            });
            for marker in [
                NodeMarker::Cordon,
                NodeMarker::SoftTaint,
                NodeMarker::BalancerExclusion,
                NodeMarker::ScaleDownDisabled,
                NodeMarker::DoNotDisrupt,
            ] {
                // An upgrade that was aborted or has failed leaves the cordons of AKS or EKS.
                let by_owner =
                    marker == NodeMarker::Cordon && self.accounts[&group.group.name].is_delegated;
                if node.has(marker) != self.found_markers.contains(&(node.uid.clone(), marker))
                    && !by_owner
                    && !(marker == NodeMarker::Cordon && may_stay_cordoned)
                {
                    leftovers.push(format!("{}: its {marker} is not as found", node.name));
                }
            }
        }
        for group in
            state.groups.iter().filter(|each| !self.accounts[&each.group.name].is_delegated)
        {
            let differences = self.differences(state, group).into_iter();
            leftovers.extend(
                differences.map(|what| format!("{}: {what} is not as found", group.spec.name)),
            );
        }
        let orphans = state.pods.values().filter(|each| each.pod.orphaned && !each.pod.deleting);
        leftovers.extend(
            orphans.map(|each| format!("{}: it is still out of its ReplicaSet", each.pod.name)),
        );
        let victims = self.owing_a_hold.iter();
        leftovers.extend(victims.map(|name| {
            format!("{name}: the roll continued after the cloud chose a machine to terminate")
        }));
        leftovers
    }

    fn differences(&self, state: &State, sim: &SimGroup) -> Vec<&'static str> {
        let (group, account) = (&sim.group, &self.accounts[&sim.group.name]);
        let (found, (least, most)) = (&account.found, account.sizes());
        let kept = account.disowned + self.heard.surge_left.get(&group.name).copied().unwrap_or(0);
        // A group with no target size does not remember a machine that it failed to launch.
        let cannot_launch =
            !group.capabilities.has_target() && sim.spec.image == Image::NeverLaunches;
        let least = least.saturating_sub(if cannot_launch { account.borrowed } else { 0 });
        let mut suspended = group.suspended.clone();
        if self.heard.uneven.contains(&group.name) {
            suspended.remove(&Process::ZoneRebalance);
        }
        let is_loose = |each: &Instance| {
            each.lifecycle == Lifecycle::Detached
                && found.instance(&each.id).is_none_or(|was| was.lifecycle != each.lifecycle)
        };
        let is_unlisted = |each: &Instance| {
            state.node_of(&each.id).is_some_and(|node| node.is_ready())
                && sim.targets.get(&each.id) != Some(&crate::fleet::TargetState::Healthy)
        };
        let max_differs = group.max != account.limits.1
            && !(account.doubted_a_limit && account.maxima.contains(&group.max))
            && !self.heard.outgrown.contains(&group.name);
        let sizes = self.pair_with(state, sim).map_or(
            [
                !(least..=most + kept).contains(&group.target),
                group.min != account.limits.0,
                max_differs,
            ],
            |pair| self.differences_of_pair(pair, sim),
        );
        [
            (sizes[0], "its target"),
            (group.capabilities.has_limits() && sizes[1], "its minimum"),
            (group.capabilities.has_limits() && sizes[2], "its maximum"),
            (suspended != found.suspended, "a suspension"),
            (
                group.members().any(|each| each.claim.as_ref().is_some_and(|it| it.is_fenced)),
                "a claim's annotation",
            ),
            (group.instances.iter().any(is_loose), "a detached machine"),
            (sim.spec.balancer.is_some() && group.members().any(is_unlisted), "its load balancer"),
        ]
        .into_iter()
        .filter_map(|(differs, what)| differs.then_some(what))
        .collect()
    }

    /// Returns whether any machine still needs replacing, and a message for each one that was left
    /// without a valid reason.
    pub fn work_left(&self, state: &State) -> (bool, Vec<String>) {
        let (mut is_any, mut unexplained) = (false, Vec::new());
        for sim in &state.groups {
            let (group, account) = (sim.read(), &self.accounts[&sim.group.name]);
            let run = self.run_of(&group.name);
            let is_skipped = |id| self.heard.skipped.contains(&(run.clone(), id));
            for machine in group.all_living() {
                let id = &machine.id;
                let is_outdated = machine.drift != Drift::UpToDate || self.needs_eks(sim, &group);
                let is_due =
                    is_outdated || (account.selected.contains(id) && !account.is_delegated);
                let was = account.found.instance(id).map(|was| was.lifecycle);
                // The selection is fixed at the start, so a later machine is for the next roll.
                let came_later = was.is_none()
                    || (was == Some(Lifecycle::Warm) && machine.lifecycle != Lifecycle::Warm);
                let has_reason = self.heard.aborted
                    || is_skipped(None)
                    || is_skipped(Some(id.clone()))
                    || is_skipped(Some(group.name.as_ref().into()))
                    || self.heard.blocked.contains(id)
                    || (sim.group.instance(id).is_some_and(|it| it.protection == Protection::On)
                        && !self.driver_settings.options.include_protected())
                    || self.heard.rolled_back.contains(&group.name)
                    || (came_later && account.was_disturbed_since(jiff::Timestamp::MIN))
                    || (came_later && self.heard.skipped.iter().any(|(name, _)| *name == run));
                is_any |= is_due;
                if is_due && !has_reason {
                    unexplained.push(format!("{id}: it was left out for no reason"));
                }
            }
        }
        (is_any, unexplained)
    }

    /// Lists the machines on which the journal and the cloud disagree about whether the roll
    /// destroyed them.
    pub fn miscounts(&self, state: &State, roll: &Roll) -> Vec<String> {
        let gone = roll.all_machine_runs().filter(|(run, machine_run)| {
            machine_run.gone_at().is_some() && !run.selection.is_delegated()
        });
        let recorded: Vec<_> = gone
            .map(|(run, machine_run)| {
                let home = run
                    .selection
                    .references()
                    .find(|it| state.named(&it.name).booted.contains_key(machine_run.id()));
                (home.map_or(run.name(), |it| &it.name).to_string(), machine_run.id().clone())
            })
            .collect();
        let account = |group: &String| &self.accounts[&group.as_str().into()];
        let missing = self.terminated.iter().skip(self.heard.terminated_before).filter(
            |each @ (group, id)| {
                let account = account(group);
                let was_doubted = account.doubts.last() >= self.destroyed_at.get(id);
                let was_reimaged = roll.all_machine_runs().any(|(_, machine_run)| {
                    machine_run.id() == id && machine_run.in_place().is_some()
                });
                // If a write's reply is lost, others can hide its effect. They can remove the machine
                // that it reimaged, or restore the size that it lowered.
                let is_hidden = match was_reimaged {
                    true => {
                        state.machine(id).is_none_or(|(_, machine)| !machine.lifecycle.is_living())
                    }
                    false => {
                        let run = self.run_of(&account.found.name);
                        let together =
                            self.accounts.iter().filter(|(name, _)| self.run_of(name) == run);
                        together.flat_map(|(_, it)| &it.resizes).any(|each| each.by > 0)
                    }
                };
                let is_excused = (was_doubted && is_hidden)
                    || self.accounts[&self.run_of(&account.found.name)].was_ambiguous
                    || self.is_reimage_unconfirmable(state, id)
                    || self.heard.half_updated.contains(id);
                !recorded.contains(each) && !is_excused
            },
        );
        // If others remove a machine while the outcome of rollcage's request is unknown, the driver
        // assumes that its request removed it.
        let invented = recorded.iter().filter(|each @ (group, _)| {
            !self.terminated.contains(each) && account(group).last_departure.is_none()
        });
        missing
            .chain(invented)
            .map(|(_, id)| format!("{id}: the journal miscounts the terminations"))
            .collect()
    }

    /// Whether others have changed any group.
    pub fn was_disturbed(&self) -> bool {
        self.accounts.values().any(|account| account.was_disturbed_since(jiff::Timestamp::MIN))
    }
}
