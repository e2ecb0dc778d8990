//! Crashes, signals, damaged journals and an absent API server.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf};

use rustix::process::Signal;
use serde_json::json;

use crate::lab::{BRISK, Backend, Lab, Reply, eventually, quiet_spell};

fn journal(lab: &Lab, user: &str) -> PathBuf {
    let folder = fs::read_dir(lab.state_dir(user)).unwrap().next().unwrap().unwrap().path();
    let mut files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    files.find(|path| path.extension().is_some_and(|extension| extension == "jsonl")).unwrap()
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_crash_after_every_cloud_write_with_its_reply_lost_costs_no_machine() {
    let lab = Lab::empty().await;
    lab.cloud.add_group("nodes", "node", 2, &["AvailabilityZones.member.2=eu-west-1b"]).await;
    lab.populate(2).await;
    lab.cloud.script(|call| if call.is_write() { Reply::Lose } else { Reply::Pass });
    loop {
        let (writes, mut roll) = (lab.cloud.writes().len(), lab.roll("driver", "").start());
        eventually("the next write or the end", async || {
            lab.cloud.writes().len() > writes || roll.has_exited()
        })
        .await;
        if roll.has_exited() {
            roll.finish().await.expect(0, &["it took effect"]);
            break;
        }
        roll.signal(Signal::KILL);
        assert_eq!(roll.finish().await.code, None);
    }
    let writes = lab.cloud.writes();
    let actions: Vec<_> = writes.iter().map(|write| write.split(' ').next().unwrap()).collect();
    let lane = ["SetDesiredCapacity", "TerminateInstanceInAutoScalingGroup"];
    assert_eq!(
        actions,
        [
            ["SuspendProcesses", "UpdateAutoScalingGroup"],
            lane,
            lane,
            ["UpdateAutoScalingGroup", "ResumeProcesses"]
        ]
        .concat()
    );
    lab.assert_rolled().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn every_way_of_stopping_is_recorded_and_a_damaged_journal_is_left_alone() {
    let lab = Lab::outdated(1).await;
    lab.set_budget(4).await;
    let lease = "apis/coordination.k8s.io/v1/namespaces/rollcage/leases/rollcage";
    for (signal, name) in
        [(Signal::HUP, "SIGHUP"), (Signal::TERM, "SIGTERM"), (Signal::INT, "SIGINT")]
    {
        let mut roll = lab.roll("driver", "--forecast=false").start();
        roll.wait_for("cannot be evicted").await;
        roll.signal(signal);
        roll.finish().await.expect(
            3,
            &[
                &format!("stopped driving: {name}"),
                "cordon on 1 node",
                "To resume: `rollcage roll --yes --context ",
                &format!(
                    " --state-namespace rollcage --state-dir {}`",
                    lab.state_dir("driver").display()
                ),
            ],
        );
        assert!(lab.kube.get(lease).await["spec"]["holderIdentity"].is_null());
    }
    let path = journal(&lab, "driver");
    for hangs_up in [true, false] {
        let mut cockpit = lab.rollcage("driver", BRISK).in_terminal();
        cockpit.answer("Press n to resume", "n").await;
        cockpit.answer("y drive", "y").await;
        cockpit.see("you drive").await;
        if hangs_up {
            cockpit.hang_up()
        } else {
            cockpit.press("\x03")
        }
        assert_eq!(cockpit.exit_code().await, 3);
        assert!(
            fs::read_to_string(&path)
                .unwrap()
                .lines()
                .last()
                .unwrap()
                .contains(r#""event":"stopped""#)
        );
        assert!(lab.kube.get(lease).await["spec"]["holderIdentity"].is_null());
    }

    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    let whole = fs::read_to_string(&path).unwrap();
    for (bad, complaint) in [
        (whole.replacen("group_reached", "group_touched", 1), ":2: the journal is damaged"),
        (whole.replacen(r#""format":1"#, r#""format":99"#, 1), ":1: the journal is in format 99"),
    ] {
        fs::write(&path, &bad).unwrap();
        lab.roll("driver", "").run().await.refused(1, &[&format!("{}{complaint}", path.display())]);
        assert_eq!(fs::read_to_string(&path).unwrap(), bad);
    }
    fs::write(&path, &whole[..whole.len() - 20]).unwrap();
    lab.set_budget(3).await;
    lab.roll("driver", "").run().await.expect(0, &["resuming roll"]);
    assert!(fs::read_to_string(&path).unwrap().starts_with(&whole));
    lab.assert_rolled().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn an_absent_api_server_throttling_and_an_expired_login_do_not_lose_the_place() {
    let mut lab = Lab::outdated(1).await;
    let mut refusals = 2;
    lab.cloud.script(move |call| match call.action() {
        "SetDesiredCapacity" if refusals > 0 => {
            refusals -= 1;
            Reply::Error(400, "Throttling")
        }
        "TerminateInstanceInAutoScalingGroup" => Reply::Error(403, "ExpiredToken"),
        _ => Reply::Pass,
    });
    lab.roll("driver", "").run().await.expect(
        3,
        &["throttled: autoscaling:SetDesiredCapacity", "login missing or expired", "Log in"],
    );

    lab.cloud.script(|_| Reply::Pass);
    let mut roll =
        lab.rollcage("driver", "roll --yes --poll-interval=200ms --post-drain-delay=1h").start();
    roll.wait_for("Waiting for the post-drain delay on").await;
    let writes = lab.cloud.writes();
    lab.plane.stop_api_server();
    roll.wait_for("Waiting: cannot use").await;
    lab.plane.start_api_server().await;
    lab.rollcage("watcher", "pause").run().await.expect(0, &["Paused: driver"]);
    assert_eq!(lab.cloud.writes(), writes);
    lab.rollcage("watcher", "resume").run().await.expect(0, &["Resumed"]);
    roll.signal(Signal::TERM);
    roll.finish().await.expect(3, &[]);
    lab.roll("driver", "").run().await.expect(0, &[]);
    lab.assert_rolled().await;
}

/// The lab runs no containers, so the test starts one process for each of the Job's pods.
#[tokio::test]
#[ignore = "needs the lab"]
async fn the_job_takes_its_own_node_last_and_survives_its_own_eviction() {
    let lab = Lab::outdated(2).await;
    lab.kube.apply(include_str!("../../config/job.yaml")).await;
    let token = lab
        .kube
        .send(
            "POST",
            "api/v1/namespaces/rollcage/serviceaccounts/rollcage/token",
            json!({"spec": {}}),
        )
        .await
        .unwrap();
    lab.plane.write_kubeconfig("job", json!({"token": token["status"]["token"]}));
    let pod = async || {
        lab.kube.list("namespaces/rollcage/pods").await.into_iter().find(|pod| {
            pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null()
        })
    };
    eventually("the Job's pod runs", async || pod().await.is_some()).await;
    let first = pod().await.unwrap();
    let own = first["spec"]["nodeName"].as_str().unwrap();

    let slow = "roll --yes --poll-interval=200ms --validate-count=1 --node-interval=0 --post-drain-delay=3s";
    let mut roll = lab.rollcage("job", slow).env("ROLLCAGE_OWN_NODE", own).start();
    let watch = lab.rollcage("watcher", "watch").start();
    roll.wait_for(&format!("evict rollcage/{}", first["metadata"]["name"].as_str().unwrap())).await;
    roll.signal(Signal::TERM);
    roll.finish()
        .await
        .expect(3, &["system:serviceaccount:rollcage:rollcage started", "1 of 2 machines done"]);
    fs::remove_dir_all(lab.state_dir("job")).unwrap();
    eventually("the Job's next pod runs", async || {
        pod().await.is_some_and(|pod| pod["metadata"]["uid"] != first["metadata"]["uid"])
    })
    .await;
    quiet_spell().await;
    lab.rollcage("job", slow).run().await.expect(0, &["resuming roll"]);
    watch.finish().await.expect(0, &["the roll is complete"]);
    lab.assert_rolled().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_cluster_that_refuses_every_write_for_longer_than_the_lease_is_trusted_is_a_wait() {
    let lab = crate::forecast::fleet(2, 1).await;
    let bindings = ["clusterrolebindings", "namespaces/rollcage/rolebindings"]
        .map(|kind| format!("apis/rbac.authorization.k8s.io/v1/{kind}/rollcage-driver"));
    let subjects = lab.kube.get(&bindings[0]).await["subjects"].take();
    let mut roll = lab.roll("driver", "").start();
    roll.wait_for("nodes_0 Surge").await;
    for binding in &bindings {
        lab.kube.patch(binding, json!({"subjects": null})).await;
    }
    roll.wait_for("permission denied").await;
    tokio::time::sleep(std::time::Duration::from_secs(12)).await;
    for binding in &bindings {
        lab.kube.patch(binding, json!({"subjects": subjects})).await;
    }
    roll.finish().await.expect(0, &["the roll is complete"]);
    lab.assert_no_trace().await;
}
