//! The line of key hints at the bottom of the screen.

use ratatui::{style::Stylize, text::Line};

use super::keys::{Action, Keyset};

/// Returns the hints for `actions`, followed by help and quit. `label` can replace a key's usual
/// label, such as "resume" instead of "pause".
pub fn offer(
    keyset: Keyset,
    actions: &[Action],
    label: impl Fn(Action) -> Option<&'static str>,
) -> Line<'static> {
    let bindings = actions
        .iter()
        .chain(&[Action::Help, Action::Quit])
        .filter_map(|action| keyset.binding(*action));
    Line::from_iter(bindings.flat_map(|each| {
        [
            format!(" {}", each.keys).cyan().bold(),
            format!(" {} ", label(each.action).unwrap_or(each.label)).into(),
        ]
    }))
}
