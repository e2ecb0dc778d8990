//! The invariants, checked from the cloud's and the cluster's side.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    Cloud, Kube,
    cloud::{Call, Group},
};

#[derive(Clone, Default)]
pub struct Observer {
    /// The groups before the roll. Nothing is checked until they are known.
    found: BTreeMap<String, Group>,
    shrinks: bool,
    terminated: Vec<String>,
    breaches: BTreeSet<String>,
}

fn is_ready(object: &Value) -> bool {
    let conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    object["metadata"]["deletionTimestamp"].is_null()
        && conditions.into_iter().any(|each| each["type"] == "Ready" && each["status"] == "True")
}

impl Cloud {
    pub async fn arm(&self) {
        let found = self.groups().await;
        self.observer.lock().unwrap().found = found;
    }

    fn breach(&self, what: String) {
        self.observer.lock().unwrap().breaches.insert(what);
    }

    /// Every group of the lab rolls with surge 1 and nothing unavailable.
    pub(super) fn sample(&self, nodes: &[Value], pods: &[Value]) {
        let Observer { found, shrinks, .. } = self.observer.lock().unwrap().clone();
        if found.is_empty() {
            return;
        }
        let wanted: usize = found.values().map(|group| group.members.len()).sum();
        let cordoned = nodes.iter().filter(|node| node["spec"]["unschedulable"] == true).count();
        let serving = pods
            .iter()
            .filter(|pod| pod["metadata"]["labels"]["app"] == "web" && is_ready(pod))
            .count();
        let checks = [
            (
                nodes.len() - cordoned >= wanted || shrinks,
                "a node was cordoned before its replacement joined",
            ),
            (cordoned <= 1, "two nodes were cordoned at once"),
            (serving >= 3, "the budget of web was broken"),
            (self.running().len() <= wanted + 1, "the surge was exceeded"),
        ];
        checks
            .into_iter()
            .filter(|(holds, _)| !holds)
            .for_each(|(_, breach)| self.breach(breach.to_owned()));
    }

    pub fn expect_to_shrink(&self) {
        self.observer.lock().unwrap().shrinks = true;
    }

    /// Runs just before a write reaches the cloud.
    pub(super) async fn judge(&self, kube: &Kube, call: &Call) {
        let journal = kube
            .list("namespaces/rollcage/configmaps")
            .await
            .iter()
            .filter_map(|map| map["data"]["journal"].as_str())
            .collect::<String>();
        let journal = journal.rsplit(r#""event":"started""#).next().unwrap();
        let last_intent = journal.lines().rfind(|line| {
            line.contains(r#""event":"intended""#) && line.contains(r#""on":"cloud""#)
        });
        let seq = last_intent
            .map(|line| serde_json::from_str::<Value>(line).unwrap()["record"]["seq"].clone());
        if seq.is_none_or(|seq| journal.contains(&format!(r#""intent":{seq},"#))) {
            self.breach(format!("{call} was sent with no open intent in the cluster"));
        }
        if let Some(size) = call.get("DesiredCapacity") {
            let group = &self.groups().await[call.get("AutoScalingGroupName").unwrap()];
            if size.parse::<usize>().unwrap() < group.members.len() {
                self.breach(format!("{call} shrinks by count"));
            }
        }
        let Some(id) = call
            .get("InstanceId")
            .or(call.get("InstanceId.1"))
            .filter(|_| call.action().starts_with("Terminate"))
        else {
            return;
        };
        self.observer.lock().unwrap().terminated.push(id.to_owned());
        let node = kube.get(&format!("api/v1/nodes/node-{id}")).await;
        let pods = kube.list(&format!("pods?fieldSelector=spec.nodeName%3Dnode-{id}")).await;
        let stays = |pod: &Value| {
            pod["metadata"]["ownerReferences"][0]["kind"] == "DaemonSet"
                || pod["status"]["phase"] == "Succeeded"
        };
        if node["spec"]["unschedulable"] != true || !pods.iter().all(stays) {
            self.breach(format!("{id} was terminated under a workload"));
        }
    }

    pub fn assert_no_breach(&self) {
        assert_eq!(self.observer.lock().unwrap().breaches, BTreeSet::new());
    }

    pub async fn assert_as_found(&self) {
        self.assert_no_breach();
        let shape = |groups: &BTreeMap<String, Group>| {
            groups
                .values()
                .map(|each| (each.sizes.clone(), each.members.len(), each.suspended.clone()))
                .collect::<Vec<_>>()
        };
        let now = self.groups().await;
        assert_eq!(shape(&now), shape(&self.observer.lock().unwrap().found));
        assert_eq!(
            self.running().len(),
            now.values().map(|group| group.members.len()).sum::<usize>(),
            "a machine is left outside the groups"
        );
    }

    pub fn assert_every_machine_replaced_once(&self) {
        let observer = self.observer.lock().unwrap();
        let mut old: Vec<_> =
            observer.found.values().flat_map(|group| group.members.clone()).collect();
        let mut terminated = observer.terminated.clone();
        old.sort();
        terminated.sort();
        assert_eq!(terminated, old);
    }
}
