//! Tests of what a person sees and decides during a roll, and of the record that it leaves.

use std::sync::Arc;

use serde_json::json;

use super::{Cockpit, screens::keep, until};
use crate::{
    cockpit::roll::{
        app::{App, SessionKind},
        pages,
        selectable::SelectableItem,
    },
    journal::Log,
    roll::{Ending, Report, Stage, StopReason},
    sim::tests::Harness,
};

const FLEET: &str = "{zones: 1, groups: [{name: a, size: 3, outdated: 3}, {name: b, size: 1, outdated: 1}], workloads: [{name: shop/web, replicas: 8, minAvailable: 7}]}";

async fn open() -> Cockpit {
    Cockpit::on(Harness::new(FLEET, json!({})), SessionKind::Live).await
}

impl Cockpit {
    fn report(&self) -> Report {
        let log: Log = Log::read("journal", self.harness.journal().as_bytes()).unwrap().unwrap();
        let mut records = Vec::new();
        log.replay(|record, _| records.push(record)).unwrap();
        Report::of(log.roll(), &records)
    }

    async fn until_stage(&mut self, stage: Stage) {
        let is_running = |now: &crate::driver::Snapshot| {
            now.unfinished()
                .is_some_and(|roll| roll.machine_runs().any(|(_, it)| it.running() == Some(stage)))
        };
        until(&mut self.session, is_running).await;
        self.wait(1).await;
    }

    async fn until_asked(&mut self) {
        until(&mut self.session, |now| !now.approvals.is_empty()).await;
        self.wait(1).await;
    }
}

#[tokio::test(start_paused = true)]
async fn one_key_finishes_the_machine_and_pauses_with_nothing_left_in_place() {
    let mut cockpit = open().await;
    cockpit.press("mmyny").await;
    cockpit.until_stage(Stage::Drain).await;
    cockpit.press("F").await;
    cockpit.shows("The roll pauses after i-");
    cockpit.wait(900).await;
    cockpit.shows("Paused by operator");
    assert_eq!(cockpit.harness.terminated().len(), 1);
    assert_eq!(cockpit.app.snapshot.unfinished().unwrap().temporary_changes(), [""; 0]);

    cockpit.press(" ").await;
    cockpit.until_stage(Stage::Drain).await;
    cockpit.press("FF").await;
    cockpit.rest().await;
    cockpit.app.snapshot.assert_ended(Ending::Complete);
    assert_eq!(cockpit.harness.terminated().len(), 4);
    cockpit.harness.assert_no_trace();
}

#[tokio::test(start_paused = true)]
async fn an_early_surge_is_explained() {
    let mut cockpit = open().await;
    cockpit.press("mmyny").await;
    let is_early =
        |roll: &crate::roll::Roll| roll.machine_runs().any(|(_, it)| it.predecessor.is_some());
    until(&mut cockpit.session, |now| now.unfinished().is_some_and(is_early)).await;
    cockpit.wait(1).await;
    cockpit.shows("surges early, and is drained only after ip-");
}

#[tokio::test(start_paused = true)]
async fn a_surge_machine_is_shown_as_joining_even_if_it_replaces_no_machine_yet() {
    let mut cockpit = open().await;
    cockpit.press("mmyny").await;
    cockpit.wait(20).await;
    let joining = |cockpit: &Cockpit| cockpit.screen(160, 48).matches("+ Joining").count();
    assert_eq!(joining(&cockpit), 1);
    for is_spare in [true, false] {
        let mut snapshot = Arc::unwrap_or_clone(cockpit.session.snapshot());
        let run = &mut Arc::make_mut(snapshot.roll.as_mut().unwrap()).groups[0];
        let surge = run.machine_runs[0].replacement.machine.take();
        run.machines.unassigned_surge.extend(surge.filter(|_| is_spare));
        cockpit.app.show(Arc::new(snapshot));
        assert_eq!(joining(&cockpit), usize::from(is_spare));
    }
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_only_waits_for_its_first_approval_is_not_finished_before_the_pause() {
    let mut cockpit = open().await;
    cockpit.press("ny").await;
    cockpit.until_asked().await;
    cockpit.press("F").await;
    cockpit.wait(60).await;
    cockpit.shows("Paused by operator");
    assert_eq!(cockpit.harness.writes("resize"), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn the_dialogs_name_the_pods_and_give_the_evidence_and_the_workloads_show_the_dip() {
    let mut cockpit = open().await;
    cockpit.press("W").await;
    let row = |cockpit: &Cockpit| {
        let screen = cockpit.screen(80, 24);
        let row = screen
            .lines()
            .find(|line| line.contains("shop/web "))
            .unwrap_or_else(|| panic!("{screen}"));
        row.split_whitespace()
            .skip_while(|word| *word != "Deployment")
            .skip(1)
            .take(6)
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(row(&cockpit), "8 - - 8 allows 1");
    cockpit.press("\x1bnyn").await;
    cockpit.until_asked().await;
    cockpit.press("n").await;
    let pods = cockpit.app.approval().unwrap().evicts.clone();
    assert_eq!(pods.len(), 2);
    pods.iter().for_each(|pod| cockpit.shows(&pod.name));
    cockpit.press("y").await;
    cockpit.until_asked().await;
    cockpit.wait(20).await;
    cockpit.press("n").await;
    keep("terminate-dialog", &cockpit.app);
    for words in
        ["is cordoned and empty.", "✓ Its replacement ip-", "✓ As many pods are Ready as before"]
    {
        cockpit.shows(words);
    }
    cockpit.press("\x1bW").await;
    assert_eq!(row(&cockpit), "8 8 7 6 allows 1");
    keep("workloads", &cockpit.app);
}

#[tokio::test(start_paused = true)]
async fn a_cockpit_that_opens_on_a_roll_with_no_driver_offers_to_resume_or_abort_it() {
    let mut cockpit = open().await;
    cockpit.press("mnyny").await;
    cockpit.until_stage(Stage::Surge).await;
    cockpit.session.stop(StopReason::Quit).await;
    cockpit.session = cockpit.harness.open(cockpit.harness.setup("partner")).await;
    cockpit.app = App::new(
        cockpit.session.snapshot(),
        cockpit.app.now,
        jiff::tz::TimeZone::UTC,
        SessionKind::Live,
    );
    for words in [" STEP ", "no driver", "n resume", "a abort"] {
        cockpit.shows(words);
    }
    cockpit.press("m").await;
    cockpit.shows(" CONFIRM ");
    cockpit.press("ay").await;
    cockpit.rest().await;
    cockpit.app.snapshot.assert_ended(Ending::Aborted);
    cockpit.harness.assert_no_trace();
}

#[tokio::test(start_paused = true)]
async fn the_record_of_marked_machines_gives_no_command_that_takes_others() {
    let mut cockpit = open().await;
    let marked = cockpit.app.snapshot.groups[1].instances[0].id.clone();
    cockpit.press("jvny").await;
    let report = cockpit.report();
    assert_eq!(report.resume.unwrap(), format!("rollcage roll --resume {} --yes", report.roll));
    cockpit.press("ay").await;
    cockpit.rest().await;
    let report = cockpit.report();
    assert_eq!(report.resume.unwrap(), format!("rollcage roll --node {marked} --yes"));
    assert_eq!(report.not_included, ["The marks leave out 3 outdated machines."]);
}

#[tokio::test(start_paused = true)]
async fn marks_on_every_outdated_machine_still_keep_later_ones_out_of_the_resume_command() {
    let mut cockpit = open().await;
    cockpit.press("vjvny").await;
    let report = cockpit.report();
    assert_eq!(
        (report.total, report.resume.unwrap()),
        (4, format!("rollcage roll --resume {} --yes", report.roll))
    );
}

#[tokio::test(start_paused = true)]
async fn a_second_replica_that_the_roll_added_is_not_counted_as_missing() {
    let fleet = "{zones: 1, groups: [{name: a, size: 1, outdated: 1}], workloads: [{name: data/ledger, replicas: 1, minAvailable: 1}]}";
    let mut cockpit = Cockpit::on(Harness::new(fleet, json!({})), SessionKind::Live).await;
    cockpit.press("nyn").await;
    cockpit.rest().await;
    cockpit.press("xuy").await;
    while cockpit.app.approval().is_none_or(|it| it.stage != Stage::Replace) {
        cockpit.press("ny").await;
        cockpit.until_asked().await;
    }
    cockpit.wait(60).await;
    assert_eq!(cockpit.harness.writes("scale data/ledger").len(), 2);
    assert_eq!(cockpit.report().workloads[0].ready_before, 1);
    cockpit.press("n").await;
    cockpit.shows("✓ As many pods are Ready as before");
}

#[tokio::test(start_paused = true)]
async fn a_rolled_back_change_is_recorded_as_such_with_its_pin() {
    let mut cockpit = Cockpit::of("bad-image").await;
    cockpit.press("mmyny").await;
    cockpit.rest().await;
    cockpit.press("xry").await;
    cockpit.rest().await;
    cockpit.shows("The change is rolled back");
    let report = cockpit.report();
    assert_eq!((report.outcome, report.done, report.total), ("rolled back", 0, 4));
    assert!(
        matches!(&report.in_place[..], [pin] if pin.contains("v42") && pin.contains("back to template v43")),
        "{:?}",
        report.in_place
    );
    assert_eq!(report.changes[0].rolled_back_from.as_deref(), Some("template v43"));
}

#[tokio::test(start_paused = true)]
async fn the_record_says_what_changed_and_counts_a_pause_apart() {
    let mut cockpit = open().await;
    cockpit.press("mmyny").await;
    cockpit.until_stage(Stage::Drain).await;
    cockpit.press(" ").await;
    cockpit.wait(34).await;
    cockpit.press(" ").await;
    cockpit.rest().await;
    let report = cockpit.report();
    assert_eq!((report.idle.paused_seconds, report.ended), (35, Some(report.until)));
    let paused = report.machines[0].stages.iter().map(|it| it.idle.paused_seconds);
    assert_eq!(paused.collect::<Vec<_>>(), [0, 35, 0, 0]);
    let change = &report.changes[0];
    assert_eq!((&*change.after, change.done, change.total), ("template v2", 3, 3));
    assert!(change.before.starts_with("template v1, group wants v2 (image ami-"), "{change:?}");
}

#[tokio::test(start_paused = true)]
async fn only_an_azure_machine_has_a_vm_id_whichever_group_is_selected() {
    let fleet =
        "{groups: [{name: a, kind: uniform, size: 1}, {name: b, kind: karpenter, size: 1}]}";
    let cockpit = Cockpit::on(Harness::new(fleet, json!({})), SessionKind::Live).await;
    let has_vm_id = |name: &str| {
        let group = cockpit.app.snapshot.groups.iter().find(|it| it.name.as_ref() == name).unwrap();
        let machine = SelectableItem::Machine {
            group: group.name.clone(),
            instance: group.instances[0].id.clone(),
        };
        pages::of(&cockpit.app, &machine)
            .rows
            .iter()
            .any(|row| row.line.to_string().contains("vmId"))
    };
    assert_eq!(["a", "b"].map(has_vm_id), [true, false]);
}
