//! Describing how two JSON documents differ, without showing secrets.

use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use super::{
    json::{is_within, leaves},
    secrets::{HIDDEN, Secrets},
};

const LONGEST_VALUE: usize = 200;

/// Which values to hide when a diff is shown.
pub struct Redaction<'a> {
    pub secrets: &'a Secrets,
    /// Hides all old values. An old value may be a secret that has since been rotated, which
    /// rollcage would no longer recognise.
    pub hides_old: bool,
    /// Paths whose values are never shown.
    pub sensitive: Vec<String>,
}

impl Redaction<'_> {
    pub fn compare(&self, before: &Value, after: &Value) -> Vec<String> {
        self.compare_with_unknown(before, after, &[])
    }

    /// `unknown` lists the paths that are missing from `after` only because their values are not
    /// known yet. They are not reported as removed.
    pub fn compare_with_unknown(
        &self,
        before: &Value,
        after: &Value,
        unknown: &[String],
    ) -> Vec<String> {
        let is_unknown = |path: &str| unknown.iter().any(|outer| is_within(path, outer));
        let (before, after) = (leaves(before), leaves(after));
        let mut paths: Vec<_> = before.keys().chain(after.keys()).collect();
        paths.sort();
        paths.dedup();
        let differing = paths
            .into_iter()
            .map(|path| (path, before.get(path).copied(), after.get(path).copied()));
        differing
            .filter(|(path, old, new)| old != new && !(new.is_none() && is_unknown(path)))
            .flat_map(|(path, old, new)| self.describe(path, old, new))
            .collect()
    }

    fn describe(&self, path: &str, old: Option<&Value>, new: Option<&Value>) -> Vec<String> {
        let is_sensitive = self.sensitive.iter().any(|outer| is_within(path, outer));
        let text = |value: &Value| match value {
            _ if is_sensitive => HIDDEN.to_owned(),
            Value::String(text) => self.secrets.hide(text),
            other => self.secrets.hide(&other.to_string()),
        };
        let (old, new) =
            (old.map(|old| Some(text(old)).filter(|_| !self.hides_old)), new.map(text));
        match (old, new) {
            (old, Some(new)) if new.trim_end().contains('\n') => {
                let old = old.flatten().unwrap_or_default();
                let diff = TextDiff::configure()
                    .timeout(std::time::Duration::from_secs(1))
                    .diff_lines(&old, &new);
                let changed = diff.iter_all_changes().filter(|line| line.tag() != ChangeTag::Equal);
                let lines = changed
                    .map(|line| format!("  {} {}", line.tag(), short(line.value().trim_end())));
                [format!("{path}:")].into_iter().chain(lines).collect()
            }
            (Some(old), Some(new)) => {
                vec![format!("{path}: {} → {}", short(old.as_deref().unwrap_or("…")), short(&new))]
            }
            (None, Some(new)) => vec![format!("{path}: {}", short(&new))],
            (_, None) => vec![format!("{path} is removed")],
        }
    }
}

fn short(text: &str) -> String {
    match text.char_indices().nth(LONGEST_VALUE) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_difference_shows_paths_and_lines_and_no_secret_old_or_new() {
        let mut secrets = Secrets::default();
        secrets.learn("hunter3");
        let before = json!({"size": 1, "gone": true, "conf": "a\nb\n", "url": "u:hunter2", "data": {"key": "x"}, "same": 1});
        let after = json!({"size": 2, "conf": "a\nc\n", "url": "u:hunter3", "data": {"key": "y"}, "same": 1});
        let shown = |hides_old| {
            Redaction { secrets: &secrets, hides_old, sensitive: vec!["data".to_owned()] }
                .compare(&before, &after)
        };
        assert_eq!(
            shown(false)[..6],
            [
                "conf:",
                "  - b",
                "  + c",
                "data.key: [secret] → [secret]",
                "gone is removed",
                "size: 1 → 2"
            ]
        );
        assert_eq!(shown(true).last().unwrap(), "url: … → u:[secret]");
    }
}
