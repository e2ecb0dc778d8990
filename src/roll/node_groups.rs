//! Chooses what a roll does with an EKS managed node group: a hand-over, an update by EKS, or nothing.

use super::{
    DriverSettings, Goal, GroupSelection, Handover, Scope, SelectedMachine, SelectionError,
    scope::is_called,
};
use crate::fleet::{
    ClusterView, Fleet, Group, GroupName, Instance, Method, NodeGroup, NodeGroupUpdate,
    PoolUpgrade, Status,
};

/// The group that the roll empties and its sibling, if the settings name a pair and there is work for it.
pub fn handover<'a>(
    fleet: &'a Fleet,
    scope: &Scope,
    driver_settings: &DriverSettings,
) -> Result<Option<(&'a Group, &'a Group)>, SelectionError> {
    let options = &driver_settings.options;
    let applies = matches!(scope.goal, Goal::Update | Goal::Replace);
    let Some(Handover { from, to }) = options.handover.as_ref().filter(|_| applies) else {
        return Ok(None);
    };
    let (from, to) = if options.undo_handover() { (to, from) } else { (from, to) };
    let refuse = |why: String| SelectionError::Handover { from: from.clone(), to: to.clone(), why };
    let find = |name: &GroupName| {
        let found = fleet.groups.iter().find(|group| is_called(group, name));
        found.ok_or_else(|| refuse(format!("there is no group {name}; {}. If the hand-over is finished, remove it from the settings or the command line", fleet.which_groups_exist())))
    };
    if !fleet.unread.is_empty() && find(from).is_err() {
        return Ok(None);
    }
    let old = find(from)?;
    if !scope.includes(old) || old.members().next().is_none() {
        return Ok(None);
    }
    let new = find(to)?;
    let unfit = |group: &Group| match &group.eks {
        None => Some(format!("{} is no EKS managed node group", group.name)),
        Some(Err(fault)) => Some(format!(
            "{} cannot be read from EKS ({fault}). {}",
            group.name,
            fault.kind.remedy().trim_end_matches('.')
        )),
        Some(Ok(_)) => (!group.capabilities.supports(Method::Replace))
            .then(|| format!("{} has no Auto Scaling group", group.name)),
    };
    let why = match () {
        () if old.id == new.id => Some("name two different groups".to_owned()),
        () if driver_settings.cloud_only => {
            Some("a hand-over drains and validates, so leave out --cloudonly".to_owned())
        }
        () => unfit(old).or(unfit(new)),
    };
    why.map_or(Ok(Some((old, new))), |why| Err(refuse(why)))
}

/// The update that EKS would make, if it would change anything.
fn useful_update(
    group: &Group,
    cluster: &ClusterView,
    scope: &Scope,
) -> Result<Option<NodeGroupUpdate>, String> {
    let can_update = group.capabilities.supports(Method::Delegated);
    let Some(node_group) = group.node_group().filter(|_| can_update) else { return Ok(None) };
    let to = node_group.update(scope.criteria.kubernetes_version)?;
    let is_left =
        |each: &Instance| node_group.left_behind(each, cluster.node_of(&each.id)).is_some();
    Ok((to != node_group.present() || group.members().any(is_left)).then_some(to))
}

/// The group's part in the roll, if EKS has something to update.
pub fn update(
    group: &Group,
    cluster: &ClusterView,
    scope: &Scope,
) -> Result<Option<GroupSelection>, SelectionError> {
    let to = useful_update(group, cluster, scope)
        .map_err(|why| SelectionError::Upgrade { group: group.name.clone(), why })?;
    let Some((to, node_group)) = to.zip(group.node_group()) else { return Ok(None) };
    let mut reasons = node_group
        .reasons(Some(to.release.as_ref().map_or(node_group.version, |(version, _)| *version)));
    reasons.extend(reasons.is_empty().then(|| "an update has left machines behind".to_owned()));
    let whole = SelectedMachine::whole_group(group, reasons.join("; "));
    Ok(Some(GroupSelection {
        upgrade: Some(PoolUpgrade::NodeGroup(Box::new(to))),
        delegation: NodeGroup::delegation(),
        ..GroupSelection::new(group, vec![whole])
    }))
}

/// A sentence about a group that its update leaves behind the control plane.
pub fn stays_behind(group: &Group, scope: &Scope) -> Option<String> {
    let NodeGroup { version, cluster_version, .. } = group
        .node_group()
        .filter(|it| scope.criteria.kubernetes_version.is_none() && it.is_behind(None))?;
    Some(format!(
        "{} stays on Kubernetes {version}. To move it to the control plane's version, pass --kubernetes-version {cluster_version}.",
        group.name
    ))
}

/// Says what would let EKS update an outdated machine that this roll leaves alone.
pub fn remedy(
    group: &Group,
    cluster: &ClusterView,
    scope: &Scope,
    is_allowed: bool,
) -> Option<String> {
    let node_group = group.node_group().filter(|_| scope.goal == Goal::Update)?;
    let is_old = |each: &Instance| {
        node_group
            .old_kubelet(cluster.node_of(&each.id), scope.criteria.kubernetes_version)
            .is_some()
    };
    Some(match useful_update(group, cluster, scope) {
        Err(why) => why,
        Ok(Some(_)) if is_allowed => {
            "EKS updates a group only as a whole, so name it with --instance-group".to_owned()
        }
        Ok(Some(_)) => "pass --eks-update to have EKS update its group".to_owned(),
        Ok(None) if node_group.is_behind(scope.criteria.kubernetes_version) => format!(
            "pass --eks-update --kubernetes-version {} to have EKS update its group",
            node_group.cluster_version
        ),
        Ok(None) if group.members().any(is_old) => {
            "put a newer image in its group's launch template".to_owned()
        }
        Ok(None) => return None,
    })
}

/// A sentence about a group whose status only EKS could settle. It is no work left, because a login that
/// has no rights in EKS can still roll every other group.
pub fn unknown(group: &Group, cluster: &ClusterView, scope: &Scope) -> Option<String> {
    group.eks.as_ref()?;
    let status = |each| Status::of(group, each, cluster, &scope.criteria);
    let (_, why) = group.members().map(status).find(|(status, _)| *status == Status::Unknown)?;
    Some(format!("{} may need an update: {why}.", group.name))
}
