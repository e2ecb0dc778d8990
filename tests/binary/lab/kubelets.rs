//! What kubelets and the cloud controller would do, since no container can run in the lab.

use std::{
    collections::BTreeMap,
    sync::Weak,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use super::{Cloud, Kube};

const BOOT: Duration = Duration::from_millis(600);
/// A dead machine's Node goes on saying Ready for this long.
const LINGER: Duration = Duration::from_secs(8);

pub async fn run(kube: Kube, cloud: Weak<Cloud>) {
    let (mut born, mut died) = (BTreeMap::new(), BTreeMap::new());
    while let Some(cloud) = cloud.upgrade() {
        // An API server that is away is one of the things under test.
        let _ = tend(&kube, &cloud, &mut born, &mut died).await;
        drop(cloud);
        tokio::time::sleep(Duration::from_millis(150)).await;
    }
}

async fn tend(
    kube: &Kube,
    cloud: &Cloud,
    born: &mut BTreeMap<String, Option<Instant>>,
    died: &mut BTreeMap<String, Instant>,
) -> kube::Result<()> {
    let (nodes, pods) = (kube.try_list("nodes").await?, kube.try_list("pods").await?);
    cloud.sample(&nodes, &pods);
    let running = cloud.running();
    for (id, zone) in &running {
        let booting = born.entry(id.clone()).or_insert(Some(Instant::now()));
        if booting.is_some_and(|since| since.elapsed() > BOOT) {
            let room = json!({"cpu": "4", "memory": "16Gi", "pods": "110"});
            let node = json!({
                "metadata": {"name": format!("node-{id}"), "labels": {"kubernetes.io/hostname": format!("node-{id}")}},
                "spec": {"providerID": format!("aws:///{zone}/{id}")},
                "status": {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
            });
            kube.send("POST", "api/v1/nodes", node).await?;
            *booting = None;
        }
    }
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    for name in nodes.iter().map(|node| text(&node["metadata"]["name"])) {
        if !running.contains_key(&name["node-".len()..])
            && died.entry(name.clone()).or_insert(Instant::now()).elapsed() > LINGER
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
        let orphaned =
            !nodes.iter().any(|node| node["metadata"]["name"] == pod["spec"]["nodeName"])
                && is_on_a_dead_machine(&running, pod);
        if pod["metadata"]["deletionTimestamp"].is_string() || orphaned {
            kube.send("PATCH", &format!("{path}/status"), json!({"status": {"phase": "Failed"}}))
                .await?;
            kube.send(
                "DELETE",
                &path,
                json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}),
            )
            .await?;
        } else if pod["status"]["phase"] == "Pending" {
            let status = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
            kube.send("PATCH", &format!("{path}/status"), status).await?;
        }
    }
    Ok(())
}

fn is_on_a_dead_machine(running: &BTreeMap<String, String>, pod: &Value) -> bool {
    !running.keys().any(|id| pod["spec"]["nodeName"] == format!("node-{id}"))
}
