//! Measures whole rolls in the demo: their duration compared with the shortest possible one, and
//! their memory use and journal size over six hours.

use std::{fs, time::Duration};

use serde_json::Value;
use tempfile::TempDir;

use crate::{
    lab::{Rollcage, eventually},
    meters::{events, mebibytes, seconds_between, time},
};

/// The shortest possible time for one machine: launch 2 s, boot 60 s, two validation passes 10 s
/// apart, pod shutdown 5 s and the post-drain delay 5 s.
const FLOOR_SECONDS: f64 = 82.0;
/// The interval after a termination. Each but the last runs beside the next machine's boot.
const INTERVAL_SECONDS: f64 = 15.0;
const NIGHT_SPEED: u64 = 200;

fn demo(home: &TempDir, machines: usize, budget: usize, flags: &str) -> Rollcage {
    let (file, journal) = (home.path().join("fleet.yaml"), home.path().join("journal.jsonl"));
    let workloads = (0..5).map(|app| {
        format!("{{name: app{app}, replicas: {machines}, minAvailable: {}}}", machines - budget)
    });
    let workloads = workloads.collect::<Vec<_>>().join(",");
    let fleet = format!(
        "{{steady: true, zones: 1, groups: [{{name: a, size: {machines}, outdated: {machines}}}], workloads: [{workloads}]}}"
    );
    fs::write(&file, fleet).unwrap();
    Rollcage::new(
        home.path(),
        &format!(
            "demo --yes -o json --scenario {} --record {} {flags}",
            file.display(),
            journal.display()
        ),
    )
}

pub async fn against_the_floor() {
    let home = TempDir::new().unwrap();
    let events = events(&demo(&home, 5, 1, "--speed=20").run().await.expect(0, &[]).stdout);
    let took = seconds_between(
        &events,
        |event| event["event"] == "started",
        |event| event["event"] == "ended",
    );
    let floor = FLOOR_SECONDS * 5.0 + INTERVAL_SECONDS;
    println!(
        "5 machines in {took:.0} s, against a calculated floor of {floor} s: {:.1}% over",
        (took / floor - 1.0) * 100.0
    );
    let evicted = events
        .iter()
        .filter(|event| event["message"].as_str().is_some_and(|told| told.starts_with("evict ")));
    println!("25 pods, {} evictions", evicted.count());
}

/// Returns the whole hours between the first and the last complete line.
fn hours_covered(output: &str) -> i64 {
    let at = |line| Some(time(serde_json::from_str::<Value>(line).ok()?.get("at")?));
    let (first, last) = (output.lines().find_map(at), output.lines().rev().find_map(at));
    first.zip(last).map_or(0, |(first, last)| last.duration_since(first).as_hours())
}

pub async fn six_hours() {
    let night = async |name: &str, machines, budget, flags: &str| {
        let home = TempDir::new().unwrap();
        let running =
            demo(&home, machines, budget, &format!("--speed={NIGHT_SPEED} {flags}")).start();
        let mut hourly = Vec::new();
        for hour in 1..=6 {
            tokio::time::sleep(Duration::from_secs(3600 / NIGHT_SPEED)).await;
            // The demo's clock runs slower while the computer cannot keep up.
            eventually("the hour has passed", async || hours_covered(&running.output()) >= hour)
                .await;
            let memory = mebibytes(running.pid().as_raw_pid() as u32, "VmRSS").unwrap();
            hourly
                .push(format!("{memory:.0} MiB, {}", running.output().matches("\"seq\":").count()));
        }
        running.signal(rustix::process::Signal::TERM);
        let done = running.finish().await.stdout.matches("\"lane_closed\"").count();
        let copy = fs::metadata(home.path().join("journal.jsonl")).unwrap().len() / 1024;
        println!(
            "{name}: memory and records by the hour: {}. {done} machines done; cluster copy {copy} KiB",
            hourly.join("; ")
        );
    };
    tokio::join!(
        night("rolling", 300, 1, ""),
        night("stuck", 2, 0, "--drain-timeout=0 --forecast=false")
    );
}
