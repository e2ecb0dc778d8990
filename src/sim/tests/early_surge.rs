//! The next surge launches while the last machine is validated, and no drain starts sooner because of that.

use jiff::Timestamp;
use serde_json::json;

use super::{Harness, pass, rest, until};
use crate::{
    driver::Command,
    roll::{Cause, Ending, Mode},
    session::SessionCommand,
};

const ONE_ZONE: &str = "{zones: 1, groups: [{name: A, size: 3, outdated: 3}], workloads: [{name: web, replicas: 6, minAvailable: 5}]}";

/// The times at which the simulation received the writes whose description starts with `words`.
fn times(harness: &Harness, words: &str) -> Vec<Timestamp> {
    let checker = harness.invariants();
    let writes = checker.writes.iter().filter(|(_, effect)| effect.to_string().starts_with(words));
    writes.map(|(at, _)| *at).collect()
}

/// The seconds from each termination to the next write of this kind.
fn gaps_before(harness: &Harness, words: &str) -> Vec<i64> {
    let next = times(harness, words).into_iter().skip(1);
    times(harness, "terminate")
        .into_iter()
        .zip(next)
        .map(|(from, to)| to.duration_since(from).as_secs())
        .collect()
}

#[tokio::test(start_paused = true)]
async fn the_next_machine_boots_during_the_interval_and_its_drain_waits_for_the_end() {
    // The interval is longer than every timeout, so the wait must not count towards one.
    let harness = Harness::new(ONE_ZONE, json!({"node_interval": "1h"}));
    harness.complete().await;
    let (launches, drains) = (gaps_before(&harness, "resize"), gaps_before(&harness, "cordon"));
    assert!(
        launches.len() == 2 && launches.iter().all(|gap| (0..10).contains(gap)),
        "{launches:?}"
    );
    assert!(drains.len() == 2 && drains.iter().all(|gap| (3600..3610).contains(gap)), "{drains:?}");
    let early =
        harness.journal().lines().filter(|line| line.starts_with(r#"{"format":8,"#)).count();
    assert_eq!(early, 2);
}

#[tokio::test(start_paused = true)]
async fn no_machine_launches_early_if_a_failed_validation_would_be_overridden() {
    let options = json!({"node_interval": "10m", "fail_on_validate_error": false});
    let harness = Harness::new(ONE_ZONE, options);
    harness.complete().await;
    let launches = gaps_before(&harness, "resize");
    assert!(launches.len() == 2 && launches.iter().all(|gap| *gap >= 600), "{launches:?}");
}

#[tokio::test(start_paused = true)]
async fn no_machine_launches_early_while_a_person_approves_each() {
    let mut harness = Harness::new(ONE_ZONE, json!({"node_interval": "10m"}));
    harness.driver_settings.mode = Mode::Confirm;
    let mut session = harness.start().await;
    let asked = until(&mut session, |now| !now.approvals.is_empty()).await;
    session.send(SessionCommand::Confirm(asked.approvals[0].id));
    until(&mut session, |_| !harness.terminated().is_empty()).await;
    pass(300).await;
    assert_eq!(session.snapshot().approvals, []);
    assert_eq!(session.snapshot().unfinished().unwrap().machine_runs().count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_failed_validation_keeps_the_next_machine_in_service_and_an_abort_removes_its_surge() {
    let harness = Harness::new(ONE_ZONE, json!({"node_interval": "10m"}));
    let mut session = harness.start().await;
    until(&mut session, |now| now.told("launched in place") == 2).await;
    pass(200).await;
    let third = session.snapshot().unfinished().unwrap().groups[0].queue.due[0].instance.clone();
    harness.edit(|state| {
        state.edit_node(&third, |node| node.problem = Some("KubeletNotReady".into()))
    });
    rest(&mut session).await.assert_held(Cause::Validation, "is not Ready");
    assert_eq!(harness.writes("cordon").len(), 1);

    harness.edit(|state| state.edit_node(&third, |node| node.problem = None));
    session.send(Command::Abort);
    rest(&mut session).await.assert_ended(Ending::Aborted);
    harness.assert_no_trace();
}

#[tokio::test(start_paused = true)]
async fn a_scheduled_pause_during_the_interval_drains_no_further_old_machine() {
    let harness = Harness::new(ONE_ZONE, json!({"node_interval": "10m"}));
    let old = harness.edit(|state| [0, 1, 2].map(|index| state.member("A", index)));
    let mut session = harness.start().await;
    until(&mut session, |now| now.told("launched in place") == 2).await;
    session.send(Command::SchedulePause(true));
    until(&mut session, |now| now.unfinished().is_some_and(|roll| roll.paused_by.is_some())).await;
    assert_eq!(harness.terminated().iter().filter(|id| old.contains(id)).count(), 1);
    assert_eq!(harness.edit(|state| state.group("A").group.target), 3);
    harness.assert_safe();
}
