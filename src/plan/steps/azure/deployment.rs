//! `Deployment`: what-if, one submission, and then a roll of the scale sets.

use serde_json::{Value, json};

use super::{
    COMPUTE, Place, Seat,
    boots::record_boots,
    futures::{at_rest, patiently, send_once},
    group_id, is_scale_set,
};
use crate::{
    cloud::{
        Resource, Verb,
        json::{Lenient, STATE, describe},
    },
    fleet::{Demand, FaultKind, list},
    plan::{
        Attempt, Flaw, Halt, Stage,
        steps::{Done, Turn, roll},
    },
};

const DEPLOYMENTS: &str = "2021-04-01";
const MARK: &str = "rollcage-attempt";
/// How often a deployment is looked for after a write that got no reply.
const LOOKS: usize = 3;

pub(super) struct Deployment<'a> {
    pub turn: &'a Turn<'a>,
    pub place: Place,
    pub resource: Resource,
    name: String,
}

pub async fn run(turn: &Turn<'_>) -> Result<(), Halt> {
    let mut seat = turn.sit().await?;
    let provisioned = async {
        turn.begin()?;
        let (place, name) = (
            Place::find(turn).await?,
            turn.step.id.name.clone().unwrap_or(turn.desk.setup.file.name.to_string()),
        );
        let resource =
            place.resource(&format!("Microsoft.Resources/deployments/{name}"), DEPLOYMENTS);
        let deployment = Deployment { turn, place, resource, name };
        deployment.provision(&mut seat).await.map(|sets| (deployment, sets))
    };
    let provisioned = provisioned.await;
    // The roll takes the lease itself.
    let risen = turn.rise(seat).await;
    let rolled = async {
        let (deployment, sets) = provisioned?;
        risen?;
        let rolled = deployment.upgrade(&sets).await?;
        Ok((turn.sit().await?, format!("deployment {} is applied; {rolled}", deployment.name)))
    };
    match rolled.await {
        Ok((seat, message)) => {
            let recorded = match &seat {
                Some(visit) => record_boots(turn, visit, &[]).await,
                None => Ok(()),
            };
            turn.finish(recorded.map(|()| Done::from(message))).and(turn.rise(seat).await)
        }
        Err(halt) => turn.finish(Err(halt)),
    }
}

impl Deployment<'_> {
    async fn read(&self) -> Result<Option<Value>, Halt> {
        let reading = patiently(self.turn.desk, || self.place.azure.read(&self.resource));
        Ok(self.turn.desk.unless_stopped(reading).await??)
    }

    /// Once no submission under its name is running.
    async fn at_rest(&self) -> Result<Option<Value>, Halt> {
        let (desk, subject) = (self.turn.desk, format!("deployment {}", self.name));
        Ok(desk
            .unless_stopped(at_rest(desk, &*self.place.azure, &self.resource, &subject))
            .await??)
    }

    async fn has_arrived(&self, attempt: &Attempt) -> Result<bool, Halt> {
        for _ in 0..LOOKS {
            if self.read().await?.is_some_and(|found| found["tags"][MARK] == attempt.mark) {
                return Ok(true);
            }
            self.turn.desk.rest(self.turn.desk.setup.poll_interval).await?;
        }
        Ok(false)
    }

    async fn reach(
        &self,
        seat: &mut Seat,
        attempt: &Attempt,
        stage: Stage,
        news: &str,
    ) -> Result<(), Halt> {
        self.turn
            .advance(
                seat,
                Some(Attempt { stage: Some(stage), ..attempt.clone() }),
                format!("{stage:?}: {news}"),
            )
            .await
    }

    /// Returns the IDs of the scale sets that it has made or updated.
    async fn provision(&self, seat: &mut Seat) -> Result<Vec<String>, Halt> {
        let (turn, name) = (self.turn, &self.name);
        let attempt = match turn.attempt().filter(|attempt| attempt.hash == turn.inputs.hash) {
            Some(attempt) if attempt.stage.is_some() || self.has_arrived(&attempt).await? => {
                attempt
            }
            _ => self.submit(seat).await?,
        };
        if matches!(attempt.stage, None | Some(Stage::DeploymentInitialized)) {
            self.reach(
                seat,
                &attempt,
                Stage::DeploymentInitialized,
                &format!("ARM has accepted {name}"),
            )
            .await?;
        }
        let found = self.at_rest().await?;
        let (flaw, why) = match &found {
            None => (
                Flaw::MissingDeployment,
                format!("ARM no longer has {name} in {}", self.place.resource_group),
            ),
            Some(found) if found["tags"][MARK] != attempt.mark => {
                (Flaw::MissingDeployment, format!("someone else has submitted {name} since"))
            }
            Some(found) if found.says(STATE, "Succeeded") => {
                if attempt.stage != Some(Stage::InstancesUpgrading) {
                    seat.iter_mut().for_each(|visit| {
                        visit.copy.content.launches = Some(turn.inputs.demand.clone())
                    });
                    self.reach(seat, &attempt, Stage::ProvisioningSuccessful, "ARM has applied it")
                        .await?;
                }
                let made = found
                    .items("/properties/outputResources")
                    .iter()
                    .filter_map(|each| each.text("/id"));
                let sets: Vec<_> = made.filter(|id| is_scale_set(id)).map(String::from).collect();
                self.check_sets(&sets).await?;
                self.reach(
                    seat,
                    &attempt,
                    Stage::InstancesUpgrading,
                    "rolling the scale sets, control plane first",
                )
                .await?;
                return Ok(sets);
            }
            Some(found) => (Flaw::FailedExecution, self.failure(found).await),
        };
        turn.advance(seat, None, "a retry submits it again").await?;
        Err(flaw.because(why))
    }

    async fn submit(&self, seat: &mut Seat) -> Result<Attempt, Halt> {
        let (turn, azure) = (self.turn, &self.place.azure);
        self.at_rest().await?;
        turn.tell(format!("{:?}: asking ARM what would change", Stage::DeploymentInitialized))?;
        let forecast = turn.desk.unless_stopped(self.what_if()).await??;
        let (changes, remodelled) = self.changes(&forecast)?;
        turn.propose(
            format!("submit deployment {} to {}", self.name, self.place.resource_group),
            changes,
        )
        .await?;
        if let Some(visit) = seat {
            record_boots(turn, visit, &remodelled).await?;
        }
        let attempt = Attempt {
            hash: turn.inputs.hash.clone(),
            mark: format!("{:016x}", fastrand::u64(..)),
            ..Attempt::default()
        };
        let body = json!({"tags": {MARK: attempt.mark}, "properties": turn.inputs.values});
        turn.desk.clearance().await?;
        turn.advance(
            seat,
            Some(attempt.clone()),
            format!("submitting {} in Incremental mode", self.name),
        )
        .await?;
        match send_once(turn.desk, || azure.send(Verb::Put, &self.resource, Some(&body), None))
            .await
        {
            Ok(_) => Ok(attempt),
            Err(fault)
                if fault.kind == FaultKind::LostReply && self.has_arrived(&attempt).await? =>
            {
                Ok(attempt)
            }
            Err(fault) if fault.kind == FaultKind::Rejected => {
                Err(Flaw::FailedExecution.because(fault.message))
            }
            Err(fault) => Err(fault.into()),
        }
    }

    async fn failure(&self, found: &Value) -> String {
        let list_of = self.resource.child("operations");
        let operations = patiently(self.turn.desk, || self.place.azure.read_all(&list_of)).await;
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

    async fn check_sets(&self, sets: &[String]) -> Result<(), Halt> {
        for id in sets {
            let resource = Resource { id: id.clone(), api_version: COMPUTE };
            if patiently(self.turn.desk, || self.place.azure.read(&resource)).await?.is_none() {
                return Err(Flaw::MissingScaleSet.because(format!(
                    "{} lists {}, which is gone; reset the step to deploy it again",
                    self.name,
                    group_id(id)
                )));
            }
        }
        Ok(())
    }

    async fn upgrade(&self, sets: &[String]) -> Result<String, Halt> {
        let unlabelled = |which: &str| {
            Flaw::MissingLabel.because(format!("{which} lacks this cluster's KubernetesCluster tag, so it cannot be rolled; add that in the template"))
        };
        let mut setup = match (roll::connect(self.turn).await, sets.first()) {
            (Err(Halt::NoGroups(_)), Some(id)) => return Err(unlabelled(&group_id(id))),
            (Err(Halt::NoGroups(why)), None) => return Err(Flaw::MissingScaleSet.because(why)),
            (setup, _) => setup?,
        };
        let fleet = patiently(self.turn.desk, || setup.cloud.fleet()).await?;
        if let Some(id) =
            sets.iter().map(|id| group_id(id)).find(|id| fleet.group(&id.as_str().into()).is_none())
        {
            return Err(unlabelled(&id));
        }
        if fleet.groups.iter().all(|group| group.pool.is_some()) {
            return Ok("AKS pools are left to an AKSPool step".to_owned());
        }
        setup.scope.demand =
            Demand { force: setup.scope.demand.force, ..self.turn.inputs.demand.clone() };
        roll::roll_all(self.turn, setup).await
    }
}
