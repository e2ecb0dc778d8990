//! The simulated cloud's answers to writes, as Auto Scaling gives them.

use super::{
    machines::SimGroup,
    scenario::Image,
    state::{SimEvent, State},
};
use crate::{
    fleet::{Fault, FaultKind, GroupRef, InstanceId, Lifecycle, TargetState, span},
    roll::{Change, CloudChange, Limit, Removal},
};

fn rejected(message: String) -> Fault {
    Fault::new(FaultKind::Rejected, message)
}

impl State {
    pub fn check_login(&self) -> Result<(), Fault> {
        let Some((lapse, first)) = self.scenario.login_lapse.zip(self.first_cloud_write) else {
            return Ok(());
        };
        let (from, until) = (first + lapse.after, first + lapse.after + lapse.lasts);
        if !(from..until).contains(&self.now) {
            return Ok(());
        }
        let message = format!(
            "ExpiredToken: the security token has expired. The demo logs in by itself {} later; retry then.",
            span(lapse.lasts)
        );
        Err(Fault::new(FaultKind::LoginExpired, message))
    }

    pub fn change_group(
        &mut self,
        which: &GroupRef,
        change: &CloudChange,
    ) -> Result<Change, Fault> {
        self.check_login()?;
        self.first_cloud_write.get_or_insert(self.now);
        let gone = |what: &dyn ToString| {
            Fault::new(FaultKind::NotFound, format!("{} was not found", what.to_string()))
        };
        let Some(index) = self.groups.iter().position(|each| each.group.id == which.id) else {
            return if matches!(change, CloudChange::DeleteTemplate { .. }) {
                Ok(Change::Made)
            } else {
                Err(gone(&which.id))
            };
        };
        if self.groups[index].group.is_scale_set() {
            return self.change_scale_set(index, change);
        }
        change.check(&self.groups[index].group)?;
        let SimGroup { group, targets, spec, .. } = &mut self.groups[index];
        let (mut min, mut target, mut max) = (group.min, group.target, group.max);
        match change {
            CloudChange::Resize { to, .. } => target = *to,
            CloudChange::SetLimit { limit: Limit::Max, to, .. } => {
                (max, target) = (*to, target.min(*to))
            }
            CloudChange::SetLimit { limit: Limit::Min, to, .. } => {
                (min, target) = (*to, target.max(*to))
            }
            CloudChange::Terminate { removal: Removal::Shrink { weight }, .. } => {
                target = target.saturating_sub(*weight)
            }
            CloudChange::Attach { weight, .. } => target += weight,
            _ => {}
        }
        if !(min..=max).contains(&target) {
            return Err(rejected(format!("a target of {target} is outside {min} to {max}")));
        }
        if let CloudChange::Terminate { instance, .. }
        | CloudChange::Detach { instance }
        | CloudChange::Attach { instance, .. } = change
        {
            group.living(instance).ok_or_else(|| gone(instance))?;
        }
        (group.min, group.target, group.max) = (min, target, max);
        let mut set_lifecycle = |id: &InstanceId, lifecycle| {
            group
                .instances
                .iter_mut()
                .filter(|each| each.id == *id)
                .for_each(|each| each.lifecycle = lifecycle);
        };
        match change {
            CloudChange::Terminate { instance, .. } => self.shut_down(instance),
            CloudChange::Detach { instance } => {
                set_lifecycle(instance, Lifecycle::Detached);
                targets.remove(instance);
            }
            CloudChange::Attach { instance, .. } => {
                set_lifecycle(instance, Lifecycle::InService);
                targets.insert(instance.clone(), TargetState::Healthy);
            }
            CloudChange::Suspend { process } => drop(group.suspended.insert(*process)),
            CloudChange::Resume { process } => drop(group.suspended.remove(process)),
            CloudChange::Deregister { instance, .. } => {
                targets.entry(instance.clone()).and_modify(|state| *state = TargetState::Draining);
                let delay = spec.balancer.unwrap_or_default();
                self.after(delay, SimEvent::TargetDrained(instance.clone()));
            }
            CloudChange::Register { instance, .. } => {
                targets.insert(instance.clone(), TargetState::Healthy);
            }
            CloudChange::PointAt { version, .. } => {
                (spec.version, spec.image) =
                    (version.and_then(|n| n.try_into().ok()).unwrap_or(spec.version), Image::Good);
            }
            CloudChange::DeleteGroup => drop(self.groups.remove(index)),
            CloudChange::Resize { .. }
            | CloudChange::SetLimit { .. }
            | CloudChange::DeleteTemplate { .. } => {}
            _ => return Err(rejected("an Auto Scaling group has no such call".to_owned())),
        }
        Ok(Change::Made)
    }
}
