//! Reads several clusters side by side, for `status --all-contexts` and the cockpit's `:ctx`.

use std::{collections::BTreeMap, time::Duration};

use async_trait::async_trait;
use serde_json::json;
use tokio::{task::JoinSet, time::timeout};
use unicode_width::UnicodeWidthStr;

use super::{
    args::{Format, StatusFlags},
    cluster_choice::ClusterChoice,
    cluster_status::ClusterStatus,
    failure::{CommandResult, Exit, Failure},
    output::{json, say, warn},
    wiring::Config,
};
use crate::{
    cockpit::OtherClusters,
    driver::ClusterSummary,
    fleet::{list, shorten},
    yaml::did_you_mean,
};

const USUAL_TIMEOUT: Duration = Duration::from_secs(30);
/// Each line is printed as soon as its cluster answers, so the columns cannot be fitted to their content.
const DRIFT_WIDTH: usize = 20;
const HEALTH_WIDTH: usize = 14;

/// The clusters that the user can reach.
#[derive(Clone)]
pub struct Clusters {
    /// The settings for the command line as it was typed.
    config: Config,
    /// The context that the command line is about.
    own: Option<String>,
}

impl Clusters {
    pub fn new(config: &Config) -> Self {
        let mut config = config.clone();
        if let Some(name) = config.settings_file.cluster_elsewhere(&config.access).cloned() {
            return Self { config, own: Some(name) };
        }
        // Name the context, because `kubectl config use-context` may change the current one later.
        let own = config.context();
        (config.access.context, config.choice.context) = (own.clone(), own.clone());
        Self { config, own }
    }

    fn all(&self) -> Result<Vec<String>, Failure> {
        let elsewhere: Vec<_> = self.config.settings_file.clusters_elsewhere().cloned().collect();
        let mut names = match self.config.contexts() {
            Err(failure) if elsewhere.is_empty() => return Err(failure),
            contexts => contexts.map(|it| it.names).unwrap_or_default(),
        };
        names.extend(elsewhere);
        names.sort();
        names.dedup();
        Ok(names)
    }

    pub fn config_of(&self, context: &str) -> Result<Config, Failure> {
        match self.own.as_deref() == Some(context) {
            true => Ok(self.config.clone()),
            false => self.config.for_cluster(ClusterChoice {
                context: Some(context.to_owned()),
                is_other: true,
                ..ClusterChoice::default()
            }),
        }
    }

    pub fn own(&self) -> Option<String> {
        self.own.clone()
    }

    async fn status(&self, context: &str, limit: Duration) -> Result<ClusterStatus, String> {
        let read = async {
            ClusterStatus::read(&self.config_of(context)?.with_own_settings().await?).await
        };
        match timeout(limit, read).await {
            Ok(status) => status.map_err(|failure| shorten(&failure.message)),
            Err(_) => Err(format!("no answer in {limit:?}")),
        }
    }
}

#[async_trait]
impl OtherClusters for Clusters {
    fn names(&self) -> Result<Vec<String>, String> {
        self.all().map_err(|failure| failure.message)
    }

    fn aliases(&self) -> BTreeMap<String, String> {
        self.config.settings_file.aliases()
    }

    async fn summary(&self, context: &str) -> Result<ClusterSummary, String> {
        self.status(context, USUAL_TIMEOUT).await.map(|status| status.summary)
    }
}

pub async fn print(config: &Config, flags: &StatusFlags) -> CommandResult {
    if config.driver_settings.cloud_only {
        return Err(Failure::usage(
            "--cloudonly reads no context, so it cannot be used with several of them",
        ));
    }
    let clusters = Clusters::new(config);
    let mut names = clusters.all()?;
    let aliases = clusters.aliases();
    let context_of =
        |name: &String| aliases.get(name).filter(|_| !names.contains(name)).unwrap_or(name).clone();
    let wanted: Vec<_> = flags.contexts.iter().map(context_of).collect();
    if let Some(name) = wanted.iter().find(|name| !names.contains(name)) {
        let hint = did_you_mean(name, &names)
            .unwrap_or(format!("; its contexts are {}", list(&names, 20)));
        return Err(Failure::usage(format!("the kubeconfig has no context `{name}`{hint}")));
    } else if names.is_empty() {
        return Err(Failure::usage(
            "the kubeconfig has no contexts; set KUBECONFIG, or pass --kubeconfig",
        ));
    }
    names.retain(|name| flags.all_contexts || wanted.contains(name));

    let width = names.iter().map(|name| name.width()).fold("CONTEXT".len(), Ord::max);
    let line = |name: &str, rest: String| {
        say(format!("{name}{}  {rest}", " ".repeat(width - name.width())))
    };
    let columns = |drift: &str, health: &str, roll: &str| {
        format!("{drift:DRIFT_WIDTH$}  {health:HEALTH_WIDTH$}  {roll}")
    };
    if config.format == Format::Table {
        line("CONTEXT", columns("DRIFT", "HEALTH", "ROLL"));
    }
    let (mut reads, limit) =
        (JoinSet::new(), flags.timeout.map_or(USUAL_TIMEOUT, |it| it.0.unsigned_abs()));
    for name in names {
        let clusters = clusters.clone();
        reads.spawn(async move { (clusters.status(&name, limit).await, name) });
    }
    let (mut exits, mut warnings) = (Vec::new(), Vec::new());
    while let Some(read) = reads.join_next().await {
        let (status, name) = read.map_err(|error| Failure::new(Exit::Failed, error))?;
        exits.push(status.as_ref().map_or(Exit::Failed, |it| it.exit(flags.exit_code)));
        warnings.extend(
            status.iter().flat_map(|it| &it.summary.warnings).map(|it| format!("{name}: {it}")),
        );
        match (status, config.format) {
            (Ok(status), Format::Json) => {
                let mut object = status.json();
                object["context"] = json!(name);
                json(&object)
            }
            (Err(why), Format::Json) => json(&json!({"context": name, "error": why})),
            (Ok(ClusterStatus { summary: it, .. }), Format::Table) => line(
                &name,
                columns(&it.drift_in_brief(), &it.health_in_brief(), &it.roll_in_brief()),
            ),
            (Err(why), Format::Table) => line(&name, format!("cannot be read: {why}")),
        };
    }
    warnings.iter().for_each(warn);
    Ok([Exit::Failed, Exit::WorkLeft]
        .into_iter()
        .find(|exit| exits.contains(exit))
        .unwrap_or(Exit::Done))
}
