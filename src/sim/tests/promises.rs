//! Tests the guarantees of docs/rolling.md in situations that would be slow on a real clock.

use serde_json::json;

use super::{Harness, field_cases::THREE, pass, rest, until};
use crate::{
    cluster::Store,
    driver::{Command, Purpose, Setup},
    fleet::{Fault, FaultKind, InstanceId},
    journal::INBOX,
    roll::{Cause, Effect, Ending, GroupChange, Mode, RemedyFlag, StopReason},
    session::SessionCommand,
    sim::state::State,
};

fn give_local_data_to_a_pod_of(state: &mut State, machine: &InstanceId) {
    let node = state.node_of(machine).unwrap().name.clone();
    let pod = state.pods_on(&node).next().unwrap().uid.clone();
    state.edit_pod(&pod, |pod| pod.local_data = true);
}

#[tokio::test(start_paused = true)]
async fn a_machine_whose_node_was_deleted_is_removed_only_if_a_person_says_so() {
    let harness = Harness::new(THREE, json!({}));
    let mut session = harness.start().await;
    until(&mut session, |now| now.told("launched in place") > 0).await;
    let first = harness.edit(|state| {
        let first = state.member("A", 0);
        state.remove_node(&state.node_of(&first).unwrap().name.clone());
        first
    });
    let held = rest(&mut session).await;
    held.assert_held(Cause::NodeChanged, "was deleted before it was drained");
    assert!(harness.terminated().is_empty());

    let skip_drain = crate::roll::Remedy::SkipDrain { instance: first.clone() };
    session.send(Command::Remedy(skip_drain));
    rest(&mut session).await.assert_ended(Ending::Complete);
    assert_eq!(harness.terminated()[0], first);
}

/// Simulates a resize by rollcage that overwrites an autoscaler's scale-out. Two new machines
/// appear, so the group is above its target size and the cloud terminates an old machine.
fn lose_a_machine_to_an_overwritten_growth(state: &mut State) {
    let (victim, group) = (state.member("A", 2), &mut state.group("A").group);
    let more = ["i-grown1", "i-grown2"].map(|id| crate::fleet::Instance {
        id: id.into(),
        weight: 1,
        ..group.instances[0].clone()
    });
    group.instances.extend(more);
    state.shut_down(&victim);
}

#[tokio::test(start_paused = true)]
async fn a_machine_lost_to_the_rolls_resize_during_a_pause_holds_the_roll() {
    let harness = Harness::new(THREE, json!({}));
    let mut session = harness.start().await;
    until(&mut session, |now| now.told("launched in place") > 0).await;
    session.send(SessionCommand::Pause);
    pass(1).await;
    harness.edit(lose_a_machine_to_an_overwritten_growth);
    pass(70).await;
    session.send(SessionCommand::Resume);
    pass(20).await;
    session.snapshot().assert_held(Cause::GroupUnfit, "just after rollcage changed its size");
}

#[tokio::test(start_paused = true)]
async fn a_growth_that_the_rolls_resize_overwrote_holds_the_roll_once() {
    let harness = Harness::new(THREE, json!({}));
    let mut is_first = true;
    harness.after_write(move |state, effect| {
        if matches!(effect, Effect::Group { change: GroupChange::Resize { .. }, .. })
            && std::mem::take(&mut is_first)
        {
            lose_a_machine_to_an_overwritten_growth(state);
        }
    });
    let mut session = harness.start().await;
    rest(&mut session).await.assert_held(Cause::GroupUnfit, "just after rollcage changed its size");
    assert!(harness.writes("cordon").is_empty());
    session.send(SessionCommand::Retry);
    pass(60).await;
    assert!(session.snapshot().hold().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_cordon_whose_reply_was_lost_is_waited_out_before_it_is_undone() {
    let harness = Harness::new(THREE, json!({}));
    harness.fail("cordon", Some(Fault::new(FaultKind::LostReply, "injected")));
    let mut session = harness.start().await;
    until(&mut session, |now| now.told("injected") > 0).await;
    session.send(Command::Abort);
    harness.fail("cordon", None);
    pass(35).await;
    assert_eq!(harness.writes("uncordon"), [""; 0]);
    rest(&mut session).await.assert_ended(Ending::Aborted);
    assert!(!harness.writes("uncordon").is_empty());
    harness.assert_no_trace();
}

#[tokio::test(start_paused = true)]
async fn a_window_too_short_for_the_slower_kind_of_machine_run_holds_the_roll() {
    // Abort the first roll after Surge and before Validate. The time of Surge is then measured, and
    // Validate keeps its default estimate of five minutes.
    let mut harness =
        Harness::new("{zones: 1, groups: [{name: A, size: 5, outdated: 5}]}", json!({}));
    let mut session = harness.start().await;
    until(&mut session, |now| now.told("Replace") > 0 || !harness.terminated().is_empty()).await;
    session.send(Command::Abort);
    rest(&mut session).await.assert_ended(Ending::Aborted);
    session.stop(StopReason::Quit).await;

    let closes = harness.sim.core.clock.now() + jiff::SignedDuration::from_secs(290);
    let window = format!("21:00-{} UTC", closes.strftime("%H:%M"));
    let options = json!({"forced": {"maxSurge": 1, "maxUnavailable": 1}, "windows": [window]});
    harness.driver_settings.options = serde_json::from_value(options).unwrap();
    let parked = rest(&mut harness.start().await).await;
    parked.assert_held(Cause::Window, "the window closes in");
    assert_eq!(parked.told("would not finish in the window"), 0);
}

#[tokio::test(start_paused = true)]
async fn work_that_fits_no_window_is_not_promised_the_next_one() {
    let harness =
        Harness::new(THREE, json!({"windows": ["22:00-22:05 UTC", "Sun 01:00-01:07 UTC"]}));
    harness
        .roll()
        .await
        .assert_held(Cause::Window, "longer than any window The longest window lasts 7m");
}

#[tokio::test(start_paused = true)]
async fn an_abort_with_cloudonly_names_the_deployment_that_it_cannot_scale_back() {
    let scenario = "{zones: 1, podStart: 5m, groups: [{name: A, size: 1, outdated: 1}], workloads: [{name: api, replicas: 1, minAvailable: 1}]}";
    let mut harness = Harness::new(scenario, json!({}));
    let setup = Setup {
        remedy_flags: vec![RemedyFlag::ScaleUp("default/api".parse().unwrap())],
        ..harness.setup("driver")
    };
    let store = setup.store.clone();
    let mut session = harness.open(setup).await;
    session.send(Command::Drive { purpose: Purpose::StartOrResume, take_over: None });
    until(&mut session, |now| now.told("scale default/api from 1 to 2") == 1).await;
    session.stop(StopReason::Quit).await;

    harness.driver_settings.cloud_only = true;
    let mut session = harness.open(Setup { store, ..harness.setup("driver") }).await;
    session.send(Command::Drive { purpose: Purpose::Abort, take_over: None });
    let last = rest(&mut session).await;
    last.assert_ended(Ending::Aborted);
    let leftovers = last.roll.as_ref().unwrap().leftovers.join("; ");
    assert!(leftovers.contains("default/api may still have 2 replicas"), "{leftovers}");
    assert_eq!(harness.edit(|state| state.group("A").group.target), 1);
}

#[tokio::test(start_paused = true)]
async fn an_approval_does_not_cover_data_that_it_did_not_name() {
    let mut harness = Harness::new(THREE, json!({}));
    harness.driver_settings.mode = Mode::Confirm;
    let mut session = harness.start().await;
    let approval = until(&mut session, |now| !now.approvals.is_empty()).await.approvals[0].clone();
    session.send(SessionCommand::Confirm(approval.id));
    pass(10).await;
    harness.edit(|state| give_local_data_to_a_pod_of(state, &approval.instance));
    let again = until(&mut session, |now| !now.approvals.is_empty()).await.approvals[0].clone();
    assert_eq!((&again.instance, harness.writes("cordon").len()), (&approval.instance, 0));
    assert!(again.warnings[0].contains("emptyDir"));
    session.send(SessionCommand::Confirm(again.id));
    until(&mut session, |_| harness.terminated().len() == 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_second_approval_counts_only_for_the_facts_that_were_shown() {
    let harness = Harness::new(THREE, json!({"two_person": true}));
    let mut session = harness.start().await;
    let shown = until(&mut session, |now| !now.approvals.is_empty()).await.approvals[0].clone();
    harness.edit(|state| give_local_data_to_a_pod_of(state, &shown.instance));
    let present =
        until(&mut session, |now| now.approvals[0].id != shown.id).await.approvals[0].clone();
    for (number, approval, cordons) in
        [(1, json!(shown.id), 0), (2, json!(null), 0), (3, json!(present.id), 1)]
    {
        harness.edit(|state| {
            let second = json!({"second": {"instance": shown.instance, "stage": "Drain", "gate": approval}});
            let term = state.lease.as_ref().unwrap().term;
            let presence = json!({"person": "partner", "seen": state.now, "term": term, "requests": [[number, second]]});
            let (config_map, key) = (INBOX.to_owned(), "partner".to_owned());
            state.store(Store::Entry { config_map, key, value: Some(presence.to_string()) }).unwrap();
        });
        pass(10).await;
        assert_eq!(harness.writes("cordon").len(), cordons, "request {number}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_s_own_failures_still_block_it_after_another_group_takes_its_name() {
    let harness = Harness::new(
        "{groups: [{name: A, size: 3, outdated: 2}, {name: B, size: 1}]}",
        json!({"forced": {"maxSurge": 1, "maxUnavailable": 0}}),
    );
    let mut session = harness.start().await;
    until(&mut session, |now| now.told("launched in place") > 0).await;
    harness.edit(|state| {
        state.group("B").group.name = "A".into();
        let current = state.member("A", 2);
        state.edit_node(&current, |node| node.problem = Some("kubelet stopped".to_owned()));
    });
    let held = rest(&mut session).await;
    held.assert_held(Cause::Validation, "kubelet stopped");
    assert!(held.groups.iter().any(|group| group.name.as_ref() == "A" && group.target == 4));
}

#[tokio::test(start_paused = true)]
async fn an_etcd_member_still_counts_after_its_node_is_deleted() {
    let groups = "groups: [{name: e1, role: ControlPlane, size: 1, outdated: 1}, {name: e2, role: ControlPlane, size: 1}, {name: e3, role: ControlPlane, size: 1}, {name: api, role: ControlPlane, size: 2}]";
    let harness = Harness::new(groups, json!({}));
    harness.edit(|state| {
        for name in ["e1", "e2", "e3"] {
            let member = state.member(name, 0);
            state.edit_node(&member, |node| node.roles.push("etcd".to_owned()));
        }
    });
    harness.after_write(|state, effect| {
        if effect.to_string().starts_with("cordon") {
            let lost = state.member("e2", 0);
            state.collect_node(&lost);
        }
    });
    rest(&mut harness.start().await).await.assert_held(Cause::NoRoom, "Quorum needs 2 of 3");
    assert!(harness.terminated().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_reply_is_always_lost_holds_in_the_end() {
    let harness = Harness::new(THREE, json!({}));
    harness.fail("resize", Some(Fault::new(FaultKind::LostReply, "injected")));
    rest(&mut harness.start().await).await.assert_held(Cause::CallFailed, "could not resize");
}

#[tokio::test(start_paused = true)]
async fn many_empty_machines_are_terminated_although_each_direct_read_is_expensive() {
    let fleet = "{steady: true, zones: 1, groups: [{name: A, size: 21, outdated: 20}]}";
    let harness = Harness::new(fleet, json!({"cluster": {"maxSurge": 20}}));
    harness.network().direct_read_cost = std::time::Duration::from_secs(2);
    harness.complete().await;
    assert_eq!(harness.terminated().len(), 20);
}
