//! Maintenance windows. Each is a range of local times on certain weekdays, in one time zone.

use std::{fmt, str::FromStr};

use jiff::{
    SignedDuration, Timestamp, ToSpan, Zoned,
    civil::{Date, Time, Weekday},
    tz::TimeZone,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const DAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// A window such as `Mon-Fri 21:00-05:00 Europe/Berlin`. The days are the days on which it starts,
/// so `Mon 21:00-05:00` starts on Monday and ends on Tuesday.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Window {
    text: String,
    days: Vec<Weekday>,
    opens: Time,
    closes: Time,
    zone: TimeZone,
}

/// All windows of a roll. If the list is empty, the roll may run at any time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Windows(pub Vec<Window>);

#[derive(Clone, Debug, PartialEq)]
pub struct Opening {
    pub start: Zoned,
    pub end: Zoned,
}

impl FromStr for Window {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let shape = || {
            format!(
                "`{text}` is not a window; write it as `Mon-Fri 21:00-05:00 Europe/Berlin` (the days are optional)"
            )
        };
        let words: Vec<_> = text.split_whitespace().collect();
        let [days @ .., hours, zone] = &words[..] else { return Err(shape()) };
        let clock = |text: &str| {
            if text == "24:00" {
                Some(Time::midnight())
            } else {
                Time::strptime("%H:%M", text).ok()
            }
        };
        let (opens, closes) = hours
            .split_once('-')
            .and_then(|(from, to)| clock(from).zip(clock(to)))
            .ok_or_else(shape)?;
        Ok(Self {
            text: words.join(" "),
            days: weekdays(&days.concat()).ok_or_else(shape)?,
            opens,
            closes,
            zone: TimeZone::get(zone).map_err(|_| {
                format!("`{zone}` is not a time zone; use a name such as UTC or Europe/Berlin")
            })?,
        })
    }
}

fn weekdays(text: &str) -> Option<Vec<Weekday>> {
    let day = |word: &str| {
        let index =
            DAYS.iter().position(|day| word.len() >= 3 && day.starts_with(&word.to_lowercase()))?;
        Some(Weekday::Monday.wrapping_add(index as i64))
    };
    let mut days = Vec::new();
    for range in if text.is_empty() { "mon-sun" } else { text }.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = (day(first)?, day(last)?);
        days.extend(first.cycle_forward().take(first.until(last) as usize + 1));
    }
    Some(days)
}

impl TryFrom<String> for Window {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Window> for String {
    fn from(window: Window) -> Self {
        window.text
    }
}

impl Window {
    /// The opening that starts on `date`, if there is one. A time that a daylight saving change
    /// skips is moved an hour later. For a time that occurs twice, the first is used.
    fn on(&self, date: Date) -> Option<Opening> {
        let last = if self.closes > self.opens { date } else { date.tomorrow().ok()? };
        let at = |date: Date, time| date.to_datetime(time).to_zoned(self.zone.clone()).ok();
        let opening = Opening { start: at(date, self.opens)?, end: at(last, self.closes)? };
        (self.days.contains(&date.weekday()) && opening.start < opening.end).then_some(opening)
    }
}

impl Windows {
    /// The length of the longest opening, from the current or next one until a week after it ends.
    pub fn longest(&self, now: Timestamp) -> SignedDuration {
        let next = |opening: &Opening| self.current_or_next(opening.end.timestamp());
        let mut openings = std::iter::successors(self.current_or_next(now), next).peekable();
        let until = openings.peek().map_or(now, |first| first.end.timestamp())
            + SignedDuration::from_hours(7 * 24);
        let week = openings.take_while(|opening| opening.start.timestamp() <= until);
        week.map(|opening| opening.start.duration_until(&opening.end)).max().unwrap_or_default()
    }

    /// The opening that is in progress or starts next. Openings that touch or overlap are merged.
    /// The search covers the next two weeks.
    pub fn current_or_next(&self, now: Timestamp) -> Option<Opening> {
        let around = |window: &Window| {
            let yesterday = now.to_zoned(window.zone.clone()).date().saturating_sub(1.day());
            yesterday
                .series(1.day())
                .take(16)
                .filter_map(|date| window.on(date))
                .collect::<Vec<_>>()
        };
        let mut openings: Vec<_> =
            self.0.iter().flat_map(around).filter(|each| each.end.timestamp() > now).collect();
        openings.sort_by_key(|each| each.start.timestamp());
        openings.into_iter().reduce(|first, next| match next.start <= first.end {
            true => Opening { end: first.end.max(next.end), ..first },
            false => first,
        })
    }
}

impl Opening {
    pub fn is_open(&self, now: Timestamp) -> bool {
        (self.start.timestamp()..self.end.timestamp()).contains(&now)
    }
}

impl fmt::Display for Opening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [start, end] = [&self.start, &self.end].map(|time| time.strftime("%a %-d %b %H:%M %Z"));
        write!(f, "from {start} to {end}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(windows: &[&str], now: &str) -> (String, bool, i64) {
        let (windows, now) = (
            Windows(windows.iter().map(|each| each.parse().unwrap()).collect()),
            now.parse().unwrap(),
        );
        let opening = windows.current_or_next(now).unwrap();
        (
            opening.to_string(),
            opening.is_open(now),
            opening.start.duration_until(&opening.end).as_hours(),
        )
    }

    #[test]
    fn field_case_29_a_window_crosses_midnight_and_clock_changes() {
        let night = ["21:00-05:00 Europe/Berlin"];
        assert_eq!(
            resolve(&night, "2026-01-06T02:00Z"),
            ("from Mon 5 Jan 21:00 CET to Tue 6 Jan 05:00 CET".to_owned(), true, 8)
        );
        assert_eq!(
            resolve(&night, "2026-01-06T04:00Z"),
            ("from Tue 6 Jan 21:00 CET to Wed 7 Jan 05:00 CET".to_owned(), false, 8)
        );
        assert_eq!(
            resolve(&night, "2026-03-29T02:59Z"),
            ("from Sat 28 Mar 21:00 CET to Sun 29 Mar 05:00 CEST".to_owned(), true, 7)
        );
        assert_eq!(
            resolve(&night, "2026-10-25T03:59Z"),
            ("from Sat 24 Oct 21:00 CEST to Sun 25 Oct 05:00 CET".to_owned(), true, 9)
        );
    }

    #[test]
    fn days_name_the_opening_and_touching_windows_are_one() {
        assert_eq!(
            resolve(&["fri-MON 22:00-02:00 UTC"], "2026-01-06T01:00Z").1,
            resolve(&["Tue 0:30-2:00 UTC"], "2026-01-06T01:00Z").1
        );
        assert_eq!(
            resolve(&["Friday 22:00-02:00 UTC"], "2026-01-09T01:00Z").0,
            "from Fri 9 Jan 22:00 UTC to Sat 10 Jan 02:00 UTC"
        );
        assert_eq!(
            resolve(&["Fri 18:00-24:00 UTC", "Sat, Sun 00:00-24:00 UTC"], "2026-01-06T01:00Z").2,
            54
        );
        for bad in [
            "21:00-05:00",
            "21-05 UTC",
            "Mo 21:00-05:00 UTC",
            "21:00-25:00 UTC",
            "21:00-05:00 Mars/Olympus",
            "",
        ] {
            assert!(bad.parse::<Window>().is_err(), "{bad}");
        }
    }
}
