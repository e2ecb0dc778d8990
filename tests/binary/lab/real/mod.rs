//! The lab with real nodes: each running moto instance has a kubelet, containerd and kube-proxy.
//! It runs only inside `tests/closed-network`.

mod machines;
pub mod requests;
pub mod workloads;

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, TcpListener},
    ops::Deref,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use serde_json::Value;
use tokio::task::JoinSet;

use super::{Backend, Cloud, Kube, Lab, Nodes, eventually, observer::is_ready};
use machines::Machines;

/// The address that `tests/closed-network` gives its bridge.
const BRIDGE: Ipv4Addr = Ipv4Addr::new(10, 200, 0, 1);
/// How long a terminated machine's Node remains. A real cloud controller also takes time to notice.
const NODE_DELETION_DELAY: Duration = Duration::from_secs(8);

pub struct RealLab<C: Backend = Cloud> {
    tasks: JoinSet<()>,
    machines: Arc<Mutex<Machines>>,
    lab: Lab<C>,
}

impl RealLab {
    /// A cluster whose group `nodes` has this many Ready nodes, and no workload.
    pub async fn start(size: u32) -> Self {
        let lab = Self::without_machines().await;
        lab.cloud.add_group("nodes", "node", size, &[]).await;
        lab.await_nodes().await;
        lab
    }
}

impl<C: Backend> RealLab<C> {
    pub async fn without_machines() -> Self {
        let folder = closed_network();
        let lab = Lab::<C>::without_kubelets(Nodes::Real { bridge: BRIDGE }).await;
        let machines = Arc::new(Mutex::new(Machines::new(&folder, lab.plane.kubeconfig("admin"))));
        let mut tasks = JoinSet::new();
        tasks.spawn(follow_instances(lab.cloud.clone(), machines.clone()));
        tasks.spawn(watch_cluster(lab.cloud.clone(), lab.kube.clone()));
        Self { tasks, machines, lab }
    }

    /// The directory that has each machine's own, by the name of its Node.
    pub fn machines_folder(&self) -> PathBuf {
        self.machines.lock().unwrap().folder.clone()
    }

    /// Waits until the Node of every running instance is Ready and has no taint.
    pub async fn await_nodes(&self) {
        eventually("every machine's Node is Ready", async || {
            let mut nodes = self.kube.list("nodes").await;
            nodes.retain(|node| is_ready(node) && node["spec"]["taints"].is_null());
            self.cloud.hosts().keys().all(|host| nodes.iter().any(|node| name_of(node) == host))
        })
        .await;
    }

    /// The Node names of the machines that have been started and not killed.
    pub fn machines(&self) -> Vec<String> {
        self.machines.lock().unwrap().names()
    }

    /// Like `Lab::assert_rolled`, and fails if the lab stopped following the cloud or the cluster.
    pub async fn assert_rolled(&mut self) {
        let ended = self.tasks.try_join_next();
        assert!(ended.is_none(), "a task of the lab ended early: {ended:?}");
        self.lab.assert_rolled().await;
    }
}

impl<C: Backend> Deref for RealLab<C> {
    type Target = Lab<C>;

    fn deref(&self) -> &Lab<C> {
        &self.lab
    }
}

impl<C: Backend> Drop for RealLab<C> {
    fn drop(&mut self) {
        self.tasks.abort_all();
        let mut machines = self.machines.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        if std::thread::panicking() {
            machines.print_logs();
        }
        machines.follow(&BTreeMap::new());
    }
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// Returns the directory of the `tests/closed-network` that this process runs in.
fn closed_network() -> PathBuf {
    std::env::var_os("ROLLCAGE_CLOSED_NETWORK")
        .filter(|_| TcpListener::bind((BRIDGE, 0)).is_ok())
        .expect("real nodes run only inside tests/closed-network; use tests/run")
        .into()
}

/// Starts and kills machines to match the cloud. It never calls the API server, so a slow API
/// server cannot keep a terminated machine running.
async fn follow_instances(cloud: Arc<impl Backend>, machines: Arc<Mutex<Machines>>) {
    loop {
        machines.lock().unwrap().follow(&cloud.hosts());
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// Shows the cluster to the observer, and deletes the Nodes of dead machines.
async fn watch_cluster(cloud: Arc<impl Backend>, kube: Kube) {
    let mut died = BTreeMap::new();
    loop {
        // A test may stop the API server.
        if let (Ok(nodes), Ok(pods)) = (kube.try_list("nodes").await, kube.try_list("pods").await) {
            cloud.sample(&nodes, &pods);
            let hosts = cloud.hosts();
            for name in nodes.iter().map(name_of).filter(|name| !hosts.contains_key(*name)) {
                let since = died.entry(name.to_owned()).or_insert_with(Instant::now);
                if since.elapsed() > NODE_DELETION_DELAY {
                    // If this fails, the Node is either gone or listed again next time.
                    let _ = kube.send("DELETE", &format!("api/v1/nodes/{name}"), Value::Null).await;
                }
            }
        }
        tokio::time::sleep(Duration::from_millis(150)).await;
    }
}
