//! Reading the changes to one resource from the result of ARM's what-if.

use serde_json::{Value, json};

use super::CUSTOM_DATA;
use crate::{
    cloud::json::JsonFields,
    plan::json::{is_within, leaves},
};

const PROFILE: &str = "properties.virtualMachineProfile";
/// The parts of a scale set that its upgrade policy applies to existing machines.
const MODEL: [&str; 5] = [
    PROFILE,
    "properties.additionalCapabilities",
    "properties.proximityPlacementGroup",
    "sku.name",
    "zones",
];

pub(super) struct Delta {
    /// `before` and `after` are maps whose keys are the paths that what-if reports.
    pub before: Value,
    pub after: Value,
    pub differences: Vec<Difference>,
}

/// One string, number or boolean that changes. `old` or `new` is null if the value is absent there.
pub(super) struct Difference {
    /// The names and list indexes that lead to the value, joined by full stops.
    pub path: String,
    pub old: Value,
    pub new: Value,
}

impl Delta {
    pub fn of(change: &Value) -> Self {
        let mut delta = Self { before: json!({}), after: json!({}), differences: Vec::new() };
        delta.flatten("", change.items("/delta"));
        delta
    }

    fn flatten(&mut self, prefix: &str, deltas: &[Value]) {
        for delta in
            deltas.iter().filter(|delta| !delta.has_word("/propertyChangeType", "NoEffect"))
        {
            let path = format!("{prefix}{}", delta.text("/path").unwrap_or_default());
            if delta.items("/children").is_empty() {
                self.add(&path, &delta["before"], &delta["after"]);
            } else {
                self.flatten(&format!("{path}."), delta.items("/children"));
            }
        }
    }

    fn add(&mut self, path: &str, before: &Value, after: &Value) {
        (self.before[path], self.after[path]) = (before.clone(), after.clone());
        let (old, new) = (leaves(before), leaves(after));
        // What-if returns an expression that it cannot evaluate as a string. If that string
        // replaces an object or a list, assume that every value inside may change.
        let expression = Some(after).filter(|after| after.is_string() && !old.is_empty());
        let added = new.keys().filter(|inner| expression.is_none() && !old.contains_key(*inner));
        for inner in old.keys().chain(added) {
            let old = old.get(inner).copied().cloned().unwrap_or_default();
            let new = new.get(inner).copied().or(expression).cloned().unwrap_or_default();
            let parts = inner.split(['.', '[', ']']).filter(|part| !part.is_empty());
            let path = [path].into_iter().chain(parts).collect::<Vec<_>>().join(".");
            if old != new {
                self.differences.push(Difference { path, old, new });
            }
        }
    }

    fn paths(&self) -> impl Iterator<Item = &str> {
        self.differences.iter().map(|difference| difference.path.as_str())
    }

    pub fn changes_model(&self) -> bool {
        self.paths().any(|path| MODEL.iter().any(|part| is_within(path, part)))
    }

    pub fn changes_profile_beyond_custom_data(&self) -> bool {
        self.paths().any(|path| is_within(path, PROFILE) && path != CUSTOM_DATA)
    }

    /// The parts of the upgrade policy that are given a new value.
    pub fn new_policy(&self) -> Value {
        let mut policy = Value::Null;
        for Difference { path, new, .. } in self.differences.iter().filter(|it| !it.new.is_null()) {
            if let Some(inner) = path.strip_prefix("properties.upgradePolicy.") {
                *inner.split('.').fold(&mut policy, |outer, key| &mut outer[key]) = new.clone();
            }
        }
        policy
    }
}
