//! The inputs of a step: its source files, its values and its secrets.

use serde_json::Value;

use super::manifests;
use crate::{
    fleet::UpdateCriteria,
    plan::{Tree, secrets::Secrets},
};

/// A step's inputs, after its sources have been read and its secrets filled in.
pub struct Inputs {
    pub hash: String,
    pub secrets: Secrets,
    pub(super) tree: Tree,
    /// The step's values, or null if it has none. For a Deployment or ScaleSet step, the data that
    /// is sent to Azure.
    pub(super) values: Value,
    pub(super) git_token: Option<String>,
    pub(super) manifests: Vec<manifests::Manifest>,
    /// The version and boot configs that a Deployment step wants the machines to have.
    pub(super) criteria: UpdateCriteria,
}
