//! The goal of a label group, and whether a Node has reached it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{node::Node, version::Version};

/// Every part that is set must hold. A value that ends in `*` is a prefix.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NodeGoal {
    pub kubelet_version: Option<String>,
    pub os_image: Option<String>,
    pub kernel_version: Option<String>,
    pub container_runtime_version: Option<String>,
    /// A label, annotation or condition that a Node has while it needs an update.
    pub marker: Option<String>,
    /// A command that exits with 0 for a Node that needs an update, and with 1 for one that does not.
    #[serde(default, deserialize_with = "crate::yaml::arguments", skip_serializing)]
    pub probe: Option<Vec<String>>,
}

/// One field of a Node's `status.nodeInfo` that the goal names.
pub struct GoalField<'a> {
    pub name: &'static str,
    pub wanted: &'a str,
    pub read: fn(&Node) -> &str,
}

impl GoalField<'_> {
    pub fn is_met(&self, node: &Node) -> bool {
        let (has, wanted) = match self.name {
            "kubelet" => {
                ((self.read)(node).trim_start_matches('v'), self.wanted.trim_start_matches('v'))
            }
            _ => ((self.read)(node), self.wanted),
        };
        wanted.strip_suffix('*').map_or(has == wanted, |start| has.starts_with(start))
    }
}

impl NodeGoal {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn fields(&self) -> impl Iterator<Item = GoalField<'_>> {
        fn field<'a>(
            name: &'static str,
            wanted: &'a Option<String>,
            read: fn(&Node) -> &str,
        ) -> Option<GoalField<'a>> {
            Some(GoalField { name, wanted: wanted.as_deref()?, read })
        }
        [
            field("kubelet", &self.kubelet_version, |node| &node.version),
            field("OS", &self.os_image, |node| &node.system.os_image),
            field("kernel", &self.kernel_version, |node| &node.system.kernel),
            field("runtime", &self.container_runtime_version, |node| &node.system.runtime),
        ]
        .into_iter()
        .flatten()
    }

    /// Describes each reported field that differs from the goal.
    pub fn differences(&self, node: &Node) -> Vec<String> {
        let differing =
            self.fields().filter(|field| !(field.read)(node).is_empty() && !field.is_met(node));
        differing
            .map(|field| format!("{} {}, goal {}", field.name, (field.read)(node), field.wanted))
            .collect()
    }

    /// Returns the marker if the Node has it, with any value but `false`.
    pub fn marker_on(&self, node: &Node) -> Option<&str> {
        self.marker.as_deref().filter(|name| {
            let mut values =
                [&node.labels, &node.annotations].into_iter().filter_map(|all| all.get(*name));
            values.any(|value| !value.eq_ignore_ascii_case("false"))
                || node.conditions.get(*name) == Some(&true)
        })
    }

    /// The Kubernetes minor version that the goal asks of the kubelet.
    pub fn kubelet_minor(&self) -> Option<Version> {
        let version: Version =
            self.kubelet_version.as_ref()?.trim_end_matches(['*', '.']).parse().ok()?;
        Some(version.minor_only())
    }

    /// Such as `kubelet v1.34.2, kernel 6.8.*`.
    pub fn describe(&self) -> String {
        let fields = self.fields().map(|field| format!("{} {}", field.name, field.wanted));
        let marker = self.marker.iter().map(|name| format!("no {name}"));
        let probe = self.probe.iter().map(|_| "the probe's goal".to_owned());
        let parts: Vec<_> = fields.chain(marker).chain(probe).collect();
        if parts.is_empty() { "no goal".to_owned() } else { parts.join(", ") }
    }
}
