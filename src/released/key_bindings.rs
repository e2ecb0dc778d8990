//! The released keys do what they did. Other keys may be added.

// The table is private to the cockpit, so it is compiled here a second time.
#[allow(dead_code, clippy::duplicate_mod, reason = "only the table is used")]
#[path = "../cockpit/shell/keys.rs"]
mod keys;

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use keys::{Action, Keyset, Seek};

use crate::roll::MoveDirection;

#[track_caller]
fn assert_bound<K: Copy>(keyset: Keyset, press: fn(K) -> KeyEvent, bindings: &[(K, Action)]) {
    for (key, action) in bindings {
        assert_eq!(keys::action(press(*key), keyset), Some(*action), "{:?}", press(*key));
    }
}

fn letter(letter: char) -> KeyEvent {
    KeyCode::Char(letter).into()
}

fn control(letter: char) -> KeyEvent {
    KeyEvent::new(KeyCode::Char(letter), KeyModifiers::CONTROL)
}

#[test]
fn the_keys_that_only_look_are_unchanged() {
    use Action::*;
    #[rustfmt::skip]
    let letters = [
        ('d', Inspect), ('e', Events), ('f', Forecast), ('u', Changes), ('i', Sources),
        ('c', Copy), ('C', CopyAll), ('p', Overview), ('/', Filter), ('O', Sort),
        ('j', Down), ('k', Up), ('h', Left), ('l', Right), ('g', First), ('G', Last),
        ('+', ZoomIn), ('=', ZoomIn), ('-', ZoomOut), ('[', Past), (']', Future),
        (':', Prompt), ('?', Help), ('q', Quit),
    ];
    #[rustfmt::skip]
    let others = [
        (KeyCode::Enter, Inspect), (KeyCode::Esc, Back),
        (KeyCode::Tab, Pane), (KeyCode::BackTab, PaneBefore),
        (KeyCode::Down, Down), (KeyCode::Up, Up), (KeyCode::Left, Left), (KeyCode::Right, Right),
        (KeyCode::PageDown, PageDown), (KeyCode::PageUp, PageUp),
        (KeyCode::Home, First), (KeyCode::End, Last),
    ];
    for writes in [false, true] {
        let keyset = Keyset { writes, ..Keyset::default() };
        assert_bound(keyset, letter, &letters);
        assert_bound(keyset, KeyEvent::from, &others);
        assert_bound(keyset, control, &[('f', PageDown), ('b', PageUp)]);
    }
}

#[test]
fn the_keys_that_steer_are_unchanged() {
    #[rustfmt::skip]
    let letters = [
        ('n', Action::Next), (' ', Action::Pause), ('m', Action::Mode), ('r', Action::Retry),
        ('s', Action::Skip), ('b', Action::BringBack), ('v', Action::Select), ('S', Action::Surge),
        ('K', Action::Reorder(MoveDirection::Earlier)), ('J', Action::Reorder(MoveDirection::Later)),
        ('z', Action::Defer), ('x', Action::Remedies), ('a', Action::Abort),
        ('t', Action::Control), ('o', Action::Note),
    ];
    assert_bound(Keyset { writes: true, ..Keyset::default() }, letter, &letters);
    assert!(keys::accepts(letter('y')) && keys::interrupts(control('c')));
}

#[test]
fn the_keys_of_a_replay_are_unchanged() {
    let keyset = Keyset { simulated: true, replays: true, ..Keyset::default() };
    let letters = [
        (' ', Action::Seek(Seek::PlayOrPause)),
        ('n', Action::Seek(Seek::NextEvent)),
        ('N', Action::Seek(Seek::PreviousEvent)),
        ('<', Action::Slower),
        ('>', Action::Faster),
    ];
    let arrows =
        [(KeyCode::Left, Action::Seek(Seek::Back)), (KeyCode::Right, Action::Seek(Seek::Forward))];
    let digits: Vec<_> = ('0'..='9').map(|digit| (digit, Action::Jump)).collect();
    assert_bound(keyset, letter, &letters);
    assert_bound(keyset, KeyEvent::from, &arrows);
    assert_bound(keyset, letter, &digits);
}
