//! What each machine last booted, which its cloud does not say.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::InstanceId;

pub type Boots = BTreeMap<InstanceId, BootRecord>;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct BootRecord {
    /// The version that its disk was made from, where that is known.
    pub version: Option<String>,
    /// The set's model is applied to it, or about to be, so the cloud calls it current too soon.
    pub awaits_reimage: bool,
    /// The `version` of the Deployment step that it booted under.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<String>,
    /// A digest of the ScaleSet step's bootstrap data that it booted with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bootstrap: Option<String>,
    /// The model and small boot config that it was last known to be current with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_with: Option<String>,
}
