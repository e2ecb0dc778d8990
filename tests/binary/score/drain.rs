//! Drains a Node without rollcage, and plays the operators and Jobs that react to the cordon.

use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use serde_json::{Value, json};

use super::clusters::{STILLNESS, is_of, is_placeholder, until_still};
use crate::lab::{Kube, observer::movable_pods};

/// An app has at most 4 pods, so this many evictions show that its pods keep coming back.
const MOST_EVICTIONS: u32 = 7;

#[derive(Debug)]
pub enum Problem {
    Stays(String),
    Pending(String),
    /// The pod could run elsewhere, or has a PDB, but the scheduler keeps putting it back.
    Returns(String),
}

pub struct Drained {
    pub problem: Option<Problem>,
    /// The pods that are still on the Node, as `NAMESPACE/NAME`.
    pub stayed: Vec<String>,
    pub has_failed_a_job: bool,
}

fn name(object: &Value) -> String {
    object["metadata"]["name"].as_str().unwrap().to_owned()
}

fn app(pod: &Value) -> String {
    pod["metadata"]["labels"]["app"].as_str().unwrap().to_owned()
}

/// Operators delete their PDBs, and a Job that a PDB guards finishes.
async fn react_to_the_cordon(kube: &Kube) {
    for budget in
        kube.get("apis/policy/v1/poddisruptionbudgets").await["items"].as_array().unwrap().clone()
    {
        let name = name(&budget);
        if name.starts_with("job-") {
            kube.set_phase(&kube.ready_pods(&name).await[0], "Succeeded").await;
        } else if name.starts_with("engine-") || is_of(&budget, "Engine") {
            kube.send("DELETE", &Kube::budget_path(&name), Value::Null).await.unwrap();
        }
    }
}

pub async fn drain(kube: &Kube, node: &str) -> Drained {
    let path = format!("api/v1/nodes/{node}");
    let soft = json!({"key": "kops.k8s.io/scheduled-for-update", "effect": "PreferNoSchedule"});
    kube.patch(&path, json!({"spec": {"unschedulable": true, "taints": [soft]}})).await;
    tokio::time::sleep(Duration::from_millis(500)).await;
    react_to_the_cordon(kube).await;
    let evictions = RefCell::new(BTreeMap::<String, u32>::new());
    let keeps_returning = |pod: &Value| evictions.borrow().get(&app(pod)) >= Some(&MOST_EVICTIONS);
    let pods = until_still(kube, STILLNESS, async || {
        for pod in movable_pods(kube, node).await {
            if pod["metadata"]["deletionTimestamp"].is_null()
                && !keeps_returning(&pod)
                && kube.evict(&pod).await
            {
                *evictions.borrow_mut().entry(app(&pod)).or_default() += 1;
            }
        }
    })
    .await;
    let left = movable_pods(kube, node).await;
    let jobs = kube.get("apis/batch/v1/jobs").await["items"].as_array().unwrap().clone();
    let has_failed = |job: &Value| {
        job["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten()
            .any(|each| each["type"] == "Failed")
    };
    let pending = pods.iter().find(|pod| pod["spec"]["nodeName"].is_null() && !is_placeholder(pod));
    let problem = match (left.iter().find(|pod| !keeps_returning(pod)), pending) {
        (Some(pod), _) => Some(Problem::Stays(name(pod))),
        (_, Some(pod)) => Some(Problem::Pending(format!(
            "{}: {}",
            name(pod),
            pod["status"]["conditions"][0]["message"]
        ))),
        _ => must_not_stay(kube, &path, &left).await.map(Problem::Returns),
    };
    Drained {
        problem,
        stayed: left.iter().map(|pod| format!("default/{}", name(pod))).collect(),
        has_failed_a_job: jobs.iter().any(has_failed),
    }
}

/// A pod that keeps coming back may stop with its machine, unless it has a PDB or can run elsewhere.
/// To find out whether it can, this takes all room from its Node and deletes the pod.
async fn must_not_stay(kube: &Kube, node_path: &str, left: &[Value]) -> Option<String> {
    left.first()?;
    kube.patch(&format!("{node_path}/status"), json!({"status": {"allocatable": {"pods": "0"}}}))
        .await;
    tokio::time::sleep(Duration::from_millis(500)).await;
    for pod in left {
        if kube.send("GET", &Kube::budget_path(&app(pod)), Value::Null).await.is_ok() {
            return Some(app(pod));
        }
        let running = async || {
            let pods = kube.pods_of(&app(pod)).await;
            pods.iter().filter(|pod| !pod["spec"]["nodeName"].is_null()).count()
        };
        let before = running().await;
        assert!(kube.evict(pod).await);
        until_still(kube, STILLNESS / 2, async || ()).await;
        if running().await == before {
            return Some(app(pod));
        }
    }
    None
}
