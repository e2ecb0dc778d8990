//! Failures that users of other tools have reported.

use serde_json::json;

use super::{Harness, pass, rest, until};
use crate::{
    cluster::Feed,
    driver::Command,
    fleet::{Fault, FaultKind, Node, NodeMarker, Process, Source},
    roll::{Cause, ClusterChange, Effect, Ending, GroupChange, Mode, Stage},
    session::SessionCommand,
    sim::scenario::Image,
};

pub const THREE: &str = "{groups: [{name: A, size: 3, outdated: 3}], workloads: [{name: web, replicas: 6, minAvailable: 5}]}";

#[tokio::test(start_paused = true)]
async fn the_soft_taint_moves_each_pod_once_and_comes_off_on_abort() {
    let scenario = "{zones: 1, groups: [{name: A, size: 6, outdated: 6}], workloads: [{name: web, replicas: 30}]}";
    let mut evictions = Vec::new();
    for scheduler_sees_taints in [true, false] {
        let harness = Harness::new(scenario, json!({}));
        // Half of the old nodes start empty, so they attract the evicted pods.
        harness.edit(|state| {
            let empty: Vec<_> = (3..6).map(|index| state.member("A", index)).collect();
            empty.iter().for_each(|id| {
                state.edit_node(id, |node| node.markers = [NodeMarker::Cordon].into())
            });
            let pods = empty.iter().flat_map(|id| state.pods_on(&state.node_of(id).unwrap().name));
            for uid in pods.map(|pod| pod.uid.clone()).collect::<Vec<_>>() {
                state.remove_pod(&uid);
            }
            state.reconcile();
            empty.iter().for_each(|id| state.edit_node(id, |node| node.markers.clear()));
        });
        pass(20).await;
        harness.after_write(move |state, _| {
            assert!(state.nodes.values().filter(|node| node.has(NodeMarker::Cordon)).count() <= 1);
            state.nodes.values_mut().for_each(|node| {
                node.markers
                    .retain(|marker| scheduler_sees_taints || *marker != NodeMarker::SoftTaint)
            });
        });
        harness.complete().await;
        evictions.push(harness.writes("evict").len());
    }
    assert!(evictions[0] == 30 && evictions[1] > 30, "{evictions:?}");

    let harness = Harness::new(scenario, json!({}));
    let mut session = harness.start().await;
    until(&mut session, |now| now.told("evict") > 0).await;
    session.send(Command::Abort);
    rest(&mut session).await.assert_ended(Ending::Aborted);
    harness.assert_no_trace();
}

#[tokio::test(start_paused = true)]
async fn a_bad_canary_holds_with_no_eviction_and_says_which_step_failed() {
    let cases = [
        (Image::NeverLaunches, "The cloud says: You are not authorized"),
        (Image::NeverJoins, "to register"),
        (Image::NeverReady, "to become Ready"),
        (Image::Outdated, "is not up to date either"),
    ];
    for (image, words) in cases {
        let harness = Harness::new(
            THREE,
            json!({"forced": {"maxSurge": 2, "maxUnavailable": 1}, "fail_on_validate_error": false}),
        );
        harness.edit(|state| state.group("A").spec.image = image);
        let mut session = harness.start().await;
        let held = rest(&mut session).await;
        held.assert_held(held.hold().unwrap().cause, words);
        assert_eq!(
            (
                harness.writes("resize").len(),
                harness.writes("cordon").len(),
                harness.writes("evict").len()
            ),
            (1, 0, 0)
        );
        session.send(Command::Abort);
        rest(&mut session).await.assert_ended(Ending::Aborted);
        harness.assert_no_trace();
        assert!(
            harness.edit(|state| state.group("A").scaled_in.is_empty()),
            "the cloud chose a machine to terminate"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn fixing_a_bad_image_and_running_again_just_works() {
    for surge in [0, 1] {
        let harness = Harness::new(
            &THREE.replace("{groups", "{zones: 1, groups"),
            json!({"forced": {"maxSurge": surge}}),
        );
        harness.edit(|state| state.group("A").spec.image = Image::NeverReady);
        let mut session = harness.start().await;
        rest(&mut session).await.assert_held(Cause::ReplacementLate, "");
        session.stop(crate::roll::StopReason::Unattended).await;
        harness.edit(|state| {
            (state.group("A").spec.image, state.group("A").spec.version) = (Image::Good, 3)
        });
        harness.complete().await;
        assert_eq!(harness.terminations(), "AAAA");
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_in_confirm_mode_holds_and_skips_no_question() {
    let mut harness = Harness::new(
        "{boot: 5m, groups: [{name: A, size: 2, outdated: 2}]}",
        json!({"validation_timeout": "3m"}),
    );
    harness.driver_settings.mode = Mode::Confirm;
    let mut session = harness.start().await;
    let approval = until(&mut session, |now| !now.approvals.is_empty()).await.approvals[0].id;
    session.send(SessionCommand::Confirm(approval));
    rest(&mut session).await.assert_held(Cause::ReplacementLate, "timed out after 3m");
    let writes = harness.writes("");
    pass(3600).await;
    assert_eq!(harness.writes(""), writes);
    session.send(SessionCommand::Retry);
    until(&mut session, |now| !now.approvals.is_empty()).await;
    session.send(SessionCommand::Confirm(approval));
    pass(3600).await;
    assert_eq!(harness.terminations(), "A");
}

#[tokio::test(start_paused = true)]
async fn churn_elsewhere_and_old_damage_do_not_block_but_new_damage_does() {
    let scenario = "{groups: [{name: A, size: 2, outdated: 2}, {name: B, size: 2}], workloads: [{name: web, replicas: 8}]}";
    for new_damage in [false, true] {
        let harness = Harness::new(scenario, json!({}));
        let (flapping, mut elsewhere) = harness.edit(|state| {
            let (flapping, steady) = (state.member("B", 0), state.member("B", 1));
            (
                flapping,
                state
                    .pods_on(&state.node_of(&steady).unwrap().name)
                    .map(|pod| pod.uid.clone())
                    .collect::<Vec<_>>(),
            )
        });
        harness.edit(|state| state.set_ready(&elsewhere.pop().unwrap(), Some("CrashLoopBackOff")));
        harness.after_write(move |state, _| {
            state.edit_node(&flapping, |node| {
                node.problem = node.problem.take().xor(Some("flapping".to_owned()))
            });
            elsewhere
                .iter()
                .filter(|_| new_damage)
                .for_each(|uid| state.set_ready(uid, Some("CrashLoopBackOff")));
        });
        let last = harness.roll().await;
        if new_damage {
            last.assert_held(Cause::Validation, "of an evicted Deployment")
        } else {
            last.assert_ended(Ending::Complete)
        }
    }
}

#[tokio::test(start_paused = true)]
async fn connections_drain_before_pods_go_and_volumes_detach_before_the_machine_does() {
    let scenario = "{groups: [{name: A, size: 1, outdated: 1, balancer: 30s}], workloads: [{name: db, kind: StatefulSet, replicas: 1, volume: 30s}]}";
    let harness = Harness::new(scenario, json!({}));
    let mut session = harness.start().await;
    until(&mut session, |now| {
        now.waits.iter().any(|wait| {
            wait.headline.contains("drain its connections")
                && wait.until.is_some()
                && wait.deadline.is_some()
        })
    })
    .await;
    until(&mut session, |now| {
        now.waits.iter().any(|wait| wait.headline.contains("1 volume to detach"))
    })
    .await;
    rest(&mut session).await.assert_ended(Ending::Complete);
    let at = |words: &str| {
        harness
            .invariants()
            .writes
            .iter()
            .find(|(_, effect)| effect.to_string().contains(words))
            .unwrap()
            .0
            .as_second()
    };
    assert!(at("evict") - at("from target group") >= 30 && at("terminate") - at("evict") >= 34);

    let harness = Harness::new(scenario, json!({"forced": {"maxSurge": 0}, "forecast": false}));
    harness.roll().await.assert_held(Cause::Drain, "the only healthy target");
    assert_eq!(harness.writes("deregister i-"), [""; 0]);
    Harness::new(scenario, json!({"forced": {"maxSurge": 0}, "allow_downtime": true}))
        .complete()
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_new_machine_with_an_old_name_is_never_the_victim() {
    for recreated in [false, true] {
        let harness = Harness::new("{groups: [{name: A, size: 1, outdated: 1}]}", json!({}));
        harness.after_write(move |state, effect| {
            if let Effect::Group { change: GroupChange::Terminate { instance, .. }, .. } = effect {
                let (old, new) = (state.node_of(instance).unwrap().clone(), state.member("A", 1));
                let own = state.node_of(&new).unwrap().clone();
                state.remove_node(&own.name);
                state.put_node(if recreated {
                    Node { name: old.name, uid: "new".into(), markers: [].into(), ..own }
                } else {
                    Node { instance: own.instance, provider_id: own.provider_id, ..old }
                });
            }
        });
        harness.complete().await;
        assert_eq!(
            (harness.terminations().as_str(), harness.edit(|state| state.nodes.len())),
            ("A", 1)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_lone_control_plane_machine_stays_reachable_and_its_outage_is_waited_out() {
    let harness = Harness::new(
        "{groups: [{name: M, role: ControlPlane, size: 1, outdated: 1, balancer: 30s}, {name: A, size: 1, outdated: 1}]}",
        json!({}),
    );
    let mut session = harness.start().await;
    until(&mut session, |now| now.told("terminate") > 0).await;
    harness.invariants().api_is_away = true;
    harness.edit(|state| {
        state.emit(Feed::Broken(
            Source::ApiServer,
            Fault::new(FaultKind::Unreachable, "connection refused"),
        ))
    });
    pass(1).await;
    let writes = harness.writes("");
    pass(300).await;
    assert_eq!(harness.writes(""), writes);
    assert!(
        writes.iter().all(|write| !write.contains("balancer") && !write.contains("target group")),
        "{writes:?}"
    );
    harness.invariants().api_is_away = false;
    harness.edit(|state| state.emit(Feed::Alive));
    rest(&mut session).await.assert_ended(Ending::Complete);
    assert_eq!(harness.terminations(), "MA");
}

#[tokio::test(start_paused = true)]
async fn zone_rebalancing_never_picks_a_victim_and_ends_as_it_was_found() {
    for already_suspended in [false, true] {
        let harness = Harness::new(THREE, json!({}));
        harness.edit(|state| {
            state
                .group("A")
                .group
                .suspended
                .extend(already_suspended.then_some(Process::ZoneRebalance));
        });
        let last = harness.complete().await;
        pass(60).await;
        assert!(harness.edit(|state| state.group("A").scaled_in.is_empty()));
        assert_eq!(
            (harness.writes("suspend").len(), last.told("has two machines more")),
            (usize::from(!already_suspended), usize::from(!already_suspended))
        );
    }
}

#[tokio::test(start_paused = true)]
async fn rebalancing_stays_suspended_if_an_abort_leaves_the_zones_uneven() {
    let harness = Harness::new(THREE, json!({}));
    let mut session = harness.start().await;
    until(&mut session, |now| now.told(" replaced") == 2).await;
    session.send(Command::Abort);
    let last = rest(&mut session).await;
    pass(60).await;
    assert!(last.roll.as_ref().unwrap().leftovers[0].contains("AZRebalance stays suspended"));
    assert!(harness.edit(|state| state.group("A").scaled_in.is_empty()));
}

#[tokio::test(start_paused = true)]
async fn outside_changes_are_shown_and_kept() {
    let harness = Harness::new("{zones: 1, groups: [{name: A, size: 3, outdated: 3}]}", json!({}));
    let mut session = harness.start().await;
    until(&mut session, |now| now.told("launched in place") > 0).await;
    harness.edit(|state| {
        let lost = state.member("A", 2);
        state.shut_down(&lost);
        (state.group("A").group.target, state.group("A").group.max) = (5, 9);
    });
    let last = rest(&mut session).await;
    last.assert_ended(Ending::Complete);
    assert_eq!(
        (
            last.told("outside change: A was resized from 4 to 5"),
            last.told("is gone"),
            harness.terminations().as_str()
        ),
        (1, 1, "AA")
    );
    assert_eq!(
        harness.edit(|state| (state.group("A").group.target, state.group("A").group.max)),
        (4, 9)
    );
}

#[tokio::test(start_paused = true)]
async fn a_version_published_mid_roll_holds_until_a_person_accepts_it() {
    let harness = Harness::new("{zones: 1, groups: [{name: A, size: 2, outdated: 2}]}", json!({}));
    let mut session = harness.start().await;
    until(&mut session, |now| now.told(" replaced") > 0).await;
    harness.edit(|state| state.group("A").spec.version = 3);
    rest(&mut session).await.assert_held(Cause::SpecChanged, "now launches template v3");
    session.send(SessionCommand::Retry);
    let last = rest(&mut session).await;
    last.assert_ended(Ending::Complete);
    assert!(last.groups[0].count(|status| status.is_stale()) == 0);
    harness.assert_no_trace();
}

#[tokio::test(start_paused = true)]
async fn pause_works_in_every_stage_and_lists_what_is_in_flight() {
    for (stage, after, in_flight) in [
        (Stage::Surge, "resize", "launch"),
        (Stage::Drain, "evict", "evicted"),
        (Stage::Replace, "Replace", ""),
        (Stage::Validate, "Validate", "termination"),
    ] {
        let harness = Harness::new(THREE, json!({}));
        let mut session = harness.start().await;
        until(&mut session, |now| now.told(after) > 0).await;
        session.send(SessionCommand::Pause);
        let paused = until(&mut session, |now| now.told("paused") > 0).await;
        let roll = paused.unfinished().unwrap();
        assert_eq!(roll.machine_runs().next().unwrap().1.running(), Some(stage));
        assert!(roll.in_flight().concat().contains(in_flight), "{:?}", roll.in_flight());
        let most = harness.writes("").len() + roll.writes.intents.len();
        pass(3600).await;
        assert!(harness.writes("").len() <= most && session.snapshot().hold().is_none());
        session.send(SessionCommand::Resume);
        rest(&mut session).await.assert_ended(Ending::Complete);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_eviction_is_tried_again_as_soon_as_its_pdb_allows() {
    let harness = Harness::new(
        "{groups: [{name: A, size: 1, outdated: 1}], workloads: [{name: web, replicas: 3, minAvailable: 2}], podStart: 2s}",
        json!({}),
    );
    harness.complete().await;
    let invariants = harness.invariants();
    let evictions = invariants.writes.iter().filter(|(_, effect)| {
        matches!(effect, Effect::Cluster { change: ClusterChange::Evict { .. }, .. })
    });
    let times: Vec<_> = evictions.map(|(at, _)| *at).collect();
    assert_eq!(times.len(), 5, "expected three evictions, then one for each PDB change");
    assert!(times[4].duration_since(times[0]).as_secs() < 6);
}
