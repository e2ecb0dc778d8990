//! The command that resumes a roll, and the checks of a resumed roll's settings. These are the stored
//! settings, overridden by that command's flags.

use super::{
    DriverSettings, Ending, Goal, Roll, Scope, SelectionError, SkippedMachine, StopReason,
    group_checks::{check_method, check_settings},
    state::GroupPhase,
};
use crate::{
    fleet::{Fleet, Person, RollId},
    program,
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SettingsError {
    #[error(
        "roll {0} is in two-person mode, but a second approval cannot be received with --cloudonly. Run the command without --cloudonly when the API server is reachable. Until then, `rollcage abort --cloudonly` without --yes lists the changes to undo by hand."
    )]
    NoSecondPerson(RollId),
    #[error(
        "roll {0} was handed over to {1}, so the journal on this computer is out of date, and --cloudonly cannot read the cluster copy. Continue on {1}'s computer, or run the command without --cloudonly when the API server is reachable."
    )]
    HandedOver(RollId, Person),
    #[error("with the settings that roll {0} has stored, {1}")]
    Group(RollId, SelectionError),
}

impl Roll {
    /// True if the roll chose among the outdated machines, so that a new roll with the same scope could
    /// take others.
    fn is_narrow(&self) -> bool {
        !self.not_included.is_empty() || !self.scope.filter.is_empty()
    }

    pub fn resume_command_while_unfinished(&self) -> String {
        match self.scope.goal {
            Goal::Update if self.is_narrow() => {
                format!("{} roll --resume {}", program::name(), self.id)
            }
            _ => self.scope.to_string(),
        }
    }

    /// The command that goes on with this roll, and whose scope is no wider than this roll's was.
    /// It lacks `--yes`. `None` if there is nothing left, or no such command.
    pub fn resume_command(&self) -> Option<String> {
        match (self.ended, &self.scope.goal) {
            (Some((Ending::Complete, _)), _) => None,
            (None, _) => Some(self.resume_command_while_unfinished()),
            _ if !self.is_narrow() => Some(self.scope.to_string()),
            (Some(_), goal) => {
                let is_whole = |left: &&SkippedMachine| {
                    self.group(&left.group).is_some_and(|run| run.selection.is_delegated())
                };
                // Naming a machine that was never selected would select it.
                let left = self.skipped_since_start().iter().filter(|left| {
                    !self.group(&left.group).is_some_and(|run| run.has_terminated(&left.instance))
                });
                let (pools, machines): (Vec<_>, Vec<_>) = left.partition(is_whole);
                let nodes = machines.iter().map(|left| left.instance.name().to_owned()).collect();
                let scope = Scope {
                    groups: pools.iter().map(|left| left.group.clone()).collect(),
                    criteria: self.scope.criteria.clone(),
                    ..Scope::of_nodes(goal.clone(), nodes)
                };
                // One command cannot name both whole groups and single machines.
                (pools.is_empty() != machines.is_empty()).then(|| scope.to_string())
            }
        }
    }

    /// Merges `own` over the stored settings. Fails if a new roll would be refused with the result.
    pub fn check_resumed_with(
        &self,
        own: &DriverSettings,
        fleet: &Fleet,
        to_abort: bool,
    ) -> Result<(), SettingsError> {
        let merged =
            DriverSettings { options: own.options.clone().or(self.options()), ..own.clone() };
        if merged.cloud_only && merged.options.two_person {
            return Err(SettingsError::NoSecondPerson(self.id.clone()));
        }
        if let Some(StopReason::HandedOver(to)) =
            self.stopped.as_ref().filter(|_| merged.cloud_only)
        {
            return Err(SettingsError::HandedOver(self.id.clone(), to.clone()));
        }
        match self.check_groups(&merged, fleet) {
            // An abort must stay possible even if the stored settings are invalid. Refuse it only
            // if the new flags cause the error.
            Err(error) if !to_abort || self.check_groups(&self.driver_settings, fleet).is_ok() => {
                Err(SettingsError::Group(self.id.clone(), error))
            }
            _ => Ok(()),
        }
    }

    fn check_groups(
        &self,
        driver_settings: &DriverSettings,
        fleet: &Fleet,
    ) -> Result<(), SelectionError> {
        let due = self.groups.iter().filter(|run| run.phase != GroupPhase::Done);
        for run in
            due.filter(|run| !run.selection.is_delegated() && run.selection.command.is_none())
        {
            let Some(group) = &run.selection.group_in(fleet) else { continue };
            check_settings(group, driver_settings)?;
            check_method(group, &self.scope, driver_settings)?;
            if run.selection.external_replicas
                && !self.scope.reimages(driver_settings)
                && !driver_settings.options.allow_managed()
            {
                return Err(SelectionError::Unsupported {
                    group: group.name.clone(),
                    why: "another controller sets its size; use --strategy reimage, or pass --allow-managed",
                });
            }
        }
        Ok(())
    }
}
