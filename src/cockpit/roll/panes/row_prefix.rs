//! The start of a machine's row: its short ID, and whether it is marked for the next roll.

use std::collections::BTreeSet;

use ratatui::{style::Stylize, text::Span};
use unicode_width::UnicodeWidthStr;

use crate::{
    cockpit::shell::names::{fit, fit_apart},
    fleet::InstanceId,
};

/// Shortens the machines' names so that they still differ.
pub fn short_ids<'a>(ids: impl Iterator<Item = &'a InstanceId>) -> Vec<String> {
    let names: Vec<_> = ids.map(InstanceId::name).collect();
    let width = names.iter().map(|name| name.width()).max().unwrap_or(0).clamp(8, 10);
    // People recognise an EC2 instance ID by its first characters, like a Git commit hash.
    let starts = names.iter().map(|name| name.get(..8).filter(|start| start.starts_with("i-")));
    let starts = starts.collect::<Option<Vec<_>>>().filter(|starts| {
        starts.iter().collect::<BTreeSet<_>>().len() == names.iter().collect::<BTreeSet<_>>().len()
    });
    match starts {
        Some(starts) => starts.into_iter().map(|start| fit(start, 8)).collect(),
        None => fit_apart(names, width),
    }
}

/// Returns the symbol that is shown before a marked machine or group, or blank space.
pub fn mark(is_marked: bool) -> Span<'static> {
    if is_marked { "■ ".cyan() } else { "  ".into() }
}
