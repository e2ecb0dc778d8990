//! Writes a journal's text to its ConfigMaps, and rewrites any that were deleted or changed.

use std::collections::BTreeMap;

use super::{copy, fetch};
use crate::{
    cluster::{Cluster, StateConfigMaps, Store, Versions, names},
    fleet::{Fault, RollId},
};

#[derive(Default)]
pub struct Upload {
    roll: RollId,
    /// The whole text of the journal. It is all kept because any part may have to be written again.
    text: String,
    /// The parts that the cluster is known to hold, by ConfigMap name.
    stored: BTreeMap<String, Stored>,
    /// The index of the first part that may differ from the cluster's, and its offset in `text`.
    next: (usize, usize),
    is_behind: bool,
}

struct Stored {
    version: Option<String>,
    digest: (usize, u32),
}

fn digest(text: &str) -> (usize, u32) {
    (text.len(), crc32fast::hash(text.as_bytes()))
}

impl Upload {
    /// Records which parts the cluster holds. The next write to each part succeeds only if the part
    /// still has the recorded version.
    pub fn record_stored(&mut self, parts: &StateConfigMaps) {
        for (name, part) in parts {
            let digest = digest(copy::text_of(part));
            self.stored.insert(name.clone(), Stored { version: part.version.clone(), digest });
        }
    }

    pub fn extend(&mut self, roll: RollId, text: &str) {
        self.stored.retain(|name, _| names::is_part_of(name, &roll));
        self.roll = roll;
        self.text.push_str(text);
        self.is_behind = true;
    }

    pub fn roll(&self) -> &RollId {
        &self.roll
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    pub fn is_behind(&self) -> bool {
        self.is_behind
    }

    /// Returns true if `listed` suggests that a part was deleted or changed, so `compare` should
    /// run. The last part's version is ignored, because the list may be older than the latest
    /// write.
    pub fn may_differ_from(&self, listed: &Versions) -> bool {
        let last = names::part(&self.roll, self.next.0);
        self.stored.iter().any(|(name, stored)| match listed.get(name) {
            Some(version) => *name != last && *version != stored.version,
            None => true,
        })
    }

    /// Reads which parts the cluster holds, and arranges to rewrite any that are missing or
    /// changed. Returns the names and versions of all of rollcage's ConfigMaps.
    pub async fn compare(&mut self, cluster: &dyn Cluster) -> Result<Versions, Fault> {
        let listed = cluster.versions().await?;
        let known = self.stored.len();
        self.stored.retain(|name, stored| listed.get(name) == Some(&stored.version));
        if self.stored.len() < known && !self.is_empty() {
            (self.next, self.is_behind) = ((0, 0), true);
        }
        let mut changed = listed.clone();
        changed.retain(|name, _| {
            names::is_part_of(name, &self.roll) && !self.stored.contains_key(name)
        });
        self.record_stored(&fetch::listed(cluster, &changed).await?);
        Ok(listed)
    }

    /// Writes the next part that differs. It makes at most one write, so that the caller can renew
    /// the lease between writes.
    pub async fn write_next(&mut self, cluster: &dyn Cluster) -> Result<(), Fault> {
        let mut has_written = false;
        while self.is_behind && !has_written {
            let (index, from) = self.next;
            let (name, text) =
                (names::part(&self.roll, index), copy::first_part(&self.text[from..]));
            let (known, digest) = (self.stored.get(&name), digest(text));
            if known.is_none_or(|known| known.digest != digest) {
                let part = copy::part(name.clone(), text, known.and_then(|it| it.version.clone()));
                let version = Some(cluster.store(Store::ConfigMap(part)).await?);
                self.stored.insert(name, Stored { version, digest });
                has_written = true;
            }
            match from + text.len() {
                end if end == self.text.len() => self.is_behind = false,
                end => self.next = (index + 1, end),
            }
        }
        Ok(())
    }
}
