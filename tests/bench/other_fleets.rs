//! Turns the Nodes of a `Crowd` into those of Azure scale sets, or of Karpenter NodePools.

use std::{
    process::{Command, Stdio},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use crate::lab::{
    Arm, Backend,
    arm::merge,
    crowd::{Crowd, node_object},
    eventually,
    karpenter::API,
    large_account::GROUP_SIZE,
};

/// A claim lists every instance type that Karpenter could have launched for it.
const INSTANCE_TYPES: usize = 200;

/// Registers each Node again, because a provider ID cannot be changed. Its pods stay.
async fn register_again(crowd: &Crowd, patches: Vec<Value>) {
    crowd.kube.send("DELETE", "api/v1/nodes", Value::Null).await.unwrap();
    let register = async |(number, patch)| {
        let mut node = node_object(number);
        merge(&mut node, &patch);
        crowd.kube.send("POST", "api/v1/nodes", node).await.unwrap();
    };
    stream::iter(patches.into_iter().enumerate()).for_each_concurrent(16, &register).await;
}

pub async fn scale_sets(crowd: &Crowd, nodes: usize) -> Arc<Arm> {
    let arm = Arm::start(crowd.home.path()).await;
    arm.page_size.store(100, Relaxed);
    for set in 0..nodes / GROUP_SIZE {
        arm.add_set(&format!("nodes-{set}"), GROUP_SIZE, json!({}));
    }
    arm.outdate().await;
    let hosts = arm.hosts().into_values();
    let patches = hosts.map(|host| json!({"spec": {"providerID": host.provider_id}}));
    register_again(crowd, patches.collect()).await;
    arm
}

/// Stores drifted NodeClaims as Karpenter would. Its controllers do not run, since they would compete for the
/// processor.
pub async fn node_pools(crowd: &Crowd, nodes: usize) {
    let kube = &crowd.kube;
    let mut installer = Command::new("lab-karpenter");
    installer.env_clear().env("PATH", std::env::var("PATH").unwrap());
    let mut installer =
        installer.current_dir(crowd.home.path()).stderr(Stdio::null()).spawn().unwrap();
    // It installs this CRD last.
    let classes = "apis/karpenter.test.sh/v1alpha1/testnodeclasses";
    eventually("the CRDs are served", async || {
        kube.send("GET", classes, Value::Null).await.is_ok()
    })
    .await;
    installer.kill().unwrap();
    installer.wait().unwrap();

    let class = json!({"group": "karpenter.test.sh", "kind": "TestNodeClass", "name": "lab"});
    let pool = |number: usize| format!("nodes-{}", number / GROUP_SIZE);
    for first in (0..nodes).step_by(GROUP_SIZE) {
        let spec = json!({"template": {"spec": {"nodeClassRef": class, "requirements": []}}});
        kube.create(json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": pool(first)}, "spec": spec})).await;
    }
    let types: Vec<_> = (0..INSTANCE_TYPES).map(|number| format!("m{number}.4xlarge")).collect();
    let requirements =
        json!([{"key": "node.kubernetes.io/instance-type", "operator": "In", "values": types}]);
    let conditions = ["Launched", "Registered", "Initialized", "Ready", "Drifted"].map(|name| {
        json!({"type": name, "status": "True", "reason": name, "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"})
    });
    let claim = async |number: usize| {
        let (name, id) = (format!("claim-{number}"), format!("lab://claim-{number}"));
        let (node, labels) = (node_object(number), json!({"karpenter.sh/nodepool": pool(number)}));
        let spec = json!({"nodeClassRef": class, "requirements": requirements});
        kube.create(json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": {"name": name, "labels": labels}, "spec": spec})).await;
        let status = json!({"providerID": id, "nodeName": node["metadata"]["name"], "capacity": node["status"]["capacity"], "conditions": conditions});
        kube.patch(&format!("{API}/nodeclaims/{name}/status"), json!({"status": status})).await;
        json!({"metadata": {"labels": labels}, "spec": {"providerID": id}})
    };
    register_again(crowd, stream::iter(0..nodes).map(&claim).buffered(16).collect().await).await;
}
