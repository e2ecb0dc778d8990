//! Which journal format an event needs. An older rollcage refuses a newer format, so it cannot
//! misread the record.

use super::{
    ClusterChange, Effect, Event, GroupSelection, Hold, Options, Outcome, Reason, Remedy, Roll,
    Scope, StopReason,
};
use crate::fleet::FaultKind;

impl Event {
    /// Returns the oldest format in which this event may be written. `roll` is the state before it.
    pub fn format(&self, roll: &Roll) -> u64 {
        match () {
            // An older version would drain this machine without waiting for the one before it.
            () if matches!(self, Self::MachineStarted { after: Some(_), .. }) => 8,
            () if self.is_reason_or_scheduled_pause() => 7,
            () if self.is_about_node_groups(roll) => 6,
            () if self.is_about_node_pools(roll) => 5,
            () if self.is_about_nodes(roll) => 4,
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

    fn is_reason_or_scheduled_pause(&self) -> bool {
        matches!(
            self,
            Self::ReasonGiven { .. }
                | Self::PauseScheduled { .. }
                | Self::PauseCancelled { .. }
                | Self::PauseReached { .. }
        )
    }

    /// Format 6 is for updates by EKS and for hand-overs, and for their settings.
    fn is_about_node_groups(&self, roll: &Roll) -> bool {
        let is_new = |part: &GroupSelection| part.eks_update().is_some() || part.sibling.is_some();
        let has_setting = |options: &Options| options.eks_update() || options.handover.is_some();
        match self {
            Self::Started { selection, driver_settings, .. } => {
                selection.groups.iter().any(is_new) || has_setting(&driver_settings.options)
            }
            Self::DriverChanged { driver_settings } if has_setting(&driver_settings.options) => {
                true
            }
            Self::Requested { groups, .. } if groups.iter().any(is_new) => true,
            _ => roll.groups.iter().any(|run| is_new(&run.selection)),
        }
    }

    /// Format 5 is for NodePools, and for the flags that only they use.
    fn is_about_node_pools(&self, roll: &Roll) -> bool {
        let has_pool = |parts: &[GroupSelection]| parts.iter().any(|it| it.group.is_node_pool());
        let has_flag = |options: &Options| options.zero_budget() || options.evict_do_not_disrupt();
        let is_new = match self {
            Self::Started { selection, driver_settings, .. } => {
                return has_pool(&selection.groups) || has_flag(&driver_settings.options);
            }
            Self::DriverChanged { driver_settings } => has_flag(&driver_settings.options),
            Self::Requested { groups, .. } => has_pool(groups),
            Self::Remedied { remedy, .. } => {
                matches!(remedy, Remedy::EvictDoNotDisrupt { .. } | Remedy::AnyType { .. })
            }
            _ => false,
        };
        is_new || roll.groups.iter().any(|run| run.selection.group.is_node_pool())
    }

    /// Format 4 is for `drain`, `replace`, label groups and the flags that choose machines. Every later
    /// record of such a roll has it too.
    fn is_about_nodes(&self, roll: &Roll) -> bool {
        let is_new = |scope: &Scope| !scope.filter.is_empty();
        match self {
            Self::Started { scope, selection, .. } => {
                is_new(scope)
                    || !selection.not_included.is_empty()
                    || selection.groups.iter().any(|part| part.command.is_some())
            }
            Self::DriverChanged { driver_settings } if driver_settings.requests_only => true,
            Self::Stopped { reason: StopReason::RequestsDone }
            | Self::Requested { .. }
            | Self::RequestRefused { .. }
            | Self::Remedied { remedy: Remedy::RunAgain { .. }, .. } => true,
            _ => {
                is_new(&roll.scope)
                    || roll.requests.is_used()
                    || roll.groups.iter().any(|run| run.selection.command.is_some())
            }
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
