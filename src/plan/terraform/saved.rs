//! A saved plan, as `show -json` describes it.

use serde_json::Value;

use crate::{
    cloud::json::Lenient,
    plan::{
        Action, Changes, Halt,
        changes::{Discretion, is_within, leaves},
        secrets::Secrets,
    },
};

/// The paths that a document of the same shape marks as true.
fn marked(marks: &Value) -> impl Iterator<Item = String> {
    leaves(marks).into_iter().filter(|(_, mark)| **mark == true).map(|(path, _)| path)
}

fn sensitive(change: &Value) -> Vec<String> {
    marked(&change["before_sensitive"]).chain(marked(&change["after_sensitive"])).collect()
}

/// What Terraform calls sensitive in one place can stand unmarked in another.
pub fn secrets(plan: &Value) -> Secrets {
    let mut secrets = Secrets::default();
    let outputs =
        plan["output_changes"].as_object().into_iter().flat_map(|outputs| outputs.values());
    for change in plan.items("/resource_changes").iter().map(|each| &each["change"]).chain(outputs)
    {
        let hidden = sensitive(change);
        let values = leaves(&change["before"]).into_iter().chain(leaves(&change["after"]));
        values
            .filter(|(path, _)| hidden.iter().any(|outer| is_within(path, outer)))
            .for_each(|(_, value)| secrets.learn_all(value));
    }
    for (name, variable) in
        plan["configuration"]["root_module"]["variables"].as_object().into_iter().flatten()
    {
        if variable["sensitive"] == true {
            secrets.learn_all(&plan["variables"][name]);
        }
    }
    secrets
}

pub fn changes<'a>(
    plan: &Value,
    discretion: impl Fn(&'a Secrets, Vec<String>) -> Discretion<'a>,
    secrets: &'a Secrets,
) -> Result<Changes, Halt> {
    let version = plan.text("/format_version").unwrap_or("none");
    if !matches!(version.split('.').next(), Some("0" | "1")) {
        return Err(Halt::Failed(format!(
            "the saved plan is in format {version}; use a newer rollcage"
        )));
    }
    let mut changes = Changes::default();
    for resource in plan.items("/resource_changes") {
        let (address, change) =
            (resource.text("/address").unwrap_or("a resource"), &resource["change"]);
        let words: Vec<_> = change.items("/actions").iter().filter_map(Value::as_str).collect();
        let mut details = Vec::new();
        details.extend(resource.text("/previous_address").map(|old| format!("moved from {old}")));
        details.extend(change["importing"].is_object().then(|| "imported".to_owned()));
        let action = match words[..] {
            ["no-op"] | ["read"] if details.is_empty() => continue,
            ["no-op"] | ["read"] => Action::Note,
            ["create"] => Action::Add,
            ["update"] => Action::Change,
            ["delete"] => Action::Delete,
            ["delete", "create"] | ["create", "delete"] => Action::Replace,
            ["forget"] => {
                details.push("leaves the state, and is not destroyed".to_owned());
                Action::Note
            }
            _ => {
                details.push(format!("its actions are {}", change["actions"]));
                Action::Unknown
            }
        };
        let causes = change.items("/replace_paths").iter().filter_map(|path| path[0].as_str());
        details.extend(causes.map(|cause| format!("replaced because of {cause}")));
        details.extend(
            resource
                .says("/action_reason", "replace_because_tainted")
                .then(|| "replaced because it was left half made".to_owned()),
        );
        if matches!(action, Action::Add | Action::Change | Action::Replace) {
            let unknown: Vec<_> = marked(&change["after_unknown"]).collect();
            let is_known = |line: &String| {
                !line
                    .strip_suffix(" is removed")
                    .is_some_and(|path| unknown.iter().any(|outer| is_within(path, outer)))
            };
            details.extend(
                discretion(secrets, sensitive(change))
                    .compare(&change["before"], &change["after"])
                    .into_iter()
                    .filter(is_known),
            );
            if action == Action::Change && !unknown.is_empty() {
                details.push(format!("known after the apply: {}", unknown.join(", ")));
            }
        }
        changes.push(action, address, details);
    }
    for (name, change) in plan["output_changes"].as_object().into_iter().flatten() {
        if let Some(action) = change.text("/actions/0").filter(|action| *action != "no-op") {
            changes.push(Action::Note, format!("output {name}: {action}"), Vec::new());
        }
    }
    Ok(changes)
}
