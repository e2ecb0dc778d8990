//! The time, real or sped up.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::{sync::watch, time::Instant};

#[derive(Clone, Debug)]
pub enum Clock {
    /// The wall clock: unlike a monotonic one, it counts the time that a laptop slept.
    Wall,
    /// Its clones share one speed.
    Scaled(watch::Sender<Dial>),
}

#[derive(Clone, Copy, Debug)]
pub struct Dial {
    origin: Instant,
    start: Timestamp,
    speed: f64,
}

impl Dial {
    fn now(&self) -> Timestamp {
        self.start + self.origin.elapsed().mul_f64(self.speed)
    }
}

impl Clock {
    pub fn scaled(start: Timestamp, speed: f64) -> Self {
        Self::Scaled(watch::Sender::new(Dial { origin: Instant::now(), start, speed }))
    }

    pub fn now(&self) -> Timestamp {
        match self {
            Self::Wall => Timestamp::now(),
            Self::Scaled(dial) => dial.borrow().now(),
        }
    }

    /// `None` for the wall clock.
    pub fn speed(&self) -> Option<f64> {
        if let Self::Scaled(dial) = self { Some(dial.borrow().speed) } else { None }
    }

    /// Also moves the end of every sleep that is under way.
    pub fn set_speed(&self, speed: f64) {
        if let Self::Scaled(dial) = self {
            dial.send_modify(|dial| {
                *dial = Dial { origin: Instant::now(), start: dial.now(), speed }
            });
        }
    }

    pub async fn sleep(&self, mut left: SignedDuration) {
        let nap = |left: SignedDuration, speed| {
            let real = Duration::try_from(left).unwrap_or_default().div_f64(speed);
            tokio::time::sleep(real.max(Duration::from_millis(1)))
        };
        let Self::Scaled(dial) = self else { return nap(left, 1.0).await };
        let mut turns = dial.subscribe();
        loop {
            let (from, speed) = (self.now(), turns.borrow_and_update().speed);
            tokio::select! {
                biased;
                () = nap(left, speed) => return,
                _ = turns.changed() => left -= self.now().duration_since(from),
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
