//! Updating a machine of a label group: run the user's command once, and wait until the Node shows
//! that it has worked.

use jiff::{SignedDuration, Timestamp};

use super::{
    GroupRules, MachineRules,
    destroy::Destroy,
    flow::{Flow, NextAction, ReadRequest, Wait, need, record},
};
use crate::{
    fleet::{
        Drift, Expect, Instance, LABEL_GROUPS, Node, Operation, OperationEnd, Poll, Role, list,
    },
    roll::{
        Cause, ClusterChange, CommandFacts, Effect, Event, MachineRun, Reason, other_updaters,
        state::{CommandEnd, CommandRun, InPlaceState},
        validation,
    },
};

const POLL_EVERY: SignedDuration = SignedDuration::from_secs(1);
/// A Node whose kubelet has stopped shows Ready for up to 50 s. One that is still Ready after this long
/// has a kubelet that runs.
const READY_PROVES_AFTER: SignedDuration = SignedDuration::from_secs(60);
const REMEDY: &str = "Check the machine. If it has reached the goal, retry. Otherwise choose the remedy that runs the command again, or skip it, or abort.";

impl GroupRules<'_> {
    /// Records the new Node of a machine that has registered again after its command.
    pub(super) fn find_returned_nodes(&self) -> Flow {
        let Self { run, group, .. } = *self;
        let Some(terms) = run.selection.command else { return Ok(()) };
        let is_waiting = |each: &&MachineRun| {
            each.by_command().is_some_and(InPlaceState::is_half_done)
                && each.replacement.machine.is_none()
        };
        for newcomer in group.members().filter(|each| !run.machines.known.contains(&each.id)) {
            let mut waiting = run.machine_runs.iter().filter(is_waiting);
            let same_name = waiting.clone().find(|each| each.id().name() == newcomer.id.name());
            if let Some(old) =
                same_name.or_else(|| waiting.next().filter(|_| terms.expect == Expect::Replace))
            {
                return record(Event::ReplacementFound {
                    instance: old.id().clone(),
                    replacement: newcomer.id.clone(),
                });
            }
        }
        Ok(())
    }
}

impl<'a> MachineRules<'a> {
    /// The checks before a label group's machine is drained, and again before its command.
    pub(super) fn check_command_may_run(&self) -> Flow {
        let Self { eval, group_rules: GroupRules { group, .. }, machine_run } = *self;
        let Some(definition) = &group.label_group else { return Ok(()) };
        let (id, is_control_plane) = (machine_run.id(), group.role == Role::ControlPlane);
        if let Some(why) = &definition.unusable_command {
            return Wait::blocked(
                format!("the command of {} cannot be run", group.name),
                format!("{why}."),
            )
            .hold(Cause::GroupUnfit, "Fix that and retry, or skip the group.");
        } else if let Some(why) = definition.version_skew(
            definition.oldest_api_server(eval.cluster().control_plane_nodes()),
            is_control_plane,
        ) {
            return Wait::blocked(format!("{} cannot be rolled yet", group.name), why)
                .because(Reason::VersionSkew)
                .hold(Cause::GroupUnfit, "Retry after that, or skip the group.");
        } else if is_control_plane
            && eval.cluster().node_of(id).is_some_and(|node| eval.cluster().needs_for_api(node))
            && !self.accepts_downtime()
        {
            let detail = "It is the last API server, or one of at most two etcd members. While the API is down, nobody can pause the roll from another computer.";
            return Wait::blocked(
                format!("the Kubernetes API may be down while {id} is updated"),
                detail,
            )
            .because(Reason::ApiDowntime)
            .hold(
                Cause::Blocked,
                "Accept that downtime (--allow-downtime), or skip this machine.",
            );
        }
        let Some(who) = other_updaters::at_work(definition, eval.cluster(), eval.now) else {
            return Ok(());
        };
        let wait =
            Wait::blocked(who, "Two controllers must not take Nodes out of service at once.")
                .because(Reason::OtherUpdater);
        eval.limit(
            wait.stay(),
            machine_run.progress.since,
            eval.options().validation_timeout(),
            Cause::GroupUnfit,
            "Let it finish, or stop it and remove its annotation, and then retry.",
        )
    }

    /// The Replace stage of a label group's machine.
    pub(super) fn update_by_command(&self, state: &InPlaceState) -> Flow {
        let Self { eval, group_rules, machine_run } = *self;
        let timeout =
            group_rules.run.selection.command.map(|terms| terms.timeout).unwrap_or_default();
        let waited = match state.command.as_deref() {
            _ if state.is_done() => return Ok(()),
            None => return self.start_command(),
            Some(command @ CommandRun { end: Some((end, at)), .. }) => {
                self.await_update(command, end, *at)
            }
            Some(_) => self.follow_command(),
        };
        eval.limit(waited, machine_run.progress.since, timeout, Cause::ReplacementLate, REMEDY)
    }

    /// A skip or an abort waits for a command that is running, up to its timeout. If the Node then shows
    /// the update, it returns to service.
    pub(super) fn end_dropped_command(&self) -> Flow {
        let Some(state) = self.machine_run.by_command().filter(|it| it.command.is_some()) else {
            return Ok(());
        };
        match (self.update_by_command(state).map_err(|need| *need), self.running_command()) {
            (Err(NextAction::Hold { .. }), Some((intent, _))) => {
                record(Event::OperationEnded { intent, end: OperationEnd::Forgotten })
            }
            (Err(next @ NextAction::Record(_)), _) | (Err(next), Some(_)) => need(next),
            _ => Ok(()),
        }
    }

    fn start_command(&self) -> Flow {
        let Self { eval, group_rules: GroupRules { run, group, .. }, machine_run } = *self;
        let Some(machine) = self.machine() else { return self.await_watch() };
        self.drain()?;
        self.check_command_may_run()?;
        let proof = self.confirm_empty(machine)?;
        let Some(node) = proof.node else { return self.await_watch() };
        let is_updated = |other: &Instance| {
            other.id != machine.id
                && (run.machines.validated.contains(&other.id)
                    || (other.drift == Drift::UpToDate
                        && !run.machines.selected.contains(&other.id)
                        && !group.has_no_goal()))
        };
        let facts = CommandFacts {
            instance: machine_run.id().clone(),
            roll: eval.roll.id.clone(),
            role: run.selection.role,
            address: node.internal_ip.clone(),
            provider_id: node.provider_id.clone(),
            is_first: !group.members().any(is_updated),
            boot: node.boot.clone(),
            kubelet: node.version.clone(),
            was_outdated: matches!(machine.drift, Drift::Outdated(_)),
        };
        self.destroy(proof, Destroy::RunCommand(Box::new(facts)))
    }

    fn running_command(&self) -> Option<(u64, &'a Operation)> {
        let mut intents = self.eval.roll.writes.intents.iter();
        let (seq, intent) = intents.find(|(_, it)| {
            it.effect.runs_command() && it.effect.instance() == Some(self.machine_run.id())
        })?;
        Some((*seq, intent.operation.as_ref()?))
    }

    fn follow_command(&self) -> Flow {
        let Some((intent, operation)) = self.running_command() else { return self.await_watch() };
        let wait = Wait::on(format!("the command on {} to end", self.machine_run.id()))
            .because(Reason::Command);
        match self
            .eval
            .world
            .operations
            .get(&intent)
            .map(|poll| (&poll.value, poll.at + POLL_EVERY))
        {
            Some((Poll::Ended(end), _)) => {
                record(Event::OperationEnded { intent, end: end.clone() })
            }
            Some((_, due)) if self.eval.now < due => wait.recheck(due).stay(),
            _ => {
                wait.while_reading(ReadRequest::Operation(LABEL_GROUPS, intent, operation.clone()))
            }
        }
    }

    /// Says what the Node does not show yet of the command's work, if anything. Being Ready is no proof.
    fn missing_proof(
        &self,
        command: &CommandRun,
        end: &CommandEnd,
        machine: &Instance,
        node: &Node,
    ) -> Option<String> {
        let (before, expect) = (&command.before, self.group_rules.run.selection.command?.expect);
        let has_restarted =
            machine.id != before.instance || (node.boot != before.boot && !node.boot.is_empty());
        let has_changed =
            node.version != before.kubelet || before.was_outdated || *end == CommandEnd::Succeeded;
        match (&machine.drift, expect) {
            (_, Expect::Reboot) if !has_restarted => {
                Some("It still reports the boot ID from before the command.".to_owned())
            }
            (_, Expect::Replace) if !has_restarted => {
                Some("No new Node has joined the group, and its boot ID is the same.".to_owned())
            }
            (Drift::Outdated(why) | Drift::Unknown(why), _) => {
                Some(format!("It has not reached the goal: {why}."))
            }
            _ => (!has_restarted && !has_changed)
                .then(|| "Nothing that it reports shows that the command worked.".to_owned()),
        }
    }

    fn await_update(&self, command: &CommandRun, end: &CommandEnd, ended: Timestamp) -> Flow {
        let Self { eval, group_rules, machine_run } = *self;
        let (id, group) = (machine_run.id(), group_rules.group);
        let hold = |headline: String, detail: &str| {
            Wait::blocked(headline, detail)
                .because(Reason::Command)
                .hold(Cause::OperationFailed, REMEDY)
        };
        let wait = |what: &str, detail: &str| {
            Wait::on(format!("{id} {what}")).detail(detail).because(Reason::Command)
        };
        let machine = group.living(machine_run.replacement.machine.as_ref().unwrap_or(id));
        let returned =
            machine.and_then(|machine| Some((machine, eval.cluster().node_of(&machine.id)?)));
        let missing = match returned {
            Some((machine, node)) => self.missing_proof(command, end, machine, node),
            None => Some("Its Node is gone, and no new one has joined the group.".to_owned()),
        };
        match (end, &missing) {
            (CommandEnd::Failed { output, is_reported }, _)
                if !is_reported || missing.is_some() =>
            {
                return hold(format!("the command failed on {id}"), output);
            }
            (CommandEnd::NotSeen, Some(missing)) => {
                let detail =
                    format!("Its driver stopped first, so it may still be running. {missing}");
                return hold(format!("the result of the command on {id} is not known"), &detail);
            }
            _ => {}
        }
        let Some((machine, node)) = returned else {
            return wait("to return", &missing.unwrap_or_default()).stay();
        };
        let before = &command.before;
        let has_restarted = machine.id != *id || node.boot != before.boot;
        let differences =
            group.label_group.as_ref().map(|it| it.goal.differences(node)).unwrap_or_default();
        if has_restarted && node.is_ready() && !differences.is_empty() {
            return hold(
                format!("{id} came back short of the goal"),
                &format!("It reports {}.", differences.join("; ")),
            );
        } else if let Some(missing) = missing {
            let exit = if let CommandEnd::Uncertain(output) = end {
                format!(" The command ended with: {output}")
            } else {
                String::new()
            };
            return wait("to return updated", &(missing + &exit)).stay();
        }
        // A kubelet reports Ready together with its boot ID and its version, so only a change in those
        // shows that Ready is from after the command.
        let proved_at = ended + READY_PROVES_AFTER;
        if !has_restarted && node.version == before.kubelet && eval.now < proved_at {
            return wait("to stay Ready", "That shows that its kubelet still runs.")
                .until(proved_at)
                .stay();
        }
        let mut problems = group_rules.new_node_problems(node);
        problems.extend(group_rules.missing_for_pods(&machine.id));
        problems.extend((!group_rules.is_serving(machine)).then(|| {
            validation::machine(group, machine, eval.cluster())
                .map_or("a critical pod on it is not ready".to_owned(), |failure| failure.message)
        }));
        if !problems.is_empty() {
            return wait("to become healthy", &format!("Failing: {}.", list(problems, 3))).stay();
        }
        if let Some(old) = eval.cluster().node_of(id).filter(|old| {
            machine.id != *id && !eval.roll.cluster_changes.deleted_nodes.contains(&old.uid)
        }) {
            // Without the command's word, the new Node may be unrelated to this machine.
            if *end != CommandEnd::Succeeded && old.is_ready() {
                return wait(
                    "to stop",
                    &format!("{} has joined, but the old Node is still Ready.", node.name),
                )
                .stay();
            }
            eval.change_cluster([Effect::Cluster {
                instance: id.clone(),
                change: ClusterChange::DeleteNode { node: old.reference() },
            }])?;
        }
        self.confirm_watches(machine_run.progress.touched)?;
        record(Event::UpdateSeen { instance: id.clone() })
    }
}
