//! Workloads that really run, made from the lab's one image.

use serde_json::{Value, json};

pub use super::machines::IMAGE;
use super::{
    super::{Backend, Kube, eventually, workloads::App},
    RealLab,
};

const HTTP_PORT: u16 = 8080;

/// A container that runs a shell script, and exits at SIGTERM.
pub fn container(script: &str) -> Value {
    // Process 1 ignores a signal that it has no handler for.
    let script = format!("trap 'exit 0' TERM; ({script}) & wait $!");
    json!({"name": "c", "image": IMAGE, "imagePullPolicy": "Never", "command": ["sh", "-c", script]})
}

/// A Deployment of web servers, spread over the nodes. Each answers with the name of its Node.
/// A pod answers only `start_seconds` after it has started.
pub fn web_server(name: &str, replicas: usize, start_seconds: u32) -> App {
    let mut server = container(&format!(
        "sleep {start_seconds} && echo $NODE >/tmp/index.html && httpd -f -p {HTTP_PORT} -h /tmp"
    ));
    server["env"] =
        json!([{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}]);
    server["readinessProbe"] =
        json!({"httpGet": {"port": HTTP_PORT}, "periodSeconds": 1, "timeoutSeconds": 5});
    // The pod has to serve until every kube-proxy has stopped sending it requests.
    server["lifecycle"] = json!({"preStop": {"sleep": {"seconds": 3}}});
    let spread = json!({
        "maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": {"app": name}},
    });
    App::new(name, replicas)
        .template(json!({"spec": {"containers": [server], "topologySpreadConstraints": [spread]}}))
}

impl<C: Backend> RealLab<C> {
    /// Creates a NodePort Service for a `web_server`, and returns the port.
    pub async fn expose(&self, app: &str) -> u16 {
        let spec =
            json!({"type": "NodePort", "selector": {"app": app}, "ports": [{"port": HTTP_PORT}]});
        let service =
            json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": app}, "spec": spec});
        self.kube.create(service).await;
        let service = self.kube.get(&format!("api/v1/namespaces/default/services/{app}")).await;
        serde_json::from_value(service["spec"]["ports"][0]["nodePort"].clone()).unwrap()
    }

    /// Adds the workloads that the observer expects: the DaemonSet `agent`, and four `web` pods
    /// with a PDB of `minAvailable: 3`. Returns the NodePort of `web` once all of them are Ready.
    pub async fn add_web(&self) -> u16 {
        let labels = json!({"app": "agent"});
        let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [container("sleep 2147483647")]}});
        let spec = json!({"selector": {"matchLabels": labels}, "template": pod});
        self.kube.create(json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "agent"}, "spec": spec})).await;
        web_server("web", 4, 0).budget(json!({"minAvailable": 3})).create(&self.kube).await;
        let port = self.expose("web").await;
        eventually("the workloads run", async || {
            self.kube.get(&Kube::budget_path("web")).await["status"]["disruptionsAllowed"] == 1
                && self.kube.ready_pods("agent").await.len() == self.machines().len()
        })
        .await;
        port
    }
}
