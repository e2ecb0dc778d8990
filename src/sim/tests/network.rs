//! Decides which calls fail or are slow. All processes of one test share it.

use std::{sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};

use crate::{
    fleet::{BackendId, Group},
    permit::REQUEST_DEADLINE,
};

/// The longest time for which reads of the cloud may not show a write.
const MOST_HIDDEN_MILLIS: i64 = 10_000;

pub struct Network {
    pub rng: fastrand::Rng,
    pub rates: Rates,
    /// The number of requests that have been sent and have not taken effect yet.
    pub under_way: usize,
    /// Counts the running calls that change the cloud. Each of them holds a clone.
    pub cloud_calls: Arc<()>,
    /// A backend that is unreachable, and the time at which it recovers.
    pub outage: Option<(BackendId, Timestamp)>,
    /// The API server's processor time for one direct read. Concurrent reads share the processor.
    pub direct_read_cost: Duration,
    /// Counts the running direct reads. Each of them holds a clone.
    pub direct_reads: Arc<()>,
    hidden: Vec<Hidden>,
}

/// The probability of each kind of fault, per call.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rates {
    pub fault: f64,
    pub slow: f64,
    pub late: f64,
    pub trailing: f64,
    /// The probability that the process freezes between a decision and its request.
    pub freeze: f64,
}

/// The state of a group before a recent write. Reads return this state until `until`.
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
            direct_read_cost: Duration::ZERO,
            direct_reads: Arc::default(),
            hidden: Vec::new(),
        }
    }

    pub fn is_in_a_cloud_call(&self) -> bool {
        Arc::strong_count(&self.cloud_calls) > 1
    }

    fn chance(&mut self, rate: f64) -> bool {
        rate > 0.0 && self.rng.f64() < rate
    }

    pub fn draws_fault(&mut self, weight: f64) -> bool {
        self.chance(self.rates.fault * weight)
    }

    pub fn freezes_the_sender(&mut self, weight: f64) -> bool {
        self.chance(self.rates.freeze * weight)
    }

    pub fn latency(&mut self) -> Duration {
        Duration::from_millis(self.rng.u64(1..30))
    }

    /// Sometimes returns a delay for a call. Each range falls between two of rollcage's timeouts,
    /// and the last range exceeds all of them.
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

    /// Sometimes returns a delay between sending a write and its taking effect.
    pub fn lateness(&mut self, weight: f64) -> Option<Duration> {
        let most = REQUEST_DEADLINE.as_millis() as u64;
        self.chance(self.rates.late * weight)
            .then(|| Duration::from_millis(self.rng.u64(200..=most)))
    }

    /// Call this just before a write takes effect. It may hide the write from reads for a while.
    pub fn hide(&mut self, before: impl FnOnce() -> Group, now: Timestamp) {
        if self.chance(self.rates.trailing) {
            let until = now + SignedDuration::from_millis(self.rng.i64(500..MOST_HIDDEN_MILLIS));
            self.hidden.push(Hidden { group: before(), as_of: now, until });
        }
    }

    /// If a recent write is hidden, replaces `group` with its older state. Returns the time of the
    /// data.
    pub fn make_stale(&mut self, group: &mut Group, now: Timestamp) -> Timestamp {
        self.hidden.retain(|each| now < each.until);
        let Some(hidden) = self.hidden.iter().find(|each| each.group.id == group.id) else {
            return now;
        };
        *group = hidden.group.clone();
        hidden.as_of
    }
}
