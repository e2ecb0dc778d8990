//! Everything that has been observed, with the age and health of each source.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use jiff::{SignedDuration, Timestamp};

use super::{
    BalancerHealth, CloudGroupId, ClusterView, Fault, Fleet, GroupRef, InstanceId, Lifecycle, Node,
    NodeName, Pod, Poll, Role,
};

#[derive(Clone, Debug, Default)]
pub struct World {
    pub fleet: Option<Reading<Fleet>>,
    pub cluster: ClusterView,
    /// Sources whose first complete list has not arrived. Their emptiness means nothing.
    pub unread: BTreeSet<Source>,
    pub source_errors: BTreeMap<Source, SourceError>,
    /// Machines that were in service at one read of the fleet, and gone at the next.
    pub departures: BTreeMap<InstanceId, Departure>,
    /// The last proof that the watches are current.
    pub watches: Option<Reading<()>>,
    pub inspections: BTreeMap<InstanceId, Reading<Inspection>>,
    pub balancers: BTreeMap<CloudGroupId, Reading<Vec<BalancerHealth>>>,
    /// The last poll of each operation, by the record that announced its write.
    pub operations: BTreeMap<u64, Reading<Poll>>,
    /// The last run of each of the user's gates, by machine and name.
    pub hook_results: BTreeMap<(InstanceId, String), Reading<HookResult>>,
}

impl World {
    /// Takes in a read of the fleet. True if the fleet has changed.
    pub fn read_fleet(
        &mut self,
        mut reading: Reading<Fleet>,
        rolling: &[(GroupRef, Role)],
    ) -> bool {
        self.cluster.bind(&reading.value);
        let former = self.fleet.take().map(|former| former.value);
        self.departures
            .retain(|_, gone| reading.at.duration_since(gone.at) < Departure::REMEMBERED);
        for before in former.iter().flat_map(|fleet| &fleet.groups) {
            let Some(group) = reading.value.groups.iter_mut().find(|group| group.id == before.id)
            else {
                continue;
            };
            // The only Node of a control-plane group is missing while its machine is replaced.
            if (before.role, group.role) == (Role::ControlPlane, Role::Node) {
                group.role = Role::ControlPlane;
            }
            let living: BTreeSet<_> = group.all_living().map(|each| &each.id).collect();
            let gone = before.instances.iter().filter(|each| {
                each.lifecycle == Lifecycle::InService && !living.contains(&each.id)
            });
            let departure = Departure {
                group: group.id.clone(),
                at: reading.at,
                left_a_gap: group.shortfall() > 0,
            };
            self.departures.extend(gone.map(|each| (each.id.clone(), departure.clone())));
        }
        self.fleet = Some(reading);
        self.identify_groups(rolling);
        self.fleet.as_ref().map(|fleet| &fleet.value) != former.as_ref()
    }

    /// Corrects the groups' roles by their Nodes, and keeps the names and roles that a roll began with.
    pub fn identify_groups(&mut self, rolling: &[(GroupRef, Role)]) {
        if let Some(fleet) = &mut self.fleet {
            fleet.value.find_control_plane(self.cluster.control_plane_nodes());
            fleet.value.keep_identities(rolling);
        }
    }

    pub fn heard(&mut self, source: Source) {
        self.unread.remove(&source);
        self.source_errors.remove(&source);
    }

    pub fn failed(&mut self, source: Source, fault: Fault, now: Timestamp) {
        if Source::OPTIONAL.contains(&source) {
            self.unread.remove(&source);
            self.cluster.unreadable.insert(source);
            return;
        }
        let before = self.source_errors.get(&source);
        let since = before.map_or(now, |problem| problem.since);
        let same_kind = before.filter(|problem| problem.fault.kind == fault.kind);
        let kind_since = same_kind.map_or(now, |problem| problem.kind_since);
        self.source_errors.insert(source, SourceError { since, kind_since, last: now, fault });
    }
}

#[derive(Clone, Debug)]
pub struct Departure {
    pub group: CloudGroupId,
    /// When it was first seen to be gone.
    pub at: Timestamp,
    /// The group was then below its target, so it had not removed the machine as one too many.
    pub left_a_gap: bool,
}

impl Departure {
    const REMEMBERED: SignedDuration = SignedDuration::from_mins(10);
}

#[derive(Clone, Debug)]
pub struct Reading<T> {
    pub value: T,
    /// The value may be as old as this.
    pub began: Timestamp,
    /// When the read ended.
    pub at: Timestamp,
    /// The last journal record at the moment the read began. Orders reads after writes.
    pub after: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HookResult {
    pub passed: bool,
    /// The end of what it printed, or what the query returned.
    pub output: String,
}

/// One machine's Node and pods, read directly rather than from a watch.
#[derive(Clone, Debug, Default)]
pub struct Inspection {
    pub asked_for: Option<NodeName>,
    /// The Node of that name, or all Nodes if there is none.
    pub nodes: Vec<Node>,
    /// The pods that are bound to that name.
    pub pods: Vec<Pod>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SourceError {
    pub since: Timestamp,
    /// Since when it has failed in this way.
    pub kind_since: Timestamp,
    pub last: Timestamp,
    pub fault: Fault,
}

impl SourceError {
    /// A watch breaks and mends itself in less, as whenever an API server restarts.
    const PASSING: SignedDuration = SignedDuration::from_secs(10);

    /// Whether a person should hear of it by then.
    pub fn is_lasting(&self, at: Timestamp) -> bool {
        !self.fault.kind.is_transient() || at.duration_since(self.since) >= Self::PASSING
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Cloud,
    ApiServer,
    Nodes,
    Pods,
    Budgets,
    DaemonSets,
    Attachments,
    Claims,
    Volumes,
    Deployments,
    StatefulSets,
    Autoscalers,
    /// The Lease and the cluster's copy of the journal, as the driver writes them.
    Journal,
    /// The same, as a watcher reads them.
    StateConfigMaps,
    Lease,
    Inspection,
    Watches,
    Balancers,
    Operation,
}

impl Source {
    /// What the rules need from the cluster.
    pub const WATCHED: [Self; 6] =
        [Self::Nodes, Self::Pods, Self::Budgets, Self::DaemonSets, Self::Attachments, Self::Claims];

    /// What the forecast and the remedies use, and a roll can do without.
    pub const OPTIONAL: [Self; 4] =
        [Self::Volumes, Self::Deployments, Self::StatefulSets, Self::Autoscalers];

    /// Every source that a session watches.
    pub fn in_the_cluster() -> impl Iterator<Item = Self> {
        Self::WATCHED.into_iter().chain(Self::OPTIONAL).chain([Self::StateConfigMaps, Self::Lease])
    }

    /// Read only when a rule asks, so its trouble stops only that rule.
    pub fn is_on_demand(self) -> bool {
        matches!(self, Self::Inspection | Self::Watches | Self::Balancers | Self::Operation)
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cloud => "the cloud",
            Self::ApiServer => "the API server",
            Self::Nodes => "Nodes",
            Self::Pods => "pods",
            Self::Budgets => "disruption budgets",
            Self::DaemonSets => "DaemonSets",
            Self::Attachments => "volume attachments",
            Self::Claims => "volume claims",
            Self::Volumes => "PersistentVolumes",
            Self::Deployments => "Deployments",
            Self::StatefulSets => "StatefulSets",
            Self::Autoscalers => "HorizontalPodAutoscalers",
            Self::Journal | Self::StateConfigMaps => "the journal's cluster copy",
            Self::Lease => "the Lease",
            Self::Inspection => "the node's pods",
            Self::Watches => "the watches",
            Self::Balancers => "the load balancers",
            Self::Operation => "the operation's status",
        })
    }
}
