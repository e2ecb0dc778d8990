//! Opens the journal at startup, then follows the cluster copy, the lease and the inbox as other
//! processes change them.

use std::sync::Arc;

use jiff::SignedDuration;

use super::{
    Purpose, Refusal,
    become_driver::SeenBeforeClaim,
    driving_state::ClusterWriter,
    state::{ProcessRole, RollProcess},
};
use crate::{
    cluster::{StateConfigMap, names},
    fleet::{Fleet, Person, Source},
    journal::{
        ChosenJournal, CurrentCluster, JournalError, Log, Machines, choose, latest_copy, read_copy,
        reconcile,
    },
    roll::{Event, Roll},
    session::{LeaseCommand, Request, StepReport},
};

/// If parts of the cluster copy are missing at startup, this is how long to wait for a running
/// driver to write them again.
const TIME_TO_RESTORE: SignedDuration = SignedDuration::from_secs(10);

impl RollProcess {
    fn fleet(&self) -> Option<&Fleet> {
        self.world.fleet.as_ref()
    }

    /// Records when the lease and the watchers' inbox entries last changed, and reads the report of
    /// the plan that is running.
    pub(super) fn observe_lease_and_watchers(&mut self) {
        let now = self.setup.clock.now();
        self.following.lease.observe(self.stored.lease.as_ref(), now);
        if !self.world.unread.contains(&Source::StateConfigMaps) {
            self.following.watchers.observe(&self.stored.config_maps, now);
        }
        let (lease, config_maps) = (self.stored.lease.as_ref(), &self.stored.config_maps);
        if let Some(time) = self.following.plan_step.observe(lease, config_maps, now) {
            self.wake_by(time);
        }
    }

    pub(super) fn plan_step(&self) -> Option<&Arc<StepReport>> {
        self.following.plan_step.report()
    }

    /// Reads the records that the driver has added to the cluster copy.
    pub(super) fn follow(&mut self) {
        if !self.following.is_open {
            return self.open_journal();
        }
        if !std::mem::take(&mut self.stored.config_maps_changed) {
            return;
        }
        let Some((origin, text)) = latest_copy(&self.stored.config_maps) else { return };
        let mut kept_from = None;
        let result = match &mut self.journal.log {
            Some(log) if text.starts_with(log.text()) => {
                log.catch_up(&origin, text.as_bytes(), |record, told| {
                    if let Event::ControlKept { asked_by } = &record.event {
                        kept_from = Some(asked_by.clone());
                    }
                    let _ = self.channels.records.send((record, told));
                })
            }
            Some(log) if !text.is_empty() && log.text().starts_with(&text) => Ok(()),
            _ => read_copy(&self.stored.config_maps, self.journal.log.as_ref(), None)
                .map(|shared| self.switch_to(shared)),
        };
        let former =
            std::mem::replace(&mut self.following.unreadable, result.err().map(Into::into));
        // Clear the earlier error about an unreadable copy, because the driver may have repaired
        // it.
        self.refusal.take_if(|refusal| Some(&*refusal) == former.as_ref());
        self.refusal = self.following.unreadable.clone().or(self.refusal.take());
        if let Some(asker) = kept_from.filter(|_| matches!(self.role, ProcessRole::Claiming { .. }))
        {
            self.give_up_claim();
            self.show_notice(format!("The driver refused to hand over control to {asker}."));
        }
    }

    fn switch_to(&mut self, shared: Option<Log>) {
        let is_ours = |log: &Log| {
            !log.roll().driver_settings.identity.differs_from(&self.setup.driver_settings.identity)
        };
        let chosen = reconcile(self.journal.log.clone(), shared.filter(is_ours));
        if chosen.as_ref().map(Log::text) != self.journal.log.as_ref().map(Log::text) {
            self.adopt(chosen);
        }
    }

    /// Chooses the journal to show. It first waits for the fleet to be read, because the machines
    /// may be the only way to tell which cluster a local journal belongs to.
    fn open_journal(&mut self) {
        let now = self.setup.clock.now();
        let is_unread = |source| self.world.unread.contains(&source);
        let Some(fleet) = self.fleet() else { return };
        if is_unread(Source::StateConfigMaps) || is_unread(Source::Lease) {
            return;
        }
        match self.following.waits_until {
            Some(end) if now < end && !self.stored.config_maps_changed => return self.wake_by(end),
            _ => {}
        }
        let here = CurrentCluster {
            identity: &self.setup.driver_settings.identity,
            machines: Machines::Fleet(fleet),
            config_maps: &self.stored.config_maps,
            lease: self.stored.lease.as_ref(),
        };
        let chosen = choose(&*self.setup.store, here, None);
        self.stored.config_maps_changed = false;
        let is_held = self.stored.lease.as_ref().is_some_and(|lease| lease.holder.is_some());
        let end = *self.following.waits_until.get_or_insert(now + TIME_TO_RESTORE);
        match chosen {
            Ok(chosen) => {
                if !self.setup.read_only {
                    chosen.store_end(&*self.setup.store);
                }
                self.use_journal(chosen)
            }
            Err(JournalError::Incomplete { .. }) if is_held && now < end => self.wake_by(end),
            Err(error) => (self.refusal, self.following.is_open) = (Some(error.into()), true),
        }
    }

    pub(super) fn use_journal(&mut self, chosen: ChosenJournal) {
        let ChosenJournal { log, foreign, dropped, .. } = chosen;
        if let Some(dropped) = dropped.as_ref().filter(|_| dropped != self.following.dropped) {
            self.show_notice(dropped.to_string());
        }
        (self.following.foreign, self.following.dropped) = (foreign, dropped);
        self.following.is_open = true;
        self.adopt(log);
    }

    pub(super) fn known(&self) -> SeenBeforeClaim {
        SeenBeforeClaim {
            fleet: self.fleet().cloned(),
            lease: self.following.lease.clone(),
            log: self.journal.log.clone(),
            config_maps: self.stored.config_maps.clone(),
        }
    }

    /// If the chosen journal lacks writes that the local one had, records a note about them, so
    /// that partners and the report show them too.
    pub(super) fn note_dropped_changes(&mut self) {
        let by = self.unfinished().map(|roll| roll.driver_settings.driver.clone());
        if let Some((by, dropped)) = by.zip(self.following.dropped.take()) {
            self.record(Event::Noted { by, text: dropped.to_string() });
        }
    }

    pub(super) fn may_start(&self) -> Result<(), Refusal> {
        let foreign = self.following.foreign.clone();
        foreign.map_or(Ok(()), |foreign| Err(Refusal::OtherCluster(Box::new(foreign))))
    }

    pub(super) fn check_merged_settings(&self, roll: &Roll, why: Purpose) -> Result<(), Refusal> {
        let unread = Fleet::default();
        let fleet = self.fleet().unwrap_or(&unread);
        let to_abort = why == Purpose::Abort || roll.aborting;
        Ok(roll.check_resumed_with(&self.setup.driver_settings, fleet, to_abort)?)
    }

    /// If the deleted ConfigMap was part of this roll's cluster copy, asks the lease task to write
    /// it again.
    pub(super) fn restore(&self, deleted: &StateConfigMap) {
        let is_ours = |log: &Log| names::is_part_of(&deleted.name, &log.roll().id);
        if let Some(shared) = self.writer().and_then(|writer| writer.shared.as_ref())
            && self.journal.log.as_ref().is_some_and(is_ours)
        {
            shared.lease.send(LeaseCommand::Restore);
        }
    }

    /// Returns the partners' requests that have not been handled yet. They come from the watch, or
    /// from the lease task's poll of the inbox.
    pub(super) fn new_requests(&mut self) -> Vec<(Request, Person)> {
        let ProcessRole::Driving(writer) = &mut self.role else { return Vec::new() };
        let Some(ClusterWriter { lease, new_requests, .. }) = &mut writer.shared else {
            return Vec::new();
        };
        [new_requests.take(&self.stored.config_maps), new_requests.take(&lease.status().inbox)]
            .concat()
    }
}
