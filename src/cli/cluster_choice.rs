//! Finds the settings of one cluster, and keeps those of other clusters out of them.

use std::path::PathBuf;

use super::{
    args::LocationFlags,
    failure::Failure,
    settings::Settings,
    settings_file::{Clues, SettingsFile},
};
use crate::cluster::Contexts;

/// The cluster that a `Config` is made for.
#[derive(Clone, Default)]
pub struct ClusterChoice {
    /// These override the flags of the same names.
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub name: Option<String>,
    /// The cluster's name, as it was found in the cloud.
    pub found_name: Option<String>,
    /// True if the command line is about another cluster, so that what describes that one does not apply.
    pub is_other: bool,
    /// True if the context of the flags or the settings cannot be this cluster's.
    pub ignores_usual_context: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum EntryOfClusters {
    Applied,
    /// One may apply once the cluster's name has been found.
    NeedsName,
    Missing,
}

/// Also removes the flags that do not apply to the cluster from `place`.
pub fn settings_of(
    file: &SettingsFile,
    place: &mut LocationFlags,
    choice: &ClusterChoice,
) -> Result<(Settings, EntryOfClusters), Failure> {
    let mut common =
        if choice.is_other { file.common.clone().for_any_cluster() } else { file.common.clone() };
    if !file.has_clusters() {
        return Ok((common, EntryOfClusters::Missing));
    }
    if choice.is_other {
        drop_flags_that_differ_between_clusters(file, place);
    }
    common.context.take_if(|_| choice.ignores_usual_context);
    let path = place.kubeconfig.clone().or(common.kubeconfig.clone());
    // A command that needs the kubeconfig reports its faults when it connects.
    let kubeconfig = &Contexts::read(path.as_deref()).unwrap_or_default();
    let name = choice.name.as_deref().or(place.name.as_deref()).or(common.name.as_deref());
    let entry = match &choice.found_name {
        Some(found) => file.entry_by_found_name(found)?,
        None => file.entry(Clues {
            context: place.context.as_deref(),
            name,
            kubeconfig,
            path: path.as_deref(),
            usual_context: common.context.as_deref().or(kubeconfig.current.as_deref()),
        }),
    };
    let may_have_its_name = name.is_none() && choice.found_name.is_none();
    let found = match entry {
        Some(_) => EntryOfClusters::Applied,
        None if may_have_its_name && file.has_entry_by_name(kubeconfig) => {
            EntryOfClusters::NeedsName
        }
        None => EntryOfClusters::Missing,
    };
    let own_kubeconfig = entry.and_then(|entry| entry.kubeconfig.as_deref());
    place.kubeconfig.take_if(|_| choice.is_other && own_kubeconfig.is_some());
    common.context.take_if(|_| own_kubeconfig.is_some());
    // The context that was asked for may be only the entry's name.
    place.context.take_if(|asked| {
        entry.is_some_and(|entry| entry.context.is_some())
            || own_kubeconfig.is_some_and(|file| {
                Contexts::read(Some(file)).is_ok_and(|all| !all.names.contains(asked))
            })
    });
    Ok((entry.cloned().unwrap_or_default().over(&common), found))
}

/// The commands that rollcage prints repeat an entry's values as flags. In another cluster, such a state
/// namespace would hide its unfinished roll and its driver.
fn drop_flags_that_differ_between_clusters(file: &SettingsFile, place: &mut LocationFlags) {
    let some_entry = |has: fn(&Settings) -> bool| file.entries().any(has);
    place.state_namespace.take_if(|_| some_entry(|it| it.state_namespace.is_some()));
    place.state_dir.take_if(|_| some_entry(|it| it.state_dir.is_some()));
    place.profile.take_if(|_| some_entry(|it| it.profile.is_some()));
    place.arm_endpoint.take_if(|_| some_entry(|it| it.arm_endpoint.is_some()));
    place.azure_login.take_if(|_| some_entry(|it| it.azure_login.is_some()));
}
