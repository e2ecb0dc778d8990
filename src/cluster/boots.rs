//! The ConfigMap that records what each machine last booted from.

use super::StateConfigMap;
use crate::fleet::{BootRecord, Boots, InstanceId};

pub const BOOTS: &str = "rollcage-booted";

/// Returns a machine's key. ConfigMap keys cannot contain `@`, so it is replaced with `..`. This
/// can be reversed, because the `vmId` that follows contains no dot.
fn key(instance: &InstanceId) -> String {
    instance.as_ref().replace('@', "..")
}

pub fn read_boots(config_map: Option<&StateConfigMap>) -> Boots {
    // Treat an unreadable record as awaiting a reimage, so that it is not mistaken for a finished
    // one.
    let doubtful = || BootRecord { awaits_reimage: true, ..BootRecord::default() };
    let entries = config_map.into_iter().flat_map(|config_map| &config_map.entries);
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
    found: Option<StateConfigMap>,
    instance: &InstanceId,
    record: Option<&BootRecord>,
) -> StateConfigMap {
    let mut config_map =
        found.unwrap_or(StateConfigMap { name: BOOTS.to_owned(), ..StateConfigMap::default() });
    match record.and_then(|record| serde_json::to_string(record).ok()) {
        Some(text) => config_map.entries.insert(key(instance), text),
        None => config_map.entries.remove(&key(instance)),
    };
    config_map
}
