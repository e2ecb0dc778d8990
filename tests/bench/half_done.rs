//! Rolls half of 100 machines and half of 1,000, against the real API server. Then measures what it costs to
//! resume, to replace one more machine and to pause.

use std::{
    collections::BTreeSet,
    fs,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, WatchEvent, WatchParams};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::{task::JoinSet, time::sleep};

use crate::{
    lab::{
        Kube, Running,
        crowd::{Crowd, home_of, node, node_object, pod},
    },
    large_cluster::PODS_PER_NODE,
    meters::{mebibytes, processor_seconds},
};

/// The number of machines whose processor time is measured.
const SAMPLE: usize = 5;
const NO_DELAYS: &str = "--validate-interval=200ms --post-drain-delay=0 --node-interval=0";

pub async fn tenfold() {
    let (small, large) = (measure(100).await, measure(1000).await);
    println!("ten times the fleet: {:.1} times the processor time for a machine", large / small);
}

async fn start_pod(kube: &Kube, namespace: &str, app: &str, number: usize, node: &str) {
    let (pod, pods) = (
        pod(namespace, app, &number.to_string(), node),
        format!("api/v1/namespaces/{namespace}/pods"),
    );
    let status = format!("{pods}/{}/status", pod["metadata"]["name"].as_str().unwrap());
    kube.send("POST", &pods, pod).await.unwrap();
    let ready = json!([{"type": "Ready", "status": "True"}]);
    kube.patch(&status, json!({"status": {"phase": "Running", "conditions": ready}})).await;
}

/// Gives each new machine a Node, and deletes the Node of each terminated one.
async fn follow_machines(crowd: Arc<Crowd>) {
    let machines = || crowd.account.lock().unwrap().machines();
    let mut registered: BTreeSet<_> = machines();
    loop {
        let running = machines();
        for number in &running - &registered {
            crowd.kube.send("POST", "api/v1/nodes", node_object(number)).await.unwrap();
        }
        for number in &registered - &running {
            let path = format!("api/v1/nodes/{}", node(number));
            // rollcage may have deleted it first.
            let _ = crowd.kube.send("DELETE", &path, Value::Null).await;
        }
        registered = running;
        sleep(Duration::from_millis(100)).await;
    }
}

/// Replaces each deleted pod with a Ready one, and fills the new Nodes in turn. The real controllers and
/// scheduler would take an hour for that on two cores.
async fn replace_pods(crowd: Arc<Crowd>, nodes: usize) {
    let api = Api::<Pod>::all(crowd.kube.client.clone());
    let list = crowd.kube.get("api/v1/pods?limit=1").await;
    let mut version = list["metadata"]["resourceVersion"].as_str().unwrap().to_owned();
    let (mut moved, mut starting) = (0, JoinSet::new());
    loop {
        let mut events =
            api.watch_metadata(&WatchParams::default(), &version).await.unwrap().boxed();
        while let Some(event) = events.try_next().await.unwrap() {
            let metadata = match event {
                WatchEvent::Deleted(pod) => pod.metadata,
                WatchEvent::Error(error) => panic!("{error:?}"),
                _ => continue,
            };
            version = metadata.resource_version.unwrap();
            let (kube, number) = (crowd.kube.clone(), nodes * PODS_PER_NODE + moved);
            let (namespace, labels) = (metadata.namespace.unwrap(), metadata.labels.unwrap());
            let home = node(nodes + moved / PODS_PER_NODE);
            moved += 1;
            starting.spawn(async move {
                start_pod(&kube, &namespace, &labels["app"], number, &home).await
            });
            while let Some(started) = starting.try_join_next() {
                started.unwrap();
            }
        }
    }
}

async fn until(roll: &mut Running, holds: impl Fn() -> bool) {
    while !holds() {
        assert!(
            !roll.has_exited(),
            "the roll stopped:\n{:#?}",
            roll.output().lines().rev().take(30).collect::<Vec<_>>()
        );
        sleep(Duration::from_millis(20)).await;
    }
}

fn pid(roll: &Running) -> u32 {
    roll.pid().as_raw_pid() as u32
}

fn peak(roll: &Running) -> f64 {
    mebibytes(pid(roll), "VmHWM").unwrap()
}

/// Returns the processor seconds for one machine.
async fn measure(nodes: usize) -> f64 {
    let crowd = Arc::new(Crowd::start(nodes).await);
    let pods = nodes * PODS_PER_NODE;
    crowd.add_namespaces(pods).await;
    let start = async |number| {
        let (namespace, app) = home_of(number);
        start_pod(&crowd.kube, &namespace, &app, number, &node(number % nodes)).await
    };
    stream::iter(0..pods).for_each_concurrent(16, &start).await;
    tokio::select! {
        cost = roll_and_measure(&crowd, nodes) => cost,
        () = follow_machines(crowd.clone()) => unreachable!(),
        () = replace_pods(crowd.clone(), nodes) => unreachable!(),
    }
}

async fn roll_and_measure(crowd: &Crowd, nodes: usize) -> f64 {
    let replaced = || crowd.account.lock().unwrap().replaced();
    let rollcage = |user: &str, arguments: &str| {
        let state = crowd.home.path().join(format!("state-{user}"));
        crowd.rollcage(
            &crowd.plane.kubeconfig(user),
            &format!("{arguments} --state-dir={}", state.display()),
        )
    };
    let roll =
        |user, surge: usize| rollcage(user, &format!("roll --yes --max-surge={surge} {NO_DELAYS}"));

    println!("{nodes} machines, {} pods", nodes * PODS_PER_NODE);
    let (began, mut first) = (Instant::now(), roll("driver", nodes / 20).start());
    until(&mut first, || replaced() >= nodes / 2).await;
    println!("  half done in {:.0?}; peak memory {:.0} MiB", began.elapsed(), peak(&first));
    first.signal(Signal::TERM);
    first.finish().await;
    let mut journals =
        walkdir::WalkDir::new(crowd.home.path().join("state-driver")).into_iter().flatten();
    let journal =
        journals.find(|file| file.path().extension().is_some_and(|end| end == "jsonl")).unwrap();
    println!("  journal {:.1} MiB", fs::metadata(journal.path()).unwrap().len() as f64 / 1048576.0);

    let resume = async |user, from: &str| {
        let (began, mut resumed) = (Instant::now(), roll(user, 1).start());
        resumed.wait_for("resuming roll").await;
        let (took, own) = (began.elapsed(), processor_seconds(pid(&resumed)));
        println!("  resumed from {from} in {took:.1?}, with {own:.1} s of processor time");
        resumed
    };
    // The API server's share of the time varies much between runs, so one run says little.
    for _ in 0..4 {
        let resumed = resume("driver", "the local journal").await;
        println!("    peak memory {:.0} MiB", peak(&resumed));
        resumed.signal(Signal::TERM);
        resumed.finish().await;
    }
    let mut third = resume("partner", "the cluster copy").await;

    // The machines that began with the larger surge finish first.
    until(&mut third, || crowd.account.lock().unwrap().machines().len() <= nodes + 1).await;
    let from = replaced() + 2;
    until(&mut third, || replaced() >= from).await;
    let (began, before) = (Instant::now(), processor_seconds(pid(&third)));
    until(&mut third, || replaced() >= from + SAMPLE).await;
    let cost = (processor_seconds(pid(&third)) - before) / SAMPLE as f64;
    println!(
        "  a machine takes {:.1?}, and {:.0} ms of processor time",
        began.elapsed() / SAMPLE as u32,
        cost * 1000.0
    );

    let began = Instant::now();
    rollcage("driver", "pause").run().await.expect(0, &["Paused"]);
    println!("  paused in {:.1?}; peak memory {:.0} MiB", began.elapsed(), peak(&third));
    cost
}
