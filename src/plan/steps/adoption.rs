//! Taking ownership of the fields that `kubectl apply` has set, so that a field that is removed
//! from a manifest is also removed from the object.
//!
//! Server-side apply removes only the fields that the same field manager applied before. So
//! rollcage first rewrites `managedFields`, which records the owner of each field.

use serde_json::{Map, Value, json};

use crate::{
    cloud::json::JsonFields,
    cluster::{Apply, FIELD_MANAGER, ObjectRef, Objects},
    fleet::Fault,
    plan::json::{leaves, merged},
};

const ENTRIES: &str = "/metadata/managedFields";
const LAST_APPLIED: &str =
    "/fieldsV1/f:metadata/f:annotations/f:kubectl.kubernetes.io~1last-applied-configuration";
const STRING_DATA: &str = "f:stringData";

fn is_ours(entry: &Value) -> bool {
    entry["manager"] == FIELD_MANAGER && entry["operation"] == "Apply" && is_main(entry)
}

fn is_main(entry: &Value) -> bool {
    entry.text("/subresource").is_none()
}

/// Returns true if the entry records a client-side or server-side `kubectl apply`.
fn is_kubectl_apply(entry: &Value) -> bool {
    let manager = entry.text("/manager").unwrap_or_default();
    let is_client_side = manager == "kubectl-client-side-apply"
        || entry.pointer(LAST_APPLIED).is_some()
            && (manager.starts_with("kubectl") || manager == "before-first-apply");
    is_main(entry) && (is_client_side || manager == "kubectl" && entry["operation"] == "Apply")
}

pub struct Adoption<'a> {
    live: &'a Value,
    /// rollcage's entry in `managedFields`, including the adopted fields.
    entry: Value,
    /// The entries that stay as they are.
    others: Vec<&'a Value>,
}

impl<'a> Adoption<'a> {
    /// `None` if there is nothing to take over.
    pub fn of(object: &ObjectRef, live: &'a Value) -> Option<Self> {
        let (mut taken, others): (Vec<_>, Vec<_>) =
            live.items(ENTRIES).iter().partition(|it| is_ours(it) || is_kubectl_apply(it));
        // The API server stores a Secret's `stringData` as `data`, but `managedFields` still lists
        // `stringData`.
        let has_string_data = |entry: &Value| {
            object.kind.is("", "Secret") && entry["fieldsV1"].get(STRING_DATA).is_some()
        };
        if taken.iter().all(|entry| is_ours(entry) && !has_string_data(entry)) {
            return None;
        }
        taken.sort_by_key(|entry| !is_ours(entry));
        let first = *taken.first()?;
        // Entries for different API versions cannot be merged, so the others are dropped. kubectl
        // does the same.
        let same_version = taken.iter().filter(|entry| entry["apiVersion"] == first["apiVersion"]);
        let sets = same_version.map(|entry| entry["fieldsV1"].as_object().cloned());
        let mut fields = sets.fold(None, merged).unwrap_or_default();
        if object.kind.is("", "Secret")
            && let Some(keys) = fields.remove(STRING_DATA)
        {
            fields = merged(Some(fields), Some(Map::from_iter([("f:data".to_owned(), keys)])))?;
        }
        let mut entry = first.clone();
        (entry["manager"], entry["operation"]) = (FIELD_MANAGER.into(), "Apply".into());
        entry["fieldsV1"] = fields.into();
        Some(Self { live, entry, others })
    }

    /// Returns the patch that adopts the fields. The API server refuses it if the object has
    /// changed since it was read.
    pub fn patch(&self) -> Value {
        let entries: Vec<_> = self.others.iter().copied().chain([&self.entry]).collect();
        let version = &self.live["metadata"]["resourceVersion"];
        json!({"metadata": {"resourceVersion": version, "managedFields": entries}})
    }

    /// Returns the object as it would be after the adoption and an apply of `body`. Changes
    /// nothing.
    ///
    /// One dry run cannot cover both writes. So this dry-runs the apply with force, removes the
    /// adopted fields that no longer have an owner, and uses a second dry run to fill in the API
    /// server's defaults.
    pub async fn dry_run(
        &self,
        objects: &dyn Objects,
        object: &ObjectRef,
        body: &Value,
        options: Apply,
    ) -> Result<Value, Fault> {
        let mut after = objects.dry_run(object, body, Apply { force: true }).await?;
        let mut kept = after.items(ENTRIES).to_vec();
        kept.retain(|entry| !is_kubectl_apply(entry));
        if !options.force && self.others.iter().any(|entry| has_lost_fields(entry, &kept)) {
            // Repeat the dry run without force, to get the API server's own conflict message.
            objects.dry_run(object, body, options).await?;
        }
        let kept: Vec<_> = kept.iter().map(|entry| &entry["fieldsV1"]).collect();
        remove_fields(&mut after, &self.entry["fieldsV1"], &kept);
        for key in ["managedFields", "resourceVersion", "generation"] {
            after["metadata"][key] = self.live["metadata"][key].clone();
        }
        after["status"] = self.live["status"].clone();
        objects.dry_run_patch(object, &merge_patch(self.live, &after)).await
    }
}

fn has_lost_fields(before: &Value, after: &[Value]) -> bool {
    let keys = ["manager", "operation", "subresource", "apiVersion"];
    let same = after.iter().find(|entry| keys.iter().all(|key| entry[key] == before[key]));
    before["subresource"] != "status"
        && same.is_none_or(|entry| !includes(&entry["fieldsV1"], &before["fieldsV1"]))
}

fn includes(set: &Value, part: &Value) -> bool {
    let mut fields = part.as_object().into_iter().flatten();
    fields.all(|(key, inner)| set.get(key).is_some_and(|own| includes(own, inner)))
}

/// Removes from `value` the fields that are in `fields` and in none of `kept`. These sets are in
/// FieldsV1 format.
fn remove_fields(value: &mut Value, fields: &Value, kept: &[&Value]) {
    for (key, inner) in fields.as_object().into_iter().flatten() {
        let kept: Vec<_> = kept.iter().filter_map(|set| set.get(key)).collect();
        let is_owned_whole = inner.get(".").is_some() || inner == &json!({});
        let goes = kept.is_empty() && is_owned_whole;
        match (key.split_once(':'), &mut *value) {
            (Some(("f", name)), Value::Object(map)) if goes => drop(map.remove(name)),
            (Some(("f", name)), Value::Object(map)) => {
                map.get_mut(name).into_iter().for_each(|field| remove_fields(field, inner, &kept))
            }
            (Some((form @ ("k" | "v"), text)), Value::Array(items)) => {
                let wanted: Value = serde_json::from_str(text).unwrap_or_default();
                let is_it = |item: &Value| match form {
                    "k" => leaves(&wanted).into_iter().all(|(key, value)| item[&key] == *value),
                    _ => *item == wanted,
                };
                match items.iter().position(is_it) {
                    Some(index) if goes => drop(items.remove(index)),
                    Some(index) => remove_fields(&mut items[index], inner, &kept),
                    None => {}
                }
            }
            _ => {}
        }
    }
}

/// The JSON merge patch that turns `from` into `to`.
fn merge_patch(from: &Value, to: &Value) -> Value {
    let (Some(old), Some(new)) = (from.as_object(), to.as_object()) else { return to.clone() };
    let keys = old.keys().chain(new.keys()).filter(|key| from[key] != to[key]);
    keys.map(|key| (key.clone(), merge_patch(&from[key], &to[key]))).collect()
}
