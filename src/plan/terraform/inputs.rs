//! The inputs of one Terraform run, and the Terraform plan that it saves.

use std::{
    env,
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::plan::{Source, Tree};

const CONFIGURATION: [&str; 4] = [".tf", ".tf.json", ".tofu", ".tofu.json"];

#[derive(Clone, Copy)]
pub struct TerraformInputs<'a> {
    pub source: &'a Source,
    /// The source as it was when it was hashed.
    pub tree: &'a Tree,
    pub git_token: Option<&'a str>,
    pub main: &'a Path,
    pub values: &'a Value,
    /// With `None`, Terraform chooses the workspace as it does when a person runs it.
    pub workspace: Option<&'a str>,
    /// A map of backend settings, or the path of a file that holds them.
    pub backend: Option<&'a Value>,
    pub destroys: bool,
}

pub struct SavedPlan {
    pub file: PathBuf,
    /// The output of `show -json`. It contains secrets.
    pub json: Value,
}

pub fn is_configuration(file: &str) -> bool {
    CONFIGURATION.iter().any(|end| file.ends_with(end))
}

pub(super) fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
