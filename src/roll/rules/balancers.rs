//! Deregistering a machine from its group's load balancers before its pods are evicted.

use jiff::SignedDuration;

use super::{Flow, MachineRules, NextAction, ReadRequest, Wait, need};
use crate::{
    fleet::{BalancerHealth, Reading, Source, TargetState},
    roll::{Check, Goal, GroupChange, Reason, Slot},
};

const RECHECK: SignedDuration = SignedDuration::from_secs(3);

impl MachineRules<'_> {
    /// Returns true if no other machine serves the Kubernetes API. The drain's own requests then go
    /// to this machine, so it must stay in its load balancers.
    pub(super) fn is_last_api_server(&self) -> bool {
        let Self { group_rules, machine_run, .. } = *self;
        let mut machines = group_rules.fleet.instances();
        group_rules.group.role.serves_api()
            && !machines.any(|(group, each)| {
                group.role.serves_api()
                    && each.id != *machine_run.id()
                    && each.lifecycle.is_member()
            })
    }

    pub(super) fn leave_balancers(&self) -> Flow {
        let Self { eval, group_rules, machine_run } = *self;
        let skipped = group_rules.group.balancers.is_empty()
            || machine_run.drain.listed.is_some()
            || machine_run.slot == Slot::Warm
            || eval.roll.driver_settings.cloud_only
            || self.is_last_api_server();
        if skipped { Ok(()) } else { self.checked(self.deregister(), Check::Balancers) }
    }

    /// Returns true if no load balancer depends on this machine alone.
    pub(super) fn others_take_traffic(&self) -> Flow<bool> {
        let Self { eval, group_rules, .. } = *self;
        let (group, after) = (group_rules.group, group_rules.run.writes.read_after);
        if group.balancers.is_empty() {
            return Ok(true);
        }
        let read_request = ReadRequest::Balancers(group.backend, group.reference());
        let reading = eval.fresh(
            eval.world.balancers.get(&group.id),
            after,
            Source::Balancers(group.backend),
            read_request,
        )?;
        Ok(!reading.value.iter().any(|health| self.is_only_healthy_target(health)))
    }

    fn is_only_healthy_target(&self, health: &BalancerHealth) -> bool {
        let (id, deregistered) =
            (self.machine_run.id(), &self.group_rules.run.to_undo.deregistered);
        let takes_over = |(other, state): (_, &TargetState)| {
            other != id
                && *state == TargetState::Healthy
                && !deregistered.iter().any(|(gone, _)| gone == other)
        };
        health.targets.get(id) == Some(&TargetState::Healthy)
            && !health.targets.iter().any(takes_over)
    }

    fn deregister(&self) -> Flow {
        let Self { eval, group_rules, .. } = *self;
        let read_request =
            ReadRequest::Balancers(group_rules.group.backend, group_rules.group.reference());
        let reading = eval
            .world
            .balancers
            .get(&group_rules.group.id)
            .filter(|each| each.after >= group_rules.run.writes.read_after);
        let stale = match eval.fresh(
            reading,
            group_rules.run.writes.read_after,
            Source::Balancers(group_rules.group.backend),
            read_request.clone(),
        ) {
            Ok(balancers) => return self.judge(balancers),
            Err(need) => need,
        };
        // Keep returning the previous wait during the next read, so that its countdown stays on the
        // screen and its deadline still applies.
        match (&*stale, reading.and_then(|old| self.judge(old).err()).map(|need| *need)) {
            (NextAction::Read(_), Some(NextAction::Wait { wait, .. })) => {
                need(NextAction::Wait { wait, meanwhile: Some(read_request) })
            }
            _ => Err(stale),
        }
    }

    fn judge(&self, reading: &Reading<Vec<BalancerHealth>>) -> Flow {
        let Self { eval, group_rules, machine_run } = *self;
        let balancers = &reading.value;
        let id = machine_run.id();
        let again = eval.now + RECHECK;
        let state = |health: &BalancerHealth| health.targets.get(id).copied();
        let serving: Vec<_> = balancers
            .iter()
            .filter(|each| state(each).is_some_and(|s| s != TargetState::Draining))
            .collect();
        for health in &serving {
            if self.is_only_healthy_target(health)
                && eval.roll.scope.goal != Goal::DeleteGroup
                && !self.accepts_downtime()
            {
                let detail = "Deregistering it would leave no target to send traffic to. If the health check needs a pod that has not moved yet, run again with --keep-serving, --scale-up or --allow-downtime.";
                return Wait::blocked(
                    format!("{id} is the only healthy target of {}", health.balancer),
                    detail,
                )
                .because(Reason::OnlyHealthyTarget)
                .read_began(reading.began)
                .recheck(again)
                .stay();
            }
        }
        let just_deregistered = |health: &BalancerHealth| {
            let recently =
                machine_run.drain.deregistered_at.is_some_and(|at| eval.now < at + RECHECK * 5);
            recently
                && group_rules
                    .run
                    .to_undo
                    .deregistered
                    .contains(&(id.clone(), health.balancer.clone()))
        };
        if let Some(health) = serving.iter().find(|each| !just_deregistered(each)) {
            return group_rules.change(GroupChange::Deregister {
                instance: id.clone(),
                balancer: health.balancer.clone(),
            });
        }
        let Some(slowest) = balancers
            .iter()
            .filter(|each| state(each).is_some())
            .max_by_key(|each| each.draining_time)
        else {
            return Ok(());
        };
        let wait = Wait::on(format!("{} to drain its connections to {id}", slowest.balancer))
            .read_began(reading.began);
        match machine_run.drain.deregistered_at.zip(slowest.draining_time) {
            Some((since, time)) => wait.until(since + time).recheck(again).stay(),
            None => wait.recheck(again).stay(),
        }
    }
}
