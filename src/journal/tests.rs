//! Tests of missing journal parts, other clusters' journals and clock skew. They run real drivers
//! against the simulation.

use std::sync::Arc;

use jiff::SignedDuration;
use serde_json::json;

use super::{INBOX, JournalError, Log, latest_copy};
use crate::{
    clock::Clock,
    cluster::{Cluster, Store, names},
    driver::{Command, Handle, LeaseState, Purpose, Refusal, Setup, Snapshot},
    fleet::{Fault, FaultKind, Identity},
    roll::{DriverSettings, Ending, Goal, Mode, StopReason},
    session::{SessionCommand, TakeOver},
    sim::tests::{Harness, pass, rest, until},
};

const THREE: &str = "{zones: 1, groups: [{name: A, size: 3, outdated: 3}]}";
const START: Command = Command::Drive { purpose: Purpose::StartOrResume, take_over: None };

fn stepped() -> Harness {
    let mut harness = Harness::new(THREE, json!({}));
    harness.driver_settings.mode = Mode::Step;
    harness
}

async fn drive(harness: &Harness, setup: &Setup) -> Handle {
    let mut session = harness.open(setup.clone()).await;
    session.send(START);
    until(&mut session, |now| now.lease_state == LeaseState::Ours || now.refusal.is_some()).await;
    session
}

/// Adds enough notes to the journal to fill about one more ConfigMap of the cluster copy.
async fn lengthen(session: &Handle) {
    (0..60).for_each(|_| session.send(SessionCommand::Note("x".repeat(500))));
    pass(2).await;
}

fn cluster(setup: &Setup) -> Arc<dyn Cluster> {
    setup.cluster.clone().unwrap()
}

async fn parts(setup: &Setup) -> Vec<String> {
    let all = cluster(setup).versions().await.unwrap().into_keys();
    all.filter(|name| names::roll_of(name).is_some()).collect()
}

async fn delete(setup: &Setup, names: &[String]) {
    for name in names {
        cluster(setup).store(Store::Delete(name.clone())).await.unwrap();
    }
}

fn local(setup: &Setup) -> Log {
    setup.store.latest().unwrap().unwrap()
}

async fn assert_copy_is_whole(setup: &Setup) {
    let (_, copy) = latest_copy(&cluster(setup).config_maps().await.unwrap()).unwrap();
    assert!(copy == local(setup).text(), "the copy has {} bytes", copy.len());
}

#[track_caller]
fn assert_incomplete(now: &Snapshot, words: &str) {
    let Some(Refusal::Journal(error @ JournalError::Incomplete { .. })) = &now.refusal else {
        panic!("{:?}", now.refusal)
    };
    assert!(error.to_string().contains(words), "{error}");
}

#[tokio::test(start_paused = true)]
async fn an_idle_driver_writes_each_deleted_part_and_the_inbox_again() {
    let harness = stepped();
    let setup = harness.setup("driver");
    let session = drive(&harness, &setup).await;
    lengthen(&session).await;
    lengthen(&session).await;
    let all = parts(&setup).await;
    assert_eq!(all.len(), 3);
    for gone in [&all[..1], &all[1..2], &all[2..], &all, &[INBOX.to_owned()]] {
        delete(&setup, gone).await;
        pass(4).await;
        assert_copy_is_whole(&setup).await;
        assert!(cluster(&setup).config_map(INBOX).await.unwrap().is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn a_part_that_was_overwritten_is_written_again() {
    let harness = stepped();
    let setup = harness.setup("driver");
    let session = drive(&harness, &setup).await;
    lengthen(&session).await;
    let mut first = cluster(&setup).config_map(&parts(&setup).await[0]).await.unwrap().unwrap();
    first.entries.clear();
    cluster(&setup).store(Store::ConfigMap(first)).await.unwrap();
    pass(35).await;
    assert_copy_is_whole(&setup).await;
}

#[tokio::test(start_paused = true)]
async fn only_a_local_journal_that_has_the_missing_records_makes_up_for_them() {
    for (gone, words) in [
        (0..1, "-00000 is missing"),
        (1..2, "-00001 is missing"),
        (2..3, "are left"),
        (0..3, "its ConfigMaps are gone"),
    ] {
        let harness = stepped();
        let [first, last, stranger] = ["first", "last", "stranger"].map(|name| harness.setup(name));
        drive(&harness, &first).await.stop(StopReason::Quit).await;
        let mut session = drive(&harness, &last).await;
        lengthen(&session).await;
        lengthen(&session).await;
        session.stop(StopReason::Quit).await;
        delete(&last, &parts(&last).await[gone]).await;

        assert_incomplete(&harness.open(stranger.clone()).await.snapshot(), words);
        for setup in [&stranger, &first] {
            let mut session = harness.open(setup.clone()).await;
            session.send(START);
            pass(5).await;
            let now = session.stop(StopReason::Quit).await;
            assert_incomplete(&now, "");
            assert!(!now.has_driven);
        }
        let now = drive(&harness, &last).await.stop(StopReason::Quit).await;
        assert_eq!((&now.refusal, now.told("resuming roll")), (&None, 2));
        assert_copy_is_whole(&last).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_lease_names_a_roll_only_until_it_ends() {
    let harness = Harness::new(THREE, json!({}));
    let setup = harness.setup("driver");
    let mut session = drive(&harness, &setup).await;
    pass(1).await;
    let named = async || cluster(&setup).lease().await.unwrap().unwrap().unfinished;
    assert_eq!(named().await.unwrap().roll, local(&setup).roll().id);
    rest(&mut session).await.assert_ended(Ending::Complete);
    assert_eq!(named().await, None);
}

#[tokio::test(start_paused = true)]
async fn a_partner_with_a_wrong_clock_sees_a_live_driver_and_has_to_ask() {
    for skew in [600, -600].map(SignedDuration::from_secs) {
        let harness = stepped();
        let mut driver = drive(&harness, &harness.setup("driver")).await;
        let clock = Clock::scaled(driver.clock.now() + skew, 1.0);
        let partner =
            harness.open(Setup { clock, announce: true, ..harness.setup("partner") }).await;
        pass(30).await;
        let LeaseState::Theirs { since, silent_for: None, .. } = partner.snapshot().lease_state
        else {
            panic!("{:?}", partner.snapshot().lease_state)
        };
        assert!((29..33).contains(&partner.clock.now().duration_since(since).as_secs()));
        assert_eq!(driver.snapshot().watchers, ["partner".into()]);

        partner.send(Command::Drive { purpose: Purpose::Resume, take_over: Some(TakeOver::Ask) });
        until(&mut driver, |now| {
            now.control_request.is_some() || now.lease_state != LeaseState::Ours
        })
        .await;
        driver.send(SessionCommand::AnswerRequestForControl { hand_over: false });
        pass(60).await;
        assert_eq!(driver.snapshot().lease_state, LeaseState::Ours);

        drop(partner);
        pass(30).await;
        assert_eq!(driver.snapshot().watchers, []);
        let inbox = cluster(&harness.setup("driver")).config_map(INBOX).await.unwrap().unwrap();
        assert!(inbox.entries.is_empty());
    }
}

fn cloud_only(setup: &Setup) -> Setup {
    let driver_settings =
        DriverSettings { cloud_only: true, mode: Mode::Auto, ..setup.driver_settings.clone() };
    Setup { cluster: None, driver_settings, ..setup.clone() }
}

fn with_identity(setup: Setup, identity: serde_json::Value) -> Setup {
    let identity: Identity = serde_json::from_value(identity).unwrap();
    Setup { driver_settings: DriverSettings { identity, ..setup.driver_settings.clone() }, ..setup }
}

#[tokio::test(start_paused = true)]
async fn changes_that_only_a_superseded_journal_has_are_named_and_noted() {
    let harness = stepped();
    let (driver, partner) = (harness.setup("driver"), harness.setup("partner"));
    drive(&harness, &driver).await.stop(StopReason::Quit).await;
    let mut session = drive(&harness, &cloud_only(&driver)).await;
    until(&mut session, |_| !harness.terminated().is_empty()).await;
    session.stop(StopReason::Quit).await;
    drive(&harness, &partner).await.stop(StopReason::Quit).await;

    let now = drive(&harness, &driver).await.stop(StopReason::Quit).await;
    let words = format!("made with --cloudonly: terminate {}", harness.terminated()[0]);
    assert!(now.notice.as_ref().unwrap().text.contains(&words), "{:?}", now.notice);
    assert!(harness.journal().contains(&words));
}

#[tokio::test(start_paused = true)]
async fn another_clusters_roll_is_left_alone_and_blocks_a_start() {
    for (theirs, ours) in [
        (json!({"account": "1"}), json!({"account": "2"})),
        (json!({"account": "1", "uid": "a"}), json!({"account": "1", "uid": "b"})),
        (json!({"account": "1"}), json!({"account": "1", "uid": "b"})),
        (json!({}), json!({"account": "1", "uid": "b"})),
    ] {
        let scenario = "{zones: 1, groups: [{name: A, kind: uniform, size: 3, outdated: 3}]}";
        let [mut staging, production] = [1, 2].map(|seed| {
            let scenario = crate::yaml::parse("scenario", scenario.as_bytes()).unwrap().remove(0);
            Harness::seeded(scenario, json!({}), seed)
        });
        staging.driver_settings.mode = Mode::Step;
        let there = with_identity(staging.setup("driver"), theirs);
        drive(&staging, &there).await.stop(StopReason::Quit).await;
        let before = local(&there).text().to_owned();
        pass(5).await;

        let here = Setup { store: there.store.clone(), ..production.setup("driver") };
        let here = with_identity(here, ours);
        assert!(here.unfinished().await.unwrap().is_none());
        let now = drive(&production, &here).await.stop(StopReason::Quit).await;
        assert!(matches!(now.refusal, Some(Refusal::OtherCluster(_))), "{:?}", now.refusal);
        assert!(now.roll.is_none() && production.writes("").is_empty());
        assert!(parts(&here).await.is_empty() && local(&there).text() == before);
        assert!(there.unfinished().await.unwrap().is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn a_roll_whose_machines_are_all_gone_is_still_known_to_its_own_cluster() {
    for (kind, goal) in
        [("auto-scaling", Goal::Update), ("uniform", Goal::Update), ("uniform", Goal::DeleteGroup)]
    {
        let scenario =
            format!("{{zones: 1, groups: [{{name: A, kind: {kind}, size: 1, outdated: 1}}]}}");
        let [mut harness, other] = [1, 2].map(|seed| {
            let scenario = crate::yaml::parse("scenario", scenario.as_bytes()).unwrap().remove(0);
            Harness::seeded(scenario, json!({}), seed)
        });
        (harness.scope.goal, harness.scope.groups) = (goal.clone(), vec!["A".into()]);
        let setup = cloud_only(&harness.setup("driver"));
        let mut session = drive(&harness, &setup).await;
        until(&mut session, |now| now.told("terminate") > 0 || !harness.terminated().is_empty())
            .await;
        harness.fail("", Some(Fault::new(FaultKind::Denied, "injected")));
        session.stop(StopReason::Quit).await;
        pass(1800).await;

        let (log, fleet) = (local(&setup), setup.backends.fleet().await.unwrap());
        assert!(fleet.instances().all(|(_, each)| !log.roll().machines().contains(&each.id)));
        assert!(setup.unfinished().await.unwrap().is_some(), "{kind}, {goal:?}");
        if goal == Goal::DeleteGroup {
            let elsewhere = Setup { store: setup.store.clone(), ..other.setup("driver") };
            assert!(elsewhere.unfinished().await.unwrap().is_none());
        }
    }
}
