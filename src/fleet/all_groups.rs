//! All the groups of one cluster, from all its backends.

use std::collections::BTreeMap;

use super::{BackendId, CloudGroupId, Fault, Group, GroupRef, Instance, Node, Role, list};

/// Every group of one cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fleet {
    pub groups: Vec<Group>,
    /// The backends that have not been read successfully yet, with their errors. Their groups are
    /// missing from `groups`.
    pub unread: Vec<(BackendId, Fault)>,
}

impl Fleet {
    /// `groups` are in the order of their backends. If two backends report one group, the later one
    /// manages it. Groups with the same name tag are named by their IDs instead.
    pub fn of(mut groups: Vec<Group>) -> Self {
        let owners: BTreeMap<_, _> =
            groups.iter().map(|group| (group.id.clone(), group.backend)).collect();
        groups.retain(|group| owners[&group.id] == group.backend);
        let names: Vec<_> = groups.iter().map(|group| group.name.clone()).collect();
        for group in &mut groups {
            if names.iter().filter(|name| **name == group.name).count() > 1 {
                group.name = group.id.as_ref().into();
            }
        }
        Self { groups, unread: Vec::new() }
    }

    pub fn is_cloud_unread(&self) -> bool {
        self.unread.iter().any(|(backend, _)| backend.is_cloud())
    }

    /// Fails if the groups of some backend are missing.
    pub fn complete(self) -> Result<Self, Fault> {
        self.unread.first().map(|(_, fault)| fault.clone()).map_or(Ok(self), Err)
    }

    /// Gives the control-plane role to each group that has one of these control-plane Nodes. This
    /// is needed because only kOps and Cluster API tag a group with its role.
    pub fn find_control_plane<'a>(&mut self, nodes: impl Iterator<Item = &'a Node>) {
        for id in nodes.filter_map(|node| node.instance.as_ref()) {
            let hosts = self
                .groups
                .iter_mut()
                .filter(|group| group.role == Role::Node && group.instance(id).is_some());
            hosts.for_each(|group| group.role = Role::ControlPlane);
        }
    }

    /// Keeps the names and control-plane roles that the groups in a roll began with. Otherwise a
    /// group would be renamed during the roll if a second group got the same name tag.
    pub fn keep_identities(&mut self, rolling: &[(GroupRef, Role)]) {
        for group in &mut self.groups {
            match rolling.iter().find(|(known, _)| known.id == group.id) {
                Some((known, role)) => {
                    group.name = known.name.clone();
                    if *role == Role::ControlPlane {
                        group.role = *role;
                    }
                }
                None if rolling.iter().any(|(known, _)| known.name == group.name) => {
                    group.name = group.id.as_ref().into()
                }
                None => {}
            }
        }
    }

    /// Says which groups exist, for a message about a name that matches none.
    pub fn which_groups_exist(&self) -> String {
        match self.groups.is_empty() {
            true => "the cluster has no group that rollcage can roll".to_owned(),
            false => {
                format!("the groups are {}", list(self.groups.iter().map(|group| &group.name), 20))
            }
        }
    }

    pub fn control_plane(&self) -> impl Iterator<Item = &Group> {
        self.groups.iter().filter(|group| group.role == Role::ControlPlane)
    }

    /// The number of control-plane machines, including those that the cloud has not launched yet.
    pub fn control_plane_size(&self) -> u32 {
        self.control_plane().map(|group| group.members().count() as u32 + group.shortfall()).sum()
    }

    pub fn group(&self, id: &CloudGroupId) -> Option<&Group> {
        self.groups.iter().find(|group| group.id == *id)
    }

    /// Every machine but those of label groups.
    pub(super) fn cloud_machines(&self) -> impl Iterator<Item = &Instance> {
        self.groups.iter().filter(|it| it.label_group.is_none()).flat_map(|it| &it.instances)
    }

    pub fn instances(&self) -> impl Iterator<Item = (&Group, &Instance)> {
        self.groups.iter().flat_map(|group| group.instances.iter().map(move |each| (group, each)))
    }
}
