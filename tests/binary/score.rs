//! Measures the forecast's accuracy. It generates clusters, drains a Node of each on the real
//! control plane, and compares the result with the forecast.
//!
//! `ROLLCAGE_CLUSTERS=FIRST..END` chooses the seeds.

use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::lab::{
    Arm, Kube, Lab, eventually,
    observer::{is_ready, movable_pods},
    workloads::App,
};

const ZONE: &str = "topology.kubernetes.io/zone";
const HOST: &str = "kubernetes.io/hostname";
/// If no pod has changed for this long, the test assumes that none will.
const STILLNESS: Duration = Duration::from_secs(3);

/// Returns the labels, annotations and taints that all Nodes of a group share.
fn traits(group: &str, zone: &str) -> Value {
    let taints = (group == "tainted")
        .then(|| json!([{"key": "dedicated", "value": "batch", "effect": "NoSchedule"}]));
    json!({"metadata": {"labels": {"pool": group, ZONE: zone, "disk": null}, "annotations": {"kops.k8s.io/needs-update": null}}, "spec": {"taints": taints}})
}

async fn random_app(
    kube: &Kube,
    name: &str,
    earlier: &str,
    nodes: &[String],
    rng: &mut Rng,
) -> App {
    let replicas = rng.usize(1..=4);
    let requests = json!({"cpu": rng.choice(["100m", "500m", "1", "1500m", "2500m"]), "memory": rng.choice(["64Mi", "2Gi", "7Gi"])});
    let mut container = json!({"name": "c", "image": "none", "resources": {"requests": requests}});
    let term = |app: &str, key| json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key}]});
    let (topology, mut app) = ([HOST, ZONE][rng.usize(..2)], App::new(name, replicas));
    for _ in 0..rng.u8(..=2) {
        let spec = match rng.u8(..11) {
            0 => json!({"nodeSelector": {"pool": "plain"}}),
            1 => json!({"nodeSelector": {"disk": "ssd"}}),
            2 => {
                let choice =
                    json!({"key": ZONE, "operator": rng.choice(["In", "NotIn"]), "values": ["a"]});
                json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": [choice]}]}}}})
            }
            3 => json!({"affinity": {"podAntiAffinity": term(name, topology)}}),
            4 => json!({"affinity": {"podAntiAffinity": term(earlier, topology)}}),
            5 => json!({"affinity": {"podAffinity": term(earlier, topology)}}),
            6 => {
                json!({"topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": topology, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"app": name}}}]})
            }
            7 => json!({"tolerations": [{"key": "dedicated", "operator": "Exists"}]}),
            8 => {
                container["ports"] = json!([{"containerPort": 80, "hostPort": 8080}]);
                json!({})
            }
            _ => {
                let (claim, value) = (
                    format!("{name}-{}", rng.u32(..)),
                    if topology == ZONE { "a" } else { &nodes[rng.usize(..2)] },
                );
                kube.bound_claim(&claim, topology, value).await["spec"].clone()
            }
        };
        app = app.template(json!({"spec": spec}));
    }
    for _ in 0..[0, 0, 0, 0, 1, 1, 1, 1, 1, 2][rng.usize(..10)] {
        let mut budget = match rng.u8(..8) {
            0 => json!({"minAvailable": replicas}),
            1 => json!({"minAvailable": "70%"}),
            2 => json!({"maxUnavailable": rng.u8(..2)}),
            3 | 4 => json!({"maxUnavailable": "30%"}),
            _ => json!({"minAvailable": replicas - 1}),
        };
        budget["unhealthyPodEvictionPolicy"] =
            ["AlwaysAllow", "IfHealthyBudget"][rng.usize(..2)].into();
        app = app.budget(budget);
    }
    app.template(json!({"spec": {"containers": [container]}}))
}

/// Calls `meanwhile` repeatedly until no pod has changed for `stillness`. Returns the pods.
async fn until_still(kube: &Kube, stillness: Duration, meanwhile: impl AsyncFn()) -> Vec<Value> {
    let (mut last, mut since) = (Vec::new(), Instant::now());
    while since.elapsed() < stillness {
        meanwhile().await;
        let pods = kube.list("pods").await;
        if pods != last {
            (last, since) = (pods, Instant::now());
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    last
}

async fn clear(lab: &Lab<Arm>) {
    for kind in [
        "apis/apps/v1/namespaces/default/deployments",
        "apis/apps/v1/namespaces/default/replicasets",
        "apis/policy/v1/namespaces/default/poddisruptionbudgets",
        "api/v1/namespaces/default/pods",
    ] {
        lab.kube.send("DELETE", kind, Value::Null).await.unwrap();
    }
    lab.cloud.state().sets.clear();
    lab.kube.send("DELETE", "api/v1/nodes", Value::Null).await.unwrap();
    eventually("the pods are gone", async || lab.kube.list("pods").await.is_empty()).await;
}

async fn dress(kube: &Kube, node: &str, traits: Value) {
    let path = format!("api/v1/nodes/{node}");
    eventually("the node joins", async || kube.send("PATCH", &path, traits.clone()).await.is_ok())
        .await;
}

/// Returns the blocker that the forecast predicts for draining the first Node, and the problem that
/// a real drain runs into.
async fn judge(lab: &Lab<Arm>, seed: u64) -> (Option<String>, Option<String>) {
    let (kube, mut rng) = (&lab.kube, Rng::with_seed(seed));
    let (plain, surge) = (rng.usize(2..=4), rng.u8(..3) > 0);
    lab.cloud.add_set("plain", plain, json!({}));
    lab.cloud.add_set("tainted", 1, json!({}));
    let nodes: Vec<_> = (0..plain).map(|number| format!("plain{number:06}")).collect();
    for (index, node) in nodes.iter().enumerate() {
        let mut own = traits("plain", if index == 0 || rng.bool() { "a" } else { "b" });
        own["metadata"]["labels"]["disk"] =
            (index + 1 < plain && rng.bool()).then_some("ssd").into();
        own["metadata"]["annotations"]["kops.k8s.io/needs-update"] =
            (index == 0).then_some("").into();
        dress(kube, node, own).await;
    }
    dress(kube, "tainted000000", traits("tainted", "b")).await;
    for number in 0..rng.usize(2..=4) {
        let (name, earlier) =
            (format!("s{seed}-{number}"), format!("s{seed}-{}", number.max(1) - 1));
        random_app(kube, &name, &earlier, &nodes, &mut rng).await.create(kube).await;
    }
    // Scale each app down to the replicas that were scheduled, so that no pod is Pending at the
    // start.
    let pods = until_still(kube, STILLNESS / 2, async || ()).await;
    for app in pods
        .iter()
        .filter(|pod| !is_ready(pod))
        .map(|pod| pod["metadata"]["labels"]["app"].as_str().unwrap())
    {
        let replicas = kube.ready_pods(app).await.len();
        kube.patch(
            &format!("apis/apps/v1/namespaces/default/deployments/{app}"),
            json!({"spec": {"replicas": replicas}}),
        )
        .await;
    }
    for pod in pods.iter().filter(|pod| is_ready(pod) && rng.u8(..12) == 0) {
        kube.set_ailment(pod["metadata"]["name"].as_str().unwrap(), "CrashLoopBackOff").await;
    }
    until_still(kube, STILLNESS / 2, async || ()).await;

    let forecast = lab
        .rollcage("driver", &format!("check -o json --max-surge={}", u8::from(surge)))
        .run()
        .await
        .json();
    let findings = forecast["forecast"]["order"][0]["findings"].as_array().unwrap();
    let foreseen = findings
        .iter()
        .find(|finding| finding["severity"] == "blocker")
        .map(|finding| finding["message"].to_string());

    if surge {
        lab.cloud.state().grow("plain", 1, "Succeeded");
        dress(kube, &format!("plain{plain:06}"), traits("plain", "a")).await;
    }
    kube.patch(&format!("api/v1/nodes/{}", nodes[0]), json!({"spec": {"unschedulable": true}}))
        .await;
    tokio::time::sleep(Duration::from_millis(500)).await;
    let pods = until_still(kube, STILLNESS, async || _ = kube.evict_all(&nodes[0]).await).await;
    let stuck = movable_pods(kube, &nodes[0])
        .await
        .pop()
        .map(|pod| format!("{} stays", pod["metadata"]["name"]));
    let pending = pods
        .iter()
        .find(|pod| pod["spec"]["nodeName"].is_null())
        .map(|pod| pod["status"]["conditions"][0]["message"].to_string());
    clear(lab).await;
    (foreseen, stuck.or(pending))
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_forecast_misses_no_blocker() {
    let seeds = std::env::var("ROLLCAGE_CLUSTERS").unwrap_or("0..4".to_owned());
    let (first, end) = seeds.split_once("..").unwrap();
    let lab = Lab::<Arm>::start().await;
    let (mut found, mut clear, mut alarms, mut missed) = (0, 0, Vec::new(), Vec::new());
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        match judge(&lab, seed).await {
            (Some(_), Some(_)) => found += 1,
            (None, None) => clear += 1,
            (Some(alarm), None) => alarms.push((seed, alarm)),
            (None, Some(truth)) => missed.push((seed, truth)),
        }
    }
    println!(
        "clusters {seeds}: {found} blocked and foreseen, {clear} clear and foreseen, false alarms {alarms:#?}"
    );
    assert_eq!(missed, []);
}
