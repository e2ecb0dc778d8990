//! The clock: either real time, or simulated time that runs at a chosen speed.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use tokio::{sync::Notify, time::Instant};

#[derive(Clone, Debug)]
pub enum Clock {
    /// The wall clock. Unlike a monotonic clock, it keeps counting while a laptop is asleep.
    Wall,
    /// Simulated time. All clones share the same time and speed.
    Scaled(Arc<ScaledClock>),
}

#[derive(Debug)]
pub struct ScaledClock {
    setting: Mutex<Setting>,
    /// Wakes sleeping tasks when the setting changes. Unlike a watch channel, `Notify` wakes them
    /// in a fixed order, so a run with the same seed repeats exactly.
    changed: Notify,
}

impl ScaledClock {
    fn setting(&self) -> MutexGuard<'_, Setting> {
        self.setting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Clone, Copy, Debug)]
struct Setting {
    origin: Instant,
    start: Timestamp,
    speed: f64,
}

impl Setting {
    fn now(&self) -> Timestamp {
        self.start + self.origin.elapsed().mul_f64(self.speed)
    }
}

impl Clock {
    pub fn scaled(start: Timestamp, speed: f64) -> Self {
        let setting = Mutex::new(Setting { origin: Instant::now(), start, speed });
        Self::Scaled(Arc::new(ScaledClock { setting, changed: Notify::new() }))
    }

    pub fn now(&self) -> Timestamp {
        match self {
            Self::Wall => Timestamp::now(),
            Self::Scaled(clock) => clock.setting().now(),
        }
    }

    /// Returns the speed of a scaled clock, or `None` for the wall clock.
    pub fn speed(&self) -> Option<f64> {
        if let Self::Scaled(clock) = self { Some(clock.setting().speed) } else { None }
    }

    /// Changes the speed. Sleeps that are in progress continue at the new speed.
    pub fn set_speed(&self, speed: f64) {
        self.set(self.now(), speed);
    }

    /// Sets the time and the speed. The wall clock ignores this.
    pub fn set(&self, start: Timestamp, speed: f64) {
        if let Self::Scaled(clock) = self {
            *clock.setting() = Setting { origin: Instant::now(), start, speed };
            clock.changed.notify_waiters();
        }
    }

    pub async fn sleep(&self, mut left: SignedDuration) {
        let real_sleep = |left: SignedDuration, speed| {
            let real = Duration::try_from(left).unwrap_or_default().div_f64(speed);
            tokio::time::sleep(real.max(Duration::from_millis(1)))
        };
        let Self::Scaled(clock) = self else { return real_sleep(left, 1.0).await };
        loop {
            let changed = clock.changed.notified();
            let (from, speed) = (self.now(), clock.setting().speed);
            tokio::select! {
                biased;
                () = real_sleep(left, speed) => return,
                () = changed => left -= self.now().duration_since(from),
            }
        }
    }

    pub async fn sleep_until(&self, time: Timestamp) {
        self.sleep(time.duration_since(self.now())).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_new_speed_shortens_a_sleep_and_makes_no_jump() {
        let (clock, began) = (Clock::scaled(Timestamp::UNIX_EPOCH, 1.0), Instant::now());
        let hurry = async {
            tokio::time::sleep(Duration::from_secs(20)).await;
            clock.set_speed(10.0);
            assert_eq!(clock.now().as_second(), 20);
        };
        tokio::join!(clock.sleep(SignedDuration::from_secs(100)), hurry);
        assert_eq!((began.elapsed().as_secs(), clock.now().as_second()), (28, 100));
    }
}
