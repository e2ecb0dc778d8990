//! Flattening and merging JSON documents.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

/// Returns every string, number and boolean in a document, by its path.
pub fn leaves(value: &Value) -> BTreeMap<String, &Value> {
    let (mut found, mut open) = (BTreeMap::new(), vec![(String::new(), value)]);
    while let Some((path, value)) = open.pop() {
        let dot = if path.is_empty() { "" } else { "." };
        match value {
            Value::Object(fields) => {
                open.extend(fields.iter().map(|(key, field)| (format!("{path}{dot}{key}"), field)))
            }
            Value::Array(items) => open.extend(
                items.iter().enumerate().map(|(index, item)| (format!("{path}[{index}]"), item)),
            ),
            Value::Null => {}
            plain => drop(found.insert(path, plain)),
        }
    }
    found
}

/// Returns true if `path` is `outer` or lies inside it. Paths are written as [`leaves`] gives them.
pub fn is_within(path: &str, outer: &str) -> bool {
    path.strip_prefix(outer)
        .is_some_and(|rest| outer.is_empty() || rest.is_empty() || rest.starts_with(['.', '[']))
}

/// Merges `over` into `base`. Maps are merged key by key, and any other value is replaced.
pub fn merged(
    base: Option<Map<String, Value>>,
    over: Option<Map<String, Value>>,
) -> Option<Map<String, Value>> {
    let Some(mut base) = base else { return over };
    for (key, value) in over.unwrap_or_default() {
        let value = match (base.remove(&key), value) {
            (Some(Value::Object(old)), Value::Object(new)) => {
                merged(Some(old), Some(new)).unwrap_or_default().into()
            }
            (_, value) => value,
        };
        base.insert(key, value);
    }
    Some(base)
}
