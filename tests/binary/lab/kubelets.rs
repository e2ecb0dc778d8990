//! Fake kubelets and a fake cloud controller, for the lab that runs no containers.

use std::{
    collections::BTreeMap,
    sync::{Mutex, Weak},
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use super::{Backend, Kube, arm::merge};

const BOOT: Duration = Duration::from_millis(600);
/// How long the Node of a terminated machine still shows Ready.
const LINGER: Duration = Duration::from_secs(8);
/// A pod with this annotation takes that many seconds to turn Ready.
const SLOW_START: &str = "lab/start-seconds";

/// A machine, as its kubelet would report it.
#[derive(Default)]
pub struct Host {
    /// The instance ID or `vmId`.
    pub machine: String,
    /// The cloud's name for its group.
    pub group: String,
    pub address: Option<String>,
    pub provider_id: String,
    /// The boot ID. `None` while the machine is down.
    pub boot: Option<String>,
    pub version: String,
    pub labels: BTreeMap<String, String>,
    /// A patch that is merged into the Node when the machine registers it.
    pub patch: Option<Value>,
}

/// The machines, by the name of their Node.
pub type Hosts = BTreeMap<String, Host>;
type Edit = Box<dyn Fn(&mut Hosts) + Send>;

/// Lets a test change what the kubelets report. It does not affect Nodes that have already
/// registered.
#[derive(Default)]
pub struct Kubelets(Mutex<Option<Edit>>);

impl Kubelets {
    pub fn script(&self, edit: impl Fn(&mut Hosts) + Send + 'static) {
        *self.0.lock().unwrap() = Some(Box::new(edit));
    }

    /// Lets only these machines register a Node.
    pub fn start_only_on(&self, machines: Vec<String>) {
        self.script(move |hosts| {
            let others = hosts.values_mut().filter(|host| !machines.contains(&host.machine));
            others.for_each(|host| host.boot = None);
        });
    }

    pub fn reset(&self) {
        *self.0.lock().unwrap() = None;
    }

    pub(super) fn report(&self, mut hosts: Hosts) -> Hosts {
        if let Some(edit) = &*self.0.lock().unwrap() {
            edit(&mut hosts);
        }
        hosts
    }
}

/// When each machine began to boot, or each pod began to start. A machine's time becomes `None`
/// once its Node is registered.
type Boots = BTreeMap<String, Option<Instant>>;

pub async fn run(kube: Kube, cloud: Weak<impl Backend>) {
    let (mut boots, mut died) = (BTreeMap::new(), BTreeMap::new());
    while let Some(cloud) = cloud.upgrade() {
        // Ignore errors, because some tests stop the API server.
        let _ = tend(&kube, &*cloud, &mut boots, &mut died).await;
        drop(cloud);
        tokio::time::sleep(Duration::from_millis(150)).await;
    }
}

async fn register(kube: &Kube, name: &str, host: &Host, exists: bool) -> kube::Result<()> {
    let (room, mut labels) =
        (json!({"cpu": "4", "memory": "16Gi", "pods": "110"}), host.labels.clone());
    labels.entry("topology.kubernetes.io/zone".to_owned()).or_insert("westeurope-1".to_owned());
    labels.insert("kubernetes.io/os".to_owned(), "linux".to_owned());
    labels.insert("kubernetes.io/hostname".to_owned(), name.to_owned());
    let mut node = json!({
        "metadata": {"name": name, "labels": labels},
        "spec": {"providerID": host.provider_id},
        "status": {
            "capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}],
            "nodeInfo": {"bootID": host.boot, "kubeletVersion": host.version},
        },
    });
    if let Some(address) = &host.address {
        node["status"]["addresses"] = json!([{"type": "InternalIP", "address": address}]);
    }
    if let Some(patch) = &host.patch {
        merge(&mut node, patch);
    }
    match exists {
        true => kube.send("PATCH", &format!("api/v1/nodes/{name}/status"), node).await.map(drop),
        false => kube.send("POST", "api/v1/nodes", node).await.map(drop),
    }
}

async fn tend(
    kube: &Kube,
    cloud: &impl Backend,
    boots: &mut Boots,
    died: &mut BTreeMap<String, Instant>,
) -> kube::Result<()> {
    let (nodes, pods) = (kube.try_list("nodes").await?, kube.try_list("pods").await?);
    cloud.sample(&nodes, &pods);
    let hosts = cloud.hosts();
    let has_node = |name: &str| nodes.iter().any(|node| node["metadata"]["name"] == name);
    for (name, host) in &hosts {
        let Some(boot) = &host.boot else { continue };
        let booting = boots.entry(boot.clone()).or_insert(Some(Instant::now()));
        if booting.is_some_and(|since| since.elapsed() > BOOT) {
            register(kube, name, host, has_node(name)).await?;
            *booting = None;
        }
    }
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    for node in &nodes {
        let (name, uid) = (text(&node["metadata"]["name"]), text(&node["metadata"]["uid"]));
        if !hosts.contains_key(&name)
            && died.entry(uid).or_insert(Instant::now()).elapsed() > LINGER
        {
            kube.send("DELETE", &format!("api/v1/nodes/{name}"), Value::Null).await?;
        }
    }
    for pod in pods.iter().filter(|pod| pod["spec"]["nodeName"].is_string()) {
        let path = format!(
            "api/v1/namespaces/{}/pods/{}",
            text(&pod["metadata"]["namespace"]),
            text(&pod["metadata"]["name"])
        );
        let home = text(&pod["spec"]["nodeName"]);
        let orphaned = !has_node(&home) && !hosts.contains_key(&home);
        if pod["metadata"]["deletionTimestamp"].is_string() || orphaned {
            if pod["status"]["phase"] != "Succeeded" {
                kube.send(
                    "PATCH",
                    &format!("{path}/status"),
                    json!({"status": {"phase": "Failed"}}),
                )
                .await?;
            }
            kube.send(
                "DELETE",
                &path,
                json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}),
            )
            .await?;
        } else if pod["status"]["phase"] == "Pending" {
            let delay = text(&pod["metadata"]["annotations"][SLOW_START]).parse().unwrap_or(0);
            let started =
                boots.entry(text(&pod["metadata"]["uid"])).or_insert(Some(Instant::now()));
            if started.is_some_and(|since| since.elapsed().as_secs() >= delay) {
                kube.send("PATCH", &format!("{path}/status"), json!({"status": status_of(None)}))
                    .await?;
            }
        }
    }
    Ok(())
}

pub fn status_of(ailment: Option<&str>) -> Value {
    let state =
        ailment.map_or(json!({"running": {}}), |reason| json!({"waiting": {"reason": reason}}));
    json!({
        "phase": "Running",
        "conditions": [{"type": "Ready", "status": if ailment.is_none() { "True" } else { "False" }}],
        "containerStatuses": [{"name": "c", "ready": ailment.is_none(), "state": state, "image": "none", "imageID": "", "restartCount": 0}],
    })
}
