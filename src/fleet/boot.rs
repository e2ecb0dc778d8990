//! Records of what each machine last booted. rollcage keeps them because the cloud does not report
//! it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::InstanceId;

pub type Boots = BTreeMap<InstanceId, BootRecord>;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct BootRecord {
    /// The version that the machine's disk was made from, if known.
    pub version: Option<String>,
    /// True if the scale set model has been, or is about to be, applied to the machine, but the
    /// machine has not been reimaged. The cloud then reports it as up to date although it is not.
    pub awaits_reimage: bool,
    /// The `version` that the Deployment step had when the machine booted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<String>,
    /// A digest of the ScaleSet step's bootstrap data that the machine booted with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bootstrap: Option<String>,
    /// The scale set model and small boot config with which the machine was last known to be up to
    /// date. See `UpdateCriteria::stamp`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_with: Option<String>,
}
