//! Compares JSON with the first release's output. Additions and new wording pass, and removals
//! fail.

use std::collections::BTreeSet;

use serde_json::Value;

use super::fixture;

/// The keys whose values are sentences, or lists of them.
const WORDING: [&str; 6] = ["message", "text", "reason", "lastError", "relaxed", "inPlace"];

#[derive(Clone, Copy)]
enum Pinned<'a> {
    /// Compares every value except the wording. Also compares the length and order of lists.
    Everything,
    /// Compares every key and its type, and the values at or under these keys. Lists can be in any
    /// order.
    Keys(&'a [&'a str]),
}

fn collect(value: &Value, path: &str, pinned: Pinned, exact: bool, facts: &mut BTreeSet<String>) {
    facts.insert(path.to_owned());
    match (value, pinned) {
        (Value::Object(fields), _) => {
            for (key, field) in fields {
                let exact = match pinned {
                    Pinned::Everything => !WORDING.contains(&key.as_str()),
                    Pinned::Keys(keys) => exact || keys.contains(&key.as_str()),
                };
                collect(field, &format!("{path}.{key}"), pinned, exact, facts);
            }
        }
        (Value::Array(items), Pinned::Everything) if exact => {
            facts.insert(format!("{path} has {} items", items.len()));
            for (index, item) in items.iter().enumerate() {
                collect(item, &format!("{path}[{index}]"), pinned, exact, facts);
            }
        }
        (Value::Array(items), _) => {
            facts.insert(format!("{path} is a list"));
            items.iter().for_each(|item| collect(item, &format!("{path}[]"), pinned, exact, facts));
        }
        _ if exact => drop(facts.insert(format!("{path} = {value}"))),
        (Value::String(_), _) => drop(facts.insert(format!("{path} is a string"))),
        (Value::Number(_), _) => drop(facts.insert(format!("{path} is a number"))),
        (Value::Bool(_), _) => drop(facts.insert(format!("{path} is a boolean"))),
        (Value::Null, _) => {}
    }
}

fn missing(released: &Value, now: &Value, pinned: Pinned) -> Vec<String> {
    let [released, now] = [released, now].map(|value| {
        let mut facts = BTreeSet::new();
        collect(value, "", pinned, matches!(pinned, Pinned::Everything), &mut facts);
        facts
    });
    released.difference(&now).cloned().collect()
}

#[track_caller]
fn assert_kept(name: &str, now: &Value, pinned: Pinned) {
    let released = serde_json::from_str(&fixture(&format!("output/{name}.json"))).unwrap();
    let missing = missing(&released, now, pinned);
    assert!(missing.is_empty(), "output/{name}.json has {missing:#?}, which is not in {now}");
}

/// Asserts that `now` has every value of output/NAME.json in the same place, except the wording.
#[track_caller]
pub fn assert_same_values(name: &str, now: &Value) {
    assert_kept(name, now, Pinned::Everything);
}

/// Asserts that `now` has every key of output/NAME.json, and the same values at or under the keys
/// in `exact`.
#[track_caller]
pub fn assert_same_keys(name: &str, now: &Value, exact: &[&str]) {
    assert_kept(name, now, Pinned::Keys(exact));
}

/// Returns the JSON lines of a headless run whose event is in `wanted`.
pub fn events(stdout: &str, wanted: &[&str]) -> Value {
    let lines = stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    lines.filter(|line| wanted.iter().any(|event| line["event"] == *event)).collect()
}

#[test]
fn additions_and_new_wording_pass_and_removals_and_renames_do_not() {
    use serde_json::json;
    let released = json!({"all": [{"kind": "a", "message": "old", "node": null}]});
    for pinned in [Pinned::Everything, Pinned::Keys(&["kind"])] {
        let passes = |item: Value| missing(&released, &json!({"all": [item]}), pinned).is_empty();
        assert!(passes(json!({"kind": "a", "message": "new", "node": null, "more": 1})));
        assert!(!passes(json!({"kind": "b", "message": "old", "node": null})));
        assert!(!passes(json!({"kind": "a", "message": 1, "node": null})));
        assert!(!passes(json!({"kind": "a", "message": "old"})));
    }
}
