//! The changes that a step proposes: how they are shown, and how they count against its change
//! budget.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::StepError;
use crate::{
    fleet::{count, list},
    yaml::filled,
};

/// How many resources a step may add, change and delete. `None` means that there is no limit.
#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChangeBudget {
    #[serde(default, deserialize_with = "filled")]
    add: Option<usize>,
    #[serde(default, deserialize_with = "filled")]
    change: Option<usize>,
    #[serde(default, deserialize_with = "filled")]
    delete: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Add,
    Change,
    Delete,
    /// Counts as one add and one delete.
    Replace,
    /// Information that is shown, and does not count as a change.
    Note,
    /// A change whose effect is not known. It exceeds every change budget.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Item {
    pub action: Action,
    pub subject: String,
    pub details: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Changes(pub Vec<Item>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub add: usize,
    pub change: usize,
    pub delete: usize,
    /// Changes that cannot be counted as an add, a change or a delete.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub unknown: usize,
}

fn is_zero(number: &usize) -> bool {
    *number == 0
}

impl Action {
    pub fn sign(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Change => "~",
            Self::Delete => "-",
            Self::Replace => "±",
            Self::Note => "·",
            Self::Unknown => "?",
        }
    }
}

impl Counts {
    pub fn made(self) -> String {
        self.with_unknown(format!(
            "{} added, {} changed, {} deleted",
            self.add, self.change, self.delete
        ))
    }

    /// Adds the number of unknown changes to the text. If there are no other changes, it leaves out
    /// the three zeros, which would suggest that nothing changes.
    fn with_unknown(self, counted: String) -> String {
        let unknown = format!("{} that cannot be counted", count(self.unknown, "change"));
        match (self.add + self.change + self.delete, self.unknown) {
            (_, 0) => counted,
            (0, _) => unknown,
            _ => format!("{counted}, and {unknown}"),
        }
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { add, change, delete, .. } = self;
        f.pad(&self.with_unknown(format!("{add} to add, {change} to change, {delete} to delete")))
    }
}

impl Changes {
    pub fn push(&mut self, action: Action, subject: impl fmt::Display, details: Vec<String>) {
        self.0.push(Item { action, subject: subject.to_string(), details });
    }

    /// Puts a note first, so that a long list of changes cannot push it off the screen.
    pub fn lead_with(&mut self, subject: impl fmt::Display, details: Vec<String>) {
        self.0.insert(0, Item { action: Action::Note, subject: subject.to_string(), details });
    }

    fn of(&self, actions: &[Action]) -> Vec<&str> {
        self.0
            .iter()
            .filter(|item| actions.contains(&item.action))
            .map(|item| &*item.subject)
            .collect()
    }

    pub fn deletions(&self) -> Vec<&str> {
        self.of(&[Action::Delete, Action::Replace])
    }

    fn counted(&self) -> [Vec<&str>; 3] {
        use Action::{Add, Change, Replace};
        [self.of(&[Add, Replace]), self.of(&[Change]), self.deletions()]
    }

    pub fn counts(&self) -> Counts {
        let [add, change, delete] = self.counted().map(|subjects| subjects.len());
        Counts { add, change, delete, unknown: self.of(&[Action::Unknown]).len() }
    }

    /// Fails if the changes exceed the change budget. The error names every limit that is exceeded.
    pub fn check(&self, budget: Option<ChangeBudget>) -> Result<(), StepError> {
        let Some(budget) = budget else { return Ok(()) };
        let limits = [("add", budget.add), ("change", budget.change), ("delete", budget.delete)];
        let mut over: Vec<_> = (limits.into_iter().zip(self.counted()))
            .filter_map(|((verb, limit), subjects)| {
                let limit = limit.filter(|limit| subjects.len() > *limit)?;
                Some(format!(
                    "{} to {verb}, limit {limit} ({})",
                    subjects.len(),
                    list(&subjects, 3)
                ))
            })
            .collect();
        over.extend(
            self.of(&[Action::Unknown])
                .iter()
                .map(|subject| format!("{subject} has a change that cannot be counted")),
        );
        if over.is_empty() { Ok(()) } else { Err(StepError::OverBudget(over.join("; "))) }
    }

    /// Returns the lines to show, each with its action. Lines of details have the action `Note`.
    pub fn lines(&self) -> impl Iterator<Item = (Action, String)> {
        self.0.iter().flat_map(|item| {
            let details = item.details.iter().map(|detail| (Action::Note, format!("    {detail}")));
            [(item.action, format!("{} {}", item.action.sign(), item.subject))]
                .into_iter()
                .chain(details)
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_count_above_its_limit_fails_and_each_is_named() {
        let mut changes = Changes::default();
        for (action, subject) in
            [(Action::Replace, "a"), (Action::Add, "b"), (Action::Change, "c"), (Action::Note, "d")]
        {
            changes.push(action, subject, Vec::new());
        }
        let check =
            |changes: &Changes, budget| changes.check(serde_json::from_value(budget).unwrap());
        assert_eq!(check(&changes, json!({"add": 2, "delete": 1})), Ok(()));
        let both = "2 to add, limit 1 (a, b); 1 to delete, limit 0 (a)";
        assert_eq!(
            check(&changes, json!({"add": 1, "change": 1, "delete": 0})),
            Err(StepError::OverBudget(both.to_owned()))
        );
        changes.push(Action::Unknown, "e", Vec::new());
        assert!(check(&changes, json!({})).is_err());
    }
}
