//! Compares drain times of kubectl and rollcage, for six pods whose PDB allows one eviction at a
//! time.

use std::time::Instant;

use serde_json::json;

use crate::{
    lab::{Lab, eventually, workloads::App},
    meters::events,
};

pub async fn against_kubectl() {
    let lab = Lab::empty().await;
    lab.cloud.add_group("nodes", "node", 2, &[]).await;
    eventually("the nodes join", async || lab.kube.list("nodes").await.len() == 2).await;
    let nodes: Vec<_> = lab.cloud.running().keys().map(|id| format!("node-{id}")).collect();
    let app = App::new("web", 0)
        .template(json!({"metadata": {"annotations": {"lab/start-seconds": "1"}}}));
    app.budget(json!({"minAvailable": 5})).start_on(&lab.kube, &vec![nodes[0].clone(); 6]).await;

    let (began, kubectl) = (Instant::now(), |arguments| {
        lab.rollcage("admin", "").instead("kubectl".into(), arguments)
    });
    let (drain, uncordon) = (["drain", &nodes[0]], ["uncordon", &nodes[0]]);
    let path = std::env::var("PATH").unwrap();
    kubectl(&drain).env("PATH", &path).run().await.expect(0, &["drained"]);
    let theirs = began.elapsed().as_secs_f64();
    kubectl(&uncordon).env("PATH", &path).run().await.expect(0, &[]);
    eventually("all six are Ready", async || lab.kube.ready_pods("web").await.len() == 6).await;

    let (began, drain) =
        (Instant::now(), lab.rollcage("driver", &format!("drain {} --yes -o json", nodes[1])));
    let events = events(&drain.run().await.expect(0, &[]).stdout);
    let ours = began.elapsed().as_secs_f64();
    println!("kubectl drain {theirs:.1} s, rollcage {ours:.1} s: {:.2} of it", ours / theirs);
    let evicted = events
        .iter()
        .filter(|event| event["message"].as_str().is_some_and(|told| told.starts_with("evict ")));
    let asked = lab.plane.writes().iter().filter(|write| write.contains("/eviction")).count();
    println!("6 pods, {} evictions, {asked} requests", evicted.count());
}
