//! The interface through which a plan reaches sources, secrets, Terraform, clusters and clouds.

use std::{path::PathBuf, sync::Arc};

use async_trait::async_trait;

use super::{ClusterSpec, Source, TerraformRunner, Tree, error::StepError};
use crate::{
    cloud::{CloudSettings, Resources},
    cluster::{Cluster, Objects},
    driver,
    hooks::HookEnvironment,
};

#[async_trait]
pub trait Environment: Send + Sync {
    async fn read(&self, source: &Source, token: Option<&str>) -> Result<Tree, StepError>;

    async fn vault_secret(
        &self,
        cluster: &ClusterSpec,
        identifier: &str,
    ) -> Result<String, StepError>;

    /// If `program` is `None`, uses whichever of `tofu` and `terraform` is on PATH.
    fn terraform_runner(
        &self,
        program: Option<&str>,
    ) -> Result<Arc<dyn TerraformRunner>, StepError>;

    /// The file that is locked while the program of a Command step runs.
    fn command_lock(&self) -> Result<PathBuf, StepError>;

    /// The environment variables that describe the cluster to a Command step's program.
    fn facts_of(&self, cluster: &ClusterSpec) -> HookEnvironment;

    /// Where the kubeconfig from an Infra step's outputs is kept.
    fn kubeconfig_of(&self, cluster: &str) -> PathBuf;

    /// Whether the plan, a flag or an Infra step says how to reach the cluster. If not, connecting
    /// would use the current kube context.
    fn is_named(&self, cluster: &ClusterSpec) -> bool;

    async fn cluster(&self, cluster: &ClusterSpec) -> Result<ClusterClients, StepError>;

    /// Connects to the cluster and its cloud, and returns the setup for a roll of it.
    async fn roll(&self, cluster: &ClusterSpec) -> Result<driver::Setup, StepError>;

    /// The cluster's location in its cloud, as far as the plan file and the flags give it.
    fn target(&self, cluster: &ClusterSpec) -> CloudSettings;

    /// If no setting names the subscription, it is taken from the resource IDs in `known_ids`.
    async fn azure(
        &self,
        cluster: &ClusterSpec,
        known_ids: &[String],
    ) -> Result<Arc<dyn Resources>, StepError>;
}

#[derive(Clone)]
pub struct ClusterClients {
    pub cluster: Arc<dyn Cluster>,
    pub objects: Arc<dyn Objects>,
    pub state_namespace: String,
    /// The kube context. `None` inside a pod.
    pub context: Option<String>,
}
