//! Starts a machine for each running instance, and kills it when the instance is gone.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicUsize, Ordering},
};

use super::super::{kubelets::Host, metal::OLD, process::Server};

/// An image with static busybox. Every machine has it, and no registry is reachable for other
/// images.
pub const IMAGE: &str = "lab.invalid/busybox:1";
/// Machine N has the address N + 1 in the bridge's /24.
const MOST_MACHINES: usize = 253;

struct Machine {
    folder: PathBuf,
    _process: Server,
}

pub struct Machines {
    pub folder: PathBuf,
    kubeconfig: PathBuf,
    /// The running machines, by the name of their Node.
    running: BTreeMap<String, Machine>,
}

impl Machines {
    /// The files stay in `parent`, because `tests/closed-network` reads the logs to clean up.
    pub fn new(parent: &Path, kubeconfig: PathBuf) -> Self {
        let folder = tempfile::Builder::new().prefix("machines").tempdir_in(parent).unwrap().keep();
        fs::write(folder.join("boot"), include_str!("boot")).unwrap();
        let built = Command::new("bash")
            .args(["-c", include_str!("build-image"), "build-image", IMAGE])
            .current_dir(&folder)
            .output()
            .unwrap();
        assert!(built.status.success(), "the image was not built: {built:?}");
        Self { folder, kubeconfig, running: BTreeMap::new() }
    }

    pub fn names(&self) -> Vec<String> {
        self.running.keys().cloned().collect()
    }

    pub fn follow(&mut self, hosts: &BTreeMap<String, Host>) {
        self.running.retain(|name, _| hosts.contains_key(name));
        for (name, host) in hosts {
            if !self.running.contains_key(name) {
                self.running.insert(name.clone(), self.boot(name, host));
            }
        }
    }

    fn boot(&self, name: &str, host: &Host) -> Machine {
        // Numbers are never reused, because the route to a dead machine's pods stays.
        static NEXT: AtomicUsize = AtomicUsize::new(1);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        assert!(number <= MOST_MACHINES, "the closed network has no address left");
        let folder = self.folder.join(name);
        fs::create_dir(&folder).unwrap();
        if host.version == OLD {
            let old = std::env::var_os("ROLLCAGE_OLD_KUBELET").expect("use tests/run");
            std::os::unix::fs::symlink(old, folder.join("kubelet")).unwrap();
        }
        let labels: Vec<_> =
            host.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let command = format!(
            "bash ../boot {number} {name} {} {} {IMAGE} ../image.tar {}",
            if host.provider_id.is_empty() { "none" } else { &host.provider_id },
            self.kubeconfig.display(),
            labels.join(",")
        );
        Machine { _process: Server::start(&folder, &command), folder }
    }

    /// Prints the end of each running machine's logs, because the files are deleted after the test.
    pub fn print_logs(&self) {
        for (name, machine) in &self.running {
            for program in ["bash", "containerd", "kubelet", "kube-proxy"] {
                let log = fs::read_to_string(machine.folder.join(format!("{program}.log")));
                let log = log.unwrap_or_default();
                let lines: Vec<_> = log.lines().collect();
                let last = lines[lines.len().saturating_sub(8)..].join("\n");
                eprintln!("--- {program} on {name}\n{last}");
            }
        }
    }
}
