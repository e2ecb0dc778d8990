//! Terminating, reimaging or restarting a machine. Each needs proof that no workload is running on
//! the machine, and no other code can send these writes.

use jiff::{SignedDuration, Timestamp};

use super::{
    FRESH, Flow, MachineRules, NextAction, ReadRequest, Wait, Write, flow::DIRECT_READ_USABLE_FOR,
    need,
};
use crate::{
    fleet::{
        DirectRead, Doubt, Instance, Lifecycle, Node, NodeMarker, NodeMatch, Reading, Role, Source,
        World,
    },
    roll::{Cause, Check, CommandFacts, Effect, GroupChange, MachineRun, Reason, Removal, Roll},
};

/// How long to wait before holding when a machine's Node is uncertain. The doubt can clear by
/// itself, for example when a dead machine's Node is deleted.
const DOUBT_GRACE: SignedDuration = SignedDuration::from_secs(20);

/// How long a confirmation of the watches is trusted for quorum. It is longer than `FRESH`, so that
/// it is still valid after the direct read that follows it.
const QUORUM_PROOF_LASTS: SignedDuration = SignedDuration::from_secs(10);

/// Proof that a machine may be destroyed. Only `confirm_empty` creates one, from a direct read of
/// the API server or from an override that a person has recorded.
pub(super) struct ConfirmedEmpty<'a> {
    read_began: Timestamp,
    read_ended: Timestamp,
    /// The machine's Node, as that read showed it.
    pub node: Option<&'a Node>,
}

pub(super) enum Destroy {
    Terminate(Removal),
    ApplyModel,
    Reimage,
    RunCommand(Box<CommandFacts>),
}

fn may_lose_pods(roll: &Roll, machine_run: &MachineRun, machine: &Instance) -> bool {
    roll.grants.skips_drain(machine) || machine_run.progress.waived.contains(&Check::Evictions)
}

/// Returns true if this write destroys a machine whose Node, according to the watch, now has pods
/// to evict or is not cordoned. That can change after the rules decide on the write.
pub fn would_end_pods(effect: &Effect, roll: &Roll, world: &World) -> bool {
    let found = || {
        let Effect::Group { group, change } = effect else { return None };
        let id = change.instance().filter(|_| change.destroys())?;
        let machine = world.fleet.as_ref()?.group(&group.id)?.instance(id)?;
        Some((roll.group(&group.name)?.machine_run(id)?, machine, world.cluster.node_of(id)?))
    };
    found().is_some_and(|(machine_run, machine, node)| {
        let pods = machine_run.drain_list(world.cluster.pods_on(&node.name), &world.cluster);
        !node.has(NodeMarker::Cordon)
            || !(pods.must_be_gone.is_empty() || may_lose_pods(roll, machine_run, machine))
    })
}

impl<'a> MachineRules<'a> {
    pub(super) fn destroy(&self, proof: ConfirmedEmpty, how: Destroy) -> Flow {
        let Self { eval, group_rules, machine_run } = *self;
        let instance = machine_run.id().clone();
        let change = match how {
            Destroy::Terminate(removal) => GroupChange::Terminate { instance, removal },
            Destroy::ApplyModel => GroupChange::ApplyModel { instance },
            Destroy::Reimage => GroupChange::Reimage { instance },
            Destroy::RunCommand(facts) => GroupChange::RunCommand(facts),
        };
        let effect = Effect::Group {
            group: group_rules.home_of(machine_run.id()).reference().clone(),
            change,
        };
        eval.may_send(&effect)?;
        // Measure the age of the group's read from the start of the direct read, not from now.
        // Otherwise two slow reads could keep making each other too old.
        if group_rules.read.at + FRESH <= proof.read_began {
            return need(NextAction::Read(ReadRequest::Groups(group_rules.read.value)));
        }
        // During any wait, a Node can register or a pod can be scheduled. So the direct read must
        // be the last thing before the write.
        if proof.read_ended < group_rules.read.at.max(eval.retry_time(&effect)) {
            return need(NextAction::Read(ReadRequest::Machine(machine_run.id().clone())));
        }
        need(NextAction::Act(vec![Write {
            effect,
            send_by: proof.read_began + DIRECT_READ_USABLE_FOR,
        }]))
    }

    pub(super) fn inspect(&self) -> Flow<&'a Reading<DirectRead>> {
        let Self { eval, machine_run, .. } = *self;
        let read_request = ReadRequest::Machine(machine_run.id().clone());
        let reading = eval.world.inspections.get(machine_run.id());
        let usable = reading.filter(|reading| eval.now < reading.began + DIRECT_READ_USABLE_FOR);
        eval.fresh(usable, machine_run.progress.touched, Source::Inspection, read_request)
    }

    /// Confirms that destroying the machine would stop no workload. It reads directly from the API
    /// server, because the watch may be behind.
    pub(super) fn confirm_empty(&self, machine: &Instance) -> Flow<ConfirmedEmpty<'a>> {
        let Self { eval, machine_run, .. } = *self;
        if eval.roll.driver_settings.cloud_only {
            return Ok(ConfirmedEmpty { read_began: eval.now, read_ended: eval.now, node: None });
        }
        // Quorum is calculated from the watches, and this stage may have waited for minutes. So
        // confirm that the watches are still up to date.
        let proof = eval
            .world
            .watches
            .as_ref()
            .filter(|proof| proof.after >= machine_run.progress.stage_began);
        let is_proved = proof.is_some_and(|proof| eval.now < proof.at + QUORUM_PROOF_LASTS);
        if self.group_rules.run.selection.role == Role::ControlPlane && !is_proved {
            self.confirm_watches(machine_run.progress.stage_began)?;
        }
        if self.group_rules.run.selection.role == Role::ControlPlane {
            self.group_rules.await_other_control_plane_reads(machine_run.progress.stage_began)?;
        }
        let Reading { value: inspection, began, at, .. } = self.inspect()?;
        let is_empty =
            machine_run.drain_list(&inspection.pods, eval.cluster()).must_be_gone.is_empty();
        let read = eval.cluster().matcher().node_among(machine_run.id(), inspection.nodes.iter());
        let watched = self.node()?;
        let node = self.accept(machine, read, is_empty)?;
        let is_confirmed = match (node, watched) {
            (None, None) => true,
            (Some(node), Some(watched)) => {
                let is_overridden = may_lose_pods(eval.roll, machine_run, machine);
                let has_its_pods = inspection.asked_for.as_ref() == Some(&node.name);
                node.uid == watched.uid
                    && node.has(NodeMarker::Cordon)
                    && has_its_pods
                    && (is_empty || is_overridden)
            }
            _ => false,
        };
        if is_confirmed {
            Ok(ConfirmedEmpty { read_began: *began, read_ended: *at, node })
        } else {
            self.await_watch()
        }
    }

    /// The Node to drain, as the watch shows it. `None` only if the machine needs no drain.
    pub(super) fn node(&self) -> Flow<Option<&'a Node>> {
        let Self { eval, machine_run, .. } = *self;
        let Some(machine) = self.machine().filter(|_| !eval.roll.driver_settings.cloud_only) else {
            return Ok(None);
        };
        let (cluster, former) = (eval.cluster(), eval.roll.former_node(machine_run.id()));
        let pods = former.into_iter().flat_map(|name| cluster.pods_on(name));
        let found = cluster.match_node(machine);
        let is_empty = matches!(found, NodeMatch::Found(_))
            || machine_run.drain_list(pods, cluster).must_be_gone.is_empty();
        self.accept(machine, found, is_empty)
    }

    /// Decides whether the result of matching the machine to a Node is certain enough to continue.
    /// `is_empty` is true if no pod that needs evicting is bound to the last known name of its
    /// Node.
    fn accept(
        &self,
        machine: &Instance,
        found: NodeMatch<'a>,
        is_empty: bool,
    ) -> Flow<Option<&'a Node>> {
        let Self { eval, group_rules, machine_run } = *self;
        let doubt = match (found, eval.roll.former_node(machine_run.id())) {
            (NodeMatch::Found(node), _) => return Ok(Some(node)),
            (NodeMatch::Uncertain(doubt @ Doubt::TwoNodes(..)), _) => doubt,
            _ if eval.roll.grants.accepts_no_node(machine) => return Ok(None),
            (NodeMatch::NeverJoined, _) if machine.powered_off => return Ok(None),
            _ if machine.powered_off && machine.lifecycle == Lifecycle::Warm => return Ok(None),
            (NodeMatch::Uncertain(doubt @ Doubt::Disputed(_)), _) => doubt,
            // A cloud controller deletes the Node of a machine that restarts.
            (_, Some(_)) if machine_run.drain.emptied_at.is_some() && is_empty => return Ok(None),
            (_, Some(name)) => Doubt::NodeDeleted(name.clone()),
            (NodeMatch::NeverJoined, None) => return Ok(None),
            // A bastion normally has no Node, so doubt that only if some Node has its address or
            // name.
            (NodeMatch::Uncertain(Doubt::UnknownNode(_) | Doubt::OtherCluster), None)
                if group_rules.run.selection.role == Role::Bastion =>
            {
                return Ok(None);
            }
            // This roll has already deleted Nodes of these groups here, so this is the right
            // cluster.
            (NodeMatch::Uncertain(Doubt::OtherCluster), None)
                if !eval.roll.cluster_changes.deleted_nodes.is_empty() =>
            {
                return Ok(None);
            }
            (NodeMatch::Uncertain(doubt), None) => doubt,
        };
        let id = machine_run.id();
        let remedy = match doubt {
            Doubt::TwoNodes(..) => {
                "Drain and delete the Node that is not in use, then retry.".to_owned()
            }
            Doubt::OtherCluster => format!(
                "Check --context and --name. If they are right and you are sure that the machine runs no pods, run again with --skip-drain {id}."
            ),
            Doubt::NodeDeleted(_) => format!(
                "Restart its kubelet and retry, or skip this machine. If it runs no pods, run again with --skip-drain {id}."
            ),
            _ => format!(
                "If that Node belongs to this machine, drain it with kubectl, then run again with --skip-drain {id}. Or skip this machine."
            ),
        };
        let wait = Wait::blocked(
            format!("the Node of {id} is not known"),
            format!("The machine cannot be drained, because {doubt}."),
        );
        let limit = Some(eval.options().validation_timeout()).filter(|limit| !limit.is_zero());
        let grace = limit.map_or(DOUBT_GRACE, |limit| limit.min(DOUBT_GRACE));
        eval.limit(
            wait.because(Reason::NodeUncertain).stay(),
            machine_run.progress.since,
            grace,
            Cause::NodeChanged,
            &remedy,
        )
    }
}
