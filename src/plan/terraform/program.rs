//! Running `tofu` or `terraform`: init, plan, apply and output.

use std::{
    fs::{self, DirBuilder},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use serde_json::{Value, json};

use super::{
    Listener, TerraformRunner, WorkingDirectory,
    inputs::{SavedPlan, TerraformInputs},
    other_inputs::OtherInputs,
    stream::Report,
    variables,
};
use crate::{
    hooks::find_program,
    plan::{Source, StepError, digest::digest, error::failed_at},
    yaml,
};

const PROGRAMS: [&str; 2] = ["tofu", "terraform"];

#[derive(Clone)]
pub struct Terraform {
    pub(super) program: PathBuf,
    /// The directory that the paths in the plan file are relative to.
    base: PathBuf,
    /// The plan's state directory.
    pub(super) home: PathBuf,
}

pub(super) struct Initialised {
    terraform: Terraform,
    /// A directory that only this user can read, because the variables and the saved Terraform
    /// plans in it hold secrets.
    scratch: PathBuf,
    /// The commands that are given the variables.
    with_variables: &'static [&'static str],
}

fn create_private(folder: &Path) -> Result<(), StepError> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(failed_at(folder))
}

impl Terraform {
    pub fn find(named: Option<&str>, base: &Path, home: &Path) -> Result<Self, StepError> {
        let names = named.map_or(PROGRAMS.to_vec(), |name| vec![name]);
        let program = names.iter().find_map(|name| find_program(name, base).ok());
        let program = program.ok_or_else(|| {
            StepError::Invalid(format!(
                "cannot find {}; put it on PATH, or give its path as `program`",
                names.join(" or ")
            ))
        })?;
        // Make the paths absolute, because the program runs in the source's directory.
        let [program, home] =
            [&program, home].map(|path| std::path::absolute(path).map_err(failed_at(path)));
        Ok(Self { program: program?, base: base.to_owned(), home: home? })
    }

    /// Each repository has one checkout that is kept between runs, because it may hold local
    /// Terraform state.
    pub(super) fn checkout_of(&self, repository: &str) -> PathBuf {
        self.home.join("checkouts").join(digest(&json!(repository), &[]))
    }

    pub(super) fn source_folder(&self, job: &TerraformInputs<'_>) -> PathBuf {
        match job.source {
            Source::Paths(paths) => {
                paths.iter().fold(self.base.clone(), |base, path| yaml::path_from(&base, path))
            }
            Source::Git(git) => self.checkout_of(&git.git).join(&git.path),
        }
    }

    pub(super) fn working_directory(&self, job: &TerraformInputs<'_>) -> PathBuf {
        self.source_folder(job).join(job.main).components().collect()
    }

    /// A step that sets `backend` gets its own data directory. If it used `.terraform`, its backend
    /// would also apply when the user runs Terraform by hand.
    pub(super) fn own_data_directory(&self, job: &TerraformInputs<'_>) -> Option<PathBuf> {
        let name = digest(&json!([self.working_directory(job).to_str(), job.backend?]), &[]);
        Some(self.home.join("terraform-data").join(name))
    }

    pub(super) fn backend_file(&self, job: &TerraformInputs<'_>) -> Option<PathBuf> {
        Some(yaml::path_from(&self.base, Path::new(job.backend?.as_str()?)))
    }

    fn backend_options(&self, job: &TerraformInputs<'_>) -> Vec<String> {
        let settings = job.backend.and_then(Value::as_object).into_iter().flatten();
        let settings = settings.map(|(key, value)| match value {
            Value::String(text) => format!("{key}={text}"),
            other => format!("{key}={other}"),
        });
        let file = self.backend_file(job).map(|path| path.display().to_string());
        let options = settings.chain(file).map(|each| format!("-backend-config={each}"));
        options.chain(job.backend.map(|_| "-reconfigure".to_owned())).collect()
    }

    async fn check_out(&self, job: &TerraformInputs<'_>) -> Result<(), StepError> {
        let Source::Git(git) = job.source else { return Ok(()) };
        let checkout = self.checkout_of(&git.git);
        create_private(&checkout)?;
        let commit =
            git.check_out(&self.base, &checkout, job.git_token).await.map_err(StepError::Failed)?;
        match Some(&commit) == job.tree.commit.as_ref() {
            true => Ok(()),
            false => Err(StepError::WorkLeft(format!(
                "the ref of {} moved to commit {commit} after rollcage read it; run the plan again to use that commit",
                git.git
            ))),
        }
    }
}

#[async_trait]
impl TerraformRunner for Terraform {
    fn is_busy(&self) -> Result<bool, StepError> {
        Ok(self.try_lock()?.is_none())
    }

    fn other_inputs(&self, job: &TerraformInputs<'_>) -> Result<OtherInputs, StepError> {
        self.read_other_inputs(job).map_err(StepError::Invalid)
    }

    async fn init(
        &self,
        job: &TerraformInputs<'_>,
        listener: &dyn Listener,
    ) -> Result<Box<dyn WorkingDirectory>, StepError> {
        self.check_out(job).await?;
        let version = match job.values.is_null() {
            true => String::new(),
            false => self.run(job, &["version"], listener).await?,
        };
        let scratch = self.home.join("scratch");
        // Remove the scratch directory that a killed run may have left.
        let _ = fs::remove_dir_all(&scratch);
        self.own_data_directory(job)
            .iter()
            .chain([&scratch])
            .try_for_each(|it| create_private(it))?;
        let with_variables = variables::commands_that_take_them(&version);
        let directory = Initialised { terraform: self.clone(), scratch, with_variables };
        let (file, values) = (directory.variables(), job.values.as_object().cloned());
        fs::write(&file, json!(values.unwrap_or_default()).to_string())
            .map_err(failed_at(&file))?;
        listener.handle_report(Report::Said(format!(
            "{} init, in {}",
            self.name(),
            self.working_directory(job).display()
        )));
        let backend = self.backend_options(job);
        let mut options = vec!["-input=false", "-no-color"];
        options.extend(backend.iter().map(String::as_str));
        directory.run(job, "init", &options, listener).await?;
        Ok(Box::new(directory))
    }
}

impl Initialised {
    /// The file that passes the variables. `-var` would show them in `ps`, and terraform.tfvars
    /// would silently override TF_VAR_*.
    fn variables(&self) -> PathBuf {
        self.scratch.join("values.tfvars.json")
    }

    async fn run(
        &self,
        job: &TerraformInputs<'_>,
        command: &str,
        options: &[&str],
        listener: &dyn Listener,
    ) -> Result<String, StepError> {
        let variables = format!("-var-file={}", self.variables().display());
        let mut arguments = vec![command];
        arguments.extend(self.with_variables.contains(&command).then_some(&*variables));
        arguments.extend(options);
        self.terraform.run(job, &arguments, listener).await
    }

    async fn document(
        &self,
        job: &TerraformInputs<'_>,
        command: &str,
        options: &[&str],
        listener: &dyn Listener,
    ) -> Result<Value, StepError> {
        // Drop the parser's error message, because it could quote a secret.
        serde_json::from_str(&self.run(job, command, options, listener).await?).map_err(|_| {
            let program = self.terraform.name();
            StepError::Failed(format!("{program} {command} printed something other than JSON"))
        })
    }
}

#[async_trait]
impl WorkingDirectory for Initialised {
    async fn plan(
        &self,
        job: &TerraformInputs<'_>,
        listener: &dyn Listener,
    ) -> Result<SavedPlan, StepError> {
        let file = self.scratch.join(format!("{:016x}.tfplan", fastrand::u64(..)));
        let out = format!("-out={}", file.display());
        let mut options = vec!["-input=false", "-json", &out];
        options.extend(job.destroys.then_some("-destroy"));
        listener.handle_report(Report::Said("planning".to_owned()));
        self.run(job, "plan", &options, listener).await?;
        let json =
            self.document(job, "show", &["-json", &file.to_string_lossy()], listener).await?;
        Ok(SavedPlan { file, json })
    }

    async fn apply(
        &self,
        job: &TerraformInputs<'_>,
        plan: &SavedPlan,
        listener: &dyn Listener,
    ) -> Result<(), StepError> {
        let options = ["-input=false", "-json", &plan.file.to_string_lossy()];
        self.run(job, "apply", &options, listener).await.map(drop)
    }

    async fn outputs(
        &self,
        job: &TerraformInputs<'_>,
        listener: &dyn Listener,
    ) -> Result<Value, StepError> {
        self.document(job, "output", &["-json"], listener).await
    }
}

impl Drop for Initialised {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.scratch);
    }
}
