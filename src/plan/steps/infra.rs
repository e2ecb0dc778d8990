//! The `Infra` and `Destroy` steps: save a Terraform plan, show it, check it against the change
//! budget, and apply it.

use std::{path::Path, sync::Arc};

use serde_json::{Value, json};

use super::{
    StepRun,
    autoscalers::{self, Switch},
    kubeconfigs,
    leases::OptionalLeases,
    state_location,
    step_approval::StepApproval,
    step_run::{ClusterLease, Done},
};
use crate::{
    plan::{
        Action, Changes, Event, Report, Setup, Source, Step, StepError, StepType, TerraformInputs,
        TerraformRunner, Tree,
        digest::digest,
        program_lock::await_earlier_terraform,
        sending::Sender,
        source::stays_inside,
        terraform::{
            Listener, SavedPlan, StateLocation, WorkingDirectory, disruptions, is_configuration,
            saved,
        },
    },
    roll::StopReason,
};

fn job<'a>(
    step: &'a Step,
    tree: &'a Tree,
    values: &'a Value,
) -> Result<TerraformInputs<'a>, StepError> {
    let spec = &step.spec;
    Ok(TerraformInputs {
        source: spec
            .source
            .as_ref()
            .ok_or_else(|| StepError::Invalid("the step has no `source`".to_owned()))?,
        tree,
        git_token: None,
        main: Path::new(spec.main.as_deref().unwrap_or_default()),
        values,
        workspace: spec.workspace.as_deref(),
        backend: spec.backend.as_ref(),
        destroys: spec.kind == StepType::Destroy,
    })
}

/// Checks the step's source and settings, and returns the step's hash.
pub(super) fn check(
    setup: &Setup,
    step: &Step,
    tree: &Tree,
    values: &Value,
) -> Result<String, StepError> {
    let job = job(step, tree, values)?;
    let main = job.main;
    let is_main_configuration = |name: &String| {
        Path::new(".").join(name).parent() == Some(&Path::new(".").join(main))
            && is_configuration(name)
    };
    if matches!(&step.spec.source, Some(Source::Paths(paths)) if paths.len() != 1)
        || !stays_inside(main)
    {
        return Err(StepError::Invalid(
            "`source` must be one directory, and `main` must be a directory inside it".to_owned(),
        ));
    }
    if !tree.files.iter().any(|(name, _)| is_main_configuration(name)) {
        return Err(StepError::Invalid(match &step.spec.main {
            Some(main) => format!("the source has no .tf file in `{main}`; correct `main`"),
            None => "the source has no .tf file; check its path, or set `main` to the subdirectory"
                .to_owned(),
        }));
    }
    if job.backend.is_some() && !tree.has_word("backend") {
        state_location::refuse_backend_settings(step)?;
    }
    let terraform_runner = setup.environment.terraform_runner(step.spec.program.as_deref())?;
    Ok(terraform_runner.other_inputs(&job)?.hash(&job, source_hash(step, &job)))
}

fn source_hash(step: &Step, job: &TerraformInputs<'_>) -> String {
    digest(&json!([step.spec.main, job.values]), &job.tree.files)
}

#[async_trait::async_trait]
impl Listener for StepRun<'_> {
    fn handle_report(&self, report: Report) {
        let recorded = match report {
            Report::Began { address, action } => {
                let told = self.log_progress(format!("{address}: {action}"));
                self.context.in_flight(&address, Some(&action));
                told
            }
            Report::Progressed { address, news } => {
                self.context.in_flight(&address, Some(&news));
                Ok(())
            }
            Report::Ended { address, news, changed } => {
                self.context.in_flight(&address, None);
                let progress = self.context.progress();
                let pool =
                    progress.autoscalers.iter().find(|each| changed && each.address == address);
                let outdated = pool.map_or(Ok(()), |each| {
                    self.context.record(Event::AutoscalerOutdated { pool: each.pool.clone() })
                });
                outdated.and(self.log_progress(format!("{address}: {news}")))
            }
            Report::Said(text) => self.log_progress(text),
        };
        // Do not interrupt an apply because the journal cannot be written. If the problem lasts,
        // the step fails when it writes its last record.
        if let Err(step_error) = recorded {
            tracing::warn!(%step_error, "progress was not recorded");
        }
    }

    async fn stopped(&self) -> StopReason {
        match self.context.until(|_| false).await {
            Err(StepError::Stopped(reason)) => reason,
            _ => StopReason::Quit,
        }
    }
}

/// An Infra or Destroy step for which Terraform's init has finished.
struct Infra<'a> {
    step_run: &'a StepRun<'a>,
    leases: &'a [ClusterLease],
    terraform_runner: Arc<dyn TerraformRunner>,
    directory: Box<dyn WorkingDirectory>,
    job: TerraformInputs<'a>,
    state: &'a StateLocation,
}

struct Proposal {
    plan: SavedPlan,
    /// The hash of the inputs that the Terraform plan was made from.
    hash: String,
    changes: Changes,
}

impl Proposal {
    /// Returns true if this approved Terraform plan should be kept: `later` changes the same
    /// resources from the same old values, and only its new values differ. Values such as
    /// `plantimestamp()` differ in every Terraform plan, so asking again would never end.
    fn is_still_valid(&self, later: &Self) -> bool {
        let (own, later) = (&self.plan.json, &later.plan.json);
        saved::actions_and_old_values(own) == saved::actions_and_old_values(later)
            && saved::effects(own) != saved::effects(later)
    }
}

pub(super) async fn run(
    step_run: &StepRun<'_>,
    leases: &OptionalLeases,
) -> Result<Done, StepError> {
    step_run.log_missing_leases(&leases.missing)?;
    let (context, inputs) = (step_run.context, &step_run.inputs);
    let terraform_runner =
        context.setup.environment.terraform_runner(step_run.step.spec.program.as_deref())?;
    await_earlier_terraform(context, &step_run.step.id, &*terraform_runner).await?;
    Switch::after_earlier_run(context).restore().await?;
    let job = job(step_run.step, &inputs.tree, &inputs.values)?;
    let job = TerraformInputs { git_token: inputs.git_token.as_deref(), ..job };
    let directory = terraform_runner.init(&job, step_run).await?;
    let found = terraform_runner.other_inputs(&job)?;
    step_run.log_progress(format!("the Terraform state is in {}", found.state))?;
    state_location::check(step_run, &found)?;
    // Pin the workspace, so that a later `workspace select` in the directory cannot affect this
    // step.
    let job = TerraformInputs { workspace: Some(&found.state.workspace), ..job };
    let infra = Infra {
        step_run,
        leases: &leases.held,
        terraform_runner,
        directory,
        job,
        state: &found.state,
    };
    let Proposal { hash, changes, .. } = infra.reconcile().await?;
    let outputs = match job.destroys {
        true => state_location::forget(step_run, &found.state).map(|()| Value::Null)?,
        false => infra.directory.outputs(&job, step_run).await?,
    };
    Ok(Done {
        message: changes.counts().made(),
        hash: Some(hash),
        kubeconfigs: kubeconfigs::write_from_outputs(step_run, &outputs)?,
    })
}

impl Infra<'_> {
    /// Plans, asks for approval and applies. Returns what was applied. A saved Terraform plan does
    /// not notice later changes in the cloud, such as a group that grows, so Terraform plans again
    /// after each wait.
    async fn reconcile(&self) -> Result<Proposal, StepError> {
        let (step_run, context) = (self.step_run, self.step_run.context);
        let (mut approval, mut sender) = (StepApproval::new(step_run), Sender::new(context));
        let action = match self.job.destroys {
            true => format!("destroy the infrastructure of {}", context.setup.file.name),
            false => format!("apply Terraform's plan for {}", context.setup.file.name),
        } + &format!(" in workspace {}", self.state.workspace);
        let mut approved: Option<Proposal> = None;
        loop {
            context.wait_if_paused().await?;
            sender.has_read();
            let latest = self.propose().await?;
            let proposal =
                approved.take().filter(|it| it.is_still_valid(&latest)).unwrap_or(latest);
            if proposal.changes.0.is_empty() {
                return self.record_intent().map(|()| proposal);
            }
            let json = &proposal.plan.json;
            let found = if self.job.destroys { Vec::new() } else { disruptions::find(json) };
            let (changes, facts) = (proposal.changes.clone(), saved::effects(json));
            approval.ask_unless_disruptive(action.clone(), changes, &facts, &found).await?;
            if !sender.has_waited() && self.apply(&proposal.plan, &sender).await? {
                return Ok(proposal);
            }
            step_run.log_progress("checking that nothing has changed during the wait")?;
            approved = Some(proposal);
        }
    }

    async fn propose(&self) -> Result<Proposal, StepError> {
        let (step_run, context) = (self.step_run, self.step_run.context);
        // Read the source again. Init may have written the lock file, or a person may have edited a
        // file.
        let tree = match self.job.source {
            Source::Paths(_) => &context.setup.environment.read(self.job.source, None).await?,
            Source::Git(_) => self.job.tree,
        };
        let job = TerraformInputs { tree, ..self.job };
        let others = self.terraform_runner.other_inputs(&job)?;
        if others.state != *self.state {
            return Err(StepError::Failed(format!(
                "someone else's `init` has switched the directory from {} to {}, so nothing was applied",
                self.state, others.state
            )));
        }
        let plan = self.directory.plan(&job, step_run).await?;
        context.add_secrets(&saved::secrets(&plan.json));
        let mut changes = saved::changes(
            &plan.json,
            |secrets, sensitive| step_run.redaction(secrets, sensitive),
            &context.secrets(),
        )?;
        for autoscaler in autoscalers::to_turn_off(&plan.json) {
            let note = format!("the autoscaler of {autoscaler} is off during the apply");
            changes.push(Action::Note, note, Vec::new());
        }
        let unused = saved::unused_values(&plan.json, job.values)?;
        if !changes.0.is_empty() {
            let mut details = others.details();
            details.extend(unused);
            details.extend(state_location::moved(step_run, self.state));
            changes.lead_with(format!("in {}", self.state), details);
        }
        Ok(Proposal { plan, hash: others.hash(&job, source_hash(step_run.step, &job)), changes })
    }

    fn record_intent(&self) -> Result<(), StepError> {
        match self.job.destroys {
            true => reset_other_steps(self.step_run),
            false => state_location::record(self.step_run, self.state),
        }
    }

    /// Returns false, without applying, if there was a pause first. The caller must then run
    /// Terraform's plan again.
    async fn apply(&self, plan: &SavedPlan, sender: &Sender<'_>) -> Result<bool, StepError> {
        let (step_run, mut switch) = (self.step_run, Switch::new(self.step_run.context));
        let applied = async {
            for autoscaler in autoscalers::to_turn_off(&plan.json) {
                switch.off(autoscaler, self.leases).await?;
            }
            // Check the leases only before the apply. Later, only a take-over interrupts
            // Terraform, because a Destroy deletes the cluster that holds the lease.
            for lease in self.leases {
                step_run.context.unless_stopped(lease.held_lease.check()).await??;
            }
            step_run.context.wait_if_paused().await?;
            if sender.has_waited() {
                return Ok(false);
            }
            self.record_intent()?;
            self.directory.apply(&self.job, plan, step_run).await.map(|()| true)
        };
        match (applied.await, switch.restore().await) {
            (Err(step_error), Err(also)) if step_error.is_error() => {
                Err(StepError::Failed(format!("{step_error}; {also}")))
            }
            (Err(step_error), Err(also)) => Err(also.map(|also| format!("{step_error}; {also}"))),
            (applied, restored) => restored.and(applied),
        }
    }
}

/// Resets all other steps. Call this before the first resource is destroyed, so that no step still
/// looks Ready after an interrupted Destroy.
fn reset_other_steps(step_run: &StepRun) -> Result<(), StepError> {
    step_run.context.progress().begun().filter(|other| **other != step_run.step.id).try_for_each(
        |other| {
            step_run.context.record(Event::StepReset {
                step: other.clone(),
                why: format!("undone by {}", step_run.step.id),
            })
        },
    )
}
