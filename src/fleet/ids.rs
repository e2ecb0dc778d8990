//! Typed names and identities.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

macro_rules! id {
    ($($(#[$doc:meta])* $name:ident),* $(,)?) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text.into())
            }
        }
    )*};
}

macro_rules! shown_whole {
    ($($name:ident),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    )*};
}

id! {
    ClusterName, PlanName,
    /// An AWS account's number, or an Azure subscription's ID in lower case.
    AccountId,
    /// The UID of a cluster's `kube-system` namespace.
    ClusterUid,
    /// What people call a group, such as `nodes-a`. Unique within a cluster.
    GroupName,
    /// What the cloud calls a group, such as `nodes-a.prod.example.com`.
    CloudGroupId,
    /// An EC2 instance ID, or `NAME@VMID` on Azure, where names are reused. A machine that no
    /// cloud lists is `NAME@node:UID`, after its Node.
    InstanceId,
    NodeName,
    NodeUid,
    PodUid,
    /// The ID of a roll. IDs sort in the order in which the rolls began.
    RollId,
    /// A user name, as the API server reports it.
    Person,
}

shown_whole!(
    AccountId,
    ClusterUid,
    PlanName,
    ClusterName,
    GroupName,
    CloudGroupId,
    NodeName,
    NodeUid,
    PodUid,
    RollId,
    Person
);

impl InstanceId {
    pub fn of_vm(name: &str, vm_id: &str) -> Self {
        format!("{name}@{vm_id}").to_lowercase().into()
    }

    pub fn of_node(name: &NodeName, uid: &NodeUid) -> Self {
        format!("{name}@node:{uid}").into()
    }

    /// The ID of a Node that is only drained. It differs from the ID of the Node's machine, which may
    /// be in the same roll.
    pub fn of_drain(name: &NodeName, uid: &NodeUid) -> Self {
        format!("{name}@drain:{uid}").into()
    }

    pub fn is_drain(&self) -> bool {
        self.0.contains("@drain:")
    }

    /// The UID of the Node, if the ID is made from a Node.
    pub fn node_uid(&self) -> Option<&str> {
        let (_, rest) = self.0.split_once('@')?;
        rest.strip_prefix("node:").or(rest.strip_prefix("drain:"))
    }

    /// What the cloud's console calls the machine.
    pub fn name(&self) -> &str {
        self.0.split_once('@').map_or(&self.0, |(name, _)| name)
    }

    pub fn vm_id(&self) -> Option<&str> {
        Some(self.0.split_once('@')?.1).filter(|_| self.node_uid().is_none())
    }

    pub fn is_called(&self, word: &str) -> bool {
        let spellings = [Some(&*self.0), Some(self.name()), self.vm_id()];
        spellings.into_iter().flatten().any(|each| each.eq_ignore_ascii_case(word))
    }
}

impl fmt::Display for InstanceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The name of a namespaced Kubernetes object.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectName {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl ObjectName {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

impl FromStr for ObjectName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let halves = text
            .split_once('/')
            .filter(|(namespace, name)| !namespace.is_empty() && !name.is_empty());
        halves
            .map(|(namespace, name)| Self::new(namespace, name))
            .ok_or("write it as NAMESPACE/NAME")
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}
