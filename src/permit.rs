//! Permission to send one write. It is checked at the moment when the request is sent.
//!
//! Time can pass between the decision to write and the request, because of a login, a read, a wait
//! or a suspended process. So every method that makes a change takes a [`Permit`], and each
//! transport calls [`Permit::before_sending`] as its last step. docs/recovery.md explains the
//! timing guarantee that depends on this.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{Arc, Mutex, PoisonError},
    task::Poll,
    time::Duration,
};

use jiff::Timestamp;

use crate::{
    clock::Clock,
    fleet::{Fault, FaultKind},
};

/// The timeout for every request.
pub const REQUEST_DEADLINE: Duration = Duration::from_secs(20);

/// How long a request that has passed its check may take to connect.
pub const CONNECT_DEADLINE: Duration = Duration::from_secs(5);

tokio::task_local! {
    /// The permit of the call in progress. It is task-local because the SDKs offer no way to pass a
    /// value down to their transports.
    static CURRENT: Permit;
}

#[derive(Clone)]
pub struct Permit {
    clock: Clock,
    send_by: Timestamp,
    lease_until: Arc<dyn Fn() -> Timestamp + Send + Sync>,
    is_withdrawn: Arc<dyn Fn() -> bool + Send + Sync>,
    last_sent: Arc<Mutex<Option<Timestamp>>>,
}

fn not_sent(why: &str) -> Fault {
    Fault::new(FaultKind::Unreachable, format!("the request was not sent, because {why}"))
}

impl Permit {
    /// Creates a permit that expires at `send_by`. After that time, the data that the write was
    /// based on is too old to act on.
    pub fn new(clock: Clock, send_by: Timestamp) -> Self {
        Self {
            clock,
            send_by,
            lease_until: Arc::new(|| Timestamp::MAX),
            is_withdrawn: Arc::new(|| false),
            last_sent: Arc::default(),
        }
    }

    /// Also requires the lease. `until` is called at each check, and returns the time up to which
    /// this process is certain to hold the lease.
    pub fn under_lease(self, until: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        let others = self.lease_until.clone();
        Self { lease_until: Arc::new(move || until().min(others())), ..self }
    }

    /// Lets the permit be withdrawn. `is_withdrawn` returns true once a person has paused, stopped
    /// or changed the work.
    pub fn unless(self, is_withdrawn: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { is_withdrawn: Arc::new(is_withdrawn), ..self }
    }

    fn last_sent(&self) -> std::sync::MutexGuard<'_, Option<Timestamp>> {
        self.last_sent.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns true if the permit was withdrawn before any request was sent. The call's failure is
    /// then expected, and is not a problem to report.
    pub fn was_withdrawn_unused(&self) -> bool {
        (self.is_withdrawn)() && self.last_sent().is_none()
    }

    /// Fails unless the call in progress has a permit that allows a write to be sent now.
    pub fn before_sending() -> Result<(), Fault> {
        CURRENT
            .try_with(Self::check)
            .unwrap_or_else(|_| Err(Fault::new(FaultKind::Rejected, "a change needs a permit")))
    }

    fn check(&self) -> Result<(), Fault> {
        let now = self.clock.now();
        if (self.is_withdrawn)() {
            Err(not_sent("the work was paused, stopped or changed first"))
        } else if now >= (self.lease_until)() {
            Err(not_sent("the lease was not renewed in time"))
        } else if now >= self.send_by {
            Err(not_sent("its data became too old during a slow login, read or wait"))
        } else {
            *self.last_sent() = Some(now);
            Ok(())
        }
    }

    /// Runs `request`, but cancels it and returns `None` if the permit is withdrawn and more than
    /// `CONNECT_DEADLINE` has passed since the check.
    ///
    /// This is for a client that refreshes its token after the check. The refresh can take longer
    /// than that, and the request must not be sent late after a pause.
    pub async fn unless_withdrawn<T>(request: impl Future<Output = T>) -> Option<T> {
        let is_overdue = |permit: &Self| {
            (permit.is_withdrawn)()
                && permit
                    .last_sent()
                    .is_some_and(|sent| permit.clock.now() > sent + CONNECT_DEADLINE)
        };
        let mut request = pin!(request);
        poll_fn(|context| match CURRENT.try_with(is_overdue) {
            Ok(true) => Poll::Ready(None),
            _ => request.as_mut().poll(context).map(Some),
        })
        .await
    }

    /// Runs a call under this permit.
    ///
    /// A request that has passed the check may still have to connect or to refresh a token. So once
    /// the lease has expired or the request has timed out, the call is cancelled before it can
    /// continue.
    pub async fn cover<T>(&self, call: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        let mut call = pin!(CURRENT.scope(self.clone(), call));
        poll_fn(|context| {
            let (now, sent) = (self.clock.now(), *self.last_sent());
            let lost = |why: &str| Poll::Ready(Err(Fault::new(FaultKind::LostReply, why)));
            match sent {
                Some(_) if now >= (self.lease_until)() => lost(
                    "the lease was not renewed in time, so rollcage stopped waiting for the reply",
                ),
                // Allow an extra second, so that the transport's own timeout and clearer message
                // normally come first. This check is needed because that timer stops while a laptop
                // sleeps.
                Some(sent) if now > sent + REQUEST_DEADLINE + Duration::from_secs(1) => {
                    lost("no reply came in time")
                }
                _ => call.as_mut().poll(context),
            }
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use jiff::SignedDuration;

    use super::*;

    const START: Timestamp = Timestamp::UNIX_EPOCH;

    fn at(second: u64) -> Timestamp {
        START + Duration::from_secs(second)
    }

    /// Simulates a call that waits, checks the permit, waits again and then sends its request.
    async fn outcome(
        permit: impl FnOnce(Clock) -> Permit,
        [before, after]: [i64; 2],
    ) -> (Result<(), FaultKind>, bool) {
        let (clock, left) = (Clock::scaled(START, 1.0), AtomicBool::new(false));
        let call = async {
            clock.sleep(SignedDuration::from_secs(before)).await;
            Permit::before_sending()?;
            clock.sleep(SignedDuration::from_secs(after)).await;
            left.store(true, Ordering::Relaxed);
            Ok(())
        };
        let result = permit(clock.clone()).cover(call).await;
        (result.map_err(|fault| fault.kind), left.into_inner())
    }

    #[tokio::test(start_paused = true)]
    async fn nothing_leaves_late_or_without_the_lease() {
        let leased = |clock| Permit::new(clock, at(8)).under_lease(|| at(5));
        let unleased = |clock| Permit::new(clock, at(8));
        assert_eq!(outcome(leased, [2, 2]).await, (Ok(()), true));
        assert_eq!(outcome(leased, [6, 0]).await, (Err(FaultKind::Unreachable), false));
        assert_eq!(outcome(leased, [2, 4]).await, (Err(FaultKind::LostReply), false));
        let with_two = |clock| leased(clock).under_lease(|| at(7));
        assert_eq!(outcome(with_two, [6, 0]).await, (Err(FaultKind::Unreachable), false));
        assert_eq!(outcome(unleased, [9, 0]).await, (Err(FaultKind::Unreachable), false));
        assert_eq!(outcome(unleased, [0, 60]).await, (Err(FaultKind::LostReply), false));
        let withdrawn = |clock| Permit::new(clock, at(8)).unless(|| true);
        assert_eq!(outcome(withdrawn, [0, 0]).await, (Err(FaultKind::Unreachable), false));
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_token_refresh_does_not_outlast_a_pause() {
        for (refresh, is_paused, leaves) in [(4, true, true), (6, true, false), (6, false, true)] {
            let (clock, paused) = (Clock::scaled(START, 1.0), Arc::new(AtomicBool::new(false)));
            let flag = paused.clone();
            let permit =
                Permit::new(clock.clone(), at(30)).unless(move || flag.load(Ordering::Relaxed));
            let call = async {
                Permit::before_sending()?;
                paused.store(is_paused, Ordering::Relaxed);
                Ok(Permit::unless_withdrawn(clock.sleep(SignedDuration::from_secs(refresh))).await)
            };
            assert_eq!(permit.cover(call).await.unwrap().is_some(), leaves, "{refresh} s");
        }
    }

    #[test]
    fn a_change_with_no_permit_is_refused() {
        assert_eq!(Permit::before_sending().unwrap_err().kind, FaultKind::Rejected);
    }
}
