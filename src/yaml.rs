//! Reading the YAML files that people write.

use std::{fs::File, io::Read, path::Path};

use serde::de::DeserializeOwned;

const LARGEST_MIB: u64 = 4;

#[derive(Debug, thiserror::Error)]
#[error("{origin}: {why}")]
pub struct FileError {
    pub origin: String,
    pub why: String,
}

/// Every document of the file, skipping empty ones.
pub fn read<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>, FileError> {
    let origin = path.display().to_string();
    let mut bytes = Vec::new();
    let why = match File::open(path)
        .and_then(|file| file.take((LARGEST_MIB << 20) + 1).read_to_end(&mut bytes))
    {
        Ok(size) if size as u64 <= LARGEST_MIB << 20 => return parse(&origin, &bytes),
        Ok(_) => format!(
            "it is larger than the limit of {LARGEST_MIB} MiB; check that this is the right file"
        ),
        Err(error) => format!("it cannot be read: {error}"),
    };
    Err(FileError { origin, why })
}

pub fn parse<T: DeserializeOwned>(origin: &str, mut bytes: &[u8]) -> Result<Vec<T>, FileError> {
    // Snippets are off because the neighbouring lines may hold secrets.
    let options = serde_saphyr::options! { with_snippet: false };
    let documents: Result<_, _> = serde_saphyr::read_with_options(&mut bytes, options).collect();
    documents.map_err(|error| FileError { origin: origin.to_owned(), why: error.to_string() })
}
