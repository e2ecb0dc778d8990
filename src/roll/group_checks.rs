//! Checks that a group can be rolled or deleted with the given settings.

use super::{Amount, DriverSettings, Goal, Scope, SelectionError, SkippedMachine, SurgeMethod};
use crate::fleet::{Fleet, Group, Method, Role, SurgeBy};

pub(super) fn check_settings(
    group: &Group,
    driver_settings: &DriverSettings,
) -> Result<(), SelectionError> {
    let own_surge = driver_settings.options.groups.get(&group.name).and_then(|pace| pace.max_surge);
    let surges = matches!(own_surge, Some(Amount::Count(1..) | Amount::Percent(1..)));
    match group.role {
        Role::Unknown => Err(SelectionError::UnknownRole(group.name.clone())),
        Role::ControlPlane if surges && group.label_group.is_none() => {
            Err(SelectionError::ControlPlaneSurge(group.name.clone()))
        }
        _ if driver_settings.options.pace(&group.name).allows_no_progress() => {
            Err(SelectionError::NoAllowance(group.name.clone()))
        }
        _ => Ok(()),
    }
}

pub(super) fn check_method(
    group: &Group,
    scope: &Scope,
    driver_settings: &DriverSettings,
) -> Result<(), SelectionError> {
    let options = &driver_settings.options;
    let capabilities = &group.capabilities;
    let can_detach = capabilities.can_surge_by(SurgeBy::Detach);
    let why = if group.label_group.is_some() {
        if matches!(scope.goal, Goal::Update | Goal::Replace) {
            return Ok(());
        }
        "it is a label group, whose machines rollcage cannot delete; use `rollcage replace` or `rollcage drain`"
    } else if group.node_pool.is_some() && scope.goal.removes() {
        "it is a NodePool, whose size Karpenter controls; change or delete the NodePool with kubectl"
    } else if !capabilities.supports(Method::Replace) && !capabilities.supports(Method::InPlace) {
        "only its own controller can add or remove its machines"
    } else if scope.reimages(driver_settings) && !capabilities.supports(Method::InPlace) {
        "its machines cannot be reimaged in place; that needs a Uniform scale set. Leave out --strategy reimage, or choose other groups with --instance-group. Without reimaging, --max-surge 0 also needs no extra quota"
    } else if options.surge_method() == SurgeMethod::Detach && !can_detach {
        "it cannot detach a machine. Leave out --surge-method detach"
    } else if !options.drains_and_terminates(&group.name) && !can_detach {
        "drainAndTerminate: false detaches machines, which this group cannot do"
    } else {
        return Ok(());
    };
    Err(SelectionError::Unsupported { group: group.name.clone(), why })
}

pub(super) fn check_deletable(
    fleet: &Fleet,
    group: &Group,
    left: &[SkippedMachine],
    driver_settings: &DriverSettings,
) -> Result<(), SelectionError> {
    let takes_over = |other: &Group| {
        other.role == Role::ControlPlane && other.id != group.id && other.capacity() > 0
    };
    if group.role == Role::ControlPlane && !fleet.groups.iter().any(takes_over) {
        return Err(SelectionError::LastControlPlane(group.name.clone()));
    }
    let why = match (group.manager, left.first()) {
        (Some(manager), _) if !driver_settings.options.allow_managed() => {
            format!("it is managed by {manager}; delete it there, or pass --allow-managed")
        }
        (_, Some(left)) => format!("{} cannot be removed, because {}", left.instance, left.reason),
        _ => return Ok(()),
    };
    Err(SelectionError::Undeletable { group: group.name.clone(), why })
}
