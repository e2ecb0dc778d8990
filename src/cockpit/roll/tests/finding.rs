//! Tests of the table of Nodes, the filter, and a pod's pages.

use serde_json::json;

use super::{Cockpit, screens::keep};
use crate::{cockpit::roll::app::SessionKind, sim::tests::Harness};

const FLEET: &str = "{zones: 1, groups: [{name: apps, size: 3, outdated: 3}, {name: batch, size: 2, machineType: g5.xlarge}], workloads: [{name: data/ledger, kind: StatefulSet, replicas: 1, groups: [batch], requests: {cpu: 1500m, memory: 2Gi}}, {name: jobs/batch-runner, replicas: 3, groups: [apps]}]}";

async fn open() -> Cockpit {
    Cockpit::on(Harness::new(FLEET, json!({})), SessionKind::Live).await
}

impl Cockpit {
    /// The Nodes that pass this filter, in all groups.
    async fn find(&mut self, text: &str) -> Vec<String> {
        self.press(&format!("\x1b/{text}\r")).await;
        self.app
            .machines_of(None)
            .iter()
            .map(|(_, each)| each.node.clone().unwrap().to_string())
            .collect()
    }
}

#[tokio::test(start_paused = true)]
async fn the_filter_finds_pods_workloads_types_versions_addresses_labels_and_cordons() {
    let mut cockpit = open().await;
    let (all, ledger) = (cockpit.find("").await, vec![cockpit.harness.node_of("ledger-0")]);
    for text in ["ledger-0", "LEDGER", "data/ledger", "statefulset/ledger", "pod/ledger-0", "data"]
    {
        assert_eq!(cockpit.find(text).await, ledger, "{text}");
        cockpit.shows("pod data/ledger-0");
    }
    assert_eq!(cockpit.find("!ledger").await.len(), 4);
    assert_eq!(cockpit.find("g5.").await, all[3..]);
    assert_eq!(cockpit.find("group=batch").await, all[3..]);
    let first = cockpit.app.snapshot.groups[0].instances[0].clone();
    assert_eq!(cockpit.find(&first.private_ip.unwrap()).await, all[..1]);
    assert_eq!(cockpit.find(&first.kubelet_version.unwrap()).await, all[..3]);

    assert_eq!(cockpit.find("cordoned").await, [""; 0]);
    cockpit.shows("No match for /cordoned.");
    cockpit.find(&all[1]).await;
    cockpit.press("\tXy").await;
    assert_eq!(cockpit.find("cordoned").await, all[1..2]);
}

#[tokio::test(start_paused = true)]
async fn a_groups_name_selects_that_group_although_pods_elsewhere_have_it_too() {
    let mut cockpit = open().await;
    assert_eq!(cockpit.find("batch").await.len(), 5);
    cockpit.press("v").await;
    let batch = cockpit.app.snapshot.groups[1].instances.iter().map(|each| each.id.clone());
    assert_eq!(cockpit.app.snapshot.choice.marked, batch.collect::<Vec<_>>());
}

#[tokio::test(start_paused = true)]
async fn the_page_of_a_group_lists_only_the_machines_that_match() {
    let mut cockpit = open().await;
    let last = cockpit.app.snapshot.groups[0].instances[2].id.clone();
    cockpit.press(&format!("/{}\r\r\r", &last.name()[4..10])).await;
    cockpit.shows(&format!("Machine {last}"));
}

#[tokio::test(start_paused = true)]
async fn all_nodes_are_one_table_with_what_their_pods_request() {
    let mut cockpit = open().await;
    cockpit.press("AOOOOOOOg").await;
    cockpit.shows("All Nodes · 5 machines · by CPU");
    let screen = cockpit.screen(160, 45);
    let row = screen.lines().find(|line| line.contains('▸')).unwrap();
    for cell in
        [&cockpit.harness.node_of("ledger-0"), "Ready", "batch", "1.5/4", "2.0/16Gi", "g5.xlarge"]
    {
        assert!(row.contains(cell), "no {cell} in {row}");
    }
    keep("all-nodes", &cockpit.app);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_was_found_is_one_key_from_its_log_and_its_yaml() {
    let mut cockpit = open().await;
    cockpit.press("L").await;
    cockpit.shows("Select a pod first");
    cockpit.press("/ledger\rL").await;
    cockpit.wait(200).await;
    cockpit.shows("Log of data/ledger-0 · app · following");
    let last_line = |cockpit: &Cockpit| {
        cockpit.screen(80, 24).lines().rfind(|it| it.contains("healthz")).unwrap().to_owned()
    };
    let before = last_line(&cockpit);
    cockpit.wait(10).await;
    assert_ne!(last_line(&cockpit), before, "the log is not followed");
    cockpit.press("k").await;
    let held = last_line(&cockpit);
    cockpit.wait(10).await;
    assert_eq!(last_line(&cockpit), held, "the log moves while it is scrolled");
    cockpit.press("P").await;
    cockpit.shows("has not restarted");
    cockpit.press("Y").await;
    cockpit.shows("name: ledger-0");
    cockpit.press("\x1b\t\r\r").await;
    cockpit.shows("app  ✓ Running");
}

#[tokio::test(start_paused = true)]
async fn a_log_keeps_its_lines_when_the_pod_is_created_again() {
    let mut cockpit = open().await;
    let former = cockpit.harness.node_of("ledger-0");
    cockpit.press("mmy/ledger\r\tD").await;
    cockpit.wait(5).await;
    cockpit.press("yL").await;
    cockpit.wait(600).await;
    assert_ne!(cockpit.harness.node_of("ledger-0"), former, "{}", cockpit.screen(100, 30));
    cockpit.press("g").await;
    let screen = cockpit.screen(100, 50);
    let (before, after) =
        screen.split_once("has started again").unwrap_or_else(|| panic!("{screen}"));
    assert!(before.contains("SIGTERM") && after.contains("healthz"), "{screen}");
}
