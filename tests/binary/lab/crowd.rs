//! Thousands of Nodes on the real API server, with a `LargeAccount` for their machines.

use std::{
    collections::BTreeMap,
    path::Path,
    sync::{Arc, Mutex},
};

use axum::Router;
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    ControlPlane, Kube, Rollcage,
    large_account::{LargeAccount, machine},
};

pub const PODS_PER_WORKLOAD: usize = 50;
const WORKLOADS_PER_NAMESPACE: usize = 20;

pub struct Crowd {
    pub plane: ControlPlane,
    pub kube: Kube,
    pub home: TempDir,
    /// The action of each call to the cloud.
    pub calls: Arc<Mutex<Vec<String>>>,
    pub account: Arc<Mutex<LargeAccount>>,
    endpoint: String,
    nodes: usize,
}

pub fn node(number: usize) -> String {
    format!("node-{number:05}")
}

/// The Ready Node of the account's machine with this number.
pub fn node_object(number: usize) -> Value {
    let room = json!({"cpu": "16", "memory": "64Gi", "pods": "250"});
    let zone = ["eu-west-1a", "eu-west-1b", "eu-west-1c"][number % 3];
    let labels = json!({"kubernetes.io/hostname": node(number), "kubernetes.io/os": "linux", "topology.kubernetes.io/zone": zone});
    json!({
        "metadata": {"name": node(number), "labels": labels}, "spec": {"providerID": format!("aws:///eu-west-1a/{}", machine(number))},
        "status": {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

/// Returns a pod with 20 environment variables, so that it has a realistic size.
pub fn pod(namespace: &str, app: &str, number: &str, node: &str) -> Value {
    let variables: Vec<_> = (0..20).map(|n| json!({"name": format!("SETTING_NUMBER_{n}"), "value": format!("a value of some length for {n}")})).collect();
    let (set, requests) = (format!("{app}-6d9f7c5b8"), json!({"cpu": "50m", "memory": "64Mi"}));
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {
            "name": format!("{set}-{number}"), "namespace": namespace, "labels": {"app": app, "pod-template-hash": "6d9f7c5b8", "team": namespace},
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": set, "uid": set, "controller": true}],
        },
        "spec": {"nodeName": node, "terminationGracePeriodSeconds": 0, "containers": [{"name": "c", "image": "none", "env": variables, "resources": {"requests": requests}}]},
    })
}

/// The namespace and the app of a pod.
pub fn home_of(number: usize) -> (String, String) {
    let app = number / PODS_PER_WORKLOAD;
    (format!("team-{}", app / WORKLOADS_PER_NAMESPACE), format!("app-{app}"))
}

impl Crowd {
    pub async fn start(nodes: usize) -> Self {
        let home = TempDir::new().unwrap();
        let mut plane = ControlPlane::start(home.path()).await;
        plane.stop_controllers();
        let kube = plane.admin();
        kube.apply(include_str!("../../../config/rbac.yaml")).await;
        let create = async |number| {
            kube.send("POST", "api/v1/nodes", node_object(number)).await.unwrap();
        };
        stream::iter(0..nodes).for_each_concurrent(16, &create).await;
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (endpoint, calls) =
            (format!("http://{}", listener.local_addr().unwrap()), Arc::<Mutex<Vec<_>>>::default());
        let account = Arc::new(Mutex::new(LargeAccount::new(nodes)));
        let (log, served) = (calls.clone(), account.clone());
        let serve = move |body: String| async move {
            let call: BTreeMap<_, _> =
                form_urlencoded::parse(body.as_bytes()).into_owned().collect();
            let action = call.get("Action").map_or("GetServiceQuota", String::as_str);
            log.lock().unwrap().push(action.to_owned());
            let action = action.to_owned();
            // Building such a long reply on an async worker would delay the gateway's watches.
            tokio::task::spawn_blocking(move || served.lock().unwrap().answer(&action, &call))
                .await
                .unwrap()
        };
        tokio::spawn(async { axum::serve(listener, Router::new().fallback(serve)).await });
        Self { plane, kube, home, calls, account, endpoint, nodes }
    }

    pub async fn add_namespaces(&self, pods: usize) {
        for number in (0..pods).step_by(PODS_PER_WORKLOAD * WORKLOADS_PER_NAMESPACE) {
            self.kube.create(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": home_of(number).0}})).await;
        }
    }

    /// Adds pods, spread evenly over the Nodes. No kubelet starts them.
    pub async fn add_pods(&self, pods: usize) {
        self.add_namespaces(pods).await;
        let create = async |number: usize| {
            let (namespace, app) = home_of(number);
            self.kube
                .create(pod(&namespace, &app, &number.to_string(), &node(number % self.nodes)))
                .await
        };
        stream::iter(0..pods).for_each_concurrent(16, &create).await;
    }

    pub fn rollcage(&self, kubeconfig: &Path, arguments: &str) -> Rollcage {
        Rollcage::new(self.home.path(), &format!("{arguments} --state-namespace=rollcage"))
            .env("KUBECONFIG", kubeconfig.to_str().unwrap())
            .env("AWS_ENDPOINT_URL", &self.endpoint)
            .env("AWS_ACCESS_KEY_ID", "lab")
            .env("AWS_SECRET_ACCESS_KEY", "secret-of-aws")
    }
}
