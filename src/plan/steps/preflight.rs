//! The `Preflight` step: checks that a pod can reach the Kubernetes API, and that there is a
//! default StorageClass.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{LeasedCluster, StepRun, step_run::Done};
use crate::{
    cloud::json::JsonFields,
    cluster::{Apply, ObjectKind, ObjectRef, Objects},
    fleet::{Fault, span},
    permit::Permit,
    plan::{
        Progress, Setup, Step, StepError, StepType,
        digest::digest,
        sending::{Sender, may_be_sent_again, permit_despite_stop},
    },
};

const POD: &str = "rollcage-preflight";
const IMAGE: &str = "curlimages/curl:8.11.1";
const TIMEOUT: SignedDuration = SignedDuration::from_mins(10);
const POLL: SignedDuration = SignedDuration::from_secs(1);
/// The pod needs no token, because even a refusal proves that the API server answered.
const PROBE: &str = r#"until curl -ks -m 2 https://kubernetes.default/api/v1/nodes | grep -q '"Status"'; do sleep 5; done"#;
const DEFAULT_CLASS_ANNOTATIONS: [&str; 2] = [
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
];

/// Includes the hashes of earlier Infra steps, because a change to the infrastructure may block
/// access to the API.
pub(super) fn hash(setup: &Setup, step: &Step) -> Result<String, StepError> {
    let log = setup.store.latest_of::<Progress>()?.unwrap_or_default();
    let earlier = setup.file.steps.iter().take_while(|other| other.id != step.id);
    let infras = earlier.filter(|other| other.id.kind == StepType::Infra);
    let hashes: Vec<_> = infras.map(|infra| log.state().status(&infra.id).hash).collect();
    Ok(digest(&json!([step.spec.image, step.spec.namespace, hashes]), &[]))
}

pub(super) async fn run(step_run: &StepRun<'_>, leased: &LeasedCluster) -> Result<Done, StepError> {
    let (spec, objects) = (&step_run.step.spec, &*leased.lease.clients.objects);
    let namespace = spec.namespace.clone().unwrap_or(leased.lease.clients.state_namespace.clone());
    let pod = ObjectRef {
        kind: ObjectKind::new("v1", "Pod"),
        namespace: Some(namespace),
        name: POD.to_owned(),
    };
    let timeout = spec.timeout.map_or(TIMEOUT, |timeout| timeout.0);

    let earlier = async || {
        let mut sender = Sender::new(step_run.context);
        sender.has_read();
        let found = remove(objects, &sender.permit(Some(&leased.lease.held_lease)), &pod).await?;
        Ok(found.map_or(Ok(()), |_| Err("it is still there".to_owned())))
    };
    wait(step_run, "an earlier preflight pod to be deleted", timeout, earlier).await?;
    step_run.log_progress(format!("starting {pod}, to call the API from inside the cluster"))?;
    let probed = async {
        start(step_run, leased, &pod, &manifest(spec.image.as_deref().unwrap_or(IMAGE), timeout))
            .await?;
        let completed = async || {
            Ok(objects
                .get(&pod)
                .await?
                .as_ref()
                .map_or(Err("the pod was deleted".to_owned()), verdict))
        };
        wait(step_run, "the API to answer a pod", timeout, completed).await
    };
    let probed = probed.await;
    // A pause delays deleting the preflight pod. After a stop, the pod is still deleted.
    let _ = step_run.context.wait_if_paused().await;
    let removed = remove(
        objects,
        &leased.lease.held_lease.limit(permit_despite_stop(step_run.context)),
        &pod,
    )
    .await;
    probed?;
    removed?;

    step_run.log_progress("the API answers from inside a pod")?;
    let default_class = async || {
        let classes = objects.all(&ObjectKind::new("storage.k8s.io/v1", "StorageClass")).await?;
        let is_default = |class: &&Value| {
            DEFAULT_CLASS_ANNOTATIONS
                .iter()
                .any(|key| class["metadata"]["annotations"][key] == "true")
        };
        let name = classes.iter().find(is_default).and_then(|class| class.text("/metadata/name"));
        Ok(name
            .map(String::from)
            .ok_or(format!("none has the annotation {}=true", DEFAULT_CLASS_ANNOTATIONS[0])))
    };
    let class = wait(step_run, "a default StorageClass", timeout, default_class).await?;
    Ok(format!("the API answers from a pod, and the default StorageClass is {class}").into())
}

async fn start(
    step_run: &StepRun<'_>,
    leased: &LeasedCluster,
    pod: &ObjectRef,
    body: &Value,
) -> Result<(), StepError> {
    let (mut sender, held_lease) = (Sender::new(step_run.context), Some(&leased.lease.held_lease));
    loop {
        sender.has_read();
        match leased
            .lease
            .clients
            .objects
            .apply(&sender.permit(held_lease), pod, body, Apply::default())
            .await
        {
            Err(fault) if may_be_sent_again(&fault) => sender.back_off(held_lease, fault).await?,
            reply => return Ok(reply?),
        }
    }
}

/// Deletes the pod if rollcage created it. Returns the pod if it existed.
async fn remove(
    objects: &dyn Objects,
    permit: &Permit,
    pod: &ObjectRef,
) -> Result<Option<Value>, Fault> {
    let live = objects.get(pod).await?;
    let is_ours =
        |live: &&Value| live["metadata"]["labels"]["app.kubernetes.io/managed-by"] == "rollcage";
    if let Some(uid) = live.as_ref().filter(is_ours).and_then(|live| live.text("/metadata/uid")) {
        objects.delete(permit, pod, uid).await?;
    }
    Ok(live)
}

fn verdict(pod: &Value) -> Result<(), String> {
    let waiting = pod.text("/status/containerStatuses/0/state/waiting/reason");
    let unplaced = pod.items("/status/conditions").iter().find_map(|each| each.text("/message"));
    match pod.text("/status/phase").unwrap_or("Pending") {
        "Succeeded" => Ok(()),
        "Running" if waiting.is_none() => {
            Err("the pod is running, but gets no answer from the API; check firewalls, network policies and DNS"
                .to_owned())
        }
        phase => Err(format!(
            "the pod is {phase}: {}",
            waiting.or(unplaced).unwrap_or("no reason is given")
        )),
    }
}

/// Calls `look` until it succeeds or the timeout has passed. Its inner error says why the step must
/// keep waiting. A transient fault is treated in the same way.
async fn wait<T, F: Future<Output = Result<Result<T, String>, Fault>>>(
    step_run: &StepRun<'_>,
    what: &str,
    timeout: SignedDuration,
    look: impl Fn() -> F,
) -> Result<T, StepError> {
    let clock = &step_run.context.setup.clock;
    let mut deadline: Timestamp = clock.now() + timeout;
    let waiting = format!("waiting for {what}");
    loop {
        // Time spent paused does not count.
        let before = clock.now();
        step_run.context.wait_if_paused().await?;
        deadline += clock.now().duration_since(before);
        let why = match look().await {
            Ok(Ok(found)) => {
                step_run.context.in_flight(&waiting, None);
                return Ok(found);
            }
            Ok(Err(why)) => why,
            Err(fault) if fault.kind.is_transient() => fault.to_string(),
            Err(fault) => return Err(fault.into()),
        };
        if clock.now() >= deadline {
            return Err(StepError::Failed(format!("waited {} for {what}: {why}", span(timeout))));
        }
        step_run.context.in_flight(&waiting, Some(&why));
        step_run.context.sleep(POLL.min(step_run.context.setup.poll_interval)).await?;
    }
}

/// The preflight pod. It meets the restricted Pod Security Standard, and has a deadline so that it
/// stops even if rollcage has died.
fn manifest(image: &str, timeout: SignedDuration) -> Value {
    let resources = json!({"cpu": "50m", "memory": "32Mi"});
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": POD, "labels": {"app.kubernetes.io/managed-by": "rollcage"}},
        "spec": {
            "restartPolicy": "OnFailure",
            "activeDeadlineSeconds": timeout.as_secs() + 60,
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
            "nodeSelector": {"kubernetes.io/os": "linux"},
            "tolerations": [{"key": "CriticalAddonsOnly", "operator": "Exists"}],
            "securityContext": {"runAsNonRoot": true, "runAsUser": 65534, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": "probe",
                "image": image,
                "command": ["sh", "-c", PROBE],
                "resources": {"requests": resources, "limits": resources},
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        },
    })
}
