//! All that a plan reaches beyond itself, and the ways in which a step can fall short.

use std::{path::PathBuf, sync::Arc};

use async_trait::async_trait;

use super::{ClusterSpec, Provisioner, Source, Tree, error::StepError};
use crate::{
    cloud::{Resources, Target},
    cluster::{Cluster, Objects},
    driver::{self},
    hooks::Facts,
};

#[async_trait]
pub trait Environment: Send + Sync {
    async fn read(&self, source: &Source, token: Option<&str>) -> Result<Tree, StepError>;

    async fn vault_secret(
        &self,
        cluster: &ClusterSpec,
        identifier: &str,
    ) -> Result<String, StepError>;

    /// With no name, whichever of `tofu` and `terraform` is on PATH.
    fn provisioner(&self, program: Option<&str>) -> Result<Arc<dyn Provisioner>, StepError>;

    /// The file that is locked while the program of a Command step runs.
    fn command_lock(&self) -> Result<PathBuf, StepError>;

    /// What a Command step's program is told of its cluster.
    fn facts_of(&self, cluster: &ClusterSpec) -> Facts;

    /// Where the kubeconfig from an Infra step's outputs is kept.
    fn kubeconfig_of(&self, cluster: &str) -> PathBuf;

    /// Whether the plan, a flag or an Infra step says how to reach the cluster. If not, connecting
    /// would use the current kube context.
    fn is_named(&self, cluster: &ClusterSpec) -> bool;

    async fn cluster(&self, cluster: &ClusterSpec) -> Result<ClusterClients, StepError>;

    /// What a roll of this cluster would start from.
    async fn roll(&self, cluster: &ClusterSpec) -> Result<driver::Setup, StepError>;

    /// Where the cluster is in its cloud, as far as the plan and the flags say.
    fn target(&self, cluster: &ClusterSpec) -> Target;

    /// `known_ids` give the subscription, if nothing else does.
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
