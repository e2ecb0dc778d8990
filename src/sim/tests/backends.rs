//! Clusters with several backends, and groups with no target size.

use jiff::Timestamp;
use serde_json::json;

use super::{Harness, pass, rest, until};
use crate::{
    driver::Refusal,
    fleet::{BackendId, Source},
    groups::{aws_asg, azure_vmss, on_demand},
    roll::{Cause, Effect, Ending, GroupChange, Reason, SelectionError},
    session::SessionCommand,
};

fn mixed(control_plane_kind: &str) -> Harness {
    let groups = format!(
        "{{name: m, role: ControlPlane, kind: {control_plane_kind}, size: 1}}, \
         {{name: a, size: 2, outdated: 2}}, {{name: d, kind: on-demand, size: 2, outdated: 2}}"
    );
    Harness::new(
        &format!("{{groups: [{groups}], workloads: [{{name: web, replicas: 3}}]}}"),
        json!({}),
    )
}

impl Harness {
    fn break_backend(&self, backend: BackendId) {
        self.network().outage = Some((backend, Timestamp::MAX));
    }
}

/// Only the record of an early surge has a newer format, because an older version would misread it.
fn assert_stored_in_format(harness: &Harness, usual: u64) {
    for line in harness.journal().lines() {
        let line: serde_json::Value = serde_json::from_str(line).unwrap();
        let is_early =
            line["record"]["event"] == "lane_opened" && line["record"]["after"].is_string();
        assert_eq!(line["format"], if is_early { 8 } else { usual }, "{line}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_roll_of_several_kinds_completes_and_is_stored_in_format_2() {
    let harness = mixed("uniform");
    harness.complete().await;
    assert_eq!(harness.terminations(), "aadd");
    assert_eq!((harness.writes("resize d").len(), harness.writes("create machine").len()), (0, 2));
    assert_stored_in_format(&harness, 2);
}

#[tokio::test(start_paused = true)]
async fn a_roll_of_only_the_first_kinds_stays_in_format_1() {
    let mut harness = mixed("uniform");
    harness.scope.groups = vec!["a".into()];
    harness.complete().await;
    assert_stored_in_format(&harness, 1);
}

#[tokio::test(start_paused = true)]
async fn a_backend_that_was_never_read_hides_no_other_and_is_not_left_out_in_silence() {
    let mut harness = mixed("auto-scaling");
    harness.break_backend(on_demand::BACKEND);
    let refused = harness.roll().await;
    let shown: Vec<_> = refused.groups.iter().map(|group| group.name.as_ref()).collect();
    assert_eq!(shown, ["m", "a", "no-owner"]);
    assert!(
        refused
            .source_errors
            .iter()
            .any(|(source, _)| *source == Source::Groups(on_demand::BACKEND))
    );
    assert!(matches!(
        refused.refusal,
        Some(Refusal::Selection(SelectionError::UnreadBackend { .. }))
    ));
    assert_eq!(harness.writes(""), [""; 0]);

    harness.scope.groups = vec!["a".into()];
    harness.complete().await;
    assert_eq!(harness.terminations(), "aa");
}

#[tokio::test(start_paused = true)]
async fn a_backend_that_fails_mid_roll_stops_only_its_own_groups() {
    let harness = mixed("uniform");
    let mut session = harness.start().await;
    until(&mut session, |now| now.unfinished().is_some()).await;
    harness.break_backend(on_demand::BACKEND);
    let held = rest(&mut session).await;
    held.assert_held(Cause::StaleData, on_demand::BACKEND.name);
    assert_eq!((harness.terminations().as_str(), held.groups.len()), ("aa", 3));

    harness.network().outage = None;
    session.send(SessionCommand::Retry);
    rest(&mut session).await.assert_ended(Ending::Complete);
    harness.assert_no_trace();
}

#[tokio::test(start_paused = true)]
async fn nothing_moves_while_the_control_planes_backend_cannot_be_read() {
    for (kind, backend) in [("uniform", azure_vmss::BACKEND), ("auto-scaling", aws_asg::BACKEND)] {
        let mut harness = mixed(kind);
        harness.scope.groups = vec!["d".into()];
        harness.break_backend(backend);
        harness.roll().await.assert_held(Cause::StaleData, backend.name);
        assert_eq!(harness.writes(""), [""; 0]);
    }
}

fn on_demand() -> Harness {
    Harness::new(
        "{groups: [{name: d, kind: on-demand, size: 3, outdated: 3}], workloads: [{name: web, replicas: 3}]}",
        json!({}),
    )
}

#[tokio::test(start_paused = true)]
async fn machines_that_others_add_are_neither_replacements_nor_given_back() {
    let harness = on_demand();
    harness.after_write(|state, effect| {
        if matches!(effect, Effect::Group { change: GroupChange::CreateMachine { .. }, .. }) {
            state.group("d").group.target += 1;
        }
    });
    let last = harness.complete().await;
    let roll = last.roll.as_ref().unwrap();
    for machine_run in roll.closed_machine_runs() {
        let replacement = machine_run.replacement.machine.as_ref().unwrap();
        assert!(roll.groups[0].machines.created.contains_key(replacement.name()), "{replacement}");
    }
    assert_eq!((harness.terminated().len(), last.groups[0].instances.len()), (3, 6));
}

#[tokio::test(start_paused = true)]
async fn a_roll_holds_when_its_new_machines_keep_being_removed() {
    let harness = on_demand();
    let mut session = harness.start().await;
    for _ in 0..2 {
        pass(20).await;
        harness.edit(|state| {
            let newest = state.group("d").group.members().last().unwrap().id.clone();
            state.shut_down(&newest);
        });
    }
    let held = rest(&mut session).await;
    assert_eq!(held.hold().unwrap().reason, Some(Reason::ReplacementsRemoved));
    assert_eq!((harness.writes("create machine").len(), harness.writes("cordon").len()), (2, 0));

    session.send(SessionCommand::Retry);
    rest(&mut session).await.assert_ended(Ending::Complete);
    harness.assert_no_trace();
}

#[tokio::test(start_paused = true)]
async fn machines_and_pools_are_counted_apart() {
    let groups = "{name: a, size: 2, outdated: 2}, {name: p, kind: uniform, managedBy: Aks, size: 3, outdated: 3}";
    let harness = Harness::new(&format!("{{groups: [{groups}], workloads: []}}"), json!({}));
    let roll = harness.roll().await.roll.clone().unwrap();
    assert_eq!(roll.work_done(), "2 machines replaced and 1 pool upgraded");
}
