//! What all step types share: their inputs, their turn at a cluster, and proposing changes.

mod addons;
mod adoption;
pub mod autoscalers;
pub mod azure;
pub mod command;
mod consent;
mod infra;
mod kubeconfigs;
mod manifests;
mod preflight;
pub mod roll;
pub mod state_location;

use std::sync::Arc;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    Attempt, ClusterClients, Event, Setup, Source, Step, StepError, StepType, Tree,
    changes::Redaction,
    context::PlanContext,
    copy::ClusterCopy,
    file::merged,
    runner,
    secrets::{Secrets, is_reference},
    step::Presence,
};
use crate::{
    driver::{HeldLease, LeasedWork},
    fleet::{UpdateCriteria, span},
    journal::Lock,
    roll::WRITE_SHOWS_WITHIN,
};

/// A step's sources read, and its secrets filled in.
pub struct Inputs {
    pub hash: String,
    pub secrets: Secrets,
    tree: Tree,
    /// Null when none are given. For a step on Azure, what is sent there.
    values: Value,
    git_token: Option<String>,
    manifests: Vec<manifests::Manifest>,
    /// What a Deployment asks of the machines.
    criteria: UpdateCriteria,
}

/// What a step that is Ready has to say.
#[derive(Default)]
struct Done {
    message: String,
    /// In place of the hash that it began with.
    hash: Option<String>,
    serves: Vec<String>,
}

impl From<String> for Done {
    fn from(message: String) -> Self {
        Self { message, ..Self::default() }
    }
}

pub fn digest(settings: &Value, files: &[(String, Vec<u8>)]) -> String {
    let mut settings = settings.clone();
    settings.sort_all_objects();
    let mut hasher = Sha256::new_with_prefix(settings.to_string());
    for (name, content) in files {
        hasher.update(format!("\0{name}\0{}\0", content.len()));
        hasher.update(content);
    }
    format!("{:x}", hasher.finalize())[..16].to_owned()
}

pub fn destroys(step: &Step) -> bool {
    step.id.kind == StepType::Destroy || step.spec.state == Some(Presence::Absent)
}

impl Inputs {
    pub async fn gather(setup: &Setup, step: &Step) -> Result<Self, StepError> {
        let mut secrets = Secrets::default();
        match Self::read(setup, step, &mut secrets).await {
            Ok(inputs) => Ok(Self { secrets, ..inputs }),
            Err(step_error) => {
                Err(step_error
                    .map(|why| format!("{}: {}: {}", step.place, step.id, secrets.hide(why))))
            }
        }
    }

    async fn read(setup: &Setup, step: &Step, secrets: &mut Secrets) -> Result<Self, StepError> {
        let (spec, environment) = (&step.spec, &*setup.environment);
        let shared = step.cluster.values.clone().filter(|_| spec.kind == StepType::Addons);
        let mut values =
            json!(merged(shared, spec.values.clone()).filter(|values| !values.is_empty()));
        secrets.fill(&mut values, environment, &step.cluster).await?;
        let mut token = match &spec.source {
            Some(Source::Git(git)) => git.token.clone().unwrap_or_default(),
            _ => Value::Null,
        };
        if !token.is_null() && !is_reference(&token) {
            return Err(StepError::Invalid(
                "give `token` by reference, as {fromEnv: NAME}".to_owned(),
            ));
        }
        secrets.fill(&mut token, environment, &step.cluster).await?;
        let git_token = token.as_str().map(String::from);
        let tree = match &spec.source {
            Some(source) => environment.read(source, git_token.as_deref()).await?,
            None => Tree::default(),
        };
        let (mut manifests, mut criteria) = (Vec::new(), UpdateCriteria::default());
        let hash = match spec.kind {
            StepType::Infra | StepType::Destroy => infra::check(setup, step, &tree, &values)?,
            StepType::Addons => {
                manifests = manifests::read(&tree, &values, secrets)?;
                let bodies: Vec<_> = manifests.iter().map(|each| &each.body).collect();
                digest(&json!([bodies, spec.namespace]), &[])
            }
            StepType::Deployment => {
                let deployment = azure::template::read(setup, step, secrets).await?;
                values = deployment.properties;
                criteria = deployment.criteria;
                deployment.hash
            }
            StepType::ScaleSet => {
                values = azure::model::declare(setup, step, secrets).await?;
                digest(&json!([values, spec.capacity]), &[])
            }
            StepType::Command => command::hash(setup, step).await?,
            StepType::Preflight => preflight::hash(setup, step)?,
            StepType::Roll | StepType::AksPool => roll::hash(step),
        };
        Ok(Self { hash, secrets: Secrets::default(), tree, values, git_token, manifests, criteria })
    }
}

/// One attempt at one step.
pub struct StepRun<'a> {
    context: &'a Arc<PlanContext>,
    step: &'a Step,
    inputs: Inputs,
}

/// A cluster whose lease is held.
struct LeasedCluster {
    clients: ClusterClients,
    held_lease: HeldLease,
    copy: ClusterCopy,
    _lock: Option<Lock>,
}

pub async fn run(context: &Arc<PlanContext>, step: &Step, inputs: Inputs) -> Result<(), StepError> {
    let step_run = StepRun { context, step, inputs };
    match step.id.kind {
        StepType::Infra | StepType::Destroy => {
            step_run.run_without_lease(infra::run(&step_run)).await
        }
        StepType::Roll | StepType::AksPool => {
            step_run.run_without_lease(roll::run(&step_run)).await
        }
        StepType::Preflight | StepType::Addons => step_run.leased().await,
        StepType::Deployment => azure::deployment::run(&step_run).await,
        StepType::ScaleSet => azure::scale_set::run(&step_run).await,
        StepType::Command => command::run(&step_run).await,
    }
}

impl StepRun<'_> {
    fn begin(&self) -> Result<(), StepError> {
        self.context.record(Event::StepBegan {
            step: self.step.id.clone(),
            has_secrets: !self.inputs.secrets.is_empty(),
        })
    }

    fn finish(&self, done: Result<Done, StepError>) -> Result<(), StepError> {
        let step = self.step.id.clone();
        match done {
            Ok(Done { message, hash, serves }) => {
                self.context.snapshot.send_modify(|snapshot| snapshot.in_flight.clear());
                let (hash, message) =
                    (hash.unwrap_or(self.inputs.hash.clone()), self.context.hide(&message));
                self.context.record(Event::StepReady { step, hash, message, serves })
            }
            Err(step_error) => {
                runner::record_failure(self.context, &step, &step_error).and(Err(step_error))
            }
        }
    }

    async fn run_without_lease(
        &self,
        work: impl Future<Output = Result<Done, StepError>>,
    ) -> Result<(), StepError> {
        self.begin()?;
        self.finish(work.await)
    }

    /// A roll holds the lease from a state folder of its own. If that folder is ours and its lock
    /// is free, the roll's process is dead, and we may sit there in its place.
    async fn seat_of_dead_roll(
        &self,
        clients: &ClusterClients,
        own: &str,
    ) -> Option<(String, Lock)> {
        let setup = &self.context.setup;
        let holder = clients
            .cluster
            .lease()
            .await
            .ok()??
            .holder
            .filter(|holder| holder.host == setup.host && holder.state_dir_id != own)?;
        let store = setup.environment.roll(&self.step.cluster).await.ok()?.store;
        let state_dir_id = store
            .state_dir_id()
            .ok()
            .filter(|state_dir_id| *state_dir_id == holder.state_dir_id)?;
        Some((state_dir_id, store.lock_as(&setup.person, &setup.host).ok()?))
    }

    async fn enter(&self) -> Result<LeasedCluster, StepError> {
        let (context, setup, step) = (self.context, &self.context.setup, &self.step.id);
        let clients =
            context.unless_stopped(setup.environment.cluster(&self.step.cluster)).await??;
        let own = setup.store.state_dir_id()?;
        let (state_dir_id, _lock) =
            match context.unless_stopped(self.seat_of_dead_roll(&clients, &own)).await? {
                Some((state_dir_id, lock)) => (state_dir_id, Some(lock)),
                None => (own.clone(), None),
            };
        let state_dir_id = (setup.host.clone(), state_dir_id);
        let work: Arc<dyn LeasedWork> = context.clone();
        let work = (format!("step {step} of plan {}", setup.file.name), work);
        let taking = HeldLease::take(
            clients.cluster.clone(),
            setup.clock.clone(),
            state_dir_id,
            setup.take_over,
            work,
        );
        let held_lease = context.unless_stopped(taking).await??;
        let read = async {
            let mut copy = ClusterCopy::read(clients.clone(), &setup.file.name, step).await?;
            // The last holder may have begun or ended a write since this run read the record without the lease.
            let attempt = copy.content.status.attempt.clone();
            if attempt != self.attempt()
                && copy.content.is_newer_than(&context.progress(), step, &own)
            {
                let message = "going on from where the last driver was".to_owned();
                context.record(Event::StepAdvanced { step: step.clone(), attempt, message })?;
            }
            copy.content.written_by = Some(own);
            Ok(copy)
        };
        match read.await {
            Ok(copy) => Ok(LeasedCluster { clients, held_lease, copy, _lock }),
            Err(step_error) => {
                self.release(held_lease).await;
                Err(step_error)
            }
        }
    }

    async fn leave(&self, mut leased: LeasedCluster) -> Result<(), StepError> {
        let copied = self.copy_status(&mut leased).await;
        self.release(leased.held_lease).await;
        copied
    }

    async fn release(&self, held_lease: HeldLease) {
        held_lease.release().await;
        self.context.lease_released();
    }

    fn attempt(&self) -> Option<Attempt> {
        self.context.progress().status(&self.step.id).attempt
    }

    /// Returns once it is on disk and in the cluster, so that a write may follow.
    async fn advance(
        &self,
        leased: Option<&mut LeasedCluster>,
        attempt: Option<Attempt>,
        message: impl AsRef<str>,
    ) -> Result<(), StepError> {
        let message = self.context.hide(message.as_ref());
        self.context.record(Event::StepAdvanced {
            step: self.step.id.clone(),
            attempt,
            message,
        })?;
        match leased {
            Some(leased) => self.copy_status(leased).await,
            None => Ok(()),
        }
    }

    fn tell_of_late_write(&self) -> Result<(), StepError> {
        self.tell(format!(
            "an earlier write has no recorded reply; waiting up to {}, as it may still arrive",
            span(WRITE_SHOWS_WITHIN)
        ))
    }

    /// After this, a write that got no reply has either arrived and shows, or never will.
    async fn wait_for_late_write(
        &self,
        leased: Option<&mut LeasedCluster>,
    ) -> Result<(), StepError> {
        self.tell_of_late_write()?;
        self.context.sleep(WRITE_SHOWS_WITHIN).await?;
        self.advance(leased, None, "the earlier write can no longer arrive").await
    }

    /// Works under the cluster's lease, with the step's state copied to the cluster before and after.
    async fn leased(&self) -> Result<(), StepError> {
        let mut leased = self.enter().await?;
        let work = async {
            self.begin()?;
            self.copy_status(&mut leased).await?;
            match self.step.id.kind {
                StepType::Addons => addons::run(self, &mut leased).await,
                _ => preflight::run(self, &leased).await,
            }
        };
        let finished = self.finish(work.await);
        finished.and(self.leave(leased).await)
    }

    async fn copy_status(&self, leased: &mut LeasedCluster) -> Result<(), StepError> {
        leased.held_lease.check().await?;
        let mut status = self.context.progress().status(&self.step.id);
        status.had_secrets |= leased.copy.content.status.had_secrets;
        leased.copy.content.status = status;
        leased.copy.write().await
    }

    fn tell(&self, message: impl AsRef<str>) -> Result<(), StepError> {
        self.context.tell(&self.step.id, message)
    }

    fn redaction<'a>(&self, secrets: &'a Secrets, sensitive: Vec<String>) -> Redaction<'a> {
        Redaction {
            secrets,
            hides_old: self.context.progress().status(&self.step.id).had_secrets,
            sensitive,
        }
    }
}
