//! Which journal belongs to a cluster, and what happens when a copy is lost.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use axum::{body::Body, response::IntoResponse};
use jiff::{SignedDuration, Timestamp};
use regex::Regex;
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::lab::{
    BRISK, Backend, Finished, Lab, Reply, Rollcage, eventually, gateway::Gateway, quiet_spell,
};

const LEASE: &str = "apis/coordination.k8s.io/v1/namespaces/rollcage/leases/rollcage";
const MAPS: &str = "api/v1/namespaces/rollcage/configmaps";
const BLOCKED: &str = "cannot be evicted";

/// A lab in which a PDB blocks the roll's first eviction, after a surge machine has been added.
async fn blocked_lab() -> Lab {
    let lab = Lab::outdated(1).await;
    lab.set_budget(4).await;
    lab
}

async fn roll_and_stop(roll: Rollcage, at: &str) {
    let mut roll = roll.start();
    roll.wait_for(at).await;
    roll.signal(Signal::TERM);
    roll.finish().await.expect(3, &[]);
}

/// Runs a command that must be refused. Fails as soon as it prints to stdout, because a command
/// that is not refused would wait forever.
async fn run_to_refusal(command: Rollcage) -> Finished {
    let mut running = command.start();
    eventually("it exits or drives", async || running.has_exited() || !running.output().is_empty())
        .await;
    assert_eq!(running.output(), "", "it was not refused");
    running.finish().await
}

fn journal_in(state_dir: &Path) -> PathBuf {
    let folder = fs::read_dir(state_dir).unwrap().next().unwrap().unwrap().path();
    let mut files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    files.find(|path| path.extension().is_some_and(|extension| extension == "jsonl")).unwrap()
}

/// Returns the journal with a correct checksum on each record.
fn sealed(journal: &str) -> String {
    let seal = |line: &str| {
        let record = line.split_once(r#""record":"#).unwrap().1.strip_suffix('}').unwrap();
        let crc = crc32fast::hash(record.as_bytes());
        format!("{{\"format\":1,\"crc\":{crc},\"record\":{record}}}\n")
    };
    journal.lines().map(seal).collect()
}

fn without_identity(journal: &str) -> String {
    sealed(&Regex::new(r#","identity":\{[^}]*\}"#).unwrap().replace_all(journal, ""))
}

async fn parts(lab: &Lab) -> Vec<String> {
    let maps = lab.kube.list("namespaces/rollcage/configmaps").await;
    let names = maps.iter().map(|map| map["metadata"]["name"].as_str().unwrap().to_owned());
    names.filter(|name| name.starts_with("rollcage-roll-")).collect()
}

async fn delete(lab: &Lab, path: &str) {
    lab.kube.send("DELETE", path, Value::Null).await.unwrap();
}

async fn deny_the_namespace(lab: &Lab) {
    let role = "apis/rbac.authorization.k8s.io/v1/clusterroles/rollcage-watcher";
    let mut rules = lab.kube.get(role).await["rules"].as_array().unwrap().clone();
    rules.retain(|rule| rule["resources"][0] != "namespaces");
    lab.kube.patch(role, json!({"rules": rules})).await;
}

#[tokio::test]
async fn unknown_content_under_a_good_checksum_asks_for_a_newer_version() {
    let home = TempDir::new().unwrap();
    let path = home.path().join("roll.jsonl");
    let known = include_str!("../fixtures/journal-format-1.jsonl");
    for (from, to, named) in [
        (r#""balanced":"#, r#""drains":false,"balanced":"#, "unknown field `drains`"),
        ("group_reached", "group_weighed", "unknown variant `group_weighed`"),
    ] {
        fs::write(&path, sealed(&known.replacen(from, to, 1))).unwrap();
        let report = Rollcage::new(home.path(), &format!("report {}", path.display()));
        report.run().await.refused(1, &["written by a newer rollcage", named, "newer version"]);
    }
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_cluster_of_the_same_name_never_takes_up_the_others_roll() {
    let uid_of = async |lab: &Lab| {
        let namespace = lab.kube.get("api/v1/namespaces/kube-system").await;
        namespace["metadata"]["uid"].as_str().unwrap().to_owned()
    };
    let staging = blocked_lab().await;
    roll_and_stop(staging.roll("driver", "--forecast=false"), BLOCKED).await;
    let (path, their_uid) = (journal_in(&staging.state_dir("driver")), uid_of(&staging).await);
    let recorded = fs::read_to_string(&path).unwrap();
    let place = path.strip_prefix(staging.state_dir("driver")).unwrap().to_owned();
    drop(staging);

    let lab = Lab::outdated(1).await;
    let (path, our_uid) = (lab.state_dir("driver").join(place), uid_of(&lab).await);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let by_machines = "none of that roll's machines";
    for (journal, flags, evidence) in [
        (recorded.clone(), "--forecast=false", [their_uid.as_str(), &our_uid]),
        (recorded.clone(), "--cloudonly --region=eu-west-1", [&their_uid, by_machines]),
        (without_identity(&recorded), "--forecast=false", [&our_uid, by_machines]),
    ] {
        fs::write(&path, &journal).unwrap();
        run_to_refusal(lab.roll("driver", flags))
            .await
            .expect(2, &["belongs to another cluster", "--state-dir"])
            .expect(2, &evidence);
        let abort = lab.rollcage("driver", &format!("abort --yes {flags}")).run().await;
        abort.expect(0, &["No roll is running", "belongs to another cluster"]);
        let preview = lab.rollcage("driver", &format!("roll {flags}")).run().await;
        assert!(!preview.expect(0, &["belongs to another cluster"]).stdout.contains("resumes it"));
        assert_eq!(fs::read_to_string(&path).unwrap(), journal);
        assert_eq!((lab.cloud.writes(), parts(&lab).await), (vec![], vec![]));
    }
    fs::write(&path, &recorded).unwrap();
    lab.rollcage("driver", "report")
        .run()
        .await
        .expect(1, &["was skipped, because it may belong to another cluster"]);
    lab.rollcage("driver", "report --list").run().await.expect(0, &["(another cluster)"]);

    // This cluster's own roll, started from another state directory, can be finished from this one.
    lab.set_budget(4).await;
    roll_and_stop(lab.roll("partner", "--forecast=false"), BLOCKED).await;
    lab.set_budget(3).await;
    lab.roll("driver", "").run().await.expect(0, &["resuming roll"]);
    lab.rollcage("driver", "report").run().await.expect(0, &["| complete |"]);
    assert_eq!(fs::read_to_string(&path).unwrap(), recorded);
    lab.assert_rolled().await;
}

/// A lab in which a `--cloudonly` roll has suspended zone rebalancing, and then held because its
/// first termination was denied.
async fn lab_after_a_cloud_only_roll() -> Lab {
    let lab = Lab::empty().await;
    lab.cloud.add_group("nodes", "node", 2, &["AvailabilityZones.member.2=eu-west-1b"]).await;
    lab.populate(2).await;
    lab.cloud.script(|call| match call.action() {
        "TerminateInstanceInAutoScalingGroup" => Reply::Error(403, "AccessDenied"),
        _ => Reply::Pass,
    });
    let roll = lab.roll("driver", "--cloudonly --region=eu-west-1");
    roll.run().await.expect(3, &["AZRebalance suspended"]);
    lab.cloud.script(|_| Reply::Pass);
    lab
}

async fn suspended(lab: &Lab) -> Vec<String> {
    lab.cloud.groups().await.into_values().flat_map(|group| group.suspended).collect()
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn abort_undoes_a_cloud_only_roll_once_the_api_server_is_back() {
    let lab = lab_after_a_cloud_only_roll().await;
    // The journal has no cluster identity and the login cannot read one. rollcage must recognise
    // the cluster by its machines.
    deny_the_namespace(&lab).await;
    let path = journal_in(&lab.state_dir("driver"));
    fs::write(&path, without_identity(&fs::read_to_string(&path).unwrap())).unwrap();

    lab.rollcage("driver", "abort").run().await.expect(0, &["AZRebalance suspended"]);
    lab.rollcage("driver", "pause").run().await.expect(0, &["The unfinished roll has no driver"]);
    let abort = lab.rollcage("driver", &format!("abort --yes {BRISK}"));
    abort.run().await.expect(0, &["aborted and cleaned up"]);
    assert_eq!(suspended(&lab).await, [""; 0]);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn abort_names_cloud_only_changes_that_a_partners_roll_has_passed_over() {
    let lab = lab_after_a_cloud_only_roll().await;
    lab.roll("partner", "").run().await.expect(0, &["the roll is complete"]);
    assert_eq!(suspended(&lab).await, ["AZRebalance"]);
    let named = ["made with --cloudonly", "undo them by hand: nodes: AZRebalance suspended"];
    lab.rollcage("driver", "abort --yes").run().await.expect(3, &named);
    lab.roll("driver", "").run().await.expect(0, &named);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn cloud_only_never_takes_up_a_roll_that_a_partner_has_ended() {
    let lab = blocked_lab().await;
    let mut roll = lab.roll("driver", "--forecast=false").start();
    roll.wait_for(BLOCKED).await;
    lab.rollcage("partner", &format!("abort --yes {BRISK}")).run().await.expect(0, &["cleaned up"]);
    roll.finish().await;
    let (writes, cloud_only) = (lab.cloud.writes(), "--cloudonly --region=eu-west-1");
    let preview = async || lab.rollcage("driver", &format!("roll {cloud_only}")).run().await;

    preview().await.expect(0, &["is unfinished", "Remaining machines: i-", "is resumed first"]);
    run_to_refusal(lab.roll("driver", cloud_only)).await.expect(2, &["handed over to partner"]);
    assert_eq!(lab.cloud.writes(), writes);

    lab.rollcage("driver", "abort").run().await.expect(0, &["No roll is running"]);
    let after = preview().await.expect(0, &["Add --yes"]);
    assert!(!after.stdout.contains("unfinished"), "{}", after.stdout);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn pause_says_that_it_cannot_reach_a_cloud_only_driver() {
    let lab = Lab::outdated(1).await;
    let slow = "roll --yes --cloudonly --region=eu-west-1 --poll-interval=200ms --node-interval=1h";
    let mut roll = lab.rollcage("driver", slow).start();
    roll.wait_for("terminate").await;
    lab.rollcage("driver", "pause").run().await.refused(1, &["with --cloudonly", "SIGTERM"]);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn deleted_config_maps_are_written_again_and_never_pass_for_no_roll() {
    let lab = blocked_lab().await;
    let mut roll = lab.roll("driver", "--forecast=false").start();
    roll.wait_for(BLOCKED).await;
    let notes: Vec<_> = (1..=60).map(|n| json!([n, {"note": "x".repeat(500)}])).collect();
    let entry =
        json!({"person": "watcher", "seen": Timestamp::now(), "term": 1, "requests": notes});
    let inbox = json!({"data": {"notes": entry.to_string()}});
    lab.kube.patch(&format!("{MAPS}/rollcage-inbox"), inbox).await;
    eventually("the journal has two parts", async || parts(&lab).await.len() == 2).await;
    let both = parts(&lab).await;

    delete(&lab, MAPS).await;
    lab.rollcage("watcher", "pause").run().await.expect(0, &["Paused: driver"]);
    assert_eq!(parts(&lab).await, both);
    lab.rollcage("watcher", "resume").run().await.expect(0, &["Resumed"]);
    roll.signal(Signal::KILL);
    roll.finish().await;

    let writes = lab.cloud.writes();
    for (part, why) in both.iter().zip(["-00000 is missing", "its ConfigMaps are gone"]) {
        delete(&lab, &format!("{MAPS}/{part}")).await;
        let take_over = lab.roll("partner", "--take-over --forecast=false");
        run_to_refusal(take_over).await.refused(1, &["is incomplete", why]);
    }
    lab.rollcage("partner", "abort").run().await.refused(1, &["is incomplete"]);
    assert_eq!(lab.cloud.writes(), writes);

    lab.set_budget(3).await;
    lab.roll("driver", "").run().await.expect(0, &["resuming roll"]);
    lab.rollcage("partner", "report").run().await.expect(0, &["| complete |"]);
    lab.assert_rolled().await;
}

/// A Lease that was just renewed by `elsewhere`, whose clock is ten minutes behind.
fn lease_with_a_slow_clock() -> Value {
    let then = Timestamp::now() - SignedDuration::from_mins(10);
    let time = then.strftime("%Y-%m-%dT%H:%M:%S%.6fZ").to_string();
    json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
        "metadata": {"name": "rollcage", "namespace": "rollcage"},
        "spec": {"holderIdentity": "elsewhere", "leaseTransitions": 1, "acquireTime": time, "renewTime": time},
    })
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_lease_is_taken_for_its_silence_and_never_for_the_time_in_it() {
    let lab = Lab::outdated(1).await;
    lab.kube.create(lease_with_a_slow_clock()).await;
    let take_over = lab.roll("driver", "--take-over --forecast=false").start();
    let renew = async {
        loop {
            assert_eq!(lab.kube.get(LEASE).await["spec"]["holderIdentity"], "elsewhere");
            lab.kube.patch(LEASE, lease_with_a_slow_clock()).await;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    let others = async {
        let (second, pause, abort) = (
            lab.roll("partner", "--forecast=false").start(),
            lab.rollcage("watcher", "pause").start(),
            lab.rollcage("partner", "abort").start(),
        );
        second.finish().await.refused(4, &["elsewhere", "has been driving"]);
        abort.finish().await.refused(4, &["elsewhere", "holds this cluster's lease"]);
        assert_eq!(pause.finish().await.code, Some(1));
        quiet_spell().await;
    };
    tokio::select! {
        () = renew => {}
        () = others => {}
    }
    assert_eq!(lab.cloud.writes(), [""; 0]);
    take_over.finish().await.expect(0, &["the roll is complete"]);
    lab.assert_rolled().await;
}

/// A relay to the API server. Returns its URL, and the count of the bytes that it has sent back.
async fn counting_relay(port: u16) -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let total = Arc::new(AtomicUsize::new(0));
    let counter = total.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let server = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
                (client.into_split(), server.into_split());
            tokio::spawn(async move { tokio::io::copy(&mut from_client, &mut to_server).await });
            let counter = counter.clone();
            tokio::spawn(async move {
                let mut bytes = vec![0; 65536];
                while let Ok(length @ 1..) = from_server.read(&mut bytes).await
                    && to_client.write_all(&bytes[..length]).await.is_ok()
                {
                    counter.fetch_add(length, Ordering::Relaxed);
                }
            });
        }
    });
    (url, total)
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn driving_pausing_and_reporting_download_no_past_roll() {
    const HISTORY: usize = 8 << 20;
    let lab = blocked_lab().await;
    let add_part = async |name: String, text: String| {
        let labels = json!({"app.kubernetes.io/managed-by": "rollcage"});
        let metadata = json!({"name": name, "namespace": "rollcage", "labels": labels});
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"journal": text}});
        lab.kube.create(map).await;
    };
    for index in 0..16 {
        let noise = std::iter::repeat_with(fastrand::alphanumeric).take(HISTORY / 16).collect();
        add_part(format!("rollcage-roll-20200101-000000-{index:05}"), noise).await;
    }
    let finished = include_str!("../fixtures/journal-format-1.jsonl");
    let finished = sealed(&finished.replace("20261225-132515", "20200102-000000"));
    add_part("rollcage-roll-20200102-000000-00000".to_owned(), finished).await;

    let (url, downloaded) = counting_relay(lab.plane.port).await;
    let relayed = |user, command| lab.rollcage(user, &format!("{command} --api-server={url}"));
    let mut roll = lab.roll("driver", &format!("--forecast=false --api-server={url}")).start();
    roll.wait_for(BLOCKED).await;
    relayed("watcher", "pause").run().await.expect(0, &["Paused: driver"]);
    relayed("watcher", "report").run().await.expect(0, &["| paused |"]);
    relayed("partner", "abort").run().await.expect(0, &["target raised by 1"]);
    let downloaded = downloaded.load(Ordering::Relaxed);
    assert!(downloaded < HISTORY / 2, "{downloaded} bytes were downloaded");
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_driver_whose_watch_is_silent_still_pauses_and_hands_over() {
    let lab = blocked_lab().await;
    let gateway = Gateway::start(lab.home.path(), &lab.plane, |uri| {
        let is_watch = uri.query().is_some_and(|query| query.contains("watch=true"));
        let silence = futures::stream::pending::<std::io::Result<Vec<u8>>>();
        (is_watch && uri.path().ends_with("configmaps"))
            .then(|| Body::from_stream(silence).into_response())
    })
    .await;
    let behind = gateway.kubeconfig.to_str().unwrap();
    let mut first = lab.roll("driver", "--forecast=false").env("KUBECONFIG", behind).start();
    first.wait_for(BLOCKED).await;
    lab.rollcage("partner", "pause").run().await.expect(0, &["Paused: driver"]);
    let second = lab.roll("partner", "--take-over").start();
    first.finish().await.expect(4, &["handed over to partner"]);
    lab.set_budget(3).await;
    second.finish().await.expect(0, &["the roll is complete"]);
    lab.assert_rolled().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn flags_that_clash_with_a_rolls_stored_settings_are_refused_at_once() {
    let lab = Lab::outdated(1).await;
    let roll = lab.roll("driver", "--two-person --max-unavailable=0 --forecast=false");
    roll_and_stop(roll, "Waiting for a second person").await;
    let path = journal_in(&lab.state_dir("driver"));
    let before = (fs::read_to_string(&path).unwrap(), lab.cloud.writes());
    let no_approval = "two-person mode, but a second approval cannot be received with --cloudonly. Run the command without";
    for (command, why) in [
        ("roll --yes --cloudonly --region=eu-west-1", no_approval),
        ("abort --yes --cloudonly --region=eu-west-1", no_approval),
        ("roll --yes --max-surge=0", "are both 0 for group nodes"),
        ("roll --yes --strategy=reimage --max-unavailable=1", "needs a Uniform scale set"),
    ] {
        run_to_refusal(lab.rollcage("driver", command)).await.expect(2, &[why]);
        assert_eq!((fs::read_to_string(&path).unwrap(), lab.cloud.writes()), before);
    }
    let preview = lab.rollcage("driver", "abort --cloudonly --region=eu-west-1").run().await;
    preview.expect(0, &["target raised by 1"]);
}
