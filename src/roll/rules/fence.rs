//! Keeping Karpenter from removing the Nodes that a roll works with, and letting it back in.
//!
//! The fence is the annotation `karpenter.sh/do-not-disrupt`, and with `--zero-budget` also a budget.

use jiff::SignedDuration;

use super::{
    GroupRules, MachineRules,
    flow::{Flow, NextAction, ReadRequest, Wait, need},
    writes::BATCH,
};
use crate::{
    fleet::{InstanceId, Node, NodeMarker, Process, Source},
    roll::{
        Cause, ClusterChange, Effect, GroupChange, GroupRun, Reason,
        state::{Certainty, GroupPhase},
    },
};

const FENCE: NodeMarker = NodeMarker::DoNotDisrupt;
/// The fence recalls nothing that Karpenter has already decided. That shows within this time.
const DECISIONS_SHOW_WITHIN: SignedDuration = SignedDuration::from_secs(15);

impl<'a> GroupRules<'a> {
    /// False once the group only cleans up, which removes the fence.
    fn has_work(&self) -> bool {
        let run = self.run;
        let has_machines = !run.queue.due.is_empty()
            || !run.queue.deferred.is_empty()
            || run.machine_runs.iter().any(|each| !each.removes_surge);
        has_machines && !run.dropped
    }

    /// The selected machines of this pool and of those that come later, and the machines made for them.
    fn nodes_to_fence(&self) -> impl Iterator<Item = (&'a InstanceId, &'a Node)> {
        let Self { eval, run, group, .. } = *self;
        let takes_all = eval.may_start_unrequested();
        let comes_later = move |other: &&GroupRun| {
            other.phase == GroupPhase::Queued && !other.dropped && takes_all
        };
        let runs = [run].into_iter().chain(eval.roll.groups.iter().filter(comes_later));
        let selected =
            runs.filter(|each| each.selection.group.is_node_pool()).flat_map(move |each| {
                let in_progress = each
                    .machine_runs
                    .iter()
                    .filter(|it| it.terminated_at().is_none() && !it.removes_surge);
                in_progress
                    .map(|it| &it.selected)
                    .chain(each.waiting().filter(move |it| takes_all || it.requested))
            });
        let created = group.members().filter(move |each| {
            group.node_pool.is_some() && run.machines.created.contains_key(each.id.name())
        });
        let machines = selected.map(|each| &each.instance).chain(created.map(|each| &each.id));
        machines.filter_map(move |id| Some((id, eval.cluster().node_of(id)?)))
    }

    pub(super) fn fence(&self) -> Flow {
        if !self.has_work() {
            return Ok(());
        }
        let eval = self.eval;
        let (mut due, mut lost) = (Vec::new(), None);
        for (instance, node) in self.nodes_to_fence() {
            match eval.roll.cluster_changes.markers.get(&(node.reference(), FENCE)) {
                Some(own) if own.certainty == Certainty::Placed => {
                    lost = lost.or((!node.has(FENCE)).then_some(node))
                }
                _ if due.len() < BATCH => due.push(Effect::Cluster {
                    instance: instance.clone(),
                    change: ClusterChange::AddMarker { node: node.reference(), marker: FENCE },
                }),
                _ => break,
            }
        }
        if !due.is_empty() {
            return eval.change_cluster(due);
        }
        if let Some(node) = lost {
            // The watch may only be behind.
            let written = eval.roll.cluster_changes.fence.last_write;
            eval.fresh(
                eval.world.watches.as_ref(),
                written,
                Source::Watches,
                ReadRequest::Watches,
            )?;
            return Wait::blocked(
                format!("someone has removed the {FENCE} from {}", node.name),
                "Karpenter may now remove that Node at any time.",
            )
            .because(Reason::Unfenced)
            .hold(Cause::NodeChanged, "Find out why. Retry to add it again, or abort.");
        }
        self.add_zero_budget()
    }

    fn add_zero_budget(&self) -> Flow {
        let Self { eval, run, group, .. } = *self;
        let process = Process::Disruption;
        let is_editable = group.node_pool.as_ref().is_some_and(|pool| pool.is_editable);
        if !eval.options().zero_budget() || !is_editable || group.suspended.contains(&process) {
            return Ok(());
        }
        if run.to_undo.suspended.contains(&process) && !run.to_undo.lost_budget {
            let detail = "Argo CD and Flux undo such a change. Karpenter may now consolidate the pool's other Nodes.";
            return Wait::blocked(
                format!("someone has removed the budget of 0 nodes from {}", run.name()),
                detail,
            )
            .because(Reason::Unfenced)
            .hold(
                Cause::GroupUnfit,
                "Stop that tool and retry, or run again with --zero-budget=false.",
            );
        }
        self.change(GroupChange::Suspend { process })
    }

    /// Claims go first, because a Node that registers gets its claim's annotations.
    pub(super) fn lift_fence(&self) -> Flow {
        let Self { eval, run, group, .. } = *self;
        let fenced =
            group.members().filter(|each| each.claim.as_ref().is_some_and(|it| it.is_fenced));
        let machines: Vec<_> = fenced.map(|each| each.id.clone()).take(BATCH).collect();
        if !machines.is_empty() {
            return self.change(GroupChange::Unfence { machines });
        }
        // A stalled watch would hide a surge Node that has registered since.
        if group.node_pool.is_some() && !run.machines.created.is_empty() {
            eval.fresh(
                eval.world.watches.as_ref(),
                run.writes.read_after,
                Source::Watches,
                ReadRequest::Watches,
            )?;
        }
        eval.remove_markers(|id, marker| marker == FENCE && run.machines.known.contains(id))?;
        // The journal lacks a Node that got the annotation from its claim late, or from a roll that was lost.
        let is_left = |node: &Node| {
            node.is_fenced_by_a_roll()
                && !eval.roll.cluster_changes.fence.lifted.contains(&node.uid)
        };
        let left = group.members().filter(|each| each.claim.is_some()).filter_map(|each| {
            let node = eval.cluster().node_of(&each.id).filter(|node| is_left(node))?.reference();
            Some(Effect::Cluster {
                instance: each.id.clone(),
                change: ClusterChange::RemoveMarker { node, marker: FENCE },
            })
        });
        let left: Vec<_> = left.take(BATCH).collect();
        if left.is_empty() { Ok(()) } else { eval.change_cluster(left) }
    }
}

impl MachineRules<'_> {
    /// Continues once the fence has stood long enough for a read to show all that Karpenter had begun.
    pub(super) fn await_fence(&self) -> Flow {
        let Self { eval, group_rules, machine_run } = *self;
        if group_rules.group.node_pool.is_none() || machine_run.removes_surge {
            return Ok(());
        }
        // The group's own rules send the writes, and show what they wait for.
        group_rules.idle_unless(group_rules.fence().is_ok())?;
        let until = eval.roll.cluster_changes.fence.since + DECISIONS_SHOW_WITHIN;
        match () {
            () if group_rules.read.began >= until => Ok(()),
            () if eval.now >= until => {
                need(NextAction::Read(ReadRequest::Groups(group_rules.read.value)))
            }
            () => Wait::on("Karpenter to show any disruption that it had already begun")
                .until(until)
                .stay(),
        }
    }
}
