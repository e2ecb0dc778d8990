//! Downloads one roll's journal from the cluster, without downloading those of other rolls.

use futures::{StreamExt, TryStreamExt, stream};

use super::copy::{is_full, text_of};
use crate::{
    cluster::{CONCURRENT_READS, Cluster, StateConfigMaps, Versions, names},
    fleet::{Fault, RollId},
};

/// Downloads the parts of the newest roll's journal.
pub async fn newest(cluster: &dyn Cluster) -> Result<StateConfigMaps, Fault> {
    let mut parts = StateConfigMaps::new();
    refresh(cluster, &mut parts).await.map(|()| parts)
}

/// Updates `parts` to hold the newest roll's journal. Unchanged parts are not downloaded again.
pub async fn refresh(cluster: &dyn Cluster, parts: &mut StateConfigMaps) -> Result<(), Fault> {
    let mut versions = cluster.versions().await?;
    let newest = names::newest_roll(versions.keys()).unwrap_or_default();
    versions.retain(|name, _| names::is_part_of(name, &newest));
    parts.retain(|name, part| versions.get(name) == Some(&part.version));
    versions.retain(|name, _| !parts.contains_key(name));
    parts.extend(listed(cluster, &versions).await?);
    Ok(())
}

/// Downloads the inbox ConfigMap. The result is empty if there is none.
pub async fn inbox(cluster: &dyn Cluster) -> Result<StateConfigMaps, Fault> {
    let found = cluster.config_map(names::INBOX).await?;
    Ok(found.into_iter().map(|inbox| (inbox.name.clone(), inbox)).collect())
}

pub async fn roll(cluster: &dyn Cluster, roll: &RollId) -> Result<StateConfigMaps, Fault> {
    let mut versions = cluster.versions().await?;
    versions.retain(|name, _| names::is_part_of(name, roll));
    listed(cluster, &versions).await
}

/// Downloads the last known part of `roll` again, and any parts after it. Returns false if that
/// part has been deleted.
pub async fn tail(
    cluster: &dyn Cluster,
    roll: &RollId,
    parts: &mut StateConfigMaps,
) -> Result<bool, Fault> {
    let is_final = |name: &String| parts.get(name).is_some_and(|part| is_full(text_of(part)));
    let mut index = (0..).take_while(|index| is_final(&names::part(roll, *index))).count();
    loop {
        let name = names::part(roll, index);
        let Some(part) = cluster.config_map(&name).await? else {
            return Ok(!parts.contains_key(&name));
        };
        let goes_on = is_full(text_of(&part));
        parts.insert(name, part);
        if !goes_on {
            return Ok(true);
        }
        index += 1;
    }
}

/// Downloads the ConfigMaps named in `which`, and skips any that no longer exist.
pub(super) async fn listed(
    cluster: &dyn Cluster,
    which: &Versions,
) -> Result<StateConfigMaps, Fault> {
    let reads: Vec<_> = which.keys().map(|name| cluster.config_map(name)).collect();
    let found: Vec<_> = stream::iter(reads).buffered(CONCURRENT_READS).try_collect().await?;
    Ok(found.into_iter().flatten().map(|each| (each.name.clone(), each)).collect())
}
