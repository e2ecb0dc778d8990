//! What a saved plan would make a provider, or its cloud, do to running machines.
//!
//! The plan shows these as plain updates. The rules follow the providers' source.

mod aws;
mod azurerm;
#[cfg(test)]
mod tests;

use serde_json::Value;

pub use azurerm::POOL;

use crate::{
    cloud::json::Lenient,
    plan::{changes::leaves, disruption::Disruption},
};

/// An effect and its remedy.
type Finding = (String, String);

/// A resource, or a block of one, before and after the apply.
#[derive(Clone, Copy)]
struct Update<'a> {
    before: &'a Value,
    after: &'a Value,
    /// True where the new value is not known yet.
    unknown: &'a Value,
    /// The way to the block, as `ignore_changes` spells it.
    prefix: &'a str,
}

impl<'a> Update<'a> {
    /// `prefix` is the block's name followed by `[0].`.
    fn block(&self, prefix: &'a str) -> Self {
        let name = prefix.trim_end_matches("[0].");
        let unknown = &self.unknown[name];
        Self {
            before: &self.before[name][0],
            after: &self.after[name][0],
            unknown: if *unknown == true { unknown } else { &unknown[0] },
            prefix,
        }
    }

    fn is_unknown(&self, key: &str) -> bool {
        *self.unknown == true || leaves(&self.unknown[key]).values().any(|mark| **mark == true)
    }

    /// A value that is not known yet counts as changed.
    fn has_changed(&self, key: &str) -> bool {
        // The providers spell an unset attribute as null, empty or false.
        let set = |side: &'a Value| {
            let mut found = leaves(&side[key]);
            found.retain(|_, value| **value != "" && **value != false);
            found
        };
        self.is_unknown(key) || set(self.before) != set(self.after)
    }

    /// Those of `keys` that change, as a list.
    fn changes_of<'k>(&self, keys: impl IntoIterator<Item = &'k str>) -> Option<String> {
        let changed = keys.into_iter().filter(|key| self.has_changed(key));
        let names: Vec<_> = changed.map(|key| format!("{}{key}", self.prefix)).collect();
        (!names.is_empty()).then(|| names.join(", "))
    }

    /// If `key` is, or may be, lowered below the present number of machines, which is `size`.
    fn shrinks(&self, key: &str, size: &str) -> Option<Finding> {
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
                "{name} takes it from {has} machines to {gets}, and the cloud chooses which go"
            ),
            format!("Keep {name} at {has} or more, or add it to `ignore_changes`"),
        ))
    }

    /// Whether it is known to have no machines.
    fn is_empty(&self, size: &str) -> bool {
        self.before[size] == 0
    }
}

/// For a group that is deleted or replaced.
fn removal(is_replaced: bool, remedy: &str) -> Finding {
    let verb = if is_replaced { "replaced" } else { "deleted" };
    (format!("it is {verb}, with all its machines at once"), remedy.to_owned())
}

/// Not for a plan that destroys, where removing everything is the purpose.
pub fn find(plan: &Value) -> Vec<Disruption> {
    let mut found = Vec::new();
    for resource in plan.items("/resource_changes") {
        let (change, kind) = (&resource["change"], resource.text("/type").unwrap_or_default());
        let does = |action: &str| change.items("/actions").iter().any(|each| each == action);
        let update = Update {
            before: &change["before"],
            after: &change["after"],
            unknown: &change["after_unknown"],
            prefix: "",
        };
        let findings = if does("delete") {
            let remedy =
                aws::remedy_for_removal(kind, update).or(azurerm::remedy_for_removal(kind, update));
            Vec::from_iter(remedy.map(|remedy| removal(does("create"), remedy)))
        } else if does("update") {
            let provider = provider_of(plan, resource);
            [aws::of_update(kind, update), azurerm::of_update(kind, update, provider)].concat()
        } else {
            continue;
        };
        let address = resource.text("/address").unwrap_or(kind);
        found.extend(findings.into_iter().map(|(effect, remedy)| Disruption {
            resource: address.to_owned(),
            effect,
            remedy,
        }));
    }
    found
}

/// The expressions of the `provider` block that the resource uses. Null if the plan does not say.
fn provider_of<'a>(plan: &'a Value, resource: &Value) -> &'a Value {
    let mut module = &plan["configuration"]["root_module"];
    let mut sleep = resource.text("/module_address").unwrap_or_default();
    while let Some(call) = sleep.strip_prefix("module.") {
        module =
            &module["module_calls"][call.split(['.', '[']).next().unwrap_or_default()]["module"];
        sleep = call.find(".module.").map_or("", |next| &call[next + 1..]);
    }
    let is_it =
        |each: &&Value| ["mode", "type", "name"].iter().all(|key| each[key] == resource[key]);
    let declared = module.items("/resources").iter().find(is_it);
    let by_type = resource.text("/type").and_then(|kind| kind.split('_').next());
    let key = declared.and_then(|each| each.text("/provider_config_key")).or(by_type);
    &plan["configuration"]["provider_config"][key.unwrap_or_default()]["expressions"]
}
