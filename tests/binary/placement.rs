//! Where evicted pods go, and which unready pods stop a roll, on the real scheduler.

use serde_json::json;

use crate::{
    forecast::{fleet, node},
    lab::{Arm, Backend, Lab, eventually, workloads::App},
};

fn sized(name: &str, replicas: usize, cpu: &str) -> App {
    App::new(name, replicas).template(json!({"spec": {"containers": [{"name": "c", "image": "none", "resources": {"requests": {"cpu": cpu}}}]}}))
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn placeholder_pods_count_as_room_and_need_none() {
    let lab = fleet(2, 2).await;
    let kube = &lab.kube;
    kube.create(json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "spare"}, "value": -1})).await;
    sized("real", 2, "3").start_on(kube, &[node(0), node(1)]).await;
    sized("small", 2, "1")
        .template(json!({"spec": {"priorityClassName": "spare"}}))
        .create(kube)
        .await;
    sized("large", 2, "3")
        .template(json!({"spec": {"priorityClassName": "spare"}}))
        .create(kube)
        .await;
    eventually("the small placeholders run", async || kube.ready_pods("small").await.len() == 2)
        .await;
    lab.rollcage("driver", "check").run().await.expect(0, &[]);
    lab.roll("driver", "--validation-timeout=1m").run().await.expect(0, &[]);
    assert_eq!(kube.ready_pods("real").await.len(), 2);
    lab.assert_rolled().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn check_names_a_spread_that_counts_the_emptied_node_and_pods_that_may_come_back() {
    let lab = fleet(2, 1).await;
    let (kube, check) = (&lab.kube, async |flags: &str| {
        lab.rollcage("driver", &format!("check {flags}")).run().await
    });
    App::new("tolerant", 1).template(json!({"spec": {"tolerations": [{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}]}})).start_on(kube, &[node(0)]).await;
    check("--max-surge=0")
        .await
        .expect(0, &["tolerates the cordon, so the scheduler may put it back"]);

    let spread = json!({"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"app": "even"}}});
    App::new("even", 4)
        .template(json!({"spec": {"topologySpreadConstraints": [spread]}}))
        .create(kube)
        .await;
    eventually("the pods run", async || kube.ready_pods("even").await.len() == 4).await;
    check("").await.expect(
        1,
        &["The cause is nodes000000 itself", "nodeTaintsPolicy: Honor", "--allow-downtime"],
    );
    check("--allow-downtime").await.expect(0, &[]);

    App::new("fixed", 1).template(json!({"spec": {"nodeName": node(0)}})).create(kube).await;
    eventually("the pod runs", async || kube.ready_pods("fixed").await.len() == 1).await;
    check("--allow-downtime").await.expect(1, &["because Deployment default/fixed sets nodeName"]);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn check_foresees_that_a_pod_which_tolerates_everything_returns_unless_a_node_is_emptier() {
    let lab = fleet(2, 1).await;
    let kube = &lab.kube;
    lab.cloud.state().observer.unavailable = 1;
    sized("busy", 1, "2").start_on(kube, &[node(1)]).await;
    App::new("operator", 1)
        .template(json!({"spec": {"tolerations": [{"operator": "Exists"}]}}))
        .create(kube)
        .await;
    eventually("the pod runs", async || kube.ready_pods("operator").await.len() == 1).await;
    lab.rollcage("driver", "check --max-surge=0")
        .run()
        .await
        .expect(1, &["has no emptier Node to go to"]);
    lab.roll("driver", "--max-surge=0 --forecast=false")
        .run()
        .await
        .expect(3, &["keeps coming back"]);
    lab.rollcage("driver", "abort --yes").run().await.expect(0, &[]);
    lab.rollcage("driver", "check").run().await.expect(0, &[]);
    lab.roll("driver", "").run().await.expect(0, &[]);
    lab.assert_no_trace().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn check_reports_what_the_first_validation_would_and_both_ignore_what_cannot_matter() {
    let lab = fleet(2, 1).await;
    let kube = &lab.kube;
    let dns = App::new("dns", 2)
        .template(json!({"spec": {"priorityClassName": "system-cluster-critical"}}))
        .start_on(kube, &[node(1), node(1)])
        .await;
    kube.set_ailment(&dns[0], "CrashLoopBackOff").await;
    let failure = format!("critical pod default/{} is not ready (CrashLoopBackOff)", dns[0]);
    lab.rollcage("driver", "check")
        .run()
        .await
        .expect(1, &["The cluster does not validate", &failure]);
    let held = lab.roll("driver", "--validation-timeout=2s").run().await.expect(3, &[&failure]);
    assert!(!held.stderr.contains("Possible remedy"), "{}", held.stderr);

    // A Failed pod that has been replaced, and node-critical pods of Nodes that are in no group.
    kube.set_phase(&dns[0], "Failed").await;
    eventually("the pod is replaced", async || kube.ready_pods("dns").await.len() == 2).await;
    let by_name = json!({"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["fargate"]}]}]});
    let spec = json!({"priorityClassName": "system-node-critical", "containers": [{"name": "c", "image": "none"}], "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": by_name}}});
    kube.create(
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "proxy"}, "spec": spec}),
    )
    .await;
    let outside = json!({"metadata": {"name": "fargate"}, "spec": {"providerID": "aws:///a/fargate-1", "unschedulable": true}});
    kube.send("POST", "api/v1/nodes", outside).await.unwrap();
    lab.rollcage("driver", "validate").run().await.expect(0, &[]);
    lab.roll("driver", "--validation-timeout=1m").run().await.expect(0, &[]);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn no_pod_moves_twice_although_a_later_group_has_empty_nodes() {
    let lab = Lab::<Arm>::start().await;
    lab.cloud.add_set("first", 1, json!({}));
    lab.add_workloads(1).await;
    lab.cloud.add_set("second", 2, json!({}));
    eventually("the nodes join", async || lab.kube.list("nodes").await.len() == 3).await;
    lab.cloud.outdate().await;
    lab.roll("driver", "").run().await.expect(0, &[]);
    let report = lab.rollcage("driver", "report -o json").run().await.json();
    let web = &report["workloads"][0];
    assert_eq!([&web["moves"], &web["movedAgain"]], [4, 0], "{web}");
    lab.assert_rolled().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_example_job_may_run_under_restricted_pod_security() {
    let lab = Lab::<Arm>::start().await;
    let restricted =
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    lab.kube.patch("api/v1/namespaces/rollcage", restricted).await;
    let objects =
        serde_saphyr::from_multiple::<serde_json::Value>(include_str!("../../config/job.yaml"))
            .unwrap();
    let pod = json!({"metadata": {"name": "job"}, "spec": objects[1]["spec"]["template"]["spec"]});
    let created = lab.kube.send("POST", "api/v1/namespaces/rollcage/pods?dryRun=All", pod).await;
    assert_eq!(created.map(drop).map_err(|error| error.to_string()), Ok(()));
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn preempting_a_job_is_a_blocker_and_a_pod_with_a_port_is_no_placeholder() {
    let lab = fleet(2, 1).await;
    let kube = &lab.kube;
    for (name, value) in [("high", 10), ("low", -1)] {
        kube.create(json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}, "value": value})).await;
    }
    sized("urgent", 1, "3")
        .template(json!({"spec": {"priorityClassName": "high"}}))
        .start_on(kube, &[node(0)])
        .await;
    let port = json!([{"name": "c", "image": "none", "ports": [{"containerPort": 80}]}]);
    App::new("modest", 1)
        .template(json!({"spec": {"priorityClassName": "low", "containers": port}}))
        .start_on(kube, &[node(0)])
        .await;
    let large = json!([{"name": "c", "image": "none", "resources": {"requests": {"cpu": "3"}}}]);
    let job = kube
        .add_job("etl", json!({"backoffLimit": 0, "template": {"spec": {"containers": large}}}))
        .await;
    let preempts = format!(
        "may preempt default/{job} to make room for a pod from this Node. That may fail its Job"
    );
    lab.rollcage("driver", "check --max-surge=0").run().await.expect(1, &[&preempts]);
    let with_surge = lab
        .rollcage("driver", "check")
        .run()
        .await
        .expect(0, &["Deployment default/modest will be down"]);
    assert!(!with_surge.stdout.contains("preempt"), "{}", with_surge.stdout);
}
