//! The one choice of the journal to go on from, for every command.

use std::sync::Arc;

use super::{
    Dropped, Foreign, Here, JournalError, JournalStore, Log, Owner, copy, format::has_ended,
};
use crate::{
    cluster::{Lease, Unfinished, names},
    fleet::{Identity, RollId},
    roll::Roll,
};

#[derive(Default)]
pub struct Chosen {
    /// This cluster's latest roll, finished or not.
    pub log: Option<Log>,
    /// While there is one, no roll may start.
    pub foreign: Option<Foreign>,
    pub dropped: Option<Dropped>,
    /// A local journal that the chosen one would overwrite, and does not contain.
    pub superseded: Option<RollId>,
    /// The roll was ended with `--cloudonly`, which the cluster's copy does not say yet.
    pub is_end_unshared: bool,
    /// A partner has ended the roll, which the local journal does not say yet.
    is_end_not_local: bool,
    /// The latest local journal was passed over, and the machines may yet show it to be ours.
    pub needs_machines: bool,
}

impl Chosen {
    pub fn unfinished(&self) -> Option<Arc<Roll>> {
        self.log.as_ref().map(|log| log.roll().clone()).filter(|roll| !roll.is_over())
    }

    /// Stores the end that a partner wrote, so that `--cloudonly` cannot take the roll up again. A
    /// folder that is in use or cannot be written is left for the next command.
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

    /// What a person should know about the journals that were not chosen.
    pub fn warnings(&self) -> Vec<String> {
        let foreign = self.foreign.iter().map(ToString::to_string);
        foreign.chain(self.dropped.iter().map(ToString::to_string)).collect()
    }
}

/// Whether `log` is `local` and the rest of its roll.
fn ends(log: &Log, local: &Log) -> bool {
    log.roll().is_over() && !local.roll().is_over() && log.text().starts_with(local.text())
}

/// Changes nothing.
pub fn choose(store: &dyn JournalStore, here: Here<'_>) -> Result<Chosen, JournalError> {
    let Local { own: local, foreign, needs_machines } = read_store(store, here)?;
    let shared = copy::read(here.config_maps, local.as_ref())?;
    let is_unfinished = |log: &&Log| !log.roll().is_over();
    let unfinished = shared.as_ref().filter(is_unfinished);
    if let Some(log) = unfinished.filter(|log| here.owner_of(log) == Owner::Other) {
        let mut foreign = here.foreign(names::every_part(&log.roll().id), log);
        foreign.is_in_cluster = true;
        return Ok(Chosen { foreign: Some(foreign), ..Chosen::default() });
    }
    let is_open_in_cluster = unfinished.is_some();
    let is_shared_whole = check_against_lease(shared.as_ref(), here.lease).is_ok();
    let log = reconcile(local.clone(), shared);
    if !is_shared_whole {
        // Only the same roll makes up for it: a later local one knows nothing of its changes.
        let named = here.lease.and_then(|lease| lease.unfinished.as_ref()).map(|it| &it.roll);
        check_against_lease(log.as_ref().filter(|log| Some(&log.roll().id) == named), here.lease)?;
    }
    let is_end_unshared = is_open_in_cluster && log.as_ref().filter(is_unfinished).is_none();
    let (mut dropped, mut superseded) = (None, None);
    if let Some((local, log)) = local.as_ref().zip(log.as_ref()) {
        dropped = Dropped::between(local, log)?;
        superseded = Some(local.roll().id.clone())
            .filter(|id| *id == log.roll().id && !log.text().starts_with(local.text()));
    }
    let is_end_not_local =
        local.as_ref().zip(log.as_ref()).is_some_and(|(local, log)| ends(log, local));
    Ok(Chosen {
        log,
        foreign,
        dropped,
        superseded,
        is_end_unshared,
        is_end_not_local,
        needs_machines,
    })
}

/// Which of one cluster's copies to go on from. Every partner acts on the cluster's, so it wins
/// unless the local one only adds to it.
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

/// Fails if the lease tells of records that `latest`, the latest journal, does not have.
pub fn check_against_lease(
    latest: Option<&Log>,
    lease: Option<&Lease>,
) -> Result<(), JournalError> {
    let Some(Unfinished { roll, records }) = lease.and_then(|lease| lease.unfinished.as_ref())
    else {
        return Ok(());
    };
    let what = match latest.map(Log::roll) {
        Some(found) if (&found.id, found.seq) >= (roll, *records) => return Ok(()),
        Some(found) if found.id == *roll => {
            format!("it had {records} records, and only {} are left", found.seq)
        }
        _ => "the Lease names it as unfinished, but its ConfigMaps are gone".to_owned(),
    };
    Err(JournalError::Incomplete { roll: roll.clone(), what })
}

struct Local {
    /// This cluster's latest journal.
    own: Option<Log>,
    foreign: Option<Foreign>,
    needs_machines: bool,
}

fn read_store(store: &dyn JournalStore, here: Here<'_>) -> Result<Local, JournalError> {
    let (mut own, mut foreign, mut is_decided) = (None, None, false);
    let mut others: Vec<Identity> = Vec::new();
    for found in (0..).map_while(|age| store.read(age).transpose()) {
        // Older journals matter only if they are another cluster's, so their damage stops nothing.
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
                let log = <Log>::read(&origin, &bytes)?;
                let is_over = log.as_ref().is_some_and(|log| log.roll().is_over());
                (origin, log, is_over)
            }
        };
        let Some(log) = log else { continue };
        let is_in_the_way = match here.owner_of(&log) {
            Owner::Other => {
                // Only a cluster's latest journal says whether it has a roll under way.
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
                // It may be an old one of ours that a partner has finished and followed with
                // another, or one that stopped before it had read a machine.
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
