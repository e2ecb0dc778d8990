//! Drivers, watchers and the journal.

use serde_json::json;

use super::{Rig, field_cases::THREE, pass, rest, until};
use crate::{
    driver::{Command, Purpose, Refusal, Seat, Setup, TakeOver},
    journal::{ROLLS_KEPT, latest_copy},
    roll::{Cause, Ending, Mode},
};

#[tokio::test(start_paused = true)]
async fn a_journal_that_cannot_be_written_holds_the_roll() {
    let rig = Rig::new(THREE, json!({}));
    let setup = rig.setup("driver");
    let mut session = rig.open(setup.clone()).await;
    session.send(Command::Drive { purpose: Purpose::StartOrResume, take_over: None });
    until(&mut session, |now| now.told("launched in place") > 0).await;
    rig.referee().disk_full = true;
    let writes = rig.writes("");
    rest(&mut session).await.assert_held(Cause::Journal, "No space left");
    session.send(Command::Retry);
    rest(&mut session).await.assert_held(Cause::Journal, "");
    assert_eq!(rig.writes(""), writes);
    rig.referee().disk_full = false;
    session.send(Command::Retry);
    rest(&mut session).await.assert_ended(Ending::Complete);
    assert_eq!(
        setup.shelf.latest().unwrap().unwrap().text(),
        rig.edit(|state| latest_copy(&state.documents)).unwrap().1
    );
}

#[tokio::test(start_paused = true)]
async fn a_driver_at_the_cockpit_may_refuse_control_and_silence_grants_it() {
    let mut rig = Rig::new(THREE, json!({}));
    rig.shift.mode = Mode::Step;
    let mut driver = rig.start().await;
    let mut partner = rig.open(rig.setup("partner")).await;
    until(&mut partner, |now| !now.gates.is_empty()).await;
    let ask = Command::Drive { purpose: Purpose::Resume, take_over: Some(TakeOver::Ask) };
    partner.send(ask.clone());
    until(&mut driver, |now| now.asking.is_some()).await;
    driver.send(Command::AnswerRequestForControl { hand_over: false });
    pass(60).await;
    assert!(
        driver.snapshot().seat == Seat::Ours
            && partner.snapshot().notice.as_ref().unwrap().text.contains("keeps control")
    );
    partner.send(ask);
    pass(12).await;
    assert!(
        partner.snapshot().seat == Seat::Ours
            && matches!(driver.snapshot().seat, Seat::Theirs { .. })
    );
    assert_eq!(driver.snapshot().log, partner.snapshot().log);
}

#[tokio::test(start_paused = true)]
async fn read_only_holds_below_the_commands() {
    let rig = Rig::new(THREE, json!({}));
    let setup = Setup { read_only: true, announce: true, ..rig.setup("observer") };
    let session = rig.open(setup).await;
    for command in [
        Command::Drive { purpose: Purpose::StartOrResume, take_over: Some(TakeOver::Insist) },
        Command::Pause,
        Command::Abort,
    ] {
        session.send(command);
    }
    pass(60).await;
    assert!(
        rig.writes("").is_empty()
            && rig.edit(|state| state.lease.is_none() && state.documents.is_empty())
    );

    use crate::cluster::{Cluster, ReadOnly, Store};
    let port = ReadOnly(rig.setup("observer").cluster.unwrap());
    assert_eq!(
        port.store(Store::Lease(Default::default())).await.unwrap_err().kind,
        crate::fleet::FaultKind::ReadOnly
    );
}

#[tokio::test(start_paused = true)]
async fn an_unfinished_roll_is_not_resumed_by_a_command_for_something_else() {
    let mut rig = Rig::new(THREE, json!({}));
    let mut session = rig.start().await;
    pass(10).await;
    session.stop(crate::roll::StopReason::Quit).await;
    rig.scope.demand.force = true;
    assert_eq!(rig.roll().await.refusal, Some(Refusal::OtherScope("rollcage roll".to_owned())));
}

#[tokio::test(start_paused = true)]
async fn only_the_latest_rolls_stay_in_the_cluster() {
    let mut rig = Rig::new("{zones: 1, boot: 1s, groups: [{name: A, size: 1}]}", json!({}));
    rig.scope.demand.force = true;
    for _ in 0..ROLLS_KEPT + 3 {
        rig.complete().await;
    }
    assert_eq!(
        rig.edit(|state| state.documents.keys().filter(|name| name.contains("-roll-")).count()),
        ROLLS_KEPT
    );
}
