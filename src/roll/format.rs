//! Which journal format an event needs. An older rollcage refuses a newer format, so it cannot
//! misread the record.

use super::{ClusterChange, Effect, Event, Hold, Outcome, Reason, Remedy, Roll};
use crate::fleet::FaultKind;

impl Event {
    /// Returns the oldest format in which this event may be written. `roll` is the state before it.
    pub fn format(&self, roll: &Roll) -> u64 {
        match () {
            () if self.is_about_workloads() => 3,
            () if self.names_a_backend(roll) => 2,
            () => 1,
        }
    }

    /// Format 2 is for rolls that include a kind of group that format 1 did not have.
    fn names_a_backend(&self, roll: &Roll) -> bool {
        match self {
            Self::Started { selection, .. } => {
                selection.groups.iter().any(|each| each.group.backend.is_some())
            }
            _ => roll.groups.iter().any(|run| run.selection.group.backend.is_some()),
        }
    }

    /// Format 3 is for extra pods, pods that are left on a Node, Jobs, denied evictions and the
    /// drain timeouts of single groups.
    fn is_about_workloads(&self) -> bool {
        match self {
            Self::Started { driver_settings, .. } | Self::DriverChanged { driver_settings } => {
                let options = &driver_settings.options;
                options.keep_serving()
                    || options.evict_jobs()
                    || options.leave_pods.is_some()
                    || !options.drain_timeouts.is_empty()
            }
            Self::WriteEnded { outcome: Outcome::Failed(fault), .. } => {
                fault.kind == FaultKind::Admission
            }
            Self::PodsLeft { .. }
            | Self::Held { hold: Hold { reason: Some(Reason::JobRunning), .. } }
            | Self::Remedied {
                remedy: Remedy::KeepServing | Remedy::EvictJobs { .. } | Remedy::LeavePods { .. },
                ..
            }
            | Self::WriteAnnounced {
                effect:
                    Effect::Cluster {
                        change: ClusterChange::OrphanPod { .. } | ClusterChange::AdoptPod { .. },
                        ..
                    },
            } => true,
            _ => false,
        }
    }
}
