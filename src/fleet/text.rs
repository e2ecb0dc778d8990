//! Formatting helpers for messages.

use std::fmt::Display;

use jiff::SignedDuration;

/// Makes untrusted text safe for a terminal, by replacing control characters and characters that
/// change the text direction with spaces.
pub fn printable(text: &str) -> String {
    let reorders = |c| matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|c| if c.is_control() || reorders(c) { ' ' } else { c }).collect()
}

/// Shortens an error message: first its very long words, then its middle if it is still too long.
/// Hide secrets before calling this, because a secret that has been cut is no longer recognised.
pub fn shorten(text: &str) -> String {
    const LONGEST_WORD: usize = 400;
    const LONGEST_TEXT: usize = 3000;
    let cut = |text: &str, most: usize| match text.chars().count().saturating_sub(most) {
        0 => text.to_owned(),
        excess => {
            let start: String = text.chars().take(most / 2).collect();
            let end: String = text.chars().skip(excess + most * 3 / 4).collect();
            format!("{start}[...]{end}")
        }
    };
    let words: Vec<_> = text.split(' ').map(|word| cut(word, LONGEST_WORD)).collect();
    cut(&words.join(" "), LONGEST_TEXT)
}

/// Formats a number with its noun: `1 pod`, `2 pods`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Lists up to `most` items, and says how many more there are.
pub fn list<T: Display>(items: impl IntoIterator<Item = T>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(most).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// Formats a duration with its two largest units, such as `1m01s`.
pub fn span(duration: SignedDuration) -> String {
    let seconds = duration.as_secs().max(0);
    match (seconds / 3600, seconds / 60 % 60, seconds % 60) {
        (0, 0, s) => format!("{s}s"),
        (0, m, 0) => format!("{m}m"),
        (0, m, s) => format!("{m}m{s:02}s"),
        (h, m, _) => format!("{h}h{m:02}m"),
    }
}

/// Formats an age with one unit, such as `5m` or `12d`.
pub fn age(duration: SignedDuration) -> String {
    match duration.as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", duration.as_mins()),
        7200..172_800 => format!("{}h", duration.as_hours()),
        _ => format!("{}d", duration.as_hours() / 24),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_direction_overrides_are_blanked() {
        assert_eq!(printable("a\x1b[2Jb\u{9b}c\u{202e}d\né"), "a [2Jb c d é");
    }

    #[test]
    fn long_lists_say_how_much_was_cut() {
        assert_eq!(list(1..=2, 2), "1, 2");
        assert_eq!(list(1..=5, 2), "1, 2 and 3 more");
    }

    #[test]
    fn spans_use_two_units() {
        let spans = [-3, 59, 60, 61, 3660].map(|s| span(SignedDuration::from_secs(s)));
        assert_eq!(spans, ["0s", "59s", "1m", "1m01s", "1h01m"]);
    }
}
