//! Label groups: Nodes that a selector in the settings chooses, and that the user's command updates.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    ids::{GroupName, NodeUid},
    instance::Drift,
    label_selector::LabelSelector,
    node::Node,
    node_goal::NodeGoal,
    version::Version,
};

pub const SELECTS_NO_NODE: &str = "Its selector matches no Node, or only Nodes that have another owner. Check it with `kubectl get nodes -l`.";

/// A label group's settings, and what its backend has read. Its members come from the Nodes.
#[derive(Clone, Debug, PartialEq)]
pub struct LabelGroup {
    pub name: GroupName,
    pub selector: LabelSelector,
    pub goal: NodeGoal,
    /// `None` if the group has no `run` command, and so is only shown.
    pub command: Option<CommandTerms>,
    /// Why the command's program cannot be run.
    pub unusable_command: Option<String>,
    /// Whether the probe says that each Node needs an update, or why it has no answer.
    pub probed: BTreeMap<NodeUid, Result<bool, String>>,
    /// Read only if the goal names a kubelet version.
    pub api_server: Option<Version>,
    /// The Plans that system-upgrade-controller is applying.
    pub applying_plans: Vec<String>,
}

/// What a roll records about a group's command. The command itself is never stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandTerms {
    pub expect: Expect,
    /// The time for the command to run and the Node to return. Zero means no limit.
    pub timeout: SignedDuration,
}

/// What the command does to a Node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Expect {
    /// The Node reports a new boot ID.
    #[default]
    Reboot,
    /// The machine keeps running.
    Restart,
    /// A new Node joins, or the Node reports a new boot ID.
    Replace,
}

impl LabelGroup {
    pub fn drift(&self, node: &Node) -> Drift {
        let goal = &self.goal;
        if node.silent && !goal.is_empty() {
            return Drift::Unknown("its kubelet is not reporting".to_owned());
        }
        let unprobed = Err("the probe has not run for it yet".to_owned());
        let probed = goal.probe.as_ref().map(|_| self.probed.get(&node.uid).unwrap_or(&unprobed));
        let mut reasons = goal.differences(node);
        reasons.extend(goal.marker_on(node).map(|name| format!("it has {name}")));
        reasons.extend(
            (probed == Some(&Ok(true)))
                .then(|| "the probe says that it needs an update".to_owned()),
        );
        match (goal.fields().find(|field| (field.read)(node).is_empty()), probed) {
            _ if !reasons.is_empty() => Drift::Outdated(reasons.join("; ")),
            (Some(field), _) => Drift::Unknown(format!("it reports no {}", field.name)),
            (_, Some(Err(why))) => Drift::Unknown(why.clone()),
            _ => Drift::UpToDate,
        }
    }

    /// While the control plane is partly upgraded, any of its servers may have told its version. The
    /// oldest kubelet there then stands for the oldest server.
    pub fn oldest_api_server<'a>(
        &self,
        control_plane: impl Iterator<Item = &'a Node>,
    ) -> Option<Version> {
        let servers = control_plane.filter(|node| node.serves_api());
        let kubelets = servers.filter_map(|node| node.version.parse::<Version>().ok());
        let minors: BTreeSet<_> = kubelets.map(Version::minor_only).collect();
        let oldest = minors.first().copied().filter(|_| minors.len() > 1);
        self.api_server.map(|told| oldest.map_or(told, |oldest| oldest.min(told)))
    }

    /// Says why the kubelet goal is too new for an API server of this version, if it is. A control
    /// plane may go one minor version up, because its command upgrades the API server too.
    pub fn version_skew(
        &self,
        api_server: Option<Version>,
        is_control_plane: bool,
    ) -> Option<String> {
        let (goal, server) = self.goal.kubelet_minor().zip(api_server)?;
        let newest = (server.major, server.minor + u32::from(is_control_plane));
        let remedy = match is_control_plane {
            true => "Upgrade the control plane one minor version at a time.",
            false => "Upgrade the control plane first.",
        };
        ((goal.major, goal.minor) > newest)
            .then(|| format!("Its kubelet goal {goal} is too new for the API server, which runs {server}. {remedy}"))
    }
}
