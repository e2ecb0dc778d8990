//! Rolls of machines with real kubelets, under a stream of requests.
//! `tests/run` runs each test of this module alone, inside `tests/closed-network`.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::lab::{
    Backend, Finished, Kube, Lab, Running,
    eks::{Eks, NEW_RELEASE},
    eventually,
    metal::{Metal, OLD},
    observer::{is_ready, movable_pods},
    quiet_spell,
    real::{
        RealLab, name_of,
        requests::{PER_SECOND, Requests},
        workloads::{container, web_server},
    },
    workloads::App,
};

/// With default settings, a roll takes longer than the lab's other waits allow.
const LONGEST_ROLL: Duration = Duration::from_secs(600);

/// Three outdated machines that serve requests.
struct Serving {
    requests: Requests,
    old_machines: Vec<String>,
    lab: RealLab,
}

impl Serving {
    async fn start() -> Self {
        let lab = RealLab::start(3).await;
        let port = lab.add_web().await;
        lab.cloud.outdate().await;
        let (old_machines, requests) = (lab.machines(), Requests::start(&lab.kube, port).await);
        assert_eq!(old_machines.len(), 3);
        Self { requests, old_machines, lab }
    }

    /// `log` is the binary's output. It is printed on failure, to compare with the times of the
    /// lost requests.
    async fn assert_rolled_with_no_loss(self, log: &str) {
        let Self { requests, old_machines, mut lab } = self;
        // Keep sending for a moment, because the roll's last action could also lose requests.
        quiet_spell().await;
        let tally = requests.stop().await;
        println!("{tally}");
        assert!(tally.lost.is_empty(), "requests were lost during this roll:\n{log}");
        // The default delays for three machines already add up to more than a minute.
        assert!(tally.sent >= 60 * PER_SECOND as usize, "too few requests were sent");

        let new_machines = lab.machines();
        assert_eq!(new_machines.len(), 3);
        assert!(new_machines.iter().all(|name| !old_machines.contains(name)), "{new_machines:?}");
        let nodes = lab.kube.list("nodes").await;
        let ready: Vec<_> = nodes.iter().filter(|node| is_ready(node)).map(name_of).collect();
        assert_eq!(ready, new_machines);
        for machines in [old_machines, new_machines] {
            let answered = machines.iter().any(|name| tally.answers.contains_key(name));
            assert!(answered, "no pod on {machines:?} answered: {:?}", tally.answers);
        }
        lab.assert_rolled().await;
    }
}

async fn finish(mut roll: Running) -> Finished {
    let deadline = Instant::now() + LONGEST_ROLL;
    while !roll.has_exited() {
        assert!(Instant::now() < deadline, "the roll never ended:\n{}", roll.output());
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    roll.finish().await
}

/// A pod that is not evicted yet, on a Node where another pod is terminating.
async fn pod_awaiting_eviction(lab: &Lab) -> Option<String> {
    let nodes = lab.kube.list("nodes").await;
    let cordoned = nodes.iter().find(|node| node["spec"]["unschedulable"] == true)?;
    let pods = movable_pods(&lab.kube, name_of(cordoned)).await;
    pods.iter().find(|pod| pod["metadata"]["deletionTimestamp"].is_string())?;
    pods.iter().find(|pod| is_ready(pod)).map(|pod| name_of(pod).to_owned())
}

#[tokio::test]
#[ignore = "needs real nodes"]
async fn a_roll_with_default_settings_loses_no_request() {
    let serving = Serving::start().await;
    let roll = serving.lab.rollcage("driver", "roll --yes").start();
    let finished = finish(roll).await.expect(0, &["the roll is complete"]);
    serving.assert_rolled_with_no_loss(&finished.stdout).await;
}

#[tokio::test]
#[ignore = "needs real nodes"]
async fn a_roll_that_is_killed_mid_drain_and_taken_over_loses_no_request() {
    let serving = Serving::start().await;
    let lab = &serving.lab;
    let mut first = lab.rollcage("driver", "roll --yes").start();
    // One of the three Nodes has two of the four pods, and the PDB allows one eviction at a time.
    let deadline = Instant::now() + LONGEST_ROLL;
    let pod_left = loop {
        if let Some(pod) = pod_awaiting_eviction(lab).await {
            break pod;
        }
        let goes_on = !first.has_exited() && Instant::now() < deadline;
        assert!(goes_on, "no drain was seen half done:\n{}", first.output());
        tokio::time::sleep(Duration::from_millis(100)).await;
    };
    first.signal(Signal::KILL);
    let first = first.finish().await;
    assert_eq!(first.code, None);

    let second = lab.rollcage("partner", "roll --yes --take-over").start();
    let eviction = format!("evict default/{pod_left}");
    let second =
        finish(second).await.expect(0, &["resuming roll", &eviction, "the roll is complete"]);
    serving.assert_rolled_with_no_loss(&(first.stdout + &second.stdout)).await;
}

#[tokio::test]
#[ignore = "needs real nodes"]
async fn terminating_a_machine_under_its_pods_loses_requests() {
    let Serving { requests, lab, .. } = Serving::start().await;
    eventually("two Nodes' pods have answered", async || requests.so_far().answers.len() > 1).await;
    let before = requests.so_far();
    assert!(before.lost.is_empty(), "{before}");

    let victim = before.answers.keys().next().unwrap();
    let instance = victim.strip_prefix("node-").unwrap();
    lab.cloud.call("ec2", &format!("Action=TerminateInstances InstanceId.1={instance}")).await;
    eventually("the machine is killed", async || !lab.machines().contains(victim)).await;
    assert!(is_ready(&lab.kube.get(&format!("api/v1/nodes/{victim}")).await));

    // Requests are lost in two ways: those sent to the dead Node, and those that another Node
    // forwards to the dead Node's pods.
    eventually("requests are lost both ways", async || {
        let through: Vec<_> =
            requests.so_far().lost.into_iter().filter_map(|loss| loss.through).collect();
        through.contains(victim) && through.iter().any(|node| node != victim)
    })
    .await;
    eventually("the dead machine's Node is deleted", async || {
        lab.kube.list("nodes").await.iter().all(|node| name_of(node) != victim)
    })
    .await;
    let tally = requests.stop().await;
    println!("{} of {} requests were lost", tally.lost.len(), tally.sent);
}

#[tokio::test]
#[ignore = "needs real nodes"]
async fn single_replicas_that_start_slowly_lose_no_request_with_keep_serving() {
    let serving = Serving::start().await;
    let (lab, kube) = (&serving.lab, &serving.lab.kube);
    let apps = ["bare", "guarded", "scaled"];
    web_server("bare", 1, 10).create(kube).await;
    web_server("guarded", 1, 10).budget(json!({"minAvailable": 1})).create(kube).await;
    web_server("scaled", 1, 10).create(kube).await;
    // With a maximum of one, the autoscaler would undo any scale-up, even without metrics.
    let target = json!({"scaleTargetRef": {"kind": "Deployment", "name": "scaled", "apiVersion": "apps/v1"}, "maxReplicas": 1});
    kube.create(json!({"apiVersion": "autoscaling/v1", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "scaled"}, "spec": target})).await;
    let mut streams = Vec::new();
    for app in apps {
        streams.push(Requests::start(kube, lab.expose(app).await).await);
    }

    let roll = lab.rollcage("driver", "roll --yes --keep-serving").start();
    let finished = finish(roll).await.expect(0, &["the roll is complete"]);
    for (app, requests) in apps.into_iter().zip(streams) {
        let tally = requests.stop().await;
        println!("{app}: {tally}");
        assert!(
            tally.lost.is_empty(),
            "{app} lost requests during this roll:\n{}",
            finished.stdout
        );
        assert_eq!(tally.answers.len(), 2, "{app} should have moved once: {:?}", tally.answers);
        let replicas = kube.get(&Kube::deployment_path(app)).await["spec"]["replicas"].take();
        assert_eq!((replicas, kube.pods_of(app).await.len()), (json!(1), 1));
    }
    serving.assert_rolled_with_no_loss(&finished.stdout).await;
}

#[tokio::test]
#[ignore = "needs real nodes"]
async fn a_label_group_upgrades_three_kubelets_with_no_cloud_and_loses_no_request() {
    let lab = RealLab::<Metal>::without_machines().await;
    ["a", "b", "c"].into_iter().for_each(|name| lab.cloud.boot(name, OLD));
    lab.await_nodes().await;
    let requests = Requests::start(&lab.kube, lab.add_web().await).await;
    let minors = async || {
        let nodes = lab.kube.list("nodes").await;
        let minor = |node: &Value| {
            node["status"]["nodeInfo"]["kubeletVersion"].as_str().unwrap()[..5].to_owned()
        };
        nodes.iter().map(minor).collect::<Vec<_>>()
    };
    assert_eq!(minors().await, ["v1.33"; 3]);
    let keys = "goal: {kubeletVersion: v1.34.*}, expect: restart";
    let roll = |more: &str| {
        let roll = lab.rollcage(
            "driver",
            &format!("roll --yes --node-interval=0 --validate-interval=1s {more}"),
        );
        finish(roll.env("PATH", &std::env::var("PATH").unwrap()).start())
    };

    lab.cloud.define_group(keys, "echo 'no such package' >&2; exit 100");
    roll("").await.expect(3, &["the command failed", "no such package"]);
    let [first] = lab.cloud.commands_run().try_into().unwrap();
    for node in lab.kube.list("nodes").await.iter().filter(|node| name_of(node) != first) {
        assert_eq!(node["spec"], json!({}));
    }
    assert_eq!(
        (minors().await, lab.cordoned().await),
        (vec!["v1.33".to_owned(); 3], vec![first.clone()])
    );

    let machine = format!("{}/$ROLLCAGE_NODE", lab.machines_folder().display());
    lab.cloud.define_group(
        keys,
        &format!("cd {machine} && ln -sf $(command -v kubelet) kubelet && echo >restart-kubelet"),
    );
    let log = roll(&format!("--run-again {first}")).await.expect(0, &[]).stdout;
    quiet_spell().await;
    let tally = requests.stop().await;
    println!("{tally}");
    assert!(tally.lost.is_empty(), "requests were lost during this roll:\n{log}");
    assert!(tally.sent >= 20 * PER_SECOND as usize, "too few requests were sent");
    assert_eq!(minors().await, ["v1.34"; 3]);
    assert_eq!((lab.cloud.commands_run().len(), lab.cloud.most_cordoned()), (4, 1));
    lab.assert_no_trace().await;
}

#[tokio::test]
#[ignore = "needs real nodes"]
async fn an_eks_node_group_hands_three_kubelets_over_and_loses_no_request() {
    let lab = RealLab::<Eks>::without_machines().await;
    lab.cloud.add_group("blue", 3, json!({})).await;
    lab.cloud.add_group("green", 0, json!({"releaseVersion": NEW_RELEASE})).await;
    lab.await_nodes().await;
    let requests = Requests::start(&lab.kube, lab.add_web().await).await;
    lab.cloud.outdate().await;
    lab.cloud.moto.arm().await;

    let roll = "roll --yes --handover blue:green --node-interval=0 --validate-interval=1s --poll-interval=1s";
    let told = ["blue: min_size = 0, desired_size = 0", "green: min_size = 0, desired_size = 3"];
    let log = finish(lab.rollcage("driver", roll).start()).await.expect(0, &told).stdout;
    quiet_spell().await;
    let tally = requests.stop().await;
    println!("{tally}");
    assert!(tally.lost.is_empty(), "requests were lost during this roll:\n{log}");
    assert!(tally.sent >= 20 * PER_SECOND as usize, "too few requests were sent");
    let nodes = lab.kube.list("nodes").await;
    let groups: Vec<_> = nodes
        .iter()
        .map(|node| &node["metadata"]["labels"]["eks.amazonaws.com/nodegroup"])
        .collect();
    assert_eq!(groups, ["green"; 3]);
    Lab::assert_rolled(&lab).await;
}

#[tokio::test]
#[ignore = "needs real nodes"]
async fn a_pods_page_shows_its_restarts_and_follows_its_log() {
    let lab = RealLab::start(1).await;
    let script = r#"if [ -e /data/ran ]; then printf 'second \033]0;title\007\033[31mrun\n'; i=0; while sleep 0.2; do i=$((i+1)); echo "line $i."; done; else touch /data/ran; echo out of patience; exit 7; fi"#;
    let mut ledger = container(script);
    ledger["env"] = json!([{"name": "DATABASE", "value": "hunter2"}]);
    ledger["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
    let spec =
        json!({"spec": {"containers": [ledger], "volumes": [{"name": "data", "emptyDir": {}}]}});
    App::new("ledger", 1).template(spec).create(&lab.kube).await;
    eventually("it has restarted", async || {
        let pods = lab.kube.pods_of("ledger").await;
        pods.iter()
            .any(|pod| is_ready(pod) && pod["status"]["containerStatuses"][0]["restartCount"] == 1)
    })
    .await;

    let mut cockpit = lab.rollcage("watcher", "").in_terminal();
    cockpit.answer("HEALTH", "\t/ledger\r").await;
    cockpit.answer("pod default/ledger-", "\r").await;
    cockpit.answer("L log", "\r").await;
    cockpit.see("1 restart").await;
    cockpit.answer("Error, exit code 7", "L").await;
    cockpit.see("may not read logs").await;
    lab.kube.apply(include_str!("../../config/rbac-logs.yaml")).await;
    cockpit.see("following").await;
    cockpit.answer("line 150.", "g").await;
    cockpit.answer("second run", "P").await;
    cockpit.answer("out of patience", "Y").await;
    cockpit.see("apiVersion: v1").await;
    while !cockpit.screen().contains("name: DATABASE") {
        cockpit.press("j");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    cockpit.press("jj");
    cockpit.see("[hidden]").await;
    assert!(!cockpit.bytes().contains("hunter2") && !cockpit.bytes().contains("]0;title"));
}
