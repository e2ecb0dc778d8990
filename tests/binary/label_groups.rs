//! Label groups: machines with no cloud API, which a command updates.

use std::{fs, os::unix::fs::PermissionsExt};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::lab::{
    BRISK, Backend, Finished, Lab, Rollcage, eventually,
    metal::{Metal, NEW, OLD, UPGRADE},
};

const GOAL: &str = "goal: {kubeletVersion: v1.34.1}";

async fn roll(lab: &Lab<Metal>, more: &str) -> Finished {
    lab.roll("driver", more).run().await
}

async fn status(lab: &Lab<Metal>) -> Finished {
    lab.rollcage("watcher", "status").run().await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_control_plane_goes_first_and_each_command_runs_once_on_a_drained_node() {
    let lab = Lab::<Metal>::with_machines(&["a", "b", "server-1", "server-2", "server-3"]).await;
    let facts =
        "echo $ROLLCAGE_ROLE $ROLLCAGE_FIRST_IN_GROUP $ROLLCAGE_GOAL_KUBELET_VERSION >>facts";
    // A reboot cuts the connection of ssh, which then exits with 255.
    lab.cloud.define_group(GOAL, &format!("{facts}; {UPGRADE}; exit 255"));
    status(&lab).await.expect(0, &["metal-control-plane", "NeedsUpdate", OLD, NEW]);
    lab.rollcage("driver", "cordon b").run().await.expect(0, &[]);

    roll(&lab, "").await.expect(0, &["b updated"]);
    let (server, worker) = ("ControlPlane false v1.34.1", "Node false v1.34.1");
    let facts = fs::read_to_string(lab.home.path().join("facts")).unwrap();
    let expected = ["ControlPlane true v1.34.1", server, server, "Node true v1.34.1", worker];
    assert_eq!(facts.lines().collect::<Vec<_>>(), expected);
    assert_eq!((lab.cordoned().await, lab.cloud.most_cordoned()), (vec!["b".to_owned()], 2));
    assert!(!status(&lab).await.expect(0, &["UpToDate"]).stdout.contains("NeedsUpdate"));
    lab.rollcage("driver", "report").run().await.expect(0, &["updated"]);
    lab.rollcage("driver", "uncordon b").run().await.expect(0, &[]);
    roll(&lab, "").await.expect(0, &[]);
    lab.assert_rolled().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_command_that_does_not_reach_the_goal_holds_and_runs_again_only_on_request() {
    let lab = Lab::<Metal>::with_machines(&["a", "b", "c"]).await;
    let keys = format!("{GOAL}, timeout: 4s");
    lab.cloud.define_group(&keys, "echo 'no such package' >&2; exit 100");
    roll(&lab, "").await.expect(3, &["the command failed", "no such package", "--run-again"]);
    let [first] = lab.cloud.commands_run().try_into().unwrap();
    roll(&lab, "").await.expect(3, &["the command failed"]);
    assert_eq!(lab.cloud.commands_run().len(), 1);

    let again = format!("--run-again {first}");
    let attempts = [
        ("true", "boot ID from before"),
        ("exit 255", "boot ID from before"),
        ("reboot v1.33.5", "came back short of the goal"),
    ];
    for (script, reason) in attempts {
        lab.cloud.define_group(&keys, script);
        roll(&lab, &again).await.expect(3, &[reason]);
    }
    assert_eq!(
        (lab.cloud.commands_run(), lab.cordoned().await),
        (vec![first.clone(); 4], vec![first.clone()])
    );
    for node in lab.kube.list("nodes").await.iter().filter(|node| node["metadata"]["name"] != first)
    {
        assert_eq!(node["spec"], json!({}));
    }

    lab.rollcage("driver", "abort --yes").run().await.expect(3, &["may be half updated"]);
    assert_eq!(lab.cordoned().await, [first]);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_command_outlives_its_driver_and_is_not_repeated() {
    let lab = Lab::<Metal>::with_machines(&["a", "b"]).await;
    let wait = "for _ in $(seq 600); do [ -e go ] || sleep 0.1; done";
    lab.cloud.define_group(GOAL, &format!("{wait}; echo finishing; {UPGRADE}"));
    let mut driver = lab.roll("driver", "").start();
    driver.wait_for("run the command").await;
    driver.signal(Signal::KILL);
    driver.finish().await;
    roll(&lab, "").await.expect(3, &["is not known", "may still be running"]);
    let [first] = lab.cloud.commands_run().try_into().unwrap();

    fs::write(lab.home.path().join("go"), "").unwrap();
    eventually("the command finishes", async || {
        lab.node(&first).await["status"]["nodeInfo"]["kubeletVersion"] == NEW
    })
    .await;
    roll(&lab, "").await.expect(0, &[]);
    lab.assert_rolled().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_machine_may_return_as_a_new_node_of_the_same_name() {
    let lab = Lab::<Metal>::with_machines(&["a", "b"]).await;
    lab.cloud.define_group(&format!("{GOAL}, expect: replace"), "true");
    let (before, mut driver) = (lab.node("a").await, lab.roll("driver", "--node a").start());
    driver.wait_for("to return").await;
    lab.kube.send("DELETE", "api/v1/nodes/a", Value::Null).await.unwrap();
    lab.cloud.boot("a", NEW);
    driver.finish().await.expect(0, &["a updated"]);
    assert_ne!(lab.node("a").await["metadata"]["uid"], before["metadata"]["uid"]);
    assert_eq!(lab.cloud.commands_run(), ["a"]);
    lab.assert_no_trace().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_probe_or_a_marker_says_which_nodes_need_an_update() {
    let lab = Lab::<Metal>::with_machines(&["a", "b", "c"]).await;
    let probe =
        "goal: {probe: [sh, -c, 'test $ROLLCAGE_NODE != c || exit 7; test -e due-$ROLLCAGE_NODE']}";
    lab.cloud.define_group(probe, &format!("rm due-$ROLLCAGE_NODE; reboot {OLD}"));
    fs::write(lab.home.path().join("due-b"), "").unwrap();
    status(&lab).await.expect(0, &["the probe says that it needs an update", "the probe failed"]);
    roll(&lab, "").await.expect(3, &["b updated", "its status is unknown"]);
    assert_eq!(lab.cloud.commands_run(), ["b"]);

    lab.cloud.define_group("goal: {marker: example.com/reboot-required}", "true");
    lab.patch_node(
        "a",
        json!({"metadata": {"annotations": {"example.com/reboot-required": "true"}}}),
    )
    .await;
    lab.rollcage("driver", "roll")
        .run()
        .await
        .expect(0, &["1 machine", "it has example.com/reboot-required"]);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn no_command_runs_while_it_would_be_unsafe() {
    let lab = Lab::<Metal>::with_machines(&["a", "b", "server-1"]).await;
    let workers = "--role Node --validation-timeout 2s";
    lab.cloud.define_group("goal: {kubeletVersion: v1.35.0}", UPGRADE);
    roll(&lab, workers).await.expect(3, &["too new for the API server"]);
    lab.cloud.write_settings("groups: {one: {selector: rack=a, run: [no-such-program]}}");
    roll(&lab, "--force --role Node").await.expect(3, &["no-such-program"]);
    lab.cloud
        .write_settings("groups: {one: {selector: rack=a, run: ['true']}, two: {selector: rack}}");
    roll(&lab, "--force").await.expect(2, &["both match Node"]);

    lab.cloud.outdate().await;
    let kured = |value: Value| json!({"metadata": {"annotations": {"weave.works/kured-reboot-in-progress": value}}});
    lab.patch_node("server-1", kured("now".into())).await;
    roll(&lab, workers).await.expect(3, &["kured is rebooting server-1"]);
    lab.rollcage("driver", "abort --yes").run().await.expect(0, &[]);
    let lock = |holder: &str, created: &str| {
        let lock =
            json!({"locks": [{"nodeID": holder, "created": created, "TTL": 60_000_000_000_u64}]});
        json!({"metadata": {"annotations": {"weave.works/kured-node-lock": lock.to_string()}}})
    };
    let mentions_kured = async |lock: Value| {
        lab.kube.patch("apis/apps/v1/namespaces/default/daemonsets/agent", lock).await;
        lab.rollcage("driver", "check").run().await.stdout.contains("kured is rebooting")
    };
    assert!(!mentions_kured(lock("manual", "2999-01-01T00:00:00Z")).await);
    lab.patch_node("server-1", kured(Value::Null)).await;
    assert!(mentions_kured(lock("b", "2999-01-01T00:00:00Z")).await);
    assert!(!mentions_kured(lock("b", "2020-01-01T00:00:00Z")).await);
    roll(&lab, "").await.expect(3, &["the Kubernetes API may be down", "--allow-downtime"]);
    assert_eq!((lab.cloud.commands_run(), lab.cordoned().await), (vec![], vec![]));

    roll(&lab, "--allow-downtime").await.expect(0, &[]);
    lab.assert_rolled().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_examples_send_their_commands_to_the_nodes_address() {
    let lab = Lab::<Metal>::with_machines(&["a", "b"]).await;
    lab.patch_node(
        "a",
        json!({"status": {"addresses": [{"type": "InternalIP", "address": "127.0.0.9"}]}}),
    )
    .await;
    let (home, ssh) = (lab.home.path(), lab.home.path().join("ssh"));
    let stand_in = r#"#!/bin/sh
cd; shift 7
[ "$2" != test ] || exec test ! -e sent
echo "$*" >>sent
echo "a-$$ ${ROLLCAGE_GOAL_KUBELET_VERSION:-v1.33.5}" >next && mv next metal/a
"#;
    fs::write(&ssh, stand_in).unwrap();
    fs::set_permissions(&ssh, fs::Permissions::from_mode(0o755)).unwrap();
    let run = async |example: &str, command: &str| {
        let settings = format!("{}/config/label-groups/{example}.yaml", env!("CARGO_MANIFEST_DIR"));
        let state =
            format!("--state-namespace=rollcage --state-dir={}", lab.state_dir("driver").display());
        let rollcage = Rollcage::new(home, &format!("{command} --config={settings} {state}"));
        let rollcage = rollcage.env("KUBECONFIG", lab.plane.kubeconfig("driver").to_str().unwrap());
        rollcage.env("PATH", &format!("{}:/usr/bin:/bin", home.display())).run().await
    };
    for example in ["reboot", "k3s", "kubeadm"] {
        run(example, &format!("roll --yes --node a {BRISK}")).await.expect(0, &["a updated"]);
    }
    let sent = fs::read_to_string(home.join("sent")).unwrap();
    let expected = ["systemctl reboot", "sh -s -- v1.34.2+k3s1 k3s-agent", "sh -s -- v1.34.2 node"];
    assert_eq!(sent, expected.map(|command| format!("127.0.0.9 sudo {command}\n")).concat());
    lab.patch_node("a", json!({"status": {"nodeInfo": {"osImage": "Talos (v1.11.2)"}}})).await;
    run("talos", "status").await.expect(0, &["OS Talos (v1.11.2), goal Talos (v1.11.5)"]);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn two_servers_need_consent_and_workers_wait_for_a_partly_upgraded_control_plane() {
    let lab = Lab::<Metal>::with_machines(&["a", "b", "server-1", "server-2"]).await;
    lab.cloud.outdate().await;
    roll(&lab, "--limit 1").await.expect(3, &["at most two etcd members"]);
    roll(&lab, "--limit 1 --allow-downtime").await.expect(0, &[]);
    roll(&lab, "--node a").await.expect(3, &["too new for the API server, which runs 1.33"]);
    assert_eq!(lab.cloud.commands_run().len(), 1);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_new_roll_starts_no_second_command_beside_one_that_still_runs() {
    let lab = Lab::<Metal>::with_machines(&["a", "b"]).await;
    lab.cloud.write_settings("groups: {metal: {selector: rack=z, run: ['true']}}");
    roll(&lab, "").await.expect(3, &["selector matches no Node"]);

    lab.cloud.define_group(GOAL, "for _ in $(seq 600); do [ ! -e update.sh ] || sleep 0.1; done");
    let mut driver = lab.roll("driver", "--node a").start();
    driver.wait_for("run the command").await;
    driver.signal(Signal::TERM);
    driver.finish().await;
    lab.rollcage("driver", "abort --yes").run().await.expect(3, &["may be half updated"]);
    let texts =
        ["Make sure that its command is not still running", "is still running on this computer"];
    roll(&lab, "--node a").await.expect(3, &texts);
    assert_eq!(lab.cloud.commands_run(), ["a"]);
}
