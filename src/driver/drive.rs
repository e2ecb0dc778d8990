//! The work of the driver: checking the lease, recording what the rules decide, sending each write
//! after it is stored in the journal, and stopping.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use jiff::SignedDuration;

use super::{
    Refusal,
    driving_state::{Call, DrivingState, Leaving},
    state::{Input, ProcessRole, RollProcess},
};
use crate::{
    fleet::{Fault, FaultKind, Source},
    journal::JournalError,
    permit::Permit,
    roll::{Cause, Effect, Event, Hold, Outcome, Repeats, StopReason, next, would_end_pods},
    session::LeaseCommand,
};

/// A recorded write that is not sent within this time is cancelled, because the data that it was
/// based on is then too old.
const SEND_WITHIN: SignedDuration = SignedDuration::from_secs(5);

/// How long a stopping driver waits for its calls to finish. It then waits as long again for the
/// lease to be released.
const LEAVE_WITHIN: SignedDuration = SignedDuration::from_secs(5);

/// After this many decisions, the loop handles keys, signals and partners' requests before it runs
/// the rules again.
const DECISIONS_PER_TURN: usize = 200;

impl RollProcess {
    pub(super) fn writer_mut(&mut self) -> Option<&mut DrivingState> {
        if let ProcessRole::Driving(writer) = &mut self.role { Some(writer) } else { None }
    }

    pub(super) fn record(&mut self, event: Event) {
        self.record_pod_moves_before(&event);
        let notification = self.notification(&event);
        if matches!(event, Event::Held { .. }) {
            self.writer()
                .into_iter()
                .flat_map(|writer| writer.in_flight.values())
                .for_each(Call::withdraw);
        }
        if let Some(log) = &mut self.journal.log {
            tracing::debug!(?event);
            let _ = self.channels.records.send(log.append(event, self.setup.clock.now()));
        }
        notification.into_iter().for_each(|it| self.post(it));
    }

    pub(super) fn drive(&mut self) {
        if !self.check_lease() {
            return;
        }
        if self.writer().is_some_and(|writer| writer.leaving.is_none()) {
            self.handle_requests();
        }
        if self.writer().is_some_and(|writer| writer.leaving.is_none()) {
            self.withdraw_what_would_end_pods();
            self.decide();
            self.save();
            self.send_what_is_durable();
        }
        if self.unfinished().is_none() {
            self.leave(None);
        }
        self.continue_leaving();
    }

    /// Copies any failure of the lease task into the `World`, where the rules see it. Returns false
    /// if another process has become the driver.
    fn check_lease(&mut self) -> bool {
        let Some(shared) = self.writer().and_then(|writer| writer.shared.as_ref()) else {
            return true;
        };
        let (lease_status, now) = (shared.lease.status(), self.setup.clock.now());
        let successor = self.stored.lease.as_ref().filter(|lease| lease.term > shared.lease.term());
        if lease_status.is_lost || successor.is_some() {
            let holder = successor.and_then(|lease| lease.holder.as_ref());
            let who = holder.map_or("someone else".to_owned(), ToString::to_string);
            self.refusal = Some(Refusal::Occupied(format!(
                "{who} has taken over, so this process has stopped driving."
            )));
            self.stop_driving();
            return false;
        }
        let leaving = self.writer().and_then(|writer| writer.leaving.as_ref());
        let is_releasing = leaving.is_some_and(|leaving| leaving.releasing);
        let late = |what: &str| Some(Fault::new(FaultKind::Unreachable, what));
        let fault = match lease_status.fault {
            // A lease that is being released is not trusted either, and that is no failure.
            None if now >= lease_status.trusted_until && !is_releasing => {
                late("the lease could not be renewed in time")
            }
            None if lease_status.copied < shared.overdue => {
                late("the API server is slow to store the journal")
            }
            fault => fault,
        };
        match fault {
            Some(fault) => self.world.failed(Source::Journal, fault, now),
            None => {
                self.world.mark_read(Source::Journal);
                self.wake_by(lease_status.trusted_until);
            }
        }
        true
    }

    fn decide(&mut self) {
        let mut repeats = Repeats::default();
        for _ in 0..DECISIONS_PER_TURN {
            let Some(roll) = self.unfinished() else { return self.screen.waits.clear() };
            let decision = next(roll, &self.world, self.setup.clock.now());
            if let Some(event) = decision.event {
                self.record(repeats.screen(event));
            } else if decision.is_idle() && self.has_served_requests() {
                self.screen.waits.clear();
                return self.leave(Some(StopReason::RequestsDone));
            } else if decision.writes.is_empty() {
                if let Some(wake) = decision.wake() {
                    self.wake_by(wake);
                }
                // Keep showing the previous waits while a read that may end them is in progress.
                if decision.read_requests.is_empty() || !decision.waits.is_empty() {
                    self.screen.waits = decision.waits;
                }
                return decision
                    .read_requests
                    .into_iter()
                    .for_each(|read_request| self.start_read(read_request));
            } else {
                for (write, intent) in decision.writes.into_iter().zip(roll.seq + 1..) {
                    self.record(Event::WriteAnnounced { effect: write.effect });
                    self.writer_mut().map(|writer| writer.unsent.insert(intent, write.send_by));
                }
            }
        }
        self.wake_by(self.setup.clock.now());
    }

    /// Writes the journal to disk, and passes the new text to the lease task for the cluster copy.
    /// If the disk write fails, the roll is put on hold.
    pub(super) fn save(&mut self) {
        if let Err(error) = self.write_to_disk() {
            self.withdraw();
            if self.unfinished().is_some_and(|roll| roll.hold.is_none()) {
                let hold = Hold::of_roll(
                    Cause::Journal,
                    "the journal cannot be written",
                    error.to_string(),
                    "rollcage changes nothing that it cannot record. Make the journal writable, then retry.",
                );
                self.record(Event::Held { hold });
            }
        }
        if let (ProcessRole::Driving(writer), Some(log)) = (&mut self.role, &self.journal.log)
            && let Some(shared) =
                writer.shared.as_mut().filter(|shared| shared.given < log.text().len())
        {
            let text = log.text()[shared.given..].to_owned();
            shared.given = log.text().len();
            shared.lease.send(LeaseCommand::Copy {
                roll: log.roll().id.clone(),
                text,
                seq: log.roll().seq,
                is_over: log.roll().is_over(),
                has_webhook: shared.has_webhook,
            });
        }
    }

    fn write_to_disk(&mut self) -> Result<(), JournalError> {
        let (ProcessRole::Driving(writer), Some(log)) = (&mut self.role, &self.journal.log) else {
            return Ok(());
        };
        if writer.saved < log.text().len() {
            // After a failed write the file's contents are unknown. `saved` then stays 0, so that
            // the next attempt rewrites the whole file.
            let from = std::mem::take(&mut writer.saved);
            self.setup.store.write(&log.roll().id, from, &log.text()[from..])?;
            writer.saved = log.text().len();
        }
        Ok(())
    }

    /// Cancels the recorded writes whose requests have not been sent yet.
    pub(super) fn withdraw(&mut self) {
        let Some(writer) = self.writer_mut() else { return };
        writer.in_flight.values().for_each(Call::withdraw);
        for intent in std::mem::take(&mut writer.unsent).into_keys() {
            self.record(Event::WriteEnded { intent, outcome: Outcome::NotDone });
        }
    }

    /// Cancels the unsent writes that would now kill pods. The direct read behind a write can be 8
    /// s old when the request is sent, and the watch may have reported new pods since.
    fn withdraw_what_would_end_pods(&mut self) {
        let (ProcessRole::Driving(writer), Some(log)) = (&mut self.role, &self.journal.log) else {
            return;
        };
        let (roll, mut unsent) = (log.roll(), Vec::new());
        for (seq, intent) in &roll.writes.intents {
            if would_end_pods(&intent.effect, roll, &self.world) {
                writer.in_flight.get(seq).into_iter().for_each(Call::withdraw);
                unsent.extend(writer.unsent.remove(seq).map(|_| *seq));
            }
        }
        for intent in unsent {
            self.record(Event::WriteEnded { intent, outcome: Outcome::NotDone });
        }
    }

    fn send_what_is_durable(&mut self) {
        let now = self.setup.clock.now();
        let (ProcessRole::Driving(writer), Some(log)) = (&mut self.role, &self.journal.log) else {
            return;
        };
        let roll = log.roll().clone();
        let Some(oldest) = writer.unsent.keys().next().and_then(|seq| roll.writes.intents.get(seq))
        else {
            return;
        };
        let expiry = oldest.at + SEND_WITHIN;
        let is_held = |seq| {
            roll.hold.is_some()
                && roll.is_stopped_for(
                    roll.writes.intents.get(seq).and_then(|it| it.effect.instance()),
                )
        };
        if now >= expiry || writer.unsent.keys().any(is_held) {
            writer.shared.iter_mut().for_each(|shared| shared.overdue = roll.seq);
            self.withdraw();
            self.wake_by(now);
            return self.save();
        }
        let durable = writer.shared.as_ref().map_or(roll.seq, |shared| {
            let lease_status = shared.lease.status();
            if now < lease_status.trusted_until { lease_status.copied } else { 0 }
        });
        for (intent, send_by) in writer.unsent.extract_if(..=durable, |_, _| true) {
            let Some(effect) = roll.writes.intents.get(&intent).map(|intent| intent.effect.clone())
            else {
                continue;
            };
            let backend = if let Effect::Group { group, .. } = &effect {
                self.world.backend_of(group)
            } else {
                None
            };
            let (backends, cluster) = (self.setup.backends.clone(), self.setup.cluster.clone());
            let (inputs, epoch) = (self.channels.inputs.clone(), self.journal.epoch);
            let withdrawn = Arc::new(AtomicBool::new(false));
            let flag = withdrawn.clone();
            let mut permit = Permit::new(self.setup.clock.clone(), send_by)
                .unless(move || flag.load(Ordering::SeqCst));
            if let Some(shared) = &writer.shared {
                permit = shared.lease.limit(permit);
            }
            let task = self.tasks.work.spawn(async move {
                let result = match (&effect, cluster) {
                    (Effect::Group { group, change }, _) => {
                        match backend.map(|id| backends.get(id)) {
                            Some(Ok(backend)) => backend.change(&permit, group, change).await,
                            _ => Err(Fault::new(
                                FaultKind::Rejected,
                                "the group's backend is not connected",
                            )),
                        }
                    }
                    (Effect::Cluster { change, .. }, Some(cluster)) => {
                        cluster.change(&permit, change).await
                    }
                    (Effect::Cluster { .. }, None) => Err(Fault::new(
                        FaultKind::Rejected,
                        "--cloudonly changes nothing in the cluster",
                    )),
                };
                let outcome = match result {
                    Err(_) if permit.was_withdrawn_unused() => Outcome::NotDone,
                    result => result.into(),
                };
                let _ = inputs.send(Input::Settled { epoch, intent, outcome });
            });
            writer.in_flight.insert(intent, Call { task, withdrawn });
        }
        if !writer.unsent.is_empty() {
            self.wake_by(expiry);
        }
    }

    pub(super) fn settled(&mut self, intent: u64, outcome: Outcome) {
        let recording = |writer: &mut DrivingState| writer.in_flight.remove(&intent).is_some();
        if self.writer_mut().is_some_and(recording) {
            self.record(Event::WriteEnded { intent, outcome });
        }
    }

    pub(super) fn leave(&mut self, reason: Option<StopReason>) {
        self.withdraw();
        let deadline = self.setup.clock.now() + LEAVE_WITHIN;
        if let Some(writer) = self.writer_mut() {
            writer.control_request = None;
            writer.leaving.get_or_insert(Leaving { reason, deadline, releasing: false });
        }
    }

    fn continue_leaving(&mut self) {
        let now = self.setup.clock.now();
        let Some(DrivingState { leaving: Some(leaving), in_flight, .. }) = self.writer_mut() else {
            return;
        };
        if !leaving.releasing && (in_flight.is_empty() || now >= leaving.deadline) {
            // These writes stay open in the journal, and the next driver finds out whether they
            // took effect.
            in_flight.clear();
            (leaving.releasing, leaving.deadline) = (true, now + LEAVE_WITHIN);
            if let Some(reason) = leaving.reason.take() {
                self.record(Event::Stopped { reason });
            }
            self.save();
            // Do not prune if the state directory has another cluster's unfinished journal. It may
            // be the oldest one, and would be deleted.
            if self.following.foreign.is_none()
                && let Err(error) = self.setup.store.prune()
            {
                tracing::warn!(%error, "could not delete old journals");
            }
            if let Some(shared) = self.writer().and_then(|writer| writer.shared.as_ref()) {
                shared.lease.send(LeaseCommand::Release);
            }
        }
        let Some(DrivingState { leaving: Some(leaving), shared, .. }) = self.writer() else {
            return;
        };
        let released = shared.as_ref().is_none_or(|shared| shared.lease.status().released);
        if leaving.releasing && (released || now >= leaving.deadline) {
            self.stop_driving();
        } else {
            self.wake_by(leaving.deadline);
        }
    }

    fn stop_driving(&mut self) {
        self.stored.released_term =
            self.writer().and_then(|writer| Some(writer.shared.as_ref()?.lease.term()));
        self.role = ProcessRole::Watching;
        self.stored.config_maps_changed = true;
        self.world.mark_read(Source::Journal);
        self.screen.group_statuses = None;
    }
}
