//! Tests of marking, reordering and skipping machines, changing maxSurge, the mouse and the
//! timeline.

use std::sync::Arc;

use crossterm::event::MouseEventKind;
use serde_json::json;

use super::{Cockpit, key, mouse};
use crate::{
    cockpit::roll::app::SessionKind,
    driver::Command,
    fleet::InstanceId,
    roll::{Ending, Remedy, Report},
    sim::tests::Harness,
};

const FLEET: &str = "{zones: 1, groups: [{name: a, size: 4, outdated: 3}, {name: b, size: 1, outdated: 1}, {name: c, size: 1, outdated: 1}],
    workloads: [{name: shop/web, replicas: 12, minAvailable: 11}]}";

/// Opens the cockpit. Also returns all machines, in the order in which they are listed.
async fn open() -> (Cockpit, Vec<InstanceId>) {
    let cockpit = Cockpit::on(Harness::new(FLEET, json!({})), SessionKind::Live).await;
    let machines = cockpit
        .app
        .snapshot
        .groups
        .iter()
        .flat_map(|group| &group.instances)
        .map(|each| each.id.clone());
    let machines = machines.collect();
    (cockpit, machines)
}

async fn assert_rolls(mut cockpit: Cockpit, machines: &[InstanceId], order: &[usize]) {
    cockpit.rest().await;
    cockpit.app.snapshot.assert_ended(Ending::Complete);
    cockpit.harness.assert_no_trace();
    assert_eq!(
        cockpit.harness.terminated(),
        order.iter().map(|index| machines[*index].clone()).collect::<Vec<_>>()
    );
}

#[tokio::test(start_paused = true)]
async fn marks_choose_the_machines_and_their_order() {
    let (mut cockpit, machines) = open().await;
    cockpit.press("\tGvgvjvv\t\tGv").await;
    cockpit.shows("3 machines, as marked");
    cockpit.press("mmyny").await;
    assert_rolls(cockpit, &machines, &[3, 0, 5]).await;
}

#[tokio::test(start_paused = true)]
async fn machines_and_groups_change_places() {
    let (mut cockpit, machines) = open().await;
    cockpit.press("ny\tjjKKK").await;
    cockpit.shows("at that end of its group's queue");
    cockpit.press("hGKmmy").await;
    assert_rolls(cockpit, &machines, &[2, 0, 1, 5, 4]).await;
}

#[tokio::test(start_paused = true)]
async fn a_skipped_machine_comes_back_even_after_its_group_has_ended() {
    let (mut cockpit, machines) = open().await;
    cockpit.press("nysy").await;
    cockpit.shows("- Skipped");
    cockpit.press("mmy").await;
    super::until(&mut cockpit.session, |now| now.told("b begins") == 1).await;
    cockpit.wait(1).await;
    cockpit.press("by").await;
    assert_rolls(cockpit, &machines, &[1, 2, 4, 0, 5]).await;
}

#[tokio::test(start_paused = true)]
async fn a_deferred_machine_can_be_skipped() {
    let fleet = "{zones: 1, groups: [{name: a, size: 3, outdated: 3}], workloads: [{name: web, replicas: 6, minAvailable: 5, stall: 5m}]}";
    let harness = Harness::new(fleet, json!({"max_deferred": 1}));
    let mut cockpit = Cockpit::on(harness, SessionKind::Live).await;
    let first = cockpit.app.snapshot.groups[0].instances[0].id.clone();
    cockpit.press("mmyny").await;
    let defer = Remedy::Defer { instance: first.clone() };
    super::until(&mut cockpit.session, |now| now.offers.iter().any(|it| it.remedy == defer)).await;
    cockpit.session.send(Command::Remedy(defer));
    super::until(&mut cockpit.session, |now| {
        now.unfinished().is_some_and(|roll| roll.groups.iter().any(|run| run.is_set_aside(&first)))
    })
    .await;
    cockpit.wait(1).await;
    cockpit.press("\tg").await;
    let row = cockpit.app.instances().iter().position(|each| each.id == first).unwrap();
    cockpit.press(&"j".repeat(row)).await;
    cockpit.press("sy").await;
    let skipped = &cockpit.app.snapshot.unfinished().unwrap().skipped;
    assert_eq!(skipped.iter().map(|left| &left.instance).collect::<Vec<_>>(), [&first]);
}

#[tokio::test(start_paused = true)]
async fn a_new_surge_is_confirmed_and_then_holds() {
    let (mut cockpit, machines) = open().await;
    cockpit.press("nySx\r").await;
    cockpit.shows("neither a whole number");
    cockpit.press("S75%\r").await;
    cockpit.shows("maxSurge        1 → 3");
    cockpit.harness.allow_surge("a", 3);
    cockpit.press("y").await;
    assert_eq!(cockpit.app.snapshot.approvals.len(), 3);
    cockpit.press("S1\ry").await;
    assert_eq!(cockpit.app.snapshot.approvals.len(), 1);
    cockpit.press("mmy").await;
    assert_rolls(cockpit, &machines, &[0, 1, 2, 4, 5]).await;
}

#[tokio::test(start_paused = true)]
async fn sorting_and_filtering_change_only_the_view() {
    let (mut cockpit, machines) = open().await;
    let shown = |cockpit: &Cockpit| {
        cockpit.app.instances().iter().map(|each| each.node.clone()).collect::<Vec<_>>()
    };
    cockpit.press("O").await;
    assert!(shown(&cockpit).is_sorted());
    cockpit.shows("by name");
    cockpit.press("/uptodate\r").await;
    assert_eq!(shown(&cockpit).len(), 1);
    cockpit.press("mmyny").await;
    assert_rolls(cockpit, &machines, &[0, 1, 2, 4, 5]).await;
}

#[tokio::test(start_paused = true)]
async fn the_mouse_and_the_timeline_lead_to_where_each_pod_landed() {
    let (mut cockpit, _) = open().await;
    cockpit.press("mmynyoby the book\r").await;
    cockpit.rest().await;
    for _ in 0..5 {
        cockpit.screen(80, 24);
        cockpit.give(mouse(MouseEventKind::ScrollUp, 40, 13)).await;
    }
    cockpit.shows("note from operator: by the book");
    cockpit.press("+++").await;
    cockpit.shows("later ▸");
    cockpit.press("]]]]]]]]").await;
    cockpit.shows("◂ earlier · replaced");
    cockpit.press("\x1b").await;
    cockpit.click("Drain").await;
    cockpit.click("Drain").await;
    cockpit.shows("Drain of i-");
    cockpit.click("✓ moved").await;
    cockpit.shows("Scheduled: Assigned to ip-");

    let report = Report::of(cockpit.app.snapshot.roll.as_ref().unwrap(), &[]);
    assert_eq!(
        json!(report.workloads),
        json!([{"workload": "Deployment shop/web", "readyBefore": 12, "lowestReady": 11, "moves": 10, "movedAgain": 0}])
    );
}

#[tokio::test(start_paused = true)]
async fn next_does_not_say_that_there_is_nothing_to_roll_before_the_fleet_is_read() {
    let (mut cockpit, _) = open().await;
    Arc::make_mut(&mut cockpit.app.snapshot).preview = None;
    cockpit.app.handle_event(key('n'));
    cockpit.shows("rollcage has not read the cluster and the cloud yet.");
}
