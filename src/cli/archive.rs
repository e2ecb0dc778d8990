//! Finds the journals of past rolls, in the cluster and in the state directory, for `report` and
//! `replay`. This needs no cloud login.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
};

use serde_json::json;

use super::{
    args::Format,
    connecting::view_of_nodes,
    failure::{CommandResult, Exit, Failure},
    output::{json, table, warn},
    wiring::Config,
};
use crate::{
    cluster::{Cluster, StateConfigMaps},
    fleet::{ClusterName, ClusterView, Identity, Node, RollId, list},
    journal::{
        CurrentCluster, JournalDirectory, JournalError, JournalStore, Log, Machines, Owner,
        all_copies, fetch, gaps, reconcile,
    },
    plan::Progress,
    roll::{Report, Roll},
    yaml,
};

const LARGEST_MIB: u64 = 1024;

#[derive(Default)]
struct Archive {
    rolls: BTreeMap<(RollId, ClusterName), Log>,
    /// The name of the cluster that the flags or the kube context select, if it is known.
    cluster: Option<ClusterName>,
    /// True if the cluster was read and has no recorded roll, and no cluster name was given.
    cluster_has_no_rolls: bool,
    /// The location of each journal that cannot be read, and the reason.
    damaged: Vec<(String, JournalError)>,
    /// `None` if the cluster was not read.
    context: Option<Context>,
}

/// The cluster that the kube context points at.
struct Context {
    /// The cluster's name, taken from its recorded rolls. `None` if it has none.
    name: Option<ClusterName>,
    identity: Identity,
    config_maps: StateConfigMaps,
    nodes: Vec<Node>,
}

/// Which of the cluster's rolls to download.
#[derive(Clone, Copy)]
enum Extent<'a> {
    Newest,
    One(&'a str),
    All,
}

impl Context {
    async fn read(config: &Config, extent: Extent<'_>) -> Result<Self, Failure> {
        let kube = config.cluster().await?;
        let config_maps = match extent {
            Extent::Newest => fetch::newest(&*kube).await?,
            Extent::One(id) => fetch::roll(&*kube, &id.into()).await?,
            Extent::All => kube.config_maps().await?,
        };
        let identity = Identity { account: None, uid: kube.uid().await? };
        // The Nodes only help to decide which cluster a local journal belongs to, so a failure to
        // list them is ignored.
        let view = match extent {
            Extent::Newest => view_of_nodes(&*kube).await.unwrap_or_default(),
            Extent::One(_) | Extent::All => ClusterView::default(),
        };
        Ok(Self { name: None, identity, config_maps, nodes: view.nodes().cloned().collect() })
    }

    fn owner_of(&self, log: &Log) -> Owner {
        let (identity, config_maps) = (&self.identity, &self.config_maps);
        CurrentCluster {
            identity,
            machines: Machines::Nodes(&self.nodes),
            config_maps,
            lease: None,
        }
        .owner_of(log)
    }
}

impl Archive {
    async fn open(config: &Config, extent: Extent<'_>) -> Result<Self, Failure> {
        let mut archive = Self { cluster: config.target.cluster.clone(), ..Self::default() };
        for folder in JournalDirectory::of_every_cluster(&config.state_dir)? {
            for found in (0..).map_while(|age| folder.read(age).transpose()) {
                let (origin, bytes) = found?;
                archive.take(origin, &bytes);
            }
        }
        if config.driver_settings.cloud_only {
            return Ok(archive);
        }
        match Context::read(config, extent).await {
            Ok(mut context) => {
                archive.damaged.extend(gaps(&context.config_maps));
                let mut recorded = Identity::default();
                for (origin, text) in all_copies(&context.config_maps) {
                    if let Some(roll) = archive.take(origin, text.as_bytes()) {
                        context.name = Some(roll.cluster.clone());
                        recorded = roll.driver_settings.identity.clone();
                    }
                }
                // There is no cloud login here, so take the account from the cluster's own journal.
                if !recorded.differs_from(&context.identity) {
                    context.identity = context.identity.or(&recorded);
                }
                archive.cluster = archive.cluster.or(context.name.clone());
                archive.cluster_has_no_rolls = archive.cluster.is_none();
                archive.context = Some(context);
            }
            Err(Failure { message, .. }) => {
                warn(format!(
                    "warning: the cluster cannot be read, so only the journals on this computer are used: {message}"
                ));
            }
        }
        Ok(archive)
    }

    fn take(&mut self, origin: String, bytes: &[u8]) -> Option<Arc<Roll>> {
        let log = <Log>::read(&origin, bytes)
            .map_err(|error| self.damaged.push((origin, error)))
            .ok()??;
        let key = (log.roll().id.clone(), log.roll().cluster.clone());
        let chosen = reconcile(self.rolls.remove(&key), Some(log))?;
        let roll = chosen.roll().clone();
        self.rolls.insert(key, chosen);
        Some(roll)
    }

    /// Returns true if the journal certainly belongs to a different cluster than the kube
    /// context's.
    fn is_foreign(&self, log: &Log) -> bool {
        self.context.as_ref().is_some_and(|context| context.owner_of(log) == Owner::Other)
    }

    /// Returns true if this journal may be used as the latest roll of the selected cluster.
    fn may_be_latest(&self, log: &Log) -> bool {
        let Some(context) = &self.context else { return true };
        match &context.name {
            Some(name) => *name != log.roll().cluster || context.owner_of(log) == Owner::This,
            // If --name was given, the kube context may point at an unrelated cluster.
            None => !self.cluster_has_no_rolls || !self.is_foreign(log),
        }
    }

    fn warn_of_damage(&self) {
        self.damaged.iter().for_each(|(_, error)| warn(format!("warning: {error}")));
    }
}

/// Returns the journal that `wanted` names, as a file path or a roll ID. With `None`, returns the
/// journal of the latest roll.
pub async fn find(config: &Config, wanted: Option<&str>) -> Result<Log, Failure> {
    if let Some(path) =
        wanted.map(Path::new).filter(|path| path.exists() || path.extension().is_some())
    {
        return read_file(path);
    }
    let mut archive = Archive::open(config, wanted.map_or(Extent::Newest, Extent::One)).await?;
    let is_wanted = |(origin, _): &&(String, _)| wanted.is_some_and(|id| origin.contains(id));
    // A roll ID is looked up in every cluster, unless --name selects one.
    let cluster = if wanted.is_some() { &config.target.cluster } else { &archive.cluster };
    let fits = |(id, name): &&(RollId, ClusterName)| {
        wanted.is_none_or(|wanted| id.as_ref() == wanted)
            && cluster.as_ref().is_none_or(|own| own == name)
    };
    let (found, passed_over): (Vec<_>, Vec<_>) = (archive.rolls.keys().filter(fits).cloned())
        .partition(|key| wanted.is_some() || archive.may_be_latest(&archive.rolls[key]));
    let clusters: BTreeSet<_> = found.iter().map(|(_, cluster)| cluster).collect();
    if clusters.len() > 1 {
        return Err(Failure::usage(format!(
            "rolls of several clusters were found ({}); choose one with --name",
            list(clusters, 10)
        )));
    }
    if let Some((_, error)) = archive.damaged.iter().find(is_wanted).filter(|_| found.is_empty()) {
        return Err(error.clone().into());
    }
    archive.warn_of_damage();
    if let Some((id, name)) = passed_over.last().filter(|key| Some(*key) > found.last()) {
        warn(format!(
            "warning: roll {id} of {name} on this computer was skipped, because it may belong to another cluster. To see it, run `rollcage report {id}`."
        ));
    }
    if let Some(log) = found.last().map(|key| &archive.rolls[key])
        && archive.is_foreign(log)
    {
        warn(format!(
            "warning: this roll belongs to another cluster ({}), not to the one in the kube context.",
            log.roll().driver_settings.identity
        ));
    }
    if let Some((_, name)) =
        found.last().filter(|_| archive.cluster_has_no_rolls && wanted.is_none())
    {
        warn(format!(
            "warning: the cluster in this kube context has no recorded roll. Showing the latest roll on this computer instead, which is of cluster {name}."
        ));
    }
    found.last().and_then(|key| archive.rolls.remove(key)).ok_or_else(|| match wanted {
        Some(id) => Failure::usage(format!(
            "{id} is neither a file nor the ID of a recorded roll; `rollcage report --list` shows the IDs"
        )),
        None => Failure::new(
            Exit::Failed,
            "no recorded roll was found; check --context, --state-namespace and --state-dir",
        ),
    })
}

fn read_file(path: &Path) -> Result<Log, Failure> {
    let origin = path.display().to_string();
    let refuse = |why: String| Failure::usage(format!("{origin}: {why}"));
    let bytes = yaml::bytes_of(path, LARGEST_MIB)?;
    // Mail and ticket systems may add a byte order mark, CRLF line ends or trailing blank lines.
    let text = String::from_utf8_lossy(&bytes)
        .trim_start_matches('\u{feff}')
        .trim_end()
        .replace("\r\n", "\n");
    let text = if text.ends_with('}') { text + "\n" } else { text };
    match Log::read(&origin, text.as_bytes()) {
        Err(_) if matches!(Log::<Progress>::read(&origin, text.as_bytes()), Ok(Some(_))) => {
            Err(refuse(
                "it is a plan's journal; use `rollcage plan show`, or give the ID of one of its rolls"
                    .to_owned(),
            ))
        }
        log => log?.ok_or_else(|| {
            refuse("it contains no record of a roll; check that this is the right file".to_owned())
        }),
    }
}

pub async fn list_rolls(config: &Config) -> CommandResult {
    let archive = Archive::open(config, Extent::All).await?;
    archive.warn_of_damage();
    let is_named = |log: &&Log| config.target.cluster.iter().all(|own| *own == log.roll().cluster);
    let rolls = archive.rolls.values().rev().filter(is_named);
    match config.format {
        Format::Json => {
            let row = |log: &Log| {
                let (each, identity) =
                    (Report::of(log.roll(), &[]), &log.roll().driver_settings.identity);
                let mut row = json!({"roll": each.roll, "cluster": each.cluster, "outcome": each.outcome, "done": each.done, "total": each.total});
                if !identity.is_unknown() {
                    row["identity"] = json!(identity);
                }
                row
            };
            json(&json!({"rolls": rolls.map(row).collect::<Vec<_>>()}));
        }
        Format::Table => {
            let row = |log: &Log| {
                let each = Report::of(log.roll(), &[]);
                let whose = if archive.is_foreign(log) { " (another cluster)" } else { "" };
                vec![
                    each.roll.to_string(),
                    format!("{}{whose}", each.cluster),
                    each.outcome.to_owned(),
                    format!("{}/{}", each.done, each.total),
                ]
            };
            table(&["ROLL", "CLUSTER", "OUTCOME", "DONE"], rolls.map(row));
        }
    }
    Ok(Exit::Done)
}
