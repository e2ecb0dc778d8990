//! The clock: either real time, or simulated time that runs at a chosen speed.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use tokio::{sync::Notify, time::Instant};

/// The most that a paced clock moves while no task runs. It is far shorter than the lease.
const LONGEST_STEP: Duration = Duration::from_secs(1);
const STEP_EVERY: SignedDuration = SignedDuration::from_millis(250);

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
    fn new(start: Timestamp, speed: f64, limit: Duration) -> Arc<Self> {
        let setting = Mutex::new(Setting { origin: Instant::now(), start, speed, limit });
        Arc::new(Self { setting, changed: Notify::new() })
    }

    fn setting(&self) -> MutexGuard<'_, Setting> {
        self.setting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sleeps for as long as `length` takes at the current speed. Returns false if the setting
    /// changes first.
    async fn sleep_unless_changed(&self, length: SignedDuration) -> bool {
        let changed = self.changed.notified();
        let speed = self.setting().speed;
        tokio::select! {
            biased;
            () = real_sleep(length, speed) => true,
            () = changed => false,
        }
    }
}

async fn real_sleep(length: SignedDuration, speed: f64) {
    let real = Duration::try_from(length).unwrap_or_default().div_f64(speed);
    tokio::time::sleep(real.max(Duration::from_millis(1))).await;
}

#[derive(Clone, Copy, Debug)]
struct Setting {
    origin: Instant,
    start: Timestamp,
    speed: f64,
    /// The time moves at most this far past `start`, until the next `step`.
    limit: Duration,
}

impl Setting {
    fn at(&self, instant: Instant) -> Timestamp {
        self.start + (instant - self.origin).mul_f64(self.speed).min(self.limit)
    }

    /// Moves `start` up to the current time.
    fn step(&mut self) {
        let origin = Instant::now();
        (self.start, self.origin) = (self.at(origin), origin);
    }
}

impl Clock {
    #[cfg(test)]
    pub fn scaled(start: Timestamp, speed: f64) -> Self {
        Self::Scaled(ScaledClock::new(start, speed, Duration::MAX))
    }

    /// Returns a simulated clock that waits whenever the runtime's tasks cannot run.
    ///
    /// Otherwise a process that is suspended, or that waits for a busy processor, would find its
    /// lease expired. At 200 times real speed, that takes 50 ms. The runtime must have only one
    /// worker, or the clock could go on while another worker waits.
    pub fn paced(start: Timestamp, speed: f64) -> Self {
        let scaled = ScaledClock::new(start, speed, LONGEST_STEP);
        let clock = Self::Scaled(scaled.clone());
        tokio::spawn(async move {
            loop {
                scaled.setting().step();
                // `Clock::sleep` could hang here: once the time is at its limit, only this task
                // moves it on.
                scaled.sleep_unless_changed(STEP_EVERY).await;
            }
        });
        clock
    }

    pub fn now(&self) -> Timestamp {
        match self {
            Self::Wall => Timestamp::now(),
            Self::Scaled(clock) => clock.setting().at(Instant::now()),
        }
    }

    /// Returns the speed of a scaled clock, or `None` for the wall clock.
    pub fn speed(&self) -> Option<f64> {
        if let Self::Scaled(clock) = self { Some(clock.setting().speed) } else { None }
    }

    /// Changes the speed. Sleeps that are in progress continue at the new speed.
    pub fn set_speed(&self, speed: f64) {
        self.change(|setting| setting.speed = speed);
    }

    /// Sets the time and the speed. The wall clock ignores this.
    #[cfg(test)]
    pub fn set(&self, start: Timestamp, speed: f64) {
        self.change(|setting| (setting.start, setting.speed) = (start, speed));
    }

    fn change(&self, change: impl FnOnce(&mut Setting)) {
        if let Self::Scaled(clock) = self {
            let mut setting = clock.setting();
            setting.step();
            change(&mut setting);
            clock.changed.notify_waiters();
        }
    }

    pub async fn sleep(&self, mut left: SignedDuration) {
        let Self::Scaled(clock) = self else { return real_sleep(left, 1.0).await };
        let mut last = self.now();
        loop {
            let has_slept = clock.sleep_unless_changed(left).await;
            // A paced clock may have waited meanwhile, so some time can be left after a whole sleep.
            let now = self.now();
            (left, last) = (left - now.duration_since(last), now);
            if has_slept && !left.is_positive() {
                return;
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

    #[tokio::test(start_paused = true)]
    async fn a_paced_clock_keeps_its_speed_but_leaves_out_the_time_in_which_no_task_ran() {
        let (clock, began) = (Clock::paced(Timestamp::UNIX_EPOCH, 10.0), Instant::now());
        // `advance` moves the real time at once, as a suspended process sees it.
        let suspend = async {
            tokio::time::sleep(Duration::from_secs(2)).await;
            tokio::time::advance(Duration::from_secs(60)).await;
            assert!((20..=21).contains(&clock.now().as_second()), "{}", clock.now());
        };
        tokio::join!(clock.sleep(SignedDuration::from_secs(100)), suspend);
        assert_eq!((began.elapsed().as_secs(), clock.now().as_second()), (69, 100));
    }
}
