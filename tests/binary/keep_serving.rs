//! `--keep-serving`, against the real ReplicaSet, PDB, autoscaling and quota controllers.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    forecast::{fleet, node},
    lab::{Arm, BRISK, Kube, Lab, Running, eventually, workloads::App},
};

fn slow(name: &str, replicas: usize, seconds: u32) -> App {
    App::new(name, replicas)
        .template(json!({"metadata": {"annotations": {"lab/start-seconds": seconds.to_string()}}}))
}

/// Waits until the app has this many pods, all of them Ready and in a ReplicaSet.
async fn assert_whole(kube: &Kube, app: &str, replicas: usize) {
    eventually("the extra pod is gone", async || {
        kube.pods_of(app).await.len() == replicas && kube.ready_pods(app).await.len() == replicas
    })
    .await;
    for pod in kube.pods_of(app).await {
        let meta = &pod["metadata"];
        assert!(
            meta["labels"]["pod-template-hash"].is_string()
                && meta["ownerReferences"][0]["controller"] == true,
            "{meta}"
        );
        assert!(!meta["annotations"].to_string().contains("rollcage"), "{meta}");
    }
    assert_eq!(kube.get(&Kube::deployment_path(app)).await["spec"]["replicas"], replicas);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn no_deployment_that_allows_an_extra_pod_falls_below_its_replicas() {
    let lab = fleet(2, 1).await;
    let (kube, old) = (&lab.kube, [node(0)]);
    slow("bare", 1, 2).start_on(kube, &old).await;
    slow("guarded", 1, 2).budget(json!({"minAvailable": 1})).start_on(kube, &old).await;
    slow("strict", 3, 1)
        .budget(json!({"maxUnavailable": 0}))
        .start_on(kube, &[node(0), node(0), node(1)])
        .await;
    slow("scaled", 1, 2).spec(json!({"minReadySeconds": 2})).start_on(kube, &old).await;
    let target = json!({"scaleTargetRef": {"kind": "Deployment", "name": "scaled", "apiVersion": "apps/v1"}, "maxReplicas": 1});
    kube.create(json!({"apiVersion": "autoscaling/v1", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "scaled"}, "spec": target})).await;
    App::new("recreated", 1)
        .spec(json!({"strategy": {"type": "Recreate"}}))
        .start_on(kube, &old)
        .await;
    App::new("flat", 1)
        .spec(json!({"strategy": {"rollingUpdate": {"maxSurge": "0%", "maxUnavailable": 1}}}))
        .start_on(kube, &old)
        .await;
    let disk = kube.bound_claim("data", "kubernetes.io/os", "linux").await;
    App::new("stored", 1).template(disk).start_on(kube, &old).await;

    let others = [
        "because its strategy is Recreate",
        "because its maxSurge is 0",
        "because only one Node can mount its volume default/data",
        "expect a gap of about",
    ];
    let advised = lab
        .rollcage("driver", "check")
        .run()
        .await
        .expect(1, &others)
        .expect(1, &["--keep-serving avoids that"]);
    assert!(advised.stdout.lines().nth(2).unwrap().starts_with("✗ blocker"), "{}", advised.stdout);
    let preview =
        lab.rollcage("watcher", "roll").run().await.expect(0, &["Fix the 3 blockers at the top"]);
    assert!(
        preview.stdout.lines().nth(2).unwrap().contains("can never be evicted"),
        "{}",
        preview.stdout
    );
    lab.rollcage("driver", "check --keep-serving")
        .run()
        .await
        .expect(0, &others)
        .expect(0, &["Deployment default/guarded gets an extra pod"]);

    let apps = [("bare", 1), ("guarded", 1), ("strict", 3), ("scaled", 1)];
    let generations = async || {
        let all = kube.get("apis/apps/v1/namespaces/default/deployments").await;
        all["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|each| each["metadata"]["generation"].clone())
            .collect::<Vec<_>>()
    };
    let (fewest, before) = (apps.map(|(app, _)| kube.watch_ready(app)), generations().await);
    let rolled = lab.roll("driver", "--keep-serving").run().await.expect(0, &[]);
    assert_eq!(fewest.map(|fewest| *fewest.borrow()), [1, 1, 3, 1]);
    // One extra pod of `strict` can serve both its evictions, if its other pod is evicted first.
    let extra_pods = rolled.stdout.matches("out of its ReplicaSet").count();
    assert!((4..=5).contains(&extra_pods), "{}", rolled.stdout);
    assert_eq!(
        generations().await,
        before,
        "a Deployment was changed, which a GitOps tool would revert"
    );
    for (app, replicas) in apps {
        assert_whole(kube, app, replicas).await;
    }
    lab.assert_no_trace().await;

    let report = lab.rollcage("driver", "report -o json").run().await.json();
    let of = |name: &str| {
        report["workloads"]
            .as_array()
            .unwrap()
            .iter()
            .find(|each| each["workload"] == name)
            .unwrap()
            .clone()
    };
    assert_eq!(
        of("Deployment default/strict"),
        json!({"workload": "Deployment default/strict", "readyBefore": 3, "lowestReady": 3, "moves": 2, "movedAgain": 0})
    );
}

async fn until_extra_pod_starts(lab: &Lab<Arm>) -> Running {
    let mut roll = lab.roll("driver", "--keep-serving").start();
    roll.wait_for("the extra pod of Deployment default/solo").await;
    roll
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn an_abort_puts_the_pod_back_and_a_partner_finishes_after_a_crash() {
    let lab = fleet(2, 1).await;
    let kube = &lab.kube;
    let pods = slow("solo", 1, 8).start_on(kube, &[node(0)]).await;
    let fewest = kube.watch_ready("solo");

    let roll = until_extra_pod_starts(&lab).await;
    roll.signal(Signal::TERM);
    roll.finish().await.expect(3, &[&format!("pod default/{}: out of its ReplicaSet", pods[0])]);
    lab.rollcage("driver", &format!("abort --yes {BRISK}"))
        .run()
        .await
        .expect(0, &["back in its ReplicaSet"]);
    assert_whole(kube, "solo", 1).await;
    assert_eq!(kube.ready_pods("solo").await, pods);

    let roll = until_extra_pod_starts(&lab).await;
    roll.signal(Signal::KILL);
    roll.finish().await;
    let resumed = lab
        .roll("partner", "--take-over")
        .run()
        .await
        .expect(0, &[&format!("evict default/{}", pods[0])]);
    assert!(!resumed.stdout.contains("out of its ReplicaSet"), "{}", resumed.stdout);
    assert_whole(kube, "solo", 1).await;
    assert_eq!(*fewest.borrow(), 1);
    lab.assert_no_trace().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_remedy_for_an_extra_pod_that_stays_unready_works() {
    let lab = fleet(2, 1).await;
    let pods = slow("solo", 1, 12).start_on(&lab.kube, &[node(0)]).await;
    lab.roll("driver", "--keep-serving --drain-timeout=3s")
        .run()
        .await
        .expect(3, &["run again with --allow-downtime"]);
    let said =
        lab.roll("driver", "--allow-downtime --drain-timeout=2s").run().await.expect(0, &[]).stdout;
    assert!(said.contains(&format!("evict default/{}", pods[0])), "{said}");
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_full_quota_stops_the_drain_and_not_the_workload() {
    let lab = fleet(2, 1).await;
    let kube = &lab.kube;
    slow("solo", 1, 1).start_on(kube, &[node(0)]).await;
    let (fewest, path) =
        (kube.watch_ready("solo"), "api/v1/namespaces/default/resourcequotas/pods");
    let pods = kube.list("namespaces/default/pods").await.len();
    kube.create(json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "pods"}, "spec": {"hard": {"pods": pods.to_string()}}})).await;
    eventually("the quota is counted", async || kube.get(path).await["status"]["used"].is_object())
        .await;
    let why = "the ResourceQuota default/pods has reached its limit for pods";
    lab.roll("driver", "--keep-serving").run().await.expect(3, &[why, "nothing was changed"]);

    let held = [
        "On hold: after 5s, the extra pod of Deployment default/solo does not start",
        "exceeded quota",
    ];
    lab.cloud.state().observer.unavailable = 1;
    lab.roll("driver", "--keep-serving --forecast=false --max-surge=0 --drain-timeout=5s")
        .run()
        .await
        .expect(3, &held);
    kube.send("DELETE", path, Value::Null).await.unwrap();

    lab.roll("driver", "--drain-timeout=2m").run().await.expect(0, &[]);
    assert_whole(kube, "solo", 1).await;
    assert_eq!(*fewest.borrow(), 1);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_rollout_in_progress_loses_no_ready_pod_whether_it_finishes_or_is_stuck() {
    let lab = fleet(2, 1).await;
    let kube = &lab.kube;
    let changes = [
        ("moving", json!({"metadata": {"annotations": {"lab/start-seconds": "12"}}})),
        ("stuck", json!({"spec": {"nodeSelector": {"no": "where"}}})),
    ];
    for (app, _) in &changes {
        slow(app, 1, 1).start_on(kube, &[node(0)]).await;
    }
    let fewest = ["moving", "stuck"].map(|app| kube.watch_ready(app));
    for (app, template) in changes {
        kube.patch(&Kube::deployment_path(app), json!({"spec": {"template": template}})).await;
        eventually("the rollout has begun", async || kube.pods_of(app).await.len() == 2).await;
    }
    lab.roll("driver", "--keep-serving").run().await.expect(0, &["take default/stuck-"]);
    assert_eq!(fewest.map(|fewest| *fewest.borrow()), [1, 1]);
    assert_whole(kube, "moving", 1).await;
    assert_eq!((kube.ready_pods("stuck").await.len(), kube.pods_of("stuck").await.len()), (1, 2));
    lab.assert_no_trace().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn an_extra_pod_is_waited_for_when_it_takes_the_only_other_place_or_a_failed_pod_is_counted()
{
    let lab = fleet(2, 1).await;
    let kube = &lab.kube;
    lab.cloud.state().observer.unavailable = 1;
    let port =
        json!([{"name": "c", "image": "none", "ports": [{"containerPort": 80, "hostPort": 80}]}]);
    let tolerations = json!([{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}]);
    slow("edge", 1, 4)
        .template(json!({"spec": {"containers": port, "tolerations": tolerations}}))
        .start_on(kube, &[node(0)])
        .await;
    let littered = slow("littered", 2, 0)
        .budget(json!({"minAvailable": 2}))
        .start_on(kube, &[node(0), node(1)])
        .await;
    kube.set_phase(&littered[1], "Failed").await;
    eventually("the PDB counts the Failed pod", async || {
        let status = kube.get(&Kube::budget_path("littered")).await["status"].take();
        status["expectedPods"] == 3 && status["currentHealthy"] == 2
    })
    .await;
    lab.rollcage("driver", "check").run().await.expect(1, &["With minAvailable: 2 and 2 replicas"]);

    let fewest = ["edge", "littered"].map(|app| kube.watch_ready(app));
    lab.roll("driver", "--keep-serving --max-surge=0")
        .run()
        .await
        .expect(0, &["evict default/edge-", "take default/littered-"]);
    assert_eq!(fewest.map(|fewest| *fewest.borrow()), [1, 2]);
    assert_whole(kube, "edge", 1).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn with_downtime_allowed_a_pod_whose_extra_pod_is_refused_is_put_back_and_evicted() {
    let lab = fleet(2, 1).await;
    let kube = &lab.kube;
    let pods = slow("solo", 1, 0)
        .budget(json!({"maxUnavailable": 1}))
        .template(json!({"spec": {"priorityClassName": "system-cluster-critical"}}))
        .start_on(kube, &[node(0)])
        .await;
    // The forecast does not evaluate a quota that has a scope.
    let scope = json!({"matchExpressions": [{"scopeName": "PriorityClass", "operator": "Exists"}]});
    kube.create(json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "one"}, "spec": {"hard": {"pods": "1"}, "scopeSelector": scope}})).await;
    let path = "api/v1/namespaces/default/resourcequotas/one";
    eventually("the quota is counted", async || {
        kube.get(path).await["status"]["used"]["pods"] == "1"
    })
    .await;
    let mut roll = lab.roll("driver", "--keep-serving --allow-downtime").start();
    roll.wait_for(&format!("evict default/{}", pods[0])).await;
    kube.send("DELETE", path, Value::Null).await.unwrap();
    let said = roll.finish().await.expect(0, &["exceeded quota", "back in its ReplicaSet"]).stdout;
    assert_eq!(said.matches("out of its ReplicaSet").count(), 1, "{said}");
    assert_whole(kube, "solo", 1).await;
}
