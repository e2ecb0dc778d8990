//! What a roll was asked to do, and to which groups.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{DriverSettings, SelectionError, Strategy, machine_filter::MachineFilter};
use crate::{
    fleet::{Fleet, Group, GroupName, Role, UpdateCriteria},
    program,
};

/// What the user asked the roll to do. It does not change after the roll starts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    pub goal: Goal,
    pub groups: Vec<GroupName>,
    pub roles: Vec<Role>,
    #[serde(flatten)]
    pub criteria: UpdateCriteria,
    #[serde(default, skip_serializing_if = "MachineFilter::is_empty")]
    pub filter: MachineFilter,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    #[default]
    Update,
    /// Deletes one machine, given by its instance ID or its Node's name.
    DeleteInstance(String),
    DeleteGroup,
    /// Reduces each group to this many machines.
    Shrink(u32),
    /// Drains the Nodes that the filter chooses, and leaves them cordoned.
    Drain,
    /// Cordons the Nodes that the filter chooses, and then replaces their machines.
    Replace,
}

impl Goal {
    /// Returns true if machines are removed and not replaced.
    pub fn removes(&self) -> bool {
        matches!(self, Self::DeleteGroup | Self::Shrink(_))
    }
}

impl Scope {
    pub fn of_nodes(goal: Goal, nodes: Vec<String>) -> Self {
        Self {
            goal,
            filter: MachineFilter { nodes, ..MachineFilter::default() },
            ..Self::default()
        }
    }

    /// Fails if a group name in the scope matches no group of the fleet.
    pub fn check(&self, fleet: &Fleet) -> Result<(), SelectionError> {
        let exists = |name: &&GroupName| fleet.groups.iter().any(|group| is_called(group, name));
        match self.groups.iter().find(|name| !exists(name)) {
            Some(name) => SelectionError::if_unread(fleet).and(Err(SelectionError::UnknownGroup {
                name: name.clone(),
                known: fleet.which_groups_exist(),
            })),
            None => Ok(()),
        }
    }

    /// Returns true if a command with this scope resumes an unfinished roll whose scope is
    /// `unfinished`.
    pub fn resumes(&self, unfinished: &Self) -> bool {
        let deletes = unfinished.goal != Goal::Update;
        self == unfinished || (*self == Self::default() && !deletes)
    }

    /// Returns true if a blocker in the forecast prevents a machine's drain.
    /// `--fail-on-drain-error=false` also turns this off.
    pub fn uses_forecast(&self, driver_settings: &DriverSettings) -> bool {
        matches!(self.goal, Goal::Update | Goal::Drain | Goal::Replace)
            && !driver_settings.cloud_only
            && driver_settings.options.forecast()
            && driver_settings.options.fail_on_drain_error()
    }

    pub fn reimages(&self, driver_settings: &DriverSettings) -> bool {
        matches!(self.goal, Goal::Update | Goal::Replace)
            && driver_settings.options.strategy() == Strategy::Reimage
    }

    pub fn includes(&self, group: &Group) -> bool {
        (self.groups.is_empty() || self.groups.iter().any(|name| is_called(group, name)))
            && (self.roles.is_empty() || self.roles.contains(&group.role))
    }
}

/// The text is the command line that starts a roll with this scope.
impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let groups = self.groups.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
        write!(f, "{} ", program::name())?;
        match &self.goal {
            Goal::DeleteInstance(name) => return write!(f, "delete instance {name}"),
            Goal::DeleteGroup => return write!(f, "delete group {groups}"),
            Goal::Shrink(_) => return f.write_str("plan run FILE"),
            Goal::Drain => return f.write_str("drain").and(self.filter.write_flags(f, " ")),
            Goal::Replace => return f.write_str("replace").and(self.filter.write_flags(f, " ")),
            Goal::Update => f.write_str("roll")?,
        }
        self.filter.write_flags(f, " --node ")?;
        if !groups.is_empty() {
            write!(f, " --instance-group {groups}")?;
        }
        self.roles.iter().try_for_each(|role| write!(f, " --role {role}"))?;
        if let Some(version) = self.criteria.kubernetes_version {
            write!(f, " --kubernetes-version {version}")?;
        }
        f.write_str(if self.criteria.force { " --force" } else { "" })
    }
}

pub(super) fn is_called(group: &Group, name: &GroupName) -> bool {
    group.name == *name
        || group.id.as_ref() == name.as_ref()
        || group.short_id.as_ref().is_some_and(|id| id.eq_ignore_ascii_case(name.as_ref()))
}
