//! Recognising references to secrets in a plan, and hiding the secrets' values in all output.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::hooks;

pub const HIDDEN: &str = "[secret]";
/// A text that is shorter than this is too likely to appear in other text by chance.
const SHORTEST_FRAGMENT: usize = 8;
pub(super) const KEYS: [&str; 3] = ["fromEnv", "fromVault", "field"];

#[derive(Clone, Default)]
pub struct Secrets(BTreeSet<String>);

impl Secrets {
    /// Adds a secret to hide, with the other forms that it takes in manifests and messages:
    /// trimmed, JSON-escaped, in base64, and line by line.
    pub fn learn(&mut self, secret: &str) {
        let quoted = Value::from(secret).to_string();
        let lines = secret.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_FRAGMENT);
        let forms =
            [secret, secret.trim(), &quoted[1..quoted.len() - 1], &BASE64_STANDARD.encode(secret)];
        self.0.extend(
            forms.into_iter().chain(lines).filter(|form| !form.is_empty()).map(String::from),
        );
    }

    /// Adds the strings in a sensitive value, such as a Secret's data. Short strings are left out.
    pub fn learn_all(&mut self, value: &Value) {
        match value {
            Value::String(text) if text.len() >= SHORTEST_FRAGMENT => self.learn(text),
            Value::Array(items) => items.iter().for_each(|item| self.learn_all(item)),
            Value::Object(fields) => fields.values().for_each(|field| self.learn_all(field)),
            _ => {}
        }
    }

    pub fn absorb(&mut self, others: &Self) {
        self.0.extend(others.0.iter().cloned());
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn hide(&self, text: &str) -> String {
        let mut longest_first: Vec<_> = self.0.iter().collect();
        longest_first.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        hooks::redacted(
            &longest_first
                .into_iter()
                .fold(text.to_owned(), |text, secret| text.replace(secret, HIDDEN)),
        )
    }
}

/// Returns true if the value is a reference to a secret. A key with one typo also counts, so that
/// the typo is reported instead of being passed on as an ordinary value.
pub fn is_reference(value: &Value) -> bool {
    let is_near = |key: &String| {
        KEYS[..2]
            .iter()
            .filter(|word| key.chars().count() <= word.len() + 1)
            .any(|word| strsim::damerau_levenshtein(&key.to_lowercase(), &word.to_lowercase()) <= 1)
    };
    value.as_object().is_some_and(|fields| fields.keys().any(is_near))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_plain_quoted_encoded_and_line_by_line() {
        let mut secrets = Secrets::default();
        secrets.learn("first \"line\"\nsecond line");
        secrets.learn("first");
        let text = r#"a first \"line\"\nsecond line b Zmlyc3Q= c second line d"#;
        assert_eq!(secrets.hide(text), "a [secret] b [secret] c [secret] d");
    }
}
