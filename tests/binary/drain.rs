//! `rollcage drain`, with only a kubeconfig.

use rustix::process::Signal;
use serde_json::json;

use crate::lab::{
    Finished, Kube, Lab, eventually, metal::Metal, observer::movable_pods, quiet_spell,
    workloads::App,
};

async fn drain(lab: &Lab<Metal>, arguments: &str) -> Finished {
    lab.rollcage("driver", &format!("drain {arguments}")).run().await
}

async fn apps_on(lab: &Lab<Metal>, node: &str) -> Vec<String> {
    let pods = movable_pods(&lab.kube, node).await;
    let mut apps: Vec<_> = pods
        .iter()
        .map(|pod| pod["metadata"]["labels"]["app"].as_str().unwrap().to_owned())
        .collect();
    apps.sort();
    apps.dedup();
    apps
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn drain_previews_and_then_moves_the_pods_and_leaves_the_nodes_cordoned() {
    let lab = Lab::<Metal>::with_machines(&["a", "b", "c"]).await;
    let slow = json!({"metadata": {"annotations": {"lab/start-seconds": "2"}}});
    App::new("login", 1).template(slow).start_on(&lab.kube, &["a".to_owned()]).await;
    drain(&lab, "a").await.expect(0, &["evict default/login-", "--yes"]);
    drain(&lab, "a --yes --dry-run=client").await.expect(0, &["evict default/login-"]);
    assert_eq!(lab.writes(), [""; 0]);

    let (web, login) = (lab.kube.watch_ready("web"), lab.kube.watch_ready("login"));
    drain(&lab, "a b --yes --keep-serving --ignore-daemonsets --delete-emptydir-data")
        .await
        .expect(0, &["a is drained", "b is drained"]);
    assert_eq!(lab.kube.ready_pods("web").await.len(), 4);
    assert_eq!((*web.borrow(), *login.borrow()), (3, 1));
    assert_eq!((apps_on(&lab, "a").await, apps_on(&lab, "b").await), (vec![], vec![]));
    assert_eq!(lab.kube.ready_pods("agent").await.len(), 3);
    assert_eq!(lab.cordoned().await, ["a", "b"]);
    lab.rollcage("watcher", "status").run().await.expect(0, &["a is Ready, cordoned by driver"]);
    lab.rollcage("driver", "report").run().await.expect(0, &["a was drained and left cordoned"]);

    // The pods of the last Node have nowhere to go.
    drain(&lab, "c --yes").await.expect(3, &["web"]);
    assert_eq!(lab.cordoned().await, ["a", "b"]);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_flags_of_kubectl_drain_keep_their_meaning_and_the_weaker_ones_are_recorded() {
    let lab = Lab::<Metal>::with_machines(&["a", "b"]).await;
    App::new("db", 1)
        .budget(json!({"maxUnavailable": 0}))
        .start_on(&lab.kube, &["a".to_owned()])
        .await;
    let spec = json!({"nodeName": "a", "containers": [{"name": "c", "image": "none"}]});
    lab.kube.create(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "bare", "labels": {"app": "bare"}}, "spec": spec})).await;

    drain(&lab, "a --yes").await.expect(3, &["default/bare", "default/db"]);
    let anyway = "a --yes --force --disable-eviction";
    drain(&lab, &format!("{anyway} --ignore-daemonsets=false"))
        .await
        .expect(3, &["agent", "--ignore-daemonsets"]);
    drain(&lab, &format!("{anyway} --delete-emptydir-data=false"))
        .await
        .expect(3, &["web", "--delete-emptydir-data"]);
    assert!(lab.cordoned().await.is_empty());

    drain(&lab, "a --yes --pod-selector app=web --timeout=2m")
        .await
        .expect(0, &["OVERRIDE by driver", "--pod-selector=app=web"]);
    assert_eq!(apps_on(&lab, "a").await, ["bare", "db"]);
    drain(&lab, &format!("{anyway} --grace-period=1 --chunk-size=500")).await.expect(0, &[]);
    assert_eq!(apps_on(&lab, "a").await, [""; 0]);
    let report = lab.rollcage("driver", "report").run().await;
    report.expect(0, &["--force", "--disable-eviction", "--grace-period=1"]);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_drain_can_be_paused_and_goes_on_with_the_flags_of_the_command_that_resumes_it() {
    let lab = Lab::<Metal>::with_machines(&["a", "b"]).await;
    App::new("db", 2)
        .budget(json!({"minAvailable": 2}))
        .start_on(&lab.kube, &["a".to_owned(), "b".to_owned()])
        .await;
    let mut first =
        lab.rollcage("driver", "drain a --yes --forecast=false --grace-period=1").start();
    first.wait_for("default/db").await;
    lab.rollcage("partner", "pause").run().await.expect(0, &[]);
    first.wait_for("partner paused").await;
    lab.kube.patch(&Kube::budget_path("db"), json!({"spec": {"minAvailable": 1}})).await;
    eventually("the PDB allows an eviction", async || {
        lab.kube.get(&Kube::budget_path("db")).await["status"]["disruptionsAllowed"] == 1
    })
    .await;
    quiet_spell().await;
    assert!(apps_on(&lab, "a").await.contains(&"db".to_owned()));
    first.signal(Signal::TERM);
    first.finish().await.expect(3, &["To resume: `rollcage drain a --grace-period=1 --yes"]);

    let mut second = lab.rollcage("driver", "drain a --yes").start();
    second.wait_for("resuming").await;
    lab.rollcage("partner", "resume").run().await;
    let log = second.finish().await.expect(0, &["a is drained"]).stdout;
    assert!(!log.contains("OVERRIDE"), "a flag outlived its command: {log}");
    assert_eq!((apps_on(&lab, "a").await, lab.cordoned().await), (vec![], vec!["a".to_owned()]));
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_cockpit_cordons_and_drains_a_node_that_no_group_has() {
    let lab = Lab::<Metal>::with_machines(&["a", "b"]).await;
    let mut terminal = lab.rollcage("driver", "").in_terminal();
    terminal.answer("no-owner", "\tX").await;
    terminal.answer("Cordon a", "y").await;
    lab.await_cordon("a").await;
    // A key acts on the Node as its row shows it, which can be later than the message in the footer.
    terminal.answer("! cordoned", "X").await;
    terminal.answer("Uncordon a", "y").await;
    eventually("the cordon is gone", async || lab.cordoned().await.is_empty()).await;
    eventually("the row shows that", async || !terminal.screen().contains("! cordoned")).await;
    terminal.press("D");
    terminal.answer("Evicts", "y").await;

    terminal.see("1 Node drained").await;
    assert_eq!(apps_on(&lab, "a").await, [""; 0]);
    assert_eq!(lab.cordoned().await, ["a"]);
}
