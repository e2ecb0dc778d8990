//! The status of each group and machine, and the criteria that decide it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{
    ClusterView, Drift, Group, Instance, Lifecycle, Node, NodeMarker, Pool, PoolState, Role,
    Version,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum Status {
    UpToDate,
    NeedsUpdate,
    Detached,
    #[default]
    Unknown,
}

impl Status {
    pub fn is_stale(self) -> bool {
        matches!(self, Self::NeedsUpdate | Self::Detached)
    }

    pub fn of(
        group: &Group,
        instance: &Instance,
        cluster: &ClusterView,
        criteria: &UpdateCriteria,
    ) -> (Self, String) {
        let own = Self::without_eks(group, instance, cluster, criteria);
        let (node, asked) = (cluster.node_of(&instance.id), criteria.kubernetes_version);
        let node_group = match (&group.eks, own.0) {
            (Some(Ok(node_group)), Self::UpToDate | Self::NeedsUpdate) => node_group,
            (Some(Err(fault)), Self::UpToDate) => {
                return (
                    Self::Unknown,
                    format!("its group cannot be read from EKS ({})", fault.kind.label()),
                );
            }
            _ => return own,
        };
        let behind = node_group
            .left_behind(instance, node)
            .into_iter()
            .chain(node_group.old_kubelet(node, asked));
        match (behind.chain(node_group.reasons(asked)).collect::<Vec<_>>(), own.0) {
            (reasons, _) if !reasons.is_empty() => (Self::NeedsUpdate, reasons.join("; ")),
            (_, Self::NeedsUpdate) => own,
            _ => node_group
                .doubt()
                .map_or((Self::UpToDate, node_group.present().to_string()), |why| {
                    (Self::Unknown, why)
                }),
        }
    }

    /// The status as far as a replacement in the same group could change it. That leaves out what only EKS
    /// knows, because its Auto Scaling group launches from EKS's own copy of the template.
    pub fn without_eks(
        group: &Group,
        instance: &Instance,
        cluster: &ClusterView,
        criteria: &UpdateCriteria,
    ) -> (Self, String) {
        let stale = |reason: &str| (Self::NeedsUpdate, reason.to_owned());
        let node = cluster.node_of(&instance.id);
        if let Some(pool) = &group.pool {
            return Self::in_pool(pool, node, criteria);
        }
        match (&instance.drift, instance.lifecycle) {
            (_, Lifecycle::Detached) => {
                (Self::Detached, "detached from its group by a surge".to_owned())
            }
            (_, Lifecycle::Other) => {
                (Self::Unknown, format!("lifecycle state {} is not known", instance.state))
            }
            (Drift::Unknown(reason), _) => (Self::Unknown, reason.clone()),
            (Drift::Outdated(reason), _)
                if !criteria.only_signature_changed(group, instance, cluster) =>
            {
                stale(reason)
            }
            _ if let Some(reason) = criteria.behind(instance, cluster) => stale(&reason),
            _ if cluster.boot_of(&instance.id).is_some_and(|boot| boot.awaits_reimage) => {
                stale("the model is applied, but it has not been reimaged")
            }
            _ if node.is_some_and(|node| node.flagged) => {
                stale("annotated kops.k8s.io/needs-update")
            }
            _ if criteria.force => stale("--force"),
            _ if node.is_some_and(|node| node.has(NodeMarker::SoftTaint)) => {
                stale("tainted kops.k8s.io/scheduled-for-update by a roll")
            }
            _ if group.has_no_goal() => (Self::Unknown, "its group has no goal".to_owned()),
            // Karpenter never says that a machine is current, so one that is not running looks the same.
            _ if group.node_pool.is_some() => {
                (Self::UpToDate, "Karpenter reports no drift".to_owned())
            }
            _ => (Self::UpToDate, group.spec.label.clone()),
        }
    }

    /// Returns a pool's status from the pool's own state alone, without looking at a Node.
    pub fn of_empty(pool: &Pool, criteria: &UpdateCriteria) -> (Self, String) {
        Self::in_pool(pool, None, criteria)
    }

    /// Returns the status of a machine in a pool. The version that the pool reports is trusted only
    /// if the Node confirms it.
    fn in_pool(pool: &Pool, node: Option<&Node>, criteria: &UpdateCriteria) -> (Self, String) {
        let stale = |reason| (Self::NeedsUpdate, reason);
        let wanted = criteria.kubernetes_version.unwrap_or(pool.ordered_version);
        let image = node.and_then(|node| node.image.as_ref()).unwrap_or(&pool.node_image);
        match (
            node.and_then(|node| Pool::mismatched_kubelet(node, wanted)),
            &pool.latest_node_image,
        ) {
            (Some(kubelet), _) if wanted.admits(pool.version) => {
                stale(format!("the pool says {}, but its kubelet is {kubelet}", pool.version))
            }
            (Some(kubelet), _) => stale(format!("Kubernetes {kubelet}, pool wants {wanted}")),
            _ if matches!(pool.state, PoolState::Broken(_)) => {
                stale(format!("the pool's last operation ended as {}", pool.state))
            }
            _ if !pool.is_provisioning() && !wanted.admits(pool.version) => {
                stale(format!("Kubernetes {}, pool wants {wanted}", pool.version))
            }
            (_, Some(latest)) if !pool.rules.image_reaches(image, latest) => {
                stale(format!("node image {image}, latest is {latest}"))
            }
            _ if criteria.force => stale("--force".to_owned()),
            (_, None) => (Self::Unknown, "the pool's upgrade profile cannot be read".to_owned()),
            _ if node.is_none_or(|node| node.version.parse::<Version>().is_err()) => {
                (Self::Unknown, "no Node confirms the pool's version".to_owned())
            }
            _ => (Self::UpToDate, format!("{wanted}, {image}")),
        }
    }
}

/// Reasons to update a machine, in addition to drift from its group's spec.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpdateCriteria {
    pub force: bool,
    /// The Kubernetes version that AKS pools and EKS node groups should run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubernetes_version: Option<Version>,
    /// A machine is outdated if its boot record has a different `release` or `bootstrap` from
    /// these.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bootstrap: Option<String>,
    /// A digest of each role's small boot config. The signature in its URL is left out of the
    /// digest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub boot_configs: Vec<(Role, String)>,
}

impl UpdateCriteria {
    /// Returns why the machine's boot record makes it outdated, even if the cloud reports it as up
    /// to date.
    pub fn behind(&self, instance: &Instance, cluster: &ClusterView) -> Option<String> {
        let boot = cluster.boot_of(&instance.id)?;
        let differing = |had: &Option<String>, wanted: &Option<String>| {
            had.clone().zip(wanted.clone()).filter(|(had, wanted)| had != wanted)
        };
        let release = differing(&boot.release, &self.release)
            .map(|(had, wanted)| format!("it booted version {had}, and the plan wants {wanted}"));
        release.or(differing(&boot.bootstrap, &self.bootstrap)
            .map(|_| "it booted with different bootstrap data".to_owned()))
    }

    /// Returns the value of `BootRecord::current_with` for an up-to-date machine of this group.
    pub fn stamp(&self, group: &Group) -> Option<String> {
        let (_, digest) = self.boot_configs.iter().find(|(role, _)| *role == group.role)?;
        Some(format!("{}/{digest}", group.spec.id))
    }

    /// Returns true if Azure reports the machine as outdated only because a signature in its custom
    /// data has changed.
    fn only_signature_changed(
        &self,
        group: &Group,
        instance: &Instance,
        cluster: &ClusterView,
    ) -> bool {
        let recorded = cluster.boot_of(&instance.id).and_then(|boot| boot.current_with.clone());
        instance.differences.is_empty() && recorded.is_some() && recorded == self.stamp(group)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::UpToDate => "UpToDate",
            Self::NeedsUpdate => "NeedsUpdate",
            Self::Detached => "Detached",
            Self::Unknown => "Unknown",
        })
    }
}
