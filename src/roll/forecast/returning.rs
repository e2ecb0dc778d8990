//! Finds pods that come back to their Node after an eviction, although the Node is cordoned.

use super::{Finding, Kind, scheduler_model::SchedulerModel, simulation::DrainSimulation};
use crate::{
    fleet::Pod,
    roll::left_pods::{has_fixed_node, is_pinned},
};

impl<'a> DrainSimulation<'a> {
    pub(super) fn returning(
        &self,
        scheduler: &mut SchedulerModel<'a>,
        pod: &'a Pod,
    ) -> Option<Finding> {
        let (name, workload) = (&pod.name, pod.workload()?);
        let or_leave = match self.cluster.pdb_of(pod) {
            Some(_) => "",
            None => ", or name the pod in leavePods",
        };
        let finding = if has_fixed_node(pod, self.cluster) {
            Finding::blocker(
                Kind::Returning,
                format!(
                    "{name} keeps coming back to this Node after each eviction, because {workload} sets nodeName. It will not come back once the Node is gone. Remove the nodeName{or_leave}."
                ),
            )
        } else if !pod.needs.tolerates_cordon() || is_pinned(pod) {
            return None;
        } else if pod.needs.tolerates_every_taint() && scheduler.prefers_own_node(pod) {
            Finding::blocker(
                Kind::Returning,
                format!(
                    "{name} keeps coming back to this Node after each eviction, because it tolerates the cordon and has no emptier Node to go to. Roll with a surge, or remove its toleration{or_leave}."
                ),
            )
        } else {
            Finding::warning(
                Kind::Returning,
                format!(
                    "{name} tolerates the cordon, so the scheduler may put it back on this Node. If it keeps coming back, the roll holds. Remove its toleration{or_leave}."
                ),
            )
        };
        Some(finding.about(pod))
    }
}
