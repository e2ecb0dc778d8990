//! Reads the `gates` of the settings file, and converts them to hooks. Also has the variables that name
//! the cluster to a command.

use std::path::Path;

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::duration::Interval;
use crate::{
    hooks::{Hook, HookCheck, HookEnvironment, Query},
    roll::{HookPoint, NamedHook},
};

const USUAL_TIMEOUT: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HookSetting {
    name: String,
    when: HookPoint,
    #[serde(default, deserialize_with = "crate::yaml::arguments")]
    run: Option<Vec<String>>,
    prometheus: Option<Query>,
    timeout: Option<Interval>,
}

impl HookSetting {
    pub fn named(&self) -> NamedHook {
        NamedHook { name: self.name.clone(), when: self.when }
    }

    fn hook(&self, folder: &Path) -> Result<Hook, String> {
        let check = match (&self.run, &self.prometheus) {
            (Some(arguments), None) if !arguments.is_empty() => {
                Ok(HookCheck::Command { arguments: arguments.clone(), folder: folder.to_owned() })
            }
            (None, Some(query)) => {
                query.find_mistake().map_or(Ok(HookCheck::Prometheus(query.clone())), Err)
            }
            _ => Err("give it either `run: [PROGRAM, ARGUMENT, …]` or `prometheus`"),
        };
        Ok(Hook {
            name: self.name.clone(),
            check: check.map_err(|why| format!("gate {}: {why}", self.name))?,
            timeout: self.timeout.map_or(USUAL_TIMEOUT, |timeout| timeout.0).unsigned_abs(),
        })
    }
}

/// Checks the gates' settings and converts them to hooks. Their commands will run in `folder`.
pub fn hooks(hooks: &[HookSetting], folder: &Path) -> Result<Vec<Hook>, String> {
    let is_repeated =
        |hook: &&HookSetting| hooks.iter().filter(|other| other.name == hook.name).count() > 1;
    match hooks.iter().find(is_repeated) {
        Some(hook) => Err(format!("two gates are named {}; give each a different name", hook.name)),
        None => hooks.iter().map(|hook| hook.hook(folder)).collect(),
    }
}

/// Tells the user's commands which cluster is meant, because the current context may be another one.
pub fn access_variables(kubeconfig: Option<&Path>, context: Option<&str>) -> HookEnvironment {
    let kubeconfig = kubeconfig.and_then(|path| std::path::absolute(path).ok());
    let variables = [
        ("ROLLCAGE_CONTEXT", context.map(String::from)),
        ("ROLLCAGE_KUBECONFIG", kubeconfig.map(|path| path.display().to_string())),
    ];
    variables.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}
