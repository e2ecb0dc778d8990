//! Failures that users of other tools have reported, about forecasts, remedies and timing.

use jiff::SignedDuration;
use serde_json::json;

use super::{Harness, field_cases::THREE, pass, rest, until};
use crate::{
    driver::{Command, Handle, Purpose, Snapshot},
    fleet::Process,
    roll::{Cause, Ending, Mode, Remedy, StopReason, Wait},
    session::SessionCommand,
    sim::scenario::Image,
};

/// Waits until a remedy whose description starts with `words` is offered, and chooses it.
async fn choose(session: &mut Handle, words: &str) {
    let find = |now: &Snapshot| {
        now.offers
            .iter()
            .map(|offer| offer.remedy.clone())
            .find(|each| each.to_string().starts_with(words))
    };
    let remedy = find(&*until(session, |now| find(now).is_some()).await);
    session.send(Command::Remedy(remedy.unwrap()));
}

async fn forecast(session: &mut Handle) -> String {
    session.send(Command::Forecast);
    let forecast = until(session, |now| now.forecast.is_some()).await.forecast.clone().unwrap();
    forecast
        .all()
        .map(|finding| format!("{}: {}\n", finding.severity.label(), finding.message))
        .collect()
}

#[tokio::test(start_paused = true)]
async fn case_06_only_a_machine_that_the_cloud_shows_as_off_may_skip_its_drain() {
    for is_off in [true, false] {
        let mut harness = Harness::new(
            "{zones: 1, groups: [{name: A, size: 2, outdated: 1}], workloads: [{name: web, replicas: 2}]}",
            json!({}),
        );
        harness.driver_settings.mode = Mode::Confirm;
        let dead = harness.edit(|state| {
            let id = state.member("A", 0);
            state.edit_node(&id, |node| {
                (node.silent, node.problem) = (true, Some("silent".to_owned()))
            });
            state.machine_mut(&id).unwrap().powered_off = is_off;
            id
        });
        let mut session = harness.start().await;
        let approval = until(&mut session, |now| !now.approvals.is_empty()).await.approvals[0].id;
        session.send(SessionCommand::Confirm(approval));
        rest(&mut session).await.assert_held(
            Cause::Blocked,
            if is_off {
                "the cloud shows the machine as stopped, and its kubelet is not reporting"
            } else {
                "may still be running"
            },
        );
        session.send(SessionCommand::SetMode(Mode::Auto));
        session.send(Command::Remedy(Remedy::SkipDrain { instance: dead }));
        let last = rest(&mut session).await;
        assert_eq!(
            (last.told("chose to skip the drain"), harness.writes("terminate").len()),
            (usize::from(is_off), usize::from(is_off))
        );
        assert_eq!(harness.writes("evict"), [""; 0]);
        harness.assert_safe();
    }
}

#[tokio::test(start_paused = true)]
async fn case_07_one_key_defers_a_machine_which_is_tried_again_last_and_the_number_is_capped() {
    let scenario = "{zones: 1, groups: [{name: A, size: 3, outdated: 3}], workloads: [{name: web, replicas: 6, minAvailable: 5, stall: 5m}]}";
    let harness = Harness::new(scenario, json!({"max_deferred": 1}));
    let first = harness.edit(|state| state.member("A", 0));
    let mut session = harness.start().await;
    until(&mut session, |now| now.waits.iter().any(|wait| wait.blocked)).await;
    harness.edit(|state| state.scenario.workloads[0].min_available = Some(3));
    choose(&mut session, "defer").await;
    let later = until(&mut session, |now| now.told("cordon") == 3).await;
    assert!(later.offers.iter().all(|offer| !matches!(offer.remedy, Remedy::Defer { .. })));
    rest(&mut session).await.assert_ended(Ending::Complete);
    assert_eq!(
        (harness.writes("terminate").pop(), harness.writes("resize").len()),
        (Some(format!("terminate {first}")), 3)
    );
    harness.assert_no_trace();
}

#[tokio::test(start_paused = true)]
async fn case_11_a_daemon_set_that_fails_later_and_a_node_condition_restart_the_clean_period() {
    let scenario = "{zones: 1, groups: [{name: A, size: 2, outdated: 1}], workloads: [{name: logs, kind: DaemonSet}, {name: web, replicas: 2}]}";
    let harness = Harness::new(
        scenario,
        json!({"validate_interval": "30s", "node_conditions": {"KernelDeadlock": false}}),
    );
    let mut session = harness.start().await;
    let waits_for = |words: &'static str| {
        move |now: &Snapshot| {
            now.waits
                .iter()
                .any(|wait| wait.detail.contains(words) || wait.headline.contains(words))
        }
    };
    until(&mut session, waits_for("does not report KernelDeadlock")).await;
    let new = harness.edit(|state| state.member("A", 2));
    harness.edit(|state| {
        state
            .edit_node(&new, |node| node.conditions = [("KernelDeadlock".to_owned(), false)].into())
    });
    until(&mut session, waits_for("times in a row")).await;
    pass(10).await;
    let pod = harness.edit(|state| {
        state.pods_on(&state.node_of(&new).unwrap().name).next().unwrap().uid.clone()
    });
    harness.edit(|state| state.set_ready(&pod, Some("CrashLoopBackOff")));
    until(&mut session, waits_for("of DaemonSet default/logs is not ready")).await;
    pass(60).await;
    harness.edit(|state| state.set_ready(&pod, None));
    pass(29).await;
    assert_eq!(harness.writes("cordon"), [""; 0]);
    let last = rest(&mut session).await;
    assert_eq!((last.told("validation starts over"), harness.writes("terminate").len()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn case_14_a_workload_with_no_pdb_keeps_a_ready_pod_unless_that_is_accepted() {
    for (size, surge, accepted) in [(2, 1, false), (1, 1, false), (3, 2, false), (1, 1, true)] {
        let scenario = format!(
            "{{zones: 1, podStart: 90s, groups: [{{name: A, size: {size}, outdated: {size}}}], workloads: [{{name: web, replicas: 2}}]}}"
        );
        let harness = Harness::new(
            &scenario,
            json!({"allow_downtime": accepted, "forced": {"maxSurge": surge}}),
        );
        let (report, fewest) = std::sync::mpsc::channel();
        harness.after_write(move |state, _| {
            report.send(state.pods_of(0).filter(|pod| pod.ready).count()).unwrap()
        });
        harness.complete().await;
        assert_eq!(fewest.try_iter().min(), Some(usize::from(!accepted)), "{size} nodes");
    }
}

#[tokio::test(start_paused = true)]
async fn case_20_quota_is_checked_first_and_less_surge_is_offered_when_the_cloud_grants_less() {
    let scenario = "{zones: 1, groups: [{name: A, size: 8, outdated: 7, quota: 11}], workloads: [{name: web, replicas: 8}]}";
    let harness = Harness::new(scenario, json!({"forced": {"maxSurge": 5}}));
    let said = forecast(&mut harness.open(harness.setup("driver")).await).await;
    assert!(
        said.contains("blocker: A has quota for 3 more, but the surge needs 5")
            && said.contains("--max-surge 3 would fit"),
        "{said}"
    );

    let mut session = harness.start().await;
    let is_shown = |wait: &Wait| wait.detail.contains("more vCPU capacity than your current limit");
    until(&mut session, |now| now.waits.iter().any(is_shown)).await;
    choose(&mut session, "continue with a surge of 3").await;
    rest(&mut session).await.assert_ended(Ending::Complete);
    harness.assert_no_trace();

    // Each termination frees quota for the next surge machine.
    Harness::new(scenario, json!({"forced": {"maxSurge": 5}})).complete().await;

    let harness = Harness::new(&scenario.replace("quota: 11", "quota: 8"), json!({}));
    let mut session = harness.start().await;
    let held = rest(&mut session).await;
    held.assert_held(held.hold().unwrap().cause, "more vCPU capacity than your current limit");
    harness.invariants().allow(&Remedy::LessSurge { group: "A".into(), surge: 0 });
    choose(&mut session, "continue with a surge of 0").await;
    rest(&mut session).await.assert_ended(Ending::Complete);
    harness.assert_no_trace();
}

#[tokio::test(start_paused = true)]
async fn case_25_a_rollback_returns_to_what_the_healthy_machines_run() {
    for (surge, is_deleted) in [(1, false), (0, false), (1, true)] {
        let harness = Harness::new(THREE, json!({"forced": {"maxSurge": surge}}));
        harness.edit(|state| {
            (state.group("A").spec.image, state.group("A").spec.no_way_back) =
                (Image::NeverReady, is_deleted)
        });
        let mut session = harness.open(harness.setup("driver")).await;
        let exists = if is_deleted {
            "That version has been deleted"
        } else {
            "That version still exists, so rollcage can roll the group back"
        };
        assert!(forecast(&mut session).await.contains(&format!("run template v1. {exists}")));
        session.send(Command::Drive { purpose: Purpose::StartOrResume, take_over: None });
        let held = rest(&mut session).await;
        let caution = held.hold().unwrap().caution.clone().unwrap();
        assert!(
            caution.contains("A still launches template v2") && caution.contains("run template v1"),
            "{caution}"
        );
        assert_eq!(
            held.offers
                .iter()
                .any(|offer| offer.remedy.to_string() == "point A back at template v1"),
            !is_deleted
        );
        if !is_deleted {
            choose(&mut session, "point A back").await;
            rest(&mut session).await.assert_ended(Ending::Complete);
            assert_eq!(
                harness.writes("terminate").len(),
                2 - surge,
                "only the bad machine and the one that it replaced should be terminated"
            );
            assert!(harness.edit(|state| {
                state
                    .group("A")
                    .read()
                    .members()
                    .all(|each| each.drift == crate::fleet::Drift::UpToDate)
            }));
            harness.assert_no_trace();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn case_29_no_machine_starts_that_would_outlast_the_window_and_the_roll_holds_cleanly() {
    let harness = Harness::new(THREE, json!({"windows": ["21:00-22:05 UTC"]}));
    harness.roll().await.assert_held(Cause::Window, "and A needs 8m This window is from Sat 7 Mar 21:00 UTC to Sat 7 Mar 22:05 UTC. The next is from Sun 8 Mar 21:00");
    assert_eq!(harness.writes(""), [""; 0]);

    // The default estimate would allow one machine in this window. The measured time allows two.
    let harness = Harness::new(
        &THREE.replace("{groups", "{boot: 3m, groups"),
        json!({"windows": ["21:00-22:10 UTC"]}),
    );
    let mut session = harness.start().await;
    let parked = rest(&mut session).await;
    parked.assert_held(Cause::Window, "the window closes in");
    assert_eq!(harness.writes("terminate").len(), 2);
    assert_eq!(
        parked.roll.as_ref().unwrap().temporary_changes(),
        ["A: AZRebalance suspended"],
        "the zones are uneven"
    );
    assert!(harness.edit(|state| state.nodes.values().all(|node| node.markers.is_empty())));
    pass(23 * 3600).await;
    session.send(SessionCommand::Retry);
    rest(&mut session).await.assert_ended(Ending::Complete);
    harness.assert_no_trace();
}

#[tokio::test(start_paused = true)]
async fn case_30_a_soak_runs_on_while_nobody_drives_and_can_be_extended_or_ended() {
    let mut harness = Harness::new(
        "{zones: 1, groups: [{name: A, size: 2, outdated: 1}], workloads: [{name: web, replicas: 2}]}",
        json!({"soak": "1h"}),
    );
    let left = |session: &Handle| {
        Some(
            session
                .snapshot()
                .waits
                .iter()
                .find(|wait| wait.headline.contains("soak"))?
                .until?
                .duration_since(session.clock.now()),
        )
    };
    let mut session = harness.start().await;
    until(&mut session, |now| now.told("soaks for 1h00m") == 1).await;
    session.stop(StopReason::Quit).await;
    pass(20 * 60).await;
    harness.driver_settings.options.soak = None;
    let mut session = harness.start().await;
    pass(30).await;
    assert_eq!(left(&session).map(|left| left.as_mins()), Some(39));
    choose(&mut session, "soak").await;
    pass(45 * 60).await;
    assert!(
        left(&session) > Some(SignedDuration::from_mins(9))
            && harness.writes("terminate").is_empty()
    );
    choose(&mut session, "end the soak").await;
    pass(5).await;
    assert_eq!(harness.writes("terminate").len(), 1);
    rest(&mut session).await.assert_ended(Ending::Complete);
    harness.assert_no_trace();
}

#[tokio::test(start_paused = true)]
async fn a_surge_node_is_shielded_from_scale_down_and_an_abort_undoes_a_scale_up() {
    let scenario = "{zones: 1, podStart: 5m, groups: [{name: A, size: 1, outdated: 1}], workloads: [{name: api, replicas: 1, minAvailable: 1}]}";
    let harness = Harness::new(scenario, json!({}));
    let mut setup = harness.setup("driver");
    setup.remedy_flags = vec![crate::roll::RemedyFlag::ScaleUp("default/api".parse().unwrap())];
    let mut session = harness.start_with(setup).await;
    let changes = until(&mut session, |now| now.told("scale default/api from 1 to 2") == 1)
        .await
        .roll
        .as_ref()
        .unwrap()
        .temporary_changes()
        .join("; ");
    assert!(
        changes.contains("default/api: 2 replicas, was 1")
            && changes.contains(
                "annotation cluster-autoscaler.kubernetes.io/scale-down-disabled on 1 node"
            ),
        "{changes}"
    );
    session.send(Command::Abort);
    rest(&mut session).await.assert_ended(Ending::Aborted);
    assert_eq!(harness.edit(|state| state.scenario.workloads[0].replicas), 1);
    harness.assert_no_trace();
}

#[tokio::test(start_paused = true)]
async fn only_one_pod_retries_a_blocking_pdb_and_all_are_evicted_once_it_allows() {
    let harness = Harness::new(
        "{zones: 1, groups: [{name: A, size: 1, outdated: 1}], workloads: [{name: web, replicas: 8, minAvailable: 8}]}",
        json!({"forecast": false, "drain_timeout": "0s"}),
    );
    let mut session = harness.start().await;
    until(&mut session, |now| {
        now.waits.iter().any(|wait| wait.headline.ends_with("cannot be evicted"))
    })
    .await;
    let asked = || harness.journal().matches(r#""do":"evict""#).count();
    pass(1).await;
    assert_eq!(asked(), 8);
    pass(64).await;
    assert_eq!(asked(), 8 + 3);

    harness.edit(|state| state.scenario.workloads[0].min_available = Some(7));
    rest(&mut session).await.assert_ended(Ending::Complete);
    harness.assert_safe();
}

#[tokio::test(start_paused = true)]
async fn the_forecast_names_the_extra_machine_only_where_the_cloud_would_rebalance_zones() {
    for (zones, is_suspended, is_named) in [(3, false, true), (3, true, false), (1, false, false)] {
        let scenario = format!("{{zones: {zones}, groups: [{{name: A, size: 3, outdated: 3}}]}}");
        let harness = Harness::new(&scenario, json!({}));
        harness.edit(|state| {
            state.group("A").group.suspended.extend(is_suspended.then_some(Process::ZoneRebalance))
        });
        let findings = forecast(&mut harness.open(harness.setup("driver")).await).await;
        assert_eq!(
            findings.contains("uneven, it replaces one more machine"),
            is_named,
            "{findings}"
        );
    }
}
