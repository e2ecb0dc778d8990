//! EKS node groups on the simulated fleet: what the cockpit asks, and what ends an update.

use serde_json::json;

use super::{Harness, pass, rest, until};
use crate::{
    driver::{Command, Setup},
    roll::{Cause, Ending},
    session::SessionCommand,
};

const ONE_GROUP: &str = "{groups: [{name: a, kind: eks, size: 2, outdated: 2}], workloads: [{name: web, replicas: 2, minAvailable: MIN}]}";

#[tokio::test(start_paused = true)]
async fn without_the_flag_even_auto_mode_asks_and_says_which_promises_do_not_hold() {
    let harness = Harness::new(&ONE_GROUP.replace("MIN", "1"), json!({}));
    let mut session = harness.start_with(Setup { attended: true, ..harness.setup("driver") }).await;
    let approval = until(&mut session, |now| !now.approvals.is_empty()).await.approvals[0].clone();
    pass(600).await;
    assert_eq!(harness.writes(""), [""; 0]);
    assert!(
        approval.warnings.concat().contains("Nothing can pause, abort or undo"),
        "{approval:?}"
    );
    session.send(Command::Session(SessionCommand::Confirm(approval.id)));
    rest(&mut session).await.assert_ended(Ending::Complete);
    assert_eq!(harness.writes("update a").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_blocked_drain_fails_the_update_unless_a_recorded_override_forces_it() {
    let blocked = ONE_GROUP.replace("MIN", "2");
    let failed =
        Harness::new(&blocked, json!({"eks_update": true, "forecast": false})).roll().await;
    failed.assert_held(Cause::OperationFailed, "is still on ip-");

    let forced = Harness::new(&blocked, json!({"eks_update": true, "fail_on_drain_error": false}));
    let last = forced.roll().await;
    last.assert_ended(Ending::Complete);
    assert_eq!(last.told("OVERRIDE by driver"), 1);
}
