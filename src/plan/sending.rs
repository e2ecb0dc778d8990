//! When a step's change may be sent, and what follows if it was not.
//!
//! A step reads, asks, and then tries its change once. After any wait it begins again with the read.

use jiff::{SignedDuration, Timestamp};

use super::{StepError, context::PlanContext};
use crate::{
    fleet::{Fault, FaultKind},
    permit::Permit,
    retry::Backoff,
    session::StepLease,
};

/// How long a fault that may pass is retried.
pub const RETRY_FOR: SignedDuration = SignedDuration::from_mins(2);
/// How long after a read a change that rests on it may leave.
const SEND_WITHIN: SignedDuration = SignedDuration::from_mins(2);

/// A plan's calls are not retried more often than it polls.
pub fn backoff(context: &PlanContext) -> Backoff {
    Backoff { first: context.setup.poll_interval, ..Backoff::CALLS }
}

/// The permit refused the request, or it never arrived, or it was throttled.
pub fn may_be_sent_again(fault: &Fault) -> bool {
    matches!(fault.kind, FaultKind::Throttled | FaultKind::Unreachable)
}

/// For what pause and stop must not prevent: undoing a change of ours, or asking what-if.
pub fn permit_despite_stop(context: &PlanContext) -> Permit {
    Permit::new(context.setup.clock.clone(), context.setup.clock.now() + SEND_WITHIN)
}

pub struct Sender<'a> {
    context: &'a PlanContext,
    send_by: Timestamp,
    /// The plan's count of waits at the last read.
    waits: u64,
    /// When the first try failed, and how many tries have failed.
    retry: Option<(Timestamp, u32)>,
}

impl<'a> Sender<'a> {
    /// Its permits refuse everything until [`Self::has_read`].
    pub fn new(context: &'a PlanContext) -> Self {
        Self { context, send_by: Timestamp::MIN, waits: 0, retry: None }
    }

    /// The step has just read the facts that its next change rests on.
    pub fn has_read(&mut self) {
        self.send_by = self.context.setup.clock.now() + SEND_WITHIN;
        self.waits = self.context.snapshot.borrow().waits;
    }

    /// A change has been carried out, so the next one has tries of its own.
    pub fn has_sent(&mut self) {
        self.retry = None;
    }

    pub fn has_waited(&self) -> bool {
        self.context.snapshot.borrow().waits != self.waits
    }

    /// `tenure` is `None` for a step that has no cluster, and with `--cloudonly`.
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

    /// Returns when the step may read and try again. Fails on a stop, a lost lease, or with `fault`
    /// once it has lasted too long.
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
        context.in_flight("to be tried again", Some(&fault.to_string()));
        let rested = context.sleep(backoff(context).delay(failures)).await;
        context.in_flight("to be tried again", None);
        rested?;
        context.wait_if_paused().await
    }
}
