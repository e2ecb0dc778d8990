//! `status`, `validate`, `cordon` and `uncordon` on Nodes that no cloud group has.

use serde_json::{Value, json};

use crate::lab::{Lab, eventually, metal::Metal, project::Project};

/// Each group's name, kind, status and number of machines.
fn groups(status: &Value) -> Vec<String> {
    let row = |group: &Value| {
        let [name, kind, status] =
            ["name", "kind", "status"].map(|key| group[key].as_str().unwrap());
        format!("{name} {kind} {status} {}", group["instances"].as_array().unwrap().len())
    };
    let mut rows: Vec<_> = status["groups"].as_array().unwrap().iter().map(row).collect();
    rows.sort();
    rows
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_mixed_cluster_shows_every_node_once_with_or_without_a_cloud_login() {
    let lab = Lab::outdated(2).await;
    let others = [
        (
            "capi",
            json!({"annotations": {"cluster.x-k8s.io/machine": "m", "cluster.x-k8s.io/owner-name": "md-0"}}),
        ),
        ("gke", json!({"labels": {"cloud.google.com/gke-nodepool": "pool-1"}})),
        ("fargate", json!({"labels": {"eks.amazonaws.com/compute-type": "fargate"}})),
        ("on-premises", json!({})),
    ];
    lab.cloud.kubelets.script(move |hosts| {
        for (name, metadata) in &others {
            let host = hosts.entry((*name).to_owned()).or_default();
            (host.boot, host.version) = (Some((*name).to_owned()), "v1.34.1".to_owned());
            host.patch = Some(json!({"metadata": metadata, "spec": {"taints": [{"key": "other", "effect": "NoSchedule"}]}}));
        }
    });
    eventually("all six have joined", async || lab.kube.list("nodes").await.len() == 6).await;
    let others = [
        "cluster-api/md-0 cluster-api Unknown 1",
        "fargate fargate Unknown 1",
        "gke/pool-1 gke Unknown 1",
        "no-owner no-owner Unknown 1",
    ];

    let status = lab.rollcage("watcher", "status -o json").run().await.expect(0, &[]);
    assert_eq!(
        groups(&status.json()),
        [&others[..], &["nodes auto-scaling NeedsUpdate 2"]].concat()
    );
    let table = lab.rollcage("watcher", "status").run().await;
    let table =
        table.expect(0, &["CURRENT", "Update them through Cluster API", "define a label group"]);
    assert!(!table.stdout.contains("READY"), "{}", table.stdout);

    let no_login =
        lab.rollcage("watcher", "status -o json").without("AWS_ACCESS").without("AWS_SE");
    let status = no_login.run().await.expect(1, &["cannot be read"]);
    assert_eq!(
        groups(&status.json()),
        [&["cloud-not-read cloud-not-read Unknown 2"], &others[..]].concat()
    );

    let roll = lab.roll("driver", "").run().await;
    roll.expect(0, &["cluster-api/md-0", "gke/pool-1", "no-owner"]);
    lab.cloud.assert_no_breach();
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn with_only_a_kubeconfig_status_shows_health_and_cordon_acts_at_once() {
    let lab = Lab::<Metal>::with_machines(&["server-1", "a", "b"]).await;
    let run = async |user, arguments| lab.rollcage(user, arguments).run().await;
    let status = run("watcher", "status -o json").await.expect(0, &[]).json();
    assert_eq!(
        groups(&status),
        ["no-owner no-owner Unknown 2", "no-owner/control-plane no-owner Unknown 1"]
    );
    run("watcher", "validate").await.expect(0, &["is valid"]);
    lab.roll("driver", "").run().await.expect(3, &["label group"]);
    let project =
        Project::new(lab.home.path(), &[("plan.yaml", "name: prod\nsteps: [{type: Roll}]\n")]);
    let plan = lab.rollcage("admin", &project.plan("run --yes")).run().await;
    plan.expect(3, &["nothing in the cluster can be rolled", "label group"]);

    run("driver", "cordon a --dry-run=client").await.expect(0, &["node/a cordoned (dry run)"]);
    run("watcher", "cordon a").await.expect(1, &["cannot cordon a"]);
    run("driver", "cordon a c").await.refused(2, &["c"]);
    run("driver", "cordon -l rack=z").await.refused(2, &["rack=z"]);
    assert!(lab.cordoned().await.is_empty());
    run("driver", "cordon a").await.expect(0, &["node/a cordoned"]);
    run("driver", "cordon node/a").await.expect(0, &["node/a already cordoned"]);
    let kubectl = lab.rollcage("admin", "").instead("kubectl".into(), &["cordon", "server-1"]);
    kubectl.env("PATH", &std::env::var("PATH").unwrap()).run().await.expect(0, &[]);
    let conditions = json!([
        {"type": "Ready", "status": "False", "reason": "KubeletNotReady", "message": "PLEG is not healthy"},
        {"type": "DiskPressure", "status": "True"},
    ]);
    lab.patch_node("b", json!({"status": {"conditions": conditions}})).await;

    let shown = [
        "1 NotReady, 1 under pressure, 1 cordoned",
        "a is Ready, cordoned by driver",
        "server-1 is Ready, cordoned by kubectl",
        "PLEG is not healthy",
        "DiskPressure",
    ];
    run("watcher", "status").await.expect(0, &shown);
    run("watcher", "validate").await.expect(1, &["is not valid", "PLEG is not healthy"]);

    run("driver", "uncordon -l rack=a")
        .await
        .expect(0, &["node/a uncordoned", "node/b already uncordoned"]);
    assert!(lab.cordoned().await.is_empty());
    assert_eq!(lab.node("a").await["metadata"]["annotations"], Value::Null);
}
