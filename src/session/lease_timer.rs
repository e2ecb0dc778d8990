//! How long a lease has gone without renewal, measured on our own clock.
//!
//! The times in a Lease come from its holder's clock. Set against ours, they would make a live
//! driver look dead to any machine whose clock is ahead.

use jiff::{SignedDuration, Timestamp};

use crate::cluster::{LEASE_SECONDS, Lease};

/// The lease as it was last seen, and when we first saw it so.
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

    /// When the holder took the lease, at the latest, by our clock.
    pub fn held_since(&self) -> Option<Timestamp> {
        let (lease, seen) = self.0.as_ref()?;
        seen.checked_sub(lease.renewed.duration_since(lease.acquired)).ok()
    }
}
