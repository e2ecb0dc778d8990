//! Released journals open, are written back byte for byte, and add up to the same states.

use serde_json::{Value, json};

use super::fixture;
use crate::{
    journal::{JournalState, Log},
    plan::Progress,
    roll::{Record, Report, Roll},
};

/// Writes the journal's events to a new journal, which must come out the same. Calls `each` after
/// every record, with the state and the records so far.
fn rewrite<S: JournalState>(name: &str, mut each: impl FnMut(&S, &[Record<S::Event>])) {
    let text = fixture(name);
    let released = Log::<S>::read(name, text.as_bytes()).unwrap().unwrap();
    let (mut rewritten, mut records) = (Log::<S>::default(), Vec::new());
    let append = |record: Record<S::Event>, _| {
        records.push(rewritten.append(record.event, record.at).0);
        each(rewritten.state(), &records);
    };
    released.replay(append).unwrap();
    assert_same_lines(name, rewritten.text());
}

#[track_caller]
fn assert_same_lines(name: &str, now: &str) {
    let released = fixture(name);
    for (released, now) in released.lines().zip(now.lines()) {
        assert_eq!(now, released, "{name}");
    }
    assert_eq!(now.lines().count(), released.lines().count(), "{name}");
}

/// A line for each change of state, which begins with the number of the record that made it.
#[derive(Default)]
struct History {
    text: String,
    last: Value,
}

impl History {
    fn add(&mut self, seq: usize, state: Value) {
        if state != self.last {
            self.text += &format!("{seq} {state}\n");
            self.last = state;
        }
    }
}

fn columns(rows: &Value, keys: &[&str]) -> Value {
    let row = |row: &Value| keys.iter().map(|key| row[key].clone()).collect::<Value>();
    rows.as_array().unwrap().iter().map(row).collect()
}

#[test]
fn roll_journals_replay_through_the_same_states() {
    for name in ["every-event", "aws-surge", "azure-reimage", "aks-pool", "work-left"] {
        let mut history = History::default();
        rewrite::<Roll>(&format!("rolls/{name}.jsonl"), |roll, records| {
            // The keys of `report -o json`, without its sentences.
            let report = json!(Report::of(roll, records));
            let state = json!([
                report["outcome"],
                [report["done"], report["total"]],
                columns(&report["machines"], &["result", "replacement", "podsEvicted"]),
                columns(&report["left"], &["instance"]),
                report["inPlace"] != json!([]),
            ]);
            history.add(records.len(), state);
        });
        assert_same_lines(&format!("rolls/{name}.states"), &history.text);
    }
}

#[test]
fn a_plan_journal_replays_through_the_same_states() {
    let mut history = History::default();
    rewrite::<Progress>("plan/every-event.jsonl", |progress, records| {
        // As the next run's journal would store it, without its sentences.
        let progress = json!(progress);
        let step = |pair: &Value| {
            let (status, attempt) = (&pair[1], &pair[1]["attempt"]);
            let kept = ["state", "hash", "began", "hadSecrets", "serves"].map(|key| &status[key]);
            json!([pair[0]["type"], kept, attempt["stage"], attempt["future"]["url"]])
        };
        let steps: Vec<_> = progress["steps"].as_array().unwrap().iter().map(step).collect();
        let autoscalers = columns(&progress["autoscalers"], &["address", "owed"]);
        history.add(records.len(), json!([steps, autoscalers]));
    });
    assert_same_lines("plan/every-event.states", &history.text);
}
