//! The environment of a plan in the demo: its files, a scripted Terraform, and stored objects.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{Sim, scenario::Maintenance, store::MemoryStore};
use crate::{
    clock::Clock,
    cloud::{CloudSettings, Resources, json::JsonFields},
    cluster::{Apply, ObjectKind, ObjectRef, Objects},
    driver,
    fleet::{Fault, FaultKind},
    hooks::HookEnvironment,
    journal::JournalStore,
    permit::Permit,
    plan::{
        ClusterClients, ClusterSpec, Environment, Listener, OtherInputs, PlanFile, Report,
        SavedPlan, Source, StepError, TerraformInputs, TerraformRunner, Tree, WorkingDirectory,
    },
    roll::{DriverSettings, Scope},
    yaml::FileError,
};

const CALL: SignedDuration = SignedDuration::from_secs(3);
const RESOURCE: SignedDuration = SignedDuration::from_secs(20);
const PROBE: SignedDuration = SignedDuration::from_secs(20);
const WITHOUT_NAMESPACE: [&str; 5] =
    ["Namespace", "StorageClass", "CustomResourceDefinition", "ClusterRole", "ClusterRoleBinding"];

pub struct DemoPlan {
    pub file: PlanFile,
    pub environment: Arc<dyn Environment>,
    pub store: Arc<dyn JournalStore>,
    pub clock: Clock,
}

#[derive(Clone)]
struct DemoEnvironment {
    roll: driver::Setup,
    maintenance: Arc<Mutex<Maintenance>>,
}

impl Sim {
    /// `None` if the scenario has no plan.
    pub fn demo_plan(
        &self,
        scope: &Scope,
        driver_settings: &DriverSettings,
    ) -> Result<Option<DemoPlan>, FileError> {
        let Some(maintenance) = self.core.state().scenario.maintenance.clone() else {
            return Ok(None);
        };
        let file = PlanFile::parse("the scenario's plan", &maintenance.plan)?;
        let roll = self.setup(
            scope.clone(),
            DriverSettings { driver: "operator".into(), ..driver_settings.clone() },
        );
        let environment =
            Arc::new(DemoEnvironment { roll, maintenance: Arc::new(Mutex::new(maintenance)) });
        Ok(Some(DemoPlan {
            file,
            environment,
            store: Arc::new(MemoryStore::new("plan".to_owned())),
            clock: self.core.clock.clone(),
        }))
    }
}

impl DemoEnvironment {
    fn state(&self) -> MutexGuard<'_, Maintenance> {
        self.maintenance.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn lacks<T>(what: &str) -> Result<T, StepError> {
    Err(StepError::Invalid(format!("the demo has no {what}")))
}

#[async_trait]
impl Environment for DemoEnvironment {
    async fn read(&self, source: &Source, _: Option<&str>) -> Result<Tree, StepError> {
        let Source::Paths(roots) = source else { return lacks("git") };
        let state = self.state();
        let files = state.files.iter().filter_map(|(path, text)| {
            let inner = roots.iter().find_map(|root| path.strip_prefix(root).ok())?;
            Some((inner.display().to_string(), text.clone().into_bytes()))
        });
        Ok(Tree { files: files.collect(), commit: None })
    }

    async fn vault_secret(&self, _: &ClusterSpec, _: &str) -> Result<String, StepError> {
        lacks("Key Vault")
    }

    fn terraform_runner(&self, _: Option<&str>) -> Result<Arc<dyn TerraformRunner>, StepError> {
        Ok(Arc::new(self.clone()))
    }

    fn command_lock(&self) -> Result<PathBuf, StepError> {
        lacks("programs to run")
    }

    fn facts_of(&self, _: &ClusterSpec) -> HookEnvironment {
        HookEnvironment::new()
    }

    fn kubeconfig_of(&self, cluster: &str) -> PathBuf {
        cluster.into()
    }

    fn is_named(&self, _: &ClusterSpec) -> bool {
        true
    }

    async fn cluster(&self, _: &ClusterSpec) -> Result<ClusterClients, StepError> {
        let Some(cluster) = self.roll.cluster.clone() else {
            return lacks("cluster with --cloudonly");
        };
        Ok(ClusterClients {
            cluster,
            objects: Arc::new(self.clone()),
            state_namespace: "kube-system".to_owned(),
            context: self.roll.location.context.clone(),
        })
    }

    async fn roll(&self, _: &ClusterSpec) -> Result<driver::Setup, StepError> {
        Ok(self.roll.clone())
    }

    fn target(&self, _: &ClusterSpec) -> CloudSettings {
        CloudSettings::default()
    }

    async fn azure(&self, _: &ClusterSpec, _: &[String]) -> Result<Arc<dyn Resources>, StepError> {
        lacks("Azure Resource Manager")
    }
}

#[async_trait]
impl TerraformRunner for DemoEnvironment {
    fn is_busy(&self) -> Result<bool, StepError> {
        Ok(false)
    }

    fn other_inputs(&self, _: &TerraformInputs<'_>) -> Result<OtherInputs, StepError> {
        Ok(OtherInputs::default())
    }

    async fn init(
        &self,
        _: &TerraformInputs<'_>,
        listener: &dyn Listener,
    ) -> Result<Box<dyn WorkingDirectory>, StepError> {
        listener.handle_report(Report::Said("tofu init".to_owned()));
        self.roll.clock.sleep(CALL).await;
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl WorkingDirectory for DemoEnvironment {
    async fn plan(
        &self,
        _: &TerraformInputs<'_>,
        listener: &dyn Listener,
    ) -> Result<SavedPlan, StepError> {
        listener.handle_report(Report::Said("planning".to_owned()));
        self.roll.clock.sleep(CALL * 3).await;
        let json =
            json!({"format_version": "1.2", "resource_changes": self.state().resource_changes});
        Ok(SavedPlan { file: PathBuf::new(), json })
    }

    async fn apply(
        &self,
        _: &TerraformInputs<'_>,
        _: &SavedPlan,
        listener: &dyn Listener,
    ) -> Result<(), StepError> {
        let due = self.state().resource_changes.clone();
        for resource in due {
            let [address, action] = ["/address", "/change/actions/0"]
                .map(|key| resource.text(key).unwrap_or_default().to_owned());
            listener.handle_report(Report::Began {
                address: address.clone(),
                action: format!("{action} begins"),
            });
            tokio::select! {
                () = self.roll.clock.sleep(RESOURCE) => self.state().resource_changes.retain(|each| *each != resource),
                reason = listener.stopped() => return Err(StepError::Stopped(reason)),
            }
            listener.handle_report(Report::Ended {
                address,
                news: format!("{action} done in {}s", RESOURCE.as_secs()),
                changed: true,
            });
        }
        Ok(())
    }

    async fn outputs(&self, _: &TerraformInputs<'_>, _: &dyn Listener) -> Result<Value, StepError> {
        Ok(Value::Null)
    }
}

/// Only the adoption of an object from another field manager needs a patch.
fn no_field_managers() -> Fault {
    let why = "the demo has no field managers; take `managedFields` out of its objects";
    Fault::new(FaultKind::Rejected, why)
}

fn is_same_object(stored: &Value, object: &ObjectRef) -> bool {
    stored["kind"] == object.kind.kind
        && stored["metadata"]["name"] == object.name
        && stored.text("/metadata/namespace") == object.namespace.as_deref()
}

#[async_trait]
impl Objects for DemoEnvironment {
    fn server(&self) -> String {
        self.roll.location.cluster.to_string()
    }

    async fn is_namespaced(&self, kind: &ObjectKind) -> Result<Option<bool>, Fault> {
        Ok(Some(!WITHOUT_NAMESPACE.contains(&&*kind.kind)))
    }

    async fn get(&self, object: &ObjectRef) -> Result<Option<Value>, Fault> {
        let mut found =
            self.state().objects.iter().find(|stored| is_same_object(stored, object)).cloned();
        if let Some(pod) = found.as_mut().filter(|_| object.kind.is("", "Pod")) {
            let started =
                pod.text("/status/startTime").and_then(|time| time.parse::<Timestamp>().ok());
            let is_done = started.is_none_or(|at| self.roll.clock.now() > at + PROBE);
            let starting = json!({"phase": "Pending", "containerStatuses": [{"state": {"waiting": {"reason": "ContainerCreating"}}}]});
            pod["status"] = if is_done { json!({"phase": "Succeeded"}) } else { starting };
        }
        Ok(found)
    }

    async fn all(&self, kind: &ObjectKind) -> Result<Vec<Value>, Fault> {
        Ok(self
            .state()
            .objects
            .iter()
            .filter(|stored| stored["kind"] == kind.kind)
            .cloned()
            .collect())
    }

    async fn dry_run(&self, _: &ObjectRef, body: &Value, _: Apply) -> Result<Value, Fault> {
        Ok(body.clone())
    }

    async fn apply(
        &self,
        permit: &Permit,
        object: &ObjectRef,
        body: &Value,
        _: Apply,
    ) -> Result<(), Fault> {
        let call = async {
            Permit::before_sending()?;
            self.roll.clock.sleep(CALL).await;
            let mut stored = body.clone();
            if object.kind.is("", "Pod") {
                stored["status"] = json!({"startTime": self.roll.clock.now()});
                stored["metadata"]["uid"] = object.to_string().into();
            }
            stored["metadata"]["namespace"] = json!(object.namespace);
            let mut state = self.state();
            state.objects.retain(|other| !is_same_object(other, object));
            state.objects.push(stored);
            Ok(())
        };
        permit.cover(call).await
    }

    async fn dry_run_patch(&self, _: &ObjectRef, _: &Value) -> Result<Value, Fault> {
        Err(no_field_managers())
    }

    async fn patch(&self, _: &Permit, _: &ObjectRef, _: &Value) -> Result<(), Fault> {
        Err(no_field_managers())
    }

    async fn delete(&self, permit: &Permit, object: &ObjectRef, _: &str) -> Result<(), Fault> {
        let call = async {
            Permit::before_sending()?;
            self.state().objects.retain(|stored| !is_same_object(stored, object));
            Ok(())
        };
        permit.cover(call).await
    }
}
