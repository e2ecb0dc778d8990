//! Simulates the drain of one Node, to find problems before the real drain.

use super::{
    Finding, PodVerdict,
    scheduler_model::{SchedulerModel, State},
    simulation::{DrainSimulation, ReplacementTiming},
};
use crate::{
    fleet::{Group, Instance, Node, PodUid},
    roll::{DrainList, left_pods::LeavingRules},
};

impl<'a> DrainSimulation<'a> {
    /// Returns what the drain would run into, and a verdict on each pod that it evicts. The pods are
    /// moved in `scheduler`, unless they do not fit and that blocks the drain.
    pub fn drain(
        &self,
        scheduler: &mut SchedulerModel<'a>,
        group: &Group,
        machine: &Instance,
        node: &'a Node,
        newcomer: ReplacementTiming,
    ) -> (Vec<Finding>, Vec<PodVerdict>) {
        let Self { cluster, options, grants, .. } = *self;
        let Some(home) = scheduler.find(&node.name) else { return Default::default() };
        let modelled = DrainList::of(scheduler.pods_on(home).iter().copied(), cluster);
        let fresh = (newcomer != ReplacementTiming::Present)
            .then(|| scheduler.add(self.model_node(group, node), modelled.staying.clone()));
        match fresh {
            Some(surge) if newcomer == ReplacementTiming::Before => scheduler.admit_pending(surge),
            Some(later) => scheduler.set(later, State::Gone),
            None => {}
        }
        scheduler.set(home, State::Closed);
        let rules = LeavingRules { cluster, options, grants };
        let modelled = modelled
            .leave(|pod| rules.why_left(pod, node, false, |pod| scheduler.fits_elsewhere(pod)));
        // The model also has the pods that earlier drains will move here. They are judged with the Node
        // that they are on now.
        let is_left = |uid: &PodUid| modelled.left.iter().find(|(left, _)| left.uid == *uid);
        let present = DrainList::of(cluster.pods_on(&node.name), cluster)
            .leave(|pod| Some(is_left(&pod.uid)?.1));
        let (mut findings, verdicts) = self.evictions(group, machine, node, &present);
        if !grants.skips_drain(machine) {
            findings.extend(
                present.must_be_gone.iter().filter_map(|pod| self.returning(scheduler, pod)),
            );
        }
        findings.extend(self.placement(scheduler, group, (node, home), &modelled, fresh));
        (findings, verdicts)
    }
}
