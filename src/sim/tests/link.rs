//! One process's connection to the simulation. It injects latency, faults, freezes and crashes.

use std::{
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use jiff::Timestamp;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until},
};

use super::{
    Harness,
    dimension::Dimension,
    invariants::{InvariantChecker, ProcessId},
    network::Network,
};
use crate::{
    fleet::{Fault, FaultKind},
    permit::REQUEST_DEADLINE,
    sim::{simulation::Core, state::State},
};

pub struct Link {
    pub id: ProcessId,
    pub core: Arc<Core>,
    invariants: Arc<Mutex<InvariantChecker>>,
    network: Arc<Mutex<Network>>,
    dead: AtomicBool,
    frozen: AtomicBool,
    thawed: Notify,
    is_due_to_freeze: AtomicBool,
}

/// A write request, at the moment when it is sent.
pub struct Request<L> {
    /// False if delaying the request could not change the result.
    pub may_be_late: bool,
    pub land: L,
}

impl Link {
    pub fn new(harness: &Harness, id: ProcessId) -> Self {
        Self {
            id,
            core: harness.sim.core.clone(),
            invariants: harness.invariants.clone(),
            network: harness.network.clone(),
            dead: AtomicBool::new(false),
            frozen: AtomicBool::new(false),
            thawed: Notify::new(),
            is_due_to_freeze: AtomicBool::new(false),
        }
    }

    pub fn invariants(&self) -> MutexGuard<'_, InvariantChecker> {
        self.invariants.lock().unwrap()
    }

    pub fn network(&self) -> MutexGuard<'_, Network> {
        self.network.lock().unwrap()
    }

    /// Returns the simulation's time. The process's own clock may differ.
    pub fn now(&self) -> Timestamp {
        self.core.clock.now()
    }

    pub fn is_dead(&self) -> bool {
        self.dead.load(Ordering::Relaxed)
    }

    pub fn set_frozen(&self, frozen: bool) {
        self.frozen.store(frozen, Ordering::Relaxed);
        self.thawed.notify_waiters();
    }

    /// Returns true once for each request that is waiting for the search to freeze its process.
    pub fn take_freeze(&self) -> bool {
        self.is_due_to_freeze.swap(false, Ordering::Relaxed)
    }

    pub fn draws_fault(&self, weight: f64) -> bool {
        self.network().draws_fault(weight)
    }

    pub fn maybe_crash(&self, weight: f64) -> bool {
        if self.draws_fault(weight) && !self.dead.swap(true, Ordering::Relaxed) {
            self.note(Dimension::Crash, Duration::ZERO);
        }
        self.is_dead()
    }

    /// Tells the invariant checker about a fault, and how long it lasts.
    pub fn note(&self, dimension: Dimension, lasts: Duration) {
        self.invariants().log.trouble(self.now(), dimension, lasts, self.id);
    }

    fn injected(&self, kind: FaultKind) -> Fault {
        let lost = kind == FaultKind::LostReply;
        self.note(if lost { Dimension::LostReply } else { Dimension::RefusedCall }, Duration::ZERO);
        Fault::new(kind, "injected")
    }

    /// Waits while the process is frozen. Never returns if the process has crashed.
    pub async fn awake(&self) {
        while self.frozen.load(Ordering::Relaxed) {
            self.thawed.notified().await;
        }
        if self.is_dead() {
            std::future::pending().await
        }
    }

    async fn wait_for_latency(&self, crash_weight: f64) {
        let latency = self.network().latency();
        sleep(latency).await;
        self.maybe_crash(crash_weight);
        self.awake().await;
    }

    fn delay(&self, weight: f64) -> Option<Duration> {
        let delay = self.network().delay(weight)?;
        self.note(Dimension::SlowCall, delay);
        if delay > REQUEST_DEADLINE {
            self.note(Dimension::CallPastItsDeadline, delay);
        }
        Some(delay)
    }

    /// Sometimes adds a delay. It simulates a login, a wait for the rate limit, or the other
    /// requests of a long read.
    pub async fn maybe_delay(&self, weight: f64) {
        if let Some(delay) = self.delay(weight) {
            sleep(delay).await;
            self.awake().await;
        }
    }

    /// Waits for the reply to a request that was sent at `left`. Returns false if it times out.
    async fn reply(&self, left: Instant, weight: f64) -> bool {
        let Some(delay) = self.delay(weight) else { return true };
        let (arrives, deadline) = (Instant::now() + delay, left + REQUEST_DEADLINE);
        sleep_until(arrives.min(deadline)).await;
        arrives < deadline
    }

    fn refusal(&self, shares: &[(FaultKind, f64)], weight: f64) -> Result<(), Fault> {
        match shares.iter().find(|(_, share)| self.draws_fault(weight * share)) {
            Some((kind, _)) => Err(self.injected(*kind)),
            None => Ok(()),
        }
    }

    pub async fn read<T>(&self, call: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        self.maybe_delay(0.3).await;
        self.wait_for_latency(0.0).await;
        let left = Instant::now();
        let refusals = [
            (FaultKind::Throttled, 0.4),
            (FaultKind::Unreachable, 0.1),
            (FaultKind::LoginExpired, 0.02),
        ];
        let mut result = match self.refusal(&refusals, 1.0) {
            Ok(()) => call.await,
            Err(fault) => Err(fault),
        };
        if !self.reply(left, 0.3).await {
            result = Err(self.injected(FaultKind::Unreachable));
        }
        self.wait_for_latency(0.0).await;
        result
    }

    /// Sends a write. No delay or crash happens between `leave` and the sending. Once sent, the
    /// request can take effect even after this call has ended.
    pub async fn write<T, L>(
        &self,
        weight: f64,
        leave: impl FnOnce() -> Result<Request<L>, Fault>,
    ) -> Result<T, Fault>
    where
        T: Send + 'static,
        L: FnOnce(&mut State, &mut InvariantChecker, &mut Network) -> Result<T, Fault>
            + Send
            + 'static,
    {
        self.maybe_delay(weight * 2.0).await;
        if self.network().freezes_the_sender(weight) {
            // The search acts only once a second, so wait that long for it to freeze the process.
            self.is_due_to_freeze.store(true, Ordering::Relaxed);
            sleep(Duration::from_secs(1)).await;
        }
        self.wait_for_latency(weight).await;
        let (Request { may_be_late, land }, left) = (leave()?, Instant::now());
        let refusals = [
            (FaultKind::Throttled, 1.0),
            (FaultKind::LostReply, 0.5),
            (FaultKind::LoginExpired, 0.2),
        ];
        self.refusal(&refusals, weight)?;
        let (core, invariants, network) =
            (self.core.clone(), self.invariants.clone(), self.network.clone());
        let arrive = move |was_late: bool| {
            core.change(|state| {
                let mut network = network.lock().unwrap();
                network.under_way -= usize::from(was_late);
                land(state, &mut invariants.lock().unwrap(), &mut network)
            })
        };
        let lateness = self.network().lateness(weight).filter(|_| may_be_late);
        let mut result = match lateness {
            None => arrive(false),
            Some(lateness) => {
                self.note(Dimension::LateWrite, lateness);
                self.network().under_way += 1;
                let landing = tokio::spawn(async move {
                    sleep(lateness).await;
                    arrive(true)
                });
                let connection_breaks = self.network().rng.bool();
                if connection_breaks {
                    self.note(Dimension::WriteAfterItsCallEnded, lateness);
                    Err(self.injected(FaultKind::LostReply))
                } else {
                    landing.await.unwrap()
                }
            }
        };
        if !self.reply(left, weight).await {
            result = Err(self.injected(FaultKind::LostReply));
        }
        self.wait_for_latency(weight).await;
        self.refusal(&[(FaultKind::LostReply, 1.0)], weight).and(result)
    }
}
