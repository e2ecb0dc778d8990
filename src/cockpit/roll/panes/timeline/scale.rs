//! Converts times to columns of the timeline, and draws the time axis.

use jiff::{SignedDuration, Timestamp, tz::TimeZone};

const TICK_SPACING: i64 = 11;
const TICK_SECONDS: [i64; 12] =
    [10, 30, 60, 120, 300, 600, 900, 1800, 3600, 14_400, 43_200, 86_400];

pub struct Scale {
    pub from: Timestamp,
    pub length: SignedDuration,
    pub columns: usize,
}

impl Scale {
    pub fn end(&self) -> Timestamp {
        self.from + self.length
    }

    pub fn shows(&self, time: Timestamp) -> bool {
        (self.from..=self.end()).contains(&time)
    }

    pub fn column(&self, time: Timestamp) -> usize {
        (time.duration_since(self.from).div_duration_f64(self.length).clamp(0.0, 1.0)
            * self.columns as f64) as usize
    }

    pub fn axis(&self, zone: &TimeZone) -> String {
        let seconds = self.length.as_secs().max(1);
        let is_legible = |step: &i64| step * self.columns as i64 / seconds >= TICK_SPACING;
        let step = TICK_SECONDS.into_iter().find(is_legible).unwrap_or(seconds);
        let ticks = (self.from.as_second() / step..)
            .map_while(|tick| Timestamp::from_second(tick * step).ok());
        let ticks = ticks.take_while(|time| *time <= self.end()).filter(|time| self.shows(*time));
        ticks.fold(String::new(), |axis, time| {
            let label =
                time.to_zoned(zone.clone()).strftime(if step < 60 { "%H:%M:%S" } else { "%H:%M" });
            format!("{axis:width$}╷{label}", width = self.column(time))
        })
    }
}

/// Extra columns at the right of the timeline. A short stage is drawn wide enough for its name,
/// which pushes the later stages into this margin.
pub(super) const MARGIN: usize = 18;
