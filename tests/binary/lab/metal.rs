//! Machines with no cloud. Each is a file, so that a label group's command can change it.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use serde_json::Value;

use super::{Backend, Kube, Lab, Rollcage, eventually, kubelets::Host};

pub const OLD: &str = "v1.33.5";
pub const NEW: &str = "v1.34.1";
/// A script that reboots its machine into the new version.
pub const UPGRADE: &str = "reboot v1.34.1";

/// Every command starts with this. `reboot VERSION` gives the machine a new boot ID.
const PRELUDE: &str = r#"echo "$ROLLCAGE_NODE" >>commands-run
reboot() { echo "$ROLLCAGE_NODE-$$ $1" >"next-$$" && mv "next-$$" "metal/$ROLLCAGE_NODE"; }
"#;

pub struct Metal {
    folder: PathBuf,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    boots: BTreeMap<String, Option<String>>,
    breaches: Vec<String>,
    most_cordoned: usize,
}

impl Metal {
    /// Starts the machine, or reboots it. One whose name starts with `server` is a control-plane Node.
    pub fn boot(&self, name: &str, version: &str) {
        let next = self.folder.join("next");
        fs::write(&next, format!("{name}-{} {version}", fastrand::u32(..))).unwrap();
        fs::rename(next, self.folder.join("metal").join(name)).unwrap();
    }

    /// The Node of each command that has started, in order.
    pub fn commands_run(&self) -> Vec<String> {
        let text = fs::read_to_string(self.folder.join("commands-run")).unwrap_or_default();
        text.lines().map(String::from).collect()
    }

    pub fn most_cordoned(&self) -> usize {
        self.seen.lock().unwrap().most_cordoned
    }

    /// Defines the label group `metal`, whose command is this shell script. `keys` are its other keys.
    pub fn define_group(&self, keys: &str, script: &str) {
        fs::write(self.folder.join("update.sh"), format!("{PRELUDE}{script}\n")).unwrap();
        let group = format!("{{selector: rack=a, run: [sh, update.sh], {keys}}}");
        self.write_settings(&format!("groups:\n  metal: {group}\n"));
    }

    pub fn write_settings(&self, text: &str) {
        fs::write(self.folder.join("settings.yaml"), text).unwrap();
    }
}

impl Backend for Metal {
    async fn start(folder: &Path) -> Arc<Self> {
        fs::create_dir(folder.join("metal")).unwrap();
        let metal = Self { folder: folder.to_owned(), seen: Mutex::default() };
        metal.write_settings("{}");
        Arc::new(metal)
    }

    fn observe(&self, _: Kube) {}

    fn hosts(&self) -> BTreeMap<String, Host> {
        let host = |file: fs::DirEntry| {
            let (name, text) =
                (file.file_name().into_string().ok()?, fs::read_to_string(file.path()).ok()?);
            let (boot, version) = text.trim().split_once(' ')?;
            let mut labels = BTreeMap::from([("rack".to_owned(), "a".to_owned())]);
            if name.starts_with("server") {
                labels
                    .insert("node-role.kubernetes.io/control-plane".to_owned(), "true".to_owned());
            }
            Some((
                name,
                Host {
                    boot: Some(boot.to_owned()),
                    version: version.to_owned(),
                    labels,
                    ..Host::default()
                },
            ))
        };
        let files = fs::read_dir(self.folder.join("metal")).into_iter().flatten().flatten();
        files.filter_map(host).collect()
    }

    fn sample(&self, nodes: &[Value], pods: &[Value]) {
        let mut seen = self.seen.lock().unwrap();
        let cordoned = nodes.iter().filter(|node| node["spec"]["unschedulable"] == true);
        seen.most_cordoned = seen.most_cordoned.max(cordoned.count());
        for (name, host) in self.hosts() {
            let before = seen.boots.insert(name.clone(), host.boot.clone());
            let is_here = |pod: &Value| {
                pod["spec"]["nodeName"] == name && pod["metadata"]["labels"]["app"] == "web"
            };
            if before.is_some_and(|boot| boot != host.boot) && pods.iter().any(is_here) {
                seen.breaches.push(format!("{name} was rebooted with a web pod on it"));
            }
        }
    }

    async fn outdate(&self) {
        self.define_group(&format!("goal: {{kubeletVersion: {NEW}}}"), UPGRADE);
    }

    fn rollcage(&self, home: &Path, arguments: &str) -> Rollcage {
        let settings = self.folder.join("settings.yaml");
        Rollcage::new(home, &format!("{arguments} --config={}", settings.display()))
    }

    fn writes(&self) -> Vec<String> {
        self.commands_run()
    }

    fn assert_every_machine_replaced_once(&self) {
        let mut run = self.commands_run();
        run.sort();
        assert_eq!(run, self.hosts().into_keys().collect::<Vec<_>>());
    }

    async fn assert_as_found(&self) {
        assert_eq!(self.seen.lock().unwrap().breaches, [""; 0]);
    }
}

impl Lab<Metal> {
    /// These machines on the old version, with the lab's usual workloads and no label group.
    pub async fn with_machines(names: &[&str]) -> Self {
        let lab = Self::start().await;
        names.iter().for_each(|name| lab.cloud.boot(name, OLD));
        lab.add_workloads(names.len() as u32).await;
        lab
    }
}

impl<C: Backend> Lab<C> {
    pub async fn node(&self, name: &str) -> Value {
        self.kube.get(&format!("api/v1/nodes/{name}")).await
    }

    pub async fn patch_node(&self, name: &str, patch: Value) {
        let part = if patch["status"].is_null() { "" } else { "/status" };
        self.kube.patch(&format!("api/v1/nodes/{name}{part}"), patch).await;
    }

    pub async fn cordoned(&self) -> Vec<String> {
        let mut nodes = self.kube.list("nodes").await;
        nodes.retain(|node| node["spec"]["unschedulable"] == true);
        nodes.iter().map(|node| node["metadata"]["name"].as_str().unwrap().to_owned()).collect()
    }

    pub async fn await_cordon(&self, name: &str) {
        eventually("the Node is cordoned", async || {
            self.node(name).await["spec"]["unschedulable"] == true
        })
        .await;
    }
}
