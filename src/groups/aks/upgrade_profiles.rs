//! Caches the upgrade profiles of pools, because AKS allows only 60 such reads a minute for each
//! subscription.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};
use tokio::{sync::Mutex, time::Instant};

use crate::{
    cloud::{azure::optional, json::STATE},
    fleet::{Fault, Version},
};

const KEPT_FOR: Duration = Duration::from_secs(300);
/// When any of these fields changes, AKS offers different upgrades, so the profile is read again.
const POOL_FACTS: [&str; 4] = [
    STATE,
    "/properties/currentOrchestratorVersion",
    "/properties/nodeImageVersion",
    "/properties/osSKU",
];

struct Cached {
    at: Instant,
    facts: Value,
    profile: Value,
}

/// The cached profiles, by pool name.
#[derive(Default)]
pub struct UpgradeProfiles(Mutex<BTreeMap<String, Cached>>);

impl UpgradeProfiles {
    /// Returns the pool's upgrade profile. The inner error says why it cannot be read. Errors are
    /// not cached, so a newly granted role takes effect immediately.
    pub async fn of(
        &self,
        name: &str,
        pool: &Value,
        control_plane: Version,
        read: impl Future<Output = Result<Value, Fault>>,
    ) -> Result<Result<Value, String>, Fault> {
        let facts = json!([POOL_FACTS.map(|key| pool.pointer(key)), control_plane]);
        let mut all = self.0.lock().await;
        let is_current = |cached: &&Cached| cached.facts == facts && cached.at.elapsed() < KEPT_FOR;
        if let Some(cached) = all.get(name).filter(is_current) {
            return Ok(Ok(cached.profile.clone()));
        }
        Ok(optional(read.await)?.inspect(|profile| {
            all.insert(
                name.to_owned(),
                Cached { at: Instant::now(), facts, profile: profile.clone() },
            );
        }))
    }
}
