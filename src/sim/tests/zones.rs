//! Pods that are tied to a zone, and the order that moves the fewest pods twice.

use serde_json::json;

use super::{Harness, rest, until};
use crate::{
    driver::Command,
    fleet::TargetState,
    roll::{Cause, Ending, Remedy},
};

const DISKS: &str = "{groups: [{name: A, size: 3, outdated: 3}], workloads: [{name: db, kind: StatefulSet, replicas: 3, minAvailable: 2, disks: [1, 2, 3]}]}";

#[tokio::test(start_paused = true)]
async fn each_replacement_is_launched_in_the_zone_that_its_pod_needs() {
    let harness = Harness::new(DISKS, json!({}));
    harness.complete().await;
    assert_eq!((harness.writes("detach").len(), harness.writes("evict").len()), (3, 3));
}

#[tokio::test(start_paused = true)]
async fn accepting_downtime_for_the_last_node_of_a_zone_says_that_the_pod_will_not_come_back() {
    let harness = Harness::new(
        &DISKS.replace("outdated: 3", "outdated: 2"),
        json!({"surge_method": "capacity"}),
    );
    let held = rest(&mut harness.start().await).await;
    held.assert_held(Cause::Blocked, "the pod will not come back. To get a replacement in that zone, roll with --surge-method detach");
    let [offer] = &held.offers[..] else { panic!("{:?}", held.offers) };
    assert!(matches!(offer.remedy, Remedy::AcceptDowntime { .. }));
    assert!(
        offer.warnings.concat().contains(
            "The pod will not come back unless another Node that suits it joins in eu-west-1b"
        ),
        "{offer:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn with_no_surge_an_empty_machine_goes_first_so_that_no_pod_moves_twice() {
    let scenario = "{zones: 1, groups: [{name: A, size: 3, outdated: 3}], workloads: [{name: web, replicas: 2}]}";
    let harness = Harness::new(scenario, json!({"forced": {"maxSurge": 0}}));
    harness.complete().await;
    assert_eq!(harness.writes("evict").len(), 2);
}

#[tokio::test(start_paused = true)]
async fn the_taint_comes_off_a_group_that_an_abort_never_reaches() {
    let harness = Harness::new(
        "{zones: 1, groups: [{name: A, size: 1, outdated: 1}, {name: B, size: 2, outdated: 2}]}",
        json!({}),
    );
    let mut session = harness.start().await;
    until(&mut session, |now| now.told("put the taint") == 3).await;
    session.send(Command::Abort);
    rest(&mut session).await.assert_ended(Ending::Aborted);
    harness.assert_no_trace();
}

#[tokio::test(start_paused = true)]
async fn the_only_healthy_target_of_a_load_balancer_is_not_detached() {
    let scenario = "{zones: 2, groups: [{name: A, size: 2, outdated: 1, balancer: 30s}], workloads: [{name: db, kind: StatefulSet, replicas: 1, disks: [1]}]}";
    for (other, detached) in [(TargetState::Unhealthy, 0), (TargetState::Healthy, 1)] {
        let harness = Harness::new(scenario, json!({}));
        harness.edit(|state| {
            let id = state.member("A", 1);
            state.group("A").targets.insert(id, other);
        });
        rest(&mut harness.start().await).await;
        assert_eq!(harness.writes("detach").len(), detached);
    }
}
