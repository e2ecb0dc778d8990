//! Who owns a Node that is in none of the fleet's groups, as its labels and annotations suggest.

use std::fmt;

use super::{NODE_GROUP_LABEL, backend_id::GroupKind, node::Node};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NodeOwner {
    Karpenter,
    ClusterApi,
    Fargate,
    VirtualKubelet,
    Eks,
    Gke,
    Aks,
    /// The Node runs on AWS or Azure, whose groups cannot be read.
    UnreadCloud,
    Nobody,
}

impl NodeOwner {
    /// Returns the Node's owner, and the owner's own name for the Node's group if it has one.
    pub fn of(node: &Node, is_cloud_unread: bool) -> (Self, Option<&str>) {
        let label = |key: &str| node.labels.get(key).map(String::as_str);
        let annotation = |key: &str| node.annotations.get(key).map(String::as_str);
        if let Some(pool) =
            label("karpenter.sh/nodepool").or(label("karpenter.sh/provisioner-name"))
        {
            (Self::Karpenter, Some(pool))
        } else if annotation("cluster.x-k8s.io/machine").is_some() {
            (Self::ClusterApi, annotation("cluster.x-k8s.io/owner-name"))
        } else if label("eks.amazonaws.com/compute-type") == Some("fargate") {
            (Self::Fargate, None)
        } else if node.is_virtual_kubelet() {
            (Self::VirtualKubelet, None)
        } else if let Some(group) = label(NODE_GROUP_LABEL) {
            (Self::Eks, Some(group))
        } else if let Some(pool) = label("cloud.google.com/gke-nodepool") {
            (Self::Gke, Some(pool))
        } else if let Some(pool) = label("kubernetes.azure.com/agentpool") {
            (Self::Aks, Some(pool))
        } else if is_cloud_unread && node.is_on_aws_or_azure() {
            (Self::UnreadCloud, None)
        } else {
            (Self::Nobody, None)
        }
    }

    /// The `kind` of the owner's groups, which also starts their names.
    pub fn kind(self) -> GroupKind {
        GroupKind::new(match self {
            Self::Karpenter => "karpenter",
            Self::ClusterApi => "cluster-api",
            Self::Fargate => "fargate",
            Self::VirtualKubelet => "virtual-kubelet",
            Self::Eks => "eks",
            Self::Gke => "gke",
            Self::Aks => "aks",
            Self::UnreadCloud => "cloud-not-read",
            Self::Nobody => "no-owner",
        })
    }

    /// Why the status of the owner's Nodes is Unknown.
    pub fn why_unknown(self) -> String {
        match self {
            Self::UnreadCloud => "the cloud's groups cannot be read".to_owned(),
            Self::Nobody => "no cloud group or label group has it".to_owned(),
            Self::Eks | Self::Aks => {
                format!("{self} owns it, and no group that was read has its machine")
            }
            Self::Karpenter => {
                "Karpenter owns it, and its NodeClaim is not among those read".to_owned()
            }
            _ => format!("{self} owns it"),
        }
    }

    /// What rollcage can do for the owner's Nodes.
    pub fn what_is_possible(self) -> String {
        let more = match self {
            Self::Fargate | Self::VirtualKubelet => {
                return "There is no machine to update. To renew a pod, restart its workload.".to_owned();
            }
            Self::UnreadCloud | Self::Eks | Self::Aks => "To see their drift and roll them, it must be able to read their group in the cloud.".to_owned(),
            Self::Nobody => "To roll them with a command of yours, define a label group in the settings.".to_owned(),
            Self::Karpenter => "To see their drift and roll them, it needs Karpenter 1.0 or later, and permission to list NodePools and NodeClaims.".to_owned(),
            Self::ClusterApi | Self::Gke => format!("Update them through {self}."),
        };
        format!("rollcage can cordon and drain these Nodes. {more}")
    }
}

impl fmt::Display for NodeOwner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Karpenter => "Karpenter",
            Self::ClusterApi => "Cluster API",
            Self::Fargate => "Fargate",
            Self::VirtualKubelet => "a virtual kubelet",
            Self::Eks => "EKS",
            Self::Gke => "GKE",
            Self::Aks => "AKS",
            Self::UnreadCloud => "a cloud that cannot be read",
            Self::Nobody => "nobody",
        })
    }
}
