//! What Terraform is run on, and the plan that it saves.

use serde_json::Value;
use std::{
    env,
    path::{Path, PathBuf},
};

use crate::plan::{Source, Tree};

pub(super) const CONFIGURATION: [&str; 4] = [".tf", ".tf.json", ".tofu", ".tofu.json"];

#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub source: &'a Source,
    /// The source as it was when it was hashed.
    pub tree: &'a Tree,
    pub git_token: Option<&'a str>,
    pub main: &'a Path,
    pub values: &'a Value,
    /// With none, Terraform chooses as it does when run by hand.
    pub workspace: Option<&'a str>,
    /// Settings by name, or the path of a file with them.
    pub backend: Option<&'a Value>,
    pub destroys: bool,
}

pub struct SavedPlan {
    pub file: PathBuf,
    /// As `show -json` prints it, secrets and all.
    pub json: Value,
}

pub fn is_configuration(file: &str) -> bool {
    CONFIGURATION.iter().any(|end| file.ends_with(end))
}

pub(super) fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
