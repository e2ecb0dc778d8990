//! Finds drift: whether a machine matches what its scale set would create now.

use serde_json::Value;

use super::images::{Image, version_numbers};
use crate::cloud::json::JsonFields;
use crate::fleet::{Drift, Spec};

pub const MODEL_IMAGE: &str = "/properties/virtualMachineProfile/storageProfile/imageReference";

/// A scale set's model, with the image version `latest` resolved.
pub struct Model<'a> {
    pub set: &'a Value,
    pub image: Option<Image>,
    /// The image version that a new machine would get, or the reason why it is unknown.
    pub version: Result<String, String>,
}

impl Model<'_> {
    /// Returns the spec. It leaves out the network profile, because Azure's cloud provider edits
    /// that.
    pub fn spec(&self) -> Spec {
        let profile = &self.set["properties"]["virtualMachineProfile"];
        let version = self.version.as_deref().ok();
        let parts = ["storageProfile", "osProfile", "extensionProfile", "securityProfile"]
            .map(|key| &profile[key]);
        let facts =
            serde_json::json!([self.set["sku"]["name"], version, parts]).to_string().to_lowercase();
        let size = self.set.text("/sku/name").unwrap_or("its model");
        Spec {
            id: format!("{:08x}", crc32fast::hash(facts.as_bytes())),
            label: self.image.as_ref().map_or(size.to_owned(), |image| image.label(version)),
        }
    }

    pub fn judge(&self, machine: &Value, is_flexible: bool) -> (Drift, Vec<String>) {
        let own = Image::of(&machine["properties"]["storageProfile"]["imageReference"]);
        let differences = self.differences(machine, own.as_ref());
        let applied = machine.flag("/properties/latestModelApplied");
        let uses_latest = self.image.as_ref().is_some_and(|image| image.version.is_none());
        let unknown = |why: &str| Drift::Unknown(why.to_owned());
        let drift = match (differences.first(), &self.version) {
            (Some(first), _) => Drift::Outdated(first.clone()),
            _ if applied == Some(false) => {
                Drift::Outdated("the latest model is not applied".to_owned())
            }
            _ if applied.is_none() && !is_flexible => {
                unknown("Azure does not say whether the latest model is applied")
            }
            _ if is_flexible
                && (self.image.is_none() || own.is_none() || size_of(machine).is_none()) =>
            {
                unknown(
                    "it cannot be compared with the scale set's model, because Azure reports no image or size for one of them",
                )
            }
            (_, Err(why)) if uses_latest => {
                Drift::Unknown(format!("the newest version of its image is not known: {why}"))
            }
            _ if uses_latest && own.is_none_or(|own| own.exact.is_none()) => {
                unknown("its image is `latest`, and Azure does not say which version it runs")
            }
            _ => Drift::UpToDate,
        };
        (drift, differences)
    }

    fn differences(&self, machine: &Value, own: Option<&Image>) -> Vec<String> {
        let mut differences = Vec::new();
        if let Some((own, wanted)) = own.zip(self.image.as_ref()) {
            let (runs, gets) = (own.exact.as_deref(), self.version.as_deref().ok());
            let is_behind = runs.zip(gets).is_some_and(|(runs, gets)| match wanted.version {
                Some(_) => runs != gets,
                // A newer version is not drift: the machine may have been created after rollcage
                // last looked up the newest version.
                None => version_numbers(runs) < version_numbers(gets),
            });
            if own.source != wanted.source || is_behind {
                differences.push(format!("image {} -> {}", own.label(runs), wanted.label(gets)));
            }
        }
        let mix = self.set.items("/properties/skuProfile/vmSizes");
        if let Some((own, wanted)) = size_of(machine).zip(self.set.text("/sku/name"))
            && !own.eq_ignore_ascii_case(wanted)
            && !mix.iter().any(|size| size.has_word("/name", own))
        {
            differences.push(format!("size {own} -> {wanted}"));
        }
        let own = machine.number("/properties/storageProfile/osDisk/diskSizeGB");
        let wanted =
            self.set.number("/properties/virtualMachineProfile/storageProfile/osDisk/diskSizeGB");
        if let Some((own, wanted)) = own.zip(wanted).filter(|(own, wanted)| own < wanted) {
            differences.push(format!("OS disk {own} GB -> {wanted} GB"));
        }
        differences
    }
}

pub fn size_of(machine: &Value) -> Option<&str> {
    machine.text("/properties/hardwareProfile/vmSize").or(machine.text("/sku/name"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn verdict(
        wanted: &str,
        newest: Result<&str, &str>,
        runs: Option<&str>,
        applied: Option<bool>,
        is_flexible: bool,
    ) -> String {
        let image = |exact| json!({"publisher": "P", "offer": "o", "sku": "s", "version": wanted, "exactVersion": exact});
        let set = json!({"sku": {"name": "D4"}});
        let machine = json!({"properties": {
            "latestModelApplied": applied, "hardwareProfile": {"vmSize": "d4"}, "storageProfile": {"imageReference": image(runs)},
        }});
        let model = Model {
            set: &set,
            image: Image::of(&image(None)),
            version: newest.map(Into::into).map_err(Into::into),
        };
        format!("{:?}", model.judge(&machine, is_flexible).0)
    }

    #[test]
    fn nothing_is_called_current_on_a_guess() {
        assert_eq!(verdict("2", Ok("2"), Some("2"), Some(true), false), "UpToDate");
        assert_eq!(verdict("2", Ok("2"), Some("2"), None, true), "UpToDate");
        assert_eq!(verdict("latest", Ok("1.9"), Some("1.10"), Some(true), false), "UpToDate");
        for (verdict, words) in [
            (verdict("2", Ok("2"), Some("2"), Some(false), false), "Outdated(\"the latest model"),
            (verdict("2", Ok("2"), Some("2"), None, false), "Unknown(\"Azure does not say whether"),
            (verdict("2", Ok("2"), Some("1"), None, true), "Outdated(\"image s 1 -> s 2"),
            (
                verdict("latest", Ok("1.10"), Some("1.9"), Some(true), false),
                "Outdated(\"image s 1.9 -> s 1.10",
            ),
            (
                verdict("latest", Err("denied"), Some("1.9"), Some(true), false),
                "Unknown(\"the newest version",
            ),
            (
                verdict("latest", Ok("2"), None, Some(true), false),
                "Unknown(\"its image is `latest`",
            ),
        ] {
            assert!(verdict.starts_with(words), "{verdict}");
        }
    }
}
