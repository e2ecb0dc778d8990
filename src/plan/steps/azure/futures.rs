//! Waiting on Azure: reads that outlast a passing fault, and operations followed to their end.

use jiff::SignedDuration;
use serde_json::Value;

use crate::{
    cloud::{
        Resource, Resources,
        json::{Lenient, STATE},
    },
    fleet::{Fault, FaultKind, Operation, OperationEnd, Poll},
    plan::desk::Desk,
};

/// How long a fault that may pass is waited out.
const PATIENCE: SignedDuration = SignedDuration::from_mins(2);

/// For a call that is safe to repeat.
pub async fn patiently<T, F: Future<Output = Result<T, Fault>>>(
    desk: &Desk,
    call: impl Fn() -> F,
) -> Result<T, Fault> {
    let clock = &desk.setup.clock;
    let deadline = clock.now() + PATIENCE;
    loop {
        match call().await {
            Err(fault)
                if fault.kind.passes()
                    && fault.kind != FaultKind::NotFound
                    && clock.now() < deadline =>
            {
                clock.sleep(desk.setup.poll_interval).await
            }
            result => return result,
        }
    }
}

/// The resource, once Azure is not at work on it. Meanwhile `subject` is shown as in flight.
pub async fn at_rest(
    desk: &Desk,
    azure: &dyn Resources,
    resource: &Resource,
    subject: &str,
) -> Result<Option<Value>, Fault> {
    loop {
        let found = patiently(desk, || azure.read(resource)).await?;
        let state =
            found.as_ref().filter(|found| found.is_working()).and_then(|found| found.text(STATE));
        desk.in_flight(subject, state);
        if state.is_none() {
            return Ok(found);
        }
        desk.setup.clock.sleep(desk.setup.poll_interval).await;
    }
}

/// Also returns the last answer's body.
pub async fn follow(
    desk: &Desk,
    azure: &dyn Resources,
    mut operation: Operation,
) -> Result<(OperationEnd, Value), Fault> {
    loop {
        desk.setup.clock.sleep(operation.retry_after.max(desk.setup.poll_interval)).await;
        match patiently(desk, || azure.follow(&operation)).await? {
            (Poll::Running(next), _) => operation = next,
            (Poll::Ended(end), body) => return Ok((end, body)),
        }
    }
}

/// For a write. It is tried again only where it is known not to have been carried out.
pub async fn send_once<T, F: Future<Output = Result<T, Fault>>>(
    desk: &Desk,
    call: impl Fn() -> F,
) -> Result<T, Fault> {
    let turned_away =
        |fault: &Fault| matches!(fault.kind, FaultKind::Throttled | FaultKind::Unreachable);
    let attempt = async || match call().await {
        Err(fault) if turned_away(&fault) => Err(fault),
        result => Ok(result),
    };
    patiently(desk, attempt).await?
}
