//! Computing the smallest patch that makes a scale set match the plan file.

use serde_json::{Map, Value, json};

use super::model::{BOOTSTRAP_TAG, EXTERNAL_TAG};
use crate::{
    cloud::json::JsonFields,
    plan::{AzureErrorKind, StepError, json::leaves, steps::azure::tag},
};

const PROFILE: &str = "/properties/virtualMachineProfile";
/// The parts that can be patched. Each is sent whole if it differs. The network profile is never
/// patched, because Kubernetes' cloud provider keeps load balancer membership there.
const PARTS: [&str; 9] = [
    "/sku/name",
    "/properties/additionalCapabilities/ultraSSDEnabled",
    "/properties/virtualMachineProfile/storageProfile/imageReference",
    "/properties/virtualMachineProfile/storageProfile/osDisk/diskSizeGB",
    "/properties/virtualMachineProfile/storageProfile/osDisk/managedDisk",
    "/properties/virtualMachineProfile/osProfile/linuxConfiguration/ssh",
    "/properties/virtualMachineProfile/securityProfile/encryptionAtHost",
    "/properties/virtualMachineProfile/diagnosticsProfile/bootDiagnostics",
    "/properties/upgradePolicy/mode",
];
const FIXED: [(&str, &str); 4] = [
    ("location", "/location"),
    ("orchestration", "/properties/orchestrationMode"),
    ("adminUser", "/properties/virtualMachineProfile/osProfile/adminUsername"),
    (
        "osDisk.ephemeral",
        "/properties/virtualMachineProfile/storageProfile/osDisk/diffDiskSettings/option",
    ),
];

#[derive(Debug, Default, PartialEq)]
pub struct Patch {
    /// Null if nothing differs.
    pub body: Value,
    /// The current values of the parts that `body` changes.
    pub before: Value,
    /// The extensions to write, each in its own request. A patch would replace the whole list, and
    /// so lose the protected settings of extensions that others have added.
    pub extensions: Vec<Value>,
}

impl Patch {
    /// Returns true if the patch changes something that the scale set's upgrade policy applies to
    /// existing machines.
    pub fn changes_model(&self) -> bool {
        let in_model = [PROFILE, "/sku/name", "/properties/additionalCapabilities", "/zones"];
        !self.extensions.is_empty() || in_model.iter().any(|part| self.body.pointer(part).is_some())
    }
}

fn put(document: &mut Value, pointer: &str, value: Value) {
    *pointer.split('/').skip(1).fold(document, |inner, key| &mut inner[key]) = value;
}

/// Returns true if `live` has every value in `wanted`. Extra values and letter case are ignored,
/// because ARM adds defaults and changes case.
fn holds(live: Option<&Value>, wanted: &Value) -> bool {
    let live = leaves(live.unwrap_or(&Value::Null));
    leaves(wanted).into_iter().all(|(path, wanted)| match live.get(&path) {
        Some(found) => found.to_string().eq_ignore_ascii_case(&wanted.to_string()),
        None => *wanted == false,
    })
}

pub fn between(live: &Value, wanted: &Value, may_grow: bool) -> Result<Patch, StepError> {
    let fixed =
        |set: &Value, pointer| set.text(pointer).map(|text| text.to_lowercase().replace(' ', ""));
    let zones = |set: &Value| set.items("/zones").to_vec();
    let changed = FIXED
        .iter()
        .find(|(_, pointer)| fixed(live, pointer) != fixed(wanted, pointer))
        .map(|(key, _)| *key);
    if let Some(key) =
        changed.or(zones(live).iter().any(|zone| !zones(wanted).contains(zone)).then_some("zones"))
    {
        return Err(AzureErrorKind::InvalidSetting.because(format!("Azure cannot change `{key}` of an existing scale set in this way; declare a new scale set, and then give this one `state: absent`")));
    }
    let mut patch = Patch::default();
    let mut send = |pointer: &str, value: Value| {
        put(&mut patch.before, pointer, live.pointer(pointer).cloned().unwrap_or_default());
        put(&mut patch.body, pointer, value);
    };
    for (pointer, value) in
        PARTS.iter().filter_map(|pointer| Some((pointer, wanted.pointer(pointer)?)))
    {
        if !holds(live.pointer(pointer), value) {
            send(pointer, value.clone());
        }
    }
    if zones(wanted).len() > zones(live).len() {
        send("/zones", wanted["zones"].clone());
    }
    if may_grow && wanted.number("/sku/capacity") > live.number("/sku/capacity") {
        send("/sku/capacity", wanted["sku"]["capacity"].clone());
    }
    let custom_data = format!("{PROFILE}/osProfile/customData");
    if let Some(data) = wanted
        .pointer(&custom_data)
        .filter(|_| tag(live, BOOTSTRAP_TAG) != tag(wanted, BOOTSTRAP_TAG))
    {
        send(&custom_data, data.clone());
    }
    // A patch replaces all tags, so send the tags that others have set together with the declared
    // ones.
    let (found, declared) = (
        live["tags"].as_object().cloned().unwrap_or_default(),
        wanted["tags"].as_object().cloned().unwrap_or_default(),
    );
    let is_kept = |(key, _): &(String, Value)| tag(wanted, key).is_none() && key != EXTERNAL_TAG;
    let differs = declared.iter().any(|(key, value)| tag(live, key) != value.as_str())
        || tag(live, EXTERNAL_TAG) != tag(wanted, EXTERNAL_TAG);
    if differs || live.has_failed() {
        send(
            "/tags",
            json!(found.into_iter().filter(is_kept).chain(declared).collect::<Map<_, _>>()),
        );
    }
    let list = format!("{PROFILE}/extensionProfile/extensions");
    let is_in_place = |extension: &&Value| {
        let same = |own: &Value| {
            ["publisher", "type", "typeHandlerVersion", "forceUpdateTag"]
                .iter()
                .all(|key| holds(own["properties"].get(key), &extension["properties"][key]))
        };
        live.items(&list).iter().any(|own| holds(own.get("name"), &extension["name"]) && same(own))
    };
    patch.extensions =
        wanted.items(&list).iter().filter(|extension| !is_in_place(extension)).cloned().collect();
    Ok(patch)
}
