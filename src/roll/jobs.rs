//! Decides whether evicting a Job's pod would fail the Job. An eviction counts against the Job's
//! `backoffLimit`, as any other failure of a pod does.

use crate::fleet::{ClusterView, Pod, Source};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobRisk {
    /// The Job starts the pod again.
    Restarts,
    Fails,
    /// This login may not list Jobs.
    Unknown,
}

pub fn is_job(pod: &Pod) -> bool {
    pod.owner.as_ref().is_some_and(|owner| !owner.is_long_running())
}

/// Returns `None` unless the pod belongs to a Job and is still running. `is_leaving` is true for
/// pods on other Nodes that are being evicted, whose failures the Job may not have counted yet.
pub fn risk(
    pod: &Pod,
    cluster: &ClusterView,
    is_leaving: impl Fn(&Pod) -> bool,
) -> Option<JobRisk> {
    let owner = pod.owner.as_ref().filter(|_| is_job(pod) && pod.is_active())?;
    if cluster.unreadable.contains(&Source::Jobs) {
        return Some(JobRisk::Unknown);
    }
    let retries_left = cluster.job(&owner.name).map_or(Some(0), |job| job.retries_left);
    let unfinished = cluster.pods_of(owner).filter(|each| !each.phase.is_finished());
    let lost = unfinished.filter(|each| each.node == pod.node || each.deleting || is_leaving(each));
    Some(match retries_left {
        Some(left) if lost.count() > left as usize => JobRisk::Fails,
        _ => JobRisk::Restarts,
    })
}

impl JobRisk {
    /// Says what a drain does with the pod. `evicts` is true if the loss of Jobs has been accepted.
    pub fn describe(self, pod: &Pod, evicts: bool) -> String {
        let job = pod.owner.as_ref().map(ToString::to_string).unwrap_or_default();
        let waits = "The drain waits for it to finish, up to the drain timeout. --evict-jobs evicts it at once.";
        let outcome = match (self, evicts) {
            (Self::Restarts, _) => {
                "It loses its work when it is evicted, and the Job starts it again.".to_owned()
            }
            (Self::Fails, true) => "Its eviction will fail the Job for good.".to_owned(),
            (Self::Fails, false) => format!("Its eviction would fail the Job for good. {waits}"),
            (Self::Unknown, true) => "Its eviction may fail the Job for good.".to_owned(),
            (Self::Unknown, false) => format!(
                "This login may not list Jobs, so rollcage cannot tell whether the Job survives an eviction. {waits}"
            ),
        };
        format!("{} is running for {job}. {outcome}", pod.name)
    }
}
