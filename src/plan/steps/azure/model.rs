//! A scale set as a plan declares it, and as ARM takes it.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{boot_config::MOST_CUSTOM_DATA, content};
use crate::{
    fleet::Role,
    plan::{
        AzureErrorKind, Setup, Step, StepError,
        secrets::Secrets,
        step::{Presence, RoleWord},
        steps::digest,
    },
};

/// ARM never returns custom data, so its digest is kept in a tag.
pub const BOOTSTRAP_TAG: &str = "rollcage-bootstrap";
pub const EXTERNAL_TAG: &str = "rollcage-replicas-managed-by";
pub const CLUSTER_TAG: &str = "KubernetesCluster";

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Model {
    location: String,
    size: String,
    image: Image,
    subnet: String,
    ssh_key: String,
    admin_user: Option<String>,
    role: Option<RoleWord>,
    #[serde(default)]
    orchestration: Orchestration,
    #[serde(default)]
    zones: Vec<String>,
    #[serde(default)]
    os_disk: OsDisk,
    #[serde(default)]
    backend_pools: Vec<String>,
    /// A file, or a secret's reference.
    bootstrap: Option<Value>,
    #[serde(default)]
    tags: BTreeMap<String, String>,
    #[serde(default)]
    extensions: Vec<Extension>,
    encryption_at_host: Option<bool>,
    ultra_disks: Option<bool>,
    boot_diagnostics: Option<Diagnostics>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Image {
    publisher: Option<String>,
    offer: Option<String>,
    sku: Option<String>,
    version: Option<String>,
    id: Option<String>,
    community_gallery_image_id: Option<String>,
    shared_gallery_image_id: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Orchestration {
    #[default]
    Uniform,
    Flexible,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
struct OsDisk {
    #[serde(rename = "sizeGB")]
    size_gb: Option<u32>,
    storage: Option<String>,
    ephemeral: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Extension {
    name: String,
    publisher: String,
    /// Its name, if left out.
    #[serde(rename = "type")]
    kind: Option<String>,
    version: String,
    settings: Option<Value>,
    protected_settings: Option<Value>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Diagnostics {
    #[serde(rename = "type")]
    kind: DiagnosticsKind,
    uri: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
enum DiagnosticsKind {
    Disabled,
    Managed,
    UserManaged,
}

fn invalid(why: &str) -> StepError {
    AzureErrorKind::InvalidSetting.because(why)
}

/// Without nulls, or the maps that held nothing else.
fn pruned(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let fields = fields.into_iter().map(|(key, field)| (key, pruned(field)));
            Value::Object(
                fields.filter(|(_, field)| !field.is_null() && *field != json!({})).collect(),
            )
        }
        Value::Array(items) => items.into_iter().map(pruned).collect(),
        other => other,
    }
}

/// The whole resource, but for its cluster's tag. Null if the set is to be absent.
pub async fn declare(
    setup: &Setup,
    step: &Step,
    secrets: &mut Secrets,
) -> Result<Value, StepError> {
    let spec = &step.spec;
    let name = spec.name.as_ref().ok_or_else(|| invalid("a ScaleSet needs a `name`"))?;
    if spec.state == Some(Presence::Absent) {
        return Ok(Value::Null);
    }
    let needs = || invalid("a ScaleSet needs a `model` and a `capacity`, or `state: absent`");
    let (model, capacity) = spec.model.as_ref().zip(spec.capacity).ok_or_else(needs)?;
    model.check()?;
    let mut tags = json!(model.tags);
    let role = match model.role.map_or(Role::Node, |role| role.0) {
        Role::ControlPlane => "control-plane".to_owned(),
        other => other.to_string().to_lowercase(),
    };
    tags[format!("k8s.io_role_{role}")] = "1".into();
    tags[EXTERNAL_TAG] = json!((spec.external_replicas == Some(true)).then_some("external"));
    let mut custom_data = None;
    if let Some(given) = &model.bootstrap {
        let bytes = content(setup, step, given, secrets).await?;
        if bytes.len() > MOST_CUSTOM_DATA {
            return Err(invalid("`bootstrap` is over Azure's 64 KB for custom data"));
        }
        let encoded = custom_data.insert(BASE64_STANDARD.encode(bytes));
        secrets.learn(encoded);
        tags[BOOTSTRAP_TAG] = digest(&json!(encoded), &[]).into();
    }
    let mut extensions = Vec::new();
    for extension in &model.extensions {
        let mut protected = json!(extension.protected_settings);
        secrets.fill(&mut protected, &*setup.environment, &step.cluster).await?;
        secrets.learn_all(&protected);
        // ARM does not return protected settings either.
        let tag = digest(&json!([extension.settings, protected]), &[]);
        extensions.push(json!({"name": extension.name, "properties": {
            "publisher": extension.publisher, "type": extension.kind.as_ref().unwrap_or(&extension.name),
            "typeHandlerVersion": extension.version, "settings": extension.settings, "protectedSettings": protected, "forceUpdateTag": tag,
        }}));
    }
    let mut resource = model.resource(name, capacity);
    let profile = &mut resource["properties"]["virtualMachineProfile"];
    (profile["osProfile"]["customData"], profile["extensionProfile"]) =
        (json!(custom_data), json!({"extensions": extensions}));
    resource["tags"] = tags;
    Ok(pruned(resource))
}

impl Model {
    fn check(&self) -> Result<(), StepError> {
        let Image {
            publisher,
            offer,
            sku,
            version,
            id,
            community_gallery_image_id: community,
            shared_gallery_image_id: shared,
        } = &self.image;
        let given = |keys: &[&Option<String>]| keys.iter().filter(|key| key.is_some()).count();
        if !matches!(
            (given(&[publisher, offer, sku, version]), given(&[id, community, shared])),
            (4, 0) | (0, 1)
        ) {
            return Err(invalid("`image` takes publisher, offer, sku and version, or one ID"));
        }
        if self.boot_diagnostics.as_ref().is_some_and(|asked| {
            (asked.kind == DiagnosticsKind::UserManaged) != asked.uri.is_some()
        }) {
            return Err(invalid(
                "`bootDiagnostics` takes a `uri` with the type UserManaged, and with no other",
            ));
        }
        let is_plain = |name: &str| {
            name.starts_with(char::is_alphanumeric) && !name.contains(['/', '\\', '%'])
        };
        match self.extensions.iter().all(|each| is_plain(&each.name)) {
            true => Ok(()),
            false => {
                Err(invalid("an extension's name begins with a letter or digit, and has no slash"))
            }
        }
    }

    fn resource(&self, name: &str, capacity: u32) -> Value {
        let (is_flexible, user) = (
            self.orchestration == Orchestration::Flexible,
            self.admin_user.as_deref().unwrap_or("azureuser"),
        );
        let pools: Vec<_> = self.backend_pools.iter().map(|id| json!({"id": id})).collect();
        let address = json!({"name": name, "properties": {"primary": true, "subnet": {"id": self.subnet}, "loadBalancerBackendAddressPools": pools}});
        let interface = json!({"name": name, "properties": {"primary": true, "enableIPForwarding": true, "ipConfigurations": [address]}});
        let key = json!({"path": format!("/home/{user}/.ssh/authorized_keys"), "keyData": self.ssh_key.trim()});
        let disk = &self.os_disk;
        let diagnostics = self.boot_diagnostics.as_ref().map(|asked| json!({"enabled": asked.kind != DiagnosticsKind::Disabled, "storageUri": asked.uri}));
        json!({
            "location": self.location,
            "zones": Some(&self.zones).filter(|zones| !zones.is_empty()),
            "sku": {"name": self.size, "capacity": capacity},
            "properties": {
                "orchestrationMode": self.orchestration,
                "singlePlacementGroup": false,
                "overprovision": (!is_flexible).then_some(false),
                "upgradePolicy": {"mode": (!is_flexible).then_some("Manual")},
                "platformFaultDomainCount": is_flexible.then_some(1),
                "additionalCapabilities": {"ultraSSDEnabled": self.ultra_disks},
                "virtualMachineProfile": {
                    "osProfile": {
                        "computerNamePrefix": name,
                        "adminUsername": user,
                        "linuxConfiguration": {"disablePasswordAuthentication": true, "ssh": {"publicKeys": [key]}},
                    },
                    "storageProfile": {
                        "imageReference": self.image,
                        "osDisk": {
                            "createOption": "FromImage",
                            "caching": if disk.ephemeral { "ReadOnly" } else { "ReadWrite" },
                            "diskSizeGB": disk.size_gb,
                            "managedDisk": {"storageAccountType": disk.storage},
                            "diffDiskSettings": {"option": disk.ephemeral.then_some("Local")},
                        },
                    },
                    "networkProfile": {"networkApiVersion": is_flexible.then_some("2020-11-01"), "networkInterfaceConfigurations": [interface]},
                    "securityProfile": {"encryptionAtHost": self.encryption_at_host},
                    "diagnosticsProfile": {"bootDiagnostics": diagnostics},
                },
            },
        })
    }
}
