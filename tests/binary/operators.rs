//! Pods and PDBs that operators control. A few lines of each test play the operator.

use serde_json::{Value, json};

use crate::{
    forecast::{fleet, node},
    lab::{
        Arm, Kube, Lab, eventually,
        observer::MAY_STAY,
        workloads::{App, operator},
    },
};

async fn add_budget(kube: &Kube, name: &str, labels: Value, owners: Value) {
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": labels}});
    let metadata = json!({"name": name, "ownerReferences": owners});
    kube.create(json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec})).await;
    kube.await_healthy(name, 1).await;
}

fn evictions(lab: &Lab<Arm>, pod: &str) -> usize {
    lab.plane
        .writes()
        .iter()
        .filter(|write| write.contains(pod) && write.contains("/eviction"))
        .count()
}

fn settings(lab: &Lab<Arm>, text: &str) -> String {
    let path = lab.home.path().join("settings.yaml");
    std::fs::write(&path, text).unwrap();
    format!("--config={}", path.display())
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_pdb_that_an_operator_opens_is_waited_for_after_the_cordon() {
    let lab = fleet(2, 1).await;
    let (kube, old) = (&lab.kube, [node(0)]);
    // As Longhorn does: a pod on each Node, whose PDB is deleted once the Node is cordoned.
    kube.add_operated_pod("engine", json!({"spec": {"nodeName": node(0)}})).await;
    add_budget(kube, "engine", json!({"app": "engine"}), Value::Null).await;
    // As ECK does: the PDB belongs to a custom resource, and is shut for a while.
    App::new("search", 1).start_on(kube, &old).await;
    add_budget(kube, "search", json!({"app": "search"}), json!([operator()])).await;
    // As a Postgres operator does: the PDB selects the primary, and the label moves.
    let primary = format!(
        "api/v1/namespaces/default/pods/{}",
        App::new("db", 1).start_on(kube, &old).await[0]
    );
    kube.patch(&primary, json!({"metadata": {"labels": {"role": "primary"}}})).await;
    add_budget(kube, "db", json!({"role": "primary"}), Value::Null).await;

    let causes = [
        "A custom resource controls the pod",
        "Engine.storage.example.com default/main manages the PDB",
        "the label role, which is set while the pod runs",
    ];
    let checked = lab.rollcage("driver", "check").run().await.expect(0, &causes);
    let limit = settings(&lab, "{drainTimeout: 1h, groups: {nodes: {drainTimeout: 3s}}}");
    let held = lab
        .roll("driver", &limit)
        .run()
        .await
        .expect(3, &["On hold: after 3s", "cannot be evicted yet"]);
    let said = [checked.stdout, held.stdout, held.stderr].concat();
    assert!(
        ["will not help", "patch pdb", "--delete-pod"].iter().all(|words| !said.contains(words)),
        "{said}"
    );

    let mut roll = lab.roll("driver", &format!("{limit} --drain-timeout=2m")).start();
    roll.wait_for("cannot be evicted yet").await;
    kube.send("DELETE", &Kube::budget_path("engine"), Value::Null).await.unwrap();
    kube.patch(&Kube::budget_path("search"), json!({"spec": {"minAvailable": 0}})).await;
    tokio::time::sleep(std::time::Duration::from_secs(4)).await;
    kube.patch(&primary, json!({"metadata": {"labels": {"role": null}}})).await;
    roll.finish().await.expect(0, &["evict default/engine"]);
    lab.assert_no_trace().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn pods_that_can_only_come_back_stay_until_the_machine_goes_unless_a_pdb_covers_them() {
    let lab = fleet(2, 1).await;
    let kube = &lab.kube;
    let (stays, everything) = (json!({"labels": {MAY_STAY: ""}}), json!([{"operator": "Exists"}]));
    let by_name = json!({"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node(0)]}]}]});
    let pinned = json!({"tolerations": everything, "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": by_name}}});
    kube.add_operated_pod("agent-0", json!({"metadata": stays, "spec": pinned})).await;
    kube.add_operated_pod(
        "bound",
        json!({"metadata": stays, "spec": {"nodeName": node(0), "tolerations": everything}}),
    )
    .await;
    kube.add_operated_pod("guarded", json!({"spec": pinned})).await;
    add_budget(kube, "guarded", json!({"app": "guarded"}), Value::Null).await;
    let only_here =
        json!({"tolerations": everything, "nodeSelector": {"kubernetes.io/hostname": node(0)}});
    App::new("csi", 1).template(json!({"metadata": stays, "spec": only_here})).create(kube).await;
    App::new("cache", 1).template(json!({"metadata": stays})).start_on(kube, &[node(0)]).await;

    lab.rollcage("driver", &format!("check {}", settings(&lab, "leavePods: ['']")))
        .run()
        .await
        .refused(2, &["is not a label selector"]);
    let config = settings(&lab, "leavePods: ['app in (cache, guarded)']");
    let reasons = [
        "its controller pins it to this Node",
        "it tolerates the cordon and fits on no other Node",
        "leavePods names it",
    ];
    lab.rollcage("driver", &format!("check {config}"))
        .run()
        .await
        .expect(0, &reasons)
        .expect(0, &["It will not come back"]);
    lab.roll("driver", &format!("{config} --drain-timeout=3s"))
        .run()
        .await
        .expect(3, &reasons)
        .expect(3, &["default/guarded cannot be evicted yet"]);
    kube.patch(&Kube::budget_path("guarded"), json!({"spec": {"minAvailable": 0}})).await;
    lab.roll("driver", "--drain-timeout=2m").run().await.expect(0, &["evict default/guarded"]);
    assert_eq!(["agent-0", "bound", "csi-", "cache-"].map(|pod| evictions(&lab, pod)), [0; 4]);
    lab.rollcage("driver", "report").run().await.expect(0, &reasons);
    lab.assert_no_trace().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_pod_that_an_operator_binds_again_is_evicted_once_and_then_left() {
    let lab = fleet(1, 1).await;
    let kube = &lab.kube;
    let bound = json!({"metadata": {"labels": {MAY_STAY: ""}}, "spec": {"nodeName": node(0)}});
    kube.add_operated_pod("engine", bound.clone()).await;
    let roll = lab.roll("driver", "--soak=4s").start();
    eventually("the pod is evicted", async || kube.pods_of("engine").await.is_empty()).await;
    kube.add_operated_pod("engine", bound).await;
    roll.finish().await.expect(0, &["default/engine (its controller pins it to this Node)"]);
    assert_eq!(evictions(&lab, "engine"), 1);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_denied_eviction_and_a_finalizer_are_waits_that_name_their_cause() {
    let lab = fleet(2, 1).await;
    let kube = &lab.kube;
    let broker = App::new("broker", 1).start_on(kube, &[node(0)]).await.remove(0);
    let path = format!("api/v1/namespaces/default/pods/{broker}");
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]});
    let check = json!({"expression": "!request.name.startsWith('broker')", "message": "the operator restarts this pod", "reason": "Forbidden"});
    let admission = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "brokers"}, "spec": spec});
    kube.create(admission(
        "ValidatingAdmissionPolicy",
        json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}),
    ))
    .await;
    kube.create(admission(
        "ValidatingAdmissionPolicyBinding",
        json!({"policyName": "brokers", "validationActions": ["Deny"]}),
    ))
    .await;
    kube.patch(&path, json!({"metadata": {"finalizers": ["example.com/backup"]}})).await;
    lab.rollcage("driver", "check")
        .run()
        .await
        .expect(0, &["has the finalizer example.com/backup"]);

    let denied = ["On hold: after 7s", "cannot be evicted yet", "the operator restarts this pod"];
    let held = lab.roll("driver", "--drain-timeout=7s").run().await.expect(3, &denied);
    assert!(!held.stdout.contains("reply lost") && evictions(&lab, &broker) > 1, "{}", held.stdout);
    kube.send("DELETE", &path, Value::Null).await.unwrap();
    lab.roll("driver", "--drain-timeout=2s")
        .run()
        .await
        .expect(3, &[&format!("{broker} (it has the finalizer example.com/backup)")]);
    kube.patch(&path, json!({"metadata": {"finalizers": null}})).await;
    lab.roll("driver", "").run().await.expect(0, &[]);
    lab.assert_no_trace().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn keep_serving_starts_no_extra_pod_until_the_operator_has_opened_its_pdb() {
    let lab = fleet(2, 1).await;
    let kube = &lab.kube;
    App::new("pg", 1).start_on(kube, &[node(0)]).await;
    let leaves = settings(&lab, "leavePods: [app=pg]");
    lab.rollcage("driver", &format!("check {leaves}"))
        .run()
        .await
        .expect(0, &["! warning: default/pg-", "It is the only Ready pod"]);
    add_budget(kube, "pg", json!({"app": "pg"}), json!([operator()])).await;
    let fewest = kube.watch_ready("pg");
    let held = lab
        .roll("driver", "--keep-serving --drain-timeout=3s")
        .run()
        .await
        .expect(3, &["manages the PDB"]);
    let said = held.stdout + &held.stderr;
    assert!(!said.contains("ReplicaSet") && !said.contains("--scale-up"), "{said}");
    kube.patch(&Kube::budget_path("pg"), json!({"spec": {"minAvailable": 0}})).await;
    lab.rollcage("driver", "roll").run().await.expect(0, &["default/pg gets an extra pod"]);
    lab.roll("driver", "--drain-timeout=1m").run().await.expect(0, &["take default/pg-"]);
    assert_eq!(*fewest.borrow(), 1);
}
