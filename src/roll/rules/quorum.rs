//! Whether the control plane keeps a majority without one of its machines.
//!
//! etcd still counts a member whose machine is gone, so the majority is calculated from the largest
//! known number of members.

use jiff::SignedDuration;

use super::{Flow, MachineRules, Wait};
use crate::{
    fleet::{Node, Role, count, list},
    roll::{Reason, validation},
};

/// The longest time that a dead machine's Node can still report Ready. The grace period is 50 s,
/// and it restarts if the controller manager's leader ran on that machine.
const READY_LINGERS: SignedDuration = SignedDuration::from_secs(120);

/// A control-plane machine, or a control-plane Node that has no machine in the groups.
struct Member<'a> {
    name: String,
    node: Option<&'a Node>,
    is_healthy: bool,
}

/// Returns true if `sound` healthy members are enough. A cluster of one or two members loses its
/// majority without any one of them, so it is enough that all the others are healthy.
fn is_enough(sound: usize, size: usize) -> bool {
    sound > size / 2 || sound + 1 >= size
}

impl<'a> MachineRules<'a> {
    pub(super) fn quorum(&self) -> Flow {
        let Self { eval, group_rules, machine_run } = *self;
        if group_rules.run.selection.role != Role::ControlPlane {
            return Ok(());
        }
        self.refuse_shrunk_control_plane()?;
        let others = self.other_members();
        let nodes = eval.cluster().control_plane_nodes().count();
        let size = (group_rules.fleet.control_plane_size() as usize).max(nodes);
        self.keep_majority(others.iter(), size)?;
        // If etcd runs on dedicated Nodes, only those Nodes count towards its quorum.
        if eval.cluster().node_of(machine_run.id()).is_some_and(Node::runs_etcd) {
            let voters = others.iter().filter(|member| member.node.is_some_and(Node::runs_etcd));
            let had = (eval.roll.baseline.etcd_members.unwrap_or(0) as usize)
                .saturating_sub(self.removed_members());
            self.keep_majority(voters.clone(), had.max(voters.count() + 1))?;
        }
        Ok(())
    }

    fn keep_majority<'m>(&self, others: impl Iterator<Item = &'m Member<'m>>, size: usize) -> Flow {
        let (sound, failing): (Vec<_>, Vec<_>) = others.partition(|member| member.is_healthy);
        if is_enough(sound.len(), size) {
            return Ok(());
        }
        let failing = list(failing.iter().map(|member| &member.name), 5);
        let failing =
            if failing.is_empty() { "a machine that has not launched yet" } else { &failing };
        let detail = format!(
            "Quorum needs {} of {size} machines, but only {} would be left. Failing: {failing}.",
            size / 2 + 1,
            sound.len()
        );
        self.block_removal(detail, Reason::Quorum)
    }

    fn block_removal(&self, detail: String, reason: Reason) -> Flow {
        Wait::blocked(format!("the control plane still needs {}", self.machine_run.id()), detail)
            .because(reason)
            .stay()
    }

    /// How many control-plane machines this roll has removed without replacing them.
    fn removed_members(&self) -> usize {
        let roll = self.eval.roll;
        let terminated = roll.all_machine_runs().filter(|(run, machine_run)| {
            run.selection.role == Role::ControlPlane && machine_run.terminated_at().is_some()
        });
        if roll.scope.goal.removes() { terminated.count() } else { 0 }
    }

    /// Waits if the control plane is smaller than when the roll started. Validation does not notice
    /// this, because deleting a machine from a scale set also lowers its target size.
    fn refuse_shrunk_control_plane(&self) -> Flow {
        let Self { eval, group_rules, .. } = *self;
        let had = (eval.roll.baseline.control_plane_size.unwrap_or(0) as usize)
            .saturating_sub(self.removed_members());
        let has = group_rules.fleet.control_plane_size() as usize;
        if has >= had {
            return Ok(());
        }
        let detail = format!(
            "The control plane had {}, and someone has reduced it to {has}. Restore its size. Or remove the lost etcd member, abort, and start a new roll.",
            count(had, "machine")
        );
        self.block_removal(detail, Reason::ControlPlaneShrank)
    }

    fn other_members(&self) -> Vec<Member<'a>> {
        let Self { eval, group_rules, machine_run } = *self;
        let (fleet, cluster) = (group_rules.fleet, eval.cluster());
        let machines = || {
            fleet.control_plane().flat_map(|group| group.members().map(move |each| (group, each)))
        };
        let inside =
            machines().filter(|(_, each)| each.id != *machine_run.id()).map(|(group, each)| {
                Member {
                    name: validation::machine(group, each, cluster)
                        .map_or(each.id.to_string(), |failure| format!("{} ({failure})", each.id)),
                    node: cluster.node_of(&each.id),
                    is_healthy: eval.is_serving(group, each),
                }
            });
        // A control-plane Node that is in no group is assumed to belong to a dead machine, until it
        // has stayed Ready for longer than `READY_LINGERS`.
        let departures = eval
            .world
            .departures
            .values()
            .filter(|gone| fleet.control_plane().any(|group| group.id == gone.group));
        let doubted_from = departures.map(|gone| gone.at).fold(eval.roll.clock_from, Ord::max);
        let is_alive = |node: &Node| {
            let listed = node
                .instance
                .as_ref()
                .and_then(|id| fleet.instances().find(|(_, each)| each.id == *id));
            let has_departed =
                node.instance.as_ref().is_some_and(|id| eval.world.departures.contains_key(id));
            listed.map_or(!has_departed && eval.now >= doubted_from + READY_LINGERS, |(_, each)| {
                each.lifecycle.is_living() && !each.powered_off
            })
        };
        let is_outside = |node: &&Node| {
            node.instance.as_ref().is_none_or(|id| {
                id != machine_run.id() && machines().all(|(_, each)| each.id != *id)
            })
        };
        let outside = cluster.control_plane_nodes().filter(is_outside).map(|node| Member {
            name: format!("Node {}, which is in no group", node.name),
            node: Some(node),
            is_healthy: node.is_ready() && is_alive(node),
        });
        inside.chain(outside).collect()
    }
}
