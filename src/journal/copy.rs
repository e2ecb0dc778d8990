//! The cluster copy of a journal. The text is split into parts, with one ConfigMap for each.

use std::collections::{BTreeMap, BTreeSet};

use super::{JournalError, Log, ROLLS_KEPT};
use crate::{
    cluster::{
        StateConfigMap, StateConfigMaps,
        names::{self, every_part, is_part_of, newest_roll, roll_of},
    },
    fleet::RollId,
};

/// The size of a part. It is far below a ConfigMap's limit of 1 MiB, because the last part is
/// rewritten for every record.
const PART_BYTES: usize = 32 * 1024;
const ENTRY: &str = "journal";

pub fn part(name: String, text: &str, version: Option<String>) -> StateConfigMap {
    StateConfigMap { name, version, entries: BTreeMap::from([(ENTRY.to_owned(), text.to_owned())]) }
}

pub fn text_of(config_map: &StateConfigMap) -> &str {
    config_map.entries.get(ENTRY).map_or("", String::as_str)
}

pub fn first_part(text: &str) -> &str {
    &text[..text.floor_char_boundary(PART_BYTES)]
}

pub fn is_copy(config_map: &StateConfigMap) -> bool {
    roll_of(&config_map.name).is_some()
}

/// Returns true if a part has no room left. A part that is not full is the last one: any later part
/// was left by a former driver, and is ignored.
pub fn is_full(part: &str) -> bool {
    part.len() > PART_BYTES - char::MAX_LEN_UTF8
}

/// Returns the newest roll's origin (for messages) and its text up to the first missing part.
pub fn latest(config_maps: &StateConfigMaps) -> Option<(String, String)> {
    let roll = newest_roll(config_maps.keys())?;
    Some((every_part(&roll), join(config_maps, &roll, "").text))
}

/// Like `latest`, but for every roll.
pub fn all(config_maps: &StateConfigMaps) -> impl Iterator<Item = (String, String)> {
    rolls(config_maps).map(|roll| (every_part(&roll), join(config_maps, &roll, "").text))
}

/// Returns the origin and an error for each roll that is missing a part other than its last.
pub fn gaps(config_maps: &StateConfigMaps) -> impl Iterator<Item = (String, JournalError)> {
    rolls(config_maps).filter_map(|roll| {
        Some((every_part(&roll), missing(&roll, &join(config_maps, &roll, "").gap?)))
    })
}

/// Reads the newest roll's journal. Missing parts are taken from `local`, if it has them. The records of
/// `local` and `parsed` are not parsed again.
pub fn read(
    config_maps: &StateConfigMaps,
    local: Option<&Log>,
    parsed: Option<&Log>,
) -> Result<Option<Log>, JournalError> {
    let Some(roll) = newest_roll(config_maps.keys()) else { return Ok(None) };
    let (origin, local) = (every_part(&roll), local.filter(|log| log.roll().id == roll));
    let Joined { text, supplied, gap } = join(config_maps, &roll, local.map_or("", Log::text));
    if let Some(name) = gap {
        return Err(missing(&roll, &name));
    }
    let log = Log::read_reusing(parsed.into_iter().chain(local), &origin, text.as_bytes());
    match (log, supplied) {
        // The local journal differs from the cluster copy, so the part taken from it does not fit.
        (Err(JournalError::Damaged { .. }), Some(name)) => Err(missing(&roll, &name)),
        (log, _) => log,
    }
}

fn missing(roll: &RollId, name: &str) -> JournalError {
    JournalError::Incomplete { roll: roll.clone(), what: format!("ConfigMap {name} is missing") }
}

fn rolls(config_maps: &StateConfigMaps) -> impl Iterator<Item = RollId> {
    let rolls: BTreeSet<_> = config_maps.keys().filter_map(|name| roll_of(name)).collect();
    rolls.into_iter().map(Into::into)
}

#[derive(Default)]
struct Joined {
    text: String,
    /// The name of a missing part that was taken from the local journal instead.
    supplied: Option<String>,
    /// The name of the missing part at which `text` ends, although later parts exist.
    gap: Option<String>,
}

fn join(config_maps: &StateConfigMaps, roll: &RollId, local: &str) -> Joined {
    let mut joined = Joined::default();
    let last = config_maps.keys().rfind(|name| is_part_of(name, roll));
    for name in (0..).map(|index| names::part(roll, index)).take_while(|name| Some(name) <= last) {
        let own = || local.strip_prefix(&joined.text).map(first_part).filter(|part| is_full(part));
        let part = match config_maps.get(&name) {
            Some(config_map) => text_of(config_map),
            None => {
                let Some(part) = own() else { return Joined { gap: Some(name), ..joined } };
                joined.supplied = Some(name);
                part
            }
        };
        joined.text.push_str(part);
        if !is_full(part) {
            break;
        }
    }
    joined
}

/// Returns the names of the parts to delete: those of all but the newest `ROLLS_KEPT` rolls.
pub fn expired<'a>(names: impl Iterator<Item = &'a String> + Clone) -> Vec<String> {
    let rolls: BTreeSet<_> = names.clone().filter_map(|name| roll_of(name)).collect();
    let kept: BTreeSet<_> = rolls.into_iter().rev().take(ROLLS_KEPT).collect();
    names.filter(|name| roll_of(name).is_some_and(|roll| !kept.contains(roll))).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::{names::part as name, *};

    #[test]
    fn megabytes_of_wide_characters_come_back_whole_from_small_parts() {
        let (roll, text) = (RollId::from("20260101-000000"), "a€😀".repeat(300_000));
        let mut rest = text.as_str();
        let cut = std::iter::from_fn(|| {
            let part = first_part(rest);
            rest = &rest[part.len()..];
            Some(part).filter(|part| !part.is_empty())
        });
        let parts = cut.enumerate().map(|(index, text)| part(name(&roll, index), text, None));
        let config_maps: BTreeMap<_, _> = parts.map(|part| (part.name.clone(), part)).collect();
        assert!(config_maps.values().all(|part| text_of(part).len() <= PART_BYTES));
        assert_eq!(latest(&config_maps).unwrap().1, text);
    }

    #[test]
    fn only_the_oldest_rolls_expire() {
        let rolls = (10..=10 + ROLLS_KEPT).map(|day| RollId::from(format!("202601{day}-000000")));
        let mut names: Vec<_> = rolls.flat_map(|roll| [name(&roll, 0), name(&roll, 1)]).collect();
        names.push("rollcage-inbox".to_owned());
        assert_eq!(expired(names.iter()), names[..2]);
    }
}
