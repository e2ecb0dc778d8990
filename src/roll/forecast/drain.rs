//! Simulates the drain of one Node, to find problems before the real drain.

use super::{
    Finding, Kind, PodVerdict,
    scheduler_model::{SchedulerModel, State},
    simulation::{DrainSimulation, ReplacementTiming},
};
use crate::{
    fleet::{Group, Instance, Node, Pod, PodUid},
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
        timing: ReplacementTiming,
    ) -> (Vec<Finding>, Vec<PodVerdict>) {
        let Self { cluster, options, grants, .. } = *self;
        let Some(home) = scheduler.find(&node.name) else { return Default::default() };
        let flags = options.kubectl_flags(&machine.id);
        let is_included = |pod: &&Pod| flags.includes(pod, self.now);
        let modelled =
            DrainList::of(scheduler.pods_on(home).iter().copied().filter(is_included), cluster);
        let replacement = (timing != ReplacementTiming::Present)
            .then(|| scheduler.add(self.model_node(group, node), modelled.staying.clone()));
        match replacement {
            // Karpenter launches other machines for Pending pods.
            Some(_) if timing == ReplacementTiming::Before && group.is_dynamic_pool() => {}
            Some(surge) if timing == ReplacementTiming::Before => scheduler.admit_pending(surge),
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
        let present = DrainList::of(cluster.pods_on(&node.name).filter(is_included), cluster)
            .leave(|pod| Some(is_left(&pod.uid)?.1));
        let (mut findings, verdicts) = self.evictions(group, machine, node, &present);
        findings.extend(present.refusal(flags).map(|why| Finding::blocker(Kind::Eviction, why)));
        if !grants.skips_drain(machine) {
            findings.extend(
                present.must_be_gone.iter().filter_map(|pod| self.returning(scheduler, pod)),
            );
        }
        findings.extend(self.placement(scheduler, group, (node, home), &modelled, replacement));
        (findings, verdicts)
    }
}
