//! `Config`, which merges the flags with the settings file.

use std::{path::PathBuf, sync::Arc};

use clap::ValueEnum;
use etcetera::{BaseStrategy, base_strategy::Xdg};
use jiff::SignedDuration;

use super::{
    args::{Cli, Command, DeleteTarget, Format, ScreenFlags},
    cluster_choice::{ClusterChoice, EntryOfClusters, settings_of},
    failure::Failure,
    kops_spec::KopsSpec,
    settings_file::SettingsFile,
};
use crate::{
    cloud::{CloudSettings, Provider},
    cluster::{Access, ConnectError, Contexts},
    cockpit::Appearance,
    fleet::{GroupName, Identity, UpdateCriteria},
    groups::label::LabelGroupSettings,
    hooks::{Hooks, Webhook},
    roll::{Amount, DriverSettings, Goal, MachineFilter, Mode, RemedyFlag, Scope},
    session::TakeOver,
};

const STATE_NAMESPACE: &str = "kube-system";

#[derive(Clone)]
pub struct Config {
    pub cli: Arc<Cli>,
    pub settings_file: Arc<SettingsFile>,
    pub choice: ClusterChoice,
    pub entry: EntryOfClusters,
    pub reason: Option<String>,
    /// Set if the entry of `clusters` depends on the cluster's name, and the cloud could not be asked for it.
    pub unknown_name_warning: Option<String>,
    pub access: Access,
    pub target: CloudSettings,
    pub scope: Scope,
    pub driver_settings: DriverSettings,
    pub hooks: Arc<Hooks>,
    pub remedy_flags: Vec<RemedyFlag>,
    pub state_dir: PathBuf,
    pub poll_interval: Option<SignedDuration>,
    pub format: Format,
    pub appearance: Appearance,
    pub read_only: bool,
    pub is_demo: bool,
    pub take_over: Option<TakeOver>,
    /// Groups that the settings file names, which must exist.
    pub groups_in_settings: Vec<GroupName>,
    pub label_groups: Vec<LabelGroupSettings>,
    /// Groups that the kOps spec defines.
    pub defined_groups: Vec<GroupName>,
    /// The flags that were given a file or directory path, with their values.
    pub path_flags: Vec<(&'static str, PathBuf)>,
}

impl Config {
    pub fn resolve(cli: Arc<Cli>) -> Result<Self, Failure> {
        let is_demo = matches!(cli.command, Some(Command::Demo(_)));
        let usual = Xdg::new()
            .ok()
            .map(|home| home.config_dir().join("rollcage/config.yaml"))
            .filter(|path| !is_demo && path.exists());
        let file =
            cli.place.config.clone().or(usual).map(|path| SettingsFile::read(&path)).transpose()?;
        Self::of(cli, Arc::new(file.unwrap_or_default()), ClusterChoice::default())
    }

    pub fn for_cluster(&self, choice: ClusterChoice) -> Result<Self, Failure> {
        Self::of(self.cli.clone(), self.settings_file.clone(), choice)
    }

    /// The contexts that the flags and the top level of the settings give access to.
    pub fn contexts(&self) -> Result<Contexts, Failure> {
        let kubeconfig =
            self.cli.place.kubeconfig.as_ref().or(self.settings_file.common.kubeconfig.as_ref());
        Contexts::read(kubeconfig.map(PathBuf::as_path))
            .map_err(|why| ConnectError::Kubeconfig(why).into())
    }

    /// The context that was asked for, or else the current one.
    pub fn context(&self) -> Option<String> {
        self.access.context.clone().or_else(|| self.contexts().ok()?.current)
    }

    fn of(cli: Arc<Cli>, file: Arc<SettingsFile>, choice: ClusterChoice) -> Result<Self, Failure> {
        let mut place =
            if choice.is_other { cli.place.for_any_cluster() } else { cli.place.clone() };
        let flags = &if choice.is_other { cli.roll.for_any_cluster() } else { cli.roll.clone() };
        let (home, is_demo) = (Xdg::new().ok(), matches!(cli.command, Some(Command::Demo(_))));
        let positional = if let Some(Command::Roll { cluster, .. }) = &cli.command {
            cluster.clone()
        } else {
            None
        };
        place.name = positional.or(place.name);
        place.kubeconfig = choice.kubeconfig.clone().or(place.kubeconfig);
        place.context =
            choice.context.clone().or(place.context.filter(|_| !choice.ignores_usual_context));
        // The demo is none of the user's clusters.
        let (settings, entry) = if is_demo {
            (file.common.clone(), EntryOfClusters::Missing)
        } else {
            settings_of(&file, &mut place, &choice)?
        };
        let kops = place
            .kops_spec
            .as_ref()
            .or(settings.kops_spec.as_ref())
            .map(|path| KopsSpec::read(path))
            .transpose()?
            .unwrap_or_default();

        let name = place.name.clone().or(settings.name.clone()).filter(|name| !name.is_empty());
        if let Some((asked, described)) =
            name.as_ref().zip(kops.cluster.as_ref()).filter(|(asked, described)| asked != described)
        {
            return Err(Failure::usage(format!(
                "the kOps spec describes {described}, not {asked}; pass the spec of {asked} as --kops-spec"
            )));
        }
        let poll_interval =
            place.poll_interval.or(settings.poll_interval).map(|interval| interval.0);
        let from_flags = CloudSettings {
            provider: place.cloud,
            cluster: name.or(kops.cluster).map(Into::into),
            region: place.region.clone(),
            profile: place.profile.clone(),
            subscription: place.subscription.clone(),
            resource_group: place.resource_group.clone(),
            arm_endpoint: place.arm_endpoint.clone(),
            azure_login: place.azure_login,
            has_poll_interval: poll_interval.is_some(),
            eks_template_version: settings.eks_template_version,
        };
        let from_settings = CloudSettings {
            provider: settings.cloud.or(settings.subscription.as_ref().map(|_| Provider::Azure)),
            region: settings.region.clone(),
            profile: settings.profile.clone(),
            subscription: settings.subscription.clone(),
            resource_group: settings.resource_group.clone(),
            arm_endpoint: settings.arm_endpoint.clone(),
            azure_login: settings.azure_login,
            ..CloudSettings::default()
        };
        let state_dir = place.state_dir.clone().or(settings.state_dir.clone());
        let state_dir = state_dir.or_else(|| Some(home?.state_dir()?.join("rollcage")));
        let on = |switch: Option<bool>| switch == Some(true);
        let webhook = webhook(&file, settings.webhook.as_deref(), is_demo)?;
        let mut config = Self {
            cli: cli.clone(),
            settings_file: file.clone(),
            choice,
            entry,
            unknown_name_warning: None,
            reason: flags.reason.clone(),
            hooks: Arc::new(Hooks {
                hooks: settings.hooks(&file.folder).map_err(|why| file.mistake(why))?,
                webhook,
                variables: Vec::new(),
            }),
            remedy_flags: flags.remedy_flags(),
            access: Access {
                kubeconfig: place.kubeconfig.clone().or(settings.kubeconfig.clone()),
                context: place.context.clone().or(settings.context.clone()),
                api_server: place.api_server.clone(),
                state_namespace: place
                    .state_namespace
                    .clone()
                    .or(settings.state_namespace.clone())
                    .unwrap_or(STATE_NAMESPACE.to_owned()),
            },
            target: from_flags.or(from_settings),
            scope: Scope {
                goal: Goal::Update,
                groups: flags.instance_group.iter().map(|name| name.trim().into()).collect(),
                roles: flags.instance_group_roles.clone(),
                criteria: UpdateCriteria {
                    force: on(flags.force),
                    kubernetes_version: flags.kubernetes_version,
                    ..UpdateCriteria::default()
                },
                filter: MachineFilter::default(),
            },
            driver_settings: DriverSettings {
                driver: std::env::var("USER").unwrap_or("local user".to_owned()).into(),
                mode: if on(flags.interactive) { Mode::Confirm } else { Mode::Step },
                options: flags.options().or(&settings.options()).or(&kops.options),
                cloud_only: on(flags.cloudonly),
                one_at_a_time: on(flags.interactive),
                requests_only: false,
                own_node: flags.own_node.as_deref().map(Into::into),
                identity: Identity::default(),
            },
            state_dir: state_dir.ok_or_else(|| {
                Failure::usage("there is no home directory to store journals in; pass --state-dir")
            })?,
            poll_interval,
            format: place.output,
            appearance: appearance(&cli.screen),
            read_only: place.read_only,
            is_demo,
            take_over: on(flags.take_over).then_some(TakeOver::Insist),
            groups_in_settings: settings.options().groups.into_keys().collect(),
            label_groups: settings.label_groups(&file.folder).map_err(|why| file.mistake(why))?,
            defined_groups: kops.options.groups.into_keys().collect(),
            path_flags: [
                ("config", &place.config),
                ("kops-spec", &place.kops_spec),
                ("state-dir", &place.state_dir),
            ]
            .into_iter()
            .filter_map(|(flag, path)| Some((flag, path.clone()?)))
            .collect(),
        };
        let options = &mut config.driver_settings.options;
        match &cli.command {
            Some(Command::Delete(target)) => config.for_deletion(target),
            Some(Command::Roll { filter, .. } | Command::Check(filter)) => {
                config.scope.filter = filter.filter()
            }
            Some(Command::Drain(drain)) => {
                *options = drain.options(flags.force).or(options);
                config.scope =
                    Scope { goal: Goal::Drain, filter: drain.nodes.filter(), ..Scope::default() };
            }
            Some(Command::Replace { nodes, .. }) => {
                options.forced.drain_and_terminate = Some(true);
                config.scope = Scope::of_nodes(Goal::Replace, nodes.clone());
            }
            _ => {}
        }
        config.check().map(|()| config)
    }

    fn for_deletion(&mut self, target: &DeleteTarget) {
        let forced = &mut self.driver_settings.options.forced;
        forced.drain_and_terminate = Some(true);
        self.scope = match target {
            DeleteTarget::Instance { instance, surge, .. } => {
                (forced.max_surge, forced.max_unavailable) =
                    (Some(Amount::Count((*surge).into())), Some(Amount::Count((!surge).into())));
                Scope { goal: Goal::DeleteInstance(instance.clone()), ..Scope::default() }
            }
            DeleteTarget::Group { group, .. } => Scope {
                goal: Goal::DeleteGroup,
                groups: vec![group.as_str().into()],
                ..Scope::default()
            },
        };
    }

    fn check(&self) -> Result<(), Failure> {
        let options = &self.driver_settings.options;
        if options.forced.allows_no_progress() {
            return Err(Failure::usage(
                "--max-surge and --max-unavailable are both 0, so no machine could be replaced; raise one of them",
            ));
        }
        if self.driver_settings.cloud_only && self.target.provider == Some(Provider::None) {
            return Err(Failure::usage(
                "--cloudonly and --cloud none leave nothing to talk to; remove one of them",
            ));
        }
        if options.undo_handover() && options.handover.is_none() {
            return Err(Failure::usage(
                "--undo-handover needs the hand-over that it undoes; pass --handover FROM:TO as it was",
            ));
        }
        if self.driver_settings.cloud_only && options.two_person {
            return Err(Failure::usage(
                "--two-person needs the cluster to reach the second person, so it cannot be used with --cloudonly",
            ));
        }
        Ok(())
    }

    /// Returns the flags that a suggested command needs to reach the same cluster and journal. Each
    /// flag is preceded by a space.
    pub fn location_flags(&self) -> String {
        let (Access { kubeconfig, context, api_server, state_namespace }, target) =
            (&self.access, &self.target);
        let shown = |path: &PathBuf| path.display().to_string();
        let flags = [
            ("name", target.cluster.as_ref().map(ToString::to_string)),
            (
                "cloud",
                target
                    .provider
                    .filter(|it| *it != Provider::Aws)
                    .map(|it| format!("{it:?}").to_lowercase()),
            ),
            ("region", target.region.clone()),
            ("profile", target.profile.clone()),
            ("subscription", target.subscription.clone()),
            ("resource-group", target.resource_group.clone()),
            ("arm-endpoint", target.arm_endpoint.clone()),
            (
                "azure-login",
                target
                    .azure_login
                    .and_then(|login| Some(login.to_possible_value()?.get_name().to_owned())),
            ),
            ("kubeconfig", kubeconfig.as_ref().map(shown)),
            ("context", context.clone()),
            ("api-server", api_server.as_ref().map(ToString::to_string)),
            (
                "state-namespace",
                Some(state_namespace.clone()).filter(|name| name != STATE_NAMESPACE),
            ),
        ];
        let paths = self.path_flags.iter().map(|(flag, path)| (*flag, Some(shown(path))));
        let written = |(flag, value): (&str, Option<String>)| {
            Some(format!(" --{flag} {}", shlex::try_quote(&value?).ok()?))
        };
        flags.into_iter().chain(paths).filter_map(written).collect()
    }

    /// The flags with which another person reaches this cluster. They name no file, because paths differ between
    /// computers.
    pub fn flags_for_others(&self, context: Option<String>) -> String {
        let access = Access { kubeconfig: None, api_server: None, context, ..self.access.clone() };
        let target = CloudSettings { profile: None, azure_login: None, ..self.target.clone() };
        Self { access, target, path_flags: Vec::new(), ..self.clone() }.location_flags()
    }

    pub fn require_writable(&self) -> Result<(), Failure> {
        match self.read_only {
            true => Err(Failure::usage(
                "this command makes changes, so it cannot be used with --read-only",
            )),
            false => Ok(()),
        }
    }
}

/// ROLLCAGE_WEBHOOK overrides the settings. The demo ignores it, so that it does not post to a real
/// channel by accident.
fn webhook(
    file: &SettingsFile,
    setting: Option<&str>,
    is_demo: bool,
) -> Result<Option<Webhook>, Failure> {
    let must = "must be a URL that begins with http:// or https://";
    Ok(match (variable("ROLLCAGE_WEBHOOK").filter(|_| !is_demo), setting) {
        (Some(url), _) => Some(
            Webhook::new(&url)
                .ok_or_else(|| Failure::usage(format!("the webhook in ROLLCAGE_WEBHOOK {must}")))?,
        ),
        (_, Some(url)) => {
            Some(Webhook::new(url).ok_or_else(|| file.mistake(format!("the webhook {must}")))?)
        }
        (None, None) => None,
    })
}

fn appearance(flags: &ScreenFlags) -> Appearance {
    let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(variable);
    Appearance {
        palette: flags.theme,
        colour: variable("NO_COLOR").is_none(),
        ascii: flags.ascii || !is_utf8(locale),
        mouse: !flags.no_mouse,
        bell: !flags.no_bell,
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// An unset locale counts as UTF-8: containers usually set none, and the terminals that are
/// attached to them support UTF-8.
fn is_utf8(locale: Option<String>) -> bool {
    locale.is_none_or(|locale| locale.to_lowercase().replace('-', "").contains("utf8"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_webhook_names_both_schemes() {
        let read = |url: &str| webhook(&SettingsFile::default(), Some(url), true);
        assert!(read("http://chat.example").unwrap().is_some());
        assert!(read("chat.example").unwrap_err().message.contains("http:// or https://"));
    }
}
