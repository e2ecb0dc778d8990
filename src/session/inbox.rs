//! The inbox: a ConfigMap in which each watcher has one entry with its requests to the driver.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};

use super::partner_requests::Request;
use crate::{
    cluster::{LEASE_SECONDS, StateConfigMaps, names::INBOX},
    fleet::Person,
};

/// The key of the only entry that does not belong to a watcher. The plan step that held the lease
/// last publishes its `StepReport` there.
pub const STEP_REPORT: &str = "plan-step";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InboxEntry {
    pub person: Person,
    /// The time on the watcher's clock. Clocks may differ, so readers use it only to notice that
    /// the entry was written again.
    pub seen: Timestamp,
    /// The lease term that the requests are meant for, so that a later driver does not handle them
    /// again.
    pub term: i32,
    /// The most recent requests, each with its sequence number.
    #[serde(deserialize_with = "known_requests")]
    pub requests: Vec<(u32, Request)>,
}

/// Picks out the requests that the driver of one lease term has not handled yet.
pub struct NewRequests {
    term: i32,
    /// The number of the last handled request, for each watcher's entry.
    handled: BTreeMap<String, u32>,
}

impl NewRequests {
    pub fn for_term(term: i32) -> Self {
        Self { term, handled: BTreeMap::new() }
    }

    /// Returns each request once, however often it is read.
    pub fn take(&mut self, config_maps: &StateConfigMaps) -> Vec<(Request, Person)> {
        let mut requests = Vec::new();
        for (key, entry) in read(config_maps).filter(|(_, each)| each.term == self.term) {
            let handled = self.handled.entry(key.clone()).or_default();
            for (number, request) in entry.requests {
                if number > *handled {
                    *handled = number;
                    requests.push((request, entry.person.clone()));
                }
            }
        }
        requests
    }
}

/// Returns the watchers' entries. An entry that cannot be parsed is ignored: it comes from another
/// version, or not from rollcage.
fn read(config_maps: &StateConfigMaps) -> impl Iterator<Item = (&String, InboxEntry)> {
    let entries = config_maps.get(INBOX).into_iter().flat_map(|inbox| &inbox.entries);
    let of_watchers = entries.filter(|(key, _)| *key != STEP_REPORT);
    of_watchers.filter_map(|(key, json)| Some((key, serde_json::from_str(json).ok()?)))
}

/// Skips requests that only a newer version understands, so that a pause in the same entry still
/// works.
fn known_requests<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<(u32, Request)>, D::Error> {
    let all = Vec::<serde_json::Value>::deserialize(from)?;
    Ok(all.into_iter().filter_map(|each| serde_json::from_value(each).ok()).collect())
}

/// Tracks who is watching. A watcher counts as present while its entry keeps changing, as timed by
/// this computer's clock.
#[derive(Default)]
pub struct Watchers {
    has_looked: bool,
    entries: BTreeMap<String, Sighting>,
}

struct Sighting {
    text: String,
    since: Timestamp,
    /// `None` until this process has seen the entry change. An entry that was already there at the
    /// first read may be days old.
    person: Option<Person>,
}

impl Sighting {
    fn is_recent(&self, now: Timestamp) -> bool {
        now.duration_since(self.since).as_secs() < i64::from(LEASE_SECONDS)
    }
}

impl Watchers {
    pub fn observe(&mut self, config_maps: &StateConfigMaps, now: Timestamp) {
        let entries = config_maps.get(INBOX).map(|inbox| &inbox.entries);
        self.entries.retain(|key, known| entries.and_then(|all| all.get(key)) == Some(&known.text));
        for (key, text) in entries.into_iter().flatten() {
            if key != STEP_REPORT && !self.entries.contains_key(key) {
                let entry = serde_json::from_str::<InboxEntry>(text).ok();
                let person = entry.filter(|_| self.has_looked).map(|each| each.person);
                self.entries
                    .insert(key.clone(), Sighting { text: text.clone(), since: now, person });
            }
        }
        self.has_looked = true;
    }

    pub fn present(&self, now: Timestamp) -> Vec<Person> {
        let recent = self.entries.values().filter(|each| each.is_recent(now));
        recent.filter_map(|each| each.person.clone()).collect()
    }

    /// Returns the keys of the entries that their watchers no longer update.
    pub fn abandoned(&self, now: Timestamp) -> Vec<String> {
        let old = self.entries.iter().filter(|(_, each)| !each.is_recent(now));
        old.map(|(key, _)| key.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_request_does_not_hide_a_pause() {
        let entry = r#"{"person":"a","seen":"2026-01-01T00:00:00Z","term":1,"requests":[[1,{"slow":2}],[2,"pause"]]}"#;
        assert_eq!(
            serde_json::from_str::<InboxEntry>(entry).unwrap().requests,
            [(2, Request::Pause)]
        );
    }
}
