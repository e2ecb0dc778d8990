//! Decides which cluster a journal belongs to. This is needed because clusters with the same name
//! and region keep their journals in the same directory.

use std::fmt;

use super::{Log, copy::text_of};
use crate::{
    cluster::{Lease, StateConfigMaps, names},
    fleet::{ClusterName, Fleet, Identity, Node, RollId},
};

/// What is known about the cluster that the command is running against.
#[derive(Clone, Copy)]
pub struct CurrentCluster<'a> {
    pub identity: &'a Identity,
    pub machines: Machines<'a>,
    /// The cluster's ConfigMaps, including at least the newest roll's parts. Empty with
    /// `--cloudonly`.
    pub config_maps: &'a StateConfigMaps,
    /// Must be read before `config_maps`, so that it never counts more records than they contain.
    pub lease: Option<&'a Lease>,
}

#[derive(Clone, Copy)]
pub enum Machines<'a> {
    Unread,
    Fleet(&'a Fleet),
    /// Only the Nodes are known. This is for commands that do not log in to the cloud.
    Nodes(&'a [Node]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    This,
    Other,
    /// Nothing proves that the journal belongs to this cluster, so it is not used.
    Unproven,
}

impl CurrentCluster<'_> {
    pub fn owner_of(&self, log: &Log) -> Owner {
        let (roll, recorded) = (log.roll(), &log.roll().driver_settings.identity);
        if recorded.differs_from(self.identity) {
            return Owner::Other;
        }
        let has_its_machines = || match self.machines {
            Machines::Unread => false,
            Machines::Fleet(fleet) => {
                roll.is_of(fleet, recorded.account.is_some() && self.identity.account.is_some())
            }
            Machines::Nodes(nodes) => {
                let machines = roll.machines();
                nodes
                    .iter()
                    .filter_map(|node| node.instance.as_ref())
                    .any(|id| machines.contains(id))
            }
        };
        match recorded.is_same_as(self.identity) || self.has_record_of(log) || has_its_machines() {
            true => Owner::This,
            false => Owner::Unproven,
        }
    }

    fn has_record_of(&self, log: &Log) -> bool {
        let id = &log.roll().id;
        // A roll's ID is only its start time in seconds, so two clusters can have the same one.
        // Compare the first record if the cluster still has it.
        if let Some(first) = self.config_maps.get(&names::part(id, 0)) {
            return text_of(first).lines().next().is_some_and(|line| log.text().starts_with(line));
        }
        let named = self.lease.and_then(|lease| lease.unfinished.as_ref());
        named.is_some_and(|named| named.roll == *id)
            || self.config_maps.keys().any(|name| names::is_part_of(name, id))
    }

    pub(super) fn foreign(&self, origin: String, log: &Log) -> ForeignRoll {
        let roll = log.roll();
        ForeignRoll {
            origin,
            roll: roll.id.clone(),
            cluster: roll.cluster.clone(),
            theirs: roll.driver_settings.identity.clone(),
            ours: self.identity.clone(),
            is_in_cluster: false,
        }
    }
}

/// An unfinished roll of another cluster, whose journal is stored where this cluster's would be.
#[derive(Clone, Debug, PartialEq)]
pub struct ForeignRoll {
    origin: String,
    roll: RollId,
    cluster: ClusterName,
    theirs: Identity,
    ours: Identity,
    /// True if its ConfigMaps are in this cluster, for example after a restore from the other
    /// cluster's backup.
    pub(super) is_in_cluster: bool,
}

impl fmt::Display for ForeignRoll {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { origin, roll, cluster, theirs, ours, is_in_cluster } = self;
        let because =
            if theirs.differs_from(ours) { "" } else { ", and has none of that roll's machines" };
        let remedy = match is_in_cluster {
            true => {
                "Check --context and the cloud login. If they are right, delete those ConfigMaps and the Lease from this cluster."
            }
            false => {
                "Give each cluster its own --state-dir. If a partner has ended that roll, run `rollcage abort` on the other cluster once. If that cluster no longer exists, move that file away."
            }
        };
        write!(
            f,
            "{origin}: unfinished roll {roll} belongs to another cluster named {cluster} ({theirs}). This cluster is different ({ours}){because}. {remedy}"
        )
    }
}
