//! The flags of `kubectl drain` that change what a drain does. They apply only to `rollcage drain`.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::machine_filter::quoted;
use crate::fleet::{LabelSelector, Pod};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct KubectlFlags {
    pub disable_eviction: bool,
    pub grace_seconds: Option<u32>,
    pub pod_selector: Option<LabelSelector>,
    /// The drain does not wait for a pod whose grace period ended longer ago than this.
    pub skip_wait_after: Option<SignedDuration>,
    /// `--ignore-daemonsets=false`.
    pub refuses_daemon_sets: bool,
    /// `--delete-emptydir-data=false`.
    pub refuses_local_data: bool,
}

impl KubectlFlags {
    pub const NONE: &Self = &Self {
        disable_eviction: false,
        grace_seconds: None,
        pod_selector: None,
        skip_wait_after: None,
        refuses_daemon_sets: false,
        refuses_local_data: false,
    };

    /// When the drain stops waiting for this pod.
    pub fn skips_wait_at(&self, pod: &Pod) -> Option<Timestamp> {
        pod.gone_by?.checked_add(self.skip_wait_after?).ok()
    }

    /// Returns false for a pod that the drain neither evicts nor waits for.
    pub fn includes(&self, pod: &Pod, now: Timestamp) -> bool {
        self.pod_selector.as_ref().is_none_or(|selector| selector.matches(&pod.labels))
            && self.skips_wait_at(pod).is_none_or(|at| now < at)
    }

    /// The flags as a person types them, each after a space.
    pub fn as_typed(&self) -> String {
        let flags = [
            self.disable_eviction.then(|| " --disable-eviction".to_owned()),
            self.grace_seconds.map(|seconds| format!(" --grace-period={seconds}")),
            self.pod_selector
                .as_ref()
                .map(|it| format!(" --pod-selector={}", quoted(&it.to_string()))),
            self.skip_wait_after
                .map(|it| format!(" --skip-wait-for-delete-timeout={}", it.as_secs())),
            self.refuses_daemon_sets.then(|| " --ignore-daemonsets=false".to_owned()),
            self.refuses_local_data.then(|| " --delete-emptydir-data=false".to_owned()),
        ];
        flags.into_iter().flatten().collect()
    }

    /// Describes each flag that makes the drain less safe than it would be without it.
    pub fn overrides(&self) -> Vec<String> {
        let flags = [
            self.disable_eviction.then(|| "--disable-eviction: pods are deleted, which bypasses their PDBs".to_owned()),
            self.grace_seconds.map(|seconds| format!("--grace-period={seconds}: pods get {seconds}s to stop, whatever they ask for")),
            self.pod_selector.as_ref().map(|selector| format!("--pod-selector={selector}: other pods stay on the Node")),
            self.skip_wait_after.map(|time| format!("--skip-wait-for-delete-timeout={}: pods that are stuck terminating may still be running", time.as_secs())),
        ];
        flags.into_iter().flatten().collect()
    }
}
