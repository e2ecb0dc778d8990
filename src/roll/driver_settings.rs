//! The settings that a driver brings to a roll. A new driver may bring others.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Options;
use crate::fleet::{Identity, NodeName, Person};

/// Who the driver is, and the settings that it runs with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DriverSettings {
    pub driver: Person,
    pub mode: Mode,
    pub options: Options,
    pub cloud_only: bool,
    /// One machine at a time, as with `--interactive`.
    pub one_at_a_time: bool,
    /// True if the driver took the unfinished roll only for a `drain` or `replace`. It starts no other
    /// machine, and stops when that is done.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub requests_only: bool,
    /// The Node that the driver itself runs on.
    pub own_node: Option<NodeName>,
    /// The identity of the cluster that the roll changes.
    #[serde(default, skip_serializing_if = "Identity::is_unknown")]
    pub identity: Identity,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Step,
    Confirm,
    Auto,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}"))
    }
}
