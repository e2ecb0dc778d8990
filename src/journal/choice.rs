//! Chooses which journal to continue from: the local one or the cluster copy. Every command uses
//! this code, so they all make the same choice.

use std::sync::Arc;

use super::{
    CurrentCluster, DroppedRoll, ForeignRoll, JournalError, JournalStore, Log, Owner, copy,
    format::has_ended,
};
use crate::{
    cluster::{Lease, UnfinishedRoll, names},
    fleet::{Identity, RollId},
    roll::Roll,
};

#[derive(Default)]
pub struct ChosenJournal {
    /// The journal of this cluster's latest roll, whether or not that roll has ended.
    pub log: Option<Log>,
    /// An unfinished roll of another cluster with the same name. No roll may start while it exists.
    pub foreign: Option<ForeignRoll>,
    pub dropped: Option<DroppedRoll>,
    /// A local journal that the chosen one would overwrite, and whose records would then be lost.
    pub superseded: Option<RollId>,
    /// True if the roll was ended with `--cloudonly`, and the cluster copy does not record that
    /// yet.
    pub is_end_unshared: bool,
    /// True if a partner has ended the roll, and the local journal does not record that yet.
    is_end_not_local: bool,
    /// True if the latest local journal was skipped because nothing showed that it belongs to this
    /// cluster. Choosing again with the fleet's machines may show that it does.
    pub needs_machines: bool,
}

impl ChosenJournal {
    pub fn unfinished(&self) -> Option<Arc<Roll>> {
        self.log.as_ref().and_then(Log::unfinished_roll).cloned()
    }

    /// Updates the local journal after a partner has ended the roll, so that `--cloudonly` cannot
    /// resume that roll. If the state directory is locked or not writable, a later command tries
    /// again.
    pub fn store_end(&self, store: &(dyn JournalStore + 'static)) {
        let Some(log) = self.log.as_ref().filter(|_| self.is_end_not_local) else { return };
        let store = || {
            let _lock = store.lock("another rollcage command")?;
            match store.latest()?.filter(|local| ends(log, local)) {
                Some(_) => store.write(&log.roll().id, 0, log.text()),
                None => Ok(()),
            }
        };
        if let Err(error) = store() {
            tracing::debug!("the local journal was left unfinished: {error}");
        }
    }

    /// Returns warnings about the journals that were not chosen.
    pub fn warnings(&self) -> Vec<String> {
        let foreign = self.foreign.iter().map(ToString::to_string);
        foreign.chain(self.dropped.iter().map(ToString::to_string)).collect()
    }
}

/// Returns true if `local` is unfinished, and `log` continues it to the end of the roll.
fn ends(log: &Log, local: &Log) -> bool {
    log.roll().is_over() && !local.roll().is_over() && log.text().starts_with(local.text())
}

/// Chooses the journal to continue from, and writes nothing. The records of `parsed` are not parsed again.
pub fn choose(
    store: &dyn JournalStore,
    here: CurrentCluster<'_>,
    parsed: Option<&Log>,
) -> Result<ChosenJournal, JournalError> {
    let Local { own: local, foreign, needs_machines } = read_store(store, here, parsed)?;
    let shared = copy::read(here.config_maps, local.as_ref(), parsed)?;
    let is_unfinished = |log: &&Log| !log.roll().is_over();
    let unfinished = shared.as_ref().filter(is_unfinished);
    if let Some(log) = unfinished.filter(|log| here.owner_of(log) == Owner::Other) {
        let mut foreign = here.foreign(names::every_part(&log.roll().id), log);
        foreign.is_in_cluster = true;
        return Ok(ChosenJournal { foreign: Some(foreign), ..ChosenJournal::default() });
    }
    let is_open_in_cluster = unfinished.is_some();
    let is_shared_whole = check_against_lease(shared.as_ref(), here.lease).is_ok();
    let log = reconcile(local.clone(), shared);
    if !is_shared_whole {
        // The cluster copy is incomplete. Only a local journal of the same roll can replace it,
        // because the journal of a later roll does not record this roll's changes.
        let named = here.lease.and_then(|lease| lease.unfinished.as_ref()).map(|it| &it.roll);
        check_against_lease(log.as_ref().filter(|log| Some(&log.roll().id) == named), here.lease)?;
    }
    let is_end_unshared = is_open_in_cluster && log.as_ref().filter(is_unfinished).is_none();
    let (mut dropped, mut superseded) = (None, None);
    if let Some((local, log)) = local.as_ref().zip(log.as_ref()) {
        dropped = DroppedRoll::between(local, log)?;
        superseded = Some(local.roll().id.clone())
            .filter(|id| *id == log.roll().id && !log.text().starts_with(local.text()));
    }
    let is_end_not_local =
        local.as_ref().zip(log.as_ref()).is_some_and(|(local, log)| ends(log, local));
    Ok(ChosenJournal {
        log,
        foreign,
        dropped,
        superseded,
        is_end_unshared,
        is_end_not_local,
        needs_machines,
    })
}

/// Chooses between the local journal and the cluster copy. Every partner acts on the cluster copy,
/// so that is chosen unless the local journal continues it, or is of a later roll after it ended.
pub fn reconcile(local: Option<Log>, shared: Option<Log>) -> Option<Log> {
    match (local, shared) {
        (Some(local), Some(shared)) => {
            let extends = local.text().starts_with(shared.text());
            let follows = shared.roll().is_over() && local.roll().id > shared.roll().id;
            Some(if extends || follows { local } else { shared })
        }
        (local, shared) => local.or(shared),
    }
}

/// Fails if the Lease shows that records were written which `latest`, the latest journal, lacks.
pub fn check_against_lease(
    latest: Option<&Log>,
    lease: Option<&Lease>,
) -> Result<(), JournalError> {
    let Some(UnfinishedRoll { roll, records, .. }) =
        lease.and_then(|lease| lease.unfinished.as_ref())
    else {
        return Ok(());
    };
    let what = match latest.map(Log::roll) {
        Some(found) if (&found.id, found.seq) >= (roll, *records) => return Ok(()),
        Some(found) if found.id == *roll => {
            format!("it had {records} records, and only {} are left", found.seq)
        }
        _ => "the Lease says that the roll is unfinished, but its ConfigMaps are gone".to_owned(),
    };
    Err(JournalError::Incomplete { roll: roll.clone(), what })
}

struct Local {
    /// This cluster's latest journal.
    own: Option<Log>,
    foreign: Option<ForeignRoll>,
    needs_machines: bool,
}

fn read_store(
    store: &dyn JournalStore,
    here: CurrentCluster<'_>,
    parsed: Option<&Log>,
) -> Result<Local, JournalError> {
    let (mut own, mut foreign, mut is_decided) = (None, None, false);
    let mut others: Vec<Identity> = Vec::new();
    for found in (0..).map_while(|age| store.read(age).transpose()) {
        // An older journal matters only if it belongs to another cluster, so a damaged one is
        // skipped.
        let (origin, log, is_over) = match found {
            Ok((origin, bytes)) if is_decided => {
                let is_over = has_ended(&bytes);
                let first = bytes.split_inclusive(|byte| *byte == b'\n').next();
                let needed = first.filter(|_| is_over).unwrap_or(&bytes);
                let log = <Log>::read(&origin, needed).ok().flatten();
                (origin, log, is_over)
            }
            Err(_) if is_decided => continue,
            found => {
                let (origin, bytes) = found?;
                let log = Log::read_reusing(parsed, &origin, &bytes)?;
                let is_over = log.as_ref().is_some_and(|log| log.roll().is_over());
                (origin, log, is_over)
            }
        };
        let Some(log) = log else { continue };
        let is_in_the_way = match here.owner_of(&log) {
            Owner::Other => {
                // Only that cluster's latest journal shows whether it has a roll in progress.
                let identity = &log.roll().driver_settings.identity;
                let is_its_latest = others.iter().all(|other| other.differs_from(identity));
                others.push(identity.clone());
                is_its_latest
            }
            _ if is_decided => false,
            Owner::This => {
                (own, is_decided) = (Some(log), true);
                continue;
            }
            Owner::Unproven => {
                is_decided = true;
                // Do not let this journal block a roll if it could be this cluster's own. That is
                // possible if a partner finished its roll and started another, or if its roll
                // stopped before it read any machine.
                let is_outdated = names::newest_roll(here.config_maps.keys())
                    .is_some_and(|newest| newest > log.roll().id);
                !is_outdated && !log.roll().machines().is_empty()
            }
        };
        if is_in_the_way && !is_over && foreign.is_none() {
            foreign = Some(here.foreign(origin, &log));
        }
    }
    Ok(Local { needs_machines: is_decided && own.is_none(), own, foreign })
}
