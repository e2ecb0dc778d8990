//! Machines that a person has asked for with `replace`: they are cordoned at once, and go before every
//! machine that has not begun.

use super::{
    Evaluation,
    flow::{Flow, Wait, record},
};
use crate::fleet::InstanceId;
use crate::{
    fleet::{NodeMarker, list},
    roll::{
        event::Event,
        state::{GroupPhase, GroupRun},
    },
};

impl Evaluation<'_> {
    /// The requested machines whose drain has not begun.
    pub(super) fn requested_and_untaken(&self) -> impl Iterator<Item = &InstanceId> {
        let runs = self.roll.groups.iter().filter(|run| run.serves_request);
        let due = runs.flat_map(|run| {
            let untaken =
                run.machine_runs.iter().filter(|each| !each.is_taken() && each.dropped.is_none());
            untaken.map(|each| &each.selected).chain(run.waiting())
        });
        due.filter(|each| each.requested).map(|each| &each.instance)
    }

    /// A sick Node must get no new pods while its replacement starts.
    pub(super) fn cordon_requested(&self) -> Flow {
        let cordon = |id| self.marker_write(id, self.cluster().node_of(id)?, NodeMarker::Cordon);
        let cordons: Vec<_> = self.requested_and_untaken().filter_map(cordon).collect();
        if cordons.is_empty() { Ok(()) } else { self.change_cluster(cordons) }
    }

    /// Returns false while a requested replacement or drain comes first, and for a driver that took the
    /// roll only for those.
    pub(super) fn may_start_unrequested(&self) -> bool {
        let roll = self.roll;
        !roll.driver_settings.requests_only
            && roll.open_drains().is_none()
            && !roll
                .groups
                .iter()
                .any(|run| run.serves_request && (run.began_for_request || run.has_open_request()))
    }

    /// A driver that took the roll only for a request leaves the rest as it is. It does finish the
    /// machines in progress that a requested machine has to wait for.
    pub(super) fn may_advance(&self, run: &GroupRun) -> bool {
        let is_awaited = || {
            !run.machine_runs.is_empty()
                && self.roll.groups.iter().any(GroupRun::has_waiting_request)
        };
        !self.roll.driver_settings.requests_only || run.serves_request || is_awaited()
    }

    pub(super) fn begin_group_for_request(&self, run: &GroupRun) -> Flow {
        let others = || self.roll.groups.iter().filter(|other| !other.selection.is_drain());
        let in_progress =
            list(others().flat_map(|other| &other.machine_runs).map(|each| each.id()), 3);
        if !in_progress.is_empty() {
            let requested =
                list(run.waiting().filter(|each| each.requested).map(|each| &each.instance), 3);
            return Wait::on(format!("{in_progress} to finish"))
                .detail(format!("{requested} is next."))
                .stay();
        }
        let is_busy = |other: &GroupRun| other.phase != GroupPhase::Done && other.began_for_request;
        if others().any(is_busy) {
            Ok(())
        } else {
            record(Event::GroupReached { group: run.name().clone() })
        }
    }
}
