//! The task that renews the lease and keeps the cluster copy of the journal current.
//!
//! Every write succeeds only if the object still has the version that was last seen. A new driver's
//! first record changes the copy, so the former driver cannot store its next record. It then cannot
//! send the change that this record announces either.

use std::{convert::Infallible, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use tokio::sync::{
    mpsc::{self, UnboundedReceiver, UnboundedSender},
    watch,
};

use super::inbox::Watchers;
use crate::{
    clock::Clock,
    cluster::{
        Cluster, Holder, Lease, StateConfigMap, StateConfigMaps, Store, UnfinishedRoll, Versions,
    },
    fleet::{Fault, FaultKind, RollId},
    journal::{INBOX, Upload, expired_copies, fetch},
    retry::Backoff,
};

const RENEW_EVERY: SignedDuration = SignedDuration::from_secs(4);
/// How long after a renewal this process may send writes. It is shorter than the lease's duration,
/// so that this process stops before another one can start.
const TRUSTED_FOR: SignedDuration = SignedDuration::from_secs(10);
// The watch normally reports requests and deletions at once. These polls are the fallback if the
// watch stops delivering events.
const READ_INBOX_EVERY: SignedDuration = SignedDuration::from_secs(3);
const LIST_PARTS_EVERY: SignedDuration = SignedDuration::from_secs(30);

pub enum LeaseCommand {
    /// Appends text to the cluster copy. The text ends with record `seq`.
    Copy {
        roll: RollId,
        text: String,
        seq: u64,
        is_over: bool,
        has_webhook: bool,
    },
    /// A ConfigMap of the cluster copy was deleted, and must be written again.
    Restore,
    Release,
}

#[derive(Clone, Debug, Default)]
pub struct LeaseStatus {
    /// The number of the last record that is stored in the cluster copy.
    pub copied: u64,
    pub trusted_until: Timestamp,
    pub fault: Option<Fault>,
    /// True if this process has lost the lease.
    pub is_lost: bool,
    pub released: bool,
    /// The inbox from the last poll, which does not depend on the watch.
    pub inbox: Arc<StateConfigMaps>,
}

impl LeaseStatus {
    /// Returns the time until which this process may send writes.
    pub fn may_send_until(&self) -> Timestamp {
        if self.is_lost || self.released { Timestamp::MIN } else { self.trusted_until }
    }
}

pub struct LeaseTask {
    cluster: Arc<dyn Cluster>,
    clock: Clock,
    lease: Lease,
    upload: Upload,
    seq: u64,
    is_over: bool,
    has_webhook: bool,
    /// The unfinished roll to record in the Lease at its next write.
    unfinished: Option<UnfinishedRoll>,
    must_compare: bool,
    /// The versions of all of rollcage's ConfigMaps, as listed at the last comparison.
    listed: Versions,
    lease_status: LeaseStatus,
}

impl LeaseTask {
    /// Takes the lease. Fails if another process has changed it since `previous` was read.
    pub async fn take(
        cluster: Arc<dyn Cluster>,
        clock: Clock,
        holder: Holder,
        previous: Option<Lease>,
    ) -> Result<Self, Fault> {
        let (now, previous) = (clock.now(), previous.unwrap_or_default());
        let mut lease = Lease {
            holder: Some(holder),
            term: previous.term + 1,
            acquired: now,
            renewed: now,
            ..previous
        };
        lease.version = Some(cluster.store(Store::Lease(lease.clone())).await?);
        let lease_status =
            LeaseStatus { trusted_until: now + TRUSTED_FOR, ..LeaseStatus::default() };
        let mut lease_task = Self {
            cluster,
            clock,
            unfinished: lease.unfinished.clone(),
            lease,
            upload: Upload::default(),
            seq: 0,
            is_over: false,
            has_webhook: false,
            must_compare: false,
            listed: Versions::new(),
            lease_status,
        };
        match read_or_create_inbox(&*lease_task.cluster, || true).await {
            Ok(inbox) => {
                lease_task.lease_status.inbox = Arc::new(inbox);
                Ok(lease_task)
            }
            Err(fault) => {
                lease_task.release().await;
                Err(fault)
            }
        }
    }

    /// Reads the ConfigMaps of the newest roll. No other driver may change them from now on.
    /// Those in `parts` that have not changed are not downloaded again.
    pub async fn read_copy(
        &mut self,
        mut parts: StateConfigMaps,
    ) -> Result<StateConfigMaps, Fault> {
        fetch::refresh(&*self.cluster, &mut parts).await?;
        self.upload.record_stored(&parts);
        Ok(parts)
    }

    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    pub fn term(&self) -> i32 {
        self.lease.term
    }

    pub fn lease_status(&self) -> LeaseStatus {
        self.lease_status.clone()
    }

    pub async fn run(
        mut self,
        commands: UnboundedReceiver<LeaseCommand>,
        report: watch::Sender<LeaseStatus>,
    ) {
        let (cluster, clock) = (self.cluster.clone(), self.clock.clone());
        let (lister, lists) = mpsc::unbounded_channel();
        // These run concurrently, so that a slow poll does not delay a renewal or a record.
        tokio::select! {
            biased;
            () = self.renew_and_copy(commands, lists, &report) => {}
            never = poll_inbox(&*cluster, &clock, &report) => match never {},
            never = poll_parts(&*cluster, &clock, lister) => match never {},
        }
    }

    async fn renew_and_copy(
        &mut self,
        mut commands: UnboundedReceiver<LeaseCommand>,
        mut lists: UnboundedReceiver<Versions>,
        report: &watch::Sender<LeaseStatus>,
    ) {
        let (mut releasing, mut has_checked_copy, mut failures) = (false, false, 0);
        loop {
            while let Ok(command) = commands.try_recv() {
                releasing |= self.accept(command);
            }
            self.lease_status.fault = self.step().await.err();
            failures = if self.lease_status.fault.is_some() { failures + 1 } else { 0 };
            if releasing && self.is_idle() && !has_checked_copy {
                // Check once more that the cluster copy is complete, because the next driver may
                // have no other copy.
                (self.must_compare, has_checked_copy) = (!self.upload.is_empty(), true);
            }
            let is_idle = self.is_idle() && !self.must_compare;
            if releasing
                && !self.lease_status.is_lost
                && (is_idle || self.lease_status.fault.is_some())
            {
                // Block all writes first, because another process can take the lease as soon as it
                // is released.
                report.send_modify(|lease_status| lease_status.trusted_until = Timestamp::MIN);
                self.release().await;
            }
            report.send_modify(|published| {
                *published =
                    LeaseStatus { inbox: published.inbox.clone(), ..self.lease_status.clone() }
            });
            if self.lease_status.is_lost || self.lease_status.released {
                return;
            }
            let wake = match &self.lease_status.fault {
                Some(_) => self.clock.now() + Backoff::URGENT.delay(failures),
                None if is_idle => self.lease.renewed + RENEW_EVERY,
                None => continue,
            };
            tokio::select! {
                biased;
                command = commands.recv() => releasing |= self.accept(command.unwrap_or(LeaseCommand::Release)),
                Some(listed) = lists.recv() => self.must_compare |= self.upload.may_differ_from(&listed),
                () = self.clock.sleep_until(wake) => {}
            }
        }
    }

    /// Applies a command. Returns true if the command is to release the lease.
    fn accept(&mut self, command: LeaseCommand) -> bool {
        match command {
            LeaseCommand::Copy { roll, text, seq, is_over, has_webhook } => {
                self.upload.extend(roll, &text);
                (self.seq, self.is_over, self.has_webhook) = (seq, is_over, has_webhook);
            }
            LeaseCommand::Restore => self.must_compare = true,
            LeaseCommand::Release => return true,
        }
        false
    }

    fn is_idle(&self) -> bool {
        self.lease_status.copied == self.seq && !self.upload.is_behind()
    }

    async fn step(&mut self) -> Result<(), Fault> {
        if self.clock.now() >= self.lease.renewed + RENEW_EVERY {
            self.renew().await?;
        }
        // The last write may have succeeded although it returned an error, so compare the copy
        // again. If this process still holds the lease, any change in the copy is its own.
        self.must_compare |= self.lease_status.fault.is_some() && !self.is_idle();
        if self.must_compare && !self.lease_status.is_lost {
            self.listed = self.upload.compare(&*self.cluster).await?;
            self.confirm().await?;
            self.must_compare = false;
        }
        if self.lease_status.is_lost || self.is_idle() {
            return Ok(());
        }
        self.upload.write_next(&*self.cluster).await?;
        if self.upload.is_behind() { Ok(()) } else { self.report_copied().await }
    }

    /// Reports the records as stored. A new roll is first written to the Lease, so it changes
    /// nothing until the Lease names it. Later renewals update the Lease's count of records.
    async fn report_copied(&mut self) -> Result<(), Fault> {
        let roll = self.upload.roll().clone();
        let is_named = self.lease.unfinished.as_ref().is_some_and(|named| named.roll == roll);
        self.unfinished = (!self.is_over).then_some(UnfinishedRoll {
            roll,
            records: self.seq,
            has_webhook: self.has_webhook,
        });
        if !is_named && !self.is_over {
            self.renew().await?;
        }
        if !self.lease_status.is_lost {
            self.lease_status.copied = self.seq;
        }
        Ok(())
    }

    /// Checks that this process still holds the lease. This is needed after a late renewal, or
    /// after a write whose result is unknown.
    async fn confirm(&mut self) -> Result<(), Fault> {
        match self.cluster.lease().await? {
            Some(found) if found.term == self.lease.term && found.holder == self.lease.holder => {
                self.lease.version = found.version
            }
            _ => self.lease_status.is_lost = true,
        }
        Ok(())
    }

    async fn renew(&mut self) -> Result<(), Fault> {
        if self.lease_status.fault.is_some() || self.clock.now() >= self.lease_status.trusted_until
        {
            self.confirm().await?;
        }
        if self.lease_status.is_lost {
            return Ok(());
        }
        let renewed = Lease {
            renewed: self.clock.now(),
            unfinished: self.unfinished.clone(),
            ..self.lease.clone()
        };
        let version = Some(self.cluster.store(Store::Lease(renewed.clone())).await?);
        self.lease = Lease { version, ..renewed };
        self.lease_status.trusted_until = self.lease.renewed + TRUSTED_FOR;
        Ok(())
    }

    /// Releases the lease and deletes the copies of old rolls. Errors are only logged, because a
    /// lease that is not released expires.
    pub async fn release(&mut self) {
        self.lease_status.released = true;
        let release = async {
            self.confirm().await?;
            if self.lease_status.is_lost {
                return Ok(());
            }
            for name in expired_copies(self.listed.keys()) {
                match self.cluster.store(Store::Delete(name)).await {
                    Err(fault) if fault.kind != FaultKind::NotFound => {
                        tracing::warn!(%fault, "could not delete the cluster copy of an old roll")
                    }
                    _ => {}
                }
            }
            self.cluster
                .store(Store::Lease(Lease {
                    holder: None,
                    unfinished: self.unfinished.clone(),
                    ..self.lease.clone()
                }))
                .await
                .map(drop)
        };
        if let Err(fault) = release.await {
            tracing::warn!(%fault, "the lease was not released");
        }
    }
}

/// Watchers may patch the inbox, but only a driver may create it.
async fn read_or_create_inbox(
    cluster: &dyn Cluster,
    may_write: impl Fn() -> bool,
) -> Result<StateConfigMaps, Fault> {
    let found = fetch::inbox(cluster).await?;
    if found.is_empty() && may_write() {
        let empty = StateConfigMap { name: INBOX.to_owned(), ..StateConfigMap::default() };
        cluster.store(Store::ConfigMap(empty)).await?;
    }
    Ok(found)
}

/// Polls the inbox, and removes the entries of watchers that have stopped.
async fn poll_inbox(
    cluster: &dyn Cluster,
    clock: &Clock,
    report: &watch::Sender<LeaseStatus>,
) -> Infallible {
    let may_write = || clock.now() < report.borrow().may_send_until();
    let mut watchers = Watchers::default();
    loop {
        clock.sleep(READ_INBOX_EVERY).await;
        // Ignore the error. If the API server is failing, the next renewal reports it.
        let Ok(inbox) = read_or_create_inbox(cluster, may_write).await else { continue };
        watchers.observe(&inbox, clock.now());
        report.send_if_modified(|published| {
            let before = std::mem::replace(&mut published.inbox, Arc::new(inbox));
            before != published.inbox
        });
        if let Some(key) = watchers.abandoned(clock.now()).pop().filter(|_| may_write()) {
            let removal = Store::Entry { config_map: INBOX.to_owned(), key, value: None };
            if let Err(fault) = cluster.store(removal).await {
                tracing::debug!(%fault, "could not remove a former watcher's inbox entry");
            }
        }
    }
}

async fn poll_parts(
    cluster: &dyn Cluster,
    clock: &Clock,
    lists: UnboundedSender<Versions>,
) -> Infallible {
    loop {
        clock.sleep(LIST_PARTS_EVERY).await;
        if let Ok(listed) = cluster.versions().await {
            let _ = lists.send(listed);
        }
    }
}
