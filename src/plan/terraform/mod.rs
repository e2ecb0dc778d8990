//! The port to Terraform or OpenTofu, and its adapter.

mod process;
pub mod saved;
mod stream;

use std::{
    fs::{self, DirBuilder},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use serde_json::{Value, json};

pub use stream::Report;

use super::{Halt, Source, steps::digest};
use crate::{roll::StopReason, yaml};

const PROGRAMS: [&str; 2] = ["tofu", "terraform"];

pub struct Job<'a> {
    pub source: &'a Source,
    /// What a git source was at when it was hashed.
    pub commit: Option<&'a str>,
    pub git_token: Option<&'a str>,
    pub main: &'a Path,
    pub values: &'a Value,
    pub destroys: bool,
}

#[async_trait]
pub trait Listener: Send + Sync {
    fn hear(&self, report: Report);

    /// Returns when the program should be interrupted.
    async fn stopped(&self) -> StopReason;
}

#[async_trait]
pub trait Provisioner: Send + Sync {
    /// Whether a program that an earlier run started is still at work.
    fn is_busy(&self) -> Result<bool, Halt>;

    async fn init(
        &self,
        job: &Job<'_>,
        listener: &dyn Listener,
    ) -> Result<Box<dyn Workspace>, Halt>;
}

#[async_trait]
pub trait Workspace: Send + Sync {
    /// Saves a plan, and returns it as `show -json` does, secrets and all.
    async fn plan(&self, job: &Job<'_>, listener: &dyn Listener) -> Result<Value, Halt>;

    /// Applies that same plan.
    async fn apply(&self, listener: &dyn Listener) -> Result<(), Halt>;

    async fn outputs(&self, listener: &dyn Listener) -> Result<Value, Halt>;
}

#[derive(Clone)]
pub struct Terraform {
    program: PathBuf,
    /// What the plan's paths are relative to.
    base: PathBuf,
    /// The plan's state folder.
    home: PathBuf,
}

struct Initialised {
    terraform: Terraform,
    folder: PathBuf,
    /// Private, as the variables and the saved plan hold secrets.
    scratch: PathBuf,
}

fn at(path: &Path) -> impl Fn(std::io::Error) -> Halt {
    move |error| Halt::Failed(format!("{}: {error}", path.display()))
}

impl Terraform {
    pub fn find(named: Option<&str>, base: &Path, home: &Path) -> Result<Self, Halt> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let names = named.map_or(PROGRAMS.to_vec(), |name| vec![name]);
        let mut places = names.iter().flat_map(|name| match name.contains('/') {
            true => vec![yaml::path_from(base, Path::new(name))],
            false => std::env::split_paths(&path).map(|folder| folder.join(name)).collect(),
        });
        let runs = |place: &PathBuf| {
            place
                .metadata()
                .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        };
        let program = places.find(runs).ok_or_else(|| {
            Halt::Mistake(format!(
                "found no {}; put it on PATH, or give its path as `program`",
                names.join(" or ")
            ))
        })?;
        // The program runs in the source's folder, where relative paths would mean something else.
        let [program, home] =
            [&program, home].map(|path| std::path::absolute(path).map_err(at(path)));
        Ok(Self { program: program?, base: base.to_owned(), home: home? })
    }

    async fn folder_of(&self, job: &Job<'_>) -> Result<PathBuf, Halt> {
        let git = match job.source {
            Source::Paths(paths) => {
                return Ok(paths
                    .iter()
                    .fold(self.base.clone(), |base, path| yaml::path_from(&base, path)));
            }
            Source::Git(git) => git,
        };
        // One lasting checkout per repository, as it may hold local state.
        let checkout = self.home.join("checkouts").join(digest(&json!(git.git), &[]));
        DirBuilder::new().recursive(true).mode(0o700).create(&checkout).map_err(at(&checkout))?;
        let commit =
            git.check_out(&self.base, &checkout, job.git_token).await.map_err(Halt::Failed)?;
        if Some(&*commit) != job.commit {
            return Err(Halt::WorkLeft(format!(
                "{} has just moved to {commit}; run again to plan that",
                git.git
            )));
        }
        Ok(checkout.join(&git.path))
    }
}

#[async_trait]
impl Provisioner for Terraform {
    fn is_busy(&self) -> Result<bool, Halt> {
        Ok(self.token()?.is_none())
    }

    async fn init(
        &self,
        job: &Job<'_>,
        listener: &dyn Listener,
    ) -> Result<Box<dyn Workspace>, Halt> {
        let folder: PathBuf = self.folder_of(job).await?.join(job.main).components().collect();
        let scratch = self.home.join("scratch");
        // A killed run leaves its own behind.
        let _ = fs::remove_dir_all(&scratch);
        DirBuilder::new().mode(0o700).create(&scratch).map_err(at(&scratch))?;
        let workspace = Initialised { terraform: self.clone(), folder, scratch };
        listener.hear(Report::Said(format!(
            "{} init, in {}",
            self.name(),
            workspace.folder.display()
        )));
        workspace.run(&["init", "-input=false", "-no-color"], listener).await?;
        Ok(Box::new(workspace))
    }
}

impl Initialised {
    async fn run(&self, arguments: &[&str], listener: &dyn Listener) -> Result<String, Halt> {
        self.terraform.run(&self.folder, arguments, listener).await
    }

    async fn document(&self, arguments: &[&str], listener: &dyn Listener) -> Result<Value, Halt> {
        // The parser's message could quote a secret.
        serde_json::from_str(&self.run(arguments, listener).await?).map_err(|_| {
            Halt::Failed(format!(
                "{} {} printed something other than JSON",
                self.terraform.name(),
                arguments[0]
            ))
        })
    }

    fn saved_plan(&self) -> String {
        self.scratch.join("saved.tfplan").display().to_string()
    }
}

#[async_trait]
impl Workspace for Initialised {
    async fn plan(&self, job: &Job<'_>, listener: &dyn Listener) -> Result<Value, Halt> {
        // A file, as `-var` shows in `ps`, and terraform.tfvars would silently beat TF_VAR_*.
        let variables = self.scratch.join("values.tfvars.json");
        fs::write(
            &variables,
            json!(job.values.as_object().cloned().unwrap_or_default()).to_string(),
        )
        .map_err(at(&variables))?;
        let (out, file) =
            (format!("-out={}", self.saved_plan()), format!("-var-file={}", variables.display()));
        let mut arguments = vec!["plan", "-input=false", "-json", &out, &file];
        arguments.extend(job.destroys.then_some("-destroy"));
        listener.hear(Report::Said("planning".to_owned()));
        let planned = self.run(&arguments, listener).await;
        fs::remove_file(&variables).map_err(at(&variables))?;
        planned?;
        self.document(&["show", "-json", &self.saved_plan()], listener).await
    }

    async fn apply(&self, listener: &dyn Listener) -> Result<(), Halt> {
        self.run(&["apply", "-input=false", "-json", &self.saved_plan()], listener).await.map(drop)
    }

    async fn outputs(&self, listener: &dyn Listener) -> Result<Value, Halt> {
        self.document(&["output", "-json"], listener).await
    }
}

impl Drop for Initialised {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.scratch);
    }
}
