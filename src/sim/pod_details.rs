//! The container, YAML and log of a simulated pod.

use jiff::SignedDuration;
use serde_json::json;

use super::state::State;
use crate::fleet::{
    Container, ContainerState, Fault, FaultKind, LogSource, ObjectName, Pod, PodDescription,
};

pub const LOG_EVERY: SignedDuration = SignedDuration::from_secs(5);
const CONTAINER: &str = "app";

impl State {
    fn pod_named(&self, name: &ObjectName) -> Option<&Pod> {
        self.pods.values().map(|each| &each.pod).find(|pod| pod.name == *name)
    }

    pub fn describe_pod(&self, name: &ObjectName) -> Option<PodDescription> {
        let pod = self.pod_named(name)?;
        let image =
            format!("example.com/{}:1.0", pod.owner.as_ref().map_or(name, |owner| &owner.name));
        let phase = format!("{:?}", pod.phase);
        let object = json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": name.name, "namespace": name.namespace, "uid": pod.uid, "labels": pod.labels},
            "spec": {"nodeName": pod.node, "containers": [{"name": CONTAINER, "image": image}]},
            "status": {"phase": phase},
        });
        let state = match pod.ready {
            true => ContainerState::Running { is_ready: true, since: pod.since },
            false => {
                ContainerState::Waiting { reason: pod.why_unready().to_owned(), message: None }
            }
        };
        Some(PodDescription {
            uid: pod.uid.clone(),
            node: pod.node.clone(),
            phase,
            address: None,
            created: pod.created,
            containers: vec![Container {
                name: CONTAINER.to_owned(),
                image,
                state,
                ..Container::default()
            }],
            yaml: serde_saphyr::to_string(&object)
                .unwrap_or_default()
                .lines()
                .map(String::from)
                .collect(),
        })
    }

    /// The line that the pod writes now.
    pub fn log_line(&self, source: &LogSource) -> Result<String, Fault> {
        let pod = self
            .pod_named(&source.pod)
            .ok_or_else(|| Fault::new(FaultKind::NotFound, "the pod is gone"))?;
        let words = match () {
            () if source.previous => {
                return Err(Fault::new(FaultKind::NotFound, "the container has not restarted"));
            }
            () if pod.deleting => "received SIGTERM, finishing the open requests",
            () if pod.ready => "GET /healthz 200",
            () => "starting",
        };
        Ok(format!("{} simulated: {words}", self.now.strftime("%FT%TZ")))
    }
}
