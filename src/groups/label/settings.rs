//! What the settings file says about one label group.

use std::path::PathBuf;

use crate::{
    fleet::{CommandTerms, GroupName, LabelSelector, NodeGoal},
    hooks::HookEnvironment,
};

#[derive(Clone, Debug)]
pub struct LabelGroupSettings {
    pub name: GroupName,
    pub selector: LabelSelector,
    pub goal: NodeGoal,
    pub run: Option<Vec<String>>,
    pub terms: CommandTerms,
    /// The exit codes after which the Node decides whether the command worked.
    pub uncertain_exit_codes: Vec<i32>,
    /// The directory that the command and the probe run in.
    pub folder: PathBuf,
}

impl LabelGroupSettings {
    /// The variables that both the command and the probe get about the goal.
    pub(super) fn goal_variables(&self) -> HookEnvironment {
        let goal = &self.goal;
        let parts = [
            ("ROLLCAGE_GOAL_KUBELET_VERSION", &goal.kubelet_version),
            ("ROLLCAGE_GOAL_OS_IMAGE", &goal.os_image),
            ("ROLLCAGE_GOAL_KERNEL_VERSION", &goal.kernel_version),
            ("ROLLCAGE_GOAL_CONTAINER_RUNTIME_VERSION", &goal.container_runtime_version),
        ];
        parts.into_iter().map(|(name, value)| (name, value.clone().unwrap_or_default())).collect()
    }
}
