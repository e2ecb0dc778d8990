//! Reads the `rollingUpdate` settings in the output of `kops get all -o yaml`.

use std::{collections::BTreeMap, path::Path};

use serde::Deserialize;

use crate::{
    roll::{Options, RollingUpdate},
    yaml::{self, FileError},
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct KopsObject {
    api_version: Option<String>,
    kind: Option<String>,
    metadata: Option<KopsMetadata>,
    spec: Option<KopsObjectSpec>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct KopsMetadata {
    name: String,
    labels: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct KopsObjectSpec {
    rolling_update: Option<RollingUpdate>,
}

impl KopsObject {
    fn is_from_kops(&self) -> bool {
        self.api_version.as_ref().is_some_and(|version| version.starts_with("kops"))
    }
}

pub fn is_kops_spec(path: &Path) -> Result<bool, FileError> {
    Ok(yaml::read::<KopsObject>(path)?.iter().any(KopsObject::is_from_kops))
}

#[derive(Debug, Default)]
pub struct KopsSpec {
    pub cluster: Option<String>,
    /// `options.groups` has an entry for every group that the kOps spec defines.
    pub options: Options,
}

impl KopsSpec {
    pub fn read(path: &Path) -> Result<Self, FileError> {
        let refuse =
            |why: &str| FileError { origin: path.display().to_string(), why: why.to_owned() };
        let (mut spec, mut found) = (Self::default(), false);
        for object in yaml::read::<KopsObject>(path)?.into_iter().filter(KopsObject::is_from_kops) {
            let pace = object.spec.and_then(|spec| spec.rolling_update).unwrap_or_default();
            let mut metadata = object.metadata.unwrap_or_default();
            let cluster = match object.kind.as_deref() {
                Some("Cluster") => {
                    spec.options.cluster = pace;
                    Some(metadata.name)
                }
                Some("InstanceGroup") => {
                    spec.options.groups.insert(metadata.name.into(), pace);
                    metadata.labels.remove("kops.k8s.io/cluster")
                }
                _ => continue,
            };
            found = true;
            if cluster.is_some_and(|name| *spec.cluster.get_or_insert(name.clone()) != name) {
                return Err(refuse(
                    "it describes more than one cluster; name the cluster in `kops get all`",
                ));
            }
        }
        if found {
            Ok(spec)
        } else {
            Err(refuse(
                "it has no Cluster or InstanceGroup; give the output of `kops get all -o yaml`",
            ))
        }
    }
}
