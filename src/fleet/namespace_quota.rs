//! ResourceQuotas, and whether they have room for another pod.

use super::{ObjectName, Pod, Resources};

/// A ResourceQuota.
#[derive(Clone, Debug, PartialEq)]
pub struct NamespaceQuota {
    pub name: ObjectName,
    /// What is left of each resource. Empty if the quota has scopes, which rollcage does not
    /// evaluate.
    pub left: Resources,
}

impl NamespaceQuota {
    /// Returns the resource of which too little is left for another pod like this one.
    pub fn lacks_for(&self, pod: &Pod) -> Option<&str> {
        let needed = |resource: &str| match resource.split_once('.') {
            _ if matches!(resource, "pods" | "count/pods") => Some(1000),
            Some(("limits", name)) => pod.needs.limits.get(name).copied(),
            Some(("requests", name)) => pod.needs.requests.get(name).copied(),
            _ => pod.needs.requests.get(resource).copied(),
        };
        let mut left = self.left.iter();
        let short = left.find(|(resource, left)| needed(resource).is_some_and(|it| it > **left));
        short.map(|(resource, _)| resource.as_str())
    }
}
