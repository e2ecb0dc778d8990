//! Decides which pods a drain evicts, by the same rules as `kubectl drain`.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Losses, Options, kubectl_flags::KubectlFlags};
use crate::fleet::{ClusterView, Pod, PodRef, list};

/// Why a drain does not evict a pod that `kubectl drain` would evict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LeftBecause {
    Pinned,
    OnlyNode,
    Setting,
    Chosen,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeftPod {
    pub pod: PodRef,
    pub because: LeftBecause,
}

impl fmt::Display for LeftBecause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pinned => "its controller pins it to this Node",
            Self::OnlyNode => "it tolerates the cordon and fits on no other Node",
            Self::Setting => "leavePods names it",
            Self::Chosen => "a person chose to leave it",
        })
    }
}

impl fmt::Display for LeftPod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.pod.name, self.because)
    }
}

/// A Node's pods, grouped by what a drain does with them.
#[derive(Debug, Default)]
pub struct DrainList<'a> {
    /// Pods that must be gone before the Node counts as empty.
    pub must_be_gone: Vec<&'a Pod>,
    /// Pods that have already finished. The drain evicts them, but does not wait for them.
    pub finished: Vec<&'a Pod>,
    /// DaemonSet pods and mirror pods, which the drain does not evict.
    pub staying: Vec<&'a Pod>,
    /// The pods in `must_be_gone` that no controller would recreate.
    pub unmanaged: Vec<&'a Pod>,
    /// The pods that `leave` has taken out of `must_be_gone`.
    pub left: Vec<(&'a Pod, LeftBecause)>,
}

impl<'a> DrainList<'a> {
    pub fn of(pods: impl IntoIterator<Item = &'a Pod>, cluster: &ClusterView) -> Self {
        let mut pods: Vec<_> = pods.into_iter().collect();
        pods.sort_by(|a, b| a.name.cmp(&b.name));
        let mut sorted = Self::default();
        for pod in pods {
            let daemon_set = pod.owner.as_ref().filter(|owner| owner.is_daemon_set());
            let orphan = daemon_set.is_some_and(|owner| !cluster.has_daemon_set(&owner.name));
            if pod.mirror {
                sorted.staying.push(pod);
            } else if pod.phase.is_finished() {
                sorted.finished.push(pod);
            } else if daemon_set.is_some() && !orphan {
                sorted.staying.push(pod);
            } else {
                sorted.must_be_gone.push(pod);
                if (orphan || pod.owner.is_none()) && !pod.deleting {
                    sorted.unmanaged.push(pod);
                }
            }
        }
        sorted
    }

    /// Moves each pod for which `why` gives a reason from `must_be_gone` to `left`. A pod that is
    /// already being deleted is still waited for.
    pub fn leave(mut self, mut why: impl FnMut(&'a Pod) -> Option<LeftBecause>) -> Self {
        self.must_be_gone.retain(|pod| {
            let because = if pod.deleting { None } else { why(pod) };
            self.left.extend(because.map(|because| (*pod, because)));
            because.is_none()
        });
        self.unmanaged.retain(|pod| self.left.iter().all(|(left, _)| left.uid != pod.uid));
        self
    }

    /// Every pod that runs until the machine is terminated.
    pub fn remaining(&self) -> impl Iterator<Item = &'a Pod> {
        self.staying.iter().copied().chain(self.left.iter().map(|(pod, _)| *pod))
    }

    /// Says which pods a flag with the value `false` forbids the drain for, if there are any.
    pub fn refusal(&self, flags: &KubectlFlags) -> Option<String> {
        let daemons = self.staying.iter().filter(|pod| flags.refuses_daemon_sets && !pod.mirror);
        let local =
            self.must_be_gone.iter().filter(|pod| flags.refuses_local_data && pod.local_data);
        match (list(daemons.map(|pod| &pod.name), 5), list(local.map(|pod| &pod.name), 5)) {
            (daemons, _) if !daemons.is_empty() => Some(format!(
                "--ignore-daemonsets is false, and these pods belong to DaemonSets: {daemons}."
            )),
            (_, local) if !local.is_empty() => Some(format!(
                "--delete-emptydir-data is false, and these pods have emptyDir data: {local}."
            )),
            _ => None,
        }
    }

    pub fn losses(&self) -> Losses {
        let local = self.must_be_gone.iter().filter(|pod| pod.local_data);
        local.chain(&self.unmanaged).map(|pod| pod.name.clone()).collect()
    }

    /// The warnings to show to a person before they approve the drain.
    pub fn warnings(&self, options: &Options) -> Vec<String> {
        let local: Vec<_> =
            self.must_be_gone.iter().filter(|pod| pod.local_data).map(|pod| &pod.name).collect();
        let mut warnings = Vec::new();
        if !local.is_empty() {
            warnings.push(format!("These pods lose their emptyDir data: {}.", list(local, 8)));
        }
        if !self.unmanaged.is_empty() {
            let names = list(self.unmanaged.iter().map(|pod| &pod.name), 8);
            warnings.push(if options.evict_unmanaged() {
                format!("No controller will recreate these pods: {names}.")
            } else {
                format!("The drain will hold, because these pods have no controller: {names}.")
            });
        }
        let left = self.left.iter().filter(|(_, because)| *because != LeftBecause::Pinned);
        let left =
            list(left.map(|(pod, because)| LeftPod { pod: pod.reference(), because: *because }), 8);
        if !left.is_empty() {
            warnings
                .push(format!("These pods are not evicted, and stop with the machine: {left}."));
        }
        warnings
    }
}
