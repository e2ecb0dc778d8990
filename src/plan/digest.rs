//! The hash of a step's inputs. Hashes are stored, so any change to this function would make every
//! step run again.

use serde_json::Value;
use sha2::{Digest, Sha256};

pub fn digest(settings: &Value, files: &[(String, Vec<u8>)]) -> String {
    let mut settings = settings.clone();
    settings.sort_all_objects();
    let mut hasher = Sha256::new_with_prefix(settings.to_string());
    for (name, content) in files {
        hasher.update(format!("\0{name}\0{}\0", content.len()));
        hasher.update(content);
    }
    format!("{:x}", hasher.finalize())[..16].to_owned()
}
