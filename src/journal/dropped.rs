//! Finds changes that only a local journal records, when the cluster copy is chosen instead of it.
//!
//! Normally a write is recorded in the cluster copy before it is sent. With `--cloudonly` it is
//! recorded only locally, so those local records describe real changes.

use std::{collections::BTreeMap, fmt};

use super::{JournalError, Log};
use crate::{
    fleet::{RollId, list},
    roll::{Effect, Event, Outcome},
};

const MOST_NAMED: usize = 50;

#[derive(Clone, Debug, PartialEq)]
pub struct DroppedRoll {
    roll: RollId,
    /// The writes that took effect, or may have.
    made: Vec<String>,
    /// The temporary changes that those writes made. No roll will undo them now.
    pub in_place: Vec<String>,
}

impl DroppedRoll {
    /// Returns `None` if `chosen` lacks none of the writes in `local` that may have taken effect.
    pub(super) fn between(local: &Log, chosen: &Log) -> Result<Option<Self>, JournalError> {
        let is_other_roll = local.roll().id != chosen.roll().id;
        if chosen.text().starts_with(local.text()) || (is_other_roll && local.roll().is_over()) {
            return Ok(None);
        }
        let pairs = local.text().lines().zip(chosen.text().lines());
        let mut shared = pairs.take_while(|(one, other)| one == other).count() as u64;
        let (mut cloud_only, mut made) = (false, BTreeMap::new());
        local.replay(|record, _| {
            match record.event {
                Event::Started { driver_settings, .. }
                | Event::DriverChanged { driver_settings } => {
                    cloud_only = driver_settings.cloud_only
                }
                Event::WriteAnnounced { effect: effect @ Effect::Group { .. } } if cloud_only => {
                    made.insert(record.seq, effect.to_string());
                }
                Event::WriteEnded {
                    intent,
                    outcome: Outcome::NotDone | Outcome::Unchanged | Outcome::Failed(_),
                } => drop(made.remove(&intent)),
                _ => {}
            }
            // A driver without `--cloudonly` has stored all earlier records in the cluster copy of
            // that roll, so they are not lost.
            if is_other_roll && !cloud_only {
                shared = record.seq;
            }
        })?;
        let made: Vec<_> = made.split_off(&(shared + 1)).into_values().collect();
        if made.is_empty() {
            return Ok(None);
        }
        let known: String = local.text().split_inclusive('\n').take(shared as usize).collect();
        let known = <Log>::read("the journal", known.as_bytes())?.unwrap_or_default();
        let before = known.roll().changes(usize::MAX);
        let mut in_place = local.roll().changes(usize::MAX);
        in_place.retain(|change| !before.contains(change));
        Ok(Some(Self { roll: local.roll().id.clone(), made, in_place }))
    }
}

impl fmt::Display for DroppedRoll {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "The cluster copy of the journal does not record these changes, which roll {} made with --cloudonly: {}.",
            self.roll,
            list(&self.made, MOST_NAMED)
        )?;
        if !self.in_place.is_empty() {
            write!(f, " Check these and undo them by hand: {}.", self.in_place.join("; "))?;
        }
        Ok(())
    }
}
