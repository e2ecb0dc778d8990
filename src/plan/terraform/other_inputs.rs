//! What Terraform reads besides a step's source and values: its workspace and backend, variables
//! from the environment, and files in other folders.

use std::collections::BTreeMap;

use serde_json::json;

use super::{
    Job,
    state::{ChosenBy, StateLocation},
};
use crate::{fleet::list, plan::digest::digest};

#[derive(Default)]
pub struct OtherInputs {
    pub state: StateLocation,
    pub workspace_chosen_by: ChosenBy,
    pub backend_chosen_by: ChosenBy,
    /// By name. The values may be secrets.
    pub(super) variables: BTreeMap<String, String>,
    /// Modules and files of settings that the source does not hold.
    pub(super) paths: Vec<String>,
    pub(super) files: Vec<(String, Vec<u8>)>,
}

impl OtherInputs {
    /// `source_hash` itself if there are no other inputs, so that steps from before they counted stay Ready.
    pub fn hash(&self, job: &Job<'_>, source_hash: String) -> String {
        let Self { state, variables, paths, files, .. } = self;
        let has_no_others = variables.is_empty() && paths.is_empty() && job.backend.is_none();
        if has_no_others && state.is_default_workspace() && state.backend.is_none() {
            return source_hash;
        }
        // Of a git source only the subfolder is read, so the commit stands for the rest.
        let commit = job.tree.commit.as_ref().filter(|_| !paths.is_empty());
        // Not the state's file, as a hash does not depend on where the source lies.
        let state = (&state.workspace, &state.backend);
        digest(&json!([source_hash, state, job.backend, variables, paths, commit]), files)
    }

    /// For the proposal.
    pub fn details(&self) -> Vec<String> {
        let lists = [
            ("from the environment", list(self.variables.keys(), usize::MAX)),
            ("from outside the source", list(&self.paths, usize::MAX)),
        ];
        let filled = lists.into_iter().filter(|(_, names)| !names.is_empty());
        filled.map(|(origin, names)| format!("{origin}: {names}")).collect()
    }
}
