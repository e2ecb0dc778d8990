//! One new machine must show that it can do an old machine's work before the roll replaces more.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use serde_json::{Value, json};

use super::{NOTHING, terminations};
use crate::lab::{Backend, Lab, Reply, eventually, quiet_spell, workloads::App, xml_values};

/// Three machines that are up to date. They have no pods, so that no PDB slows the roll down.
async fn current_machines() -> Lab {
    let lab = Lab::empty().await;
    lab.cloud.add_group("nodes", "node", 3, &[]).await;
    lab.await_ready_nodes(3).await;
    lab.cloud.arm().await;
    lab
}

async fn assert_one_machine_goes_alone(lab: &Lab, flags: &str) {
    lab.cloud.kubelets.start_only_on(lab.machines());
    let mut roll =
        lab.roll("driver", &format!("{flags} --max-surge=0 --max-unavailable=3")).start();
    eventually("a machine goes", async || {
        !terminations(&*lab.cloud).is_empty() || roll.has_exited()
    })
    .await;
    quiet_spell().await;
    let (gone, nodes) = (terminations(&*lab.cloud), lab.kube.list("nodes").await);
    let in_service = nodes.iter().filter(|node| node["spec"]["unschedulable"] != true).count();
    assert_eq!((gone.len(), in_service), (1, 2), "{}", roll.output());

    lab.cloud.kubelets.reset();
    roll.finish().await.expect(0, &[]);
    lab.cloud.assert_every_machine_replaced_once();
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_forced_roll_takes_one_machine_until_its_replacement_has_validated() {
    assert_one_machine_goes_alone(&current_machines().await, "--force").await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_roll_of_annotated_nodes_takes_one_machine_until_its_replacement_has_validated() {
    let lab = current_machines().await;
    for node in lab.cloud.hosts().keys() {
        let annotation = json!({"metadata": {"annotations": {"kops.k8s.io/needs-update": ""}}});
        lab.kube.patch(&format!("api/v1/nodes/{node}"), annotation).await;
    }
    assert_one_machine_goes_alone(&lab, "").await;
}

/// Two outdated machines, whose Nodes register with the patch `old`. Their replacements register
/// with the patch `new`.
async fn nodes_that_differ(old: Value, new: Value) -> Lab {
    let lab = Lab::empty().await;
    lab.cloud.kubelets.start_only_on(Vec::new());
    lab.cloud.add_group("nodes", "node", 2, &[]).await;
    let first = lab.machines();
    lab.cloud.kubelets.script(move |hosts| {
        for host in hosts.values_mut() {
            host.patch = Some(if first.contains(&host.machine) { &old } else { &new }.clone());
        }
    });
    lab.populate(2).await;
    lab
}

/// Adds one pod on each old Node. The other old Node has room for that pod, so only the canary
/// check can stop the drain.
async fn add_pods_that_need(lab: &Lab, spec: Value) {
    let nodes: Vec<_> = lab.cloud.hosts().into_keys().collect();
    App::new("needy", 2).template(json!({"spec": spec})).start_on(&lab.kube, &nodes).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn nothing_is_drained_until_the_new_node_loses_a_taint_that_the_old_ones_lack() {
    let key = "efs.csi.aws.com/agent-not-ready";
    let tainted = json!({"spec": {"taints": [{"key": key, "effect": "NoExecute"}]}});
    let lab = nodes_that_differ(json!({}), tainted).await;
    lab.assert_canary_fails(3, key).await;

    let mut roll = lab.roll("driver", "--validation-timeout=1m").start();
    roll.wait_for(key).await;
    assert_eq!(lab.disruptions().await, NOTHING);
    lab.cloud.kubelets.reset();
    let nodes = lab.kube.list("nodes").await;
    let canary = nodes.iter().find(|node| node["spec"]["taints"][0]["key"] == key).unwrap();
    let path = format!("api/v1/nodes/{}", canary["metadata"]["name"].as_str().unwrap());
    lab.kube.patch(&path, json!({"spec": {"taints": null}})).await;
    roll.finish().await.expect(0, &[]);
    lab.assert_rolled().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn nothing_is_drained_while_the_new_node_lacks_a_label_that_pods_select() {
    let labels = json!({"example.com/disk": "ssd"});
    let lab = nodes_that_differ(json!({"metadata": {"labels": labels}}), json!({})).await;
    add_pods_that_need(&lab, json!({"nodeSelector": labels})).await;
    lab.assert_canary_fails(3, "example.com/disk").await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn nothing_is_drained_while_the_new_node_lacks_an_extended_resource_that_pods_request() {
    let gpus = |count: &str| json!({"example.com/gpu": count});
    let offer = json!({"status": {"capacity": gpus("2"), "allocatable": gpus("2")}});
    let lab = nodes_that_differ(offer, json!({})).await;
    let container = json!({"name": "c", "image": "none", "resources": {"limits": gpus("1")}});
    add_pods_that_need(&lab, json!({"containers": [container]})).await;
    lab.assert_canary_fails(3, "example.com/gpu").await;
}

fn target_health(targets: impl Iterator<Item = (String, bool)>) -> Reply {
    let members: String = targets
        .map(|(id, is_healthy)| {
            let state = if is_healthy { "healthy" } else { "unhealthy" };
            format!("<member><Target><Id>{id}</Id><Port>80</Port></Target><TargetHealth><State>{state}</State></TargetHealth></member>")
        })
        .collect();
    Reply::Body(format!(
        "<DescribeTargetHealthResponse><DescribeTargetHealthResult><TargetHealthDescriptions>{members}</TargetHealthDescriptions></DescribeTargetHealthResult></DescribeTargetHealthResponse>"
    ))
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn nothing_is_drained_until_the_new_machine_is_healthy_wherever_all_the_old_ones_were() {
    let lab = Lab::empty().await;
    let vpc = xml_values(&lab.cloud.call("ec2", "Action=DescribeVpcs").await, "vpcId").remove(0);
    let mut balancers = Vec::new();
    for (name, number) in ["open", "firewalled", "local"].into_iter().zip(1..) {
        let query =
            format!("Action=CreateTargetGroup Name={name} Protocol=TCP Port=80 VpcId={vpc}");
        let created = lab.cloud.call("elasticloadbalancing", &query).await;
        let arn = xml_values(&created, "TargetGroupArn").remove(0);
        balancers.push(format!("TargetGroupARNs.member.{number}={arn}"));
    }
    let balancers: Vec<_> = balancers.iter().map(String::as_str).collect();
    lab.cloud.add_group("nodes", "node", 2, &balancers).await;
    lab.populate(2).await;

    let (old, cloud) = (lab.machines(), Arc::downgrade(&lab.cloud));
    let firewall = Arc::new(AtomicBool::new(true));
    let (blocks_new_machines, mut deregistered) = (firewall.clone(), Vec::new());
    lab.cloud.script(move |call| {
        let name = call.get("TargetGroupArn").and_then(|arn| arn.split('/').nth(1));
        let name = name.unwrap_or_default().to_owned();
        if call.action() == "DeregisterTargets" {
            deregistered.push((name.clone(), call.get("Targets.member.1.Id").unwrap().to_owned()));
        }
        if call.action() != "DescribeTargetHealth" {
            return Reply::Pass;
        }
        let is_healthy = |id: &String| match name.as_str() {
            "firewalled" => old.contains(id) || !blocks_new_machines.load(Ordering::SeqCst),
            // As with `externalTrafficPolicy: Local`, when the pod runs in another group.
            "local" => false,
            _ => true,
        };
        let running = cloud.upgrade().unwrap().running().into_keys();
        let registered = running.filter(|id| !deregistered.contains(&(name.clone(), id.clone())));
        target_health(registered.map(|id| (id.clone(), is_healthy(&id))))
    });
    lab.assert_canary_fails(3, "firewalled").await;

    firewall.store(false, Ordering::SeqCst);
    lab.roll("driver", "--validation-timeout=1m").run().await.expect(0, &[]);
    lab.assert_rolled().await;
}
