//! The state of a label group's command for one machine.

use jiff::Timestamp;

use super::{
    Roll,
    machine_run::{CommandEnd, CommandRun},
};
use crate::{
    fleet::{FaultKind, InstanceId, OperationEnd},
    roll::effect::{CommandFacts, Effect, GroupChange, Outcome},
};

impl Roll {
    /// A command counts as started unless it is certain that it was not. An unknown outcome is never
    /// looked into, because only a person may decide to run a command again.
    pub(super) fn settle_command(
        &mut self,
        facts: &CommandFacts,
        outcome: &Outcome,
        now: Timestamp,
    ) {
        let end = match outcome {
            Outcome::NotDone | Outcome::Failed(_) => return,
            Outcome::Accepted(_) => None,
            Outcome::Done | Outcome::Unchanged => Some((CommandEnd::Succeeded, now)),
            Outcome::Unknown(_) => Some((CommandEnd::NotSeen, now)),
        };
        self.with_machine_run(&facts.instance, |machine_run| {
            machine_run.cancel_deferral();
            machine_run.progress.since = now;
            machine_run.update_in_place(|state| {
                (state.begun, state.command) =
                    (true, Some(Box::new(CommandRun { before: facts.clone(), end })));
            });
        });
    }

    /// Returns false if the operation is not a command.
    pub(super) fn end_command(&mut self, seq: u64, end: &OperationEnd, now: Timestamp) -> bool {
        let Some(Effect::Group { group, change: GroupChange::RunCommand(facts) }) =
            self.writes.intents.get(&seq).map(|it| it.effect.clone())
        else {
            return false;
        };
        self.writes.intents.remove(&seq);
        let end = match end {
            OperationEnd::Succeeded => CommandEnd::Succeeded,
            OperationEnd::Failed(fault) if fault.kind == FaultKind::LostReply => {
                CommandEnd::Uncertain(fault.message.clone())
            }
            OperationEnd::Failed(fault) => {
                CommandEnd::Failed { output: fault.message.clone(), is_reported: false }
            }
            OperationEnd::Preempted | OperationEnd::Forgotten => CommandEnd::NotSeen,
        };
        let seq = self.seq;
        self.with_group(&group.name, |run| run.writes.read_after = seq);
        self.with_command(&facts.instance, |command| {
            command.iter_mut().for_each(|it| it.end = Some((end.clone(), now)))
        });
        true
    }

    pub(super) fn with_command(
        &mut self,
        instance: &InstanceId,
        change: impl FnOnce(&mut Option<Box<CommandRun>>),
    ) {
        self.with_machine_run(instance, |machine_run| {
            machine_run.update_in_place(|state| change(&mut state.command))
        });
    }

    pub(super) fn note_failure_reported(&mut self, instance: &InstanceId) {
        self.with_command(instance, |command| {
            if let Some(CommandRun {
                end: Some((CommandEnd::Failed { is_reported, .. }, _)), ..
            }) = command.as_deref_mut()
            {
                *is_reported = true;
            }
        });
    }

    pub(super) fn note_update(&mut self, instance: &InstanceId, now: Timestamp) {
        for run in &mut self.groups {
            run.machines.already_failing.remove(instance);
        }
        self.with_machine_run(instance, |machine_run| {
            machine_run.update_in_place(|state| state.reimaged_at = Some(now));
            machine_run.progress.since = now;
        });
    }
}
