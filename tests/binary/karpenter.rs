//! NodePools, against Karpenter's own controllers. Only the test of a mixed cluster has a cloud login.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::lab::{
    BRISK, Backend, Cloud, Lab, eventually,
    gateway::Gateway,
    karpenter::{API, FENCE, Karpenter, NEVER_JOINS, condition, name_of, node_of, one_per_node},
    workloads::App,
};

type PoolLab = Lab<Karpenter>;

const ZONE: &str = "topology.kubernetes.io/zone";
const TYPE: &str = "node.kubernetes.io/instance-type";

fn shapes(claims: &[Value]) -> Vec<String> {
    let shape = |claim: &Value| {
        [ZONE, TYPE, "team"]
            .map(|key| claim["metadata"]["labels"][key].as_str().unwrap_or("-"))
            .join(" ")
    };
    let mut shapes: Vec<_> = claims.iter().map(shape).collect();
    shapes.sort();
    shapes
}

async fn assert_all_new<C: Backend>(lab: &Lab<Karpenter<C>>, old: &[String]) {
    for claim in lab.claims().await {
        assert!(
            !old.contains(&name_of(&claim)) && condition(&claim, "Drifted").is_null(),
            "{claim}"
        );
    }
}

fn evictions<C>(lab: &Lab<C>) -> usize {
    lab.plane.writes().iter().filter(|write| write.contains("/eviction")).count()
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_drifted_pool_is_rolled_and_consolidation_takes_neither_the_surge_nor_a_selected_node() {
    let teams = json!([{"key": "team", "operator": "In", "values": ["red", "blue"]}, {"key": TYPE, "operator": "Exists", "minValues": 1}]);
    let lab = PoolLab::with_pool(1, json!({"template": {"spec": {"requirements": teams}}})).await;
    let big = json!({"spec": {"nodeSelector": {ZONE: "eu-west-1b"}, "containers": [{"name": "c", "image": "none", "resources": {"requests": {"cpu": "3"}}}]}});
    App::new("db", 1).template(big).create(&lab.kube).await;
    lab.await_claims(2).await;
    eventually("db runs", async || lab.kube.ready_pods("db").await.len() == 1).await;
    lab.rollcage("watcher", "status")
        .run()
        .await
        .expect(0, &["UpToDate", "Karpenter reports no drift", "EXPIRES"]);
    let before = shapes(&lab.claims().await);

    lab.patch_pool(json!({"template": {"metadata": {"labels": {"release": "2"}}, "spec": {"expireAfter": "100h"}}})).await;
    let old = lab.await_drift().await;
    let status = lab.rollcage("watcher", "status -o json").run().await.expect(0, &[]).json();
    let (group, machine) = (&status["groups"][0], &status["groups"][0]["instances"][0]);
    assert_eq!(
        [&group["name"], &group["kind"], &group["status"]],
        ["general", "karpenter", "NeedsUpdate"]
    );
    assert_eq!(
        machine["reason"],
        "NodePoolDrifted: label release none -> 2; expireAfter 720h -> 100h"
    );
    let time = |text: &Value| text.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    let created = time(&lab.claims().await[0]["metadata"]["creationTimestamp"]);
    assert_eq!(time(&machine["expires"]).duration_since(created).as_hours(), 720);

    let mut roll = lab.roll("driver", "").start();
    roll.wait_for("launched in place of").await;
    lab.rollcage("driver", "pause").run().await.expect(0, &[]);
    lab.await_claims(3).await;
    // From here on only the fence protects the drifted Nodes and the empty surge Node. A claim that is
    // just as empty shows when Karpenter has looked at them all.
    lab.patch_pool(json!({"disruption": {"budgets": [{"nodes": "100%"}]}})).await;
    let surge = lab.claims().await.into_iter().find(|it| !old.contains(&name_of(it))).unwrap();
    let mut decoy = json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "spec": surge["spec"], "metadata": {"name": "decoy", "labels": surge["metadata"]["labels"]}});
    decoy["metadata"]["labels"].as_object_mut().unwrap().retain(|key, _| key != TYPE);
    lab.kube.create(decoy).await;
    eventually("Karpenter removes the decoy", async || {
        !lab.claim_names().await.contains(&"decoy".to_owned())
    })
    .await;
    lab.rollcage("driver", "resume").run().await.expect(0, &[]);
    roll.finish().await.expect(0, &["the roll is complete"]);

    let disruptions = lab.cloud.disruptions();
    assert!(
        disruptions.len() == 1
            && disruptions[0].contains("decoy")
            && !disruptions[0].contains("general-"),
        "{disruptions:?}"
    );
    assert_all_new(&lab, &old).await;
    assert!(lab.claim_names().await.contains(&name_of(&surge)));
    assert_eq!(shapes(&lab.claims().await), before);
    lab.assert_pool_is_clean(2).await;
    assert!(!lab.plane.writes().iter().any(|write| write.contains("delete /api/v1/nodes")));

    // `check` prints a command that restores the budget.
    let check = lab
        .rollcage("driver", "check -o json")
        .run()
        .await
        .expect(0, &["by itself, with no canary"])
        .json();
    let words = shlex::split(check["forecast"]["findings"][0]["fix"].as_str().unwrap()).unwrap();
    let mut kubectl = std::process::Command::new(&words[0]);
    kubectl
        .args(&words[1..])
        .env("HOME", lab.home.path())
        .env("KUBECONFIG", lab.plane.kubeconfig("admin"));
    assert!(kubectl.output().unwrap().status.success());
    let check = lab.rollcage("driver", "check -o json").run().await.expect(0, &[]).json();
    assert_eq!(check["forecast"]["findings"], json!([]));

    let file = lab.home.path().join("rehearsal.yaml");
    lab.rollcage("watcher", &format!("snapshot {}", file.display())).run().await.expect(0, &[]);
    assert!(std::fs::read_to_string(&file).unwrap().contains("kind: karpenter"));
    let rehearsal = format!("demo --scenario {} --yes --force --speed 1000", file.display());
    lab.rollcage("watcher", &rehearsal).run().await.expect(0, &["the roll is complete"]);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_spec_that_never_joins_holds_with_no_eviction_and_an_abort_lets_karpenter_back_in() {
    let lab = PoolLab::with_pool(2, json!({})).await;
    let (old, budgets) = (
        lab.set_image(NEVER_JOINS).await,
        lab.pool().await["spec"]["disruption"]["budgets"].take(),
    );
    let told = [
        "On hold",
        "to join",
        "Node not registered with cluster",
        "a disruption budget of 0 nodes",
    ];
    lab.roll("driver", "--validation-timeout=4s --zero-budget").run().await.expect(3, &told);
    assert_eq!((evictions(&lab), lab.cordoned().await.len(), lab.claims().await.len()), (0, 0, 3));
    assert_eq!(lab.pool().await["spec"]["disruption"]["budgets"][2], json!({"nodes": "0"}));
    lab.rollcage("watcher", "status").run().await.expect(
        0,
        &[
            "ImageDrift: its node class has another image",
            "keeps Karpenter from disrupting 2 Nodes",
        ],
    );

    // Losing either part of the fence is a hold, and a retry restores it.
    let mut roll = lab.roll("driver", "--validation-timeout=1m").start();
    roll.wait_for("to join").await;
    lab.patch_node(&node_of(&old[1]), json!({"metadata": {"annotations": {FENCE: null}}})).await;
    roll.finish()
        .await
        .expect(3, &["someone has removed the annotation karpenter.sh/do-not-disrupt from"]);
    lab.patch_pool(json!({"disruption": {"budgets": budgets}})).await;
    lab.roll("driver", "").run().await.expect(3, &["someone has removed the budget of 0 nodes"]);
    assert_eq!(lab.node(&node_of(&old[1])).await["metadata"]["annotations"][FENCE], "true");
    lab.roll("driver", "--validation-timeout=2s")
        .run()
        .await
        .expect(3, &["add a budget of 0 nodes"]);

    lab.rollcage("partner", "abort")
        .run()
        .await
        .expect(0, &["Karpenter will then replace the Nodes of general"]);
    lab.rollcage("partner", &format!("abort --yes {BRISK} --validation-timeout=1m"))
        .run()
        .await
        .expect(0, &[]);
    assert_eq!((lab.claim_names().await, evictions(&lab)), (old, 0));
    assert_eq!(lab.pool().await["spec"]["disruption"]["budgets"], budgets);
    lab.assert_pool_is_clean(2).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn killed_after_each_write_it_ends_with_no_extra_claim_and_no_fence() {
    let lab = PoolLab::with_pool(2, json!({})).await;
    let old = lab.set_image("v2").await;
    let gateway = Gateway::start(lab.home.path(), &lab.plane, |_| None).await;
    let command =
        lab.roll("driver", "--zero-budget").env("KUBECONFIG", gateway.kubeconfig.to_str().unwrap());
    loop {
        let (writes, mut roll) = (gateway.lose_replies().len(), command.start());
        eventually("the next write or the end", async || {
            gateway.lose_replies().len() > writes || roll.has_exited()
        })
        .await;
        if roll.has_exited() {
            roll.finish().await.expect(0, &["the roll is complete"]);
            break;
        }
        roll.signal(Signal::KILL);
        assert_eq!(roll.finish().await.code, None);
    }
    let writes = gateway.lose_replies();
    let number = |call: &str| {
        writes.iter().filter(|write| write.starts_with(&call.replace("API", API))).count()
    };
    let calls = [
        "POST /API/nodeclaims",
        "DELETE /API/nodeclaims",
        "PATCH /API/nodeclaims",
        "PATCH /API/nodepools",
    ];
    assert_eq!(calls.map(number), [2; 4], "{writes:#?}");
    assert_all_new(&lab, &old).await;
    assert_eq!((lab.cloud.most_machines(), lab.cloud.disruptions().len()), (3, 0));
    assert_eq!(lab.pool().await["spec"]["disruption"]["budgets"].as_array().unwrap().len(), 2);
    lab.assert_pool_is_clean(2).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn limits_refusals_annotations_and_no_capacity_each_stop_a_replacement_with_their_cause() {
    let lab = PoolLab::with_pool(1, json!({"limits": {"cpu": 3}})).await;
    let old = lab.claim_names().await;
    let (node, pod) = (
        node_of(&old[0]),
        format!("api/v1/namespaces/default/pods/{}", lab.kube.ready_pods("web").await[0]),
    );
    let check = async |user| lab.rollcage(user, "check --force").run().await;
    check("driver").await.expect(1, &["its limit of cpu is 3, 2 is in use, and the surge needs 2"]);
    lab.roll("driver", "--force --forecast=false")
        .run()
        .await
        .expect(3, &["On hold: general has no room for a surge machine"]);
    lab.rollcage("driver", &format!("abort --yes {BRISK}")).run().await.expect(0, &[]);
    lab.patch_pool(json!({"limits": {"cpu": "8"}})).await;
    eventually("Karpenter has seen the change", async || {
        let pool = lab.pool().await;
        condition(&pool, "Ready")["observedGeneration"] == pool["metadata"]["generation"]
    })
    .await;
    check("watcher")
        .await
        .expect(1, &["lacks create nodeclaims, patch nodeclaims, delete nodeclaims"]);

    let rule = json!({"apiGroups": ["karpenter.sh"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["nodeclaims"]});
    let spec = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false", "message": "only Karpenter may"}]});
    let version = "admissionregistration.k8s.io/v1";
    lab.kube.create(json!({"apiVersion": version, "kind": "ValidatingAdmissionPolicy", "metadata": {"name": "managed"}, "spec": spec})).await;
    let spec = json!({"policyName": "managed", "validationActions": ["Deny"]});
    lab.kube.create(json!({"apiVersion": version, "kind": "ValidatingAdmissionPolicyBinding", "metadata": {"name": "managed"}, "spec": spec})).await;
    eventually("the dry run is refused", async || {
        check("driver").await.stdout.contains("only Karpenter may")
    })
    .await;
    lab.kube
        .send(
            "DELETE",
            &format!("apis/{version}/validatingadmissionpolicybindings/managed"),
            Value::Null,
        )
        .await
        .unwrap();
    eventually("the dry run passes", async || check("driver").await.code == Some(0)).await;

    let annotate = |value: &str| json!({"metadata": {"annotations": {FENCE: value}}});
    lab.kube.patch(&pod, annotate("87600h")).await;
    check("driver").await.expect(1, &["pass --evict-do-not-disrupt"]);
    let started =
        json!({"status": {"startTime": jiff::Timestamp::now().strftime("%FT%TZ").to_string()}});
    lab.kube.patch(&format!("{pod}/status"), started).await;
    lab.kube.patch(&pod, annotate("1h30m")).await;
    check("driver").await.expect(0, &["for another 1h", "The drain waits for that"]);
    lab.patch_node(&node, annotate("true")).await;
    let replace =
        |more: &str| lab.rollcage("driver", &format!("replace {node} --yes {BRISK} {more}"));
    replace("").run().await.expect(3, &["its Node is annotated karpenter.sh/do-not-disrupt"]);

    lab.set_tags(json!({"soldOut": "small"})).await;
    replace("--include-protected")
        .run()
        .await
        .expect(3, &["InsufficientCapacityError", "--any-type general"]);
    let told = ["is annotated karpenter.sh/do-not-disrupt", "--evict-do-not-disrupt"];
    replace("--any-type general --drain-timeout=2s").run().await.expect(3, &told);
    assert_eq!(evictions(&lab), 0);
    replace("--evict-do-not-disrupt --drain-timeout=1m").run().await.expect(0, &[]);
    assert_eq!(shapes(&lab.claims().await), ["eu-west-1a medium -"]);
    lab.assert_pool_is_clean(1).await;

    // With the permissions of rbac.yaml alone, the Nodes are still shown.
    let binding =
        "apis/rbac.authorization.k8s.io/v1/clusterrolebindings/rollcage-karpenter-watcher";
    lab.kube.send("DELETE", binding, Value::Null).await.unwrap();
    let told = ["karpenter/general", "Unknown", "permission to list NodePools"];
    lab.rollcage("watcher", "status --cloud none").run().await.expect(0, &told);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_static_pool_raises_replicas_once_and_has_no_surge_if_it_has_an_empty_node() {
    let lab = PoolLab::with_pool(2, json!({"replicas": 2})).await;
    let old = lab.set_image("v2").await;
    let roll = lab.roll("driver", "").run().await.expect(0, &["the roll is complete"]);
    assert_eq!(roll.stdout.matches("resize general").count(), 1, "{}", roll.stdout);
    assert_all_new(&lab, &old).await;
    // Karpenter starts a successor while the deleted claim's machine still runs, so count the launches.
    let launches = lab.cloud.log().matches("launched nodeclaim").count();
    assert_eq!((launches, &lab.pool().await["spec"]["replicas"]), (4, &json!(2)));
    lab.assert_pool_is_clean(2).await;

    lab.kube
        .patch("apis/apps/v1/namespaces/default/deployments/web", json!({"spec": {"replicas": 1}}))
        .await;
    eventually("one Node is empty", async || lab.kube.pods_of("web").await.len() == 1).await;
    let old = lab.set_image("v3").await;
    lab.rollcage("driver", "check --max-surge 1")
        .run()
        .await
        .expect(0, &["may hold at its last machine"]);
    let roll = lab.roll("driver", "").run().await.expect(0, &["the roll is complete"]);
    assert!(!roll.stdout.contains("resize"), "{}", roll.stdout);
    assert_all_new(&lab, &old).await;
    lab.assert_pool_is_clean(2).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_machine_that_karpenter_removes_is_narrated_and_counts_against_the_budget() {
    let lab = PoolLab::with_pool(3, json!({})).await;
    let old = lab.set_image("v2").await;
    // A finalizer keeps the claim in Karpenter's hands for as long as the test needs.
    let claim = format!("{API}/nodeclaims/{}", old[2]);
    let node = node_of(&old[2]);
    let finalizers = |own: &[&str]| json!({"metadata": {"finalizers": own}});
    lab.patch_node(&node, finalizers(&["karpenter.sh/termination", "lab/wait"])).await;
    let mut roll = lab.roll("driver", "").start();
    roll.wait_for("launched in place of").await;
    // This is what a provider does when a spot machine is interrupted.
    lab.kube.send("DELETE", &claim, Value::Null).await.unwrap();
    roll.wait_for(&format!("Karpenter is removing {}: its NodeClaim was deleted", old[2])).await;
    roll.wait_for("To stay within maxUnavailable").await;
    assert_eq!((evictions(&lab), lab.cordoned().await.len()), (0, 0));
    eventually("Karpenter has let go", async || {
        lab.node(&node).await["metadata"]["finalizers"] == json!(["lab/wait"])
    })
    .await;
    lab.patch_node(&node, finalizers(&[])).await;
    // The interrupted machine's pod has only the surge machine to go to.
    roll.finish().await.expect(0, &[&format!("{} is gone", old[2]), "other pods have filled"]);
    assert_all_new(&lab, &old).await;
    assert_eq!(lab.kube.ready_pods("web").await.len(), 3);
    lab.assert_no_trace().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_mixed_cluster_rolls_in_one_run_and_karpenter_keeps_running() {
    let lab = Lab::<Karpenter<Cloud>>::with_karpenter().await;
    lab.cloud.others.add_group("system", "node", 1, &[]).await;
    lab.add_pool("general", json!({})).await;
    let place = |operator: &str| {
        let term =
            json!({"matchExpressions": [{"key": "karpenter.sh/nodepool", "operator": operator}]});
        json!({"spec": {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}}})
    };
    let slow = json!({"metadata": {"annotations": {"lab/start-seconds": "3"}}});
    App::new("karpenter", 1).template(place("DoesNotExist")).template(slow).create(&lab.kube).await;
    one_per_node("web", 1).template(place("Exists")).create(&lab.kube).await;
    eventually("both run", async || {
        [lab.kube.ready_pods("web").await, lab.kube.ready_pods("karpenter").await].concat().len()
            == 2
    })
    .await;
    lab.cloud.outdate().await;
    let old = lab.set_image("v2").await;

    let roll = lab
        .roll("driver", "--max-parallel-groups 2")
        .run()
        .await
        .expect(0, &["the roll is complete"]);
    let at = |text: &str| {
        roll.stdout.find(text).unwrap_or_else(|| panic!("no `{text}` in {}", roll.stdout))
    };
    let fenced = format!("do-not-disrupt on {}", node_of(&old[0]));
    assert!(
        at(&fenced) < at("evict default/karpenter") && at(" replaced") < at("general begins"),
        "{}",
        roll.stdout
    );
    lab.cloud.assert_every_machine_replaced_once();
    assert_all_new(&lab, &old).await;
    lab.assert_pool_is_clean(1).await;

    // Karpenter on a Node of its own pool must have another Node to go to, whatever downtime is accepted.
    let deployment = "apis/apps/v1/namespaces/default/deployments/karpenter";
    lab.kube.patch(deployment, json!({"spec": {"replicas": 0, "template": place("Exists")}})).await;
    let check = |more: &str| {
        lab.rollcage(
            "driver",
            &format!("check --instance-group general --force --allow-downtime {more}"),
        )
    };
    eventually("it has stopped", async || lab.kube.pods_of("karpenter").await.is_empty()).await;
    check("").run().await.expect(1, &["cannot be rolled while Karpenter is not running"]);
    lab.kube.patch(deployment, json!({"spec": {"replicas": 1}})).await;
    eventually("it runs", async || lab.kube.ready_pods("karpenter").await.len() == 1).await;
    check("--max-surge 0").run().await.expect(1, &["It is Karpenter itself"]);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_bigger_surge_holds_at_the_limit_and_an_abort_keeps_it_for_a_pod_that_needs_it() {
    let lab = PoolLab::with_pool(1, json!({"limits": {"cpu": 5}})).await;
    let medium = json!([{"key": TYPE, "operator": "In", "values": ["medium"]}]);
    lab.patch_pool(json!({"template": {"spec": {"requirements": medium}}})).await;
    lab.await_drift().await;
    // The limit leaves no room for this pod, and that must not count against the old Node's pods.
    let needs = json!({"spec": {"containers": [{"name": "c", "image": "none", "resources": {"requests": {"cpu": "3"}}}]}});
    App::new("solo", 1).template(needs).create(&lab.kube).await;
    eventually("solo is Pending", async || lab.kube.pods_of("solo").await.len() == 1).await;
    lab.rollcage("driver", "check").run().await.expect(0, &["may be of another type"]);
    let told = ["over its limits", "its limit of cpu is 5, 2 is in use, and the surge needs 4"];
    lab.roll("driver", "").run().await.expect(3, &told);

    eventually("solo runs", async || lab.kube.ready_pods("solo").await.len() == 1).await;
    lab.rollcage("driver", &format!("abort --yes {BRISK}")).run().await.expect(0, &["so it stays"]);
    assert_eq!((evictions(&lab), lab.kube.ready_pods("solo").await.len()), (0, 1));
    lab.assert_pool_is_clean(2).await;
}
