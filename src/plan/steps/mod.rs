//! What all step types share: their inputs, their turn at a cluster, and proposing changes.

mod addons;
mod adoption;
pub mod autoscalers;
pub mod azure;
pub mod command;
mod consent;
mod infra;
mod kubeconfigs;
mod leases;
mod manifests;
mod preflight;
pub mod roll;
pub mod state_location;

use std::sync::Arc;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use self::leases::LeasedCluster;
use super::{
    Attempt, Event, Setup, Source, Step, StepError, StepType, Tree,
    changes::Redaction,
    context::PlanContext,
    file::merged,
    secrets::{Secrets, is_reference},
    step::Presence,
};
use crate::{
    fleet::{UpdateCriteria, span},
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

pub async fn run(context: &Arc<PlanContext>, step: &Step, inputs: Inputs) -> Result<(), StepError> {
    let step_run = StepRun { context, step, inputs };
    match step.id.kind {
        StepType::Infra | StepType::Destroy => {
            let leases = step_run.lease_reachable(&context.setup.file.clusters).await?;
            let finished = step_run.record_run(infra::run(&step_run, &leases)).await;
            step_run.release_all(leases.held).await;
            finished
        }
        StepType::Roll | StepType::AksPool => step_run.record_run(roll::run(&step_run)).await,
        StepType::Preflight | StepType::Addons => step_run.run_under_lease().await,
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
            Err(step_error) => self.context.record_failure(&step, &step_error).and(Err(step_error)),
        }
    }

    async fn record_run(
        &self,
        work: impl Future<Output = Result<Done, StepError>>,
    ) -> Result<(), StepError> {
        self.begin()?;
        self.finish(work.await)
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
    async fn run_under_lease(&self) -> Result<(), StepError> {
        let mut leased = self.lease_cluster().await?;
        let work = async {
            self.begin()?;
            self.copy_status(&mut leased).await?;
            match self.step.id.kind {
                StepType::Addons => addons::run(self, &mut leased).await,
                _ => preflight::run(self, &leased).await,
            }
        };
        let finished = self.finish(work.await);
        finished.and(self.release_cluster(leased).await)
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
