//! The cockpit in the middle of a drain, at 500 nodes and at 5,000.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::http::Uri;
use tokio::{task::JoinSet, time::sleep};

use crate::{
    lab::{crowd::Crowd, gateway::Gateway},
    meters::{load, peak, percentiles, until_written},
    throng::{GUARDED, Throng},
};

const KEYS: usize = 300;
/// The selected row, drawn anew.
const REVERSE_VIDEO: &str = "\x1b[7m";

pub async fn tenfold() {
    let (small, large) = (measure(500).await, measure(5000).await);
    for (index, name) in
        ["load time", "forecast time", "peak memory", "cost of an event"].into_iter().enumerate()
    {
        println!("ten times the fleet: {:.1} times the {name}", large[index] / small[index]);
    }
}

/// Pod events at that rate a second, until the result is dropped.
fn churn(throng: &Arc<Throng>, rate: usize) -> JoinSet<()> {
    let (throng, mut tasks) = (throng.clone(), JoinSet::new());
    tasks.spawn(async move {
        let (mut ticks, mut rng) =
            (tokio::time::interval(Duration::from_millis(5)), fastrand::Rng::with_seed(1));
        loop {
            ticks.tick().await;
            (0..rate / 200)
                .for_each(|_| throng.announce("MODIFIED", rng.usize(GUARDED..throng.size())));
        }
    });
    tasks
}

async fn measure(nodes: usize) -> [f64; 4] {
    let (crowd, (throng, mut evictions)) = (Crowd::start(nodes).await, Throng::new(nodes));
    let source = throng.clone();
    let gateway =
        Gateway::start(crowd.home.path(), &crowd.plane, move |uri: &Uri| source.answer(uri)).await;
    // The fixed account launches nothing. With no surge, the forecast also has the most to search.
    let rollcage = crowd.rollcage(&gateway.kubeconfig, "--max-surge=0");
    println!("{nodes} nodes, {} pods", throng.size());
    let (began, mut cockpit) = (Instant::now(), rollcage.in_terminal());
    cockpit.see("Press n to review").await;
    let loading = began.elapsed().as_secs_f64();
    println!("  loaded in {loading:.1} s; {} cloud calls", crowd.calls.lock().unwrap().len());

    let noise = churn(&throng, 200);
    cockpit.press("n");
    cockpit.answer("y start", "y").await;
    cockpit.answer("Press n to drain", "n").await;
    cockpit.answer("y go ahead", "y").await;
    cockpit.see("cannot be evicted yet").await;
    sleep(Duration::from_secs(2)).await;
    let mut reactions = Vec::new();
    for _ in 1..GUARDED {
        sleep(Duration::from_millis(30)).await;
        let opened = Instant::now();
        throng.set_budget(true);
        reactions.push(evictions.recv().await.unwrap() - opened);
    }
    println!("  watch event to eviction: {}", percentiles(reactions));

    cockpit.press("\t");
    let mut frames = Vec::new();
    for _ in 0..KEYS {
        sleep(Duration::from_millis(25)).await;
        cockpit.written.lock().unwrap().clear();
        let pressed = Instant::now();
        cockpit.press("j");
        until_written(&cockpit, REVERSE_VIDEO).await;
        frames.push(pressed.elapsed());
    }
    println!("  key to frame: {}", percentiles(frames));

    drop(noise);
    let quiet = load(&cockpit, 8).await;
    let noise = churn(&throng, 2000);
    let cost = (load(&cockpit, 8).await - quiet) / 2000.0 * 1e6;
    println!("  {cost:.0} µs of processor time for each pod event");
    drop(noise);

    let _noise = churn(&throng, 200);
    // The one made for the start is more than 20 s old by now.
    let asked = Instant::now();
    cockpit.press("f");
    while !(0..20).any(|age| cockpit.screen().contains(&format!("Made {age}s"))) {
        assert!(asked.elapsed().as_secs() < 60, "no new forecast:\n{}", cockpit.screen());
        sleep(Duration::from_millis(10)).await;
    }
    let forecast = asked.elapsed().as_secs_f64();
    println!("  forecast {forecast:.2} s; peak memory {:.0} MiB", peak(&cockpit));
    [loading, forecast, peak(&cockpit), cost]
}
