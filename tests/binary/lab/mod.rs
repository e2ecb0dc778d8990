//! The lab: a real control plane, a fake cloud, fake kubelets, and an observer that checks the
//! invariants. The module `real` uses real kubelets instead.

pub mod arm;
mod cloud;
mod control_plane;
#[allow(dead_code, reason = "the benchmark uses the rest")]
pub mod crowd;
#[allow(dead_code, reason = "the contract tests of the library use only part of it")]
pub mod eks;
#[allow(dead_code, reason = "the contract tests of the library do not use it")]
pub mod gateway;
#[allow(dead_code, reason = "the contract tests of the library use only part of it")]
pub mod karpenter;
mod kubelets;
#[allow(dead_code, reason = "the benchmark uses the rest")]
pub mod large_account;
#[allow(dead_code, reason = "the contract tests of the library use no label group")]
pub mod metal;
pub mod observer;
mod process;
#[allow(dead_code, reason = "the contract tests of the library run no plan")]
pub mod project;
#[allow(dead_code, reason = "the contract tests of the library run no real node")]
pub mod real;
pub mod workloads;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

pub use arm::Arm;
pub use cloud::{Cloud, Reply, xml_values};
use control_plane::Nodes;
pub use control_plane::{ControlPlane, Kube};
pub use process::{Finished, Rollcage};
#[allow(unused_imports, reason = "only some users of the lab name them")]
pub use process::{Running, Terminal};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const CLUSTER: &str = "lab.example.com";
/// Flags that shorten the waits that only a real fleet needs.
pub const BRISK: &str = "--poll-interval=200ms --validate-interval=200ms --post-drain-delay=0 --node-interval=0 --control-plane-interval=0";

/// A fake cloud, with its observer.
pub trait Backend: Send + Sync + Sized + 'static {
    async fn start(folder: &Path) -> Arc<Self>;
    fn observe(&self, kube: Kube);
    /// Returns each machine, by the name of its Node.
    fn hosts(&self) -> BTreeMap<String, kubelets::Host>;
    fn sample(&self, nodes: &[Value], pods: &[Value]);
    /// Makes every machine outdated, and starts checking the invariants.
    async fn outdate(&self);
    fn rollcage(&self, home: &Path, arguments: &str) -> Rollcage;
    /// Returns the binary's writes, in order. A write is listed once its reply is sent or dropped.
    fn writes(&self) -> Vec<String>;
    fn assert_every_machine_replaced_once(&self);
    async fn assert_as_found(&self);
}

pub struct Lab<C = Cloud> {
    pub cloud: Arc<C>,
    pub plane: ControlPlane,
    pub kube: Kube,
    pub home: TempDir,
}

impl Lab {
    /// A lab with one worker group, `nodes`, whose machines are all outdated. They run a DaemonSet,
    /// and a Deployment whose PDB allows one eviction at a time.
    pub async fn outdated(size: u32) -> Self {
        let lab = Self::empty().await;
        lab.cloud.add_group("nodes", "node", size, &[]).await;
        lab.populate(size).await;
        lab
    }

    pub async fn empty() -> Self {
        Self::start().await
    }
}

impl<C: Backend> Lab<C> {
    pub async fn start() -> Self {
        let lab = Self::without_kubelets(Nodes::StandIns).await;
        tokio::spawn(kubelets::run(lab.kube.clone(), Arc::downgrade(&lab.cloud)));
        lab
    }

    async fn without_kubelets(nodes: Nodes) -> Self {
        let home = TempDir::new().unwrap();
        let (plane, cloud) =
            tokio::join!(ControlPlane::start_for(home.path(), nodes), C::start(home.path()));
        let kube = plane.admin();
        kube.apply(include_str!("../../../config/rbac.yaml")).await;
        cloud.observe(kube.clone());
        Self { cloud, plane, kube, home }
    }

    /// Adds the workloads, waits until they run, and then makes every machine outdated.
    pub async fn populate(&self, nodes: u32) {
        self.add_workloads(nodes).await;
        self.cloud.outdate().await;
    }

    pub async fn add_workloads(&self, nodes: u32) {
        eventually("the nodes join", async || {
            self.kube.list("nodes").await.len() == nodes as usize
        })
        .await;
        let pods = |app: &str| json!({"metadata": {"labels": {"app": app}}, "spec": {"containers": [{"name": "c", "image": "none"}]}});
        let mut web = pods("web");
        web["spec"]["volumes"] = json!([{"name": "cache", "emptyDir": {}}]);
        let selector = |app: &str| json!({"matchLabels": {"app": app}});
        let objects = [
            json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "agent"}, "spec": {"selector": selector("agent"), "template": pods("agent")}}),
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": {"replicas": 4, "selector": selector("web"), "template": web}}),
            json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "web"}, "spec": {"minAvailable": 3, "selector": selector("web")}}),
        ];
        for object in objects {
            self.kube.create(object).await;
        }
        let budget = "apis/policy/v1/namespaces/default/poddisruptionbudgets/web";
        eventually("the workloads run", async || {
            self.kube.get(budget).await["status"]["disruptionsAllowed"] == 1
        })
        .await;
    }

    pub async fn set_budget(&self, min_available: u32) {
        let path = "apis/policy/v1/namespaces/default/poddisruptionbudgets/web";
        self.kube.patch(path, json!({"spec": {"minAvailable": min_available}})).await;
    }

    /// Prepares to run the binary as `user`, with a separate state directory for each user. Users
    /// other than `admin` have only the rights in config/rbac.yaml.
    pub fn rollcage(&self, user: &str, arguments: &str) -> Rollcage {
        let arguments = format!(
            "{arguments} --state-namespace=rollcage --state-dir={}",
            self.state_dir(user).display()
        );
        self.cloud
            .rollcage(self.home.path(), &arguments)
            .env("KUBECONFIG", self.plane.kubeconfig(user).to_str().unwrap())
    }

    pub fn roll(&self, user: &str, more: &str) -> Rollcage {
        self.rollcage(user, &format!("roll --yes {BRISK} {more}"))
    }

    pub fn state_dir(&self, user: &str) -> PathBuf {
        self.home.path().join(format!("state-{user}"))
    }

    /// Every write request that reached the cloud or the API server from anyone but the lab.
    pub fn writes(&self) -> Vec<String> {
        [self.cloud.writes(), self.plane.writes()].concat()
    }

    pub async fn assert_rolled(&self) {
        self.cloud.assert_every_machine_replaced_once();
        self.assert_no_trace().await;
    }

    pub async fn assert_no_trace(&self) {
        self.cloud.assert_as_found().await;
        for node in self.kube.list("nodes").await {
            let marked = node["spec"]["unschedulable"] == true
                || node["spec"]["taints"].as_array().is_some_and(|taints| !taints.is_empty())
                || node["metadata"]["labels"]
                    .to_string()
                    .contains("exclude-from-external-load-balancers");
            assert!(!marked, "a cordon, taint or label is left on {node}");
        }
        let lease =
            self.kube.get("apis/coordination.k8s.io/v1/namespaces/rollcage/leases/rollcage").await;
        assert!(lease["spec"]["holderIdentity"].is_null(), "the lease is still held: {lease}");
    }
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds().await {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Waits long enough for a roll in the lab to make its next write, if it is going to make one.
pub async fn quiet_spell() {
    tokio::time::sleep(Duration::from_secs(3)).await;
}
