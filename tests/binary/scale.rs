//! A cluster too large for one page of anything.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use axum::{
    http::{StatusCode, Uri},
    response::IntoResponse,
};
use serde_json::Value;

use crate::lab::{
    crowd::{self, Crowd},
    gateway::Gateway,
};

#[tokio::test]
#[ignore = "needs the lab"]
async fn field_case_33_a_list_that_is_cut_short_is_unknown_and_not_empty() {
    let crowd = Crowd::start(500).await;
    crowd.add_pods(1000).await;
    let is_broken = Arc::new(AtomicBool::new(true));
    let breaks = is_broken.clone();
    let answer = move |uri: &Uri| match (uri.path(), uri.query().unwrap_or_default()) {
        _ if !breaks.load(Ordering::SeqCst) => None,
        ("/api/v1/pods", query) if query.contains("continue=") => {
            Some(r#"{"kind":"PodList","metadata":{},"items":[{"meta"#.into_response())
        }
        ("/api/v1/nodes" | "/api/v1/pods", query) if query.contains("watch=") => {
            Some(StatusCode::SERVICE_UNAVAILABLE.into_response())
        }
        _ => None,
    };
    let gateway = Gateway::start(crowd.home.path(), &crowd.plane, answer).await;
    let rollcage = |arguments: &str| {
        crowd.rollcage(&gateway.kubeconfig, &format!("{arguments} --max-surge=0 --forecast=false"))
    };
    rollcage("roll").run().await.expect(1, &["list pods"]);

    is_broken.store(false, Ordering::SeqCst);
    let mut cockpit = rollcage("").in_terminal();
    cockpit.answer("roll of 500 machines", "n").await;
    cockpit.answer("y start", "y").await;
    cockpit.answer("Press n to drain node-00000", "n").await;
    cockpit.see("Cordon node-00000 and evict 2 pods").await;
    is_broken.store(true, Ordering::SeqCst);
    gateway.cut_watches();
    for number in [1, 2] {
        crowd
            .kube
            .send("DELETE", &format!("api/v1/nodes/{}", crowd::node(number)), Value::Null)
            .await
            .unwrap();
    }
    cockpit.answer("Out of date: the situation has changed", "yn").await;
    cockpit.answer("cannot do that while data is stale", "i").await;
    for line in [
        "pods                        ! stale for",
        "Nodes                       ! stale for",
        "AWS                         ✓ read",
    ] {
        cockpit.see(line).await;
    }
    cockpit.press("q\t\r");
    cockpit.answer("the list of pods is stale", "q").await;
    assert!(crowd.kube.get("api/v1/nodes/node-00000").await["spec"]["unschedulable"].is_null());

    is_broken.store(false, Ordering::SeqCst);
    cockpit.answer("cloud read", "n").await;
    cockpit.answer("evict 2 pods", "q/node-0000\r").await;
    cockpit.see("Groups /node-0000").await;
    cockpit.see("node-00004").await;
    // The timeline keeps the names that the machines' Nodes had when the roll began.
    let screen = cockpit.screen();
    let (table, _) = screen.split_once("Timeline").unwrap();
    assert!(!["node-00001", "node-00002"].iter().any(|gone| table.contains(gone)), "{screen}");
    assert!(crowd.calls.lock().unwrap().iter().all(|action| !action.starts_with("Terminate")));
}
