//! The periods in which a roll did no work, so that a report can show them apart.

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::{Event, Record, Roll};

#[derive(Clone, Copy, PartialEq)]
enum Why {
    Paused,
    OnHold,
    NoDriver,
}

pub(super) struct IdlePeriods(Vec<(Why, Timestamp, Timestamp)>);

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct IdleTime {
    pub paused_seconds: i64,
    pub hold_seconds: i64,
    pub no_driver_seconds: i64,
}

impl IdlePeriods {
    pub fn of(records: &[Record]) -> Self {
        let (mut roll, mut periods) = (Roll::default(), Vec::new());
        for (record, next) in records.iter().zip(records.iter().skip(1)) {
            roll.apply(record);
            // A driver that crashes records no stop, so its last record stands for that.
            let has_no_driver =
                roll.stopped.is_some() || matches!(next.event, Event::DriverChanged { .. });
            let why = match () {
                () if roll.paused_by.is_some() => Why::Paused,
                () if roll.hold.is_some() => Why::OnHold,
                () if has_no_driver => Why::NoDriver,
                () => continue,
            };
            periods.push((why, record.at, next.at));
        }
        Self(periods)
    }

    pub fn between(&self, from: Timestamp, to: Timestamp) -> IdleTime {
        let seconds = |wanted| {
            let periods = self.0.iter().filter(|(why, ..)| *why == wanted);
            let overlaps =
                periods.map(|(_, start, end)| to.min(*end).duration_since(from.max(*start)));
            overlaps.filter(SignedDuration::is_positive).sum::<SignedDuration>().as_secs()
        };
        IdleTime {
            paused_seconds: seconds(Why::Paused),
            hold_seconds: seconds(Why::OnHold),
            no_driver_seconds: seconds(Why::NoDriver),
        }
    }
}

impl IdleTime {
    /// Each number of seconds, with the words that follow it in a report.
    pub fn parts(self) -> [(i64, &'static str); 3] {
        [
            (self.paused_seconds, "paused"),
            (self.hold_seconds, "on hold"),
            (self.no_driver_seconds, "with no driver"),
        ]
    }
}
