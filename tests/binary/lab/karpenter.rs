//! Karpenter's own controllers, run by the program in tests/karpenter. Each of its machines is a file.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, OnceLock},
};

use serde_json::{Value, json};

use super::{
    Backend, Kube, Lab, Rollcage, arm::merge, eventually, kubelets::Host, metal::Metal,
    process::Server, workloads::App,
};

pub const API: &str = "apis/karpenter.sh/v1";
pub const FENCE: &str = "karpenter.sh/do-not-disrupt";
/// A machine with this image is launched, and never registers a Node.
pub const NEVER_JOINS: &str = "never-joins";
const CLASS: &str = "apis/karpenter.test.sh/v1alpha1/testnodeclasses/lab";

/// Karpenter's machines, beside those of another cloud.
pub struct Karpenter<C = Metal> {
    pub others: Arc<C>,
    folder: PathBuf,
    controllers: OnceLock<Server>,
    most_machines: Mutex<usize>,
}

impl<C: Backend> Karpenter<C> {
    /// The NodeClaim of each running machine, as it was at the launch.
    fn machines(&self) -> Vec<Value> {
        let files =
            fs::read_dir(self.folder.join("karpenter-machines")).into_iter().flatten().flatten();
        let files =
            files.map(|file| file.path()).filter(|path| path.extension().unwrap() == "json");
        files.filter_map(|path| serde_json::from_slice(&fs::read(path).ok()?).ok()).collect()
    }

    pub fn most_machines(&self) -> usize {
        *self.most_machines.lock().unwrap()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.join("lab-karpenter.log")).unwrap()
    }

    /// The lines of Karpenter's log in which it decides to replace or consolidate Nodes.
    pub fn disruptions(&self) -> Vec<String> {
        self.log()
            .lines()
            .filter(|line| line.contains("disrupting node(s)"))
            .map(String::from)
            .collect()
    }
}

impl<C: Backend> Backend for Karpenter<C> {
    async fn start(folder: &Path) -> Arc<Self> {
        fs::create_dir(folder.join("karpenter-machines")).unwrap();
        let others = C::start(folder).await;
        Arc::new(Self {
            others,
            folder: folder.to_owned(),
            controllers: OnceLock::new(),
            most_machines: Mutex::default(),
        })
    }

    fn observe(&self, kube: Kube) {
        let command = "lab-karpenter --feature-gates=StaticCapacity=true --batch-idle-duration=300ms --disable-cluster-state-observability=true";
        self.controllers.get_or_init(|| Server::start(&self.folder, command));
        self.others.observe(kube);
    }

    fn hosts(&self) -> BTreeMap<String, Host> {
        let host = |machine: Value| {
            let (name, status) =
                (machine["metadata"]["name"].as_str().unwrap(), &machine["status"]);
            let unregistered = json!({"key": "karpenter.sh/unregistered", "effect": "NoExecute"});
            let room =
                json!({"capacity": status["capacity"], "allocatable": status["allocatable"]});
            let host = Host {
                provider_id: status["providerID"].as_str().unwrap().to_owned(),
                boot: (status["imageID"] != NEVER_JOINS).then(|| status["providerID"].to_string()),
                version: "v1.34.1".to_owned(),
                labels: serde_json::from_value(machine["metadata"]["labels"].clone()).unwrap(),
                patch: Some(json!({"spec": {"taints": [unregistered]}, "status": room})),
                ..Host::default()
            };
            (node_of(name), host)
        };
        self.machines().into_iter().map(host).chain(self.others.hosts()).collect()
    }

    fn sample(&self, _: &[Value], _: &[Value]) {
        let mut most = self.most_machines.lock().unwrap();
        *most = self.machines().len().max(*most);
    }

    async fn outdate(&self) {
        self.others.outdate().await;
    }

    fn rollcage(&self, home: &Path, arguments: &str) -> Rollcage {
        self.others.rollcage(home, arguments)
    }

    fn writes(&self) -> Vec<String> {
        self.others.writes()
    }

    fn assert_every_machine_replaced_once(&self) {
        self.others.assert_every_machine_replaced_once();
    }

    async fn assert_as_found(&self) {
        self.others.assert_as_found().await;
    }
}

pub fn node_of(claim: &str) -> String {
    format!("node-{claim}")
}

pub fn name_of(object: &Value) -> String {
    object["metadata"]["name"].as_str().unwrap().to_owned()
}

pub fn condition<'a>(object: &'a Value, name: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|each| each["type"] == name && each["status"] == "True").unwrap_or(&Value::Null)
}

/// A workload of which a small machine holds one pod, and no Node holds two.
pub fn one_per_node(name: &str, replicas: usize) -> App {
    let apart = json!([{"labelSelector": {"matchLabels": {"app": name}}, "topologyKey": "kubernetes.io/hostname"}]);
    App::new(name, replicas).template(json!({"spec": {
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}},
        "containers": [{"name": "c", "image": "none", "resources": {"requests": {"cpu": "1500m"}}}],
    }}))
}

impl<C: Backend> Lab<Karpenter<C>> {
    /// Karpenter with the node class `lab` and no NodePool.
    pub async fn with_karpenter() -> Self {
        let lab = Self::start().await;
        lab.kube.apply(include_str!("../../../config/rbac-karpenter.yaml")).await;
        let read = json!({"apiGroups": ["karpenter.test.sh"], "resources": ["testnodeclasses"], "verbs": ["get"]});
        let role = "apis/rbac.authorization.k8s.io/v1/clusterroles/rollcage-karpenter-watcher";
        let mut rules = lab.kube.get(role).await["rules"].take();
        rules.as_array_mut().unwrap().push(read);
        lab.kube.patch(role, json!({"rules": rules})).await;
        let classes = CLASS.trim_end_matches("/lab");
        eventually("the CRDs are served", async || {
            lab.kube.send("GET", classes, Value::Null).await.is_ok()
        })
        .await;
        let class = json!({"apiVersion": "karpenter.test.sh/v1alpha1", "kind": "TestNodeClass", "metadata": {"name": "lab"}, "spec": {"tags": {"image": "v1"}}});
        lab.kube.create(class).await;
        let ready = json!({"type": "Ready", "status": "True", "reason": "Ready", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
        lab.kube
            .patch(&format!("{CLASS}/status"), json!({"status": {"conditions": [ready]}}))
            .await;
        lab
    }

    /// Adds a NodePool that consolidates at once, and leaves drift to rollcage. `spec` is merged into its spec.
    pub async fn add_pool(&self, name: &str, spec: Value) {
        let class = json!({"group": "karpenter.test.sh", "kind": "TestNodeClass", "name": "lab"});
        let budgets = json!([{"nodes": "100%"}, {"nodes": "0", "reasons": ["Drifted"]}]);
        let mut pool = json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": name}, "spec": {
            "template": {"spec": {"nodeClassRef": class, "requirements": []}},
            "disruption": {"consolidationPolicy": "WhenEmptyOrUnderutilized", "consolidateAfter": "0s", "budgets": budgets},
        }});
        merge(&mut pool["spec"], &spec);
        self.kube.create(pool).await;
    }

    /// The NodePool `general`, in which Karpenter has launched a machine for each pod of `web`.
    pub async fn with_pool(size: usize, spec: Value) -> Self {
        let lab = Self::with_karpenter().await;
        lab.add_pool("general", spec).await;
        one_per_node("web", size).budget(json!({"maxUnavailable": 1})).create(&lab.kube).await;
        lab.kube.await_healthy("web", size).await;
        lab.await_claims(size).await;
        lab
    }

    pub async fn pool(&self) -> Value {
        self.kube.get(&format!("{API}/nodepools/general")).await
    }

    pub async fn patch_pool(&self, spec: Value) {
        self.kube.patch(&format!("{API}/nodepools/general"), json!({"spec": spec})).await;
    }

    /// Changes the tags of the node class, which tests/karpenter/cloud.go explains.
    pub async fn set_tags(&self, tags: Value) {
        self.kube.patch(CLASS, json!({"spec": {"tags": tags}})).await;
    }

    /// Gives the node class another image, and returns the claims once Karpenter reports their drift.
    pub async fn set_image(&self, image: &str) -> Vec<String> {
        self.set_tags(json!({"image": image})).await;
        self.await_drift().await
    }

    pub async fn await_drift(&self) -> Vec<String> {
        eventually("Karpenter reports the drift", async || {
            self.claims().await.iter().all(|claim| !condition(claim, "Drifted").is_null())
        })
        .await;
        self.claim_names().await
    }

    pub async fn claims(&self) -> Vec<Value> {
        self.kube.get(&format!("{API}/nodeclaims")).await["items"].as_array().unwrap().clone()
    }

    pub async fn claim_names(&self) -> Vec<String> {
        self.claims().await.iter().map(name_of).collect()
    }

    pub async fn await_claims(&self, number: usize) {
        eventually("the claims are initialized", async || {
            let claims = self.claims().await;
            claims.len() == number
                && claims.iter().all(|claim| !condition(claim, "Initialized").is_null())
        })
        .await;
    }

    /// Asserts that there are this many claims and machines, that nothing of the roll is left on any
    /// object, and that Karpenter has never had to evict a pod.
    pub async fn assert_pool_is_clean(&self, size: usize) {
        let claims = self.claims().await;
        assert_eq!(
            (claims.len(), self.cloud.machines().len()),
            (size, size),
            "{:?}",
            self.claim_names().await
        );
        for object in
            claims.iter().chain(&self.kube.list("nodes").await).chain([&self.pool().await])
        {
            let annotations = object["metadata"]["annotations"].to_string();
            assert!(
                !annotations.contains("do-not-disrupt") && !annotations.contains("zero-budget"),
                "{object}"
            );
        }
        let evictions = self.kube.list("events?fieldSelector=reason%3DEvicted").await;
        assert_eq!(evictions, [Value::Null; 0]);
        self.assert_no_trace().await;
    }
}
