//! Inspecting, rehearsing, replaying and reporting, with the real binary.

use std::fs;

use serde_json::json;
use tempfile::TempDir;

use crate::lab::{Lab, Reply, Rollcage, eventually, workloads::App};

#[tokio::test]
async fn a_recorded_rehearsal_is_reported_in_three_forms_and_replayed() {
    let home = TempDir::new().unwrap();
    let (scenario, journal) = (home.path().join("own.yaml"), home.path().join("roll.jsonl"));
    let fleet = r#"{cluster: "<script>\e[2J|x", boot: 20s, groups: [{name: "[a](b)", role: NODE, size: 2, outdated: 2}],
        workloads: [{name: web, replicas: 4, minAvailable: 3}]}"#;
    fs::write(&scenario, fleet).unwrap();
    let rollcage =
        |arguments: &str| Rollcage::new(home.path(), &format!("{arguments} {}", journal.display()));
    let demo =
        rollcage(&format!("demo --yes --speed=100 --scenario {} --record", scenario.display()));
    demo.run().await.expect(0, &["the roll is complete"]);
    demo.run().await.refused(2, &["exists already"]);

    let report = rollcage("report -o json").run().await.expect(0, &[]).json();
    assert_eq!(
        json!([report["outcome"], report["done"], report["drivers"], report["resume"]]),
        json!(["complete", 2, ["operator"], null])
    );
    assert_eq!(
        report["workloads"],
        json!([{"workload": "Deployment default/web", "readyBefore": 4, "lowestReady": 3, "moves": 4, "movedAgain": 0}])
    );
    let markdown = rollcage("report")
        .run()
        .await
        .expect(0, &["of `<script> [2J¦x`", "| `[a](b)` | `i-", "| replaced |"]);
    let page = rollcage("report --format html")
        .run()
        .await
        .expect(0, &["&lt;script&gt;", "class=\"bar Drain\""]);
    assert!(!["<script", "src=", "href="].iter().any(|markup| page.stdout.contains(markup)));

    let mut replay = rollcage("replay --speed=1").in_terminal();
    replay.answer("0/2 replaced", "9").await;
    replay.answer("1/2 replaced", ">>>>>>").await;
    replay.answer("Press space to play it again", "0").await;
    replay.answer("0/2 replaced", "q").await;
    assert_eq!(replay.exit_code().await, 0);
    rollcage("replay").run().await.refused(2, &["needs a terminal"]);

    let whole = fs::read_to_string(&journal).unwrap();
    fs::write(&journal, format!("\u{feff}{}\r\n", whole.replace('\n', "\r\n"))).unwrap();
    assert_eq!(rollcage("report").run().await.stdout, markdown.stdout);
    fs::write(&journal, &whole[..whole.find("\"event\":\"emptied\"").unwrap()]).unwrap();
    let unfinished = [
        "| unfinished | 0 of 2 |",
        "`rollcage roll --yes`",
        "the roll had not reached it",
        "cordon on 1 node",
    ];
    rollcage("report").run().await.expect(0, &unfinished);
    fs::write(&journal, include_str!("../fixtures/journal-format-1.jsonl")).unwrap();
    rollcage("report").run().await.expect(0, &["| complete | 1 of 1 |"]);
    fs::write(&journal, include_str!("../fixtures/plan-journal-format-1.jsonl")).unwrap();
    rollcage("report").run().await.refused(2, &["a plan's journal"]);
}

#[tokio::test]
async fn the_cockpit_calls_for_a_person_and_gives_the_title_back() {
    let home = TempDir::new().unwrap();
    let mut cockpit = Rollcage::new(home.path(), "demo --scenario=smooth --role=node --speed=10")
        .env("LANG", "C")
        .in_terminal();
    cockpit.answer("nothing here is real", ">").await;
    cockpit.answer("20x", "n").await;
    cockpit.answer("y start", "y").await;
    cockpit.answer("Press n to launch", "n").await;
    assert!(!cockpit.bytes().contains("?\x07\x07") && cockpit.screen().is_ascii());
    cockpit.see("Press n to drain").await;
    eventually("the bell rings", async || {
        cockpit.bytes().contains("? - rollcage staging 0/5\x07\x07")
    })
    .await;
    cockpit.press("\x03");
    eventually("the terminal is restored", async || {
        cockpit.is_restored() && cockpit.bytes().contains("\x1b[23;0t")
    })
    .await;
}

#[tokio::test]
async fn scenarios_completions_and_man_pages_are_listed() {
    let home = TempDir::new().unwrap();
    let rollcage = |arguments: &str| Rollcage::new(home.path(), arguments);
    let listed = rollcage("demo --list -o json").run().await.json();
    let on_disk = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/assets/scenarios")).unwrap();
    assert_eq!(listed["scenarios"].as_array().unwrap().len(), on_disk.count());
    for shell in ["zsh", "fish"] {
        rollcage(&format!("completions {shell}")).run().await.expect(0, &["max-surge", "replay"]);
    }
    let script = rollcage("completions bash").run().await.stdout;
    let complete = format!(
        "{script}\nCOMP_WORDS=(rollcage rep) COMP_CWORD=1; _rollcage rollcage rep rollcage; echo ${{COMPREPLY[@]}}"
    );
    fs::write(home.path().join("complete"), complete).unwrap();
    let completed =
        rollcage("").instead("bash".into(), &[home.path().join("complete").to_str().unwrap()]);
    completed.run().await.expect(0, &["report replay"]);
    rollcage("man").run().await.expect(0, &[".TH rollcage 1", "max\\-surge"]);
    rollcage(&format!("man --into {}/man1", home.path().display())).run().await.expect(0, &[]);
    assert!(home.path().join("man1/rollcage-plan-run.1").exists());
    rollcage("report").run().await.expect(1, &["no recorded roll was found"]);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_real_fleet_is_inspected_rehearsed_rolled_and_reported() {
    let lab = Lab::outdated(2).await;
    let variables = json!([{"name": "c", "image": "none", "env": [{"name": "KEY", "value": "secret-of-the-pod"}]}]);
    App::new("api", 2).template(json!({"spec": {"containers": variables}})).create(&lab.kube).await;
    eventually("it runs", async || lab.kube.ready_pods("api").await.len() == 2).await;
    let file = lab.home.path().join("tonight.yaml");
    lab.rollcage("watcher", &format!("snapshot {}", file.display()))
        .run()
        .await
        .expect(0, &["1 group and 3 workloads"]);
    let saved = fs::read_to_string(&file).unwrap();
    assert!(
        saved.contains("minAvailable: 3") && !saved.contains("secret") && !saved.contains("KEY"),
        "{saved}"
    );
    let rehearsal = Rollcage::new(
        lab.home.path(),
        &format!("demo --yes --speed=100 --scenario {}", file.display()),
    );
    rehearsal.run().await.expect(0, &["2 machines", "evict default/web-", "the roll is complete"]);

    for node in lab.kube.list("nodes").await {
        let name = &node["metadata"]["name"];
        let about = json!({"kind": "Node", "name": name});
        let event = json!({"apiVersion": "v1", "kind": "Event", "metadata": {"name": name}, "involvedObject": about, "type": "Warning", "reason": "DiskPressure", "message": "\x1b[2Jfull"});
        lab.kube.create(event).await;
    }
    let activity = "<DescribeScalingActivitiesResponse><DescribeScalingActivitiesResult><Activities><member><StatusCode>Failed</StatusCode>\
        <Description>Launching</Description><StatusMessage>no capacity</StatusMessage></member></Activities></DescribeScalingActivitiesResult></DescribeScalingActivitiesResponse>";
    lab.cloud.script(move |call| {
        if call.action() == "DescribeScalingActivities" {
            Reply::Body(activity.to_owned())
        } else {
            Reply::Pass
        }
    });
    let mut cockpit = lab.rollcage("watcher", "--read-only").in_terminal();
    cockpit.answer("NeedsUpdate", "\r").await;
    cockpit.answer("! Failed: Launching: no capacity", "\r").await;
    cockpit.answer("○ running", "G").await;
    cockpit.answer("! DiskPressure:  [2Jfull", "g\r").await;
    cockpit.see("Scheduled: Successfully assigned default/").await;
    drop(cockpit);
    assert_eq!(lab.writes(), [""; 0]);

    lab.cloud.script(|_| Reply::Pass);
    lab.roll("driver", "").run().await.expect(0, &[]);
    // The partner has only the cluster copy of the journal, and no cloud login.
    let report = lab
        .rollcage("partner", "report -o json")
        .without("AWS_ACCESS")
        .run()
        .await
        .expect(0, &[])
        .json();
    let web = report["workloads"]
        .as_array()
        .unwrap()
        .iter()
        .find(|each| each["workload"] == "Deployment default/web");
    assert_eq!(
        json!([report["done"], report["drivers"], web.unwrap()["lowestReady"]]),
        json!([2, ["driver"], 3])
    );
    let id = report["roll"].as_str().unwrap();
    lab.rollcage("driver", &format!("report --cloudonly {id} -o json"))
        .run()
        .await
        .expect(0, &["\"complete\""]);
    lab.rollcage("watcher", "report --list").run().await.expect(0, &[id, "2/2"]);
    lab.rollcage("watcher", "report 19990101-000000").run().await.refused(2, &["report --list"]);
}
