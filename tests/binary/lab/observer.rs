//! Checks the safety invariants from outside rollcage, by looking at the cloud and the cluster.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::Kube;

/// A test puts this label on a pod that may still run when its machine is destroyed.
pub const MAY_STAY: &str = "lab/may-stay";

pub struct Observer {
    /// The machines before the roll. Nothing is sampled until they are known.
    pub found: Vec<String>,
    pub surge: usize,
    pub unavailable: usize,
    pub destroyed: Vec<String>,
    breaches: BTreeSet<String>,
}

impl Default for Observer {
    fn default() -> Self {
        Self {
            found: Vec::new(),
            surge: 1,
            unavailable: 0,
            destroyed: Vec::new(),
            breaches: BTreeSet::new(),
        }
    }
}

pub fn is_ready(object: &Value) -> bool {
    let conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    object["metadata"]["deletionTimestamp"].is_null()
        && conditions.into_iter().any(|each| each["type"] == "Ready" && each["status"] == "True")
}

/// Returns true if the cluster copy has a write to AWS or Azure that is recorded and has no outcome yet.
pub async fn is_announced(kube: &Kube) -> bool {
    let maps = kube.list("namespaces/rollcage/configmaps").await;
    let is_about_to_write = |step: &str| {
        let status = &serde_json::from_str::<Value>(step).unwrap()["status"];
        let message = status["message"].as_str().unwrap();
        status["attempt"].is_object()
            && (message.starts_with("submitting") || message.starts_with("sending"))
    };
    if maps.iter().filter_map(|map| map["data"]["step"].as_str()).any(is_about_to_write) {
        return true;
    }
    open_change_in(&maps).is_some()
}

/// Returns a group's last write to AWS or Azure in the cluster copy of a roll, if it has no outcome yet.
pub async fn open_change(kube: &Kube) -> Option<Value> {
    open_change_in(&kube.list("namespaces/rollcage/configmaps").await)
}

fn open_change_in(maps: &[Value]) -> Option<Value> {
    let journal: String = maps.iter().filter_map(|map| map["data"]["journal"].as_str()).collect();
    let journal = journal.rsplit(r#""event":"started""#).next().unwrap();
    // Groups that roll at the same time write at the same time, so each has its own last write.
    let mut last_writes = BTreeMap::new();
    for line in journal.lines().filter(|line| line.contains(r#""event":"intended""#)) {
        let record = serde_json::from_str::<Value>(line).unwrap()["record"].take();
        let effect = &record["effect"];
        if effect["on"] == "cloud" && effect["group"]["backend"] != "karpenter" {
            last_writes.insert(effect["group"]["id"].to_string(), record);
        }
    }
    let is_open = |record: &Value| !journal.contains(&format!(r#""intent":{},"#, record["seq"]));
    last_writes.into_values().find(is_open).map(|record| record["effect"]["change"].clone())
}

/// The pods of a Node that a drain has to move.
pub async fn movable_pods(kube: &Kube, node: &str) -> Vec<Value> {
    let mut pods = kube.list(&format!("pods?fieldSelector=spec.nodeName%3D{node}")).await;
    pods.retain(|pod| {
        pod["metadata"]["ownerReferences"][0]["kind"] != "DaemonSet"
            && pod["status"]["phase"] != "Succeeded"
            && pod["metadata"]["labels"][MAY_STAY].is_null()
    });
    pods
}

/// Returns true if the Node is cordoned and has no pods to move, or does not exist.
pub async fn is_empty(kube: &Kube, node: &str) -> bool {
    let Ok(found) = kube.send("GET", &format!("api/v1/nodes/{node}"), Value::Null).await else {
        return kube.list("nodes").await.iter().all(|each| each["metadata"]["name"] != node);
    };
    found["spec"]["unschedulable"] == true && movable_pods(kube, node).await.is_empty()
}

impl Observer {
    pub fn check(&mut self, holds: bool, breach: impl Into<String>) {
        if !holds {
            self.breaches.insert(breach.into());
        }
    }

    pub fn sample(&mut self, nodes: &[Value], pods: &[Value], machines: usize) {
        if self.found.is_empty() {
            return;
        }
        let wanted = self.found.len();
        let cordoned = nodes.iter().filter(|node| node["spec"]["unschedulable"] == true).count();
        let web =
            pods.iter().filter(|pod| pod["metadata"]["labels"]["app"] == "web" && is_ready(pod));
        self.check(
            nodes.len() - cordoned >= wanted.saturating_sub(self.unavailable),
            "too few nodes were in service",
        );
        self.check(cordoned <= self.surge.max(1), "too many nodes were cordoned at once");
        self.check(web.count() >= 3, "the PDB of web was violated");
        self.check(machines <= wanted + self.surge, "the surge was exceeded");
    }

    pub fn assert_no_breach(&self) {
        assert_eq!(self.breaches, BTreeSet::new());
    }

    pub fn assert_each_destroyed_once(&self) {
        let (mut old, mut destroyed) = (self.found.clone(), self.destroyed.clone());
        old.sort();
        destroyed.sort();
        assert_eq!(destroyed, old);
    }
}
