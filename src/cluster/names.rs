//! The names of rollcage's ConfigMaps.

use crate::fleet::RollId;

pub const INBOX: &str = "rollcage-inbox";
const PART: &str = "rollcage-roll-";

/// Returns the name of the ConfigMap that holds one part of a roll's journal.
pub fn part(roll: &RollId, index: usize) -> String {
    format!("{PART}{roll}-{index:05}")
}

/// Returns a phrase for messages that refers to all ConfigMaps of a roll's journal.
pub fn every_part(roll: &RollId) -> String {
    format!("ConfigMaps {PART}{roll}-*")
}

/// Returns the ID of the roll whose journal the ConfigMap `name` belongs to.
pub fn roll_of(name: &str) -> Option<&str> {
    Some(name.strip_prefix(PART)?.rsplit_once('-')?.0)
}

pub fn newest_roll<'a>(names: impl Iterator<Item = &'a String>) -> Option<RollId> {
    names.filter_map(|name| roll_of(name)).max().map(Into::into)
}

pub fn is_part_of(name: &str, roll: &RollId) -> bool {
    roll_of(name) == Some(roll.as_ref())
}
