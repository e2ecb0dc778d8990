//! Generates a cluster from a seed.

use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::lab::{
    Arm, Kube, Lab, eventually,
    observer::is_ready,
    workloads::{App, operator},
};

const ZONE: &str = "topology.kubernetes.io/zone";
const HOST: &str = "kubernetes.io/hostname";
/// If no pod has changed for this long, the test assumes that none will.
pub const STILLNESS: Duration = Duration::from_secs(3);

pub struct Cluster {
    /// The Node that needs an update.
    pub node: String,
    /// The name that the surge Node gets, if the roll has a surge.
    pub surge: Option<String>,
}

pub fn is_placeholder(pod: &Value) -> bool {
    pod["spec"]["priorityClassName"] == "spare"
        && pod["spec"]["containers"][0]["ports"].is_null()
        && pod["spec"]["volumes"].is_null()
}

pub fn is_of(pod: &Value, kind: &str) -> bool {
    pod["metadata"]["ownerReferences"][0]["kind"] == kind
}

pub async fn add_priority_classes(kube: &Kube) {
    for (name, value) in [("spare", -1), ("high", 1000)] {
        kube.create(json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}, "value": value})).await;
    }
}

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

fn with_priority_and_tolerations(app: App, rng: &mut Rng) -> App {
    let class = [Some("spare"), Some("high"), None, None, None][rng.usize(..5)];
    let app = app.template(json!({"spec": {"priorityClassName": class}}));
    let toleration = match rng.u8(..8) {
        0 => json!({"operator": "Exists"}),
        1 => json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}),
        _ => return app,
    };
    app.template(json!({"spec": {"tolerations": [toleration]}}))
}

async fn add_job_and_operated_pod(kube: &Kube, seed: u64, node: &str, rng: &mut Rng) {
    let guard = async |name: &str| {
        let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": name}}});
        kube.create(json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": spec})).await;
    };
    if rng.bool() {
        let (name, here) = (
            format!("job-{seed}"),
            json!({"matchExpressions": [{"key": HOST, "operator": "In", "values": [node]}]}),
        );
        let affinity = json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": here}]}});
        kube.add_job(
            &name,
            json!({"backoffLimit": rng.u8(..2), "template": {"spec": {"affinity": affinity}}}),
        )
        .await;
        if rng.u8(..3) == 0 {
            guard(&name).await;
        }
    }
    if rng.u8(..4) == 0 {
        let name = format!("engine-{seed}");
        kube.add_operated_pod(&name, json!({"spec": {"nodeName": node}})).await;
        guard(&name).await;
    }
}

/// Calls `meanwhile` repeatedly until no pod has changed for `stillness`. Returns the pods.
pub async fn until_still(
    kube: &Kube,
    stillness: Duration,
    meanwhile: impl AsyncFn(),
) -> Vec<Value> {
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

pub async fn clear(lab: &Lab<Arm>) {
    lab.cloud.state().sets.clear();
    // A controller can create an object again before it sees that its own was deleted.
    eventually("the pods are gone", async || {
        for kind in [
            "apis/apps/v1/namespaces/default/deployments",
            "apis/apps/v1/namespaces/default/replicasets",
            "apis/batch/v1/namespaces/default/jobs",
            "apis/policy/v1/namespaces/default/poddisruptionbudgets",
            "api/v1/namespaces/default/pods",
            "api/v1/nodes",
        ] {
            lab.kube
                .send("DELETE", kind, json!({"propagationPolicy": "Background"}))
                .await
                .unwrap();
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
        lab.kube.list("pods").await.is_empty()
    })
    .await;
}

async fn dress(kube: &Kube, node: &str, traits: Value) {
    let path = format!("api/v1/nodes/{node}");
    eventually("the node joins", async || kube.send("PATCH", &path, traits.clone()).await.is_ok())
        .await;
}

pub async fn generate(lab: &Lab<Arm>, seed: u64) -> Cluster {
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
    let mut special = Rng::with_seed(!seed);
    add_job_and_operated_pod(kube, seed, &nodes[0], &mut special).await;
    for number in 0..rng.usize(2..=4) {
        let (name, earlier) =
            (format!("s{seed}-{number}"), format!("s{seed}-{}", number.max(1) - 1));
        let app = random_app(kube, &name, &earlier, &nodes, &mut rng).await;
        with_priority_and_tolerations(app, &mut special).create(kube).await;
        if special.u8(..3) == 0 {
            // The app may have no PDB.
            let owned = json!({"metadata": {"ownerReferences": [operator()]}});
            _ = kube.send("PATCH", &Kube::budget_path(&name), owned).await;
        }
    }
    // Scale each app down to the replicas that were scheduled, so that only placeholders are Pending
    // at the start.
    let pods = until_still(kube, STILLNESS / 2, async || ()).await;
    for app in pods
        .iter()
        .filter(|pod| !is_ready(pod) && !is_placeholder(pod))
        .map(|pod| pod["metadata"]["labels"]["app"].as_str().unwrap())
    {
        let replicas = kube.ready_pods(app).await.len();
        kube.patch(
            &format!("apis/apps/v1/namespaces/default/deployments/{app}"),
            json!({"spec": {"replicas": replicas}}),
        )
        .await;
    }
    for pod in
        pods.iter().filter(|pod| is_ready(pod) && is_of(pod, "ReplicaSet") && rng.u8(..12) == 0)
    {
        kube.set_ailment(pod["metadata"]["name"].as_str().unwrap(), "CrashLoopBackOff").await;
    }
    until_still(kube, STILLNESS / 2, async || ()).await;

    Cluster { node: nodes[0].clone(), surge: surge.then(|| format!("plain{plain:06}")) }
}

pub async fn add_surge(lab: &Lab<Arm>, name: &str) {
    lab.cloud.state().grow("plain", 1, "Succeeded");
    dress(&lab.kube, name, traits("plain", "a")).await;
}
