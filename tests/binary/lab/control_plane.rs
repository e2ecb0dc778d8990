//! etcd, the API server, the controller manager and the scheduler.

use std::{
    fs,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};

use super::{
    eventually,
    process::{Server, free_port},
};

const USERS: [(&str, &str); 5] = [
    ("admin", "system:masters"),
    ("driver", "rollcage-drivers"),
    ("partner", "rollcage-drivers"),
    ("watcher", "rollcage-watchers"),
    ("nobody", "none"),
];
const AUDIT_POLICY: &str = "apiVersion: audit.k8s.io/v1\nkind: Policy\nomitStages: [RequestReceived]\nrules: [
    {level: Metadata, users: [driver, partner, watcher, nobody], verbs: [create, update, patch, delete, deletecollection]}]";

/// The kind of nodes that a control plane serves.
#[derive(Clone, Copy)]
pub enum Nodes {
    /// Fake kubelets. The API server listens on loopback.
    StandIns,
    /// Real kubelets. The API server listens on the bridge of the closed network.
    Real { bridge: Ipv4Addr },
}

pub struct ControlPlane {
    folder: PathBuf,
    address: Ipv4Addr,
    pub port: u16,
    api_command: String,
    controllers: Vec<Server>,
    api_server: Option<Server>,
    _etcd: Server,
}

impl ControlPlane {
    pub async fn start(folder: &Path) -> Self {
        Self::start_for(folder, Nodes::StandIns).await
    }

    pub async fn start_for(folder: &Path, nodes: Nodes) -> Self {
        let (address, api_flags, more_controllers) = match nodes {
            Nodes::StandIns => (
                Ipv4Addr::LOCALHOST,
                "--endpoint-reconciler-type=none --disable-admission-plugins=TaintNodesByCondition,ServiceAccount",
                "",
            ),
            Nodes::Real { bridge } => (
                bridge,
                "--disable-admission-plugins=ServiceAccount --kubelet-preferred-address-types=InternalIP",
                ",nodelifecycle,podgc,endpointslice",
            ),
        };
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let (client, peer, port) = (free_port(), free_port(), free_port());
        let (etcd, peer) =
            (format!("http://127.0.0.1:{client}"), format!("http://127.0.0.1:{peer}"));
        let _etcd = Server::start(
            folder,
            &format!(
                "etcd --data-dir=etcd --unsafe-no-fsync --quota-backend-bytes=8000000000 --listen-client-urls={etcd} --advertise-client-urls={etcd}
                 --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
            ),
        );
        assert!(
            Command::new("openssl")
                .args(["genrsa", "-out", "sa.key", "2048"])
                .current_dir(folder)
                .output()
                .unwrap()
                .status
                .success()
        );
        fs::write(
            folder.join("tokens.csv"),
            USERS.map(|(user, group)| format!("secret-of-{user},{user},{user},{group}\n")).concat(),
        )
        .unwrap();
        fs::write(folder.join("audit.yaml"), AUDIT_POLICY).unwrap();
        let api_command = format!(
            "kube-apiserver --etcd-servers={etcd} --bind-address={address} --advertise-address={address} --secure-port={port}
             --cert-dir=certs --token-auth-file=tokens.csv --authorization-mode=RBAC
             --service-account-key-file=sa.key --service-account-signing-key-file=sa.key --service-account-issuer=lab
             --service-cluster-ip-range=10.96.0.0/24 {api_flags}
             --audit-policy-file=audit.yaml --audit-log-path=audit.log"
        );
        let mut plane = Self {
            folder: folder.to_owned(),
            address,
            port,
            api_command,
            controllers: Vec::new(),
            api_server: None,
            _etcd,
        };
        for (user, _) in USERS {
            plane.write_kubeconfig(user, json!({"token": format!("secret-of-{user}")}));
        }
        plane.start_api_server().await;
        let common = "--kubeconfig=admin.kubeconfig --leader-elect=false --secure-port=0";
        let controllers = "deployment,replicaset,daemonset,statefulset,job,disruption,horizontalpodautoscaling,resourcequota";
        plane.controllers = vec![
            Server::start(
                folder,
                &format!(
                    "kube-controller-manager {common} --controllers={controllers}{more_controllers}"
                ),
            ),
            Server::start(folder, &format!("kube-scheduler {common}")),
        ];
        plane
    }

    pub async fn start_api_server(&mut self) {
        let mut server = Server::start(&self.folder, &self.api_command);
        let kube = self.admin();
        let ready =
            || kube.client.request_text(http::Request::get("/readyz").body(Vec::new()).unwrap());
        eventually("the API server is ready", async || {
            // It exits if its start-up is too slow, which happens on a busy computer.
            if server.has_exited() {
                let log = fs::read_to_string(self.folder.join("kube-apiserver.log")).unwrap();
                eprintln!(
                    "the API server exited while starting: {}",
                    log.lines().last().unwrap_or_default()
                );
                server = Server::start(&self.folder, &self.api_command);
            }
            ready().await.is_ok()
        })
        .await;
        self.api_server = Some(server);
    }

    /// Stops the controller manager and the scheduler, for tests that create thousands of objects
    /// and need nothing to act on them.
    pub fn stop_controllers(&mut self) {
        self.controllers.clear();
    }

    pub fn stop_api_server(&mut self) {
        self.api_server = None;
    }

    fn url(&self) -> String {
        format!("https://{}:{}", self.address, self.port)
    }

    pub fn kubeconfig(&self, user: &str) -> PathBuf {
        self.folder.join(format!("{user}.kubeconfig"))
    }

    pub fn write_kubeconfig(&self, user: &str, login: Value) {
        let cluster = json!({"server": self.url(), "certificate-authority": self.folder.join("certs/apiserver.crt")});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": user, "user": login}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": user}}],
        });
        fs::write(self.kubeconfig(user), config.to_string()).unwrap();
    }

    pub fn admin(&self) -> Kube {
        let mut config = kube::Config::new(self.url().parse().unwrap());
        (config.accept_invalid_certs, config.default_retry) = (true, false);
        config.auth_info.token = Some("secret-of-admin".to_owned().into());
        Kube { client: config.try_into().unwrap() }
    }

    /// Returns the write requests in the audit log, each as `user verb path`.
    pub fn writes(&self) -> Vec<String> {
        let log = fs::read_to_string(self.folder.join("audit.log")).unwrap_or_default();
        let events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        events
            .map(|event| {
                format!("{} {} {}", event["user"]["username"], event["verb"], event["requestURI"])
                    .replace('"', "")
            })
            .collect()
    }
}

/// A client for the API server that sends and receives plain JSON.
#[derive(Clone)]
pub struct Kube {
    pub client: kube::Client,
}

impl Kube {
    pub async fn send(&self, method: &str, path: &str, body: Value) -> kube::Result<Value> {
        let kind =
            if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = http::Request::builder()
            .method(method)
            .uri(format!("/{path}"))
            .header("content-type", kind);
        self.client.request(request.body(body).unwrap()).await
    }

    pub async fn get(&self, path: &str) -> Value {
        self.send("GET", path, Value::Null).await.unwrap()
    }

    pub async fn try_list(&self, core_path: &str) -> kube::Result<Vec<Value>> {
        Ok(self.send("GET", &format!("api/v1/{core_path}"), Value::Null).await?["items"]
            .as_array()
            .unwrap()
            .clone())
    }

    pub async fn list(&self, core_path: &str) -> Vec<Value> {
        self.try_list(core_path).await.unwrap()
    }

    pub async fn patch(&self, path: &str, patch: Value) {
        self.send("PATCH", path, patch).await.unwrap();
    }

    pub async fn create(&self, object: Value) {
        let (version, kind) =
            (object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap());
        let root = if version == "v1" { "api" } else { "apis" };
        let scope = match kind {
            "Namespace"
            | "ClusterRole"
            | "ClusterRoleBinding"
            | "VolumeAttachment"
            | "PersistentVolume"
            | "PriorityClass"
            | "NodePool"
            | "NodeClaim"
            | "TestNodeClass"
            | "ValidatingAdmissionPolicy"
            | "ValidatingAdmissionPolicyBinding" => String::new(),
            _ => format!(
                "namespaces/{}/",
                object["metadata"]["namespace"].as_str().unwrap_or("default")
            ),
        };
        let plural =
            format!("{}s", kind.to_lowercase()).replace("sss", "sses").replace("ys", "ies");
        let path = format!("{root}/{version}/{scope}{plural}?fieldValidation=Strict");
        self.send("POST", &path, object).await.unwrap();
    }

    pub async fn apply(&self, yaml: &str) {
        for object in serde_saphyr::from_multiple::<Value>(yaml).unwrap() {
            self.create(object).await;
        }
    }
}
