//! Selects the machines that a roll replaces, and their order.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{
    Choice, DrainList, DriverSettings, Goal, Scope, SelectionError,
    drain_group::drain_group,
    handover,
    machine_filter::MachineFilter,
    node_groups, node_pools,
    selection::{
        GroupSelection, SelectedMachine, Selection, SkippedMachine, check_method, check_settings,
        off_limits,
    },
};
use crate::fleet::{
    ClusterView, Drift, Fleet, Group, Instance, InstanceId, Lifecycle, Manager, Node, NodeOwner,
    Pool, Role, SELECTS_NO_NODE, Status, UpdateCriteria, count, find_machine, other_nodes,
};

#[derive(Clone, Copy)]
pub struct SelectionInputs<'a> {
    pub fleet: &'a Fleet,
    pub cluster: &'a ClusterView,
    pub scope: &'a Scope,
    pub driver_settings: &'a DriverSettings,
    pub choice: &'a Choice,
    pub now: Timestamp,
    /// True in the cockpit, which includes EKS's updates unless told otherwise, and asks before each.
    pub can_ask: bool,
}

struct Selector<'a> {
    inputs: SelectionInputs<'a>,
    /// The machines that are marked or named, each with its place in that order.
    named: BTreeMap<InstanceId, usize>,
    /// The group that a hand-over empties, and its sibling.
    handover: Option<(&'a Group, &'a Group)>,
}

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
        let selector = Selector {
            inputs,
            named: named_machines(inputs)?,
            handover: node_groups::handover(fleet, scope, driver_settings)?,
        };
        if scope.groups.is_empty() && selector.named.is_empty() {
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
                    0 if !selector.named.is_empty() => {}
                    _ => selection.add_pool(group, pool, cluster, &scope.criteria)?,
                }
                continue;
            }
            if selector.add_node_group(&mut selection, group, &chosen)? {
                continue;
            }
            if group.selects_no_node() && selector.named.is_empty() {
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
                && selector.named.is_empty()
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
        if scope.goal == Goal::Update && scope.groups.is_empty() && selector.named.is_empty() {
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
        let selected = SelectedMachine {
            instance: group.name.as_ref().into(),
            node: None,
            reason: reason.into(),
            unhealthy: false,
            requested: false,
        };
        self.groups.push(GroupSelection {
            upgrade: Some(upgrade),
            delegation: pool.rules.delegation(),
            ..GroupSelection::new(group, vec![selected])
        });
        Ok(())
    }
}

/// Finds the machines that are marked in the cockpit, or named on the command line.
fn named_machines(inputs: SelectionInputs) -> Result<BTreeMap<InstanceId, usize>, SelectionError> {
    let SelectionInputs { fleet, cluster, scope, choice, .. } = inputs;
    let words = match &scope.goal {
        _ if !choice.marked.is_empty() => {
            return Ok(choice.marked.iter().cloned().zip(0..).collect());
        }
        Goal::DeleteInstance(name) => std::slice::from_ref(name),
        _ => &scope.filter.nodes,
    };
    let find = |word: &String| {
        let machines = fleet
            .groups
            .iter()
            .flat_map(Group::all_living)
            .map(|each| (each.id.clone(), cluster.node_of(&each.id)));
        let others = cluster
            .nodes()
            .filter(|node| !cluster.is_in_a_group(node))
            .map(|node| (node.own_id(), Some(node)));
        let found = find_machine(word, machines.chain(others));
        let (id, node) =
            found.or_else(|error| SelectionError::if_unread(fleet).and(Err(error.into())))?;
        match fleet.instances().find(|(_, each)| each.id == id) {
            Some((group, _)) if scope.includes(group) && scope.filter.selects(node) => Ok(id),
            Some(_) => Err(SelectionError::LeftOut(word.clone())),
            None => {
                let owner = node.map_or(NodeOwner::Nobody, |node| {
                    NodeOwner::of(node, fleet.is_cloud_unread()).0
                });
                if node.is_some_and(Node::is_on_aws_or_azure) {
                    SelectionError::if_unread(fleet)?;
                }
                Err(SelectionError::OtherOwner { what: format!("Node {id}"), owner })
            }
        }
    };
    words.iter().zip(0..).map(|(word, place)| Ok((find(word)?, place))).collect()
}

impl Selector<'_> {
    fn sibling_of(&self, group: &Group) -> Option<&Group> {
        self.handover.filter(|(from, _)| from.id == group.id).map(|(_, to)| to)
    }

    /// Says how many outdated machines the marks leave out. That is also the only record that a roll had marks,
    /// which its resume command depends on.
    fn unmarked(&self) -> Option<String> {
        let SelectionInputs { fleet, cluster, scope, choice, .. } = self.inputs;
        let groups =
            fleet.groups.iter().filter(|group| !choice.marked.is_empty() && scope.includes(group));
        let machines = groups.flat_map(|group| group.all_living().map(move |each| (group, each)));
        let unmarked = machines
            .filter(|(group, each)| {
                !self.named.contains_key(&each.id)
                    && Status::of(group, each, cluster, &scope.criteria).0.is_stale()
            })
            .count();
        (!choice.marked.is_empty()).then(|| match unmarked {
            0 => "The marks leave out no outdated machine.".to_owned(),
            _ => format!("The marks leave out {}.", count(unmarked, "outdated machine")),
        })
    }

    fn lets_eks_update(&self) -> bool {
        let options = &self.inputs.driver_settings.options;
        options.eks_update.unwrap_or(self.inputs.can_ask && !options.allow_managed())
    }

    /// Returns true if it has dealt with the group, so that none of its machines is selected by itself.
    fn add_node_group(
        &self,
        selection: &mut Selection,
        group: &Group,
        chosen: &[&Instance],
    ) -> Result<bool, SelectionError> {
        let SelectionInputs { cluster, scope, .. } = self.inputs;
        if let Some((from, _)) = self.handover.filter(|(_, to)| to.id == group.id) {
            let named = chosen.iter().filter(|_| !self.named.is_empty());
            selection.left.extend(named.map(|each| SkippedMachine {
                group: group.name.clone(),
                instance: each.id.clone(),
                reason: format!("its group is taking over from {}", from.name),
            }));
            return Ok(true);
        } else if scope.goal != Goal::Update || self.sibling_of(group).is_some() {
            return Ok(false);
        }
        let is_whole = !self.chooses_single_machines()
            && (self.named.is_empty()
                || (!chosen.is_empty() && chosen.len() == group.all_living().count()));
        if is_whole
            && self.lets_eks_update()
            && let Some(part) = node_groups::update(group, cluster, scope)?
        {
            selection.groups.push(part);
            selection.not_included.extend(node_groups::stays_behind(group, scope));
            return Ok(true);
        } else if is_whole && !self.inputs.driver_settings.options.eks_update() {
            selection.not_included.extend(node_groups::unknown(group, cluster, scope));
        }
        Ok(false)
    }

    /// Says why a machine is skipped that only EKS's record shows to be outdated.
    fn left_to_eks(&self, group: &Group, machine: &Instance) -> Option<String> {
        let SelectionInputs { cluster, scope, driver_settings, .. } = self.inputs;
        group.eks.as_ref().filter(|_| self.sibling_of(group).is_none())?;
        match Status::of(group, machine, cluster, &scope.criteria) {
            (Status::NeedsUpdate, reason) => Some(format!(
                "{reason}; {}",
                node_groups::remedy(group, cluster, scope, self.lets_eks_update())?
            )),
            (Status::Unknown, why) if driver_settings.options.eks_update() => {
                Some(format!("its status is unknown: {why}"))
            }
            _ => None,
        }
    }

    /// True if flags choose among a group's machines, and not only among groups.
    fn chooses_single_machines(&self) -> bool {
        let filter = &self.inputs.scope.filter;
        !MachineFilter { limit: None, ..filter.clone() }.is_empty()
    }

    /// A machine of unknown age passes, so that the roll can say why it is skipped.
    fn chooses(&self, machine: &Instance) -> bool {
        let SelectionInputs { cluster, scope, .. } = self.inputs;
        (self.named.is_empty() || self.named.contains_key(&machine.id))
            && (scope.filter.selector.is_none()
                || scope.filter.selects(cluster.node_of(&machine.id)))
            && scope
                .filter
                .older_than
                .is_none_or(|least| self.age(machine).is_none_or(|age| age > least))
    }

    fn age(&self, machine: &Instance) -> Option<jiff::SignedDuration> {
        let created = machine.created.or_else(|| self.inputs.cluster.node_of(&machine.id)?.created);
        Some(self.inputs.now.duration_since(created?))
    }

    /// The status of a chosen machine. A person's choice makes it due even if it is up to date.
    fn status(&self, group: &Group, machine: &Instance) -> (Status, String) {
        let SelectionInputs { cluster, scope, choice, .. } = self.inputs;
        let due = |reason: &str| (Status::NeedsUpdate, reason.to_owned());
        let (status, reason) = match &scope.goal {
            Goal::Update => match self.sibling_of(group) {
                Some(_) if machine.lifecycle == Lifecycle::Warm => {
                    return (Status::UpToDate, String::new());
                }
                Some(to) => due(&handover::reason(to)),
                None => Status::without_eks(group, machine, cluster, &scope.criteria),
            },
            Goal::Shrink(size) => return due(&format!("its group shrinks to {size}")),
            Goal::DeleteGroup => return due("its group is being deleted"),
            Goal::DeleteInstance(_) => return due("requested with `delete instance`"),
            Goal::Replace | Goal::Drain => return due("requested with `replace`"),
        };
        let may_be_chosen = status == Status::UpToDate
            || (status == Status::Unknown && group.label_group.is_some());
        match scope.filter.older_than.map(|_| self.age(machine)) {
            Some(None) => (Status::Unknown, "its age is not known".to_owned()),
            _ if !may_be_chosen => (status, reason),
            Some(Some(age)) if age.as_hours() >= 48 => {
                due(&format!("it is {} days old", age.as_hours() / 24))
            }
            Some(Some(age)) => due(&format!("it is {} old", crate::fleet::span(age))),
            None if self.named.is_empty() => (status, reason),
            None if choice.marked.is_empty() => due("named with --node"),
            None if status == Status::UpToDate => due("marked, though up to date"),
            None => due("marked"),
        }
    }

    /// Returns why the machine cannot be replaced, if it cannot.
    fn obstacle(&self, group: &Group, machine: &Instance) -> Option<String> {
        let SelectionInputs { cluster, scope, driver_settings, .. } = self.inputs;
        let is_allowed = driver_settings.options.allow_managed();
        let hosts_the_driver = || {
            cluster
                .node_of(&machine.id)
                .is_some_and(|node| Some(&node.name) == driver_settings.own_node.as_ref())
        };
        let why = match (group.manager, &group.label_group) {
            (Some(Manager::Eks), _) if self.sibling_of(group).is_some() => {
                return off_limits(machine, cluster, driver_settings);
            }
            (Some(manager), _) if !is_allowed => {
                let by_eks = node_groups::remedy(group, cluster, scope, self.lets_eks_update())
                    .map(|it| format!("{it}, or "))
                    .unwrap_or_default();
                return Some(format!(
                    "its group is managed by {manager}; {by_eks}pass --allow-managed to roll it anyway"
                ));
            }
            (_, Some(definition)) if definition.command.is_none() => {
                "its group has no `run` command in the settings"
            }
            (_, Some(_))
                if group.role == Role::ControlPlane
                    && cluster.control_plane_nodes().count() == 1
                    && hosts_the_driver() =>
            {
                "rollcage runs on this only control-plane Node; run it from another machine"
            }
            _ if group.external_replicas && !scope.reimages(driver_settings) && !is_allowed => {
                "another controller sets its group's size; use --strategy reimage, or pass --allow-managed"
            }
            _ => return off_limits(machine, cluster, driver_settings),
        };
        Some(why.to_owned())
    }

    fn select(
        &self,
        group: &Group,
        chosen: Vec<&Instance>,
    ) -> (Vec<SelectedMachine>, Vec<SkippedMachine>) {
        let SelectionInputs { cluster, scope, driver_settings, .. } = self.inputs;
        let (mut selected, mut left) = (Vec::new(), Vec::new());
        for instance in chosen {
            let (status, reason) = self.status(group, instance);
            let obstacle = match status {
                Status::UpToDate => match self.left_to_eks(group, instance) {
                    None => continue,
                    why => why,
                },
                // Karpenter has only just asked for it.
                Status::Unknown if group.is_launching(instance) && self.named.is_empty() => {
                    continue;
                }
                Status::Unknown => Some(format!("its status is unknown: {reason}")),
                Status::NeedsUpdate | Status::Detached => self.obstacle(group, instance),
            };
            match obstacle {
                Some(reason) => left.push(SkippedMachine {
                    group: group.name.clone(),
                    instance: instance.id.clone(),
                    reason,
                }),
                None => {
                    let machine =
                        SelectedMachine::of(group, instance, cluster, driver_settings, reason);
                    selected.push((
                        instance,
                        SelectedMachine { requested: scope.goal == Goal::Replace, ..machine },
                    ));
                }
            }
        }
        // Warm pool machines come first, because the group takes replacements from the warm pool.
        // Detached machines come last, because they provide extra capacity until they are removed.
        // With no surge, the first machine's pods can move only to old machines, and so move twice. The
        // machine with the fewest pods therefore goes first.
        let has_no_surge = scope.goal == Goal::Update
            && group.role == Role::Node
            && (group.label_group.is_some()
                || driver_settings.options.pace(&group.name).allowance(group.target).surge == 0);
        selected.sort_by_cached_key(|(instance, selected)| {
            let outdated = instance.drift != Drift::UpToDate
                || scope.criteria.behind(instance, cluster).is_some();
            let by_policy =
                driver_settings.options.delete_policy.map(|policy| policy.rank(instance));
            let node = cluster.node_of(&instance.id).filter(|_| has_no_surge);
            let pods = node
                .map(|node| DrainList::of(cluster.pods_on(&node.name), cluster).must_be_gone.len());
            let lifecycle = instance.lifecycle;
            (
                lifecycle != Lifecycle::Warm,
                lifecycle == Lifecycle::Detached,
                !selected.unhealthy,
                self.named.get(&instance.id).copied(),
                !outdated,
                by_policy,
                instance.expires().unwrap_or(Timestamp::MAX),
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
