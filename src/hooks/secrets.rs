//! Removes secrets from a program's output.

const SECRET_WORDS: [&str; 7] =
    ["SECRET", "TOKEN", "PASSWORD", "PASSWD", "_KEY", "CREDENTIAL", "WEBHOOK"];
/// Shorter values are not redacted, because they are too likely to appear in the text by chance.
const SHORTEST_SECRET: usize = 6;

/// Replaces secrets in `text` with `[secret]`. A secret is the value of an environment variable
/// whose name contains one of `SECRET_WORDS`.
pub fn redacted(text: &str) -> String {
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let secrets = variables.filter(|(name, value)| {
        value.len() >= SHORTEST_SECRET
            && SECRET_WORDS.iter().any(|word| name.to_uppercase().contains(word))
    });
    secrets.fold(text.to_owned(), |text, (_, value)| text.replace(&value, "[secret]"))
}
