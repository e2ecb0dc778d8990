//! The 46 cases of kOps's rolling-update tests, by number. Where rollcage behaves differently, the
//! test asserts rollcage's behaviour, and docs/kops.md gives the reason.

use serde_json::{Value, json};

use super::{Harness, pass, rest};
use crate::{
    cluster::Feed,
    driver::Refusal,
    fleet::{Fault, FaultKind, Lifecycle, Node, NodeMarker, Role, Source, Status},
    roll::{
        Allowance, Amount, Cause, Effect, Ending, GroupChange, Options, RollingUpdate,
        SelectionError, SurgeMethod,
    },
    sim::{scenario::Image, state::State},
};

/// Uses maxSurge 0 and maxUnavailable 1, unless `more` overrides them.
fn harness(groups: &str, more: Value) -> Harness {
    let mut options = json!({"cluster": {"maxSurge": 0}, "validation_timeout": "3m"});
    options.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    Harness::new(&format!("{{zones: 1, boot: 10s, groups: [{groups}]}}"), options)
}

/// A fleet with worker groups A and B, control-plane group M and bastion group X. `stale` lists the
/// groups that are outdated.
fn fleet(stale: &str, more: Value) -> Harness {
    let group = |(name, role, size): (&str, &str, u32)| {
        format!(
            "{{name: {name}, role: {role}, size: {size}, outdated: {}}}",
            size * u32::from(stale.contains(name))
        )
    };
    harness(
        &[("A", "Node", 3), ("B", "Node", 3), ("M", "ControlPlane", 2), ("X", "Bastion", 1)]
            .map(group)
            .join(","),
        more,
    )
}

fn workers(size: u32, stale: u32, pace: Value) -> Harness {
    harness(
        &format!("{{name: A, size: {size}, outdated: {stale}}}"),
        json!({"cluster": pace, "validate_count": 1}),
    )
}

impl State {
    /// Causes or ends a validation failure that belongs to no group. The failing pods are
    /// cluster-critical, and their Node is in no group.
    pub(super) fn set_dns_failing(&mut self, failing: bool) {
        if !self.nodes.contains_key(&"edge".into()) {
            self.put_node(Node {
                name: "edge".into(),
                roles: vec!["control-plane".to_owned()],
                problem: None,
                ..Node::default()
            });
            self.reconcile();
        }
        for uid in self.pods_on(&"edge".into()).map(|pod| pod.uid.clone()).collect::<Vec<_>>() {
            self.set_ready(&uid, failing.then_some("CrashLoopBackOff"));
        }
    }

    /// Causes a permanent validation failure in this group: it cannot reach its target size.
    fn leave_short(&mut self, name: &str) {
        let group = self.group(name);
        (group.spec.image, group.group.target, group.group.max) = (Image::NeverLaunches, 4, 4);
    }

    fn break_a_watch(&mut self) {
        self.emit(Feed::Broken(Source::Budgets, Fault::new(FaultKind::BrokenWatch, "injected")));
    }
}

/// Adds the pods that `DNS_FAILS` breaks.
async fn with_dns(harness: Harness) -> Harness {
    harness.edit(|state| state.set_dns_failing(false));
    pass(20).await;
    harness
}

fn after_termination_in(harness: &Harness, name: &'static str, harm: fn(&mut State)) {
    harness.after_write(move |state, effect| {
        if matches!(effect, Effect::Group { group, change: GroupChange::Terminate { .. } } if group.name.as_ref() == name) {
            harm(state);
        }
    });
}

const DNS_FAILS: (fn(&mut State), Cause) = (|state| state.set_dns_failing(true), Cause::Validation);
const WATCH_BREAKS: (fn(&mut State), Cause) = (State::break_a_watch, Cause::StaleData);

#[tokio::test(start_paused = true)]
async fn case_01_any_error_in_a_group_stops_the_whole_roll() {
    let scenario = "{groups: [{name: A, size: 1, outdated: 1}, {name: B, size: 1, outdated: 1}], workloads: [{name: w, replicas: 2, minAvailable: 2}]}";
    let harness = Harness::new(scenario, json!({"forecast": false}));
    harness.roll().await.assert_held(Cause::Drain, "cannot be evicted");
    assert!(
        harness.writes("").iter().all(|write| !write.contains(" B"))
            && harness.terminations().is_empty()
    );
}

#[tokio::test(start_paused = true)]
async fn case_02_roles_go_in_order_and_each_node_is_tainted_once_before_its_cordon() {
    let harness = fleet("ABMX", json!({}));
    harness.complete().await;
    assert_eq!(harness.terminations(), "XMMAAABBB");
    assert_eq!(harness.writes("cordon").len(), 8);
    for cordon in harness.writes("cordon") {
        let node = cordon.strip_prefix("cordon").unwrap();
        let own: Vec<_> = harness
            .writes("")
            .iter()
            .filter_map(|write| write.strip_suffix(node).map(String::from))
            .collect();
        assert_eq!(
            own[..3],
            [
                "put the taint kops.k8s.io/scheduled-for-update on",
                "cordon",
                "put the label node.kubernetes.io/exclude-from-external-load-balancers on"
            ]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn case_03_cloudonly_touches_only_the_cloud() {
    let mut harness = with_dns(fleet("ABMX", json!({"cluster": {}}))).await;
    harness.edit(DNS_FAILS.0);
    harness.driver_settings.cloud_only = true;
    harness.complete().await;
    assert_eq!((harness.terminations().as_str(), harness.writes("").len()), ("XMMAAABBB", 9));
    assert!(harness.edit(|state| state.lease.is_none() && state.config_maps.is_empty()));
}

#[tokio::test(start_paused = true)]
async fn case_04_turning_validation_failures_off_is_a_recorded_override() {
    let harness = with_dns(fleet("ABMX", json!({"fail_on_validate_error": false}))).await;
    harness.edit(DNS_FAILS.0);
    assert!(
        harness.complete().await.told("OVERRIDE by driver (--fail-on-validate-error=false)") >= 9
    );
    assert_eq!(harness.terminations(), "XMMAAABBB");
}

#[tokio::test(start_paused = true)]
async fn case_05_07_nothing_stale_or_no_group_touches_nothing() {
    for harness in [fleet("", json!({})), harness("", json!({}))] {
        assert_eq!(harness.roll().await.refusal, Some(Refusal::NothingToDo));
        assert_eq!(harness.writes(""), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn case_06_force_replaces_current_machines_once() {
    let mut harness = fleet("", json!({}));
    harness.scope.criteria.force = true;
    let last = harness.complete().await;
    assert_eq!(harness.terminations(), "XMMAAABBB");
    assert!(last.groups.iter().all(|group| group.status == Status::UpToDate));
}

#[tokio::test(start_paused = true)]
async fn case_08_an_unknown_role_is_refused() {
    let harness = fleet("ABMX", json!({}));
    harness.edit(|state| state.group("B").group.role = Role::Unknown);
    assert_eq!(
        harness.roll().await.refusal,
        Some(Refusal::Selection(SelectionError::UnknownRole("B".into())))
    );
    assert_eq!(harness.writes(""), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn case_09_11_18_an_unattributed_failure_lets_only_the_bastion_go() {
    for (stale, terminated) in [("ABMX", "X"), ("A", "")] {
        let harness = with_dns(fleet(stale, json!({}))).await;
        harness.edit(DNS_FAILS.0);
        harness.roll().await.assert_held(Cause::Validation, "CrashLoopBackOff");
        assert_eq!(harness.terminations(), terminated);
    }
}

#[tokio::test(start_paused = true)]
async fn case_10_12_a_cluster_that_cannot_be_read_lets_nothing_go() {
    for stale in ["ABMX", "A"] {
        let harness = fleet(stale, json!({}));
        let mut session = harness.start().await;
        harness.edit(WATCH_BREAKS.0);
        rest(&mut session).await.assert_held(Cause::StaleData, "watch broken");
        assert_eq!(harness.writes(""), [""; 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn case_13_14_20_21_a_failure_after_a_termination_stops_the_next() {
    for (harm, cause) in [DNS_FAILS, WATCH_BREAKS] {
        for (stale, short, terminated) in [("ABMX", "M", "XM"), ("A", "A", "A")] {
            let harness = with_dns(fleet(stale, json!({}))).await;
            after_termination_in(&harness, short, harm);
            harness.roll().await.assert_held(cause, "");
            assert_eq!(harness.terminations(), terminated);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn case_15_16_17_only_the_own_group_and_the_control_plane_block() {
    for (short, terminated) in [("B", "AAA"), ("A", ""), ("M", "")] {
        let harness = fleet("A", json!({}));
        harness.edit(|state| state.leave_short(short));
        let last = harness.roll().await;
        assert_eq!(
            (harness.terminations().as_str(), last.hold().is_some()),
            (terminated, terminated.is_empty())
        );
    }
}

#[tokio::test(start_paused = true)]
async fn case_19_a_failing_group_stops_those_after_it() {
    let harness = harness(
        &["A", "B", "C"].map(|name| format!("{{name: {name}, size: 3, outdated: 3}}")).join(","),
        json!({}),
    );
    harness.edit(|state| state.leave_short("B"));
    harness.roll().await.assert_held(Cause::Validation, "group B has 3 of 4");
    assert_eq!(harness.terminations(), "AAA");
}

#[tokio::test(start_paused = true)]
async fn case_22_23_a_failure_starts_the_streak_over_and_is_waited_out() {
    let harness = with_dns(fleet("ABMX", json!({}))).await;
    let mut session = harness.start().await;
    for _ in 0..6 {
        pass(8).await;
        harness.edit(|state| state.set_dns_failing(true));
        pass(1).await;
        harness.edit(|state| state.set_dns_failing(false));
    }
    assert_eq!(harness.terminations(), "X");
    assert!(session.snapshot().told("validation starts over") >= 3);
    rest(&mut session).await;
    assert_eq!(harness.terminations(), "XMMAAABBB");
}

#[tokio::test(start_paused = true)]
async fn case_24_25_26_the_annotation_counts_where_nodes_are_read() {
    for (cloud_only, joined, stale) in
        [(false, true, [2, 2, 1]), (true, true, [1, 1, 1]), (false, false, [1, 1, 1])]
    {
        let mut harness = harness(
            &["A", "B", "C"]
                .map(|name| format!("{{name: {name}, size: 2, outdated: 1}}"))
                .join(","),
            json!({}),
        );
        harness.driver_settings.cloud_only = cloud_only;
        harness.edit(|state| {
            for (group, index) in [("A", 1), ("B", 1), ("C", 0)] {
                let id = state.member(group, index);
                state.edit_node(&id, |node| node.flagged = true);
            }
            state.nodes.retain(|_, _| joined);
        });
        let groups = harness.open(harness.setup("driver")).await.snapshot().groups.clone();
        assert_eq!(
            groups.iter().map(|group| group.count(Status::is_stale)).collect::<Vec<_>>(),
            stale
        );
    }
}

#[tokio::test(start_paused = true)]
async fn case_27_28_only_stale_nodes_are_tainted_and_the_control_plane_never_surges() {
    for (role, surge) in [("Node", 0), ("ControlPlane", 2)] {
        let harness = harness(
            &format!("{{name: A, role: {role}, size: 3, outdated: 2}}"),
            json!({"cluster": {"maxSurge": surge}}),
        );
        harness.complete().await;
        assert_eq!(
            harness.writes("put the taint kops.k8s.io/scheduled-for-update"),
            harness.writes("")[..2]
        );
        assert_eq!((harness.terminations().as_str(), harness.writes("resize").len()), ("AA", 0));
    }
}

#[tokio::test(start_paused = true)]
async fn case_29_30_without_drain_and_terminate_only_the_surge_happens() {
    for (cloud_only, detached, tainted) in [(true, 0, 0), (false, 3, 8)] {
        let mut harness =
            fleet("ABMX", json!({"cluster": {"maxSurge": 1, "drainAndTerminate": false}}));
        harness.driver_settings.cloud_only = cloud_only;
        for _again in 0..2 {
            harness.roll().await.assert_ended(Ending::Complete);
            assert_eq!(
                (harness.writes("detach").len(), harness.terminations().len()),
                (detached, 0)
            );
            assert_eq!(
                harness.edit(|state| state
                    .nodes
                    .values()
                    .filter(|node| node.has(NodeMarker::SoftTaint))
                    .count()),
                tainted
            );
        }
    }
}

/// Runs the whole roll. Returns how many of these writes it made in the first 8 seconds, before any
/// machine's replacement had finished.
async fn at_first(harness: &Harness, write: &str) -> usize {
    let mut session = harness.start().await;
    pass(8).await;
    let started = harness.writes(write).len();
    rest(&mut session).await.assert_ended(Ending::Complete);
    harness.assert_no_trace();
    started
}

#[tokio::test(start_paused = true)]
async fn case_31_32_two_go_at_once_after_a_canary_or_where_one_is_current() {
    for (stale, first) in [(7, 1), (6, 2)] {
        let harness = workers(7, stale, json!({"maxSurge": 0, "maxUnavailable": 2}));
        assert_eq!(at_first(&harness, "cordon").await, first);
        assert_eq!(
            (harness.terminations().len() as u32, harness.invariants().most_out),
            (stale, 2)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn case_33_the_control_plane_goes_one_at_a_time_whatever_is_allowed() {
    let harness = harness(
        "{name: M, role: ControlPlane, size: 7, outdated: 7}",
        json!({"cluster": {"maxUnavailable": 2}}),
    );
    harness.complete().await;
    assert_eq!((harness.terminations().len(), harness.invariants().most_out), (7, 1));
}

#[tokio::test(start_paused = true)]
async fn case_34_35_36_each_machine_gets_its_own_surge() {
    for (size, stale, surge, first) in [(6, 6, 2, 1), (7, 6, 2, 2), (3, 2, 10, 2)] {
        for (method, write) in [(SurgeMethod::Detach, "detach"), (SurgeMethod::Capacity, "resize")]
        {
            let mut harness = workers(size, stale, json!({"maxSurge": surge}));
            harness.driver_settings.options.surge_method = Some(method);
            assert_eq!(at_first(&harness, write).await, first);
            assert_eq!(
                (
                    harness.writes(write).len(),
                    harness.terminations().len(),
                    harness.invariants().most_out
                ),
                (stale as usize, stale as usize, 0)
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn case_37_a_surge_that_fails_never_becomes_unavailability() {
    let mut harness = workers(3, 2, json!({"maxSurge": 10}));
    harness.driver_settings.options.surge_method = Some(SurgeMethod::Detach);
    harness.reject("detach");
    harness.roll().await.assert_held(Cause::CallFailed, "could not detach");
    assert_eq!(harness.writes(""), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn case_38_39_a_roll_that_kops_left_half_done_is_finished() {
    for (size, detached, surge) in [(4, 1, 3), (7, 2, 2)] {
        let mut harness = workers(size, size, json!({"maxSurge": surge}));
        harness.driver_settings.options.surge_method = Some(SurgeMethod::Detach);
        let loose: Vec<_> = harness.edit(|state| {
            for index in 0..size as usize {
                let id = state.member("A", index);
                state.edit_node(&id, |node| node.markers = [NodeMarker::SoftTaint].into());
            }
            state.group("A").group.instances[..detached]
                .iter_mut()
                .map(|each| {
                    each.lifecycle = Lifecycle::Detached;
                    each.id.clone()
                })
                .collect()
        });
        harness.complete().await;
        let terminated = harness.terminated();
        assert!(
            terminated.len() == size as usize
                && loose.iter().all(|id| terminated[terminated.len() - surge..].contains(id)),
            "{terminated:?}"
        );
        assert_eq!(
            (
                harness.writes("put the taint kops.k8s.io/scheduled-for-update").len(),
                harness.writes("detach").is_empty()
            ),
            (0, detached == surge)
        );
    }
}

#[test]
fn case_40_group_beats_cluster_beats_default() {
    let pace = |n: u32| RollingUpdate {
        max_surge: Some(Amount::Count(n)),
        max_unavailable: Some(Amount::Count(n)),
        drain_and_terminate: Some(n == 1),
    };
    let levels = [None, Some(RollingUpdate::default()), Some(pace(1)), Some(pace(2))];
    for (cluster, group) in
        levels.into_iter().flat_map(|cluster| levels.map(|group| (cluster, group)))
    {
        let options = Options {
            cluster: cluster.unwrap_or_default(),
            groups: group.map(|pace| ("A".into(), pace)).into_iter().collect(),
            ..Options::default()
        };
        let given =
            [group, cluster].into_iter().flatten().find(|pace| *pace != RollingUpdate::default());
        assert_eq!(options.pace(&"A".into()), given.unwrap_or_default());
        assert_eq!(options.drains_and_terminates(&"A".into()), given != Some(pace(2)));
    }
}

#[test]
fn case_41_42_43_percentages_round_as_in_kops() {
    let allowance =
        |pace: Value, size| serde_json::from_value::<RollingUpdate>(pace).unwrap().allowance(size);
    let unavailable = [(json!(0), 1), (json!("0%"), 1), (json!("39%"), 10), (json!("100%"), 10)]
        .map(|(n, size)| allowance(json!({"maxUnavailable": n}), size).unavailable);
    assert_eq!(unavailable, [0, 1, 3, 10]);
    let surged = [(json!(0), 1), (json!("0%"), 1), (json!("31%"), 10), (json!("100%"), 10)]
        .map(|(n, size)| allowance(json!({"maxSurge": n}), size));
    assert_eq!(
        surged.map(|each| (each.surge, each.unavailable)),
        [(0, 1), (0, 1), (4, 0), (10, 0)]
    );
    assert_eq!(allowance(json!({}), 1000), Allowance { surge: 1, unavailable: 0 });
}

#[tokio::test(start_paused = true)]
async fn case_44_45_46_the_warm_pool_goes_first_with_no_surge_or_drain() {
    for (size, stale, warm, surge) in [(3, 0, 3, "0"), (3, 3, 3, "0"), (0, 0, 1, "25%")] {
        let harness = harness(
            &format!("{{name: A, size: {size}, outdated: {stale}, warm: {warm}}}"),
            json!({"cluster": {"maxSurge": surge}}),
        );
        let pool: Vec<_> = harness.edit(|state| {
            state.group("A").group.instances[size..]
                .iter()
                .map(|each| format!("terminate {}", each.id))
                .collect()
        });
        harness.complete().await;
        assert_eq!(harness.writes("terminate")[..warm], pool);
        assert_eq!(
            (
                harness.terminations().len(),
                harness.writes("cordon").len(),
                harness.writes("resize").len()
            ),
            (stale + warm, stale, 0)
        );
    }
}
