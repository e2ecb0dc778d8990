//! The time, real or sped up.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;

#[derive(Clone, Copy, Debug)]
pub enum Clock {
    /// The wall clock: unlike a monotonic one, it counts the time that a laptop slept.
    Wall,
    Scaled {
        origin: Instant,
        start: Timestamp,
        speed: f64,
    },
}

impl Clock {
    pub fn scaled(start: Timestamp, speed: f64) -> Self {
        Self::Scaled { origin: Instant::now(), start, speed }
    }

    pub fn now(self) -> Timestamp {
        match self {
            Self::Wall => Timestamp::now(),
            Self::Scaled { origin, start, speed } => start + origin.elapsed().mul_f64(speed),
        }
    }

    pub async fn sleep(self, duration: SignedDuration) {
        let duration = Duration::try_from(duration).unwrap_or_default();
        let speed = if let Self::Scaled { speed, .. } = self { speed } else { 1.0 };
        tokio::time::sleep(duration.div_f64(speed).max(Duration::from_millis(1))).await;
    }

    pub async fn sleep_until(self, time: Timestamp) {
        self.sleep(time.duration_since(self.now())).await;
    }
}
