//! Asking again for a refused eviction whose budget has shown no change.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use crate::{
    fleet::{ClusterView, ObjectName, Pod},
    roll::{MachineRun, state::Eviction},
};

pub const SLOW_RETRY: SignedDuration = SignedDuration::from_secs(20);

/// A budget gives all its Ready pods the same answer, so one of them asks for all.
pub struct SlowRetries<'a> {
    cluster: &'a ClusterView,
    since: Timestamp,
    last_refusal: BTreeMap<&'a ObjectName, Timestamp>,
    control_request: BTreeSet<&'a ObjectName>,
}

impl<'a> SlowRetries<'a> {
    pub fn of(machine_run: &MachineRun, pods: &[&Pod], cluster: &'a ClusterView) -> Self {
        let mut retries = Self {
            cluster,
            since: machine_run.progress.since,
            last_refusal: BTreeMap::new(),
            control_request: BTreeSet::new(),
        };
        for pod in pods {
            if let Some(Eviction::Refused { at, .. }) = machine_run.drain.evictions.get(&pod.uid)
                && let Some(budget) = retries.guard_of(pod)
            {
                let last = retries.last_refusal.entry(budget).or_insert(*at);
                *last = (*last).max(*at);
            }
        }
        retries
    }

    fn guard_of(&self, pod: &Pod) -> Option<&'a ObjectName> {
        let budget = self.cluster.budget_of(pod).filter(|budget| pod.ready && budget.required > 0);
        budget.map(|budget| &budget.name)
    }

    /// Each try is journalled, so a drain that is stuck for hours tries ever less often.
    pub fn due(&self, pod: &Pod, refused: Timestamp) -> Timestamp {
        let last =
            self.guard_of(pod).and_then(|budget| self.last_refusal.get(budget)).unwrap_or(&refused);
        *last + SLOW_RETRY.max(last.duration_since(self.since) / 10)
    }

    /// Keeps the last of those that get the same answer.
    pub fn one_per_budget<'p>(
        &self,
        pods: impl DoubleEndedIterator<Item = &'p Pod>,
    ) -> impl Iterator<Item = &'p Pod> {
        let mut seen = BTreeSet::new();
        let kept: Vec<_> = pods
            .rev()
            .filter(|pod| self.guard_of(pod).is_none_or(|budget| seen.insert(budget)))
            .collect();
        kept.into_iter().rev()
    }

    /// False if another pod is asking its budget already.
    pub fn claim(&mut self, pod: &Pod) -> bool {
        self.guard_of(pod).is_none_or(|budget| self.control_request.insert(budget))
    }
}
