//! The `Environment` of a real plan: how it reaches its clusters, reads its files and finds
//! Terraform. A cluster's settings in the plan override the flags.

use std::{path::PathBuf, sync::Arc};

use async_trait::async_trait;

use super::{
    cluster_choice::ClusterChoice,
    connecting::{CloudUse, require_fitting_settings},
    failure::Failure,
    hooks::access_variables,
    wiring::Config,
};
use crate::{
    cloud::{self, CloudSettings, Resources},
    cluster::{Access, ConnectError, Kube},
    driver,
    hooks::HookEnvironment,
    plan::{
        ClusterClients, ClusterSpec, Environment, Source, StepError, Terraform, TerraformRunner,
        Tree,
    },
};

pub struct PlanEnvironment {
    pub config: Config,
    /// The directory that contains the plan file.
    pub base: PathBuf,
    /// The plan's own directory inside the state directory.
    pub home: PathBuf,
}

fn has_own_access(cluster: &ClusterSpec) -> bool {
    cluster.kubeconfig.is_some() || cluster.context.is_some()
}

impl PlanEnvironment {
    /// The kubeconfig from an Infra step, if the cluster is to be reached with it. The step may not
    /// have written the file yet.
    fn infra_kubeconfig(&self, cluster: &ClusterSpec) -> Option<PathBuf> {
        let path = self.kubeconfig_of(cluster.label.as_ref()?);
        let is_used = match cluster.from_infra {
            Some(from_infra) => from_infra,
            None => !has_own_access(cluster) && (cluster.is_one_of_many || path.exists()),
        };
        is_used.then_some(path)
    }

    /// The flags and settings, with this cluster's entry of `clusters` in the settings file.
    fn config_of(&self, cluster: &ClusterSpec) -> Result<Config, StepError> {
        let (own, from_infra) = (cluster.clone(), self.infra_kubeconfig(cluster));
        let is_named = has_own_access(cluster) || own.name.is_some() || own.is_one_of_many;
        if !(is_named || from_infra.is_some()) || !self.config.settings_file.has_clusters() {
            return Ok(self.config.clone());
        }
        Ok(self.config.for_cluster(ClusterChoice {
            ignores_usual_context: from_infra.is_some(),
            kubeconfig: from_infra.or(own.kubeconfig),
            context: own.context,
            name: own.name,
            ..ClusterChoice::default()
        })?)
    }

    fn access(&self, cluster: &ClusterSpec) -> Result<Access, StepError> {
        let (own, flags) = (cluster.clone(), self.config_of(cluster)?.access);
        let label = own.label.as_deref().unwrap_or("the cluster");
        let written = self.infra_kubeconfig(cluster).filter(|path| path.exists());
        let (kubeconfig, context) = match (written, own.from_infra) {
            (Some(path), _) => (Some(path), own.context),
            (None, Some(true)) => {
                return Err(StepError::Invalid(format!(
                    "no Infra step has produced a kubeconfig for {label} on this computer; run that step, and check that its Terraform outputs include the kubeconfig"
                )));
            }
            _ if cluster.is_one_of_many && !has_own_access(cluster) => {
                return Err(StepError::Invalid(format!(
                    "the plan does not say how to reach {label}; give it a `context` or a `kubeconfig`"
                )));
            }
            // `config_of` has applied the plan's values, of which the context may be an entry's name.
            _ if self.config.settings_file.has_clusters() => (flags.kubeconfig, flags.context),
            _ => (own.kubeconfig.or(flags.kubeconfig), own.context.or(flags.context)),
        };
        if cluster.is_one_of_many && flags.api_server.is_some() {
            return Err(StepError::Invalid(
                "--api-server names one server, so it cannot be used with a plan that has several clusters".to_owned(),
            ));
        }
        let state_namespace = own.state_namespace.unwrap_or(flags.state_namespace);
        Ok(Access { kubeconfig, context, state_namespace, api_server: flags.api_server })
    }
}

#[async_trait]
impl Environment for PlanEnvironment {
    async fn read(&self, source: &Source, token: Option<&str>) -> Result<Tree, StepError> {
        source.read(&self.base, token).await.map_err(StepError::Invalid)
    }

    async fn vault_secret(
        &self,
        cluster: &ClusterSpec,
        identifier: &str,
    ) -> Result<String, StepError> {
        Ok(cloud::vault_secret(&self.target(cluster), identifier).await?)
    }

    fn terraform_runner(
        &self,
        program: Option<&str>,
    ) -> Result<Arc<dyn TerraformRunner>, StepError> {
        Ok(Arc::new(Terraform::find(program, &self.base, &self.home)?))
    }

    fn command_lock(&self) -> Result<PathBuf, StepError> {
        Ok(self.home.join("command.lock"))
    }

    fn facts_of(&self, cluster: &ClusterSpec) -> HookEnvironment {
        let name = self.target(cluster).cluster.map(|name| name.to_string());
        let access = self.access(cluster).ok();
        let (context, kubeconfig) =
            access.map(|it| (it.context, it.kubeconfig)).unwrap_or_default();
        let name = name.or(cluster.label.clone()).map(|name| ("ROLLCAGE_CLUSTER", name));
        name.into_iter()
            .chain(access_variables(kubeconfig.as_deref(), context.as_deref()))
            .collect()
    }

    fn kubeconfig_of(&self, cluster: &str) -> PathBuf {
        self.home.join("kubeconfigs").join(format!("{cluster}.yaml"))
    }

    fn is_named(&self, cluster: &ClusterSpec) -> bool {
        self.access(cluster).is_ok_and(|it| it.kubeconfig.is_some() || it.context.is_some())
    }

    async fn cluster(&self, cluster: &ClusterSpec) -> Result<ClusterClients, StepError> {
        if self.config.driver_settings.cloud_only {
            return Err(StepError::Invalid(
                "this step needs the cluster; leave it out with --steps, or remove --cloudonly"
                    .to_owned(),
            ));
        }
        let access = self.access(cluster)?;
        let state_namespace = access.state_namespace.clone();
        let kube = Kube::connect(access).await.map_err(|error| match error {
            ConnectError::Misnamed(why) => StepError::Invalid(why),
            other => Failure::from(other).into(),
        });
        let kube = Arc::new(kube?);
        let context = kube.context().map(String::from);
        Ok(ClusterClients { cluster: kube.clone(), objects: kube, state_namespace, context })
    }

    async fn roll(&self, cluster: &ClusterSpec) -> Result<driver::Setup, StepError> {
        let (access, target) = (self.access(cluster)?, self.target(cluster));
        let own =
            Config { access: access.clone(), target: target.clone(), ..self.config_of(cluster)? }
                .with_own_settings()
                .await?;
        let config = Config { access, target: target.or(own.target.clone()), ..own };
        let setup = config.connect_with::<StepError>(CloudUse::Required).await?;
        require_fitting_settings(&config, &setup).await?;
        Ok(setup)
    }

    fn target(&self, cluster: &ClusterSpec) -> CloudSettings {
        let own = cluster.clone();
        let from_plan = CloudSettings {
            provider: own.cloud,
            cluster: own.name.map(Into::into),
            region: own.region,
            profile: own.profile,
            subscription: own.subscription,
            resource_group: own.resource_group,
            arm_endpoint: own.arm_endpoint,
            azure_login: own.azure_login,
            has_poll_interval: false,
            eks_template_version: None,
        };
        // `access` reports a mistake in the settings.
        from_plan
            .or(self.config_of(cluster).map_or(self.config.target.clone(), |config| config.target))
    }

    async fn azure(
        &self,
        cluster: &ClusterSpec,
        known_ids: &[String],
    ) -> Result<Arc<dyn Resources>, StepError> {
        Ok(cloud::resources(&self.target(cluster), known_ids).await?)
    }
}
