//! Measures the cockpit during a drain, with 500 Nodes and with 5,000.

use std::{
    collections::VecDeque,
    fs,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use axum::http::Uri;
use jiff::Timestamp;
use serde_json::json;
use tokio::{task::JoinSet, time::sleep};

use crate::{
    lab::{Terminal, crowd::Crowd, gateway::Gateway},
    large_cluster::{GUARDED, LargeCluster},
    meters::{events, load, peak, percentiles, time, until_written},
};

const KEYS: usize = 300;
const UNREADY: usize = 500;
/// The number of pod events per second while their cost is measured.
const FLOOD: usize = 2000;
/// The cockpit writes this escape sequence when it redraws the selected row.
const REVERSE_VIDEO: &str = "\x1b[7m";

pub async fn tenfold() {
    let (small, large) = (measure(500).await, measure(5000).await);
    for (index, name) in
        ["load time", "forecast time", "peak memory", "cost of an event"].into_iter().enumerate()
    {
        println!("ten times the fleet: {:.1} times the {name}", large[index] / small[index]);
    }
}

/// Sends `rate` pod events per second until the result is dropped. Pods become unready, and later
/// Ready again.
fn churn(large_cluster: &Arc<LargeCluster>, rate: Arc<AtomicUsize>) -> JoinSet<()> {
    let (large_cluster, mut tasks) = (large_cluster.clone(), JoinSet::new());
    tasks.spawn(async move {
        let (mut ticks, mut rng) =
            (tokio::time::interval(Duration::from_millis(5)), fastrand::Rng::with_seed(1));
        let mut unready = VecDeque::new();
        loop {
            ticks.tick().await;
            for _ in 0..rate.load(Relaxed) / 200 {
                if unready.len() == UNREADY {
                    large_cluster.announce("MODIFIED", unready.pop_front().unwrap(), true);
                } else {
                    let number = rng.usize(GUARDED..large_cluster.size());
                    large_cluster.announce("MODIFIED", number, false);
                    unready.push_back(number);
                }
            }
        }
    });
    tasks
}

/// Returns the median CPU load of several seconds. The median ignores the seconds in which rollcage
/// reads the cloud.
async fn usual_load(cockpit: &Terminal) -> f64 {
    let mut seconds = Vec::new();
    for _ in 0..11 {
        seconds.push(load(cockpit, 1).await);
    }
    seconds.sort_by(f64::total_cmp);
    seconds[seconds.len() / 2]
}

/// For each time that the PDB allowed an eviction, returns how long the driver took to record that
/// eviction in the journal.
fn decisions(crowd: &Crowd, openings: &[Timestamp], reactions: &[Duration]) -> Vec<Duration> {
    let state = fs::read_dir(crowd.home.path().join(".local/state/rollcage")).unwrap();
    let files = state
        .flat_map(|folder| fs::read_dir(folder.unwrap().path()))
        .flatten()
        .map(|file| file.unwrap().path());
    let journal =
        files.filter(|path| path.extension().is_some_and(|end| end == "jsonl")).max().unwrap();
    let lines = events(&fs::read_to_string(journal).unwrap());
    let intents =
        lines.iter().map(|line| &line["record"]).filter(|record| record["event"] == "intended");
    let times: Vec<_> = intents.map(|record| time(&record["at"])).collect();
    let wait = |(opened, reaction): (&Timestamp, &Duration)| {
        let wait = times.iter().find(|at| *at >= opened)?.duration_since(*opened).unsigned_abs();
        // A request that was already sent may use the allowed eviction. The next record is then for
        // another pod, so ignore it.
        (wait < *reaction).then_some(wait)
    };
    openings.iter().zip(reactions).filter_map(wait).collect()
}

/// Returns how long each write to the cluster copy took, according to the API server's audit log.
fn stores(crowd: &Crowd, since: Timestamp) -> Vec<Duration> {
    let log = events(&fs::read_to_string(crowd.home.path().join("audit.log")).unwrap());
    let writes = log.iter().filter(|entry| entry["objectRef"]["resource"] == "configmaps");
    let spans = writes
        .map(|entry| (time(&entry["requestReceivedTimestamp"]), time(&entry["stageTimestamp"])));
    spans
        .filter(|(from, _)| *from >= since)
        .map(|(from, to)| to.duration_since(from).unsigned_abs())
        .collect()
}

async fn measure(nodes: usize) -> [f64; 4] {
    let (crowd, (large_cluster, mut evictions)) =
        (Crowd::start(nodes).await, LargeCluster::new(nodes));
    let source = large_cluster.clone();
    let gateway =
        Gateway::start(crowd.home.path(), &crowd.plane, move |uri: &Uri| source.answer(uri)).await;
    // A Node that still has a startup taint is drained first, although this one has the most pods.
    let startup = json!([{"key": "bench/agent-not-ready", "effect": "NoSchedule"}]);
    crowd
        .kube
        .patch(
            &format!("api/v1/nodes/{}", crate::lab::crowd::node(0)),
            json!({"spec": {"taints": startup}}),
        )
        .await;
    // The fake AWS account cannot launch machines. No surge is also the forecast's slowest case.
    let rollcage = crowd.rollcage(&gateway.kubeconfig, "--max-surge=0");
    println!("{nodes} nodes, {} pods", large_cluster.size());
    let (began, mut cockpit) = (Instant::now(), rollcage.in_terminal());
    cockpit.see("Press n to review").await;
    let loading = began.elapsed().as_secs_f64();
    println!("  loaded in {loading:.1} s; {} cloud calls", crowd.calls.lock().unwrap().len());

    let rate = Arc::new(AtomicUsize::new(200));
    let _noise = churn(&large_cluster, rate.clone());
    cockpit.press("n");
    cockpit.answer("y start", "y").await;
    cockpit.answer("Press n to drain", "n").await;
    cockpit.answer("y go ahead", "y").await;
    cockpit.see("cannot be evicted").await;
    sleep(Duration::from_secs(2)).await;
    let (mut reactions, mut openings) = (Vec::new(), Vec::new());
    for _ in 1..GUARDED {
        sleep(Duration::from_millis(30)).await;
        let opened = Instant::now();
        openings.push(Timestamp::now());
        large_cluster.set_budget(true);
        reactions.push(evictions.recv().await.unwrap() - opened);
    }
    let decisions = decisions(&crowd, &openings, &reactions);
    println!("  watch event to eviction: {}", percentiles(reactions));
    println!("    to the decision: {}", percentiles(decisions));
    println!("    the API server storing an intent: {}", percentiles(stores(&crowd, openings[0])));

    cockpit.press("\t");
    println!("  key to frame: {}", percentiles(key_times(&mut cockpit).await));
    cockpit.press("AOOO/node\rg");
    cockpit.see("All Nodes /node").await;
    println!(
        "    with all Nodes, sorted and filtered: {}",
        percentiles(key_times(&mut cockpit).await)
    );
    cockpit.press("A\x1b");

    rate.store(0, Relaxed);
    let quiet = usual_load(&cockpit).await;
    rate.store(FLOOD, Relaxed);
    let cost = (usual_load(&cockpit).await - quiet) / FLOOD as f64 * 1e6;
    println!("  {cost:.0} µs of processor time for each pod event");
    rate.store(200, Relaxed);

    // The forecast from the start of the roll is over 20 s old by now, so a younger one is new.
    let asked = Instant::now();
    cockpit.press("f");
    while !(0..20).any(|age| cockpit.screen().contains(&format!("Computed {age}s"))) {
        assert!(asked.elapsed().as_secs() < 60, "no new forecast:\n{}", cockpit.screen());
        sleep(Duration::from_millis(10)).await;
    }
    let forecast = asked.elapsed().as_secs_f64();
    println!("  forecast {forecast:.2} s; peak memory {:.0} MiB", peak(&cockpit));
    [loading, forecast, peak(&cockpit), cost]
}

/// The time from each of many presses of `j` to the frame that shows the moved cursor.
async fn key_times(cockpit: &mut Terminal) -> Vec<Duration> {
    let mut frames = Vec::new();
    for _ in 0..KEYS {
        sleep(Duration::from_millis(25)).await;
        cockpit.written.lock().unwrap().clear();
        let pressed = Instant::now();
        cockpit.press("j");
        until_written(cockpit, REVERSE_VIDEO).await;
        frames.push(pressed.elapsed());
    }
    frames
}
