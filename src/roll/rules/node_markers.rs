//! The annotation that protects surge Nodes, and the taint that keeps pods off old Nodes.

use super::{Evaluation, Flow, GroupRules, writes::BATCH};
use crate::{
    fleet::{InstanceId, NodeMarker, Role},
    roll::{
        Goal, GroupRun, Slot,
        state::{Certainty, GroupPhase},
    },
};

impl Evaluation<'_> {
    /// Takes the taint and the fence off the Nodes of groups that have not started. Call it only while no
    /// group is in progress.
    pub(super) fn remove_remaining_taints(&self) -> Flow {
        self.remove_markers(|_, marker| {
            matches!(marker, NodeMarker::SoftTaint | NodeMarker::DoNotDisrupt)
        })
    }
}

impl GroupRules<'_> {
    /// Annotates surge Nodes so that cluster-autoscaler does not remove them. They look unused
    /// until the drain moves pods onto them.
    pub(super) fn disable_scale_down(&self) -> Flow {
        let Self { eval, run, .. } = *self;
        // If no drain is left, clean-up is removing these annotations, so do not add them again.
        let is_needed = !run.queue.due.is_empty()
            || run.machine_runs.iter().any(|machine_run| machine_run.slot == Slot::Surge);
        let mut annotations = self
            .surge_machines()
            .filter(|_| is_needed && !run.dropped && self.group.node_pool.is_none())
            .filter_map(|id| {
                eval.marker_write(id, eval.cluster().node_of(id)?, NodeMarker::ScaleDownDisabled)
            })
            .peekable();
        if annotations.peek().is_some() { eval.change_cluster(annotations) } else { Ok(()) }
    }

    pub(super) fn surge_machines(&self) -> impl Iterator<Item = &InstanceId> {
        let standing_in =
            self.run.machine_runs.iter().filter(|machine_run| machine_run.slot == Slot::Surge);
        standing_in
            .filter_map(|machine_run| machine_run.replacement.machine.as_ref())
            .chain(&self.run.machines.unassigned_surge)
            .filter(|id| self.group.living(id).is_some())
    }

    /// Adds a `PreferNoSchedule` taint to the Nodes that are still to be drained, so that evicted
    /// pods avoid them.
    pub(super) fn soft_taint(&self) -> Flow {
        let Self { eval, run, .. } = *self;
        // The other Nodes of a label group stay untouched until its command has worked once.
        let awaits_canary = run.selection.command.is_some() && !self.canary_passed();
        if matches!(eval.roll.scope.goal, Goal::DeleteInstance(_))
            || !eval.may_start_unrequested()
            || awaits_canary
        {
            return Ok(());
        }
        let in_machine_runs = run
            .machine_runs
            .iter()
            .filter(|machine_run| !machine_run.is_taken() && machine_run.dropped.is_none());
        let due = in_machine_runs
            .filter(|machine_run| !machine_run.removes_surge)
            .map(|machine_run| &machine_run.selected)
            .chain(&run.queue.due);
        // Evicted pods can also move to other groups, whose turn comes later.
        let comes_later = |other: &&GroupRun| {
            other.phase == GroupPhase::Queued
                && other.selection.role == Role::Node
                && eval.options().drains_and_terminates(other.name())
        };
        let later = eval
            .roll
            .groups
            .iter()
            .filter(comes_later)
            .filter(|_| eval.options().drains_and_terminates(run.name()));
        let due = due.chain(later.flat_map(|other| &other.queue.due));
        // Looking up each Node's record is slow, and only an uncertain record makes a tainted Node need a write.
        let mut records = eval.roll.cluster_changes.markers.iter();
        let is_certain = records.all(|((_, marker), own)| {
            *marker != NodeMarker::SoftTaint || own.certainty == Certainty::Placed
        });
        let mut taints = due
            .filter_map(|selected| {
                Some((&selected.instance, eval.cluster().node_of(&selected.instance)?))
            })
            .filter(|(_, node)| {
                !node.has(NodeMarker::Cordon) && run.selection.role != Role::Bastion
            })
            .filter(|(_, node)| !(is_certain && node.has(NodeMarker::SoftTaint)))
            .filter_map(|(instance, node)| eval.marker_write(instance, node, NodeMarker::SoftTaint))
            .take(BATCH)
            .peekable();
        if taints.peek().is_some() { eval.change_cluster(taints) } else { Ok(()) }
    }
}
