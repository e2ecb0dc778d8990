//! Creating or patching a scale set: comparing it with the plan file, asking for approval, and
//! choosing the next write.

use serde_json::{Value, json};

use super::{
    model::{BOOTSTRAP_TAG, CLUSTER_TAG},
    patch::{self, Patch},
    scale_set_run::ScaleSet,
    sizes,
    write::Write,
};
use crate::{
    cloud::{Verb, json::JsonFields},
    fleet::BootRecord,
    plan::{
        Action, AzureErrorKind, Changes, StepError,
        sending::Sender,
        steps::{
            LeasedCluster,
            azure::{
                CUSTOM_DATA,
                boots::BootRecords,
                managed::{self, ModelChange},
                operations::{await_idle_after_write, retry_transient},
                tag,
            },
            roll,
            step_approval::StepApproval,
        },
    },
};

impl ScaleSet<'_> {
    /// Returns the declared resource, with the tag that names its cluster.
    async fn wanted(&self, live: Option<&Value>) -> Result<Value, StepError> {
        let (step_run, mut wanted) = (self.step_run, self.step_run.inputs.values.clone());
        let named = step_run
            .context
            .setup
            .environment
            .target(&step_run.step.cluster)
            .cluster
            .map(|name| name.to_string());
        let cluster = match tag(&wanted, CLUSTER_TAG).map(String::from).or(named) {
            Some(name) => name,
            None => match roll::connect(step_run).await {
                Err(StepError::NoGroups(_)) => {
                    return Err(AzureErrorKind::MissingLabel.because(format!(
                        "rollcage cannot tell what the {CLUSTER_TAG} tag of {} should be; give the cluster a `name`",
                        self.name
                    )));
                }
                connected => connected?.location.cluster.to_string(),
            },
        };
        if live.is_some_and(|live| tag(live, CLUSTER_TAG) != Some(&cluster)) {
            let why = format!(
                "{} exists without the tag {CLUSTER_TAG}={cluster}, so rollcage will not change it; add the tag, or choose another name",
                self.name
            );
            return Err(AzureErrorKind::MissingLabel.because(why));
        }
        if tag(&wanted, CLUSTER_TAG).is_none() {
            wanted["tags"][CLUSTER_TAG] = cluster.into();
        }
        Ok(wanted)
    }

    /// Creates or patches the scale set. Returns how many machines it has above the declared
    /// capacity.
    pub(super) async fn provision(&mut self, owns_size: bool) -> Result<u32, StepError> {
        let mut leased = None;
        let surplus = self.write_differences(&mut leased, owns_size).await;
        let released = self.step_run.release_lease(leased).await;
        surplus.and_then(|surplus| released.map(|()| surplus))
    }

    /// Reads the scale set again before each write. Takes the lease, and stores it in `leased`,
    /// only when a write is needed.
    async fn write_differences(
        &mut self,
        leased: &mut Option<LeasedCluster>,
        owns_size: bool,
    ) -> Result<u32, StepError> {
        let (step_run, name) = (self.step_run, self.name);
        let (mut approval, mut sender) =
            (StepApproval::new(step_run), Sender::new(step_run.context));
        let action = format!("reconcile {name} in {}", self.resource_group.name);
        let mut extensions_set = Vec::new();
        loop {
            let live = self.await_idle().await?;
            sender.has_read();
            let wanted = self.wanted(live.as_ref()).await?;
            let mut patch =
                live.as_ref().map(|live| patch::between(live, &wanted, owns_size)).transpose()?;
            // Keep the extensions that are already written in the list, so that the list still
            // matches what was approved.
            if let Some(Patch { extensions, .. }) = &mut patch {
                extensions.retain(|each| !extensions_set.contains(each));
                extensions.splice(..0, extensions_set.iter().cloned());
            }
            let size = |set: &Value| set.number("/sku/capacity").unwrap_or_default();
            let surplus_of = |live: Option<&Value>| {
                live.filter(|_| owns_size)
                    .map_or(0, |live| size(live).saturating_sub(size(&wanted)))
            };
            let (surplus, writes) = (surplus_of(live.as_ref()), patch != Some(Patch::default()));
            if !writes && surplus == 0 {
                return Ok(0);
            }
            if let Some((live, patch)) = live.as_ref().zip(patch.as_ref()).filter(|_| writes) {
                let change = ModelChange {
                    changes_model: patch.changes_model(),
                    policy: &patch.body["properties"]["upgradePolicy"],
                };
                managed::check(&step_run.context.setup, name, live, change)?;
            }
            self.check_size(&wanted).await?;
            // The lease comes before the question, so that partners can see it and approve too.
            if leased.is_none() && !step_run.context.setup.cloud_only {
                *leased = step_run.acquire_lease().await?;
                self.await_last_write(leased).await?;
                continue;
            }
            let facts = json!(patch.as_ref().map(|patch| [&patch.before, &patch.body]));
            approval
                .ask(action.clone(), self.changes(&wanted, patch.as_ref(), surplus), &facts)
                .await?;
            if sender.has_waited() {
                continue;
            } else if !writes {
                return Ok(surplus);
            }
            if let Some(live) = &live {
                self.record_bootstrap(leased, live, &wanted).await?;
            }
            // Extensions go first, so that the machines which the patch adds have them.
            let extension =
                patch.as_ref().and_then(|patch| patch.extensions.get(extensions_set.len()));
            let write = match (&patch, extension) {
                (None, _) => Some(Write {
                    verb: Verb::Put,
                    resource: self.resource.clone(),
                    body: &wanted,
                    etag: None,
                }),
                (_, Some(body)) => {
                    let path = format!("extensions/{}", body.text("/name").unwrap_or_default());
                    Some(Write {
                        verb: Verb::Put,
                        resource: self.resource.child(&path),
                        body,
                        etag: None,
                    })
                }
                (Some(Patch { body, .. }), None) => (!body.is_null()).then(|| {
                    let etag = live.as_ref().and_then(|live| live.text("/etag"));
                    Write { verb: Verb::Patch, resource: self.resource.clone(), body, etag }
                }),
            };
            if let Some(write) = write
                && !self.write(leased, &mut sender, write).await?
            {
                continue;
            }
            if let Some(extension) = extension {
                extensions_set.push(extension.clone());
                continue;
            }
            if live.is_none() {
                await_idle_after_write(
                    step_run.context,
                    &*self.resource_group.azure,
                    &self.resource,
                    name,
                    |_| true,
                )
                .await?;
            }
            self.done
                .push(format!("{name} is {}", if live.is_some() { "patched" } else { "created" }));
            // The approval covers only `surplus` deletions. If the scale set grew during the write,
            // ask again.
            if surplus == 0 || surplus_of(self.await_idle().await?.as_ref()) <= surplus {
                return Ok(surplus);
            }
            extensions_set.clear();
        }
    }

    async fn check_size(&self, wanted: &Value) -> Result<(), StepError> {
        let [location, size] =
            ["/location", "/sku/name"].map(|key| wanted.text(key).unwrap_or_default());
        let sku = retry_transient(self.step_run.context, || {
            self.resource_group.azure.size(location, size)
        })
        .await?;
        sizes::check(sku.as_ref(), wanted).map_err(|error_kind| {
            AzureErrorKind::UnsuitableSize
                .because(format!("{size} {error_kind}; choose another size. Nothing was written."))
        })
    }

    fn changes(&self, wanted: &Value, patch: Option<&Patch>, surplus: u32) -> Changes {
        let (mut changes, secrets, subject) = (
            Changes::default(),
            self.step_run.context.secrets(),
            format!("scale set {}", self.name),
        );
        let mut redaction = self.step_run.redaction(&secrets, vec![CUSTOM_DATA.to_owned()]);
        // ARM never returns secrets, so the old values are safe to show.
        redaction.hides_old = false;
        match patch {
            None => {
                let image = wanted
                    .pointer("/properties/virtualMachineProfile/storageProfile/imageReference");
                let brief = json!({"location": wanted["location"], "zones": wanted["zones"], "sku": wanted["sku"], "image": image});
                changes.push(Action::Add, subject, redaction.compare(&Value::Null, &brief));
            }
            Some(patch) => {
                let mut details = redaction.compare(&patch.before, &patch.body);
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

    /// Records the bootstrap data that the machines booted with, before new data makes that
    /// impossible to find out.
    async fn record_bootstrap(
        &self,
        leased: &Option<LeasedCluster>,
        live: &Value,
        wanted: &Value,
    ) -> Result<(), StepError> {
        let booted = tag(live, BOOTSTRAP_TAG);
        if let Some(leased) = leased.as_ref().filter(|_| booted != tag(wanted, BOOTSTRAP_TAG)) {
            let setup = roll::connect(self.step_run).await?;
            let fleet = retry_transient(self.step_run.context, || setup.backends.fleet()).await?;
            let (mut records, set) = (
                BootRecords::open(leased, &fleet).await?,
                fleet.group(&self.group().as_ref().into()),
            );
            for machine in set.iter().flat_map(|set| set.members()) {
                let old = records.record_of(machine);
                let bootstrap =
                    old.bootstrap.clone().or(Some(booted.unwrap_or("unknown").to_owned()));
                records.set(machine, BootRecord { bootstrap, ..old });
            }
            records.close(leased, set.as_slice()).await?;
        }
        Ok(())
    }
}
