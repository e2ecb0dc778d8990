//! Makes the selection of a roll: goes through the groups, orders them, and applies `--limit`.

use super::{
    Goal, SelectionError,
    drain_group::drain_group,
    group_checks::{check_deletable, check_method, check_settings},
    handover,
    machine_filter::MachineFilter,
    machine_selector::{MachineSelector, SelectionInputs},
    node_pools,
    selection::{GroupSelection, SelectedMachine, Selection, SkippedMachine},
};
use crate::fleet::{
    ClusterView, Group, InstanceId, Node, Pool, Role, SELECTS_NO_NODE, Status, UpdateCriteria,
    count, find_machine, other_nodes,
};

/// The Nodes that the names or the selector choose, whoever owns them.
pub fn chosen_nodes<'a>(
    filter: &MachineFilter,
    cluster: &'a ClusterView,
) -> Result<Vec<&'a Node>, SelectionError> {
    let all = || {
        cluster
            .nodes()
            .map(|node| (node.instance.clone().unwrap_or_else(|| node.own_id()), Some(node)))
    };
    let mut nodes: Vec<&Node> = Vec::new();
    for word in &filter.nodes {
        let (_, node) = find_machine(word, all())?;
        nodes.extend(node.filter(|node| nodes.iter().all(|other| other.uid != node.uid)));
    }
    if filter.nodes.is_empty() {
        nodes.extend(cluster.nodes());
    }
    nodes.retain(|node| filter.selects(Some(node)));
    match &filter.selector {
        Some(selector) if nodes.is_empty() => Err(SelectionError::NoMatch(selector.to_string())),
        _ => Ok(nodes),
    }
}

impl Selection {
    pub fn make(inputs: SelectionInputs) -> Result<Self, SelectionError> {
        let SelectionInputs { fleet, cluster, scope, driver_settings, choice, .. } = inputs;
        if scope.goal == Goal::Drain {
            return Self::of_drain(&scope.filter, cluster);
        }
        let others = other_nodes(fleet, cluster);
        if let Some(others) = others.iter().find(|each| scope.groups.contains(&each.name)) {
            SelectionError::if_unread(fleet)?;
            return Err(SelectionError::OtherOwner {
                what: format!("group {}", others.name),
                owner: others.owner,
            });
        }
        scope.check(fleet)?;
        let selector = MachineSelector::new(inputs)?;
        if scope.groups.is_empty() && !selector.has_names() {
            SelectionError::if_unread(fleet)?;
        }
        if scope.filter.selector.is_some() && scope.filter.nodes.is_empty() {
            chosen_nodes(&scope.filter, cluster)?;
        }
        let mut selection = Self::default();
        for group in fleet.groups.iter().filter(|group| scope.includes(group)) {
            let chosen: Vec<_> = group.all_living().filter(|each| selector.chooses(each)).collect();
            if let Some(pool) = group.pool.as_ref().filter(|_| scope.goal == Goal::Update) {
                match chosen.len() {
                    _ if selector.chooses_single_machines() => selection.left.extend(chosen.iter().map(|each| SkippedMachine {
                        group: group.name.clone(),
                        instance: each.id.clone(),
                        reason: "its pool is upgraded only as a whole; name it with --instance-group".to_owned(),
                    })),
                    0 if selector.has_names() => {}
                    _ => selection.add_pool(group, pool, cluster, &scope.criteria)?,
                }
                continue;
            }
            if selector.add_node_group(&mut selection, group, &chosen)? {
                continue;
            }
            if group.selects_no_node() && !selector.has_names() {
                selection
                    .not_included
                    .push(format!("{} is not rolled. {SELECTS_NO_NODE}", group.name));
            }
            let (selected, left) = selector.select(group, chosen);
            let deleting = scope.goal == Goal::DeleteGroup;
            if deleting {
                check_deletable(fleet, group, &left, driver_settings)?;
            }
            if group.has_no_goal()
                && selected.is_empty()
                && scope.groups.is_empty()
                && !selector.has_names()
                && !left.is_empty()
            {
                selection.not_included.push(format!("{} is not rolled, because it has no goal. Roll it with --force, or name its Nodes.", group.name));
                continue;
            }
            selection.left.extend(left);
            if selected.is_empty() && !deleting {
                continue;
            }
            check_settings(group, driver_settings)?;
            let sibling = selector.sibling_of(group);
            let joined = sibling.map(|sibling| handover::joined(group, sibling));
            check_method(joined.as_ref().unwrap_or(group), scope, driver_settings)?;
            selection.groups.push(GroupSelection {
                sibling: sibling.map(Group::reference),
                spec: sibling.unwrap_or(group).spec.clone(),
                surge: choice.surges.get(&group.name).copied().or(node_pools::default_surge(
                    group,
                    &selected,
                    cluster,
                    &driver_settings.options,
                )),
                ..GroupSelection::new(group, selected)
            });
        }
        selection.groups.sort_by_cached_key(|each| {
            (
                each.role,
                // Karpenter itself usually runs in another group, and should have moved before it is needed.
                each.group.is_node_pool(),
                !each.machines.iter().any(|selected| selected.unhealthy),
                each.group.name.clone(),
            )
        });
        scope.filter.limit.inspect(|limit| selection.cut_to(*limit as usize));
        selection.not_included.extend(selector.unmarked());
        if scope.goal == Goal::Update && scope.groups.is_empty() && !selector.has_names() {
            let others = others
                .iter()
                .filter(|each| scope.roles.is_empty() || scope.roles.contains(&each.role));
            selection.not_included.extend(others.filter_map(|each| {
                let nodes =
                    each.nodes.iter().filter(|node| scope.filter.selects(Some(node))).count();
                (nodes > 0).then(|| {
                    format!(
                        "{} ({}) is not rolled: {}. {}",
                        each.name,
                        count(nodes, "Node"),
                        each.owner.why_unknown(),
                        each.owner.what_is_possible()
                    )
                })
            }));
        }
        let takes_control_plane =
            selection.groups.iter().any(|part| part.role == Role::ControlPlane);
        selection.control_plane_size = takes_control_plane.then(|| fleet.control_plane_size());
        let etcd_members =
            cluster.control_plane_nodes().filter(|node| node.runs_etcd()).count() as u32;
        selection.etcd_members = (takes_control_plane && etcd_members > 0).then_some(etcd_members);
        Ok(selection)
    }

    fn of_drain(filter: &MachineFilter, cluster: &ClusterView) -> Result<Self, SelectionError> {
        let selected = |node: &Node| SelectedMachine {
            instance: InstanceId::of_drain(&node.name, &node.uid),
            node: Some(node.name.clone()),
            reason: "requested with `drain`".into(),
            unhealthy: false,
            requested: false,
        };
        let machines: Vec<_> = chosen_nodes(filter, cluster)?.into_iter().map(selected).collect();
        let group = drain_group(machines.iter().map(|each| &each.instance), cluster);
        Ok(Self { groups: vec![GroupSelection::new(&group, machines)], ..Self::default() })
    }

    /// Keeps the first `limit` machines. A pool counts with all its machines, and is never split.
    fn cut_to(&mut self, limit: usize) {
        let (mut room, mut beyond) = (limit, 0);
        for part in &mut self.groups {
            let size = if part.is_delegated() { part.size as usize } else { part.machines.len() };
            let taken = if part.is_delegated() && size > room { 0 } else { size.min(room) };
            if taken < size {
                part.machines.truncate(taken);
            }
            if part.is_delegated() && taken < size && room > 0 {
                let (name, controller) = (&part.group.name, &part.delegation.controller);
                self.not_included.push(format!(
                    "{controller} updates {name} only as a whole, which needs --limit {} or more.",
                    limit - room + size
                ));
            }
            beyond += size - taken;
            // A later group must not go before machines of an earlier one, such as the control plane.
            room = if taken < size { 0 } else { room - taken };
        }
        self.groups.retain(|part| !part.machines.is_empty());
        if beyond > 0 {
            self.not_included.push(format!(
                "--limit {limit} leaves {} for a later roll.",
                count(beyond, "machine")
            ));
        }
        if room == 0 {
            self.not_included.extend(self.left.drain(..).map(|left| left.to_string()));
        }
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
        let selected = SelectedMachine::whole_group(group, reason);
        self.groups.push(GroupSelection {
            upgrade: Some(upgrade),
            delegation: pool.rules.delegation(),
            ..GroupSelection::new(group, vec![selected])
        });
        Ok(())
    }
}
