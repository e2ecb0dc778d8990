//! One `plan run` process in the plan search. It reaches the demo's world through a faulty link,
//! and checks each change as it is sent.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard},
};

use async_trait::async_trait;
use serde_json::Value;
use tokio::sync::watch;

use crate::{
    cluster::{Apply, ObjectKind, ObjectRef, Objects},
    driver,
    fleet::Fault,
    permit::Permit,
    plan::{
        ClusterClients, Environment, Listener, OtherInputs, SavedPlan, Snapshot, StepError,
        StepType, TerraformInputs, TerraformRunner, WorkingDirectory, tests::ChangedDemo,
    },
    sim::tests::{dimension::Dimension, fault_injection::FaultyPorts, link::Request},
};

/// What the people in the search have really done. The process's own state is not trusted for this.
#[derive(Default)]
pub struct Approvals {
    /// The driver has chosen Auto mode, which approves every step.
    pub is_auto: bool,
    pub by_driver: BTreeSet<StepType>,
    pub by_partner: BTreeSet<StepType>,
    pub needs_partner: bool,
}

#[derive(Clone)]
pub struct Process {
    pub ports: Arc<FaultyPorts>,
    pub roll: driver::Setup,
    pub demo: Arc<dyn Environment>,
    pub objects: Arc<dyn Objects>,
    pub approvals: Arc<Mutex<Approvals>>,
    /// Set once the plan has started.
    pub snapshots: Arc<Mutex<Option<watch::Receiver<Snapshot>>>>,
    /// A Terraform apply that began under the lease holds a weak reference to this.
    pub applying: Arc<()>,
}

impl Process {
    pub fn approvals(&self) -> MutexGuard<'_, Approvals> {
        self.approvals.lock().unwrap()
    }

    pub fn breach(&self, what: &str) {
        let (link, who) = (&self.ports.link, &self.roll.driver_settings.driver);
        link.invariants().breaches.push(format!("{} {who}: {what}", link.now()));
    }

    fn check_lease(&self, what: &str) {
        let holder = self.ports.link.core.state().lease.clone().and_then(|lease| lease.holder);
        if holder.is_none_or(|holder| holder.person != self.roll.driver_settings.driver) {
            self.breach(&format!("{what} without the lease"));
        }
    }

    /// `only_adds` changes need no second approval.
    fn check_change(&self, step: StepType, only_adds: bool) {
        let snapshots = self.snapshots.lock().unwrap().clone().unwrap();
        let (approvals, now) = (self.approvals(), snapshots.borrow());
        if now.is_paused() || now.stopping.is_some() {
            self.breach(&format!("{step} made a change after a pause or a stop"));
        }
        if !approvals.is_auto && !approvals.by_driver.contains(&step) {
            self.breach(&format!("{step} made a change that the driver had not approved"));
        }
        if approvals.needs_partner && !only_adds && !approvals.by_partner.contains(&step) {
            self.breach(&format!("{step} made a change with no second approval"));
        }
    }

    async fn write(
        &self,
        permit: &Permit,
        object: &ObjectRef,
        call: impl Future<Output = Result<(), Fault>>,
    ) -> Result<(), Fault> {
        let leave = || {
            Permit::before_sending()?;
            self.check_lease(&format!("wrote {object}"));
            // The preflight's pod is not an approved change, and is deleted even after a stop.
            if !object.kind.is("", "Pod") {
                self.check_change(StepType::Addons, !object.kind.is("apps", "Deployment"));
            }
            Ok(Request { may_be_late: false, land: |_: &mut _, _: &mut _, _: &mut _| Ok(()) })
        };
        permit.cover(self.ports.link.write(1.0, leave)).await?;
        call.await?;
        match self.ports.link.draws_fault(1.0) {
            true => Err(Fault::new(crate::fleet::FaultKind::LostReply, "injected")),
            false => Ok(()),
        }
    }

    /// The faulty link has checked the real permit, so the demo's objects get one that always holds.
    fn open_permit(&self) -> Permit {
        Permit::new(self.roll.clock.clone(), jiff::Timestamp::MAX)
    }
}

impl ChangedDemo for Process {
    fn demo(&self) -> &dyn Environment {
        &*self.demo
    }

    fn clients(&self, demo: ClusterClients) -> ClusterClients {
        ClusterClients { cluster: self.ports.clone(), objects: Arc::new(self.clone()), ..demo }
    }

    fn terraform(&self) -> Option<Arc<dyn TerraformRunner>> {
        Some(Arc::new(self.clone()))
    }

    fn roll_setup(&self) -> Option<driver::Setup> {
        Some(self.roll.clone())
    }
}

#[async_trait]
impl TerraformRunner for Process {
    fn is_busy(&self) -> Result<bool, StepError> {
        Ok(false)
    }

    fn other_inputs(&self, job: &TerraformInputs<'_>) -> Result<OtherInputs, StepError> {
        self.demo.terraform_runner(None)?.other_inputs(job)
    }

    async fn init(
        &self,
        job: &TerraformInputs<'_>,
        listener: &dyn Listener,
    ) -> Result<Box<dyn WorkingDirectory>, StepError> {
        let demo = self.demo.terraform_runner(None)?.init(job, listener).await?;
        Ok(Box::new(Directory { process: self.clone(), demo }))
    }
}

struct Directory {
    process: Process,
    demo: Box<dyn WorkingDirectory>,
}

#[async_trait]
impl WorkingDirectory for Directory {
    async fn plan(
        &self,
        job: &TerraformInputs<'_>,
        listener: &dyn Listener,
    ) -> Result<SavedPlan, StepError> {
        self.demo.plan(job, listener).await
    }

    async fn apply(
        &self,
        job: &TerraformInputs<'_>,
        plan: &SavedPlan,
        listener: &dyn Listener,
    ) -> Result<(), StepError> {
        self.process.ports.link.awake().await;
        // Terraform may run without a lease if the cluster does not answer in time.
        let link = &self.process.ports.link;
        let was_slow = link.invariants().log.dimensions.contains(&Dimension::SlowCall);
        let leases = self.process.snapshots.lock().unwrap().as_ref().unwrap().borrow().leases;
        if leases > 0 || !was_slow {
            self.process.check_lease("started Terraform");
        }
        // The last resource in the demo's Terraform plan is a deletion.
        self.process.check_change(StepType::Infra, false);
        let _applying = (leases > 0).then(|| Arc::downgrade(&self.process.applying));
        self.demo.apply(job, plan, listener).await
    }

    async fn outputs(
        &self,
        job: &TerraformInputs<'_>,
        listener: &dyn Listener,
    ) -> Result<Value, StepError> {
        self.demo.outputs(job, listener).await
    }
}

#[async_trait]
impl Objects for Process {
    fn server(&self) -> String {
        self.objects.server()
    }

    async fn is_namespaced(&self, kind: &ObjectKind) -> Result<Option<bool>, Fault> {
        self.objects.is_namespaced(kind).await
    }

    async fn get(&self, object: &ObjectRef) -> Result<Option<Value>, Fault> {
        self.ports.link.read(self.objects.get(object)).await
    }

    async fn all(&self, kind: &ObjectKind) -> Result<Vec<Value>, Fault> {
        self.ports.link.read(self.objects.all(kind)).await
    }

    async fn dry_run(&self, object: &ObjectRef, body: &Value, how: Apply) -> Result<Value, Fault> {
        self.ports.link.read(self.objects.dry_run(object, body, how)).await
    }

    async fn apply(
        &self,
        permit: &Permit,
        object: &ObjectRef,
        body: &Value,
        how: Apply,
    ) -> Result<(), Fault> {
        self.write(permit, object, self.objects.apply(&self.open_permit(), object, body, how)).await
    }

    async fn dry_run_patch(&self, object: &ObjectRef, patch: &Value) -> Result<Value, Fault> {
        self.objects.dry_run_patch(object, patch).await
    }

    async fn patch(&self, permit: &Permit, object: &ObjectRef, patch: &Value) -> Result<(), Fault> {
        self.write(permit, object, self.objects.patch(&self.open_permit(), object, patch)).await
    }

    async fn delete(&self, permit: &Permit, object: &ObjectRef, uid: &str) -> Result<(), Fault> {
        self.write(permit, object, self.objects.delete(&self.open_permit(), object, uid)).await
    }
}
