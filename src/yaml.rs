//! Reads the YAML files that users write.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, SeqAccess, Visitor, value::SeqAccessDeserializer},
};
use serde_saphyr::{DuplicateKeyPolicy, Error, UserMessageFormatter};

const LARGEST_MIB: u64 = 4;
/// The most values that a file may contain, counted after every alias is expanded.
const MOST_VALUES: usize = 250_000;
const DEEPEST: usize = 64;
/// Longer words get no spelling suggestion. They are unlikely to be typos, and comparing them is
/// slow.
const LONGEST_SUGGESTED: usize = 256;
const UTF_16_MARKS: [&[u8]; 2] = [b"\xff\xfe", b"\xfe\xff"];

#[derive(Debug, thiserror::Error)]
#[error("{origin}: {why}")]
pub struct FileError {
    pub origin: String,
    pub why: String,
}

/// Resolves a path that was written in a file in `folder`. A relative path starts from `folder`,
/// and `~` is the home directory.
pub fn path_from(folder: &Path, path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => folder.join(path),
    }
}

/// Reads a whole file. Fails if it is larger than `largest_mib` MiB.
pub fn bytes_of(path: &Path, largest_mib: u64) -> Result<Vec<u8>, FileError> {
    let (mut bytes, limit) = (Vec::new(), largest_mib << 20);
    // A pipe reports no size, so the read itself is also limited.
    let size = File::open(path).and_then(|file| match file.metadata()?.len() {
        size if size > limit => Ok(size),
        _ => file.take(limit + 1).read_to_end(&mut bytes).map(|size| size as u64),
    });
    let why = match size {
        Ok(size) if size <= limit => return Ok(bytes),
        Ok(_) => format!(
            "it is larger than the limit of {largest_mib} MiB; check that this is the right file"
        ),
        Err(error) => format!("it cannot be read: {error}"),
    };
    Err(FileError { origin: path.display().to_string(), why })
}

/// Returns the bytes as text. If they are not UTF-8 text, the error names the first bad line.
pub fn text_of<'a>(origin: &str, bytes: &'a [u8]) -> Result<&'a str, FileError> {
    // UTF-16 with no byte order mark can be valid UTF-8, so also reject zero bytes, which it is
    // full of.
    let end = bytes.iter().position(|byte| *byte == 0).unwrap_or(bytes.len());
    let valid = match str::from_utf8(&bytes[..end]) {
        Ok(text) if end == bytes.len() => return Ok(text),
        Ok(_) => end,
        Err(error) => error.valid_up_to(),
    };
    let line = bytes[..valid].split(|byte| *byte == b'\n').count();
    let why = format!("line {line} is not UTF-8 text; save the file as UTF-8");
    Err(FileError { origin: origin.to_owned(), why })
}

/// Parses every document in the file, and skips empty ones.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>, FileError> {
    read_with_advice(path, |_| None)
}

/// Like [`read`]. `advice` may say what to do about a key that the file cannot have.
pub fn read_with_advice<T: DeserializeOwned>(
    path: &Path,
    advice: Advice,
) -> Result<Vec<T>, FileError> {
    parse_with(&path.display().to_string(), &bytes_of(path, LARGEST_MIB)?, Dialect::Ours, advice)
}

type Advice = fn(&str) -> Option<String>;

pub fn parse<T: DeserializeOwned>(origin: &str, bytes: &[u8]) -> Result<Vec<T>, FileError> {
    parse_as(origin, bytes, Dialect::Ours)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Ours,
    /// YAML as kubectl reads it, in which `0644` is an octal number.
    Kubernetes,
    /// YAML as kubectl reads a kubeconfig, in which the last of two equal keys counts.
    Kubeconfig,
}

pub fn parse_as<T: DeserializeOwned>(
    origin: &str,
    bytes: &[u8],
    dialect: Dialect,
) -> Result<Vec<T>, FileError> {
    parse_with(origin, bytes, dialect, |_| None)
}

fn parse_with<T: DeserializeOwned>(
    origin: &str,
    bytes: &[u8],
    dialect: Dialect,
    advice: Advice,
) -> Result<Vec<T>, FileError> {
    // The parser can read UTF-16 that has a byte order mark. For other encodings it only says "IO
    // error", so check here to give a better message.
    if !UTF_16_MARKS.iter().any(|mark| bytes.starts_with(mark)) {
        text_of(origin, bytes)?;
    }
    let duplicate_keys = match dialect {
        Dialect::Kubeconfig => DuplicateKeyPolicy::LastWins,
        _ => DuplicateKeyPolicy::Error,
    };
    // Errors do not quote the file (`with_snippet`), because nearby lines may contain secrets.
    let options = serde_saphyr::options! { budget: serde_saphyr::budget! { max_nodes: MOST_VALUES, max_depth: DEEPEST }, with_snippet: false, legacy_octal_numbers: dialect == Dialect::Kubernetes, duplicate_keys: duplicate_keys, strict_booleans: dialect == Dialect::Kubeconfig };
    let documents: Result<_, _> = serde_saphyr::read_with_options(&mut &*bytes, options).collect();
    documents.map_err(|error| FileError {
        origin: origin.to_owned(),
        why: explain(&error, advice) + no_break_space_hint(&error, bytes).unwrap_or_default(),
    })
}

/// Text that is copied from a web page or a chat often has such spaces, and they look like ordinary ones.
fn no_break_space_hint(error: &Error, bytes: &[u8]) -> Option<&'static str> {
    let index = usize::try_from(error.location()?.line()).ok()?.checked_sub(1)?;
    let line = str::from_utf8(bytes).ok()?.lines().nth(index)?;
    line.contains('\u{a0}').then_some(
        ". That line has a no-break space (U+00A0), which YAML reads as a letter; replace it with an ordinary space",
    )
}

fn explain(error: &Error, advice: Advice) -> String {
    let (what, word, valid) = match cause(error) {
        Error::SerdeUnknownField { field, expected, .. } => ("key", field, expected),
        Error::SerdeUnknownVariant { variant, expected, .. } => ("value", variant, expected),
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } => {
            return format!(
                "{}; the limits are {MOST_VALUES} values, with aliases expanded, and {DEEPEST} levels. Use fewer aliases, or split the file",
                error.render_with_formatter(&UserMessageFormatter)
            );
        }
        Error::NullIntoString { .. } => {
            return error.render_with_formatter(&UserMessageFormatter)
                + "; fill in that value, or remove its key";
        }
        _ => return error.render_with_formatter(&UserMessageFormatter),
    };
    let hint = did_you_mean(word, valid);
    let hint = advice(word).filter(|_| what == "key").map(|it| format!("; {it}")).or(hint);
    let hint = hint.unwrap_or_else(|| format!(". The {what}s here are {}", valid.join(", ")));
    let place = error.location().map(|at| format!("line {}, column {}: ", at.line(), at.column()));
    format!("{}unknown {what} `{word}`{hint}", place.unwrap_or_default())
}

fn cause(error: &Error) -> &Error {
    if let Error::AliasError { error, .. } = error { cause(error) } else { error }
}

/// Deserializes an optional key that must have a value if it is present. Use it where a missing key
/// means "all" or "no limit", so that a key left empty by mistake does not mean the same.
pub fn filled<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    value: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(value).map(Some)
}

/// Deserializes a program and its arguments from a list. People often write one shell command line
/// instead, so the error explains what is expected.
pub fn arguments<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Vec<String>>, D::Error> {
    struct List;

    impl<'de> Visitor<'de> for List {
        type Value = Option<Vec<String>>;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str(
                "a list such as [PROGRAM, ARGUMENT], because the command is not run by a shell",
            )
        }

        fn visit_unit<E>(self) -> Result<Self::Value, E> {
            Ok(None)
        }

        fn visit_seq<A: SeqAccess<'de>>(self, words: A) -> Result<Self::Value, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(words)).map(Some)
        }
    }
    value.deserialize_any(List)
}

fn distance(word: &str, other: &str) -> usize {
    strsim::damerau_levenshtein(&word.to_lowercase(), &other.to_lowercase())
}

/// Returns true if the words differ by at most one edit, or by one edit for every six letters.
pub fn is_misspelling_of(word: &str, other: &str) -> bool {
    word.len() <= LONGEST_SUGGESTED && distance(word, other) <= (other.len() / 6).max(1)
}

/// Returns a "did you mean" suffix for an error about `word`, if a valid word differs from it by at most
/// one edit, or one for every four letters.
pub fn did_you_mean(word: &str, valid: impl IntoIterator<Item: AsRef<str>>) -> Option<String> {
    let is_short = |other: &str| word.len().max(other.len()) <= LONGEST_SUGGESTED;
    let nearest = valid
        .into_iter()
        .filter(|other| is_short(other.as_ref()))
        .min_by_key(|other| distance(word, other.as_ref()))
        .filter(|other| {
            distance(word, other.as_ref()) <= (word.len().min(other.as_ref().len()) / 4).max(1)
        });
    nearest.map(|other| format!("; did you mean `{}`?", other.as_ref()))
}

/// Like [`did_you_mean`], but empty if no valid word is close.
pub fn suggest(word: &str, valid: impl IntoIterator<Item: AsRef<str>>) -> String {
    did_you_mean(word, valid).unwrap_or_default()
}
