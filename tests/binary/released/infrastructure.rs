//! Tests that the IDs read from the clouds, and the names written to the clouds and the cluster,
//! are the same as in the first release.

use std::{fs, path::Path};

use regex::Regex;
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    FIXTURES,
    compare::{assert_same_keys, events},
    fixture,
};
use crate::lab::{
    Arm, BRISK, Backend, CLUSTER, Lab, Rollcage,
    arm::{RESOURCE_GROUP, SUBSCRIPTION, TOKEN},
};

const LEASE: &str = "apis/coordination.k8s.io/v1/namespaces/rollcage/leases/rollcage";
/// The keys that a resumed roll compares with its journal, and the enum keys next to them.
const IDENTITY: [&str; 12] = [
    "event",
    "cluster",
    "cloud",
    "region",
    "id",
    "name",
    "cloudName",
    "instance",
    "spec",
    "role",
    "kind",
    "status",
];

/// Replaces the lab's random VM IDs with fixed ones.
fn fix_vm_ids(arm: &Arm) {
    for (vm, number) in arm.state().sets.iter_mut().flat_map(|set| &mut set.vms).zip(1..) {
        vm.vm_id = format!("ABCDEF{number:02}-AAAA-4000-8000-000000000000");
    }
}

/// Returns `value` with the lab's random AWS IDs and the roll's ID replaced by fixed ones.
fn with_fixed_ids(value: &Value) -> Value {
    let random = Regex::new(r"\b(i|lt)-[0-9a-f]{8,}|\d{8}-\d{6}").unwrap();
    serde_json::from_str(&random.replace_all(&value.to_string(), "${1}-ID")).unwrap()
}

fn without_cluster(arm: &Arm, home: &Path, arguments: &str) -> Rollcage {
    let place = format!("--subscription={SUBSCRIPTION} --resource-group={RESOURCE_GROUP}");
    arm.rollcage(home, &format!("{arguments} -o json --cloudonly {place} {BRISK}"))
}

#[tokio::test]
async fn scale_sets_keep_their_ids_and_specs() {
    let home = TempDir::new().unwrap();
    let arm = Arm::start(home.path()).await;
    let profile = json!({"properties": {"virtualMachineProfile": {
        "storageProfile": {"imageReference": {"version": "latest"}},
        "osProfile": {"adminUsername": "Core"},
        "extensionProfile": {"extensions": [{"name": "health"}]},
        "securityProfile": {"encryptionAtHost": true},
    }}});
    let flexible = json!({"properties": {"orchestrationMode": "Flexible", "upgradePolicy": null}});
    arm.add_set("Nodes", 1, profile);
    arm.add_set("Flex", 1, flexible);
    fix_vm_ids(&arm);
    arm.outdate().await;
    let preview = without_cluster(&arm, home.path(), &format!("roll {CLUSTER}")).run().await;
    assert_same_keys("azure-preview", &preview.expect(0, &[]).json(), &IDENTITY);
}

#[tokio::test]
async fn aks_pools_keep_their_ids_and_specs() {
    let home = TempDir::new().unwrap();
    let arm = Arm::start(home.path()).await;
    arm.add_pool("user", 1);
    fix_vm_ids(&arm);
    let preview = without_cluster(&arm, home.path(), "roll lab-aks").run().await;
    let exact = [&IDENTITY[..], &["pool", "upgrade", "managedBy"]].concat();
    assert_same_keys("aks-preview", &preview.expect(0, &[]).json(), &exact);
}

/// The next run compares these tags with the scale set's, and patches or rolls the set if they
/// differ.
#[tokio::test]
async fn a_declared_scale_set_keeps_its_tags_and_their_digests() {
    let home = TempDir::new().unwrap();
    let arm = Arm::start(home.path()).await;
    let run = format!("plan run {FIXTURES}/plan/scale-set.yaml --yes --name=prod");
    let stdout = without_cluster(&arm, home.path(), &run).run().await.expect(0, &[]).stdout;
    let created = arm.state().set("batch").resource.clone();
    assert_same_keys("scale-set", &created, &["tags", "forceUpdateTag"]);
    let lines = events(&stdout, &["step_proposed", "step_ready", "plan_finished"]);
    assert_same_keys("plan-run", &lines, &["event", "plan", "step", "action", "hash"]);
}

/// Computes the ID by which the first release recognises a lease taken from this state directory.
fn seat_of(folder: &Path) -> String {
    let file = folder.join("seat").canonicalize().unwrap();
    let place = format!("{:?}{file:?}", gethostname::gethostname());
    let token = fs::read_to_string(&file).unwrap();
    format!("{}-{:08x}", token.trim(), crc32fast::hash(place.as_bytes()))
}

/// The parts of an object that rollcage writes.
fn written(object: &Value) -> Value {
    let metadata = &object["metadata"];
    json!({
        "name": metadata["name"], "labels": metadata["labels"],
        "annotations": metadata["annotations"], "spec": object["spec"], "data": object["data"],
    })
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_roll_on_aws_keeps_its_output_its_node_changes_and_the_names_of_its_objects() {
    let lab = Lab::outdated(1).await;
    let output = async |user: &str, command: &str, code: i32| {
        let finished = lab.rollcage(user, &format!("{command} -o json")).run().await;
        with_fixed_ids(&finished.expect(code, &[]).json())
    };
    assert_same_keys("aws-status", &output("watcher", "status", 0).await, &IDENTITY);
    assert_same_keys("aws-preview", &output("watcher", "roll", 0).await, &IDENTITY);
    let spec = lab.home.path().join("kops.yaml");
    fs::write(
        &spec,
        "{apiVersion: kops.k8s.io/v1alpha2, kind: InstanceGroup, metadata: {name: gone}}",
    )
    .unwrap();
    let failed = output("watcher", &format!("validate --kops-spec={}", spec.display()), 1).await;
    assert_same_keys("aws-validate", &failed, &["type", "name", "instanceGroup", "role", "status"]);
    assert_same_keys("aws-snapshot", &output("watcher", "snapshot", 0).await, &IDENTITY);
    assert_same_keys("no-roll", &output("watcher", "pause", 0).await, &["event"]);

    lab.set_budget(4).await;
    let mut roll = lab.roll("driver", "-o json --forecast=false --surge-method=detach").start();
    roll.wait_for(r#""event":"pods_listed""#).await;
    assert_same_keys("pause", &output("watcher", "pause", 0).await, &["event"]);
    lab.roll("partner", "").run().await.expect(4, &[]);

    let nodes: Vec<_> = lab.kube.list("nodes").await.iter().map(written).collect();
    let exact = ["taints", "unschedulable", "annotations"];
    assert_same_keys("nodes", &json!(nodes), &exact);
    let writes = lab.cloud.writes();
    let is_tagged = |write: &String| write.contains("Key=kops.k8s.io/detached-from-asg");
    assert!(writes.iter().any(is_tagged), "{writes:?}");

    let lease = written(&lab.kube.get(LEASE).await);
    assert_same_keys("lease", &lease, &["labels", "holderIdentity", "leaseDurationSeconds"]);
    let folder = lab.state_dir("driver").join("aws.eu-west-1.lab.example.com");
    assert_eq!(lease["annotations"]["rollcage/seat"], seat_of(&folder));
    let id = events(&roll.output(), &["started"])[0]["roll"].as_str().unwrap().to_owned();
    assert!(folder.join(format!("{id}.jsonl")).exists());
    for name in ["rollcage-inbox".to_owned(), format!("rollcage-roll-{id}-00000")] {
        let map = lab.kube.get(&format!("api/v1/namespaces/rollcage/configmaps/{name}")).await;
        assert_eq!(map["metadata"]["labels"]["app.kubernetes.io/managed-by"], "rollcage");
    }

    assert_same_keys("resume", &output("watcher", "resume", 0).await, &["event"]);
    roll.signal(Signal::TERM);
    roll.finish().await.expect(3, &[]);
    assert_same_keys("abort-preview", &output("watcher", "abort", 0).await, &["event"]);
    let exact = ["severity", "kind", "verdict"];
    assert_same_keys("aws-check", &output("watcher", "check", 1).await, &exact);
}

/// In the fixture, the first release was killed after it sent the Deployment and before the reply
/// came.
#[tokio::test]
#[ignore = "needs the lab"]
async fn an_unfinished_plan_is_resumed_without_repeating_a_step_or_a_deployment() {
    let lab = Lab::<Arm>::start().await;
    lab.cloud.add_set("nodes", 1, json!({}));
    fix_vm_ids(&lab.cloud);
    lab.add_workloads(1).await;
    lab.cloud.begin_observing();
    let run = format!("plan run {FIXTURES}/unfinished-plan/plan.yaml --yes -o json {BRISK}");

    let folder = lab.state_dir("admin").join("plan.fleet");
    fs::create_dir_all(&folder).unwrap();
    for file in fs::read_dir(format!("{FIXTURES}/unfinished-plan/plan.fleet")).unwrap() {
        let file = file.unwrap();
        fs::copy(file.path(), folder.join(file.file_name())).unwrap();
    }
    for line in fixture("unfinished-plan/cluster.jsonl").lines() {
        lab.kube.create(serde_json::from_str(line).unwrap()).await;
    }
    // The lease belongs to the killed process, so it can be taken without --take-over.
    let holder = json!({
        "rollcage/host": gethostname::gethostname().to_str(), "rollcage/seat": seat_of(&folder),
    });
    lab.kube.patch(LEASE, json!({"metadata": {"annotations": holder}})).await;
    let sent: Value = serde_json::from_str(&fixture("unfinished-plan/deployment.json")).unwrap();
    let url = format!("{}{}", lab.cloud.origin, sent["path"].as_str().unwrap());
    let request = reqwest::Client::builder().no_proxy().build().unwrap().put(url);
    let reply = request.bearer_auth(TOKEN).json(&sent["body"]).send().await.unwrap();
    reply.error_for_status().unwrap();

    let stdout = lab.rollcage("admin", &run).run().await.expect(0, &[]).stdout;
    let steps = |event| {
        let lines = events(&stdout, &[event]);
        let steps = lines.as_array().unwrap().iter().map(|line| &line["step"]);
        json!(steps.map(|step| [&step["type"], &step["name"]]).collect::<Vec<_>>())
    };
    assert_eq!(steps("step_skipped"), json!([["Addons", "before"]]));
    assert_eq!(steps("step_ready"), json!([["Deployment", null], ["Addons", "after"]]));
    let writes = lab.cloud.writes();
    assert_eq!(writes.iter().filter(|write| write.starts_with("PUT")).count(), 1, "{writes:?}");
    lab.assert_rolled().await;
    assert!(lab.state_dir("admin").join("azure.westeurope.lab.example.com").is_dir());

    let mut maps = lab.kube.list("namespaces/rollcage/configmaps").await;
    maps.retain(|map| map["data"]["step"].is_string());
    let copies = maps.iter().map(|map| {
        let step: Value = serde_json::from_str(map["data"]["step"].as_str().unwrap()).unwrap();
        json!({"name": map["metadata"]["name"], "labels": map["metadata"]["labels"], "step": step})
    });
    let exact = ["name", "labels", "format", "owner", "applied", "launches", "state", "hash"];
    assert_same_keys("step-copies", &copies.collect(), &exact);
    let added = lab.kube.get("api/v1/namespaces/default/configmaps/after").await;
    assert_same_keys("addon", &added["metadata"], &["annotations", "manager"]);
}
