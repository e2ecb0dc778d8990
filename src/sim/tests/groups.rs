//! Roles, unusual machines and unusual pods.

use serde_json::json;

use super::{Harness, pass, rest, until};
use crate::{
    driver::Command,
    fleet::{NodeMarker, Process},
    roll::{Cause, Ending, Goal, Mode},
    session::SessionCommand,
};

#[tokio::test(start_paused = true)]
async fn api_servers_go_between_the_control_plane_and_the_workers() {
    let groups = "{name: A, size: 1, outdated: 1}, {name: P, role: APIServer, size: 1, outdated: 1}, {name: Z, role: ControlPlane, size: 1, outdated: 1}";
    let harness = Harness::new(&format!("groups: [{groups}]"), json!({"max_parallel_groups": 3}));
    harness.complete().await;
    assert_eq!(harness.terminations(), "ZPA");
}

#[tokio::test(start_paused = true)]
async fn worker_groups_go_side_by_side_up_to_the_limit() {
    let groups =
        ["A", "B", "C"].map(|name| format!("{{name: {name}, size: 2, outdated: 2}}")).join(",");
    let harness = Harness::new(
        &format!("{{zones: 1, groups: [{groups}]}}"),
        json!({"max_parallel_groups": 2}),
    );
    let mut session = harness.start().await;
    pass(30).await;
    let mut started = harness.writes("resize");
    started.sort();
    assert_eq!(started, ["resize A from 2 to 3", "resize B from 2 to 3"]);
    rest(&mut session).await.assert_ended(Ending::Complete);
    harness.assert_no_trace();
}

#[tokio::test(start_paused = true)]
async fn a_machine_waits_for_the_room_that_another_group_has_taken() {
    // With two groups, B's machine run has started by the time A's machine is out of service. With
    // three groups, C's machine run has not started yet.
    for names in ["AB", "ABC"] {
        let groups: Vec<_> =
            names.chars().map(|name| format!("{{name: {name}, size: 1, outdated: 1}}")).collect();
        let web = "{name: web, replicas: 3}";
        let mut harness = Harness::new(
            &format!("{{zones: 1, boot: 3m, groups: [{}], workloads: [{web}]}}", groups.join(",")),
            json!({"max_parallel_groups": 2, "forced": {"maxSurge": 0, "maxUnavailable": 1}}),
        );
        harness.driver_settings.mode = Mode::Confirm;
        let mut session = harness.start().await;
        for _ in 0..100 {
            let now = session.snapshot();
            let approvals = now.approvals.iter().filter(|approval| approval.group.as_ref() == "A");
            approvals.for_each(|approval| session.send(SessionCommand::Confirm(approval.id)));
            pass(1).await;
        }
        session.send(SessionCommand::SetMode(Mode::Auto));
        if names.contains('C') {
            let replacement =
                harness.edit(|state| state.group("A").group.members().next().cloned());
            let id = replacement.unwrap().id;
            while harness.edit(|state| state.node_of(&id).is_none()) {
                pass(1).await;
            }
            harness.edit(|state| {
                state.edit_node(&id, |node| node.markers = [NodeMarker::Cordon].into())
            });
        }
        rest(&mut session).await.assert_ended(Ending::Complete);
        assert_eq!(harness.terminations(), names);
        harness.assert_safe();
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_control_plane_machine_goes_first_but_never_at_the_cost_of_quorum() {
    for failing in [&["M2"][..], &["M1", "M2"]] {
        let groups = ["M0", "M1", "M2"]
            .map(|name| format!("{{name: {name}, role: ControlPlane, size: 1, outdated: 1}}"))
            .join(",");
        let harness = Harness::new(&format!("groups: [{groups}]"), json!({}));
        for name in failing {
            harness.edit(|state| {
                let id = state.member(name, 0);
                state.edit_node(&id, |node| node.problem = Some("disk full".to_owned()));
            });
        }
        let last = harness.roll().await;
        assert_eq!(harness.terminations(), if failing.len() == 1 { "M2M0M1" } else { "" });
        last.hold()
            .into_iter()
            .for_each(|_| last.assert_held(Cause::NoRoom, "Quorum needs 2 of 3"));
    }
}

#[tokio::test(start_paused = true)]
async fn standby_protected_and_unknown_machines_are_named_and_left() {
    let harness = Harness::new(
        "{zones: 1, groups: [{name: A, size: 4, outdated: 4, states: [Standby, Other]}, {name: B, size: 1, image: missing}]}",
        json!({"forced": {"maxUnavailable": 1}}),
    );
    harness.edit(|state| {
        let group = &mut state.group("A").group;
        (group.min, group.target, group.instances[2].protection) =
            (3, 3, crate::fleet::Protection::On);
    });
    let last = harness.roll().await;
    last.assert_ended(Ending::Partial);
    let left = last.roll.as_ref().unwrap().unfinished_work().concat();
    assert!(
        ["in Standby", "is not known", "protected from scale-in", "launch template is gone"]
            .iter()
            .all(|words| left.contains(words)),
        "{left}"
    );
    assert_eq!(harness.terminations(), "A");
}

#[tokio::test(start_paused = true)]
async fn weighted_machines_are_surged_for_by_their_weight() {
    let harness = Harness::new("{zones: 1, groups: [{name: A, size: 2, outdated: 2}]}", json!({}));
    harness.edit(|state| {
        let group = &mut state.group("A").group;
        (group.min, group.target, group.max) = (6, 6, 6);
        group.instances.iter_mut().for_each(|each| each.weight = 3);
    });
    harness.complete().await;
    assert_eq!(
        (harness.writes("resize"), harness.terminations().as_str()),
        (vec!["resize A from 6 to 9".to_owned(); 2], "AA")
    );
}

#[tokio::test(start_paused = true)]
async fn a_group_that_cannot_launch_is_not_touched() {
    let harness = Harness::new("groups: [{name: A, size: 1, outdated: 1}]", json!({}));
    harness.edit(|state| state.group("A").group.suspended.insert(Process::Launch));
    harness.roll().await.assert_held(Cause::GroupUnfit, "Launch suspended");
    assert_eq!(harness.writes(""), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_keeps_coming_back_holds() {
    let harness = Harness::new(
        "{groups: [{name: A, size: 1, outdated: 1}], workloads: [{name: sticky, replicas: 1, pinned: true}]}",
        json!({}),
    );
    harness.roll().await.assert_held(Cause::PodKeepsReturning, "keeps coming back");
    assert_eq!(harness.terminations(), "");
}

#[tokio::test(start_paused = true)]
async fn a_failed_drain_is_terminated_only_under_a_recorded_override() {
    let scenario = "{groups: [{name: A, size: 1, outdated: 1}], workloads: [{name: web, replicas: 1, minAvailable: 1}]}";
    let harness = Harness::new(scenario, json!({"fail_on_drain_error": false}));
    assert_eq!(
        harness
            .complete()
            .await
            .told("OVERRIDE by driver (--fail-on-drain-error=false): after 15m, default/web-"),
        1
    );
}

#[tokio::test(start_paused = true)]
async fn an_uncordon_holds_and_somebody_elses_cordon_stays() {
    let scenario = "{zones: 1, groups: [{name: A, size: 2, outdated: 2}], workloads: [{name: web, replicas: 2, minAvailable: 2}]}";
    let harness = Harness::new(scenario, json!({"forecast": false}));
    let [first, second] = [0, 1].map(|index| harness.edit(|state| state.member("A", index)));
    harness
        .edit(|state| state.edit_node(&second, |node| node.markers = [NodeMarker::Cordon].into()));
    let mut session = harness.start().await;
    until(&mut session, |now| now.waits.iter().any(|wait| wait.blocked)).await;
    harness.edit(|state| {
        state.edit_node(&first, |node| node.markers.retain(|marker| *marker != NodeMarker::Cordon))
    });
    rest(&mut session).await.assert_held(Cause::NodeChanged, "someone has uncordoned");
    for instance in [first, second] {
        session.send(Command::Skip { group: "A".into(), instance: Some(instance) });
        rest(&mut session).await;
    }
    session.snapshot().assert_ended(Ending::Partial);
    harness.assert_no_trace();
    assert_eq!(
        (harness.writes("resize").len(), harness.terminations().len()),
        (1, 1),
        "one surge machine should serve both machines, and then be removed"
    );
}

#[tokio::test(start_paused = true)]
async fn deleting_a_group_takes_its_detached_machines_too() {
    let scenario = "{groups: [{name: A, size: 2, states: [Detached]}, {name: B, size: 1}], workloads: [{name: web, replicas: 3, minAvailable: 2}]}";
    let mut harness = Harness::new(scenario, json!({}));
    (harness.scope.goal, harness.scope.groups) = (Goal::DeleteGroup, vec!["A".into()]);
    harness.complete().await;
    assert_eq!(
        (harness.terminations().as_str(), harness.edit(|state| state.groups.len())),
        ("AAA", 1)
    );
}
