//! The journal in the cluster: its text, cut into ConfigMaps.

use std::collections::{BTreeMap, BTreeSet};

use super::ROLLS_KEPT;
use crate::{
    cluster::{Document, Documents},
    fleet::RollId,
};

/// Far below a ConfigMap's 1 MiB, because the last part is rewritten with every record.
const PART_BYTES: usize = 32 * 1024;
const PREFIX: &str = "rollcage-roll-";
const ENTRY: &str = "journal";

pub fn name(roll: &RollId, index: usize) -> String {
    format!("{PREFIX}{roll}-{index:05}")
}

pub fn part(name: String, text: &str, version: Option<String>) -> Document {
    Document { name, version, entries: BTreeMap::from([(ENTRY.to_owned(), text.to_owned())]) }
}

pub fn text_of(document: &Document) -> &str {
    document.entries.get(ENTRY).map_or("", String::as_str)
}

pub fn first_part(text: &str) -> &str {
    &text[..text.floor_char_boundary(PART_BYTES)]
}

pub fn is_copy(document: &Document) -> bool {
    roll_of(&document.name).is_some()
}

fn roll_of(name: &str) -> Option<&str> {
    Some(name.strip_prefix(PREFIX)?.rsplit_once('-')?.0)
}

/// The newest roll's text, and where it is from.
pub fn latest(documents: &Documents) -> Option<(String, String)> {
    Some(of_roll(documents, &documents.keys().filter_map(|name| roll_of(name)).max()?.into()))
}

pub fn all(documents: &Documents) -> impl Iterator<Item = (String, String)> {
    let rolls: BTreeSet<_> = documents.keys().filter_map(|name| roll_of(name)).collect();
    rolls.into_iter().map(|roll| of_roll(documents, &roll.into()))
}

fn of_roll(documents: &Documents, roll: &RollId) -> (String, String) {
    let mut text = String::new();
    for document in (0..).map_while(|index| documents.get(&name(roll, index))) {
        text.push_str(text_of(document));
        // A part with room left is the last, whatever a former driver wrote after it.
        if text_of(document).len() <= PART_BYTES - char::MAX_LEN_UTF8 {
            break;
        }
    }
    (format!("ConfigMaps {PREFIX}{roll}-*"), text)
}

/// The parts of all but the newest rolls.
pub fn expired<'a>(names: impl Iterator<Item = &'a String> + Clone) -> Vec<String> {
    let rolls: BTreeSet<_> = names.clone().filter_map(|name| roll_of(name)).collect();
    let kept: BTreeSet<_> = rolls.into_iter().rev().take(ROLLS_KEPT).collect();
    names.filter(|name| roll_of(name).is_some_and(|roll| !kept.contains(roll))).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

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
        let documents: BTreeMap<_, _> = parts.map(|part| (part.name.clone(), part)).collect();
        assert!(documents.values().all(|part| text_of(part).len() <= PART_BYTES));
        assert_eq!(latest(&documents).unwrap().1, text);
    }

    #[test]
    fn only_the_oldest_rolls_expire() {
        let rolls = (10..=10 + ROLLS_KEPT).map(|day| RollId::from(format!("202601{day}-000000")));
        let mut names: Vec<_> = rolls.flat_map(|roll| [name(&roll, 0), name(&roll, 1)]).collect();
        names.push("rollcage-inbox".to_owned());
        assert_eq!(expired(names.iter()), names[..2]);
    }
}
