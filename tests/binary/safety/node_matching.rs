//! A machine whose Node cannot be found by its provider ID may still have pods.

use serde_json::json;

use super::{NOTHING, terminations};
use crate::lab::{Arm, BRISK, Backend, Lab};

/// A group of old machines on which no kubelet has started yet.
async fn before_boot(size: u32) -> (Lab, Vec<String>) {
    let lab = Lab::empty().await;
    lab.cloud.kubelets.start_only_on(Vec::new());
    lab.cloud.add_group("nodes", "node", size, &[]).await;
    let machines = lab.machines();
    (lab, machines)
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn nodes_with_a_foreign_missing_or_upper_case_provider_id_are_found_by_address_and_drained() {
    let (lab, old) = before_boot(4).await;
    lab.cloud.kubelets.script(move |hosts| {
        for (name, host) in hosts {
            match old.iter().position(|id| *id == host.machine) {
                Some(0) => host.provider_id = format!("k3s://{name}"),
                Some(1) => host.provider_id = host.provider_id.to_uppercase(),
                Some(2) => host.provider_id.clear(),
                _ => {}
            }
        }
    });
    lab.populate(4).await;
    let roll = lab.roll("driver", "").run().await;
    lab.cloud.assert_no_breach();
    roll.expect(0, &[]);
    lab.assert_rolled().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_node_with_a_foreign_provider_id_is_found_by_its_host_name_and_drained() {
    let lab = Lab::<Arm>::start().await;
    lab.cloud.kubelets.start_only_on(Vec::new());
    lab.cloud.add_set("Nodes", 2, json!({}));
    let foreign = lab.machines().remove(0);
    lab.cloud.kubelets.script(move |hosts| {
        for (name, host) in hosts.iter_mut().filter(|(_, host)| host.machine == foreign) {
            host.provider_id = format!("k3s://{name}");
        }
    });
    lab.populate(2).await;
    let roll = lab.roll("driver", "").run().await;
    lab.cloud.state().observer.assert_no_breach();
    roll.expect(0, &[]);
    lab.assert_rolled().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_machine_that_never_joined_is_replaced_only_once_every_node_has_a_known_machine() {
    let (lab, old) = before_boot(3).await;
    let usual_name = lab.cloud.node_of(&old[0]).unwrap();
    let address = lab.cloud.hosts()[&usual_name].address.clone().unwrap();
    lab.cloud.kubelets.script(move |hosts| {
        if let Some(mut host) = hosts.remove(&usual_name) {
            (host.provider_id, host.address) = ("k3s://stranger".to_owned(), None);
            hosts.insert("stranger".to_owned(), host);
        }
        hosts.values_mut().filter(|host| host.machine == old[1]).for_each(|host| host.boot = None);
    });
    lab.populate(2).await;
    lab.cloud.expect_to_shrink();
    let held = lab.roll("driver", "--max-surge=0 --validation-timeout=3s").run().await;
    assert_eq!(terminations(&*lab.cloud), NOTHING, "{}", held.stdout);
    held.expect(3, &["stranger"]);

    let status = json!({"status": {"addresses": [{"type": "InternalIP", "address": address}]}});
    lab.kube.patch("api/v1/nodes/stranger/status", status).await;
    lab.roll("driver", "--max-surge=0 --validation-timeout=1m").run().await.expect(0, &[]);
    lab.assert_rolled().await;
}

/// The machines may be Nodes of another cluster and full of pods, so none may be terminated.
async fn assert_nothing_is_terminated_through_an_empty_cluster(command: &str) {
    let (lab, _) = before_boot(2).await;
    lab.cloud.publish().await;
    let command = format!("{command} --yes {BRISK} --region=eu-west-1 --validation-timeout=3s");
    let finished = lab.rollcage("driver", &command).run().await;
    assert_eq!(terminations(&*lab.cloud), NOTHING, "{finished:?}");
    // Accept either a refusal or a hold.
    let code = finished.code.filter(|code| matches!(code, 1 | 2)).unwrap_or(3);
    finished.expect(code, &["--context"]);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_roll_with_no_surge_terminates_nothing_when_the_context_has_no_nodes() {
    assert_nothing_is_terminated_through_an_empty_cluster("roll --max-surge=0").await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn deleting_a_group_terminates_nothing_when_the_context_has_no_nodes() {
    assert_nothing_is_terminated_through_an_empty_cluster("delete group nodes").await;
}
