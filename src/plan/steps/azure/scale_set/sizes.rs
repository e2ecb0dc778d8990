//! Checking that a VM size supports what a scale set needs.

use serde_json::Value;

use crate::cloud::json::{JsonFields, capability};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unsuitable {
    #[error("is not offered in {0}")]
    NotInRegion(String),
    #[error("has fewer than the 2 vCPUs that a Node needs")]
    TooFewCores,
    #[error("has less than the 2 GiB of memory that a Node needs")]
    TooLittleMemory,
    #[error("does not support an ephemeral OS disk")]
    NoEphemeralDisk,
    #[error("does not support encryption at host")]
    NoEncryptionAtHost,
    #[error("does not support ultra disks in {0}")]
    NoUltraDisks(String),
    #[error("is not offered in zone {0}")]
    NotInZone(String),
}

fn texts<'a>(value: &'a Value, pointer: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    value.items(pointer).iter().filter_map(Value::as_str)
}

/// `sku` is `None` if the region does not list the size.
pub fn check(sku: Option<&Value>, set: &Value) -> Result<(), Unsuitable> {
    let (location, profile) =
        (set.text("/location").unwrap_or_default(), &set["properties"]["virtualMachineProfile"]);
    let restrictions = sku.map_or(&[][..], |sku| sku.items("/restrictions"));
    let sku = sku.filter(|_| !restrictions.iter().any(|each| each.has_word("/type", "Location")));
    let sku = sku.ok_or(Unsuitable::NotInRegion(location.to_owned()))?;
    let can =
        |of, what| capability(of, what).is_some_and(|answer| answer.eq_ignore_ascii_case("true"));
    let has_two = |what| {
        capability(sku, what)
            .and_then(|amount| amount.parse::<f64>().ok())
            .is_some_and(|amount| amount >= 2.0)
    };
    let zones: Vec<_> = texts(sku, "/locationInfo/0/zones").collect();
    let has_ultra = |zone: &&str| {
        let covers =
            |detail| texts(detail, "/name").chain(texts(detail, "/Name")).any(|each| each == *zone);
        sku.items("/locationInfo/0/zoneDetails")
            .iter()
            .any(|detail| covers(detail) && can(detail, "UltraSSDAvailable"))
    };
    let without_ultra = match zones.is_empty() {
        true => (!can(sku, "UltraSSDAvailable")).then(|| location.to_owned()),
        false => zones.iter().find(|zone| !has_ultra(zone)).map(|zone| format!("zone {zone}")),
    };
    let is_barred = |zone: &&str| {
        !zones.contains(zone)
            || restrictions
                .iter()
                .any(|each| texts(each, "/restrictionInfo/zones").any(|barred| barred == *zone))
    };
    let flaws = [
        (!has_two("vCPUs")).then_some(Unsuitable::TooFewCores),
        (!has_two("MemoryGB")).then_some(Unsuitable::TooLittleMemory),
        (profile.text("/storageProfile/osDisk/diffDiskSettings/option").is_some()
            && !can(sku, "EphemeralOSDiskSupported"))
        .then_some(Unsuitable::NoEphemeralDisk),
        (profile.flag("/securityProfile/encryptionAtHost") == Some(true)
            && !can(sku, "EncryptionAtHostSupported"))
        .then_some(Unsuitable::NoEncryptionAtHost),
        without_ultra
            .filter(|_| {
                set.flag("/properties/additionalCapabilities/ultraSSDEnabled") == Some(true)
            })
            .map(Unsuitable::NoUltraDisks),
        texts(set, "/zones").find(is_barred).map(|zone| Unsuitable::NotInZone(zone.to_owned())),
    ];
    flaws.into_iter().flatten().next().map_or(Ok(()), Err)
}
