//! Decides which machines of one group a roll replaces, which it skips, and their order.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{
    Choice, DrainList, DriverSettings, Goal, Scope, SelectionError, handover,
    machine_filter::MachineFilter,
    node_groups,
    selection::{SelectedMachine, Selection, SkippedMachine, off_limits},
};
use crate::fleet::{
    ClusterView, Drift, Fleet, Group, Instance, InstanceId, Lifecycle, Manager, Node, NodeOwner,
    Role, Status, count, find_machine,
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

pub(super) struct MachineSelector<'a> {
    inputs: SelectionInputs<'a>,
    /// The machines that are marked or named, each with its place in that order.
    named: BTreeMap<InstanceId, usize>,
    /// The group that a hand-over empties, and its sibling.
    handover: Option<(&'a Group, &'a Group)>,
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

impl<'a> MachineSelector<'a> {
    pub(super) fn new(inputs: SelectionInputs<'a>) -> Result<Self, SelectionError> {
        Ok(Self {
            inputs,
            named: named_machines(inputs)?,
            handover: node_groups::handover(inputs.fleet, inputs.scope, inputs.driver_settings)?,
        })
    }

    /// True if any machine is marked or named.
    pub(super) fn has_names(&self) -> bool {
        !self.named.is_empty()
    }

    pub(super) fn sibling_of(&self, group: &Group) -> Option<&Group> {
        self.handover.filter(|(from, _)| from.id == group.id).map(|(_, to)| to)
    }

    /// Says how many outdated machines the marks leave out. That is also the only record that a roll had marks,
    /// which its resume command depends on.
    pub(super) fn unmarked(&self) -> Option<String> {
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
    pub(super) fn add_node_group(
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
    pub(super) fn chooses_single_machines(&self) -> bool {
        let filter = &self.inputs.scope.filter;
        !MachineFilter { limit: None, ..filter.clone() }.is_empty()
    }

    /// A machine of unknown age passes, so that the roll can say why it is skipped.
    pub(super) fn chooses(&self, machine: &Instance) -> bool {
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

    pub(super) fn select(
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
