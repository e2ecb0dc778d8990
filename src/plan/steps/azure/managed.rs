//! Scale sets that Azure or AKS would act on by itself after a write of ours.

use serde_json::Value;

use super::patch::tag;
use crate::{
    cloud::{
        AKS_POOL_TAG,
        json::{Lenient, upgrades_itself},
    },
    plan::{AzureErrorKind, Setup, StepError, cluster_spec::merged},
};

pub struct ModelChange<'a> {
    pub changes_model: bool,
    /// The parts of the upgrade policy that the same write sets.
    pub policy: &'a Value,
}

/// Fails, without `--allow-managed`, if the write would hand the machines of `live` to another.
pub fn check(
    setup: &Setup,
    name: &str,
    live: &Value,
    change: ModelChange,
) -> Result<(), StepError> {
    let before = &live["properties"]["upgradePolicy"];
    let [old, new] = [before, change.policy].map(|policy| policy.as_object().cloned());
    let after = Value::from(merged(old, new));
    // Machines that are outdated already are upgraded as soon as the policy allows it.
    let starts_upgrade = upgrades_itself(&after)
        && (change.changes_model || !upgrades_itself(before))
        && live.number("/sku/capacity") != Some(0);
    let why = match tag(live, AKS_POOL_TAG) {
        _ if setup.allow_managed => return Ok(()),
        Some(pool) => format!(
            "{name} belongs to the AKS pool {pool}, and AKS supports no change to its set. Change the pool instead"
        ),
        None if starts_upgrade => {
            let policy = match after.text("/mode").filter(|_| !after.says("/mode", "Manual")) {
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
        .because(format!("{why}; or pass --allow-managed. Nothing was written.")))
}
