//! `ScaleSet`: create or patch a declared set, then shrink and roll it with the ordinary engine.

use serde_json::{Value, json};

use super::{
    COMPUTE, Place, SCALE_SETS, Seat,
    boots::Ledger,
    futures::{at_rest, follow, patiently, send_once},
    model::{BOOTSTRAP_TAG, CLUSTER_TAG},
    patch::{self, Patch, tag},
    sizes,
};
use crate::{
    cloud::{Resource, Verb, json::Lenient},
    driver::{self, shared_roll},
    fleet::{BootRecord, Demand, FaultKind, GroupName, OperationEnd, count},
    plan::{
        Action, Attempt, Changes, Flaw, Halt,
        steps::{Done, Turn, roll},
    },
    roll::{Change, DeletePolicy, Goal, Scope},
};

const CUSTOM_DATA: &str = "properties.virtualMachineProfile.osProfile.customData";

struct ScaleSet<'a> {
    turn: &'a Turn<'a>,
    place: Place,
    resource: Resource,
    name: &'a str,
    /// What has been done, for the step's message.
    done: Vec<String>,
}

pub async fn run(turn: &Turn<'_>) -> Result<(), Halt> {
    let work = async {
        let (place, name) =
            (Place::find(turn).await?, turn.step.id.name.as_deref().unwrap_or_default());
        let resource = place.resource(&format!("{SCALE_SETS}/{name}"), COMPUTE);
        let mut set = ScaleSet { turn, place, resource, name, done: Vec::new() };
        set.finish_future().await?;
        if turn.inputs.values.is_null() {
            set.remove().await?
        } else {
            set.reconcile().await?
        }
        Ok(Done::from(if set.done.is_empty() {
            format!("{name} is as declared")
        } else {
            set.done.join("; ")
        }))
    };
    turn.alone(work).await
}

impl ScaleSet<'_> {
    /// As the fleet names it.
    fn group(&self) -> GroupName {
        format!("{}/{}", self.place.resource_group, self.name).to_lowercase().into()
    }

    fn is_external(&self) -> bool {
        self.turn.step.spec.external_replicas == Some(true)
    }

    /// The set, once nothing is being done to it.
    async fn at_rest(&self) -> Result<Option<Value>, Halt> {
        let desk = self.turn.desk;
        Ok(desk
            .unless_stopped(at_rest(desk, &*self.place.azure, &self.resource, self.name))
            .await??)
    }

    /// The scope of this set's unfinished roll, if it has one.
    async fn unfinished(&self) -> Result<Option<Scope>, Halt> {
        let setup = &self.turn.desk.setup;
        let roll = match setup.cloud_only {
            false => {
                shared_roll(&*setup.outside.cluster(&self.turn.step.cluster).await?.cluster).await?
            }
            true => match roll::connect(self.turn).await {
                Err(Halt::NoGroups(_)) => None,
                connected => connected?.unfinished().await?,
            },
        };
        // A removal that the plan no longer asks for must not be finished.
        let wanted = &self.turn.inputs.values;
        let is_still_meant = |scope: &Scope| match scope.goal {
            Goal::Update => true,
            Goal::Shrink(size) => wanted.number("/sku/capacity") == Some(size),
            _ => wanted.is_null(),
        };
        match roll.map(|roll| roll.scope.clone()) {
            Some(other) if other.groups != [self.group()] || !is_still_meant(&other) => {
                Err(driver::Refusal::OtherScope(other.to_string()).into())
            }
            own => Ok(own),
        }
    }

    async fn drive(&mut self, scope: Scope) -> Result<(), Halt> {
        let unlabelled = || {
            Flaw::MissingLabel.because(format!(
                "{} lacks this cluster's {CLUSTER_TAG} tag, so it is not ours to drain",
                self.name
            ))
        };
        let mut setup = match roll::connect(self.turn).await {
            Err(Halt::NoGroups(_)) if self.unfinished().await?.is_none() => {
                return Err(unlabelled());
            }
            setup => setup?,
        };
        let fleet = patiently(self.turn.desk, || setup.cloud.fleet()).await?;
        if fleet.group(&self.group().as_ref().into()).is_none()
            && self.unfinished().await?.is_none()
        {
            return Err(unlabelled());
        }
        setup.shift.options.delete_policy.get_or_insert(DeletePolicy::Oldest);
        let goal = scope.goal.clone();
        let told = roll::drive(self.turn, driver::Setup { scope, ..setup }).await?;
        self.done.extend(match goal {
            _ if told == roll::NOTHING => None,
            Goal::Shrink(size) => Some(format!("shrunk to {size}")),
            Goal::DeleteGroup => Some("drained and deleted".to_owned()),
            _ => Some(told),
        });
        Ok(())
    }

    async fn remove(&mut self) -> Result<(), Halt> {
        let scope =
            Scope { goal: Goal::DeleteGroup, groups: vec![self.group()], ..Scope::default() };
        let Some(live) = self.at_rest().await? else {
            // The set may have gone under a roll that was cut off before it could say so.
            return match self.unfinished().await {
                Ok(Some(scope)) => self.drive(scope).await,
                _ => Ok(()),
            };
        };
        let (mut changes, machines) =
            (Changes::default(), live.number("/sku/capacity").unwrap_or_default());
        changes.push(
            Action::Delete,
            format!("scale set {}", self.name),
            vec![format!("its {} are drained first", count(machines as usize, "machine"))],
        );
        self.turn
            .propose(
                format!("drain and delete {} in {}", self.name, self.place.resource_group),
                changes,
            )
            .await?;
        self.drive(scope).await
    }

    async fn reconcile(&mut self) -> Result<(), Halt> {
        // The model is corrected first, as that may be what an unfinished roll holds for. Its
        // surge is not ours to count, so the size waits until it is over.
        if let Some(scope) = self.unfinished().await? {
            self.provision(false).await?;
            self.drive(scope).await?;
        }
        let surplus = self.provision(!self.is_external()).await?;
        if self.is_external() {
            return Ok(());
        }
        let wanted = &self.turn.inputs.values;
        let demand =
            Demand { bootstrap: tag(wanted, BOOTSTRAP_TAG).map(String::from), ..Demand::default() };
        let scope = Scope { groups: vec![self.group()], demand, ..Scope::default() };
        if let Some(size) = wanted.number("/sku/capacity").filter(|_| surplus > 0) {
            self.drive(Scope { goal: Goal::Shrink(size), ..scope.clone() }).await?;
        }
        self.drive(scope).await
    }

    /// The declaration with its cluster's tag.
    async fn wanted(&self, live: Option<&Value>) -> Result<Value, Halt> {
        let (turn, mut wanted) = (self.turn, self.turn.inputs.values.clone());
        let named =
            turn.desk.setup.outside.target(&turn.step.cluster).cluster.map(|name| name.to_string());
        let cluster =
            match tag(&wanted, CLUSTER_TAG).map(String::from).or(named) {
                Some(name) => name,
                None => match roll::connect(turn).await {
                    Err(Halt::NoGroups(_)) => return Err(Flaw::MissingLabel.because(format!(
                        "nothing says what {}'s {CLUSTER_TAG} tag is; give the cluster a `name`",
                        self.name
                    ))),
                    connected => connected?.site.cluster.to_string(),
                },
            };
        if live.is_some_and(|live| tag(live, CLUSTER_TAG) != Some(&cluster)) {
            let why = format!(
                "{} exists without the tag {CLUSTER_TAG}={cluster}, so it is someone else's; tag it, or choose another name",
                self.name
            );
            return Err(Flaw::MissingLabel.because(why));
        }
        if tag(&wanted, CLUSTER_TAG).is_none() {
            wanted["tags"][CLUSTER_TAG] = cluster.into();
        }
        Ok(wanted)
    }

    /// Returns how many machines the set has too many.
    async fn provision(&mut self, owns_size: bool) -> Result<u32, Halt> {
        let (turn, name) = (self.turn, self.name);
        loop {
            let live = self.at_rest().await?;
            let wanted = self.wanted(live.as_ref()).await?;
            let patch =
                live.as_ref().map(|live| patch::between(live, &wanted, owns_size)).transpose()?;
            let size = |set: &Value| set.number("/sku/capacity").unwrap_or_default();
            let surplus = live
                .as_ref()
                .filter(|_| owns_size)
                .map_or(0, |live| size(live).saturating_sub(size(&wanted)));
            let writes = patch != Some(Patch::default());
            if !writes && surplus == 0 {
                return Ok(0);
            }
            self.check_size(&wanted).await?;
            let changes = self.changes(&wanted, patch.as_ref(), surplus);
            let waited = turn
                .propose(format!("reconcile {name} in {}", self.place.resource_group), changes)
                .await?;
            if waited
                && self.at_rest().await?.map(|now| now["etag"].clone())
                    != live.as_ref().map(|live| live["etag"].clone())
            {
                turn.tell(format!("{name} has changed since that was shown"))?;
                continue;
            }
            if writes {
                let mut seat = turn.sit().await?;
                let written = self.write_all(&mut seat, live.as_ref(), &wanted, patch).await;
                written.and(turn.rise(seat).await)?;
                self.done.push(format!(
                    "{name} is {}",
                    if live.is_some() { "patched" } else { "created" }
                ));
            }
            return Ok(surplus);
        }
    }

    async fn check_size(&self, wanted: &Value) -> Result<(), Halt> {
        let [location, size] =
            ["/location", "/sku/name"].map(|key| wanted.text(key).unwrap_or_default());
        let sku = patiently(self.turn.desk, || self.place.azure.size(location, size)).await?;
        sizes::check(sku.as_ref(), wanted).map_err(|flaw| {
            Flaw::UnsuitableSize
                .because(format!("{size} {flaw}; choose another size. Nothing was written."))
        })
    }

    fn changes(&self, wanted: &Value, patch: Option<&Patch>, surplus: u32) -> Changes {
        let (mut changes, secrets, subject) =
            (Changes::default(), self.turn.desk.secrets(), format!("scale set {}", self.name));
        let mut discretion = self.turn.discretion(&secrets, vec![CUSTOM_DATA.to_owned()]);
        // ARM returns no secret, so what it has may be shown.
        discretion.hides_old = false;
        match patch {
            None => {
                let image = wanted
                    .pointer("/properties/virtualMachineProfile/storageProfile/imageReference");
                let brief = json!({"location": wanted["location"], "zones": wanted["zones"], "sku": wanted["sku"], "image": image});
                changes.push(Action::Add, subject, discretion.compare(&Value::Null, &brief));
            }
            Some(patch) => {
                let mut details = discretion.compare(&patch.before, &patch.body);
                details.extend(patch.extensions.iter().map(|each| {
                    format!("extension {} is set", each.text("/name").unwrap_or_default())
                }));
                if *patch != Patch::default() {
                    changes.push(Action::Change, subject, details);
                }
            }
        }
        (0..surplus).for_each(|_| {
            changes.push(
                Action::Delete,
                format!("a machine of {}, drained first", self.name),
                Vec::new(),
            )
        });
        changes
    }

    async fn write_all(
        &self,
        seat: &mut Seat,
        live: Option<&Value>,
        wanted: &Value,
        patch: Option<Patch>,
    ) -> Result<(), Halt> {
        let Some((live, patch)) = live.zip(patch) else {
            return self.write(seat, Verb::Put, &self.resource, wanted, None).await;
        };
        let booted = tag(live, BOOTSTRAP_TAG);
        if let Some(visit) = seat.as_ref().filter(|_| booted != tag(wanted, BOOTSTRAP_TAG)) {
            let setup = roll::connect(self.turn).await?;
            let fleet = patiently(self.turn.desk, || setup.cloud.fleet()).await?;
            let (mut ledger, set) =
                (Ledger::open(visit, &fleet).await?, fleet.group(&self.group().as_ref().into()));
            for machine in set.iter().flat_map(|set| set.members()) {
                let old = ledger.record_of(machine);
                let bootstrap =
                    old.bootstrap.clone().or(Some(booted.unwrap_or("unknown").to_owned()));
                ledger.set(machine, BootRecord { bootstrap, ..old });
            }
            ledger.close(visit, set.as_slice()).await?;
        }
        // Extensions go first, so that the machines which the patch adds have them.
        let mut etag = live.text("/etag");
        for extension in &patch.extensions {
            let resource = self
                .resource
                .child(&format!("extensions/{}", extension.text("/name").unwrap_or_default()));
            self.write(seat, Verb::Put, &resource, extension, None).await?;
            etag = None;
        }
        if patch.body.is_null() {
            Ok(())
        } else {
            self.write(seat, Verb::Patch, &self.resource, &patch.body, etag).await
        }
    }

    async fn write(
        &self,
        seat: &mut Seat,
        verb: Verb,
        resource: &Resource,
        body: &Value,
        etag: Option<&str>,
    ) -> Result<(), Halt> {
        let (turn, what) = (
            self.turn,
            format!("{verb:?} of {}", resource.id.rsplit("ScaleSets/").next().unwrap_or_default()),
        );
        let attempt = Attempt { hash: turn.inputs.hash.clone(), ..Attempt::default() };
        turn.desk.clearance().await?;
        turn.advance(seat, Some(attempt.clone()), format!("sending the {what}")).await?;
        match send_once(turn.desk, || self.place.azure.send(verb, resource, Some(body), etag)).await
        {
            Ok((Change::Begun(future), _)) => {
                turn.advance(
                    seat,
                    Some(Attempt { future: Some(future), ..attempt }),
                    format!("Azure has begun the {what}"),
                )
                .await?;
                self.await_future(seat).await
            }
            Ok(_) => turn.advance(seat, None, format!("the {what} is done")).await,
            Err(fault) if fault.kind == FaultKind::Rejected => {
                Err(Flaw::FailedExecution.because(fault.message))
            }
            Err(fault) if fault.kind.passes() && fault.kind != FaultKind::NotFound => Err(
                Halt::WorkLeft(format!("{fault}. The next run looks at the set before it writes")),
            ),
            Err(fault) => Err(fault.into()),
        }
    }

    /// A future is cleared however it ends, so that a failed one can be tried again.
    async fn await_future(&self, seat: &mut Seat) -> Result<(), Halt> {
        let (turn, desk) = (self.turn, self.turn.desk);
        let Some(future) = turn.attempt().and_then(|attempt| attempt.future) else { return Ok(()) };
        let (end, _) = desk.unless_stopped(follow(desk, &*self.place.azure, future)).await??;
        turn.advance(seat, None, "Azure's operation has ended").await?;
        match end {
            OperationEnd::Failed(fault) => {
                Err(Flaw::FailedExecution.because(format!("{}: {}", self.name, fault.message)))
            }
            OperationEnd::Preempted => Err(Halt::WorkLeft(format!(
                "another operation on {} took the place of ours",
                self.name
            ))),
            OperationEnd::Succeeded | OperationEnd::Forgotten => Ok(()),
        }
    }

    /// One that an earlier run has left.
    async fn finish_future(&self) -> Result<(), Halt> {
        if self.turn.attempt().is_none() {
            return Ok(());
        }
        let mut seat = self.turn.sit().await?;
        let awaited = self.await_future(&mut seat).await;
        awaited.and(self.turn.rise(seat).await)
    }
}
