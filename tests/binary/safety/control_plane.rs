//! The control plane keeps its quorum.

use serde_json::json;

use super::{NOTHING, terminations};
use crate::lab::{Arm, Backend, Lab, eventually, quiet_spell};

const LABEL: &str = "node-role.kubernetes.io/control-plane";
const NO_ROLE_TAG: [&str; 3] =
    ["Tags.member.3.Key=", "Tags.member.3.Value=", "Tags.member.3.PropagateAtLaunch="];

/// A lab in which the Nodes of the group `servers` look as kubeadm makes them.
async fn with_labelled_servers() -> Lab {
    let lab = Lab::empty().await;
    lab.cloud.kubelets.script(|hosts| {
        for host in hosts.values_mut().filter(|host| host.group.starts_with("servers")) {
            host.labels.insert(LABEL.to_owned(), String::new());
        }
    });
    // DaemonSets replace the static pods, which the lab cannot run.
    for name in ["kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
        let labels = json!({"component": name});
        let pod =
            json!({"nodeSelector": {LABEL: ""}, "containers": [{"name": "c", "image": "none"}]});
        let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
        lab.kube.create(json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": name, "namespace": "kube-system"}, "spec": spec})).await;
    }
    lab
}

async fn await_static_pods(lab: &Lab) {
    let path = "namespaces/kube-system/pods?fieldSelector=status.phase%3DRunning";
    eventually("the control plane's pods run", async || lab.kube.list(path).await.len() == 9).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn an_untagged_group_of_control_plane_nodes_goes_first_and_one_at_a_time_with_no_surge() {
    let lab = with_labelled_servers().await;
    // If the groups were sorted by name, the workers would be rolled first.
    lab.cloud.add_group("agents", "node", 1, &NO_ROLE_TAG).await;
    let worker = lab.machines().remove(0);
    lab.cloud.add_group("servers", "node", 3, &NO_ROLE_TAG).await;
    await_static_pods(&lab).await;
    lab.populate(4).await;
    lab.cloud.observer.lock().unwrap().unavailable = 1;

    let roll = lab.roll("driver", "--max-unavailable=2").run().await;
    let mut resizes = lab.cloud.writes();
    resizes.retain(|write| write.contains("AutoScalingGroupName=servers"));
    let place_of_worker = terminations(&*lab.cloud).iter().position(|each| each.contains(&worker));
    assert_eq!((place_of_worker, resizes), (Some(3), Vec::new()), "{roll:?}");
    roll.expect(0, &[]);
    lab.assert_rolled().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn no_member_is_taken_while_a_control_plane_node_has_lost_its_machine() {
    let lab = with_labelled_servers().await;
    lab.cloud.add_group("servers", "master", 3, &["MinSize=1"]).await;
    await_static_pods(&lab).await;
    lab.cloud.publish().await;

    let (node, host) = lab.cloud.hosts().pop_first().unwrap();
    let not_ready = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    lab.kube.patch(&format!("api/v1/nodes/{node}/status"), not_ready).await;
    // Keep the Node, as if no cloud controller were running to delete it.
    lab.cloud.kubelets.script(move |hosts| drop(hosts.insert(node.clone(), Default::default())));
    let scale_in = format!(
        "Action=TerminateInstanceInAutoScalingGroup InstanceId={} ShouldDecrementDesiredCapacity=true",
        host.machine
    );
    lab.cloud.call("autoscaling", &scale_in).await;

    let held = lab.roll("driver", "--validation-timeout=3s").run().await;
    assert_eq!(lab.disruptions().await, NOTHING, "{}", held.stdout);
    held.expect(3, &[]);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn no_second_member_is_taken_after_someone_deletes_one_during_the_roll() {
    let lab = Lab::<Arm>::start().await;
    let tags = json!({"k8s.io_role_node": null, "k8s.io_role_master": "1"});
    lab.cloud.add_set("servers", 3, json!({"tags": tags}));
    lab.await_ready_nodes(3).await;
    lab.cloud.outdate().await;
    let old = lab.machines();

    // Stop the first replacement from joining, so that the roll cannot start its second machine.
    lab.cloud.kubelets.start_only_on(old.clone());
    let mut roll = lab.roll("driver", "--validation-timeout=15s").start();
    eventually("the first replacement runs", async || {
        let vms = lab.cloud.state().set("servers").vms.clone();
        vms.iter().any(|vm| !vm.is_down && !old.contains(&vm.vm_id)) || roll.has_exited()
    })
    .await;
    quiet_spell().await;
    let (node, lost) =
        lab.cloud.hosts().into_iter().find(|(_, host)| old.contains(&host.machine)).unwrap();
    lab.cloud.state().set("servers").vms.retain(|vm| vm.vm_id != lost.machine);
    lab.kube.send("DELETE", &format!("api/v1/nodes/{node}"), json!({})).await.unwrap();
    let before = lab.disruptions().await;
    assert_eq!(before.len(), 1, "{}", roll.output());
    lab.cloud.kubelets.reset();
    lab.await_ready_nodes(2).await;

    let held = roll.finish().await;
    assert_eq!(lab.disruptions().await, before, "{}", held.stdout);
    held.expect(3, &[]);
}
