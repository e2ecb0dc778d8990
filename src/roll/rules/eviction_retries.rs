//! Retrying a refused eviction even though the pod's PDB has not changed.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use crate::{
    fleet::{ClusterView, ObjectName, Pod},
    roll::{MachineRun, state::Eviction},
};

pub const SLOW_RETRY: SignedDuration = SignedDuration::from_secs(20);

/// No watch shows when a webhook changes its answer, so it is asked more often.
const WEBHOOK_RETRY: SignedDuration = SignedDuration::from_secs(5);

/// A PDB gives the same answer for all its Ready pods, so only one pod per PDB is retried.
pub struct SlowRetries<'a> {
    cluster: &'a ClusterView,
    since: Timestamp,
    last_refusal: BTreeMap<&'a ObjectName, Timestamp>,
    retrying: BTreeSet<&'a ObjectName>,
}

impl<'a> SlowRetries<'a> {
    pub fn of(machine_run: &MachineRun, pods: &[&Pod], cluster: &'a ClusterView) -> Self {
        let mut retries = Self {
            cluster,
            since: machine_run.progress.since,
            last_refusal: BTreeMap::new(),
            retrying: BTreeSet::new(),
        };
        for pod in pods {
            if let Some(Eviction::Refused { at, .. }) = machine_run.drain.evictions.get(&pod.uid)
                && let Some(budget) = retries.protecting_pdb(pod)
            {
                let last = retries.last_refusal.entry(budget).or_insert(*at);
                *last = (*last).max(*at);
            }
        }
        retries
    }

    fn protecting_pdb(&self, pod: &Pod) -> Option<&'a ObjectName> {
        let budget = self.cluster.pdb_of(pod).filter(|budget| pod.ready && budget.required > 0);
        budget.map(|budget| &budget.name)
    }

    /// Returns when to retry the eviction. Every attempt is written to the journal, so the interval
    /// grows the longer the drain is blocked.
    pub fn due(&self, pod: &Pod, refused: Timestamp, by_webhook: bool) -> Timestamp {
        if by_webhook {
            return refused + WEBHOOK_RETRY.max(refused.duration_since(self.since) / 10);
        }
        let last = self
            .protecting_pdb(pod)
            .and_then(|budget| self.last_refusal.get(budget))
            .unwrap_or(&refused);
        *last + SLOW_RETRY.max(last.duration_since(self.since) / 10)
    }

    /// Of the pods that would get the same answer from one PDB, keeps only the last.
    pub fn one_per_pdb<'p>(
        &self,
        pods: impl DoubleEndedIterator<Item = &'p Pod>,
    ) -> impl Iterator<Item = &'p Pod> {
        let mut seen = BTreeSet::new();
        let kept: Vec<_> = pods
            .rev()
            .filter(|pod| self.protecting_pdb(pod).is_none_or(|budget| seen.insert(budget)))
            .collect();
        kept.into_iter().rev()
    }

    /// Reserves the retry of the pod's PDB for this pod. Returns false if another pod already has
    /// it.
    pub fn claim(&mut self, pod: &Pod) -> bool {
        self.protecting_pdb(pod).is_none_or(|budget| self.retrying.insert(budget))
    }
}
