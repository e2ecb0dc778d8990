//! Measures how long a lease has gone without renewal, on this computer's clock.
//!
//! The times in a Lease come from its holder's clock. If they were compared with the local time, a
//! running driver would look dead to any computer whose clock is ahead.

use jiff::{SignedDuration, Timestamp};

use crate::cluster::{LEASE_SECONDS, Lease};

/// The latest state of the lease, and the local time at which that state was first seen.
#[derive(Clone, Debug, Default)]
pub struct LeaseTimer(Option<(Lease, Timestamp)>);

impl LeaseTimer {
    /// Returns whether the lease has changed.
    pub fn observe(&mut self, lease: Option<&Lease>, now: Timestamp) -> bool {
        let has_changed = self.0.as_ref().map(|(seen, _)| seen) != lease;
        if has_changed {
            self.0 = lease.map(|lease| (lease.clone(), now));
        }
        has_changed
    }

    pub fn silence(&self, now: Timestamp) -> SignedDuration {
        self.0.as_ref().map_or(SignedDuration::ZERO, |(_, since)| now.duration_since(*since))
    }

    pub fn has_run_out(&self, now: Timestamp) -> bool {
        self.silence(now).as_secs() >= i64::from(LEASE_SECONDS)
    }

    /// Returns the latest local time at which the holder can have taken the lease.
    pub fn held_since(&self) -> Option<Timestamp> {
        let (lease, seen) = self.0.as_ref()?;
        seen.checked_sub(lease.renewed.duration_since(lease.acquired)).ok()
    }
}
