//! Creates workloads for a test, on the Nodes that the test chooses.

use serde_json::{Value, json};

use super::{
    Kube,
    arm::merge,
    eventually,
    kubelets::status_of,
    observer::{is_ready, movable_pods},
};

pub struct App {
    name: String,
    replicas: usize,
    template: Value,
    spec: Value,
    budgets: Vec<Value>,
}

impl App {
    pub fn new(name: &str, replicas: usize) -> Self {
        let template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "c", "image": "none"}]}});
        Self { name: name.to_owned(), replicas, template, spec: json!({}), budgets: Vec::new() }
    }

    pub fn template(mut self, patch: Value) -> Self {
        merge(&mut self.template, &patch);
        self
    }

    /// Merges `patch` into the Deployment's spec.
    pub fn spec(mut self, patch: Value) -> Self {
        merge(&mut self.spec, &patch);
        self
    }

    pub fn budget(mut self, spec: Value) -> Self {
        self.budgets.push(spec);
        self
    }

    /// Creates the workload, and lets the scheduler choose its Nodes.
    pub async fn create(&self, kube: &Kube) {
        let (name, selector) = (&self.name, json!({"matchLabels": {"app": self.name}}));
        let mut spec =
            json!({"replicas": self.replicas, "selector": selector, "template": self.template});
        merge(&mut spec, &self.spec);
        kube.create(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})).await;
        for (mut spec, suffix) in self.budgets.iter().cloned().zip(["", "-too"]) {
            spec["selector"] = selector.clone();
            kube.create(json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": format!("{name}{suffix}")}, "spec": spec})).await;
        }
    }

    /// Starts one pod on each of these Nodes, and returns the pods' names. The pods can later move
    /// to any Node.
    pub async fn start_on(mut self, kube: &Kube, nodes: &[String]) -> Vec<String> {
        let (all, name) = (kube.list("nodes").await, self.name.clone());
        let others = all.iter().map(|node| node["metadata"]["name"].as_str().unwrap());
        let fence = json!([{"key": "lab/fence", "effect": "NoSchedule"}]);
        self.replicas = 0;
        self.create(kube).await;
        let mut pods = Vec::new();
        for node in nodes {
            for other in others.clone() {
                kube.patch(
                    &format!("api/v1/nodes/{other}"),
                    json!({"spec": {"taints": (other != node).then_some(&fence)}}),
                )
                .await;
            }
            // Give the scheduler's cache time to see the new taints.
            tokio::time::sleep(std::time::Duration::from_millis(300)).await;
            kube.patch(
                &format!("apis/apps/v1/namespaces/default/deployments/{name}"),
                json!({"spec": {"replicas": pods.len() + 1}}),
            )
            .await;
            eventually("the next pod is Ready", async || {
                kube.ready_pods(&name).await.len() > pods.len()
            })
            .await;
            pods.push(
                kube.ready_pods(&name).await.into_iter().find(|pod| !pods.contains(pod)).unwrap(),
            );
        }
        for other in others {
            kube.patch(&format!("api/v1/nodes/{other}"), json!({"spec": {"taints": null}})).await;
        }
        if !self.budgets.is_empty() {
            kube.await_healthy(&name, pods.len()).await;
        }
        pods
    }
}

impl Kube {
    pub fn budget_path(name: &str) -> String {
        format!("apis/policy/v1/namespaces/default/poddisruptionbudgets/{name}")
    }

    pub fn deployment_path(name: &str) -> String {
        format!("apis/apps/v1/namespaces/default/deployments/{name}")
    }

    /// Tracks the lowest number of Ready pods that an app has had.
    pub fn watch_ready(&self, app: &'static str) -> tokio::sync::watch::Receiver<usize> {
        let (kube, (report, fewest)) = (self.clone(), tokio::sync::watch::channel(usize::MAX));
        tokio::spawn(async move {
            while !report.is_closed() {
                let ready = kube.ready_pods(app).await.len();
                report.send_modify(|fewest| *fewest = ready.min(*fewest));
                tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            }
        });
        fewest
    }

    pub async fn pods_of(&self, app: &str) -> Vec<Value> {
        self.list(&format!("pods?labelSelector=app%3D{app}")).await
    }

    /// Creates a pod as an operator would: a custom resource controls it, and it has the label
    /// `app: NAME`.
    pub async fn add_operated_pod(&self, name: &str, patch: Value) {
        let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}, "ownerReferences": [operator()]}, "spec": {"containers": [{"name": "c", "image": "none"}]}});
        merge(&mut pod, &patch);
        self.create(pod).await;
        eventually("the pod is Ready", async || !self.ready_pods(name).await.is_empty()).await;
    }

    /// Starts a Job whose one pod has the label `app: NAME`, and returns the pod's name.
    pub async fn add_job(&self, name: &str, patch: Value) -> String {
        let pod = json!({"metadata": {"labels": {"app": name}}, "spec": {"restartPolicy": "Never", "containers": [{"name": "c", "image": "none"}]}});
        let mut spec = json!({"template": pod});
        merge(&mut spec, &patch);
        self.create(json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec})).await;
        eventually("the Job runs", async || !self.ready_pods(name).await.is_empty()).await;
        self.ready_pods(name).await.remove(0)
    }

    pub async fn set_phase(&self, pod: &str, phase: &str) {
        let status = json!({"phase": phase, "conditions": [{"type": "Ready", "status": "False"}]});
        self.patch(
            &format!("api/v1/namespaces/default/pods/{pod}/status"),
            json!({"status": status}),
        )
        .await;
    }

    pub async fn ready_pods(&self, app: &str) -> Vec<String> {
        let pods =
            self.try_list(&format!("pods?labelSelector=app%3D{app}")).await.unwrap_or_default();
        pods.iter()
            .filter(|pod| is_ready(pod))
            .map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned())
            .collect()
    }

    pub async fn await_healthy(&self, budget: &str, healthy: usize) {
        eventually("the PDB has counted its pods", async || {
            self.get(&Self::budget_path(budget)).await["status"]["currentHealthy"] == healthy
        })
        .await;
    }

    /// Tries to evict each pod of the Node. Returns true if there was nothing left to evict.
    pub async fn evict_all(&self, node: &str) -> bool {
        let pods = movable_pods(self, node).await;
        for pod in &pods {
            self.evict(pod).await;
        }
        pods.is_empty()
    }

    /// Returns true if the API server accepts the eviction.
    pub async fn evict(&self, pod: &Value) -> bool {
        let (namespace, name) = (
            pod["metadata"]["namespace"].as_str().unwrap(),
            pod["metadata"]["name"].as_str().unwrap(),
        );
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        self.send("POST", &format!("api/v1/namespaces/{namespace}/pods/{name}/eviction"), eviction)
            .await
            .is_ok()
    }

    pub async fn set_ailment(&self, pod: &str, ailment: &str) {
        self.patch(
            &format!("api/v1/namespaces/default/pods/{pod}/status"),
            json!({"status": status_of(Some(ailment))}),
        )
        .await;
    }

    pub async fn set_ready(&self, pod: &str) {
        let path = format!("api/v1/namespaces/default/pods/{pod}/status");
        self.patch(&path, json!({"status": status_of(None)})).await;
    }

    /// Makes a pod unready, and waits until its PDB reports `healthy` healthy pods.
    pub async fn afflict(&self, pod: &str, ailment: &str, budget: &str, healthy: usize) {
        self.set_ailment(pod, ailment).await;
        self.await_healthy(budget, healthy).await;
    }

    /// Creates a volume that only Nodes with this label can mount. Returns the pod template patch
    /// that uses it.
    pub async fn bound_claim(&self, name: &str, key: &str, value: &str) -> Value {
        let (size, reach) = (
            json!({"storage": "1Gi"}),
            json!([{"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}]),
        );
        let volume = json!({"capacity": size, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/data"}, "nodeAffinity": {"required": {"nodeSelectorTerms": reach}}});
        self.create(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": volume})).await;
        let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": size}, "volumeName": name});
        let metadata =
            json!({"name": name, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}});
        self.create(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": claim})).await;
        json!({"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}})
    }
}

/// An owner reference to a custom resource.
pub fn operator() -> Value {
    json!({"apiVersion": "storage.example.com/v1", "kind": "Engine", "name": "main", "uid": "1", "controller": true})
}
