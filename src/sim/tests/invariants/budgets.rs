//! Checks maxSurge, maxUnavailable, quorum and the canary when a write takes effect.

use super::{InvariantChecker, requests::Sent};
use crate::{
    fleet::{Group, Instance, InstanceId, Lifecycle, Role, TargetState},
    roll::{Effect, Goal, GroupChange, Limit},
    sim::state::{SimGroup, State},
};

/// The state of a healthy machine just before a write takes it out of service.
pub struct Taking {
    id: InstanceId,
    was_serving: bool,
    was_selected: bool,
    had_canary: bool,
}

fn detached(group: &Group) -> u32 {
    group.instances.iter().filter(|each| each.lifecycle == Lifecycle::Detached).count() as u32
}

fn written<'a>(state: &'a State, effect: &Effect) -> Option<&'a SimGroup> {
    let Effect::Group { group, .. } = effect else { return None };
    state.groups.iter().find(|each| each.group.id == group.id)
}

impl InvariantChecker {
    pub(super) fn taking(&self, state: &State, id: InstanceId) -> Option<Taking> {
        let (group, machine) = state.machine(&id)?;
        let account = &self.accounts[&group.group.name];
        account.is_healthy(state, group, machine).then(|| Taking {
            was_serving: account.is_serving(state, group, machine),
            was_selected: account.selected.contains(&id),
            had_canary: account.proven.contains(&group.spec.version),
            id,
        })
    }

    pub(super) fn after_taking(
        &mut self,
        state: &State,
        sent: &Sent,
        taken: Taking,
    ) -> Vec<&'static str> {
        let machine = state.machine(&taken.id).filter(|_| self.scope.goal != Goal::DeleteGroup);
        let Some((group, _)) = machine else { return Vec::new() };
        let mut breaches = Vec::from_iter(self.quorum(state, sent, group, &taken.id));
        if !taken.was_serving {
            return breaches;
        }
        if let Some(pair) = self.pair_with(state, group) {
            return self.after_taking_from_pair(state, sent, pair, &taken.id, taken.was_selected);
        }
        let account = &self.accounts[&group.group.name];
        let drain_began = self.heard.drains.get(&taken.id).copied();
        let unseen: u32 =
            account.unseen_losses(sent.view, drain_began).map(|each| each.weight).sum();
        let excused = group.group.all_living().filter(|each| {
            account.excused.contains(&each.id) && !account.is_healthy(state, group, each)
        });
        // Also count a machine that was already unhealthy at approval, and that has disappeared
        // since the sender last read the cloud.
        let is_gone_unseen = |id: &&InstanceId| {
            account.departures.get(*id).is_some_and(|at| *at >= sent.view.cloud)
                && account
                    .losses
                    .iter()
                    .all(|loss| loss.instance != **id || loss.at < sent.view.cloud)
        };
        let unseen = unseen + account.excused.iter().filter(is_gone_unseen).count() as u32;
        let growth = account.resizes.iter().filter(|each| each.by > 0 && !each.is_hidden);
        let unseen_growth: i64 =
            growth.filter(|each| each.at >= sent.view.cloud).map(|each| each.by).sum();
        // What Karpenter is still launching for its own reasons is no part of the pool's size yet.
        let is_launching = |each: &&Instance| {
            let is_ours = |(_, effect): &(_, Effect)| matches!(effect, Effect::Group { change: GroupChange::CreateMachine { name, .. }, .. } if name == each.id.name());
            group.group.is_dynamic_pool()
                && group.targets.get(&each.id) != Some(&TargetState::Healthy)
                && !self.writes.iter().any(is_ours)
        };
        let launching = group.group.members().filter(is_launching).count() as u32;
        let size = account.sizes().0.saturating_sub(launching.max(unseen_growth as u32));
        let out = (account.found_serving.min(size))
            .saturating_sub(account.serving(state, group) + unseen)
            .saturating_sub(excused.map(|each| each.weight).sum());
        if out > account.allowance.unavailable {
            breaches.push("maxUnavailable was exceeded");
        }
        // A machine that joined during the roll can be removed without a canary.
        let was_found = account.found.instance(&taken.id);
        let was_in_service = was_found.is_some_and(|was| was.lifecycle != Lifecycle::Warm);
        let may_go = out <= 1 && (account.goes_without_surge || !was_in_service);
        if taken.was_selected && !taken.had_canary && !may_go {
            let looks_current = |id| group.booted[id].0 == group.spec.version;
            breaches.push(match account.selected.iter().any(looks_current) {
                true => "a selected machine was taken for the canary",
                false => "no canary went first",
            });
        }
        self.most_out = self.most_out.max(out);
        breaches
    }

    fn quorum(
        &self,
        state: &State,
        sent: &Sent,
        own: &SimGroup,
        taken: &InstanceId,
    ) -> Option<&'static str> {
        if own.spec.role != Role::ControlPlane || self.scope.goal.removes() {
            return None;
        }
        let drain_began = self.heard.drains.get(taken).copied();
        let (mut members, mut target, mut sound) = (0, 0, 0);
        for group in state.groups.iter().filter(|each| each.spec.role == Role::ControlPlane) {
            let account = &self.accounts[&group.group.name];
            let others = group.group.instances.iter().filter(|each| each.id != *taken);
            sound += others.filter(|each| account.is_healthy(state, group, each)).count()
                + account.unseen_losses(sent.view, drain_began).count();
            members += account.found.target as usize;
            target += account.sizes().0 as usize;
        }
        // A control plane of one or two members cannot lose one and keep a majority. In that case,
        // all other members must be healthy.
        (sound <= members / 2 && sound + 1 < members).then_some(match target < members {
            true => "quorum was counted without a member that others removed",
            false => "quorum was put at risk",
        })
    }

    pub(super) fn surge(&self, state: &State, effect: &Effect) -> Option<&'static str> {
        if let Some(pair) = self.pair_with(state, written(state, effect)?) {
            return self.surge_of_pair(pair);
        }
        let group = Some(&written(state, effect)?.group)
            .filter(|it| !self.accounts[&it.name].is_delegated || it.eks.is_none())?;
        let account = &self.accounts[&group.name];
        let heaviest = account.found.instances.iter().map(|each| each.weight).max().unwrap_or(1);
        let surge = (account.allowance.surge * heaviest).max(detached(&account.found));
        (group.target + detached(group) > account.sizes().1 + account.disowned + surge)
            .then_some("maxSurge was exceeded")
    }

    /// Checks that a write does not overwrite a size that others set. AWS has no conditional write,
    /// so a change made after the backend's last read may be overwritten.
    pub(super) fn overwriting(&mut self, state: &State, sent: &Sent) -> Option<&'static str> {
        let (group, Effect::Group { change, .. }) = (written(state, &sent.effect)?, &sent.effect)
        else {
            return None;
        };
        let group = Some(&group.group).filter(|group| !group.capabilities.conditional_resize)?;
        let overwrites = match change.plain() {
            GroupChange::Resize { from, .. } => *from != group.target,
            GroupChange::SetLimit { limit: Limit::Max, from, to } => {
                *from != group.max || *to < group.target
            }
            GroupChange::SetLimit { limit: Limit::Min, from, to } => {
                *from != group.min || *to > group.target
            }
            _ => false,
        };
        let resizes = self.account(&group.name).resizes.iter_mut();
        let in_the_gap = resizes.filter(|each| overwrites && Some(each.at) >= sent.checked);
        let lost = in_the_gap.map(|each| each.is_hidden = true).count();
        (overwrites && lost == 0).then_some("it overwrote a size that someone else had set")
    }

    /// Checks that a write did not leave the group above its target size, which makes the cloud
    /// choose machines to terminate.
    pub(super) fn victims(&mut self, state: &State, sent: &Sent) -> Option<&'static str> {
        let group = written(state, &sent.effect)?;
        let account = self.account(&group.group.name);
        if std::mem::replace(&mut account.scaled_in, group.scaled_in.len()) == group.scaled_in.len()
        {
            return None;
        }
        account.last_departure = Some(state.now);
        // Resuming a suspended process only lets the cloud rebalance zones that others made uneven.
        let resumes =
            matches!(sent.effect, Effect::Group { change: GroupChange::Resume { .. }, .. });
        let read = if resumes { Some(sent.view.cloud) } else { sent.checked };
        if !read.is_some_and(|read| account.was_disturbed_since(read)) {
            return Some("the cloud chose a machine to terminate");
        }
        if !resumes {
            self.owing_a_hold.insert(group.group.name.clone());
        }
        None
    }
}
