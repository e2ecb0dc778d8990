//! Edits a line of text, such as a note or a filter.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use crate::fleet::printable;

const LONGEST_ENTRY: usize = 500;

/// Applies a key that changes the text. Any other key does nothing.
pub fn edit(text: &mut String, key: KeyEvent) {
    match (key.code, key.modifiers.contains(KeyModifiers::CONTROL)) {
        (KeyCode::Char(letter), false) if text.chars().count() < LONGEST_ENTRY => text.push(letter),
        (KeyCode::Backspace, _) => drop(text.pop()),
        (KeyCode::Esc, _) | (KeyCode::Char('u'), true) => text.clear(),
        _ => {}
    }
}

/// The keys that type pasted text. A line break becomes a space, so that it submits nothing.
pub fn pasted_keys(text: &str) -> Vec<KeyEvent> {
    printable(text).chars().take(LONGEST_ENTRY).map(|letter| KeyCode::Char(letter).into()).collect()
}
