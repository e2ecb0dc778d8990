//! How badly calls go, for every process of one test.

use std::{sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};

use crate::{
    fleet::{BackendId, Group},
    permit::REQUEST_DEADLINE,
};

/// How long the cloud's reads may trail a write.
const MOST_TRAIL_MILLIS: i64 = 10_000;

pub struct Network {
    pub rng: fastrand::Rng,
    pub rates: Rates,
    /// Requests that have left and not landed.
    pub under_way: usize,
    /// Each call that changes the cloud holds a clone.
    pub cloud_calls: Arc<()>,
    /// A backend that refuses every call, and until when.
    pub outage: Option<(BackendId, Timestamp)>,
    hidden: Vec<Hidden>,
}

/// Each is a chance per call.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rates {
    pub fault: f64,
    pub slow: f64,
    pub late: f64,
    pub trailing: f64,
    /// The process freezes between its decision and the request.
    pub freeze: f64,
}

/// A group as it was before a write that reads do not show yet.
struct Hidden {
    group: Group,
    as_of: Timestamp,
    until: Timestamp,
}

impl Network {
    pub fn new(seed: u64) -> Self {
        let rng = fastrand::Rng::with_seed(seed);
        Self {
            rng,
            rates: Rates::default(),
            under_way: 0,
            cloud_calls: Arc::default(),
            outage: None,
            hidden: Vec::new(),
        }
    }

    pub fn is_in_a_cloud_call(&self) -> bool {
        Arc::strong_count(&self.cloud_calls) > 1
    }

    fn chance(&mut self, rate: f64) -> bool {
        rate > 0.0 && self.rng.f64() < rate
    }

    pub fn strikes(&mut self, weight: f64) -> bool {
        self.chance(self.rates.fault * weight)
    }

    pub fn freezes_the_sender(&mut self, weight: f64) -> bool {
        self.chance(self.rates.freeze * weight)
    }

    pub fn latency(&mut self) -> Duration {
        Duration::from_millis(self.rng.u64(1..30))
    }

    /// The ranges lie between the engine's deadlines, and the last is past them all.
    pub fn delay(&mut self, weight: f64) -> Option<Duration> {
        self.chance(self.rates.slow * weight).then(|| {
            Duration::from_millis(match self.rng.u8(..20) {
                0..6 => self.rng.u64(500..5_000),
                6..11 => self.rng.u64(5_000..10_000),
                11..16 => self.rng.u64(10_000..20_000),
                16..19 => self.rng.u64(20_000..45_000),
                _ => self.rng.u64(45_000..100_000),
            })
        })
    }

    /// How long after it left a write lands.
    pub fn lateness(&mut self, weight: f64) -> Option<Duration> {
        let most = REQUEST_DEADLINE.as_millis() as u64;
        self.chance(self.rates.late * weight)
            .then(|| Duration::from_millis(self.rng.u64(200..=most)))
    }

    /// Called just before a write lands. Reads may not show it for a while.
    pub fn hide(&mut self, before: impl FnOnce() -> Group, now: Timestamp) {
        if self.chance(self.rates.trailing) {
            let until = now + SignedDuration::from_millis(self.rng.i64(500..MOST_TRAIL_MILLIS));
            self.hidden.push(Hidden { group: before(), as_of: now, until });
        }
    }

    /// Turns a group into what a read shows, and says which moment that is.
    pub fn trail(&mut self, group: &mut Group, now: Timestamp) -> Timestamp {
        self.hidden.retain(|each| now < each.until);
        let Some(hidden) = self.hidden.iter().find(|each| each.group.id == group.id) else {
            return now;
        };
        *group = hidden.group.clone();
        hidden.as_of
    }
}
