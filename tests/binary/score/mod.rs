//! Measures the forecast's accuracy. It generates clusters, drains a Node of each on the real
//! control plane, and compares the result with the forecast.
//!
//! `ROLLCAGE_CLUSTERS=FIRST..END` chooses the seeds.

mod clusters;
mod drain;

use std::collections::BTreeMap;

use serde_json::Value;

use crate::lab::{Arm, Lab};
use drain::{Drained, Problem};

/// Compares the forecast for a machine with its drain. Returns the name of the outcome, or the
/// forecast's mistake.
fn judge(forecast: &Value, drained: &Drained) -> Result<&'static str, String> {
    let findings = forecast["findings"].as_array().unwrap();
    let mut never =
        forecast["pods"].as_array().unwrap().iter().filter(|pod| pod["verdict"] == "never");
    if let Some(pod) = never.find(|pod| drained.stayed.iter().all(|name| pod["pod"] != *name)) {
        return Err(format!("a false never: {pod}"));
    }
    let warns_of_job =
        findings.iter().any(|each| each["message"].to_string().contains("fail the Job for good"));
    if drained.has_failed_a_job && !warns_of_job {
        return Err("a Job failed with no warning".to_owned());
    }
    let warns_of_return = |app: &str| {
        findings
            .iter()
            .any(|each| each["kind"] == "returning" && each["pod"].to_string().contains(app))
    };
    match (findings.iter().find(|each| each["severity"] == "blocker"), &drained.problem) {
        (Some(_), Some(_)) => Ok("blocked, and a blocker"),
        (None, None) => Ok("clear, and no blocker"),
        (Some(alarm), None) => {
            println!("A false alarm: {}", alarm["message"]);
            Ok("clear, but a blocker")
        }
        // Whether such a pod returns can depend on a tie, which the scheduler breaks at random.
        (None, Some(Problem::Returns(app))) if warns_of_return(app) => {
            Ok("a pod returned, and a warning")
        }
        (None, Some(Problem::Returns(what) | Problem::Stays(what) | Problem::Pending(what))) => {
            Err(format!("a missed blocker: {what}"))
        }
    }
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_forecast_misses_no_blocker() {
    let seeds = std::env::var("ROLLCAGE_CLUSTERS").unwrap_or("0..4".to_owned());
    let (first, end) = seeds.split_once("..").unwrap();
    let lab = Lab::<Arm>::start().await;
    clusters::add_priority_classes(&lab.kube).await;
    let (mut outcomes, mut mistakes, mut failed_jobs) = (BTreeMap::new(), Vec::new(), 0);
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let cluster = clusters::generate(&lab, seed).await;
        let check = format!("check -o json --max-surge={}", u8::from(cluster.surge.is_some()));
        let forecast =
            lab.rollcage("driver", &check).run().await.json()["forecast"]["order"][0].take();
        if let Some(name) = &cluster.surge {
            clusters::add_surge(&lab, name).await;
        }
        let drained = drain::drain(&lab.kube, &cluster.node).await;
        let outcome = judge(&forecast, &drained);
        println!("cluster {seed}: {outcome:?}");
        failed_jobs += u32::from(drained.has_failed_a_job);
        match outcome {
            Ok(outcome) => *outcomes.entry(outcome).or_insert(0) += 1,
            Err(mistake) => mistakes
                .push(format!("cluster {seed}: {mistake}\n{:?}\n{forecast}", drained.problem)),
        }
        clusters::clear(&lab).await;
    }
    println!("clusters {seeds}: {outcomes:#?}, and {failed_jobs} Jobs failed by an eviction");
    assert!(mistakes.is_empty(), "{}", mistakes.join("\n"));
}
