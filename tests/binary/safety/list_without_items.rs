//! A proxy can answer a list with some other JSON object. That must not count as a Node with no pods.

use axum::{http::Uri, response::IntoResponse};
use rustix::process::Signal;

use super::{NOTHING, terminations};
use crate::lab::{Lab, gateway::Gateway};

#[tokio::test]
#[ignore = "needs the lab"]
async fn nothing_is_terminated_while_the_direct_read_of_its_pods_has_no_items() {
    let lab = Lab::outdated(1).await;
    let answer = |uri: &Uri| {
        let is_direct = uri.path() == "/api/v1/pods" && uri.query()?.contains("spec.nodeName");
        is_direct.then(|| r#"{"metadata": {}}"#.into_response())
    };
    let gateway = Gateway::start(lab.home.path(), &lab.plane, answer).await;
    let roll = lab.roll("driver", "").env("KUBECONFIG", gateway.kubeconfig.to_str().unwrap());
    let mut roll = roll.start();
    roll.wait_for("list pods").await;
    roll.signal(Signal::TERM);
    roll.finish().await.expect(3, &[]);
    assert_eq!(terminations(&*lab.cloud), NOTHING);
}
