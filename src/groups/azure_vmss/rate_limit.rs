//! Keeps reads within Azure Compute's rate limit for one scale set: a burst of 30, then 10 a
//! minute.

use std::time::Duration;

use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until},
};

/// `BURST` and `INTERVAL` stay below the limit, because the cloud provider and the autoscaler share
/// it.
const BURST: u32 = 15;
const INTERVAL: Duration = Duration::from_millis(7500);

/// A rate limiter. It stores the time at which the reads so far would be done at one per
/// `INTERVAL`. Reads may run ahead of that time by up to `BURST` reads.
pub struct RateLimit(Mutex<Instant>);

impl RateLimit {
    pub fn new() -> Self {
        Self(Mutex::new(Instant::now()))
    }

    pub async fn await_turn(&self) {
        let mut done_at = self.0.lock().await;
        *done_at = (*done_at).max(Instant::now()) + INTERVAL;
        if let Some(turn) = done_at.checked_sub(INTERVAL * BURST) {
            sleep_until(turn).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn ceaseless_reads_stay_inside_the_limit() {
        let (limit, start) = (RateLimit::new(), Instant::now());
        for reads in 1..=200 {
            limit.await_turn().await;
            assert!(reads <= 30 + start.elapsed().as_secs() / 6, "read {reads}");
            assert_eq!(start.elapsed().is_zero(), reads <= BURST.into());
        }
    }
}
