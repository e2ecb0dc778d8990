//! Reads the tags that kOps, eksctl, EKS and Cluster API put on an Auto Scaling group.

use std::collections::BTreeMap;

use aws_sdk_autoscaling::types::AutoScalingGroup;

use crate::fleet::{Manager, Role};

/// The tag that kOps puts on a machine that it detaches for a surge. Its value is the group's name.
pub const DETACHED: &str = "kops.k8s.io/detached-from-asg";

const CLUSTER_KEYS: [&str; 4] = [
    "KubernetesCluster",
    "eks:cluster-name",
    "alpha.eksctl.io/cluster-name",
    "eksctl.cluster.k8s.io/v1alpha1/cluster-name",
];
const CAPA_CLUSTER: &str = "sigs.k8s.io/cluster-api-provider-aws/cluster/";
const GROUP_KEYS: [&str; 3] =
    ["kops.k8s.io/instancegroup", "eks:nodegroup-name", "alpha.eksctl.io/nodegroup-name"];

pub struct Tags<'a>(BTreeMap<&'a str, &'a str>);

impl<'a> Tags<'a> {
    pub fn of(group: &'a AutoScalingGroup) -> Self {
        Self(
            group
                .tags()
                .iter()
                .filter_map(|tag| Some((tag.key()?, tag.value().unwrap_or_default())))
                .collect(),
        )
    }

    fn first(&self, keys: &[&str]) -> Option<&'a str> {
        keys.iter().find_map(|key| self.0.get(key).copied())
    }

    /// Returns the cluster name from a tag `PREFIX + NAME` whose value is `owned`. The value
    /// `shared` is ignored, because it means that the cluster only uses the resource.
    fn owner(&self, prefix: &str) -> Option<&'a str> {
        self.0
            .iter()
            .find_map(|(key, value)| key.strip_prefix(prefix).filter(|_| *value == "owned"))
    }

    pub fn cluster(&self) -> Option<&'a str> {
        self.first(&CLUSTER_KEYS)
            .or(self.owner(CAPA_CLUSTER))
            .or(self.owner("kubernetes.io/cluster/"))
    }

    pub fn group_name(&self) -> Option<&'a str> {
        self.first(&GROUP_KEYS)
    }

    pub fn role(&self) -> Role {
        let kops = self.0.keys().filter_map(|key| key.strip_prefix("k8s.io/role/"));
        let roles = kops.chain(self.first(&["sigs.k8s.io/cluster-api-provider-aws/role"]));
        roles.map(|role| role.parse().unwrap_or(Role::Unknown)).min().unwrap_or(Role::Node)
    }

    pub fn manager(&self) -> Option<Manager> {
        let eks = self.0.contains_key("eks:nodegroup-name").then_some(Manager::Eks);
        eks.or(self.owner(CAPA_CLUSTER).map(|_| Manager::ClusterApi))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(
        tags: &[(&'static str, &'static str)],
    ) -> (Option<&'static str>, Option<&'static str>, Role, Option<Manager>) {
        let tags = Tags(tags.iter().copied().collect());
        (tags.cluster(), tags.group_name(), tags.role(), tags.manager())
    }

    #[test]
    fn each_installers_tags_are_read() {
        let kops = [
            ("KubernetesCluster", "c"),
            ("kops.k8s.io/instancegroup", "g"),
            ("k8s.io/role/master", "1"),
        ];
        assert_eq!(read(&kops), (Some("c"), Some("g"), Role::ControlPlane, None));
        let eks = [("eks:cluster-name", "c"), ("eks:nodegroup-name", "g")];
        assert_eq!(read(&eks), (Some("c"), Some("g"), Role::Node, Some(Manager::Eks)));
        let eksctl =
            [("alpha.eksctl.io/cluster-name", "c"), ("alpha.eksctl.io/nodegroup-name", "g")];
        assert_eq!(read(&eksctl), (Some("c"), Some("g"), Role::Node, None));
        let capa = [("sigs.k8s.io/cluster-api-provider-aws/cluster/c", "owned")];
        assert_eq!(read(&capa), (Some("c"), None, Role::Node, Some(Manager::ClusterApi)));
    }

    #[test]
    fn a_shared_group_belongs_to_no_cluster_and_a_strange_role_is_not_guessed() {
        assert_eq!(read(&[("kubernetes.io/cluster/c", "shared")]).0, None);
        assert_eq!(read(&[("k8s.io/role/etcd", "1")]).2, Role::Unknown);
    }
}
