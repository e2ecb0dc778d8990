//! Checks EKS node groups. The two groups of a hand-over share their budgets, because one grows by what the
//! other loses.

use super::{Grounds, InvariantChecker, ProcessId, requests::Sent};
use crate::{
    fleet::{Group, GroupName, Instance, InstanceId},
    roll::{Cause, GroupChange, Hold, Reason},
    sim::state::{SimGroup, State},
};

/// The group that is emptied, and its sibling.
type Pair<'a> = [&'a SimGroup; 2];

impl InvariantChecker {
    pub(super) fn pair_with<'a>(&self, state: &'a State, group: &SimGroup) -> Option<Pair<'a>> {
        let names = self.driver_settings.options.handover.as_ref().map(|it| [&it.from, &it.to])?;
        names.contains(&&group.group.name).then(|| names.map(|name| state.named(name)))
    }

    /// The name under which the roll deals with the group.
    pub(super) fn run_of(&self, name: &GroupName) -> GroupName {
        let handover = self.driver_settings.options.handover.as_ref();
        handover.filter(|it| it.to == *name).map_or(name, |it| &it.from).clone()
    }

    /// Returns true if the roll has to replace the group's machines, although they are what it launches.
    pub(super) fn needs_eks(&self, sim: &SimGroup, read: &Group) -> bool {
        let is_stale = read.node_group().is_some_and(|it| !it.reasons(None).is_empty());
        let is_emptied =
            self.driver_settings.options.handover.as_ref().is_some_and(|it| it.from == read.name);
        is_emptied || (is_stale && self.accounts[&sim.group.name].is_delegated)
    }

    /// The smallest and the largest size of both groups together, without surge. The driver sees only that
    /// sum, so it can take a scale-in by others for the loss of its surge.
    fn sizes_of(&self, pair: Pair) -> (u32, u32) {
        let accounts = pair.map(|it| &self.accounts[&it.group.name]);
        let found: i64 = accounts.iter().map(|it| i64::from(it.found.target)).sum();
        let resizes = || accounts.iter().flat_map(|it| &it.resizes).map(|it| it.by);
        let (less, more) = (
            resizes().map(|by| by.min(0)).sum::<i64>(),
            resizes().map(|by| by.max(0)).sum::<i64>(),
        );
        let disowned: u32 = accounts.iter().map(|it| it.disowned).sum();
        ((found + less).max(0) as u32, (found + more) as u32 + disowned)
    }

    /// How far both groups together are above their smallest size.
    pub(super) fn extra_in(&self, pair: Pair) -> u32 {
        (pair[0].group.target + pair[1].group.target).saturating_sub(self.sizes_of(pair).0)
    }

    pub(super) fn surge_of_pair(&self, pair: Pair) -> Option<&'static str> {
        let surge = self.accounts[&pair[0].group.name].allowance.surge;
        (pair[0].group.target + pair[1].group.target > self.sizes_of(pair).1 + surge)
            .then_some("maxSurge was exceeded")
    }

    pub(super) fn after_taking_from_pair(
        &self,
        state: &State,
        sent: &Sent,
        pair: Pair,
        taken: &InstanceId,
        was_selected: bool,
    ) -> Vec<&'static str> {
        let (mut covered, mut found) = (0, 0);
        for group in pair {
            let account = &self.accounts[&group.group.name];
            let is_excused = |it: &&Instance| {
                pair.iter().any(|group| self.accounts[&group.group.name].excused.contains(&it.id))
                    && !account.is_healthy(state, group, it)
            };
            let gone_unseen = account
                .excused
                .iter()
                .filter(|id| account.departures.get(*id).is_some_and(|at| *at >= sent.view.cloud));
            let unseen =
                account.unseen_losses(sent.view, self.heard.drains.get(taken).copied()).count();
            covered += account.serving(state, group)
                + (unseen
                    + gone_unseen.count()
                    + group.group.all_living().filter(is_excused).count()) as u32;
            found += account.found_serving;
        }
        let has_canary = self.accounts[&pair[1].group.name].proven.contains(&pair[1].spec.version);
        let is_first = was_selected
            && !has_canary
            && self.accounts[&pair[0].group.name].found.instance(taken).is_some();
        let breaches = [
            (covered < found.min(self.sizes_of(pair).0), "maxUnavailable was exceeded"),
            (is_first, "no canary went first"),
        ];
        breaches.into_iter().filter_map(|(is_so, breach)| is_so.then_some(breach)).collect()
    }

    /// Whether the group's target, minimum and maximum are wrong at the end. A limit may move only as far as
    /// the new size needs.
    pub(super) fn differences_of_pair(&self, pair: Pair, sim: &SimGroup) -> [bool; 3] {
        let (group, account, (least, most)) =
            (&sim.group, &self.accounts[&sim.group.name], self.sizes_of(pair));
        let kept = self.heard.surge_left.get(&pair[0].group.name).copied().unwrap_or(0);
        let is_undisturbed = account.resizes.is_empty();
        [
            !(least..=most + kept).contains(&(pair[0].group.target + pair[1].group.target)),
            is_undisturbed && group.min != account.limits.0.min(group.target),
            is_undisturbed && group.max != account.limits.1.max(group.target),
        ]
    }

    pub(super) fn second_update(&self, state: &State) -> Option<&'static str> {
        let updates = state
            .operations
            .iter()
            .filter(|it| matches!(it.change, GroupChange::UpdateNodeGroup { .. }));
        (updates.count() > 1 + self.heard.failures_reported).then_some("it started a second update")
    }

    /// Like `grounds`. A hold of a hand-over may have its cause in either group.
    pub(super) fn grounds_in_eks(
        &self,
        state: &State,
        by: ProcessId,
        hold: &Hold,
    ) -> Option<Grounds> {
        let Some(group) = hold.group.as_ref().map(|name| state.named(name)) else {
            return self.grounds(state, by, hold);
        };
        if (hold.cause, hold.reason) == (Cause::Blocked, Some(Reason::UpdateWouldFail)) {
            return group.group.members().map(|each| self.obstacle(state, by, &each.id)).max()?;
        }
        if let Some(pair) = self.pair_with(state, group).filter(|_| hold.cause == Cause::Ambiguous)
        {
            let accounts = pair.map(|it| &self.accounts[&it.group.name]);
            let is_so = accounts.iter().any(|it| !it.resizes.is_empty())
                && accounts.iter().any(|it| !it.doubts.is_empty());
            return is_so.then_some(Grounds::Passing);
        }
        let in_group = |it: &SimGroup| {
            self.grounds(state, by, &Hold { group: Some(it.group.name.clone()), ..hold.clone() })
        };
        self.pair_with(state, group).unwrap_or([group; 2]).into_iter().map(in_group).max()?
    }
}
