//! `replace`, the requests that join an unfinished roll, and the flags that choose machines.

use serde_json::json;

use crate::lab::{BRISK, Backend, Lab, observer::movable_pods};

fn machines(lab: &Lab) -> Vec<String> {
    lab.cloud.running().into_keys().collect()
}

#[track_caller]
fn assert_in_order(log: &str, texts: &[&str]) {
    let found: Vec<_> = texts
        .iter()
        .map(|text| log.find(text).unwrap_or_else(|| panic!("no `{text}` in:\n{log}")))
        .collect();
    assert!(found.is_sorted(), "{texts:?} are in another order:\n{log}");
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn replace_takes_a_short_id_and_cordons_before_it_surges() {
    let lab = Lab::empty().await;
    lab.cloud.add_group("nodes", "node", 2, &[]).await;
    lab.add_workloads(2).await;
    let [sick, other] = machines(&lab).try_into().unwrap();
    let replace =
        |more: &str| lab.rollcage("driver", &format!("replace {} {BRISK} {more}", &sick[..8]));
    replace("").run().await.expect(0, &[&sick, "--yes"]);
    assert_eq!(lab.writes(), [""; 0]);
    let log = replace("--yes").run().await.expect(0, &[]).stdout;
    assert_in_order(
        &log,
        &[&format!("cordon node-{sick}"), "resize nodes from 2 to 3", &format!("terminate {sick}")],
    );
    let now = machines(&lab);
    assert!(now.len() == 2 && now.contains(&other) && !now.contains(&sick), "{now:?}");
    assert!(lab.cordoned().await.is_empty());
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_live_driver_takes_a_partners_cordon_drain_and_replace() {
    let lab = Lab::outdated(4).await;
    let mut roll = lab.roll("driver", "").start();
    roll.wait_for("Surge").await;
    lab.rollcage("partner", "pause").run().await.expect(0, &[]);
    roll.wait_for("partner paused").await;
    let output = roll.output();
    let mut waiting = machines(&lab);
    waiting.retain(|id| !output.contains(&format!("{id} Surge")));
    let old: Vec<_> =
        lab.rollcage("watcher", "status -o json").run().await.json()["groups"][0]["instances"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|each| each["status"] == "NeedsUpdate")
            .map(|each| each["id"].as_str().unwrap().to_owned())
            .collect();
    waiting.retain(|id| old.contains(id));
    let [first, second, sick] = waiting.try_into().unwrap();

    lab.rollcage("watcher", &format!("replace {sick} --yes")).run().await.expect(1, &[]);
    lab.rollcage("partner", &format!("cordon {first}"))
        .run()
        .await
        .expect(0, &["its driver has recorded this"]);
    lab.rollcage("partner", &format!("uncordon {first}")).run().await.expect(0, &[]);
    lab.rollcage("partner", &format!("drain {second} --yes"))
        .run()
        .await
        .expect(0, &["is drained"]);
    assert!(movable_pods(&lab.kube, &format!("node-{second}")).await.is_empty());
    let replace = lab.rollcage("partner", &format!("replace {sick} --yes")).start();
    lab.await_cordon(&format!("node-{sick}")).await;
    roll.wait_for("partner asked to replace").await;
    lab.rollcage("partner", "resume").run().await.expect(0, &[]);
    replace.finish().await.expect(0, &[&format!("{sick} replaced")]);

    let log = roll.finish().await.expect(0, &["partner asked to drain"]).stdout;
    for later in [first, second] {
        assert_in_order(&log, &[&format!("terminate {sick}"), &format!("terminate {later}")]);
    }
    lab.cloud.assert_every_machine_replaced_once();
    assert!(lab.cordoned().await.is_empty());
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn replace_joins_a_roll_that_is_parked_outside_its_window_and_leaves_the_rest() {
    let lab = Lab::outdated(3).await;
    let [sick, rest @ ..]: [String; 3] = machines(&lab).try_into().unwrap();
    let closed = (jiff::Zoned::now().in_tz("UTC").unwrap().hour() + 5) % 24;
    let settings = lab.home.path().join("settings.yaml");
    std::fs::write(&settings, format!("windows: ['{closed:02}:00-{closed:02}:30 UTC']")).unwrap();
    let settings = format!("--config {}", settings.display());
    let parked = lab.roll("driver", &settings).run().await;
    parked.expect(3, &["window"]);
    lab.rollcage("driver", &format!("replace {sick} --yes {BRISK} {settings}"))
        .run()
        .await
        .expect(0, &["joins it", "is still unfinished"]);
    let now = machines(&lab);
    assert!(!now.contains(&sick) && rest.iter().all(|id| now.contains(id)), "{now:?}");
    lab.rollcage("driver", "abort --yes").run().await.expect(0, &[]);
    assert_eq!((lab.cordoned().await, machines(&lab)), (vec![], now));
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn flags_choose_machines_by_name_label_age_and_number() {
    let lab = Lab::outdated(3).await;
    let old = machines(&lab);
    let left = || machines(&lab).into_iter().filter(|id| old.contains(id)).collect::<Vec<_>>();
    lab.patch_node(&format!("node-{}", old[1]), json!({"metadata": {"labels": {"rack": "b"}}}))
        .await;
    lab.roll("driver", "--selector rack=z").run().await.expect(2, &["rack=z"]);
    lab.roll("driver", "--node nobody").run().await.expect(2, &["nobody"]);
    lab.roll("driver", "--older-than 30d").run().await.expect(0, &[]);
    let check = lab.rollcage("driver", "check --selector rack=b").run().await;
    check.expect(0, &["1 machine"]);
    assert_eq!(left(), old);

    lab.roll("driver", "--selector rack=b").run().await.expect(0, &[]);
    assert_eq!(left(), [old[0].clone(), old[2].clone()]);
    let current = machines(&lab).into_iter().find(|id| !old.contains(id)).unwrap();
    lab.roll("driver", "--limit 1").run().await.expect(0, &["--limit"]);
    assert_eq!(left().len(), 1);
    lab.roll("driver", &format!("--node node-{current}")).run().await.expect(0, &[]);
    assert!(left().len() == 1 && !machines(&lab).contains(&current));
    let preview = lab.rollcage("driver", "roll --older-than 1s").run().await;
    preview.expect(0, &["3 machines"]);
}
