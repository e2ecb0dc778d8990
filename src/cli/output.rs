//! Helpers that print text, tables and JSON. They remove control characters, because text may come
//! from the cluster or the cloud, and they do not panic if a stream is closed.

use std::io::{self, Write};

use jiff::{Timestamp, tz::TimeZone};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use super::{
    args::Format,
    failure::{CommandResult, Exit, Failure},
};
use crate::{
    fleet::{ClusterLocation, printable},
    program::name_commands,
};

/// The last line of a preview that found nothing in the way.
pub const PREVIEW_ONLY: &str = "This is a preview; nothing was changed. Add --yes to go ahead.";

/// Prints a line to stdout. Returns false if the write fails, for example on a closed pipe.
pub fn say(line: impl AsRef<str>) -> bool {
    write_line(&name_commands(printable(line.as_ref())))
}

fn write_line(line: &str) -> bool {
    writeln!(io::stdout(), "{}", line.trim_end()).is_ok()
}

/// Writes a whole document to stdout unchanged. The caller must already have made it printable.
pub fn emit(bytes: &[u8]) -> CommandResult {
    match io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::new(Exit::Failed, format!("the output cannot be written: {error}")))
        }
        _ => Ok(Exit::Done),
    }
}

/// Like [`say`], but starts the line with the local time of `at`.
pub fn say_at(at: Timestamp, text: &str) -> bool {
    say(format!("{}  {text}", at.to_zoned(TimeZone::system()).strftime("%H:%M:%S")))
}

/// Prints a line to stderr.
pub fn warn(line: impl AsRef<str>) {
    let _ = writeln!(io::stderr(), "{}", name_commands(printable(line.as_ref())));
}

/// Returns text such as ` (account 123456789012, context prod)`. It is empty if neither is known.
pub fn in_brackets(location: &ClusterLocation) -> String {
    let parts: Vec<_> =
        location.account_and_context().map(|(label, value)| format!("{label} {value}")).collect();
    if parts.is_empty() { String::new() } else { format!(" ({})", parts.join(", ")) }
}

/// Returns text such as `prod on aws eu-west-1 (account 123456789012, context prod)`.
pub fn describe(location: &ClusterLocation) -> String {
    if !location.has_cloud() {
        return format!("{}{}", location.cluster, in_brackets(location));
    }
    format!(
        "{} on {} {}{}",
        location.cluster,
        location.cloud,
        location.region,
        in_brackets(location)
    )
}

/// Prints a JSON value on one line of stdout. Returns false if that fails.
pub fn json(value: &impl Serialize) -> bool {
    serde_json::to_string(value).is_ok_and(|line| write_line(&printable(&line)))
}

/// Prints the one line with which a command that has succeeded says what it did.
pub fn done(format: Format, event: &str, message: &str) -> CommandResult {
    json_or_text(format, &serde_json::json!({"event": event, "message": message}), message);
    Ok(Exit::Done)
}

pub fn json_or_text(format: Format, value: &impl Serialize, text: &str) {
    match format {
        Format::Json => json(value),
        Format::Table => say(text),
    };
}

pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
    let header = header.iter().map(ToString::to_string).collect();
    let rows: Vec<Vec<_>> = [header]
        .into_iter()
        .chain(rows)
        .map(|row: Vec<_>| row.iter().map(|cell| printable(cell)).collect())
        .collect();
    let widths: Vec<_> = (0..rows[0].len())
        .map(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0))
        .collect();
    for row in &rows {
        say(row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| cell.clone() + &" ".repeat(width + 2 - cell.width()))
            .collect::<String>());
    }
}
