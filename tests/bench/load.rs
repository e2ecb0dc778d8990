//! Compares how k9s and rollcage load 1,000 Nodes and 30,000 pods from a real API server.

use std::{
    fs,
    time::{Duration, Instant},
};

use crate::{
    lab::crowd::Crowd,
    meters::{load, peak, until_written},
};

const SETTLING: Duration = Duration::from_secs(10);

pub async fn against_k9s() {
    let crowd = Crowd::start(1000).await;
    crowd.add_pods(30_000).await;
    tokio::time::sleep(SETTLING).await;
    let rollcage = crowd.rollcage(&crowd.plane.kubeconfig("admin"), "");

    // Without this setting, k9s checks the internet for a newer version.
    fs::write(crowd.home.path().join("config.yaml"), "k9s: {skipLatestRevCheck: true}").unwrap();
    let k9s =
        rollcage.clone().instead("k9s".into(), &["-A", "-c", "pods", "--readonly", "--splashless"]);
    let k9s = k9s
        .env("PATH", &std::env::var("PATH").unwrap())
        .env("K9S_CONFIG_DIR", crowd.home.path().to_str().unwrap());
    let (began, k9s) = (
        Instant::now(),
        k9s.env("HTTPS_PROXY", "http://127.0.0.1:1").env("USER", "lab").in_terminal(),
    );
    while !k9s.screen().replace(',', "").contains("[30000]") {
        assert!(began.elapsed().as_secs() < 180, "k9s never showed every pod:\n{}", k9s.screen());
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let their_time = began.elapsed().as_secs_f64();
    tokio::time::sleep(SETTLING).await;
    let their_peak = peak(&k9s);
    drop(k9s);

    let (began, cockpit) = (Instant::now(), rollcage.in_terminal());
    until_written(&cockpit, "rollcage").await;
    println!("first frame {:.0?}", began.elapsed());
    cockpit.see("roll of 1000 machines").await;
    let time = began.elapsed().as_secs_f64();
    println!(
        "fully loaded: k9s {their_time:.1} s, rollcage {time:.1} s: {:.2} of it",
        time / their_time
    );
    crowd.calls.lock().unwrap().clear();
    let idle = load(&cockpit, 60).await;
    println!(
        "peak memory: k9s {their_peak:.0} MiB, rollcage {:.0} MiB: 1/{:.0} of it",
        peak(&cockpit),
        their_peak / peak(&cockpit)
    );
    println!(
        "idle for 60 s: {:.2}% of a core, {} cloud calls",
        idle * 100.0,
        crowd.calls.lock().unwrap().len()
    );
}
