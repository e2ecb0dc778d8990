//! Tracks one group: its state before the roll, and the changes that others have made since.
//! "Others" means anyone but rollcage, such as a person or an autoscaler.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::process::View;
use crate::{
    fleet::{Group, Instance, InstanceId, Lifecycle, NodeMarker, NodeUid, Role},
    roll::{Allowance, DriverSettings, Scope, SelectedMachine},
    sim::{
        scheduler::STARTUP_TAINT,
        state::{SimGroup, State},
    },
};

/// If a write's outcome is unknown, a driver can mistake a resize by others for that write. This is
/// how long before or after the uncertainty such a resize can be.
const DOUBT_REACHES: SignedDuration = SignedDuration::from_secs(60);
/// The driver confirms that its watches are current at most this long before a drain begins.
const WATCH_PROOF_LASTS: SignedDuration = SignedDuration::from_secs(10);

pub struct Account {
    pub found: Group,
    pub is_delegated: bool,
    /// The capacity that was serving before the roll.
    pub found_serving: u32,
    pub allowance: Allowance,
    /// If true, machines leave service before their replacements arrive.
    pub goes_without_surge: bool,
    /// The machines that the roll has to replace. A machine is removed once it is reimaged.
    pub selected: BTreeSet<InstanceId>,
    /// The versions that are known to work: a machine outside the selection was healthy on each.
    pub proven: BTreeSet<u32>,
    pub resizes: Vec<Resize>,
    /// Machines that became unhealthy or disappeared, and not because of a write by rollcage.
    pub losses: Vec<Loss>,
    /// Selected machines that were already unhealthy when a person approved the roll.
    pub excused: BTreeSet<InstanceId>,
    /// For each reimaged machine, the boot ID that its Node reported before the reimage.
    pub wiped: BTreeMap<InstanceId, String>,
    /// The times at which a driver did not know the outcome of a write to the group's size or
    /// machines.
    pub doubts: Vec<Timestamp>,
    /// Capacity that rollcage added, but has told a person that it will not remove.
    pub disowned: u32,
    /// Capacity that rollcage's deletions removed from a scale set, and that it has not restored.
    pub borrowed: u32,
    /// The machines that rollcage has removed from a dynamic pool with no surge. Only Karpenter replaces those.
    pub removed: u32,
    /// Surge machines that stay, because others' pods have filled them or their old machines are gone.
    pub adopted: BTreeSet<InstanceId>,
    /// How many of the terminations that the cloud chose have been checked so far.
    pub scaled_in: usize,
    /// When a machine last left the group without rollcage terminating it by ID.
    pub last_departure: Option<Timestamp>,
    /// When each machine that others removed was first seen to be gone.
    pub departures: BTreeMap<InstanceId, Timestamp>,
    /// True once the roll has held because the cloud does not show whether a write took effect.
    pub was_ambiguous: bool,
    /// True if the outcome of a write to the minimum or maximum was lost. The driver can then
    /// mistake a change by others for that write.
    pub doubted_a_limit: bool,
    /// The group's maximum before the roll, and every maximum that others have set since.
    pub maxima: BTreeSet<u32>,
    /// When others last made a Node NotReady, even one that did not count as healthy yet.
    pub made_unready: Option<Timestamp>,
    /// The minimum and maximum from before the roll, or as others have set them since.
    pub limits: (u32, u32),
    /// The Nodes whose cordon is not the roll's doing.
    pub(super) found_cordons: BTreeSet<NodeUid>,
    cloud_only: bool,
    /// This field and those below hold the group's state at the last check.
    target: u32,
    written_limits: (u32, u32),
    living: BTreeSet<InstanceId>,
    healthy: BTreeSet<InstanceId>,
    /// When each machine was last seen not to be healthy.
    unhealthy_at: BTreeMap<InstanceId, Timestamp>,
}

/// A change to the target size that others made.
pub struct Resize {
    pub at: Timestamp,
    pub by: i64,
    /// True if a driver cannot tell this resize from its own. The roll may then keep it or undo it.
    pub is_hidden: bool,
}

pub struct Loss {
    pub at: Timestamp,
    pub instance: InstanceId,
    pub weight: u32,
    pub shows_in_cloud: bool,
    /// True once the machine is healthy again.
    pub is_over: bool,
}

/// Returns true if AKS or EKS replaces the group's machines, and not rollcage.
pub fn is_delegated(group: &SimGroup, driver_settings: &DriverSettings) -> bool {
    group.spec.is_pool() || (group.group.eks.is_some() && driver_settings.options.eks_update())
}

/// Returns the group's maxSurge and maxUnavailable. Percentages are relative to `size`.
pub fn allowance(group: &SimGroup, driver_settings: &DriverSettings, size: u32) -> Allowance {
    let asked = driver_settings.options.pace(&group.group.name).allowance(size);
    match group.spec.role {
        // AKS adds one surge machine, and upgrades one machine at a time.
        _ if group.spec.is_pool() => Allowance { surge: 1, unavailable: 0 },
        Role::ControlPlane => Allowance { surge: 0, unavailable: 1 },
        _ if group.group.eks.is_some() && driver_settings.options.handover.is_some() => {
            Allowance { surge: asked.surge.max(1), unavailable: 0 }
        }
        _ if driver_settings.cloud_only || group.group.label_group.is_some() => {
            Allowance { surge: 0, unavailable: asked.unavailable.max(1) }
        }
        // The canary of a dynamic pool always surges.
        _ if group.group.is_dynamic_pool() => Allowance { surge: asked.surge.max(1), ..asked },
        _ => asked,
    }
}

impl Account {
    pub fn open(
        state: &State,
        group: &SimGroup,
        driver_settings: &DriverSettings,
        scope: &Scope,
    ) -> Self {
        let found = group.group.clone();
        let allowance = allowance(group, driver_settings, found.instances.len() as u32);
        let is_selected = |id: &&InstanceId| {
            let pair = driver_settings.options.handover.as_ref();
            (scope.criteria.force && pair.is_none_or(|it| it.to != found.name))
                || pair.is_some_and(|it| it.from == found.name)
                || group.booted[*id].0 != group.spec.version
                || state.node_of(id).is_some_and(|node| node.flagged)
        };
        let cordoned = state.nodes.values().filter(|node| node.has(NodeMarker::Cordon));
        let mut account = Self {
            found_serving: 0,
            is_delegated: is_delegated(group, driver_settings),
            allowance,
            goes_without_surge: allowance.surge == 0
                || found.instances.iter().any(|each| each.lifecycle == Lifecycle::Detached),
            selected: found
                .instances
                .iter()
                .map(|each| &each.id)
                .filter(is_selected)
                .cloned()
                .collect(),
            proven: BTreeSet::new(),
            resizes: Vec::new(),
            losses: Vec::new(),
            excused: BTreeSet::new(),
            wiped: BTreeMap::new(),
            doubts: Vec::new(),
            disowned: 0,
            borrowed: 0,
            removed: 0,
            adopted: BTreeSet::new(),
            scaled_in: group.scaled_in.len(),
            found_cordons: cordoned.map(|node| node.uid.clone()).collect(),
            cloud_only: driver_settings.cloud_only,
            last_departure: None,
            departures: BTreeMap::new(),
            was_ambiguous: false,
            doubted_a_limit: false,
            maxima: BTreeSet::from([found.max]),
            made_unready: None,
            limits: (found.min, found.max),
            target: found.target,
            written_limits: (found.min, found.max),
            living: BTreeSet::new(),
            healthy: BTreeSet::new(),
            unhealthy_at: BTreeMap::new(),
            found,
        };
        account.found_serving = account.serving(state, group).min(group.group.target);
        account.take_as_ours(state, group);
        account
    }

    /// Returns true if the machine is running and has a Ready Node that can take pods. A bastion,
    /// or a `--cloudonly` roll, needs no Node.
    pub fn is_healthy(&self, state: &State, group: &SimGroup, machine: &Instance) -> bool {
        let runs = matches!(machine.lifecycle, Lifecycle::InService | Lifecycle::Detached)
            && !machine.powered_off;
        runs && (self.cloud_only
            || group.spec.role == Role::Bastion
            || state.node_of(&machine.id).is_some_and(|node| {
                node.is_ready()
                    && machine.disruption(Some(node)).is_none()
                    && self.wiped.get(&machine.id) != Some(&node.boot)
                    && node.taints.iter().all(|taint| taint.key != STARTUP_TAINT)
            }))
    }

    pub fn excuse_unhealthy(&mut self, selected: &[SelectedMachine]) {
        self.excused.extend(
            selected.iter().filter(|each| each.unhealthy).map(|each| each.instance.clone()),
        );
    }

    pub fn is_cordoned(&self, state: &State, id: &InstanceId) -> bool {
        let node = state.node_of(id).filter(|_| !self.cloud_only);
        node.is_some_and(|node| {
            node.has(NodeMarker::Cordon) && !self.found_cordons.contains(&node.uid)
        })
    }

    pub fn is_serving(&self, state: &State, group: &SimGroup, machine: &Instance) -> bool {
        self.is_healthy(state, group, machine) && !self.is_cordoned(state, &machine.id)
    }

    pub fn serving(&self, state: &State, group: &SimGroup) -> u32 {
        let machines = group.group.instances.iter();
        machines.filter(|each| self.is_serving(state, group, each)).map(|each| each.weight).sum()
    }

    /// Records every change since the last check as made by others.
    pub fn observe(&mut self, state: &State, group: &SimGroup) {
        let by = i64::from(group.group.target) - i64::from(self.target);
        if by != 0 && !self.is_delegated {
            // To the driver, a scale-in can look like the removal of its own surge. A scale-out can
            // look like its own restoring of capacity that it removed.
            let (least, most) = self.sizes();
            let has_detached =
                group.group.instances.iter().any(|each| each.lifecycle == Lifecycle::Detached);
            // A scale set also shrinks when it loses a replacement. The roll then orders another.
            let was_new = |id: &InstanceId| self.found.instance(id).is_none();
            let lost_a_new_machine = !group.group.capabilities.replaces_machines()
                && self.living.iter().any(|id| was_new(id) && group.group.living(id).is_none());
            let is_hidden = if by < 0 {
                self.target + self.borrowed > least || has_detached || lost_a_new_machine
            } else {
                self.target < most || self.borrowed > 0
            };
            self.borrowed = self.borrowed.saturating_sub(by.max(0) as u32);
            self.resizes.push(Resize { at: state.now, by, is_hidden });
        }
        if group.group.min != self.written_limits.0 {
            self.limits.0 = group.group.min;
        }
        if group.group.max != self.written_limits.1 {
            self.limits.1 = group.group.max;
            self.maxima.insert(group.group.max);
        }
        for id in self.living.iter().filter(|id| group.group.living(id).is_none()) {
            self.last_departure = Some(state.now);
            self.departures.insert(id.clone(), state.now);
        }
        let before = std::mem::take(&mut self.healthy);
        self.take_as_ours(state, group);
        for id in before.difference(&self.healthy) {
            self.losses.push(Loss {
                at: state.now,
                instance: id.clone(),
                weight: self.found.instance(id).map_or(1, |each| each.weight),
                shows_in_cloud: group.group.living(id).is_none_or(|each| each.powered_off),
                is_over: false,
            });
        }
        for loss in &mut self.losses {
            loss.is_over |= self.healthy.contains(&loss.instance);
        }
    }

    /// Records every change since the last check as made by rollcage's write.
    pub fn take_as_ours(&mut self, state: &State, group: &SimGroup) {
        self.target = group.group.target;
        self.written_limits = (group.group.min, group.group.max);
        self.living = group.group.all_living().map(|each| each.id.clone()).collect();
        let healthy =
            group.group.instances.iter().filter(|each| self.is_healthy(state, group, each));
        self.healthy = healthy.map(|each| each.id.clone()).collect();
        self.unhealthy_at
            .extend(self.living.difference(&self.healthy).map(|id| (id.clone(), state.now)));
        let renewed = self.healthy.difference(&self.selected);
        self.proven.extend(renewed.map(|id| group.booted[id].0));
    }

    /// Returns the smallest and the largest target size that the roll may leave the group with.
    pub fn sizes(&self) -> (u32, u32) {
        let (mut least, mut most) = (i64::from(self.found.target), i64::from(self.found.target));
        for Resize { at, by, is_hidden } in &self.resizes {
            let is_near = |doubted: &Timestamp| at.duration_since(*doubted).abs() <= DOUBT_REACHES;
            let may_be_undone = *is_hidden || self.doubts.iter().any(is_near);
            least += if may_be_undone { (*by).min(0) } else { *by };
            most += if may_be_undone { (*by).max(0) } else { *by };
        }
        (
            (least - i64::from(self.removed)).max(0) as u32,
            most.max(0) as u32 + self.adopted.len() as u32,
        )
    }

    /// Returns the losses that are not over, and that a process with this view cannot have seen.
    pub fn unseen_losses(
        &self,
        view: View,
        drain_began: Option<Timestamp>,
    ) -> impl Iterator<Item = &Loss> {
        let watched = drain_began.map(|began| began - WATCH_PROOF_LASTS).max(Some(view.cluster));
        self.losses.iter().filter(move |loss| {
            let seen_until = if loss.shows_in_cloud { Some(view.cloud) } else { watched };
            !loss.is_over && Some(loss.at) >= seen_until
        })
    }

    /// Returns true if the machine was unhealthy at or after `since`. A process whose watches
    /// stopped at that time may not know that it has recovered.
    pub fn was_unhealthy_since(&self, id: &InstanceId, since: Timestamp) -> bool {
        self.unhealthy_at.get(id).is_some_and(|at| *at >= since)
    }

    /// Returns true if others have resized the group, or it has lost a healthy machine, at or after
    /// `since`.
    pub fn was_disturbed_since(&self, since: Timestamp) -> bool {
        self.resizes.iter().any(|each| each.at >= since)
            || self.losses.iter().any(|each| each.at >= since)
            || self.made_unready >= Some(since)
    }
}
