//! Everything that rollcage has read from the cloud and the cluster, with the age and the errors of
//! each source.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use jiff::{SignedDuration, Timestamp};

use super::{
    BackendId, BalancerHealth, CloudGroupId, ClusterView, Fault, Fleet, Group, GroupRef,
    InstanceId, Lifecycle, Node, NodeName, Pod, Poll, Role,
    source::{Source, SourceError},
};

#[derive(Clone, Debug, Default)]
pub struct World {
    /// `None` until every backend has answered or failed, and at least one has answered.
    pub fleet: Option<Fleet>,
    /// The backends, in the order in which they were registered.
    backends: Vec<BackendId>,
    /// The cloud that could not be connected to, with the error.
    missing_cloud: Option<(BackendId, Fault)>,
    /// When each backend's groups were last read. The value is the backend itself.
    pub group_reads: BTreeMap<BackendId, Reading<BackendId>>,
    /// The groups that have been read while `fleet` is still `None`.
    first_groups: Vec<Group>,
    /// The backend that last listed each group. It is kept after the group has been deleted.
    listed_by: BTreeMap<CloudGroupId, BackendId>,
    pub cluster: ClusterView,
    /// Sources whose first complete list has not arrived. Until it does, an empty list does not
    /// mean that there are no such objects.
    pub unread: BTreeSet<Source>,
    pub source_errors: BTreeMap<Source, SourceError>,
    /// Machines that were in service at one read of the fleet, and gone at the next.
    pub departures: BTreeMap<InstanceId, RemovedMachine>,
    /// The last confirmation that the watches are up to date.
    pub watches: Option<Reading<()>>,
    /// When this process started. Nothing that it has read is older.
    pub started: Timestamp,
    pub inspections: BTreeMap<InstanceId, Reading<DirectRead>>,
    pub balancers: BTreeMap<CloudGroupId, Reading<Vec<BalancerHealth>>>,
    /// The last poll of each operation, by the number of the journal record that announced its
    /// write.
    pub operations: BTreeMap<u64, Reading<Poll>>,
    /// The last result of each hook, by machine and hook name.
    pub hook_results: BTreeMap<(InstanceId, String), Reading<HookResult>>,
}

impl World {
    pub fn new(
        backends: Vec<BackendId>,
        missing_cloud: Option<(BackendId, Fault)>,
        unread: BTreeSet<Source>,
    ) -> Self {
        let mut world = Self { backends, missing_cloud, unread, ..Self::default() };
        if world.backends.is_empty() {
            world.set_groups(Vec::new(), None);
        }
        world
    }

    pub fn backends(&self) -> &[BackendId] {
        &self.backends
    }

    /// The backend to ask about a group. `None` if the journal names one that is not connected.
    ///
    /// A journal in format 1 names no backend. If no backend has listed the group either, this
    /// returns a backend that has not been read yet, so that the group is not assumed to be gone
    /// too early.
    pub fn backend_of(&self, group: &GroupRef) -> Option<BackendId> {
        let all = || self.backends.iter().copied();
        let of_clouds = || all().filter(|backend| backend.is_cloud());
        match &group.backend {
            Some(key) => all().find(|backend| backend.key == key),
            None => (self.listed_by.get(&group.id).copied())
                .or_else(|| of_clouds().find(|backend| !self.group_reads.contains_key(backend)))
                .or(of_clouds().next()),
        }
    }

    /// Replaces one backend's groups with those just read. Returns true if the fleet has changed.
    pub fn update_groups(
        &mut self,
        read: Reading<BackendId>,
        mut groups: Vec<Group>,
        rolling: &[(GroupRef, Role)],
    ) -> bool {
        let (backend, former) = (read.value, self.fleet.take());
        let known = former.as_ref().map_or(&self.first_groups, |fleet| &fleet.groups);
        self.departures
            .retain(|_, gone| read.at.duration_since(gone.at) < RemovedMachine::REMEMBERED);
        for before in known.iter().filter(|group| group.label_group.is_none()) {
            let Some(group) = groups.iter_mut().find(|group| group.id == before.id) else {
                continue;
            };
            // Keep the control-plane role. It may come from the group's only Node, which is missing
            // while its machine is replaced.
            if (before.role, group.role) == (Role::ControlPlane, Role::Node) {
                group.role = Role::ControlPlane;
            }
            let living: HashSet<_> = group.all_living().map(|each| &each.id).collect();
            let gone = before.instances.iter().filter(|each| {
                each.lifecycle == Lifecycle::InService && !living.contains(&each.id)
            });
            let departure = RemovedMachine {
                group: group.id.clone(),
                at: read.at,
                left_a_gap: group.shortfall() > 0,
            };
            self.departures.extend(gone.map(|each| (each.id.clone(), departure.clone())));
        }
        groups.extend(known.iter().filter(|group| group.backend != backend).cloned());
        groups.sort_by_key(|group| self.backends.iter().position(|each| *each == group.backend));
        self.group_reads.insert(backend, read);
        self.set_groups(groups, former.as_ref());
        self.identify_groups(rolling);
        self.fleet != former
    }

    /// Stores the groups as the fleet. If some backend has neither answered nor failed yet, keeps
    /// them in `first_groups` instead.
    fn set_groups(&mut self, groups: Vec<Group>, former: Option<&Fleet>) {
        let unread = self.backends.iter().filter(|each| !self.group_reads.contains_key(each));
        let with_error = |backend: &BackendId| {
            Some((*backend, self.source_errors.get(&Source::Groups(*backend))?.fault.clone()))
        };
        let missing = self.missing_cloud.iter().cloned().map(Some);
        let Some(unread) = unread.map(with_error).chain(missing).collect() else {
            self.first_groups = groups;
            return;
        };
        let fleet = Fleet { unread, ..Fleet::of(groups) };
        self.listed_by.extend(fleet.groups.iter().map(|group| (group.id.clone(), group.backend)));
        // Most reads find the same machines, and indexing them again is slow.
        if former.is_none_or(|former| !former.cloud_machines().eq(fleet.cloud_machines())) {
            self.cluster.bind(&fleet);
        }
        (self.fleet, self.first_groups) = (Some(fleet), Vec::new());
    }

    /// Fills the label groups, and gives the control-plane role to groups that have control-plane
    /// Nodes. Groups in a roll keep the names and roles that they had when it began.
    pub fn identify_groups(&mut self, rolling: &[(GroupRef, Role)]) {
        if let Some(fleet) = &mut self.fleet {
            fleet.fill_label_groups(&mut self.cluster, rolling);
            fleet.find_control_plane(self.cluster.control_plane_nodes());
            fleet.keep_identities(rolling);
        }
    }

    pub fn mark_read(&mut self, source: Source) {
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
        // A backend that fails from the start must not hide the groups of the others.
        if matches!(source, Source::Groups(_))
            && self.fleet.is_none()
            && !self.group_reads.is_empty()
        {
            let groups = std::mem::take(&mut self.first_groups);
            self.set_groups(groups, None);
            self.identify_groups(&[]);
        }
    }
}

#[derive(Clone, Debug)]
pub struct RemovedMachine {
    pub group: CloudGroupId,
    /// When a read first showed that the machine was gone.
    pub at: Timestamp,
    /// True if the group was then below its target size. In that case it did not remove the machine
    /// to scale in.
    pub left_a_gap: bool,
}

impl RemovedMachine {
    const REMEMBERED: SignedDuration = SignedDuration::from_mins(10);
}

#[derive(Clone, Debug)]
pub struct Reading<T> {
    pub value: T,
    /// When the read began. The value may describe any moment from then on.
    pub began: Timestamp,
    /// When the read ended.
    pub at: Timestamp,
    /// The number of the last journal record when the read began. It shows whether the read came
    /// after a given write.
    pub after: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HookResult {
    pub passed: bool,
    /// The end of the command's output, or the result of the query.
    pub output: String,
}

/// One machine's Node and pods, read directly rather than from a watch.
#[derive(Clone, Debug, Default)]
pub struct DirectRead {
    pub asked_for: Option<NodeName>,
    /// The Node named `asked_for`, or all Nodes if there is no such Node.
    pub nodes: Vec<Node>,
    /// The pods that are bound to the Node name `asked_for`.
    pub pods: Vec<Pod>,
}
