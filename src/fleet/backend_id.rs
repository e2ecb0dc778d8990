//! Which backend reported a group, and which kind of group it is. Both are only names.

use std::{borrow::Cow, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Identifies one implementation of `GroupBackend`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BackendId {
    /// Stored in journals, so it must never change.
    pub key: &'static str,
    /// The backend's name in messages, as in "cannot read AWS".
    pub name: &'static str,
}

pub const LABEL_GROUPS: BackendId = BackendId { key: "label", name: "the label groups" };
pub const KARPENTER: BackendId = BackendId { key: "karpenter", name: "Karpenter" };

impl BackendId {
    /// Journals in format 1 name no backend, because only these backends existed then. Never add to
    /// this list.
    const IN_FORMAT_1: [&str; 3] = ["aws-asg", "azure-vmss", "aks"];

    /// True for a backend that needs a cloud's login.
    pub fn is_cloud(self) -> bool {
        Self::is_key_of_a_cloud(self.key)
    }

    pub(super) fn is_key_of_a_cloud(key: &str) -> bool {
        ![LABEL_GROUPS.key, KARPENTER.key].contains(&key)
    }

    /// What a journal stores for this backend.
    pub(super) fn stored(self) -> Option<String> {
        (!Self::IN_FORMAT_1.contains(&self.key)).then(|| self.key.to_owned())
    }
}

impl fmt::Display for BackendId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

/// The `kind` that `status -o json` prints and that a scenario names, such as `auto-scaling`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct GroupKind(Cow<'static, str>);

impl GroupKind {
    /// For a group that is known only from a journal.
    pub const UNKNOWN: Self = Self::new("unknown");

    pub const fn new(name: &'static str) -> Self {
        Self(Cow::Borrowed(name))
    }
}

impl Default for GroupKind {
    fn default() -> Self {
        Self::UNKNOWN
    }
}

impl fmt::Display for GroupKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
