//! Nodes, and what a roll puts on them.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::{Deserialize, Serialize};

use super::{InstanceId, Labels, NodeName, NodeUid, Resources, Taint};

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub name: NodeName,
    pub uid: NodeUid,
    pub provider_id: Option<String>,
    /// Set by the view that holds the Node.
    pub instance: Option<InstanceId>,
    pub internal_ip: Option<String>,
    pub roles: Vec<String>,
    pub version: String,
    /// The node image that AKS labels it with.
    pub image: Option<String>,
    /// Changes with every boot.
    pub boot: String,
    /// Set while the Node is not ready; says why.
    pub problem: Option<String>,
    pub markers: BTreeSet<NodeMarker>,
    /// Carries the annotation `kops.k8s.io/needs-update`.
    pub flagged: bool,
    /// Its kubelet has stopped reporting, so nothing on it can be stopped in good order.
    pub silent: bool,
    /// Which of its conditions are true.
    pub conditions: BTreeMap<String, bool>,
    pub labels: Labels,
    /// Those that keep pods away, as opposed to discouraging them.
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
}

/// A Node is not Ready until something says that it is.
impl Default for Node {
    fn default() -> Self {
        Self {
            name: NodeName::default(),
            uid: NodeUid::default(),
            provider_id: None,
            instance: None,
            internal_ip: None,
            roles: Vec::new(),
            version: String::new(),
            image: None,
            boot: String::new(),
            problem: Some("it has not reported".to_owned()),
            markers: BTreeSet::new(),
            flagged: false,
            silent: false,
            conditions: BTreeMap::new(),
            labels: Labels::default(),
            taints: Vec::new(),
            allocatable: Resources::default(),
        }
    }
}

impl Node {
    pub fn reference(&self) -> NodeRef {
        NodeRef { name: self.name.clone(), uid: self.uid.clone() }
    }

    /// Its provider ID in lower case, if it runs on Azure, whose own casing varies.
    pub fn azure_id(&self) -> Option<String> {
        let id = self.provider_id.as_ref()?.to_lowercase();
        id.starts_with("azure://").then_some(id)
    }

    pub fn has_role(&self, role: &str) -> bool {
        self.roles.iter().any(|own| own == role)
    }

    /// `master` is the label's former name and `controlplane` is RKE's. RKE2 and k3s can run etcd on Nodes of its own.
    pub fn is_control_plane(&self) -> bool {
        ["control-plane", "controlplane", "master", "etcd"]
            .into_iter()
            .any(|role| self.has_role(role))
    }

    /// Cilium, the CSI drivers and the cloud controller lift such a taint once they have set a Node up.
    pub fn has_startup_taint(&self) -> bool {
        self.taints.iter().any(|taint| {
            taint.key.ends_with("/agent-not-ready")
                || taint.key == "node.cloudprovider.kubernetes.io/uninitialized"
        })
    }

    pub fn runs_etcd(&self) -> bool {
        self.has_role("etcd")
    }

    pub fn is_ready(&self) -> bool {
        self.problem.is_none()
    }

    pub fn has(&self, marker: NodeMarker) -> bool {
        self.markers.contains(&marker)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NodeRef {
    pub name: NodeName,
    pub uid: NodeUid,
}

/// What a roll puts on a Node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeMarker {
    SoftTaint,
    Cordon,
    BalancerExclusion,
    /// Keeps cluster-autoscaler from removing a surge node that is still empty.
    #[serde(rename = "scale_down_shield")]
    ScaleDownDisabled,
}

impl fmt::Display for NodeMarker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::SoftTaint => "soft taint",
            Self::Cordon => "cordon",
            Self::ScaleDownDisabled => "scale-down shield",
            Self::BalancerExclusion => "load balancer exclusion label",
        })
    }
}
