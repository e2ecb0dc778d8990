//! Notices launches that have failed. Karpenter deletes such a claim, so only memory and Events show
//! what happened to it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::objects::{Claim, REPLACES};
use crate::fleet::{Activity, Group, LaunchFailure};

#[derive(Default)]
pub struct Launches {
    /// The claims that rollcage has created and that are not initialized yet, by name.
    starting: BTreeMap<String, Launch>,
    /// The last failure in each pool.
    failures: BTreeMap<String, LaunchFailure>,
}

pub struct Launch {
    pool: String,
    progress: String,
    /// A list that began before this may not have the claim.
    known_since: Timestamp,
}

impl Launches {
    pub fn begin(&mut self, name: &str, pool: &str, progress: String) {
        let launch = Launch { pool: pool.to_owned(), progress, known_since: Timestamp::now() };
        self.starting.insert(name.to_owned(), launch);
    }

    /// Call it when rollcage itself has deleted the claim.
    pub fn forget(&mut self, name: &str) {
        self.starting.remove(name);
    }

    /// Returns the launches that have failed since the last call, by the names of their claims.
    pub fn take_failed(
        &mut self,
        claims: &[Arc<Claim>],
        list_began: Timestamp,
    ) -> Vec<(String, Launch)> {
        for claim in
            claims.iter().filter(|it| it.annotation(REPLACES).is_some() && !it.is_deleting())
        {
            let pool = claim.pool().unwrap_or_default();
            if !claim.is_initialized() {
                self.begin(claim.name(), pool, claim.progress());
            } else if self.starting.remove(claim.name()).is_some() {
                self.failures.remove(pool);
            }
        }
        self.starting.extract_if(.., |_, launch| launch.known_since < list_began).collect()
    }

    pub fn note_failure(&mut self, name: &str, launch: Launch, events: &[(String, Activity)]) {
        let message = match last_warning(events, |claim| claim == name) {
            Some(event) => event.text.clone(),
            None => format!(
                "NodeClaim {name} was deleted after it had reached {}. Karpenter does that if the node class is not Ready, or the Node does not register in time.",
                launch.progress
            ),
        };
        self.failures.insert(launch.pool, LaunchFailure { at: Timestamp::now(), message });
    }

    pub fn failure_in(&self, pool: &str) -> Option<LaunchFailure> {
        self.failures.get(pool).cloned()
    }
}

/// A static pool creates its own claims, and one with no capacity is gone before a read can show it.
pub fn failure_of_static(group: &Group, events: &[(String, Activity)]) -> Option<LaunchFailure> {
    let members: BTreeSet<_> = group.members().map(|each| each.id.name()).collect();
    let is_lost =
        |claim: &str| pool_of(claim) == group.short_id.as_deref() && !members.contains(claim);
    let event =
        last_warning(events, is_lost).filter(|it| it.text.starts_with("InsufficientCapacity"))?;
    Some(LaunchFailure { at: event.at, message: event.text.clone() })
}

/// A claim is named after its pool.
pub fn pool_of(claim: &str) -> Option<&str> {
    claim.rsplit_once('-').map(|(pool, _)| pool)
}

fn last_warning(
    events: &[(String, Activity)],
    is_meant: impl Fn(&str) -> bool,
) -> Option<&Activity> {
    let warnings = events.iter().filter(|(claim, event)| event.is_trouble && is_meant(claim));
    warnings.map(|(_, event)| event).max()
}
