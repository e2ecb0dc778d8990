//! `Deployment`: what-if, one submission, and then a roll of the scale sets.

use serde_json::{Value, json};

use super::{
    COMPUTE, Place, SCALE_SETS, Seat,
    boots::Ledger,
    futures::{follow, patiently, send_once},
};
use crate::{
    cloud::{
        Resource, Verb,
        json::{Lenient, STATE, describe, segment},
    },
    fleet::{BootRecord, Demand, FaultKind, Group, OperationEnd, Status, count, list},
    plan::{
        Action, Attempt, Changes, Flaw, Halt, Stage,
        changes::{is_within, leaves},
        steps::{Done, Turn, Visit, roll},
    },
    roll::Change,
};

const DEPLOYMENTS: &str = "2021-04-01";
const MARK: &str = "rollcage-attempt";
const PROFILE: &str = "properties.virtualMachineProfile";
const CUSTOM_DATA: &str = "properties.virtualMachineProfile.osProfile.customData";
const NEVER_SHOWN: [&str; 4] = ["customdata", "userdata", "password", "protectedsettings"];
/// How often a deployment is looked for after a write that got no reply.
const LOOKS: usize = 3;

struct Deployment<'a> {
    turn: &'a Turn<'a>,
    place: Place,
    resource: Resource,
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
        loop {
            let found = self.read().await?;
            let state = found
                .as_ref()
                .filter(|found| found.is_working())
                .and_then(|found| found.text(STATE));
            desk.in_flight(&subject, state);
            if state.is_none() {
                return Ok(found);
            }
            desk.rest(desk.setup.poll_interval).await?;
        }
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
        let (changes, remodelled) = self.changes(&forecast);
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

    async fn what_if(&self) -> Result<Value, Halt> {
        let (desk, azure) = (self.turn.desk, &*self.place.azure);
        let (resource, body) =
            (self.resource.child("whatIf"), json!({"properties": self.turn.inputs.values}));
        let refused = |why: &str| {
            Flaw::FailedExecution.because(format!("what-if: {why}; nothing was submitted"))
        };
        let result =
            match patiently(desk, || azure.send(Verb::Post, &resource, Some(&body), None)).await {
                Ok((Change::Begun(operation), _)) => match follow(desk, azure, operation).await? {
                    (OperationEnd::Failed(fault), _) => return Err(refused(&fault.message)),
                    (_, result) => result,
                },
                Ok((_, result)) => result,
                Err(fault) if matches!(fault.kind, FaultKind::Rejected | FaultKind::NotFound) => {
                    return Err(refused(&fault.message));
                }
                Err(fault) => return Err(fault.into()),
            };
        // No answer must not pass for no change.
        match result.says("/status", "Succeeded") {
            true => Ok(result),
            false => Err(refused(result.text("/error/message").unwrap_or("ARM gave no result"))),
        }
    }

    /// Also returns the resources whose machines' model changes in more than its custom data.
    fn changes(&self, forecast: &Value) -> (Changes, Vec<String>) {
        let (mut changes, mut remodelled, secrets) =
            (Changes::default(), Vec::new(), self.turn.desk.secrets());
        for change in forecast.items("/properties/changes") {
            let (id, kind) = (
                change.text("/resourceId").unwrap_or("a resource"),
                change.text("/changeType").unwrap_or_default(),
            );
            let action = match &*kind.to_lowercase() {
                "nochange" | "ignore" => continue,
                "create" => Action::Add,
                "modify" | "deploy" => Action::Change,
                "delete" => Action::Delete,
                _ => Action::Unknown,
            };
            let (mut before, mut after) = (json!({}), json!({}));
            let paths = flatten("", change.items("/delta"), &mut before, &mut after);
            if !change.says("/changeType", "Modify")
                || paths.iter().any(|path| is_within(path, PROFILE) && path != CUSTOM_DATA)
            {
                remodelled.push(id.to_lowercase());
            }
            let all = leaves(&before).into_keys().chain(leaves(&after).into_keys());
            let hidden = all
                .filter(|path| NEVER_SHOWN.iter().any(|word| path.to_lowercase().contains(word)));
            let mut details =
                self.turn.discretion(&secrets, hidden.collect()).compare(&before, &after);
            details.extend(change.text("/unsupportedReason").map(String::from));
            changes.push(action, id.rsplit("/providers/").next().unwrap_or(id), details);
        }
        let version = self
            .turn
            .inputs
            .demand
            .release
            .as_ref()
            .map(|version| format!(", or booted another version than {version},"));
        changes.push(
            Action::Note,
            format!("machines that are then outdated{} are rolled", version.unwrap_or_default()),
            Vec::new(),
        );
        (changes, remodelled)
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

fn is_scale_set(id: &str) -> bool {
    id.to_lowercase()
        .rsplit_once('/')
        .is_some_and(|(kind, _)| kind.ends_with(&SCALE_SETS.to_lowercase()))
}

/// As the fleet names it.
fn group_id(id: &str) -> String {
    ["resourceGroups", "virtualMachineScaleSets"]
        .map(|key| segment(id, key).unwrap_or_default())
        .join("/")
        .to_lowercase()
}

/// Puts what-if's tree of differences into two maps by path, and returns the paths.
fn flatten(prefix: &str, deltas: &[Value], before: &mut Value, after: &mut Value) -> Vec<String> {
    let mut paths = Vec::new();
    for delta in deltas.iter().filter(|delta| !delta.says("/propertyChangeType", "NoEffect")) {
        let path = format!("{prefix}{}", delta.text("/path").unwrap_or_default());
        if delta.items("/children").is_empty() {
            (before[&path], after[&path]) = (delta["before"].clone(), delta["after"].clone());
            paths.push(path);
        } else {
            paths.extend(flatten(&format!("{path}."), delta.items("/children"), before, after));
        }
    }
    paths
}

/// A machine with no record has booted what the last submission made its set launch.
async fn record_boots(turn: &Turn<'_>, visit: &Visit, remodelled: &[String]) -> Result<(), Halt> {
    if turn.inputs.demand == Demand::default() {
        return Ok(());
    }
    let setup = match roll::connect(turn).await {
        Err(Halt::NoGroups(_)) => return Ok(()),
        setup => setup?,
    };
    let fleet = patiently(turn.desk, || setup.cloud.fleet()).await?;
    let launches = visit.copy.content.launches.clone().unwrap_or_default();
    let assumed = launches.release.clone().or(turn.step.spec.booted_version.clone());
    let sets: Vec<&Group> = fleet.groups.iter().filter(|group| group.pool.is_none()).collect();
    let (mut ledger, mut unknown) = (Ledger::open(visit, &fleet).await?, Vec::new());
    for (set, machine) in
        sets.iter().flat_map(|set| set.members().map(move |machine| (*set, machine)))
    {
        let old = ledger.record_of(machine);
        let release = old.release.clone().or(assumed.clone());
        unknown.extend(release.is_none().then_some(&machine.id));
        let keeps_its_model =
            !remodelled.iter().any(|id| is_scale_set(id) && group_id(id) == set.id.as_ref());
        let is_current = Status::of(set, machine, &ledger.view, &launches).0 == Status::UpToDate;
        let current_with = launches.stamp(set).filter(|_| keeps_its_model && is_current);
        ledger.set(machine, BootRecord { release, current_with, ..old });
    }
    if !unknown.is_empty() && turn.inputs.demand.release.is_some() && !setup.scope.demand.force {
        return Err(Flaw::EmptyVersionRecord.because(format!(
            "no boot version is recorded for {} ({}), so nothing was submitted. Say what they run with `bootedVersion`, or roll them all with --force.",
            count(unknown.len(), "machine"),
            list(unknown, 3)
        )));
    }
    ledger.close(visit, &sets).await
}
