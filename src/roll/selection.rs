//! The machines that a roll replaces, in their order.

use std::{borrow::Cow, collections::BTreeMap, fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    Allowance, Amount, DriverSettings, RollingUpdate, Timings, drain_group, handover,
    validation::is_healthy,
};
use crate::fleet::{
    CloudGroupId, ClusterView, CommandTerms, Delegation, Fleet, Group, GroupName, GroupRef,
    Instance, InstanceId, Lifecycle, NodeGroupUpdate, NodeName, PoolUpgrade, Protection, Role,
    Spec, Workload, count, list,
};

const DIFFERENCES_RECORDED: usize = 6;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    pub groups: Vec<GroupSelection>,
    /// Machines that need an update, or may need one, but that the roll will skip.
    pub left: Vec<SkippedMachine>,
    /// Sentences about Nodes that the roll leaves out on purpose: those of other owners, and those
    /// beyond `--limit`. They do not count as work left.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_included: Vec<String>,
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
    /// Set for a label group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<CommandTerms>,
    /// Set for a hand-over: the group in which the new machines are launched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sibling: Option<GroupRef>,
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
    /// True if a person asked for it with `replace`. It is cordoned at once, and goes next, even
    /// outside a window.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub requested: bool,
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
    /// Records which workloads are already unready. This is separate from `make`, so that a
    /// preview, which is rebuilt often, can skip the work.
    pub fn with_baseline(self, cluster: &ClusterView) -> Self {
        Self { already_unready: already_unready(cluster), ..self }
    }

    /// Adds to each machine's reason how it differs from its group's spec, for the report. The journal has
    /// no field for that, and a new field would keep older versions from reading every roll.
    pub fn with_differences(mut self, fleet: &Fleet) -> Self {
        let differences: BTreeMap<_, _> =
            fleet.instances().map(|(_, each)| (&each.id, &each.differences)).collect();
        for selected in self.groups.iter_mut().flat_map(|part| &mut part.machines) {
            let all = differences.get(&selected.instance).copied().into_iter().flatten();
            let new = list(all.filter(|it| !selected.reason.contains(*it)), DIFFERENCES_RECORDED);
            if !new.is_empty() {
                selected.reason = format!("{} ({new})", selected.reason).into();
            }
        }
        self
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
        let noun = delegated_noun(&self.groups);
        match (self.machines().count() - pools, pools) {
            (nodes, 0) if self.groups.iter().any(GroupSelection::is_drain) => count(nodes, "Node"),
            (machines, 0) => count(machines, "machine"),
            (0, _) => count(pools, noun),
            (machines, _) => format!("{} and {}", count(machines, "machine"), count(pools, noun)),
        }
    }

    pub fn machines(&self) -> impl Iterator<Item = &SelectedMachine> {
        self.groups.iter().flat_map(|group| &group.machines)
    }
}

impl GroupSelection {
    pub(super) fn new(group: &Group, selected: Vec<SelectedMachine>) -> Self {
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
            command: group.label_group.as_ref().and_then(|it| it.command),
            sibling: None,
        }
    }

    pub fn is_delegated(&self) -> bool {
        self.upgrade.is_some()
    }

    /// The update, if EKS makes it.
    pub fn eks_update(&self) -> Option<&NodeGroupUpdate> {
        if let Some(PoolUpgrade::NodeGroup(to)) = &self.upgrade { Some(to) } else { None }
    }

    /// The group, and in a hand-over also its sibling.
    pub fn references(&self) -> impl Iterator<Item = &GroupRef> {
        [&self.group].into_iter().chain(&self.sibling)
    }

    pub fn includes(&self, id: &CloudGroupId) -> bool {
        self.references().any(|it| it.id == *id)
    }

    /// The group in which new machines are launched.
    pub fn growing(&self) -> &GroupRef {
        self.sibling.as_ref().unwrap_or(&self.group)
    }

    /// The group as the rules see it. In a hand-over it also has its sibling's machines.
    pub fn group_in<'a>(&self, fleet: &'a Fleet) -> Option<Cow<'a, Group>> {
        let group = fleet.group(&self.group.id)?;
        let sibling = self.sibling.as_ref().and_then(|it| fleet.group(&it.id));
        Some(
            sibling.map_or(Cow::Borrowed(group), |sibling| {
                Cow::Owned(handover::joined(group, sibling))
            }),
        )
    }

    pub fn is_drain(&self) -> bool {
        drain_group::is_drain(&self.group)
    }

    pub fn allowance(&self, driver_settings: &DriverSettings) -> Allowance {
        let chosen =
            RollingUpdate { max_surge: self.surge.map(Amount::Count), ..RollingUpdate::default() };
        let asked = chosen.or(driver_settings.options.pace(&self.group.name)).allowance(self.size);
        match asked {
            _ if self.role == Role::ControlPlane => Allowance { surge: 0, unavailable: 1 },
            // With no surge, the group that is being emptied would replace its own machine.
            _ if self.sibling.is_some() => Allowance { surge: asked.surge.max(1), unavailable: 0 },
            Allowance { unavailable, .. }
                if driver_settings.cloud_only
                    || self.external_replicas
                    || self.command.is_some()
                    || asked.surge == 0 =>
            {
                Allowance { surge: 0, unavailable: unavailable.max(1) }
            }
            _ => asked,
        }
    }

    /// Returns the reason why a person cannot change this group's surge, if there is one.
    pub fn fixed_surge(&self, driver_settings: &DriverSettings) -> Option<&'static str> {
        match () {
            () if self.role == Role::ControlPlane => Some("The control plane cannot surge."),
            () if self.command.is_some() => {
                Some("A label group is updated in place, so it cannot surge.")
            }
            () if self.is_drain() => Some("A drain launches no machine."),
            () if self.is_delegated() => Some("The group's own setting decides its surge."),
            () if self.external_replicas => Some("Another controller sets this group's size."),
            () if driver_settings.cloud_only => Some("There is no surge with --cloudonly."),
            () if !driver_settings.options.drains_and_terminates(&self.group.name) => {
                Some("With drainAndTerminate: false, the surge is fixed at the start.")
            }
            () => None,
        }
    }
}

/// What the groups among these are called that their own controller upgrades.
pub(super) fn delegated_noun<'a>(
    parts: impl IntoIterator<Item = &'a GroupSelection>,
) -> &'static str {
    if parts.into_iter().any(|part| part.eks_update().is_some()) { "node group" } else { "pool" }
}

/// Returns the reason why rollcage must not replace this machine, if there is one.
pub fn off_limits(
    instance: &Instance,
    cluster: &ClusterView,
    driver_settings: &DriverSettings,
) -> Option<String> {
    let why = match instance.protection {
        _ if instance.lifecycle == Lifecycle::Standby => {
            "it is in Standby; return it to service first"
        }
        _ if driver_settings.options.include_protected() => return None,
        Protection::Off if instance.is_fenced_by_a_person(cluster.node_of(&instance.id)) => {
            "its Node is annotated karpenter.sh/do-not-disrupt; pass --include-protected to include it"
        }
        Protection::Off => return None,
        Protection::On => "it is protected from scale-in; pass --include-protected to include it",
        Protection::Unknown => {
            "rollcage cannot read whether it is protected from scale-in; grant permission to read that, or pass --include-protected"
        }
    };
    Some(why.to_owned())
}

impl SelectedMachine {
    /// The one entry of a delegated group, which stands for all its machines.
    pub(super) fn whole_group(group: &Group, reason: String) -> Self {
        Self {
            instance: group.name.as_ref().into(),
            node: None,
            reason: reason.into(),
            unhealthy: false,
            requested: false,
        }
    }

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
            requested: false,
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

fn already_unready(cluster: &ClusterView) -> Vec<(Workload, u32)> {
    let mut counts = BTreeMap::<Workload, u32>::new();
    for pod in cluster.unhealthy_pods().filter(|pod| pod.is_unready()) {
        if let Some(owner) = &pod.owner {
            *counts.entry(owner.clone()).or_default() += 1;
        }
    }
    counts.into_iter().collect()
}
