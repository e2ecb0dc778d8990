//! Parses the durations in flags and settings.

use std::str::FromStr;

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::Deserialize;

const LONGEST: SignedDuration = SignedDuration::from_hours(24 * 30);

/// A duration with a unit, such as 30s, 15m or 1h30m.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(extend("type" = ["string", "integer"], "examples" = ["30s", "15m", "1h30m"]))]
pub struct Duration(#[schemars(with = "String")] SignedDuration);

/// A duration that must not be zero, such as a poll interval or a timeout.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Interval(#[schemars(with = "String")] pub SignedDuration);

impl FromStr for Duration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Accept `0` with no unit, because Go and therefore kOps accept it.
        let duration =
            if text == "0" { Some(SignedDuration::ZERO) } else { text.trim().parse().ok() };
        let duration =
            duration.filter(|duration| (SignedDuration::ZERO..=LONGEST).contains(duration));
        duration.map(Self).ok_or_else(|| {
            format!(
                "`{text}` is not a duration from 0s to 720h; write it with a unit, such as 30s, 15m or 1h30m"
            )
        })
    }
}

impl FromStr for Interval {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Duration(duration) = text.parse()?;
        if duration.as_millis() < 10 {
            Err(format!("`{text}` is too short; use at least 10ms"))
        } else {
            Ok(Self(duration))
        }
    }
}

/// The age of a machine, which people give in days or weeks.
#[derive(Clone, Copy, Debug)]
pub struct Age(pub SignedDuration);

impl FromStr for Age {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let days_are_24_hours = jiff::SpanRelativeTo::days_are_24_hours();
        let age =
            text.trim().parse::<jiff::Span>().and_then(|span| span.to_duration(days_are_24_hours));
        age.ok().filter(SignedDuration::is_positive).map(Self).ok_or_else(|| {
            format!("`{text}` is not an age; write it with a unit, such as 12h, 30d or 2w")
        })
    }
}

impl TryFrom<String> for Duration {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl TryFrom<String> for Interval {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Duration> for SignedDuration {
    fn from(duration: Duration) -> Self {
        duration.0
    }
}
