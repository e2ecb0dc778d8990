//! Sending each write only once, and finding out whether a write took effect when its reply was
//! lost.

use jiff::{SignedDuration, Timestamp};

use super::{Evaluation, Flow, GroupRules, NextAction, ReadRequest, Wait, Write, need, record};
use crate::{
    fleet::{
        BackendId, FaultKind, Fleet, Group, InstanceId, Lifecycle, Node, NodeMarker, Process,
        Reading,
    },
    retry::Backoff,
    roll::{
        Cause, ClusterChange, Effect, Event, GroupChange, GroupRun, Limit, Outcome, Removal,
        state::{Certainty, WRITE_SHOWS_WITHIN},
    },
};

/// How long a write may take to appear in the cloud's reads.
pub const LAG: SignedDuration = SignedDuration::from_secs(10);
/// A write that destroys nothing must be sent within this time after the rules decide on it.
const SEND_WITHIN: SignedDuration = SignedDuration::from_secs(30);
/// How many Nodes are written to at once.
pub const BATCH: usize = 20;
pub const RECHECK: SignedDuration = SignedDuration::from_secs(1);

impl Evaluation<'_> {
    /// All writes to the cluster go through this function. With `--cloudonly` it sends nothing, and
    /// the rule continues.
    pub(super) fn change_cluster(&self, effects: impl IntoIterator<Item = Effect>) -> Flow {
        if self.roll.driver_settings.cloud_only { Ok(()) } else { self.send(effects) }
    }

    /// Sends a cloud write without first reading its group.
    pub(super) fn change_unlisted_group<T>(&self, run: &GroupRun, change: GroupChange) -> Flow<T> {
        self.send([Effect::Group { group: run.selection.group.clone(), change }])
    }

    /// Sends those of `effects` that are neither in flight nor backing off.
    fn send<T>(&self, effects: impl IntoIterator<Item = Effect>) -> Flow<T> {
        let (mut ready, mut waiting) = (Vec::new(), need(NextAction::Idle));
        for effect in effects {
            match self.may_send(&effect) {
                Ok(()) => ready.push(self.write(effect)),
                Err(need) if matches!(*need, NextAction::Hold { .. }) => return Err(need),
                Err(need) => waiting = Err(need),
            }
        }
        if ready.is_empty() { waiting } else { need(NextAction::Act(ready)) }
    }

    /// Sets the time by which the write must be sent. A write that destroys a machine gets a time
    /// in the past, so it is never sent from here. Only `destroy` can send one, because it has
    /// proof that the machine is empty.
    fn write(&self, effect: Effect) -> Write {
        let destroys = matches!(&effect, Effect::Group { change, .. } if change.destroys());
        Write { effect, send_by: if destroys { Timestamp::MIN } else { self.now + SEND_WITHIN } }
    }

    pub(super) fn may_send(&self, effect: &Effect) -> Flow {
        if self.roll.writes.intents.values().any(|intent| intent.effect == *effect) {
            return Wait::on_call(effect).stay();
        }
        let undoing = self.roll.writes.lost.iter().filter(|(lost, _)| lost.undoes(effect));
        let undoing = undoing
            .map(|(lost, at)| (lost, *at + WRITE_SHOWS_WITHIN))
            .find(|(_, until)| self.now < *until);
        if let Some((lost, until)) = undoing {
            let detail =
                "Its reply was lost, so it could still take effect and undo the next write.";
            return Wait::on(format!("the call to {lost} to expire"))
                .detail(detail)
                .until(until)
                .stay();
        }
        let Some(attempts) = self.roll.writes.failed_attempts.get(effect) else { return Ok(()) };
        let kind = attempts.fault.kind;
        let wait =
            Wait::blocked(format!("could not {effect}: {}", kind.label()), &attempts.fault.message);
        if matches!(kind, FaultKind::Rejected | FaultKind::ReadOnly) {
            return wait.hold(Cause::CallFailed, kind.remedy());
        }
        let again = self.retry_time(effect);
        let limit = match kind.is_transient() {
            true => self.options().validation_timeout(),
            false => self.patience_with_refusals(),
        };
        // Finding out what happened after a lost reply takes longer than the longest backoff.
        // Without this check, such a write would be retried for ever and the roll would never hold.
        let has_failed_too_long = !limit.is_zero() && attempts.last >= attempts.first + limit;
        if self.now >= again && !has_failed_too_long {
            return Ok(());
        }
        self.limit(
            wait.until(again).stay(),
            attempts.first,
            limit,
            Cause::CallFailed,
            kind.remedy(),
        )
    }

    /// Returns when the backoff after the write's last failure ends.
    pub(super) fn retry_time(&self, effect: &Effect) -> Timestamp {
        self.roll
            .writes
            .failed_attempts
            .get(effect)
            .map_or(Timestamp::MIN, |attempts| attempts.last + Backoff::CALLS.delay(attempts.count))
    }

    /// Returns the write that adds a cordon, taint, label or annotation to a Node. Returns `None`
    /// if the Node already has it, or if this roll has already added it.
    pub(super) fn marker_write(
        &self,
        instance: &InstanceId,
        node: &Node,
        marker: NodeMarker,
    ) -> Option<Effect> {
        let key = (node.reference(), marker);
        let settled = match self.roll.cluster_changes.markers.get(&key) {
            Some(marked) => marked.certainty == Certainty::Placed,
            None => node.has(marker) || self.roll.cluster_changes.foreign_markers.contains(&key),
        };
        let change = ClusterChange::AddMarker { node: key.0, marker };
        (!settled).then(|| Effect::Cluster { instance: instance.clone(), change })
    }

    /// Continues only when the last read of the group shows every cloud write that this roll made
    /// to it.
    pub(super) fn await_own_writes(
        &self,
        run: &GroupRun,
        fleet: &Fleet,
        whole: Option<&Group>,
        read: &Reading<BackendId>,
    ) -> Flow {
        let backend = read.value;
        let open = self.roll.writes.intents.iter().find_map(|(seq, intent)| match &intent.effect {
            // A command that has started stops only its own machine.
            _ if intent.effect.runs_command() && intent.operation.is_some() => None,
            Effect::Group { group, change } if run.selection.references().any(|it| it == group) => {
                Some((*seq, intent, change))
            }
            _ => None,
        });
        if let Some((seq, intent, _)) = open.filter(|(_, intent, _)| intent.doubted.is_none()) {
            return match &intent.operation {
                Some(operation) => self.await_operation(backend, run, seq, intent, operation),
                None => Wait::on_call(&intent.effect).stay(),
            };
        }
        if read.after < run.writes.read_after {
            return need(NextAction::Read(ReadRequest::Groups(backend)));
        }
        // In a hand-over, a termination is judged by the size of both groups together.
        let subject = |change: &GroupChange| match change {
            GroupChange::Terminate { .. } => whole,
            _ => fleet.group(&run.last_written().id),
        };
        let look_again = |headline: String| {
            if self.now >= read.at + RECHECK {
                need(NextAction::Wait {
                    wait: Wait::on(headline),
                    meanwhile: Some(ReadRequest::Groups(backend)),
                })
            } else {
                Wait::on(headline).recheck(read.at + RECHECK).stay()
            }
        };
        if let Some((seq, intent, change)) = open {
            let settled = |outcome| record(Event::WriteEnded { intent: seq, outcome });
            let (group, change) = (subject(change), change.plain());
            self.await_idle_group(run, whole, change, intent)?;
            if let (GroupChange::Reimage { instance }, false) = (change, intent.cut_short) {
                return self.judge_lost_reimage(run, instance, seq, intent);
            }
            // The cloud reports a machine as up to date as soon as such an operation starts. If the
            // operation ended early, a read cannot show whether it took effect.
            let unfinished = intent.cut_short && change.renews();
            // With `--force`, the machine may have had the latest model from the start. A read that
            // shows the model then does not prove that the request has arrived.
            let may_be_under_way = matches!(change, GroupChange::ApplyModel { .. })
                && intent.doubted.is_some_and(|lost| read.began < lost + WRITE_SHOWS_WITHIN);
            return match shows(change, group, run).filter(|_| !unfinished && !may_be_under_way) {
                Some(true) => settled(Outcome::Done),
                None if unfinished => settled(Outcome::NotDone),
                Some(false) if intent.cut_short && intent.doubted.is_some_and(|ended| read.began >= ended + LAG) => settled(Outcome::NotDone),
                _ if intent.doubted.is_some_and(|lost| read.began < lost + WRITE_SHOWS_WITHIN) => {
                    look_again(format!("the cloud to show whether the call to {} took effect", intent.effect))
                }
                Some(false) => settled(Outcome::NotDone),
                None if intent.queried => settled(Outcome::NotDone),
                None => Wait::blocked(
                    format!("cannot tell whether the call to {} took effect", intent.effect),
                    "Its reply was lost, and someone else has changed the group's size since.",
                )
                .hold(
                    Cause::Ambiguous,
                    format!("Set the size of {} to the value you want, then retry. rollcage will keep that size when it cleans up.", run.name()),
                ),
            };
        }
        self.report_failure(backend, run)?;
        match &run.writes.last {
            Some((change, at))
                if read.began < *at + LAG && is_not_shown_yet(change, subject(change), run) =>
            {
                look_again(format!("the cloud to show rollcage's change to {}", run.name()))
            }
            _ => Ok(()),
        }
    }
}

impl GroupRules<'_> {
    /// Sends a cloud write, after making sure that the group has just been read.
    pub(super) fn change<T>(&self, change: GroupChange) -> Flow<T> {
        let effect =
            Effect::Group { group: self.reference().clone(), change: self.addressed(change) };
        self.eval.may_send(&effect)?;
        self.await_fresh_read(self.run.writes.read_after)?;
        need(NextAction::Act(vec![self.eval.write(effect)]))
    }
}

/// Returns whether the group shows the effect of a write whose outcome is not recorded yet. Returns
/// `None` if someone else's changes make it impossible to tell.
fn shows(change: &GroupChange, group: Option<&Group>, run: &GroupRun) -> Option<bool> {
    let Some(group) = group else { return Some(*change == GroupChange::DeleteGroup) };
    let is_detached = |id| group.instance(id).map(|each| each.lifecycle == Lifecycle::Detached);
    Some(match change {
        GroupChange::Resize { from, to } if group.target != *from && group.target != *to => {
            return None;
        }
        GroupChange::Resize { to, .. } => group.target == *to,
        GroupChange::SetLimit { limit: Limit::Max, to, .. } => group.max == *to,
        GroupChange::SetLimit { limit: Limit::Min, to, .. } => group.min == *to,
        GroupChange::Terminate { instance, .. } if group.living(instance).is_some() => false,
        // This kind of group shrinks whenever it loses a machine, for any reason. Its size does not
        // show whether this call took effect.
        GroupChange::Terminate { .. } if !group.capabilities.replaces_machines() => true,
        // The machine may be gone for another reason, such as a spot interruption. Only a lower
        // target size shows that this call took effect.
        GroupChange::Terminate { removal: Removal::Shrink { weight }, .. } => {
            return match group.target {
                target if target + weight == run.capacity.target => Some(true),
                target if target == run.capacity.target => Some(false),
                _ => None,
            };
        }
        GroupChange::Terminate { .. } => true,
        GroupChange::Detach { instance } => is_detached(instance) == Some(true),
        GroupChange::Attach { instance, weight } if group.living(instance).is_none() => {
            return match group.target {
                target if target == run.capacity.target + weight => Some(true),
                target if target == run.capacity.target => Some(false),
                _ => None,
            };
        }
        GroupChange::Attach { instance, .. } => is_detached(instance) == Some(false),
        GroupChange::Suspend { process } => group.suspended.contains(process),
        GroupChange::Resume { process } => !group.suspended.contains(process),
        GroupChange::CreateMachine { name, .. } => {
            group.instances.iter().any(|each| each.id.name() == name)
        }
        GroupChange::DeleteGroup => false,
        GroupChange::Unfence { machines } => machines
            .iter()
            .filter_map(|id| group.living(id)?.claim.as_ref())
            .all(|claim| !claim.is_fenced),
        GroupChange::ApplyModel { instance } => {
            group.instance(instance).is_none_or(|each| each.model_applied)
        }
        GroupChange::Reimage { .. } | GroupChange::RunCommand(_) => true,
        GroupChange::UpgradePool { to } => group
            .pool
            .as_ref()
            .is_some_and(|pool| pool.is_provisioning() || super::delegated::has_reached(pool, to)),
        GroupChange::AbortPool
        | GroupChange::PointAt { .. }
        | GroupChange::UpdateNodeGroup { .. } => true,
        GroupChange::ThroughEks { change } => return shows(change, Some(group), run),
        GroupChange::Deregister { .. }
        | GroupChange::Register { .. }
        | GroupChange::DeleteTemplate { .. } => true,
    })
}

/// Returns true if a write is known to have succeeded, but the read still shows the group as it was
/// before.
fn is_not_shown_yet(change: &GroupChange, group: Option<&Group>, run: &GroupRun) -> bool {
    match (change, group) {
        (_, None) | (GroupChange::UpgradePool { .. }, _) => false,
        // A person's own budget of 0 nodes looks the same.
        (GroupChange::Resume { process: Process::Disruption }, _) => false,
        (GroupChange::PointAt { .. }, Some(group)) => {
            run.spec.review_due && group.spec == run.selection.spec
        }
        (GroupChange::Terminate { instance, removal }, Some(group)) => {
            let shrinkage = if group.capabilities.has_target() { removal.shrinkage() } else { 0 };
            group.living(instance).is_some()
                || (shrinkage > 0 && group.target == run.capacity.target + shrinkage)
        }
        _ => shows(change, group, run) == Some(false),
    }
}
