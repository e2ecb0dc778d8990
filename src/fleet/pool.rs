//! Managed node pools: groups that their own controller upgrades, such as AKS agent pools.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Delegation, Node, NodeGroupUpdate, Version};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pool {
    pub state: PoolState,
    /// The Kubernetes version that the controller reports for the pool.
    pub version: Version,
    /// The Kubernetes version that was last requested for the pool.
    pub ordered_version: Version,
    pub node_image: String,
    pub control_plane_version: Version,
    /// `None` when the upgrade profile could not be read.
    pub latest_node_image: Option<String>,
    pub upgrades: Vec<Version>,
    #[serde(skip)]
    pub rules: &'static dyn PoolRules,
}

/// The behaviour that differs between pool controllers. Every method is a pure function.
pub trait PoolRules: fmt::Debug + Send + Sync {
    fn delegation(&self) -> Delegation;

    /// True if the node image `image` is `wanted`, or a later one of the same kind.
    fn image_reaches(&self, image: &str, wanted: &str) -> bool;

    /// Chooses the upgrade to request, from the pool's Nodes and the version that the user asked
    /// for, if any. An error completes the sentence "the pool cannot be upgraded: …".
    fn choose_upgrade(
        &self,
        pool: &Pool,
        nodes: &[&Node],
        version: Option<Version>,
    ) -> Result<PoolUpgrade, String>;
}

impl PartialEq for dyn PoolRules {
    fn eq(&self, other: &Self) -> bool {
        self.delegation() == other.delegation()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PoolUpgrade {
    /// A Kubernetes upgrade, which also installs the latest node image.
    Kubernetes(Version),
    NodeImage(String),
    /// An update of an EKS managed node group.
    NodeGroup(Box<NodeGroupUpdate>),
}

impl fmt::Display for PoolUpgrade {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kubernetes(version) => write!(f, "Kubernetes {version}"),
            Self::NodeImage(image) => write!(f, "node image {image}"),
            Self::NodeGroup(update) => update.fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "String")]
pub enum PoolState {
    Succeeded,
    /// The last operation failed or was cancelled. The string is the controller's own name for the
    /// state.
    Broken(String),
    Working(String),
}

impl fmt::Display for PoolState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Succeeded => "Succeeded",
            Self::Broken(word) | Self::Working(word) => word,
        })
    }
}

impl From<PoolState> for String {
    fn from(state: PoolState) -> Self {
        state.to_string()
    }
}

impl Pool {
    pub fn is_provisioning(&self) -> bool {
        matches!(self.state, PoolState::Working(_))
    }

    /// Returns the Node's kubelet version if it does not match `version`.
    pub fn mismatched_kubelet(node: &Node, version: Version) -> Option<Version> {
        node.version.parse().ok().filter(|kubelet| !version.admits(*kubelet))
    }
}
