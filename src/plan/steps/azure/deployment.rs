//! The `Deployment` step: runs what-if, submits the ARM template once, and then rolls the scale
//! sets.

use serde_json::{Value, json};

use super::{
    COMPUTE, ResourceGroup,
    boots::record_boots,
    deployment_run::Deployment,
    group_id, held_lease_of, is_scale_set,
    operations::{await_idle, await_idle_after_write, retry_transient},
    what_if::Prediction,
};
use crate::{
    cloud::{
        Resource, Verb,
        json::{JsonFields, STATE, describe},
    },
    fleet::{FaultKind, UpdateCriteria, list},
    plan::{
        Attempt, AzureErrorKind, DeploymentPhase, StepError,
        sending::{Sender, may_be_sent_again},
        steps::{LeasedCluster, StepRun, roll, step_approval::StepApproval, step_run::Done},
    },
    roll::WRITE_SHOWS_WITHIN,
};

const DEPLOYMENTS: &str = "2021-04-01";
const ATTEMPT_TAG: &str = "rollcage-attempt";

pub async fn run(step_run: &StepRun<'_>) -> Result<(), StepError> {
    let mut leased = step_run.acquire_lease().await?;
    let provisioned = async {
        step_run.begin()?;
        let (resource_group, name) = (
            ResourceGroup::find(step_run).await?,
            step_run.step.id.name.clone().unwrap_or(step_run.context.setup.file.name.to_string()),
        );
        let resource = resource_group
            .resource(&format!("Microsoft.Resources/deployments/{name}"), DEPLOYMENTS);
        let deployment = Deployment { step_run, resource_group, resource, name };
        deployment.provision(&mut leased).await.map(|sets| (deployment, sets))
    };
    let provisioned = provisioned.await;
    // Release the lease, because the roll takes it itself.
    let released = step_run.release_lease(leased).await;
    let rolled = async {
        let (deployment, sets) = provisioned?;
        released?;
        let rolled = deployment.upgrade(&sets).await?;
        Ok((
            step_run.acquire_lease().await?,
            format!("deployment {} is applied; {rolled}", deployment.name),
        ))
    };
    match rolled.await {
        Ok((leased, message)) => {
            let recorded = match &leased {
                Some(leased) => record_boots(step_run, leased, &[]).await,
                None => Ok(()),
            };
            step_run
                .finish(recorded.map(|()| Done::from(message)))
                .and(step_run.release_lease(leased).await)
        }
        Err(step_error) => step_run.finish(Err(step_error)),
    }
}

impl Deployment<'_> {
    /// Waits until no deployment with this name is running, and returns the last one.
    async fn await_idle(&self) -> Result<Option<Value>, StepError> {
        let subject = format!("deployment {}", self.name);
        await_idle(self.step_run.context, &*self.resource_group.azure, &self.resource, &subject)
            .await
    }

    /// Reads a resource once Azure has finished with it. `is_recent` means that the submission may
    /// not be visible in every read yet.
    async fn read(
        &self,
        resource: &Resource,
        subject: &str,
        is_recent: bool,
        shows_write: impl Fn(&Value) -> bool,
    ) -> Result<Option<Value>, StepError> {
        let (context, azure) = (self.step_run.context, &*self.resource_group.azure);
        match is_recent {
            true => await_idle_after_write(context, azure, resource, subject, shows_write).await,
            false => await_idle(context, azure, resource, subject).await,
        }
    }

    /// Finds out whether a submission with no recorded reply reached ARM. Returns false only once
    /// the submission can no longer arrive.
    async fn has_arrived(&self, attempt: &Attempt) -> Result<bool, StepError> {
        let (context, clock) = (self.step_run.context, &self.step_run.context.setup.clock);
        let (certain_at, mut has_told) = (clock.now() + WRITE_SHOWS_WITHIN, false);
        loop {
            let is_last_read = clock.now() >= certain_at;
            let found =
                retry_transient(context, || self.resource_group.azure.read(&self.resource)).await?;
            let has_arrived =
                found.is_some_and(|found| found["tags"][ATTEMPT_TAG] == attempt.attempt_tag);
            if has_arrived || is_last_read {
                return Ok(has_arrived);
            }
            if !std::mem::replace(&mut has_told, true) {
                self.step_run.log_late_write()?;
            }
            context.sleep(context.setup.poll_interval.min(WRITE_SHOWS_WITHIN)).await?;
        }
    }

    async fn record_phase(
        &self,
        leased: &mut Option<LeasedCluster>,
        attempt: &Attempt,
        phase: DeploymentPhase,
        news: &str,
    ) -> Result<(), StepError> {
        self.step_run
            .advance(
                leased.as_mut(),
                Some(Attempt { stage: Some(phase), ..attempt.clone() }),
                format!("{phase:?}: {news}"),
            )
            .await
    }

    /// Submits the deployment if needed, and waits for it. Returns the IDs of the scale sets that
    /// it created or updated.
    async fn provision(
        &self,
        leased: &mut Option<LeasedCluster>,
    ) -> Result<Vec<String>, StepError> {
        let (step_run, name) = (self.step_run, &self.name);
        // Also wait for an earlier submission that had different inputs. If it arrived late, it
        // would overwrite this one.
        let attempt = match step_run.attempt() {
            Some(attempt)
                if (attempt.stage.is_some() || self.has_arrived(&attempt).await?)
                    && attempt.hash == step_run.inputs.hash =>
            {
                attempt
            }
            _ => self.submit(leased).await?,
        };
        let is_recent =
            matches!(attempt.stage, None | Some(DeploymentPhase::DeploymentInitialized));
        if is_recent {
            self.record_phase(
                leased,
                &attempt,
                DeploymentPhase::DeploymentInitialized,
                &format!("ARM has accepted {name}"),
            )
            .await?;
        }
        let is_ours = |found: &Value| found["tags"][ATTEMPT_TAG] == attempt.attempt_tag;
        let subject = format!("deployment {name}");
        let found = self.read(&self.resource, &subject, is_recent, is_ours).await?;
        let (error_kind, why) = match &found {
            None => (
                AzureErrorKind::MissingDeployment,
                format!("ARM no longer has {name} in {}", self.resource_group.name),
            ),
            Some(found) if !is_ours(found) => (
                AzureErrorKind::MissingDeployment,
                format!("someone else has since submitted another deployment named {name}"),
            ),
            Some(found) if found.has_word(STATE, "Succeeded") => {
                if attempt.stage != Some(DeploymentPhase::InstancesUpgrading) {
                    leased.iter_mut().for_each(|leased| {
                        leased.copy.content.launches = Some(step_run.inputs.criteria.clone())
                    });
                    self.record_phase(
                        leased,
                        &attempt,
                        DeploymentPhase::ProvisioningSuccessful,
                        "ARM has applied the deployment",
                    )
                    .await?;
                }
                let made = found
                    .items("/properties/outputResources")
                    .iter()
                    .filter_map(|each| each.text("/id"));
                let sets: Vec<_> = made.filter(|id| is_scale_set(id)).map(String::from).collect();
                self.check_sets(&sets, is_recent).await?;
                self.record_phase(
                    leased,
                    &attempt,
                    DeploymentPhase::InstancesUpgrading,
                    "rolling the scale sets, control plane first",
                )
                .await?;
                return Ok(sets);
            }
            Some(found) => (AzureErrorKind::FailedExecution, self.failure(found).await),
        };
        step_run.advance(leased.as_mut(), None, "a retry will submit the deployment again").await?;
        Err(error_kind.because(why))
    }

    async fn submit(&self, leased: &mut Option<LeasedCluster>) -> Result<Attempt, StepError> {
        let (step_run, azure, name) = (self.step_run, &self.resource_group.azure, &self.name);
        let (mut approval, mut sender) =
            (StepApproval::new(step_run), Sender::new(step_run.context));
        let action = format!("submit deployment {name} to {}", self.resource_group.name);
        loop {
            self.await_idle().await?;
            step_run.log_progress(format!(
                "{:?}: asking ARM what would change",
                DeploymentPhase::DeploymentInitialized
            ))?;
            let Prediction { changes, remodelled, disruptions } = self.predict().await?;
            sender.has_read();
            let facts = json!(remodelled);
            approval.ask_unless_disruptive(action.clone(), changes, &facts, &disruptions).await?;
            if sender.has_waited() {
                continue;
            }
            if let Some(leased) = leased {
                record_boots(step_run, leased, &remodelled).await?;
            }
            let attempt = Attempt {
                hash: step_run.inputs.hash.clone(),
                attempt_tag: format!("{:016x}", fastrand::u64(..)),
                ..Attempt::default()
            };
            let body = json!({"tags": {ATTEMPT_TAG: attempt.attempt_tag}, "properties": step_run.inputs.values});
            let news = format!("submitting {name} in Incremental mode");
            step_run.advance(leased.as_mut(), Some(attempt.clone()), news).await?;
            let permit = sender.permit(held_lease_of(leased));
            let fault =
                match azure.send(&permit, Verb::Put, &self.resource, Some(&body), None).await {
                    Ok(_) => return Ok(attempt),
                    Err(fault) => fault,
                };
            if fault.kind == FaultKind::LostReply && self.has_arrived(&attempt).await? {
                return Ok(attempt);
            }
            step_run.advance(leased.as_mut(), None, format!("{name} was not submitted")).await?;
            match fault.kind {
                _ if may_be_sent_again(&fault) => {
                    sender.back_off(held_lease_of(leased), fault).await?
                }
                FaultKind::Rejected => {
                    return Err(AzureErrorKind::FailedExecution.because(fault.message));
                }
                _ => return Err(fault.into()),
            }
        }
    }

    async fn failure(&self, found: &Value) -> String {
        let list_of = self.resource.child("operations");
        let operations =
            retry_transient(self.step_run.context, || self.resource_group.azure.read_all(&list_of))
                .await;
        let explain = |operation: &Value| {
            let said = &operation["properties"]["statusMessage"];
            let words = said.get("error").map_or(said.to_string(), describe);
            format!(
                "{}: {words}",
                operation.text("/properties/targetResource/resourceName").unwrap_or("ARM")
            )
        };
        let mut messages: Vec<_> =
            operations.iter().flatten().filter(|each| each.has_failed()).map(explain).collect();
        if messages.is_empty() {
            messages.push(describe(&found["properties"]["error"]));
        }
        let [state, correlation] =
            [STATE, "/properties/correlationId"].map(|key| found.text(key).unwrap_or("unknown"));
        format!(
            "deployment {} ended as {state}, with correlation ID {correlation}. {}",
            self.name,
            list(messages, 5)
        )
    }

    async fn check_sets(&self, sets: &[String], is_recent: bool) -> Result<(), StepError> {
        for id in sets {
            let resource = Resource { id: id.clone(), api_version: COMPUTE };
            if self.read(&resource, &group_id(id), is_recent, |_| true).await?.is_none() {
                return Err(AzureErrorKind::MissingScaleSet.because(format!(
                    "deployment {} lists scale set {}, which no longer exists; reset the step to deploy it again",
                    self.name,
                    group_id(id)
                )));
            }
        }
        Ok(())
    }

    async fn upgrade(&self, sets: &[String]) -> Result<String, StepError> {
        let unlabelled = |which: &str| {
            AzureErrorKind::MissingLabel.because(format!("{which} lacks this cluster's KubernetesCluster tag, so it cannot be rolled; add the tag in the template"))
        };
        let mut setup = match (roll::connect(self.step_run).await, sets.first()) {
            (Err(StepError::NoGroups(_)), Some(id)) => return Err(unlabelled(&group_id(id))),
            (Err(StepError::NoGroups(why)), None) => {
                return Err(AzureErrorKind::MissingScaleSet.because(why));
            }
            (setup, _) => setup?,
        };
        let fleet = retry_transient(self.step_run.context, || setup.backends.fleet()).await?;
        if let Some(id) =
            sets.iter().map(|id| group_id(id)).find(|id| fleet.group(&id.as_str().into()).is_none())
        {
            return Err(unlabelled(&id));
        }
        if fleet.groups.iter().all(|group| group.pool.is_some()) {
            return Ok("AKS pools were not rolled; use an AKSPool step for them".to_owned());
        }
        setup.scope.criteria = UpdateCriteria {
            force: setup.scope.criteria.force,
            ..self.step_run.inputs.criteria.clone()
        };
        roll::roll_all(self.step_run, setup).await
    }
}
