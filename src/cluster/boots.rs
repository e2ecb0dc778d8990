//! The ConfigMap that says what each machine last booted.

use super::Document;
use crate::fleet::{BootRecord, Boots, InstanceId};

pub const BOOTS: &str = "rollcage-booted";

/// A ConfigMap's keys cannot hold an `@`, and a `vmId` has no dot.
fn key(instance: &InstanceId) -> String {
    instance.as_ref().replace('@', "..")
}

pub fn read_boots(document: Option<&Document>) -> Boots {
    // A record that cannot be read must not pass for a finished reimage.
    let doubtful = || BootRecord { awaits_reimage: true, ..BootRecord::default() };
    let entries = document.into_iter().flat_map(|document| &document.entries);
    entries
        .map(|(key, text)| {
            let id = key
                .rsplit_once("..")
                .map_or(key.as_str().into(), |(name, vm)| InstanceId::of_vm(name, vm));
            (id, serde_json::from_str(text).unwrap_or_else(|_| doubtful()))
        })
        .collect()
}

pub fn with_boot(
    found: Option<Document>,
    instance: &InstanceId,
    record: Option<&BootRecord>,
) -> Document {
    let mut document = found.unwrap_or(Document { name: BOOTS.to_owned(), ..Document::default() });
    match record.and_then(|record| serde_json::to_string(record).ok()) {
        Some(text) => document.entries.insert(key(instance), text),
        None => document.entries.remove(&key(instance)),
    };
    document
}
