//! When a step may send a write, and how it retries a write that was not carried out.
//!
//! A step reads the current state, asks for approval, and then tries its write once. After any
//! wait, it starts again from the read.

use jiff::{SignedDuration, Timestamp};

use super::{StepError, context::PlanContext};
use crate::{
    fleet::{Fault, FaultKind},
    permit::Permit,
    retry::Backoff,
    session::StepLease,
};

/// How long a transient fault is retried.
pub const RETRY_FOR: SignedDuration = SignedDuration::from_mins(2);
/// A write must be sent within this time after the read that it is based on.
const SEND_WITHIN: SignedDuration = SignedDuration::from_mins(2);

/// The back-off for a plan's calls. Its first delay is the plan's poll interval.
pub fn backoff(context: &PlanContext) -> Backoff {
    Backoff { first: context.setup.poll_interval, ..Backoff::CALLS }
}

/// Returns true if the request certainly had no effect: the permit refused it, it never arrived, or
/// it was throttled.
pub fn may_be_sent_again(fault: &Fault) -> bool {
    matches!(fault.kind, FaultKind::Throttled | FaultKind::Unreachable)
}

/// A permit for requests that a pause or a stop must not block: undoing a temporary change, and
/// running what-if.
pub fn permit_despite_stop(context: &PlanContext) -> Permit {
    Permit::new(context.setup.clock.clone(), context.setup.clock.now() + SEND_WITHIN)
}

pub struct Sender<'a> {
    context: &'a PlanContext,
    send_by: Timestamp,
    /// The value of `Snapshot::waits` at the last read.
    waits: u64,
    /// When the first try failed, and how many tries have failed.
    retry: Option<(Timestamp, u32)>,
}

impl<'a> Sender<'a> {
    /// The new sender's permits refuse every request until [`Self::has_read`] is called.
    pub fn new(context: &'a PlanContext) -> Self {
        Self { context, send_by: Timestamp::MIN, waits: 0, retry: None }
    }

    /// Call this right after the step has read the state that its next write is based on.
    pub fn has_read(&mut self) {
        self.send_by = self.context.setup.clock.now() + SEND_WITHIN;
        self.waits = self.context.snapshot.borrow().waits;
    }

    /// Call this after a write has been carried out, so that the next write gets the full retry
    /// time.
    pub fn has_sent(&mut self) {
        self.retry = None;
    }

    pub fn has_waited(&self) -> bool {
        self.context.snapshot.borrow().waits != self.waits
    }

    /// `held_lease` is `None` for a step that has no cluster, and with `--cloudonly`.
    pub fn permit(&self, held_lease: Option<&StepLease>) -> Permit {
        let (snapshot, waits) = (self.context.snapshot.subscribe(), self.waits);
        let permit =
            Permit::new(self.context.setup.clock.clone(), self.send_by).unless(move || {
                let now = snapshot.borrow();
                now.is_paused() || now.stopping.is_some() || now.waits != waits
            });
        match held_lease {
            Some(held_lease) => held_lease.limit(permit),
            None => permit,
        }
    }

    /// Waits until the step may read and try again. Fails if the plan is stopped or the lease is
    /// lost. Fails with `fault` once the retries have lasted for [`RETRY_FOR`].
    pub async fn back_off(
        &mut self,
        held_lease: Option<&StepLease>,
        fault: Fault,
    ) -> Result<(), StepError> {
        let context = self.context;
        context.wait_if_paused().await?;
        if let Some(held_lease) = held_lease {
            context.unless_stopped(held_lease.check()).await??;
        }
        if self.has_waited() {
            self.retry = None;
            return Ok(());
        }
        let now = context.setup.clock.now();
        let (since, failures) =
            self.retry.map_or((now, 1), |(since, failures)| (since, failures + 1));
        if now >= since + RETRY_FOR {
            return Err(fault.into());
        }
        self.retry = Some((since, failures));
        context.in_flight("a request that will be retried", Some(&fault.to_string()));
        let rested = context.sleep(backoff(context).delay(failures)).await;
        context.in_flight("a request that will be retried", None);
        rested?;
        context.wait_if_paused().await
    }
}
