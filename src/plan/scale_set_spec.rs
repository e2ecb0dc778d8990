//! The keys of a plan file that describe a scale set's model and what its machines boot.

use std::collections::BTreeMap;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::fleet::Role;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Model {
    pub(super) location: String,
    pub(super) size: String,
    pub(super) image: Image,
    pub(super) subnet: String,
    pub(super) ssh_key: String,
    pub(super) admin_user: Option<String>,
    pub(super) role: Option<RoleWord>,
    #[serde(default)]
    pub(super) orchestration: Orchestration,
    #[serde(default)]
    pub(super) zones: Vec<String>,
    #[serde(default)]
    pub(super) os_disk: OsDisk,
    #[serde(default)]
    pub(super) backend_pools: Vec<String>,
    /// A file's path, or a reference to a secret.
    pub(super) bootstrap: Option<Value>,
    #[serde(default)]
    pub(super) tags: BTreeMap<String, String>,
    #[serde(default)]
    pub(super) extensions: Vec<Extension>,
    pub(super) encryption_at_host: Option<bool>,
    pub(super) ultra_disks: Option<bool>,
    pub(super) boot_diagnostics: Option<Diagnostics>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Image {
    pub(super) publisher: Option<String>,
    pub(super) offer: Option<String>,
    pub(super) sku: Option<String>,
    pub(super) version: Option<String>,
    pub(super) id: Option<String>,
    pub(super) community_gallery_image_id: Option<String>,
    pub(super) shared_gallery_image_id: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(super) enum Orchestration {
    #[default]
    Uniform,
    Flexible,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub(super) struct OsDisk {
    #[serde(rename = "sizeGB")]
    pub(super) size_gb: Option<u32>,
    pub(super) storage: Option<String>,
    pub(super) ephemeral: bool,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Extension {
    pub(super) name: String,
    pub(super) publisher: String,
    /// Defaults to the extension's name.
    #[serde(rename = "type")]
    pub(super) kind: Option<String>,
    pub(super) version: String,
    pub(super) settings: Option<Value>,
    pub(super) protected_settings: Option<Value>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Diagnostics {
    #[serde(rename = "type")]
    pub(super) kind: DiagnosticsKind,
    pub(super) uri: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub(super) enum DiagnosticsKind {
    Disabled,
    Managed,
    UserManaged,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BootConfig {
    pub role: RoleWord,
    /// The template's secure parameter that receives the boot config.
    pub parameter: String,
    pub(super) url: Value,
    pub(super) key: Value,
    pub(super) iv: Value,
    /// Each key is the certificate's path on the machine.
    #[serde(default)]
    pub(super) certificates: BTreeMap<String, Value>,
}

/// A role, spelled as it is on the command line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(extend("examples" = ["bastion", "control-plane", "apiserver", "node"]))]
pub struct RoleWord(#[schemars(with = "String")] pub Role);

impl TryFrom<String> for RoleWord {
    type Error = <Role as FromStr>::Err;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self)
    }
}
