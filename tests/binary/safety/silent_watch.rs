//! A watch on a dead connection looks like a cluster in which nothing changes.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU32, Ordering},
};

use axum::{http::Uri, response::Response};
use serde_json::json;

use super::{NOTHING, terminations};
use crate::lab::{Backend, Lab, eventually, gateway::Gateway, quiet_spell, workloads::App};

#[tokio::test]
#[ignore = "needs the lab"]
async fn nothing_is_drained_while_a_silent_pod_watch_hides_unready_critical_pods() {
    roll_behind_a_silent_watch(0).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_watch_that_a_stopping_api_server_ends_at_once_proves_nothing() {
    roll_behind_a_silent_watch(3).await;
}

/// rollcage starts short watches to confirm that its pod data is current. The first `cut_short` of
/// them end at once, with no event.
async fn roll_behind_a_silent_watch(cut_short: u32) {
    let lab = Lab::empty().await;
    lab.cloud.add_group("system", "node", 1, &[]).await;
    let system = lab.cloud.hosts().pop_first().unwrap().0;
    lab.cloud.add_group("nodes", "node", 1, &[]).await;
    let worker = lab.cloud.hosts().into_keys().find(|node| *node != system).unwrap();
    lab.await_ready_nodes(2).await;
    // Add no DaemonSet. The roll would wait for its pod on the new Node, and the silent watch would
    // never show that pod.
    let critical = json!({"spec": {"priorityClassName": "system-cluster-critical"}});
    let dns = App::new("dns", 2).template(critical);
    let dns = dns.start_on(&lab.kube, &[system.clone(), system]).await;
    App::new("web", 1).start_on(&lab.kube, &[worker]).await;
    lab.cloud.publish().await;

    let (proofs, ended) = (Arc::new(AtomicU32::new(0)), Arc::new(AtomicBool::new(false)));
    let (counted, has_ended) = (proofs.clone(), ended.clone());
    let answer = move |uri: &Uri| {
        let mut query = uri.query().filter(|_| uri.path().ends_with("/pods"))?.split('&');
        if query.any(|pair| pair == "timeoutSeconds=1") {
            has_ended.store(counted.fetch_add(1, Ordering::Relaxed) < cut_short, Ordering::Relaxed);
        }
        // Also end any ordinary watch that follows. Otherwise it would deliver the missed events.
        let is_watch = uri.query()?.contains("watch=true");
        (is_watch && has_ended.load(Ordering::Relaxed)).then(Response::default)
    };
    let gateway = Gateway::start(lab.home.path(), &lab.plane, answer).await;
    lab.cloud.kubelets.start_only_on(lab.machines());
    let roll = lab.roll("driver", "--ig=nodes --allow-downtime");
    let mut roll = roll.env("KUBECONFIG", gateway.kubeconfig.to_str().unwrap()).start();
    eventually("the surge", async || lab.machines().len() == 3 || roll.has_exited()).await;
    gateway.silence_pod_watches();
    for pod in &dns {
        lab.kube.set_ailment(pod, "CrashLoopBackOff").await;
    }
    lab.cloud.kubelets.reset();
    eventually("the roll notices, or goes on", async || {
        roll.output().contains(&dns[0]) || !lab.disruptions().await.is_empty() || roll.has_exited()
    })
    .await;
    lab.await_ready_nodes(3).await;
    quiet_spell().await;
    assert_eq!(lab.disruptions().await, NOTHING, "{}", roll.output());

    for pod in &dns {
        lab.kube.set_ready(pod).await;
    }
    roll.finish().await.expect(0, &[]);
    assert_eq!(terminations(&*lab.cloud).len(), 1);
    assert!(proofs.load(Ordering::Relaxed) > cut_short && !ended.load(Ordering::Relaxed));
}
