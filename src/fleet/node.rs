//! Nodes, and the cordons, taints, labels and annotations that a roll adds to them.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::{Deserialize, Serialize};

use super::{FENCED, InstanceId, Labels, NodeName, NodeUid, Resources, Taint, ZONE};

/// The annotation that names the person who ran `cordon` or `drain`.
pub const CORDONED_BY: &str = "rollcage/cordoned-by";
/// Who is shown for a cordon that a roll has set.
pub const CORDONED_BY_A_ROLL: &str = "a rollcage roll";

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub name: NodeName,
    pub uid: NodeUid,
    pub provider_id: Option<String>,
    /// The Node's machine. `ClusterView` sets this when it stores the Node.
    pub instance: Option<InstanceId>,
    pub internal_ip: Option<String>,
    pub roles: Vec<String>,
    pub version: String,
    /// The node image version, from the label that AKS sets.
    pub image: Option<String>,
    /// The boot ID, which changes with every boot.
    pub boot: String,
    /// Why the Node is not Ready. `None` if it is Ready.
    pub problem: Option<String>,
    pub markers: BTreeSet<NodeMarker>,
    /// True if the Node has the annotation `kops.k8s.io/needs-update`.
    pub flagged: bool,
    /// True if the kubelet has stopped reporting, so the Node's pods cannot shut down gracefully.
    pub silent: bool,
    /// Whether each of the Node's conditions is true.
    pub conditions: BTreeMap<String, bool>,
    pub labels: Labels,
    /// The `NoSchedule` and `NoExecute` taints. `PreferNoSchedule` taints are left out.
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
    /// A long value is left empty, because it is data for another controller and would only use memory.
    pub annotations: Labels,
    pub system: Box<NodeSystem>,
    /// The person or program that cordoned the Node. `None` if it is not cordoned, or nothing says.
    pub cordoned_by: Option<String>,
    pub created: Option<jiff::Timestamp>,
}

/// What the kubelet reports of the software under it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeSystem {
    pub os_image: String,
    pub kernel: String,
    pub runtime: String,
}

/// The default Node is not Ready, so that missing data is never mistaken for a healthy Node.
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
            problem: Some("it has not reported its status".to_owned()),
            markers: BTreeSet::new(),
            flagged: false,
            silent: false,
            conditions: BTreeMap::new(),
            labels: Labels::default(),
            taints: Vec::new(),
            allocatable: Resources::default(),
            annotations: Labels::default(),
            system: Box::default(),
            cordoned_by: None,
            created: None,
        }
    }
}

impl Node {
    pub fn reference(&self) -> NodeRef {
        NodeRef { name: self.name.clone(), uid: self.uid.clone() }
    }

    /// Returns the provider ID if the Node runs on Azure. It is in lower case, because Azure is not
    /// consistent about case.
    pub fn azure_id(&self) -> Option<String> {
        let id = self.provider_id.as_ref()?.to_lowercase();
        id.starts_with("azure://").then_some(id)
    }

    /// True if the Node runs on a cloud whose groups rollcage can read.
    pub fn is_on_aws_or_azure(&self) -> bool {
        let scheme = self.provider_id.as_deref().and_then(|id| id.split_once("://"));
        scheme.is_some_and(|(scheme, _)| ["aws", "azure"].contains(&scheme.to_lowercase().as_str()))
    }

    pub(super) fn is_virtual_kubelet(&self) -> bool {
        self.labels.get("type").is_some_and(|kind| kind == "virtual-kubelet")
    }

    /// The IDs that a roll may know this Node by: its machine's, and that of its drain.
    pub fn machine_ids(&self) -> impl Iterator<Item = InstanceId> {
        self.instance.clone().into_iter().chain([InstanceId::of_drain(&self.name, &self.uid)])
    }

    /// The Node's ID as a machine that no cloud lists.
    pub fn own_id(&self) -> InstanceId {
        InstanceId::of_node(&self.name, &self.uid)
    }

    pub fn zone(&self) -> &str {
        self.labels.get(ZONE).map_or("", String::as_str)
    }

    /// True if a person's `cordon` or `drain` means the cordon to stay, so that no roll removes it.
    pub fn has_lasting_cordon(&self) -> bool {
        self.has(NodeMarker::Cordon) && self.annotations.contains_key(CORDONED_BY)
    }

    /// True if a roll has put `DO_NOT_DISRUPT` on the Node, or on the claim that it came from.
    pub fn is_fenced_by_a_roll(&self) -> bool {
        self.annotations.contains_key(FENCED)
    }

    pub fn is_fenced_by_a_person(&self) -> bool {
        self.has(NodeMarker::DoNotDisrupt) && !self.is_fenced_by_a_roll()
    }

    pub fn has_role(&self, role: &str) -> bool {
        self.roles.iter().any(|own| own == role)
    }

    /// `etcd` counts too, because RKE2 and k3s can run etcd on dedicated Nodes.
    pub fn is_control_plane(&self) -> bool {
        self.serves_api() || self.runs_etcd()
    }

    /// `master` is the former name of the role, and `controlplane` is RKE's name for it.
    pub fn serves_api(&self) -> bool {
        ["control-plane", "controlplane", "master"].into_iter().any(|role| self.has_role(role))
    }

    /// Returns true if the Node has a taint that Cilium, a CSI driver or the cloud controller
    /// removes once it has set the Node up.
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

/// A cordon, taint, label or annotation that a roll adds to a Node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeMarker {
    SoftTaint,
    Cordon,
    BalancerExclusion,
    /// Keeps cluster-autoscaler from removing a surge Node that is still empty.
    #[serde(rename = "scale_down_shield")]
    ScaleDownDisabled,
    /// Shows the driver that a request for this Node comes from someone who may change Nodes. The
    /// process that asks adds and removes it, so it is never in a journal.
    Requested,
    /// Keeps Karpenter from removing the Node.
    DoNotDisrupt,
}

impl fmt::Display for NodeMarker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::SoftTaint => "taint kops.k8s.io/scheduled-for-update",
            Self::Cordon => "cordon",
            Self::DoNotDisrupt => "annotation karpenter.sh/do-not-disrupt",
            Self::Requested => "annotation rollcage/requested",
            Self::ScaleDownDisabled => {
                "annotation cluster-autoscaler.kubernetes.io/scale-down-disabled"
            }
            Self::BalancerExclusion => {
                "label node.kubernetes.io/exclude-from-external-load-balancers"
            }
        })
    }
}
