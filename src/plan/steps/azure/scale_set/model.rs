//! Converting a `ScaleSet` step's settings to the resource that is sent to ARM.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::{
    fleet::Role,
    plan::{
        AzureErrorKind, Setup, Step, StepError,
        digest::digest,
        scale_set_spec::{DiagnosticsKind, Image, Model, Orchestration},
        secrets::Secrets,
        step_spec::DesiredState,
        steps::azure::{boot_config::MOST_CUSTOM_DATA, content},
    },
};

/// ARM never returns custom data, so its digest is kept in a tag.
pub const BOOTSTRAP_TAG: &str = "rollcage-bootstrap";
pub const EXTERNAL_TAG: &str = "rollcage-replicas-managed-by";
pub const CLUSTER_TAG: &str = "KubernetesCluster";

fn invalid(why: &str) -> StepError {
    AzureErrorKind::InvalidSetting.because(why)
}

/// Removes nulls, and the maps that are empty as a result.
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

/// Returns the whole ARM resource, except for the tag that names its cluster. Returns null for
/// `state: absent`.
pub async fn declare(
    setup: &Setup,
    step: &Step,
    secrets: &mut Secrets,
) -> Result<Value, StepError> {
    let spec = &step.spec;
    let name = spec.name.as_ref().ok_or_else(|| invalid("a ScaleSet needs a `name`"))?;
    if spec.state == Some(DesiredState::Absent) {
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
        // ARM never returns protected settings, so their hash is kept in `forceUpdateTag`.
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
            return Err(invalid(
                "`image` needs either all of publisher, offer, sku and version, or exactly one ID",
            ));
        }
        if self.boot_diagnostics.as_ref().is_some_and(|asked| {
            (asked.kind == DiagnosticsKind::UserManaged) != asked.uri.is_some()
        }) {
            return Err(invalid(
                "`bootDiagnostics` needs a `uri` if its type is UserManaged, and must not have one otherwise",
            ));
        }
        let is_plain = |name: &str| {
            name.starts_with(char::is_alphanumeric) && !name.contains(['/', '\\', '%'])
        };
        match self.extensions.iter().all(|each| is_plain(&each.name)) {
            true => Ok(()),
            false => Err(invalid(
                "an extension's name must begin with a letter or digit, and must not contain a slash, a backslash or `%`",
            )),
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
