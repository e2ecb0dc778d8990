//! Finding past rolls, in the cluster and on this machine. It needs no cloud login.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use serde_json::json;

use super::{
    args::Format,
    failure::{Exit, Failure, Finish},
    output::{json, table, warn},
    wiring::Config,
};
use crate::{
    fleet::{ClusterName, RollId, list},
    journal::{JournalError, Log, Shelf, StateFolder, all_copies, reconcile},
    plan::Progress,
    roll::Report,
    yaml,
};

const LARGEST_MIB: u64 = 1024;

#[derive(Default)]
struct Archive {
    rolls: BTreeMap<(RollId, ClusterName), Log>,
    /// The cluster that the flags or the kube context point at, if they do.
    cluster: Option<ClusterName>,
    /// The cluster was read, and has no roll on record.
    is_cluster_bare: bool,
    /// Where each unreadable journal is, and why it is.
    damaged: Vec<(String, JournalError)>,
}

impl Archive {
    async fn open(config: &Config) -> Result<Self, Failure> {
        let mut archive = Self { cluster: config.target.cluster.clone(), ..Self::default() };
        for folder in StateFolder::of_every_cluster(&config.state_dir)? {
            for found in (0..).map_while(|age| folder.read(age).transpose()) {
                let (origin, bytes) = found?;
                archive.take(origin, &bytes);
            }
        }
        if config.shift.cloud_only {
            return Ok(archive);
        }
        match async { Ok(config.cluster().await?.documents().await?) }.await {
            Ok(documents) => {
                for (origin, text) in all_copies(&documents) {
                    let found = archive.take(origin, text.as_bytes());
                    archive.cluster = archive.cluster.or(found);
                }
                archive.is_cluster_bare = archive.cluster.is_none();
            }
            Err(Failure { message, .. }) => {
                warn(format!("warning: only this machine's journals are read: {message}"));
            }
        }
        Ok(archive)
    }

    /// Returns whose journal it is.
    fn take(&mut self, origin: String, bytes: &[u8]) -> Option<ClusterName> {
        let log = <Log>::read(&origin, bytes)
            .map_err(|error| self.damaged.push((origin, error)))
            .ok()??;
        let key = (log.roll().id.clone(), log.roll().cluster.clone());
        let chosen = reconcile(self.rolls.remove(&key), Some(log))?;
        self.rolls.insert(key.clone(), chosen);
        Some(key.1)
    }

    fn warn_of_damage(&self) {
        self.damaged.iter().for_each(|(_, error)| warn(format!("warning: {error}")));
    }
}

/// The journal in that file, or of the roll with that ID, or else of the latest roll.
pub async fn find(config: &Config, wanted: Option<&str>) -> Result<Log, Failure> {
    if let Some(path) =
        wanted.map(Path::new).filter(|path| path.exists() || path.extension().is_some())
    {
        return read_file(path);
    }
    let mut archive = Archive::open(config).await?;
    let is_wanted = |(origin, _): &&(String, _)| wanted.is_some_and(|id| origin.contains(id));
    // A roll's own ID says which cluster is meant, unless --name does.
    let cluster = if wanted.is_some() { &config.target.cluster } else { &archive.cluster };
    let fits = |(id, name): &&(RollId, ClusterName)| {
        wanted.is_none_or(|wanted| id.as_ref() == wanted)
            && cluster.as_ref().is_none_or(|own| own == name)
    };
    let found: Vec<_> = archive.rolls.keys().filter(fits).cloned().collect();
    let clusters: BTreeSet<_> = found.iter().map(|(_, cluster)| cluster).collect();
    if clusters.len() > 1 {
        return Err(Failure::usage(format!(
            "there are rolls of {}; choose one with --name",
            list(clusters, 10)
        )));
    }
    if let Some((_, error)) = archive.damaged.iter().find(is_wanted).filter(|_| found.is_empty()) {
        return Err(error.clone().into());
    }
    archive.warn_of_damage();
    if let Some((_, name)) = found.last().filter(|_| archive.is_cluster_bare && wanted.is_none()) {
        warn(format!(
            "warning: this kube context has no roll on record, so this is the latest on this machine, of {name}."
        ));
    }
    found.last().and_then(|key| archive.rolls.remove(key)).ok_or_else(|| match wanted {
        Some(id) => Failure::usage(format!(
            "{id} is neither a file nor a roll on record; `rollcage report --list` names them"
        )),
        None => Failure::new(
            Exit::Failed,
            "no roll is on record; check --context, --state-namespace and --state-dir",
        ),
    })
}

fn read_file(path: &Path) -> Result<Log, Failure> {
    let origin = path.display().to_string();
    let refuse = |why: String| Failure::usage(format!("{origin}: {why}"));
    let bytes = yaml::bytes_of(path, LARGEST_MIB)?;
    // Mail and tickets add these to an attachment.
    let text = String::from_utf8_lossy(&bytes)
        .trim_start_matches('\u{feff}')
        .trim_end()
        .replace("\r\n", "\n");
    let text = if text.ends_with('}') { text + "\n" } else { text };
    match Log::read(&origin, text.as_bytes()) {
        Err(_) if matches!(Log::<Progress>::read(&origin, text.as_bytes()), Ok(Some(_))) => {
            Err(refuse(
                "it is a plan's journal; use `rollcage plan show`, or name one of its rolls"
                    .to_owned(),
            ))
        }
        log => log?.ok_or_else(|| {
            refuse("it holds no record of a roll; check that this is the right file".to_owned())
        }),
    }
}

pub async fn list_rolls(config: &Config) -> Finish {
    let archive = Archive::open(config).await?;
    archive.warn_of_damage();
    let rolls = archive.rolls.values().rev().map(|log| Report::of(log.roll(), &[]));
    let rolls =
        rolls.filter(|each| config.target.cluster.as_ref().is_none_or(|own| *own == each.cluster));
    match config.format {
        Format::Json => {
            let row = |each: Report| json!({"roll": each.roll, "cluster": each.cluster, "outcome": each.outcome, "done": each.done, "total": each.total});
            json(&json!({"rolls": rolls.map(row).collect::<Vec<_>>()}));
        }
        Format::Table => {
            let row = |each: Report| {
                vec![
                    each.roll.to_string(),
                    each.cluster.to_string(),
                    each.outcome.to_owned(),
                    format!("{}/{}", each.done, each.total),
                ]
            };
            table(&["ROLL", "CLUSTER", "OUTCOME", "DONE"], rolls.map(row));
        }
    }
    Ok(Exit::Done)
}
