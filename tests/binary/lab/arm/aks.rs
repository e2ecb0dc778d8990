//! A fake AKS cluster. It drains Nodes through the real Eviction API when it upgrades a pool.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::{Arm, Call, RESOURCE_GROUP, Reply, SUBSCRIPTION, server::not_found};

const NODE_RESOURCE_GROUP: &str = "MC_Lab-RG_lab-aks_westeurope";
const OLD_IMAGE: &str = "AKSUbuntu-2404-202601.01.0";
const NEW_IMAGE: &str = "AKSUbuntu-2404-202602.01.0";

fn set_of(pool: &str) -> String {
    format!("aks-{pool}-12345678-vmss")
}

impl Arm {
    /// Adds a pool with Kubernetes 1.33.5 and an old node image. The control plane runs 1.34.1.
    pub fn add_pool(&self, name: &str, size: usize) {
        let tags = json!({"KubernetesCluster": null, "kops.k8s.io_instancegroup": null, "k8s.io_role_node": null, "aks-managed-poolName": name});
        self.add_set(&set_of(name), size, json!({"tags": tags}));
        let mut state = self.state();
        let set = state.set(&set_of(name));
        set.resource_group = NODE_RESOURCE_GROUP.to_owned();
        set.vms.iter_mut().for_each(|vm| {
            (vm.kubelet, vm.node_image) = ("1.33.5".to_owned(), Some(OLD_IMAGE.to_owned()))
        });
        state.pools.push(json!({"name": name, "properties": {
            "count": size, "orchestratorVersion": "1.33", "currentOrchestratorVersion": "1.33.5", "nodeImageVersion": OLD_IMAGE,
            "provisioningState": "Succeeded", "upgradeSettings": {"maxSurge": "10%"}, "settingOfTheFuture": true,
        }}));
    }

    /// Adds a pool of the type `VirtualMachines`, which has no scale set.
    pub fn add_pool_without_set(&self, name: &str, size: usize) {
        self.add_pool(name, size);
        let mut state = self.state();
        let set = state.set(&set_of(name));
        set.patch(&json!({"properties": {"orchestrationMode": "Flexible"}}));
        set.is_listed = false;
        state.pools.last_mut().unwrap()["properties"]["type"] = "VirtualMachines".into();
    }

    pub(super) fn aks(self: &Arc<Self>, call: &Call, place: Option<&str>, path: &[&str]) -> Reply {
        let id = format!(
            "/subscriptions/{SUBSCRIPTION}/resourcegroups/{RESOURCE_GROUP}/providers/Microsoft.ContainerService/managedClusters/lab-aks"
        );
        let cluster = json!({"id": id, "name": "lab-aks", "location": "westeurope", "properties": {
            "kubernetesVersion": "1.34", "currentKubernetesVersion": "1.34.1", "nodeResourceGroup": NODE_RESOURCE_GROUP.to_lowercase(),
        }});
        let mut state = self.state();
        let exists = !state.pools.is_empty()
            && place.is_none_or(|place| place.eq_ignore_ascii_case(RESOURCE_GROUP));
        let (name, rest) = match path {
            ["managedclusters"] => {
                return Reply::List(exists.then_some(cluster).into_iter().collect());
            }
            [_, "lab-aks"] => return Reply::Json(cluster),
            [_, "lab-aks", "agentpools"] => return Reply::List(state.pools.clone()),
            [_, "lab-aks", "agentpools", name, rest @ ..] => (*name, rest),
            _ => return not_found(),
        };
        let Some(index) = state.pools.iter().position(|pool| pool["name"] == name) else {
            return not_found();
        };
        let (running, pool) = (state.running_on(&set_of(name)), state.pools[index].clone());
        let version = match (&*call.method, rest, running) {
            ("GET", [], _) => return Reply::Json(pool),
            ("GET", _, _) => {
                let newer = |version: &&str| {
                    *version > pool["properties"]["currentOrchestratorVersion"].as_str().unwrap()
                };
                let upgrades: Vec<_> = ["1.33.6", "1.34.1"]
                    .into_iter()
                    .filter(newer)
                    .map(|each| json!({"kubernetesVersion": each}))
                    .collect();
                return Reply::Json(
                    json!({"properties": {"latestNodeImageVersion": NEW_IMAGE, "upgrades": upgrades}}),
                );
            }
            ("POST", ["abort"], Some(number)) => {
                state.pools[index]["properties"]["provisioningState"] = "Canceled".into();
                state.end(
                    number,
                    "Canceled",
                    json!({"code": "OperationCanceled", "message": "The operation was aborted."}),
                );
                return Reply::Json(Value::Null);
            }
            (_, _, Some(_)) => {
                let why = "Not allowed, because there is an in progress operation on the pool.";
                return Reply::Error(409, "OperationNotAllowed", why.to_owned());
            }
            (_, ["abort"], None) => {
                return Reply::Error(409, "OperationNotAllowed", "Nothing to abort.".to_owned());
            }
            ("PUT", [], None)
                if call.body["properties"]["enableAutoScaling"]
                    != pool["properties"]["enableAutoScaling"] =>
            {
                let wanted = call.body.clone();
                state.pools[index]["properties"]["provisioningState"] = "Updating".into();
                return Reply::Operation(state.begin(
                    &set_of(name),
                    Some(Box::new(move |state| state.pools[index] = wanted)),
                ));
            }
            ("PUT", [], None) => {
                let whole = call.body["properties"]["settingOfTheFuture"] == true;
                // Older API versions leave out the sizes of a `VirtualMachines` pool.
                let is_new_enough = pool["properties"]["type"] != "VirtualMachines"
                    || call.query["api-version"].as_str() >= "2025-04-01";
                state.observer.check(
                    whole && is_new_enough,
                    "the pool was sent back without one of its settings",
                );
                call.body["properties"]["orchestratorVersion"].clone()
            }
            _ => pool["properties"]["currentOrchestratorVersion"].clone(),
        };
        let properties = &mut state.pools[index]["properties"];
        (properties["provisioningState"], properties["orchestratorVersion"]) =
            ("Upgrading".into(), version.clone());
        let number = state.begin(&set_of(name), None);
        tokio::spawn(self.clone().upgrade(
            index,
            set_of(name),
            number,
            version.as_str().unwrap().to_owned(),
        ));
        Reply::Operation(number)
    }

    async fn upgrade(self: Arc<Self>, pool: usize, set: String, number: usize, version: String) {
        let kube = self.kube.get().unwrap();
        let is_aborted = || self.state().running_on(&set) != Some(number);
        let size = self.state().set(&set).vms.len();
        for index in 0..size {
            let node = {
                let mut state = self.state();
                let set = state.set(&set);
                set.node_name(&set.vms[index])
            };
            let path = format!("api/v1/nodes/{node}");
            kube.patch(&path, json!({"spec": {"unschedulable": true}})).await;
            while !is_aborted() && !kube.evict_all(&node).await {
                tokio::time::sleep(Duration::from_millis(300)).await;
            }
            if !is_aborted() {
                let mut state = self.state();
                let image = format!("{NEW_IMAGE}{}", state.security_patch);
                let vm = &mut state.set(&set).vms[index];
                (vm.boots, vm.kubelet, vm.node_image) =
                    (vm.boots + 1, version.clone(), Some(image));
            }
            tokio::time::sleep(Duration::from_millis(1200)).await;
            kube.patch(&path, json!({"spec": {"unschedulable": null}})).await;
            if is_aborted() || self.state().next_failure.is_some() {
                break;
            }
        }
        if is_aborted() {
            return;
        }
        // As in real AKS, a pool reports the new version even if its upgrade failed halfway.
        let mut state = self.state();
        let (status, error) = state.next_failure.take().unwrap_or(("Succeeded", Value::Null));
        let claim = json!({"provisioningState": status, "currentOrchestratorVersion": version, "nodeImageVersion": NEW_IMAGE});
        super::compute::merge(&mut state.pools[pool]["properties"], &claim);
        state.end(number, status, error);
    }
}
