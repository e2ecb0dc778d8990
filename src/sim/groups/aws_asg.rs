//! Simulated Auto Scaling groups.

use crate::{
    fleet::{Fault, FaultKind, Group, InstanceId, Lifecycle, Role, TargetState, Template},
    groups::aws_asg::{BACKEND, CAPABILITIES, KIND},
    roll::{Change, GroupChange, Limit, Removal},
    sim::{
        Scenario,
        scenario::{GroupSpec, Image},
        state::{Model, NewMachine, SimEvent, SimGroup, State},
    },
};

fn rejected(message: String) -> Fault {
    Fault::new(FaultKind::Rejected, message)
}

pub struct AutoScaling;

impl Model for AutoScaling {
    fn examples(&self) -> Vec<GroupSpec> {
        vec![GroupSpec { kind: KIND, ..GroupSpec::default() }]
    }

    fn new_group(&self, scenario: &Scenario, spec: &GroupSpec) -> Group {
        Group {
            id: format!("{}.{}", spec.name, scenario.cluster).into(),
            template: Some(Template::LaunchTemplate(format!("lt-{}", spec.name))),
            ..Group::empty(BACKEND, KIND, CAPABILITIES)
        }
    }

    fn new_machine(
        &self,
        group: &SimGroup,
        _: Option<&str>,
        serial: u64,
        random: u64,
    ) -> NewMachine {
        NewMachine {
            id: format!("i-0{:04x}{random:012x}", serial * 40_503 % 0x10000).into(),
            machine_type: match group.spec.role {
                Role::Bastion => "t3.micro",
                Role::Node => "m7i.xlarge",
                _ => "m7i.large",
            },
            provider_id: None,
        }
    }

    fn report(&self, _: &SimGroup, _: &mut Group) {}

    fn change(
        &self,
        state: &mut State,
        index: usize,
        change: &GroupChange,
    ) -> Result<Change, Fault> {
        change.check(&state.groups[index].group)?;
        let SimGroup { group, targets, spec, .. } = &mut state.groups[index];
        let (mut min, mut target, mut max) = (group.min, group.target, group.max);
        match change {
            GroupChange::Resize { to, .. } => target = *to,
            GroupChange::SetLimit { limit: Limit::Max, to, .. } => {
                (max, target) = (*to, target.min(*to))
            }
            GroupChange::SetLimit { limit: Limit::Min, to, .. } => {
                (min, target) = (*to, target.max(*to))
            }
            GroupChange::Terminate { removal: Removal::Shrink { weight }, .. } => {
                target = target.saturating_sub(*weight)
            }
            GroupChange::Attach { weight, .. } => target += weight,
            _ => {}
        }
        if !(min..=max).contains(&target) {
            return Err(rejected(format!("a target of {target} is outside {min} to {max}")));
        }
        if let GroupChange::Terminate { instance, .. }
        | GroupChange::Detach { instance }
        | GroupChange::Attach { instance, .. } = change
        {
            group.living(instance).ok_or_else(|| {
                Fault::new(FaultKind::NotFound, format!("{instance} was not found"))
            })?;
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
            GroupChange::Terminate { instance, .. } => state.shut_down(instance),
            GroupChange::Detach { instance } => {
                set_lifecycle(instance, Lifecycle::Detached);
                targets.remove(instance);
            }
            GroupChange::Attach { instance, .. } => {
                set_lifecycle(instance, Lifecycle::InService);
                targets.insert(instance.clone(), TargetState::Healthy);
            }
            GroupChange::Suspend { process } => drop(group.suspended.insert(*process)),
            GroupChange::Resume { process } => drop(group.suspended.remove(process)),
            GroupChange::Deregister { instance, .. } => {
                targets.entry(instance.clone()).and_modify(|state| *state = TargetState::Draining);
                let delay = spec.balancer.unwrap_or_default();
                state.after(delay, SimEvent::TargetDrained(instance.clone()));
            }
            GroupChange::Register { instance, .. } => {
                targets.insert(instance.clone(), TargetState::Healthy);
            }
            GroupChange::PointAt { version, .. } => {
                (spec.version, spec.image) =
                    (version.and_then(|n| n.try_into().ok()).unwrap_or(spec.version), Image::Good);
            }
            GroupChange::DeleteGroup => drop(state.groups.remove(index)),
            GroupChange::Resize { .. }
            | GroupChange::SetLimit { .. }
            | GroupChange::DeleteTemplate { .. } => {}
            _ => return Err(rejected("an Auto Scaling group has no such call".to_owned())),
        }
        Ok(Change::Made)
    }
}
