//! Holding the lease and keeping the cluster's copy of the journal current.
//!
//! Every write is conditional on the version last seen. A new driver's first record changes the
//! copy, so a former driver's next one fails, and with it the effect that was waiting for it.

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
        Cluster, Holder, Lease, StateConfigMap, StateConfigMaps, Store, Unfinished, Versions,
    },
    fleet::{Fault, FaultKind, RollId},
    journal::{INBOX, Upload, expired_copies, fetch},
    retry::Backoff,
};

const RENEW_EVERY: SignedDuration = SignedDuration::from_secs(4);
/// Shorter than the lease, so that we stop before anyone else may start.
const TRUSTED_FOR: SignedDuration = SignedDuration::from_secs(10);
// The watch reports requests and deletions at once. These polls serve when it has gone silent.
const READ_INBOX_EVERY: SignedDuration = SignedDuration::from_secs(3);
const LIST_PARTS_EVERY: SignedDuration = SignedDuration::from_secs(30);

pub enum LeaseCommand {
    /// The journal's next text, which ends with record `seq`.
    Copy {
        roll: RollId,
        text: String,
        seq: u64,
        is_over: bool,
    },
    /// A part of the copy has been deleted.
    Restore,
    Release,
}

#[derive(Clone, Debug, Default)]
pub struct LeaseStatus {
    /// The last record that is in the cluster.
    pub copied: u64,
    pub trusted_until: Timestamp,
    pub fault: Option<Fault>,
    /// Someone else drives now.
    pub deposed: bool,
    pub released: bool,
    /// The inbox, as last read directly.
    pub inbox: Arc<StateConfigMaps>,
}

impl LeaseStatus {
    /// Until when a changing request may leave.
    pub fn may_send_until(&self) -> Timestamp {
        if self.deposed || self.released { Timestamp::MIN } else { self.trusted_until }
    }
}

pub struct LeaseTask {
    cluster: Arc<dyn Cluster>,
    clock: Clock,
    lease: Lease,
    upload: Upload,
    seq: u64,
    is_over: bool,
    /// What the next write of the lease is to say.
    unfinished: Option<Unfinished>,
    must_compare: bool,
    /// All our ConfigMaps, at the last comparison.
    listed: Versions,
    lease_status: LeaseStatus,
}

impl LeaseTask {
    /// Takes the lease from `previous`, unless someone else does first.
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

    /// The parts of the newest roll, which no other driver may change from now on.
    pub async fn read_copy(&mut self) -> Result<StateConfigMaps, Fault> {
        let parts = fetch::newest(&*self.cluster).await?;
        self.upload.note(&parts);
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
        orders: UnboundedReceiver<LeaseCommand>,
        report: watch::Sender<LeaseStatus>,
    ) {
        let (cluster, clock) = (self.cluster.clone(), self.clock.clone());
        let (lister, lists) = mpsc::unbounded_channel();
        // Side by side, so that a slow read delays neither a renewal nor a record.
        tokio::select! {
            biased;
            () = self.keep(orders, lists, &report) => {}
            never = poll_inbox(&*cluster, &clock, &report) => match never {},
            never = poll_parts(&*cluster, &clock, lister) => match never {},
        }
    }

    async fn keep(
        &mut self,
        mut orders: UnboundedReceiver<LeaseCommand>,
        mut lists: UnboundedReceiver<Versions>,
        report: &watch::Sender<LeaseStatus>,
    ) {
        let (mut releasing, mut has_looked_last, mut failures) = (false, false, 0);
        loop {
            while let Ok(order) = orders.try_recv() {
                releasing |= self.accept(order);
            }
            self.lease_status.fault = self.step().await.err();
            failures = if self.lease_status.fault.is_some() { failures + 1 } else { 0 };
            if releasing && self.is_idle() && !has_looked_last {
                // The next driver has only the cluster's copy, so it is left whole.
                (self.must_compare, has_looked_last) = (!self.upload.is_empty(), true);
            }
            let is_idle = self.is_idle() && !self.must_compare;
            if releasing
                && !self.lease_status.deposed
                && (is_idle || self.lease_status.fault.is_some())
            {
                // No request may leave once someone else can take the lease.
                report.send_modify(|lease_status| lease_status.trusted_until = Timestamp::MIN);
                self.release().await;
            }
            report.send_modify(|told| {
                *told = LeaseStatus { inbox: told.inbox.clone(), ..self.lease_status.clone() }
            });
            if self.lease_status.deposed || self.lease_status.released {
                return;
            }
            let wake = match &self.lease_status.fault {
                Some(_) => self.clock.now() + Backoff::URGENT.delay(failures),
                None if is_idle => self.lease.renewed + RENEW_EVERY,
                None => continue,
            };
            tokio::select! {
                biased;
                order = orders.recv() => releasing |= self.accept(order.unwrap_or(LeaseCommand::Release)),
                Some(listed) = lists.recv() => self.must_compare |= self.upload.may_differ_from(&listed),
                () = self.clock.sleep_until(wake) => {}
            }
        }
    }

    /// Whether it is the order to let go.
    fn accept(&mut self, order: LeaseCommand) -> bool {
        match order {
            LeaseCommand::Copy { roll, text, seq, is_over } => {
                self.upload.extend(roll, &text);
                (self.seq, self.is_over) = (seq, is_over);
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
        // The last write may have landed without a reply. The lease says whose any change is.
        self.must_compare |= self.lease_status.fault.is_some() && !self.is_idle();
        if self.must_compare && !self.lease_status.deposed {
            self.listed = self.upload.compare(&*self.cluster).await?;
            self.confirm().await?;
            self.must_compare = false;
        }
        if self.lease_status.deposed || self.is_idle() {
            return Ok(());
        }
        self.upload.write_next(&*self.cluster).await?;
        if self.upload.is_behind() { Ok(()) } else { self.note_copied().await }
    }

    /// A roll changes nothing until the lease names it. Its count of records follows with renewals.
    async fn note_copied(&mut self) -> Result<(), Fault> {
        let roll = self.upload.roll().clone();
        let is_named = self.lease.unfinished.as_ref().is_some_and(|named| named.roll == roll);
        self.unfinished = (!self.is_over).then_some(Unfinished { roll, records: self.seq });
        if !is_named && !self.is_over {
            self.renew().await?;
        }
        if !self.lease_status.deposed {
            self.lease_status.copied = self.seq;
        }
        Ok(())
    }

    /// Reads the lease again, after a lapse or a write whose result is not known.
    async fn confirm(&mut self) -> Result<(), Fault> {
        match self.cluster.lease().await? {
            Some(found) if found.term == self.lease.term && found.holder == self.lease.holder => {
                self.lease.version = found.version
            }
            _ => self.lease_status.deposed = true,
        }
        Ok(())
    }

    async fn renew(&mut self) -> Result<(), Fault> {
        if self.lease_status.fault.is_some() || self.clock.now() >= self.lease_status.trusted_until
        {
            self.confirm().await?;
        }
        if self.lease_status.deposed {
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

    /// Best effort: a lease that is not released runs out.
    pub async fn release(&mut self) {
        self.lease_status.released = true;
        let release = async {
            self.confirm().await?;
            if self.lease_status.deposed {
                return Ok(());
            }
            for name in expired_copies(self.listed.keys()) {
                match self.cluster.store(Store::Delete(name)).await {
                    Err(fault) if fault.kind != FaultKind::NotFound => {
                        tracing::warn!(%fault, "an old roll stays")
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

/// Reports the inbox, and removes the entries of watchers that have gone.
async fn poll_inbox(
    cluster: &dyn Cluster,
    clock: &Clock,
    report: &watch::Sender<LeaseStatus>,
) -> Infallible {
    let may_write = || clock.now() < report.borrow().may_send_until();
    let mut watchers = Watchers::default();
    loop {
        clock.sleep(READ_INBOX_EVERY).await;
        // A renewal fails in the same way, and is what reports it.
        let Ok(inbox) = read_or_create_inbox(cluster, may_write).await else { continue };
        watchers.observe(&inbox, clock.now());
        report.send_if_modified(|told| {
            let before = std::mem::replace(&mut told.inbox, Arc::new(inbox));
            before != told.inbox
        });
        if let Some(key) = watchers.abandoned(clock.now()).pop().filter(|_| may_write()) {
            let removal = Store::Entry { config_map: INBOX.to_owned(), key, value: None };
            if let Err(fault) = cluster.store(removal).await {
                tracing::debug!(%fault, "a former watcher's entry stays");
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
