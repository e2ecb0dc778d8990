//! A fake Azure on loopback, with logins and ARM. Like the real ARM, it paginates, throttles, mixes
//! upper and lower case, and answers writes with long-running operations.

mod aks;
mod compute;
mod deployments;
mod server;

use std::{
    collections::BTreeMap,
    path::Path,
    sync::{Arc, Mutex, MutexGuard, OnceLock, atomic::AtomicUsize},
    time::Instant,
};

use axum::Router;
use serde_json::{Value, json};

pub use compute::{Set, merge};
pub use server::{Call, Reply};

use super::{
    Backend, CLUSTER, Kube, Rollcage,
    kubelets::{Host, Kubelets},
    observer::Observer,
};

pub const SUBSCRIPTION: &str = "0a1b2c3d-0000-4000-8000-00000000c0de";
pub const RESOURCE_GROUP: &str = "Lab-RG";
pub const TOKEN: &str = "secret-of-the-token";

pub struct Arm {
    pub origin: String,
    pub kubelets: Kubelets,
    /// How many items each page of a list has.
    pub page_size: AtomicUsize,
    state: Mutex<State>,
    kube: OnceLock<Kube>,
}

type Script = Box<dyn FnMut(&Call) -> Reply + Send>;
type Finish = Box<dyn FnOnce(&mut State) + Send>;

#[derive(Default)]
pub struct State {
    pub sets: Vec<Set>,
    pub pools: Vec<Value>,
    pub deployments: deployments::Deployments,
    /// The bodies that are served at the `Location` of each `Reply::Later`.
    results: Vec<Value>,
    pub newest_image: String,
    /// The suffix that AKS's SecurityPatch channel adds to the image label of an upgraded Node.
    pub security_patch: &'static str,
    pub observer: Observer,
    /// Operations stay in progress while this is set.
    pub stalled: bool,
    /// If set, the next operation ends with this status and error, and its `finish` does not run.
    pub next_failure: Option<(&'static str, Value)>,
    pub calls: Vec<Call>,
    pub logins: Vec<String>,
    script: Option<Script>,
    operations: Vec<Operation>,
    /// When each client may call each throttled path again.
    embargoes: BTreeMap<String, Instant>,
    serial: u32,
    capacities: Vec<usize>,
}

struct Operation {
    set: String,
    due: Option<Instant>,
    finish: Option<Finish>,
    /// `None` while the operation is running.
    result: Option<Value>,
    next_poll: Instant,
}

impl State {
    pub fn set(&mut self, name: &str) -> &mut Set {
        self.sets.iter_mut().find(|set| set.name().eq_ignore_ascii_case(name)).unwrap()
    }
}

impl Arm {
    pub fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock().unwrap();
        state.finish_operations();
        state
    }

    pub fn script(&self, script: impl FnMut(&Call) -> Reply + Send + 'static) {
        self.state().script = Some(Box::new(script));
    }

    pub fn begin_observing(&self) {
        let mut state = self.state();
        state.observer.found =
            state.sets.iter().flat_map(|set| &set.vms).map(|vm| vm.vm_id.clone()).collect();
        state.observer.destroyed.clear();
        state.capacities = state.sets.iter().map(Set::capacity).collect();
    }

    /// Adds a scale set as kOps would create it. `patch` is merged into its resource.
    pub fn add_set(&self, name: &str, size: usize, patch: Value) {
        let image = json!({"publisher": "Canonical", "offer": "ubuntu", "sku": "server", "version": "24.04.1"});
        let mut resource = json!({
            "name": name, "location": "westeurope", "sku": {"name": "Standard_D4s_v5"},
            "tags": {"KubernetesCluster": CLUSTER, "kops.k8s.io_instancegroup": name, "k8s.io_role_node": "1"},
            "properties": {
                "orchestrationMode": "Uniform", "upgradePolicy": {"mode": "Manual"}, "overprovision": false,
                "virtualMachineProfile": {"storageProfile": {"imageReference": image}},
            },
        });
        compute::merge(&mut resource, &patch);
        let mut state = self.state();
        state.sets.push(Set::new(resource));
        state.grow(name, size, "Succeeded");
    }
}

impl Backend for Arm {
    async fn start(_: &Path) -> Arc<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let state = State { newest_image: "24.04.1".to_owned(), ..State::default() };
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let arm = Arc::new(Self {
            origin,
            kubelets: Kubelets::default(),
            page_size: AtomicUsize::new(2),
            state: Mutex::new(state),
            kube: OnceLock::new(),
        });
        let router = Router::new().fallback(server::serve).with_state(Arc::downgrade(&arm));
        tokio::spawn(async { axum::serve(listener, router).await });
        arm
    }

    fn observe(&self, kube: Kube) {
        self.kube.get_or_init(|| kube);
    }

    fn hosts(&self) -> BTreeMap<String, Host> {
        let state = self.state();
        let hosts = state
            .sets
            .iter()
            .flat_map(|set| set.vms.iter().map(|vm| (set.node_name(vm), set.host(vm))));
        self.kubelets.report(hosts.collect())
    }

    fn sample(&self, nodes: &[Value], pods: &[Value]) {
        let mut state = self.state();
        let machines = state.sets.iter().flat_map(|set| &set.vms).filter(|vm| !vm.is_spare).count();
        state.observer.sample(nodes, pods, machines);
    }

    async fn outdate(&self) {
        let mut state = self.state();
        state.newest_image = "24.04.2".to_owned();
        let pinned = |set: &&mut Set| set.image()["version"] != "latest" && set.pool().is_none();
        for set in state.sets.iter_mut().filter(pinned) {
            set.patch(&json!({"properties": {"virtualMachineProfile": {"storageProfile": {"imageReference": {"version": "24.04.2"}}}}}));
        }
        drop(state);
        self.begin_observing();
    }

    fn rollcage(&self, home: &Path, arguments: &str) -> Rollcage {
        Rollcage::new(home, &format!("{arguments} --arm-endpoint={}", self.origin))
            .env("AZURE_AUTHORITY_HOST", &self.origin)
            .env("AZURE_TENANT_ID", "tenant")
            .env("AZURE_CLIENT_ID", "client")
            .env("AZURE_CLIENT_SECRET", "secret-of-azure")
    }

    fn writes(&self) -> Vec<String> {
        self.state().calls.iter().filter(|call| call.is_write()).map(ToString::to_string).collect()
    }

    fn assert_every_machine_replaced_once(&self) {
        self.state().observer.assert_each_destroyed_once();
    }

    async fn assert_as_found(&self) {
        let state = self.state();
        state.observer.assert_no_breach();
        assert_eq!(state.sets.iter().map(Set::capacity).collect::<Vec<_>>(), state.capacities);
    }
}
