//! Rolling scale sets.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::lab::{Arm, Backend, Lab, arm::Reply, eventually, quiet_spell};

pub async fn outdated(size: usize, patch: Value) -> Lab<Arm> {
    let lab = Lab::<Arm>::start().await;
    lab.cloud.add_set("Nodes", size, patch);
    lab.populate(size as u32).await;
    lab
}

fn resize(capacity: u32) -> String {
    format!(r#"PATCH nodes {{"sku":{{"capacity":{capacity}}}}}"#)
}

async fn statuses(lab: &Lab<Arm>) -> Vec<String> {
    let status = lab.rollcage("watcher", "status -o json").run().await.json();
    let instances = status["groups"][0]["instances"].as_array().unwrap().iter();
    instances
        .map(|each| format!("{}: {}", each["status"], each["reason"]).replace('"', ""))
        .collect()
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_uniform_set_rolls_with_and_without_surge_though_names_are_reused_and_no_secret_is_logged()
 {
    let lab = outdated(2, json!({"properties": {"overprovision": true}})).await;
    let finished = lab.roll("driver", "").env("RUST_LOG", "trace").run().await;
    let finished = finished.expect(
        0,
        &[
            "started an operation to resize Nodes from 2 to 3",
            "nodes_0 replaced",
            "nodes_1 replaced",
        ],
    );
    let delete = |number| format!("DELETE nodes/virtualmachines/{number}");
    assert_eq!(lab.cloud.writes(), [resize(3), delete(0), resize(3), delete(1)]);
    let stored = json!(lab.kube.list("namespaces/rollcage/configmaps").await).to_string();
    for text in [&finished.stdout, &finished.stderr, &stored] {
        assert!(!text.contains("secret-of"), "{text}");
    }
    assert!(
        finished.stderr.contains("DEBUG") && !finished.stdout.contains("outside change"),
        "{finished:?}"
    );
    lab.assert_rolled().await;

    lab.cloud.state().observer.unavailable = 1;
    lab.cloud.outdate().await;
    lab.roll("driver", "--max-surge=0 --force").run().await.expect(0, &[]);
    let writes = lab.cloud.writes();
    assert_eq!([&writes[5], &writes[7]], [&resize(2); 2], "{writes:?}");
    assert_eq!(writes.len(), 8, "{writes:?}");
    lab.assert_rolled().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_flexible_set_is_rolled_then_one_machine_and_the_whole_set_are_deleted() {
    let lab = Lab::<Arm>::start().await;
    lab.cloud.add_set(
        "flex",
        2,
        json!({"properties": {"orchestrationMode": "Flexible", "upgradePolicy": null}}),
    );
    lab.cloud.add_set("Spare", 1, json!({}));
    lab.populate(3).await;
    lab.roll("driver", "--strategy=reimage")
        .run()
        .await
        .refused(2, &["flex", "cannot be reimaged in place"]);
    lab.roll("driver", "").run().await.expect(0, &["the roll is complete"]);
    assert_eq!(
        lab.cloud.writes().iter().filter(|write| write.starts_with("DELETE flex_")).count(),
        2
    );
    lab.assert_rolled().await;

    let vm_id = lab.cloud.state().set("spare").vms[0].vm_id.clone();
    let delete = async |what: &str| {
        lab.rollcage("driver", &format!("delete {what} --yes {}", crate::lab::BRISK)).run().await
    };
    delete(&format!("instance {vm_id}")).await.expect(0, &["spare_1 replaced"]);
    lab.cloud.state().observer.unavailable = 1;
    delete("group spare").await.expect(0, &["delete group Spare: done"]);
    assert_eq!(lab.cloud.state().sets.len(), 1);
    lab.cloud.state().observer.assert_no_breach();
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_crash_between_model_and_reimage_is_not_mistaken_for_up_to_date() {
    let latest = json!({"storageProfile": {"imageReference": {"version": "latest"}}});
    let lab = outdated(2, json!({"properties": {"virtualMachineProfile": latest}})).await;
    {
        // Only the custom data differs. Once the model is applied, no read shows that difference.
        let mut state = lab.cloud.state();
        state.newest_image = "24.04.1".to_owned();
        state.set("nodes").patch(&json!({"properties": {"virtualMachineProfile": {"osProfile": {"customData": "bmV3"}}}}));
        (state.observer.surge, state.observer.unavailable) = (0, 1);
    }
    let refuse = || Reply::Error(403, "AuthorizationFailed", "No right to reimage.".to_owned());
    lab.cloud
        .script(move |call| if call.path.ends_with("/reimage") { refuse() } else { Reply::Pass });
    lab.roll("driver", "--strategy=reimage")
        .run()
        .await
        .expect(3, &["permission denied", "No right to reimage."]);
    let half = "NeedsUpdate: the model is applied, but it has not been reimaged";
    assert_eq!(statuses(&lab).await, [half, "NeedsUpdate: the latest model is not applied"]);
    lab.rollcage("driver", "abort --yes --poll-interval=200ms")
        .run()
        .await
        .expect(3, &["has the new model but is not reimaged yet"]);
    assert_eq!(statuses(&lab).await[0], half);

    lab.cloud.script(|_| Reply::Pass);
    lab.cloud.state().newest_image = "24.04.2".to_owned();
    lab.cloud.state().calls.clear();
    lab.roll("driver", "--strategy=reimage")
        .run()
        .await
        .expect(0, &["nodes_0 reimaged", "nodes_1 reimaged"]);
    let lane = |n| {
        [
            format!(r#"POST nodes/manualupgrade {{"instanceIds":["{n}"]}}"#),
            format!("POST nodes/virtualmachines/{n}/reimage"),
        ]
    };
    assert_eq!(lab.cloud.writes(), [lane(0), lane(1)].concat());
    assert!(
        lab.cloud
            .state()
            .set("nodes")
            .vms
            .iter()
            .all(|vm| vm.disk == 2 && vm.image["exactVersion"] == "24.04.2")
    );
    assert_eq!(statuses(&lab).await, ["UpToDate: server 24.04.2"; 2]);
    lab.assert_rolled().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_kill_during_each_operation_or_before_its_reply_repeats_no_write() {
    let lab = outdated(2, json!({})).await;
    let mut writes = 0;
    lab.cloud.script(move |call| {
        writes += u32::from(call.is_write());
        if call.is_write() && writes > 2 { Reply::Lose } else { Reply::Pass }
    });
    for made in 1..=4 {
        let mut roll = lab.roll("driver", "").start();
        eventually("the next write", async || lab.cloud.writes().len() == made).await;
        lab.cloud.state().stalled = true;
        if made <= 2 {
            roll.wait_for("started an operation to").await;
        }
        roll.signal(Signal::KILL);
        roll.finish().await;
        let mut resumed = lab.roll("driver", "").start();
        resumed.wait_for("Waiting for Azure to").await;
        quiet_spell().await;
        assert_eq!(lab.cloud.writes().len(), made, "{}", resumed.output());
        resumed.signal(Signal::KILL);
        resumed.finish().await;
        lab.cloud.state().stalled = false;
    }
    lab.roll("driver", "").run().await.expect(0, &["it took effect"]);
    assert_eq!(lab.cloud.writes().len(), 4);
    lab.assert_rolled().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn refusals_failures_and_preemption_hold_with_azures_words_or_are_tried_again() {
    let lab = outdated(1, json!({})).await;
    let quota = "Operation results in exceeding approved Total Regional Cores quota.";
    lab.cloud.script(move |call| {
        if call.is_write() {
            Reply::Error(409, "OperationNotAllowed", quota.to_owned())
        } else {
            Reply::Pass
        }
    });
    lab.roll("driver", "").run().await.expect(3, &[quota, "rollcage left no temporary changes"]);

    let mut conflicts = 1;
    lab.cloud.script(move |call| match call.is_write() && std::mem::take(&mut conflicts) == 1 {
        true => Reply::Error(
            409,
            "Conflict",
            "The request failed due to a concurrent request.".to_owned(),
        ),
        false => Reply::Pass,
    });
    let no_room = json!({"code": "AllocationFailed", "message": "Allocation failed.", "details": [{"message": "Zone 1 is full."}]});
    lab.cloud.state().next_failure = Some(("Failed", no_room));
    let told = [
        "conflicting write",
        "On hold: Azure could not resize Nodes",
        "Allocation failed. Zone 1 is full.",
        "target raised by 1",
    ];
    lab.roll("driver", "").run().await.expect(3, &told);
    assert!(lab.plane.writes().iter().all(|write| !write.contains("eviction")));

    lab.cloud.state().next_failure =
        Some(("Canceled", json!({"code": "OperationPreempted", "message": "Preempted."})));
    lab.rollcage("driver", "abort --yes --poll-interval=200ms")
        .run()
        .await
        .expect(0, &["a newer operation preempted rollcage's operation", "nodes_1 removed"]);
    assert_eq!(lab.cloud.state().set("nodes").vms[0].number, 0);
    lab.assert_no_trace().await;
}
