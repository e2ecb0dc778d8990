//! Reads the settings file, and the `rollingUpdate` settings in the output of `kops get -o yaml`.

use std::{
    collections::BTreeMap,
    num::NonZeroU32,
    path::{Path, PathBuf},
};

use serde::Deserialize;

use super::{
    group_settings::GroupSettings,
    hooks::{self, HookSetting},
    roll_flags::MOST_PASSES,
};
use crate::{
    cloud::{AzureLogin, Provider, TemplateVersion},
    duration::{Duration, Interval},
    fleet::{GroupName, LabelSelector},
    groups::label::LabelGroupSettings,
    hooks::Hook,
    roll::{Amount, Handover, Options, RollingUpdate, Strategy, SurgeMethod, Window, Windows},
    yaml::{self, FileError},
};

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Settings {
    pub name: Option<String>,
    pub cloud: Option<Provider>,
    pub region: Option<String>,
    pub profile: Option<String>,
    pub subscription: Option<String>,
    pub resource_group: Option<String>,
    pub arm_endpoint: Option<String>,
    pub azure_login: Option<AzureLogin>,
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub kops_spec: Option<PathBuf>,
    pub state_dir: Option<PathBuf>,
    pub state_namespace: Option<String>,
    pub poll_interval: Option<Interval>,
    max_surge: Option<Amount>,
    max_unavailable: Option<Amount>,
    drain_and_terminate: Option<bool>,
    groups: Option<BTreeMap<GroupName, Option<GroupSettings>>>,
    max_parallel_groups: Option<NonZeroU32>,
    surge_method: Option<SurgeMethod>,
    strategy: Option<Strategy>,
    validate_count: Option<u32>,
    validate_interval: Option<Duration>,
    validation_timeout: Option<Duration>,
    drain_timeout: Option<Duration>,
    post_drain_delay: Option<Duration>,
    bastion_interval: Option<Duration>,
    control_plane_interval: Option<Duration>,
    node_interval: Option<Duration>,
    two_person: Option<bool>,
    keep_serving: Option<bool>,
    zero_budget: Option<bool>,
    eks_update: Option<bool>,
    pub eks_template_version: Option<TemplateVersion>,
    handover: Option<Handover>,
    leave_pods: Option<Vec<LabelSelector>>,
    soak: Option<Duration>,
    node_estimate: Option<Duration>,
    max_deferred: Option<u32>,
    windows: Option<Vec<Window>>,
    node_conditions: Option<BTreeMap<String, bool>>,
    gates: Option<Vec<HookSetting>>,
    pub webhook: Option<String>,
    /// The hooks that are built from `gates` after the file is read.
    #[serde(skip)]
    pub hooks: Vec<Hook>,
    /// The entries of `groups` that have a selector.
    #[serde(skip)]
    pub label_groups: Vec<LabelGroupSettings>,
}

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

impl Settings {
    pub fn read(path: &Path) -> Result<Self, FileError> {
        if yaml::read::<KopsObject>(path)?.iter().any(KopsObject::is_from_kops) {
            return Ok(Self { kops_spec: Some(path.to_owned()), ..Self::default() });
        }
        let refuse = |why: String| FileError { origin: path.display().to_string(), why };
        let mut documents = yaml::read::<Self>(path)?;
        let mut settings = documents.pop().unwrap_or_default();
        if !documents.is_empty() {
            return Err(refuse(
                "it contains several YAML documents; put all settings in one document".to_owned(),
            ));
        }
        if settings.validate_count.is_some_and(|count| i64::from(count) > MOST_PASSES) {
            return Err(refuse(format!("validateCount must be at most {MOST_PASSES}")));
        }
        let folder = std::path::absolute(path)
            .map_err(|error| refuse(error.to_string()))?
            .with_file_name("");
        settings.hooks =
            hooks::hooks(settings.gates.as_deref().unwrap_or_default(), &folder).map_err(refuse)?;
        let label_groups = settings
            .groups
            .iter()
            .flatten()
            .filter_map(|(name, it)| it.as_ref()?.label_group(name, &folder).transpose());
        settings.label_groups = label_groups.collect::<Result<_, _>>().map_err(refuse)?;
        for relative in [&mut settings.kubeconfig, &mut settings.kops_spec, &mut settings.state_dir]
            .into_iter()
            .flatten()
        {
            *relative = yaml::path_from(&path.with_file_name(""), relative);
        }
        Ok(settings)
    }

    pub fn options(&self) -> Options {
        let groups = || {
            self.groups.iter().flatten().map(|(name, it)| (name, it.clone().unwrap_or_default()))
        };
        Options {
            cluster: RollingUpdate {
                max_surge: self.max_surge,
                max_unavailable: self.max_unavailable,
                drain_and_terminate: self.drain_and_terminate,
            },
            groups: groups().map(|(name, group)| (name.clone(), group.pace())).collect(),
            drain_timeouts: groups()
                .filter_map(|(name, group)| Some((name.clone(), group.drain_timeout?.into())))
                .collect(),
            keep_serving: self.keep_serving,
            zero_budget: self.zero_budget,
            eks_update: self.eks_update,
            handover: self.handover.clone(),
            leave_pods: self.leave_pods.clone(),
            two_person: self.two_person == Some(true),
            max_parallel_groups: self.max_parallel_groups.map(Into::into),
            surge_method: self.surge_method,
            strategy: self.strategy,
            soak: self.soak.map(Into::into),
            node_estimate: self.node_estimate.map(Into::into),
            max_deferred: self.max_deferred,
            windows: self.windows.clone().map(Windows),
            node_conditions: self.node_conditions.clone(),
            hooks: self.gates.as_ref().map(|gates| gates.iter().map(HookSetting::named).collect()),
            validate_count: self.validate_count,
            validate_interval: self.validate_interval.map(Into::into),
            validation_timeout: self.validation_timeout.map(Into::into),
            drain_timeout: self.drain_timeout.map(Into::into),
            post_drain_delay: self.post_drain_delay.map(Into::into),
            bastion_interval: self.bastion_interval.map(Into::into),
            control_plane_interval: self.control_plane_interval.map(Into::into),
            node_interval: self.node_interval.map(Into::into),
            ..Options::default()
        }
    }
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
                    "it describes more than one cluster; run `kops get` with --name",
                ));
            }
        }
        if found {
            Ok(spec)
        } else {
            Err(refuse("it has no Cluster or InstanceGroup; give the output of `kops get -o yaml`"))
        }
    }
}
