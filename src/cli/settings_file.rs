//! Reads the settings file, and finds the entry of `clusters` that applies to a cluster.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use clap::CommandFactory;

use super::{args::Cli, kops_spec::is_kops_spec, settings::Settings};
use crate::{
    cluster::{Access, Contexts},
    fleet::ClusterLocation,
    yaml::{self, FileError},
};

#[derive(Debug, Default)]
pub struct SettingsFile {
    pub path: PathBuf,
    /// The directory in which its commands run.
    pub folder: PathBuf,
    pub common: Settings,
    clusters: BTreeMap<String, Settings>,
}

/// What is known of a cluster before its settings are.
#[derive(Clone, Copy)]
pub struct Clues<'a> {
    /// The context that was asked for.
    pub context: Option<&'a str>,
    pub name: Option<&'a str>,
    pub kubeconfig: &'a Contexts,
    /// The file that has those contexts, if one was named.
    pub path: Option<&'a Path>,
    /// The context that is meant if none was asked for.
    pub usual_context: Option<&'a str>,
}

/// People expect every flag to be a setting. Overrides of safety checks are not, on purpose.
fn advice(key: &str) -> Option<String> {
    let plain = |word: &str| word.replace(['-', '_'], "").to_lowercase();
    let schema = schemars::schema_for!(Settings);
    let mut keys = schema.get("properties")?.as_object()?.keys();
    if let Some(known) = keys.clone().find(|known| *known == key) {
        return Some(format!("`{known}` is a key of the top level, or of an entry of `clusters`"));
    } else if keys.any(|known| yaml::is_misspelling_of(&plain(key), known)) {
        return None;
    }
    let command = Cli::command();
    let flag = command
        .get_arguments()
        .filter_map(|it| it.get_long())
        .find(|flag| plain(flag) == plain(key))?;
    Some(format!("that is not a setting, so pass the flag --{flag}"))
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

impl SettingsFile {
    pub fn read(path: &Path) -> Result<Self, FileError> {
        let mut file = Self { path: path.to_owned(), ..Self::default() };
        if is_kops_spec(path)? {
            file.common.kops_spec = Some(path.to_owned());
            return Ok(file);
        }
        let mut documents = yaml::read_with_advice::<Settings>(path, advice)?;
        file.common = documents.pop().unwrap_or_default();
        if !documents.is_empty() {
            return Err(file
                .mistake("it contains several YAML documents; put all settings in one document"));
        }
        file.folder =
            std::path::absolute(path).map_err(|error| file.mistake(error))?.with_file_name("");
        file.common.check(&file.folder).map_err(|why| file.mistake(why))?;
        file.common.resolve_paths(&path.with_file_name(""));
        for (name, entry) in file.common.clusters.take().unwrap_or_default() {
            let mut entry = entry.unwrap_or_default();
            let nested = entry
                .clusters
                .as_ref()
                .map_or(Ok(()), |_| Err("an entry cannot have `clusters` of its own".to_owned()));
            nested
                .and(entry.check(&file.folder))
                .map_err(|why| file.mistake(format!("clusters.{name}: {why}")))?;
            entry.resolve_paths(&path.with_file_name(""));
            let place = |name: &String, it: &Settings| {
                (it.context.clone().unwrap_or(name.clone()), it.kubeconfig.clone())
            };
            if let Some((other, _)) =
                file.clusters.iter().find(|(other, it)| place(other, it) == place(&name, &entry))
            {
                return Err(file.mistake(format!(
                    "`clusters.{other}` and `clusters.{name}` are for the same context; merge them"
                )));
            }
            file.clusters.insert(name, entry);
        }
        Ok(file)
    }

    pub fn mistake(&self, why: impl ToString) -> FileError {
        FileError { origin: self.path.display().to_string(), why: why.to_string() }
    }

    pub fn has_clusters(&self) -> bool {
        !self.clusters.is_empty()
    }

    /// The names of the entries that have a kubeconfig of their own. They can be used like contexts.
    pub fn clusters_elsewhere(&self) -> impl Iterator<Item = &String> {
        self.clusters.iter().filter(|(_, entry)| entry.kubeconfig.is_some()).map(|(name, _)| name)
    }

    /// The one of those entries that this access is for.
    pub fn cluster_elsewhere(&self, access: &Access) -> Option<&String> {
        let is_for_it = |(name, entry): &(&String, &Settings)| {
            entry.kubeconfig.is_some()
                && entry.kubeconfig == access.kubeconfig
                && access
                    .context
                    .as_ref()
                    .is_none_or(|it| it == entry.context.as_ref().unwrap_or(name))
        };
        self.clusters.iter().find(is_for_it).map(|(name, _)| name)
    }

    pub fn entry(&self, clues: Clues) -> Option<&Settings> {
        let of_context = |context: &str| {
            let is_for_it = |(name, entry): &(&String, &Settings)| {
                // The same context name in another kubeconfig is another cluster.
                entry.context.as_ref().unwrap_or(name) == context
                    && (entry.kubeconfig.is_none() || *name == context)
            };
            let is_real = clues.kubeconfig.names.iter().any(|name| name == context);
            let as_alias = || self.clusters.get(context).filter(|_| !is_real);
            self.clusters.iter().find(is_for_it).map(|(_, entry)| entry).or_else(as_alias)
        };
        let in_own_kubeconfig = self.clusters.iter().find(|(name, entry)| {
            let (own, current) = (entry.context.as_deref(), clues.kubeconfig.current.as_deref());
            let of_its_name =
                clues.kubeconfig.names.iter().find(|it| it == name).map(String::as_str);
            entry.kubeconfig.as_deref().zip(clues.path).is_some_and(|(a, b)| is_same_file(a, b))
                && own.or(of_its_name).or(current) == clues.context.or(current)
        });
        if let Some((_, entry)) = in_own_kubeconfig {
            return Some(entry);
        }
        let named = clues.name.and_then(|name| self.clusters.get(name));
        match clues.context {
            Some(context) => of_context(context).or(named.filter(|entry| entry.context.is_none())),
            None => named.or_else(|| of_context(clues.usual_context?)),
        }
    }

    /// True if some entry is not known to be that of a context, and so may have a cluster's own name.
    pub fn has_entry_by_name(&self, kubeconfig: &Contexts) -> bool {
        self.clusters.iter().any(|(name, entry)| {
            entry.context.is_none()
                && entry.kubeconfig.is_none()
                && !kubeconfig.names.contains(name)
        })
    }

    pub fn entries(&self) -> impl Iterator<Item = &Settings> {
        self.clusters.values()
    }

    /// The names of the entries that name their context, each with that context.
    pub fn aliases(&self) -> BTreeMap<String, String> {
        let in_usual_kubeconfig = self.clusters.iter().filter(|(_, it)| it.kubeconfig.is_none());
        in_usual_kubeconfig
            .filter_map(|(name, it)| Some((name.clone(), it.context.clone()?)))
            .collect()
    }

    /// For a cluster to which no entry applies. Finds one whose limits may have been meant for it.
    pub fn missed_entry(
        &self,
        location: &ClusterLocation,
        kubeconfig: &Contexts,
    ) -> Option<FileError> {
        let (name, context) = (location.cluster.as_ref(), location.context.as_deref()?);
        if self.clusters.contains_key(name) {
            return Some(self.mistake(format!(
            "this cluster is called {name}, but `clusters.{name}` is for another context or kubeconfig. Use that one, or add an entry for this context"
        )));
        }
        let entries = self.clusters.iter().filter(|(_, entry)| entry.kubeconfig.is_none());
        let mut written = entries.map(|(name, entry)| entry.context.as_ref().unwrap_or(name));
        let close = written.find(|it| {
            !kubeconfig.names.contains(it)
                && [context, name].iter().any(|own| yaml::is_misspelling_of(it, own))
        })?;
        Some(self.mistake(format!(
        "`clusters` names `{close}`, which is no context. Correct it if it means this cluster, or else add `{context}: {{}}`"
    )))
    }

    /// The entry for a name that was found in the cloud.
    pub fn entry_by_found_name(&self, name: &str) -> Result<Option<&Settings>, FileError> {
        match self.clusters.get(name).filter(|it| it.context.is_none() && it.kubeconfig.is_none()) {
            // `pause` and `report` do not ask the cloud, so they would look in another place.
            Some(entry) if entry.state_namespace.is_some() || entry.state_dir.is_some() => Err(self.mistake(format!(
                "clusters.{name} has `stateNamespace` or `stateDir`, so it must also name its `context`"
            ))),
            entry => Ok(entry),
        }
    }
}
