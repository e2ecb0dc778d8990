//! Refusing writes to scale sets that AKS manages, or whose machines Azure would then upgrade by
//! itself.

use serde_json::Value;

use super::tag;
use crate::{
    cloud::{
        AKS_POOL_TAG,
        json::{JsonFields, upgrades_itself},
    },
    plan::{AzureErrorKind, Setup, StepError, json::merged},
};

pub struct ModelChange<'a> {
    pub changes_model: bool,
    /// The parts of the upgrade policy that the same write sets.
    pub policy: &'a Value,
}

/// Fails if the scale set belongs to AKS, or if the write would make Azure upgrade its machines.
/// `--allow-managed` turns this check off.
pub fn check(
    setup: &Setup,
    name: &str,
    live: &Value,
    change: ModelChange,
) -> Result<(), StepError> {
    let before = &live["properties"]["upgradePolicy"];
    let [old, new] = [before, change.policy].map(|policy| policy.as_object().cloned());
    let after = Value::from(merged(old, new));
    // Azure upgrades machines that are already outdated as soon as the policy allows it, even if
    // the model does not change.
    let starts_upgrade = upgrades_itself(&after)
        && (change.changes_model || !upgrades_itself(before))
        && live.number("/sku/capacity") != Some(0);
    let why = match tag(live, AKS_POOL_TAG) {
        _ if setup.allow_managed => return Ok(()),
        Some(pool) => format!(
            "{name} belongs to the AKS pool {pool}, and AKS does not support changing a pool's scale set directly. Change the pool instead"
        ),
        None if starts_upgrade => {
            let policy = match after.text("/mode").filter(|_| !after.has_word("/mode", "Manual")) {
                Some(mode) => format!("the upgrade policy {mode}"),
                None => "automatic OS upgrades".to_owned(),
            };
            format!(
                "with {policy}, Azure would restart or reimage the machines of {name} with no drain. Set its `upgradePolicy` to Manual, with no automatic OS upgrades"
            )
        }
        None => return Ok(()),
    };
    Err(AzureErrorKind::InvalidSetting
        .because(format!("{why}. Or pass --allow-managed. Nothing was written.")))
}
