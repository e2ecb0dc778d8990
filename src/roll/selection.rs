//! Selects the machines that a roll replaces, and their order.

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    Allowance, Amount, Choice, DrainList, DriverSettings, Goal, RollingUpdate, Scope, SurgeMethod,
    Timings, selection_error::SelectionError, validation::is_healthy,
};
use crate::fleet::{
    ClusterView, Delegation, Drift, Fleet, Group, GroupName, GroupRef, Instance, InstanceId,
    Lifecycle, Method, NodeName, Pool, PoolUpgrade, Protection, Role, Spec, Status, SurgeBy,
    UpdateCriteria, Workload, count,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    pub groups: Vec<GroupSelection>,
    /// Machines that need an update, or may need one, but that the roll will skip.
    pub left: Vec<SkippedMachine>,
    /// Workloads that had unready pods before the roll, and the number of those pods.
    pub already_unready: Vec<(Workload, u32)>,
    /// The stage durations that the previous roll measured.
    #[serde(default)]
    pub timings: Timings,
    /// How many machines the control plane had. Set only if the roll replaces any of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub control_plane_size: Option<u32>,
    /// How many control-plane Nodes had the role `etcd`, if any did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub etcd_members: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupSelection {
    pub group: GroupRef,
    pub role: Role,
    pub spec: Spec,
    /// The number of machines in the group. `maxSurge` and `maxUnavailable` percentages refer to
    /// it.
    pub size: u32,
    #[serde(rename = "picks")]
    pub machines: Vec<SelectedMachine>,
    /// Set for a delegated group. `machines` then has one entry, which represents the whole group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upgrade: Option<PoolUpgrade>,
    /// Used only together with `upgrade`.
    #[serde(
        default = "Delegation::of_format_1",
        skip_serializing_if = "Delegation::is_of_format_1"
    )]
    pub delegation: Delegation,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub external_replicas: bool,
    /// The surge that a person chose in the cockpit. It overrides `maxSurge` from the settings.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub surge: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SelectedMachine {
    pub instance: InstanceId,
    pub node: Option<NodeName>,
    /// Why the machine was selected. It is an `Arc`, because every snapshot copies the whole queue.
    pub reason: Arc<str>,
    /// True if the machine is already unhealthy. It is then replaced first, and its failures do not
    /// block validation.
    pub unhealthy: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SkippedMachine {
    pub group: GroupName,
    pub instance: InstanceId,
    pub reason: String,
}

impl fmt::Display for SkippedMachine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} is skipped: {}.", self.instance, self.group, self.reason)
    }
}

impl Selection {
    pub fn make(
        fleet: &Fleet,
        cluster: &ClusterView,
        scope: &Scope,
        driver_settings: &DriverSettings,
        choice: &Choice,
    ) -> Result<Self, SelectionError> {
        scope.check(fleet)?;
        let names_what_to_take = !scope.groups.is_empty()
            || !choice.marked.is_empty()
            || matches!(scope.goal, Goal::DeleteInstance(_));
        if !names_what_to_take {
            SelectionError::if_unread(fleet)?;
        }
        let marked: BTreeMap<_, _> = choice.marked.iter().zip(0..).collect();
        let is_chosen = |group: &Group| {
            marked.is_empty() || group.instances.iter().any(|each| marked.contains_key(&each.id))
        };
        let mut selection = Self::default();
        for group in fleet.groups.iter().filter(|group| scope.includes(group) && is_chosen(group)) {
            if let Some(pool) = group.pool.as_ref().filter(|_| scope.goal == Goal::Update) {
                selection.add_pool(group, pool, cluster, &scope.criteria)?;
                continue;
            }
            let (selected, left) = select(group, cluster, scope, driver_settings, &marked);
            let deleting = scope.goal == Goal::DeleteGroup;
            if deleting {
                check_deletable(fleet, group, &left, driver_settings)?;
            }
            selection.left.extend(left);
            if selected.is_empty() && !deleting {
                continue;
            }
            check_settings(group, driver_settings)?;
            check_method(group, scope, driver_settings)?;
            selection.groups.push(GroupSelection {
                surge: choice.surges.get(&group.name).copied(),
                ..GroupSelection::new(group, selected)
            });
        }
        if let Goal::DeleteInstance(name) = &scope.goal
            && selection.groups.is_empty()
            && selection.left.is_empty()
        {
            SelectionError::if_unread(fleet)?;
            return Err(SelectionError::UnknownInstance(name.clone()));
        }
        let takes_control_plane =
            selection.groups.iter().any(|part| part.role == Role::ControlPlane);
        selection.control_plane_size = takes_control_plane.then(|| fleet.control_plane_size());
        let etcd_members =
            cluster.control_plane_nodes().filter(|node| node.runs_etcd()).count() as u32;
        selection.etcd_members = (takes_control_plane && etcd_members > 0).then_some(etcd_members);
        selection.groups.sort_by_cached_key(|each| {
            (
                each.role,
                !each.machines.iter().any(|selected| selected.unhealthy),
                each.group.name.clone(),
            )
        });
        Ok(selection)
    }

    fn add_pool(
        &mut self,
        group: &Group,
        pool: &Pool,
        cluster: &ClusterView,
        criteria: &UpdateCriteria,
    ) -> Result<(), SelectionError> {
        let statuses =
            group.members().map(|each| (each, Status::of(group, each, cluster, criteria)));
        let (stale, rest): (Vec<_>, Vec<_>) =
            statuses.partition(|(_, (status, _))| status.is_stale());
        // A pool that is scaled to zero has no machines, but its own version can be outdated.
        let own = Some(Status::of_empty(pool, criteria)).filter(|(status, _)| status.is_stale());
        let Some((_, reason)) = stale.into_iter().map(|(_, status)| status).chain(own).next()
        else {
            let unknown = rest.into_iter().filter(|(_, (status, _))| *status == Status::Unknown);
            self.left.extend(unknown.map(|(each, (_, reason))| SkippedMachine {
                group: group.name.clone(),
                instance: each.id.clone(),
                reason: format!("its status is unknown: {reason}"),
            }));
            return Ok(());
        };
        let upgrade = pool
            .rules
            .choose_upgrade(pool, &cluster.nodes_of(group), criteria.kubernetes_version)
            .map_err(|why| SelectionError::Upgrade { group: group.name.clone(), why })?;
        let selected = SelectedMachine {
            instance: group.name.as_ref().into(),
            node: None,
            reason: reason.into(),
            unhealthy: false,
        };
        self.groups.push(GroupSelection {
            upgrade: Some(upgrade),
            delegation: pool.rules.delegation(),
            ..GroupSelection::new(group, vec![selected])
        });
        Ok(())
    }

    /// Records which workloads are already unready. This is separate from `make`, so that a
    /// preview, which is rebuilt often, can skip the work.
    pub fn with_baseline(self, cluster: &ClusterView) -> Self {
        Self { already_unready: already_unready(cluster), ..self }
    }

    /// Removes a whole group from the selection, and lists its machines as skipped.
    pub fn skip_group(&mut self, name: &GroupName, reason: &str) {
        let selected = self
            .groups
            .extract_if(.., |part| part.group.name == *name)
            .flat_map(|part| part.machines);
        self.left.extend(selected.map(|selected| SkippedMachine {
            group: name.clone(),
            instance: selected.instance,
            reason: reason.to_owned(),
        }));
    }

    /// The size of the selection as text: `3 machines`, `1 pool`, or `3 machines and 1 pool`.
    pub fn extent(&self) -> String {
        let pools = self.groups.iter().filter(|group| group.is_delegated()).count();
        match (self.machines().count() - pools, pools) {
            (machines, 0) => count(machines, "machine"),
            (0, _) => count(pools, "pool"),
            (machines, _) => format!("{} and {}", count(machines, "machine"), count(pools, "pool")),
        }
    }

    pub fn machines(&self) -> impl Iterator<Item = &SelectedMachine> {
        self.groups.iter().flat_map(|group| &group.machines)
    }
}

impl GroupSelection {
    fn new(group: &Group, selected: Vec<SelectedMachine>) -> Self {
        Self {
            group: group.reference(),
            role: group.role,
            spec: group.spec.clone(),
            size: group.all_living().count() as u32,
            machines: selected,
            upgrade: None,
            delegation: Delegation::of_format_1(),
            external_replicas: group.external_replicas,
            surge: None,
        }
    }

    pub fn is_delegated(&self) -> bool {
        self.upgrade.is_some()
    }

    pub fn allowance(&self, driver_settings: &DriverSettings) -> Allowance {
        let chosen =
            RollingUpdate { max_surge: self.surge.map(Amount::Count), ..RollingUpdate::default() };
        let asked = chosen.or(driver_settings.options.pace(&self.group.name)).allowance(self.size);
        match asked {
            _ if self.role == Role::ControlPlane => Allowance { surge: 0, unavailable: 1 },
            Allowance { unavailable, .. }
                if driver_settings.cloud_only || self.external_replicas || asked.surge == 0 =>
            {
                Allowance { surge: 0, unavailable: unavailable.max(1) }
            }
            _ => asked,
        }
    }
}

fn select(
    group: &Group,
    cluster: &ClusterView,
    scope: &Scope,
    driver_settings: &DriverSettings,
    marked: &BTreeMap<&InstanceId, usize>,
) -> (Vec<SelectedMachine>, Vec<SkippedMachine>) {
    let (mut selected, mut left) = (Vec::new(), Vec::new());
    for instance in group.all_living() {
        let node = cluster.node_of(&instance.id);
        let (status, reason) = match &scope.goal {
            _ if !marked.is_empty() && !marked.contains_key(&instance.id) => continue,
            Goal::Update => match Status::of(group, instance, cluster, &scope.criteria) {
                (Status::UpToDate, _) if !marked.is_empty() => {
                    (Status::NeedsUpdate, "marked, though up to date".to_owned())
                }
                found => found,
            },
            Goal::Shrink(size) => (Status::NeedsUpdate, format!("its group shrinks to {size}")),
            Goal::DeleteGroup => (Status::NeedsUpdate, "its group is being deleted".to_owned()),
            Goal::DeleteInstance(name)
                if instance.id.is_called(name) || node.is_some_and(|n| n.name.as_ref() == name) =>
            {
                (Status::NeedsUpdate, "requested with `delete instance`".to_owned())
            }
            Goal::DeleteInstance(_) => continue,
        };
        let obstacle = match (status, group.manager) {
            (Status::UpToDate, _) => continue,
            (Status::Unknown, _) => Some(format!("its status is unknown: {reason}")),
            (_, Some(manager)) if !driver_settings.options.allow_managed() => Some(format!(
                "its group is managed by {manager}; pass --allow-managed to roll it anyway"
            )),
            _ if group.external_replicas && !scope.reimages(driver_settings) && !driver_settings.options.allow_managed() => Some(
                "another controller sets its group's size; use --strategy reimage, or pass --allow-managed".to_owned(),
            ),
            _ => off_limits(instance, driver_settings),
        };
        match obstacle {
            Some(reason) => {
                left.push(SkippedMachine {
                    group: group.name.clone(),
                    instance: instance.id.clone(),
                    reason,
                });
            }
            None => selected.push((
                instance,
                SelectedMachine::of(group, instance, cluster, driver_settings, reason),
            )),
        }
    }
    // Warm pool machines come first, because the group takes replacements from the warm pool.
    // Detached machines come last, because they provide extra capacity until they are removed.
    // With no surge, the first machine's pods can move only to old machines, and so move twice. The
    // machine with the fewest pods therefore goes first.
    let has_no_surge = scope.goal == Goal::Update
        && group.role == Role::Node
        && driver_settings.options.pace(&group.name).allowance(group.target).surge == 0;
    selected.sort_by_cached_key(|(instance, selected)| {
        let outdated =
            instance.drift != Drift::UpToDate || scope.criteria.behind(instance, cluster).is_some();
        let by_policy = driver_settings.options.delete_policy.map(|policy| policy.rank(instance));
        let node = cluster.node_of(&instance.id).filter(|_| has_no_surge);
        let pods =
            node.map(|node| DrainList::of(cluster.pods_on(&node.name), cluster).must_be_gone.len());
        let lifecycle = instance.lifecycle;
        (
            lifecycle != Lifecycle::Warm,
            lifecycle == Lifecycle::Detached,
            !selected.unhealthy,
            marked.get(&instance.id).copied(),
            !outdated,
            by_policy,
            pods,
        )
    });
    if let Goal::Shrink(size) = scope.goal {
        let surplus = group.members().count().saturating_sub(size as usize);
        selected.truncate(surplus);
        left.truncate(surplus - selected.len());
    }
    (selected.into_iter().map(|(_, selected)| selected).collect(), left)
}

/// Returns the reason why rollcage must not replace this machine, if there is one.
pub fn off_limits(instance: &Instance, driver_settings: &DriverSettings) -> Option<String> {
    let why = match instance.protection {
        _ if instance.lifecycle == Lifecycle::Standby => {
            "it is in Standby; return it to service first"
        }
        _ if driver_settings.options.include_protected() => return None,
        Protection::Off => return None,
        Protection::On => "it is protected from scale-in; pass --include-protected to include it",
        Protection::Unknown => {
            "rollcage cannot read whether it is protected from scale-in; grant permission to read that, or pass --include-protected"
        }
    };
    Some(why.to_owned())
}

impl SelectedMachine {
    pub fn of(
        group: &Group,
        instance: &Instance,
        cluster: &ClusterView,
        driver_settings: &DriverSettings,
        reason: String,
    ) -> Self {
        Self {
            instance: instance.id.clone(),
            node: cluster.node_of(&instance.id).map(|node| node.name.clone()),
            reason: reason.into(),
            unhealthy: instance.lifecycle != Lifecycle::Warm
                && !is_serving(group, instance, cluster, driver_settings),
        }
    }
}

pub fn is_serving(
    group: &Group,
    instance: &Instance,
    cluster: &ClusterView,
    driver_settings: &DriverSettings,
) -> bool {
    if driver_settings.cloud_only {
        matches!(instance.lifecycle, Lifecycle::InService | Lifecycle::Detached)
            && !instance.powered_off
    } else {
        is_healthy(group, instance, cluster)
    }
}

pub(super) fn check_settings(
    group: &Group,
    driver_settings: &DriverSettings,
) -> Result<(), SelectionError> {
    let own_surge = driver_settings.options.groups.get(&group.name).and_then(|pace| pace.max_surge);
    let surges = matches!(own_surge, Some(Amount::Count(1..) | Amount::Percent(1..)));
    match group.role {
        Role::Unknown => Err(SelectionError::UnknownRole(group.name.clone())),
        Role::ControlPlane if surges => Err(SelectionError::ControlPlaneSurge(group.name.clone())),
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
    let why = if !capabilities.supports(Method::Replace) && !capabilities.supports(Method::InPlace)
    {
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

fn check_deletable(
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

fn already_unready(cluster: &ClusterView) -> Vec<(Workload, u32)> {
    let mut counts = BTreeMap::<Workload, u32>::new();
    for pod in cluster.unhealthy_pods().filter(|pod| pod.is_unready()) {
        if let Some(owner) = &pod.owner {
            *counts.entry(owner.clone()).or_default() += 1;
        }
    }
    counts.into_iter().collect()
}

impl GroupSelection {
    /// Returns the reason why a person cannot change this group's surge, if there is one.
    pub fn fixed_surge(&self, driver_settings: &DriverSettings) -> Option<&'static str> {
        match () {
            () if self.role == Role::ControlPlane => Some("The control plane cannot surge."),
            () if self.is_delegated() => Some("The pool's own setting decides its surge."),
            () if self.external_replicas => Some("Another controller sets this group's size."),
            () if driver_settings.cloud_only => Some("There is no surge with --cloudonly."),
            () if !driver_settings.options.drains_and_terminates(&self.group.name) => {
                Some("With drainAndTerminate: false, the surge is fixed at the start.")
            }
            () => None,
        }
    }
}
