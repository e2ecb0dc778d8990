//! The `Addons` step: applies a source's manifests with server-side apply, and prunes the objects
//! that were removed from the source.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{
    LeasedCluster, StepRun, adoption::Adoption, manifests::Manifest, step_approval::StepApproval,
    step_run::Done,
};
use crate::{
    cloud::json::JsonFields,
    cluster::{Apply, ObjectRef, Objects},
    fleet::{Fault, FaultKind},
    plan::{
        Action, Attempt, Changes, StepError,
        changes::Counts,
        sending::{Sender, may_be_sent_again},
    },
};

const OWNER: &str = "rollcage/applied-by";
const KIND_IS_SERVED_WITHIN: SignedDuration = SignedDuration::from_secs(60);
/// How long the API server may keep validating objects against a CRD's previous schema.
const NEW_SCHEMA_APPLIES_WITHIN: SignedDuration = SignedDuration::from_secs(15);
/// Adoption needs several tries, because even a controller's status update causes a conflict.
const ADOPTION_TRIES: usize = 5;
const POLL: SignedDuration = SignedDuration::from_millis(200);

#[derive(Default)]
struct Preview {
    changes: Changes,
    /// The index of each manifest that would add or change an object, with that action.
    due: Vec<(usize, Action)>,
    /// The objects to prune, of any kind, each with its UID.
    objects_to_prune: Vec<(ObjectRef, String)>,
}

struct Addons<'a> {
    step_run: &'a StepRun<'a>,
    manifests: Vec<Manifest>,
    sender: Sender<'a>,
    made: Counts,
    /// A write got no reply, so it may still arrive.
    is_unanswered: bool,
}

pub(super) async fn run(
    step_run: &StepRun<'_>,
    leased: &mut LeasedCluster,
) -> Result<Done, StepError> {
    if step_run.attempt().is_some() {
        step_run.wait_for_late_write(Some(leased)).await?;
    }
    let manifests = step_run.context.unless_stopped(prepare_manifests(step_run, leased)).await??;
    let (sender, made) = (Sender::new(step_run.context), Counts::default());
    let mut addons = Addons { step_run, manifests, sender, made, is_unanswered: false };
    match addons.reconcile(leased).await {
        Ok(()) => Ok(addons.made.made().into()),
        Err(step_error) if addons.is_unanswered || step_run.attempt().is_none() => Err(step_error),
        Err(step_error) => {
            let news = format!("stopped early after {}", addons.made.made());
            step_run.advance(None, None, news).await.and(Err(step_error))
        }
    }
}

impl Addons<'_> {
    async fn reconcile(&mut self, leased: &mut LeasedCluster) -> Result<(), StepError> {
        let (step_run, mut approval) = (self.step_run, StepApproval::new(self.step_run));
        let action = format!("apply the add-ons to {}", leased.lease.clients.objects.server());
        let wanted: Vec<_> = self.manifests.iter().map(|each| each.object.clone()).collect();
        loop {
            let preview = step_run
                .context
                .unless_stopped(preview_changes(step_run, leased, &self.manifests))
                .await??;
            self.sender.has_read();
            if preview.changes.0.is_empty() {
                break;
            }
            approval
                .ask(action.clone(), preview.changes.clone(), &json!(preview.objects_to_prune))
                .await?;
            if self.sender.has_waited() {
                continue;
            }
            // Until the apply has finished, record both the wanted objects and those to prune. That
            // way, a crash cannot leave an object untracked.
            let to_prune = preview.objects_to_prune.iter().map(|(object, _)| object);
            leased.copy.content.applied = wanted.iter().chain(to_prune).cloned().collect();
            let attempt = Attempt { hash: step_run.inputs.hash.clone(), ..Attempt::default() };
            step_run.advance(Some(leased), Some(attempt), "applying the changes").await?;
            match self.apply(leased, &preview).await {
                Ok(()) => break,
                Err(StepError::Call(fault)) if may_be_sent_again(&fault) => {
                    self.sender.back_off(Some(&leased.lease.held_lease), fault).await?
                }
                Err(step_error) => return Err(step_error),
            }
        }
        leased.copy.content.applied = wanted;
        Ok(())
    }

    async fn apply(&mut self, leased: &LeasedCluster, preview: &Preview) -> Result<(), StepError> {
        let (step_run, objects, held_lease) =
            (self.step_run, &*leased.lease.clients.objects, Some(&leased.lease.held_lease));
        let mut definitions: Vec<(Manifest, Timestamp)> = Vec::new();
        for (index, action) in &preview.due {
            let manifest = self.manifests[*index].clone();
            step_run.context.unless_stopped(await_kind(step_run, objects, &manifest)).await??;
            step_run.log_progress(format!("applying {}", manifest.object))?;
            if *action == Action::Change {
                self.adopt(leased, &manifest).await?;
            }
            let defined = definitions.iter().find(|(each, _)| each.defines(&manifest.object.kind));
            let retry_until = defined.map(|(_, at)| *at + NEW_SCHEMA_APPLIES_WITHIN);
            let reply = self.apply_one(leased, &manifest, retry_until).await?;
            self.count(*action, reply.map_err(|fault| refusal(&manifest, fault)))?;
            if manifest.is_definition() {
                definitions.push((manifest, step_run.context.setup.clock.now()));
            }
        }
        for (object, uid) in &preview.objects_to_prune {
            step_run.log_progress(format!("deleting {object}"))?;
            let reply = objects.delete(&self.sender.permit(held_lease), object, uid).await;
            self.count(Action::Delete, reply.map_err(StepError::Call))?;
        }
        Ok(())
    }

    async fn adopt(&self, leased: &LeasedCluster, manifest: &Manifest) -> Result<(), StepError> {
        let (objects, object, mut tries) =
            (&leased.lease.clients.objects, &manifest.object, ADOPTION_TRIES);
        loop {
            let live = objects.get(object).await?.unwrap_or_default();
            let Some(adoption) = Adoption::of(object, &live) else { return Ok(()) };
            let permit = self.sender.permit(Some(&leased.lease.held_lease));
            tries -= 1;
            match objects.patch(&permit, object, &adoption.patch()).await {
                Err(fault) if fault.kind == FaultKind::Conflict && tries > 0 => {}
                reply => return Ok(reply?),
            }
        }
    }

    /// A rejection is retried until `retry_until`, because the API server may still be using a
    /// CRD's previous schema.
    async fn apply_one(
        &self,
        leased: &LeasedCluster,
        manifest: &Manifest,
        retry_until: Option<Timestamp>,
    ) -> Result<Result<(), Fault>, StepError> {
        let (context, Manifest { object, body, .. }) = (self.step_run.context, manifest);
        loop {
            let permit = self.sender.permit(Some(&leased.lease.held_lease));
            match leased
                .lease
                .clients
                .objects
                .apply(&permit, object, body, apply_options(self.step_run))
                .await
            {
                Err(fault)
                    if (fault.kind == FaultKind::Rejected || breaks_schema(&fault))
                        && retry_until.is_some_and(|until| context.setup.clock.now() < until) =>
                {
                    context.sleep(POLL).await?
                }
                reply => return Ok(reply),
            }
        }
    }

    fn count(&mut self, action: Action, reply: Result<(), StepError>) -> Result<(), StepError> {
        self.is_unanswered =
            matches!(&reply, Err(StepError::Call(fault)) if fault.kind == FaultKind::LostReply);
        reply?;
        match action {
            Action::Add => self.made.add += 1,
            Action::Delete => self.made.delete += 1,
            _ => self.made.change += 1,
        }
        // Applying many manifests takes time, so the time limit for sending restarts after each
        // write.
        self.sender.has_sent();
        if !self.sender.has_waited() {
            self.sender.has_read();
        }
        Ok(())
    }
}

fn apply_options(step_run: &StepRun) -> Apply {
    Apply { force: step_run.step.spec.force_conflicts == Some(true) }
}

/// The API server reports schema errors with status 500, so they would otherwise look like network
/// faults.
fn breaks_schema(fault: &Fault) -> bool {
    fault.message.contains("typed patch object")
}

fn refusal(manifest: &Manifest, fault: Fault) -> StepError {
    match fault.kind {
        FaultKind::Conflict => StepError::Failed(format!(
            "{}: {}. Remove those fields from the manifest, or set forceConflicts to take ownership of them.",
            manifest.file, fault.message
        )),
        _ if fault.kind == FaultKind::NotFound || breaks_schema(&fault) => {
            StepError::Failed(format!("{}: {}", manifest.file, fault.message))
        }
        _ => {
            StepError::Call(Fault::new(fault.kind, format!("{}: {}", manifest.file, fault.message)))
        }
    }
}

/// Sets or clears each manifest's namespace, and adds the `rollcage/applied-by` annotation.
async fn prepare_manifests(
    step_run: &StepRun<'_>,
    leased: &LeasedCluster,
) -> Result<Vec<Manifest>, StepError> {
    let (all, mut prepared) = (&step_run.inputs.manifests, Vec::<Manifest>::new());
    for mut manifest in all.iter().cloned() {
        let kind = &manifest.object.kind;
        let defined = all
            .iter()
            .find(|each| each.defines(kind))
            .map(|each| each.body.has_word("/spec/scope", "Namespaced"));
        let is_namespaced = leased.lease.clients.objects.is_namespaced(kind).await?.or(defined).ok_or_else(|| {
            StepError::Failed(format!(
                "{}: the cluster has no {} in {}; correct the manifest, or add the CustomResourceDefinition to the source",
                manifest.file, kind.kind, kind.api_version
            ))
        })?;
        let namespace = manifest.object.namespace.take().or(step_run.step.spec.namespace.clone());
        manifest.object.namespace =
            is_namespaced.then(|| namespace.unwrap_or("default".to_owned()));
        manifest.body["metadata"]["namespace"] = manifest.object.namespace.clone().into();
        manifest.body["metadata"]["annotations"][OWNER] = leased.copy.owner().into();
        manifest.fold_string_data();
        if let Some(duplicate) =
            prepared.iter().find(|other| other.object.identity() == manifest.object.identity())
        {
            return Err(StepError::Invalid(format!(
                "{} is in both {} and {}; keep one",
                manifest.object, duplicate.file, manifest.file
            )));
        }
        prepared.push(manifest);
    }
    Ok(prepared)
}

fn owner(live: &Value) -> Option<&str> {
    live["metadata"]["annotations"][OWNER].as_str()
}

/// Returns the object without its status and the metadata that the API server maintains.
fn content(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.remove("status");
    }
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|key, _| {
            !["managedFields", "resourceVersion", "generation"].contains(&key.as_str())
        });
    }
    object
}

async fn preview_changes(
    step_run: &StepRun<'_>,
    leased: &LeasedCluster,
    manifests: &[Manifest],
) -> Result<Preview, StepError> {
    let (objects, secrets, mut preview) =
        (&leased.lease.clients.objects, step_run.context.secrets(), Preview::default());
    for (index, manifest) in manifests.iter().enumerate() {
        let object = &manifest.object;
        let live = objects.get(object).await?;
        let action = if live.is_some() { Action::Change } else { Action::Add };
        if live.as_ref().is_some_and(|live| live.text("/metadata/deletionTimestamp").is_some()) {
            return Err(StepError::Failed(format!(
                "{object} is being deleted, so it cannot be applied now. Wait until it is gone, or check its finalizers"
            )));
        }
        let (tried, is_adopted) = match live.as_ref().and_then(|live| Adoption::of(object, live)) {
            Some(it) => (
                it.dry_run(&**objects, object, &manifest.body, apply_options(step_run)).await,
                true,
            ),
            None => (objects.dry_run(object, &manifest.body, apply_options(step_run)).await, false),
        };
        let details = match (tried, live) {
            (Ok(_), None) => Vec::new(),
            (Ok(after), Some(live)) => {
                let (before, after) = (content(live), content(after));
                if before == after {
                    continue;
                }
                let hidden =
                    ["data", "stringData"].into_iter().filter(|_| object.kind.is("", "Secret"));
                let hidden = hidden.chain([
                    "metadata.annotations.kubectl.kubernetes.io/last-applied-configuration",
                ]);
                let mut redaction =
                    step_run.redaction(&secrets, hidden.map(String::from).collect());
                redaction.hides_old |= leased.copy.content.status.had_secrets;
                let adopted = is_adopted
                    .then(|| "rollcage takes over the fields that were applied before".to_owned());
                redaction.compare(&before, &after).into_iter().chain(adopted).collect()
            }
            (Err(fault), _) => {
                let is_awaited = |earlier: &&Manifest| {
                    let is_missing =
                        fault.message.contains(&format!("\"{}\" not found", earlier.object.name))
                            || fault
                                .message
                                .contains(&format!("name {} was found", earlier.object.name));
                    is_missing || earlier.defines(&object.kind) && fault.kind != FaultKind::Conflict
                };
                match preview.due.iter().map(|(index, _)| &manifests[*index]).find(is_awaited) {
                    Some(earlier) => {
                        vec![format!("no dry run, because {} must exist first", earlier.object)]
                    }
                    None => return Err(refusal(manifest, fault)),
                }
            }
        };
        preview.changes.push(action, object, details);
        preview.due.push((index, action));
    }
    let has_left =
        |old: &&ObjectRef| !manifests.iter().any(|each| each.object.identity() == old.identity());
    for object in leased.copy.content.applied.iter().rev().filter(has_left) {
        let live =
            objects.get(object).await?.filter(|live| owner(live) == Some(leased.copy.owner()));
        let Some(live) = live.filter(|live| live.text("/metadata/deletionTimestamp").is_none())
        else {
            continue;
        };
        if ["Namespace", "CustomResourceDefinition"].contains(&&*object.kind.kind) {
            let note = format!(
                "{object} is no longer in the source. It is not pruned, because that would delete everything in it"
            );
            preview.changes.push(Action::Note, note, Vec::new());
        } else {
            preview.changes.push(Action::Delete, object, Vec::new());
            preview
                .objects_to_prune
                .push((object.clone(), live.text("/metadata/uid").unwrap_or_default().to_owned()));
        }
    }
    Ok(preview)
}

/// Waits until the API server serves the manifest's kind. That takes a moment after the CRD is
/// accepted.
async fn await_kind(
    step_run: &StepRun<'_>,
    objects: &dyn Objects,
    manifest: &Manifest,
) -> Result<(), StepError> {
    let (clock, kind) = (&step_run.context.setup.clock, &manifest.object.kind);
    let deadline = clock.now() + KIND_IS_SERVED_WITHIN;
    while objects.is_namespaced(kind).await?.is_none() {
        if clock.now() > deadline {
            let why = format!(
                "{} in {} is still not served; check the versions and conditions of its CustomResourceDefinition",
                kind.kind, kind.api_version
            );
            return Err(StepError::Failed(why));
        }
        step_run.context.sleep(POLL).await?;
    }
    Ok(())
}
