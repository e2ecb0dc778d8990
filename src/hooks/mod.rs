//! The user's gates (called hooks in the code) and webhook. Besides the cloud and the cluster,
//! these are what a roll runs or calls.

mod command;
mod output;
mod program;
mod prometheus;
mod request;
mod secrets;
mod webhook_client;

use std::{path::PathBuf, process::Stdio, time::Duration};

pub use command::{Child, HookEnvironment, Run, Started, run};
pub use output::IfOrphaned;
pub use program::find_program;
pub use prometheus::Query;
pub use secrets::redacted;
pub use webhook_client::{Post, PostKind, PostedRoll, Webhook};

use crate::fleet::HookResult;

#[derive(Clone, Debug, Default)]
pub struct Hooks {
    pub hooks: Vec<Hook>,
    pub webhook: Option<Webhook>,
    /// Every gate gets these.
    pub variables: HookEnvironment,
}

#[derive(Clone, Debug)]
pub struct Hook {
    pub name: String,
    pub check: HookCheck,
    pub timeout: Duration,
}

#[derive(Clone, Debug)]
pub enum HookCheck {
    Command { arguments: Vec<String>, folder: PathBuf },
    Prometheus(Query),
}

impl Hooks {
    /// Returns an error message for each gate whose program cannot be run.
    pub fn unusable_hooks(&self) -> Vec<String> {
        let find_mistake = |hook: &Hook| {
            let HookCheck::Command { arguments, folder } = &hook.check else { return None };
            let error = find_program(arguments.first()?, folder).err()?;
            Some(format!("Gate {}: {error}.", hook.name))
        };
        self.hooks.iter().filter_map(find_mistake).collect()
    }

    pub async fn run(&self, name: &str, facts: HookEnvironment) -> HookResult {
        let verdict = match self.hooks.iter().find(|hook| hook.name == name) {
            Some(Hook { check: HookCheck::Command { arguments, folder }, timeout, .. }) => {
                let run = Run {
                    arguments,
                    folder,
                    facts,
                    deadline: *timeout,
                    input: Stdio::null(),
                    if_orphaned: IfOrphaned::Ends,
                    hide: &redacted,
                };
                command::run(run, std::future::pending()).await
            }
            Some(Hook { check: HookCheck::Prometheus(query), timeout, .. }) => query.run(*timeout).await,
            None => Err("This gate is not in the current settings. Pass the --config file that defines it, or one with `gates: []` to continue without gates.".to_owned()),
        };
        HookResult { passed: verdict.is_ok(), output: verdict.unwrap_or_else(|why| why) }
    }
}
