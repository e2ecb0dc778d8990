//! Drivers, watchers and the journal.

use serde_json::json;

use super::{Harness, field_cases::THREE, pass, rest, until};
use crate::{
    driver::{Command, LeaseState, Purpose, Refusal, Setup},
    journal::{ROLLS_KEPT, latest_copy},
    roll::{Cause, Ending, Mode},
    session::{SessionCommand, TakeOver},
};

#[tokio::test(start_paused = true)]
async fn a_journal_that_cannot_be_written_holds_the_roll() {
    let harness = Harness::new(THREE, json!({}));
    let setup = harness.setup("driver");
    let mut session = harness.start_with(setup.clone()).await;
    until(&mut session, |now| now.told("launched in place") > 0).await;
    harness.invariants().disk_full = true;
    let writes = harness.writes("");
    rest(&mut session).await.assert_held(Cause::Journal, "No space left");
    session.send(SessionCommand::Retry);
    rest(&mut session).await.assert_held(Cause::Journal, "");
    assert_eq!(harness.writes(""), writes);
    harness.invariants().disk_full = false;
    session.send(SessionCommand::Retry);
    rest(&mut session).await.assert_ended(Ending::Complete);
    assert_eq!(
        setup.store.latest().unwrap().unwrap().text(),
        harness.edit(|state| latest_copy(&state.config_maps)).unwrap().1
    );
}

#[tokio::test(start_paused = true)]
async fn a_driver_at_the_cockpit_may_refuse_control_and_silence_grants_it() {
    let mut harness = Harness::new(THREE, json!({}));
    harness.driver_settings.mode = Mode::Step;
    let mut driver = harness.start().await;
    let mut partner = harness.open(harness.setup("partner")).await;
    until(&mut partner, |now| !now.approvals.is_empty()).await;
    let ask = Command::Drive { purpose: Purpose::Resume, take_over: Some(TakeOver::Ask) };
    partner.send(ask.clone());
    until(&mut driver, |now| now.control_request.is_some()).await;
    driver.send(SessionCommand::AnswerRequestForControl { hand_over: false });
    pass(60).await;
    assert!(
        driver.snapshot().lease_state == LeaseState::Ours
            && partner
                .snapshot()
                .notice
                .as_ref()
                .unwrap()
                .text
                .contains("refused to hand over control")
    );
    partner.send(ask);
    pass(12).await;
    assert!(
        partner.snapshot().lease_state == LeaseState::Ours
            && matches!(driver.snapshot().lease_state, LeaseState::Theirs { .. })
    );
    assert_eq!(driver.snapshot().log, partner.snapshot().log);
}

#[tokio::test(start_paused = true)]
async fn read_only_holds_below_the_commands() {
    let harness = Harness::new(THREE, json!({}));
    let setup = Setup { read_only: true, announce: true, ..harness.setup("observer") };
    let session = harness.open(setup).await;
    for command in [
        Command::Drive { purpose: Purpose::StartOrResume, take_over: Some(TakeOver::Insist) },
        Command::Session(SessionCommand::Pause),
        Command::Abort,
    ] {
        session.send(command);
    }
    pass(60).await;
    assert!(
        harness.writes("").is_empty()
            && harness.edit(|state| state.lease.is_none() && state.config_maps.is_empty())
    );

    use crate::cluster::{Cluster, ReadOnly, Store};
    let port = ReadOnly(harness.setup("observer").cluster.unwrap());
    assert_eq!(
        port.store(Store::Lease(Default::default())).await.unwrap_err().kind,
        crate::fleet::FaultKind::ReadOnly
    );
}

#[tokio::test(start_paused = true)]
async fn an_unfinished_roll_is_not_resumed_by_a_command_for_something_else() {
    let mut harness = Harness::new(THREE, json!({}));
    let mut session = harness.start().await;
    pass(10).await;
    session.stop(crate::roll::StopReason::Quit).await;
    harness.scope.criteria.force = true;
    assert_eq!(harness.roll().await.refusal, Some(Refusal::OtherScope("rollcage roll".to_owned())));
}

#[tokio::test(start_paused = true)]
async fn only_the_latest_rolls_stay_in_the_cluster() {
    let mut harness = Harness::new("{zones: 1, boot: 1s, groups: [{name: A, size: 1}]}", json!({}));
    harness.scope.criteria.force = true;
    for _ in 0..ROLLS_KEPT + 3 {
        harness.complete().await;
    }
    assert_eq!(
        harness.edit(|state| state
            .config_maps
            .keys()
            .filter(|name| name.contains("-roll-"))
            .count()),
        ROLLS_KEPT
    );
}
