//! Compares how k9s and rollcage load 1,000 Nodes and 30,000 pods from a real API server. rollcage is
//! measured with each of three kinds of group.

use std::{
    fs,
    time::{Duration, Instant},
};

use crate::{
    lab::{Backend, Rollcage, crowd::Crowd},
    meters::{load, peak, until_written},
    other_fleets,
};

const NODES: usize = 1000;
const SETTLING: Duration = Duration::from_secs(10);

pub async fn against_k9s() {
    let crowd = Crowd::start(NODES).await;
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

    println!("k9s: fully loaded in {their_time:.1} s; peak memory {their_peak:.0} MiB");

    let theirs = (their_time, their_peak);
    measure("Auto Scaling groups", &rollcage, theirs, || crowd.calls.lock().unwrap().len()).await;

    let kubeconfig = crowd.plane.kubeconfig("admin");
    let arm = other_fleets::scale_sets(&crowd, NODES).await;
    let on_azure = arm.rollcage(crowd.home.path(), "--state-namespace=rollcage");
    let on_azure = on_azure.env("KUBECONFIG", kubeconfig.to_str().unwrap());
    measure("Azure scale sets", &on_azure, theirs, || arm.state().calls.len()).await;

    other_fleets::node_pools(&crowd, NODES).await;
    measure("Karpenter NodePools", &rollcage, theirs, || crowd.calls.lock().unwrap().len()).await;
}

async fn measure(
    fleet: &str,
    rollcage: &Rollcage,
    (their_time, their_peak): (f64, f64),
    cloud_calls: impl Fn() -> usize,
) {
    tokio::time::sleep(SETTLING).await;
    let (began, cockpit) = (Instant::now(), rollcage.in_terminal());
    until_written(&cockpit, "rollcage").await;
    println!("{fleet}\n  first frame {:.0?}", began.elapsed());
    cockpit.see(&format!("roll of {NODES} machines")).await;
    let time = began.elapsed().as_secs_f64();
    println!("  fully loaded in {time:.1} s: {:.2} of k9s's time", time / their_time);
    let before = cloud_calls();
    let idle = load(&cockpit, 60).await * 100.0;
    let peak = peak(&cockpit);
    println!("  peak memory {peak:.0} MiB: 1/{:.0} of k9s's", their_peak / peak);
    println!("  idle for 60 s: {idle:.2}% of a core, {} cloud calls", cloud_calls() - before);
}
