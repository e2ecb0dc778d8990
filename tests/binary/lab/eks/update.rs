//! The updates of the fake EKS. One of the version goes through EKS's four phases, with real evictions.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use super::{
    super::{
        CLUSTER,
        observer::{is_ready, movable_pods},
    },
    record::Eks,
};

const PAUSE: Duration = Duration::from_millis(200);
/// Each phase lasts at least this long, so that a test's polls see it.
const PHASE: Duration = Duration::from_millis(1500);
/// Twice the lab's one zone.
const SCALE_UP: usize = 2;

/// The error code, and the Node or machine that it is about.
type Failure = (&'static str, String);

struct Update<'a> {
    eks: &'a Eks,
    name: &'a str,
    force: bool,
}

fn end(eks: &Eks, number: usize, mut record: Value, result: Result<(), Failure>) {
    let (mut state, name) = (eks.state(), record["nodegroupName"].as_str().unwrap().to_owned());
    let update = &mut state.updates[number].1;
    update["status"] = if result.is_ok() { "Successful" } else { "Failed" }.into();
    if let Err((code, resource)) = result {
        update["errors"] = json!([{"errorCode": code, "errorMessage": "The deadline has passed", "resourceIds": [resource]}]);
        record = state.group(&name).take();
    }
    record["status"] = "ACTIVE".into();
    *state.group(&name) = record;
}

pub async fn resize(eks: Arc<Eks>, number: usize, record: Value, asked: Value) {
    tokio::time::sleep(PAUSE).await;
    let update =
        Update { eks: &eks, name: record["nodegroupName"].as_str().unwrap(), force: false };
    let members = update.members().await.len() as u64;
    // AWS does not say whether a change of a limit also applies the recorded size, so this assumes it may.
    let lowers = record["scalingConfig"]["desiredSize"].as_u64().is_some_and(|size| size < members);
    eks.moto
        .observer
        .lock()
        .unwrap()
        .check(!lowers, format!("{asked} makes EKS remove machines by count"));
    let sizes =
        [("minSize", "MinSize"), ("maxSize", "MaxSize"), ("desiredSize", "DesiredCapacity")];
    let given =
        sizes.iter().filter_map(|(key, name)| Some(format!("{name}={} ", asked[key].as_u64()?)));
    update.set(&given.collect::<String>()).await;
    end(&eks, number, record.clone(), Ok(()));
}

pub async fn replace_machines(eks: Arc<Eks>, number: usize, record: Value, force: bool) {
    let update = Update { eks: &eks, name: record["nodegroupName"].as_str().unwrap(), force };
    let result = update.run(&record).await;
    end(&eks, number, record.clone(), result);
}

impl Update<'_> {
    async fn members(&self) -> Vec<String> {
        self.eks.moto.groups().await[&format!("{}.{CLUSTER}", self.name)].members.clone()
    }

    async fn set(&self, sizes: &str) {
        self.eks
            .moto
            .call(
                "autoscaling",
                &format!(
                    "Action=UpdateAutoScalingGroup AutoScalingGroupName={}.{CLUSTER} {sizes}",
                    self.name
                ),
            )
            .await;
    }

    async fn run(&self, record: &Value) -> Result<(), Failure> {
        let (eks, sizes) = (self.eks, &record["scalingConfig"]);
        tokio::time::sleep(PHASE).await;
        let history = eks.state().history[self.name].clone();
        let spec =
            |record: &Value| ["releaseVersion", "launchTemplate"].map(|key| record[key].clone());
        let is_new = spec(history.last().unwrap()) != spec(record);
        if is_new {
            eks.state().history.get_mut(self.name).unwrap().push(record.clone());
            eks.moto.publish_for(self.name).await;
        }
        let is_old =
            |id: &String| (eks.moto.version_of(id) as usize) < history.len() + usize::from(is_new);
        let old: Vec<_> = self.members().await.into_iter().filter(is_old).collect();

        let size = sizes["desiredSize"].as_u64().unwrap() as usize;
        let mut desired = self.members().await.len().max(size + SCALE_UP.min(old.len()));
        self.set(&format!("MaxSize={} DesiredCapacity={desired}", desired.max(1))).await;
        tokio::time::sleep(PHASE).await;
        self.await_nodes().await?;
        for id in &old {
            self.cordon(id).await;
        }

        for (id, left) in old.iter().zip((0..old.len()).rev()) {
            self.drain(id).await?;
            let shrinks = desired - size > left;
            desired -= usize::from(shrinks);
            eks.moto.call("autoscaling", &format!("Action=TerminateInstanceInAutoScalingGroup InstanceId={id} ShouldDecrementDesiredCapacity={shrinks}")).await;
            self.await_nodes().await?;
        }

        tokio::time::sleep(PHASE).await;
        self.set(&format!("MaxSize={}", sizes["maxSize"])).await;
        Ok(())
    }

    async fn await_nodes(&self) -> Result<(), Failure> {
        let began = Instant::now();
        for id in self.members().await {
            let (kube, path) = (self.eks.kube.get().unwrap(), format!("api/v1/nodes/node-{id}"));
            while !kube.send("GET", &path, Value::Null).await.is_ok_and(|node| is_ready(&node)) {
                if began.elapsed() > self.eks.state().deadline {
                    return Err(("NodeCreationFailure", id));
                }
                tokio::time::sleep(PAUSE).await;
            }
        }
        Ok(())
    }

    async fn cordon(&self, id: &str) {
        self.eks
            .kube
            .get()
            .unwrap()
            .patch(&format!("api/v1/nodes/node-{id}"), json!({"spec": {"unschedulable": true}}))
            .await;
    }

    async fn drain(&self, id: &str) -> Result<(), Failure> {
        while self.eks.state().is_stalled {
            tokio::time::sleep(PAUSE).await;
        }
        let (kube, node, began) =
            (self.eks.kube.get().unwrap(), format!("node-{id}"), Instant::now());
        while !movable_pods(kube, &node).await.is_empty() {
            if began.elapsed() > self.eks.state().deadline {
                return if self.force { Ok(()) } else { Err(("PodEvictionFailure", node)) };
            }
            kube.evict_all(&node).await;
            tokio::time::sleep(PAUSE).await;
        }
        Ok(())
    }
}
