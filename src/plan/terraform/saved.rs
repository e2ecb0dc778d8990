//! Reading the changes and secrets from a saved Terraform plan, as `show -json` prints it.

use serde_json::{Value, json};

use crate::{
    cloud::json::JsonFields,
    fleet::list,
    plan::{
        Action, Changes, StepError,
        diff::Redaction,
        json::{is_within, leaves},
        secrets::Secrets,
    },
    yaml::is_misspelling_of,
};

/// Returns the paths at which `marks` is true. Terraform uses such documents to say which values
/// are sensitive or unknown.
fn marked(marks: &Value) -> impl Iterator<Item = String> {
    leaves(marks).into_iter().filter(|(_, mark)| **mark == true).map(|(path, _)| path)
}

fn sensitive(change: &Value) -> Vec<String> {
    marked(&change["before_sensitive"]).chain(marked(&change["after_sensitive"])).collect()
}

/// Replaces each part of `value` that is sensitive as a whole with a single string. This also hides
/// the keys of a sensitive map, which are as secret as its values.
fn collapsed(value: &Value, marks: [&Value; 2]) -> Value {
    match value {
        _ if marks.iter().any(|mark| **mark == true) && !leaves(value).is_empty() => {
            value.to_string().into()
        }
        Value::Object(fields) => {
            let collapse = |key: &String| collapsed(&value[key], marks.map(|mark| &mark[key]));
            fields.keys().map(|key| (key.clone(), collapse(key))).collect()
        }
        Value::Array(items) => (0..items.len())
            .map(|index| collapsed(&items[index], marks.map(|mark| &mark[index])))
            .collect(),
        plain => plain.clone(),
    }
}

fn is_change(resource: &&Value) -> bool {
    !matches!(resource.text("/change/actions/0"), Some("no-op" | "read" | "open"))
}

/// Returns every change in the Terraform plan, with the old and the new values.
pub fn effects(plan: &Value) -> Value {
    let resources = plan.items("/resource_changes").iter().filter(is_change);
    resources.map(|each| json!([each["address"], each["change"]])).collect()
}

/// Returns the actions and the old values of the resources that the Terraform plan would change.
pub fn actions_and_old_values(plan: &Value) -> Value {
    let resources = plan.items("/resource_changes").iter().filter(is_change);
    resources
        .map(|each| json!([each["address"], each["change"]["actions"], each["change"]["before"]]))
        .collect()
}

/// Collects the sensitive values, so that they are hidden everywhere. A value that Terraform calls
/// sensitive in one place can appear without that flag in another.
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

/// Returns a line to show with the changes, listing the values that match no variable. Fails if
/// such a value looks like a misspelling: Terraform would only warn, and would use the variable's
/// default.
pub fn unused_values(plan: &Value, values: &Value) -> Result<Option<String>, StepError> {
    let declared = &plan["configuration"]["root_module"]["variables"];
    let missing_from = |own: &Value, other: &Value| -> Vec<String> {
        let names = own.as_object().into_iter().flat_map(|fields| fields.keys());
        names.filter(|name| other.get(name).is_none()).cloned().collect()
    };
    let (unused, unset) = (missing_from(values, declared), missing_from(declared, values));
    for name in &unused {
        if let Some(meant) = unset.iter().find(|variable| is_misspelling_of(name, variable)) {
            return Err(StepError::Invalid(format!(
                "`values` has `{name}`, but the source has no such variable; did you mean `{meant}`? Nothing was changed. Correct or remove that value"
            )));
        }
    }
    Ok((!unused.is_empty()).then(|| {
        format!("these values match no Terraform variable: {}", list(&unused, usize::MAX))
    }))
}

pub fn changes<'a>(
    plan: &Value,
    redaction: impl Fn(&'a Secrets, Vec<String>) -> Redaction<'a>,
    secrets: &'a Secrets,
) -> Result<Changes, StepError> {
    let version = plan.text("/format_version").unwrap_or("none");
    if !matches!(version.split('.').next(), Some("0" | "1")) {
        return Err(StepError::Failed(format!(
            "the Terraform plan is in format {version}, which this rollcage cannot read; use a newer rollcage"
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
            // An ephemeral resource is open only while a command runs, and changes nothing.
            ["no-op"] | ["read"] | ["open"] if details.is_empty() => continue,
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
                .has_word("/action_reason", "replace_because_tainted")
                .then(|| "replaced because it is tainted".to_owned()),
        );
        if matches!(action, Action::Add | Action::Change | Action::Replace) {
            let hidden = sensitive(change);
            let outermost = |path: String| {
                let outer = hidden.iter().filter(|outer| is_within(&path, outer));
                outer.min_by_key(|outer| outer.len()).cloned().unwrap_or(path)
            };
            let mut unknown: Vec<_> = marked(&change["after_unknown"]).map(outermost).collect();
            unknown.dedup();
            let marks = [&change["before_sensitive"], &change["after_sensitive"]];
            let [before, after] = ["before", "after"].map(|side| collapsed(&change[side], marks));
            details
                .extend(redaction(secrets, hidden).compare_with_unknown(&before, &after, &unknown));
            if action == Action::Change && !unknown.is_empty() {
                details.push(format!("known after the apply: {}", unknown.join(", ")));
            }
        }
        changes.push(action, address, details);
    }
    for (list, address, why) in [
        ("/action_invocations", "/address", "the provider runs this action"),
        ("/deferred_changes", "/resource_change/address", "its changes are not known yet"),
    ] {
        for each in plan.items(list) {
            changes.push(Action::Unknown, each.text(address).unwrap_or(list), vec![why.to_owned()]);
        }
    }
    for (name, change) in plan["output_changes"].as_object().into_iter().flatten() {
        if let Some(action) = change.text("/actions/0").filter(|action| *action != "no-op") {
            changes.push(Action::Note, format!("output {name}: {action}"), Vec::new());
        }
    }
    Ok(changes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(plan: Value) -> Changes {
        let redaction = |secrets, sensitive| Redaction { secrets, hides_old: false, sensitive };
        changes(&plan, redaction, &Secrets::default()).unwrap()
    }

    #[test]
    fn an_ephemeral_resource_fits_any_budget_and_a_providers_action_fits_none() {
        let opened = json!({"address": "ephemeral.a.b", "change": {"actions": ["open"]}});
        let mut plan = json!({"format_version": "1.2", "resource_changes": [opened]});
        let budget = || serde_json::from_value(json!({"add": 9})).unwrap();
        assert_eq!(read(plan.clone()).check(budget()), Ok(()));
        plan["action_invocations"] = json!([{"address": "action.aws_ec2_stop_instance.a"}]);
        let refusal = read(plan).check(budget()).unwrap_err().to_string();
        assert!(refusal.contains("action.aws_ec2_stop_instance.a"), "{refusal}");
    }
}
