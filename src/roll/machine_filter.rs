//! The flags that choose machines: `--node`, `--selector`, `--older-than` and `--limit`.

use std::fmt;

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use crate::fleet::{LabelSelector, Node};

/// A machine must pass every part that is set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct MachineFilter {
    /// The names of Nodes or machines, as the user typed them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub older_than: Option<SignedDuration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<u32>,
}

impl MachineFilter {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// A machine with no Node has no labels, so no selector chooses it.
    pub fn selects(&self, node: Option<&Node>) -> bool {
        self.selector
            .as_ref()
            .is_none_or(|selector| node.is_some_and(|node| selector.matches(&node.labels)))
    }

    /// Writes the filter as flags. `before_node` is written before each name.
    pub(super) fn write_flags(&self, f: &mut fmt::Formatter<'_>, before_node: &str) -> fmt::Result {
        self.nodes.iter().try_for_each(|name| write!(f, "{before_node}{}", quoted(name)))?;
        self.selector
            .iter()
            .try_for_each(|it| write!(f, " --selector {}", quoted(&it.to_string())))?;
        self.older_than
            .iter()
            .try_for_each(|age| write!(f, " --older-than {}", quoted(&format!("{age:#}"))))?;
        self.limit.iter().try_for_each(|limit| write!(f, " --limit {limit}"))
    }
}

/// Quotes a word for a shell, if it needs that.
pub(super) fn quoted(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into_owned()
}
