//! The keys of the settings file.

use std::{
    collections::BTreeMap,
    num::NonZeroU32,
    path::{Path, PathBuf},
};

use schemars::JsonSchema;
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
    yaml,
};

macro_rules! settings {
    ($($(#[$doc:meta])* $visibility:vis $key:ident: $type:ty,)*) => {
        /// The settings file of rollcage. Every key is optional.
        #[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        pub struct Settings {
            $($(#[$doc])* $visibility $key: Option<$type>,)*
            /// Settings for one cluster each, by the name of its kube context or its own name. They override
            /// those at the top level.
            pub clusters: Option<BTreeMap<String, Option<Settings>>>,
        }

        impl Settings {
            /// Takes each key that is not set from `common`. The entries of `groups` are merged by name.
            pub fn over(mut self, common: &Self) -> Self {
                for (name, group) in common.groups.iter().flatten() {
                    self.groups.get_or_insert_default().entry(name.clone()).or_insert(group.clone());
                }
                Self { $($key: self.$key.or(common.$key.clone()),)* clusters: None }
            }
        }
    };
}

settings! {
    pub name: String,
    pub cloud: Provider,
    pub region: String,
    pub profile: String,
    pub subscription: String,
    pub resource_group: String,
    pub arm_endpoint: String,
    pub azure_login: AzureLogin,
    pub kubeconfig: PathBuf,
    pub context: String,
    pub kops_spec: PathBuf,
    pub state_dir: PathBuf,
    pub state_namespace: String,
    pub poll_interval: Interval,
    max_surge: Amount,
    max_unavailable: Amount,
    /// With false, a roll taints and surges, but removes no machine.
    drain_and_terminate: bool,
    /// Settings for one group each. An entry with a `selector` defines a label group.
    groups: BTreeMap<GroupName, Option<GroupSettings>>,
    max_parallel_groups: NonZeroU32,
    surge_method: SurgeMethod,
    strategy: Strategy,
    validate_count: u32,
    validate_interval: Duration,
    validation_timeout: Duration,
    drain_timeout: Duration,
    post_drain_delay: Duration,
    bastion_interval: Duration,
    control_plane_interval: Duration,
    node_interval: Duration,
    two_person: bool,
    keep_serving: bool,
    zero_budget: bool,
    eks_update: bool,
    /// Which version of your launch template an EKS node group should have.
    pub eks_template_version: TemplateVersion,
    handover: Handover,
    /// Label selectors of the pods that a drain leaves on their Node.
    leave_pods: Vec<LabelSelector>,
    soak: Duration,
    node_estimate: Duration,
    max_deferred: u32,
    /// The times at which a machine may be started, such as "Mon-Fri 21:00-05:00 Europe/Berlin".
    windows: Vec<Window>,
    /// The status that each of these conditions must have on a new Node.
    node_conditions: BTreeMap<String, bool>,
    /// Your own checks, which run around each drain.
    gates: Vec<HookSetting>,
    /// A Slack-compatible URL that is told how the roll goes.
    pub webhook: String,
}

impl Settings {
    /// Leaves out the keys that can describe only one cluster.
    pub fn for_any_cluster(mut self) -> Self {
        // A label group's commands reach machines by their addresses, which other clusters may use too.
        self.groups.iter_mut().for_each(|all| {
            all.retain(|_, group| !group.as_ref().is_some_and(GroupSettings::is_label_group))
        });
        Self {
            name: None,
            cloud: self.cloud.filter(|cloud| *cloud == Provider::None),
            region: None,
            subscription: None,
            resource_group: None,
            kops_spec: None,
            handover: None,
            ..self
        }
    }

    /// Makes the paths start from `folder`.
    pub fn resolve_paths(&mut self, folder: &Path) {
        for path in
            [&mut self.kubeconfig, &mut self.kops_spec, &mut self.state_dir].into_iter().flatten()
        {
            *path = yaml::path_from(folder, path);
        }
    }

    pub fn check(&self, folder: &Path) -> Result<(), String> {
        if self.validate_count.is_some_and(|count| i64::from(count) > MOST_PASSES) {
            return Err(format!("validateCount must be at most {MOST_PASSES}"));
        }
        self.hooks(folder).and(self.label_groups(folder)).map(drop)
    }

    pub fn hooks(&self, folder: &Path) -> Result<Vec<Hook>, String> {
        hooks::hooks(self.gates.as_deref().unwrap_or_default(), folder)
    }

    /// The entries of `groups` that have a selector.
    pub fn label_groups(&self, folder: &Path) -> Result<Vec<LabelGroupSettings>, String> {
        let groups = self.groups.iter().flatten();
        groups.filter_map(|(name, it)| it.as_ref()?.label_group(name, folder).transpose()).collect()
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
