//! Finds which image version `latest` means now. This has to be looked up, because publishing an
//! image does not change a scale set's model.

use std::{collections::BTreeMap, time::Duration};

use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};

use crate::cloud::{
    COMPUTE,
    azure::arm::Arm,
    json::{JsonFields, segment},
};
use crate::fleet::{Fault, FaultKind};

const GALLERIES: &str = "2023-07-03";
const KEPT_FOR: Duration = Duration::from_secs(300);
const IDS: [&str; 3] = ["/id", "/sharedGalleryImageId", "/communityGalleryImageId"];

/// An `imageReference`.
#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    /// The image's ID or name, in lower case and without the version.
    pub source: String,
    /// The requested version, or `None` for `latest`.
    pub version: Option<String>,
    /// The version that a machine actually runs.
    pub exact: Option<String>,
}

impl Image {
    pub fn of(reference: &Value) -> Option<Self> {
        let (source, version) = match IDS
            .iter()
            .find_map(|key| reference.text(key))
            .map(str::to_lowercase)
        {
            Some(id) => match id.split_once("/versions/") {
                Some((source, version)) => (source.to_owned(), Some(version.to_owned())),
                // A managed image has no versions.
                None if !id.contains("galleries/") => (id, Some(String::new())),
                None => (id, None),
            },
            None => {
                let parts: Option<Vec<_>> = ["/publisher", "/offer", "/sku"]
                    .iter()
                    .map(|key| reference.text(key))
                    .collect();
                (parts?.join(":").to_lowercase(), reference.text("/version").map(str::to_lowercase))
            }
        };
        let version = version.filter(|version| version != "latest");
        Some(Self {
            source,
            exact: reference.text("/exactVersion").map(Into::into).or(version.clone()),
            version,
        })
    }

    /// Returns the last segment of the image's name, followed by the version.
    pub fn label(&self, version: Option<&str>) -> String {
        let name = self.source.rsplit(['/', ':']).next().unwrap_or_default();
        format!("{name} {}", version.unwrap_or("latest")).trim_end().to_owned()
    }
}

pub fn version_numbers(version: &str) -> Vec<u64> {
    version.split('.').map(|part| part.parse().unwrap_or(0)).collect()
}

#[derive(Default)]
pub struct LatestImageCache(Mutex<BTreeMap<String, (Instant, String)>>);

impl LatestImageCache {
    pub async fn newest(
        &self,
        arm: &Arm,
        reference: &Value,
        image: &Image,
        location: &str,
    ) -> Result<String, Fault> {
        let known = self.0.lock().await.get(&image.source).cloned();
        if let Some((_, version)) = known.as_ref().filter(|(at, _)| at.elapsed() < KEPT_FOR) {
            return Ok(version.clone());
        }
        match (look_up(arm, reference, location).await, known) {
            (Ok(version), _) => {
                self.0.lock().await.insert(image.source.clone(), (Instant::now(), version.clone()));
                Ok(version)
            }
            // After a temporary failure, use the cached version so that the spec does not seem to
            // change.
            (Err(fault), Some((_, version))) if fault.kind.is_transient() => Ok(version),
            (Err(fault), _) => Err(fault),
        }
    }
}

async fn look_up(arm: &Arm, reference: &Value, location: &str) -> Result<String, Fault> {
    let here = |rest: String| {
        arm.path(None, &format!("Microsoft.Compute/locations/{location}/{rest}/versions"))
    };
    let definition = |id: &str| {
        id.split('/')
            .take_while(|part| !part.eq_ignore_ascii_case("versions"))
            .collect::<Vec<_>>()
            .join("/")
    };
    let versions = match IDS.map(|key| reference.text(key)) {
        [Some(id), ..] if segment(id, "galleries").is_some() => {
            arm.list(arm.url(&format!("{}/versions", definition(id)), GALLERIES)).await?
        }
        [_, Some(id), _] | [_, _, Some(id)] => {
            arm.list(arm.url(&here(definition(id).trim_start_matches('/').to_owned()), GALLERIES))
                .await?
        }
        _ => {
            let [publisher, offer, sku] =
                ["/publisher", "/offer", "/sku"].map(|key| reference.text(key).unwrap_or_default());
            let path = here(format!(
                "publishers/{publisher}/artifacttypes/vmimage/offers/{offer}/skus/{sku}"
            ));
            arm.get(arm.url(&path, COMPUTE)).await?.items("").to_vec()
        }
    };
    newest_of(&versions, location)
        .ok_or_else(|| Fault::new(FaultKind::NotFound, "the image has no version in this region"))
}

fn newest_of(versions: &[Value], location: &str) -> Option<String> {
    let is_here = |region: &Value| {
        region
            .text("/name")
            .is_some_and(|name| name.replace(' ', "").eq_ignore_ascii_case(location))
            && region.flag("/excludeFromLatest") != Some(true)
    };
    let counts = |version: &&Value| {
        let regions = version.items("/properties/publishingProfile/targetRegions");
        let excluded =
            ["/properties/publishingProfile/excludeFromLatest", "/properties/excludeFromLatest"];
        !version.is_provisioning()
            && !version.has_failed()
            && !excluded.iter().any(|key| version.flag(key) == Some(true))
            && (regions.is_empty() || regions.iter().any(is_here))
    };
    versions
        .iter()
        .filter(counts)
        .filter_map(|each| each.text("/name"))
        .max_by_key(|name| version_numbers(name))
        .map(Into::into)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn latest_is_the_highest_finished_version_in_the_region() {
        let versions = [
            json!({"name": "1.9.0"}),
            json!({"name": "1.10.0", "properties": {"publishingProfile": {"targetRegions": [{"name": "West Europe"}]}}}),
            json!({"name": "2.0.0", "properties": {"publishingProfile": {"excludeFromLatest": true}}}),
            json!({"name": "3.0.0", "properties": {"provisioningState": "Creating"}}),
            json!({"name": "4.0.0", "properties": {"publishingProfile": {"targetRegions": [{"name": "East US"}]}}}),
        ];
        assert_eq!(newest_of(&versions, "westeurope").as_deref(), Some("1.10.0"));
    }
}
