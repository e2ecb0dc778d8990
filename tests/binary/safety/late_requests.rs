//! Tests what can happen between the read that shows a Node empty and the deletion of its machine.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use rustix::process::Signal;
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use super::{NOTHING, terminations};
use crate::{
    azure::outdated,
    lab::{Arm, BRISK, Lab, Terminal, arm::Reply, eventually, quiet_spell},
};

const OLD_MACHINE: &str = "nodes/virtualmachines/0";
const OLD_NODE: &str = "nodes000000";
const ABORT: &str = "abort --yes --poll-interval=200ms --post-drain-delay=0";
/// Just under the longest `Retry-After`, and the longest request, that rollcage waits for.
const LONG: Duration = Duration::from_secs(19);

/// ARM answers 429 to the read of the old machine's `vmId`, which comes just before its deletion.
struct Throttling {
    /// When the last `Retry-After` runs out.
    until: Arc<Mutex<Option<Instant>>>,
}

impl Throttling {
    fn begin(lab: &Lab<Arm>, retry_after: Duration) -> Self {
        let until = Arc::new(Mutex::new(None));
        let shared = until.clone();
        lab.cloud.script(move |call| {
            if call.is_write() || !call.path.ends_with(OLD_MACHINE) {
                return Reply::Pass;
            }
            *shared.lock().unwrap() = Some(Instant::now() + retry_after);
            Reply::Throttle(retry_after)
        });
        Self { until }
    }

    async fn await_read(&self) {
        eventually("the read is throttled", async || self.until.lock().unwrap().is_some()).await;
    }

    /// Stops throttling, and waits until rollcage may retry the read.
    async fn end(self, lab: &Lab<Arm>) {
        lab.cloud.script(|_| Reply::Pass);
        let until = self.until.lock().unwrap().unwrap();
        sleep_until(until).await;
    }
}

/// Unlike a headless roll, a cockpit goes on running after it has lost the lease.
async fn roll_in_cockpit(lab: &Lab<Arm>) -> Terminal {
    let mut cockpit = lab.rollcage("driver", BRISK).in_terminal();
    cockpit.answer("NeedsUpdate", "n").await;
    cockpit.answer("Roll 1 machine", "y").await;
    cockpit.answer("Press n to launch", "m").await;
    cockpit.answer("CONFIRM", "m").await;
    cockpit.answer("y switch", "y").await;
    cockpit
}

async fn await_partners_lease(lab: &Lab<Arm>) {
    let path = "apis/coordination.k8s.io/v1/namespaces/rollcage/leases/rollcage";
    eventually("the partner has the lease", async || {
        lab.kube.get(path).await["spec"]["holderIdentity"].to_string().contains("partner")
    })
    .await;
}

fn deletions_of_old_machine(lab: &Lab<Arm>) -> Vec<String> {
    terminations(&*lab.cloud).into_iter().filter(|write| write.ends_with(OLD_MACHINE)).collect()
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_deletion_that_waits_on_a_throttled_read_is_not_sent_after_a_partner_aborts() {
    let lab = outdated(1, json!({})).await;
    let throttling = Throttling::begin(&lab, LONG);
    let mut cockpit = roll_in_cockpit(&lab).await;
    throttling.await_read().await;
    let abort = lab.rollcage("partner", ABORT).start();
    await_partners_lease(&lab).await;
    throttling.end(&lab).await;
    quiet_spell().await;
    assert_eq!(deletions_of_old_machine(&lab), NOTHING, "{}", abort.output());

    abort.finish().await.expect(0, &[]);
    assert_eq!(deletions_of_old_machine(&lab), NOTHING);
    assert!(cockpit.child.try_wait().unwrap().is_none(), "the cockpit has exited");
    lab.assert_no_trace().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_deletion_that_was_frozen_is_not_sent_when_its_process_wakes_after_a_take_over() {
    let lab = outdated(1, json!({})).await;
    let throttling = Throttling::begin(&lab, Duration::from_secs(5));
    let mut cockpit = roll_in_cockpit(&lab).await;
    throttling.await_read().await;
    cockpit.signal(Signal::STOP);
    let abort = lab.rollcage("partner", ABORT).start();
    await_partners_lease(&lab).await;
    throttling.end(&lab).await;
    cockpit.signal(Signal::CONT);
    cockpit.see("partner").await;
    quiet_spell().await;
    assert_eq!(deletions_of_old_machine(&lab), NOTHING, "{}", abort.output());
    assert!(cockpit.child.try_wait().unwrap().is_none(), "the cockpit has exited");
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_pod_that_lands_while_a_deletion_waits_on_a_throttled_read_keeps_its_machine() {
    let lab = outdated(1, json!({})).await;
    // Longer than the 8 s for which the read of the Node's pods counts as fresh.
    let throttling = Throttling::begin(&lab, Duration::from_secs(9));
    let roll = lab.roll("driver", "").start();
    throttling.await_read().await;
    let spec = json!({"nodeName": OLD_NODE, "containers": [{"name": "c", "image": "none"}]});
    lab.kube.create(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "latecomer"}, "spec": spec})).await;
    throttling.end(&lab).await;
    // The pod has no controller, so the roll holds instead of evicting it.
    let held = roll.finish().await;
    assert_eq!(terminations(&*lab.cloud), NOTHING, "{}", held.stdout);
    held.expect(3, &["latecomer"]);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn an_abort_keeps_pods_off_a_machine_while_a_dead_drivers_deletion_can_still_arrive() {
    let lab = outdated(1, json!({})).await;
    let (sent, was_sent) = tokio::sync::oneshot::channel();
    let mut sent = Some(sent);
    lab.cloud.script(move |call| match sent.take_if(|_| call.method == "DELETE") {
        Some(sent) => {
            sent.send(()).unwrap();
            Reply::Late(LONG)
        }
        None => Reply::Pass,
    });
    let roll = lab.roll("driver", "").start();
    tokio::time::timeout(Duration::from_secs(120), was_sent).await.unwrap().unwrap();
    roll.signal(Signal::KILL);
    roll.finish().await;

    let abort = lab.rollcage("driver", ABORT).start();
    eventually("the deletion arrives", async || !deletions_of_old_machine(&lab).is_empty()).await;
    lab.cloud.state().observer.assert_no_breach();
    abort.finish().await.expect(0, &[]);
    lab.assert_rolled().await;
}
