//! Comparing the attributes of one resource before and after a Terraform apply.

use serde_json::Value;

use crate::plan::json::leaves;

/// What would happen to the machines, and how to avoid it.
pub(super) type Finding = (String, String);

/// A resource, or a block of one, before and after the apply.
#[derive(Clone, Copy)]
pub(super) struct Update<'a> {
    pub(super) before: &'a Value,
    pub(super) after: &'a Value,
    /// True where the new value is not known yet.
    pub(super) unknown: &'a Value,
    /// The path to the block, as it is written in `ignore_changes`.
    pub(super) prefix: &'a str,
}

impl<'a> Update<'a> {
    /// `prefix` is the block's name followed by `[0].`.
    pub(super) fn block(&self, prefix: &'a str) -> Self {
        let name = prefix.trim_end_matches("[0].");
        let unknown = &self.unknown[name];
        Self {
            before: &self.before[name][0],
            after: &self.after[name][0],
            unknown: if *unknown == true { unknown } else { &unknown[0] },
            prefix,
        }
    }

    pub(super) fn is_unknown(&self, key: &str) -> bool {
        *self.unknown == true || leaves(&self.unknown[key]).values().any(|mark| **mark == true)
    }

    /// A value that is not known yet counts as changed.
    pub(super) fn has_changed(&self, key: &str) -> bool {
        // The providers represent an unset attribute as null, an empty string or false.
        let set = |side: &'a Value| {
            let mut found = leaves(&side[key]);
            found.retain(|_, value| **value != "" && **value != false);
            found
        };
        self.is_unknown(key) || set(self.before) != set(self.after)
    }

    /// Returns the keys that change as a comma-separated list, or `None` if none changes.
    pub(super) fn changes_of<'k>(&self, keys: impl IntoIterator<Item = &'k str>) -> Option<String> {
        let changed = keys.into_iter().filter(|key| self.has_changed(key));
        let names: Vec<_> = changed.map(|key| format!("{}{key}", self.prefix)).collect();
        (!names.is_empty()).then(|| names.join(", "))
    }

    /// Returns a finding if `key` is lowered, or may be lowered, below the current number of
    /// machines. `size` names the attribute that holds that number.
    pub(super) fn shrinks(&self, key: &str, size: &str) -> Option<Finding> {
        let has = self.before[size].as_u64().or(self.before[key].as_u64())?;
        let gets = match self.after[key].as_u64() {
            _ if has == 0 || !self.has_changed(key) => return None,
            _ if self.is_unknown(key) => "a number that is not known yet".to_owned(),
            Some(gets) if gets < has => gets.to_string(),
            _ => return None,
        };
        let name = format!("{}{key}", self.prefix);
        Some((
            format!(
                "{name} shrinks it from {has} machines to {gets}, and the cloud chooses which to remove"
            ),
            format!("Keep {name} at {has} or more, or add it to `ignore_changes`"),
        ))
    }

    /// Returns true if the resource is known to have no machines.
    pub(super) fn is_empty(&self, size: &str) -> bool {
        self.before[size] == 0
    }
}
