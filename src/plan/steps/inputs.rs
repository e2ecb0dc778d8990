//! What a step works from: its sources, its values and its secrets.

use serde_json::Value;

use super::manifests;
use crate::{
    fleet::UpdateCriteria,
    plan::{Tree, secrets::Secrets},
};

/// A step's sources read, and its secrets filled in.
pub struct Inputs {
    pub hash: String,
    pub secrets: Secrets,
    pub(super) tree: Tree,
    /// Null when none are given. For a step on Azure, what is sent there.
    pub(super) values: Value,
    pub(super) git_token: Option<String>,
    pub(super) manifests: Vec<manifests::Manifest>,
    /// What a Deployment asks of the machines.
    pub(super) criteria: UpdateCriteria,
}
